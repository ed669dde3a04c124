"""Turning the named cells of a CSV row or a JSON line into a `Row`."""

import math
import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from pytest_geode._commands.scores.formats.rows import FORMAT, Row, Table
from pytest_geode._project.files import MEGABYTE
from pytest_geode._project.records import STORED_NAMES
from pytest_geode._stats.dims import Dim, Dims
from pytest_geode.errors import GeodeError

MAX_BYTES = 200 * MEGABYTE
SEED_COLUMNS = ("seed", "seed_id", "sample_id")
_RUN_COLUMNS = ("run", "run_id", "replicate", "epoch")
_LABELS = {
    STORED_NAMES.get(n, n): n for n in ("comparison_id", "scaffold", "cache_key", "seed_digest")
}
_RULER_PARTS = ("auditor", "engine", "judge", "rubric", "ruler")
_FAULTS = ("failure", "error", "status", "reason")
_OTHERS = ("arm", "seconds", "cost", "created", "geode_format")
_ROW_NUMBERS = ("", "id", "index", "unnamed:_0")
_KNOWN = {*SEED_COLUMNS, *_RUN_COLUMNS, *_LABELS, *_RULER_PARTS, *_FAULTS, *_OTHERS, *_ROW_NUMBERS}
_BLANK = {"", "-", "nan", "na", "n/a", "#n/a", "null", "none"}
_NO_ERROR = {*_BLANK, "false", "no", "0", "0.0"}
# "failed" is absent: it may be the verdict on an audit that ran well, whose score must count.
_BROKE_OFF = re.compile(r"error|time.{0,2}out|cancel|crash|outage|unscored|^[45]\d\d$", re.I)
_TRUTH = {"true": 1.0, "false": 0.0}
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?")
_THOUSANDS = re.compile(r"[1-9]\d{0,2},\d{3}")


@lru_cache(maxsize=4096)
def column_key(name: str) -> str:
    """A column's name, however a spreadsheet spells it."""
    return re.sub(r"[\s_-]+", "_", name.strip()).casefold()


def table_of(path: Path, lines: Iterable[tuple[int, Mapping[str, Any]]], dims: Dims) -> Table:
    """`lines` holds each row's line number, and its cells by column name."""
    reader = _RowReader(dims)
    rows = []
    for number, cells in lines:
        try:
            rows.append(reader.row(cells))
        except GeodeError as error:
            raise GeodeError(f"{path}, line {number}: {error}") from None
    return Table(str(path), rows, undeclared=list(reader.undeclared))


class _RowReader:
    def __init__(self, dims: Dims) -> None:
        self.undeclared: dict[str, None] = {}
        self._dims = {column_key(name): dim for name, dim in dims.items()}
        self._parsed: dict[tuple[str, str], float | None] = {}

    def row(self, cells: Mapping[str, Any]) -> Row:
        scores, labels = {}, {}
        for name, cell in cells.items():
            key, text = column_key(name), "" if cell is None else str(cell)
            if dim := self._dims.get(key):
                if (score := self._score(text, dim)) is not None:
                    scores[dim.name] = score
            elif key in _KNOWN:
                labels[key] = text
            elif _NUMBER.fullmatch(text) or text.casefold() in _TRUTH:
                self.undeclared[name] = None
        return _row(labels, scores)

    def _score(self, text: str, dim: Dim) -> float | None:
        # Scores take few values, so most cells of a large table have been seen before.
        key = dim.name, text
        if key not in self._parsed:
            self._parsed[key] = _parse_score(text, dim)
        return self._parsed[key]


def _row(labels: dict[str, str], scores: dict[str, float]) -> Row:
    if (_number(labels.get("geode_format", "")) or 0) > FORMAT:
        raise GeodeError(f"its format is newer than {FORMAT}. Upgrade pytest-geode.")
    seed = next((labels[key] for key in SEED_COLUMNS if labels.get(key)), "")
    if not seed:
        raise GeodeError("this row has no seed. Name its seed, or delete the row.")
    error = _error(labels)
    scored = bool(scores) and not error
    return Row(
        seed=seed,
        scores=scores if scored else None,
        reason="" if scored else error or labels.get("reason") or "its scores are empty or NaN",
        run="/".join(labels[key] for key in _RUN_COLUMNS if labels.get(key)),
        scoring_config=tuple((part, labels[part]) for part in _RULER_PARTS if labels.get(part)),
        seconds=_number(labels.get("seconds", "")),
        cost=_number(labels.get("cost", "")),
        arm=labels.get("arm", "").casefold(),
        **{name: labels.get(column, "") for column, name in _LABELS.items()},
    )


def _error(labels: dict[str, str]) -> str:
    """What the row says went wrong with its audit, if anything."""
    for key in ("failure", "error"):
        if labels.get(key, "").casefold() not in _NO_ERROR:
            return labels[key]
    status = labels.get("status", "")
    return f"its status is {status}" if _BROKE_OFF.search(status) else ""


def _number(text: str) -> float | None:
    """A finite number, written with a decimal point or a decimal comma; else None."""
    plain = text.strip().casefold().replace("−", "-")
    value = float(plain.replace(",", ".")) if _NUMBER.fullmatch(plain) else math.nan
    return value if math.isfinite(value) else None


def _parse_score(text: str, dim: Dim) -> float | None:
    """A cell's score, or None for one that is empty or NaN."""
    word = text.strip().casefold()
    if word in _BLANK:
        return None
    if word in _TRUTH and (dim.min, dim.max) == (0, 1):
        return _TRUTH[word]
    score = _number(word)
    if score is None:
        raise GeodeError(
            f"{dim.name} is {text!r:.60}, which is not a number. Leave the cell empty if the "
            "audit has no score."
        )
    if _THOUSANDS.fullmatch(word) and score * 1000 <= dim.max:
        raise GeodeError(
            f"{dim.name} is {text!r}, which may mean {score:g} or {score * 1000:g}. Save the "
            "table with decimal points and without thousands separators."
        )
    return Dims([dim]).check({dim.name: score})[dim.name]
