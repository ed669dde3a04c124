"""Placing audits on arms' processes, and seeing each through a crash, a timeout or a rate limit."""

import math
import queue
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import Any

from pytest_geode._models.cache import CallCache
from pytest_geode._project.records import AuditResult, Failure, Record
from pytest_geode._run.inputs import Seen
from pytest_geode._run.job import Suite
from pytest_geode._run.machine import GRACE, Machine, Process
from pytest_geode._run.messages import (
    FROM_ARM,
    ArmSetup,
    AuditRequest,
    AuditStarted,
    Call,
    Checkpoint,
    Exited,
    Failed,
    Finished,
    Fixtures,
    FromArm,
    Pause,
    Ready,
    Start,
    line,
    timed_out,
)
from pytest_geode._run.untested import uncollected
from pytest_geode._run.versions import Code
from pytest_geode.errors import GeodeError

_RATE_LIMIT_RETRIES = 6
_UNWIND = 5.0  # seconds for a process to end a timed-out audit itself


@dataclass(eq=False)
class Task:
    """An audit on its way. `owner` is the caller's own.

    `company` limits how many audits share its process. A crash lowers it, to find the cause.
    """

    code: Code
    setup: ArmSetup
    request: AuditRequest
    owner: Any
    started: float | None = None
    company: float = math.inf
    retries: int = 0


class _SharedCalls:
    """One process's claims on the cache of model calls. Those that it leaves open are given up."""

    def __init__(self, cache: CallCache, send: Callable[[Call], None]) -> None:
        self._cache, self._send = cache, send
        self._held: set[str] = set()
        self._closed = False
        self._lock = threading.Lock()

    def handle(self, call: Call) -> None:
        if call.type == "claim":
            self._cache.claim_then(call.key, partial(self._answer, call))
            return
        with self._lock:
            self._held.discard(call.key)
        with suppress(GeodeError):  # the store's failure is reported when the audit is stored
            self._cache.publish(call.key, call.text)

    def close(self) -> None:
        with self._lock:
            self._closed, held, self._held = True, self._held, set()
        for key in held:
            self._cache.publish(key, None)

    def _answer(self, call: Call, text: str | None) -> None:
        with self._lock:
            if text is None:
                self._held.add(call.key)
        if self._closed:
            self.close()
        self._send(Call(type="answer", key=call.key, number=call.number, text=text))


@dataclass(eq=False)
class _Worker:
    """An arm's process. Once `retired` it gets no more audits, and ends after its last."""

    machine: Machine
    code: Code
    process: Process = field(init=False)
    calls: _SharedCalls = field(init=False)
    ready: bool = False
    retired: bool = False
    tasks: dict[int, Task] = field(default_factory=dict)
    setups: set[str] = field(default_factory=set)

    def send(self, message: Record) -> None:
        self.process.send(line(message))


@dataclass
class _Crash:
    """A crash among several audits. The `others` run again; if none crashes, `blamed` was it."""

    blamed: Task
    others: set[Task]
    failure: Failure


Event = tuple[Task, Finished | Checkpoint]


class ProcessPool:
    """At most `limit` audits are in flight. A rate limit halves it, and successes restore it.

    `on_seen` is told what a checkout's processes read, and may raise a `GeodeError`.
    """

    def __init__(
        self,
        machines: Sequence[Machine],
        start: Callable[[int, Code], Start],
        cache: CallCache,
        on_seen: Callable[[Code, list[Seen]], None],
    ) -> None:
        self.machines, self.concurrency, self.limit = machines, 1, 1.0
        self.obstacles: dict[str, str | None] = {}
        """For each test that has run, why its audits cannot run side by side, if they cannot."""
        self.champion_cases: dict[str, int] = {}
        """How many parameter sets each test has with the champion's code."""
        self._start, self._cache, self._on_seen = start, cache, on_seen
        self._workers: list[_Worker] = []
        self._waiting: list[Task] = []
        self._crashes: list[_Crash] = []
        self._teardown_errors: list[str] = []
        self._inbox: queue.SimpleQueue[tuple[_Worker, FromArm]] = queue.SimpleQueue()
        self._numbers, self._ids = count(), count(1)
        self._paused_until = self._halved_at = 0.0

    @property
    def workers(self) -> int:
        return sum(machine.workers for machine in self.machines)

    @property
    def at_once(self) -> int:
        """The most audits in one process."""
        return math.ceil(self.concurrency / self.workers)

    @property
    def size(self) -> int:
        """The audits that have been submitted and have not ended."""
        running = sum(len(worker.tasks) for worker in self._workers)
        return running + len(self._waiting) + len(self._crashes)

    def tasks(self) -> list[Task]:
        return [*self._waiting, *(t for worker in self._workers for t in worker.tasks.values())]

    def describe(self, code: Code, start: Start, *, keep: bool) -> Suite:
        """Have a process collect the evals. With `keep` it then stays, to run audits."""
        worker = self._spawn(self.machines[0], code, start)
        while True:
            sender, message = self._inbox.get()
            if sender is worker and isinstance(message, Ready) and message.suite:
                worker.ready = True
                self._inbox.put((worker, message)) if keep else self._retire(worker)
                return message.suite
            list(self._handle(sender, message))

    def rename(self, old: Code, new: Code) -> None:
        for worker in self._workers:
            if worker.code is old:
                worker.code = new

    def warm(self, code: Code) -> None:
        """Start a checkout's first process now, so that the arms' imports overlap."""
        if not any(w.code.id == code.id and not w.retired for w in self._workers):
            self._spawn(self.machines[0], code)

    def submit(self, task: Task) -> None:
        task.request = task.request.model_copy(update={"id": next(self._ids)})
        self._waiting.append(task)

    def withdraw_all(self) -> list[Task]:
        """Take back every audit that is not running, a crash's suspects too."""
        gone = [*self._waiting, *(crash.blamed for crash in self._crashes)]
        self._waiting, self._crashes = [], []
        return gone

    def withdraw(self, unwanted: Callable[[Task], bool]) -> list[Task]:
        """Take back audits that have not started. A crash's suspects run all the same."""
        gone = [task for task in self._waiting if unwanted(task) and task.company == math.inf]
        if gone:
            self._waiting = [task for task in self._waiting if task not in gone]
        return gone

    def poll(self, timeout: float, wait: float = 0.1) -> Iterator[Event]:
        """Place what is waiting, then `wait` seconds for audits to end. `timeout` is each one's."""
        self._place()
        with suppress(queue.Empty):
            yield from self._handle(*self._inbox.get(timeout=wait))
            for _ in range(self._inbox.qsize()):
                yield from self._handle(*self._inbox.get_nowait())
        yield from self._time_out(timeout)

    def keep_only(self, codes: Iterable[str]) -> None:
        """End the idle processes of every other checkout than these, and free it for reuse."""
        kept = set(codes)
        for worker in self._workers:
            if worker.code.id not in kept and not worker.tasks:
                self._retire(worker)

    def close(self, grace: float = GRACE) -> list[str]:
        """End every process, and return the errors of tearing their fixtures down."""
        for worker in self._workers:
            worker.process.stop(grace if worker.ready else 0)
        while self._workers:
            worker, message = self._inbox.get()
            if isinstance(message, Failed) and worker.ready:
                self._teardown_errors.append(message.message)
            elif isinstance(message, Exited):
                self._workers.remove(worker)
        return self._teardown_errors

    def _place(self) -> None:
        if time.monotonic() < self._paused_until:
            return
        full: set[tuple[str, str]] = set()
        waiting, self._waiting = self._waiting, []
        for task in waiting:
            kind = task.code.id, task.request.case.test
            if kind in full or not (worker := self._free_worker(task)):
                full.add(kind)
                self._waiting.append(task)
                continue
            if task.setup.key not in worker.setups:
                worker.setups.add(task.setup.key)
                worker.send(task.setup)
            task.started, worker.tasks[task.request.id] = None, task
            worker.send(task.request)
        for code in {task.code.id: task.code for task in self._waiting}.values():
            self._grow(code)

    def _free_worker(self, task: Task) -> _Worker | None:
        running = [each for worker in self._workers for each in worker.tasks.values()]
        alone = sum(bool(self.obstacles.get(each.request.case.test)) for each in running)
        if len(running) >= int(self.limit) or alone >= self.workers:
            return None
        ready = (
            w for w in self._workers if w.code.id == task.code.id and w.ready and not w.retired
        )
        return min(
            (w for w in ready if self._fits(w, task)), key=lambda w: len(w.tasks), default=None
        )

    def _fits(self, worker: _Worker, task: Task) -> bool:
        if not worker.tasks:
            return True
        tasks = task, *worker.tasks.values()
        tests = {each.request.case.test for each in tasks}
        # Fixtures of a module or a class are torn down before those of another are set up.
        together = len({test.partition("[")[0].rpartition("::")[0] for test in tests}) == 1
        if not together or any(self.obstacles.get(test, "unknown") for test in tests):
            return False
        return len(tasks) <= min(self.at_once, *(each.company for each in tasks))

    def _grow(self, code: Code) -> None:
        """Start as many processes in a checkout as its audits can use, within each machine's."""
        live = [w for w in self._workers if w.code.id == code.id and not w.retired]
        tasks = [task for task in self._waiting if task.code.id == code.id]
        tasks += [task for worker in live for task in worker.tasks.values()]
        alone = any(self.obstacles.get(task.request.case.test) for task in tasks)
        for _ in range(math.ceil(len(tasks) / (1 if alone else self.at_once)) - len(live)):
            free = [m for m in self.machines if sum(w.machine is m for w in live) < m.workers]
            if free:
                machine = min(free, key=self._load)
                live.append(self._spawn(machine, code))

    def _load(self, machine: Machine) -> float:
        return sum(w.machine is machine and not w.retired for w in self._workers) / machine.workers

    def _spawn(self, machine: Machine, code: Code, start: Start | None = None) -> _Worker:
        worker = _Worker(machine, code)
        worker.calls = _SharedCalls(self._cache, worker.send)

        def receive(data: bytes) -> None:
            message = FROM_ARM.validate_json(data)
            if isinstance(message, Call):  # answered here, since the main thread may be busy
                worker.calls.handle(message)
                return
            if isinstance(message, Exited):
                worker.calls.close()
            self._inbox.put((worker, message))

        start = start or self._start(next(self._numbers), code)
        worker.process = machine.start(code, start, receive)
        self._workers.append(worker)
        return worker

    def _handle(self, worker: _Worker, message: FromArm) -> Iterator[Event]:
        match message:
            case Ready():
                worker.ready = True
                self.champion_cases |= message.cases if worker.code.commit else {}
                self._on_seen(worker.code, message.seen)
            case Failed():
                yield from self._failed(worker, message)
            case AuditStarted() if message.id in worker.tasks:
                worker.tasks[message.id].started = time.monotonic()
            case Fixtures():
                self.obstacles[message.test] = self.obstacles.get(message.test) or message.obstacle
            case Pause():
                self._pause(message.seconds, worker)
            case Checkpoint() if message.id in worker.tasks:
                yield worker.tasks[message.id], message
            case Finished() if message.id in worker.tasks:
                yield from self._finish(worker, worker.tasks.pop(message.id), message)
            case Exited():
                yield from self._exited(worker, message)

    def _failed(self, worker: _Worker, message: Failed) -> Iterator[Event]:
        if message.id in worker.tasks:
            yield _lost(
                worker.tasks.pop(message.id), Failure(kind="fatal", message=message.message)
            )
        elif worker.ready:
            self._teardown_errors.append(message.message)
        elif not worker.retired:
            self._retire(worker)
            raise GeodeError(message.message)

    def _finish(self, worker: _Worker, task: Task, message: Finished) -> Iterator[Event]:
        if message.stuck or worker.retired:
            self._retire(worker)
        if message.retry_after is not None and task.retries < _RATE_LIMIT_RETRIES:
            if (task.started or 0) > self._halved_at:  # else it set out under the former limit
                self.limit = max(1, min(self.limit, self.size + 1) / 2)
                self._halved_at = time.monotonic()
            self._pause(message.retry_after or 2.0**task.retries, worker)
            task.retries += 1
            self._waiting.insert(0, task)
            yield task, message.model_copy(update={"again": True})
            return
        self.limit = min(self.concurrency, self.limit + 1 / math.sqrt(self.limit))
        yield task, message
        for crash in [crash for crash in self._crashes if task in crash.others]:
            crash.others.remove(task)
            if not crash.others:
                self._crashes.remove(crash)
                yield _lost(crash.blamed, crash.failure)

    def _pause(self, seconds: float, origin: _Worker) -> None:
        self._paused_until = max(self._paused_until, time.monotonic() + seconds)
        for worker in self._workers:
            if worker is not origin and worker.ready:
                worker.send(Pause(seconds=seconds))

    def _retire(self, worker: _Worker) -> None:
        worker.retired = True
        if not worker.tasks:
            worker.process.stop(_UNWIND if worker.ready else 0)

    def _exited(self, worker: _Worker, message: Exited) -> Iterator[Event]:
        self._workers.remove(worker)
        if not any(
            w.code.id == worker.code.id and w.machine is worker.machine for w in self._workers
        ):
            worker.machine.release(worker.code.id)
        if not (worker.ready or worker.retired):
            cause = f"It ended with status {message.status}:\n{message.output}"
            raise uncollected(cause, in_checkout=worker.code.overlay is not None)
        cause = f"it gave no result: its process crashed or was killed (status {message.status})"
        yield from self._lose(worker, Failure(kind="audit", message=cause, detail=message.output))

    def _time_out(self, timeout: float) -> Iterator[Event]:
        now = time.monotonic()
        for worker in self._workers:
            oldest = min((task.started or now for task in worker.tasks.values()), default=now)
            if now - oldest > timeout + _UNWIND * (self.at_once > 1):
                yield from self._lose(worker, timed_out(timeout))
                self._retire(worker)

    def _lose(self, worker: _Worker, failure: Failure) -> Iterator[Event]:
        """A dead process's only audit is lost. Of several, all but one run again, in groups."""
        tasks, worker.tasks = list(worker.tasks.values()), {}
        suspects = [task for task in tasks if task.started]
        again = [task for task in tasks if not task.started]
        for crash in [crash for crash in self._crashes if not crash.others.isdisjoint(suspects)]:
            self._crashes.remove(crash)  # this crash explains that one
            again.append(crash.blamed)
        if len(suspects) == 1:
            yield _lost(suspects[0], failure)
        elif suspects:
            for task in suspects:
                task.company = math.ceil(len(suspects) / 4)
            self._crashes.append(_Crash(suspects[0], set(suspects[1:]), failure))
            again += suspects[1:]
        self._waiting[:0] = again


def _lost(task: Task, failure: Failure) -> Event:
    seconds = time.monotonic() - (task.started or time.monotonic())
    result = AuditResult(failure=failure, seconds=seconds)
    return task, Finished(id=task.request.id, result=result, lost=True)
