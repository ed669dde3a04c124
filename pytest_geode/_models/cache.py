"""The cache of model calls, so that no reply is paid for twice."""

import hashlib
import json
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Protocol

from pytest_geode._models import Model, Reply, Request
from pytest_geode._project.records import Message, Usage, digest
from pytest_geode._project.redaction import redact
from pytest_geode.errors import GeodeError

if TYPE_CHECKING:
    from pytest_geode._project.store import Store


class CallStore(Protocol):
    def claim(self, key: str) -> str | None:
        """The stored reply; or None, and then the caller must make the call and `publish`.

        Blocks while another caller holds the claim.
        """

    def publish(self, key: str, text: str | None) -> None:
        """Store the reply to a claimed call. None gives the claim up after a failure."""


class CallCache:
    """A `CallStore` in the project's store. Threads may share one.

    A reply that holds what looks like a key is kept in memory alone.
    """

    def __init__(self, store: "Store") -> None:
        self._store = store
        self._waiting: dict[str, list[Callable[[str | None], None]]] = {}
        self._unsaved: dict[str, str] = {}
        self._lock = threading.Lock()

    def get(self, key: str) -> str | None:
        return self._unsaved.get(key) or self._store.call(key)

    def claim(self, key: str) -> str | None:
        answer = Future[str | None]()
        self.claim_then(key, answer.set_result)
        return answer.result()

    def claim_then(self, key: str, answer: Callable[[str | None], None]) -> None:
        """`claim`, but it never waits. `answer` may be called later, by whoever publishes."""
        text = None
        with self._lock, suppress(GeodeError):  # a failing store is reported when it is written
            if key in self._waiting:
                self._waiting[key].append(answer)
                return
            self._waiting[key] = []
            if (text := self.get(key)) is not None:
                del self._waiting[key]
        answer(text)

    def publish(self, key: str, text: str | None) -> None:
        try:
            if text is not None and redact(text) != text:
                self._unsaved[key] = text
            elif text is not None:
                self._store.add_call(key, text)
        finally:
            with self._lock:
                waiting = self._waiting.pop(key, [])
            for answer in waiting:
                self.claim_then(key, answer)


class CachedModel:
    """A model that shares its replies with every other one of the same `scope` and settings.

    A request that this object repeats is a new draw, so it gets a reply of its own. `usage` is what
    this object paid for, and `reused` what the stored replies had cost. Give each thread its own.
    """

    def __init__(self, model: Model, calls: CallStore, scope: str) -> None:
        self.settings = model.settings
        self.reused = Usage()
        self._model, self._calls = model, calls
        identity = model.settings.identity()
        if model.settings.api == "local":
            identity.pop("base_url", None)  # its port differs from run to run
        self._prefix = digest(scope, identity).encode()
        self._answered: Counter[str] = Counter()

    @property
    def usage(self) -> Usage:
        return self._model.usage

    def complete(self, request: Request) -> Reply:
        asked = hashlib.sha256(self._prefix + request.as_bytes()).hexdigest()[:32]
        key, started = f"{asked}-{self._answered[asked]}", time.monotonic()
        if (text := self._calls.claim(key)) is None:
            reply = self._buy(key, request, waited=time.monotonic() - started)
        else:
            reply = _load(text)
            self.reused += reply.usage
        self._answered[asked] += 1
        return reply

    def _buy(self, key: str, request: Request, waited: float) -> Reply:
        text = None
        try:
            if request.deadline is not None:
                request = replace(request, deadline=request.deadline - waited)
            reply = self._model.complete(request)
            text = _dump(reply)
        finally:
            self._calls.publish(key, text)
        return reply


def _dump(reply: Reply) -> str:
    """Ids and native blocks are kept as they came, so all who share it send it back alike."""
    message, usage = (r.model_dump(exclude_defaults=True) for r in (reply.message, reply.usage))
    return json.dumps([message, reply.stop, usage, reply.stop_detail])


def _load(text: str) -> Reply:
    message, stop, usage, stop_detail = json.loads(text)
    return Reply(Message(**message), stop, Usage(**usage), stop_detail)
