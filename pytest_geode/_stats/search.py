"""A search for a better scaffold: cheap provisional steps, and then one proof on fresh audits.

Only a proof, with its checks, decides what is returned. Each takes a share of the gate's alpha, and
that share is used again only after an acceptance, so the chance of any false one stays within it.
"""

import math
from collections import deque
from collections.abc import Callable, Collection, Generator, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain, cycle, islice
from numbers import Real
from statistics import fmean
from typing import Generic, Literal, NamedTuple, TypeVar

from pytest_geode._stats.comparison import CHAMPION, Comparison, distinct
from pytest_geode._stats.dims import Dims, Scores
from pytest_geode._stats.search_checks import (
    PROOF_POWER,
    WORKING,
    Guards,
    RegressionCheck,
    excused,
    joined,
    lenient,
)
from pytest_geode._stats.search_steps import Explorer
from pytest_geode._stats.settings import MAX_BUDGET, GateSettings
from pytest_geode._stats.verdict import AuditKey, Verdict, found_harm
from pytest_geode.errors import GeodeError, some

FIRST_TRY = 0.8  # of the alpha that is left, where another proof could follow a failure
LEAST_KEPT, MOST_KEPT = 70, 0.5  # for the proof: in audits, and as a share of the budget
TARGET_KEPT = 1 / 3  # the most for the target's sake, since further steps make its proof cheaper
SPARE = 1.2  # what is kept for the proof, over what it should take
WORTH_PROVING = 0.7  # effects; with less to show, the search goes on in the hope of more
PROOF_AGAIN, AGAIN_SHARE = 1.6, 0.7  # kept for a further proof: over the last, and of what is left
MOST_CHECKED = 0.6  # of the budget, the most that is kept for the checks besides
PROBES = 10  # audits of a step, to tell whether it has a harm that a proof found
SURE = 0.9  # an edit with this chance of helping is not tried for removal
REMOVAL_RISK = 0.1  # the chance of removing an edit that gains the gate's effect

T = TypeVar("T")
_Waits = Generator[None, None, T]
"""A part of the search. It yields whenever it must wait for scores or for a proposal."""


class SearchArm(NamedTuple, Generic[T]):
    """`held_out` says whether its `seeds` are from that pool."""

    scaffold: T
    seeds: Sequence[str]
    held_out: bool = False


class _Failure(NamedTuple):
    """The comparison at which a proof failed."""

    verdict: Verdict
    seeds: Sequence[str]
    held_out: bool


@dataclass(frozen=True)
class Attempt(Generic[T]):
    """One test on fresh audits: a `proof` against the start, or the `removal` of one edit.

    `steps` are the numbers of the proposals that `scaffold` holds, counted from 1.
    """

    kind: Literal["proof", "removal"]
    scaffold: T
    steps: tuple[int, ...]
    verdict: Verdict


@dataclass(frozen=True)
class Found(Generic[T]):
    """`champion` is the start, unless `verdict` proves it better. `provisional` is not proved.

    `provisional` lists the scaffolds that the search stepped through after the start. `spent` is in
    audits, and counts the proposals at their cost.
    """

    champion: T
    verdict: Verdict | None
    provisional: tuple[T, ...]
    attempts: tuple[Attempt[T], ...]
    proposals: int
    spent: float


class Search(Generic[T]):
    """Says which audits it wants, up to `width` at once, and is told their scores.

    Scores are used in the order in which they were asked for, so the same scores give the same
    search however they arrive. While it is `asking`, it waits for an `offer`.
    `undo(scaffold, before, after)` removes the edit that led from `before` to `after`, or returns
    None if it cannot. The proof uses `held_out` if there is any. `must_pass` may name seeds of
    either pool. `checks` and `declared` are as for `Guards`; by default all of the user's dims are.
    """

    def __init__(
        self,
        gate: GateSettings,
        seeds: Iterable[str],
        *,
        start: T,
        budget: float,
        proposal_cost: float,
        dims: Dims,
        held_out: Iterable[str] = (),
        must_pass: Iterable[str] = (),
        undo: Callable[[T, T, T], T | None] | None = None,
        width: int = 1,
        checks: Sequence[RegressionCheck] = (),
        declared: Collection[str] | None = None,
    ) -> None:
        self._seeds, self._dims, self._width = distinct(seeds, "seed"), dims, width
        self._held_out = distinct(held_out, "held-out seed")
        self._must_pass = set(distinct(must_pass, "must_pass seed"))
        check_search(gate, dims, budget, proposal_cost, checks=checks)
        Comparison(gate, {*self._seeds, *self._held_out}, dims=dims, must_pass=self._must_pass)
        if declared is None:
            declared = dims.own
        declared = dict.fromkeys([*declared, *gate.named_margins])
        self._guards = Guards(dims, self._seeds, self._held_out, self._must_pass, declared, checks)
        self.budget, self.spent = budget, 0.0
        """In audits. The caller may lower the budget along with an `offer`."""
        self.scaffolds, self.attempts = [start], list[Attempt[T]]()
        self.arms = {"scaffold-0": SearchArm(start, self._seeds)}
        self.blamed: list[int] = []
        """The steps that were barred for a harm that a proof found."""
        self.explorer = Explorer(gate, self._seeds, dims, proposal_cost, width)
        self._proposal_cost = proposal_cost
        self._undo = undo or (lambda scaffold, before, after: before if scaffold is after else None)
        self._pending: deque[AuditKey] = deque()
        self._told: dict[AuditKey, Scores | None] = {}
        self._kept, self._alpha = 0.0, gate.alpha
        self._sunk = 0.0
        """What was spent before the search went back from a harm, and so began again."""
        self._failure: _Failure | None = None
        self._plan = self._run()
        self.exploring, self.finished = True, False

    @property
    def asking(self) -> bool:
        return self.explorer.asking

    @property
    def leader(self) -> T:
        """The provisional champion, for which proposals are made."""
        return self.scaffolds[self.explorer.champion]

    def run(
        self, audit: Callable[[str, T], Scores | None], propose: Callable[[T], T | None]
    ) -> Found[T]:
        """The whole search, one call at a time."""
        while not self.finished:
            for key in self.wanted():
                self.tell(key, audit(key.seed, self.arms[key.arm].scaffold))
            if self.asking:
                scaffold = propose(self.leader)
                self.offer(scaffold, 0 if scaffold is None else self._proposal_cost)
        return self.found

    def wanted(self) -> list[AuditKey]:
        """The audits to make now. There may be none while it is `asking`."""
        self.finished = next(self._plan, True) or False
        return [key for key in self._pending if key not in self._told]

    def offer(self, scaffold: T | None, cost: float, fixes: Sequence[str] = ()) -> None:
        """Give an edit of the `leader`, or None. `fixes` are the seeds that it was written for."""
        self.spent += cost
        if scaffold is None:
            self.explorer.add_none()
        else:
            self.arms[f"scaffold-{len(self.scaffolds)}"] = SearchArm(scaffold, self._seeds)
            self.scaffolds.append(scaffold)
            self.explorer.add_proposal(fixes)

    def tell(self, key: AuditKey, scores: Scores | None) -> None:
        """Give an audit's scores, or None if it is unscored."""
        self._told.setdefault(key, None if scores is None else self._dims.check(scores))

    @property
    def found(self) -> Found[T]:
        proofs = [attempt for attempt in self.attempts if attempt.kind == "proof"]
        proved = [proof for proof in proofs if proof.verdict.accepted]
        return Found(
            champion=proved[-1].scaffold if proved else self.scaffolds[0],
            verdict=(proved or proofs)[-1].verdict if proofs else None,
            provisional=tuple(self.scaffolds[number] for number in self.explorer.lineage[1:]),
            attempts=tuple(self.attempts),
            proposals=len(self.scaffolds) - 1,
            spent=self.spent,
        )

    @property
    def _left(self) -> int:
        return math.floor(self.budget - self.spent)

    def _run(self) -> _Waits[None]:
        steps, proved = (yield from self._explore()), list[int]()
        verdict, share, is_last = None, 0.0, False
        while steps and steps[-1] not in proved and self._alpha:
            can_retry = len(steps) > 1 or self._guards.exist(self.explorer.gate)
            share = self._alpha * (FIRST_TRY if can_retry and not is_last else 1)
            if (verdict := (yield from self._prove(steps, share))) is None:
                return
            if verdict.accepted:
                proved = steps
                if is_last or self._left <= verdict.audits + self._width:
                    break
                # While proofs are cheap, there is enough for more steps and another like the last.
                self._kept = min(PROOF_AGAIN * verdict.audits, AGAIN_SHARE * self._left)
                self._kept += self._width
                steps = yield from self._explore()
                continue
            self._alpha -= share
            if self._alpha and (yield from self._bar_cause_of_harm(steps, proved)):
                self._kept, self._sunk = 0.0, self.spent
                steps = yield from self._explore()
            else:  # with no harm to mend, an earlier step has the last try
                steps, is_last = [] if proved else steps[: len(steps) // 2], True
        if verdict is not None and verdict.accepted:
            yield from self._remove_useless(proved, share, PROOF_AGAIN * verdict.audits)

    def _explore(self) -> _Waits[list[int]]:
        explorer, self.exploring = self.explorer, True
        yield from self._feed(
            self._next_exploring,
            lambda key, scores: explorer.tell(_number(key), key.seed, scores),
        )
        explorer.settle()
        self.exploring = False
        return explorer.lineage[1:]

    def _feed(
        self,
        choose: Callable[[], AuditKey | None],
        take: Callable[[AuditKey, Scores | None], None],
    ) -> _Waits[None]:
        """Keep `width` audits in flight, and pass their scores on in order, until none is left."""
        while True:
            while len(self._pending) < self._width and self._left > 0 and (key := choose()):
                self._pending.append(key)
                self.spent += 1
            if not (self._pending or self.asking):
                return
            if self.asking:
                while self.asking:
                    yield
                continue
            while self._pending[0] not in self._told:
                yield
            key = self._pending.popleft()
            scores = self._told.pop(key)
            self._guards.note(key.seed, scores, held_out=self.arms[key.arm].held_out)
            take(key, scores)

    def _next_exploring(self) -> AuditKey | None:
        explorer = self.explorer
        if self._left - self._proposal_cost <= (self._kept or self._kept_for_proof()):
            return None
        audit = explorer.next_audit({_number(key) for key in self._pending})
        return audit and AuditKey("", audit[1], f"scaffold-{audit[0]}", audit[2])

    def _kept_for_proof(self) -> float:
        explorer, budget = self.explorer, self.budget - self._sunk
        checked = min(self._guards.least_audits(explorer.gate), MOST_CHECKED * budget)
        most = checked + MOST_KEPT * (budget - checked)
        if self._left - self._proposal_cost > most or explorer.gain() <= WORTH_PROVING:
            return min(LEAST_KEPT + checked, most)
        target, guards = explorer.proof_pairs(self._alpha * FIRST_TRY)
        pairs = max(min(target, TARGET_KEPT * budget / (2 * SPARE)), guards)
        watched = len(self._held_out or self._seeds) - pairs if explorer.watches_seeds() else 0
        audits = 2 * pairs + max(watched, len(self._must_pass))
        audits += max(checked, 2 * guards * bool(self._guards.checks(explorer.gate)))
        return max(SPARE * audits + self._width, LEAST_KEPT)

    def _prove(
        self, steps: Sequence[int], alpha: float, scaffold: T | None = None
    ) -> _Waits[Verdict | None]:
        """The proof of a gain, and then its checks. None if too few audits are left to accept."""
        gate, dims = replace(self.explorer.gate, alpha=alpha, power=PROOF_POWER), self._dims
        if self._left < 2 * gate.least_pairs(dims):
            return None
        checks, name = self._guards.checks(gate), f"proof-{len(self.attempts) + 1}"
        if checks:  # they wait for the named guards, which the proof's seeds need not score
            gate, dims = excused(gate, dims, gate.named_margins)
        start, scaffold = (
            self.scaffolds[0],
            self.scaffolds[steps[-1]] if scaffold is None else scaffold,
        )
        new = SearchArm(scaffold, self._held_out or self._seeds, bool(self._held_out))
        verdict = last = yield from self._compare(name, gate, dims, start, new)
        for number, check in enumerate(checks, 1):
            if not verdict.accepted:
                break
            test, dims, shown = check.gate(alpha), self._dims, None
            if check.name == WORKING and (shown := gate.target):  # its gain was found on them
                test, dims = excused(test, dims, [dim.name for dim in verdict.dims])
                dims = lenient(dims, shown)
            new = SearchArm(scaffold, check.seeds)
            last = yield from self._compare(f"{name}-check-{number}", test, dims, start, new)
            verdict = joined(verdict, check.named(last, without=shown))
        self._failure = None if last.accepted else _Failure(last, new.seeds, new.held_out)
        self.attempts.append(Attempt("proof", scaffold, tuple(steps), verdict))
        return verdict

    def _bar_cause_of_harm(self, steps: list[int], proved: list[int]) -> _Waits[bool]:
        """Bisect the steps for the one that brought the harm. False if the proof found none."""
        assert self._failure
        if not found_harm(self._failure.verdict):
            return False
        lineage = [0, *steps]
        good, bad = len(proved) if steps[: len(proved)] == proved else 0, len(steps)
        probes = PROBES * (2 + math.ceil(math.log2(bad - good)))
        if bad - good > 1 and self._left >= probes + LEAST_KEPT:
            before = yield from self._probe(lineage[good], self._failure)
            after = yield from self._probe(lineage[bad], self._failure)
            dim = max(before, key=lambda name: after[name] - before[name])
            while bad - good > 1:
                middle = (good + bad) // 2
                harms = yield from self._probe(lineage[middle], self._failure)
                is_clean = harms[dim] < (before[dim] + after[dim]) / 2
                good, bad = (middle, bad) if is_clean else (good, middle)
        place = (good + bad) // 2 + 1  # with no audits to spare, the later half of the steps goes
        self.blamed += [lineage[place]] * (bad - good == 1)
        self.explorer.bar(place, "a proof's guard")
        self.explorer.settle()
        return True

    def _probe(self, number: int, failure: _Failure) -> _Waits[dict[str, float]]:
        """How badly a scaffold does where a proof failed, in shares of each suspect dim's range."""
        verdict, name = failure.verdict, f"proof-{len(self.attempts)}-step-{number}"
        seeds = verdict.broken_seeds or verdict.worse_seeds or failure.seeds
        self.arms[name] = SearchArm(self.scaffolds[number], failure.seeds, failure.held_out)
        drawn = enumerate(islice(cycle(seeds), PROBES), math.ceil(self.spent) + 1)
        keys, audits = (AuditKey("", seed, name, n) for n, seed in drawn), list[Scores]()
        yield from self._feed(lambda: next(keys, None), lambda _, got: audits.append(got or {}))
        deciding = [dim for dim in verdict.dims if dim.role != "recorded"]
        harms = {}
        for each in [dim for dim in deciding if dim.status == "regressed"] or deciding:
            dim = self._dims[each.name]
            mean = fmean([got[dim.name] for got in audits if dim.name in got] or [each.candidate])
            harms[dim.name] = dim.sign * mean / (dim.span if dim.bounded else each.champion or 1)
        return harms

    def _remove_useless(self, steps: list[int], alpha: float, reserve: float) -> _Waits[None]:
        """Drop each doubtful edit that the champion does as well without, and prove the rest."""
        nodes, gate = self.explorer.nodes, self.explorer.gate
        assert gate.target
        effect = gate.effect or gate.effect_on(self._dims[gate.target]).units or "10%"
        margin = {**gate.named_margins, gate.target: effect}
        test = GateSettings("no-regression", alpha=REMOVAL_RISK, margin=margin)
        kept, scaffold = steps, self.scaffolds[steps[-1]]
        for step in sorted(steps, key=lambda step: nodes[step].chance):
            if nodes[step].chance > SURE or len(kept) == 1:
                break
            before, rest = self.scaffolds[nodes[step].parent or 0], [n for n in kept if n != step]
            without = self._undo(scaffold, before, self.scaffolds[step])
            if without is None or self._left - reserve < 4 * test.least_pairs(self._dims):
                continue
            name, new = f"removal-{len(self.attempts) + 1}", SearchArm(without, self._seeds)
            verdict = yield from self._compare(name, test, self._dims, scaffold, new, reserve)
            self.attempts.append(Attempt("removal", without, tuple(rest), verdict))
            if verdict.accepted:
                kept, scaffold = rest, without
        if kept != steps:
            yield from self._prove(kept, alpha, scaffold)

    def _compare(
        self,
        name: str,
        gate: GateSettings,
        dims: Dims,
        old: T,
        new: SearchArm[T],
        reserve: float = 0,
    ) -> _Waits[Verdict]:
        """Compare two scaffolds on audits of their own. A removal keeps a `reserve` for its proof.

        That proof sees to the single seeds and the rare guards.
        """
        scored = [] if reserve else self._guards.scored_by(new.seeds, held_out=new.held_out)
        declared = [] if reserve else self._guards.declared
        room = max(math.floor(self._left - reserve), 2 * gate.least_pairs(dims, scored))
        comparison = Comparison(
            replace(gate, max_audits=room),
            new.seeds,
            dims=dims,
            order=f"{name} {self.explorer.luck.random()}",
            must_pass=() if reserve else self._must_pass.intersection(new.seeds),
            scored=scored,
            declared=declared,
        )
        self.arms[f"{name}-{CHAMPION}"] = new._replace(scaffold=old)
        self.arms[f"{name}-{comparison.candidate}"] = new

        # No replicate's number is used twice, so an agent that it seeds cannot replay its luck.
        first = math.ceil(self.spent)

        def choose() -> AuditKey | None:
            keys = chain(comparison.wanted(), comparison.ahead())
            named = (AuditKey("", k.seed, f"{name}-{k.arm}", first + k.replicate) for k in keys)
            return next((key for key in named if key not in self._pending), None)

        def take(key: AuditKey, scores: Scores | None) -> None:
            arm = key.arm.removeprefix(f"{name}-")
            comparison.tell_checked(AuditKey("", key.seed, arm, key.replicate - first), scores)

        yield from self._feed(choose, take)
        verdict = comparison.verdict
        if verdict is None or (verdict.more_audits and not verdict.accepted):
            reason = "The search's budget ran out before this was settled."
            if unmet := [dim for dim in declared if dim not in comparison.evidence.claims]:
                reason += f" Until a seed scores the guard {some(unmet)}, every seed must run."
            verdict = comparison.standing(reason)
        return verdict


def check_search(
    gate: GateSettings,
    dims: Dims,
    budget: float,
    proposal_cost: float,
    share: float = 1.0,
    checks: Sequence[RegressionCheck] = (),
) -> None:
    """Refuse a search that, on that `share` of the budget, could return nothing but its start."""
    if gate.kind != "improvement":
        raise GeodeError("a search seeks a gain, so build its gate with Gate.improvement(DIM).")
    if not (isinstance(proposal_cost, Real) and 0 <= proposal_cost < math.inf):
        raise GeodeError(f"proposal_cost is a number of audits, 0 or more, not {proposal_cost!r}.")
    # A check is cheap where the gain is, and that may be on the dearest.
    pairs = sorted(check.gate(gate.alpha).least_pairs(dims, check.scored) for check in checks)[:-1]
    audits = (2 * gate.least_pairs(dims) + proposal_cost + 4) / MOST_KEPT + 2 * sum(pairs)
    least = math.ceil(audits / share)
    if not (isinstance(budget, Real) and least <= budget <= MAX_BUDGET):
        raise GeodeError(
            f"a budget of {budget!r} will not do: give {least:,} to {MAX_BUDGET:,} audits. With "
            "fewer, not even a flawless scaffold could be proved."
            + " Each eval must be shown not to regress, and a wider margin takes fewer."
            * bool(pairs)
        )


def _number(key: AuditKey) -> int:
    return int(key.arm.removeprefix("scaffold-"))
