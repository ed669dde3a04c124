"""The commands that work on scores which already exist."""

import sys
from pathlib import Path
from typing import Literal

import click

from pytest_geode.cli.shared import EXIT_NOT_ACCEPTED, echo, echo_json, json_option

SOURCES = """\b
A source is a CSV or JSON Lines file, an Inspect .eval log, a folder of those,
a baseline, or `store`. Where it holds several scaffolds, pick one with @:
  scores.csv@champion   store@candidate   store@DIGEST   store@run:12/champion
"""


@click.command(epilog=SOURCES)
@click.argument("sources", nargs=-1)
@click.option("--dim", help="Show the seeds on this dim.  [default: the recommended target]")
@json_option
def rank(sources: tuple[str, ...], dim: str | None, as_json: bool) -> None:
    """Rank dims by headroom over noise, to choose a target.

    With no source, ranks the store's latest champion. Exits 1 if nothing is scored.
    """
    from pytest_geode.analysis.rank import rank
    from pytest_geode.report.ranking import ranking_text

    ranking = rank(*sources, dim=dim)
    if as_json:
        echo_json(ranking)
    else:
        echo(ranking_text(ranking))
    if not ranking.scored:
        echo("There is nothing to rank: no audit has a score.", err=True)
        sys.exit(EXIT_NOT_ACCEPTED)


@click.command()
@click.argument("file", required=False, type=click.Path(dir_okay=False, path_type=Path))
@click.option(
    "--format",
    "kind",
    type=click.Choice(["csv", "jsonl"]),
    help="[default: by the file's suffix; csv on standard output]",
)
@click.option("--run", type=int, help="Only the audits that this run rests on.")
@json_option
def export(
    file: Path | None, kind: Literal["csv", "jsonl"] | None, run: int | None, as_json: bool
) -> None:
    """Write the store's scores to FILE or standard output, as CSV or JSON Lines."""
    from pytest_geode.analysis.export import export, write_audits

    if file is None:
        write_audits(sys.stdout, kind or ("jsonl" if as_json else "csv"), run=run)
        return
    count = export(file, kind, run=run)
    if as_json:
        echo_json({"audits": count, "file": file})
    else:
        echo(f"wrote {count} audits to {file}")
