"""The end of a run: the gate tests and the exit code."""

from collections.abc import Generator, Mapping
from pathlib import Path

import pytest

from pytest_geode._plugin.collection import VERDICT
from pytest_geode._plugin.phases import run_phases
from pytest_geode._plugin.publishing import junit_path, publish
from pytest_geode._plugin.reports import AuditReports
from pytest_geode._project.project import Project
from pytest_geode._project.runs import Run
from pytest_geode._report.junit import Facts, annotate, run_facts
from pytest_geode._report.terminal import headline
from pytest_geode._run.job_runner import INTERRUPTED
from pytest_geode._stats.verdict import Verdict

_COLOURS = {"accepted": "green", "rejected": "red", "inconclusive": "yellow"}


class GateTests:
    """However a run ends, it is green only if every gate has accepted and its test has passed."""

    def __init__(
        self,
        session: pytest.Session,
        project: Project,
        tests: Mapping[str, pytest.Item],
        reports: AuditReports,
    ) -> None:
        self.records: list[Run] = []
        self._session, self._config, self._project = session, session.config, project
        self._tests, self._reports = tests, reports
        self._passed: dict[str, bool] = {}
        self._summary: list[tuple[str, str]] = []
        self._config.pluginmanager.register(self)

    def run(self) -> None:
        if any(record.interrupted for record in self.records):
            raise self._session.Interrupted(INTERRUPTED)
        tests, hook = list(self._tests.values()), self._config.hook
        for test, following in zip(tests, [*tests[1:], None], strict=True):
            verdict = test.stash[VERDICT] = self._verdicts[test.nodeid]
            hook.pytest_geode_verdict(config=self._config, test=test.nodeid, verdict=verdict)
            hook.pytest_runtest_protocol(item=test, nextitem=following)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> bool:
        verdict, hook = item.stash[VERDICT], item.ihook
        hook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        for call, report in run_phases(item, nextitem):
            if report.when == "call" or (report.when == "setup" and not report.passed):
                asserted = call.excinfo and call.excinfo.errisinstance(AssertionError)
                if not (verdict.accepted or (report.failed and not asserted)):
                    report.outcome, report.longrepr = "failed", headline(verdict)
                    vars(report).pop("wasxfail", None)
                self._passed[item.nodeid] = not report.failed
            hook.pytest_runtest_logreport(report=report)
        hook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
        return True

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None]:
        causes = (record.stopped for record in self.records if record.stopped)
        cause = next(causes, "")
        for nodeid, test in self._tests.items():
            if nodeid not in self._passed:
                self._reports.failure(test, f"The gate did not run. {cause}")
        green = not cause and all(map(self._passed.get, self._tests))
        if session.exitstatus == pytest.ExitCode.OK and not green:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
        yield
        if (junit := junit_path(self._config)) and junit.exists() and self.records:
            self._annotate_junit(junit)
        self._summary = list(publish(session, self._project, self.records))

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        terminalreporter.section("geode")
        for text, style in self._summary:
            terminalreporter.line(text, **({"bold": True, _COLOURS[style]: True} if style else {}))

    @property
    def _verdicts(self) -> dict[str, Verdict]:
        return {id: each for record in self.records for id, each in record.verdicts.items()}

    def _annotate_junit(self, path: Path) -> None:
        cases: dict[str, Facts] = {}
        for name, row in self._reports.rows.items():
            failure = row.result.failure
            outcome: Facts = {"unscored": failure.message} if failure else {}
            cases[name] = {"audit": row.id, **outcome, **row.result.measures, **(row.scores or {})}
        for id, verdict in self._verdicts.items():
            cases[self._tests[id].name] = {"verdict": verdict.outcome, "reason": verdict.reason}
        xunit2 = self._config.getini("junit_family") == "xunit2"
        annotate(path, run_facts(self.records), cases, xunit2=xunit2)
