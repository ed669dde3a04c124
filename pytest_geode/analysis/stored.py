"""The project's store as a source of scores."""

import re
from dataclasses import replace
from pathlib import Path

from pytest_geode.analysis.selection import one_scaffold
from pytest_geode.errors import GeodeError
from pytest_geode.job import Run, Track
from pytest_geode.project import Project
from pytest_geode.seeds import load_seeds
from pytest_geode.snapshot import Snapshot
from pytest_geode.store import ScoreRow, Store
from pytest_geode.tables.rows import Row, Ruler, Table

STORE = "store"
_RUN = re.compile(r"run:(\d{1,18})(?:/(.+))?")


def read_store(project: Project, selector: str, *, choose: bool) -> Table:
    """One track of a run, for `run:ID/TRACK`; else one scaffold's audits of the current seeds."""
    with Store.open(project.state) as store:
        if run := _RUN.fullmatch(selector):
            track = _track(store.run(int(run[1])), run[2])
            return Table(STORE, _rows(store, list(store.scores(id=track.audits))))
        table = _current_pool(store, project)
    if selector not in ("", "champion", "candidate") and Path(selector).exists():
        digest = Snapshot.read(Path(selector)).digest
        if not any(row.scaffold == digest for row in table.rows):
            raise GeodeError(f"{selector} has no stored audits as it is now. Run it first.")
        selector = digest
    return one_scaffold(table, selector, choose=choose)


def _track(run: Run, name: str | None) -> Track:
    if name is None and len(run.tracks) == 1:
        [name] = run.tracks
    if name not in run.tracks:
        choices = " or ".join(f"{STORE}@run:{run.id}/{track}" for track in run.tracks)
        raise GeodeError(f"say which audits of run {run.id} you mean: {choices or 'it has none'}.")
    return run.tracks[name]


def _current_pool(store: Store, project: Project) -> Table:
    """Held-out seeds, other pools and earlier wordings of a seed would be another ruler."""
    seeds = load_seeds(project.root / project.settings.seeds, project.dims)
    pool = {(seed.id, seed.digest) for seed in seeds}
    audits = [audit for audit in store.scores() if (audit.seed, audit.seed_digest) in pool]
    table = Table(STORE, _rows(store, audits))
    if audits:
        return table
    note = f"The store has no audits of the seeds now in {project.settings.seeds}."
    return replace(table, notes=[note])


def _rows(store: Store, audits: list[ScoreRow]) -> list[Row]:
    reasons = failure_messages(store, [audit.id for audit in audits if audit.scores is None])
    rulers = _rulers(store)
    return [
        Row(
            seed=audit.seed,
            scores=audit.scores,
            reason=reasons.get(audit.id, ""),
            run=str(audit.replicate),
            series=audit.series,
            arm=audit.arm,
            scaffold=audit.scaffold,
            subject=audit.subject,
            seed_digest=audit.seed_digest,
            ruler=rulers.get(audit.subject, (("ruler", audit.ruler),)),
            seconds=audit.seconds,
            cost=audit.cost,
        )
        for audit in audits
    ]


def failure_messages(store: Store, ids: list[int]) -> dict[int, str]:
    return {a.id: a.result.failure.message for a in store.audits(id=ids) if a.result.failure}


def _rulers(store: Store) -> dict[str, Ruler]:
    """Each subject's ruler by its named parts, where an audit keeps only their hash."""
    return {
        track.subject: tuple(sorted(run.ruler.items()))
        for run in store.runs()
        for track in run.tracks.values()
    }
