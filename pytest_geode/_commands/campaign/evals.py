"""The bench of a real campaign: each job is one pytest run of the user's own evals."""

import re
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from pytest_geode._commands.campaign import junit
from pytest_geode._commands.campaign.bench import WORKING, HaltError, Outcome
from pytest_geode._commands.campaign.folder import CampaignFolder
from pytest_geode._commands.campaign.ledger_events import Spending
from pytest_geode._format import dollars
from pytest_geode._project.project import Project
from pytest_geode._project.records import AuditRow
from pytest_geode._project.runs import Contest, Job, Measurement, Run
from pytest_geode._project.seeds import load_seeds
from pytest_geode._project.store import Store
from pytest_geode._run.job_runner import run_job
from pytest_geode._stats.dims import Dim
from pytest_geode._stats.verdict import ARMS

POOLS = "pools"
_OUTAGE = "The comparison was cut short"
_WORST = 4
_COUNT_EVERY = 10  # seconds

_Wanted = TypeVar("_Wanted", Contest, Measurement)


class Evals:
    """`base` has what every job shares: the campaign's folders, and borrowed arms' setup."""

    def __init__(
        self,
        project: Project,
        book: CampaignFolder,
        pytest_args: Sequence[str],
        progress: Callable[[str], None],
        base: Job,
    ) -> None:
        self._project, self._book, self._campaign = project, book, book.campaign
        self._pytest_args, self._progress, self._base = pytest_args, progress, base
        self._began = time.monotonic()
        self._count_due = self._began + _COUNT_EVERY

    def run(self, job: Job, title: str, cycle: int | None = None) -> Outcome:
        with tempfile.TemporaryDirectory(prefix="geode-") as folder:
            xml = Path(folder, "junit.xml") if job.contest or job.measurements else None
            outcome = self._outcome(self._launch(job, title, xml)) if xml else _NOTHING
            if cycle:
                arms = self._campaign.start.options.arms
                confirming = self._campaign.cycles == cycle
                junit.split(
                    xml, self._book.out / "junit", cycle, title, ["gate"] if confirming else arms
                )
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

    def _launch(self, job: Job, title: str, xml: Path) -> Run:
        aim = self._campaign.aim
        placed = Job(
            contest=job.contest and self._placed(job.contest),
            measurements=tuple(map(self._placed, job.measurements)),
            max_cost=job.max_cost,
            max_minutes=self._minutes_left(),
            dearest=self._campaign.settled.dearest,
            setup=aim.setup if aim else self._base.setup,
            own=self._base.own,
            replicate_offset=job.replicate_offset,
        )
        log = self._book.out / "logs" / f"{title.replace(' ', '-')}.log"
        log.parent.mkdir(exist_ok=True)
        log.unlink(missing_ok=True)  # the pytest of a killed campaign may still be writing to it
        return run_job(
            self._project,
            placed,
            [*self._pytest_args, f"--junitxml={xml}"],
            progress=lambda line: self._relay(title, line),
            log=log,
        )

    def _placed(self, wanted: _Wanted) -> _Wanted:
        """With paths in place of the digests and the pool's name."""
        digests = wanted.model_dump(include={"champion", "scaffold"})
        paths = {key: str(self._book.shelf.path(digest)) for key, digest in digests.items()}
        pool = self._book.out / POOLS / str(wanted.seeds)
        return wanted.model_copy(update=paths | {"seeds": str(pool)})

    def _relay(self, title: str, line: str) -> None:
        """Pass on a count of audits now and then, and whatever explains a wait or a cost."""
        counting = re.match(r"[1-9][\d,]* audit", line) and time.monotonic() >= self._count_due
        if counting:
            self._count_due = time.monotonic() + _COUNT_EVERY
        if counting or line.startswith(("waiting", "a model's price", "downloading", "converting")):
            self._progress(f"{title}: {line}")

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
            raise HaltError(self._why(run, spent), spent, interrupted=run.interrupted)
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

    def _why(self, run: Run, spent: Spending) -> str:
        """pytest knows only its own share of the caps, so its figures would mislead."""
        reason = run.stopped or "The campaign was interrupted. Run again to continue."
        if reason.startswith("The cost cap"):
            cap, charged = self._campaign.start.options.max_cost, self._campaign.settled.charged
            return (
                f"The cost cap of {dollars(cap)} was reached: {dollars(charged + spent.charged)} "
                "is spent, and one more audit might pass it. Raise --max-cost to continue."
            )
        return self._out_of_time() if reason.startswith("The time cap") else reason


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
