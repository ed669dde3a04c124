"""The evidence for a claim about a difference, and the interval that goes with it.

A claim sets a `bad` difference against a lower, `good` one: 0 against minus the effect for a
target, the margin against 0 for a guard. Evidence is in nats. If a hypothesis is true, the evidence
against it ever reaches x with a chance of about exp(-x) at most.
"""

from typing import NamedTuple

import numpy as np

from pytest_geode.stats.contrast import TINY, Contrast
from pytest_geode.stats.planning import OVERSHOOT, SPAN
from pytest_geode.stats.table import CANDIDATE, CHAMPION, Floats

MAX_STEP = 2.0  # beyond this sd of a step, a walk is too coarse for the overshoot formula
SIDES = np.array([[1.0], [-1.0]])


class Evidence(NamedTuple):
    """Per dim, the evidence against each of the two hypotheses."""

    against_bad: Floats
    against_good: Floats


def sequential(contrast: Contrast, bad: Floats, good: Floats, newest: Floats) -> Evidence:
    """Wald's log likelihood ratio. `newest` is the last round's share of the information."""
    width = bad - good
    distance = SIDES * (np.array([bad, good]) - contrast.difference)
    variance = _variance_at(contrast, distance)
    ratio = width * (distance - width / 2) / variance
    # An estimated variance fattens the tail from exp(-x) to (1 + 2x/df)^(-df/2).
    ratio = np.sign(ratio) * contrast.df / 2 * np.log1p(2 * np.abs(ratio) / contrast.df)
    step = np.minimum(width * np.sqrt(newest / variance), MAX_STEP)
    return Evidence(*np.minimum(ratio + OVERSHOOT * step, _unseen(contrast, distance)))


def single_look(contrast: Contrast, bad: Floats, good: Floats) -> Evidence:
    """Minus the logarithm of each one-sided t test's p-value."""
    from scipy.special import stdtr

    distance = SIDES * (np.array([bad, good]) - contrast.difference)
    p = stdtr(contrast.df, -distance / np.sqrt(_variance_at(contrast, distance)))
    return Evidence(*np.minimum(-np.log(p + 1e-300), _unseen(contrast, distance)))


def _variance_at(contrast: Contrast, distance: Floats) -> Floats:
    """The variance if the truth lay `distance` above (first row) or below (second) the estimate."""
    jump = np.maximum(SIDES * contrast.jump, 0)
    audits = np.maximum(contrast.audits[::-1], 1)
    return np.asarray(contrast.variance + 0.75 * jump * np.maximum(distance, 0) / audits)


def _unseen(contrast: Contrast, distance: Floats) -> Floats:
    """The most evidence that any test may claim, as extreme scores may not have shown up yet.

    The difference is `distance` higher than it looks if one arm sometimes gets the worst score, or
    the other the best. This is minus the log chance that every audit so far missed those scores.
    """
    room_up, room_down = SPAN - contrast.means[::-1] + TINY, contrast.means + TINY
    n_up, n_down = contrast.audits[::-1], contrast.audits
    distance = np.maximum(distance, 0)
    slack = room_up + room_down - distance
    up = np.clip(room_up - slack * n_up / (n_up + n_down + TINY), 0, distance)
    missed_up = np.maximum(1 - up / room_up, TINY)
    missed_down = np.maximum(1 - (distance - up) / room_down, TINY)
    return np.asarray(-n_up * np.log(missed_up) - n_down * np.log(missed_down))


def interval(contrast: Contrast, width: Floats, alpha: float, *, looks: bool) -> Floats:
    """Bounds [low or high, dim] on the difference, each wrong with chance `alpha` at most."""
    df = np.maximum(contrast.df, 0.5)
    if looks:
        nats = df / 2 * np.expm1(-2 * np.log(alpha) / df)
        reach = width / 2 + nats * contrast.variance / width
    else:
        from scipy.special import stdtrit

        reach = stdtrit(df, 1 - alpha) * np.sqrt(contrast.variance)
    room = np.array([SPAN - contrast.means[CHAMPION], SPAN - contrast.means[CANDIDATE]])
    rare = room * -np.expm1(np.log(alpha) / np.maximum(contrast.audits, 1))
    return np.clip(contrast.difference - SIDES * np.maximum(reach, rare), -SPAN, SPAN)
