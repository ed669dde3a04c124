"""A gate as one claim per dim, and the evidence that settles each.

Acceptance needs every claim to hold. It is wrong only if some false claim holds, so each claim may
use the whole of alpha (an intersection-union test). One failed claim rejects, so the claims share
1 - power between them. The boundary for holding takes no credit for the other, so alpha holds
even where stale history keeps a useless candidate from failing.
"""

import math
from collections.abc import Sequence

import numpy as np

from pytest_geode._stats.dims import Dim
from pytest_geode._stats.evidence import GOOD
from pytest_geode._stats.planning import SPAN
from pytest_geode._stats.table import Flags, Floats
from pytest_geode._stats.terms import Terms

SIDE_SHARE = 1 / 8  # of an improvement gate's 1 - power, kept back from its target
GUARD_SHARE, SEED_SHARE = 0.6, 0.2  # of that, or of the whole; the rest is for a spent budget


class Claims:
    """Arrays are per dim, in points."""

    def __init__(self, gate: Terms, dims: Sequence[Dim]) -> None:
        names = [dim.name for dim in dims]
        self.gate = gate
        self.target = None if gate.target is None else names.index(gate.target)
        self.margins = np.array([gate.margin_points(dim) for dim in dims])
        self.watched: Flags = np.array([dim.guarded or dim.name == gate.target for dim in dims])
        self.hypotheses = np.array([self.margins, np.zeros(len(dims))])
        self.accept = -math.log(gate.alpha)
        self.least = self.accept / -np.log1p(-self.margins / SPAN)
        """The candidate audits before which no guard holds: those that it takes at the floor."""
        self.hurdles = np.zeros((2, len(dims)))
        """[BAD or GOOD, dim]: a target's nats against rare scores, per point of its effect."""
        beta = 1 - gate.power
        self._side = beta if self.target is None else SIDE_SHARE * beta
        # Wald: a target that has held is safe from failing, which spares a share alpha of beta.
        self.levels = gate.alpha, (1 - SIDE_SHARE) * beta / (1 - gate.alpha)
        """The levels of the target's two boundaries."""
        self.seed_level = SEED_SHARE * self._side
        """The corrected p-value at which a seed is broken."""
        if self.target is not None:
            effect = gate.effect_points(dims[self.target])
            self.hypotheses[:, self.target] = 0, -effect
            self.least[self.target] = 1e-9
            self.hurdles[:, self.target] = -np.log(self.levels) / effect

    def boundaries(self, claimed: Flags) -> Floats:
        """[BAD or GOOD, dim]: the evidence at which a claim holds, and at which it fails."""
        nats = np.full(self.hypotheses.shape, self.accept)
        nats[GOOD] = math.log(max(int(claimed.sum()), 1) / (GUARD_SHARE * self._side))
        if self.target is not None:
            nats[GOOD, self.target] = -math.log(self.levels[GOOD])
        return nats
