"""Pilot audits, made by the user's own evals and kept in the store."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from pytest_geode._commands.batch import KEPT
from pytest_geode._commands.pools.context import PoolContext
from pytest_geode._commands.pools.methods import Method, Pilots, race, usable
from pytest_geode._project.records import AuditResult
from pytest_geode._project.runs import PILOT, Run
from pytest_geode._project.seeds import Seed
from pytest_geode._project.store import Store
from pytest_geode._run.job import Job, Measurement
from pytest_geode._stats.dims import Dim
from pytest_geode.errors import GeodeError

_LEAST_OUTAGE = 3


class Piloter:
    """Pilots have a comparison id of their own, in the candidate's arm, so no gate reads them."""

    run: Run

    def __init__(self, context: PoolContext, folder: Path, dim: Dim) -> None:
        self._context, self._folder, self._dim = context, folder, dim
        self._digests: dict[str, str] = {}
        self._counts: dict[str, int] = {}
        self._results: dict[tuple[str, int], AuditResult] = {}

    def race(self, seeds: Sequence[Seed], method: Method, size: int) -> Pilots:
        """Pilot these seeds of the folder. Those that a pytest filter deselects are left out."""
        self._digests |= {seed.id: seed.digest for seed in seeds}
        each = self._context.pilots

        def pilot(counts: Mapping[str, int]) -> Pilots:
            total = each * len(counts)
            self._context.progress(f"next round: to {sum(counts.values())} of {total} pilots")
            return self._pilots(counts)

        made = race([seed.id for seed in seeds], pilot, method=method, size=size, each=each)
        if not any(map(usable, made.values())):
            raise self._nothing_scored()
        return made

    def worst_and_best(self, seed: str, count: int) -> list[AuditResult]:
        """Of a seed's first pilots, with transcripts. If all scored alike, one is returned."""
        with Store.open(self._context.project.state) as store:
            audits = store.audits(
                transcripts=True,
                comparison_id=self.run.arms[PILOT].comparison_id,
                seed=seed,
                seed_digest=self._digests[seed],
                replicate=range(1, count + 1),
            )
            scored = {p: a.result for a in audits if (p := self._points(a.result)) is not None}
        return [scored[points] for points in dict.fromkeys((max(scored), min(scored)))]

    def _pilots(self, counts: Mapping[str, int]) -> Pilots:
        """Every job lists all the pilots so far, so that those lost to an outage are made good."""
        context, pool = self._context, str(self._folder.resolve())
        self._counts |= {seed: max(n, self._counts.get(seed, 0)) for seed, n in counts.items()}
        wanted = Measurement(
            name=PILOT,
            k=max(self._counts.values()),
            fewer=self._counts,
            only=tuple(self._counts),
            scaffold=context.scaffold,
            seeds=pool,
            salt=context.salt,
        )
        runner = context.runner(pool)
        run = runner.run(Job(measurements=(wanted,)), context.budget)
        self._refuse_changes(run)
        self.run, arm = run, run.arms[PILOT]
        self._counts = {seed: n for seed, n in self._counts.items() if seed in arm.seeds}
        self._results = {
            (a.seed, a.replicate): a.result for a in runner.store.audits(id=arm.audits)
        }
        context.count_pilots(self._results.values(), run.paid)
        self._raise_if_stopped()
        return {
            seed: [self._points(self._results[seed, n]) for n in range(1, count + 1)]
            for seed, count in counts.items()
            if seed in self._counts
        }

    def _points(self, result: AuditResult) -> float | None:
        score = (result.scores or {}).get(self._dim.name)
        return None if score is None else self._dim.headroom(score) / self._dim.point

    def _refuse_changes(self, run: Run) -> None:
        arm = run.arms[PILOT]
        changed = [seed for seed, now in arm.seeds.items() if now != self._digests[seed]]
        if self._results and arm.comparison_id != self.run.arms[PILOT].comparison_id:
            changed.append("the scaffold, the settings or the agent's code")
        if changed:
            raise GeodeError(
                f"{changed[0]} changed during the pilots. Undo that to continue, or run the "
                "command again to pilot things as they now are."
            )

    def _raise_if_stopped(self) -> None:
        stopped = self.run.stopped
        if self.run.interrupted:
            self._context.progress(f"Interrupted. {KEPT}")
            raise KeyboardInterrupt
        lost = [
            r.failure for r in self._results.values() if r.failure and r.failure.kind == "outage"
        ]
        if not stopped and len(lost) >= max(_LEAST_OUTAGE, self.run.paid / 2):
            # Going on would drop these seeds for the provider's fault.
            stopped = f"{len(lost)} were lost to an outage: {lost[-1].message}"
        if stopped:
            raise GeodeError(f"the pilots did not finish. {stopped}\n{KEPT}")

    def _nothing_scored(self) -> GeodeError:
        made, name = self._results.values(), self._dim.name
        causes = dict.fromkeys(result.failure.message for result in made if result.failure)
        others = sorted({dim for result in made for dim in result.scores or ()})
        detail = "".join(f"\n  unscored: {cause}" for cause in list(causes)[:3])
        hint = f" They scored {', '.join(others)}." if others and name not in others else ""
        return GeodeError(f"the pilots gave no usable score for {name}.{hint}{detail}")
