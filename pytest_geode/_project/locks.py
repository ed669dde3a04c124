"""Taking turns with other processes, so that the same work is not paid for twice."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout


@contextmanager
def exclusive(path: Path, if_taken: Callable[[], None]) -> Iterator[None]:
    """Hold the lock file `path`. If another has it, call `if_taken`, which may raise, and wait."""
    lock = FileLock(path)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        if_taken()
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
