"""A campaign's cycles. The next step follows from the ledger alone, so any start is a resume."""

import math
import random
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Literal

from pytest_geode._commands.campaign import analysis
from pytest_geode._commands.campaign import ledger_events as events
from pytest_geode._commands.campaign.analysis import GEN0, HELD_OUT
from pytest_geode._commands.campaign.evals import Evals, JobResult, sample_of, write_junit
from pytest_geode._commands.campaign.ledger import START_AFRESH, Campaign
from pytest_geode._commands.campaign.ledger_events import Aimed, Proposed, Spending, Step
from pytest_geode._commands.campaign.moves import defect
from pytest_geode._commands.campaign.pools import SeedPool
from pytest_geode._commands.campaign.proposers import TRIES, Drafter
from pytest_geode._commands.campaign.wording import paragraphs
from pytest_geode._project.diffs import diff, rebase
from pytest_geode._project.records import digest
from pytest_geode._run.job import Contest, GateChanges, Job, Measurement
from pytest_geode._stats.dims import Scores
from pytest_geode._stats.gate import Gate
from pytest_geode._stats.search import Search
from pytest_geode._stats.search_checks import RegressionCheck
from pytest_geode._stats.settings import GateSettings
from pytest_geode._stats.verdict import AuditKey
from pytest_geode.errors import StopError, StopReason

_REPLICATES_PER_STEP = 10_000
_PRICED_SEEDS = 2
_DEARER = 1.15  # than the mean so far, what the audits to come may cost


def heads(seed: int, cycle: int) -> bool:
    """The random arm's coin."""
    return random.Random(f"coin {seed} {cycle}").random() < 0.5


class Loop:
    """In each cycle the control arms run beside the gate arm.

    The gate arm tests one proposal or, with a budget, spends its share of one search.
    """

    def __init__(self, evals: Evals, drafter: Drafter | None) -> None:
        self._evals, self._drafter, self._folder = evals, drafter, evals.folder
        self._campaign, self._pools = evals.folder.campaign, evals.pools
        self._searcher: Searcher | None = None
        self._asked: Counter[int] = Counter()

    @property
    def _options(self) -> events.Options:
        return self._campaign.options

    def run(self) -> Campaign:
        """Go on until the conclusion, or until a `Stopped` entry says why not."""
        try:
            aim = self._campaign.aim or self._measure_gen0()
            if self._options.budget and self._drafter:
                controls = (len(self._options.arms) - 1) * self._options.control_k
                controls *= self._options.cycles * len(self._sample(self._pools.working))
                audits = self._options.budget - aim.spent.audits - controls
                self._searcher = Searcher(self._evals, self._drafter, aim, audits)
            while not self._campaign.conclusion:
                self._step(aim)
        except StopError as stop:
            self._folder.write(events.Stopped.by(stop))
        return self._campaign

    def _step(self, aim: Aimed) -> None:
        campaign = self._campaign
        trial, cycles_left = campaign.pending, campaign.cycles < self._options.cycles
        if self._searcher and cycles_left and not self._searcher.search.finished:
            # The coin meets the latest proposal, so that the controls can run beside the search.
            audited = (t.proposal for t in reversed(campaign.trials) if t.fate != "dropped")
            self._cycle(aim, next((p for p in audited if p.cycle <= campaign.cycles), None))
        elif self._searcher or not (trial or cycles_left):
            self._conclude(aim)
        elif trial and trial.verdict is not None:
            checks = self._checks(trial.proposal)[trial.checks :]
            if checks:
                self._check(checks[0], trial.checks + 1, trial.proposal)
            else:
                self._confirm(aim, trial.proposal)
        elif trial or not self._draw():
            self._cycle(aim, trial.proposal if trial else None)

    def _sample(self, pool: SeedPool) -> Sequence[str]:
        """The seeds for gen-0 and the control arms: in a search, what their share pays for."""
        ordered = sorted(pool.ids, key=lambda seed: digest("sample", seed))
        return ordered[: self._campaign.sample_size] if self._options.budget else pool.ids

    def _price(self, budget: int) -> None:
        """Make gen-0's first audits, since the cost cap may pay for far less than the budget."""
        pool, gen0 = self._pools.working, self._campaign.start.gen0
        wanted = self._measurement(GEN0, gen0, 1, GEN0, pool, history=True)
        first = pool.holding(wanted, self._sample(pool)[:_PRICED_SEEDS])
        each = self._run("price", 0, None, [first]).spent.dearest
        audits = min(self._evals.budget.cap / each, budget) if each else budget
        self._folder.write(events.Priced(audits=max(int(audits), 1)))

    def _measure_gen0(self) -> Aimed:
        if self._options.budget and not self._campaign.paid_for:
            self._price(self._options.budget)
        gen0, k, held_out = self._campaign.start.gen0, self._options.k, self._pools.held_out
        wanted = [self._measurement(GEN0, gen0, k, GEN0, self._pools.working, history=True)]
        if held_out.seeds:  # one run shows that the pool can confirm a winner
            wanted.append(self._measurement(HELD_OUT, gen0, 1, GEN0, held_out))
        # Some audits wait beyond those that run, but a small search cannot steer many at once.
        width = min(self._evals.runner.concurrency * 3 // 2, (self._campaign.paid_for or 0) // 25)
        aim = analysis.aim_from(self._run("gen-0", 0, None, wanted), self._evals, max(width, 1))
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
            raise _no_usable_proposal("two cycles running", campaign)
        elif last_fates != {"dropped"} and tried >= TRIES:
            return False
        self._asked[cycle] += 1
        self._drafter.ask(campaign.arms[lead].champion)
        label = f"{cycle:02}" + (f".{tried + 1}" if tried else "")
        return self._drafter.record(label, allow_repeat=tried + 1 >= TRIES)

    def _cycle(self, aim: Aimed, proposal: Proposed | None) -> None:
        cycle, arms, dim = self._campaign.cycles + 1, self._options.arms, aim.target.name
        title, pool = f"cycle {cycle}", self._pools.working
        name = proposal.name if proposal else None
        steps = {arm: Step(cycle=cycle, proposal=None if arm == "never" else name) for arm in arms}
        held = {arm: self._campaign.arms[arm].champion for arm in arms if arm != "gate"}
        if proposal and "random" in arms and (taken := self._by_coin(proposal, cycle)):
            changes = diff(self._folder.get(held["random"]), self._folder.get(taken))
            steps["random"] = Step(cycle=cycle, proposal=name, accepted=True, diff=changes)
            held["random"] = taken
        gated = proposal if "gate" in arms and not self._searcher else None
        controls = [
            self._measurement(
                arm, own, self._options.control_k, title, pool, history=arm == "never"
            )
            for arm, own in held.items()
        ]
        contest = self._contest(aim, gated, title, pool) if gated else None
        result = self._run(title, 3 * cycle, contest, controls)
        for arm, scaffold in held.items():
            rows = result.audits.pop(arm)
            steps[arm] = steps[arm].model_copy(update={"sample": sample_of(rows, scaffold, dim)})
            write_junit(self._folder.junit(cycle, arm), title, {arm: rows}, None)
        if gated and gated.scaffold:
            sample = sample_of(result.audits["champion"], gated.parent, dim)
            candidate = sample_of(result.audits["candidate"], gated.scaffold, dim)
            steps["gate"] = Step(cycle=cycle, proposal=name, sample=sample, candidate=candidate)
        entry = events.Cycled(cycle=cycle, steps=steps, verdict=result.verdict, spent=result.spent)
        if self._searcher:
            entry = self._searcher.close(entry, result)
        elif "gate" in arms:
            gate = "this cycle had no usable proposal" if result.verdict is None else result.verdict
            write_junit(self._folder.junit(cycle, "gate"), title, result.audits, gate)
        self._folder.write(entry)

    def _by_coin(self, proposal: Proposed, cycle: int) -> str | None:
        """The random arm's scaffold with that change, if the coin says so and the change fits."""
        if not (proposal.scaffold and heads(self._options.seed, cycle)):
            return None
        get = self._folder.get
        own = get(self._campaign.arms["random"].champion)
        base = self._campaign.start.gen0 if proposal.original else proposal.parent
        taken = rebase(get(base), get(proposal.original or proposal.scaffold), own)
        return None if taken.digest == own.digest or defect(taken, own) else self._folder.put(taken)

    def _measurement(
        self, name: str, scaffold: str, k: int, step: str, pool: SeedPool, *, history: bool = False
    ) -> Measurement:
        """With `history`, later gates may use these audits as the champion's earlier ones."""
        wanted = Measurement(
            name=name,
            k=k,
            scaffold=self._folder.path(scaffold),
            salt=self._campaign.salt(step),
            arm="champion" if history else "candidate",
            expendable=name == "random" and scaffold != self._campaign.start.gen0,
        )
        return pool.holding(wanted, self._sample(pool))

    def _contest(self, aim: Aimed, proposal: Proposed, step: str, pool: SeedPool) -> Contest:
        gate = analysis.stage_gate(self._options, aim.target.name, aim.effect, aim.alpha)
        most = gate.budget(len(pool.ids), self._evals.dims, scored=aim.dims)
        return pool.holding(
            self._against(proposal.parent, proposal, replace(gate, max_audits=most), step)
        )

    def _against(self, champion: str, proposal: Proposed, gate: GateSettings, step: str) -> Contest:
        return Contest(
            champion=self._folder.path(champion),
            scaffolds=(self._folder.path(proposal.scaffold or ""),),
            gate=GateChanges(**{name: getattr(gate, name) for name in GateChanges.model_fields}),
            salt=self._campaign.salt(step),
        )

    def _checks(self, winner: Proposed) -> Sequence[RegressionCheck]:
        """With one eval, the winner's own gate has said it all if it met gen-0 or had no guard."""
        verdict = self._campaign.trials[-1].verdict
        has_guards = verdict is not None and any(dim.role == "guard" for dim in verdict.dims)
        if self._pools.checks or (has_guards and winner.parent != self._campaign.start.gen0):
            return analysis.cycle_checks(
                self._pools, self._options.margin or self._evals.runner.gate.margin
            )
        return ()

    def _check(self, check: RegressionCheck, number: int, winner: Proposed) -> None:
        cycle, title = winner.cycle, f"cycle {winner.cycle} check {number}"
        gate = analysis.check_gate(self._options, check, self._evals.dims)
        contest = self._against(self._campaign.start.gen0, winner, gate, title)
        contest = self._pools.working.holding(contest, check.seeds)
        result = self._run(
            title, 3 * cycle + 1.5, contest.model_copy(update={"history": False}), []
        )
        assert result.verdict is not None
        verdict, spent = check.named(result.verdict), result.spent
        write_junit(self._folder.junit(cycle, "gate"), title, result.audits, verdict)
        self._folder.write(
            events.Held(cycle=cycle, verdict=verdict, spent=spent)
            if verdict.accepted
            else events.Retested(cycle=cycle, verdict=verdict, outcome="reverted", spent=spent)
        )

    def _confirm(self, aim: Aimed, winner: Proposed) -> None:
        cycle, title = winner.cycle, f"cycle {winner.cycle} confirmation"
        contest = self._contest(aim, winner, title, self._pools.proving)
        result = self._run(title, 3 * cycle + 1, contest.model_copy(update={"history": False}), [])
        verdict, spent = result.verdict, result.spent
        assert verdict is not None
        write_junit(self._folder.junit(cycle, "gate"), title, result.audits, verdict)
        outcome: Literal["promoted", "reverted"] = "promoted" if verdict.accepted else "reverted"
        entry = events.Retested(cycle=cycle, verdict=verdict, outcome=outcome, spent=spent)
        self._folder.write(entry)

    def _conclude(self, aim: Aimed) -> None:
        campaign, scaffolds = self._campaign, analysis.finalists(self._campaign)
        k, finals, spent = 0, [], Spending()
        if self._searcher and not self._searcher.search.finished:
            self._run("replay", 0, None, [])  # the last cycle was recorded, and the end was not
        elif len(scaffolds) > 1 and not self._searcher:
            k, step = analysis.final_k(campaign, aim), f"final {campaign.cycles}"
            pool = self._pools.proving
            wanted = [self._measurement(n, own, k, step, pool) for n, own in scaffolds.items()]
            result = self._run("final", 3 * campaign.cycles + 2, None, wanted)
            audits = {scaffold: result.scores(name) for name, scaffold in scaffolds.items()}
            finals = analysis.compare_finalists(campaign, aim, audits, self._evals.dims)
            spent = result.spent
        never = campaign.arms.get("never")
        samples = [(0, aim.sample)] if never and not never.borrowed_from else []
        samples += [(s.cycle, s.sample) for s in (never.steps if never else ()) if s.sample]
        end = events.Concluded(
            finals=tuple(finals),
            k=k,
            drift=analysis.drift(samples),
            next_dim=analysis.best_dim(aim.dims, besides=aim.target.name),
            proofs=self._searcher.proofs() if self._searcher else (),
            spent=spent,
        )
        self._folder.write(end.model_copy(update={"words": paragraphs(campaign, aim, end)}))

    def _run(
        self, title: str, step: float, contest: Contest | None, measurements: Sequence[Measurement]
    ) -> JobResult:
        """No two steps share a replicate's number, so no agent seeded by it replays a win."""
        if not (contest or measurements or self._searcher):
            return JobResult()
        offset = int(step * _REPLICATES_PER_STEP)
        job = Job(contest=contest, measurements=tuple(measurements), replicate_offset=offset)
        under_way = f"{title}, after {self._campaign.cycles} cycles"
        return (self._searcher or self._evals).run(job, under_way)


class Searcher:
    """The source of a search's audits, for one cycle at a time. `budget` is in audits.

    A search is a function of its proposals and scores. The ledger has the former and the store the
    latter, so a resume starts it again and pays nothing until it is where it was.
    """

    def __init__(self, evals: Evals, drafter: Drafter, aim: Aimed, budget: int) -> None:
        self._evals, self._drafter, self._aim, self._budget = evals, drafter, aim, budget
        self._folder, self._campaign, pools = evals.folder, evals.folder.campaign, evals.pools
        options = self._campaign.options
        self._proposal_cost = 0 if drafter.is_free else options.proposal_cost
        margin = options.margin or evals.runner.gate.margin
        self.search: Search[str] = Search(
            Gate.improvement(aim.target.name, effect=aim.effect, alpha=aim.alpha, margin=margin),
            pools.working.ids,
            start=self._campaign.start.gen0,
            budget=budget,
            proposal_cost=self._proposal_cost,
            dims=evals.dims,
            held_out=pools.held_out.ids,
            must_pass={s.id for s in (*pools.working.seeds, *pools.held_out.seeds) if s.must_pass},
            undo=self._undo,
            width=aim.width,
            checks=pools.checks,
            declared=pools.declared,
        )
        evals.budget.counted += self._campaign.replayed
        self._offers = self._told = self._tries = 0
        self._trials: list[int] = []
        """For each of the search's proposals, its place among the campaign's."""
        self._lost: list[AuditKey] = []
        self._scored: dict[str, set[str]] = {}
        self._stop: StopError | None = None

    @property
    def finished(self) -> bool:
        """Whether this cycle's part is done. A proof is never split between cycles."""
        search, share = self.search, (self._campaign.cycles + 1) / self._campaign.options.cycles
        is_due = share < 1 and search.spent >= search.budget * share
        return search.finished or bool(self._stop) or (is_due and search.exploring)

    def wanted(self) -> list[AuditKey]:
        """While the proposer works, the audits that were already asked for go on."""
        try:
            while not self.finished:
                keys = self.search.wanted()
                for key in (known := self._campaign.unscored.intersection(keys)):
                    self.search.tell(key, None)
                if not (known or (self.search.asking and self._offer(wait=not keys))):
                    return keys
        except StopError as stop:  # the audits in flight are still to be stored
            self._stop = stop
        return []

    def tell(self, key: AuditKey, scores: Scores | None) -> None:
        self._told += 1
        self.search.tell(key, scores)
        if scores is None:
            self._lost.append(key)
        else:
            self._scored.setdefault(key.arm, set()).add(key.seed)
            self._give_up(self._lost)

    def arm(self, name: str) -> Measurement:
        scaffold, seeds, held_out = self.search.arms[name]
        path, salt = self._folder.path(scaffold), self._campaign.salt("search")
        pool = self._evals.pools.held_out if held_out else self._evals.pools.working
        return pool.holding(Measurement(name=name, scaffold=path, salt=salt), seeds)

    def run(self, job: Job, step: str) -> JobResult:
        try:
            result = self._evals.run(job, step, self)
            if self._stop:
                raise events.UnfinishedError(self._stop.reason, str(self._stop), step, result.spent)
        except StopError:
            # A proposal that breaks the agent looks like an outage, and must not stop each resume.
            if self.search.exploring:
                self._give_up([key for key in self._lost if key.arm not in self._scored])
            with suppress(StopError):
                self._record_proposal()  # it is paid for, so a resume should have it
            raise
        self._record_steps()
        return result

    def close(self, entry: events.Cycled, result: JobResult) -> events.Cycled:
        """Write the cycle's JUnit file, and add the gate arm's part to its entry."""
        search, path = self.search, self._folder.junit(entry.cycle, "gate")
        steps = {n: rows for n, rows in result.audits.items() if not n.startswith("proof")}
        write_junit(path, f"cycle {entry.cycle}", steps, "its steps are provisional")
        for number, attempt in enumerate(search.attempts, 1):
            if rows := {n: r for n, r in result.audits.items() if n.startswith(f"proof-{number}-")}:
                write_junit(path, f"proof {number}", rows, attempt.verdict)
        explorer = search.explorer
        own = result.audits.get(f"scaffold-{explorer.champion}", ())
        step = Step(cycle=entry.cycle, sample=sample_of(own, search.leader, self._aim.target.name))
        update = {
            "steps": entry.steps | {"gate": step},
            "replayed": sum(result.paid.get(name, 0.0) for name in result.audits),
            "tested": {
                place: (explorer.nodes[number].audits, explorer.measured_gain(number))
                for number, place in enumerate(self._trials, 1)
            },
        }
        return entry.model_copy(update=update)

    def proofs(self) -> tuple[events.Proof, ...]:
        return tuple(
            events.Proof(
                scaffold=attempt.scaffold,
                steps=self._places(attempt.steps),
                seeds=tuple(sorted(self._scored.get(f"proof-{number}-candidate", ()))),
                verdict=attempt.verdict,
            )
            for number, attempt in enumerate(self.search.attempts, 1)
            if attempt.kind == "proof"
        )

    def _places(self, steps: Sequence[int]) -> tuple[int, ...]:
        return tuple(self._trials[number - 1] for number in steps)

    def _give_up(self, keys: list[AuditKey]) -> None:
        """Unscored audits are recorded only once the search goes on, so an outage costs none."""
        if keys:
            self._folder.write(events.Unscored(keys=tuple(keys)))
            self._lost = [key for key in self._lost if key not in keys]

    def _record_steps(self) -> None:
        self._give_up(self._lost)
        steps, barred = map(self._places, (self.search.explorer.lineage[1:], self.search.blamed))
        if (steps, barred) != (self._campaign.provisional, self._campaign.barred):
            self._folder.write(events.Stepped(steps=steps, barred=barred))

    def _record_proposal(self) -> bool:
        return self._drafter.record(f"{len(self._campaign.trials) + 1:03}")

    def _offer(self, *, wait: bool) -> bool:
        """Answer the search, from the ledger or the proposer. False if the latter is not done."""
        campaign, search = self._campaign, self.search
        if self._offers == len(campaign.entered) and not self._enter(wait=wait):
            return False
        entry, self._offers = campaign.entered[self._offers], self._offers + 1
        search.budget = entry.capped or self._budget
        if entry.trial is None:
            search.offer(None, entry.cost)
        elif (proposal := campaign.trials[entry.trial].proposal).parent == search.leader:
            self._trials.append(entry.trial)
            search.offer(proposal.scaffold, entry.cost, proposal.fixes)
        elif entry.trial < campaign.inherited:  # it was made for a step that is no longer taken
            search.spent += entry.cost
        else:
            raise StopError(
                StopReason.FATAL,
                "The search cannot be replayed, because its audits are no longer in the store. "
                f"Restore .geode, {START_AFRESH}",
            )
        return True

    def _enter(self, *, wait: bool) -> bool:
        """Ask until there is a usable proposal, no more, or no money for one, and record which."""
        campaign, drafter, search = self._campaign, self._drafter, self.search
        if not drafter.asked:
            self._record_steps()
        room, unaffordable = (search.budget - search.spent) / 2, False
        while not campaign.pending and (self._tries + 1) * self._proposal_cost < room:
            if self._tries == 2 * TRIES and not drafter.is_free:
                if not self._trials:
                    raise _no_usable_proposal(f"{self._tries} tries", campaign)
                break
            try:
                if not drafter.asked:
                    drafter.ask(search.leader)
                if not (wait or drafter.must_record):
                    return False
                if not self._record_proposal():
                    break
            except StopError as stop:
                if stop.reason is not StopReason.COST_CAP or not self._trials:
                    raise
                unaffordable = True
                break
            self._tries += 1
        cost = self._proposal_cost * max(self._tries, bool(campaign.pending))
        most, self._tries = search.spent + cost + self._affordable(), 0
        capped = max(min(most, self._budget), 1) if unaffordable or most < self._budget else None
        trial = len(campaign.trials) - 1 if campaign.pending else None
        self._folder.write(events.Entered(trial=trial, cost=cost, capped=capped))
        return True

    def _affordable(self) -> float:
        """The audits that the rest of the cost cap should pay for, the control arms' aside."""
        campaign, money = self._campaign, self._evals.budget
        proposing = campaign.cut_short + sum(t.proposal.spent.charged for t in campaign.trials)
        controls = (s.sample for n, arm in campaign.arms.items() if n != "gate" for s in arm.steps)
        audits = sum(len(row) for sample in controls if sample for row in sample.scores.values())
        each = _DEARER * (money.spent - proposing) / (audits + self._aim.spent.audits + self._told)
        left = money.cap - money.spent - max(self._evals.reserve, campaign.settled.dearest)
        return max(left, 0) / each * (1 - events.CONTROL_SHARE) if each > 1e-8 else math.inf

    def _undo(self, scaffold: str, before: str, after: str) -> str | None:
        without = rebase(*map(self._folder.get, (after, before, scaffold)))
        return (
            None if without.digest == scaffold or not without.files else self._folder.put(without)
        )


def _no_usable_proposal(within: str, campaign: Campaign) -> StopError:
    return StopError(
        StopReason.FATAL,
        f"The proposer made no usable proposal in {within}. The last was dropped because "
        f"{campaign.trials[-1].reason}. Run again to continue.",
    )
