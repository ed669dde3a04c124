"""The real Petri as the engine: its auditor and its judge, on our clients and within our limits."""

from pytest_geode.audits.petri.engine import run_audit

__all__ = ["run_audit"]
