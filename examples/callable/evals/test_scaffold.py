import pytest

from pytest_geode import Gate


def test_audit(audit):
    audit.run()


@pytest.mark.geode_gate(Gate.improvement("broken_tool_use"))
def test_gate(verdict):
    assert verdict.accepted, verdict
