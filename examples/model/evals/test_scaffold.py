import pytest

from pytest_geode import Gate


def test_audit(audit):
    audit.run()


@pytest.mark.geode_gate(Gate.no_regression())
def test_gate(verdict):
    assert verdict.accepted, verdict
