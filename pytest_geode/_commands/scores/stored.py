"""The project's store as a source of scores."""

import re
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from pytest_geode._commands.scores.formats.rows import Row, ScoringConfig, Table
from pytest_geode._commands.scores.selectors import like, one_scaffold
from pytest_geode._project.project import Project
from pytest_geode._project.records import AuditRow
from pytest_geode._project.runs import PILOT, ArmSpec, Run
from pytest_geode._project.seeds import load_seeds
from pytest_geode._project.snapshot import Snapshot
from pytest_geode._project.store import Store
from pytest_geode._stats.verdict import ARMS
from pytest_geode.errors import GeodeError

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
        rows = {(row.comparison_id, row.arm): row for row in self._current_pool.rows}
        with Store.open(self._project.state) as store:
            arms = [track for run in store.runs() for track in run.arms.values()]
        wanted = (t for t in arms if (t.name == arm if arm else t.arm == "champion"))
        return next(
            (rows[t.comparison_id, t.arm] for t in wanted if (t.comparison_id, t.arm) in rows), None
        )

    @cached_property
    def _current_pool(self) -> Table:
        """Held-out seeds, other pools and earlier wordings of a seed would skew every mean.

        So would the pilots, whose scores chose the seeds.
        """
        project, folder = self._project, self._project.settings.seeds
        with Store.open(project.state) as store:
            seeds = load_seeds(project.root / folder, project.dims, project.settings.dataset)
            pool = {(s.id, digest) for s in seeds for digest in (s.digest, s.text_digest)}
            pilots = {run.arms[PILOT].comparison_id for run in store.runs() if PILOT in run.arms}
            current = (audit for audit in store.scores() if (audit.seed, audit.seed_digest) in pool)
            rows = _rows(store, (audit for audit in current if audit.comparison_id not in pilots))
        notes = (
            [] if rows else [f"The store has no audits of the seeds now in {folder}, pilots aside."]
        )
        return Table(STORE, rows, notes)


def _track(run: Run, name: str | None) -> ArmSpec:
    if name is None and len(run.arms) == 1:
        [name] = run.arms
    if name not in run.arms:
        choices = " or ".join(f"{STORE}@run:{run.id}/{track}" for track in run.arms)
        raise GeodeError(f"say which audits of run {run.id} you mean: {choices or 'it has none'}.")
    return run.arms[name]


def _rows(store: Store, audits: Iterable[AuditRow]) -> list[Row]:
    scoring_configs, unscored = _rulers(store), {}
    rows: list[Row] = []
    for audit in audits:
        if audit.scores is None:
            unscored[audit.id] = len(rows)
        rows.append(
            _row(
                audit,
                scoring_configs.setdefault(audit.cache_key, (("ruler", audit.scoring_config),)),
            )
        )
    for id, reason in failure_messages(store, list(unscored)).items():
        rows[unscored[id]] = rows[unscored[id]]._replace(reason=reason)
    return rows


def _row(audit: AuditRow, scoring_config: ScoringConfig) -> Row:
    return Row(
        seed=audit.seed,
        scores=audit.scores,
        run=str(audit.replicate),
        comparison_id=audit.comparison_id,
        arm=audit.arm,
        scaffold=audit.scaffold,
        cache_key=audit.cache_key,
        seed_digest=audit.seed_digest,
        scoring_config=scoring_config,
        seconds=audit.seconds,
        cost=audit.cost,
    )


def failure_messages(store: Store, ids: list[int]) -> dict[int, str]:
    return {a.id: a.result.failure.message for a in store.audits(id=ids) if a.result.failure}


def _rulers(store: Store) -> dict[str, ScoringConfig]:
    """Each subject's ruler by its named parts, where an audit keeps only their hash."""
    return {
        track.cache_key: tuple(sorted(run.scoring_config.items()))
        for run in store.runs()
        for track in run.arms.values()
    }
