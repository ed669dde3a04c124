"""The claims of one comparison together: they take pairs of audits, and say when to stop."""

import math
from collections.abc import Collection
from dataclasses import replace
from typing import Literal

from pytest_geode._stats.claims import Claim
from pytest_geode._stats.dims import AUTOMATIC, BUILT_IN, PASSED, USAGE, Dims, Scores
from pytest_geode._stats.planning import proof_pairs
from pytest_geode._stats.schedule import OutageDetector
from pytest_geode._stats.settings import GateSettings
from pytest_geode.errors import GeodeError

Finding = Literal["held", "regressed", "no gain", "all worst", "unscored", "unmeasured", "open"]

GUARD_SHARE = 0.8  # of `other_miss`, the guards' part; what remains is for single seeds
HOPELESS = math.log(200)  # the evidence at which unscored audits put acceptance out of reach
SEARCH_PAIRS = 50  # a dim that so many pairs do not score is taken to be absent
ALL_WORST_PAIRS = 10, 30  # a pass, but within these bounds, with only worst scores stops the run
ALL_WORST_SEEDS = 3  # fewer seeds than this may simply be known failures
TYPICAL_VARIANCE = 0.055  # of a pair, over the squared range, for estimates before any audit

_NOTHING: Scores = {}


class Evidence:
    """`scored` names dims that are known to be scored. `horizon` is a fixed number of pairs.

    Without `awaits_named`, a dim that the gate names counts only once it is scored.
    """

    def __init__(
        self,
        gate: GateSettings,
        dims: Dims,
        seed_count: int,
        scored: Collection[str],
        horizon: int | None,
        *,
        awaits_named: bool = True,
    ) -> None:
        self.gate, self.dims, self.pairs = gate, dims, 0
        self.claims: dict[str, Claim] = {}
        self.arms = OutageDetector(), OutageDetector()
        self.target_miss = 1 - gate.power
        """The chance, for a true gain, that the gate gives up on the target."""
        self.least_pairs = 0
        """The gate does not give up on the target before it has seen so many pairs."""
        self._seed_count, self._scored, self._horizon = seed_count, scored, horizon
        self._champion_scores: set[str] = set()
        self._champion_losses: set[str] = set()
        self._guards = 0
        self.open: list[Claim] = []
        """The claims that acceptance still waits for."""
        for dim in gate.claimed(dims, scored) if awaits_named else ():
            self._claim(dim.name)

    def add(self, seed: str, old: Scores | None, new: Scores | None, *, only_open: bool) -> None:
        """Take the next pair. With `only_open`, settled and recorded dims do not see it."""
        self.arms[0].add(old is not None)
        self.arms[1].add(new is not None)
        if old is not None:
            self._champion_scores.add(seed)
        elif seed not in self._champion_scores:
            # A seed that the champion never scores would give the candidate endless credit.
            # In a large pool no seed is known yet, so its first loss is taken as chance.
            if seed in self._champion_losses or self._seed_count <= SEARCH_PAIRS:
                return
            self._champion_losses.add(seed)
        old, new = old or _NOTHING, new or _NOTHING
        self.pairs += bool(old or new)
        if not (old.keys() <= self.claims.keys() >= new.keys()):
            self._meet([name for name in self.dims if name in old or name in new])
        for claim in self.open if only_open else self.claims.values():
            before, after = old.get(claim.dim.name), new.get(claim.dim.name)
            if before is not None and after is not None:
                claim.add(seed, before, after)
            elif claim.role != "recorded" and (before is not None or after is not None):
                claim.add_lost(before, after)
        self.open = [c for c in self.claims.values() if not (c.held or c.role == "recorded")]

    def add_unmatched(self, new: Scores | None) -> None:
        """Take a candidate's audit for which a baseline has no partner left."""
        self.arms[1].add(new is not None)
        for claim in self.open:
            if new is None or claim.dim.name in new:
                claim.add_unmatched(new[claim.dim.name] if new else None)
        self.open = [claim for claim in self.open if not claim.held]

    def obstacle(self) -> Finding | None:
        """A reason why more audits would be wasted, whatever they score."""
        old, new = self.arms
        # Where the champion loses most audits, the pairs that are left may not stand for the pool.
        sparse = old.audits >= 2 * old.RUN and 3 * old.scored * new.audits < new.scored * old.audits
        if old.down or new.down or sparse:
            return "unscored"
        if self.pairs in (self._seed_count, SEARCH_PAIRS) and self.unmeasured() is not None:
            return "unmeasured"
        least, most = ALL_WORST_PAIRS
        if self.pairs == min(max(self._seed_count, least), most):
            # A target's true gain may take longer to show, so its own test decides when to stop.
            return "all worst" if set(self.all_worst()) - {self.gate.target} else None
        return None

    def finding(self) -> Finding:
        """What the pairs so far show. Marks the claims that failed."""
        found: Finding = "open" if self.open or not self.deciding() else "held"
        for claim in self.open:
            threshold = self.give_up_at(claim)
            if claim.role == "target" and self.pairs < self.least_pairs:
                continue
            if claim.against >= threshold and not claim.proved:
                claim.failed = True
                found = (
                    "no gain" if claim.role == "target" and found != "regressed" else "regressed"
                )
            elif claim.candidate_lost and found == "open":
                hopeless = claim.cautious_doubt.evidence >= max(HOPELESS, threshold + 2)
                found = "unscored" if hopeless else found
        return "all worst" if found in ("held", "no gain") and self.all_worst() else found

    def give_up_at(self, claim: Claim) -> float:
        if claim.role == "target":
            return -math.log(self.target_miss)
        return -math.log(self.other_miss * GUARD_SHARE / self._guards)

    @property
    def other_miss(self) -> float:
        """The chance, for a good candidate, that a guard or a single seed rejects it."""
        return (1 - self.gate.power) * (1 if self.gate.kind == "no-regression" else 0.05)

    def deciding(self) -> bool:
        """Whether there is anything to accept on."""
        return self.gate.target is not None if self.gate.kind == "improvement" else self._guards > 0

    def measured(self) -> list[Claim]:
        """The claims with a scored pair: the target, then the guards, then recorded dims."""
        found = [self.claims[name] for name in self.dims if name in self.claims]
        roles = "target", "guard", "recorded"
        return sorted((c for c in found if c.old), key=lambda claim: roles.index(claim.role))

    def unmeasured(self) -> list[str] | None:
        """The dims that the gate names and no audit scores. Empty if it has no dim at all."""
        if not self.deciding():
            return []
        absent = (
            claim
            for claim in self.open
            if not (claim.old or claim.champion_lost or claim.candidate_lost)
        )
        whole_pass = self.pairs >= self._seed_count
        return [c.dim.name for c in absent if whole_pass or c.dim.name not in self._scored] or None

    def not_measured(self) -> tuple[str, ...]:
        """Guarded dims with no score. A judge's built-in dims count only if one of them has."""
        shown = {claim.dim.name for claim in self.measured()}
        judged = {dim.name for dim in BUILT_IN}
        silent = {PASSED.name} if shown & judged else {PASSED.name, *judged}
        guarded = (name for name, dim in self.dims.items() if self.gate.role(dim) != "recorded")
        return tuple(name for name in guarded if name not in shown and name not in silent)

    def all_worst(self) -> list[str]:
        """The deciding dims on which both arms had the worst score in every audit."""
        deciding = [claim for claim in self.measured() if claim.role != "recorded"]
        stuck = [claim for claim in deciding if claim.all_worst]
        most = max((len(set(claim.seeds)) for claim in deciding), default=0) if stuck else 0
        return [c.dim.name for c in stuck if len(set(c.seeds)) >= min(ALL_WORST_SEEDS, most)]

    def progress(self) -> float:
        """From -1, where the gate gives up, to +1, where it accepts."""
        levels = [1.0 if self.deciding() else 0.0]
        for claim in self.open:
            support = min(claim.support.evidence, claim.cautious.evidence)
            up, down = support / claim.needed, claim.against / self.give_up_at(claim)
            levels.append(max(up, 0) if up > down else -max(down, 0))
        return max(min(levels), -1.0)

    def likely_pairs(self) -> float:
        """About how many more pairs settle the claims, one way or the other."""
        if not self.claims:
            guess = self.gate.share_of_scale(BUILT_IN[0])
            guess /= 2 if self.gate.kind == "improvement" else 1
            return proof_pairs(guess, TYPICAL_VARIANCE, self.gate.alpha)
        to_accept, to_reject = [0.0], [math.inf]
        for claim in self.open:
            if len(claim.old) < 5:
                width = self.gate.share_of_scale(claim.dim)
                variance = TYPICAL_VARIANCE * (2 if claim.dim.name == PASSED.name else 1)
                to_accept.append(proof_pairs(width, variance, self.gate.alpha))
                continue
            tests = claim.support, claim.cautious
            to_accept += [test.pairs_to(claim.needed, claim.hoped) for test in tests]
            to_accept.append(claim.pairs_to_offset if claim.role == "guard" else 0)
            if claim.against > max(claim.support.evidence, 0):
                to_reject.append(claim.doubt.pairs_to(self.give_up_at(claim), claim.hoped))
        return min(max(to_accept), *to_reject)

    def _meet(self, names: list[str]) -> None:
        """Start a claim for each dim that is scored for the first time."""
        if self.gate.kind == "improvement" and self.gate.target is None:
            self._choose_target(names)
        for name in names:
            if name not in self.claims:
                self._claim(name)

    def _choose_target(self, names: list[str]) -> None:
        """An improvement gate that names no target takes the one dim that is scored."""
        usage = {dim.name for dim in USAGE if not self.dims[dim.name].bounded}
        options = [name for name in names if name not in usage]
        options = [name for name in options if name not in AUTOMATIC] or options
        if len(options) > 1:
            raise GeodeError(
                f"the improvement gate names no target, and the audits score {', '.join(options)}. "
                f"Name one, as in Gate.improvement({options[0]!r})."
            )
        if options:
            self.gate = replace(self.gate, target=options[0])
            if earlier := self.claims.pop(options[0], None):
                self.open.remove(earlier)
                self._guards -= 1

    def _claim(self, name: str) -> None:
        claim = Claim(self.dims[name], self.gate, self._horizon)
        self.claims[name] = claim
        self._guards += claim.role == "guard"
        if claim.role != "recorded":
            self.open.append(claim)
