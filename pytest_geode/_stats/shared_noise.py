"""Noise that a whole run shares, such as a provider's bad day.

The gate runs both arms side by side, so this cancels. Between runs made at different times it does
not, and a test within seeds takes it for a change.
"""

import math

from scipy.special import stdtrit

from pytest_geode._stats.pool_means import PoolMean


def shared_error(champion: PoolMean, candidate: PoolMean, alpha: float) -> float:
    """The one-sided margin of error of the difference, from the runs' means by Welch's t.

    It is 0 where neither arm has runs that vary. A few runs cannot show that they share no noise,
    so this is never made to depend on a test for it: that would let more than `alpha` through.
    """
    arms = champion, candidate
    known = [pool.noise for pool in arms if pool.basis == "runs" and pool.noise]
    if not any(noise.value for noise in known):
        return 0.0
    # An arm with a single run is taken to vary as much as the other.
    errors = [
        noise.value / pool.replicates
        for noise, pool in zip((known[0], known[-1]), arms, strict=True)
    ]
    variance, freedom = sum(errors), known[0].freedom
    if len(known) == 2:
        freedom = variance**2 / sum(e**2 / n.freedom for e, n in zip(errors, known, strict=True))
    return float(stdtrit(freedom, 1 - alpha)) * math.sqrt(variance)
