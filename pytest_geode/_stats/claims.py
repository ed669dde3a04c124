"""What a gate must show about one dim, and the evidence for and against it so far.

Harm is the candidate's score minus the champion's, signed so that more is worse. A claim lies
between a bad harm, which acceptance must rule out, and a good one, which should pass:

    target: bad is 0, good is minus the effect        guard: bad is the margin, good is 0

The effect or margin is the claim's width. The tests see harm and width as shares of a scale: the
dim's range or, where it has no upper end, a cap set by the champion's earlier scores.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

import numpy as np

from pytest_geode._stats.dims import Dim
from pytest_geode._stats.planning import CAP
from pytest_geode._stats.sequential_test import Bets, Forecast, Noise, SequentialTest, upper_bounds
from pytest_geode._stats.settings import GateSettings
from pytest_geode._stats.verdict import DimResult, Status

WIDEST_CAP = 10.0  # the cap rises to the champion's second highest score, up to so many means
CHANCE_LOSSES = 0.1  # the share of pairs that the champion may lose, and still excuse the candidate


class Claim:
    """One dim's pairs, and two tests on them. `horizon` is the number of pairs, if it is fixed."""

    def __init__(self, dim: Dim, gate: GateSettings, horizon: int | None) -> None:
        self.dim, self.role, self.width = dim, gate.role(dim), gate.width(dim)
        self.needed = -math.log(gate.alpha)
        """The evidence that rules out the bad harm."""
        narrowed = 1 - self.width.units / dim.span  # the worst loss, where the width is added
        target = self.role == "target"
        self.support = SequentialTest(1.0 if target else narrowed, caution=0.85)
        """Bets against the bad harm, on the pairs that both arms scored."""
        self.doubt = SequentialTest(narrowed if target else 1.0, caution=0.25 if target else 0.45)
        """Bets against the good harm, on the same pairs."""
        self.cautious, self.cautious_doubt = self.support, self.doubt
        """The same, with unscored audits at the worst score. They part at the first of those."""
        self.held = self.failed = False
        self.needs_excuse = True
        """Until the claim is proved without the champion's unscored audits."""
        self.seeds: list[str] = []
        self.old: list[float] = []
        self.new: list[float] = []
        self.champion_lost = self.candidate_lost = 0
        """The pairs in which only that arm's score is missing."""
        self._credit = 0.0  # the evidence that `cautious` won where the champion was unscored
        self._horizon, self._noise = horizon, Noise()
        self._scales: list[float] = []
        self._unmatched: dict[int, float] = {}  # gains without a champion, by their place in bets
        self._old_sum = self._new_sum = self._largest_harm = self._largest_gain = 0.0
        self._highest = [0.0, 0.0]  # the champion's second highest score, and its highest
        self._sign, self._bounded, self._best = dim.sign, dim.bounded, dim.best
        self._scale = dim.span if dim.bounded else CAP * self.width.units
        self._forecast = self._next_forecast()

    def add(self, seed: str, old: float, new: float) -> None:
        """Take a pair that both arms scored."""
        for_it, against = self._gains(old, new)
        self.support.add(for_it, self._forecast)
        self.doubt.add(against, self._forecast)
        if self.cautious is not self.support:
            self._add_cautious(for_it, against)
        self._record(seed, old, new)
        self._forecast = self._next_forecast()
        self._settle()

    def add_lost(self, old: float | None, new: float | None) -> None:
        """Take a pair that only one arm scored. The missing score counts as the worst.

        If chance loses a share b of each arm, the mean gain is then 1 - b times what it would be
        without those losses, and so has the same sign. For that, a pair earns the width only
        where the champion is scored.
        """
        if self.cautious is self.support:
            self.cautious, self.cautious_doubt = self.support.fork(), self.doubt.fork()
        if old is not None:
            self.candidate_lost += 1
            self._add_cautious(*(self._gains(old, self.dim.worst) if self._bounded else (-1, 1)))
        elif new is not None:
            self.champion_lost += 1
            if self._losses_excuse:
                gain = abs(self.dim.worst - new) / self._scale if self._bounded else 1.0
                before = self.cautious.evidence
                self._add_cautious(gain, -min(gain, self.doubt.worst_loss))
                self._credit += self.cautious.evidence - before
        self._settle()

    def add_unmatched(self, new: float | None) -> None:
        """Take a candidate's score against the best possible one, which can only understate it."""
        score = self.dim.worst if new is None else new
        self._unmatched[len(self.support.bets)] = -self.dim.headroom(score) / self._scale
        for test in {self.support, self.cautious}:
            test.add(self._gains(self._best, score)[0], self._forecast)
        self._settle()

    @property
    def proved(self) -> bool:
        """Whether the scored pairs rule out the bad harm, and their plain means pass too.

        Later pairs could contradict the proof, and so could a runaway that the cap cut off.
        """
        if self.support.peak < self.needed:
            return False
        if self.role == "target":
            return self._sign * (self._new_sum - self._old_sum) < 0
        return not self.pairs_to_offset

    @property
    def pairs_to_offset(self) -> float:
        """How many harmless pairs would bring a guard's plain totals within its margin.

        With no upper end, the worst pair counts twice, as far as the champion has none like it:
        a gate that looks after every pair would otherwise accept in the lull between runaways.
        """
        harm = self._sign * (self._new_sum - self._old_sum)
        harm += max(self._largest_harm - self._largest_gain, 0)
        count, width = len(self.old), self.width.of(self.means[0])
        return max(harm - count * width, 0) / (width or harm or 1)

    @property
    def against(self) -> float:
        """The evidence for giving up."""
        if not self.old:
            return 0.0
        if self.role != "target":  # a harm under half the margin can pass, however sure it is
            return self.doubt.evidence if self.gain <= -0.5 else 0.0
        by_ratio = self.support.no_gain(self.hoped, self._noise)
        return max(by_ratio, self.doubt.evidence - 0.35)  # the bet is quicker among ties

    @property
    def needs_no_champion(self) -> bool:
        """Whether the best score can stand in for the champion's, with a hope of holding."""
        if not (self._bounded and self.old and self.role == "guard") or self.support.evidence < -3:
            return False
        return self.dim.headroom(self.means[0]) < self.width.units / 2

    @property
    def all_worst(self) -> bool:
        """Whether every score of both arms was the worst, so that nothing could have shown."""
        worst = self.dim.worst
        return all(old == worst == new for old, new in zip(self.old, self.new, strict=True))

    @property
    def means(self) -> tuple[float, float]:
        return self._old_sum / len(self.old), self._new_sum / len(self.new)

    @property
    def hoped(self) -> float:
        """The mean gain that the bets aim at, as a share of the scale."""
        return self._forecast.mean

    @property
    def gain(self) -> float:
        """The candidate's mean gain, in widths."""
        old, new = self.means
        return self._sign * (old - new) / (self.width.of(old) or 1e-12)

    def lead(self) -> tuple[float, float]:
        """That gain and its standard error."""
        return self.gain, math.sqrt(self.doubt.scatter) / len(self.old) / self.hoped

    def seed_harms(self) -> dict[str, float]:
        """Each seed's mean harm, in widths."""
        pairs = defaultdict(list)
        for seed, old, new in zip(self.seeds, self.old, self.new, strict=True):
            pairs[seed].append(new - old)
        unit = self._sign * (self.width.of(self.means[0]) or 1)
        return {seed: fmean(changes) / unit for seed, changes in pairs.items()}

    def _gains(self, old: float, new: float) -> tuple[float, float]:
        """What the pair gives `support`, and what it gives `doubt`."""
        scale = self._scale
        if not scale:  # no cap yet, since the champion has used nothing
            if old or not self.old:
                return 0.0, 0.0
            old, new, scale = 1.0, math.inf if new else 1.0, CAP
        harm, width = self._sign * (new - old) / scale, self.width.of(old) / scale
        for_it, against = (-harm, harm + width) if self.role == "target" else (width - harm, harm)
        if self._bounded:
            return for_it, against
        return min(max(for_it, -1.0), 1.0), min(max(against, -1.0), 1.0)

    def _add_cautious(self, for_it: float, against: float) -> None:
        self.cautious.add(for_it, self._forecast)
        self.cautious_doubt.add(against, self._forecast)

    def _record(self, seed: str, old: float, new: float) -> None:
        self.seeds.append(seed)
        self.old.append(old)
        self.new.append(new)
        self._scales.append(scale := self._scale)
        self._old_sum += old
        self._new_sum += new
        if self._bounded:
            self._noise.add(abs(old - self._best) / scale, abs(new - self._best) / scale)
            return
        self._noise.add(*(min(score / (scale or math.inf), 1.0) for score in (old, new)))
        self._largest_harm = max(self._largest_harm, self._sign * (new - old))
        self._largest_gain = max(self._largest_gain, self._sign * (old - new))
        self._highest = sorted([*self._highest, old])[1:]
        mean = self.means[0]
        usual_high = min(self._highest[0], WIDEST_CAP * mean)
        self._scale = max(CAP * max(mean, self.width.units), usual_high)

    def _next_forecast(self) -> Forecast:
        count = len(self.old)
        width = self.width.of(self._old_sum / count if count else 0.0)
        hoped = width / self._scale if width and self._scale else self.width.share / CAP
        if not self._horizon:
            return self._noise.forecast(hoped, math.inf)
        # A fixed sample aims near the least that it can show, which gives the narrowest interval.
        variance = (self.doubt.scatter + self._noise.variance) / (count + 1)
        least = math.sqrt(2 * self.needed * variance / self._horizon)
        most = max(1.4 * least, 4 * self.needed / self._horizon)
        return self._noise.forecast(max(hoped, least), most)

    @property
    def _losses_excuse(self) -> bool:
        """Whether the champion loses few enough audits for them to excuse the candidate's."""
        pairs = len(self.old) + self.champion_lost + self.candidate_lost
        share = max(CHANCE_LOSSES, self.width.units / self.dim.span)
        return self.champion_lost <= share * pairs + 2

    def _settle(self) -> None:
        self.needs_excuse &= self.cautious.evidence - self._credit < self.needed
        excused = self.cautious.peak >= self.needed and self._losses_excuse
        self.held = (excused or not self.needs_excuse) and self.proved

    def bets(self) -> tuple[Bets, Bets]:
        """The records that bound the harm and the gain: in shares if the width is, or in units."""
        old, new, scales = np.array(self.old), np.array(self.new), np.array(self._scales, float)
        per_unit = np.divide(1, scales, out=np.zeros_like(scales), where=scales > 0)
        harms, (mean, other) = self._sign * (new - old) * per_unit, self.means
        unit = mean if self.width.share else 1.0
        seen = self._sign * (other - mean) / unit if unit else 0.0
        most = self._scale / unit if unit else 0.0
        slopes = old * per_unit if self.width.share else per_unit
        same = 1.0 / self._scale if self._bounded and not self.width.share else None
        gains, capped = -harms, not self._bounded
        if self._unmatched:
            places = [place - i for i, place in enumerate(self._unmatched)]
            gains = np.insert(gains, places, list(self._unmatched.values()))
        return (
            Bets(self.support.bets, gains, same or slopes, capped, seen, most + abs(seen)),
            Bets(self.doubt.bets, harms, same or slopes, capped, -seen, most + abs(seen)),
        )

    def result(self, most_harm: float, most_gain: float) -> DimResult:
        """The means, with the interval that these bounds from `bets` give."""
        old, new = self.means
        unit, width = old if self.width.share else 1.0, self.width.of(old)
        most_harm, most_gain = (
            min(bound * unit if unit else math.inf, self.dim.span)
            for bound in (most_harm, most_gain)
        )
        if self.held and self.role != "recorded":  # what was once ruled out stays so
            bad = width if self.role == "guard" else 0.0
            most_harm = max(min(most_harm, bad), self._sign * (new - old))
        low, high = sorted((self._sign * most_harm, -self._sign * most_gain))
        return DimResult(
            name=self.dim.name,
            role=self.role,
            better=self.dim.better,
            champion=_tidy(old),
            candidate=_tidy(new),
            difference=_tidy(new - old),
            low=_tidy(low if self._bounded else max(low, -old)),
            high=_tidy(high),
            margin=_tidy(width) if self.role == "guard" else None,
            status=self._status(),
        )

    def _status(self) -> Status:
        if self.role == "recorded":
            return "recorded"
        if self.failed:
            return "no gain" if self.role == "target" else "regressed"
        if self.held:
            return "improved" if self.role == "target" else "held"
        return "open"


def results(claims: Sequence[Claim], alpha: float) -> tuple[DimResult, ...]:
    """Each claim's means, and the interval of differences that its bets do not rule out."""
    bounds = upper_bounds([record for claim in claims for record in claim.bets()], alpha)
    return tuple(map(Claim.result, claims, bounds[::2], bounds[1::2]))


def _tidy(value: float) -> float:
    return round(value, 12) + 0.0  # adding 0.0 turns -0.0 into 0.0
