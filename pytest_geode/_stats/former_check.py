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
    """One of `comparisons` must accept. They are tried in turn, once the `gate` has accepted.

    `edited` names the evals' altered files. It is empty if cases were only added.
    There are no comparisons if the former evals could not be collected.
    """

    def __init__(self, gate: Comparison, comparisons: Sequence[Comparison], edited: str) -> None:
        self._gate, self._comparisons, self._edited = gate, comparisons, edited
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
            if each.verdict is None or each.verdict.accepted:
                break
        return found

    @property
    def holds(self) -> bool:
        return not self._is_due or any(each.verdict for each in self.begun)

    def applied(self, verdict: Verdict, unfinished: str) -> Verdict:
        """The gate's verdict, unless it is an acceptance that does not hold.

        `unfinished` is why the run ended early, if it did.
        """
        if not verdict.accepted or self.holds:
            return verdict
        start = (
            f"The agent and its evals ({self._edited}) both changed. The candidate passes, but "
            "the champion may fail today's evals only because they changed."
        )
        if not self._comparisons:
            end = "Its former evals could not be collected as a check, so merge the new ones first."
            return replace(verdict, outcome="inconclusive", reason=f"{start} {end}")
        first = self._comparisons[0].verdict
        is_open, said = self.begun[-1].verdict is None, getattr(first, "reason", "")
        if self._edited:
            found = said and f"Against the champion under its former evals: {said}"
            end = "Fix the agent or, if the evals have become harder, merge that part first."
            if self._comparisons[0].candidate != self._gate.candidate:
                end = "Fix the agent, or rename or rescale a dim in a change of its own."
        else:
            start = "The candidate passes on today's cases, but the added ones may hide a loss."
            found, end = said and f"Without them: {said}", ""
        end = f"That is not yet checked. {unfinished}" if is_open else end
        reason = " ".join(filter(None, (start, found, end))).strip()
        verdict = replace(verdict, outcome="inconclusive", reason=reason)
        if first is None or is_open:
            return verdict
        if self._edited:
            return replace(verdict, dims=first.dims or verdict.dims, better_seeds=())
        return replace(first, reason=reason)

    @property
    def _is_due(self) -> bool:
        return bool(self._gate.verdict) and self._may_hide_loss

    @cached_property
    def _may_hide_loss(self) -> bool:
        """An edit may have cost the champion any point. An added case hides a loss by a gain."""
        gate = self._gate
        dims = [each.dim for each in gate.evidence.claims.values() if each.role != "recorded"]
        pairs = (
            (self._told[key], self._told.get(key._replace(arm=gate.candidate), {}))
            for key in gate.used
            if key.arm == CHAMPION
        )
        return any(
            dim.name not in old
            or dim.sign * (old[dim.name] - (dim.best if self._edited else new[dim.name])) > 0
            for old, new in pairs
            for dim in dims
            if dim.name in new
        )
