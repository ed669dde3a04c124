"""A campaign's decisions. The next step follows from the ledger alone, so any start is a resume."""

import random
from collections.abc import Sequence
from dataclasses import dataclass

from pytest_geode._commands.campaign.bench import HELD_OUT, WORKING, Bench, HaltError, Outcome
from pytest_geode._commands.campaign.drift import drift
from pytest_geode._commands.campaign.finals import compare_finalists, final_k, finalists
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
from pytest_geode._commands.campaign.proposal_checks import Screen, defect, repeated
from pytest_geode._commands.campaign.proposals import Proposer
from pytest_geode._commands.campaign.target_choice import GEN0, Aiming, best_dim, stage_gate
from pytest_geode._commands.campaign.wording import paragraphs
from pytest_geode._project.diffs import diff, rebase
from pytest_geode._project.seeds import Seed
from pytest_geode._project.snapshot import Snapshot
from pytest_geode._run.job import Contest, GateChanges, Job, Measurement
from pytest_geode._stats.dims import Dims

_DROPPED_DIFF = 20_000  # characters
_REPLICATES_PER_STEP = 10_000


@dataclass(frozen=True)
class Pools:
    working: Sequence[Seed]
    held_out: Sequence[Seed] = ()


def heads(seed: int, cycle: int) -> bool:
    """The random arm's coin."""
    return random.Random(f"coin {seed} {cycle}").random() < 0.5


class Loop:
    def __init__(
        self,
        book: CampaignFolder,
        bench: Bench,
        proposer: Proposer | None,
        pools: Pools,
        dims: Dims,
    ) -> None:
        self._book, self._bench, self._proposer = book, bench, proposer
        self._campaign, self._options = book.campaign, book.campaign.start.options
        self._pools, self._dims = pools, dims
        unquotable = [] if self._options.allow_quotes else [*pools.working, *pools.held_out]
        self._screen = Screen(unquotable, self._options.max_growth)
        self._under_way = ""

    def run(self) -> Campaign:
        """Go on until the conclusion, or until a `Stopped` entry says why not."""
        try:
            aim = self._campaign.aim or self._measure_gen0()
            while not self._campaign.conclusion:
                self._step(aim)
        except HaltError as halt:
            stop = Stopped(
                reason=str(halt),
                interrupted=halt.interrupted,
                step=self._under_way,
                unfinished=halt.unfinished,
            )
            self._book.write(stop)
        return self._campaign

    def _step(self, aim: Aimed) -> None:
        trial = self._campaign.pending
        if trial and trial.verdict is not None:
            self._confirm(aim, trial.proposal)
        elif trial:
            self._cycle(aim, trial.proposal)
        elif self._campaign.cycles >= self._options.cycles:
            self._conclude(aim)
        elif not self._draw():
            self._cycle(aim, None)

    def _measure_gen0(self) -> Aimed:
        gen0, salt = self._campaign.start.gen0, self._salt(GEN0)
        wanted = [
            Measurement(
                name=GEN0,
                k=self._options.k,
                scaffold=gen0,
                seeds=WORKING,
                salt=salt,
                arm="champion",
            )
        ]
        if self._pools.held_out:
            # One run shows that the pool can confirm a winner, before any is paid for.
            wanted.append(Measurement(name=HELD_OUT, k=1, scaffold=gen0, seeds=HELD_OUT, salt=salt))
        measured = self._run("gen-0", 0, None, wanted)
        aim = Aiming(self._options, self._pools.working, self._dims).aim(gen0, measured)
        self._book.write(aim)
        return aim

    def _draw(self) -> bool:
        """Record one proposal, fit or not. False if this cycle can have none."""
        shelf, lead = self._book.shelf, self._options.lead
        if not (self._proposer and lead):
            return False
        champion = shelf.get(self._campaign.arms[lead].champion)
        if (draft := self._proposer.propose(self._book, champion)) is None:
            return False
        scaffold, changes, dropped = None, "", None
        if isinstance(candidate := draft.candidate, Snapshot):
            scaffold, changes = candidate.digest, diff(champion, candidate)
            dropped = self._screen.flaw(candidate, champion)
            if not (dropped or draft.last_resort):
                dropped = repeated(scaffold, self._campaign)
            for snapshot in () if dropped else filter(None, (candidate, draft.original)):
                shelf.put(snapshot)
        proposal = Proposed(
            cycle=self._campaign.cycles + 1,
            name=draft.name,
            summary=draft.summary,
            parent=champion.digest,
            scaffold=scaffold,
            diff=changes[:_DROPPED_DIFF] if dropped else changes,
            dropped=candidate if isinstance(candidate, str) else dropped,
            original=draft.original.digest if draft.original else None,
            spent=draft.spent,
        )
        self._book.write(proposal)
        return True

    def _cycle(self, aim: Aimed, proposal: Proposed | None) -> None:
        cycle, arms, dim = self._campaign.cycles + 1, self._options.arms, aim.target.name
        salt, name = self._salt(f"cycle {cycle}"), proposal.name if proposal else None
        steps = {arm: Step(cycle=cycle, proposal=None if arm == "never" else name) for arm in arms}
        held = {arm: self._campaign.arms[arm].champion for arm in arms if arm != "gate"}
        if proposal and "random" in arms and (taken := self._by_coin(proposal)):
            changes = diff(self._book.shelf.get(held["random"]), taken)
            steps["random"] = Step(cycle=cycle, proposal=name, accepted=True, diff=changes)
            held["random"] = self._book.shelf.put(taken)
        contest = self._contest(aim, proposal, salt) if proposal and "gate" in arms else None
        controls = [self._control(arm, scaffold, salt) for arm, scaffold in held.items()]
        outcome = self._run(f"cycle {cycle}", 3 * cycle, contest, controls, cycle)
        for arm, scaffold in held.items():
            sample = outcome.sample(arm, scaffold, dim)
            steps[arm] = steps[arm].model_copy(update={"sample": sample})
        if contest and contest.champion:
            steps["gate"] = Step(
                cycle=cycle,
                proposal=name,
                sample=outcome.sample("champion", contest.champion, dim),
                candidate=outcome.sample("candidate", contest.scaffolds[0], dim),
            )
        self._book.write(
            Cycled(cycle=cycle, steps=steps, verdict=outcome.verdict, spent=outcome.spent)
        )

    def _by_coin(self, proposal: Proposed) -> Snapshot | None:
        """The random arm's scaffold with that change, if the coin says so and the change fits."""
        if not (proposal.scaffold and heads(self._options.seed, proposal.cycle)):
            return None
        get = self._book.shelf.get
        own = get(self._campaign.arms["random"].champion)
        base = self._campaign.start.gen0 if proposal.original else proposal.parent
        taken = rebase(get(base), get(proposal.original or proposal.scaffold), own)
        return None if taken.digest == own.digest or defect(taken, own) else taken

    def _control(self, arm: ArmName, scaffold: str, salt: str) -> Measurement:
        return Measurement(
            name=arm,
            k=self._options.control_k,
            scaffold=scaffold,
            seeds=WORKING,
            salt=salt,
            arm="champion" if arm == "never" else "candidate",
            expendable=scaffold != self._campaign.start.gen0,
        )

    def _contest(self, aim: Aimed, proposal: Proposed, salt: str, pool: str = WORKING) -> Contest:
        gate = stage_gate(self._options, aim.target.name, aim.effect, aim.alpha)
        seeds = aim.held_out if pool == HELD_OUT else len(aim.sample.scores)
        changes = GateChanges(
            kind=gate.kind,
            target=gate.target,
            effect=gate.effect if not isinstance(gate.effect, str) else None,
            alpha=gate.alpha,
            power=gate.power,
            margin=self._options.margin,
            max_audits=gate.budget(seeds, self._dims),
        )
        return Contest(
            champion=proposal.parent,
            scaffolds=(str(proposal.scaffold),),
            seeds=pool,
            gate=changes,
            salt=salt,
        )

    def _confirm(self, aim: Aimed, winner: Proposed) -> None:
        title = f"cycle {winner.cycle} confirmation"
        contest = self._contest(aim, winner, self._salt(title), _ruler(aim))
        afresh = contest.model_copy(update={"history": False})
        outcome = self._run(title, 3 * winner.cycle + 1, afresh, [], winner.cycle)
        assert outcome.verdict is not None
        self._book.write(
            Retested(
                cycle=winner.cycle,
                verdict=outcome.verdict,
                outcome="promoted" if outcome.verdict.accepted else "reverted",
                spent=outcome.spent,
            )
        )

    def _conclude(self, aim: Aimed) -> None:
        campaign, scaffolds = self._campaign, finalists(self._campaign)
        k, finals, spent = 0, [], Spending()
        if len(scaffolds) > 1:
            k, salt = final_k(campaign, aim), self._salt(f"final {campaign.cycles}")
            wanted = [
                Measurement(
                    name=name,
                    k=k,
                    scaffold=scaffold,
                    seeds=_ruler(aim),
                    salt=salt,
                    expendable=name == "random",
                )
                for name, scaffold in scaffolds.items()
            ]
            outcome = self._run("final", 3 * campaign.cycles + 2, None, wanted)
            audits = {scaffold: outcome.audits[name] for name, scaffold in scaffolds.items()}
            finals, spent = compare_finalists(campaign, aim, audits, self._dims), outcome.spent
        end = Concluded(
            finals=tuple(finals),
            k=k,
            drift=self._drift(aim),
            next_dim=best_dim(aim.dims, besides=aim.target.name),
            spent=spent,
        )
        self._book.write(end.model_copy(update={"words": paragraphs(campaign, aim, end)}))

    def _drift(self, aim: Aimed) -> Drift | None:
        if not (never := self._campaign.arms.get("never")):
            return None
        samples = [(step.cycle, step.sample) for step in never.steps if step.sample]
        return drift(samples if never.borrowed_from else [(0, aim.sample), *samples])

    def _salt(self, step: str) -> str:
        return f"campaign {self._campaign.start.id} {step}"

    def _run(
        self,
        title: str,
        step: int,
        contest: Contest | None,
        measurements: Sequence[Measurement],
        cycle: int | None = None,
    ) -> Outcome:
        """No two steps share a replicate's number, so no agent seeded by it replays a win."""
        self._under_way = f"{title}, after {self._campaign.cycles} cycles"
        self._book.money_left(self._under_way)
        job = Job(
            contest=contest,
            measurements=tuple(measurements),
            replicate_offset=step * _REPLICATES_PER_STEP,
        )
        return self._bench.run(job, title, cycle)


def _ruler(aim: Aimed) -> str:
    """The pool on which generations are compared."""
    return HELD_OUT if aim.held_out else WORKING
