"""Turns a look into a verdict, in each dim's own units."""

import math
from typing import Literal

from pytest_geode._stats.evidence import BAD, interval
from pytest_geode._stats.planning import SPAN, fixed_audits
from pytest_geode._stats.referee import Reading, Referee
from pytest_geode._stats.table import CANDIDATE, CHAMPION
from pytest_geode._stats.verdict import DimResult, Outcome, Verdict

OUTCOMES: dict[str, Outcome] = {
    "passed": "accepted",
    "regressed": "rejected",
    "broken": "rejected",
    "no gain": "rejected",
}
Status = Literal["improved", "no gain", "held", "regressed", "open", "recorded"]


def explain(referee: Referee, reading: Reading) -> Verdict:
    """The verdict that a look supports, still without its reason."""
    claims, table = referee.claims, referee.table
    gate, target = claims.gate, claims.target
    audits = table.counts.sum(axis=1).tolist()
    lost = reading.unscored.sum(axis=(1, 2)).tolist()
    results = _results(referee, reading)
    shown = {result.name for result in results}
    effect = None
    if target is not None:
        effect = gate.effect or gate.effect_points(table.dims[target]) * table.dims[target].point
    return Verdict(
        outcome=OUTCOMES.get(reading.finding, "inconclusive"),
        reason="",
        kind=gate.kind,
        target=gate.target,
        effect=effect,
        confidence=1 - 2 * gate.alpha,
        dims=results,
        not_measured=tuple(dim.name for dim in table.dims if dim.guarded and dim.name not in shown),
        broken_seeds=tuple(dict.fromkeys(table.seeds[each.seed] for each in reading.broken)),
        champion_audits=audits[CHAMPION],
        champion_scored=audits[CHAMPION] - lost[CHAMPION],
        candidate_audits=audits[CANDIDATE],
        candidate_scored=audits[CANDIDATE] - lost[CANDIDATE],
        history_audits=len(referee.history or ()) if _by_history(referee, reading) else 0,
        fixed_k_audits=_fixed_k_audits(referee, reading),
    )


def _by_history(referee: Referee, reading: Reading) -> bool:
    target = referee.claims.target
    return reading.screen is not None and target is not None and bool(reading.failed[target])


def _results(referee: Referee, reading: Reading) -> tuple[DimResult, ...]:
    """The target first, then the guards, then the dims that are only recorded."""
    claims, view = referee.claims, reading.scored
    bounds = interval(view.contrast, claims.hypotheses, view.looks, claims.gate.alpha)
    # The gate's own test of BAD has level alpha too, so what it ruled out stays outside.
    bounds[0, reading.held] = bounds[0].clip(max=claims.hypotheses[BAD])[reading.held]
    bounds[0] = bounds[0].clip(min=view.contrast.difference)
    rows = list(zip(*view.contrast.means.tolist(), *bounds.tolist(), strict=True))
    measured = (view.contrast.audits[CANDIDATE] > 0).tolist()
    if reading.screen and claims.target is not None and _by_history(referee, reading):
        screen, hypotheses = reading.screen, claims.hypotheses[:, claims.target, None]
        bounds = interval(screen.contrast, hypotheses, screen.looks, claims.gate.alpha)
        rows[claims.target] = (*screen.contrast.means[:, 0].tolist(), *bounds[:, 0].tolist())
        measured[claims.target] = True
    results = [_result(referee, reading, i, *row) for i, row in enumerate(rows) if measured[i]]
    return tuple(sorted(results, key=lambda each: ("target", "guard", "recorded").index(each.role)))


def _result(
    referee: Referee, reading: Reading, i: int, old: float, new: float, upper: float, lower: float
) -> DimResult:
    dim, target = referee.table.dims[i], i == referee.claims.target
    best = dim.best
    unit = (dim.worst - best) / SPAN
    low, high = sorted((lower * unit + 0.0, upper * unit + 0.0))  # adding 0.0 turns -0.0 into 0.0
    guard = dim.guarded and not target
    return DimResult(
        name=dim.name,
        role="target" if target else "guard" if guard else "recorded",
        better=dim.better,
        champion=round(best + old * unit, 12),
        candidate=round(best + new * unit, 12),
        difference=round((new - old) * unit, 12) + 0.0,
        low=round(low, 12),
        high=round(high, 12),
        margin=(dim.margin or referee.claims.gate.margin * dim.point) if guard else None,
        status=_status(reading, i, target),
    )


def _status(reading: Reading, dim: int, target: bool) -> Status:
    if reading.held[dim]:
        return "improved" if target else "held"
    if reading.failed[dim]:
        return "no gain" if target else "regressed"
    return "open" if reading.claimed[dim] else "recorded"


def _fixed_k_audits(referee: Referee, reading: Reading) -> int | None:
    """The size of a fixed-K test of the hardest claim, unpaired, were its noise known."""
    claims, seen = referee.claims, reading.scored.contrast
    if not (reading.claimed.any() and (referee.table.counts > 1).any()):
        return None
    gate, widths = claims.gate, claims.hypotheses[0] - claims.hypotheses[1]
    hardest = math.sqrt((seen.noise.mean(axis=0) / widths**2)[reading.claimed].max())
    rare = claims.least[reading.claimed].max()
    audits = max(fixed_audits(hardest, 1, gate.alpha, gate.power), 2 * rare)
    pool = 2 * len(referee.table.seeds)
    return pool * math.ceil(audits / pool)
