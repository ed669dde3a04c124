"""Weighs a table of scores against a gate's claims: one for its target and one for each guard."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from pytest_geode.errors import GeodeError
from pytest_geode.gate import Gate
from pytest_geode.stats import evidence
from pytest_geode.stats.contrast import Contrast, contrast
from pytest_geode.stats.history import History
from pytest_geode.stats.planning import SPAN
from pytest_geode.stats.seeds import Suspect, suspects
from pytest_geode.stats.table import CANDIDATE, CHAMPION, Flags, Floats, Table

Finding = Literal["passed", "regressed", "broken", "no gain", "unscored", "unmeasured", "open"]


@dataclass(frozen=True)
class Reading:
    """What one look shows. Arrays are per dim."""

    finding: Finding
    contrast: Contrast
    unscored: Flags
    claimed: Flags
    held: Flags
    failed: Flags
    progress: Floats
    suspects: list[Suspect]
    broken: list[Suspect]
    screen: Contrast | None


class Referee:
    """Applies one gate's tests to one table, look after look."""

    def __init__(self, gate: Gate, table: Table, history: History | None = None) -> None:
        self.gate, self.table, self.history = gate, table, history
        names = [dim.name for dim in table.dims]
        self.target = None if gate.target is None else names.index(gate.target)
        self.margins = np.array([gate.margin_points(dim) for dim in table.dims])
        self.watched = np.array([dim.guarded or dim.name == gate.target for dim in table.dims])
        self.bad, self.good = self.margins.copy(), np.zeros(len(names))
        self._crossed = np.zeros(len(names), dtype=bool)
        if self.target is not None:
            self.bad[self.target] = 0
            self.good[self.target] = -gate.effect_points(table.dims[self.target])

    def look(self, *, single: bool = False) -> Reading:
        gate, target = self.gate, self.target
        points, unscored = self.table.read()
        seen = contrast(points, paired=self.table.paired)
        measured = self.table.measured() if unscored.any() else seen.shared
        claimed = self.watched & measured.any(axis=0)
        beta = 1 - gate.power
        side = beta if target is None else beta / 20
        accept = np.full(len(claimed), -math.log(gate.alpha))
        reject = np.full(len(claimed), math.log(max(claimed.sum(), 1) / (0.6 * side)))
        if target is not None:
            reject[target] = -math.log(beta - side)
        support, doubt = self._weigh(seen, single)
        found = suspects(points, seen, self.watched, self.margins)
        broken = [each for each in found if each.chance <= 0.2 * side]
        hopeless = False
        if unscored.any():
            filled = np.where(unscored[..., None] & measured, SPAN, points)
            worst = contrast(filled, paired=self.table.paired)
            backing, worry = self._weigh(worst, single)
            support = np.minimum(support, backing)
            found = suspects(filled, worst, self.watched, self.margins) + found
            hopeless = bool((claimed & (worry >= reject + 1)).any()) or any(
                each.chance <= 0.2 * side for each in found
            )
        screen = None
        if self.history and target is not None:
            self.history.forget_drift(points[CHAMPION, :, :, target])
        if self.history and target is not None:
            screen = contrast(self.history.beside(points[..., target])[..., None], paired=True)
            newest = 1 / np.maximum(screen.audits.min(axis=0) / len(self.table.seeds), 1)
            both = evidence.sequential(screen, self.bad[[target]], self.good[[target]], newest / 2)
            doubt[target] = both.against_good[0]
        if single:
            found = [each for each in found if each.every_time]
            self._crossed[:] = False
        self._crossed |= support >= accept
        held = claimed & self._crossed & (single | (support > doubt))
        failed = claimed & ~held & (doubt >= reject)
        progress = np.where(support > doubt, support / accept, -doubt / reject).clip(-1, 1)
        progress[held] = 1
        guards_failed = failed.sum() - (target is not None and failed[target])
        finding: Finding = "open"
        if not claimed.any() or (target is not None and not claimed[target]):
            finding = "open" if unscored.any() else "unmeasured"
        elif guards_failed:
            finding = "regressed"
        elif broken:
            finding = "broken"
        elif failed.any():
            finding = "no gain"
        elif hopeless:
            finding = "unscored"
        elif (held == claimed).all() and not found:
            finding = "passed"
        return Reading(
            finding, seen, unscored, claimed, held, failed, progress, found, broken, screen
        )

    def _weigh(self, seen: Contrast, single: bool) -> evidence.Evidence:
        if single:
            return evidence.single_look(seen, self.bad, self.good)
        newest = seen.shared.sum(axis=0) / np.maximum(seen.audits[CANDIDATE], 1)
        return evidence.sequential(seen, self.bad, self.good, newest)


def only_dim(table: Table) -> str:
    """The target of an improvement gate that names none: the one dim that is scored."""
    scored = table.measured().any(axis=0)
    names = [dim.name for dim, seen in zip(table.dims, scored, strict=True) if seen]
    if len(names) != 1:
        raise GeodeError(
            f"the improvement gate names no target, and the audits score {', '.join(names)}. "
            f"Name one, as in Gate.improvement({names[0]!r})."
        )
    return names[0]
