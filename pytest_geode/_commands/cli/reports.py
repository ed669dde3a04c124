"""The commands that read the store: report, show, runs and prune."""

import time
from pathlib import Path

import click

from pytest_geode._commands.cli.shared import echo, echo_json, json_option
from pytest_geode.errors import GeodeError

_ID = click.IntRange(1, 2**63 - 1)


@click.command()
@click.argument("source", required=False, metavar="[RUN | CAMPAIGN_DIR]")
@click.option(
    "-o",
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    help="[default: report.html in .geode, or in the campaign's folder]",
)
@click.option("--markdown", "as_markdown", is_flag=True, help="Print a run's summary instead.")
@click.option("--open", "launch", is_flag=True, help="Open the report in a browser.")
def report(source: str | None, out: Path | None, as_markdown: bool, launch: bool) -> None:
    """Write the HTML report of a run, by default the latest, or of a campaign."""
    if as_markdown and (out or launch):
        raise click.UsageError("--markdown prints. To keep its text, redirect it: > summary.md")
    if out and out.suffix.lower() not in (".html", ".htm"):
        raise click.UsageError("--out takes a file name ending in .html.")
    if source is None or source.isdecimal():
        path = _report_run(_ID(source), out, as_markdown)
    elif as_markdown:
        raise click.UsageError("--markdown summarizes a run; give its number or none.")
    else:
        from pytest_geode._commands.campaign.html_report import write_campaign

        path = write_campaign(Path(source), out)
    if path:
        echo(str(path))
        if launch:
            click.launch(path.resolve().as_uri())


def _report_run(id: int | None, out: Path | None, as_markdown: bool) -> Path | None:
    from pytest_geode._project.project import Project
    from pytest_geode._project.store import Store
    from pytest_geode._report.findings import Findings
    from pytest_geode._report.markdown import summary

    project = Project.find()
    with Store.open(project.state) as store:
        findings = [Findings(store, run, project.dims) for run in store.session(store.run(id))]
        if as_markdown:
            click.echo(summary(findings).encode(), nl=False)
            return None
        from pytest_geode._report.html import write_run

        return write_run(findings, out or project.state / "report.html")


@click.command()
@click.argument("id", type=_ID, required=False, metavar="[AUDIT]")
@json_option
def show(id: int | None, as_json: bool) -> None:
    """Print an audit's transcript, scores and reasons; by default the latest run's worst case."""
    from pytest_geode._project.project import Project
    from pytest_geode._project.records import STORED_NAMES
    from pytest_geode._project.store import Store
    from pytest_geode._report.findings import first_to_read, partner
    from pytest_geode._report.terminal import audit_lines

    project = Project.find()
    with Store.open(project.state) as store:
        id = id or first_to_read(store, project.dims)
        audit = next(store.audits(transcripts=True, id=id), None)
        if audit is None:
            raise GeodeError(
                f"{store.path} holds no audit {id}. An id from CI belongs to the store of that "
                "job: copy its .geode folder here."
            )
        if as_json:
            echo_json({STORED_NAMES.get(key, key): each for key, each in audit._asdict().items()})
            return
        seed = store.seeds([audit.seed_digest]).get(audit.seed_digest)
        for line, is_heading in audit_lines(audit, seed, partner(store, audit)):
            click.secho(line, bold=is_heading or None)


@click.command()
@click.option("--limit", default=20, type=_ID, metavar="N", help="How many to list.")
@json_option
def runs(limit: int, as_json: bool) -> None:
    """List the stored runs, newest first."""
    from pytest_geode._project.project import Project
    from pytest_geode._project.store import Store
    from pytest_geode._report.findings import standing
    from pytest_geode._report.terminal import runs_table

    with Store.open(Project.find().state) as store:
        found = store.runs(limit)
    if as_json:
        echo_json([{"outcome": standing(run), **dict(run)} for run in found])
    else:
        echo(runs_table(found) if found else "No run has finished yet.")


@click.command()
@click.option(
    "--older-than",
    "days",
    required=True,
    type=click.IntRange(0, 36_500),
    metavar="DAYS",
    help="Keep the transcripts of the last DAYS days.",
)
@json_option
def prune(days: int, as_json: bool) -> None:
    """Delete old transcripts. Scores, reasons, verdicts and unscored audits all stay."""
    from pytest_geode._project.files import MEGABYTE
    from pytest_geode._project.project import Project
    from pytest_geode._project.store import Store

    with Store.open(Project.find().state) as store:
        pruned = store.prune(time.time() - days * 86_400)
    size = store.path.stat().st_size
    if as_json:
        echo_json({"pruned": pruned, "bytes": size})
    else:
        echo(f"transcripts deleted: {pruned:,}; the store now takes {size / MEGABYTE:.1f} MB")
