"""Ranking the dims of the audits in files or in the store, and the ranking as text."""

from dataclasses import replace

from pytest_geode._commands.scores.score_files import ScoreTable
from pytest_geode._commands.scores.sources import Source, load, scoring_differences
from pytest_geode._format import and_more, figure, wrapped
from pytest_geode._format import table as columns
from pytest_geode._project.project import Project
from pytest_geode._project.records import collector_paused
from pytest_geode._stats.dims import Dims
from pytest_geode._stats.ranking import DimRank, Ranking, SeedRank, rank_audits
from pytest_geode.errors import did_you_mean, some

_MOST_SEEDS = 30
_MOST_REASONS = 10
_BASES = {
    "replicates": "No run holds two seeds, so sd comes from the spread within seeds.",
    "seeds": "Most seeds have one audit, so sd is the spread between seeds, which overstates the "
    "noise. Add a second run.",
}


@collector_paused()
def rank(*sources: Source, dim: str | None = None, project: Project | None = None) -> Ranking:
    """Rank dims by headroom over noise. With no source, the store's latest champion is ranked.

    Seeds are shown on `dim`, by default the recommended target.
    """
    project = project or Project.find(required=not sources)
    table = load(sources, project)
    ranking = ranked(table, project.dims, dim)
    if len(pools := _pools(table)) < 2:
        return ranking
    listed = some([f"{len(seeds)} seeds, as in {name}" for name, seeds in pools.items()], 3)
    note = f"These files hold {len(pools)} pools that share no seed ({listed})."
    return replace(ranking, recommended=None, notes=(*ranking.notes, note))


def ranked(table: ScoreTable, dims: Dims, seeds_dim: str | None) -> Ranking:
    """A table's ranking, with a note on all that was left out of it."""
    notes = table.notes + [
        f"Column {name!r} is left out: it is not declared under [tool.geode.dims]."
        + did_you_mean(name, dims)
        for name in table.undeclared
    ]
    if differing := scoring_differences(table):
        notes.append(f"Not all audits were scored alike, which adds noise: {some(differing, 3)}.")
    ranking = rank_audits(table.audits, dims, runs=table.runs, seeds_dim=seeds_dim)
    return replace(ranking, unscored=table.unscored, notes=tuple(notes))


def _pools(table: ScoreTable) -> dict[str, set[str]]:
    """The seeds of each group of files that shares none with the rest, under one file's name.

    A file of a single seed says nothing of its pool, and the store holds only the current one.
    """
    files: dict[str, set[str]] = {}
    for row in table.rows:
        if row.scores and not row.cache_key:
            files.setdefault(row.comparison_id, set()).add(row.seed)
    pools: dict[str, set[str]] = {}
    for name, seeds in files.items():
        joined = [pools.pop(other) for other in list(pools) if pools[other] & seeds]
        pools[name] = seeds.union(*joined)
    return {name: seeds for name, seeds in pools.items() if len(seeds) > 1}


def ranking_text(ranking: Ranking) -> str:
    head = [
        f"{ranking.scored} of {ranking.audits} audits scored",
        *unscored_lines(ranking.unscored),
    ]
    blocks = ["\n".join(head)]
    if ranking.dims:
        blocks += [*_dim_blocks(ranking), wrapped(_recommendation(ranking))]
    if ranking.seeds:
        blocks += _seed_blocks(ranking)
    return "\n\n".join(filter(None, [*blocks, "\n".join(map(wrapped, ranking.notes))]))


def unscored_lines(unscored: dict[str, list[str]], who: str = "") -> list[str]:
    """Each reason, with the seeds that it left unscored, one entry per audit."""
    lines = [
        f"  {len(seeds)} {who}unscored ({some(list(dict.fromkeys(seeds)), 3)}): {reason}"
        for reason, seeds in list(unscored.items())[:_MOST_REASONS]
    ]
    return [*lines, *(f"  {line}" for line in and_more(len(unscored) - len(lines), "--json"))]


def _dim_blocks(ranking: Ranking) -> list[str]:
    open_dims = {name: dim for name, dim in ranking.dims.items() if not dim.saturated}
    blocks = []
    if open_dims:
        headers = "dim", "scored", "mean", "sd", "headroom", "headroom/sd", "90% interval", "best"
        rows = [_dim_row(name, dim) for name, dim in open_dims.items()]
        legend = "sd is that of one run's mean. best is the chance of being the best guarded dim."
        caveats = [_BASES[b] for b in sorted({d.basis for d in open_dims.values()} & set(_BASES))]
        blocks += [columns(headers, rows), "\n".join(map(wrapped, [legend, *caveats]))]
    if saturated := [f"{n}={d.mean:.2f}" for n, d in ranking.dims.items() if d.saturated]:
        blocks.append(wrapped(f"Saturated, with no room to show a gain: {', '.join(saturated)}"))
    return blocks


def _dim_row(name: str, dim: DimRank) -> tuple[object, ...]:
    return (
        name,
        dim.scored,
        f"{dim.mean:.3f}",
        figure(dim.sd, ".3f"),
        f"{dim.headroom:.2f}",
        "no noise" if dim.sd == 0 else figure(dim.detectability, ".2f"),
        "{:.1f} to {:.1f}".format(*dim.interval) if dim.interval else "-",
        "unguarded" if dim.tier == "recorded" else figure(dim.chance_first, ".0%"),
    )


def _recommendation(ranking: Ranking) -> str:
    if not ranking.recommended:
        if any(dim.chance_first for dim in ranking.dims.values()):
            return "No target is recommended for a mix of pools. Rank each pool's files alone."
        if any(dim.tier != "recorded" and not dim.saturated for dim in ranking.dims.values()):
            return "No target is recommended: one audit says nothing about noise."
        return "No target is recommended: no guarded dim has headroom. The pool needs harder seeds."
    rivals = [
        name
        for name, dim in ranking.dims.items()
        if name != ranking.recommended and (dim.chance_first or 0) >= 0.1
    ]
    doubt = f" These audits cannot tell it from {' or '.join(rivals)}." if rivals else ""
    leader = next(name for name, dim in ranking.dims.items() if dim.tier != "recorded")
    if leader != ranking.recommended:
        doubt += f" The runs of {leader} may agree by luck: its seeds vary more than they show."
    return f"Recommended target: {ranking.recommended}.{doubt}"


def _seed_blocks(ranking: Ranking) -> list[str]:
    seeds = list(ranking.seeds.items())
    rows = [_seed_row(name, seed) for name, seed in seeds]
    if len(rows) > _MOST_SEEDS:
        half = _MOST_SEEDS // 2
        rows[half:-half] = [(f"({len(rows) - 2 * half} more in --json)", *[""] * 6)]
    headers = f"seed, on {ranking.seeds_dim}", "scored", "mean", "sd", "noise", "if dropped", "adds"
    legend = "noise is the seed's share of the variance. if dropped is the change in headroom/sd."
    return [columns(headers, rows, "lrrrrrl"), legend]


def _seed_row(name: str, seed: SeedRank) -> tuple[object, ...]:
    flat = "noise, no signal" if seed.sd else "no signal"
    adds = {"useful": "signal", "noisy": "more noise than signal", "no headroom": flat}
    return (
        name,
        seed.scored,
        f"{seed.mean:.2f}",
        figure(seed.sd, ".2f"),
        figure(seed.noise_share, ".0%"),
        "-" if seed.without is None else f"{seed.without - 1:+z.0%}",
        adds[seed.status],
    )
