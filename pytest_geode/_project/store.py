"""The SQLite store of every audit, scaffold and run. Only the controller writes to it."""

import json
import sqlite3
import threading
import time
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from pydantic_core import from_json

from pytest_geode._project.files import exclusive
from pytest_geode._project.records import STORED_NAMES, AuditResult, AuditRow, Transcript, encodable
from pytest_geode._project.redaction import redact, redact_json
from pytest_geode._project.runs import Run
from pytest_geode._project.seeds import Seed
from pytest_geode._project.snapshot import Snapshot
from pytest_geode.errors import GeodeError

FILE = "audits.sqlite"

# Each script takes the store to the next format. Bulky columns have a table of their own, so that
# reading scores never pages through them.
_MIGRATIONS = (
    """
    CREATE TABLE audits (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        series TEXT NOT NULL, subject TEXT NOT NULL, ruler TEXT NOT NULL, scaffold TEXT NOT NULL,
        seed TEXT NOT NULL, seed_digest TEXT NOT NULL, arm TEXT NOT NULL,
        replicate INTEGER NOT NULL, created REAL NOT NULL, scores TEXT, seconds REAL NOT NULL,
        cost REAL, counted INTEGER,
        UNIQUE (series, arm, seed, seed_digest, replicate)
    );
    CREATE INDEX history ON audits (subject, counted)
        WHERE counted IS NOT NULL AND arm = 'champion';
    CREATE TABLE results (id INTEGER PRIMARY KEY, result TEXT NOT NULL, transcript BLOB);
    CREATE TABLE series (id TEXT PRIMARY KEY, last_run INTEGER NOT NULL);
    CREATE TABLE openings (key TEXT PRIMARY KEY, text TEXT NOT NULL);
    CREATE TABLE scaffolds (digest TEXT PRIMARY KEY, snapshot BLOB NOT NULL);
    CREATE TABLE runs (id INTEGER PRIMARY KEY AUTOINCREMENT, run TEXT NOT NULL);
    """,
    """
    ALTER TABLE audits ADD COLUMN eval TEXT NOT NULL DEFAULT '';
    CREATE INDEX recent ON audits (subject, created) WHERE arm = 'champion';
    ALTER TABLE series ADD COLUMN started REAL;
    ALTER TABLE series ADD COLUMN salt TEXT;
    ALTER TABLE runs ADD COLUMN session TEXT;
    ALTER TABLE runs ADD COLUMN eval TEXT;
    ALTER TABLE runs ADD COLUMN branch TEXT;
    ALTER TABLE runs ADD COLUMN rejected TEXT;
    ALTER TABLE openings RENAME TO calls;
    ALTER TABLE calls ADD COLUMN created REAL NOT NULL DEFAULT 0;
    CREATE TABLE seeds (digest TEXT PRIMARY KEY, seed TEXT NOT NULL);
    CREATE TABLE inputs (
        code TEXT NOT NULL, number INTEGER NOT NULL, name TEXT NOT NULL, digest TEXT NOT NULL,
        PRIMARY KEY (code, number, name, digest)
    );
    """,
)
VERSION = len(_MIGRATIONS)
_FIELDS = (
    *("id", "comparison_id", "cache_key", "scoring_config", "scaffold", "seed", "seed_digest"),
    *("eval", "arm", "replicate", "created", "seconds", "cost", "counted", "scores"),
)
_COLUMNS = {name: STORED_NAMES.get(name, name) for name in _FIELDS}
_UNIQUE = ("series", "arm", "seed", "seed_digest", "replicate")
_IS_SAME_AUDIT = " AND ".join(f"{column} = :{column}" for column in _UNIQUE)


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
        try:
            if not state.exists():
                state.mkdir(parents=True, exist_ok=True)
                (state / ".gitignore").write_text("*\n")
        except OSError as error:
            raise GeodeError(
                f"cannot make {state}, where paid audits are kept: {error.strerror}. Make the "
                "project's folder writable, or make that name a link to a folder that is."
            ) from None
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
        values = {_COLUMNS[name]: getattr(audit, name) for name in _FIELDS[1:11]} | {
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
            db.execute(
                f"INSERT INTO audits ({', '.join(values)}) VALUES ({', '.join('?' * len(values))}) "
                f"ON CONFLICT ({', '.join(_UNIQUE)}) DO UPDATE SET scores = excluded.scores, "
                "seconds = excluded.seconds, "
                "cost = excluded.cost, created = excluded.created, counted = NULL",
                list(values.values()),
            )
            [(id,)] = db.execute(f"SELECT id FROM audits WHERE {_IS_SAME_AUDIT}", values)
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

    def begin(self, comparison_id: str, salt: str) -> None:
        """Note when a comparison first ran. Resumed, it sees the same earlier audits as then."""
        with self._transaction() as db:
            db.execute(
                "INSERT OR IGNORE INTO series SELECT ?, ifnull(max(id), 0), ?, ? FROM runs",
                (comparison_id, time.time(), salt),
            )

    def recent_champion(self, cache_key: str, comparison_id: str, hours: float) -> list[int]:
        """The ids of the champion's audits, under the same salt, in the hours before this began."""
        rows = self._query(
            "SELECT audits.id FROM series AS this, audits, series AS other "
            "WHERE this.id = ?2 AND subject = ?1 AND arm = 'champion' AND other.id = audits.series "
            "AND other.id != this.id AND other.salt = this.salt "
            "AND created BETWEEN this.started - ?3 AND this.started",
            (cache_key, comparison_id, hours * 3600),
        )
        return [id for (id,) in rows]

    def expire(self, cache_key: str, comparison_id: str) -> None:
        """Note that a comparison found the champion's audits so far to be out of date."""
        self.begin(f"expired {comparison_id}", f"expired {cache_key}")

    def expired(self, cache_key: str, comparison_id: str) -> float:
        """The Unix time up to which the champion's audits are out of date, or 0.

        Another comparison's finding counts only if it came before this one began.
        """
        [(when,)] = self._query(
            "SELECT ifnull(max(started), 0) FROM series WHERE salt = 'expired ' || ?1 AND "
            "(id = 'expired ' || ?2 OR started <= (SELECT started FROM series WHERE id = ?2))",
            (cache_key, comparison_id),
        )
        return float(when)

    def history(self, cache_key: str, comparison_id: str, limit: int) -> list[AuditRow]:
        """The latest scored champion audits that other comparisons had counted when this began."""
        self.begin(comparison_id, "")
        with self._transaction() as db:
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
        lost = any(verdict.outcome == "rejected" for verdict in run.verdicts.values())
        rejected = next(iter(run.arms.values())).comparison_id if lost and run.arms else None
        with self._transaction(flush=True) as db:
            id = db.execute(
                "INSERT INTO runs VALUES (NULL, ?, ?, ?, ?, ?)",
                (run.model_dump_json(), run.session, run.eval, run.change.branch, rejected),
            ).lastrowid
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

    def session(self, run: Run) -> list[Run]:
        """The runs, one for each eval, of the pytest invocation that made `run`."""
        return self._runs("WHERE session = ? ORDER BY id", run.session) if run.session else [run]

    def rejections(self, eval: str, branch: str) -> dict[str, int]:
        """The comparisons of that eval that were rejected on that branch, each with a run's id."""
        query = "SELECT rejected, id FROM runs WHERE eval = ? AND branch = ? AND rejected NOTNULL"
        return dict(self._query(query, (eval, branch)))

    def last_audited_setup(self, eval: str) -> str | None:
        """`Run.setup` of the latest run of that eval that rested on any audit."""
        runs = self._runs("WHERE eval = ? ORDER BY id DESC LIMIT 20", eval)
        return next((run.setup for run in runs if run.paid or run.reused), None)

    def add_seeds(self, seeds: Iterable[Seed]) -> None:
        rows = [(seed.digest, redact_json(seed)) for seed in {id(s): s for s in seeds}.values()]
        with self._transaction() as db:
            db.executemany("INSERT OR REPLACE INTO seeds VALUES (?, ?)", rows)

    def seeds(self, digests: Iterable[str]) -> dict[str, Seed]:
        """Those seeds as they were audited, by digest. Release 0.1.0 kept none."""
        query = "SELECT digest, seed FROM seeds WHERE digest IN (SELECT value FROM json_each(?))"
        found = {}
        for digest, text in self._query(query, [json.dumps(list(digests))]):
            with suppress(ValueError):  # taking a key out may have spoilt a name in it
                found[digest] = Seed.model_validate_json(text)
        return found

    def inputs(self, code: str) -> dict[int, dict[str, set[str]]]:
        """Each numbered set of inputs that this code was seen to read, with their digests.

        Two runs at once may have seen one input in two states. Such a set matches no more.
        """
        found: dict[int, dict[str, set[str]]] = {}
        query = "SELECT number, name, digest FROM inputs WHERE code = ? ORDER BY number"
        for number, name, digest in self._query(query, [code]):
            found.setdefault(number, {}).setdefault(name, set()).add(digest)
        return found

    def add_inputs(self, code: str, number: int, digests: Mapping[str, str]) -> None:
        rows = [(code, number, encodable(name), digest) for name, digest in digests.items()]
        with self._transaction() as db:
            db.executemany("INSERT OR IGNORE INTO inputs VALUES (?, ?, ?, ?)", rows)

    def add_scaffold(self, snapshot: Snapshot) -> None:
        """Keep a copy without keys, under the original's digest. It is for reports, not audits."""
        files = {
            name: redact(data.decode(errors="surrogateescape")).encode(errors="surrogateescape")
            for name, data in snapshot.files.items()
        }
        text = snapshot.model_copy(update={"files": files}).model_dump_json()
        row = snapshot.digest, zlib.compress(text.encode())
        with self._transaction() as db:
            db.execute("REPLACE INTO scaffolds VALUES (?, ?)", row)

    def scaffold(self, digest: str) -> Snapshot | None:
        for (packed,) in self._query("SELECT snapshot FROM scaffolds WHERE digest = ?", [digest]):
            return Snapshot.model_validate_json(zlib.decompress(packed))
        return None

    def add_call(self, key: str, text: str) -> None:
        with self._transaction() as db:
            db.execute("INSERT OR IGNORE INTO calls VALUES (?, ?, ?)", (key, text, time.time()))

    def call(self, key: str) -> str | None:
        rows = self._query("SELECT text FROM calls WHERE key = ?", [key])
        return next((text for (text,) in rows), None)

    def prune(self, before: float) -> int:
        """Drop cached calls and scored audits' transcripts before a Unix time; count the latter."""
        with self._transaction() as db:
            db.execute("DELETE FROM calls WHERE created < ?", [before])
            count = db.execute(
                "UPDATE results SET transcript = NULL WHERE transcript IS NOT NULL "
                "AND id IN (SELECT id FROM audits WHERE created < ? AND scores IS NOT NULL)",
                [before],
            ).rowcount
        self._query("VACUUM")
        return count

    def _prepare(self) -> None:
        # Two first runs at once would both create the tables, and switching to WAL does not wait.
        with self._translated(), exclusive(self.path.with_suffix(".lock")):
            [(version,)] = self._query("PRAGMA user_version")
            if version > VERSION:
                raise GeodeError(
                    f"{self.path} has format {version}, from a newer pytest-geode; this one reads "
                    f"format {VERSION}. Upgrade pytest-geode."
                )
            if not version:
                self._query("PRAGMA journal_mode = WAL")
            for number, script in enumerate(_MIGRATIONS[version:], version + 1):
                self._db.executescript(f"BEGIN; {script} PRAGMA user_version = {number}; COMMIT;")

    def _runs(self, clause: str, value: object) -> list[Run]:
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
        except (sqlite3.DatabaseError, zlib.error, ValueError, OSError) as error:
            name = getattr(error, "sqlite_errorname", "")
            if isinstance(error, OSError) or name.startswith(_UNAVAILABLE):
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
