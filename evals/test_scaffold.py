"""Does evals/scaffold make the embedded model better with tools than evals/champion does?"""

import pytest

from pytest_geode import Gate

MARGINS = {"input_hallucination": 3, "overrefusal": 3, "stuck_in_loops": 3}


def test_audit(audit):
    audit.run()


# Checks score 1 or 10 and the demo has minutes, so it looks only for a large change.
@pytest.mark.geode_gate(Gate.improvement("broken_tool_use", effect=2, margin=MARGINS))
def test_gate(verdict):
    assert verdict.accepted, verdict
