"""The cache of model calls, so that no reply is paid for twice."""

import hashlib
import json
import threading
import time
from collections import Counter
from dataclasses import replace
from typing import TYPE_CHECKING, Protocol

from pytest_geode._models import Model, Reply, Request
from pytest_geode._project.records import Message, Usage, digest
from pytest_geode._project.redaction import redact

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
        self._claims: dict[str, threading.Event] = {}
        self._unsaved: dict[str, str] = {}
        self._lock = threading.Lock()

    def get(self, key: str) -> str | None:
        return self._unsaved.get(key) or self._store.call(key)

    def claim(self, key: str) -> str | None:
        while True:
            with self._lock:
                if (released := self._claims.get(key)) is None:
                    if (text := self.get(key)) is None:
                        self._claims[key] = threading.Event()
                    return text
            released.wait()

    def publish(self, key: str, text: str | None) -> None:
        try:
            if text is not None and redact(text) != text:
                self._unsaved[key] = text
            elif text is not None:
                self._store.add_call(key, text)
        finally:
            with self._lock:
                if released := self._claims.pop(key, None):
                    released.set()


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
