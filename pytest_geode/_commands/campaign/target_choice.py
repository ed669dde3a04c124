"""Setting a campaign's gates from gen-0: the target dim, the gain to seek and the error rates."""

import math
from dataclasses import dataclass

from pytest_geode._commands.campaign.evals import JobResult, Pools, sample_of
from pytest_geode._commands.campaign.ledger_events import Aimed, Options
from pytest_geode._project.seeds import default_targets
from pytest_geode._stats.dims import PASSED, Dim, Dims
from pytest_geode._stats.gate import Gate
from pytest_geode._stats.ranking import DimRank, Ranking, rank_audits
from pytest_geode._stats.settings import DEFAULT_EFFECT, DEFAULT_SHARE, DESIGN_SD
from pytest_geode.errors import GeodeError

GEN0, HELD_OUT = "gen0", "held-out"
POWER = 0.9
PLANNED_CYCLES = 20
"""A shorter campaign is held to the error rates of this one, so that it can be extended."""
LEAST_EFFECT = 0.3
"""In points. Below it, ruling out rare extreme scores costs more audits than the noise does."""
_EFFECT_IN_SDS = 0.4


def stage_alpha(options: Options) -> float:
    """A false promotion must pass two independent stages, and any cycle may bring one."""
    if options.budget:
        return options.alpha
    return round(math.sqrt(options.alpha / max(options.cycles, PLANNED_CYCLES)), 12)


def stage_gate(options: Options, target: str | None, effect: float | None, alpha: float) -> Gate:
    return Gate.improvement(
        target,
        effect=effect,
        alpha=alpha,
        power=POWER,
        margin=options.margin,
        max_audits=options.max_audits,
    )


def default_effect(within_sd: float) -> float:
    """The gain to seek, in points, given the sd of one audit: a quiet dim can show a small one."""
    effect = min(max(_EFFECT_IN_SDS * within_sd, LEAST_EFFECT), DEFAULT_EFFECT)
    return effect * max(within_sd / DESIGN_SD, 1)


def best_dim(ranks: dict[str, DimRank], besides: str | None = None) -> str | None:
    """The guarded dim that is most likely to show a gain, if any has headroom."""
    names = (n for n, rank in ranks.items() if rank.tier != "recorded" and not rank.saturated)
    others = (name for name in names if name != besides)
    return max(others, key=lambda name: ranks[name].chance_first or 0, default=None)


@dataclass(frozen=True)
class TargetChoice:
    options: Options
    pools: Pools
    dims: Dims

    def aim(self, gen0: str, measured: JobResult) -> Aimed:
        audits = measured.scores(GEN0)
        ranking = rank_audits(audits, self.dims)
        if ranking.scored < 0.5 * ranking.audits:
            raise _unscored(f"only {ranking.scored} of its {ranking.audits} were", measured)
        dim, chosen_by = self._target(ranking)
        rank = ranking.dims[dim.name]
        if rank.sd is None or rank.basis == "seeds":
            raise _unscored(f"most seeds have under two on {dim.name}", measured)
        effect = self.options.effect or _rounded(
            dim.point * default_effect(rank.sd * math.sqrt(rank.seeds) / dim.point)
            if dim.bounded
            else DEFAULT_SHARE.of(rank.mean)
        )
        # A search measures gen-0 on a sample of a large pool, which may happen to have no failure.
        if self.options.lead and rank.seeds >= len(self.pools.working.seeds) / 2:
            _check_headroom(dim, effect, ranking)
        _check_held_out(measured, dim)
        return Aimed(
            target=dim,
            chosen_by=chosen_by,
            effect=effect,
            alpha=stage_alpha(self.options),
            power=POWER,
            sample=sample_of(measured.audits[GEN0], gen0, dim.name),
            sd=rank.sd,
            dims=ranking.dims,
            held_out=len(self.pools.held_out.seeds),
            setup=measured.setup,
            spent=measured.spent,
        )

    def _target(self, ranking: Ranking) -> tuple[Dim, str]:
        names, source = default_targets(self.pools.working.seeds, self.dims)
        if self.options.target:
            names, source = [self.options.target], "--target"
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
        return self.dims[names[0]], source


def _rounded(effect: float) -> float:
    return float(f"{effect:.2g}")


def _unscored(shortfall: str, measured: JobResult) -> GeodeError:
    failures = (row.result.failure for row in measured.audits[GEN0])
    causes = list(dict.fromkeys(failure.message for failure in failures if failure))
    return GeodeError(
        "\n  unscored: ".join(
            [
                f"gen-0 needs scored audits, but {shortfall}. Remove the cause and run again; "
                "`-- --geode-retry-unscored` repeats them all.",
                *causes[:3],
            ]
        )
    )


def _check_headroom(dim: Dim, effect: float, ranking: Ranking) -> None:
    rank = ranking.dims[dim.name]
    if rank.headroom < effect:
        other = best_dim(ranking.dims, besides=dim.name)
        raise GeodeError(
            f"gen-0 scores {rank.mean:.3g} on {dim.name}, where the best is {dim.best:g}, so no "
            f"change can gain {effect:g}. Use {f'--target {other}, ' if other else ''}a smaller "
            "--effect or harder seeds. Gen-0's audits are kept."
        )


def _check_held_out(measured: JobResult, dim: Dim) -> None:
    audits = measured.scores(HELD_OUT)
    if audits and not any(scores and dim.name in scores for _, scores in audits):
        raise GeodeError(
            f"no held-out seed was scored on {dim.name}, so no winner could be confirmed. Add "
            "held-out seeds for that dim, or choose another --target."
        )
