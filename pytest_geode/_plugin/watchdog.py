"""Ending an audit that hangs."""

import os
import signal
import threading
import time

import pytest

GRACE = 15.0
"""Seconds for a timed-out audit to unwind, before its worker is ended and replaced."""


class Watchdog:
    """Fails the test inside its `with` block after `seconds`.

    It leaves SIGALRM to pytest-timeout. Where a test cannot be interrupted, in native code or on
    Windows, an `expendable` process exits.
    """

    def __init__(self, seconds: float, expendable: bool) -> None:
        self._seconds, self._expendable = seconds, expendable
        self._since: float | None = None
        self._closed = threading.Event()
        self._main = threading.main_thread()
        self._signals = os.name == "posix" and threading.current_thread() is self._main
        if self._signals:
            self._before = signal.signal(signal.SIGUSR1, self._fail)
        threading.Thread(target=self._watch, name="geode-watchdog", daemon=True).start()

    def __enter__(self) -> None:
        self._since = time.monotonic()

    def __exit__(self, *_: object) -> None:
        self._since = None

    def close(self) -> None:
        self._closed.set()
        if self._signals:
            signal.signal(signal.SIGUSR1, self._before)

    @property
    def _overdue(self) -> float:
        since = self._since
        return -1 if since is None else time.monotonic() - since - self._seconds

    def _watch(self) -> None:
        while not self._closed.wait(min(self._seconds / 4, 1.0)):
            if self._overdue > GRACE and self._expendable:
                os._exit(1)
            if self._overdue > 0 and self._signals and self._main.ident:
                signal.pthread_kill(self._main.ident, signal.SIGUSR1)

    def _fail(self, *_: object) -> None:
        if self._overdue > 0:
            pytest.fail(f"the audit ran past audit_timeout ({self._seconds:g} s)")
