"""Files of scores: reading tables, Inspect logs and baselines, and writing tables."""

import csv
import json
import math
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Literal, TextIO

from pydantic_core import from_json

from pytest_geode._audit.petri.inspect_log import InspectLog, read_log, sole_reply, without_outages
from pytest_geode._project.baseline import load_baseline
from pytest_geode._project.files import read_text
from pytest_geode._project.records import STORED_NAMES, AuditResult, AuditRow, Failure, digest
from pytest_geode._project.tables import MAX_BYTES, column_key, is_csv, read_rows
from pytest_geode._stats.dims import PASSED, Dim, Dims, Scores
from pytest_geode.errors import GeodeError, count, some

FORMAT = 1
"""The version of exported tables, kept in their `geode_format` column."""
FORMULA = r"[=+\-@'\s]"
"""A spreadsheet runs text that starts like this, so an export puts an apostrophe before it."""

Format = Literal["csv", "jsonl"]

_FIRST = ("seed", "arm", "replicate")
_HASHES = ("scaffold", "comparison_id", "cache_key", "scoring_config", "seed_digest")
_LAST = ("seconds", "cost", *_HASHES, "eval", "uuid")
_SEEDS = ("seed", "seed_id", "sample_id")
_RUNS = ("run", "run_id", "replicate", "epoch")
_FIELDS = ("comparison_id", "scaffold", "cache_key", "seed_digest", "eval", "uuid")
_LABELS = {STORED_NAMES.get(name, name): name for name in _FIELDS}
_SCORING = ("auditor", "engine", "judge", "rubric")
_FAULTS = ("failure", "error", "status", "reason")
_OTHERS = ("arm", "seconds", "cost", "created", "geode_format", STORED_NAMES["scoring_config"])
_ROW_NUMBERS = ("", "id", "index", "unnamed:_0")
_KNOWN = {*_SEEDS, *_RUNS, *_LABELS, *_SCORING, *_FAULTS, *_OTHERS, *_ROW_NUMBERS}
_BLANK = {"", "-", "nan", "na", "n/a", "#n/a", "null", "none"}
_NO_ERROR = {*_BLANK, "false", "no", "0", "0.0"}
# "failed" is absent: it may be the verdict on an audit that ran well, whose score must count.
_BROKE_OFF = re.compile(r"error|time.{0,2}out|cancel|crash|outage|unscored|^[45]\d\d$", re.I)
_SUMMARY = re.compile(r"(grand_)?totals?|sum|mean|average|avg|median|overall")
_TRUTH = {"true": 1.0, "false": 0.0}
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?")
_THOUSANDS = re.compile(r"[1-9]\d{0,2},\d{3}")


@dataclass
class ScoreTable:
    """The rows of one source, oldest first, with what a reader of them should be told.

    `undeclared` names the columns of numbers that were left out because they are no known dim.
    `scoring_configs` holds the named parts behind each row's `scoring_config`, where known.
    """

    name: str
    rows: list[AuditRow]
    notes: list[str] = field(default_factory=list)
    undeclared: list[str] = field(default_factory=list)
    scoring_configs: dict[str, dict[str, str]] = field(default_factory=dict)
    from_logs: bool = False

    def add_scoring_config(self, parts: Mapping[str, str]) -> str:
        """Keep the parts, and return the hash that rows carry."""
        key = digest(parts)
        self.scoring_configs[key] = dict(parts)
        return key

    @cached_property
    def audits(self) -> list[tuple[str, Scores | None]]:
        return [(row.seed, row.scores) for row in self.rows]

    @property
    def unscored(self) -> dict[str, list[str]]:
        """The seed of each unscored audit by its reason, the commonest reason first."""
        seeds: dict[str, list[str]] = {}
        for row in self.rows:
            if row.scores is None:
                seeds.setdefault(why_unscored(row), []).append(row.seed)
        return dict(sorted(seeds.items(), key=lambda item: -len(item[1])))

    @property
    def runs(self) -> list[tuple[str, str, int] | None]:
        """Each audit's pass over the seeds, if the source says."""
        return [(r.comparison_id, r.arm, r.replicate) if r.replicate else None for r in self.rows]


def unscored(row: AuditRow, why: str) -> AuditRow:
    return row._replace(scores=None, result=AuditResult(failure=Failure(kind="audit", message=why)))


def why_unscored(row: AuditRow) -> str:
    return row.result.failure.message if row.result.failure else "its source gives no score"


def read_table(path: Path, dims: Dims) -> ScoreTable:
    """A row for each audit. In JSON the dims are at the top level or under `scores`."""
    reader = _RowReader(path, dims)
    for place, cells in read_rows(path, _SEEDS):
        try:
            reader.add(cells)
        except GeodeError as error:
            raise GeodeError(f"{path}, {place}: {error}") from None
    return reader.table


def read_logs(paths: Sequence[Path], dims: Dims) -> ScoreTable:
    """Inspect's logs are read together, so that an outage shows even if each holds one seed."""
    table, unfinished = ScoreTable(", ".join(map(str, paths)), [], from_logs=True), []
    for path in paths:
        log = read_log(path)
        table.add_scoring_config(log.scoring_config)
        table.rows += (_slim(row, log) for row in log.audits)
        if log.status != "success":
            unfinished.append(_unfinished(log, path))
    if len(unfinished) > 1:
        table.notes.append(f"{count(len(unfinished), 'log')} did not finish.")
    table.notes += [f"{some(unfinished, 3)}."] * bool(unfinished)
    rows = without_outages(table.rows)
    scores = {item for row in rows for item in (row.scores or {}).items()}
    names = {name for name, _ in scores}
    if len(names) == 1 and not names & dims.keys() and all(0 <= score <= 1 for _, score in scores):
        [lone] = names
        table.notes.append(f"The score {lone} is read as the dim passed.")
        rows = [row._replace(scores=row.scores and {PASSED.name: row.scores[lone]}) for row in rows]
    return replace(table, rows=[_in_range(row, dims) for row in rows])


def _in_range(row: AuditRow, dims: Dims) -> AuditRow:
    try:
        if known := {name: score for name, score in (row.scores or {}).items() if name in dims}:
            dims.check(known)
    except GeodeError as error:
        return unscored(row, str(error))
    return row


def _slim(row: AuditRow, log: InspectLog) -> AuditRow:
    """Hundreds of logs must fit in memory, so a transcript stays only if it may show an outage."""
    if not log.has_answers and sole_reply(row):
        return row
    return row._replace(result=row.result.model_copy(update={"transcript": None}))


def _unfinished(log: InspectLog, path: Path) -> str:
    ending = "ended in an error" if log.status == "error" else "was interrupted"
    planned = f" of {log.planned} planned" if log.planned else ""
    return f"{path} {ending}: it holds {len(log.audits)}{planned} audits"


def read_json(path: Path, dims: Dims) -> ScoreTable:
    """A baseline, an Inspect log, or a list of rows."""
    keys: object = None
    with suppress(ValueError):
        keys = from_json(read_text(path, MAX_BYTES))
    if not isinstance(keys, dict):
        return read_table(path, dims)
    if "eval" in keys:
        return read_logs([path], dims)
    if "seeds" in keys:
        return _read_baseline(path)
    kind, columns = "not a baseline, an Inspect log or a list of rows", "seed, run and each dim"
    if "simulations" in keys:
        kind = "a result file of tau2-bench, which is not read as it is"
        columns = "seed (task_id), run (trial) and passed (reward_info.reward)"
    raise GeodeError(f"{path} is {kind}. Save its scores as CSV, with the columns {columns}.")


def _read_baseline(path: Path) -> ScoreTable:
    baseline = load_baseline(path)
    table = ScoreTable(str(path), [], [f"{path} was measured on {baseline.created:%Y-%m-%d}."])
    scoring_config = table.add_scoring_config(baseline.scoring_config)
    for run, (seed, scores) in zip(baseline.runs, baseline.audits, strict=True):
        row = AuditRow(
            seed,
            dict(scores or {}),
            replicate=run,
            scaffold=baseline.scaffold,
            seed_digest=baseline.seeds[seed].digest,
            scoring_config=scoring_config,
        )
        table.rows.append(row if scores else unscored(row, "it is unscored in the baseline"))
    return table


class _RowReader:
    def __init__(self, path: Path, dims: Dims) -> None:
        self.table = ScoreTable(str(path), [])
        self._is_csv = is_csv(path)
        # Seconds and cost are labels, unless a margin has made them guards.
        scored = {
            n: dim for n, dim in dims.items() if dim.bounded or dim.guarded or n not in _OTHERS
        }
        self._dims = {column_key(name): dim for name, dim in scored.items()}
        self._runs: dict[str, int] = {}
        # Scores take few values, so most cells of a large table have been seen before.
        self._score = lru_cache(maxsize=None)(lambda key, text: _score(text, self._dims[key]))

    def add(self, cells: Mapping[str, Any]) -> None:
        scores, labels = {}, {}
        for name, text in self._texts(cells):
            if (key := column_key(name)) in self._dims:
                if (score := self._score(key, text)) is not None:
                    scores[self._dims[key].name] = score
            elif key in _KNOWN:
                labels[key] = text
            elif name not in self.table.undeclared and _is_score(text):
                self.table.undeclared.append(name)
        row, error = self._row(labels, scores), _error(labels)
        if error or not scores:
            row = unscored(row, error or labels.get("reason") or "its scores are empty or NaN")
        self.table.rows.append(row)

    def _texts(self, cells: Mapping[str, Any]) -> list[tuple[str, str]]:
        if self._is_csv:
            first = next(filter(None, cells.values()), "")
            if _SUMMARY.fullmatch(column_key(first)) and "geode_format" not in cells:
                raise GeodeError(f"this looks like a summary ({first}), not an audit. Delete it.")
            return [(_unguarded(name), _unguarded(text)) for name, text in cells.items()]
        scores = next((value for key, value in cells.items() if column_key(key) == "scores"), None)
        if not isinstance(scores, dict | None):
            raise GeodeError('`scores` must be null, or an object like {"broken_tool_use": 4}.')
        flat = {**cells, **(scores or {})}
        return [(name, "" if cell is None else str(cell)) for name, cell in flat.items()]

    def _row(self, labels: dict[str, str], scores: dict[str, float]) -> AuditRow:
        if (_number(labels.get("geode_format", "")) or 0) > FORMAT:
            raise GeodeError(f"its format is newer than {FORMAT}. Upgrade pytest-geode.")
        if not (seed := next((labels[key] for key in _SEEDS if labels.get(key)), "")):
            raise GeodeError(
                "this row has no seed. A score table has a row per audit, a `seed` column and a "
                "column per dim, like this:\n  run,seed,broken_tool_use\n  1,refund,4"
            )
        parts = {part: labels[part] for part in _SCORING if labels.get(part)}
        named: dict[str, Any] = {name: labels.get(column, "") for column, name in _LABELS.items()}
        return AuditRow(
            unicodedata.normalize("NFC", seed),
            scores,
            replicate=self._replicate(labels),
            scoring_config=labels.get(STORED_NAMES["scoring_config"])
            or (self.table.add_scoring_config(parts) if parts else ""),
            seconds=_number(labels.get("seconds", "")),
            cost=_number(labels.get("cost", "")),
            arm=labels.get("arm", "").casefold(),
            **named,
        )

    def _replicate(self, labels: dict[str, str]) -> int:
        """An export keeps the store's numbers. Other files' runs are numbered as they appear."""
        run = "/".join(labels[key] for key in _RUNS if labels.get(key))
        if "geode_format" in labels and run.isdecimal():
            return int(run[:18])
        return self._runs.setdefault(run, len(self._runs) + 1) if run else 0


def _unguarded(cell: str) -> str:
    return cell[1:] if cell[:1] == "'" and re.match(FORMULA, cell[1:]) else cell


def _is_score(text: str) -> bool:
    return bool(_NUMBER.fullmatch(text)) or text.casefold() in _TRUTH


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


def _score(text: str, dim: Dim) -> float | None:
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


def write_rows(rows: Sequence[AuditRow], format: Format, out: TextIO) -> None:
    """In CSV, a column for each label and then one for each dim."""
    if format == "jsonl":
        out.writelines(json.dumps(_record(row)) + "\n" for row in rows)
        return
    dims = list(dict.fromkeys(name for row in rows for name in row.scores or ()))
    # A dim may be named `cost`.
    labels = [label for label in _record(AuditRow("")) if label not in ("scores", *dims)]
    writer = csv.writer(out, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(_guarded([*labels, *dims]))
    for row in rows:
        cells = [*map(_record(row).get, labels), *map((row.scores or {}).get, dims)]
        writer.writerow(_guarded(cells))


def _record(row: AuditRow) -> dict[str, Any]:
    created = datetime.fromtimestamp(row.created, UTC).isoformat(timespec="seconds")
    return {
        **{name: getattr(row, name) for name in _FIRST},
        "scores": row.scores,
        "failure": None if row.scores else why_unscored(row),
        "created": created if row.created else None,
        **{STORED_NAMES.get(name, name): getattr(row, name) for name in _LAST},
        "geode_format": FORMAT,
    }


def _guarded(cells: Iterable[object]) -> list[object]:
    return [f"'{c}" if isinstance(c, str) and re.match(FORMULA, c) else c for c in cells]
