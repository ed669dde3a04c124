"""Ranking the dims of the audits in files or in the store."""

from dataclasses import replace

from pytest_geode.analysis.rulers import ruler_differences
from pytest_geode.analysis.sources import Source, load
from pytest_geode.dims import Dims
from pytest_geode.errors import did_you_mean
from pytest_geode.project import Project
from pytest_geode.stats.ranking import Ranking, rank_audits
from pytest_geode.tables.rows import Table


def rank(*sources: Source, dim: str | None = None, project: Project | None = None) -> Ranking:
    """Rank dims by headroom over noise. With no source, the store's latest champion is ranked.

    Seeds are shown on `dim`, by default the recommended target.
    """
    project = project or Project.find(required=not sources)
    table = load(sources, project)
    notes = [*table.notes, *left_out(table, project.dims)]
    if differing := ruler_differences(table):
        notes.append(f"Not all audits were scored alike, which adds noise: {'; '.join(differing)}.")
    ranking = rank_audits(table.audits, project.dims, runs=table.runs, seeds_dim=dim)
    return replace(ranking, unscored=table.unscored, notes=tuple(notes))


def left_out(table: Table, dims: Dims) -> list[str]:
    """A note on each column of numbers that is no known dim."""
    return [
        f"Column {name!r} is left out: it is not declared under [tool.geode.dims]."
        + did_you_mean(name, dims)
        for name in table.undeclared
    ]
