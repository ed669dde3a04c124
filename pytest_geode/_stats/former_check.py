"""Whether an acceptance holds up when one change alters both the agent and its evals.

Both arms run today's evals. The champion may fail those only because it answers in the old format,
and then a much worse candidate would beat it. So the candidate must also keep the score that the
champion gets under its former evals: either under today's, or under those former ones.
"""

from collections.abc import Callable
from functools import cached_property

from pytest_geode._stats.comparison import CHAMPION, Comparison
from pytest_geode._stats.dims import Scores
from pytest_geode._stats.verdict import AuditKey

FORMER_CHAMPION, FORMER_CANDIDATE = FORMER_ARMS = "champion-former-evals", "candidate-former-evals"


class FormerEvalsCheck:
    """`compare(arm)` makes a no-regression comparison of that arm with FORMER_CHAMPION."""

    def __init__(self, gate: Comparison, compare: Callable[[str], Comparison]) -> None:
        self._gate = gate
        self._comparisons = [compare(gate.candidate), compare(FORMER_CANDIDATE)]
        self._told: dict[AuditKey, Scores] = {}

    def tell(self, key: AuditKey, scores: Scores | None) -> None:
        self._told[key] = scores or {}
        for each in self._comparisons:
            each.tell(key, scores)

    @property
    def begun(self) -> list[Comparison]:
        """The second is needed only if the first does not accept."""
        if not (self._gate.verdict and self._has_gain):
            return []
        first = self._comparisons[0].verdict
        return self._comparisons[: 1 if first is None or first.accepted else 2]

    @property
    def holds(self) -> bool:
        return not self.begun or any(each.verdict for each in self.begun)

    def doubt(self, files: str, unfinished: str) -> str:
        """Why the acceptance does not stand. `unfinished` is why the run ended early, if it did."""
        start = (
            f"The agent and its evals ({files}) both changed. The candidate passes under today's "
            "evals, but the champion may fail those only because they changed."
        )
        if (first := self._comparisons[0].verdict) is None:
            return f"{start} That is not yet checked. {unfinished}".strip()
        fell = [
            f"On {each.name} the champion scored {each.champion:.2f} under its own evals, and the "
            f"candidate {each.candidate:.2f} under today's."
            for each in first.dims
            if each.status == "regressed"
        ]
        return (
            f"{start} {' '.join(fell) or f'Against its own evals: {first.reason}'} Fix the agent "
            "or, if the evals have become harder, merge that part of the change first."
        )

    @cached_property
    def _has_gain(self) -> bool:
        """If the candidate never beat the champion, no gain can have made up for a loss."""
        gate, seeds = self._gate, set(self._comparisons[0].seeds)
        dims = [each.dim for each in gate.evidence.claims.values() if each.role != "recorded"]
        pairs = (
            (self._told[key], self._told.get(key._replace(arm=gate.candidate), {}))
            for key in gate.used
            if key.arm == CHAMPION and key.seed in seeds
        )
        return any(
            dim.name not in old or dim.sign * (old[dim.name] - new[dim.name]) > 0
            for old, new in pairs
            for dim in dims
            if dim.name in new
        )
