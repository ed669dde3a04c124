"""Finding the audits that a user names: a file, a folder or the store, then `@` and a selector."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib.metadata import entry_points
from pathlib import Path

from pydantic_core import from_json

from pytest_geode._commands.scores.logs import InspectLogs
from pytest_geode._commands.scores.score_files import ScoreFiles, read_baseline
from pytest_geode._commands.scores.stored import STORE, StoredScores
from pytest_geode._commands.scores.table import ScoreTable, one_scaffold, unscored, without_copies
from pytest_geode._project.files import read_text
from pytest_geode._project.project import Project
from pytest_geode._project.records import AuditRow
from pytest_geode._project.tables import MAX_BYTES
from pytest_geode._stats.dims import Dims
from pytest_geode.errors import GeodeError
from pytest_geode.protocols import ScoreSource

Source = str | os.PathLike[str]
ENTRY_POINTS = "pytest_geode.score_sources"
_WORKBOOKS = (".xlsx", ".xls", ".ods", ".numbers")


def load(sources: Sequence[Source], project: Project) -> ScoreTable:
    """One scaffold's audits from all of `sources` together, or from the store if there are none.

    A source that holds several scaffolds and has no selector gives its latest champion.
    """
    names = list(dict.fromkeys(os.fspath(source) for source in sources)) or [STORE]
    return _load(names, StoredScores(project), project.dims, choose=True)


def load_each(sources: Sequence[Source], project: Project) -> list[ScoreTable]:
    """A table for each source. One that holds several scaffolds must have a selector."""
    stored = StoredScores(project)
    return [_load([os.fspath(source)], stored, project.dims, choose=False) for source in sources]


def files_in(path: Path, suffixes: tuple[str, ...]) -> list[Path]:
    """The file itself, or a folder's files that end in one of `suffixes`."""
    if not path.is_dir():
        return [path]
    found = sorted(file for file in path.glob("[!.]*") if file.name.lower().endswith(suffixes))
    if not found:
        raise GeodeError(f"{path} holds no {', '.join(suffixes)} file. Check the path.")
    return found


@dataclass(frozen=True)
class JsonFiles:
    """The `ScoreSource` for a baseline, an Inspect log in JSON, or a list of rows."""

    dims: Dims
    suffixes = (".json",)

    def read(self, path: Path) -> ScoreTable:
        keys: object = None
        with suppress(ValueError):
            keys = from_json(read_text(path, MAX_BYTES))
        if not isinstance(keys, dict):
            return ScoreFiles(self.dims).read(path)
        if "eval" in keys:
            return InspectLogs(self.dims).read(path)
        if "seeds" in keys:
            return read_baseline(path)
        kind, columns = "not a baseline, an Inspect log or a list of rows", "seed, run and each dim"
        if "simulations" in keys:
            kind = "a result file of tau2-bench, which is not read as it is"
            columns = "seed (task_id), run (trial) and passed (reward_info.reward)"
        raise GeodeError(f"{path} is {kind}. Save its scores as CSV, with the columns {columns}.")


def _load(names: list[str], stored: StoredScores, dims: Dims, *, choose: bool) -> ScoreTable:
    logs = InspectLogs(dims)
    readers: list[ScoreSource] = [*_installed(), logs, ScoreFiles(dims)]
    in_folders = tuple(suffix for reader in readers for suffix in reader.suffixes)
    readers.append(JsonFiles(dims))  # a folder's JSON files are seldom scores
    tables, files = [], dict[tuple[Path, str], Path]()
    for where, selector in map(_split, names):
        if where == STORE:
            tables.append(_declared(stored.select(selector, choose=choose), dims))
        else:
            files |= {(p.resolve(), selector): p for p in files_in(Path(where), in_folders)}
    together = []
    for (_, selector), path in files.items():
        reader = _reader(path, readers, ScoreFiles(dims))
        if reader is logs and not selector:
            together.append(path)
        else:
            tables.append(one_scaffold(_read(reader, path, dims), selector, choose=choose))
    table = _joined([*tables, logs.read_all(together)] if together else tables, ", ".join(names))
    return table if len(names) == 1 and not files else without_copies(table)


def _installed() -> list[ScoreSource]:
    readers = []
    for entry in entry_points(group=ENTRY_POINTS):
        try:
            readers.append(entry.load()())
        except Exception as error:
            raise GeodeError(
                f"the score source {entry.value} does not load ({error!r}). Mend or uninstall it."
            ) from error
    return readers


def _reader(path: Path, readers: list[ScoreSource], default: ScoreSource) -> ScoreSource:
    name = path.name.lower()
    if reader := next((each for each in readers if name.endswith(tuple(each.suffixes))), None):
        return reader
    if name.endswith(_WORKBOOKS):
        raise GeodeError(f"{path} is a workbook. Save its sheet of scores as CSV (UTF-8).")
    return default


def _read(reader: ScoreSource, path: Path, dims: Dims) -> ScoreTable:
    rows = reader.read(path)
    return _declared(rows if isinstance(rows, ScoreTable) else ScoreTable(str(path), [*rows]), dims)


def _split(source: str) -> tuple[str, str]:
    where, _, selector = source.partition("@")
    if where != STORE:
        where, at, selector = source.rpartition("@")
        if not at or Path(source).exists() or not Path(where).exists():
            return source, ""
    return where, selector


def _declared(table: ScoreTable, dims: Dims) -> ScoreTable:
    """Hold the scores to the dims as they are declared today."""
    distinct = {item for row in table.rows for item in (row.scores or {}).items()}
    try:
        for name, score in distinct:
            if name in dims:
                dims.check({name: score})
    except GeodeError as error:
        raise GeodeError(f"{table.name}: {error}") from None
    if not (unknown := sorted({name for name, _ in distinct if name not in dims})):
        return table
    return replace(table, rows=[_only(row, dims) for row in table.rows], undeclared=unknown)


def _only(row: AuditRow, dims: Dims) -> AuditRow:
    if scores := {name: score for name, score in (row.scores or {}).items() if name in dims}:
        return row._replace(scores=scores)
    return unscored(row, "it scores no known dim") if row.scores else row


def _joined(tables: list[ScoreTable], name: str) -> ScoreTable:
    if len(tables) == 1:
        return replace(tables[0], name=name)
    return ScoreTable(
        name,
        # Run 1 of one file is not run 1 of another.
        [row._replace(comparison_id=row.comparison_id or t.name) for t in tables for row in t.rows],
        [note for table in tables for note in table.notes],
        list(dict.fromkeys(column for table in tables for column in table.undeclared)),
        {key: parts for table in tables for key, parts in table.scoring_configs.items()},
    )
