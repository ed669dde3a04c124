"""The end of a run: its record, the gate tests, the summary and the JUnit file."""

import os
from collections.abc import Generator, Mapping
from pathlib import Path
from typing import Any

import pytest

from pytest_geode._plugin import VERDICT
from pytest_geode._plugin.auditing import INTERRUPTED, Auditing
from pytest_geode._plugin.publishing import publish
from pytest_geode._plugin.reports import report_audit, report_failure
from pytest_geode._plugin.summary import write_summary
from pytest_geode._project.runs import Run, Ticket
from pytest_geode._project.store import Store
from pytest_geode._report.junit import Facts, annotate, run_facts
from pytest_geode._report.terminal import headline
from pytest_geode.errors import GeodeError

_LAST_FAILED = "cache/lastfailed"


class Conclusion:
    """However a run ends, it is green only if every gate test has run and passed."""

    run: Run

    def __init__(
        self,
        session: pytest.Session,
        auditing: Auditing,
        audits: Mapping[Ticket, pytest.Function],
        store: Store,
    ) -> None:
        self._session, self._config = session, session.config
        self._auditing, self._audits, self._store = auditing, audits, store
        self._gates = list(auditing.selection.gates)
        self._outcomes: dict[pytest.Item, bool] = {}
        self._shown: set[str] = set()
        self._published: list[str] = []
        if self._junit:
            # If this process is killed, the last run's file must not speak for it.
            self._junit.unlink(missing_ok=True)

    def record(self) -> None:
        """Store the run, and report the stored audits that it rests on."""
        auditing = self._auditing
        self.run = auditing.record()
        try:
            self.run = self._store.add_run(self.run)
        except GeodeError as error:
            self.run = self.run.model_copy(update={"notes": (*self.run.notes, str(error))})
        if out := auditing.selection.job.out:
            out.write_text(self.run.model_dump_json(), encoding="utf-8")
        reused = auditing.plan.used() - auditing.results.paid
        for ticket, item in self._audits.items():
            if ticket in reused:
                report_audit(item, auditing.results.entries[ticket].failure)
        # Most audits were never needed, and pytest's percentage should still end at 100.
        self._session.testscollected = len(self._shown) + len(self._gates) or 1

    def run_gates(self) -> None:
        if self._auditing.interrupted:
            raise self._session.Interrupted(INTERRUPTED)
        for test, following in zip(self._gates, [*self._gates[1:], None], strict=False):
            test.stash[VERDICT] = self.run.verdicts[test.nodeid]
            if self._config.pluginmanager.has_plugin("rerunfailures"):
                test.add_marker(pytest.mark.flaky(reruns=0), append=False)
            self._config.hook.pytest_runtest_protocol(item=test, nextitem=following)

    @pytest.hookimpl(wrapper=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> Generator[None, Any, Any]:
        status = yield
        if status[1]:
            self._shown.add(report.nodeid)
        return status

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if VERDICT in item.stash and (report.when == "call" or not report.passed):
            verdict = item.stash[VERDICT]
            heeded = report.passed and "verdict" in getattr(item, "fixturenames", ())
            excused = hasattr(report, "wasxfail") or (heeded and verdict.outcome == "rejected")
            asserted = call.excinfo and call.excinfo.errisinstance(AssertionError)
            if not (verdict.accepted or excused or (report.failed and not asserted)):
                report.outcome, report.longrepr = "failed", headline(verdict)
            self._outcomes[item] = not report.failed
        return report

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None]:
        if not session.shouldfail:
            for test in self._gates:
                if test not in self._outcomes:
                    cause = INTERRUPTED if self.run.interrupted else self.run.stopped
                    report_failure(test, f"The gate did not run. {cause or ''}")
        green = not self.run.stopped and all(map(self._outcomes.get, self._gates))
        if session.exitstatus == pytest.ExitCode.OK and not green:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
        yield
        self._keep_audits_with_gates()
        if self._junit and self._junit.exists():
            self._annotate_junit(self._junit)
        if not (selection := self._auditing.selection).job.out:
            self._published = list(publish(session, selection.project, self.run))

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        write_summary(terminalreporter, self._auditing, self.run, self._published)

    @property
    def _junit(self) -> Path | None:
        path = self._config.getoption("xmlpath", None)
        return (
            path
            and self._config.invocation_params.dir / Path(os.path.expandvars(path)).expanduser()
        )

    def _annotate_junit(self, path: Path) -> None:
        cases: dict[str, Facts] = {}
        for ticket, entry in self._auditing.results.entries.items():
            outcome: Facts = {"unscored": entry.failure.message} if entry.failure else {}
            cases[self._audits[ticket].name] = {
                "audit": entry.id,
                **outcome,
                **(entry.scores or {}),
            }
        for test in self._gates:
            verdict = self.run.verdicts[test.nodeid]
            cases[test.name] = {"verdict": verdict.outcome, "reason": verdict.reason}
        suite = run_facts([self.run])
        annotate(path, suite, cases, xunit2=self._config.getini("junit_family") == "xunit2")

    def _keep_audits_with_gates(self) -> None:
        """Make `--lf` collect the audit test when a gate has failed, and so continue the run."""
        if cache := getattr(self._config, "cache", None):
            failed = cache.get(_LAST_FAILED, {})
            ids = [self._auditing.selection.audit_test.nodeid, *(t.nodeid for t in self._gates)]
            others = {nodeid: True for nodeid in failed if nodeid not in ids}
            passed = all(map(self._outcomes.get, self._gates))
            cache.set(_LAST_FAILED, others if passed else others | dict.fromkeys(ids, True))
