"""Putting questions to a model for the seeds commands, which reuse any answer that they have."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

from pytest_geode._audit.preflight import require_grader
from pytest_geode._commands.batch import KEPT, Batch, Query
from pytest_geode._commands.pools.context import PoolContext
from pytest_geode._models import ask
from pytest_geode._project.records import Message, Role, digest
from pytest_geode.errors import StopError, StopReason

_Value = TypeVar("_Value")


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

    def __init__(self, bench: PoolContext, role: Role, why: str) -> None:
        self.model = require_grader(bench.project.settings, role, why)
        self._role, self._spending = role, bench.spending
        budget, state = bench.spending.budget, bench.project.state
        self._batch = Batch(
            self.model, budget, state, bench.workers, bench.progress, keep_problems=True
        )

    def answers(self, questions: Sequence[Question[_Value]]) -> list[_Value | NoAnswer]:
        answers = list(filter(None, self._batch.run([self._query(each) for each in questions])))
        self._spending.calls += answers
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
