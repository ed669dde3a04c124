"""Finding the audits that a user names: a file, a folder or the store, then `@` and a selector."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from importlib.metadata import entry_points
from pathlib import Path

from pytest_geode._commands.scores.score_files import InspectLogs, JsonFiles, ScoreFiles
from pytest_geode._commands.scores.table import (
    ScoreTable,
    one_scaffold,
    pooled_with,
    unscored,
    without_copies,
)
from pytest_geode._project.project import Project
from pytest_geode._project.records import AuditRow
from pytest_geode._project.runs import PILOT, ArmSpec, Run
from pytest_geode._project.seeds import load_seeds
from pytest_geode._project.snapshot import Snapshot
from pytest_geode._project.store import Store
from pytest_geode._stats.dims import Dims
from pytest_geode._stats.verdict import ARMS
from pytest_geode.errors import GeodeError
from pytest_geode.protocols import ScoreSource

Source = str | os.PathLike[str]
ENTRY_POINTS = "pytest_geode.score_sources"
_WORKBOOKS = (".xlsx", ".xls", ".ods", ".numbers")

STORE = "store"
_RUN = re.compile(r"run:(\d{1,18})(?:/(.+))?")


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


class StoredScores:
    """The project's store as a source of scores. It is read through once at most."""

    def __init__(self, project: Project) -> None:
        self._project = project

    def select(self, selector: str, *, choose: bool) -> ScoreTable:
        """One arm of a run, for `run:ID/ARM`; else one scaffold's audits of the current seeds."""
        if run := _RUN.fullmatch(selector):
            with Store.open(self._project.state) as store:
                spec = _arm(store.run(int(run[1])), run[2])
                return _table(store, store.scores(id=spec.audits))
        if (selector in ARMS or (choose and not selector)) and (last := self._last_run(selector)):
            return pooled_with(last, self._current_pool, selector)
        if selector not in ("", *ARMS) and Path(selector).exists():
            digest = Snapshot.read(Path(selector)).digest
            if not any(row.scaffold == digest for row in self._current_pool.rows):
                raise GeodeError(f"{selector} has no stored audits as it is now. Run it first.")
            selector = digest
        return one_scaffold(self._current_pool, selector, choose=choose)

    def _last_run(self, arm: str) -> AuditRow | None:
        """An audit of that arm of the latest comparison, or with no arm, of any champion.

        The newest audit can be another's, because a run that is repeated adds none.
        """
        rows = {(row.comparison_id, row.arm): row for row in self._current_pool.rows}
        with Store.open(self._project.state) as store:
            arms = [spec for run in store.runs() for spec in run.arms.values()]
        wanted = (t for t in arms if (t.name == arm if arm else t.arm == "champion"))
        return next(
            (rows[t.comparison_id, t.arm] for t in wanted if (t.comparison_id, t.arm) in rows), None
        )

    @cached_property
    def _current_pool(self) -> ScoreTable:
        """The audits of the seeds as they are now, less the pilots, whose scores chose the seeds.

        Held-out seeds, other pools and earlier wordings of a seed would skew every mean.
        """
        project, folder = self._project, self._project.settings.seeds
        with Store.open(project.state) as store:
            seeds = load_seeds(project.root / folder, project.dims, project.settings.dataset)
            pool = {(s.id, digest) for s in seeds for digest in (s.digest, s.text_digest)}
            pilots = {run.arms[PILOT].comparison_id for run in store.runs() if PILOT in run.arms}
            current = (audit for audit in store.scores() if (audit.seed, audit.seed_digest) in pool)
            table = _table(store, (audit for audit in current if audit.comparison_id not in pilots))
        if not table.rows:
            table.notes += [f"The store has no audits of the seeds now in {folder}, pilots aside."]
        return table


def _arm(run: Run, name: str | None) -> ArmSpec:
    if name is None and len(run.arms) == 1:
        [name] = run.arms
    if name not in run.arms:
        choices = " or ".join(f"{STORE}@run:{run.id}/{spec}" for spec in run.arms)
        raise GeodeError(f"say which audits of run {run.id} you mean: {choices or 'it has none'}.")
    return run.arms[name]


def with_failures(store: Store, audits: Iterable[AuditRow]) -> list[AuditRow]:
    """Only the unscored audits are read whole, for their reasons."""
    rows = list(audits)
    whole = {row.id: row for row in store.audits(id=[r.id for r in rows if r.scores is None])}
    return [whole.get(row.id, row) for row in rows]


def _table(store: Store, audits: Iterable[AuditRow]) -> ScoreTable:
    table = ScoreTable(STORE, with_failures(store, audits))
    for run in store.runs():
        table.add_scoring_config(run.scoring_config)
    return table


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
