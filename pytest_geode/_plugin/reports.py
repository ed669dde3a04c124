"""How audits appear as pytest reports."""

from typing import Any, Literal

import pytest

from pytest_geode._format import plain
from pytest_geode._project.records import Failure

RESULT = "geode_result"
"""The report's attribute that carries an audit's result to the controller, as JSON."""
UNSCORED = "geode_unscored"


def mark_unscored(report: pytest.TestReport, reason: str) -> None:
    """Whether a lost audit matters is for the gate to say, so to pytest it is only a skip."""
    file, line, _ = report.location
    report.outcome = "skipped"
    report.longrepr = file, (line or 0) + 1, plain(f"unscored: {reason}")
    vars(report).pop("wasxfail", None)
    setattr(report, UNSCORED, True)


def report_audit(item: pytest.Item, failure: Failure | None, **extra: Any) -> None:
    """Report an audit that made no report itself: a stored one, or one whose worker died."""
    report = _report(item, "call", "passed", None, **extra)
    if failure:
        mark_unscored(report, failure.message)
    _log(item, report, **extra)


def report_failure(item: pytest.Item, message: str) -> None:
    """Fail a test without running it."""
    _log(item, _report(item, "call", "failed", plain(message)))


def _log(item: pytest.Item, report: pytest.TestReport, **extra: Any) -> None:
    hook = item.ihook
    hook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
    hook.pytest_runtest_logreport(report=report)
    hook.pytest_runtest_logreport(report=_report(item, "teardown", "passed", None, **extra))
    hook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)


def _report(
    item: pytest.Item,
    when: Literal["call", "teardown"],
    outcome: Literal["passed", "failed"],
    longrepr: str | None,
    **extra: Any,
) -> pytest.TestReport:
    return pytest.TestReport(
        item.nodeid,
        item.location,
        {},
        outcome,
        longrepr,
        when,
        user_properties=item.user_properties,
        **extra,
    )
