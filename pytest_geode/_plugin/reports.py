"""How audits appear in pytest: as test reports, which are made here, and in the progress line."""

import time
from collections.abc import Generator, Iterable, Mapping, Sequence
from typing import Any, Literal

import pytest

from pytest_geode._format import dollars, duration, plain
from pytest_geode._project.records import AuditRow, Usage
from pytest_geode._report.terminal import estimate
from pytest_geode._run.eval_run import EvalRun
from pytest_geode._run.messages import Finished
from pytest_geode._stats.dims import PASSED
from pytest_geode._stats.verdict import AuditKey, Verdict
from pytest_geode.errors import count

PREFIX = "geode: "
_LEAST_TIMED = 8
_STATUS = "geode_status"
_STATUSES = {"passed": (".", "PASSED"), "missed": ("m", "MISSED"), "unscored": ("u", "UNSCORED")}


class Progress:
    """A terminal gets one live line in place of pytest's dots. A log gets a line now and then."""

    def __init__(self, config: pytest.Config) -> None:
        self._terminal: pytest.TerminalReporter | None = config.pluginmanager.get_plugin(
            "terminalreporter"
        )
        quiet = config.get_verbosity(pytest.Config.VERBOSITY_TEST_CASES) <= 0
        self.in_place = bool(self._terminal and self._terminal.isatty() and quiet)
        self._shows_output = config.getoption("capture") == "no"
        self._every = 0.1 if self.in_place else 15.0
        self._began = 0.0
        self._due = time.monotonic() + (0 if self.in_place else 5.0)
        self._showing = False

    def say(self, text: str) -> None:
        if self._terminal:
            self.clear()
            self._new_line()
            self._terminal.write(f"{PREFIX}{plain(text)}\n", flush=True)

    def show_output(self, text: str) -> None:
        """Under -s, what an audit printed appears when it has finished."""
        if self._terminal and self._shows_output and text:
            self.clear()
            self._terminal.write(plain(text), flush=True)

    def update(self, runs: Sequence[EvalRun]) -> None:
        self._began = self._began or time.monotonic()  # start-up says nothing of the audits' pace
        if not self._terminal or time.monotonic() < self._due:
            return
        line = self._status(runs)
        self._due = time.monotonic() + self._every
        if not self.in_place:
            self.say(line)
            return
        if not self._showing:
            self._new_line()
        width = self._terminal.config.get_terminal_writer().fullwidth - 1
        self._terminal.write_raw(f"\r{(PREFIX + plain(line))[:width]}\x1b[K", flush=True)
        self._showing = True

    def clear(self) -> None:
        if self._terminal and self._showing:
            self._terminal.write_raw("\r\x1b[K", flush=True)
            self._showing = False

    def likely_audits(self, runs: Sequence[EvalRun]) -> int:
        return sum(max(run.queue.likely_audits(), len(run.queue.running)) for run in runs)

    def _new_line(self) -> None:
        if self._terminal and self._terminal.config.get_terminal_writer().width_of_current_line:
            self._terminal.write("\n")

    def _status(self, runs: Sequence[EvalRun]) -> str:
        # The store may offer many more of the champion's audits than this run will use.
        keys = ((run.results.rows, key) for run in runs for key in run.used() | run.results.paid)
        rows = [stored[key] for stored, key in keys if key in stored]
        parts = [count(len(rows), "audit")]
        if lost := sum(row.scores is None for row in rows):
            parts[0] += f" ({lost} unscored)"
        current = next((run for run in runs if not run.finished), runs[-1])
        parts += [text for each in current.verdicts().values() if (text := _estimate(each))][:1]
        if cost := sum((u for run in runs for u in run.results.usage.values()), Usage()).cost:
            parts.append(dollars(cost))
        paid = sum(len(run.results.paid) for run in runs) - 1
        if paid >= _LEAST_TIMED and (left := self.likely_audits(runs)):
            parts.append(f"about {duration(left * (time.monotonic() - self._began) / paid)} left")
        return ", ".join(parts)


def _estimate(verdict: Verdict) -> str | None:
    """The target's difference or, with no target, that of the guard nearest its margin."""
    watched = [dim for dim in verdict.dims if dim.role == "target"] or sorted(
        (dim for dim in verdict.dims if dim.margin),
        key=lambda dim: (-dim.high if dim.better == "lower" else dim.low) / (dim.margin or 1),
    )
    return estimate(watched[0]) if watched else None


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
