"""A campaign's cycles. The next step follows from the ledger alone, so any start is a resume."""

import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from pytest_geode._commands.campaign.drafts import TRIES, Drafter, defect
from pytest_geode._commands.campaign.evals import (
    Evals,
    JobResult,
    Pool,
    Pools,
    UnfinishedError,
    sample_of,
    write_junit,
)
from pytest_geode._commands.campaign.finals import compare_finalists, drift, final_k, finalists
from pytest_geode._commands.campaign.folder import CampaignFolder
from pytest_geode._commands.campaign.ledger import Campaign
from pytest_geode._commands.campaign.ledger_events import (
    Aimed,
    ArmName,
    Concluded,
    Cycled,
    Drift,
    Proposed,
    Retested,
    Spending,
    Step,
    Stopped,
)
from pytest_geode._commands.campaign.searching import Searcher, SearchPlan
from pytest_geode._commands.campaign.target_choice import (
    GEN0,
    HELD_OUT,
    TargetChoice,
    best_dim,
    stage_gate,
)
from pytest_geode._commands.campaign.wording import paragraphs
from pytest_geode._project.diffs import diff, rebase
from pytest_geode._project.snapshot import Snapshot
from pytest_geode._run.job import Contest, GateChanges, Job, Measurement
from pytest_geode._stats.dims import Dims
from pytest_geode._stats.verdict import Verdict
from pytest_geode.errors import StopError, StopReason

_REPLICATES_PER_STEP = 10_000


def heads(seed: int, cycle: int) -> bool:
    """The random arm's coin."""
    return random.Random(f"coin {seed} {cycle}").random() < 0.5


class Loop:
    """With a `plan`, the gate arm spends each cycle on a part of one search."""

    def __init__(
        self,
        folder: CampaignFolder,
        evals: Evals,
        drafter: Drafter | None,
        pools: Pools,
        dims: Dims,
        plan: SearchPlan | None = None,
    ) -> None:
        self._folder, self._evals, self._drafter = folder, evals, drafter
        self._campaign, self._options = folder.campaign, folder.campaign.start.options
        self._pools, self._dims, self._plan = pools, dims, plan
        self._control_seeds = plan.sample(pools.working) if plan else None
        self._searcher: Searcher | None = None
        self._asked: Counter[int] = Counter()
        self._under_way = ""

    def run(self) -> Campaign:
        """Go on until the conclusion, or until a `Stopped` entry says why not."""
        try:
            aim = self._campaign.aim or self._measure_gen0()
            if self._plan and self._drafter:
                self._searcher = Searcher(
                    self._folder, self._drafter, self._pools, self._dims, self._plan
                )
            while not self._campaign.conclusion:
                self._step(aim)
        except StopError as stop:
            if self._searcher:
                self._searcher.give_up_on_silent_proposals()
            self._folder.write(
                Stopped(
                    reason=str(stop),
                    cause=stop.reason,
                    interrupted=stop.reason is StopReason.INTERRUPTED,
                    step=self._under_way,
                    unfinished=stop.spent if isinstance(stop, UnfinishedError) else Spending(),
                )
            )
        return self._campaign

    def _step(self, aim: Aimed) -> None:
        trial, cycles_left = self._campaign.pending, self._campaign.cycles < self._options.cycles
        if self._searcher and self._searcher.search.finished:
            self._conclude(aim)
        elif self._searcher and not cycles_left:
            self._searcher.replay(self._evals)
        elif self._searcher:
            # The coin meets the latest proposal, so that the controls can run beside the search.
            audited = (t.proposal for t in reversed(self._campaign.trials) if t.fate != "dropped")
            latest = next((p for p in audited if p.cycle <= self._campaign.cycles), None)
            self._cycle(aim, latest)
        elif trial and trial.verdict is not None:
            self._confirm(aim, trial.proposal)
        elif trial:
            self._cycle(aim, trial.proposal)
        elif not cycles_left:
            self._conclude(aim)
        elif not self._draw():
            self._cycle(aim, None)

    def _measure_gen0(self) -> Aimed:
        gen0, working, held_out = (
            self._campaign.start.gen0,
            self._pools.working,
            self._pools.held_out,
        )
        own = self._measurement(GEN0, gen0, self._options.k, GEN0)
        wanted = [working.holding(own.model_copy(update={"arm": "champion"}), self._control_seeds)]
        if held_out.seeds:
            # One run shows that the pool can confirm a winner, before any is paid for.
            some = self._plan.sample(held_out) if self._plan else None
            wanted.append(held_out.holding(self._measurement(HELD_OUT, gen0, 1, GEN0), some))
        measured = self._run("gen-0", 0, None, wanted)
        aim = TargetChoice(self._options, self._pools, self._dims).aim(gen0, measured)
        aim = aim.model_copy(update={"width": self._plan.width if self._plan else 1})
        self._folder.write(aim)
        return aim

    def _draw(self) -> bool:
        """Record one proposal, fit or not. False if this cycle can have none."""
        campaign, lead, cycle = self._campaign, self._options.lead, self._campaign.cycles + 1
        if not (self._drafter and lead):
            return False
        tried = sum(trial.proposal.cycle == cycle for trial in campaign.trials)
        last_fates = {trial.fate for trial in campaign.trials if trial.proposal.cycle == cycle - 1}
        if self._drafter.is_free:
            tried = 0
        elif last_fates == {"dropped"} and self._asked[cycle] >= TRIES:
            raise StopError(
                StopReason.FATAL,
                "The proposer made no usable proposal in two cycles running. The last was "
                f"dropped because {campaign.trials[-1].reason}. Run again to continue.",
            )
        elif last_fates != {"dropped"} and tried >= TRIES:
            return False
        self._asked[cycle] += 1
        label = f"{cycle:02}" + (f".{tried + 1}" if tried else "")
        champion = campaign.arms[lead].champion
        return bool(self._drafter.draw(champion, label, allow_repeat=tried + 1 >= TRIES))

    def _cycle(self, aim: Aimed, proposal: Proposed | None) -> None:
        cycle, arms, dim = self._campaign.cycles + 1, self._options.arms, aim.target.name
        title, name = f"cycle {cycle}", proposal.name if proposal else None
        steps = {arm: Step(cycle=cycle, proposal=None if arm == "never" else name) for arm in arms}
        held = {arm: self._campaign.arms[arm].champion for arm in arms if arm != "gate"}
        if proposal and "random" in arms and (taken := self._by_coin(proposal, cycle)):
            changes = diff(self._folder.scaffolds.get(held["random"]), taken)
            steps["random"] = Step(cycle=cycle, proposal=name, accepted=True, diff=changes)
            held["random"] = self._folder.scaffolds.put(taken)
        gated = proposal if "gate" in arms and not self._searcher else None
        contest = self._contest(aim, gated, title, self._pools.working) if gated else None
        controls = [self._control(arm, scaffold, title) for arm, scaffold in held.items()]
        result = self._run(title, 3 * cycle, contest, controls)
        for arm, scaffold in held.items():
            sample = sample_of(result.audits[arm], scaffold, dim)
            steps[arm] = steps[arm].model_copy(update={"sample": sample})
            write_junit(self._folder.junit(cycle, arm), title, {arm: result.audits[arm]}, None)
        if gated and gated.scaffold:
            steps["gate"] = Step(
                cycle=cycle,
                proposal=name,
                sample=sample_of(result.audits["champion"], gated.parent, dim),
                candidate=sample_of(result.audits["candidate"], gated.scaffold, dim),
            )
        entry = Cycled(cycle=cycle, steps=steps, verdict=result.verdict, spent=result.spent)
        own = replace(
            result, audits={n: rows for n, rows in result.audits.items() if n not in held}
        )
        if self._searcher:
            entry = self._searcher.close(entry, own)
        elif "gate" in arms:
            self._write_gate(cycle, title, own, "this cycle had no usable proposal")
        self._folder.write(entry)

    def _by_coin(self, proposal: Proposed, cycle: int) -> Snapshot | None:
        """The random arm's scaffold with that change, if the coin says so and the change fits."""
        if not (proposal.scaffold and heads(self._options.seed, cycle)):
            return None
        get = self._folder.scaffolds.get
        own = get(self._campaign.arms["random"].champion)
        base = self._campaign.start.gen0 if proposal.original else proposal.parent
        taken = rebase(get(base), get(proposal.original or proposal.scaffold), own)
        return None if taken.digest == own.digest or defect(taken, own) else taken

    def _control(self, arm: ArmName, scaffold: str, title: str) -> Measurement:
        wanted = self._measurement(arm, scaffold, self._options.control_k, title)
        wanted = wanted.model_copy(update={"arm": "champion" if arm == "never" else "candidate"})
        return self._pools.working.holding(wanted, self._control_seeds)

    def _measurement(self, name: str, scaffold: str, k: int, step: str) -> Measurement:
        return Measurement(
            name=name,
            k=k,
            scaffold=str(self._folder.scaffolds.path(scaffold)),
            salt=self._campaign.salt(step),
            expendable=name == "random" and scaffold != self._campaign.start.gen0,
        )

    def _contest(self, aim: Aimed, proposal: Proposed, step: str, pool: Pool) -> Contest:
        gate = stage_gate(self._options, aim.target.name, aim.effect, aim.alpha)
        path = self._folder.scaffolds.path
        changes = GateChanges(
            kind=gate.kind,
            target=gate.target,
            effect=aim.effect,
            alpha=gate.alpha,
            power=gate.power,
            margin=gate.margin,
            max_audits=gate.budget(len(pool.seeds), self._dims, scored=aim.dims),
        )
        contest = Contest(
            champion=str(path(proposal.parent)),
            scaffolds=(str(path(proposal.scaffold or "")),),
            gate=changes,
            salt=self._campaign.salt(step),
        )
        return pool.holding(contest)

    def _confirm(self, aim: Aimed, winner: Proposed) -> None:
        title = f"cycle {winner.cycle} confirmation"
        contest = self._contest(aim, winner, title, self._pools.proving)
        afresh = contest.model_copy(update={"history": False})
        result = self._run(title, 3 * winner.cycle + 1, afresh, [])
        assert result.verdict is not None
        self._write_gate(winner.cycle, title, result)
        self._folder.write(
            Retested(
                cycle=winner.cycle,
                verdict=result.verdict,
                outcome="promoted" if result.verdict.accepted else "reverted",
                spent=result.spent,
            )
        )

    def _write_gate(self, cycle: int, title: str, result: JobResult, skipped: str = "") -> None:
        gate: Verdict | str = skipped if result.verdict is None else result.verdict
        write_junit(self._folder.junit(cycle, "gate"), title, result.audits, gate)

    def _conclude(self, aim: Aimed) -> None:
        campaign, scaffolds = self._campaign, finalists(self._campaign)
        k, finals, spent = 0, [], Spending()
        if len(scaffolds) > 1 and not self._searcher:
            k, step = final_k(campaign, aim), f"final {campaign.cycles}"
            wanted = [
                self._pools.proving.holding(self._measurement(name, scaffold, k, step))
                for name, scaffold in scaffolds.items()
            ]
            result = self._run("final", 3 * campaign.cycles + 2, None, wanted)
            audits = {scaffold: result.scores(name) for name, scaffold in scaffolds.items()}
            finals, spent = compare_finalists(campaign, aim, audits, self._dims), result.spent
        end = Concluded(
            finals=tuple(finals),
            k=k,
            drift=self._drift(aim),
            next_dim=best_dim(aim.dims, besides=aim.target.name),
            proofs=self._searcher.proofs() if self._searcher else (),
            spent=spent,
        )
        self._folder.write(end.model_copy(update={"words": paragraphs(campaign, aim, end)}))

    def _drift(self, aim: Aimed) -> Drift | None:
        if not (never := self._campaign.arms.get("never")):
            return None
        samples = [(step.cycle, step.sample) for step in never.steps if step.sample]
        return drift(samples if never.borrowed_from else [(0, aim.sample), *samples])

    def _run(
        self, title: str, step: int, contest: Contest | None, measurements: Sequence[Measurement]
    ) -> JobResult:
        """No two steps share a replicate's number, so no agent seeded by it replays a win."""
        self._under_way = f"{title}, after {self._campaign.cycles} cycles"
        if not (contest or measurements or self._searcher):
            return JobResult()
        job = Job(
            contest=contest,
            measurements=tuple(measurements),
            replicate_offset=step * _REPLICATES_PER_STEP,
        )
        if self._searcher:
            return self._searcher.run(self._evals, job, self._under_way)
        return self._evals.run(job, self._under_way)
