"""The exploring part of a search: which scaffold to audit next, and when to step to it or back.

It goes by estimates, and no acceptance rests on them: a wrong step costs gain, never a false claim.
It learns the noise and how often edits help as it goes; the constants suit a wide range of both.

Scaffolds and seeds go by number, and the start is 0. Values are gains, so higher is better, and are
in widths: the gate's effect on the target, and the margin on a guard.
"""

import math
import random
from array import array
from collections import Counter, deque
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from pytest_geode._stats.dims import USAGE, Dim, Dims, Scores
from pytest_geode._stats.planning import proof_pairs
from pytest_geode._stats.pool_means import Floats
from pytest_geode._stats.settings import GateSettings
from pytest_geode.errors import GeodeError

STEP, STEP_BACK = 0.45, 0.4  # the chance that an edit helps, to take it and to give it up
PATIENCE = 0.15  # how far a proposal may trail a new one, in units of what a new one costs
LAST_HOPE = 0.1  # the share of a new one's promise that is enough, once there are no new ones
BATCH_EVIDENCE = 0.08  # nats that the audits between two decisions should bring
CHAMPION_SHARE = 1 / 16  # of its proposals' audits, the fewest that a champion gets
NEW_SEEDS_SHARE = 1 / 4  # the same, while there are seeds that it has not met
HARM, HARM_ERRORS = 0.6, 3.0  # a guard's loss, in margins and standard errors, that bars an edit
SUSPECT_ERRORS = 2.0  # the standard errors at which an earlier scaffold is audited again, to tell
PROOF_SLACK = 3.0  # standard errors of bad luck that the audits kept for the proof allow for
DISCOUNT = 0.7  # of the estimated gain, what the proof is planned for
MOST_LEAD = 3.0  # the most effects that it is planned for, since lucky seeds can flatter far more
FAILURES, MOST_SOUGHT = 4, 30  # failures to find before a proposal, and the audits to spend on that
RACED = 4  # proposals that share the audits in flight
UNSCORED = Dim("unscored audits", 0, 1, margin=0.25)
"""A guard of the search's own, against an edit that stops the agent from answering."""

_UNSCORED_VARIANCE = 1e4

SIZES = np.array([-16, -8, -4, -2, -1, -0.5, 0, 0.5, 1, 2, 4, 8])
"""The gains that an edit may have. Each stands for those within about a quarter of it."""
HELPS = SIZES > 0
_GAINS = np.maximum(SIZES, 0)
_SPREADS = (SIZES / 4) ** 2 + 0.05**2
_PRIOR = np.array([0.01, 0.02, 0.04, 0.07, 0.14, 0.1, 0.4, 0.07, 0.09, 0.04, 0.015, 0.005])
_PRIOR_EDITS = 10  # the weight of that guess against the edits seen
_GRID = np.linspace(-4, 4, 17)  # standard errors around the champion's own mean


class Normal(NamedTuple):
    mean: float
    variance: float

    def together_with(self, other: "Normal") -> "Normal":
        share = self.variance / (self.variance + other.variance)
        return Normal(self.mean + share * (other.mean - self.mean), self.variance * (1 - share))

    def without(self, part: "Normal") -> "Normal":
        """The evidence that, together with `part`, gives about this."""
        precision = max(1 / self.variance - 1 / part.variance, 0.2 / part.variance)
        shift = (self.mean - part.mean) / part.variance / precision
        return Normal(self.mean + shift, 1 / precision)


_UNKNOWN = Normal(0.0, math.inf)


class DimFit:
    """One dim's scores, each as a scaffold's value plus a seed's difficulty plus noise.

    An audit counts only once another scaffold has met the same seed. `guess` is the sd of the noise
    before any is seen, in the dim's units.
    """

    def __init__(self, seed_count: int, guess: float) -> None:
        self._scaffolds, self._seeds, self._scores = array("q"), array("q"), array("d")
        self._first = [-1] * seed_count
        self._shared = np.zeros(seed_count)
        self._guess = guess**2
        self.grain = 0.0
        """The least gap between scores, or 0 while all are the same."""
        self.values: Floats = np.zeros(0)
        self.counts: Floats = np.zeros(0)
        self.noise = self._guess
        """The variance of one audit."""

    def add(self, scaffold: int, seed: int, score: float) -> None:
        self._scaffolds.append(scaffold)
        self._seeds.append(seed)
        self._scores.append(score)
        if score != self._scores[0]:
            self.grain = min(self.grain or math.inf, abs(score - self._scores[0]))
        if self._first[seed] < 0:
            self._first[seed] = scaffold
        elif self._first[seed] != scaffold:
            self._shared[seed] = 1

    def scores_of(self, scaffold: int) -> Floats:
        return np.compress(np.array(self._scaffolds) == scaffold, self._scores)

    def refit(self, scaffold_count: int) -> None:
        """Improve the last least-squares fit, by fitting seeds and scaffolds in turn."""
        scaffolds, seeds = np.array(self._scaffolds), np.array(self._seeds)
        scores, weights = np.array(self._scores), self._shared[seeds]
        self.counts = np.bincount(scaffolds, weights, scaffold_count).astype(float)
        by_seed = np.maximum(np.bincount(seeds), 1)
        newest = self.values[-1] if len(self.values) else 0.0
        values = np.append(self.values, [newest] * (scaffold_count - len(self.values)))
        for _ in range(2):
            rest = scores - values[scaffolds]
            rest = (rest - (np.bincount(seeds, rest) / by_seed)[seeds]) * weights
            shifts = np.bincount(scaffolds, rest, scaffold_count) / np.maximum(self.counts, 1)
            values += shifts
        freedom = self.counts.sum() - self._shared.sum() - np.count_nonzero(self.counts) + 1
        squares = max(rest @ rest - self.counts @ shifts**2, 0.0)
        self.values, self.noise = values, float(squares + self._guess) / (max(freedom, 0) + 1)


class Odds:
    """How often an edit gains each of `SIZES`, learned from the edits so far."""

    def __init__(self) -> None:
        self.shares: Floats = _PRIOR
        self.evidence: dict[int, Floats] = {}
        """For each edit, the likelihood of each size."""

    def learn(self) -> None:
        """One step of expectation-maximization."""
        if self.evidence:
            weights = np.array(list(self.evidence.values())) * self.shares
            seen = (weights / weights.sum(axis=1, keepdims=True)).sum(axis=0)
            self.shares = (seen + _PRIOR_EDITS * _PRIOR) / (len(weights) + _PRIOR_EDITS)

    def sizes(self, likelihoods: Floats) -> Floats:
        """The chance of each size, for one edit or for a row of each."""
        weights = likelihoods * self.shares
        return np.asarray(weights / weights.sum(axis=-1, keepdims=True))


class Neighbourhood:
    """The champion's value and the edits next to it, each estimated in the light of the others.

    `others` has a mean and a variance for each neighbour. `signs` is 1 for a proposal and -1 for
    the champion's parent. If all the proposals fall short of a champion, it was lucky, and this
    takes that into account.
    """

    def __init__(self, own: Normal, others: Floats, signs: Floats, odds: Odds) -> None:
        self._grid = own.mean + np.sqrt(own.variance) * _GRID
        gaps = (others[:, 0, None] - self._grid) * signs[:, None]
        variances = (others[:, 1, None] + _SPREADS)[:, None, :]
        # The last term keeps a gap that no size explains from ruling out every value.
        fits = np.exp(-((gaps[:, :, None] - SIZES) ** 2) / (2 * variances)) / np.sqrt(variances)
        fits += 1e-12 / (1 + np.abs(gaps[:, :, None] - SIZES)) ** 8
        messages = fits @ odds.shares
        logs = np.log(messages).sum(axis=0) - _GRID**2 / 2
        self._belief = np.exp(logs - logs.max())
        self._without = self._belief / messages
        self._without /= self._without.sum(axis=1, keepdims=True)
        self.likelihoods: Floats = np.einsum("ng,ngs->ns", self._without, fits)
        self.champion = self._moments(self._belief / self._belief.sum())

    def champion_without(self, neighbour: int) -> Normal:
        """The champion's value by all the evidence but that neighbour's."""
        return self._moments(self._without[neighbour])

    def _moments(self, weights: Floats) -> Normal:
        mean = float(weights @ self._grid)
        step = self._grid[1] - self._grid[0]
        return Normal(mean, float(weights @ (self._grid - mean) ** 2 + step**2 / 12))


@dataclass
class Node:
    """A scaffold. `chance` and `gain` are for the edit from `parent`, with `gain` in effects."""

    parent: int | None
    children: list[int] = field(default_factory=list)
    drawn: Counter[str] = field(default_factory=Counter)
    scores: dict[str, float] = field(default_factory=dict)
    """Its first score on each seed, on the target, with higher as better."""
    audits: int = 0
    least_audits: int = 0
    """What it needs before a step, if it began on the champion's failures."""
    chance: float = 0.0
    gain: float = 0.0
    harms: str | None = None
    """The guard for whose sake it is barred."""
    hint: Normal = _UNKNOWN
    """For a former champion, what its other neighbours showed of its value."""


class Explorer:
    """`width` is the most audits in flight, and `proposal_cost` is in audits."""

    def __init__(
        self,
        gate: GateSettings,
        seeds: list[str],
        dims: Dims,
        proposal_cost: float,
        width: int,
    ) -> None:
        self.gate, self.nodes, self.lineage = gate, [Node(None)], [0]
        self.asking = False
        """Whether it waits for `add_proposal` or `add_none`."""
        self._seeds, self._dims = seeds, dims
        self._proposal_cost, self._width = proposal_cost, width
        self._numbers = {seed: number for number, seed in enumerate(seeds)}
        self._fits: dict[Dim, DimFit] = {}
        self._units: dict[Dim, float] = {}
        self._odds, self.luck = Odds(), random.Random(0)
        self._queued: deque[tuple[int, str, int]] = deque()
        self._value = _UNKNOWN
        self._exhausted: set[int] = set()
        self._witness: int | None = None
        """An earlier scaffold whose few audits leave open whether the next step did harm."""

    @property
    def champion(self) -> int:
        return self.lineage[-1]

    def next_audit(self, busy: Collection[int]) -> tuple[int, str, int] | None:
        """A scaffold, a seed and a replicate, or None to wait. `busy` have audits in flight."""
        if not self._queued:
            self._decide(busy)
        return self._queued.popleft() if self._queued else None

    def add_proposal(self, fixes: Sequence[str]) -> None:
        """Take a new edit of the champion. It starts on `fixes`, the seeds it was written for."""
        champion, number, batch = self.nodes[self.champion], len(self.nodes), self._batch()
        self.nodes.append(node := Node(self.champion))
        champion.children.append(number)
        for seed in (seed for seed in dict.fromkeys(fixes) if seed in champion.drawn):
            self._queue(number, seed)
        # Any edit looks good on the champion's failures, so as large a share of the rest is due.
        share = min(node.drawn.total() / max(self._failures(), 1), 1)
        node.least_audits = min(round(share * len(champion.scores)), MOST_SOUGHT)
        self._draw(self.champion, batch - champion.drawn.total())
        self._draw(number, batch - node.drawn.total(), self.champion)
        self.asking = False

    def add_none(self) -> None:
        """There are no more proposals for this champion."""
        self._exhausted.add(self.champion)
        self.asking = False

    def measured_gain(self, number: int) -> float | None:
        """A proposal's gain on its parent as the audits have it, in the target's units."""
        fit = self._fits[target] if (target := self._target) else None
        if not (fit and number < len(fit.counts) and fit.counts[number]):
            return None
        return float(fit.values[number] - fit.values[self.nodes[number].parent or 0])

    def tell(self, number: int, seed: str, scores: Scores | None) -> None:
        self.nodes[number].audits += 1
        if scores and self.gate.target is None:
            self._choose_target(scores)
        found = {self._dims[name]: score for name, score in (scores or {}).items()}
        for dim, score in (found | {UNSCORED: scores is None}).items():
            if self.gate.role(dim) != "recorded":
                if dim not in self._fits:
                    guess = dim.span / 6 if dim.bounded else max(score, 1e-9) / 2
                    self._fits[dim] = DimFit(len(self._seeds), guess)
                    self._units[dim] = self.gate.width(dim).of(max(score, 1e-9))
                self._fits[dim].add(number, self._numbers[seed], -dim.sign * score)
        if (target := self._target) and target in found:
            self.nodes[number].scores.setdefault(seed, -target.sign * found[target])
        self.luck.seed(self.luck.random() + sum(found.values()))

    def settle(self) -> list[float]:
        """Take the steps that the scores call for. Returns the promise of each proposal."""
        if not (target := self._target):
            return []
        for dim, fit in self._fits.items():
            if fit.grain or dim == target:
                fit.refit(len(self.nodes))
            if dim == target:  # scores that move in jumps cannot show a small gain without noise
                fit.noise = max(fit.noise, fit.grain * self._units[dim] / 2)
            if not dim.bounded and len(scores := fit.scores_of(0)):
                self._units[dim] = self.gate.width(dim).of(max(abs(scores.mean()), 1e-9))
        visited = set()
        while True:
            visited.add(self.champion)
            self._bar_harmful()
            around, promise = self._weigh()
            children = self.nodes[self.champion].children
            ready = [number for number in children if self._is_ready(number)]
            to = max(ready, key=lambda number: self.nodes[number].gain, default=None)
            if self.champion and self.nodes[self.champion].chance < STEP_BACK:
                to = self.lineage[-2]
            if to is None or to in visited:
                return promise
            known = around.champion_without(children.index(to) if to in children else -1)
            self.nodes[self.champion].hint = known.without(self._own(self.champion))
            self.lineage = [*self.lineage, to] if to in children else self.lineage[:-1]

    def gain(self) -> float:
        """The champion's gain on the start, in effects: the lesser of two flattering estimates."""
        if not self.champion:
            return 0.0
        by_steps = sum(self.nodes[step].gain for step in self.lineage[1:])
        return min(self._value.mean - self._known(0).mean, by_steps)

    def proof_pairs(self, alpha: float) -> tuple[float, float]:
        """The pairs that should prove the champion's gain, and its guards, with some bad luck."""
        needs, number = dict[Dim | None, float](), self.champion
        for dim, fit in self._fits.items():
            share, noise = self.gate.share_of_scale(dim), fit.noise / self._units[dim] ** 2
            if dim == self._target:
                lead = min(max(DISCOUNT * self.gain(), 1.0), MOST_LEAD)
            elif dim == UNSCORED:
                continue
            elif fit.grain and len(fit.values) > number:
                error = math.sqrt(noise * (1 / np.maximum(fit.counts[[0, number]], 1)).sum())
                harm = (fit.values[0] - fit.values[number]) / self._units[dim] - error
                lead = 1 - min(max(harm, 0), HARM)
            else:
                lead, noise = 1.0, 0.0
            gain, variance = min(lead * share, 0.9), 2 * noise * share**2
            pairs = proof_pairs(gain, variance, alpha)
            needs[dim] = pairs + PROOF_SLACK * math.sqrt(pairs * variance) / gain
        return needs.pop(self._target), max(needs.values(), default=0.0)

    def watches_seeds(self) -> bool:
        """Whether a proof must audit every seed, because a single one could veto."""
        return any(dim.tier == "critical" and dim != self._target for dim in self._fits)

    def bar(self, place: int, cause: str) -> None:
        """Go back to before the step at that place in the lineage, and never take it again."""
        self.nodes[self.lineage[place]].harms = cause
        del self.lineage[place:]

    @property
    def _target(self) -> Dim | None:
        """None until an audit has scored it."""
        dim = self._dims[self.gate.target] if self.gate.target else None
        return dim if dim in self._fits else None

    def _choose_target(self, scores: Scores) -> None:
        names = [name for name in scores if self._dims[name] not in USAGE]
        if len(names) != 1:
            raise GeodeError(
                f"the gate names no target, and the audits score {', '.join(scores)}. Name one, as "
                f"in Gate.improvement({next(iter(scores))!r})."
            )
        self.gate = replace(self.gate, target=names[0])

    def _is_ready(self, number: int) -> bool:
        """Whether a proposal's own scores make it worth a step, however often edits help."""
        node, is_scored = self.nodes[number], self._own(number).variance < _UNSCORED_VARIANCE
        is_ahead = node.chance > max(STEP, float(self._odds.shares @ HELPS)) and node.gain > 0
        return is_scored and is_ahead and node.audits >= node.least_audits and not node.harms

    def _decide(self, busy: Collection[int]) -> None:
        champion = self.nodes[self.champion]
        if not (target := self._target):
            if champion.drawn.total() < min(max(len(self._seeds), 10), 50):
                self._draw(0, 1)
            return
        promise = self.settle()
        champion, evidence, batch = self.nodes[self.champion], self._evidence(), self._batch()
        # A new proposal is worth its prior promise, less what it costs to get one.
        price = PATIENCE * min(math.sqrt(2 * self._proposal_cost * evidence), 3)
        exhausted = self.champion in self._exhausted
        bar = self._odds.shares @ _GAINS * (LAST_HOPE if exhausted else math.exp(-price))
        free = [(p, n) for p, n in zip(promise, champion.children, strict=True) if n not in busy]
        best, rival = max(free, default=(0.0, 0))
        tried = sum(self.nodes[number].drawn.total() for number in champion.children)
        own = champion.drawn.total()
        share = CHAMPION_SHARE if own >= len(self._seeds) else NEW_SEEDS_SHARE
        if self._witness is not None and self._witness not in busy:
            self._draw(self._witness, batch, self.champion)
        elif self.champion not in busy and own < share * tried:
            self._draw(self.champion, batch)
        elif best > bar:
            count = self.nodes[rival].drawn.total()
            unpaired = own <= count and own < len(self._seeds)
            doubtful = self._value.variance * 2 * evidence > 1 / count and own <= 4 * count
            if unpaired or (doubtful and self.champion not in busy):
                self._draw(self.champion, batch, rival)
            else:
                self._draw(rival, max(batch, count // 5), self.champion)
        elif not exhausted:
            self._ask(target, busy)

    def _ask(self, target: Dim, busy: Collection[int]) -> None:
        """Ask for a proposal, once the champion has shown failures that an edit could mend."""
        scores = -target.sign * self._fits[target].scores_of(self.champion)
        room, unit = float(np.abs(scores - target.best).sum()), self._units[target]
        spare = room - unit * len(scores) / 2 if target.bounded else 0.0
        drawn = self.nodes[self.champion].drawn.total()
        failures = self._failures() * drawn / max(len(scores), 1)  # with those still in flight
        if spare >= 0 and (failures >= FAILURES or drawn >= min(len(self._seeds), MOST_SOUGHT)):
            self._odds.learn()
            self.asking = True
        elif spare + 3 * target.span > 0 and self.champion not in busy:
            self._draw(self.champion, self._batch())  # a few worst scores would leave room to gain

    def _failures(self) -> int:
        assert self._target
        best = -self._target.sign * self._target.best
        return sum(score < best for score in self.nodes[self.champion].scores.values())

    def _evidence(self) -> float:
        """The nats for or against a gain that one audit brings."""
        assert self._target
        return self._units[self._target] ** 2 / (2 * self._fits[self._target].noise)

    def _batch(self) -> int:
        audits = min(round(BATCH_EVIDENCE / self._evidence()), 20)
        return max(audits, math.ceil(self._width / RACED), 2)

    def _draw(self, number: int, count: int, partner: int | None = None) -> None:
        """Queue audits in passes over the pool, with the seeds that `partner` has had first.

        Those on which it did well and badly take turns, so that a few stand for them all.
        """
        drawn, other = self.nodes[number].drawn, self.nodes[number if partner is None else partner]
        mean = sum(other.scores.values()) / max(len(other.scores), 1)
        for _ in range(count):
            done = drawn.total() // len(self._seeds)
            due = [seed for seed in other.drawn if drawn[seed] <= done < other.drawn[seed]]
            if not done:
                too_hard = sum(other.scores.get(seed, mean) - mean for seed in drawn) < -1e-9
                due = [s for s in due if (other.scores.get(s, mean) > mean) == too_hard] or due
            self._queue(
                number, self.luck.choice(due or [s for s in self._seeds if drawn[s] <= done])
            )

    def _queue(self, number: int, seed: str) -> None:
        self.nodes[number].drawn[seed] += 1
        self._queued.append((number, seed, self.nodes[number].drawn[seed]))

    def _own(self, number: int) -> Normal:
        target = self._target
        assert target
        fit, unit = self._fits[target], self._units[target]
        count = fit.counts[number] if number < len(fit.counts) else 0
        if not count:
            return Normal(
                fit.values[self.champion] / unit,
                _UNSCORED_VARIANCE if number != self.champion else 1,
            )
        return Normal(fit.values[number] / unit, fit.noise / unit**2 / count)

    def _known(self, number: int) -> Normal:
        return self._own(number).together_with(self.nodes[number].hint)

    def _weigh(self) -> tuple[Neighbourhood, list[float]]:
        """Update the edits next to the champion. A promise is a mean gain, with a loss as 0."""
        children, parent = self.nodes[self.champion].children, self.lineage[-2:-1]
        others = np.array([self._known(number) for number in children + parent]).reshape(-1, 2)
        signs = np.array([1.0] * len(children) + [-1.0] * len(parent))
        around = Neighbourhood(self._own(self.champion), others, signs, self._odds)
        sizes, self._value = self._odds.sizes(around.likelihoods), around.champion
        edits = children + [self.champion] * len(parent)
        self._odds.evidence.update(zip(edits, around.likelihoods, strict=True))
        for number, chance, gain in zip(edits, sizes @ HELPS, sizes @ SIZES, strict=True):
            self.nodes[number].chance, self.nodes[number].gain = float(chance), float(gain)
        promise = zip(children, (sizes @ _GAINS).tolist(), strict=False)
        return around, [0.0 if self.nodes[number].harms else each for number, each in promise]

    def _bar_harmful(self) -> None:
        """Bar proposals that harm a guard, and go back to before any step that does.

        A harm is inherited, so each step is judged together with all the scaffolds made from it.
        """
        guards = [(d, fit) for d, fit in self._fits.items() if fit.grain and d != self._target]
        places = {number: place for place, number in enumerate(self.lineage)}
        self._witness = None
        for dim, fit in guards:
            values, noise = fit.values / self._units[dim], fit.noise / self._units[dim] ** 2
            own = self.lineage
            heads = fit.counts[own].cumsum(), (fit.counts * values)[own].cumsum()
            children = np.array(self.nodes[self.champion].children, dtype=int)
            tails = fit.counts[children], (fit.counts * values)[children]
            for number in children[(_harm(heads, tails, noise) > HARM_ERRORS).any(axis=0)]:
                self.nodes[number].harms = self.nodes[number].harms or dim.name
            for number, node in enumerate(self.nodes):
                if number not in places and node.parent in places and not node.harms:
                    places[number] = places[node.parent]
            kept, groups = list(places), list(places.values())
            sums = [np.bincount(groups, each[kept]) for each in (fit.counts, fit.counts * values)]
            heads = sums[0].cumsum()[:-1], sums[1].cumsum()[:-1]
            tails = sums[0].sum() - heads[0], sums[1].sum() - heads[1]
            if not (harm := np.triu(_harm(heads, tails, noise))).any():
                continue
            place = int(harm.max(axis=0).argmax())
            if harm.max() > HARM_ERRORS:
                self.bar(place + 1, dim.name)
                return
            before = self.lineage[place]
            if heads[0][place] < tails[0][place] and self.nodes[before].drawn.total() < MOST_SOUGHT:
                self._witness = before


def _harm(heads: tuple[Floats, Floats], tails: tuple[Floats, Floats], noise: float) -> Floats:
    """By how many standard errors each tail is worse than each head, or 0 if that is not suspect.

    Both are counts of audits and sums of their values.
    """
    before, after = np.maximum(heads[0], 1e-9)[:, None], np.maximum(tails[0], 1e-9)
    loss = heads[1][:, None] / before - tails[1] / after
    errors = loss / np.sqrt(noise * (1 / before + 1 / after))
    return np.where((loss > HARM) & (errors > SUSPECT_ERRORS), errors, 0.0)
