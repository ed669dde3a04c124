"""Reading, writing, hashing and locking files."""

import hashlib
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TextIO

from pytest_geode.errors import GeodeError

MEGABYTE = 1_000_000


def decode(data: bytes, source: object) -> str:
    """UTF-8 text without its byte-order mark and with Unix line endings."""
    try:
        return data.decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        raise GeodeError(
            f"{source} is not UTF-8 text (at byte {error.start}). Save it as UTF-8"
            + (', which Excel calls "CSV UTF-8".' if str(source).lower().endswith("sv") else ".")
        ) from None


def read_bytes(path: Path, limit: int) -> bytes:
    """A file's content, refused unread when it holds more than `limit` bytes."""
    try:
        if path.stat().st_size > limit:
            raise GeodeError(f"{path} is over the limit of {limit / MEGABYTE:g} MB. Shorten it.")
        return path.read_bytes()
    except OSError as error:
        raise GeodeError(f"cannot read {path}: {error.strerror}. Check the path.") from None


def read_text(path: Path, limit: int = MEGABYTE) -> str:
    return decode(read_bytes(path, limit), path)


def normalized(data: bytes) -> bytes:
    """Content fit to hash: the same however an editor marked the file and ended its lines."""
    if b"\0" in data:
        return data
    return data.removeprefix(BOM_UTF8).replace(b"\r\n", b"\n").replace(b"\r", b"\n").rstrip(b"\n")


@contextmanager
def replacing(path: Path) -> Iterator[TextIO]:
    """Write a UTF-8 file whole or not at all: an error leaves what was there."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.draft")
    try:
        with draft.open("w", encoding="utf-8", newline="") as out:
            yield out
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def exclusive(path: Path, if_taken: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Hold the lock file `path`. If another has it, call `if_taken`, which may raise, and wait."""
    from filelock import FileLock, Timeout  # slow to import, and most processes take no lock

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


def file_digest(path: Path) -> str:
    """The hash of a file that may be gigabytes long. It is read again only once it has changed."""
    try:
        stat = path.stat()
        return _hashed(path, stat.st_size, stat.st_ctime_ns, stat.st_mtime_ns)
    except OSError as error:
        raise GeodeError(f"cannot read {path}: {error.strerror}. Check the path.") from None


@cache
def _hashed(path: Path, *_stamp: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:20]
