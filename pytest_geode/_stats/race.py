"""Several candidates against one set of champion audits."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice, zip_longest
from statistics import fmean
from typing import Any

from pytest_geode._stats.comparison import CHAMPION, Comparison, distinct
from pytest_geode._stats.dims import Dims, Scores
from pytest_geode._stats.schedule import NamedOrder, SeedOrder
from pytest_geode._stats.settings import GateSettings
from pytest_geode._stats.verdict import AuditKey, Selection, Verdict
from pytest_geode.errors import GeodeError

MAX_CANDIDATES = 100


class Race:
    """One `Comparison` for each candidate, in step, with the members of a single one.

    The candidates share the gate's `alpha` equally, so it bounds the chance of any wrong winner,
    and its `max_audits` is for the whole race. Once one is accepted, those that trail it stop,
    unless its acceptance is `provisional`.
    `options` go to every `Comparison`, so none of them may be an iterator.
    """

    def __init__(
        self,
        gate: GateSettings,
        seeds: Iterable[str],
        candidates: Iterable[str],
        *,
        dims: Dims,
        order: str | SeedOrder = "",
        provisional: bool = False,
        **options: Any,
    ) -> None:
        names, self.seeds = distinct(candidates, "candidate"), distinct(seeds, "seed")
        if not 0 < len(names) <= MAX_CANDIDATES or CHAMPION in names:
            raise GeodeError(
                f"a race takes 1 to {MAX_CANDIDATES} candidates, none of them named {CHAMPION!r}."
            )
        order = NamedOrder(self.seeds, order) if isinstance(order, str) else order
        shared = replace(gate, alpha=gate.alpha / len(names))
        self.comparisons = {
            name: Comparison(shared, self.seeds, dims=dims, candidate=name, order=order, **options)
            for name in names
        }
        first = self.comparisons[names[0]]
        self.gate, self.dims, self.eval, self.k = gate, dims, first.eval, first.k
        # Of a comparison's audits, the champion's.
        self._share = 0.0 if options.get("baseline") else 0.5
        self.budget = self._together([each.budget for each in self.comparisons.values()])
        if gate.max_audits and not self.k:
            self.budget = gate.max_audits
        self.verdict: Verdict | None = None
        """Once the race is over: the winner's verdict, or else the best loser's."""
        self.used: list[AuditKey] = []
        self._provisional = provisional
        self._told: dict[AuditKey, Scores | None] = {}
        self._read: set[AuditKey] = set()
        self._stopped: dict[str, Verdict] = {}
        self._running = list(self.comparisons.values())
        self._plan()

    @property
    def selection(self) -> Selection:
        """The ranking so far. There is a winner only once the race is over."""
        return self._selection("The race is not over.")

    @property
    def margin_note(self) -> str:
        return next(iter(self.comparisons.values())).margin_note

    def wanted(self) -> list[AuditKey]:
        return [key for key in self._needed if key not in self._told]

    def ahead(self) -> Iterator[AuditKey]:
        seen = {*self._needed}

        def later() -> Iterator[AuditKey]:
            for key in chain.from_iterable(zip_longest(*(each.ahead() for each in self._running))):
                if key and key not in seen and key not in self._read:
                    seen.add(key)
                    yield key

        room = max(self.budget - len(self.used) - len(self._needed), 0)
        return (key for key in islice(later(), room) if key not in self._told)

    def tell(self, key: AuditKey, scores: Scores | None) -> None:
        if key.eval == self.eval and (key.arm == CHAMPION or key.arm in self.comparisons):
            self.tell_checked(key, None if scores is None else self.dims.check(scores))

    def tell_checked(self, key: AuditKey, scores: Scores | None) -> None:
        self._told.setdefault(key, scores)
        while self.verdict is None and all(key in self._told for key in self._needed):
            self._look()

    def standing(self, reason: str) -> Verdict:
        """An inconclusive verdict on the candidate that leads."""
        return max(self.comparisons.values(), key=self._rank).standing(reason)

    def likely_audits(self) -> int:
        likely = self._together([each.likely_audits() for each in self._running])
        return min(likely, self.budget - len(self.used))

    def _together(self, audits: list[int]) -> int:
        return round(sum(audits) * (1 - self._share) + max(audits, default=0) * self._share)

    def _look(self) -> None:
        self.used += self._needed
        self._read.update(self._needed)
        for comparison in self._running:
            for key in comparison.wanted():
                comparison.tell_checked(key, self._told[key])
        accepted = [each for each in self.comparisons.values() if each.verdict]
        if accepted and not (self.k or self._provisional):
            best = max(accepted, key=self._rank)
            for each in self._running:
                if each.verdict is None and sum(_lead(each)) <= _lead(best)[0]:
                    reason = f"It was stopped, since it trails {best.candidate}, which passed."
                    self._stopped[each.candidate] = each.standing(reason)
        self._plan()

    def _plan(self) -> None:
        self._running = [each for each in self._running if self._verdict_of(each) is None]
        wanted = dict.fromkeys(key for each in self._running for key in each.wanted())
        self._needed = [key for key in wanted if key not in self._read]
        if self._running and len(self.used) + len(self._needed) <= self.budget:
            return
        reason = f"The race used its {self.budget} audits. Raise max_audits and run again."
        self._stopped |= {each.candidate: each.standing(reason) for each in self._running}
        self._running, self._needed = [], []
        self.verdict = next(iter(self.selection.verdicts.values()))

    def _verdict_of(self, comparison: Comparison) -> Verdict | None:
        return self._stopped.get(comparison.candidate, comparison.verdict)

    def _rank(self, comparison: Comparison) -> tuple[int, float]:
        verdict = self._verdict_of(comparison)
        outcome = "inconclusive" if verdict is None else verdict.outcome
        return ("rejected", "inconclusive", "accepted").index(outcome), _lead(comparison)[0]

    def _selection(self, reason: str) -> Selection:
        verdicts = {}
        for each in sorted(self.comparisons.values(), key=self._rank, reverse=True):
            verdict = self._verdict_of(each)
            verdicts[each.candidate] = each.standing(reason) if verdict is None else verdict
        name, best = next(iter(verdicts.items()))
        return Selection(name if best.accepted and not self._running else None, verdicts)


def _lead(comparison: Comparison) -> tuple[float, float]:
    """The gain on the target, or else the guards' mean gain, and its standard error."""
    role = "target" if comparison.gate.kind == "improvement" else "guard"
    leads = [claim.lead() for claim in comparison.evidence.measured() if claim.role == role]
    if not leads:
        return -float("inf"), 0.0
    return fmean(gain for gain, _ in leads), fmean(error for _, error in leads)
