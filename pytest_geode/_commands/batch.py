"""A command's own model calls: several at once, within its budget, and each paid for only once."""

import json
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Any, NamedTuple

from pytest_geode._models import Model, connect
from pytest_geode._models.budget import Budget, BudgetedModel
from pytest_geode._models.cache import CallCache
from pytest_geode._project.config import ModelSettings
from pytest_geode._project.records import Usage, digest
from pytest_geode._project.store import Store
from pytest_geode._run.signals import handling
from pytest_geode.errors import AuditError, StopError, StopReason

KEPT = "What was paid for is stored, so the same command continues from there."


class Query(NamedTuple):
    """`ask` gets a JSON value from the model. Queries with the same `key` share that value."""

    key: str
    ask: Callable[[Model], Any]


class Answer(NamedTuple):
    """A query's value, or the `problem` that left it without one. `new` ones were paid for now."""

    value: Any
    problem: str | None
    usage: Usage
    new: bool


@dataclass
class Batch:
    """Asks queries of one model. Stored answers count against the budget, as new ones do.

    With `keep_problems`, a query that got no valid reply is asked again only under other settings.
    `stopped` says why some queries were not answered.
    """

    model: ModelSettings
    budget: Budget
    state: Path
    workers: int
    progress: Callable[[str], None] = lambda line: None
    keep_problems: bool = False
    stopped: StopError | None = None
    _halted: threading.Event = field(default_factory=threading.Event)
    _interrupted: bool = False

    def run(self, queries: Sequence[Query]) -> list[Answer | None]:
        """A first Ctrl-C lets the calls in flight finish and be stored. A second quits."""
        with (
            Store.open(self.state, create=True) as store,
            handling(self._interrupt),
            ThreadPool(self.workers) as threads,
        ):
            cache = CallCache(store)
            texts = [cache.get(q.key) or cache.get(self._problem_key(q)) for q in queries]
            stored = [self._reuse(text) if text else None for text in texts]
            missing = [query for query, text in zip(queries, texts, strict=True) if not text]
            bought = iter(threads.map(partial(self._unless_halted, cache), missing, 1))
        if self._interrupted:
            self.progress(f"Interrupted. {KEPT}")
            raise KeyboardInterrupt
        return [answer or next(bought) for answer in stored]

    def _interrupt(self) -> None:
        if self._interrupted:
            raise KeyboardInterrupt
        self._interrupted = True
        self._halted.set()
        self.progress("finishing the calls in flight; interrupt again to quit now")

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
            if answer.problem and self.keep_problems:
                cache.publish(self._problem_key(query), text)
        finally:
            cache.publish(query.key, text if text and not answer.problem else None)
        return answer

    def _ask(self, query: Query) -> tuple[Answer, float]:
        """The answer, and what the budget was charged for it."""
        model, value, problem = BudgetedModel(connect(self.model), self.budget), None, None
        try:
            value = query.ask(model)
        except AuditError as error:
            if error.kind in ("outage", "fatal"):
                raise StopError(StopReason(error.kind), str(error)) from None
            problem = str(error)
        return Answer(value, problem, model.usage, new=True), model.charged

    def _reuse(self, text: str) -> Answer:
        value, problem, usage, charged = json.loads(text)
        self.budget.charge(charged)
        return Answer(value, problem, Usage(**usage), new=False)

    def _problem_key(self, query: Query) -> str:
        return digest(query.key, self.model.identity())
