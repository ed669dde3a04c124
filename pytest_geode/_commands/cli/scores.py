"""The commands that measure scores and judges, and work on scores that already exist."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import click

from pytest_geode._commands.cli import (
    EXIT_NOT_ACCEPTED,
    commands,
    echo,
    echo_json,
    echo_result,
    json_option,
    progress,
    pytest_arguments,
    together,
)

if TYPE_CHECKING:
    from pytest_geode._stats.gate import Gate


SOURCES = """\b
A source is a CSV or JSON Lines file, an Inspect log, a folder of those,
a baseline, or `store`. Where it holds several scaffolds, pick one with @:
  scores.csv@champion   store@candidate   store@DIGEST   store@run:12/champion
"""


@commands.command()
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
@pytest_arguments
def baseline(workers: str | None, as_json: bool, pytest_args: Any, **options: Any) -> None:
    """Measure a scaffold K times and write a file to commit.

    A no-regression gate can run against that file when the old agent can no longer be run.
    """
    from pytest_geode._commands.scores.measure import baseline_text, measure_baseline

    args = [*(("-n", workers) if workers else ()), *pytest_args]
    done = measure_baseline(**options, pytest_args=args, progress=progress)
    echo_result(as_json, {"file": done.path, **dict(done.baseline)}, lambda: baseline_text(done))


@commands.command(epilog=SOURCES)
@click.argument("sources", nargs=-1)
@click.option("--dim", help="Show the seeds on this dim.  [default: the recommended target]")
@json_option
def rank(sources: tuple[str, ...], dim: str | None, as_json: bool) -> None:
    """Rank dims by headroom over noise, to choose a target.

    With no source, ranks the store's latest champion. Exits 1 if nothing is scored.
    """
    from pytest_geode._commands.scores.rank import rank, ranking_text

    ranking = rank(*sources, dim=dim)
    echo_result(as_json, ranking, lambda: ranking_text(ranking))
    if not ranking.scored:
        echo("There is nothing to rank: no audit has a score.", err=True)
        sys.exit(EXIT_NOT_ACCEPTED)


gate_options = together(
    click.option("--target", metavar="DIM", help="The dim that should improve."),
    click.option("--effect", metavar="X", help="The gain to detect.  [default: 0.5 in 1–10]"),
    click.option(
        "--margin",
        metavar="X",
        multiple=True,
        help="The regression to rule out: points of a 1–10 scale, or DIM=X as in tokens=10%.",
    ),
    click.option("--alpha", type=float, help="Chance of a wrong accept.  [default: 0.05]"),
    click.option("--power", type=float, help="[default: 0.8; 0.95 for no regression]"),
)


def _gate(improvement: bool, options: dict[str, Any]) -> "Gate":
    """The gate that `options` describe. It is an improvement gate if they name a gain."""
    from pytest_geode._stats.gate import Gate
    from pytest_geode._stats.settings import amount_from_text, margin_from_text

    options["margin"] = margin_from_text(options["margin"])
    options["effect"] = options["effect"] and amount_from_text(options["effect"])
    given = {name: value for name, value in options.items() if value is not None}
    if improvement or {"target", "effect"} & set(given):
        return Gate.improvement(**given)
    return Gate.no_regression(**given)


@commands.command(epilog=SOURCES)
@click.argument("sources", nargs=-1)
@gate_options
@click.option("--sd", type=float, help="The sd of one run's mean, in place of measured audits.")
@click.option("--seeds", type=int, help="The pool's size.  [default: as measured]")
@click.option("--seconds", type=float, help="What one audit takes.  [default: as measured]")
@click.option("--cost", type=float, help="One audit's US dollars.  [default: as measured]")
@click.option("-n", "workers", default=1, help="Parallel audits, as in pytest -n.")
@click.option("--max-audits", type=int, help="A budget in audits, of both arms together.")
@click.option("--max-cost", type=float, help="A budget in US dollars.")
@click.option("--max-minutes", type=float, help="A budget in wall time.")
@json_option
def plan(sources: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Show the K, audits, time and cost that a gate needs, and what a budget can detect.

    Plans for a gain on --target, by default the recommended one; with only --margin, for no
    regression. With no source and no --sd, reads the store.
    """
    from pytest_geode._commands.scores.plan import plan, plan_text

    names = "target", "effect", "margin", "alpha", "power", "max_audits"
    gate = _gate(not options["margin"], {name: options.pop(name) for name in names})
    planned = plan(*sources, gate=gate, **options)
    echo_result(as_json, planned, lambda: plan_text(planned))


@commands.command(epilog=SOURCES)
@click.argument("champion")
@click.argument("candidate")
@gate_options
@click.option("--ignore", multiple=True, metavar="COLUMN", help="Numbers that are no score.")
@click.option("--shared-seeds", is_flag=True, help="Accept a candidate that lacks some seeds.")
@json_option
def compare(
    champion: str,
    candidate: str,
    ignore: tuple[str, ...],
    shared_seeds: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Give the gate's verdict on two sources of existing scores.

    Tests for no regression, or with --target for a gain. Exits 0 if the candidate is accepted, 1
    if it is rejected or the scores are inconclusive, and 4 on bad input.
    """
    from pytest_geode._commands.scores.compare import compare, comparison_text

    if options["effect"] is not None and not options["target"]:
        raise click.UsageError("--effect is the gain on a dim, so name that dim with --target.")
    gate = _gate(False, options)
    compared = compare(champion, candidate, gate, ignore=ignore, shared_seeds=shared_seeds)
    if as_json:
        details = dict(vars(compared))
        echo_json(vars(details.pop("verdict")) | details)
    else:
        echo(comparison_text(compared))
    sys.exit(0 if compared else EXIT_NOT_ACCEPTED)


@commands.command()
@click.argument("paths", nargs=-1, metavar="[LOGS]... [FILE]", type=click.Path(path_type=Path))
@click.option(
    "--format",
    "kind",
    type=click.Choice(["csv", "jsonl"]),
    help="[default: by the file's suffix; csv on standard output]",
)
@click.option("--run", type=int, help="Only the audits that this run rests on.")
@json_option
def export(
    paths: tuple[Path, ...], kind: Literal["csv", "jsonl"] | None, run: int | None, as_json: bool
) -> None:
    """Write scores to FILE or standard output, as CSV or JSON Lines.

    They are the store's, unless you name Inspect .eval LOGS or folders of them.
    """
    from pytest_geode._commands.scores.score_files import write_rows
    from pytest_geode._commands.scores.sources import export, rows_to_export

    logs = [path for path in paths if path.is_dir() or path.suffix.lower() == ".eval"]
    files = [path for path in paths if path not in logs]
    if len(files) > 1:
        raise click.UsageError(f"{files[0]} and {files[1]} are not logs. Name one file to write.")
    if not files:
        write_rows(rows_to_export(run, logs), kind or ("jsonl" if as_json else "csv"), sys.stdout)
        return
    [file] = files
    count = export(file, kind, run=run, logs=logs)
    echo_result(as_json, {"audits": count, "file": file}, lambda: f"wrote {count} audits to {file}")


judging_options = together(
    click.option("--max-cost", type=float, help="US dollars.  [default: max_cost]"),
    click.option("-n", "workers", default=8, help="Judgements to ask for at once."),
    json_option,
)


@commands.command()
@click.option("--run", type=int, help="The run's id.  [default: the latest]")
@click.option("--audits", default=60, help="The most transcripts to use.")
@click.option("--judgements", default=2, help="For each transcript, the run's own included.")
@judging_options
def rejudge(as_json: bool, **options: Any) -> int:
    """Show how much of each dim's noise is the judge's, and the cheaper cure.

    Judges stored transcripts again. No stored score changes, and what is paid for is kept.
    Exits 1 if a judgement is missing.
    """
    from pytest_geode._commands.scores.judging import noise_text, rejudge

    result = rejudge(**options, progress=progress)
    echo_result(as_json, result, lambda: noise_text(result))
    return EXIT_NOT_ACCEPTED if result.bill.failed or result.bill.stopped else 0


@commands.command()
@click.argument("logs", nargs=-1, required=True)
@click.option("--seed", "seeds", multiple=True, help="Judge only this seed's audits. Repeatable.")
@click.option("--dim", "dims", multiple=True, help="Report only this dim. Repeatable.")
@click.option("--show", type=click.IntRange(0), default=5, help="Widest gaps to show with reasons.")
@judging_options
def agreement(logs: tuple[str, ...], show: int, as_json: bool, **options: Any) -> int:
    """Compare this project's judge with the scores in Petri's logs.

    LOGS are Inspect .eval files, or folders of them. What is paid for is kept.
    Exits 1 if a judgement is missing.
    """
    from pytest_geode._commands.scores.judging import agreement, agreement_text

    result = agreement(*logs, **options, progress=progress)
    echo_result(as_json, result, lambda: agreement_text(result, show))
    return EXIT_NOT_ACCEPTED if result.bill.failed or result.bill.stopped else 0
