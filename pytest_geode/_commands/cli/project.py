"""The commands that set a project up, check it, gate it, and read its store."""

import os
import shlex
import sys
import textwrap
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

from pytest_geode._commands.cli import (
    EXIT_USAGE,
    commands,
    echo,
    echo_json,
    echo_result,
    json_option,
    pytest_arguments,
)
from pytest_geode.errors import GeodeError

if TYPE_CHECKING:
    from pytest_geode._project.store import Store
    from pytest_geode._stats.dims import Dims

_store_option = click.option(
    "--store",
    "place",
    type=click.Path(exists=True, path_type=Path),
    help="Read another store, such as a CI job's: its audits.sqlite, or the downloaded folder.",
)
_ID = click.IntRange(1, 2**63 - 1)
_KINDS = {
    "tests": "your own tests, marked @pytest.mark.geode; needs no settings",
    "hosted": "a model behind an API; needs --model",
    "local": "a small model on this machine's CPU; needs the [local] extra",
    "code": "your agent, as --callable or --command; else a placeholder",
    "record": "your agent and your scorer, called from the test",
}
_MENU = "\n".join(f"{kind:7} {text}" for kind, text in _KINDS.items())


@commands.command(epilog=f"\b\nKIND is one of:\n{textwrap.indent(_MENU, '  ')}")
@click.argument("kind", type=click.Choice(list(_KINDS)), required=False, metavar="[KIND]")
@click.option("--model", metavar="NAME", help="The model, as its provider names it.")
@click.option(
    "--api",
    type=click.Choice(["openai-chat", "openai-responses", "anthropic"]),
    help="[default: anthropic for claude-*, openai-chat with --base-url, else openai-responses]",
)
@click.option("--base-url", metavar="URL", help="A compatible server's address.")
@click.option("--api-key-env", metavar="NAME", help="The variable that holds the key.")
@click.option("--callable", metavar="MODULE:NAME", help="Your agent as a Python function.")
@click.option("--command", metavar="COMMAND", help="Your agent as a program.")
@click.option(
    "--prompt",
    type=click.Path(exists=True, path_type=Path),
    help="Your prompt's file or folder, to gate where it lies.",
)
@click.option("--no-scaffold", is_flag=True, help="Your agent holds its own prompt: gate its code.")
@click.option("--folder", default="evals", metavar="DIR", help="Where the new files go.")
@click.option("--ci", type=click.Choice(["github", "gitlab"]), help="Also write a CI job.")
@click.option("--library", is_flag=True, help="Also copy every starter pool of seeds.")
def init(
    prompt: Path | None,
    no_scaffold: bool,
    folder: str,
    ci: str | None,
    library: bool,
    **options: str | None,
) -> None:
    """Set up a gate in this folder. No file is overwritten."""
    from pytest_geode._commands.init import TargetOptions, prepare, welcome
    from pytest_geode._project import has_settings

    root = Path.cwd()
    if _in_terminal() and not has_settings(root):
        _ask(options)
    setup = prepare(root, TargetOptions(**options), prompt, folder, scaffold=not no_scaffold)
    echo(welcome(setup, setup.write(ci, library=library)))


def _in_terminal() -> bool:
    return all(stream and stream.isatty() for stream in (sys.stdin, sys.stdout))


def _ask(options: dict[str, str | None]) -> None:
    if not any(options.values()):
        echo(f"What is the target?\n{textwrap.indent(_MENU, '  ')}")
        options["kind"] = click.prompt("Kind", "code", type=click.Choice(list(_KINDS)))
    if options["kind"] == "hosted" and not options["model"]:
        options["model"] = click.prompt("Model")


@commands.command()
@click.option("--no-calls", is_flag=True, help="Call no model, and start no agent.")
@json_option
@pytest_arguments
def doctor(no_calls: bool, as_json: bool, pytest_args: tuple[str, ...]) -> int:
    """Check the seeds, the champion, the keys and the models, with one request for each role."""
    from pytest_geode._commands.doctor import Doctor
    from pytest_geode._project.project import Project

    # Marked tests need no settings.
    checks, project = [], Project.find(required=False)
    for check in Doctor(project, pytest_args, calls=not no_calls).checks():
        checks.append(check)
        if not as_json:
            click.secho(
                "ok   " if check.ok else "FAIL ", fg="green" if check.ok else "red", nl=False
            )
            echo(f"{check.name:9} {textwrap.indent(check.message, ' ' * 15).lstrip()}")
    ready = all(check.ok for check in checks)
    if as_json:
        echo_json({"ready": ready, "checks": [check._asdict() for check in checks]})
    return 0 if ready else EXIT_USAGE


@commands.command(
    context_settings={"ignore_unknown_options": True, "help_option_names": ["--help"]}
)
@click.argument("pytest_args", nargs=-1, type=click.UNPROCESSED)
def gate(pytest_args: tuple[str, ...]) -> None:
    """Run pytest on every eval of the project, in whatever folder, and on no other test."""
    from pytest_geode._commands.init import eval_places
    from pytest_geode._project.project import Project

    project = Project.find(required=False)
    places = eval_places(project.root, project.settings)
    paths = [os.path.relpath(project.root / place) for place in places]
    # As under plain `pytest`, the working directory is not on the import path.
    command = [sys.executable, "-P", "-m", "pytest", *paths, "-m", "geode", *pytest_args]
    os.execv(sys.executable, command)


@commands.command()
@click.argument("source", required=False, metavar="[RUN | CAMPAIGN_DIR]")
@click.option(
    "-o",
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    help="[default: report.html in .geode, or in the campaign's folder]",
)
@click.option("--markdown", "as_markdown", is_flag=True, help="Print a run's summary instead.")
@click.option("--open", "launch", is_flag=True, help="Open the report in a browser.")
@_store_option
def report(
    source: str | None, out: Path | None, as_markdown: bool, launch: bool, place: Path | None
) -> None:
    """Write the HTML report of a run, by default the latest, or of a campaign."""
    if as_markdown and (out or launch):
        raise click.UsageError("--markdown prints. To keep its text, redirect it: > summary.md")
    if out and out.suffix.lower() not in (".html", ".htm"):
        raise click.UsageError("--out takes a file name ending in .html.")
    if source is None or source.isdecimal():
        path = _report_run(_ID(source), out, as_markdown, place)
    elif as_markdown or place:
        raise click.UsageError("--markdown and --store are for a run; give its number or none.")
    else:
        from pytest_geode._commands.campaign.wording import write_campaign

        path = write_campaign(Path(source), out)
    if path:
        echo(str(path))
        if launch:
            click.launch(path.resolve().as_uri())


@contextmanager
def _opened(place: Path | None = None) -> Iterator[tuple["Store", "Dims"]]:
    from pytest_geode._project.config import STATE_FOLDER
    from pytest_geode._project.project import Project
    from pytest_geode._project.store import FILE, Store

    project = Project.find(required=not place)
    state = project.state
    if place:
        files = (place / STATE_FOLDER / FILE, place / FILE, place)
        if not (file := next((f for f in files if f.name == FILE and f.is_file()), None)):
            raise GeodeError(f"{place} is no store. Give --store a file {FILE}, or its folder.")
        state = file.parent
    with Store.open(state) as store:
        yield store, project.dims


def _report_run(
    id: int | None, out: Path | None, as_markdown: bool, place: Path | None
) -> Path | None:
    from pytest_geode._report.findings import Findings
    from pytest_geode._report.markdown import summary

    with _opened(place) as (store, dims):
        findings = [Findings(store, run, dims) for run in store.session(store.run(id))]
        if as_markdown:
            click.echo(summary(findings).encode(), nl=False)
            return None
        from pytest_geode._report.html import write_run

        return write_run(findings, out or store.path.with_name("report.html"))


@commands.command()
@click.argument("id", type=_ID, required=False, metavar="[AUDIT]")
@json_option
@_store_option
def show(id: int | None, as_json: bool, place: Path | None) -> None:
    """Print an audit's transcript, scores and reasons; by default the latest run's worst case."""
    from pytest_geode._project.records import STORED_NAMES
    from pytest_geode._report.findings import first_to_read, partner
    from pytest_geode._report.terminal import audit_lines

    with _opened(place) as (store, dims):
        id = id or first_to_read(store, dims)
        audit = next(store.audits(transcripts=True, id=id), None)
        if audit is None:
            raise GeodeError(
                f"{store.path} holds no audit {id}. An id from CI belongs to the store of that "
                "job: download its artifact, and name that with --store."
            )
        if as_json:
            echo_json({STORED_NAMES.get(key, key): each for key, each in audit._asdict().items()})
            return
        seed = store.seeds([audit.seed_digest]).get(audit.seed_digest)
        options = f" --store {shlex.quote(str(place))}" if place else ""
        for line, is_heading in audit_lines(audit, seed, partner(store, audit), options):
            click.secho(line, bold=is_heading or None)


@commands.command()
@click.option("--limit", default=20, type=_ID, metavar="N", help="How many to list.")
@json_option
@_store_option
def runs(limit: int, as_json: bool, place: Path | None) -> None:
    """List the stored runs, newest first."""
    from pytest_geode._report.findings import standing
    from pytest_geode._report.terminal import runs_table

    with _opened(place) as (store, _):
        found = store.runs(limit)
    if as_json:
        echo_json([{"outcome": standing(run), **dict(run)} for run in found])
    else:
        echo(runs_table(found) if found else "No run has finished yet.")


@commands.command()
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

    with _opened() as (store, _):
        pruned = store.prune(time.time() - days * 86_400)
    size = store.path.stat().st_size
    text = f"transcripts deleted: {pruned:,}; the store now takes {size / MEGABYTE:.1f} MB"
    echo_result(as_json, {"pruned": pruned, "bytes": size}, lambda: text)
