"""The question that a comparison answers, the error rates of the answer, and what it may spend."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Integral, Real

from pytest_geode._stats.dims import Dim, Dims, Scores
from pytest_geode._stats.planning import SPAN, check_rates, clean_audits, fixed_audits
from pytest_geode._stats.verdict import GateKind
from pytest_geode.errors import GeodeError

Audited = Iterable[tuple[str, Scores | None]]
"""Audits as (seed, scores), oldest first. None stands for an unscored audit."""

DEFAULT_EFFECT = 0.5  # points
DESIGN_SD = 2.5  # the within-seed sd, in points, at which the default budget keeps the power
PATIENCE = 2.5  # under 1% of sequential tests outlast this multiple of the fixed-sample size
MIN_ROUNDS = 5
MAX_BUDGET = 200_000
LEAD = 1.5  # a noisy seed may take this multiple of an even share of the budget
SOLO_REPLICATES = 30  # enough to settle a suspect seed, or a dim that a single seed scores


@dataclass(frozen=True)
class Terms:
    """The settings of a `Gate`, whose constructors describe them."""

    kind: GateKind
    target: str | None = None
    effect: float | None = None
    alpha: float = 0.05
    power: float = 0.8
    margin: float = 1.0
    max_audits: int | None = None

    def __post_init__(self) -> None:
        if self.kind not in ("improvement", "no-regression"):
            raise GeodeError(f"a gate is 'improvement' or 'no-regression', not {self.kind!r}.")
        if not isinstance(self.target, str | None):
            raise GeodeError(f"a gate's target is the name of one dim, not {self.target!r}.")
        if self.kind == "no-regression" and (self.target, self.effect) != (None, None):
            raise GeodeError("a no-regression gate has no target or effect; it takes a margin.")
        for name in ("alpha", "power", "margin", *(() if self.effect is None else ("effect",))):
            value = getattr(self, name)
            if not (isinstance(value, Real) and 0 < float(value) < math.inf):
                raise GeodeError(f"a gate's {name} must be a number above 0, not {value!r}.")
        check_rates(self.alpha, self.power)
        if self.margin >= SPAN:
            raise GeodeError(
                f"margin is in points of a 1–10 scale and must be below 9, not {self.margin:g}."
            )
        _check_count("max_audits", self.max_audits)

    def effect_points(self, target: Dim) -> float:
        """The gain to detect, in points of a 1–10 scale."""
        if self.effect is None:
            return DEFAULT_EFFECT
        if self.effect >= target.span:
            raise GeodeError(
                f"effect {self.effect:g} is out of reach: {target.name} runs from {target.min:g} "
                f"to {target.max:g}, and the effect is in those units."
            )
        return self.effect / target.point

    def margin_points(self, dim: Dim) -> float:
        """The regression to rule out on `dim`, in points of a 1–10 scale."""
        return self.margin if dim.margin is None else dim.margin / dim.point

    def budget(self, seed_count: int, dims: Dims, k: int | None = None) -> int:
        """The most audits that a comparison may use. A `k` overrides `max_audits`."""
        _check_count("K", k)
        if seed_count < 1:
            raise GeodeError("a gate needs at least one seed.")
        if k is not None:
            budget = 2 * seed_count * k
        else:
            budget = self.max_audits or self._default_budget(seed_count, dims)
        if budget > MAX_BUDGET:
            raise GeodeError(
                f"this gate could take {budget:,} audits, and the limit is {MAX_BUDGET:,}. Ask "
                "for a larger effect or margin, or set a lower max_audits or K."
            )
        return budget

    def replicates(self, seed_count: int, dims: Dims, k: int | None = None) -> int:
        """The highest replicate number that a comparison may ask for."""
        budget = self.budget(seed_count, dims, k)
        share = math.ceil(LEAD * budget / (2 * seed_count))
        least = math.ceil(clean_audits(self.margin, self.alpha) / seed_count)
        return k or max(1, min(max(share, least, SOLO_REPLICATES), budget - seed_count + 1))

    def least_audits(self, dims: Dims, scored: Iterable[str] | None = None) -> int:
        """The fewest candidate audits that could accept, if some guard is scored.

        Given the dims known to be `scored`, an improvement gate assumes no guard but those.
        """
        margins = [self.margin_points(dim) for dim in dims.values() if dim.guarded]
        known = [dims.require(name) for name in scored or () if name != self.target]
        needed = [self.margin_points(dim) for dim in known if dim.guarded]
        if self.kind == "no-regression" or scored is None:
            needed.append(max(margins, default=self.margin))
        # Two arms that each pass half the time split perfectly in one pair of four.
        clearest = max(math.ceil(math.log(self.alpha) / math.log(1 / 4)), 2)
        return max([clearest, *(clean_audits(margin, self.alpha) for margin in needed)])

    def _default_budget(self, seed_count: int, dims: Dims) -> int:
        margins = [self.margin_points(dim) for dim in dims.values() if dim.guarded] or [self.margin]
        each_guard = 1 - (1 - self.power) / len(margins)
        fixed = fixed_audits(DESIGN_SD, min(margins), self.alpha, each_guard)
        if self.kind == "improvement":
            target = Dim("the target") if self.target is None else dims.require(self.target)
            effect = self.effect_points(target)
            fixed = max(fixed, fixed_audits(DESIGN_SD, effect, self.alpha, self.power))
        # Pass/fail scores are noisier than DESIGN_SD, and a wide margin is where they are used.
        audits = max(PATIENCE * fixed, 40 * clean_audits(min(margins), self.alpha))
        return 2 * seed_count * max(MIN_ROUNDS, math.ceil(audits / (2 * seed_count)))


def _check_count(name: str, value: object) -> None:
    if value is not None and not (isinstance(value, Integral) and int(value) > 0):
        raise GeodeError(f"{name} must be a whole number above 0, not {value!r}.")
