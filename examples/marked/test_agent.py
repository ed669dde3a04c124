import json
from pathlib import Path

import pytest
from agent import classify

CASES = json.loads(Path(__file__).with_name("headlines.json").read_text())


@pytest.mark.geode
@pytest.mark.parametrize("headline", CASES)
def test_topic(headline):
    assert classify(headline) == CASES[headline]
