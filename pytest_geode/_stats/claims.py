"""What a gate must show about one dim, and the evidence for and against it so far.

Harm is the candidate's score minus the champion's, signed so that more is worse. A claim lies
between a bad harm, which acceptance must rule out, and a good one, which should pass:

    target: bad is 0, good is minus the effect        guard: bad is the margin, good is 0
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

import numpy as np

from pytest_geode._stats.dims import Amount, Dim
from pytest_geode._stats.planning import CAP
from pytest_geode._stats.sequential_test import Bets, Forecast, SequentialTest, upper_bounds
from pytest_geode._stats.verdict import DimResult, Role, Status

WIDEST_CAP = 10.0  # the cap rises to the champion's second highest score, up to so many means
WIDEST_RATIO = 100.0  # where the interval of a dim with no upper end stops, in champion's means


class Claim:
    """`support` tests against the bad harm and `doubt` against the good one, on scored pairs.

    Once an arm has lost an audit, `cautious` repeats `support` with lost audits at the worst score,
    and `cautious_doubt` tells when that is hopeless. The tests see harm as a share of a scale: the
    dim's range or, where it has none, a cap set by the champion's scores in the earlier pairs.
    `horizon` is the number of pairs, if it is fixed, and `needed` the evidence that accepts.
    """

    def __init__(
        self, dim: Dim, role: Role, width: Amount, needed: float, horizon: int | None = None
    ) -> None:
        self.dim, self.role, self.width, self.needed = dim, role, width, needed
        self.support, self.doubt = SequentialTest(caution=0.9), SequentialTest(caution=0.3)
        self.cautious: SequentialTest | None = None
        self.cautious_doubt: SequentialTest | None = None
        self.held = self.failed = False
        self.against = 0.0
        """The evidence for giving up."""
        self.seeds: list[str] = []
        self.old: list[float] = []
        self.new: list[float] = []
        self.lost = [0, 0]
        """The pairs in which only the champion's score is missing, and only the candidate's."""
        self._scales: list[float] = []
        self._unmatched: dict[int, float] = {}
        self._sign, self._bounded, self._span, self._best = (
            dim.sign,
            dim.bounded,
            dim.span,
            dim.best,
        )
        self._reach = math.sqrt(2 * needed / horizon) if horizon else 0.0
        self._old_sum = self._new_sum = self._harms = self._squares = self._extremes = 0.0
        self._largest_harm = self._cubes = 0.0
        self._highest = [0.0, 0.0]  # the champion's second highest score, and its highest

    def add(self, seed: str, old: float, new: float) -> None:
        """Take a pair that both arms scored."""
        scale, forecast = self._forecast()
        for_it, against = self._gains(old, new, scale)
        loss = self._worst_loss()
        if self.role == "target":
            self._weigh_giving_up(for_it, forecast.mean)
            self.support.add(for_it, 1.0, forecast)
            self.doubt.add(against, loss, forecast)
            self.against = max(self.against, self.doubt.evidence - 0.5)  # quicker among ties
        else:
            self.support.add(for_it, loss, forecast)
            self.doubt.add(against, 1.0, forecast)
            self.against = self.doubt.evidence
        if self.cautious:
            self._add_cautious(for_it, against, forecast)
        self.seeds.append(seed)
        self.old.append(old)
        self.new.append(new)
        self._scales.append(scale)
        self._old_sum += old
        self._new_sum += new
        if self._bounded:
            old, new = abs(old - self._best) / scale, abs(new - self._best) / scale
            self._harms += old + new
            self._squares += old * old + new * new
            self._extremes += old**6 + new**6
        else:
            self._highest = sorted([*self._highest, old])[1:]
            self._largest_harm = max(self._largest_harm, self._sign * (new - old))
        if self.support.peak >= self.needed:
            self._settle()

    def add_lost(self, old: float | None, new: float | None) -> None:
        """Take a pair that only one arm scored. The missing score counts as the worst."""
        if self.cautious is None:
            self.cautious, self.cautious_doubt = self.support.fork(), self.doubt.fork()
        self.lost[new is None] += 1
        scale, forecast = self._forecast()
        if self._bounded:
            old, new = (self.dim.worst if score is None else score for score in (old, new))
            for_it, against = self._gains(old, new, scale)
        else:
            for_it, against = (-1.0, 1.0) if new is None else (1.0, -1.0)
        self._add_cautious(for_it, against, forecast)
        self._settle()

    @property
    def needs_no_champion(self) -> bool:
        """Whether the best score can stand in for the champion's, with a hope of holding."""
        if not (self._bounded and self.old and self.role == "guard") or self.support.evidence < -3:
            return False
        return self.dim.headroom(self._old_sum / len(self.old)) < self.width.units / 2

    def add_unmatched(self, new: float | None) -> None:
        """Take a candidate's score against the best possible one, which can only understate it."""
        scale, forecast = self._forecast()
        score = self.dim.worst if new is None else new
        for_it, _ = self._gains(self._best, score, scale)
        self._unmatched[len(self.support.bets)] = self.dim.headroom(score) / scale
        for test in filter(None, (self.support, self.cautious)):
            test.add(for_it, self._worst_loss(), forecast)
        self._settle()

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
        """The distance between the good and the bad harm, as a share of the scale."""
        return self._forecast()[1].mean

    def lead(self) -> tuple[float, float]:
        """The candidate's mean gain and its standard error, in margins or effects."""
        count, (old, new) = len(self.old), self.means
        variance = self.doubt.squares / count - (self.doubt.total / count) ** 2
        error = math.sqrt(max(variance, 0) / count) / self.hoped
        return self._sign * (old - new) / (self.width.of(old) or 1), error

    def seed_harms(self) -> dict[str, float]:
        """Each seed's mean harm, in margins or effects."""
        pairs = defaultdict(list)
        for seed, old, new in zip(self.seeds, self.old, self.new, strict=True):
            pairs[seed].append(new - old)
        unit = self._sign * (self.width.of(self.means[0]) or 1)
        return {seed: fmean(changes) / unit for seed, changes in pairs.items()}

    def _forecast(self) -> tuple[float, Forecast]:
        """The next pair's scale, and what the earlier pairs lead one to expect of it."""
        count = len(self.old)
        mean = self._old_sum / count if count else 0.0
        scale = self._span
        if not self._bounded:
            scale = max(CAP * max(mean, self.width.units), min(self._highest[0], WIDEST_CAP * mean))
        hoped = (self.width.units + self.width.share * mean) / scale if scale else 0.0
        hoped = hoped or self.width.share / CAP
        spread = self._spread()
        extreme = self._extremity(1.0 if self._span == 1 else 0.2)
        if self._reach:  # a fixed sample that is too small for `hoped` aims at what it can show
            variance = (self.doubt.squares - self.doubt.total**2 / (count + 1) + spread) / (
                count + 1
            )
            hoped = max(hoped, self._reach * math.sqrt(variance))
        variance, disasters = spread * (0.15 + 0.4 * extreme), spread * 0.4 * extreme
        return scale, Forecast(hoped, variance, disasters, 1.2 - 0.2 * extreme)

    def _extremity(self, guess: float) -> float:
        """Near 1 where bad scores are the worst score, as with pass/fail, and near 0 where not."""
        return (self._extremes + guess / 2) / (self._harms + 0.5) if self._bounded else 0.2

    def _spread(self) -> float:
        """The variance of a pair if its arms were unrelated, after one imagined middling pair."""
        count = len(self.old)
        return (self._squares - self._harms**2 / (2 * count + 1) + 0.25) / (count + 1)

    def _gains(self, old: float, new: float, scale: float) -> tuple[float, float]:
        """The pair's gain against the bad harm, and against the good one."""
        if not scale:  # the champion has used nothing so far, so there is no scale
            if old or not self.old:
                return 0.0, 0.0
            old, new, scale = 1.0, math.inf if new else 1.0, CAP
        harm = self._sign * (new - old) / scale
        width = (self.width.units + self.width.share * old) / scale
        for_it, against = (-harm, harm + width) if self.role == "target" else (width - harm, harm)
        if self._bounded:
            return for_it, against
        return min(max(for_it, -1.0), 1.0), min(max(against, -1.0), 1.0)

    def _worst_loss(self) -> float:
        return 1 - self.width.units / self._span

    def _weigh_giving_up(self, gain: float, hoped: float) -> None:
        """Wald's Gaussian likelihood ratio of no gain to the effect, with credit for overshoot.

        It is quicker than `doubt`, which allows for the worst case, and can cost only power.
        """
        earlier, count = self.support, len(self.old)
        squares = earlier.squares - earlier.total**2 / max(count, 1)
        variance = (squares + 0.85 * self._spread()) / (max(count, 1) + 1)
        # Where bad scores are extreme, a gain may come as rare jumps that have not been seen yet.
        extreme, missing = self._extremity(1.0), max(hoped - earlier.total / max(count, 1), 0)
        variance = max(variance, 0.3 * hoped * extreme) + 0.7 * missing * extreme
        self._cubes += abs(gain) ** 3
        overshoot = self._cubes / (3 * (earlier.squares + gain * gain) or 1)
        shortfall = (count + 1) * hoped / 2 - earlier.total - gain
        self.against = (shortfall + overshoot) * hoped / variance

    def _add_cautious(self, for_it: float, against: float, forecast: Forecast) -> None:
        assert self.cautious is not None
        assert self.cautious_doubt is not None
        loss = self._worst_loss()
        self.cautious.add(for_it, 1.0 if self.role == "target" else loss, forecast)
        self.cautious_doubt.add(against, loss if self.role == "target" else 1.0, forecast)

    def _settle(self) -> None:
        proved = min(self.support.peak, (self.cautious or self.support).peak) >= self.needed
        self.held = proved and self.totals_agree()

    def totals_agree(self) -> bool:
        """The plain totals must pass too, since later pairs or a cap can belie the proof.

        A guard with no upper end is forgiven its one worst pair.
        """
        count, harm = len(self.old), self._sign * (self._new_sum - self._old_sum)
        if self.role == "target":
            return harm < 0
        return harm - self._largest_harm <= count * self.width.of(self._old_sum / count)

    def _records(self) -> tuple[Bets, Bets]:
        """For the upper bound of the harm, and of the gain: in shares if the width is, or units."""
        old, new, scales = np.array(self.old), np.array(self.new), np.array(self._scales, float)
        per_unit = np.divide(1, scales, out=np.zeros_like(scales), where=scales > 0)
        harms, (mean, other) = self._sign * (new - old) * per_unit, self.means
        unit = mean if self.width.share else 1.0
        seen = self._sign * (other - mean) / unit if unit else 0.0
        most = self._span if self._bounded else WIDEST_RATIO * max(mean, other)
        most = most / unit if unit else 0.0
        slopes = old * per_unit if self.width.share else per_unit
        same = 1.0 / self._span if self._bounded and not self.width.share else None
        gains = -harms
        if self._unmatched:
            places = [place - i for i, place in enumerate(self._unmatched)]
            gains = np.insert(gains, places, [-harm for harm in self._unmatched.values()])
        capped = not self._bounded
        return (
            Bets(self.support.bets, gains, same or slopes, capped, seen, most),
            Bets(self.doubt.bets, harms, same or slopes, capped, -seen, most),
        )

    def _result(self, most_harm: float, most_gain: float) -> DimResult:
        old, new = self.means
        unit, width = old if self.width.share else 1.0, self.width.of(old)
        most_harm, most_gain = most_harm * unit, most_gain * unit
        if self.held and self.role != "recorded":  # what was once ruled out stays so
            bad = width if self.role == "guard" else 0.0
            most_harm = max(min(most_harm, bad), self._sign * (new - old))
        low, high = sorted((self._sign * most_harm, -self._sign * most_gain))
        if not self._bounded:
            low = max(low, -old)
        return DimResult(
            name=self.dim.name,
            role=self.role,
            better=self.dim.better,
            champion=_tidy(old),
            candidate=_tidy(new),
            difference=_tidy(new - old),
            low=_tidy(low),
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
    bounds = upper_bounds([record for claim in claims for record in claim._records()], alpha)
    return tuple(map(Claim._result, claims, bounds[::2], bounds[1::2]))


def _tidy(value: float) -> float:
    return round(value, 12) + 0.0  # adding 0.0 turns -0.0 into 0.0
