"""Running the audits under pytest, with or without workers, and then the gate tests."""

import os
import tempfile
import threading
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest
from filelock import FileLock

from pytest_geode._plugin.auditing import Auditing
from pytest_geode._plugin.conclusion import Conclusion
from pytest_geode._plugin.link import Link
from pytest_geode._plugin.pause import pause_beside
from pytest_geode._plugin.progress import Progress
from pytest_geode._plugin.reports import RESULT, UNSCORED, report_audit
from pytest_geode._plugin.runner import Runner
from pytest_geode._plugin.selection import Selection
from pytest_geode._plugin.subjects import Subjects
from pytest_geode._plugin.summary import opening
from pytest_geode._project.locks import exclusive
from pytest_geode._project.records import AuditResult, Failure
from pytest_geode._project.runs import Ticket
from pytest_geode._project.store import Store
from pytest_geode._run.job_runner import lifeline
from pytest_geode._run.signals import handling
from pytest_geode.errors import GeodeError

if TYPE_CHECKING:
    from xdist.scheduler import Scheduling
    from xdist.workermanage import WorkerController


class Conductor:
    auditing: Auditing

    def __init__(
        self,
        session: pytest.Session,
        selection: Selection,
        audits: dict[Ticket, pytest.Function],
        link: Link,
    ) -> None:
        self._session, self._config = session, session.config
        self._selection, self._audits, self._link = selection, audits, link
        self._tickets = {item.nodeid: ticket for ticket, item in audits.items()}
        self._progress = Progress(self._config)
        option = self._config.option
        self._dry_run: bool = option.geode_dry_run or option.setuponly

    @contextmanager
    def conducting(self) -> Iterator[None]:
        """Get ready, let a test loop run inside, and conclude however that ends."""
        with ExitStack() as stack:
            store = self._prepare(stack)
            if self._dry_run:
                yield
                return
            conclusion = Conclusion(self._session, self.auditing, self._audits, store)
            self._config.pluginmanager.register(conclusion)
            self._config.pluginmanager.register(self)
            try:
                self._start(stack)
                yield
            except KeyboardInterrupt:
                self.auditing.interrupt()
                raise
            except (GeodeError, pytest.UsageError) as error:
                self.auditing.stop(f"The run stopped: {error}")
                raise
            finally:
                self._link.close()
                self._progress.clear()
                conclusion.record()
        conclusion.run_gates()

    def run_here(self) -> bool | None:
        """The test loop when there are no workers: ordinary tests first, as pytest runs them."""
        if self._dry_run:
            return True
        if self._link.nodes:
            return None
        managed = {*self._audits.values(), *self._selection.gates}
        ordinary = [item for item in self._session.items if item not in managed]
        pause = pause_beside(self._selection.audit_test)
        for item, following in zip(ordinary, [*ordinary[1:], pause], strict=False):
            self._run(item, following)
        try:
            with handling(self._on_signal):
                self._progress.restart_clock()
                while ticket := self.auditing.start_next():
                    self._run(self._audits[ticket], pause)
                    self._release(ticket, None)
        finally:
            pause.release(None)
        return True

    @pytest.hookimpl(optionalhook=True, wrapper=True)
    def pytest_xdist_make_scheduler(self) -> Generator[None, "Scheduling", "Scheduling"]:
        from pytest_geode._plugin.scheduler import Scheduler

        stock = yield
        ids = {ticket: item.nodeid for ticket, item in self._audits.items()}
        return Scheduler(stock, self.auditing, ids, self._release)

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self) -> None:
        self._progress.restart_clock()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if text := getattr(report, RESULT, None):
            # Reports live as long as the run, and the store has the transcript.
            delattr(report, RESULT)
            self._finish(self._tickets[report.nodeid], AuditResult.model_validate_json(text))
        elif report.nodeid not in self._tickets:
            self._progress.clear()

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logstart(self, nodeid: str) -> None:
        if self._tickets.get(nodeid) in self.auditing.plan.running:
            self._progress.update(self.auditing)

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        if self._tickets.get(nodeid) in self.auditing.results.paid:
            self._progress.update(self.auditing)

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> tuple[str, str, Any] | None:
        silent = self._progress.in_place
        if hasattr(report, UNSCORED):
            return ("unscored", "", "") if silent else ("unscored", "u", "UNSCORED")
        if silent and report.when == "call" and report.nodeid in self._tickets:
            return report.outcome, "", ""
        return None

    def _prepare(self, stack: ExitStack) -> Store:
        self._scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="geode-")))
        subjects = Subjects(self._selection, self._scratch)
        state = self._selection.project.state
        store = stack.enter_context(Store.open(state, create=True))
        # Two runs of one comparison would pay twice, and could reach two verdicts.
        waiting = partial(self._progress.say, "waiting for another run of the same audits to end")
        for comparison_id in sorted({lane.track.comparison_id for lane in subjects.lanes.values()}):
            stack.enter_context(exclusive(state / "locks" / comparison_id, waiting))
        for lane in subjects.lanes.values():
            store.add_scaffold(lane.snapshot)
        self.auditing = Auditing(self._selection, subjects, store, len(self._link.nodes) or 1)
        self.auditing.resume(retry_unscored=self._config.option.geode_retry_unscored)
        if not (self.auditing.plan.finished or self._dry_run):
            subjects.check_ready()
        for line in opening(self.auditing, dry_run=self._dry_run):
            self._progress.say(line)
        return store

    def _start(self, stack: ExitStack) -> None:
        auditing = self.auditing
        self._stderr = os.dup(2)  # pytest captures the original while a test runs
        stack.callback(os.close, self._stderr)
        if not auditing.plan.finished:
            auditing.desk.start_servers(stack, auditing.workers, self._progress.say)
        if spec := self._config.option.geode_job:
            threading.Thread(target=self._watch_launcher, args=[spec], daemon=True).start()
        briefing = auditing.subjects.briefing()
        if self._link.nodes:
            stack.enter_context(handling(self._on_signal))
            self._link.brief(briefing.model_dump_json(), auditing.desk)
            return
        root, scratch = self._selection.project.root, self._scratch
        self._config.pluginmanager.register(
            Runner(
                self._config, briefing, auditing.desk, root, scratch, lambda: auditing.interrupted
            )
        )

    def _run(self, item: pytest.Item, following: pytest.Item) -> None:
        self._config.hook.pytest_runtest_protocol(item=item, nextitem=following)
        if self._session.shouldfail:
            raise self._session.Failed(self._session.shouldfail)
        if self._session.shouldstop:
            raise self._session.Interrupted(self._session.shouldstop)

    def _finish(self, ticket: Ticket, result: AuditResult) -> None:
        try:
            self.auditing.finish(ticket, result)
        except GeodeError as error:
            self.auditing.plan.running.discard(ticket)
            self.auditing.stop(f"The run stopped: {error}")

    def _release(self, ticket: Ticket, node: "WorkerController | None") -> None:
        if ticket in self.auditing.plan.running:
            failure = Failure(
                kind="outage" if self.auditing.interrupted else "audit",
                message="it gave no result: its worker crashed, hung or was killed",
            )
            self._finish(ticket, AuditResult(failure=failure))
            report_audit(self._audits[ticket], failure, **({"node": node} if node else {}))

    def _on_signal(self) -> None:
        if self.auditing.interrupted:
            raise KeyboardInterrupt
        self.auditing.interrupt()
        # Not through the terminal reporter, which this signal may have caught in mid-write.
        os.write(
            self._stderr, b"\ngeode: finishing the audits in flight; interrupt again to quit now\n"
        )

    def _watch_launcher(self, spec: Path) -> None:
        if lifeline(spec).exists():
            FileLock(lifeline(spec)).acquire()
            self.auditing.interrupt()
