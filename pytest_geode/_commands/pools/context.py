"""What generation and calibration share: the project, the budget, and their calls to a model."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

from pytest_geode._audit.preflight import require_grader
from pytest_geode._commands.batch import KEPT, Answer, Batch, Query
from pytest_geode._format import dollars
from pytest_geode._models import ask
from pytest_geode._models.budget import Budget
from pytest_geode._project.files import exclusive
from pytest_geode._project.project import Project
from pytest_geode._project.records import AuditResult, Message, Record, Role, Usage, digest
from pytest_geode._project.store import Store
from pytest_geode._run.job_runner import JobRunner
from pytest_geode._stats.dims import Dim
from pytest_geode.errors import GeodeError, StopError, StopReason, count

MAX_WORKERS = 256
MAX_PILOTS = 100

_Value = TypeVar("_Value")


class PoolBill(Record):
    """All that a result rests on, stored or new. `cost` is in US dollars, or None if unknown."""

    pilots: int = 0
    new_pilots: int = 0
    calls: int = 0
    new_calls: int = 0
    cost: float | None = 0.0

    def text(self) -> str:
        work = (("pilot", self.pilots, self.new_pilots), ("model call", self.calls, self.new_calls))
        parts = [f"{count(total, noun)} ({new} new)" for noun, total, new in work if total]
        line = f"{' and '.join(parts)}; cost {dollars(self.cost)}."
        return line + " The cap covers only models with a known price." * (self.cost is None)


@dataclass
class PoolContext:
    """`workers` audits or model calls run at once. `pilots` is the average for each seed.

    `max_cost` covers pilots and model calls together, stored or new. `answers` has those calls.
    """

    project: Project
    max_cost: float | None
    pilots: int
    scaffold: str | None
    salt: str
    workers: int
    pytest_args: Sequence[str]
    progress: Callable[[str], None]

    def __post_init__(self) -> None:
        if self.max_cost is not None and not 0 < self.max_cost < math.inf:
            raise GeodeError(f"the cost cap must be above 0 and finite, not {self.max_cost}.")
        check_range("--pilots", self.pilots, 1, MAX_PILOTS)
        check_range("-n", self.workers, 1, MAX_WORKERS)
        settings = self.project.settings
        self.budget = Budget(self.max_cost or settings.max_cost, settings.max_minutes)
        self.answers: list[Answer] = []
        self._pilot_usage: list[Usage] = []
        self._new_pilots = 0
        self._stack = ExitStack()
        self._runner: JobRunner | None = None

    @property
    def bill(self) -> PoolBill:
        calls = sum((answer.usage for answer in self.answers), Usage())
        return PoolBill(
            pilots=len(self._pilot_usage),
            new_pilots=self._new_pilots,
            calls=calls.calls,
            new_calls=sum(answer.usage.calls for answer in self.answers if answer.new),
            cost=sum(self._pilot_usage, calls).cost,
        )

    def count_pilots(self, results: Iterable[AuditResult], new: int) -> None:
        """`results` has every pilot so far, of which `new` are since this was last called."""
        self._pilot_usage = [sum(result.usage.values(), Usage()) for result in results]
        self._new_pilots += new

    @contextmanager
    def locked(self, dim: Dim) -> Iterator[None]:
        """Commands for one dim ask the same questions, so they run one after another."""
        waiting = partial(self.progress, f"waiting for another seeds command on {dim.name}")
        state = self.project.state
        # Opening the store sets up the state folder, which keeps itself out of git.
        with (
            Store.open(state, create=True),
            exclusive(state / f"{digest(dim.name)}.lock", waiting),
            self._stack,
        ):
            yield

    def runner(self, pool: str) -> JobRunner:
        """It starts with the first pilot, and lasts until the `locked` block ends."""
        if not self._runner:
            arguments = [f"-n{self.workers}"] * (self.workers > 1) + [*self.pytest_args]
            opening = JobRunner.for_command(
                self.project, arguments, progress=self.progress, pool=pool
            )
            self._runner = self._stack.enter_context(opening)
        return self._runner


def check_range(option: str, value: int, least: int, most: int) -> None:
    if not least <= value <= most:
        raise GeodeError(f"{option} must be from {least} to {most:,}, not {value}.")


@dataclass(frozen=True)
class Question(Generic[_Value]):
    """`read` makes a value of the reply's JSON, or raises as `ask` expects of a validator.

    Questions with the same instructions and `key` share an answer. By default `key` is `text`.
    """

    instructions: str
    text: str
    schema: dict[str, Any]
    read: Callable[[Any], _Value]
    key: object = None


class NoAnswer(NamedTuple):
    reason: str


class Asker:
    """The model of one role. A bad reply costs its own question; an outage stops the command."""

    def __init__(self, context: PoolContext, role: Role, why: str) -> None:
        self.model = require_grader(context.project.settings, role, why)
        self._role, self._context = role, context
        budget, state = context.budget, context.project.state
        self._batch = Batch(
            self.model, budget, state, context.workers, context.progress, keep_problems=True
        )

    def answers(self, questions: Sequence[Question[_Value]]) -> list[_Value | NoAnswer]:
        answers = list(filter(None, self._batch.run([self._query(each) for each in questions])))
        self._context.answers += answers
        if stop := self._batch.stopped:
            failed = stop.reason in (StopReason.OUTAGE, StopReason.FATAL)
            raise StopError(stop.reason, f"the {self._role} failed: " * failed + f"{stop}\n{KEPT}")
        return [
            NoAnswer(answer.problem) if answer.problem else question.read(answer.value)
            for question, answer in zip(questions, answers, strict=True)
        ]

    def _query(self, question: Question[Any]) -> Query:
        def checked(reply: Any) -> Any:
            question.read(reply)
            return reply

        who = self.model.address, self.model.model
        key = digest(who, question.instructions, question.schema, question.key or question.text)
        messages = [
            Message(role="system", content=question.instructions),
            Message(role="user", content=question.text),
        ]
        schema, role, seed = question.schema, self._role, int(key[:7], 16)
        return Query(
            key, lambda model: ask(model, messages, checked, schema=schema, role=role, seed=seed)
        )
