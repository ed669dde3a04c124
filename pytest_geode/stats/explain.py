"""Turns a look into a verdict that a person can read."""

from pytest_geode.stats import evidence
from pytest_geode.stats.referee import Reading, Referee
from pytest_geode.verdict import DimResult, Outcome, Verdict

OUTCOMES: dict[str, Outcome] = {
    "passed": "accepted",
    "regressed": "rejected",
    "broken": "rejected",
    "no gain": "rejected",
}


def explain(referee: Referee, reading: Reading, *, single: bool, stopped: str = "") -> Verdict:
    gate, table, seen = referee.gate, referee.table, reading.contrast
    bounds = evidence.interval(seen, referee.bad - referee.good, gate.alpha, looks=not single)
    results = []
    for i, dim in enumerate(table.dims):
        if not seen.shared[:, i].any():
            continue
        unit = (dim.worst - dim.best) / 9
        low, high = sorted((bounds[:, i] * unit).tolist())
        target = i == referee.target
        results.append(
            DimResult(
                dim.name,
                "target" if target else "guard" if dim.guarded else "recorded",
                dim.better,
                float(dim.best + seen.means[0, i] * unit),
                float(dim.best + seen.means[1, i] * unit),
                float(seen.difference[i] * unit),
                low,
                high,
                float(referee.margins[i] * dim.point) if dim.guarded and not target else None,
                ("improved" if target else "held")
                if reading.held[i]
                else ("no gain" if target else "regressed")
                if reading.failed[i]
                else "open"
                if reading.claimed[i]
                else "recorded",
            )
        )
    audits = table.counts.sum(axis=1).tolist()
    lost = reading.unscored.sum(axis=(1, 2)).tolist()
    outcome = "inconclusive" if stopped else OUTCOMES.get(reading.finding, "inconclusive")
    named = ", ".join(
        f"{r.name} {r.status}" for r in results if r.status not in ("held", "recorded")
    )
    scored = f"{sum(audits) - sum(lost)} of {sum(audits)} scored"
    return Verdict(
        outcome,
        stopped or f"{reading.finding}: {named or 'every guard held'} ({scored}).",
        gate.kind,
        gate.target,
        None
        if referee.target is None
        else float(-referee.good[referee.target] * table.dims[referee.target].point),
        1 - 2 * gate.alpha,
        tuple(results),
        tuple(
            d.name for d, c in zip(table.dims, reading.claimed, strict=True) if d.guarded and not c
        ),
        tuple(dict.fromkeys(table.seeds[each.seed] for each in reading.broken)),
        champion_audits=audits[0],
        champion_scored=audits[0] - lost[0],
        candidate_audits=audits[1],
        candidate_scored=audits[1] - lost[1],
        more_audits=max(sum(audits), 2 * len(table.seeds)) if outcome == "inconclusive" else None,
    )
