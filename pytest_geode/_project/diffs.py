"""Scaffolds compared: a diff to read, a patch for `git apply`, and a change carried to another."""

import json
import os
import re
import subprocess
import tempfile
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from difflib import unified_diff
from pathlib import Path, PurePosixPath
from typing import TypeVar

from pytest_geode._project.files import normalized
from pytest_geode._project.redaction import redact
from pytest_geode._project.snapshot import Snapshot
from pytest_geode.errors import GeodeError

POSITION = re.compile(r"^\d+[-_ ](?=[^/.]+[^/]*$)")
"""The number that sets a section's place. Under another number it is still the same section."""

_SPACER = b"\n\x01\n"
_CONFLICT = re.compile(rb"(?ms)^<{40} .*?\n(.*?)^\|{40} .*?\n(.*?)^={40}\n(.*?)^>{40} .*?\n")

_Value = TypeVar("_Value")


def diff(old: Snapshot, new: Snapshot) -> str:
    """A unified diff for readers, without keys. Line endings and byte-order marks are no change."""
    lines: list[str] = []
    for name, before, after in _pairs(old, new):
        if _is_binary(before) or _is_binary(after):
            lines.append(f"Binary file {name} differs")
        else:
            labels = _label("a", name, before), _label("b", name, after)
            lines += unified_diff(_lines(before), _lines(after), *labels, lineterm="")
    return redact("".join(f"{line}\n" for line in lines))


def patch(old: Snapshot, new: Snapshot, path: str) -> bytes:
    """A patch that turns `old` into `new`, byte for byte. `path` is where `old` lies, in POSIX."""
    place = PurePosixPath(path)
    with tempfile.TemporaryDirectory(prefix="geode-") as folder:
        for side, snapshot in (("a", old), ("b", new)):
            files = {place.name: snapshot.files[snapshot.name]} if old.is_file else snapshot.files
            placed = snapshot.model_copy(update={"name": place.name, "files": files})
            placed.write(Path(folder, side, place.parent))
        options = "--no-index", "--binary", "--no-prefix", "--no-renames"
        return _git(folder, "diff", *options, "a", "b")


def rebase(base: Snapshot, changed: Snapshot, onto: Snapshot) -> Snapshot:
    """`onto`, with the change that turns `base` into `changed`.

    Where both have altered the same lines, the change wins. Files keep the line endings of `onto`.
    """
    sides = base, changed, onto
    paths = [_paths(snapshot, onto.name) for snapshot in sides]
    texts = [
        {key: normalized(snapshot.files[path]) for key, path in own.items()}
        for snapshot, own in zip(sides, paths, strict=True)
    ]
    names = _merged(paths, _theirs)
    files = {}
    for key, text in _merged(texts, _merged_file).items():
        like = onto.files[paths[2][key]] if key in paths[2] else changed.files[paths[1][key]]
        name = onto.name if onto.is_file else names.get(key) or paths[1][key]
        files[name] = _in_the_style(text, like)
    added = (name for name in changed.executable if name not in onto.files)
    executable = tuple(name for name in (*onto.executable, *added) if name in files)
    return onto.model_copy(update={"files": dict(sorted(files.items())), "executable": executable})


def _paths(snapshot: Snapshot, lone_name: str) -> dict[str, str]:
    """Each file's path, by a key that renumbering a section leaves alone."""
    if snapshot.is_file:
        return {lone_name: snapshot.name}
    bare = {POSITION.sub("", path): path for path in snapshot.files}
    return bare if len(bare) == len(snapshot.files) else {path: path for path in snapshot.files}


def _merged(
    sides: Sequence[Mapping[str, _Value]],
    both: Callable[[str, _Value, _Value, _Value], _Value],
) -> dict[str, _Value]:
    """A three-way merge of mappings. `both` settles a key that both sides have altered."""
    base, changed, onto = sides
    reordered = [key for key in changed if key in base] != [key for key in base if key in changed]
    merged = {}
    for key in {**changed, **onto} if reordered else {**onto, **changed}:
        source = (
            onto if (key in base, base.get(key)) == (key in changed, changed.get(key)) else changed
        )
        if source is changed and all(key in side for side in (base, changed, onto)):
            alike = onto[key] in (base[key], changed[key])
            merged[key] = changed[key] if alike else both(key, base[key], changed[key], onto[key])
        elif key in source:
            merged[key] = source[key]
    return merged


def _theirs(key: str, base: _Value, changed: _Value, onto: _Value) -> _Value:
    return changed


def _merged_file(name: str, base: bytes, changed: bytes, onto: bytes) -> bytes:
    if b"\0" in base + changed + onto:
        return changed
    if name.lower().endswith(".json"):
        with suppress(ValueError):
            values = [json.loads(text) for text in (base, changed, onto)]
            if all(isinstance(value, dict) for value in values):
                fields = _merged(values, _theirs)
                return json.dumps(fields, indent=2, ensure_ascii=False).encode()
        return changed
    return _merged_lines(base, changed, onto)


def _merged_lines(base: bytes, changed: bytes, onto: bytes) -> bytes:
    """git takes edits of neighbouring lines for a conflict, so a spacer follows each line."""
    with tempfile.TemporaryDirectory(prefix="geode-") as folder:
        sides = {"onto": onto, "base": base, "changed": changed}
        for name, text in sides.items():
            Path(folder, name).write_bytes((text + b"\n").replace(b"\n", _SPACER))
        merged = _git(folder, "merge-file", "--stdout", "--diff3", "--marker-size=40", *sides)
    lines = _CONFLICT.sub(_settled, merged).split(b"\n")[:-1]
    return b"\n".join(line for line in lines if line != _SPACER.strip())


def _settled(conflict: re.Match[bytes]) -> bytes:
    """Where both sides only add lines, both keep them. Otherwise the change wins."""
    onto, base, changed = conflict.groups()
    if base or onto in changed:
        return changed
    return onto if changed in onto else onto + changed


def _git(folder: str, *args: str) -> bytes:
    """git's output, under none of the user's settings. It exits with a count of differences."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    env |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "GIT_DIR": os.devnull}
    done = subprocess.run(["git", *args], cwd=folder, env=env, capture_output=True)
    if not 0 <= done.returncode < 128:
        raise GeodeError(f"`git {args[0]}` failed: {done.stderr.decode(errors='replace')}")
    return done.stdout


def _in_the_style(text: bytes, like: bytes) -> bytes:
    if text == normalized(like):
        return like
    if b"\0" in text:
        return text
    text += b"\n" * like.endswith((b"\n", b"\r"))
    mark = BOM_UTF8 * like.startswith(BOM_UTF8)
    return mark + (text.replace(b"\n", b"\r\n") if b"\r\n" in like else text)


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
