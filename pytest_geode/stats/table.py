"""A comparison's scores as one array, in points from each dim's best score."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from pytest_geode.dims import Dims, Scores
from pytest_geode.stats.planning import SPAN

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Counts = NDArray[np.int64]

CHAMPION, CANDIDATE = 0, 1


class Table:
    """Indexed [arm, replicate, seed, dim], with NaN where there is no score.

    Equal replicates of the two arms are a pair, unless `paired` is false.
    """

    def __init__(self, seeds: Sequence[str], dims: Dims, *, paired: bool = True) -> None:
        self.seeds, self.dims, self.paired = list(seeds), list(dims.values()), paired
        self.counts: Counts = np.zeros((2, len(seeds)), dtype=np.int64)
        """The audits of each arm and seed, scored or not."""
        self._names = list(dims)
        self._best = np.array([dim.best for dim in self.dims])
        self._scale = SPAN / np.array([dim.worst - dim.best for dim in self.dims])
        self._points = np.full((2, 8, len(seeds), len(dims)), np.nan)

    def extend(self, audits: Sequence[tuple[int, int, Scores | None]]) -> None:
        """Add (arm, seed, scores), each as the next replicate of that arm and seed."""
        counts, blank = self.counts.tolist(), [math.nan] * len(self._names)
        places, rows = [], []
        for arm, seed, scores in audits:
            places.append((arm, counts[arm][seed], seed))
            rows.append(list(map(scores.get, self._names, blank)) if scores else blank)
            counts[arm][seed] += 1
        self.counts = np.array(counts)
        while self.counts.max() > self._points.shape[1]:
            self._points = np.hstack([self._points, np.full_like(self._points, np.nan)])
        if rows:
            self._points[tuple(np.array(places).T)] = (np.array(rows) - self._best) * self._scale

    def read(self) -> tuple[Floats, Flags]:
        """The scores, and which audits [arm, replicate, seed] are unscored.

        An audit that lacks a dim which its seed scores in the other arm counts as unscored.
        """
        points = self._points[:, : max(self.counts.max(), 1)]
        absent = np.isnan(points)
        expected = ~absent.all(axis=1, keepdims=True)[::-1]
        void = (absent & expected).any(axis=3) | absent.all(axis=3)
        unscored = void & (np.arange(points.shape[1])[:, None] < self.counts[:, None])
        if unscored.any():
            points = np.where(unscored[..., None], np.nan, points)
        return points, unscored

    def measured(self) -> Flags:
        """Which dims each seed scores [seed, dim], in any audit of either arm."""
        return np.asarray(~np.isnan(self._points).all(axis=(0, 1)))
