"""The difference between two scaffolds: as text to read, and as a patch for `git apply`."""

import hashlib
import json
import re
import zlib
from base64 import b85encode
from collections.abc import Iterator
from difflib import diff_bytes, unified_diff
from io import BytesIO
from string import ascii_lowercase, ascii_uppercase

from pytest_geode._project.files import normalized
from pytest_geode._project.snapshot import Snapshot

_BINARY_LINE = 52
_LENGTHS = (ascii_uppercase + ascii_lowercase).encode()


def diff(old: Snapshot, new: Snapshot) -> str:
    """A unified diff for readers, in which line endings and byte-order marks are no change."""
    lines: list[str] = []
    for name, before, after in _pairs(old, new):
        if _is_binary(before) or _is_binary(after):
            lines.append(f"Binary file {name} differs")
        else:
            labels = _label("a", name, before), _label("b", name, after)
            lines += unified_diff(_lines(before), _lines(after), *labels, lineterm="")
    return "".join(f"{line}\n" for line in lines)


def patch(old: Snapshot, new: Snapshot, path: str) -> bytes:
    """A patch that turns `old` into `new`, byte for byte. `path` is where `old` lies, in POSIX."""
    parts: list[bytes] = []
    for name, before, after in _pairs(old, new):
        file = path if old.is_file else f"{path}/{name}"
        header = f"diff --git {_quoted(f'a/{file}')} {_quoted(f'b/{file}')}\n"
        if before is None:
            header += f"new file mode {_mode(new, name)}\n"
        if after is None:
            header += f"deleted file mode {_mode(old, name)}\n"
        binary = _is_binary(before) or _is_binary(after)
        parts += [header.encode(), *(_literal if binary else _hunks)(file, before, after)]
    return b"".join(parts)


def _pairs(old: Snapshot, new: Snapshot) -> Iterator[tuple[str, bytes | None, bytes | None]]:
    """Each file that differs, with None where it is absent. Lone files match by any name."""
    files = {old.name: new.files[new.name]} if old.is_file and new.is_file else new.files
    for name in sorted({*old.files, *files}, key=lambda name: ("/" in name, name)):
        if old.files.get(name) != files.get(name):
            yield name, old.files.get(name), files.get(name)


def _is_binary(data: bytes | None) -> bool:
    return data is not None and b"\0" in data


def _lines(data: bytes | None) -> list[str]:
    return [line.decode(errors="replace") for line in normalized(data or b"").splitlines()]


def _label(side: str, name: str, data: bytes | None) -> str:
    return "/dev/null" if data is None else _quoted(f"{side}/{name}")


def _quoted(name: str) -> str:
    return json.dumps(name, ensure_ascii=False) if re.search(r'["\\\t\n\r ]', name) else name


def _mode(snapshot: Snapshot, name: str) -> str:
    return "100755" if name in snapshot.executable else "100644"


def _hunks(file: str, before: bytes | None, after: bytes | None) -> Iterator[bytes]:
    labels = _label("a", file, before).encode(), _label("b", file, after).encode()
    old, new = BytesIO(before or b"").readlines(), BytesIO(after or b"").readlines()
    for line in diff_bytes(unified_diff, old, new, *labels):
        yield line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n"


def _literal(_: str, before: bytes | None, after: bytes | None) -> Iterator[bytes]:
    yield f"index {_blob(before)}..{_blob(after)}\nGIT binary patch\n".encode()
    yield b"literal %d\n" % len(after or b"")
    packed = zlib.compress(after or b"")
    for start in range(0, len(packed), _BINARY_LINE):
        chunk = packed[start : start + _BINARY_LINE]
        yield b"%c%s\n" % (_LENGTHS[len(chunk) - 1], b85encode(chunk, pad=True))
    yield b"\n"


def _blob(data: bytes | None) -> str:
    """The name that git gives this content."""
    if data is None:
        return "0" * 40
    return hashlib.sha1(b"blob %d\0%s" % (len(data), data), usedforsecurity=False).hexdigest()
