"""Whether an acceptance holds up when one change alters both the agent and its evals.

Both arms run today's evals. The champion may fail those only because it answers in the old format,
or because its failures were added as cases. A much worse candidate would then beat it. So the
candidate must also keep the score that the champion gets under its former evals.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from pytest_geode._stats.comparison import CHAMPION, Comparison
from pytest_geode._stats.dims import Scores
from pytest_geode._stats.verdict import AuditKey, Verdict


def former(arm: str) -> str:
    """The name of the arm that runs the same agent under the former evals."""
    return f"{arm}-former-evals"


class FormerEvalsCheck:
    """One of `comparisons` must accept. They are tried in turn, once `main` has accepted.

    `edited_files` is empty if cases were only added. There are no comparisons if the former evals
    could not be collected.
    """

    def __init__(
        self, main: Comparison, comparisons: Sequence[Comparison], edited_files: str
    ) -> None:
        self._main, self._comparisons, self._edited_files = main, comparisons, edited_files
        self._told: dict[AuditKey, Scores] = {}

    def tell(self, key: AuditKey, scores: Scores | None) -> None:
        self._told[key] = scores or {}
        for each in self._comparisons:
            each.tell(key, scores)

    @property
    def begun(self) -> list[Comparison]:
        found = []
        for each in self._comparisons if self._is_due else ():
            found.append(each)
            if each.verdict is None or (each.verdict.accepted and self._counts(each)):
                break
        return found

    @property
    def holds(self) -> bool:
        return not self._is_due or any(each.verdict for each in self.begun[-1:])

    def applied(self, verdict: Verdict, unfinished: str) -> Verdict:
        """The gate's verdict, unless it is an acceptance that does not hold.

        `unfinished` is why the run ended early, if it did.
        """
        if not verdict.accepted or self.holds:
            return verdict
        cause = (
            f"The agent and its evals ({self._edited_files}) both changed. The candidate passes, "
            "but the champion may fail today's evals only because they changed."
            if self._edited_files
            else "The candidate passes on today's cases, but the added ones may hide a loss."
        )
        verdict = replace(verdict, outcome="inconclusive")
        if any(each.verdict is None for each in self.begun):
            return replace(verdict, reason=f"{cause} That is not yet checked. {unfinished}".strip())
        found = next((each.verdict for each in self.begun if self._counts(each)), None)
        if found is None:
            remedy = "Its former evals could not be collected, so merge the new ones first."
            return replace(verdict, reason=f"{cause} {remedy}")
        if not self._edited_files:
            return replace(found, reason=f"{cause} Without them: {found.reason}")
        reason = f"{cause} Against the champion under its former evals: {found.reason}"
        if found.candidate != self._main.candidate:
            reason += " Fix the agent, or add, rename or rescale a dim in a change of its own."
        elif found.outcome == "rejected":
            reason += " Fix the agent or, if the evals have become harder, merge that part first."
        return replace(verdict, reason=reason, dims=found.dims or verdict.dims, better_seeds=())

    def _counts(self, comparison: Comparison) -> bool:
        """Arms under different evals can be compared only if they score the same dims."""
        return comparison is self._comparisons[-1] or self._first_scores_alike

    @cached_property
    def _first_scores_alike(self) -> bool:
        first, scored = self._comparisons[0], (set[str](), set[str]())
        for key in first.used:
            scored[key.arm == first.candidate].update(self._told[key])
        role = self._main.gate.role
        return all(role(first.dims[name]) == "recorded" for name in scored[0] ^ scored[1])

    @property
    def _is_due(self) -> bool:
        return bool(self._main.verdict) and self._may_hide_loss

    @cached_property
    def _may_hide_loss(self) -> bool:
        """Whether the champion ever missed the best score or, after additions, the candidate's."""
        main = self._main
        dims = [each.dim for each in main.evidence.claims.values() if each.role != "recorded"]
        pairs = (
            (self._told[key], self._told.get(key._replace(arm=main.candidate), {}))
            for key in main.used
            if key.arm == CHAMPION
        )
        return any(
            dim.name not in old
            or dim.sign * (old[dim.name] - (dim.best if self._edited_files else new[dim.name])) > 0
            for old, new in pairs
            for dim in dims
            if dim.name in new
        )
