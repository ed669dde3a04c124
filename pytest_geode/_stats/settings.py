"""The question that a comparison answers, the error rates of the answer, and what it may spend."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from numbers import Integral, Real

from pytest_geode._stats.dims import Amount, Dim, Dims
from pytest_geode._stats.planning import CAP, SPAN, check_rates, clean_audits, pairs_to_prove
from pytest_geode._stats.verdict import GateKind, Role
from pytest_geode.errors import GeodeError

Margin = float | Mapping[str, float | str] | None

DEFAULT_EFFECT = 0.5  # points
DEFAULT_MARGIN = 1.0  # points
DEFAULT_RATE_MARGIN = 0.05  # on a dim that runs from 0 to 1
DEFAULT_SHARE = Amount(share=0.1)  # on a dim with no upper end
DESIGN_SD = 2.5  # a noisy judge's sd within a seed, in points
DESIGN_VARIANCE = 0.5  # of a pair, over the squared range: each audit passes or fails like a coin
MAX_BUDGET = 200_000


@dataclass(frozen=True)
class GateSettings:
    """The settings of a `Gate`, whose constructors describe them."""

    kind: GateKind
    target: str | None = None
    effect: float | str | None = None
    alpha: float = 0.05
    power: float = 0.8
    margin: Margin = None
    max_audits: int | None = None

    def __post_init__(self) -> None:
        if self.kind not in ("improvement", "no-regression"):
            raise GeodeError(f"a gate is 'improvement' or 'no-regression', not {self.kind!r}.")
        if not isinstance(self.target, str | None):
            raise GeodeError(f"a gate's target is the name of one dim, not {self.target!r}.")
        if self.kind == "no-regression" and (self.target, self.effect) != (None, None):
            raise GeodeError("a no-regression gate has no target or effect; it takes a margin.")
        for name, value in (("alpha", self.alpha), ("power", self.power)):
            if not (isinstance(value, Real) and 0 < float(value) < math.inf):
                raise GeodeError(f"a gate's {name} must be a number above 0, not {value!r}.")
        check_rates(self.alpha, self.power)
        if self.effect is not None:
            Amount.parse(self.effect, "a gate's effect")
        if isinstance(self.margin, Mapping):
            object.__setattr__(self, "margin", dict(self.margin))
            for name, margin in self.margin.items():
                Amount.parse(margin, f"the margin of {name}")
        elif self.margin is not None and not (
            isinstance(self.margin, Real) and 0 < float(self.margin) < SPAN
        ):
            raise GeodeError(
                f"a gate's margin must be a number above 0 and below 9, in points of a 1–10 scale, "
                f'or margins by dim, such as {{"passed": 0.02, "tokens": "10%"}}; '
                f"not {self.margin!r}."
            )
        _check_count("max_audits", self.max_audits)

    def __hash__(self) -> int:
        return hash((self.kind, self.target, self.effect, self.alpha, self.power))

    @property
    def named_margins(self) -> Mapping[str, float | str]:
        return self.margin if isinstance(self.margin, Mapping) else {}

    def role(self, dim: Dim) -> Role:
        if dim.name == self.target:
            return "target"
        return "guard" if dim.guarded or dim.name in self.named_margins else "recorded"

    def width(self, dim: Dim) -> Amount:
        """The effect if `dim` is the target, and otherwise its margin."""
        return self.effect_on(dim) if dim.name == self.target else self.margin_on(dim)

    def effect_on(self, dim: Dim) -> Amount:
        """The gain to detect."""
        if self.effect is not None:
            return _within_range(dim, self.effect, "effect")
        return Amount(DEFAULT_EFFECT * dim.point) if dim.bounded else DEFAULT_SHARE

    def margin_on(self, dim: Dim) -> Amount:
        """The regression to rule out: the most specific margin that was given, or the default."""
        if (own := self.named_margins.get(dim.name, dim.margin)) is not None:
            return _within_range(dim, own, "margin")
        if not dim.bounded:
            return DEFAULT_SHARE
        if self.margin is not None and not isinstance(self.margin, Mapping):
            return Amount(self.margin * dim.point)
        rate = (dim.min, dim.max) == (0, 1)
        return Amount(DEFAULT_RATE_MARGIN if rate else DEFAULT_MARGIN * dim.point)

    def margin_note(self, dims: Iterable[Dim]) -> str:
        """What a single number means on a 0–1 dim, where it is easily taken for the dim's units."""
        if not isinstance(self.margin, int | float) or self.margin >= 1:
            return ""
        for dim in dims:
            if dim.span == 1 and dim.margin is None and self.role(dim) == "guard":
                return (
                    f"A margin of {self.margin:g} is in points of a 1–10 scale, so on {dim.name} "
                    f"it is {self.margin * dim.point:.2g}. For {self.margin:g} there, give it by "
                    f"dim, as {dim.name}={self.margin:g} or {{{dim.name!r}: {self.margin:g}}}."
                )
        return ""

    def claimed(self, dims: Dims, scored: Iterable[str] = ()) -> list[Dim]:
        """The dims that are known, before any audit, to need a claim."""
        names = dict.fromkeys([*filter(None, [self.target]), *self.named_margins, *scored])
        return [dim for dim in map(dims.require, names) if self.role(dim) != "recorded"]

    def share_of_scale(self, dim: Dim) -> float:
        """The dim's width over its range or cap. Where that depends on scores, it is a guess."""
        width = self.width(dim)
        if dim.bounded:
            return width.of(dim.min + dim.span / 2) / dim.span
        return min((width.share or DEFAULT_SHARE.share) / CAP, 0.9)

    def least_pairs(self, dims: Dims, scored: Iterable[str] = ()) -> int:
        """Fewer pairs than this could not accept a candidate that scores as the champion does."""
        known = self.claimed(dims, scored)
        guards = [dim for dim in known if dim.name != self.target and dim.bounded]
        if self.kind == "no-regression" and not known:
            guards = [max((d for d in dims.values() if d.bounded), key=self.share_of_scale)]
        needs = [clean_audits(SPAN * self.share_of_scale(dim), self.alpha) for dim in guards]
        if self.kind == "improvement" or not needs:  # such a pair can at most double the wealth
            needs.append(math.ceil(-math.log2(self.alpha)))
        return max(needs)

    def budget(
        self, seed_count: int, dims: Dims, k: int | None = None, scored: Iterable[str] = ()
    ) -> int:
        """The most audits that a comparison may use. A `k` overrides `max_audits`."""
        _check_count("K", k)
        if seed_count < 1:
            raise GeodeError("a gate needs at least one seed.")
        budget = self.max_audits if k is None else 2 * seed_count * k
        if budget is None:
            return min(self._default_budget(seed_count, dims, list(scored)), MAX_BUDGET)
        if budget > MAX_BUDGET:
            raise GeodeError(
                f"this gate could take {budget:,} audits, and the limit is {MAX_BUDGET:,}. Set a "
                "lower max_audits or K."
            )
        return budget

    def _default_budget(self, seed_count: int, dims: Dims, scored: list[str]) -> int:
        """Enough for the hardest claim, and for checking single seeds afterwards."""
        claimed = self.claimed(dims, scored or dims)
        widths = [self.share_of_scale(dim) for dim in claimed] or [DEFAULT_MARGIN / SPAN]
        pairs = _patient_pairs(min(widths), self.alpha, (1 + self.power) / 2)
        return 2 * math.ceil(pairs) + 4 * seed_count


def margin_from_text(texts: Iterable[str]) -> Margin:
    """From a command line: one number, or `DIM=X` for each dim, in its units or as a share."""
    given = [text.rpartition("=")[::2] for text in texts]
    by_dim = {name: amount_from_text(value) for name, value in given if name}
    if len(by_dim) == len(given):
        return by_dim or None
    if by_dim or isinstance(points := amount_from_text(given[-1][1]), str):
        raise GeodeError(
            "give the margin as one number, in points of a 1–10 scale, or as DIM=X once for each "
            "dim, such as passed=0.02 or tokens=10%."
        )
    return points


def amount_from_text(text: str) -> float | str:
    """A number if the text is one. The gate checks any other text as a share."""
    try:
        return float(text)
    except ValueError:
        return text


@lru_cache
def _patient_pairs(width: float, alpha: float, chance: float) -> float:
    return pairs_to_prove([(width, DESIGN_VARIANCE)], alpha, chance)


def _within_range(dim: Dim, value: float | str, what: str) -> Amount:
    amount = Amount.parse(value, f"the {what} of {dim.name}")
    if amount.units >= dim.span:
        raise GeodeError(
            f"{what} {amount.units:g} is out of reach: {dim.name} runs from {dim.min:g} to "
            f"{dim.max:g}, and the {what} is in those units."
        )
    if dim.name == "tokens" and 0 < amount.units < 1:
        raise GeodeError(
            f"the {what} of tokens is {amount.units:g} of one token. For a share, write "
            f'"{amount.units:.0%}".'
        )
    if amount.share and dim.min < 0:
        raise GeodeError(
            f"{dim.name} can be negative, so its {what} cannot be a share. Give it in units."
        )
    return amount


def _check_count(name: str, value: object) -> None:
    if value is not None and not (isinstance(value, Integral) and int(value) > 0):
        raise GeodeError(f"{name} must be a whole number above 0, not {value!r}.")
