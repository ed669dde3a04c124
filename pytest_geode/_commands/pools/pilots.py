"""Pilot audits, made by pytest runs of the user's own evals and kept in the store."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from pytest_geode._commands.batch import KEPT
from pytest_geode._commands.pools.context import PoolContext
from pytest_geode._commands.pools.methods import Method, Pilots, race, usable
from pytest_geode._project.records import AuditResult
from pytest_geode._project.runs import PILOT, Job, Measurement, Run
from pytest_geode._project.seeds import Seed
from pytest_geode._project.store import Store
from pytest_geode._run.job_runner import run_job
from pytest_geode._stats.dims import Dim
from pytest_geode.errors import GeodeError

_LEAST_OUTAGE = 3


class Piloter:
    """Pilots have a series of their own, in the candidate's arm, so no gate ever reads them."""

    run: Run

    def __init__(self, bench: PoolContext, folder: Path, dim: Dim) -> None:
        self._bench, self._folder, self._dim = bench, folder, dim
        self._digests: dict[str, str] = {}
        self._counts: dict[str, int] = {}
        self._offered: set[str] = set()
        self._results: dict[tuple[str, int], AuditResult] = {}

    def race(self, seeds: Sequence[Seed], method: Method, size: int) -> Pilots:
        """Pilot these seeds of the folder. Those that a pytest filter deselects are left out."""
        self._digests |= {seed.id: seed.digest for seed in seeds}
        each = self._bench.pilots

        def pilot(counts: Mapping[str, int]) -> Pilots:
            total = each * len(counts)
            self._bench.progress(f"next round: to {sum(counts.values())} of {total} pilots")
            return self._pilots(counts)

        made = race([seed.id for seed in seeds], pilot, method=method, size=size, each=each)
        if not any(map(usable, made.values())):
            raise self._nothing_scored()
        return made

    def telling(self, seed: str, count: int) -> list[AuditResult]:
        """The worst of its first pilots and, if it scored otherwise, the best, with transcripts."""
        with Store.open(self._bench.project.state) as store:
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
        self._counts |= {seed: max(n, self._counts.get(seed, 0)) for seed, n in counts.items()}
        launching = not (self._offered >= counts.keys() and self._all_stored())
        if launching:
            self._launch()
        usages = [list(result.usage.values()) for result in self._made()]
        self._bench.spending.charge_pilots(usages, self.run.charged, self.run.paid * launching)
        self._raise_if_stopped()
        return {
            seed: [self._points(self._results[seed, n]) for n in range(1, count + 1)]
            for seed, count in counts.items()
            if seed in self._counts
        }

    def _points(self, result: AuditResult) -> float | None:
        score = (result.scores or {}).get(self._dim.name)
        return None if score is None else self._dim.headroom(score) / self._dim.point

    def _made(self) -> list[AuditResult]:
        wanted = ((seed, n) for seed, count in self._counts.items() for n in range(1, count + 1))
        return [self._results[key] for key in wanted if key in self._results]

    def _all_stored(self) -> bool:
        """A pilot lost to a provider is tried again by the next launch."""
        made = self._made()
        lost = any(result.failure and result.failure.kind != "audit" for result in made)
        return len(made) == sum(self._counts.values()) and not lost

    def _launch(self) -> None:
        bench = self._bench
        workers = ("-n", str(bench.workers)) if bench.workers > 1 else ()
        arguments = [*workers, *bench.pytest_args]
        run = run_job(bench.project, self._job(), arguments, progress=bench.progress)
        self._refuse_changes(run)
        self.run, track = run, run.arms[PILOT]
        self._offered.update(self._counts)
        self._counts = {seed: n for seed, n in self._counts.items() if seed in track.seeds}
        with Store.open(bench.project.state) as store:
            self._results = {
                (audit.seed, audit.replicate): audit.result
                for audit in store.audits(comparison_id=track.comparison_id, seed=list(track.seeds))
                if audit.seed_digest == track.seeds[audit.seed]
            }

    def _job(self) -> Job:
        """Every job lists all the pilots so far, so that its cap counts them."""
        bench, spending = self._bench, self._bench.spending
        wanted = Measurement(
            name=PILOT,
            k=max(self._counts.values()),
            fewer=self._counts,
            only=tuple(self._counts),
            scaffold=bench.scaffold,
            seeds=str(self._folder.resolve()),
            salt=bench.salt,
        )
        return Job(
            measurements=(wanted,),
            max_cost=spending.cap_for_pilots,
            max_minutes=spending.budget.minutes_left(),
        )

    def _refuse_changes(self, run: Run) -> None:
        track = run.arms[PILOT]
        changed = [seed for seed, now in track.seeds.items() if now != self._digests[seed]]
        if self._offered and track.comparison_id != self.run.arms[PILOT].comparison_id:
            changed.append("the scaffold, the settings or the agent's code")
        if changed:
            raise GeodeError(
                f"{changed[0]} changed during the pilots. Undo that to continue, or run the "
                "command again to pilot things as they now are."
            )

    def _raise_if_stopped(self) -> None:
        stopped = self.run.stopped
        if self.run.interrupted:
            self._bench.progress(f"Interrupted. {KEPT}")
            raise KeyboardInterrupt
        if stopped and stopped.startswith("The cost cap"):
            raise self._bench.spending.budget.refusal("one more pilot could pass it")
        lost = [r.failure for r in self._made() if r.failure and r.failure.kind == "outage"]
        if not stopped and len(lost) >= max(_LEAST_OUTAGE, self.run.paid / 2):
            # Going on would drop these seeds for the provider's fault.
            stopped = f"{len(lost)} were lost to an outage: {lost[-1].message}"
        if stopped:
            raise GeodeError(f"the pilots did not finish. {stopped}\n{KEPT}")

    def _nothing_scored(self) -> GeodeError:
        made, name = self._made(), self._dim.name
        causes = dict.fromkeys(result.failure.message for result in made if result.failure)
        others = sorted({dim for result in made for dim in result.scores or ()})
        detail = "".join(f"\n  unscored: {cause}" for cause in list(causes)[:3])
        hint = f" They scored {', '.join(others)}." if others and name not in others else ""
        return GeodeError(f"the pilots gave no usable score for {name}.{hint}{detail}")
