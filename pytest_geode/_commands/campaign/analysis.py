"""A campaign's statistics: its gates, set from gen-0, and its last comparisons and drift test."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pytest_geode._commands.campaign.evals import Evals, JobResult, sample_of
from pytest_geode._commands.campaign.ledger import Campaign, gain_of
from pytest_geode._commands.campaign.ledger_events import Aimed, Drift, Final, Options, Sample
from pytest_geode._commands.campaign.pools import Pools
from pytest_geode._project.seeds import default_targets
from pytest_geode._stats.dims import PASSED, Dim, Dims
from pytest_geode._stats.gate import Gate
from pytest_geode._stats.planning import SPAN, clean_audits, fixed_k
from pytest_geode._stats.pool_means import Audits, Floats
from pytest_geode._stats.ranking import DimRank, Ranking, rank_audits
from pytest_geode._stats.search_checks import WORKING, RegressionCheck
from pytest_geode._stats.settings import (
    DEFAULT_EFFECT,
    DEFAULT_SHARE,
    DESIGN_SD,
    GateSettings,
    Margin,
)
from pytest_geode.errors import GeodeError

GEN0, HELD_OUT = "gen0", "held-out"
POWER = 0.9
PLANNED_CYCLES = 20
"""A shorter campaign is held to the error rates of this one, so that it can be extended."""
LEAST_EFFECT = 0.3
"""In points. Below it, ruling out rare extreme scores costs more audits than the noise does."""
_EFFECT_IN_SDS = 0.4
MAX_K = 50
_ONE_SIDE, _FINAL_POWER = 0.025, 0.8
_PAIRS: Any = ("gate", "gen-0"), ("gate", "random"), ("random", "gen-0")
_DRIFT_ALPHA, _SHUFFLES = 0.05, 1999
_DISCOUNT = 0.7  # a gate stops when the gain looks large, so its estimate is too high


def stage_alpha(options: Options) -> float:
    """A false promotion must pass two independent stages, and any cycle may bring one."""
    if options.budget:
        return options.alpha
    return round(math.sqrt(options.alpha / max(options.cycles, PLANNED_CYCLES)), 12)


def stage_gate(options: Options, target: str | None, effect: float | None, alpha: float) -> Gate:
    return Gate("improvement", target, effect, alpha, POWER, options.margin, options.max_audits)


def cycle_checks(pools: Pools, margin: Margin) -> Sequence[RegressionCheck]:
    """What a cycle's winner must hold against gen-0, since small losses can add up."""
    return pools.checks or [RegressionCheck(WORKING, pools.working.ids, margin)]


def check_gate(options: Options, check: RegressionCheck, dims: Dims) -> GateSettings:
    """Its margin is never None, which would leave it to the first eval's gate."""
    gate = replace(check.gate(stage_alpha(options)), margin=check.margin or {})
    most = options.max_audits or gate.budget(len(check.seeds), dims)
    return replace(gate, max_audits=max(most, 2 * gate.least_pairs(dims, dims)))


def default_effect(within_sd: float) -> float:
    """The gain to seek, in points, given the sd of one audit: a quiet dim can show a small one."""
    effect = min(max(_EFFECT_IN_SDS * within_sd, LEAST_EFFECT), DEFAULT_EFFECT)
    return effect * max(within_sd / DESIGN_SD, 1)


def best_dim(ranks: dict[str, DimRank], besides: str | None = None) -> str | None:
    """The guarded dim that is most likely to show a gain, if any has headroom."""
    names = (n for n, rank in ranks.items() if rank.tier != "recorded" and not rank.saturated)
    others = (name for name in names if name != besides)
    return max(others, key=lambda name: ranks[name].chance_first or 0, default=None)


def aim_from(measured: JobResult, evals: Evals, width: int) -> Aimed:
    """Set the gates from gen-0's audits, or refuse a target on which no gain could be shown."""
    campaign, pools = evals.folder.campaign, evals.pools
    ranking = rank_audits(measured.scores(GEN0), evals.dims)
    if ranking.scored < 0.5 * ranking.audits:
        raise _unscored(f"only {ranking.scored} of its {ranking.audits} were", measured)
    dim, chosen_by = _target(ranking, evals)
    rank = ranking.dims[dim.name]
    if rank.sd is None or rank.basis == "seeds":
        raise _unscored(f"most seeds have under two on {dim.name}", measured)
    points = default_effect(rank.sd * math.sqrt(rank.seeds) / dim.point) if dim.bounded else 0
    usual = points * dim.point if dim.bounded else DEFAULT_SHARE.of(rank.mean)
    effect = campaign.options.effect or float(f"{usual:.2g}")
    # A search measures gen-0 on a sample of a large pool, which may happen to have no failure.
    if (
        campaign.options.lead
        and rank.headroom < effect
        and 2 * rank.seeds >= len(pools.working.ids)
    ):
        other = best_dim(ranking.dims, besides=dim.name)
        raise GeodeError(
            f"gen-0 scores {rank.mean:.3g} on {dim.name}, where the best is {dim.best:g}, so no "
            f"change can gain {effect:g}. Use {f'--target {other}, ' if other else ''}a smaller "
            "--effect or harder seeds. Gen-0's audits are kept."
        )
    held_out = measured.scores(HELD_OUT)
    if held_out and not any(scores and dim.name in scores for _, scores in held_out):
        raise GeodeError(
            f"no held-out seed was scored on {dim.name}, so no winner could be confirmed. Add "
            "held-out seeds for that dim, or choose another --target."
        )
    return Aimed(
        target=dim,
        chosen_by=chosen_by,
        effect=effect,
        alpha=stage_alpha(campaign.options),
        power=POWER,
        sample=sample_of(measured.audits[GEN0], campaign.start.gen0, dim.name),
        sd=rank.sd,
        dims=ranking.dims,
        working=len(pools.working.seeds),
        held_out=len(pools.held_out.seeds),
        setup=measured.setup,
        width=width,
        spent=measured.spent,
    )


def _target(ranking: Ranking, evals: Evals) -> tuple[Dim, str]:
    names, source = default_targets(evals.pools.working.seeds, evals.dims)
    if given := evals.folder.campaign.options.target:
        names, source = [given], "--target"
    if not names and PASSED.name in ranking.dims:
        names, source = [PASSED.name], "the tests' outcomes"
    if len(names) != 1:
        among = {name: rank for name, rank in ranking.dims.items() if name in names}
        among, source = among or ranking.dims, "headroom over noise"
        names = [best_dim(among) or next(iter(among))]
    if names[0] not in ranking.dims:
        raise GeodeError(
            f"the target {names[0]} comes from {source}, but no audit of gen-0 scores it. Pick "
            f"one of {', '.join(ranking.dims)} with --target; gen-0 is not measured again."
        )
    return evals.dims[names[0]], source


def _unscored(shortfall: str, measured: JobResult) -> GeodeError:
    failures = (row.result.failure for row in measured.audits[GEN0])
    causes = list(dict.fromkeys(failure.message for failure in failures if failure))
    return GeodeError(
        f"gen-0 needs scored audits, but {shortfall}. Remove the cause and run again; "
        "`-- --geode-retry-unscored` repeats them all."
        + "".join(f"\n  unscored: {cause}" for cause in causes[:3])
    )


def finalists(campaign: Campaign) -> dict[str, str]:
    """The distinct scaffolds among gen-0 and the arms' champions, each by its first holder."""
    holders = {campaign.start.gen0: "never"}
    for name, arm in reversed(campaign.arms.items()):
        holders.setdefault(arm.champion, name)
    return {name: scaffold for scaffold, name in holders.items()}


def final_k(campaign: Campaign, aim: Aimed) -> int:
    """The runs that should show the gain which the confirmations promise. Fixed beforehand."""
    least = campaign.options.k
    kept = [trial.confirmation for trial in campaign.trials if trial.fate == "promoted"]
    if not kept:
        return least
    gain = max(aim.effect, _DISCOUNT * sum(gain_of(v) or 0 for v in kept if v is not None))
    seeds = aim.held_out or len(aim.sample.scores)
    sd = aim.sd * math.sqrt(len(aim.sample.scores) / seeds)
    points = gain / aim.target.point if aim.target.bounded else 1.0
    rare = clean_audits(min(points, SPAN / 2), _ONE_SIDE) / seeds
    return max(least, min(max(fixed_k(sd, gain, _ONE_SIDE, _FINAL_POWER), math.ceil(rare)), MAX_K))


def compare_finalists(
    campaign: Campaign, aim: Aimed, audits: Mapping[str, Audits], dims: Dims
) -> list[Final]:
    """`audits` are fresh, since those that won a scaffold its place flatter it, and by scaffold."""
    margin, gen0 = campaign.options.margin, campaign.start.gen0
    gate = Gate.improvement(aim.target.name, effect=aim.effect, alpha=_ONE_SIDE, margin=margin)
    held: dict[str, str] = {name: arm.champion for name, arm in campaign.arms.items()}
    finals = []
    for arm, against in _PAIRS:
        own, other = held.get(arm, gen0), held.get(against, gen0)
        if own in (gen0, other) or (against, other) == ("random", gen0):
            continue
        if not all(any(scores for _, scores in audits[each]) for each in (own, other)):
            continue
        verdict = gate.compare(audits[other], audits[own], dims=dims.values())
        for dim in (dim for dim in verdict.dims if dim.role == "target"):
            worse = dim.low > 0 if dim.better == "lower" else dim.high < 0
            regressed = (d.name for d in verdict.dims if d.status == "regressed" and d is not dim)
            final = Final(
                arm=arm,
                against=against,
                mean=dim.candidate,
                other=dim.champion,
                difference=dim.difference,
                low=dim.low,
                high=dim.high,
                finding="better" if dim.status == "improved" else "worse" if worse else "unclear",
                regressed=tuple(regressed),
                unscored=verdict.audits - verdict.scored,
            )
            finals.append(final)
    return finals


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
