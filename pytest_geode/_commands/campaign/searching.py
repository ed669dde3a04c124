"""A campaign's search: its share of the budget, and its replay from the ledger and the store."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from pytest_geode._commands.campaign.drafts import TRIES, Drafter
from pytest_geode._commands.campaign.evals import (
    Evals,
    JobResult,
    Pool,
    Pools,
    UnfinishedError,
    sample_of,
    write_junit,
)
from pytest_geode._commands.campaign.folder import CampaignFolder
from pytest_geode._commands.campaign.ledger_events import (
    Cycled,
    Entered,
    Options,
    Proof,
    Step,
    Stepped,
    Unscored,
)
from pytest_geode._models.budget import Budget
from pytest_geode._project.diffs import rebase
from pytest_geode._project.records import digest
from pytest_geode._run.job import Job, Measurement
from pytest_geode._stats.dims import Dims, Scores
from pytest_geode._stats.gate import Gate
from pytest_geode._stats.search import Search
from pytest_geode._stats.settings import Margin
from pytest_geode._stats.verdict import AuditKey
from pytest_geode.errors import StopError, StopReason

_CONTROL_SHARE = 0.1
_SAMPLE = 10  # seeds for gen-0 and the control arms, if the budget allows
_DEARER = 1.15  # than the mean so far, what the audits to come may cost


def search_cycles(options: Options) -> int:
    """As many cycles, from 2 to 10, as the control arms' share pays for."""
    return min(max(_control_audits(options) // _SAMPLE, 2), 10)


def _control_audits(options: Options) -> int:
    """The seeds that each control arm can run, over all cycles."""
    arms = max(len(options.arms) - 1, 1)
    return int(_CONTROL_SHARE * (options.budget or 0)) // (arms * options.control_k)


@dataclass(frozen=True)
class SearchPlan:
    """`money` is the campaign's caps, and `reserve` the US dollars that one audit holds of them.

    `margin` is that of the evals' own gate, and `concurrency` the audits that can run at once.
    """

    options: Options
    money: Budget
    margin: Margin = None
    concurrency: int = 1
    reserve: float = 0.0

    @property
    def width(self) -> int:
        """Some audits wait beyond those that run, but a small search cannot steer many at once."""
        return max(min(self.concurrency * 3 // 2, (self.options.budget or 0) // 25), 1)

    def sample(self, pool: Pool) -> list[str]:
        size = max(_control_audits(self.options) // self.options.cycles, 1)
        return sorted(pool.ids, key=lambda seed: digest("sample", seed))[:size]


class Searcher:
    """The source of a search's audits, for one cycle at a time.

    A search is a function of its proposals and scores. The ledger has the former and the store the
    latter, so a resume starts it again and pays nothing until it is where it was.
    """

    def __init__(
        self, folder: CampaignFolder, drafter: Drafter, pools: Pools, dims: Dims, plan: SearchPlan
    ) -> None:
        self._folder, self._drafter, self._pools, self._plan = folder, drafter, pools, plan
        campaign, options = folder.campaign, plan.options
        self._campaign, aim = campaign, campaign.aim
        assert aim
        assert options.budget
        controls = (len(options.arms) - 1) * options.control_k * options.cycles
        self._budget = (
            options.budget - aim.spent.audits - controls * len(plan.sample(pools.working))
        )
        self._target, margin = aim.target.name, options.margin or plan.margin
        self.search: Search[str] = Search(
            Gate.improvement(self._target, effect=aim.effect, alpha=aim.alpha, margin=margin),
            pools.working.ids,
            self._propose,
            start=campaign.start.gen0,
            budget=self._budget,
            proposal_cost=self._proposal_cost,
            dims=dims,
            held_out=pools.held_out.ids,
            must_pass=[seed.id for seed in pools.proving.seeds if seed.must_pass],
            undo=self._undo,
            width=aim.width,
        )
        plan.money.charge(-campaign.replayed)
        self._calls = self._told = 0
        self._trials: list[int] = []
        """For each of the search's proposals, its place among the campaign's."""
        self._lost: list[AuditKey] = []
        self._scored: set[str] = set()
        self._stop: StopError | None = None

    @property
    def finished(self) -> bool:
        """Whether this cycle's part is done. A proof is never split between cycles."""
        search, cycle, cycles = self.search, self._campaign.cycles + 1, self._plan.options.cycles
        is_due = cycle < cycles and search.spent >= search.budget * cycle / cycles
        return search.finished or bool(self._stop) or (is_due and search.exploring)

    def wanted(self) -> list[AuditKey]:
        try:
            while not self.finished:
                keys = self.search.wanted()
                if not (known := self._campaign.unscored.intersection(keys)):
                    return keys
                for key in known:
                    self.search.tell(key, None)
        except StopError as stop:  # the audits in flight are still to be stored
            self._stop = stop
        return []

    def ahead(self) -> Iterator[AuditKey]:
        return iter(())

    def tell(self, key: AuditKey, scores: Scores | None) -> None:
        self._told += 1
        self.search.tell(key, scores)
        if scores is None:
            self._lost.append(key)
        else:
            self._scored.add(key.arm)
            self._give_up(self._lost)

    def arm(self, name: str) -> Measurement:
        scaffold, proving = self.search.arms[name]
        path, salt = self._folder.scaffolds.path(scaffold), self._campaign.salt("search")
        pool = self._pools.proving if proving else self._pools.working
        return pool.holding(Measurement(name=name, scaffold=str(path), salt=salt))

    def run(self, evals: Evals, job: Job, step: str) -> JobResult:
        result = evals.run(job, step, self)
        if self._stop:
            raise UnfinishedError(self._stop.reason, str(self._stop), result.spent)
        self._give_up(self._lost)
        self._record_steps()
        return result

    def replay(self, evals: Evals) -> None:
        """Reach the end again, if the last cycle was recorded and the conclusion was not."""
        self.run(evals, Job(), "replay")

    def close(self, entry: Cycled, result: JobResult) -> Cycled:
        """Write the cycle's JUnit file, and add the gate arm's part to its entry."""
        search, path = self.search, self._folder.junit(entry.cycle, "gate")
        steps = {n: rows for n, rows in result.audits.items() if not search.arms[n].proving}
        write_junit(path, f"cycle {entry.cycle}", steps, "its steps are provisional")
        for number, attempt in enumerate(search.attempts, 1):
            rows = {n: r for n, r in result.audits.items() if n.startswith(f"proof-{number}-")}
            if attempt.kind == "proof" and rows:
                write_junit(path, f"proof {number}", rows, attempt.verdict)
        champion = search.explorer.champion
        sample = sample_of(
            result.audits.get(f"scaffold-{champion}", ()), search.scaffolds[champion], self._target
        )
        update = {
            "steps": entry.steps | {"gate": Step(cycle=entry.cycle, sample=sample)},
            "replayed": sum(result.paid.get(name, 0.0) for name in result.audits),
        }
        return entry.model_copy(update=update)

    def proofs(self) -> tuple[Proof, ...]:
        return tuple(
            Proof(
                scaffold=attempt.scaffold,
                steps=tuple(self._trials[number - 1] for number in attempt.steps),
                verdict=attempt.verdict,
            )
            for attempt in self.search.attempts
            if attempt.kind == "proof"
        )

    def give_up_on_silent_proposals(self) -> None:
        """A proposal that breaks the agent looks like an outage, and must not stop each resume."""
        if self.search.exploring:
            self._give_up([key for key in self._lost if key.arm not in self._scored])

    def _give_up(self, keys: list[AuditKey]) -> None:
        """Unscored audits are recorded only once the search goes on, so an outage costs none."""
        if keys:
            self._folder.write(Unscored(keys=tuple(keys)))
            self._lost = [key for key in self._lost if key not in keys]

    @property
    def _proposal_cost(self) -> float:
        return 0 if self._drafter.is_free else self._plan.options.proposal_cost

    def _record_steps(self) -> None:
        steps = tuple(self._trials[number - 1] for number in self.search.explorer.lineage[1:])
        if steps != self._campaign.provisional:
            self._folder.write(Stepped(steps=steps))

    def _propose(self, champion: str) -> str | None:
        campaign = self._campaign
        if self._calls == len(campaign.entered):
            self._give_up(self._lost)
            self._record_steps()
            self._folder.write(self._enter(champion))
        entry = campaign.entered[self._calls]
        self._calls += 1
        self.search.budget = entry.capped or self._budget
        self.search.spent += entry.cost - (0 if entry.trial is None else self._proposal_cost)
        if entry.trial is None:
            return None
        proposal = campaign.trials[entry.trial].proposal
        if proposal.parent != champion:
            raise StopError(
                StopReason.FATAL,
                "The search cannot be replayed, because its audits are no longer in the store. "
                "Restore .geode, or start a campaign with another --out.",
            )
        self._trials.append(entry.trial)
        return proposal.scaffold

    def _enter(self, champion: str) -> Entered:
        """Ask until there is a usable proposal, no more, or no money for one."""
        campaign, drafter, search = self._campaign, self._drafter, self.search
        cost, tries, unaffordable = self._proposal_cost * bool(campaign.pending), 0, False
        while (
            not campaign.pending and cost + self._proposal_cost < (search.budget - search.spent) / 2
        ):
            if tries == 2 * TRIES and not drafter.is_free:
                if not self._trials:
                    raise StopError(
                        StopReason.FATAL,
                        f"The proposer made no usable proposal in {tries} tries. The last was "
                        f"dropped because {campaign.trials[-1].reason}. Run again to continue.",
                    )
                break
            try:
                if not drafter.draw(champion, f"{len(campaign.trials) + 1:03}"):
                    break
            except StopError as stop:
                if stop.reason is not StopReason.COST_CAP or not self._trials:
                    raise
                unaffordable = True
                break
            cost, tries = cost + self._proposal_cost, tries + 1
        most = search.spent + cost + self._affordable()
        return Entered(
            trial=len(campaign.trials) - 1 if campaign.pending else None,
            cost=cost,
            capped=max(min(most, self._budget), 1) if unaffordable or most < self._budget else None,
        )

    def _affordable(self) -> float:
        """The audits that the rest of the cost cap should pay for, the control arms' aside."""
        campaign, plan = self._campaign, self._plan
        assert campaign.aim
        proposing = sum(trial.proposal.spent.charged for trial in campaign.trials)
        controls = sum(
            len(row)
            for name, arm in campaign.arms.items()
            for step in arm.steps
            for row in (step.sample.scores.values() if step.sample and name != "gate" else ())
        )
        audits = campaign.aim.spent.audits + controls + self._told
        each = _DEARER * (plan.money.spent - proposing) / audits
        left = plan.money.cap - plan.money.spent - max(plan.reserve, campaign.settled.dearest)
        return max(left, 0) / each * (1 - _CONTROL_SHARE) if each > 1e-12 else math.inf

    def _undo(self, scaffold: str, before: str, after: str) -> str | None:
        copies = self._folder.scaffolds
        without = rebase(copies.get(after), copies.get(before), copies.get(scaffold))
        return None if without.digest == scaffold or not without.files else copies.put(without)
