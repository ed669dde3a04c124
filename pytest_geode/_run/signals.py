"""Treating Ctrl-C and SIGTERM alike."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager


@contextmanager
def handling(action: Callable[[], None]) -> Iterator[None]:
    """Call `action` on either signal. Off the main thread, which gets no signals, do nothing."""
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                before = signal.signal(number, lambda *_: action())
                stack.callback(signal.signal, number, before)
        yield
