"""Noise that a whole run shares, such as a provider's bad day.

The gate runs both arms side by side, so this cancels. Between runs made at different times it does
not, and a test within seeds takes it for a change.
"""

import math

from scipy.special import fdtrc, stdtrit

from pytest_geode.stats.pool_means import PoolMean

_SUSPICION = 0.2


def shared_error(champion: PoolMean, candidate: PoolMean, alpha: float) -> float | None:
    """The one-sided margin of error of the difference, from the runs' means by Welch's t.

    None unless an F test suggests that those means vary more than the seeds' own noise explains.
    """
    arms = [
        (pool.noise, pool.within, pool.replicates)
        for pool in (champion, candidate)
        if pool.basis == "runs" and pool.noise and pool.within
    ]
    between, within = sum(arm[0].value for arm in arms), sum(arm[1].value for arm in arms)
    if not (between > within > 0):
        return None
    freedom = sum(arm[0].freedom for arm in arms), sum(arm[1].freedom for arm in arms)
    if fdtrc(freedom[0], freedom[1], between / within) > _SUSPICION:
        return None
    if len(arms) == 1:  # the other arm's runs are taken to vary as much
        runs = 1 / champion.replicates + 1 / candidate.replicates
        return float(stdtrit(freedom[0], 1 - alpha)) * math.sqrt(between * runs)
    errors = [(noise.value / runs, noise.freedom) for noise, _, runs in arms]
    variance = sum(error for error, _ in errors)
    welch = variance**2 / sum(error**2 / each for error, each in errors)
    return float(stdtrit(welch, 1 - alpha)) * math.sqrt(variance)
