"""A search for a better scaffold: cheap provisional steps, and then one proof on fresh audits.

Only the proof decides what is returned. Its tests share the gate's alpha: a first try, an earlier
step if that fails, and the same share again for a scaffold that goes on from a proved one. A
share is used again only after an acceptance, so the chance of any false one stays within alpha.
"""

import math
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from numbers import Real
from typing import Generic, Literal, NamedTuple, TypeVar

from pytest_geode._stats.comparison import CHAMPION, Comparison, distinct
from pytest_geode._stats.dims import Dims, Scores
from pytest_geode._stats.search_steps import Explorer
from pytest_geode._stats.settings import MAX_BUDGET, GateSettings
from pytest_geode._stats.verdict import AuditKey, Verdict
from pytest_geode.errors import GeodeError

FIRST_TRY = 0.8  # of alpha, where there is an earlier step to fall back on
LEAST_KEPT, MOST_KEPT = 70, 0.5  # for the proof: in audits, and as a share of the budget
TARGET_KEPT = 1 / 3  # the most for the target's sake, since further steps make its proof cheaper
SPARE = 1.2  # what is kept for the proof, over what it should take
WORTH_PROVING = 0.7  # effects; with less to show, the search goes on in the hope of more
PROOF_AGAIN, AGAIN_SHARE = 1.6, 0.7  # kept for a further proof: over the last, and of what is left
PROOF_POWER = 0.98  # the audits are set aside already, so the proof is slow to give up
SURE = 0.9  # an edit with this chance of helping is not tried for removal
REMOVAL_RISK = 0.1  # the chance of removing an edit that gains the gate's effect

T = TypeVar("T")
_Waits = Generator[None, None, T]
"""A part of the search. It yields whenever it must wait for scores or for a proposal."""


class SearchArm(NamedTuple, Generic[T]):
    scaffold: T
    proving: bool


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
    None if it cannot. The proof uses `held_out` if there is any. `must_pass` is among its seeds.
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
    ) -> None:
        self._seeds, self._dims, self._width = distinct(seeds, "seed"), dims, width
        self._proof_seeds = distinct(held_out, "held-out seed") or self._seeds
        self._must_pass = distinct(must_pass, "must_pass seed")
        check_search(gate, dims, budget, proposal_cost)
        Comparison(gate, self._proof_seeds, dims=dims, must_pass=self._must_pass)
        self.budget, self.spent = budget, 0.0
        """In audits. The caller may lower the budget along with an `offer`."""
        self.scaffolds, self.attempts = [start], list[Attempt[T]]()
        self.arms = {"scaffold-0": SearchArm(start, proving=False)}
        self.explorer = Explorer(gate, self._seeds, dims, proposal_cost, width)
        self._proposal_cost = proposal_cost
        self._undo = undo or (lambda scaffold, before, after: before if scaffold is after else None)
        self._pending: deque[AuditKey] = deque()
        self._told: dict[AuditKey, Scores | None] = {}
        self._kept = 0.0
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
            self.arms[f"scaffold-{len(self.scaffolds)}"] = SearchArm(scaffold, proving=False)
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
        explorer = self.explorer
        steps = yield from self._explore()
        alpha = explorer.gate.alpha
        share = alpha * FIRST_TRY if len(steps) > 1 else alpha
        verdict = yield from self._prove(steps, share)
        if verdict is not None and not verdict.accepted and share < alpha:
            harmed = [dim.name for dim in verdict.dims if dim.status == "regressed"]
            steps, share = steps[: explorer.before_harm(harmed) or len(steps) // 2], alpha - share
            verdict = yield from self._prove(steps, share)
        else:
            # While proofs are cheap, there is enough for more steps and another like the last.
            while verdict and self._left > verdict.audits + self._width:
                self._kept = min(PROOF_AGAIN * verdict.audits, AGAIN_SHARE * self._left)
                self._kept += self._width
                if not (later := (yield from self._explore())) or later[-1] in steps:
                    break
                steps, verdict = later, (yield from self._prove(later, share))
        if verdict is not None and verdict.accepted:
            yield from self._remove_useless(steps, share, PROOF_AGAIN * verdict.audits)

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
            take(key, self._told.pop(key))

    def _next_exploring(self) -> AuditKey | None:
        explorer = self.explorer
        if self._left - self._proposal_cost <= (self._kept or self._kept_for_proof()):
            return None
        audit = explorer.next_audit({_number(key) for key in self._pending})
        return audit and AuditKey("", audit[1], f"scaffold-{audit[0]}", audit[2])

    def _kept_for_proof(self) -> float:
        explorer, most = self.explorer, MOST_KEPT * self.budget
        if self._left - self._proposal_cost > most or explorer.gain() <= WORTH_PROVING:
            return min(LEAST_KEPT, most)
        target, guards = explorer.proof_pairs(explorer.gate.alpha * FIRST_TRY)
        pairs = max(min(target, TARGET_KEPT * self.budget / (2 * SPARE)), guards)
        watched = len(self._proof_seeds) - pairs if explorer.watches_seeds() else 0
        audits = 2 * pairs + max(watched, len(self._must_pass))
        return max(SPARE * audits + self._width, LEAST_KEPT)

    def _prove(
        self, steps: Sequence[int], alpha: float, scaffold: T | None = None
    ) -> _Waits[Verdict | None]:
        if not steps:
            return None
        gate = replace(self.explorer.gate, alpha=alpha, power=PROOF_POWER)
        scaffold = self.scaffolds[steps[-1]] if scaffold is None else scaffold
        return (yield from self._test("proof", gate, self.scaffolds[0], scaffold, steps))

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
            if without is None:
                continue
            if (yield from self._test("removal", test, scaffold, without, rest, reserve)):
                kept, scaffold = rest, without
        if kept != steps:
            yield from self._prove(kept, alpha, scaffold)

    def _test(
        self,
        kind: Literal["proof", "removal"],
        gate: GateSettings,
        old: T,
        new: T,
        steps: Sequence[int],
        reserve: float = 0,
    ) -> _Waits[Verdict | None]:
        """Compare two scaffolds on audits of their own. None if too few are left to accept."""
        room, proving = math.floor(self._left - reserve), kind == "proof"
        if room < 2 * gate.least_pairs(self._dims) * (1 if proving else 2):
            return None
        name = f"{kind}-{len(self.attempts) + 1}"
        comparison = Comparison(
            replace(gate, max_audits=room),
            self._proof_seeds if proving else self._seeds,
            dims=self._dims,
            order=f"{name} {self.explorer.luck.random()}",
            must_pass=self._must_pass if proving else (),
        )
        self.arms[f"{name}-{CHAMPION}"] = SearchArm(old, proving)
        self.arms[f"{name}-{comparison.candidate}"] = SearchArm(new, proving)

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
            verdict = comparison.standing("The search's budget ran out before this was settled.")
        self.attempts.append(Attempt(kind, new, tuple(steps), verdict))
        return verdict


def check_search(
    gate: GateSettings, dims: Dims, budget: float, proposal_cost: float, share: float = 1.0
) -> None:
    """Refuse a search that, on that `share` of the budget, could return nothing but its start."""
    if gate.kind != "improvement":
        raise GeodeError("a search seeks a gain, so build its gate with Gate.improvement(DIM).")
    if not (isinstance(proposal_cost, Real) and 0 <= proposal_cost < math.inf):
        raise GeodeError(f"proposal_cost is a number of audits, 0 or more, not {proposal_cost!r}.")
    least = math.ceil((2 * gate.least_pairs(dims) + proposal_cost + 4) / MOST_KEPT / share)
    if not (isinstance(budget, Real) and least <= budget <= MAX_BUDGET):
        raise GeodeError(
            f"a budget of {budget!r} will not do: give {least:,} to {MAX_BUDGET:,} audits. With "
            "fewer, not even a flawless scaffold could be proved."
        )


def _number(key: AuditKey) -> int:
    return int(key.arm.removeprefix("scaffold-"))
