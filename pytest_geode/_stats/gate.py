"""The gate that users build. It imports the statistics only when it runs, so workers stay light."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self, TypeVar

from pytest_geode._stats.dims import Audited, Dim, Dims, Scores
from pytest_geode._stats.schedule import ScoreSeededOrder
from pytest_geode._stats.settings import GateSettings, Margin
from pytest_geode._stats.verdict import Selection, Verdict
from pytest_geode.errors import GeodeError

if TYPE_CHECKING:
    from pytest_geode._stats.comparison import Comparison
    from pytest_geode._stats.race import Race
    from pytest_geode._stats.search import Found

T = TypeVar("T")
AuditFunction = Callable[[str, Any], Scores | None]
"""Takes a seed and the name of an arm. Returns scores, or None for an unscored audit."""


@dataclass(frozen=True)
class Gate(GateSettings):
    """Build one with `Gate.improvement` or `Gate.no_regression`."""

    __hash__ = GateSettings.__hash__

    @classmethod
    def improvement(
        cls,
        target: str | None = None,
        *,
        effect: float | str | None = None,
        alpha: float = 0.05,
        power: float = 0.8,
        margin: Margin = None,
        max_audits: int | None = None,
    ) -> Self:
        """Accept a candidate that is better on `target` and no worse by `margin` on any guard.

        No gain is accepted with chance `alpha` at most, and a gain of `effect` with chance
        `power`. `effect` is in the target's own units, or a share such as "10%". By default it is
        0.5 on a 1–10 scale and scales with the range. `margin` is as for `no_regression`.
        """
        return cls("improvement", target, effect, alpha, power, margin, max_audits)

    @classmethod
    def no_regression(
        cls,
        *,
        margin: Margin = None,
        alpha: float = 0.05,
        power: float = 0.95,
        max_audits: int | None = None,
    ) -> Self:
        """Accept a candidate once a regression of `margin` is ruled out on every guard.

        Such a regression is accepted with chance `alpha` at most, and no change with chance
        `power`. `margin` maps dims to margins in their own units or to shares such as "10%". A
        single number is in points of a 1–10 scale, and scales with each dim's range. The default
        is 0.05 on a 0–1 dim and one point on any other.
        """
        return cls("no-regression", None, None, alpha, power, margin, max_audits)

    def run(
        self,
        audit: AuditFunction,
        seeds: Iterable[str],
        history: Audited = (),
        *,
        dims: Iterable[Dim] = (),
        k: int | None = None,
        must_pass: Iterable[str] = (),
        salt: str = "",
    ) -> Verdict:
        """Call `audit(seed, arm)` until there is a verdict, or exactly `k` times per seed and arm.

        The two arms' n-th calls for a seed are a pair. `history` is earlier audits of the champion,
        which may reject a candidate early and never promote one. `dims` declares dims that are not
        built in. `must_pass` names seeds that may not break.

        The same `salt` and scores draw the same seeds, and `alpha` is a chance over salts too. On
        a pool that is too large to run whole, give each change its own, such as its commit.
        """
        from pytest_geode._stats.comparison import Comparison, distinct

        seeds = distinct(seeds, "seed")
        order = ScoreSeededOrder(seeds, salt)
        comparison = Comparison(
            self,
            seeds,
            order=order,
            history=history,
            k=k,
            must_pass=must_pass,
            **_dim_options(dims),
        )
        return _finish(comparison, audit, order)

    def select(
        self,
        audit: AuditFunction,
        seeds: Iterable[str],
        candidates: Iterable[str],
        *,
        history: Audited = (),
        dims: Iterable[Dim] = (),
        k: int | None = None,
        must_pass: Iterable[str] = (),
        salt: str = "",
    ) -> Selection:
        """Race `candidates` against one set of champion audits, and name a winner or none.

        `audit` gets "champion" or a candidate's name as the arm. The chance that the winner does
        not deserve acceptance is `alpha` at most. The rest is as for `run`.
        """
        from pytest_geode._stats.comparison import distinct
        from pytest_geode._stats.race import Race

        seeds = distinct(seeds, "seed")
        order = ScoreSeededOrder(seeds, salt)
        race = Race(
            self,
            seeds,
            candidates,
            order=order,
            history=list(history),
            k=k,
            must_pass=must_pass if isinstance(must_pass, str) else list(must_pass),
            **_dim_options(dims),
        )
        _finish(race, audit, order)
        return race.selection

    def search(
        self,
        audit: Callable[[str, T], Scores | None],
        seeds: Iterable[str],
        propose: Callable[[T], T | None],
        *,
        start: T,
        budget: float,
        proposal_cost: float = 2,
        dims: Iterable[Dim] = (),
        held_out: Iterable[str] = (),
        must_pass: Iterable[str] = (),
        undo: Callable[[T, T, T], T | None] | None = None,
    ) -> "Found[T]":
        """Improve on `start` within `budget` audits, and prove the result against it.

        A scaffold is any object. `propose(scaffold)` returns an edited one, or None if it has no
        more, and costs as much as `proposal_cost` audits. The result's `champion` is `start` unless
        it is proved better, on the `held_out` seeds if there are any. With `undo(scaffold, before,
        after)`, which takes one earlier edit out of a scaffold, spare audits remove useless edits.
        """
        from pytest_geode._stats.search import Search

        search = Search(
            self,
            seeds,
            start=start,
            budget=budget,
            proposal_cost=proposal_cost,
            dims=_known(dims),
            held_out=held_out,
            must_pass=must_pass,
            undo=undo,
        )
        return search.run(audit, propose)

    def compare(
        self,
        champion: Audited,
        candidate: Audited,
        *,
        dims: Iterable[Dim] = (),
        must_pass: Iterable[str] = (),
    ) -> Verdict:
        """A verdict on existing audits, any number of each seed, by the same test as `run`."""
        from pytest_geode._stats.existing import compare

        return compare(self, champion, candidate, _known(dims), must_pass)


def _finish(test: "Comparison | Race", audit: AuditFunction, order: ScoreSeededOrder) -> Verdict:
    while test.verdict is None:
        for key in test.wanted():
            scores = audit(key.seed, key.arm)
            scores = None if scores is None else test.dims.check(scores)
            order.observe(scores)
            test.tell_checked(key, scores)
    return test.verdict


def _dim_options(dims: Iterable[Dim]) -> dict[str, Any]:
    """A declared critical dim is waited for, though the first seeds may not score it."""
    known = _known(dims)
    critical = [name for name in known.own if known[name].tier == "critical"]
    return {"dims": known, "scored": critical, "declared": known.own}


def _known(dims: Iterable[Dim]) -> Dims:
    if isinstance(dims, Dims):
        return dims
    if isinstance(dims, Dim | Mapping | str):
        raise GeodeError(f"dims must be a list of Dim, such as [Dim('tone')], not {dims!r}.")
    return Dims(dims)
