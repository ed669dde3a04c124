"""Two tables for each pool of seeds: the runs of each arm, and each dim's headroom over noise."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from pytest_geode._commands.campaign.analysis import best_dim
from pytest_geode._commands.campaign.ledger import FILE, Campaign, read_campaign
from pytest_geode._commands.scores.sources import load
from pytest_geode._format import figure, table, wrapped
from pytest_geode._project.project import Project
from pytest_geode._project.records import AuditRow
from pytest_geode._project.seeds import default_targets
from pytest_geode._stats.dims import Dims
from pytest_geode._stats.ranking import DimRank, rank_audits
from pytest_geode.errors import GeodeError, count, some

_Run = tuple[str, list[AuditRow]]
"""An arm's name, and one pass over the seeds."""


@dataclass(frozen=True)
class ArmRow:
    """`runs` has the mean of each whole run. Logs do not tell of `promotions`."""

    runs: list[float]
    promotions: int | None = None


@dataclass(frozen=True)
class PoolTables:
    """`arms` are on `dim`. `left_out` counts the runs that lack a score for some seed."""

    seeds: list[str]
    dim: str | None
    arms: dict[str, ArmRow]
    dims: dict[str, DimRank]
    left_out: int = 0
    title: str = "Pool of"
    note: str = ""


def pool_tables(sources: Sequence[str], dim: str | None = None) -> list[PoolTables]:
    """A campaign's folder is a pool of its own. The other sources' runs are grouped by seeds."""
    project, paths = Project.find(required=False), defaultdict[str, list[str]](list)
    campaigns: list[PoolTables] = []
    for source in sources:
        arm, named, rest = source.partition("=")
        path = Path(rest if named and not Path(source).exists() else source)
        if (path / FILE).exists():
            campaigns += _of_campaign(read_campaign(path), path, dim)
        else:
            folder = path if path.is_dir() else path.parent
            paths[folder.resolve().name if path == Path(source) else arm].append(str(path))
    runs: list[_Run] = []
    for arm, files in paths.items():
        scores, passes = load(files, project), defaultdict[object, list[AuditRow]](list)
        for row, run in zip(scores.rows, scores.runs, strict=True):
            passes[run].append(row)
        runs += [(arm, rows) for rows in passes.values()]
    pools = [_of_runs(seeds, own, project.dims, dim) for seeds, own in _by_pool(runs)]
    return campaigns + sorted(pools, key=lambda pool: -sum(len(a.runs) for a in pool.arms.values()))


def tables_text(pools: Sequence[PoolTables]) -> str:
    return "\n\n".join(block for pool in pools for block in _blocks(pool))


def _of_campaign(campaign: Campaign, path: Path, dim: str | None) -> Iterator[PoolTables]:
    """A search's gate arm is measured only by its proof, which has seeds of its own."""
    if not (aim := campaign.aim):
        raise GeodeError(f"the campaign in {path} has not measured gen-0 yet. Resume it first.")
    if dim not in (None, aim.target.name):
        raise GeodeError(f"{path} records its arms on {aim.target.name} alone. Leave out --dim.")
    arms = {"gen-0": ArmRow(aim.sample.runs)}
    for name, arm in campaign.arms.items():
        samples = [sample for step in arm.steps if (sample := step.candidate or step.sample)]
        if name == "gate":  # a sequential test stops in mid-pass, so each cycle counts as a run
            runs = [sample.mean for sample in samples if sample.mean is not None]
        else:
            runs = [mean for sample in samples for mean in sample.runs]
        if not (name == "gate" and campaign.options.budget):
            arms[name] = ArmRow(runs, len(arm.promoted))
    end, note = campaign.conclusion, ""
    if campaign.options.budget and not (end and end.proved):
        arms["gate"] = ArmRow(aim.sample.runs, 0)
        note = f"The search has proved no gain{'' if end else ' yet'}, so its row is gen-0's."
        for failed in end.proofs if end else ():
            note += f" The proof of {count(len(failed.steps), 'edit')} was {failed.verdict!r}"
    yield PoolTables(sorted(aim.sample.scores), aim.target.name, arms, aim.dims, note=note)
    if proof := end and end.proved:
        [target] = (dim for dim in proof.verdict.dims if dim.role == "target")
        arms = {
            "gen-0": ArmRow([target.champion]),
            "gate": ArmRow([target.candidate], len(proof.steps)),
        }
        yield PoolTables(list(proof.seeds), target.name, arms, {}, title="The search's proof, on")


def _by_pool(runs: list[_Run]) -> Iterator[tuple[frozenset[str], list[_Run]]]:
    """A lone run on part of another's seeds was cut short. Any other set of seeds is a pool."""
    sets = [frozenset(row.seed for row in rows) for _, rows in runs]
    times = Counter(sets)
    pools = [each for each in times if times[each] > 1 or not any(each < other for other in times)]
    homes = [min((pool for pool in pools if each <= pool), key=len) for each in sets]
    for pool in pools:
        yield pool, [run for run, home in zip(runs, homes, strict=True) if home == pool]


def _of_runs(seeds: frozenset[str], runs: list[_Run], dims: Dims, dim: str | None) -> PoolTables:
    """The dims are ranked on the first arm with two whole runs, since arms may differ."""
    whole = [run for run in runs if {row.seed for row in run[1] if row.scores} == seeds]
    first = next((arm for arm, n in Counter(arm for arm, _ in whole).items() if n > 1), None)
    ranked = [
        ((row.seed, row.scores), number)
        for number, (arm, rows) in enumerate(whole)
        for row in rows
        if first in (arm, None)
    ]
    ranks = rank_audits([a for a, _ in ranked], dims, runs=[n for _, n in ranked]).dims
    named = [dims.require(dim).name] if dim else default_targets([], dims)[0]
    dim = next(iter(named), None) or best_dim(ranks) or next(iter(ranks), None)
    arms: dict[str, ArmRow] = {}
    for arm, rows in whole:
        scores = [row.scores[dim] for row in rows if row.scores and dim in row.scores]
        if len(scores) == len(rows):
            arms.setdefault(arm, ArmRow([])).runs.append(fmean(scores))
    return PoolTables(
        sorted(seeds), dim, arms, ranks, len(runs) - sum(len(arm.runs) for arm in arms.values())
    )


def _blocks(pool: PoolTables) -> Iterator[str]:
    heading = f"{pool.title} {count(len(pool.seeds), 'seed')}: {some(pool.seeds, 3)}."
    left_out = f" Left out for a missing score: {count(pool.left_out, 'run')}."
    yield wrapped(heading + left_out * bool(pool.left_out))
    if arms := [_arm_row(name, arm) for name, arm in pool.arms.items() if arm.runs]:
        yield table((f"arm, on {pool.dim}", "runs", "mean", "range", "promotions"), arms)
    if pool.note:
        yield wrapped(pool.note)
    ranks = [_dim_row(name, rank) for name, rank in pool.dims.items() if not rank.saturated]
    if ranks:
        yield table(("dim", "mean", "sd of a run's mean", "headroom", "headroom/sd"), ranks)
    if full := [name for name, rank in pool.dims.items() if rank.saturated]:
        yield wrapped(f"With no room to improve: {', '.join(full)}.")


def _arm_row(name: str, arm: ArmRow) -> tuple[object, ...]:
    spread = f"{min(arm.runs):.2f} to {max(arm.runs):.2f}"
    return name, len(arm.runs), f"{fmean(arm.runs):.3f}", spread, figure(arm.promotions, "d")


def _dim_row(name: str, rank: DimRank) -> tuple[str, ...]:
    """A single run says nothing of the noise between runs."""
    sd, ratio = (None, None) if rank.basis == "seeds" else (rank.sd, rank.detectability)
    figures = map(figure, (rank.mean, sd, rank.headroom, ratio))
    return name + " (unguarded)" * (rank.tier == "recorded"), *figures
