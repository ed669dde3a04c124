"""How far an open comparison is from its verdict."""

import numpy as np

from pytest_geode._stats.evidence import BAD, GOOD
from pytest_geode._stats.planning import exit_time
from pytest_geode._stats.referee import Reading, Referee
from pytest_geode._stats.table import CANDIDATE, CHAMPION

NEAR = 0.2  # nats: a claim that is still open is taken to be at least this far from a boundary
HEAVY_LOSS, LEAST_LOST = 0.2, 10  # the share and number of unscored audits that make an outage
BASELINE_RATIO = 4  # candidate audits per baseline audit that leave it 80% of the variance


def growth(referee: Referee, reading: Reading) -> float:
    """By about what factor the audits must grow before the slowest open claim is settled."""
    factors = [_growth(referee, reading, dim) for dim in np.flatnonzero(reading.open).tolist()]
    return max(factors, default=2.0)


def _growth(referee: Referee, reading: Reading, dim: int) -> float:
    claims, view = referee.claims, reading.worst
    if view.contrast.df[dim] < 1:
        return 3.0
    bad, good = claims.hypotheses[:, dim]
    lower, upper = -reading.boundaries[GOOD, dim], claims.accept
    information = (bad - good) ** 2 / view.contrast.variance[dim]
    drift = ((bad + good) / 2 - view.contrast.difference[dim]) / (bad - good)
    position = min(max(drift * information, lower + NEAR), upper - NEAR)
    noisy = 1 + exit_time(lower - position, upper - position, drift) / information
    # Where rare scores hold a claim up, the evidence grows in step with the audits.
    beyond = not lower < drift * information < upper
    return float(max(noisy, beyond / max(abs(reading.progress[dim]), 0.05)))


def lost_cause(referee: Referee, reading: Reading, factor: float) -> bool:
    """Whether so many audits are unscored that even `factor` times the audits would not pass."""
    if reading.worst is reading.scored:
        return False
    audits, lost = referee.table.counts.sum(), reading.unscored.sum()
    if lost < max(HEAVY_LOSS * audits, LEAST_LOST):
        return False
    seen, hypotheses = reading.worst.contrast, referee.claims.hypotheses
    hypotheses = hypotheses * (1 - lost / audits)
    width = hypotheses[BAD] - hypotheses[GOOD]
    hoped = np.maximum(hypotheses[BAD] - seen.difference, width)
    reach = factor * width * (hoped - width / 2) / seen.variance
    return bool((reading.open & (reach < referee.claims.accept)).any())


def baseline_spent(referee: Referee, reading: Reading) -> bool:
    """Whether an open claim now waits on the baseline's noise, which no candidate audit lowers."""
    claims, audits = referee.claims, reading.scored.contrast.audits
    enough = BASELINE_RATIO * np.maximum(audits[CHAMPION], claims.least)
    return bool((reading.open & (audits[CANDIDATE] >= enough)).any())
