"""Score tables as CSV: a row per audit, with a column for its seed and one for each dim."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

from pytest_geode._commands.scores.formats.cells import (
    MAX_BYTES,
    SEED_COLUMNS,
    column_key,
    table_of,
)
from pytest_geode._commands.scores.formats.rows import Table
from pytest_geode._project.files import read_text
from pytest_geode._stats.dims import Dims
from pytest_geode.errors import GeodeError

_TITLE_LINES = 50
_SUMMARIES = {
    "total",
    "totals",
    "sum",
    "mean",
    "average",
    "avg",
    "median",
    "overall",
    "grand_total",
}
_FORMULA = r"[=+\-@'\s]"
_GUARD = re.compile(rf"\A'(?={_FORMULA})")


def read_csv(path: Path, dims: Dims) -> Table:
    return table_of(path, _lines(read_text(path, MAX_BYTES), path), dims)


def _lines(text: str, path: Path) -> Iterator[tuple[int, dict[str, str]]]:
    skipped, separator = _find_header(text, path)
    lines = islice(io.StringIO(text), skipped, None)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    number = skipped
    try:
        header = _header(next(reader), path)
        number += 1
        for raw in reader:
            cells, number = [_unguard(cell.strip()) for cell in raw], skipped + reader.line_num
            if any(cells) and cells[: len(header)] != header:
                _check_shape(cells, header, f"{path}, line {number}")
                yield number, dict(zip(header, cells, strict=False))
    except csv.Error as error:
        raise GeodeError(
            f"{path}, line {number + 1}: {error}. Look for an unclosed quote, or for text after a "
            "closing one."
        ) from None


def _find_header(text: str, path: Path) -> tuple[int, str]:
    """How many lines stand above the header, and the separator that splits it."""
    for index, line in enumerate(islice(io.StringIO(text), _TITLE_LINES)):
        for separator in ",;\t|":
            names = [column_key(cell.strip().strip('"')) for cell in line.split(separator)]
            if sum(map(bool, names)) > 1 and set(names) & set(SEED_COLUMNS):
                return index, separator
    raise GeodeError(
        f"{path} has no header with a `seed` column. A score table has a row per audit and a "
        "column per dim, like this:\n  run,seed,broken_tool_use\n  1,refund,4"
    )


def _header(raw: list[str], path: Path) -> list[str]:
    names = [_unguard(cell.strip()) for cell in raw]
    while names and not names[-1]:
        names.pop()
    for key, count in Counter(map(column_key, names)).items():
        if key and count > 1:
            raise GeodeError(f"{path} has {count} columns named {key}. Keep one.")
    return names


def _check_shape(cells: list[str], header: list[str], where: str) -> None:
    if len(cells) < len(header) or any(cells[len(header) :]):
        raise GeodeError(
            f"{where} has {len(cells)} cells where the header has {len(header)}. Complete or "
            "delete the row, and put quotes around any cell that holds the separator."
        )
    first = next(filter(None, cells))
    if column_key(first) in _SUMMARIES and "geode_format" not in header:
        raise GeodeError(f"{where} looks like a summary ({first}), not an audit. Delete it.")


def write_csv(
    audits: Iterable[Mapping[str, Any]], labels: Sequence[str], dims: Sequence[str], out: TextIO
) -> None:
    """A column for each label, then one for each dim in the audits' `scores`."""
    labels = [label for label in labels if label not in dims]  # a dim may be named `cost`
    writer = csv.writer(out, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(map(_guard, [*labels, *dims]))
    for audit in audits:
        scores = audit["scores"] or {}
        writer.writerow([*(_guard(audit[label]) for label in labels), *map(scores.get, dims)])


def _guard(cell: object) -> object:
    """A spreadsheet runs text that starts like a formula, unless an apostrophe comes first."""
    return f"'{cell}" if isinstance(cell, str) and re.match(_FORMULA, cell) else cell


def _unguard(cell: str) -> str:
    return _GUARD.sub("", cell) if cell.startswith("'") else cell
