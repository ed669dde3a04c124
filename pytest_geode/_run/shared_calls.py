"""Serving the cache of model calls to arms' processes, so that a pair pays once for each call."""

import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from pytest_geode._models.cache import CallCache
from pytest_geode._run.messages import Call
from pytest_geode.errors import GeodeError


class SharedCalls:
    """One process's claims on the cache. Those that it still holds when it ends are given up."""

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
