"""The end of a run: the gate tests, the exit code, and the report files and summary."""

import os
from collections.abc import Generator, Iterator, Mapping, Sequence
from pathlib import Path

import pytest

from pytest_geode._format import plain
from pytest_geode._plugin.collection import VERDICT
from pytest_geode._plugin.phases import run_phases
from pytest_geode._plugin.reports import AuditReports
from pytest_geode._project.files import replacing
from pytest_geode._project.project import Project
from pytest_geode._project.runs import Run
from pytest_geode._project.store import Store
from pytest_geode._report import markdown
from pytest_geode._report.findings import Findings
from pytest_geode._report.junit import Facts, annotate, run_facts
from pytest_geode._report.terminal import headline, summary_lines
from pytest_geode._run.job_runner import INTERRUPTED
from pytest_geode._stats.verdict import Verdict
from pytest_geode.errors import GeodeError

_SUFFIXES = {"html": (".html", ".htm"), "markdown": (".md", ".markdown")}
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
        if (junit := _junit_path(self._config)) and junit.exists() and self.records:
            self._annotate_junit(junit)
        self._summary = list(_publish(session, self._project, self.records))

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


def outputs(config: pytest.Config) -> list[Path]:
    """What pytest writes in this run. None of it is a change to the agent."""
    paths = [_junit_path(config), *(_path(config, kind) for kind in _SUFFIXES)]
    coverage = [config.invocation_params.dir / ".coverage"] * config.pluginmanager.has_plugin(
        "_cov"
    )
    return [path for path in (*paths, *coverage) if path]


def _junit_path(config: pytest.Config) -> Path | None:
    path = config.getoption("xmlpath", None)
    return path and config.invocation_params.dir / Path(os.path.expandvars(path)).expanduser()


def clear_reports(config: pytest.Config) -> None:
    """Refuse a bad path before anything is spent, and let no earlier report speak for this run."""
    for kind, suffixes in _SUFFIXES.items():
        # With its value forgotten, the option would take a test file's name and overwrite it.
        if (path := _path(config, kind)) and path.suffix.lower() not in suffixes:
            raise pytest.UsageError(f"--geode-{kind} takes a file name ending in {suffixes[0]}.")
    if config.option.collectonly or config.option.geode_dry_run:
        return
    for path in filter(None, (_junit_path(config), *(_path(config, kind) for kind in _SUFFIXES))):
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
            if path.is_file():
                path.unlink()
        except OSError as error:
            raise pytest.UsageError(f"cannot write {path}: {error.strerror}.") from None


def _publish(
    session: pytest.Session, project: Project, runs: Sequence[Run]
) -> Iterator[tuple[str, str]]:
    """Write what was asked for, and yield the terminal's summary. A failure costs no verdict."""
    shown = False
    try:
        with Store.open(project.state) as store:
            findings = [Findings(store, run, project.dims) for run in runs]
            yield from summary_lines(findings, verbose=session.config.get_verbosity() > 0)
            shown = True
            yield from ((plain(line), "") for line in _write(session, findings) if findings)
    except (GeodeError, OSError) as error:
        verdicts = () if shown else (each for run in runs for each in run.verdicts.values())
        yield from ((headline(verdict), verdict.outcome) for verdict in verdicts)
        yield plain(f"the report could not be written: {error}"), ""
        yield f"  `pytest-geode report {runs[0].id}` tries again", ""


def _write(session: pytest.Session, findings: Sequence[Findings]) -> Iterator[str]:
    config, failed = session.config, session.exitstatus != pytest.ExitCode.OK
    if path := _path(config, "markdown"):
        with replacing(path) as out:
            out.write(markdown.summary(findings, failed=failed))
        yield f"summary: {path}"
    if path := _path(config, "html"):
        from pytest_geode._report.html import write_run

        yield f"report: {write_run(findings, path).as_uri()}"
    if step := os.environ.get("GITHUB_STEP_SUMMARY"):
        with Path(step).open("a", encoding="utf-8") as out:
            out.write(f"\n{markdown.summary(findings, failed=failed)}")


def _path(config: pytest.Config, kind: str) -> Path | None:
    path: Path | None = config.getoption(f"--geode-{kind}")
    return path and config.invocation_params.dir / path.expanduser()
