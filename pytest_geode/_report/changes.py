"""A unified diff taken apart for readers: by file, by line and by changed word."""

import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import groupby, takewhile
from typing import NamedTuple

_FILE = re.compile(r"^(?:--- (.*)\n\+\+\+ (.*)\n(?=@@ )|(?=Binary file (.*) differs$))", re.M)
_KINDS = {"+": "add", "-": "cut", " ": "same"}
# Clauses are matched first and words only within those that differ, which keeps long lines quick.
# Chinese and Japanese have no spaces, so each of their characters counts as a word.
_UNITS = re.compile(r"[^,.;\n]+|.", re.S), re.compile(r"[^\W\u3000-\u9fff]+|.", re.S)
_MOST_COMPARISONS = 10**8


class Piece(NamedTuple):
    text: str
    changed: bool = False


class DiffLine(NamedTuple):
    """`kind` is add, cut, same or note. Only a line that was edited has changed pieces."""

    kind: str
    pieces: list[Piece]


def by_file(diff: str) -> dict[str, str]:
    """The hunks of each file in a diff of several."""
    _, *parts = _FILE.split(diff)
    files = {}
    for old, new, binary, hunks in zip(*[iter(parts)] * 4, strict=True):
        name = binary or re.sub(r'^("?)[ab]/', r"\1", old if new == "/dev/null" else new)
        files[name + {old: " (new)", new: " (deleted)"}.get("/dev/null", "")] = hunks
    return files


def hunks_of(diff: str) -> str:
    """One file's diff without the lines that name the file."""
    start = re.search("^@@ ", diff, re.M)
    return diff[start.start() if start else 0 :].rstrip("\n")


def diff_lines(diff: str) -> Iterator[DiffLine]:
    """The lines of one file's diff, with the words that differ marked in each edited block."""
    lines = hunks_of(diff).split("\n")
    for edited, group in groupby(lines, key=lambda line: line.startswith(("-", "+"))):
        block = list(group)
        old, new = ([line[1:] for line in block if line.startswith(sign)] for sign in "-+")
        if edited and old and new:
            spans = list(_spans("\n".join(old), "\n".join(new), _UNITS))
            yield from _lines("cut", [Piece(a, a != b) for a, b in spans])
            yield from _lines("add", [Piece(b, a != b) for a, b in spans])
        else:
            for line in block:
                kind = _KINDS.get(line[:1], "note")
                yield DiffLine(kind, [Piece(line if kind == "note" else line[1:])])


def _spans(old: str, new: str, units: Sequence[re.Pattern[str]]) -> Iterator[tuple[str, str]]:
    """Both texts, cut into corresponding spans that are each equal or different."""
    if not (units and old and new) or old == new:
        yield old, new
        return
    a, b = units[0].findall(old), units[0].findall(new)
    head = _shared_start(a, b)
    tail = _shared_start(a[head:][::-1], b[head:][::-1])
    start, end = "".join(a[:head]), "".join(a[len(a) - tail :])
    a, b = a[head : len(a) - tail], b[head : len(b) - tail]
    yield start, start
    if len(a) * len(b) > _MOST_COMPARISONS:
        yield "".join(a), "".join(b)
    else:
        for _, i, j, k, m in SequenceMatcher(str.isspace, a, b).get_opcodes():
            yield from _spans("".join(a[i:j]), "".join(b[k:m]), units[1:])
    yield end, end


def _shared_start(a: list[str], b: list[str]) -> int:
    return sum(takewhile(bool, map(str.__eq__, a, b)))


def _lines(kind: str, pieces: list[Piece]) -> list[DiffLine]:
    lines = [DiffLine(kind, [])]
    for changed, group in groupby((p for p in pieces if p.text), key=lambda piece: piece.changed):
        first, *rest = "".join(piece.text for piece in group).split("\n")
        lines[-1].pieces.append(Piece(first, changed))
        lines += [DiffLine(kind, [Piece(text, changed)]) for text in rest]
    return lines
