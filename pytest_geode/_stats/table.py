"""A comparison's scores as one array, in points from each dim's best score."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pytest_geode._stats.dims import Dim, Scores
from pytest_geode._stats.planning import SPAN
from pytest_geode.errors import GeodeError

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Counts = NDArray[np.int64]

CHAMPION, CANDIDATE = 0, 1
MAX_CELLS = 20_000_000


class Sample(NamedTuple):
    """Audits, indexed [arm, replicate, seed, dim]."""

    points: Floats
    """NaN where there is no score."""
    weights: Floats
    """The rounds that each audit stands for, fixed before it ran. The dim axis has length 1."""
    paired: bool
    """Whether equal replicates of the two arms may have shared their luck."""


class Table:
    """Collects the audits of both arms."""

    def __init__(self, seeds: Sequence[str], dims: Iterable[Dim], *, paired: bool = True) -> None:
        self.seeds, self.dims, self.paired = list(seeds), list(dims), paired
        self.names = [dim.name for dim in self.dims]
        self.counts: Counts = np.zeros((2, len(seeds)), dtype=np.int64)
        """[arm, seed]: the audits, scored or not."""
        self._best = np.array([dim.best for dim in self.dims])
        self._scale = SPAN / np.array([dim.worst - dim.best for dim in self.dims])
        self._points = np.full((2, 1, len(seeds), len(self.dims)), np.nan)
        self._weights = np.zeros((2, 1, len(seeds), 1))

    def extend(self, audits: Iterable[tuple[int, int, int, Scores | None]]) -> None:
        """Add (arm, seed, weight, scores), each as the next replicate of that arm and seed."""
        counts, blank = self.counts.tolist(), [math.nan] * len(self.names)
        places, scores = [], list[float]()
        for arm, seed, weight, scored in audits:
            places.append((arm, counts[arm][seed], seed, weight))
            scores += map(scored.get, self.names, blank) if scored else blank
            counts[arm][seed] += 1
        if places:
            self.counts = np.array(counts)
            self._reserve(int(self.counts.max()))
            *place, weights = np.array(places).T
            rows = np.array(scores).reshape(len(places), -1)
            self._points[tuple(place)] = (rows - self._best) * self._scale
            self._weights[tuple(place)] = weights[:, None]

    def read(self) -> tuple[Sample, Flags]:
        """The scored audits, and which audits [arm, replicate, seed] are unscored.

        An audit that lacks a dim which its seed scores in the other arm counts as unscored.
        """
        depth = max(self.counts.max(), 1)
        points, weights = self._points[:, :depth], self._weights[:, :depth]
        absent = np.isnan(points)
        expected = ~absent.all(axis=1, keepdims=True)[::-1]
        unscored = ((absent & expected).any(axis=3) | absent.all(axis=3)) & (weights[..., 0] > 0)
        if unscored.any():
            points = np.where(unscored[..., None], np.nan, points)
        return Sample(points, weights, self.paired), unscored

    def measured(self) -> Flags:
        """[arm, seed, dim]: whether any audit came back with a score."""
        return np.asarray(~np.isnan(self._points).all(axis=1))

    def only_dim(self) -> str | None:
        """The target of an improvement gate that names none: the one dim scored, if any is yet."""
        names = [self.names[i] for i in np.flatnonzero(self.measured().any(axis=(0, 1)))]
        if len(names) > 1:
            raise GeodeError(
                f"the improvement gate names no target, and the audits score {', '.join(names)}. "
                f"Name one, as in Gate.improvement({names[0]!r})."
            )
        return names[0] if names else None

    def _reserve(self, depth: int) -> None:
        held = self._points.shape[1]
        if depth <= held:
            return
        if depth * len(self.seeds) * len(self.dims) > MAX_CELLS:
            raise GeodeError(
                f"{len(self.seeds):,} seeds × up to {depth:,} audits of one seed × "
                f"{len(self.dims)} dims is over the limit of {MAX_CELLS:,}. Compare fewer audits."
            )
        shape = 2, max(depth - held, min(held + 6, 32)), len(self.seeds)
        self._points = np.hstack([self._points, np.full((*shape, len(self.dims)), np.nan)])
        self._weights = np.hstack([self._weights, np.zeros((*shape, 1))])
