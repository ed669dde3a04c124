"""How much of Wald's boundary is slack, given when a comparison can stop.

The log likelihood ratio is taken as a Brownian motion whose time is the information: the squared
distance between the hypotheses over the variance. If the one that it counts against is true, it
drifts by -1/2 and ever reaches x with chance exp(-x). That assumes that it may stop at any instant.
"""

import math
from collections.abc import Callable
from functools import cache
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from pytest_geode._stats.planning import OVERSHOOT
from pytest_geode._stats.table import Floats

MAX_STEP = 2.0  # beyond this sd of a step, a walk is too coarse for the overshoot formula
REACH = 4.0  # times log(1/level); a longer wait or a higher hurdle earns no more, to be safe

below = NormalDist().cdf


class Looks(NamedTuple):
    """What keeps a comparison from stopping at any instant, in shares of the information so far."""

    newest: Floats
    """[dim]: what came since the last look."""
    waited: Floats
    """[dim]: what had to come before a guard could hold; 0 until it has."""
    hurdles: Floats
    """[boundary, dim]: what a target needs to rule out rare scores at its effect; else 0."""
    levels: tuple[float, float]
    """The levels of the two boundaries."""

    def credit(self, information: Floats) -> Floats:
        """The nats [boundary, dim] by which each boundary may be lowered."""
        credit = OVERSHOOT * np.minimum(np.sqrt(self.newest * information), MAX_STEP)
        hurdles = self.hurdles * information
        for row, hurdle, level in zip(credit, hurdles, self.levels, strict=True):
            row += np.interp(hurdle, *_credits(chance_past_hurdle, level))
        credit[0] += np.interp(
            self.waited * information[0], *_credits(chance_after, self.levels[0])
        )
        return credit


def chance_after(boundary: float, wait: float) -> float:
    """The chance that the motion is ever above `boundary` from time `wait` on."""
    sd = math.sqrt(wait)
    later = math.exp(-boundary) * below((boundary - wait / 2) / sd)
    return below(-(boundary + wait / 2) / sd) + later


def chance_past_hurdle(boundary: float, hurdle: float) -> float:
    """The chance that the motion is ever above both `boundary` and `hurdle` - time / 2.

    Ruling out rare scores takes a fixed sum of differences, which is such a falling line. By the
    reflection principle, a path crosses that before the two lines meet, or the boundary after.
    """
    meet = 2 * (hurdle - boundary)
    if meet <= 0:
        return math.exp(-boundary)
    sd = math.sqrt(meet)
    survivors = below((hurdle - meet) / sd) - math.exp(2 * hurdle) * _tail((hurdle + meet) / sd)
    return 2 * _tail(hurdle / sd) + math.exp(-boundary) * survivors


def _tail(z: float) -> float:
    """Exact far out, where 1 - below(z) is rounded to 0."""
    return math.erfc(z / math.sqrt(2)) / 2


@cache
def _credits(chance: Callable[[float, float], float], level: float) -> tuple[Floats, Floats]:
    """On a grid of waits or hurdles, how far below log(1/level) the boundary of that level is."""
    full = -math.log(level)
    grid, credits = np.linspace(1e-9, REACH * full, 41), []
    for value in grid:
        low, high = -full - 10, full
        for _ in range(25):
            middle = (low + high) / 2
            low, high = (middle, high) if chance(middle, value) > level else (low, middle)
        credits.append(full - high)
    return grid, np.array(credits)
