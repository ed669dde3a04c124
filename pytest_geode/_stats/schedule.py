"""Which audits the next round should buy. Nothing here depends on the budget."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from pytest_geode._stats.evidence import BAD, GOOD
from pytest_geode._stats.planning import SPAN
from pytest_geode._stats.referee import Reading, Referee
from pytest_geode._stats.seeds import strides
from pytest_geode._stats.table import CANDIDATE, CHAMPION

FULL_ROUNDS = 2  # of both arms, before the scores are trusted to say that one can wait
PROMISING = 3.0  # the nats, against history, at which a candidate earns fresh champion audits
CLEARLY = 1.5  # how many times longer one hurdle must take than another to be the one that matters
GROWTH = 100  # past this many rounds a look covers several, so that looking stays cheap


class Order(NamedTuple):
    """One audit to run. `weight` is the number of rounds that it stands for."""

    arm: int
    seed: int
    replicate: int
    weight: int


class Focus(NamedTuple):
    """Where the next rounds spend."""

    strides: Sequence[Sequence[int]]
    """[arm][seed]: audit it every so many rounds, or with 0 not at all."""
    waiting: int | None = None
    """An arm whose audits are put off until they are needed, which may be never."""


class Schedule:
    """Turns a focus into rounds. With `k`, a look falls on exactly that round.

    An audit of a seed that sat rounds out stands for those rounds too. Since that weight is fixed
    before the score is known, giving noisy seeds more audits does not bias the estimate.
    """

    def __init__(self, seed_count: int, arms: Sequence[int], k: int | None) -> None:
        self.arms, self.k, self.rounds = arms, k, 0
        self._replicates = [[0] * seed_count, [0] * seed_count]
        self._owed = [[0] * seed_count, [0] * seed_count]
        self._put_off: list[Order] = []

    def copy(self) -> Self:
        twin = type(self)(0, self.arms, self.k)
        twin.rounds, twin._put_off = self.rounds, self._put_off.copy()
        twin._replicates = [each.copy() for each in self._replicates]
        twin._owed = [each.copy() for each in self._owed]
        return twin

    def next(self, focus: Focus) -> list[Order]:
        """The audits of the next look: those that can be put off no longer, or else a round."""
        if orders := self._release(focus, []):
            return orders
        until = self.rounds + 1 + self.rounds // GROWTH
        until = min(until, self.k or until)
        while self.rounds < until or not orders:
            orders += self._release(focus, self._round(focus))
        return orders

    def _release(self, focus: Focus, new: list[Order]) -> list[Order]:
        """Those of the `new` and the put-off audits that the focus needs. The rest are put off."""
        due, orders = self._put_off + new, list[Order]()
        self._put_off = []
        for order in due:
            needed = order.arm != focus.waiting and focus.strides[order.arm][order.seed]
            (orders if needed else self._put_off).append(order)
        return orders

    def _round(self, focus: Focus) -> list[Order]:
        self.rounds += 1
        orders = []
        for seed in range(len(self._owed[0])):
            for arm in self.arms:
                if stride := focus.strides[arm][seed]:
                    owed = self._owed[arm][seed] = self._owed[arm][seed] + 1
                    if owed >= stride:
                        self._owed[arm][seed] = 0
                        self._replicates[arm][seed] += 1
                        orders.append(Order(arm, seed, self._replicates[arm][seed], owed))
        return orders


def even(seed_count: int, waiting: int | None = None) -> Focus:
    return Focus([[1] * seed_count] * 2, waiting)


def focus(referee: Referee, reading: Reading, rounds: int) -> Focus:
    """Spend on the claims that are open, and on seeds that need a second look."""
    target, points = referee.claims.target, reading.worst.sample.points
    useful = ~np.isnan(points[..., reading.open]).all(axis=(0, 1, 3))
    # Rare harm can strike a quiet seed as well as any, so the candidate is seldom spared there.
    if target is not None and reading.open[target]:
        champion = strides(points[..., target, None]) * useful
        pace = np.array([champion, champion if _noise_leads(referee, reading, target) else useful])
    else:
        pace = np.array([strides(points[..., reading.open]) * useful, useful])
    if reading.blind or not reading.open.any():
        pace[:, reading.blind + [each.seed for each in reading.suspects]] = 1
        return Focus(pace.tolist())
    if not reading.scored.sample.paired:
        return Focus(pace.tolist())
    if _screening(referee, reading):
        return Focus(pace.tolist(), CHAMPION)
    waiting = _spared_arm(referee, reading, rounds)
    return Focus((pace if waiting is None else np.minimum(pace, 1)).tolist(), waiting)


def _noise_leads(referee: Referee, reading: Reading, target: int) -> bool:
    """Whether the target's noise will take clearly longer to overcome than its rare scores."""
    seen = reading.scored.contrast
    effect, room = -referee.claims.hypotheses[GOOD, target], SPAN - seen.means[CANDIDATE, target]
    per_audit = effect**2 / (2 * seen.variance[target] * max(seen.audits[CANDIDATE, target], 1))
    return bool(CLEARLY * per_audit * room < effect)


def _screening(referee: Referee, reading: Reading) -> bool:
    """Whether history can stand in for the champion, as the candidate has yet to show promise."""
    if not (reading.screen and reading.open[referee.claims.target]):
        return False
    champion, candidate = reading.screen.contrast.audits[:, 0]
    return bool(champion > candidate and reading.screen.against[BAD, 0] < PROMISING)


def _spared_arm(referee: Referee, reading: Reading, rounds: int) -> int | None:
    """The arm, if any, whose further audits would not bring the verdict closer."""
    claims, target = referee.claims, referee.claims.target
    if rounds < FULL_ROUNDS:
        return None
    # The noise is overcome, and all that is left is to rule out rare scores in one arm.
    smooth, _, anchored = reading.worst.evidence
    enough = (smooth[BAD] >= claims.accept) & (anchored[BAD] >= claims.accept)
    if enough[reading.open].all():
        return CHAMPION
    if target is not None and reading.open[target]:
        smooth, _, anchored = (each[GOOD, target] for each in reading.scored.evidence)
        if min(smooth, anchored) >= reading.boundaries[GOOD, target]:
            return CANDIDATE
    return None
