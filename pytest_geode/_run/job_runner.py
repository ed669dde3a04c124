"""The one way to get audits run. The plugin and the commands both go through it."""

import os
import shlex
import signal
import tempfile
import threading
import time
import uuid
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple, Self

from pytest_geode._format import dollars
from pytest_geode._models.budget import Budget
from pytest_geode._models.cache import CallCache
from pytest_geode._project.config import ModelSettings, Settings
from pytest_geode._project.project import Project
from pytest_geode._project.records import AuditRow, Usage
from pytest_geode._project.redaction import key_files, learn_keys, redact
from pytest_geode._project.runs import Run
from pytest_geode._project.seeds import Seed
from pytest_geode._project.store import Store
from pytest_geode._project.tree import WorkingTree, relative, walk
from pytest_geode._run.eval_run import EvalRun
from pytest_geode._run.inputs import Seen
from pytest_geode._run.job import AuditSource, Eval, Job, Suite
from pytest_geode._run.machine import GRACE, LocalMachine, Machine
from pytest_geode._run.messages import Checkpoint, Finished, Start
from pytest_geode._run.pool import ProcessPool, Task
from pytest_geode._run.remote import connect
from pytest_geode._run.run_record import record_of
from pytest_geode._run.versions import Code
from pytest_geode._run.workspace import FINGERPRINT, Workspace
from pytest_geode._stats.gate import Gate
from pytest_geode._stats.verdict import AuditKey
from pytest_geode.errors import GeodeError, StopError, StopReason, count

INTERRUPTED = "The run was interrupted. Run again to continue."
LOCAL = "popen"

OnAudit = Callable[[EvalRun, AuditKey, AuditRow, Finished], None]


class _Order(NamedTuple):
    """Whose audit a task is, and the money that is held for it."""

    run: EvalRun
    key: AuditKey
    held: float


class JobRunner:
    """Runs jobs one after another. The arms' processes live until it is closed.

    `outputs` are files that this run writes, which are no part of the agent. `say` gets lines for
    the user. `variables` is the environment as it was before any of the project's code ran.
    """

    workspace: Workspace

    def __init__(
        self,
        project: Project,
        say: Callable[[str], None],
        outputs: Sequence[Path] = (),
        variables: Mapping[str, str] | None = None,
    ) -> None:
        self.project, self.say = project, say
        self.stop: StopError | None = None
        self.session = uuid.uuid4().hex
        self._variables = dict(os.environ if variables is None else variables)
        self._stack = ExitStack()
        patterns = (f"./{relative(path.resolve(), project.root.resolve())}" for path in outputs)
        self._tree = WorkingTree(project.root, [*project.settings.ignore, *patterns])
        self._suites: dict[object, Suite] = {}
        self._first_pool: str | None = None
        self._pooled: dict[int, Eval] = {}
        self._workerinput: dict[str, Any] | None = None
        self._servers: dict[str, list[str]] = {}
        self._busy_servers: Counter[str] = Counter()
        self._charged: dict[Budget, set[int]] = defaultdict(set)
        self.dearest: float | None = None
        """The most that any audit has cost, which stands in where no bound is known."""
        self._refusal: StopError | None = None

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            settings, self._key_files = self.project.settings, tuple(key_files(self._tree))
            learn_keys((self._tree.top / name for name in self._key_files), settings)
            self.store = stack.enter_context(Store.open(self.project.state, create=True))
            self._scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="geode-")))
            self._local = LocalMachine(self._tree, self._variables, settings.setup, workers=1)
            stack.callback(self._local.close)
            self.pool = ProcessPool(
                [self._local], self._start, CallCache(self.store), self._add_seen
            )
            self._stack = stack.pop_all()
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        with self._stack:
            self.close_processes(2.0 if kind is KeyboardInterrupt else GRACE)
            for machine in self.pool.machines:
                machine.close()
            if hasattr(self, "workspace"):
                self.workspace.close()

    @classmethod
    @contextmanager
    def for_command(
        cls,
        project: Project,
        pytest_args: Sequence[str] = (),
        *,
        progress: Callable[[str], None] = lambda line: None,
        outputs: Sequence[Path] = (),
        pool: str | None = None,
    ) -> Iterator[Self]:
        """A runner for the project's evals, all taken as one. `pool` is the first that it needs."""
        for word in pytest_args:
            own = word.startswith(("--geode-retry-unscored", "--geode-concurrency"))
            if word.startswith("--geode-") and not own:
                raise GeodeError(
                    f"{word.partition('=')[0]} would have no effect, because this command chooses "
                    "the audits and their caps itself. Its --help lists its own options."
                )
        evals = [project.settings.evals] * (project.root / project.settings.evals).exists()
        root = str(project.root.resolve())
        with cls(project, progress, outputs) as runner:
            runner._call = Suite(args=(*evals, *pytest_args), cwd=root, import_paths=(root,))
            runner._first_pool = pool
            suite = runner._suite(pool)
            remote = [connect(spec, project) for spec in suite.workers if spec != LOCAL]
            runner.adopt(suite, remote, for_command=True)
            yield runner

    def adopt(
        self,
        suite: Suite,
        remote: Sequence[Machine] = (),
        workerinput: dict[str, Any] | None = None,
        *,
        for_command: bool = False,
    ) -> None:
        """Take these as the evals to run, on this machine's workers and those of `remote`."""
        self._call, self._workerinput = suite.model_copy(update={"evals": ()}), workerinput
        self.workspace = Workspace(
            self.project,
            self._tree,
            suite,
            self.store,
            self._variables,
            self._scratch,
            self.say,
            self._collect,
            for_command=for_command,
        )
        self._local.workers = suite.workers.count(LOCAL) or int(not remote)
        self.pool.machines = [*([self._local] if self._local.workers else []), *remote]
        self.pool.limit = self.pool.concurrency = suite.concurrency or self.pool.workers
        self.pool.rename(_UNHASHED, self.workspace.versions.working)

    @property
    def concurrency(self) -> int:
        return self.pool.concurrency

    @property
    def fingerprint(self) -> str:
        return self.workspace.fingerprint

    def continues(self, fingerprint: str) -> bool:
        """Whether audits can be compared with those made under an earlier `fingerprint`.

        A fingerprint from release 0.1.0 cannot be compared, so it is assumed to match.
        """
        return fingerprint == self.fingerprint or not fingerprint.startswith(FINGERPRINT)

    @property
    def gate(self) -> Gate:
        """The first gate of the evals."""
        return next(iter(self._eval(self._first_pool).gates.values()))

    def evals(self, pool: str | None = None) -> Sequence[Eval]:
        """The evals that are taken as one, each with its own seeds and gates."""
        return self._eval(pool).parts or [self._eval(pool)]

    def seeds(self, pool: str | None = None) -> list[Seed]:
        """The seeds of a pool that pytest's filters select; for marked tests, their cases."""
        return [case.seed for case in self._eval(pool).cases.values()]

    def run(
        self,
        job: Job,
        budget: Budget,
        *,
        source: AuditSource | None = None,
        on_audit: OnAudit | None = None,
    ) -> Run:
        """Run a command's job to its end, or until `Run.stop` says why not.

        A first Ctrl-C lets the audits in flight finish. Each stored audit that the job takes up
        is charged to `budget`, once.
        """
        self.stop = None
        try:
            run = EvalRun(self.workspace, self._eval, job, source)
            self.drive([run], budget, on_audit or self._counter())
            return self.record(run)
        finally:
            self.workspace.unlock()

    def drive(self, runs: Sequence[EvalRun], budget: Budget, on_audit: OnAudit) -> None:
        """Run the audits that these ask for, until they are finished or must stop."""
        self._refusal = None
        for run in runs:
            self._charge_stored(run, budget)
        if not (unfinished := [run for run in runs if not run.finished]):
            return
        for run in unfinished:
            run.check_ready()
        arms = (arm for run in unfinished for arm in run.main_arms.values())
        codes = {arm.version.code.id: arm.version.code for arm in arms}
        self.pool.keep_only([*codes, self.workspace.versions.working.id])
        for code in sorted(codes.values(), key=lambda code: code.overlay is not None):
            self.pool.warm(code)
        with on_interrupt(self._on_signal):
            try:
                self._poll_until_idle(unfinished, budget, on_audit)
            except GeodeError as error:
                self.fail(str(error))
                self._poll_until_idle((), budget, on_audit)  # those in flight are paid for
                raise
            finally:
                self.workspace.check_edits(is_last=True)
                for run in unfinished:
                    run.void_edited()

    def _poll_until_idle(self, runs: Sequence[EvalRun], budget: Budget, on_audit: OnAudit) -> None:
        while self._fill(runs, budget):
            try:
                for task, message in self.pool.poll(self.project.settings.audit_timeout):
                    self._receive(task, message, budget, on_audit)
            except GeodeError as error:
                self.fail(str(error))

    def record(self, run: EvalRun) -> Run:
        """Store the record of a run, with the seeds that it audited."""
        obstacles = {each for each in map(self.pool.obstacles.get, run.tests) if each}
        notes = [f"audits ran one at a time in each worker, because {each}." for each in obstacles]
        for test in run.tests & self._call.digests.keys():
            if (gone := self.pool.champion_cases.get(test, 0) - len(self._call.digests[test])) > 0:
                notes.append(
                    f"the change removes {count(gone, 'case')} of {test}, which did not run."
                )
        record = record_of(
            run,
            self.stop or self._refusal,
            notes,
            session=self.session if not self.workspace.for_command else "",
            command=redact(shlex.join(["pytest", *self._call.args]), self.project.settings),
            workers=self.concurrency,
        )
        try:
            self.store.add_seeds(run.arms[key.arm].cases[key.seed].seed for key in run.used())
            return self.store.add_run(record)
        except GeodeError as error:
            return record.model_copy(update={"notes": (*record.notes, str(error))})

    def interrupt(self) -> None:
        self.stop = StopError(StopReason.INTERRUPTED, INTERRUPTED)

    def close_processes(self, grace: float = GRACE) -> list[str]:
        """End the arms' processes, and return the errors of tearing their fixtures down."""
        return self.pool.close(grace)

    def _suite(self, pool: str | None) -> Suite:
        """The evals on a pool, as a process collects them. The first such process stays."""
        path = self.project.root / pool if pool else None
        key = pool, path and [(f, f.stat().st_mtime_ns) for f in sorted(walk(path)) if f.exists()]
        if (name := repr(key)) not in self._suites:
            keep = not (self._suites or self.project.settings.setup)  # else audits run in a copy
            self._suites[name] = self._collect(_UNHASHED, {"pool": path and str(path)}, keep=keep)
        return self._suites[name]

    def _collect(self, code: Code, fields: Mapping[str, Any], *, keep: bool = False) -> Suite:
        start = self._start(0).model_copy(update={"describe": True, **fields})
        return self.pool.describe(code, start, keep=keep)

    def _eval(self, pool: str | None) -> Eval:
        suite = self._suite(pool)
        if id(suite) not in self._pooled:
            self._pooled[id(suite)] = suite.pooled()
        return self._pooled[id(suite)]

    def _start(self, number: int, code: Code | None = None) -> Start:
        workerinput = self._workerinput and self._workerinput | {"workerid": f"gw{number}"}
        return Start(
            suite=self._call,
            root=str(self.project.root.resolve()),
            tree=str(self._tree.top),
            settings=self.project.settings,
            dims=tuple(self.project.dims.values()),
            workerinput=workerinput,
            at_once=self.pool.at_once,
            key_files=self._key_files,
        ).model_copy(update=self.workspace.start_overrides(code) if code else {})

    def _fill(self, runs: Sequence[EvalRun], budget: Budget) -> bool:
        """Start what there is room for, and say whether anything is in flight."""
        try:
            budget.minutes_left()
        except StopError as error:
            self.stop = self.stop or error
        unneeded = self.pool.withdraw(lambda task: not task.owner.run.is_needed(task.owner.key))
        for task in (*unneeded, *(self.pool.withdraw_all() if self.stop else ())):
            run, key, most = task.owner
            run.queue.cancel(key)
            budget.settle(most, 0.0)
            self._busy_servers.subtract(task.request.servers.values())
        for run in runs:
            if self.stop or self.pool.size >= self.concurrency:
                break
            for key in run.upcoming(self.concurrency):
                self._charge_stored(run, budget)  # asking for the key may have taken some up
                if not self._submit(run, key, budget) or self.pool.size >= self.concurrency:
                    break
            self._charge_stored(run, budget)
        return self.pool.size > 0

    def _submit(self, run: EvalRun, key: AuditKey, budget: Budget) -> bool:
        bound = sum(usage.cost or 0.0 for usage in run.bounds(key).values())
        if not bound and self._awaits_first_costs(run, budget):
            return False
        try:
            budget.hold(most := max(bound, self.dearest or 0.0))
        except StopError as error:
            self._refusal = error
            return False
        arm = run.arms[key.arm]
        request = run.request(key).model_copy(update={"servers": self._serve(run, key)})
        run.queue.start(key)
        self.pool.submit(Task(arm.version.code, arm.setup, request, _Order(run, key, most)))
        return True

    def _awaits_first_costs(self, run: EvalRun, budget: Budget) -> bool:
        """Whether to hold back an audit with no cost bound, until others have shown their cost."""
        if self.dearest is None:
            is_tight = budget.cap < Settings.model_fields["max_cost"].default
            return (run.eval.takes_audit or is_tight) and self.pool.size >= max(
                self.pool.workers, 2
            )
        return self.dearest > 0 and any(not task.owner.held for task in self.pool.tasks())

    def _receive(
        self, task: Task, message: Finished | Checkpoint, budget: Budget, on_audit: OnAudit
    ) -> None:
        run, key, most = task.owner
        self._add_seen(task.code, message.seen)
        if isinstance(message, Checkpoint):
            if not self.workspace.untested:
                run.results.checkpoint(key, message.result)
            return
        if message.again:
            run.results.add_attempt(key, message.result)
            budget.charge(run.cost(key, message.result))
            return
        if message.interrupted:
            self.interrupt()
        result = run.final(key, message.result, self.stop)
        cost = run.cost(key, result)
        budget.settle(most, None if message.lost else cost)
        self.dearest = max(self.dearest or 0.0, cost)
        self._busy_servers.subtract(task.request.servers.values())
        try:
            row = run.finish(key, result)
        except GeodeError as error:  # the store cannot be written
            run.queue.cancel(key)
            self.fail(str(error))
            return
        self._charged[budget].add(row.id)
        if result.failure and result.failure.kind == "fatal":
            self.fail(result.failure.message)
        on_audit(run, key, row, message.model_copy(update={"result": result}))

    def _add_seen(self, code: Code, lines: list[Seen]) -> None:
        try:
            self.workspace.add_seen(code, lines)
        except GeodeError as error:
            self.workspace.untested = self.workspace.untested or str(error)
            self.fail(str(error))

    def fail(self, message: str) -> None:
        self.stop = self.stop or StopError(StopReason.FATAL, f"The run stopped: {message}")

    def _charge_stored(self, run: EvalRun, budget: Budget) -> None:
        for key, row in run.results.take_loaded():
            if row.id not in self._charged[budget]:
                self._charged[budget].add(row.id)
                budget.charge(cost := run.cost(key, row.result))
                self.dearest = max(self.dearest or 0.0, cost)

    def _serve(self, run: EvalRun, key: AuditKey) -> dict[str, str]:
        """The address of the least busy server, if the arm's target is the embedded model."""
        model = run.arms[key.arm].version.settings.models.target
        if not (isinstance(model, ModelSettings) and model.api == "local"):
            return {}
        if model.model not in self._servers:
            from pytest_geode._models.local import serve

            servers = serve(model, self.concurrency, self.say)
            self._servers[model.model] = self._stack.enter_context(servers)
        address = min(self._servers[model.model], key=self._busy_servers.__getitem__)
        self._busy_servers[address] += 1
        return {"target": address}

    def _on_signal(self) -> None:
        if self.stop and self.stop.reason is StopReason.INTERRUPTED:
            raise KeyboardInterrupt
        self.interrupt()
        # Not through a stream, which this signal may have caught in mid-write.
        os.write(2, b"\ngeode: finishing the audits in flight; interrupt again to quit now\n")

    def _counter(self) -> OnAudit:
        """Tells a command's user every ten seconds how far the job is."""
        due = [time.monotonic() + 10]

        def on_audit(run: EvalRun, *_: object) -> None:
            if time.monotonic() >= due[0]:
                due[0] = time.monotonic() + 10
                cost = sum(run.results.usage.values(), Usage()).cost
                self.say(count(len(run.results.rows), "audit") + f", {dollars(cost)}" * bool(cost))

        return on_audit


@contextmanager
def on_interrupt(action: Callable[[], None]) -> Iterator[None]:
    """Call `action` on Ctrl-C or SIGTERM. Off the main thread, do nothing."""
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                before = signal.signal(number, lambda *_: action())
                stack.callback(signal.signal, number, before)
        yield


_UNHASHED = Code(key="")
"""The working tree, before its evals are known and it can be hashed."""
