"""Plain fitness: one number for a scaffold, as a summary. No verdict rests on it."""

import math
from collections.abc import Mapping
from statistics import fmean

from pytest_geode._stats.dims import Dims
from pytest_geode._stats.pool_means import PoolMean

WEIGHTS = {"critical": 0.10, "auxiliary": 0.04}
STABILITY = 0.10


def plain_fitness(means: Mapping[str, PoolMean], dims: Dims) -> float:
    """Σ weight × (1 − mean/10) + 0.10 / (1 + mean standard error), over the guarded dims.

    Higher is better. Each dim is first put on the 1–10 scale with 1 as its best score. A dim that
    was not measured earns nothing, as if it had its worst score.
    """
    measured = [(dim, means[name]) for name, dim in dims.items() if dim.guarded and name in means]
    quality = sum(
        WEIGHTS[dim.tier] * (1 - (1 + dim.headroom(pool.mean) / dim.point) / 10)
        for dim, pool in measured
    )
    errors = [
        pool.sd / math.sqrt(pool.replicates) / dim.point
        for dim, pool in measured
        if pool.sd is not None
    ]
    return quality + (STABILITY / (1 + fmean(errors)) if errors else 0.0)
