"""A command's own model calls: several at once, within its budget, and each paid for only once."""

import json
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from multiprocessing.pool import ThreadPool
from typing import Any, NamedTuple

from pytest_geode._audit.preflight import require_grader
from pytest_geode._models import Json, Model, connect
from pytest_geode._models.budget import Budget, BudgetedModel
from pytest_geode._models.cache import CallCache
from pytest_geode._models.structured import ask
from pytest_geode._project.files import exclusive
from pytest_geode._project.project import Project
from pytest_geode._project.records import Message, Role, Usage, digest
from pytest_geode._project.store import Store
from pytest_geode._run.job_runner import on_interrupt
from pytest_geode.errors import AuditError, GeodeError, StopError, StopReason

KEPT = "What was paid for is stored, so the same command continues from there."
MAX_WORKERS = 256


def check_range(option: str, value: int, least: int, most: int) -> None:
    if not least <= value <= most:
        raise GeodeError(f"{option} must be from {least} to {most:,}, not {value}.")


@dataclass
class CommandContext:
    """What a command's model calls and pilots share. `workers` of them run at once.

    `max_cost`, in US dollars, covers them all, stored or new. `answers` has the calls so far.
    """

    project: Project
    max_cost: float | None
    workers: int
    progress: Callable[[str], None] = lambda line: None

    def __post_init__(self) -> None:
        if self.max_cost is not None and not 0 < self.max_cost < math.inf:
            raise GeodeError(f"the cost cap must be above 0 and finite, not {self.max_cost}.")
        check_range("-n", self.workers, 1, MAX_WORKERS)
        settings = self.project.settings
        self.budget = Budget(self.max_cost or settings.max_cost, settings.max_minutes)
        self.answers: list[Answer] = []

    @contextmanager
    def locked(self, topic: str) -> Iterator[None]:
        """Commands on one topic would pay for the same answers, so they run one after another."""
        waiting = partial(self.progress, f"waiting for another command's work on {topic}")
        state = self.project.state
        # Opening the store sets up the state folder, which keeps itself out of git.
        with Store.open(state, create=True), exclusive(state / f"{digest(topic)}.lock", waiting):
            yield


class Query(NamedTuple):
    """`ask` gets JSON from the model, and `read` makes a value of it.

    Queries with the same `key` share that JSON.
    """

    key: str
    ask: Callable[[Model], Any]
    read: Callable[[Any], Any]


class Answer(NamedTuple):
    """A query's value, or the `problem` that left it without one. `new` ones were paid for now."""

    value: Any
    problem: str | None
    usage: Usage
    new: bool


class Batch:
    """Asks queries of the model of one role. `why` tells a user who has set none what it is for.

    With `keep_problems`, a query that got no valid reply is asked again only under other settings.
    `stopped` says why some queries were not answered.
    """

    def __init__(
        self, context: CommandContext, role: Role, why: str, *, keep_problems: bool = True
    ) -> None:
        self.model = require_grader(context.project.settings, role, why)
        self.stopped: StopError | None = None
        self._context, self._role, self._keep_problems = context, role, keep_problems
        self._halted, self._interrupted = threading.Event(), False

    def query(
        self, prompt: str, text: str, schema: Json, read: Callable[[Any], Any], key: object = None
    ) -> Query:
        """`read` raises as `ask` expects of a validator. `key` stands for `text` in the cache."""

        def checked(reply: Any) -> Any:
            read(reply)
            return reply

        name = digest((self.model.address, self.model.model), prompt, schema, key or text)
        messages = Message(role="system", content=prompt), Message(role="user", content=text)
        options: Json = {"schema": schema, "role": self._role, "seed": int(name[:7], 16)}
        return Query(name, lambda model: ask(model, messages, checked, **options), read)

    def run_all(self, queries: Sequence[Query]) -> list[Answer]:
        """A bad reply costs its own query. An outage or the cap stops the command."""
        answers = self.run(queries)
        if stop := self.stopped:
            failed = stop.reason in (StopReason.OUTAGE, StopReason.FATAL)
            raise StopError(stop.reason, f"the {self._role} failed: " * failed + f"{stop}\n{KEPT}")
        return list(filter(None, answers))

    def run(self, queries: Sequence[Query]) -> list[Answer | None]:
        """A first Ctrl-C lets the calls in flight finish and be stored. A second quits."""
        with (
            Store.open(self._context.project.state, create=True) as store,
            on_interrupt(self._interrupt),
            ThreadPool(self._context.workers) as threads,
        ):
            cache = CallCache(store)
            texts = [cache.get(q.key) or cache.get(self._problem_key(q)) for q in queries]
            stored = [self._reuse(text) if text else None for text in texts]
            missing = [query for query, text in zip(queries, texts, strict=True) if not text]
            bought = iter(threads.map(partial(self._unless_halted, cache), missing, 1))
        if self._interrupted:
            self._context.progress(f"Interrupted. {KEPT}")
            raise KeyboardInterrupt
        answers = [answer or next(bought) for answer in stored]
        self._context.answers += filter(None, answers)
        return [
            each._replace(value=query.read(each.value)) if each and not each.problem else each
            for query, each in zip(queries, answers, strict=True)
        ]

    def _interrupt(self) -> None:
        if self._interrupted:
            raise KeyboardInterrupt
        self._interrupted = True
        self._halted.set()
        self._context.progress("finishing the calls in flight; interrupt again to quit now")

    def _unless_halted(self, cache: CallCache, query: Query) -> Answer | None:
        try:
            return None if self._halted.is_set() else self._buy(cache, query)
        except BaseException as error:
            self._halted.set()
            if not isinstance(error, StopError):
                raise
            self.stopped = self.stopped or error
            return None

    def _buy(self, cache: CallCache, query: Query) -> Answer:
        if text := cache.claim(query.key):
            return self._reuse(text)
        try:
            answer, spent = self._ask(query)
            text = json.dumps([answer.value, answer.problem, answer.usage.model_dump(), spent])
            if answer.problem and self._keep_problems:
                cache.publish(self._problem_key(query), text)
        finally:
            cache.publish(query.key, text if text and not answer.problem else None)
        return answer

    def _ask(self, query: Query) -> tuple[Answer, float]:
        """The answer, and what the budget was charged for it."""
        model, value, problem = BudgetedModel(connect(self.model), self._context.budget), None, None
        try:
            value = query.ask(model)
        except AuditError as error:
            if error.kind in ("outage", "fatal"):
                raise StopError(StopReason(error.kind), str(error)) from None
            problem = str(error)
        return Answer(value, problem, model.usage, new=True), model.charged

    def _reuse(self, text: str) -> Answer:
        value, problem, usage, charged = json.loads(text)
        self._context.budget.charge(charged)
        return Answer(value, problem, Usage(**usage), new=False)

    def _problem_key(self, query: Query) -> str:
        return digest(query.key, self.model.identity())
