"""Ranking the dims of the audits in files or in the store."""

from dataclasses import replace

from pytest_geode._commands.scores.formats.rows import Table
from pytest_geode._commands.scores.scoring_differences import scoring_differences
from pytest_geode._commands.scores.sources import Source, load
from pytest_geode._project.gc_pause import collector_paused
from pytest_geode._project.project import Project
from pytest_geode._stats.dims import Dims
from pytest_geode._stats.ranking import Ranking, rank_audits
from pytest_geode.errors import did_you_mean


@collector_paused()
def rank(*sources: Source, dim: str | None = None, project: Project | None = None) -> Ranking:
    """Rank dims by headroom over noise. With no source, the store's latest champion is ranked.

    Seeds are shown on `dim`, by default the recommended target.
    """
    project = project or Project.find(required=not sources)
    return ranked(load(sources, project), project.dims, dim)


def ranked(table: Table, dims: Dims, seeds_dim: str | None) -> Ranking:
    """A table's ranking, with a note on all that was left out of it."""
    notes = table.notes + [
        f"Column {name!r} is left out: it is not declared under [tool.geode.dims]."
        + did_you_mean(name, dims)
        for name in table.undeclared
    ]
    if differing := scoring_differences(table):
        notes.append(f"Not all audits were scored alike, which adds noise: {'; '.join(differing)}.")
    ranking = rank_audits(table.audits, dims, runs=table.runs, seeds_dim=seeds_dim)
    return replace(ranking, unscored=table.unscored, notes=tuple(notes))
