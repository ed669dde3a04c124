"""Generated worlds in which the truth is known exactly, none of them fitted to recorded audits.

An arm gives each seed a distribution over a grid of scores, in points from the best (0) to the
worst (9). A change is planted by exponential tilting, which keeps a distribution's support and
kind of shape, or by mixing in the worst score.
"""

from dataclasses import dataclass

import numpy as np

from pytest_geode import Dim

FINE, WHOLE, BINARY = np.linspace(0, 9, 91), np.arange(10.0), np.array([0.0, 9.0])


@dataclass(frozen=True)
class World:
    """`same`, `better` and `worse` are candidates whose pool mean differs from the champion's by
    0, minus `effect` and the margin of 1. Each is an array of chances [seed, grid]."""

    name: str
    grid: np.ndarray
    champion: np.ndarray
    same: np.ndarray
    better: np.ndarray
    worse: np.ndarray
    effect: float
    dim: Dim

    @property
    def sd(self):
        """The champion's within-seed standard deviation."""
        return float(np.sqrt(self.variance(self.champion)))

    def variance(self, arm):
        return (arm @ self.grid**2 - (arm @ self.grid) ** 2).mean()

    def score(self, points):
        return self.dim.best + points * (self.dim.worst - self.dim.best) / 9


def _normalised(weights):
    return weights / weights.sum(axis=1, keepdims=True)


def _mean(grid, arm):
    return (arm @ grid).mean()


def tilted(grid, arm, mean, seeds=slice(None)):
    """`arm` with its pool mean moved to `mean`, by a change in `seeds` alone."""

    def moved(tilt):
        result = arm.copy()
        result[seeds] = _normalised(arm[seeds] * np.exp(tilt * (grid - 4.5)))
        return result

    low, high = -60.0, 60.0
    for _ in range(45):
        middle = (low + high) / 2
        low, high = (middle, high) if _mean(grid, moved(middle)) < mean else (low, middle)
    return moved(high)


def struck(grid, arm, mean):
    """`arm` with just enough audits at the worst score to bring its pool mean up to `mean`."""
    share = (mean - _mean(grid, arm)) / (9 - _mean(grid, arm))
    return (1 - share) * arm + share * (grid == 9)


def bell(seeds, sd, grid=FINE):
    centres = np.linspace(3, 6, seeds + 2)[1:-1, None]
    return _normalised(np.exp(-0.5 * ((grid - centres) / sd) ** 2))


def skewed(seeds):
    return _normalised(np.linspace(0.4, 0.75, seeds)[:, None] ** WHOLE)


def floor_heavy(rates):
    """The best score, or else a failure of about 3 to 7 points."""
    failure = np.exp(-0.5 * ((WHOLE - 5) / 1.3) ** 2) * (WHOLE > 0)
    return np.outer(rates, failure / failure.sum()) + np.outer(1 - rates, WHOLE == 0)


def coins(rates):
    return np.column_stack([1 - rates, rates])


def world(name, grid, champion, *, shape=None, seeds=slice(None), effect=0.5, dim=None):
    """`shape` is the candidate's kind of distribution, if it is not the champion's."""
    shape, mean = champion if shape is None else shape, _mean(grid, champion)
    candidates = (tilted(grid, shape, mean + shift, seeds) for shift in (0, -effect, 1))
    return World(name, grid, champion, *candidates, effect, dim or Dim("score"))


def disasters(name, grid, champion):
    """Candidates that usually gain the effect, and give some or more than all of it back in rare
    audits at the worst score."""
    mean = _mean(grid, champion)
    usual, great = (tilted(grid, champion, mean - gain) for gain in (0.5, 0.75))
    same, better = struck(grid, usual, mean), struck(grid, great, mean - 0.5)
    worse = struck(grid, champion, mean + 1)
    return World(name, grid, champion, same, better, worse, 0.5, Dim("score"))


WORLDS = (
    *(world(f"bell, {n} seed{'s' * (n > 1)}", FINE, bell(n, 1.5)) for n in (1, 3, 10, 30, 200)),
    world("bell, little noise", FINE, bell(10, 0.3)),
    world("bell, much noise", FINE, bell(10, 7)),
    world("whole scores, 2 seeds", WHOLE, bell(2, 0.7, WHOLE)),
    world("skewed", WHOLE, skewed(10)),
    world("floor-heavy", WHOLE, floor_heavy(np.linspace(0.02, 0.95, 12) ** 2)),
    world("pass/fail, often failing", BINARY, coins(np.linspace(0.15, 0.85, 12)), effect=1.5),
    world("pass/fail, seldom failing", BINARY, coins(np.full(10, 0.07))),
    world("higher is better, 0–100", FINE, bell(8, 1.2), dim=Dim("score", 0, 100, "higher")),
    world("change in one seed of 3", FINE, bell(3, 1.2), seeds=slice(1, 2)),
    world("change in 4 seeds of 16", WHOLE, floor_heavy(np.full(16, 0.45)), seeds=slice(4)),
    world("noisier candidate", FINE, bell(10, 0.6), shape=bell(10, 2.5)),
    world("steadier candidate", FINE, bell(10, 2.5), shape=bell(10, 0.6)),
    disasters("rare disasters, steady", FINE, bell(10, 0.5)),
    disasters("rare disasters, noisy", WHOLE, floor_heavy(np.linspace(0.02, 0.95, 12))),
)
