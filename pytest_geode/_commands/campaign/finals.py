"""The last measurements: the arms' champions against gen-0, and drift in the never arm.

The audits that won a scaffold its place flatter it, so none of them is used here.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from pytest_geode._commands.campaign.ledger import Campaign
from pytest_geode._commands.campaign.ledger_events import Aimed, ArmName, Drift, Final, Sample
from pytest_geode._stats.dims import Dims
from pytest_geode._stats.gate import Gate
from pytest_geode._stats.planning import SPAN, clean_audits, fixed_k
from pytest_geode._stats.pool_means import Audits, Floats
from pytest_geode._stats.verdict import Verdict

MAX_K = 50
_ONE_SIDE = 0.025
_POWER = 0.8
_DRIFT_ALPHA, _SHUFFLES = 0.05, 1999
_DISCOUNT = 0.7  # a gate stops when the gain looks large, so its estimate is too high


def finalists(campaign: Campaign) -> dict[str, str]:
    """The distinct scaffolds among gen-0 and the arms' champions, each by its first holder."""
    holders = {campaign.start.gen0: "never"}
    for name, arm in reversed(campaign.arms.items()):
        holders.setdefault(arm.champion, name)
    return {name: scaffold for scaffold, name in holders.items()}


def final_k(campaign: Campaign, aim: Aimed) -> int:
    """The runs that should show the gain which the confirmations promise. Fixed beforehand."""
    least = campaign.start.options.k
    kept = [trial.confirmation for trial in campaign.trials if trial.fate == "promoted"]
    if not kept:
        return least
    gain = max(aim.effect, _DISCOUNT * sum(_gain_of(v) for v in kept if v is not None))
    seeds = aim.held_out or len(aim.sample.scores)
    sd = aim.sd * math.sqrt(len(aim.sample.scores) / seeds)
    points = gain / aim.target.point if aim.target.bounded else 1.0
    rare = clean_audits(min(points, SPAN / 2), _ONE_SIDE) / seeds
    return max(least, min(max(fixed_k(sd, gain, _ONE_SIDE, _POWER), math.ceil(rare)), MAX_K))


def _gain_of(verdict: Verdict) -> float:
    """How much better the candidate looked on the target, in the target's units."""
    targets = (dim for dim in verdict.dims if dim.role == "target")
    return sum(-dim.difference if dim.better == "lower" else dim.difference for dim in targets)


def compare_finalists(
    campaign: Campaign, aim: Aimed, audits: Mapping[str, Audits], dims: Dims
) -> list[Final]:
    """`audits` goes by scaffold. Two that are the same scaffold are not compared."""
    margin = campaign.start.options.margin
    gate = Gate.improvement(aim.target.name, effect=aim.effect, alpha=_ONE_SIDE, margin=margin)
    held, known = {name: arm.champion for name, arm in campaign.arms.items()}, dims.values()
    gen0, by_coin = campaign.start.gen0, held.get("random", campaign.start.gen0)
    pairs: list[tuple[ArmName, str]] = [("gate", gen0), ("random", gen0)]
    if gen0 not in (by_coin, held.get("gate")):
        pairs.insert(1, ("gate", by_coin))
    finals = (
        _final(arm, other == gen0, gate.compare(audits[other], audits[held[arm]], dims=known))
        for arm, other in pairs
        if held.get(arm, other) != other and all(_scored(audits[s]) for s in (other, held[arm]))
    )
    return [final for final in finals if final]


def _scored(audits: Audits) -> bool:
    return any(scores for _, scores in audits)


def _final(arm: ArmName, against_gen0: bool, verdict: Verdict) -> Final | None:
    dim = next((dim for dim in verdict.dims if dim.role == "target"), None)
    if dim is None:
        return None
    worse = dim.low > 0 if dim.better == "lower" else dim.high < 0
    return Final(
        arm=arm,
        against="gen-0" if against_gen0 else "random",
        mean=dim.candidate,
        other=dim.champion,
        difference=dim.difference,
        low=dim.low,
        high=dim.high,
        finding="better" if dim.status == "improved" else "worse" if worse else "unclear",
        regressed=tuple(d.name for d in verdict.dims if d.status == "regressed" and d is not dim),
        unscored=verdict.audits - verdict.scored,
    )


def drift(samples: Sequence[tuple[int, Sample]]) -> Drift | None:
    """A permutation test for a shift between the runs before some cycle and those from it on.

    `samples` are by cycle, oldest first. Whole runs are shuffled, so the test assumes nothing of
    the scores' distribution, nor that the seeds of one run are independent.
    """
    cycles, means = _run_means(samples)
    cuts = np.flatnonzero(np.diff(cycles)) + 1
    if not cuts.size:
        return None
    count = len(means)
    shuffled = np.random.default_rng(0).permuted(np.tile(means, (_SHUFFLES, 1)), axis=1)
    before = np.vstack([means, shuffled]).cumsum(axis=1)[:, cuts - 1]
    shifts = (means.sum() - before) / (count - cuts) - before / cuts
    sizes = np.abs(shifts) * np.sqrt(cuts * (count - cuts))
    best = int(sizes[0].argmax())
    p = float(np.mean(sizes.max(axis=1) >= sizes[0, best] - 1e-9))
    could_show = 2 / max(math.comb(count, int(cut)) for cut in cuts) <= _DRIFT_ALPHA
    return Drift(
        shift=float(shifts[0, best]),
        since=int(cycles[cuts[best]]),
        p=p,
        finding="drift" if p <= _DRIFT_ALPHA else "noise" if could_show else "too few",
    )


def _run_means(samples: Sequence[tuple[int, Sample]]) -> tuple[Floats, Floats]:
    """Each run's cycle, and its mean about the seeds' own, so that a lost audit is no shift."""
    seeds = sorted({seed for _, sample in samples for seed in sample.scores})
    rows = [
        (cycle, *run)
        for cycle, sample in samples
        for run in zip(*(sample.scores[seed] for seed in seeds), strict=True)
        if any(score is not None for score in run)
    ]
    table = np.array(rows, dtype=float).reshape(len(rows), len(seeds) + 1)
    scores = table[:, 1:][:, ~np.isnan(table[:, 1:]).all(axis=0)]
    if not rows:
        return table[:, 0], table[:, 0]
    return table[:, 0], np.nanmean(scores - np.nanmean(scores, axis=0), axis=1)
