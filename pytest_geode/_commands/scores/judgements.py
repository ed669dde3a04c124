"""Judging transcripts outside a run: in parallel, under the caps, and paying for each only once.

These judgements have their own folder. They never change a stored score, and so no verdict.
"""

import math
import secrets
import time
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from pytest_geode._audit.display import show
from pytest_geode._audit.judge import Judgement, judge
from pytest_geode._audit.meter import Clock, Meter
from pytest_geode._audit.preflight import priced, require_grader
from pytest_geode._audit.prompts import judge_prompt
from pytest_geode._audit.token_limits import TokenLimits, judging
from pytest_geode._project.files import read_text, replacing
from pytest_geode._project.locks import exclusive
from pytest_geode._project.project import Project
from pytest_geode._project.records import Record, Transcript, Usage, digest
from pytest_geode._project.store import Store
from pytest_geode._project.versioned import parse_record
from pytest_geode._stats.dims import Dim
from pytest_geode.errors import AuditError, GeodeError

VERSION = 1


class Case(NamedTuple):
    """A transcript that needs `wanted` judgements. `name` tells it from an identical one."""

    name: str
    transcript: Transcript
    dims: Sequence[Dim]
    wanted: int


class Paid(Record):
    version: int = VERSION
    judgement: Judgement
    usage: Usage


@dataclass
class Bill:
    """`made` judgements were paid for now, at `usage`; `kept` were paid for earlier.

    `failed` says why each of the others has no score, and `stopped` why some were never asked for.
    """

    made: int = 0
    kept: int = 0
    usage: Usage = field(default_factory=Usage)
    failed: list[str] = field(default_factory=list)
    stopped: str | None = None


class _Task(NamedTuple):
    case: Case
    folder: Path
    allowance: TokenLimits
    reserve: float
    found: list[Paid]


class Judging:
    """`max_cost`, in US dollars, covers the kept judgements of the cases as well as new ones."""

    def __init__(self, project: Project, max_cost: float | None, workers: int) -> None:
        if workers < 1 or not (max_cost is None or max_cost > 0):
            raise GeodeError("the number of workers and the cost cap must be above zero.")
        self._project = project
        self._model = require_grader(project.settings, "judge", "this command judges transcripts")
        self._cap = max_cost or project.settings.max_cost
        self._workers = workers
        self._ends = time.monotonic() + 60 * (project.settings.max_minutes or math.inf)
        self._running: dict[Future[tuple[Paid | AuditError, Usage]], _Task] = {}
        self._spent = 0.0
        self.bill = Bill()

    def collect(self, cases: Sequence[Case]) -> list[list[Paid]]:
        """Each case's judgements: fewer than it wants if some failed or a cap was reached."""
        state = self._project.state
        with Store.open(state, create=True), exclusive(state / "judgements.lock", _refuse_to_share):
            tasks = [self._task(case) for case in cases]
            self._buy(tasks)
        return [task.found for task in tasks]

    def _buy(self, tasks: Sequence[_Task]) -> None:
        needed = [task for task in tasks for _ in range(task.case.wanted - len(task.found))]
        # Leaving this block, as on Ctrl-C, waits for those in flight, and each saves itself.
        with ThreadPoolExecutor(self._workers) as pool:
            for task in needed:
                if not self._make_room(task):
                    break
                self._running[pool.submit(self._judge, task)] = task
            while self._running:
                self._settle()

    def _task(self, case: Case) -> _Task:
        text = show(case.transcript)
        key = digest(case.name, text, judge_prompt(case.dims), self._model.identity())
        folder = self._project.state / "judgements" / key
        found = _kept(folder)[: case.wanted]
        allowance = judging(self._model, case.dims, len(text.encode(errors="replace")), 1)
        task = _Task(case, folder, allowance, priced(allowance).cost or 0.0, found)
        self.bill.kept += len(found)
        self._spent += sum(_charge(paid.usage, task) for paid in found)
        return task

    def _make_room(self, task: _Task) -> bool:
        while self._running and (len(self._running) == self._workers or self._over_cap(task)):
            self._settle()
        if not self.bill.stopped and self._over_cap(task):
            self.bill.stopped = (
                f"one more judgement could pass the cost cap of ${self._cap:g}. Raise --max-cost "
                "to continue."
            )
        if not self.bill.stopped and time.monotonic() > self._ends:
            self.bill.stopped = "max_minutes was reached. Run it again to continue."
        return not self.bill.stopped

    def _over_cap(self, task: _Task) -> bool:
        return self._spent + sum(t.reserve for t in (task, *self._running.values())) > self._cap

    def _settle(self) -> None:
        for future in wait(self._running, return_when=FIRST_COMPLETED).done:
            task, (outcome, usage) = self._running.pop(future), future.result()
            self.bill.usage += usage
            self._spent += _charge(usage, task)
            if isinstance(outcome, Paid):
                self.bill.made += 1
                task.found.append(outcome)
            elif outcome.kind == "fatal":
                raise GeodeError(f"{outcome} The judgements made so far are kept.")
            else:
                self.bill.failed.append(f"{task.case.name}: {outcome}")

    def _judge(self, task: _Task) -> tuple[Paid | AuditError, Usage]:
        model = Meter("judge", task.allowance, Clock(self._project.settings.audit_timeout))
        try:
            judgement = judge(model, task.case.transcript, task.case.dims, secrets.randbits(30))
        except AuditError as error:
            return error, model.usage
        paid = Paid(judgement=judgement, usage=model.usage)
        with replacing(task.folder / f"{time.time_ns()}-{secrets.token_hex(4)}.json") as file:
            file.write(paid.model_dump_json())
        return paid, model.usage


def _refuse_to_share() -> None:
    raise GeodeError(
        "another `rejudge` or `agreement` is at work in this project, and might pay for the same "
        "judgements. Run this one when it has ended."
    )


def _charge(usage: Usage, task: _Task) -> float:
    """A reply that came without token counts may have cost all that was set aside for it."""
    return task.reserve if usage.cost is None else usage.cost


def _kept(folder: Path) -> list[Paid]:
    paths = sorted(folder.glob("*.json"))
    return [parse_record(read_text(p), p, Paid, "a judgement", "Delete it.") for p in paths]
