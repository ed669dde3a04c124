"""Putting questions to a model, with every answer kept so that none is paid for twice."""

import json
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

from pytest_geode._audit.preflight import priced, require_grader
from pytest_geode._audit.token_limits import PREAMBLE, TokenLimits, size
from pytest_geode._commands.pools.context import PoolContext
from pytest_geode._commands.pools.purse import KEPT
from pytest_geode._models import ASKS, ask, connect
from pytest_geode._project.files import read_text, replacing
from pytest_geode._project.records import Message, Record, Role, Usage, digest
from pytest_geode._project.versioned import parse_record
from pytest_geode._run.signals import handling
from pytest_geode.errors import AuditError, GeodeError

VERSION = 1
_CORRECTION = 2500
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


class Unanswered(NamedTuple):
    reason: str


class _Answer(Record):
    """The JSON that passed, or why none did. `settings` is the hash of the model's settings."""

    version: int = VERSION
    settings: str
    reply: Any = None
    problem: str | None = None
    usage: Usage


class Adviser:
    """The model of one role. A bad reply costs its own question; an outage stops the command."""

    def __init__(self, bench: PoolContext, role: Role, why: str) -> None:
        self.model = require_grader(bench.project.settings, role, why)
        self._role, self._purse, self._workers = role, bench.purse, bench.workers
        self._state, self._progress = bench.project.state, bench.progress
        self._halted = threading.Event()
        self._interrupted = False

    def answers(self, questions: Sequence[Question[_Value]]) -> list[_Value | Unanswered]:
        """A first Ctrl-C lets the calls in flight finish and be stored. A second quits."""
        with handling(self._interrupt), ThreadPool(self._workers) as threads:
            stored = [self._stored(question) for question in questions]
            answers = threads.starmap(self._unless_halted, zip(questions, stored, strict=True), 1)
        if self._interrupted:
            self._progress(f"Interrupted. {KEPT}")
            raise KeyboardInterrupt
        return [
            Unanswered(answer.problem) if answer.problem else question.read(answer.reply)
            for question, answer in zip(questions, filter(None, answers), strict=True)
        ]

    def _interrupt(self) -> None:
        if self._interrupted:
            raise KeyboardInterrupt
        self._interrupted = True
        self._halted.set()
        self._progress("finishing the calls in flight; interrupt again to quit now")

    def _unless_halted(self, question: Question[Any], stored: _Answer | None) -> _Answer | None:
        if stored or self._halted.is_set():
            return stored
        try:
            with self._purse.holding(self._most(question)):
                return None if self._halted.is_set() else self._buy(question)
        except BaseException:
            self._halted.set()
            raise

    def _buy(self, question: Question[Any]) -> _Answer:
        def checked(reply: Any) -> Any:
            question.read(reply)
            return reply

        model, reply, problem = connect(self.model), None, None
        messages, seed = _messages(question), int(self._path(question).stem[:7], 16)
        try:
            reply = ask(
                model, messages, checked, schema=question.schema, role=self._role, seed=seed
            )
        except AuditError as error:
            if error.kind in ("outage", "fatal"):
                raise GeodeError(f"the {self._role} failed: {error}\n{KEPT}") from None
            problem = str(error)
        finally:
            self._purse.charge_call(model.usage, self._most(question), new=True)
        answer = _Answer(settings=self._settings, reply=reply, problem=problem, usage=model.usage)
        with replacing(self._path(question)) as file:
            file.write(answer.model_dump_json())
        return answer

    def _stored(self, question: Question[Any]) -> _Answer | None:
        """A question that went unanswered is put again only if the settings have changed."""
        path = self._path(question)
        if not path.exists():
            return None
        answer = _load(path, question)
        if answer.problem and answer.settings != self._settings:
            return None
        self._purse.charge_call(answer.usage, self._most(question), new=False)
        return answer

    def _most(self, question: Question[Any]) -> float:
        """In US dollars, re-asks included; 0 if the model has no known price."""
        schema, replies = len(json.dumps(question.schema)), self.model.max_tokens
        first = PREAMBLE + schema + size(_messages(question))
        inputs = ASKS * first + (ASKS - 1) * (replies + schema + _CORRECTION)
        return priced(TokenLimits(self.model, ASKS, inputs, ASKS * replies)).cost or 0.0

    def _path(self, question: Question[Any]) -> Path:
        who = self.model.address, self.model.model
        key = digest(who, question.instructions, question.key or question.text)
        return self._state / "answers" / f"{key}.json"

    @property
    def _settings(self) -> str:
        return digest(self.model.identity())


def _messages(question: Question[Any]) -> list[Message]:
    return [
        Message(role="system", content=question.instructions),
        Message(role="user", content=question.text),
    ]


def _load(path: Path, question: Question[Any]) -> _Answer:
    remedy = "Delete it to ask its question again."
    answer = parse_record(read_text(path), path, _Answer, "a stored answer", remedy)
    try:
        if not answer.problem:
            question.read(answer.reply)
    except (ValueError, LookupError, TypeError):
        raise GeodeError(f"{path} is damaged. {remedy}") from None
    return answer
