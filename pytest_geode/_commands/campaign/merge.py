"""Carrying a change from the scaffold that it was made to onto another."""

import json
import re
from codecs import BOM_UTF8
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from difflib import SequenceMatcher
from typing import NamedTuple, TypeVar

from pytest_geode._project.files import normalized
from pytest_geode._project.snapshot import Snapshot

POSITION = re.compile(r"^\d+[-_ ](?=[^/.]+[^/]*$)")
"""The number that sets a section's place. Under another number it is still the same section."""

_Value = TypeVar("_Value")


class _Edit(NamedTuple):
    start: int
    end: int
    lines: list[bytes]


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
    return b"\n".join(_merged_lines(*(text.split(b"\n") for text in (base, changed, onto))))


def _merged_lines(base: list[bytes], changed: list[bytes], onto: list[bytes]) -> list[bytes]:
    theirs, ours = _edits(base, changed), _edits(base, onto)
    theirs = [edit for edit in theirs if not any(_repeats(edit, other) for other in ours)]
    ours = [edit for edit in ours if not any(_displaced(edit, other) for other in theirs)]
    merged, position = [], 0
    for edit in sorted([*ours, *theirs], key=lambda edit: (edit.start, edit.end)):
        merged += [*base[position : edit.start], *edit.lines]
        position = edit.end
    return merged + base[position:]


def _edits(base: list[bytes], other: list[bytes]) -> list[_Edit]:
    steps = SequenceMatcher(None, base, other).get_opcodes()
    return [_Edit(i, j, other[k:m]) for kind, i, j, k, m in steps if kind != "equal"]


def _repeats(edit: _Edit, other: _Edit) -> bool:
    """Whether `edit` only inserts what `other` already puts in that place."""
    beside = other.start <= edit.start == edit.end <= other.end
    return beside and {*edit.lines} - {b""} <= {*other.lines}


def _displaced(edit: _Edit, other: _Edit) -> bool:
    return (edit.start < other.end and other.start < edit.end) or _repeats(edit, other)


def _in_the_style(text: bytes, like: bytes) -> bytes:
    if text == normalized(like):
        return like
    if b"\0" in text:
        return text
    text += b"\n" * like.endswith((b"\n", b"\r"))
    mark = BOM_UTF8 * like.startswith(BOM_UTF8)
    return mark + (text.replace(b"\n", b"\r\n") if b"\r\n" in like else text)
