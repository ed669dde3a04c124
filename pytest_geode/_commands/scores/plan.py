"""What a comparison will take, and what a budget can detect, before anything is spent."""

import math
from dataclasses import dataclass, replace
from statistics import fmean

from pytest_geode._commands.scores.rank import ranked
from pytest_geode._commands.scores.sources import Source, load
from pytest_geode._format import dollars, duration, table, wrapped
from pytest_geode._project.project import Project
from pytest_geode._project.seeds import seed_files
from pytest_geode._stats.dims import Dim
from pytest_geode._stats.gate import Gate
from pytest_geode._stats.planning import (
    CAP,
    SPAN,
    expected_audits,
    expected_guard_pairs,
    fixed_k,
    least_where,
    pairs_to_prove,
    proof_chance,
)
from pytest_geode._stats.ranking import DimRank, Ranking
from pytest_geode._stats.verdict import GateKind
from pytest_geode.errors import GeodeError, some

ASSUMED_SEEDS = 10


@dataclass(frozen=True)
class Pool:
    """What is known of a pool. `sd` is that of a run's mean, in the units of `dim`.

    `seconds` and `cost`, in US dollars, are for one audit, and None where unknown.
    """

    dim: str | None
    sd: float
    seeds: int
    headroom: float | None = None
    seconds: float | None = None
    cost: float | None = None
    sd_within: float | None = None
    """The part of `sd` that is left when both arms run side by side, as in the gate."""
    other_guards: tuple[tuple[float, float], ...] = ()
    """The margin and a pair's variance of each other guard, on a range of 1."""
    critical: bool = False
    """Whether a guard is critical, so that every seed must run."""
    mean: float | None = None


@dataclass(frozen=True)
class Bill:
    """The audits of both arms, `k` runs of each, with their wall time and US dollars."""

    k: float
    audits: int
    seconds: float | None
    cost: float | None


@dataclass(frozen=True)
class Plan:
    """`effect` is the gain to detect or the regression to rule out, in the dim's units.

    The gate's mean bill is `if_accepted` for a candidate that deserves it and `if_rejected` for
    one that does not. `gate_k` is the `--geode-k` that keeps its power, and `fixed` the textbook's
    t test, for reference. `budget` is the most whole runs within the limits given, and `detectable`
    the smallest effect that the gate finds within them, or None if it could never accept.
    """

    kind: GateKind
    effect: float
    alpha: float
    power: float
    workers: int
    pool: Pool
    fixed: Bill
    gate_k: Bill
    if_accepted: Bill
    if_rejected: Bill
    budget: Bill | None
    detectable: float | None
    notes: tuple[str, ...]


def plan(
    *sources: Source,
    gate: Gate | None = None,
    sd: float | None = None,
    seeds: int | None = None,
    seconds: float | None = None,
    cost: float | None = None,
    workers: int = 1,
    max_cost: float | None = None,
    max_minutes: float | None = None,
    project: Project | None = None,
) -> Plan:
    """Plan `gate`, by default an improvement gate, from `sources`, a given `sd`, or the store.

    `sd`, `seeds`, `seconds` and `cost` replace what the audits show; see `Pool`. The budget is the
    tightest of `max_cost`, `max_minutes` and the gate's `max_audits`.
    """
    given = {"sd": sd, "seeds": seeds, "seconds": seconds, "cost": cost}
    _check_positive(**given, workers=workers, max_cost=max_cost, max_minutes=max_minutes)
    project, gate = project or Project.find(required=False), gate or Gate.improvement()
    if sources or sd is None:
        pool, notes = _measured_pool(sources, gate, seeds, project)
    else:
        pool, notes = _assumed_pool(sd, gate, seeds, project)
    pool = replace(pool, sd=sd, sd_within=None) if sd else pool
    pool = replace(pool, seconds=seconds or pool.seconds, cost=cost or pool.cost)
    most = _most_audits(pool, workers, gate.max_audits, max_cost, max_minutes)
    return _plan(gate, pool, workers, most, notes, project)


def _check_positive(**values: float | None) -> None:
    for name, value in values.items():
        if value is not None and not 1e-9 < value < 1e9:
            raise GeodeError(f"{name} must be a number above 0 and below a billion, not {value:g}.")


def _measured_pool(
    sources: tuple[Source, ...], gate: Gate, seeds: int | None, project: Project
) -> tuple[Pool, list[str]]:
    table = load(sources, project)
    ranking = ranked(table, project.dims, gate.target)
    name = _planned_dim(ranking, gate, project)
    dim, notes = ranking.dims[name], list(ranking.notes)
    if dim.basis == "seeds":
        notes.append("Most seeds have one audit, so the noise, and this plan, are overstated.")
    elif dim.scored < 5 * dim.seeds:
        notes.append("The sd rests on fewer than 5 runs, so take this plan as rough.")
    times = [row.seconds for row in table.rows if row.seconds is not None]
    costs = [row.cost for row in table.rows if row.cost is not None]
    guards = _guards(ranking, gate, project)
    if absent := sorted(gate.named_margins.keys() - guards.keys() - {name}):
        notes.append(f"These audits do not score {some(absent)}, so the plan leaves that out.")
    scale = math.sqrt(dim.seeds / (seeds or dim.seeds))
    pool = Pool(
        dim=name,
        sd=_noise(dim) * scale,
        seeds=seeds or dim.seeds,
        headroom=dim.headroom,
        seconds=fmean(times) if times else None,
        cost=fmean(costs) if len(costs) == len(table.rows) else None,
        sd_within=dim.sd_within and dim.sd_within * scale,
        other_guards=tuple(claim for guard, claim in guards.items() if guard != name),
        critical=any(project.dims[guard].tier == "critical" for guard in guards),
        mean=dim.mean,
    )
    return pool, notes


def _guards(ranking: Ranking, gate: Gate, project: Project) -> dict[str, tuple[float, float]]:
    """The margin and a pair's variance of each guard that the audits score, on a range of 1."""
    found = {}
    for name, rank in ranking.dims.items():
        if gate.role(dim := project.dims[name]) == "guard" and (span := _span(dim, rank.mean)):
            variance = 2 * rank.seeds * ((rank.sd_within or _noise(rank)) / span) ** 2
            found[name] = gate.margin_on(dim).of(rank.mean) / span, variance
    return {name: claim for name, claim in found.items() if claim[0]}


def _span(dim: Dim, mean: float) -> float:
    """The dim's range or, where it has no upper end, the cap that the gate would set."""
    return dim.span if dim.bounded else CAP * mean


def _noise(dim: DimRank) -> float:
    """At least the noise within seeds, however well a few runs happened to agree."""
    return max(dim.sd or 0.0, dim.sd_within or 0.0)


def _planned_dim(ranking: Ranking, gate: Gate, project: Project) -> str:
    """An improvement gate's target, or the guard that a no-regression gate waits longest for."""
    noise = {name: _noise(dim) for name, dim in ranking.dims.items() if dim.sd is not None}
    if not noise or (gate.target and gate.target not in noise):
        raise GeodeError(
            f"{ranking.scored} of {ranking.audits} audits are scored: too few to show any noise. "
            f"Measure with `pytest-geode baseline`, or give --sd. {' '.join(ranking.notes)}".strip()
        )
    if gate.kind == "improvement":
        if name := gate.target or ranking.recommended:
            return name
        raise GeodeError("no guarded dim has headroom. Use harder seeds, or name a --target.")
    guards = _guards(ranking, gate, project)
    if not (known := [name for name in guards if name in noise]):
        raise GeodeError("these audits score no guarded dim, so there is nothing to plan for.")
    return max(known, key=lambda name: guards[name][1] / guards[name][0] ** 2)


def _assumed_pool(
    sd: float, gate: Gate, seeds: int | None, project: Project
) -> tuple[Pool, list[str]]:
    path = project.root / project.settings.seeds
    if not seeds and (path.is_file() or (path.is_dir() and seed_files(path))):
        seeds = len(project.seeds())
    if seeds:
        return Pool(gate.target, sd, seeds), []
    note = f"A pool of {ASSUMED_SEEDS} seeds is assumed; --seeds gives its real size."
    return Pool(gate.target, sd, ASSUMED_SEEDS), [note]


def _most_audits(
    pool: Pool, workers: int, audits: int | None, cost: float | None, minutes: float | None
) -> int | None:
    limits = [float(audits)] if audits else []
    for limit, each, option in (
        (cost, pool.cost, "--cost"),
        (minutes and minutes * 60 * workers, pool.seconds, "--seconds"),
    ):
        if limit and each is None:
            raise GeodeError(f"that budget needs to know what one audit takes. Give {option}.")
        limits += [limit / each] if limit and each else []
    return int(round(min(limits), 6)) if limits else None


def _plan(
    gate: Gate, pool: Pool, workers: int, most: int | None, notes: list[str], project: Project
) -> Plan:
    def bill(audits: int) -> Bill:
        seconds = None if pool.seconds is None else pool.seconds * math.ceil(audits / workers)
        cost = None if pool.cost is None else pool.cost * audits
        return Bill(audits / (2 * pool.seeds), audits, seconds, cost)

    dim = project.dims.require(pool.dim) if pool.dim else Dim("a 1–10 score")
    if not (dim.bounded or pool.mean):
        raise GeodeError(f"{dim.name} has no upper end. Plan it from audits that score it.")
    mean = pool.mean or dim.min + dim.span / 2
    width = gate.effect_on(dim) if gate.kind == "improvement" else gate.margin_on(dim)
    effect, span, rates = width.of(mean), _span(dim, mean), (gate.alpha, gate.power)
    if gate.kind == "improvement" and pool.headroom is not None and effect > pool.headroom:
        notes.append(f"No such gain is possible: {dim.name} has {pool.headroom:.2f} of headroom.")
    notes += filter(None, [gate.margin_note([dim])])
    sd = pool.sd_within or pool.sd
    variance = 2 * pool.seeds * (sd / span) ** 2
    claims = [(effect / span, variance), *pool.other_guards]
    rejected, accepted = expected_audits(sd, effect, pool.seeds, *rates, point=span / SPAN)
    if gate.kind == "no-regression":
        accepted = round(2 * expected_guard_pairs(claims, gate.alpha))
        rejected = round(2 * expected_guard_pairs(claims[:1], (1 - gate.power) / len(claims)))
    if pool.critical:  # every seed then runs in the candidate's arm
        accepted = max(accepted, accepted // 2 + pool.seeds)
    whole, affordable = 2 * pool.seeds, (most or 0) // (2 * pool.seeds)
    return Plan(
        kind=gate.kind,
        effect=effect,
        alpha=gate.alpha,
        power=gate.power,
        workers=workers,
        pool=pool,
        fixed=bill(whole * fixed_k(pool.sd, effect, *rates)),
        gate_k=bill(whole * math.ceil(pairs_to_prove(claims, *rates) / pool.seeds)),
        if_accepted=bill(accepted),
        if_rejected=bill(rejected),
        budget=None if most is None else bill(whole * affordable),
        detectable=_detectable(gate, span, variance, (most or 0) // 2),
        notes=tuple(notes),
    )


def _detectable(gate: Gate, span: float, variance: float, pairs: int) -> float | None:
    """The least effect or margin that the gate proves within so many pairs, at its power."""

    def proved(gain: float) -> bool:
        return pairs > 0 and proof_chance(pairs, gain, variance, gate.alpha) >= gate.power

    return least_where(proved, 1e-9, 0.5) * span if proved(0.5) else None


def plan_text(plan: Plan) -> str:
    good, bad = ("true gain", "no gain")
    if plan.kind == "no-regression":
        good, bad = ("no change", "true regression")
    rows = [
        _row(f"the gate, {good}", plan.if_accepted, "about "),
        _row(f"the gate, {bad}", plan.if_rejected, "about "),
        _row("with --geode-k", plan.gate_k),
        _row("a t test, fixed K", plan.fixed),
        *([_row("your budget", plan.budget)] if plan.budget else []),
    ]
    time = "time" if plan.workers == 1 else f"time at -n {plan.workers}"
    lines = [
        "K counts runs of the pool per arm. Figures are by the normal approximation, without "
        "pairing or history. A change that fixes some seeds and breaks others takes more.",
        *([_budget(plan)] if plan.budget else []),
        *plan.notes,
    ]
    bills = table(("", "K", "audits", time, "cost"), rows)
    return "\n\n".join([_question(plan), bills, "\n".join(map(wrapped, lines))])


def _question(plan: Plan) -> str:
    aim = "detect a gain" if plan.kind == "improvement" else "rule out a regression"
    where = f" on {plan.pool.dim}" if plan.pool.dim else ""
    which = ", the noisiest guard" if where and plan.kind == "no-regression" else ""
    return (
        f"To {aim} of {plan.effect:.3g}{where}{which} "
        f"(alpha {plan.alpha:g}, power {plan.power:g})\n"
        f"with {plan.pool.seeds} seeds whose mean has an sd of {plan.pool.sd:.3g} from run to run:"
    )


def _row(name: str, bill: Bill, about: str = "") -> tuple[str, ...]:
    time = "unknown" if bill.seconds is None else duration(bill.seconds)
    return (
        name,
        f"{about}{round(bill.k, 1):g}",
        f"{bill.audits:,}",
        time,
        dollars(bill.cost),
    )


def _budget(plan: Plan) -> str:
    if plan.detectable is None:
        return "Your budget is too small for a gate ever to accept."
    what = "gain that it detects" if plan.kind == "improvement" else "margin that it rules out"
    return f"Your budget: the smallest {what} is {plan.detectable:.2f}."
