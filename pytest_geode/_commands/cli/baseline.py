"""The command that measures a baseline."""

import os
from pathlib import Path

import click

from pytest_geode._commands.cli.shared import echo, echo_json, json_option


@click.command()
@click.option("-k", "--k", default=5, help="Replicates of every seed.")
@click.option("-n", "workers", metavar="WORKERS", help="Parallel audits, as in pytest -n.")
@click.option("--scaffold", metavar="PATH|git:REF", help="[default: the project's scaffold]")
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    help="[default: baseline.json in the evals folder]",
)
@click.option("--salt", default="", help="Any new text measures afresh, reusing no stored audit.")
@json_option
@click.argument("pytest_args", nargs=-1, metavar="[-- PYTEST_ARGS]")
def baseline(
    k: int,
    workers: str | None,
    scaffold: str | None,
    out: Path | None,
    salt: str,
    as_json: bool,
    pytest_args: tuple[str, ...],
) -> None:
    """Measure a scaffold K times and write a file to commit.

    A no-regression gate can run against that file when the old agent can no longer be run.
    """
    from pytest_geode._commands.scores.measure import baseline_text, measure_baseline
    from pytest_geode._project.project import Project

    project = Project.find()
    measured = measure_baseline(
        out,
        k=k,
        scaffold=scaffold,
        salt=salt,
        pytest_args=[*(("-n", workers) if workers else ()), *pytest_args],
        progress=lambda line: echo(line, err=True),
        project=project,
    )
    if as_json:
        echo_json({"file": measured.path, **dict(measured.baseline)})
    else:
        path = Path(os.path.relpath(measured.path, project.root)).as_posix()
        echo(baseline_text(measured.baseline, measured.run, path, project.dims))
