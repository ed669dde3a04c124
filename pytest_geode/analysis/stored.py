"""The project's store as a source of scores."""

import re
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from pytest_geode.analysis.selection import like, one_scaffold
from pytest_geode.errors import GeodeError
from pytest_geode.job import PILOT, Run, Track
from pytest_geode.project import Project
from pytest_geode.seeds import load_seeds
from pytest_geode.snapshot import Snapshot
from pytest_geode.store import ScoreRow, Store
from pytest_geode.tables.rows import Row, Ruler, Table
from pytest_geode.verdict import ARMS

STORE = "store"
_RUN = re.compile(r"run:(\d{1,18})(?:/(.+))?")


class StoredScores:
    """Selects from the store, which it reads through once at most."""

    def __init__(self, project: Project) -> None:
        self._project = project

    def select(self, selector: str, *, choose: bool) -> Table:
        """A run's track, for `run:ID/TRACK`; else one scaffold's audits of the current seeds."""
        if run := _RUN.fullmatch(selector):
            with Store.open(self._project.state) as store:
                track = _track(store.run(int(run[1])), run[2])
                return Table(STORE, _rows(store, store.scores(id=track.audits)))
        if (selector in ARMS or (choose and not selector)) and (last := self._last_run(selector)):
            return like(last, self._current_pool, selector)
        if selector not in ("", *ARMS) and Path(selector).exists():
            digest = Snapshot.read(Path(selector)).digest
            if not any(row.scaffold == digest for row in self._current_pool.rows):
                raise GeodeError(f"{selector} has no stored audits as it is now. Run it first.")
            selector = digest
        return one_scaffold(self._current_pool, selector, choose=choose)

    def _last_run(self, arm: str) -> Row | None:
        """An audit of that arm of the latest comparison, or with no arm, of any champion.

        The newest audit can be another's, because a run that is repeated adds none.
        """
        rows = {(row.series, row.arm): row for row in self._current_pool.rows}
        with Store.open(self._project.state) as store:
            tracks = [track for run in store.runs() for track in run.tracks.values()]
        wanted = (t for t in tracks if (t.name == arm if arm else t.arm == "champion"))
        return next((rows[t.series, t.arm] for t in wanted if (t.series, t.arm) in rows), None)

    @cached_property
    def _current_pool(self) -> Table:
        """Held-out seeds, other pools and earlier wordings of a seed would skew every mean.

        So would the pilots, whose scores chose the seeds.
        """
        project, folder = self._project, self._project.settings.seeds
        with Store.open(project.state) as store:
            seeds = load_seeds(project.root / folder, project.dims)
            pool = {(seed.id, seed.digest) for seed in seeds}
            pilots = {run.tracks[PILOT].series for run in store.runs() if PILOT in run.tracks}
            current = (audit for audit in store.scores() if (audit.seed, audit.seed_digest) in pool)
            rows = _rows(store, (audit for audit in current if audit.series not in pilots))
        notes = (
            [] if rows else [f"The store has no audits of the seeds now in {folder}, pilots aside."]
        )
        return Table(STORE, rows, notes)


def _track(run: Run, name: str | None) -> Track:
    if name is None and len(run.tracks) == 1:
        [name] = run.tracks
    if name not in run.tracks:
        choices = " or ".join(f"{STORE}@run:{run.id}/{track}" for track in run.tracks)
        raise GeodeError(f"say which audits of run {run.id} you mean: {choices or 'it has none'}.")
    return run.tracks[name]


def _rows(store: Store, audits: Iterable[ScoreRow]) -> list[Row]:
    rulers, unscored = _rulers(store), {}
    rows: list[Row] = []
    for audit in audits:
        if audit.scores is None:
            unscored[audit.id] = len(rows)
        rows.append(_row(audit, rulers.setdefault(audit.subject, (("ruler", audit.ruler),))))
    for id, reason in failure_messages(store, list(unscored)).items():
        rows[unscored[id]] = rows[unscored[id]]._replace(reason=reason)
    return rows


def _row(audit: ScoreRow, ruler: Ruler) -> Row:
    return Row(
        seed=audit.seed,
        scores=audit.scores,
        run=str(audit.replicate),
        series=audit.series,
        arm=audit.arm,
        scaffold=audit.scaffold,
        subject=audit.subject,
        seed_digest=audit.seed_digest,
        ruler=ruler,
        seconds=audit.seconds,
        cost=audit.cost,
    )


def failure_messages(store: Store, ids: list[int]) -> dict[int, str]:
    return {a.id: a.result.failure.message for a in store.audits(id=ids) if a.result.failure}


def _rulers(store: Store) -> dict[str, Ruler]:
    """Each subject's ruler by its named parts, where an audit keeps only their hash."""
    return {
        track.subject: tuple(sorted(run.ruler.items()))
        for run in store.runs()
        for track in run.tracks.values()
    }
