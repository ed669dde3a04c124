"""Pilot audits, made by the user's own evals and kept in the store."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from pytest_geode._commands.batch import KEPT, CommandContext, check_range
from pytest_geode._commands.pools.methods import Method, Pilots, race, usable
from pytest_geode._format import dollars
from pytest_geode._project.records import AuditResult, Record, Usage
from pytest_geode._project.runs import PILOT, Run
from pytest_geode._project.seeds import Seed
from pytest_geode._run.job import Job, Measurement
from pytest_geode._run.job_runner import JobRunner
from pytest_geode._stats.dims import Dim
from pytest_geode.errors import GeodeError, count

MAX_PILOTS = 100
_LEAST_OUTAGE = 3


class PoolBill(Record):
    """All that a result rests on, stored or new. `cost` is in US dollars, or None if unknown."""

    pilots: int = 0
    new_pilots: int = 0
    calls: int = 0
    new_calls: int = 0
    cost: float | None = 0.0

    def text(self) -> str:
        work = (("pilot", self.pilots, self.new_pilots), ("model call", self.calls, self.new_calls))
        parts = [f"{count(total, noun)} ({new} new)" for noun, total, new in work if total]
        line = f"{' and '.join(parts)}; cost {dollars(self.cost)}."
        return line + " The cap covers only models with a known price." * (self.cost is None)


@dataclass
class Piloter:
    """Makes `each` pilots a seed, on average, inside a `running` block.

    Pilots have a comparison id of their own, in the candidate's arm, so no gate reads them.
    """

    context: CommandContext
    folder: Path
    dim: Dim
    each: int
    scaffold: str | None
    salt: str
    pytest_args: Sequence[str]
    run: Run = field(init=False)

    def __post_init__(self) -> None:
        check_range("--pilots", self.each, 1, MAX_PILOTS)
        self._digests: dict[str, str] = {}
        self._counts: dict[str, int] = {}
        self._results: dict[tuple[str, int], AuditResult] = {}
        self._paid, self._stack = 0, ExitStack()

    @contextmanager
    def running(self) -> Iterator[None]:
        with self.context.locked(self.dim.name), self._stack:
            yield

    @property
    def bill(self) -> PoolBill:
        answers = self.context.answers
        calls = sum((answer.usage for answer in answers), Usage())
        pilots = (used for result in self._results.values() for used in result.usage.values())
        return PoolBill(
            pilots=len(self._results),
            new_pilots=self._paid,
            calls=calls.calls,
            new_calls=sum(answer.usage.calls for answer in answers if answer.new),
            cost=sum(pilots, calls).cost,
        )

    @cached_property
    def _runner(self) -> JobRunner:
        """It starts with the first pilot, since `seeds generate` may need none."""
        context, pool = self.context, str(self.folder.resolve())
        args = [f"-n{context.workers}"] * (context.workers > 1) + [*self.pytest_args]
        opening = JobRunner.for_command(context.project, args, progress=context.progress, pool=pool)
        return self._stack.enter_context(opening)

    def race(self, seeds: Sequence[Seed], method: Method, size: int) -> Pilots:
        """Pilot these seeds of the folder. Those that a pytest filter deselects are left out."""
        self._digests |= {seed.id: seed.digest for seed in seeds}

        def pilot(counts: Mapping[str, int]) -> Pilots:
            total = self.each * len(counts)
            self.context.progress(f"next round: to {sum(counts.values())} of {total} pilots")
            return self._pilots(counts)

        made = race([seed.id for seed in seeds], pilot, method=method, size=size, each=self.each)
        if not any(map(usable, made.values())):
            raise self._nothing_scored()
        return made

    def worst_and_best(self, seed: str, count: int) -> list[AuditResult]:
        """Of a seed's first pilots, with transcripts. If all scored alike, one is returned."""
        ids, first = self.run.arms[PILOT].audits, range(1, count + 1)
        audits = self._runner.store.audits(transcripts=True, id=ids, seed=seed, replicate=first)
        scored = {p: a.result for a in audits if (p := self._points(a.result)) is not None}
        return [scored[points] for points in dict.fromkeys((max(scored), min(scored)))]

    def _pilots(self, counts: Mapping[str, int]) -> Pilots:
        """Every job lists all the pilots so far, so that those lost to an outage are made good."""
        self._counts |= {seed: max(n, self._counts.get(seed, 0)) for seed, n in counts.items()}
        wanted = Measurement(
            name=PILOT,
            k=max(self._counts.values()),
            fewer=self._counts,
            only=tuple(self._counts),
            scaffold=self.scaffold,
            seeds=str(self.folder.resolve()),
            salt=self.salt,
        )
        run = self._runner.run(Job(measurements=(wanted,)), self.context.budget)
        self._refuse_changes(run)
        self.run, arm = run, run.arms[PILOT]
        self._counts = {seed: n for seed, n in self._counts.items() if seed in arm.seeds}
        audits = self._runner.store.audits(id=arm.audits)
        self._results = {(audit.seed, audit.replicate): audit.result for audit in audits}
        self._paid += run.paid
        self._raise_if_stopped()
        return {
            seed: [self._points(self._results[seed, n]) for n in range(1, count + 1)]
            for seed, count in counts.items()
            if seed in self._counts
        }

    def _points(self, result: AuditResult) -> float | None:
        score = (result.scores or {}).get(self.dim.name)
        return None if score is None else self.dim.headroom(score) / self.dim.point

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
            self.context.progress(f"Interrupted. {KEPT}")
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
        made, name = self._results.values(), self.dim.name
        causes = dict.fromkeys(result.failure.message for result in made if result.failure)
        others = sorted({dim for result in made for dim in result.scores or ()})
        detail = "".join(f"\n  unscored: {cause}" for cause in list(causes)[:3])
        hint = f" They scored {', '.join(others)}." if others and name not in others else ""
        return GeodeError(f"the pilots gave no usable score for {name}.{hint}{detail}")
