"""The rows of a CSV, JSON Lines, JSON or YAML file. Datasets and score tables are read here."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterator
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from pytest_geode._project.files import MEGABYTE, read_text
from pytest_geode._project.frontmatter import load_yaml
from pytest_geode.errors import GeodeError, some

MAX_BYTES = 200 * MEGABYTE
CSV, JSON_LINES = (".csv", ".tsv"), (".jsonl", ".ndjson")
_YAML = (".yaml", ".yml")
SUFFIXES = (*CSV, *JSON_LINES, ".json", *_YAML)

Rows = Iterator[tuple[str, dict[str, Any]]]
"""Each row's place, such as "line 3", and its cells by column name."""

_TITLE_LINES = 50
_ROW_LISTS = ("cases", "tests", "samples", "examples", "rows", "items", "data")
_FILE_LABELS = ("name", "description", "version", "$schema")
_OBJECT_PER_LINE = re.compile(r"\s*\{.*\}[ \t]*\n\s*\{")


@lru_cache(maxsize=4096)
def column_key(name: str) -> str:
    """A column's name, however a spreadsheet spells it."""
    return re.sub(r"[\s_-]+", "_", name.strip()).casefold()


def is_csv(path: Path) -> bool:
    """A file with an unknown suffix is read as CSV too."""
    return path.suffix.lower() in CSV or path.suffix.lower() not in SUFFIXES


def read_rows(path: Path, known: Collection[str]) -> Rows:
    """`known` holds the keys of likely columns, which tell a CSV's header from a title above it."""
    text, suffix = read_text(path, MAX_BYTES), path.suffix.lower()
    if not text.strip() and suffix not in JSON_LINES:
        raise GeodeError(f"{path} is empty. Check the path, or save the file again.")
    if is_csv(path):
        return _csv_rows(text, path, known)
    if _OBJECT_PER_LINE.match(text) or (suffix in JSON_LINES and text.lstrip()[:1] != "["):
        lines = enumerate(text.split("\n"), 1)
        rows = (
            (f"line {n}", _json(line, f"{path}, line {n}")) for n, line in lines if line.strip()
        )
    else:
        document = load_yaml(text, path) if suffix in _YAML else _json(text, path)
        rows = ((f"row {n}", row) for n, row in enumerate(_listed(document, path), 1))
    return ((place, _object(row, path, place)) for place, row in rows)


def _json(text: str, source: object) -> Any:
    try:
        return from_json(text)
    except ValueError as error:
        raise GeodeError(
            f"{source}: broken JSON: {str(error).replace('line 1 ', '')}. Use double quotes, close "
            "every bracket, and in JSON Lines keep each object on one line."
        ) from None


def _object(row: object, path: Path, place: str) -> dict[str, Any]:
    if not isinstance(row, dict):
        raise GeodeError(f"{path}, {place}: {row!r:.60} is not an object. Name each of its values.")
    return row


def _listed(document: Any, path: Path) -> list[Any]:
    if isinstance(document, dict) and (name := next(filter(document.get, _ROW_LISTS), None)):
        if others := [
            key for key in document if key not in (name, *_FILE_LABELS) and document[key]
        ]:
            raise GeodeError(
                f"{path} has {some(others)} beside `{name}`, and only the rows can be used. Move "
                "the rows to a file of their own."
            )
        document = document[name]
    if not isinstance(document, list | None):
        raise GeodeError(f"{path} must hold a list of rows, at the top or under `cases`.")
    return document or []


def _csv_rows(text: str, path: Path, known: Collection[str]) -> Rows:
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    number, separator = _find_header(text, known)
    skipped, header = number, list[str]()
    lines = islice(io.StringIO(text), skipped, None)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for raw in reader:
            cells, number = [cell.strip() for cell in raw], skipped + reader.line_num
            if not any(cells) or (header and cells[: len(header)] == header):
                continue
            if not header:
                header = _header(cells, path)
            elif len(cells) < len(header) or any(cells[len(header) :]):
                raise GeodeError(
                    f"{path}, line {number} has {len(cells)} cells where the header has "
                    f"{len(header)}. Complete or delete the row, and put quotes around any cell "
                    "that holds the separator."
                )
            else:
                yield f"line {number}", dict(zip(header, cells, strict=False))
    except csv.Error as error:
        raise GeodeError(
            f"{path}, line {number + 1}: {error}. Look for an unclosed quote, or for text after a "
            "closing one."
        ) from None


def _find_header(text: str, known: Collection[str]) -> tuple[int, str]:
    """How many title lines stand above the header, and the separator that splits it.

    The header names a known column and is wider than the lines above. Otherwise it is the first.
    """
    widest, first = 0, ""
    for index, line in enumerate(islice(io.StringIO(text), _TITLE_LINES)):
        separator = max(",;\t|", key=re.sub('"[^"]*"', "", line).count)
        names = [key for cell in line.split(separator) if (key := column_key(cell.strip(' "\n')))]
        if len(names) > max(widest, 1) and any(name in known for name in names):
            return index, separator
        widest, first = max(widest, len(names)), first or (separator if names else "")
    return 0, first or ","


def _header(names: list[str], path: Path) -> list[str]:
    while not names[-1]:
        names.pop()
    for key, count in Counter(map(column_key, names)).items():
        if key and count > 1:
            raise GeodeError(f"{path} has {count} columns named {key}. Keep one.")
    return names
