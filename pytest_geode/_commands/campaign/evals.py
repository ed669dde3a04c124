"""The bench of a real campaign: each job runs the user's own evals."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from pytest_geode._commands.campaign import junit
from pytest_geode._commands.campaign.bench import WORKING, HaltError, Outcome
from pytest_geode._commands.campaign.folder import CampaignFolder
from pytest_geode._commands.campaign.ledger_events import Aimed, Spending
from pytest_geode._models.budget import Budget
from pytest_geode._project.project import Project
from pytest_geode._project.records import AuditRow
from pytest_geode._project.runs import Run
from pytest_geode._project.seeds import load_seeds
from pytest_geode._project.store import Store
from pytest_geode._run.job import Contest, Job, Measurement
from pytest_geode._run.job_runner import JobRunner
from pytest_geode._stats.dims import Dim
from pytest_geode._stats.verdict import ARMS
from pytest_geode.errors import GeodeError, StopReason

POOLS = "pools"
_OUTAGE = "The comparison was cut short"
_WORST = 4

_Wanted = TypeVar("_Wanted", Contest, Measurement)


class Evals:
    """`outputs` are the campaign's own folders. `lent` is the aim of borrowed control arms."""

    def __init__(
        self,
        project: Project,
        book: CampaignFolder,
        pytest_args: Sequence[str],
        progress: Callable[[str], None],
        outputs: Sequence[Path],
        lent: Aimed | None,
    ) -> None:
        self._project, self._book, self._campaign = project, book, book.campaign
        self._pytest_args, self._progress, self._outputs = pytest_args, progress, outputs
        self._lent, self._began = lent, time.monotonic()
        self.running = ExitStack()

    @cached_property
    def _runner(self) -> JobRunner:
        runner = self.running.enter_context(
            JobRunner.for_command(
                self._project,
                self._pytest_args,
                progress=self._progress,
                outputs=self._outputs,
                pool=str(self._book.out / POOLS / WORKING),
            )
        )
        aim = self._campaign.aim or self._lent
        if aim and not runner.continues(aim.setup):
            raise GeodeError(
                "the agent's code, the audit test, the models or a variable listed in `env` have "
                "changed since the earlier audits, so new ones could not be compared with them. "
                "Put the change back, or start afresh with another --out."
            )
        return runner

    def run(self, job: Job, title: str, cycle: int | None = None) -> Outcome:
        run = self._launch(job) if job.contest or job.measurements else None
        outcome = self._outcome(run) if run else _NOTHING
        if cycle:
            arms = ["gate"] if self._campaign.cycles == cycle else self._campaign.start.options.arms
            junit.write(run, outcome, self._book.out / "junit", cycle, title, arms)
        return outcome

    def worst(self, scaffold: str, dim: Dim) -> list[AuditRow]:
        """That scaffold's worst audits in this campaign, each of another working seed."""
        seeds = load_seeds(self._book.out / POOLS / WORKING, self._project.dims)
        with Store.open(self._project.state, create=True) as store:
            rows = store.scores(
                comparison_id=self._campaign.settled.comparison_id,
                scaffold=scaffold,
                seed_digest=[seed.digest for seed in seeds],
            )
            scored = [
                (dim.headroom(row.scores[dim.name]), row)
                for row in rows
                if row.scores and dim.name in row.scores
            ]
            by_seed = {row.seed: (bad, row.id) for bad, row in sorted(scored, key=lambda x: x[0])}
            chosen = sorted(by_seed.values(), reverse=True)[:_WORST]
            return list(store.audits(transcripts=True, id=[id for bad, id in chosen if bad]))

    def _launch(self, job: Job) -> Run:
        placed = job.model_copy(
            update={
                "contest": job.contest and self._placed(job.contest),
                "measurements": tuple(map(self._placed, job.measurements)),
            }
        )
        cap, spent = self._campaign.start.options.max_cost, self._campaign.settled.charged
        self._runner.dearest = max(self._runner.dearest or 0.0, self._campaign.settled.dearest)
        return self._runner.run(
            placed, Budget(cap or self._project.settings.max_cost, self._minutes_left(), spent)
        )

    def _placed(self, wanted: _Wanted) -> _Wanted:
        """With paths in place of the digests and the pool's name."""
        path = self._book.shelf.path
        digests = wanted.model_dump(include={"champion", "scaffold"})
        paths: dict[str, object] = {key: str(path(digest)) for key, digest in digests.items()}
        if isinstance(wanted, Contest):
            paths["scaffolds"] = tuple(str(path(digest)) for digest in wanted.scaffolds)
        pool = self._book.out / POOLS / str(wanted.seeds)
        return wanted.model_copy(update=paths | {"seeds": str(pool)})

    def _minutes_left(self) -> float | None:
        if (cap := self._campaign.start.options.max_minutes) is None:
            return None
        if (left := cap - (time.monotonic() - self._began) / 60) <= 0:
            raise HaltError(self._out_of_time())
        return left

    def _out_of_time(self) -> str:
        cap = self._campaign.start.options.max_minutes
        return f"The time cap of {cap:g} minutes was reached. Run again to continue."

    def _outcome(self, run: Run) -> Outcome:
        comparison_id = tuple(sorted({track.comparison_id for track in run.arms.values()}))
        with Store.open(self._project.state) as store:
            stored = {audit.id: audit for audit in store.audits(comparison_id=comparison_id)}
        used = {
            name: sorted((stored[id] for id in track.audits), key=lambda audit: audit.replicate)
            for name, track in run.arms.items()
        }
        spent = _spending(run, list(stored.values()), comparison_id)
        verdict = next(iter(run.verdicts.values()), None)
        if run.stopped or run.interrupted:
            raise HaltError(self._why(run), spent, interrupted=run.interrupted)
        undecided = verdict is not None and verdict.outcome == "inconclusive"
        earlier = self._campaign.unfinished.get(comparison_id)
        first_time = not (earlier and earlier.reason.startswith(_OUTAGE))
        if undecided and (cause := _outage(used, first_time=first_time)):
            raise HaltError(f"{_OUTAGE}: {cause}\nRun again to continue.", spent)
        failures = (audit.result.failure for audits in used.values() for audit in audits)
        return Outcome(
            audits={name: [(a.seed, a.result.scores) for a in some] for name, some in used.items()},
            verdict=verdict,
            spent=spent,
            setup=run.setup,
            failures=tuple(dict.fromkeys(failure.message for failure in failures if failure)),
        )

    def _why(self, run: Run) -> str:
        """The time cap is for the whole command, of which the job knows only its share."""
        return self._out_of_time() if run.stop is StopReason.TIME_CAP else run.stopped or ""


_NOTHING = Outcome({}, None, Spending(), "")


def _spending(run: Run, audits: list[AuditRow], comparison_id: tuple[str, ...]) -> Spending:
    """What the job has cost, in this run and in any that was cut short."""
    each = [
        Spending(
            audits=1,
            usage=audit.result.usage,
            dearest=sum(used.cost or 0.0 for used in audit.result.usage.values()),
        )
        for audit in audits
    ]
    return sum(each, Spending()) + Spending(
        seconds=run.seconds, charged=run.charged, runs=(run.id,), comparison_id=comparison_id
    )


def _outage(used: dict[str, list[AuditRow]], *, first_time: bool) -> str | None:
    """Why an inconclusive comparison has not used up its proposal, if a provider cut it short.

    What looks like an outage in the candidate's arm alone may be its own doing, so counts once.
    """
    failures = {arm: [audit.result.failure for audit in used[arm]] for arm in ARMS}
    causes = failures["champion"]
    if not (causes and all(causes)):
        suspects = causes + failures["candidate"] * first_time
        causes = [failure for failure in suspects if failure and failure.kind == "outage"]
    return next((failure.message for failure in causes if failure), None)
