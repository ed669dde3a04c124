"""Serving the cache of model calls to arms' processes, so that a pair pays once for each call."""

import threading
from collections.abc import Callable
from contextlib import suppress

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
        if call.type == "claim":  # it waits while another audit makes that call
            threading.Thread(target=self._claim, args=[call], daemon=True).start()
            return
        with self._lock:
            self._held.discard(call.key)
        with suppress(GeodeError):  # the store's failure is reported when the audit is stored
            self._cache.publish(call.key, call.text)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            while self._held:
                self._cache.publish(self._held.pop(), None)

    def _claim(self, call: Call) -> None:
        text = None
        with suppress(GeodeError):
            text = self._cache.claim(call.key)
        with self._lock:
            if text is None:
                self._held.add(call.key)
        if self._closed:
            self.close()
        self._send(Call(type="answer", key=call.key, number=call.number, text=text))
