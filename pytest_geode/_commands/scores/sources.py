"""The audits that a user names, as in `scores.csv@champion`: finding them, and exporting them."""

import os
import re
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from importlib.metadata import entry_points
from pathlib import Path

from pytest_geode._commands.scores.score_files import (
    Format,
    ScoreTable,
    read_json,
    read_logs,
    read_table,
    unscored,
    write_rows,
)
from pytest_geode._project.baseline import differences
from pytest_geode._project.files import replacing
from pytest_geode._project.project import Project
from pytest_geode._project.records import AuditRow
from pytest_geode._project.runs import PILOT, ArmSpec, Run
from pytest_geode._project.seeds import same_seed
from pytest_geode._project.snapshot import Snapshot
from pytest_geode._project.store import Store
from pytest_geode._project.tables import CSV, JSON_LINES
from pytest_geode._stats.dims import Dims
from pytest_geode._stats.verdict import ARMS
from pytest_geode.errors import GeodeError, some
from pytest_geode.protocols import ScoreSource

Source = str | os.PathLike[str]
ENTRY_POINTS = "pytest_geode.score_sources"
_WORKBOOKS = (".xlsx", ".xls", ".ods", ".numbers")

STORE = "store"
_LEAST_PREFIX = 4
_FORMATS: dict[str, Format] = {".csv": "csv", ".jsonl": "jsonl", ".ndjson": "jsonl"}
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


def export(
    file: str | os.PathLike[str],
    format: Format | None = None,
    *,
    run: int | None = None,
    logs: Sequence[Source] = (),
    project: Project | None = None,
) -> int:
    """Write every stored audit, those of one run, or those of Inspect `logs`. Returns how many.

    The file's suffix gives the default format. Unscored audits come with their reason, and
    transcripts are left out.
    """
    path = Path(file)
    format = format or _FORMATS.get(path.suffix.lower())
    if format is None:
        raise GeodeError(f"cannot tell a format from {path}. End it in .csv or .jsonl.")
    rows = rows_to_export(run, logs, project)
    with replacing(path) as out:
        write_rows(rows, format, out)
    return len(rows)


def rows_to_export(
    run: int | None, logs: Sequence[Source], project: Project | None = None
) -> list[AuditRow]:
    project = project or Project.find(required=not logs)
    if logs and run is not None:
        raise GeodeError("a run is one of the store's, so name either logs or a run.")
    if logs:
        paths = [path for log in logs for path in files_in(Path(log), (".eval",))]
        return without_copies(read_logs(list(dict.fromkeys(paths)), project.dims)).rows
    with Store.open(project.state) as store:
        where = {}
        if run is not None:
            where["id"] = [id for arm in store.run(run).arms.values() for id in arm.audits]
        return with_failures(store, store.scores(**where))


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
            runs = store.runs()
            pilots = {run.arms[PILOT].comparison_id for run in runs if PILOT in run.arms}
            if (project.root / folder).exists() or not runs:
                pool = {(s.id, each) for s in project.seeds() for each in (s.digest, s.text_digest)}
            else:  # the cases of marked tests, as each last ran
                latest = {run.eval: run for run in reversed(runs)}.values()
                pool = {
                    seed
                    for run in latest
                    for arm in run.arms.values()
                    for seed in arm.seeds.items()
                }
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
    installed = _installed()
    theirs = tuple(suffix for reader in installed for suffix in reader.suffixes)
    in_folders = (*theirs, ".eval", *CSV, *JSON_LINES)  # a folder's JSON files are seldom scores
    tables, files, logs = [], dict[tuple[Path, str], Path](), []
    for where, selector in map(_split, names):
        if where == STORE:
            tables.append(_declared(stored.select(selector, choose=choose), dims))
        else:
            files |= {(p.resolve(), selector): p for p in files_in(Path(where), in_folders)}
    for (_, selector), path in files.items():
        if path.suffix.lower() == ".eval" and not (selector or path.name.lower().endswith(theirs)):
            logs.append(path)
        else:
            table = _declared(_read(path, installed, dims), dims)
            tables.append(one_scaffold(table, selector, choose=choose))
    tables += [_declared(read_logs(logs, dims), dims)] if logs else []
    table = _joined(tables, ", ".join(names))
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


def _read(path: Path, installed: list[ScoreSource], dims: Dims) -> ScoreTable:
    suffix = path.suffix.lower()
    for reader in installed:
        if path.name.lower().endswith(tuple(reader.suffixes)):
            return ScoreTable(str(path), [*reader.read(path)])
    if suffix in _WORKBOOKS:
        raise GeodeError(f"{path} is a workbook. Save its sheet of scores as CSV (UTF-8).")
    if suffix == ".eval":
        return read_logs([path], dims)
    return read_json(path, dims) if suffix == ".json" else read_table(path, dims)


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
    table = replace(table, rows=[_only(row, dims) for row in table.rows])
    if not table.from_logs:
        return replace(table, undeclared=unknown)
    note = f"Left out, until they are declared under [tool.geode.dims]: {some(unknown)}."
    return replace(table, notes=[*table.notes, note])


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


def without_copies(table: ScoreTable) -> ScoreTable:
    """Overlapping exports and retried logs repeat audits, which would pass for less noise."""
    rows: dict[Hashable, AuditRow] = {}
    for index, row in enumerate(table.rows):
        stored = row.comparison_id, row.arm, row.seed, row.replicate, row.seconds
        key = stored if row.cache_key and row.replicate else row.uuid or index
        if row.scores or key not in rows:
            rows[key] = row
    if not (copies := len(table.rows) - len(rows)):
        return table
    note = f"{copies} of the audits are given twice. Each counts once."
    return replace(table, rows=list(rows.values()), notes=[*table.notes, note])


def scoring_differences(*tables: ScoreTable) -> list[str]:
    """What differs in how the audits were scored, among those that say."""
    known = {key: parts for table in tables for key, parts in table.scoring_configs.items()}
    used = (row.scoring_config for table in tables for row in table.rows if row.scores)
    first, *others = list(dict.fromkeys(filter(None, used))) or [""]
    lines = []
    for other in others:
        if first in known and other in known:
            lines += differences(known[first], known[other])
        else:  # an export keeps only the hash
            lines.append(f"scoring settings: {first} against {other}")
    return list(dict.fromkeys(lines))


def one_scaffold(table: ScoreTable, selector: str, *, choose: bool) -> ScoreTable:
    """The audits of the scaffold that `selector` names.

    With no selector and several scaffolds, `choose` takes the latest champion in place of an error.
    """
    if not table.rows:
        return table
    return pooled_with(_latest(table, selector, choose=choose), table, selector)


def pooled_with(latest: AuditRow, table: ScoreTable, selector: str) -> ScoreTable:
    """The audits of the same scaffold and seeds as `latest`, which `selector` led to."""
    rows = [row for row in table.rows if _scaffold_key(row) == _scaffold_key(latest)]
    if selector.casefold() in ("", latest.arm):
        # As a candidate, a champion may have had the lucky audits that won it the place.
        rows = [row for row in rows if row.arm == latest.arm]
    notes = list(table.notes)
    if others := len(table.rows) - len(rows):
        notes.append(
            f"{table.name}: these are the audits of {_label(latest)}; {others} others are left out."
        )
    digests = {row.seed: row.seed_digest for row in rows}
    current = [row for row in rows if same_seed(row.seed_digest, digests[row.seed])]
    if edited := len(rows) - len(current):
        notes.append(f"{table.name}: {edited} audits of seeds that were edited later are left out.")
    return replace(table, rows=current, notes=notes)


def _scaffold_key(row: AuditRow) -> str:
    return row.cache_key or row.scaffold or row.arm


def _latest(table: ScoreTable, selector: str, *, choose: bool) -> AuditRow:
    if selector:
        named = [row for row in table.rows if _is_named(row, selector)]
        if not named:
            raise GeodeError(f"{table.name} has no audits of {selector!r}. {_choices(table)}")
        return named[-1]
    if not choose and len(set(map(_scaffold_key, table.rows))) > 1:
        raise GeodeError(f"{table.name} holds audits of several scaffolds. {_choices(table)}")
    champions = (row for row in reversed(table.rows) if row.arm == "champion")
    return next(champions, table.rows[-1])


def _is_named(row: AuditRow, selector: str) -> bool:
    if selector.casefold() in (row.arm, row.scaffold.casefold()):
        return True
    is_hash = bool(row.cache_key) and len(selector) >= _LEAST_PREFIX
    return is_hash and row.scaffold.startswith(selector)


def _label(row: AuditRow) -> str:
    scaffold = f"scaffold {_short(row)}" if row.scaffold else ""
    return f"{row.arm} {scaffold}".strip() or "no named scaffold"


def _short(row: AuditRow) -> str:
    return row.scaffold[:8] if row.cache_key else row.scaffold


def _choices(table: ScoreTable) -> str:
    arms = sorted({row.arm for row in table.rows if row.arm})
    scaffolds = Counter(_short(row) for row in reversed(table.rows) if row.scaffold)
    if not (arms or scaffolds):
        return "It names no arm and no scaffold, so leave out the selector."
    names = [*arms, *(f"{name} ({count} audits)" for name, count in scaffolds.items())]
    return f"Write {table.name}@NAME, where NAME is one of: {some(names)}."
