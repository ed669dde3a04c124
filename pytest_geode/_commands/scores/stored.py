"""The project's store as a source of scores."""

import re
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from pytest_geode._commands.scores.table import ScoreTable, one_scaffold, pooled_with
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
        """Held-out seeds, other pools and earlier wordings of a seed would skew every mean.

        So would the pilots, whose scores chose the seeds.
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
