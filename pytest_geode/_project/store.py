"""The SQLite store of every audit, scaffold and run. Only the controller writes to it."""

import json
import sqlite3
import threading
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from filelock import FileLock
from pydantic_core import from_json

from pytest_geode._project.records import STORED_NAMES, AuditResult, AuditRow, Transcript
from pytest_geode._project.runs import Run
from pytest_geode._project.snapshot import Snapshot
from pytest_geode.errors import GeodeError

VERSION = 1
FILE = "audits.sqlite"

# Bulky columns have a table of their own, so that reading scores never pages through them.
_SCHEMA = f"""
BEGIN;
CREATE TABLE audits (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    series TEXT NOT NULL, subject TEXT NOT NULL, ruler TEXT NOT NULL, scaffold TEXT NOT NULL,
    seed TEXT NOT NULL, seed_digest TEXT NOT NULL, arm TEXT NOT NULL, replicate INTEGER NOT NULL,
    created REAL NOT NULL, scores TEXT, seconds REAL NOT NULL, cost REAL, counted INTEGER,
    UNIQUE (series, arm, seed, seed_digest, replicate)
);
CREATE INDEX history ON audits (subject, counted) WHERE counted IS NOT NULL AND arm = 'champion';
CREATE TABLE results (id INTEGER PRIMARY KEY, result TEXT NOT NULL, transcript BLOB);
CREATE TABLE series (id TEXT PRIMARY KEY, last_run INTEGER NOT NULL);
CREATE TABLE openings (key TEXT PRIMARY KEY, text TEXT NOT NULL);
CREATE TABLE scaffolds (digest TEXT PRIMARY KEY, snapshot BLOB NOT NULL);
CREATE TABLE runs (id INTEGER PRIMARY KEY AUTOINCREMENT, run TEXT NOT NULL);
PRAGMA user_version = {VERSION};
COMMIT;
"""
_FIELDS = (
    *("id", "comparison_id", "cache_key", "scoring_config", "scaffold", "seed", "seed_digest"),
    *("arm", "replicate", "created", "seconds", "cost", "counted", "scores"),
)
_COLUMNS = {name: STORED_NAMES.get(name, name) for name in _FIELDS}


class Store:
    """Threads may share one. `audits` and `scores` filter by any column, as in `seed=...`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = threading.RLock()
        self._flushing: bool | None = None
        with self._translated():
            self._db = sqlite3.connect(path, timeout=60, check_same_thread=False)

    @classmethod
    @contextmanager
    def open(cls, state: Path, *, create: bool = False) -> Iterator[Self]:
        """The store in a project's state folder."""
        if not (create or (state / FILE).exists()):
            raise GeodeError(f"no audits are stored in {state}. Run `pytest evals/` first.")
        if not state.exists():
            state.mkdir(parents=True, exist_ok=True)
            (state / ".gitignore").write_text("*\n")
        store = cls(state / FILE)
        try:
            store._prepare()
            yield store
        finally:
            with store._lock:
                store._db.close()

    def put(self, audit: AuditRow) -> int:
        """Keep an audit, in place of an earlier attempt at it, and return its id."""
        result = audit.result
        costs = [usage.cost for usage in result.usage.values()]
        values = {_COLUMNS[name]: getattr(audit, name) for name in _FIELDS[1:10]} | {
            "scores": None if result.scores is None else json.dumps(result.scores),
            "seconds": result.seconds,
            "cost": None if None in costs else sum(cost or 0.0 for cost in costs),
        }
        transcript = result.transcript and zlib.compress(
            result.transcript.model_dump_json().encode()
        )
        # Every commit survives a killed process. Surviving a power cut takes a disk flush, which
        # is worth it for any audit that took longer than the flush does.
        with self._transaction(flush=result.seconds > 1) as db:
            [(id,)] = db.execute(
                f"INSERT INTO audits ({', '.join(values)}) VALUES ({', '.join('?' * len(values))}) "
                "ON CONFLICT DO UPDATE SET scores = excluded.scores, seconds = excluded.seconds, "
                "cost = excluded.cost, created = excluded.created, counted = NULL RETURNING id",
                list(values.values()),
            )
            row = id, result.model_dump_json(exclude={"transcript"}), transcript
            db.execute("REPLACE INTO results VALUES (?, ?, ?)", row)
        return int(id)

    def audits(self, *, transcripts: bool = False, **where: object) -> Iterator[AuditRow]:
        """Whole audits, oldest first. A filter's value may be a list, as in `id=[1, 2]`."""
        columns = f"{', '.join(_COLUMNS.values())}, result, {'transcript' if transcripts else 0}"
        rows = self._select(columns, "audits JOIN results USING (id)", where)
        for *row, text, packed in rows:
            with self._translated():
                result = AuditResult.model_validate_json(text)
                if packed:
                    transcript = Transcript.model_validate_json(zlib.decompress(packed))
                    result = result.model_copy(update={"transcript": transcript})
            yield _row(row)._replace(result=result)

    def scores(self, **where: object) -> Iterator[AuditRow]:
        """The scores alone, oldest first: several times faster than `audits`."""
        for row in self._select(", ".join(_COLUMNS.values()), "audits", where):
            yield _row(row)

    def history(self, cache_key: str, comparison_id: str, limit: int) -> list[AuditRow]:
        """The latest scored champion audits that other series had counted when this one began.

        Fixing that moment gives a resumed comparison the history that it started with.
        """
        with self._transaction() as db:
            db.execute(
                "INSERT OR IGNORE INTO series SELECT ?, ifnull(max(id), 0) FROM runs",
                [comparison_id],
            )
            ids = db.execute(
                "SELECT id FROM audits WHERE subject = ?1 AND arm = 'champion' AND series != ?2 "
                "AND counted <= (SELECT last_run FROM series WHERE id = ?2) AND scores IS NOT NULL "
                "ORDER BY counted DESC, replicate DESC, seed DESC LIMIT ?3",
                (cache_key, comparison_id, limit),
            )
            order = [id for (id,) in ids][::-1]
        rows = {row.id: row for row in self.scores(id=order)}
        return [rows[id] for id in order]

    def add_run(self, run: Run) -> Run:
        """Keep a run, and mark the audits that it rests on as counted. Returns it with its id."""
        ids = json.dumps([id for track in run.arms.values() for id in track.audits])
        with self._transaction(flush=True) as db:
            id = db.execute("INSERT INTO runs (run) VALUES (?)", [run.model_dump_json()]).lastrowid
            db.execute(
                "UPDATE audits SET counted = ? "
                "WHERE counted IS NULL AND id IN (SELECT value FROM json_each(?))",
                (id, ids),
            )
        return run.model_copy(update={"id": id})

    def runs(self, limit: int = -1) -> list[Run]:
        """The latest runs, newest first."""
        return self._runs("ORDER BY id DESC LIMIT ?", limit)

    def run(self, id: int | None = None) -> Run:
        """The run with that id, or the latest."""
        # As a float, an id too large for SQLite's integers finds nothing, like any other.
        for run in self.runs(1) if id is None else self._runs("WHERE id = ?", float(id)):
            return run
        which = "finished run" if id is None else f"run {id}"
        raise GeodeError(f"{self.path} holds no {which}. `pytest-geode runs` lists what it holds.")

    def add_scaffold(self, snapshot: Snapshot) -> None:
        row = snapshot.digest, zlib.compress(snapshot.model_dump_json().encode())
        with self._transaction() as db:
            db.execute("INSERT OR IGNORE INTO scaffolds VALUES (?, ?)", row)

    def scaffold(self, digest: str) -> Snapshot | None:
        for (packed,) in self._query("SELECT snapshot FROM scaffolds WHERE digest = ?", [digest]):
            return Snapshot.model_validate_json(zlib.decompress(packed))
        return None

    def add_opening(self, key: str, text: str) -> None:
        with self._transaction() as db:
            db.execute("INSERT OR IGNORE INTO openings VALUES (?, ?)", (key, text))

    def opening(self, key: str) -> str | None:
        rows = self._query("SELECT text FROM openings WHERE key = ?", [key])
        return next((text for (text,) in rows), None)

    def prune(self, before: float) -> int:
        """Drop the transcripts of scored audits made before a Unix time; return how many."""
        with self._transaction() as db:
            count = db.execute(
                "UPDATE results SET transcript = NULL WHERE transcript IS NOT NULL "
                "AND id IN (SELECT id FROM audits WHERE created < ? AND scores IS NOT NULL)",
                [before],
            ).rowcount
        self._query("VACUUM")
        return count

    def _prepare(self) -> None:
        # Two first runs at once would both create the tables, and switching to WAL does not wait.
        with FileLock(self.path.with_suffix(".lock")), self._translated():
            [(version,)] = self._query("PRAGMA user_version")
            if version > VERSION:
                raise GeodeError(
                    f"{self.path} has format {version}, from a newer pytest-geode; this one reads "
                    f"format {VERSION}. Upgrade pytest-geode."
                )
            if not version:
                self._query("PRAGMA journal_mode = WAL")
                self._db.executescript(_SCHEMA)

    def _runs(self, clause: str, value: float) -> list[Run]:
        rows = self._query(f"SELECT id, run FROM runs {clause}", [value])
        with self._translated():
            return [Run.model_validate_json(run).model_copy(update={"id": id}) for id, run in rows]

    def _select(self, columns: str, table: str, where: dict[str, object]) -> Iterator[Any]:
        tests, values = ["1"], []
        for name, value in where.items():
            if name not in _COLUMNS:
                raise TypeError(f"audits have no column {name!r}")
            many = isinstance(value, Iterable) and not isinstance(value, str)
            test = "IN (SELECT value FROM json_each(?))" if many else "= ?"
            tests.append(f"{_COLUMNS[name]} {test}")
            values.append(json.dumps(value, default=list) if many else value)
        query = f"SELECT {columns} FROM {table} WHERE {' AND '.join(tests)} ORDER BY id"
        with self._translated():
            # `yield from` would close the cursor of an abandoned reader, on a closed database.
            for row in self._db.execute(query, values):  # noqa: UP028
                yield row

    def _query(self, query: str, values: Sequence[object] = ()) -> list[Any]:
        with self._lock, self._translated():
            return self._db.execute(query, values).fetchall()

    @contextmanager
    def _transaction(self, *, flush: bool = False) -> Iterator[sqlite3.Connection]:
        with self._lock, self._translated():
            if flush != self._flushing:
                self._db.execute(f"PRAGMA synchronous = {'FULL' if flush else 'NORMAL'}")
                self._flushing = flush
            with self._db:
                yield self._db

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.DatabaseError, zlib.error, ValueError) as error:
            if getattr(error, "sqlite_errorname", "").startswith(_UNAVAILABLE):
                raise GeodeError(
                    f"cannot use the store {self.path}: {error}. Check the disk's free space and "
                    "the folder's permissions, then run again; what is stored is intact."
                ) from error
            raise GeodeError(
                f"the store {self.path} is damaged: {str(error).splitlines()[0]}. It has been left "
                "as it is. Restore a copy, salvage it with sqlite3's `.recover`, or move it away "
                "to start afresh."
            ) from error


def _row(values: Sequence[Any]) -> AuditRow:
    fields = dict(zip(_FIELDS, values, strict=True))
    fields["scores"] = fields["scores"] and from_json(fields["scores"])
    fields["counted"] = bool(fields["counted"])
    return AuditRow(**fields)


_UNAVAILABLE = tuple(
    f"SQLITE_{name}" for name in ("FULL", "IOERR", "BUSY", "READONLY", "CANTOPEN", "PERM")
)
