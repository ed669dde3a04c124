"""Getting a campaign's audits from the user's own evals, with a JUnit file for each cycle."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from pytest_geode._commands.campaign.ledger import CampaignFolder
from pytest_geode._commands.campaign.ledger_events import Sample, Spending, UnfinishedError
from pytest_geode._commands.campaign.pools import Pools
from pytest_geode._format import plain
from pytest_geode._models.budget import Budget
from pytest_geode._project.files import replacing
from pytest_geode._project.records import AuditRow
from pytest_geode._project.runs import Run
from pytest_geode._report.junit import verdict_facts
from pytest_geode._run.eval_run import EvalRun
from pytest_geode._run.job import AuditSource, Job
from pytest_geode._run.job_runner import JobRunner
from pytest_geode._stats.dims import Dims, Scores
from pytest_geode._stats.verdict import ARMS, AuditKey, Verdict
from pytest_geode.errors import StopReason

_WARM = 4  # a search's latest scaffolds, whose idle processes are kept


@dataclass(frozen=True)
class JobResult:
    """`audits` goes by the job's arm, in order of replicate. `paid` is what each arm cost."""

    audits: dict[str, list[AuditRow]] = field(default_factory=dict)
    verdict: Verdict | None = None
    spent: Spending = field(default_factory=Spending)
    paid: dict[str, float] = field(default_factory=dict)
    setup: str = ""

    def scores(self, arm: str) -> list[tuple[str, Scores | None]]:
        return [(row.seed, row.scores) for row in self.audits.get(arm, ())]


class ResumedBudget(Budget):
    """The runner charges each stored audit that it takes up. Those in `counted` are in `spent`."""

    counted = 0.0

    def charge(self, cost: float) -> None:
        again = min(cost, self.counted)
        self.counted -= again
        super().charge(cost - again)

    def settle(self, most: float, cost: float | None) -> None:
        super().charge(most if cost is None else cost)
        super().settle(most, 0.0)


@dataclass
class Evals:
    """The user's evals, with a campaign's folder, pools, dims and caps.

    `reserve` is the US dollars that one audit holds of the cap.
    """

    runner: JobRunner
    folder: CampaignFolder
    pools: Pools
    dims: Dims
    budget: ResumedBudget
    reserve: float = 0.0
    _warm: list[str] = field(default_factory=list)

    def run(self, job: Job, step: str, source: AuditSource | None = None) -> JobResult:
        """Finish `job` or raise an `UnfinishedError`. Run again, it pays for no audit twice."""
        if earlier := self.folder.campaign.unfinished.get(step):
            self.budget.counted += earlier.unfinished.charged
        run = self.runner.run(
            job, self.budget, source=source, on_audit=self._end_idle if source else None
        )
        result = self._result(run, self.folder.campaign.settled.last_audit if source else 0)
        if run.stop:
            raise UnfinishedError(run.stop, run.stopped or "", step, result.spent)
        undecided = result.verdict is not None and result.verdict.outcome == "inconclusive"
        first_time = not (earlier and earlier.cause is StopReason.OUTAGE)
        if undecided and (cause := _outage(result.audits, first_time=first_time)):
            message = f"The comparison was cut short: {cause}\nRun again to continue."
            raise UnfinishedError(StopReason.OUTAGE, message, step, result.spent)
        return result

    def _end_idle(self, run: EvalRun, key: AuditKey, *_: object) -> None:
        """With marked tests each scaffold has a process of its own, and a search makes many."""
        code, pool = run.arms[key.arm].version.code.id, self.runner.pool
        self._warm = [*(each for each in self._warm if each != code), code][-_WARM:]
        pool.keep_only([*self._warm, *(task.code.id for task in pool.tasks())])

    def _result(self, run: Run, counted: int) -> JobResult:
        """A search's jobs share arms, so its audits up to the id `counted` are not new."""
        ids = tuple(sorted({arm.comparison_id for arm in run.arms.values()}))
        stored = {row.id: row for row in self.runner.store.audits(comparison_id=ids)}
        spent = Spending(seconds=run.seconds, runs=(run.id,), comparison_id=ids)
        paid = defaultdict[str, float](float)
        for row in (row for row in stored.values() if row.id > counted):
            cost = sum(used.cost or 0.0 for used in row.result.usage.values())
            spent += Spending(audits=1, usage=row.result.usage, dearest=cost, last_audit=row.id)
            paid[row.comparison_id] += cost
        return JobResult(
            audits={
                name: sorted((stored[id] for id in arm.audits), key=lambda row: row.replicate)
                for name, arm in run.arms.items()
            },
            verdict=next(iter(run.verdicts.values()), None),
            spent=spent + Spending(charged=sum(paid.values()) if counted else run.charged),
            paid={name: paid[arm.comparison_id] for name, arm in run.arms.items()},
            setup=run.setup,
        )


def sample_of(rows: Iterable[AuditRow], scaffold: str, dim: str) -> Sample:
    scores = defaultdict[str, tuple[float | None, ...]](tuple)
    for row in rows:
        scores[row.seed] += ((row.scores or {}).get(dim),)
    return Sample(scaffold=scaffold, scores=scores)


def write_junit(
    path: Path, title: str, audits: Mapping[str, Sequence[AuditRow]], gate: Verdict | str | None
) -> None:
    """Add a suite to the file, in place of one with that title. `gate` as text skips that test."""
    suite = Element("testsuite", name=title)
    if isinstance(gate, Verdict):
        properties = SubElement(suite, "properties")
        for name, value in verdict_facts(gate).items():
            SubElement(properties, "property", name=plain(f"geode.{name}"), value=str(value))
    for arm, row in ((arm, row) for arm, rows in audits.items() for row in rows):
        case = _case(suite, f"audit[{row.seed}-r{row.replicate}-{arm}]", row.seconds or 0)
        if row.result.failure:
            SubElement(case, "error", message=plain(row.result.failure.message))
        lines = (f"{name}: {score:g}\n" for name, score in (row.scores or {}).items())
        SubElement(case, "system-out").text = plain("".join(lines))
    if isinstance(gate, str):
        SubElement(_case(suite, "gate", 0), "skipped", message=gate)
    elif gate is not None:
        case = _case(suite, "gate", 0)
        if not gate.accepted:
            SubElement(case, "failure", message=plain(repr(gate)))
    tags = {"tests": "testcase", "errors": "error", "failures": "failure", "skipped": "skipped"}
    suite.attrib |= {name: str(len(list(suite.iter(tag)))) for name, tag in tags.items()}
    suite.set("time", f"{sum(float(case.get('time', 0)) for case in suite):.3f}")
    earlier = list(ElementTree.parse(path).getroot()) if path.exists() else []
    root = Element("testsuites", name="pytest-geode campaign")
    root.extend([*(other for other in earlier if other.get("name") != title), suite])
    with replacing(path) as file:
        file.write(ElementTree.tostring(root, encoding="utf-8", xml_declaration=True).decode())


def _case(suite: Element, name: str, seconds: float) -> Element:
    return SubElement(
        suite, "testcase", classname="campaign", name=plain(name), time=f"{seconds:.3f}"
    )


def _outage(audits: dict[str, list[AuditRow]], *, first_time: bool) -> str | None:
    """Why an inconclusive comparison has not used up its proposal, if a provider cut it short.

    What looks like an outage in the candidate's arm alone may be its own doing, so counts once.
    """
    failures = {arm: [row.result.failure for row in audits[arm]] for arm in ARMS}
    causes = failures["champion"]
    if not (causes and all(causes)):
        suspects = causes + failures["candidate"] * first_time
        causes = [failure for failure in suspects if failure and failure.kind == "outage"]
    return next((failure.message for failure in causes if failure), None)
