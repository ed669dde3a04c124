"""How audits appear as pytest's reports. They ran in other processes, so these are made here."""

from collections.abc import Generator, Iterable, Mapping, Sequence
from typing import Any, Literal

import pytest

from pytest_geode._format import plain
from pytest_geode._plugin.progress import Progress
from pytest_geode._project.records import AuditRow
from pytest_geode._run.eval_run import EvalRun
from pytest_geode._run.messages import Finished
from pytest_geode._stats.dims import PASSED
from pytest_geode._stats.verdict import AuditKey

_STATUS = "geode_status"
_STATUSES = {"passed": (".", "PASSED"), "missed": ("m", "MISSED"), "unscored": ("u", "UNSCORED")}


class AuditReports:
    """Whether a failed case or a lost audit matters is for the gate to say, so neither fails.

    `ordinary` tests have run before. `rows` has each audit that was reported, by its test's name.
    """

    def __init__(
        self,
        session: pytest.Session,
        items: Mapping[str, pytest.Function],
        progress: Progress,
        runs: Sequence[EvalRun],
        ordinary: int,
    ) -> None:
        self.rows: dict[str, AuditRow] = {}
        self._session, self._items, self._progress, self._runs = session, items, progress, runs
        self._ordinary = ordinary
        self._gates = sum(len(run.gates) for run in runs)
        self._count = self._hidden = 0
        self._stored: list[tuple[EvalRun, AuditKey]] = []
        session.config.pluginmanager.register(self)

    def audit(
        self, run: EvalRun, key: AuditKey, row: AuditRow, message: Finished | None = None
    ) -> None:
        item, case = self._items[run.eval.id], run.eval.cases[key.seed]
        variant = run.eval.id.removeprefix(case.test).strip("[]")
        parts = (
            "" if key.seed == item.originalname else key.seed,
            variant,
            f"r{key.replicate}",
            key.arm,
        )
        name = f"{item.originalname}[{plain('-'.join(filter(None, parts)))}]"
        nodeid = f"{case.test.rpartition('::')[0]}::{name}"
        result = message.result if message else row.result
        missed = result.scores and result.scores.get(PASSED.name) == 0
        status = "unscored" if result.failure else "missed" if missed else "passed"
        location = (*item.location[:2], name)
        report = _report(
            nodeid, location, "call", "passed", duration=result.seconds * bool(message)
        )
        if result.failure:
            reason = plain(f"unscored: {result.failure.message}")
            report.outcome, report.longrepr = "skipped", (location[0], location[1] or 0, reason)
        if result.output:
            report.sections.append(("Captured stdout call", plain(result.output)))
        setattr(report, _STATUS, status)
        self.rows[name] = row
        self._count += 1
        likely = self._progress.likely_audits(self._runs) if message else len(self._stored)
        self._session.testscollected = self._ordinary + self._count + likely + self._gates
        self._progress.show_output(result.output)
        self._log(report, message.teardown_error if message else "")
        if message:
            self._progress.update(self._runs)

    def stored(self) -> None:
        """Report the stored audits that the verdicts rest on."""
        self._stored = [
            (run, key) for run in self._runs for key in sorted(run.used() - run.results.paid)
        ][::-1]
        while self._stored:
            run, key = self._stored.pop()
            self.audit(run, key, run.results.rows[key])
        self._session.testscollected = self._ordinary + self._count - self._hidden + self._gates

    def teardown_errors(self, errors: Iterable[str]) -> None:
        item = next(iter(self._items.values()))
        for error in set(errors):
            nodeid = f"{item.nodeid.partition('::')[0]}::fixtures of the audits"
            failed = _report(nodeid, item.location, "teardown", "failed", plain(error))
            self._session.config.hook.pytest_runtest_logreport(report=failed)

    def failure(self, item: pytest.Item, message: str) -> None:
        """Fail a test without running it."""
        self._log(_report(item.nodeid, item.location, "call", "failed", plain(message)))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> Generator[None, Any, Any]:
        usual = yield
        if not (status := getattr(report, _STATUS, None)):
            return usual
        self._hidden += self._progress.in_place
        return (status, "", "") if self._progress.in_place else (status, *_STATUSES[status])

    def _log(self, report: pytest.TestReport, teardown_error: str = "") -> None:
        hook, nodeid, location = self._session.config.hook, report.nodeid, report.location
        teardown = _report(nodeid, location, "teardown", "passed", sections=report.sections)
        if teardown_error:
            teardown.outcome, teardown.longrepr = "failed", plain(teardown_error)
        hook.pytest_runtest_logstart(nodeid=nodeid, location=location)
        hook.pytest_runtest_logreport(report=report)
        hook.pytest_runtest_logreport(report=teardown)
        hook.pytest_runtest_logfinish(nodeid=nodeid, location=location)


def _report(
    nodeid: str,
    location: tuple[str, int | None, str],
    when: Literal["call", "teardown"],
    outcome: Literal["passed", "failed"],
    longrepr: str | None = None,
    **extra: Any,
) -> pytest.TestReport:
    return pytest.TestReport(nodeid, location, {}, outcome, longrepr, when, **extra)
