"""Judging transcripts outside a run. These judgements never change a stored score or a verdict."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pytest_geode._audit.display import show
from pytest_geode._audit.judge import Judgement, judge
from pytest_geode._audit.preflight import require_grader
from pytest_geode._commands.batch import KEPT, Answer, Batch, Query
from pytest_geode._format import dollars
from pytest_geode._models import Model
from pytest_geode._models.budget import Budget
from pytest_geode._project.files import exclusive
from pytest_geode._project.project import Project
from pytest_geode._project.records import Transcript, Usage, digest
from pytest_geode._project.rubric import judge_prompt
from pytest_geode._project.store import Store
from pytest_geode._stats.dims import Dim
from pytest_geode.errors import GeodeError, StopError, StopReason


class ToJudge(NamedTuple):
    """A transcript that needs `wanted` judgements. `name` tells it from an identical one."""

    name: str
    transcript: Transcript
    dims: Sequence[Dim]
    wanted: int


class Paid(NamedTuple):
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

    def lines(self) -> list[str]:
        cost = dollars(self.usage.cost)
        lines = [f"Judgements: {self.made} new (cost {cost}), {self.kept} kept."]
        if failed := self.failed:
            lines.append(f"{len(failed)} failed, and are left out. The first: {failed[0]}")
        return [*lines, f"Stopped early: {self.stopped}"] if self.stopped else lines


class Judging:
    """`max_cost`, in US dollars, covers the kept judgements of the cases as well as new ones."""

    def __init__(self, project: Project, max_cost: float | None, workers: int) -> None:
        if workers < 1 or not (max_cost is None or max_cost > 0):
            raise GeodeError("the number of workers and the cost cap must be above zero.")
        settings = project.settings
        model = require_grader(settings, "judge", "this command judges transcripts")
        budget = Budget(max_cost or settings.max_cost, settings.max_minutes)
        self._batch = Batch(model, budget, project.state, workers)
        self.bill = Bill()

    def collect(self, cases: Sequence[ToJudge]) -> list[list[Paid]]:
        """Each case's judgements: fewer than it wants if some failed or the work was stopped."""
        state, queries = self._batch.state, [self._queries(case) for case in cases]
        with Store.open(state, create=True), exclusive(state / "judgements.lock", _refuse_to_share):
            answers = iter(self._batch.run([query for some in queries for query in some]))
        if (stop := self._batch.stopped) and stop.reason is StopReason.FATAL:
            raise StopError(stop.reason, f"{stop} {KEPT}")
        self.bill.stopped = str(stop) if stop else None
        return [self._count(case, [next(answers) for _ in range(case.wanted)]) for case in cases]

    def _queries(self, case: ToJudge) -> list[Query]:
        def ask(model: Model) -> Any:
            return judge(model, case.transcript, case.dims, secrets.randbits(30)).model_dump()

        text, identity = show(case.transcript), self._batch.model.identity()
        key = digest(case.name, text, judge_prompt(case.dims), identity)
        return [Query(f"{key}-{number}", ask) for number in range(case.wanted)]

    def _count(self, case: ToJudge, answers: Sequence[Answer | None]) -> list[Paid]:
        found = []
        for answer in filter(None, answers):
            if answer.new:
                self.bill.usage += answer.usage
            if answer.problem:
                self.bill.failed.append(f"{case.name}: {answer.problem}")
                continue
            self.bill.made += answer.new
            self.bill.kept += not answer.new
            found.append(Paid(Judgement(**answer.value), answer.usage))
        return found


def _refuse_to_share() -> None:
    raise GeodeError(
        "another `rejudge` or `agreement` is at work in this project, and might pay for the same "
        "judgements. Run this one when it has ended."
    )
