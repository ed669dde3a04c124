"""Weighs a table of scores against a gate's claims, look after look."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from pytest_geode._stats.boundary import Looks
from pytest_geode._stats.claims import Claims
from pytest_geode._stats.contrast import TINY, Contrast, contrast
from pytest_geode._stats.evidence import BAD, GOOD, Evidence, weigh
from pytest_geode._stats.history import History
from pytest_geode._stats.planning import SPAN
from pytest_geode._stats.seeds import BREAK, Suspect, suspects
from pytest_geode._stats.table import CANDIDATE, CHAMPION, Flags, Floats, Sample, Table
from pytest_geode._stats.terms import Terms

Finding = Literal["passed", "regressed", "broken", "no gain", "unscored", "unmeasured", "open"]

BLIND = 5  # unscored candidate audits of a seed, and none scored, after which it is given up
THIN = 4  # candidate audits per seed, on average, below which half a break earns a second look
SECOND_LOOK = 8  # candidate audits of such a seed, after which its gap is taken as it stands
EXTRA = 1.5  # further nats before unscored audits, and not the scores, end a comparison


@dataclass
class View:
    """One way to count the audits, and the evidence that follows from it."""

    sample: Sample
    contrast: Contrast
    looks: Looks | None
    evidence: Evidence
    against: Floats
    """[BAD or GOOD, dim]: the evidence that counts, in nats."""


@dataclass
class Reading:
    """What one look shows. Arrays are per dim unless they say otherwise."""

    scored: View
    unscored: Flags
    """[arm, replicate, seed]"""
    claimed: Flags
    boundaries: Floats
    """[BAD or GOOD, dim]: the evidence at which a claim holds, and at which it fails."""
    worst: View
    """The same audits with every unscored one at the worst score."""
    screen: View | None = None
    """The target alone, with the champion's history."""
    suspects: list[Suspect] = field(default_factory=list)
    broken: list[Suspect] = field(default_factory=list)
    blind: list[int] = field(default_factory=list)
    """The seeds that must be scored before anything is accepted."""
    held: Flags = field(init=False)
    failed: Flags = field(init=False)
    progress: Floats = field(init=False)
    """From -1, where a claim fails, to +1, where it holds."""
    finding: Finding = field(init=False)

    @property
    def open(self) -> Flags:
        return self.claimed & ~self.held


class Referee:
    """With `single`, each look is judged as if it were the only one."""

    def __init__(
        self, gate: Terms, table: Table, *, single: bool, history: History | None = None
    ) -> None:
        self.table, self.single, self.history = table, single, history
        self.claims = Claims(gate, table.dims)
        self._crossed = np.zeros(len(table.dims), dtype=bool)
        self._information: dict[str, Floats] = {}

    def look(self) -> Reading:
        claims = self.claims
        sample, unscored = self.table.read()
        scored = worst = self._view("scored", sample, claims.hypotheses)
        measured = scored.contrast.shared
        if lossy := unscored.any():
            measured = np.logical_or(*self.table.measured())
            worst = self._worst(sample, unscored, measured)
        claimed = claims.watched & measured.any(axis=0)
        reading = Reading(scored, unscored, claimed, claims.boundaries(claimed), worst)
        reading.screen = self._screen(sample)
        self._settle(reading)
        self._inspect_seeds(reading)
        if lossy:
            reading.blind = self._blind(unscored)
        reading.finding = self._finding(reading)
        return reading

    def _view(self, name: str, sample: Sample, hypotheses: Floats) -> View:
        seen = contrast(sample)
        looks = None if self.single else self._looks(name, seen)
        evidence = weigh(seen, hypotheses, looks)
        return View(sample, seen, looks, evidence, np.minimum(evidence.smooth, evidence.unseen))

    def _looks(self, name: str, seen: Contrast) -> Looks:
        claims, newest = self.claims, self._newest(name, seen)
        if name == "screen":  # with history, information does not grow in step with audits
            return Looks(newest, np.zeros(1), np.zeros((2, 1)), claims.levels)
        audits = seen.audits + TINY
        waited = claims.least / audits[CANDIDATE]
        room = np.maximum(((SPAN - seen.means) / audits)[::-1], seen.means / audits)
        return Looks(newest, waited * (waited <= 1), claims.hurdles * room, claims.levels)

    def _newest(self, name: str, seen: Contrast) -> Floats:
        """The share of the information that came since the last look."""
        now = seen.audits.prod(axis=0) / (seen.audits.sum(axis=0) + TINY) + TINY
        before = self._information.get(name, self._information.get("scored", 0) * (name == "worst"))
        self._information[name] = now
        return np.asarray(np.maximum(1 - before / now, 0))

    def _worst(self, sample: Sample, unscored: Flags, measured: Flags) -> View:
        """Count unscored audits of both arms as worst: only the candidate's excess tells."""
        # A seed that the champion never scores is left out: it must excuse no loss elsewhere.
        unscored = unscored & (unscored.sum(axis=1) < self.table.counts)[CHAMPION]
        filled = np.where(unscored[..., None] & measured, SPAN, sample.points)
        # Audits that are lost in both arms dilute any true difference.
        kept = 1 - (unscored.sum(axis=(1, 2)) / (self.table.counts.sum(axis=1) + 1)).min()
        hypotheses = self.claims.hypotheses * kept
        return self._view("worst", sample._replace(points=filled), hypotheses)

    def _screen(self, sample: Sample) -> View | None:
        target = self.claims.target
        if not self.history or target is None:
            return None
        self.history.forget_drift(sample.points[CHAMPION, ..., target])
        if not self.history:
            return None
        both = self.history.beside(sample, target)
        return self._view("screen", both, self.claims.hypotheses[:, target, None])

    def _settle(self, reading: Reading) -> None:
        support, doubt = reading.scored.against / reading.boundaries
        if reading.worst is not reading.scored:
            support = np.minimum(support, reading.worst.against[BAD] / self.claims.accept)
        support = np.minimum(support, reading.scored.contrast.audits[CANDIDATE] / self.claims.least)
        if reading.screen and (target := self.claims.target) is not None:
            doubt[target] = reading.screen.against[GOOD, 0] / reading.boundaries[GOOD, target]
        # A claim that has held stays so while the others finish, unless the evidence turns.
        self._crossed = (support >= 1) | (self._crossed & (support > 0) & (not self.single))
        reading.held = reading.claimed & self._crossed
        reading.failed = reading.open & (doubt >= 1)
        leaning = np.where(support > doubt, np.minimum(support, 1), -np.minimum(doubt, 1))
        reading.progress = np.where(reading.held, 1, leaning)

    def _inspect_seeds(self, reading: Reading) -> None:
        claims = self.claims
        least = np.maximum(claims.margins, BREAK)
        counts = self.table.counts[CANDIDATE]
        # In a large pool each seed has few audits, and noise can hide half of a break.
        thin = not self.single and counts.mean() < THIN and counts < SECOND_LOOK
        glimpsed = least / (1 + np.reshape(thin, (-1, 1)))

        def inspect(view: View) -> list[Suspect]:
            return suspects(view.sample.points, view.contrast.gaps, claims.watched, glimpsed, least)

        found = inspect(reading.scored)
        reading.broken = [each for each in found if each.chance <= claims.seed_level]
        if reading.worst is not reading.scored:
            found += inspect(reading.worst)
        # One look cannot clear a suspect, so only a seed that never once did as well is held up.
        reading.suspects = [each for each in found if each.every_time or not self.single]

    def _blind(self, unscored: Flags) -> list[int]:
        """Seeds never scored for the candidate; for the champion too, if they are the majority."""
        counts = self.table.counts
        never = (unscored.sum(axis=1) == counts) & counts.all(axis=0)
        if 2 * never[CHAMPION].sum() > counts.all(axis=0).sum():
            never[CANDIDATE] |= never[CHAMPION]
        return list(np.flatnonzero(never[CANDIDATE]).tolist())

    def _finding(self, reading: Reading) -> Finding:
        target, failed = self.claims.target, np.flatnonzero(reading.failed).tolist()
        if any(dim != target for dim in failed):
            return "regressed"
        if reading.broken:
            return "broken"
        if failed:
            return "no gain"
        if self._hopeless(reading):
            return "unscored"
        if reading.blind:
            return "open"
        if not (reading.claimed.any() if target is None else reading.claimed[target]):
            return "unmeasured"
        return "open" if reading.suspects or reading.open.any() else "passed"

    def _hopeless(self, reading: Reading) -> bool:
        """Whether the candidate's unscored audits may hide so much that it will not pass."""
        if reading.worst is reading.scored:
            return False
        return bool(
            (reading.open & (reading.worst.against[GOOD] >= reading.boundaries[GOOD] + EXTRA)).any()
            or any(each.chance <= self.claims.seed_level for each in reading.suspects)
            or any(self.table.counts[CANDIDATE, seed] >= BLIND for seed in reading.blind)
        )
