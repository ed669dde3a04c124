"""A ranking as a person reads it in a terminal."""

from pytest_geode._format import table, wrapped
from pytest_geode._stats.ranking import DimRank, Ranking, SeedRank
from pytest_geode.errors import some

_MOST_SEEDS = 30
_MOST_REASONS = 10
_BASES = {
    "replicates": "No run holds two seeds, so sd comes from the spread within seeds.",
    "seeds": "Most seeds have one audit, so sd is the spread between seeds, which overstates the "
    "noise. Add a second run.",
}


def ranking_text(ranking: Ranking) -> str:
    head = [
        f"{ranking.scored} of {ranking.audits} audits scored",
        *unscored_lines(ranking.unscored),
    ]
    blocks = ["\n".join([*head, *map(wrapped, ranking.notes)])]
    if ranking.dims:
        blocks += [*_dim_blocks(ranking), wrapped(_recommendation(ranking))]
    if ranking.seeds:
        blocks += _seed_blocks(ranking)
    return "\n\n".join(blocks)


def unscored_lines(unscored: dict[str, list[str]], who: str = "") -> list[str]:
    """Each reason, with the seeds that it left unscored, one entry per audit."""
    lines = [
        f"  {len(seeds)} {who}unscored ({some(list(dict.fromkeys(seeds)), 3)}): {reason}"
        for reason, seeds in list(unscored.items())[:_MOST_REASONS]
    ]
    more = len(unscored) - len(lines)
    return [*lines, f"  and {more} other reasons, which --json lists"] if more else lines


def _dim_blocks(ranking: Ranking) -> list[str]:
    open_dims = {name: dim for name, dim in ranking.dims.items() if not dim.saturated}
    blocks = []
    if open_dims:
        headers = "dim", "scored", "mean", "sd", "headroom", "headroom/sd", "90% interval", "best"
        rows = [_dim_row(name, dim) for name, dim in open_dims.items()]
        legend = "sd is that of one run's mean. best is the chance of being the best guarded dim."
        caveats = [_BASES[b] for b in sorted({d.basis for d in open_dims.values()} & set(_BASES))]
        blocks += [table(headers, rows), "\n".join(map(wrapped, [legend, *caveats]))]
    if saturated := [f"{n}={d.mean:.2f}" for n, d in ranking.dims.items() if d.saturated]:
        blocks.append(wrapped(f"Saturated, with no room to show a gain: {', '.join(saturated)}"))
    return blocks


def _dim_row(name: str, dim: DimRank) -> tuple[object, ...]:
    return (
        name,
        dim.scored,
        f"{dim.mean:.3f}",
        _number(dim.sd, ".3f"),
        f"{dim.headroom:.2f}",
        "no noise" if dim.sd == 0 else _number(dim.detectability, ".2f"),
        "{:.1f} to {:.1f}".format(*dim.interval) if dim.interval else "-",
        "unguarded" if dim.tier == "recorded" else _number(dim.chance_first, ".0%"),
    )


def _recommendation(ranking: Ranking) -> str:
    if not ranking.recommended:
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
    return [table(headers, rows, "lrrrrrl"), legend]


def _seed_row(name: str, seed: SeedRank) -> tuple[object, ...]:
    flat = "noise, no signal" if seed.sd else "no signal"
    adds = {"useful": "signal", "noisy": "more noise than signal", "no headroom": flat}
    return (
        name,
        seed.scored,
        f"{seed.mean:.2f}",
        _number(seed.sd, ".2f"),
        _number(seed.noise_share, ".0%"),
        "-" if seed.without is None else f"{seed.without - 1:+z.0%}",
        adds[seed.status],
    )


def _number(value: float | None, spec: str) -> str:
    return "-" if value is None else format(value, spec)
