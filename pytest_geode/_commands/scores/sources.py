"""Finding the audits that a user names: a file, a folder or the store, then `@` and a selector."""

import os
from collections.abc import Hashable, Sequence
from dataclasses import replace
from pathlib import Path

from pytest_geode._commands.scores.formats.csv_file import read_csv
from pytest_geode._commands.scores.formats.jsonl_file import read_jsonl
from pytest_geode._commands.scores.formats.log_table import read_logs
from pytest_geode._commands.scores.formats.rows import Row, Table
from pytest_geode._commands.scores.selectors import one_scaffold
from pytest_geode._commands.scores.stored import STORE, StoredScores
from pytest_geode._project.baseline import load_baseline
from pytest_geode._project.project import Project
from pytest_geode._stats.dims import Dims
from pytest_geode.errors import GeodeError

Source = str | os.PathLike[str]
_IN_FOLDERS = (".eval", ".csv", ".tsv", ".jsonl", ".ndjson")
_WORKBOOKS = (".xlsx", ".xls", ".ods", ".numbers")


def load(sources: Sequence[Source], project: Project) -> Table:
    """One scaffold's audits from all of `sources` together, or from the store if there are none.

    A source that holds several scaffolds and has no selector gives its latest champion.
    """
    names = list(dict.fromkeys(os.fspath(source) for source in sources)) or [STORE]
    return _load(names, StoredScores(project), project.dims, choose=True)


def load_each(sources: Sequence[Source], project: Project) -> list[Table]:
    """A table for each source. One that holds several scaffolds must have a selector."""
    stored = StoredScores(project)
    return [_load([os.fspath(source)], stored, project.dims, choose=False) for source in sources]


def _load(names: list[str], stored: StoredScores, dims: Dims, *, choose: bool) -> Table:
    tables, files = [], dict[tuple[Path, str], Path]()
    for where, selector in map(_split, names):
        if where == STORE:
            tables.append(_declared(stored.select(selector, choose=choose), dims))
        else:
            files |= {(path.resolve(), selector): path for path in _files(Path(where))}
    logs = []
    for (_, selector), path in files.items():
        if path.suffix.lower() == ".eval" and not selector:
            logs.append(path)
        else:
            tables.append(one_scaffold(_read(path, dims), selector, choose=choose))
    table = _joined([*tables, read_logs(logs, dims)] if logs else tables, ", ".join(names))
    return table if len(names) == 1 and not files else _without_copies(table)


def _without_copies(table: Table) -> Table:
    """Overlapping exports and retried logs repeat audits, which would pass for less noise."""
    rows: dict[Hashable, Row] = {}
    for index, row in enumerate(table.rows):
        key = row.identity or index
        if row.scores or key not in rows:
            rows[key] = row
    if not (copies := len(table.rows) - len(rows)):
        return table
    note = f"{table.name} repeats {copies} of its audits. Each counts once."
    return replace(table, rows=list(rows.values()), notes=[*table.notes, note])


def _split(source: str) -> tuple[str, str]:
    where, _, selector = source.partition("@")
    if where != STORE:
        where, at, selector = source.rpartition("@")
        if not at or Path(source).exists() or not Path(where).exists():
            return source, ""
    return where, selector


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    found = sorted(file for file in path.glob("[!.]*") if file.suffix.lower() in _IN_FOLDERS)
    if not found:
        raise GeodeError(f"{path} holds no {', '.join(_IN_FOLDERS)} file. Check the path.")
    return found


def _read(path: Path, dims: Dims) -> Table:
    suffix = path.suffix.lower()
    if suffix in _WORKBOOKS:
        raise GeodeError(f"{path} is a workbook. Save its sheet of scores as CSV (UTF-8).")
    if suffix == ".eval":
        return read_logs([path], dims)
    if suffix == ".json":
        return _declared(_baseline(path), dims)
    return (read_jsonl if suffix in (".jsonl", ".ndjson") else read_csv)(path, dims)


def _baseline(path: Path) -> Table:
    baseline = load_baseline(path)
    scoring_config = tuple(sorted(baseline.scoring_config.items()))
    rows = [
        Row(
            seed=seed,
            scores=scores,
            reason="" if scores else "it is unscored in the baseline",
            run=str(run),
            scaffold=baseline.scaffold,
            seed_digest=baseline.seeds[seed].digest,
            scoring_config=scoring_config,
        )
        for run, (seed, scores) in zip(baseline.runs, baseline.audits, strict=True)
    ]
    return Table(str(path), rows, [f"{path} was measured on {baseline.created:%Y-%m-%d}."])


def _declared(table: Table, dims: Dims) -> Table:
    """Hold scores that we wrote ourselves to the dims as they are declared today."""
    distinct = {item for row in table.rows for item in (row.scores or {}).items()}
    try:
        for name, score in distinct:
            if name in dims:
                dims.check({name: score})
    except GeodeError as error:
        raise GeodeError(f"{table.name}: {error}") from None
    if not (gone := sorted({name for name, _ in distinct if name not in dims})):
        return table
    return replace(table, rows=[_only(row, dims) for row in table.rows], undeclared=gone)


def _only(row: Row, dims: Dims) -> Row:
    scores = {name: score for name, score in (row.scores or {}).items() if name in dims}
    return row._replace(scores=scores or None, reason=row.reason or "it scores no known dim")


def _joined(tables: list[Table], name: str) -> Table:
    if len(tables) == 1:
        return replace(tables[0], name=name)
    return Table(
        name,
        # Run 1 of one file is not run 1 of another.
        [row._replace(comparison_id=row.comparison_id or t.name) for t in tables for row in t.rows],
        [note for table in tables for note in table.notes],
        list(dict.fromkeys(column for table in tables for column in table.undeclared)),
    )
