"""The most that a whole campaign can use, from the same gates and limits that it runs under."""

from collections.abc import Sequence
from dataclasses import dataclass

from pytest_geode._audit.preflight import bound
from pytest_geode._commands.campaign.finals import MAX_K
from pytest_geode._commands.campaign.inputs import Inputs
from pytest_geode._commands.campaign.ledger_events import Options
from pytest_geode._commands.campaign.mutator import TRIES
from pytest_geode._commands.campaign.target_choice import LEAST_EFFECT, stage_alpha, stage_gate
from pytest_geode._models import ASKS
from pytest_geode._project.scaffold import parse_scaffold
from pytest_geode._project.seeds import Seed


@dataclass(frozen=True)
class Ceiling:
    """`calls` are to models, re-asks and the mutator included, but not repeats after an outage.

    `cost` is the cap in US dollars, at which the campaign stops.
    """

    audits: int
    calls: int
    cost: float | None


def ceiling(inputs: Inputs, options: Options) -> Ceiling:
    working, held_out = inputs.pools.working, inputs.pools.held_out
    scoring_config, controls = held_out or working, len({*options.arms} - {"gate"})
    runs = [
        (working, options.k + options.cycles * controls * options.control_k),
        (held_out, 1),
        (scoring_config, 3 * max(MAX_K, options.k) * bool(options.lead)),
    ]
    if "gate" in options.arms:
        runs += [
            (p, options.cycles * 2 * _replicates(inputs, options, p))
            for p in (working, scoring_config)
        ]
    proposing = options.cycles * TRIES * ASKS if inputs.mutator(options) else 0
    return Ceiling(
        audits=sum(len(pool) * k for pool, k in runs),
        calls=proposing + sum(_calls(inputs, pool) * k for pool, k in runs),
        cost=options.max_cost,
    )


def _replicates(inputs: Inputs, options: Options, pool: Sequence[Seed]) -> int:
    """Before gen-0, any dim may be the target and the gain sought may be the smallest."""
    dims = inputs.project.dims
    targets = [dims[options.target]] if options.target else dims.values()
    gates = (
        stage_gate(
            options, dim.name, options.effect or LEAST_EFFECT * dim.point, stage_alpha(options)
        )
        for dim in targets
        if (options.effect or 0) < dim.span
    )
    return max((gate.replicates(len(pool), dims) for gate in gates), default=0)


def _calls(inputs: Inputs, pool: Sequence[Seed]) -> int:
    project, scaffold = inputs.project, parse_scaffold(inputs.gen0, inputs.paths.scaffold)
    if not project.settings.models.target:
        return 0
    return sum(bound(project.settings, seed, scaffold, project.dims).calls for seed in pool)
