"""The gate that users build. It imports the statistics only when it runs, so workers stay light."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Self

from pytest_geode._stats.dims import Dim, Dims, Scores
from pytest_geode._stats.terms import Audited, Terms
from pytest_geode._stats.verdict import Arm, Verdict


@dataclass(frozen=True)
class Gate(Terms):
    """Build one with `Gate.improvement` or `Gate.no_regression`."""

    @classmethod
    def improvement(
        cls,
        target: str | None = None,
        *,
        effect: float | None = None,
        alpha: float = 0.05,
        power: float = 0.8,
        margin: float = 1.0,
        max_audits: int | None = None,
    ) -> Self:
        """Accept a candidate that is better on `target` and no worse by `margin` on any guard.

        No gain is accepted with chance `alpha` at most, and a gain of `effect` with chance
        `power`. `effect` is in the target's own units; by default it is 0.5 on a 1–10 scale and
        scales with the range. `margin` is in points of a 1–10 scale and always scales.
        """
        return cls("improvement", target, effect, alpha, power, margin, max_audits)

    @classmethod
    def no_regression(
        cls,
        *,
        margin: float = 1.0,
        alpha: float = 0.05,
        power: float = 0.95,
        max_audits: int | None = None,
    ) -> Self:
        """Accept a candidate once a regression of `margin` is ruled out on every guard.

        Such a regression is accepted with chance `alpha` at most, and no change with chance
        `power`. `margin` is in points of a 1–10 scale and scales with each dim's range.
        """
        return cls("no-regression", None, None, alpha, power, margin, max_audits)

    def run(
        self,
        audit: Callable[[str, Arm], Scores | None],
        seeds: Iterable[str],
        history: Audited = (),
        *,
        dims: Iterable[Dim] = (),
        k: int | None = None,
    ) -> Verdict:
        """Call `audit(seed, arm)` until there is a verdict, or exactly `k` times per seed and arm.

        `audit` returns scores, or None for an unscored audit. The two arms' n-th calls for a seed
        are a pair. `history` is earlier audits of the champion, which may reject a candidate early
        and never promote one. `dims` declares dims that are not built in.
        """
        from pytest_geode._stats.comparison import Comparison

        comparison = Comparison(self, seeds, dims=_known(dims), history=history, k=k)
        while comparison.verdict is None:
            for slot in comparison.wanted():
                comparison.tell(slot, audit(slot.seed, slot.arm))
        return comparison.verdict

    def compare(
        self, champion: Audited, candidate: Audited, *, dims: Iterable[Dim] = ()
    ) -> Verdict:
        """A verdict from one look at existing audits: unpaired, and any number of each seed."""
        from pytest_geode._stats.existing import compare

        return compare(self, champion, candidate, _known(dims))


def _known(dims: Iterable[Dim]) -> Dims:
    return dims if isinstance(dims, Dims) else Dims(dims)
