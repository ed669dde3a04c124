import pytest
from agent import answer

from pytest_geode import Gate


def test_audit(audit):
    calls = answer(audit.scaffold.prompt, audit.seed.text, audit.sampling_seed)
    audit.record({"looked_up": "find_order" in calls})


@pytest.mark.geode_gate(Gate.improvement("looked_up", effect=0.2))
def test_gate(verdict):
    assert verdict.accepted, verdict
