"""The commands that put the judge itself to the test."""

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from pytest_geode._commands.cli.shared import EXIT_NOT_ACCEPTED, echo, echo_json, json_option

if TYPE_CHECKING:
    from pytest_geode._commands.scores.judgements import Bill


def judging_options(command: Callable[..., None]) -> Callable[..., None]:
    cap = click.option("--max-cost", type=float, help="US dollars.  [default: max_cost]")
    workers = click.option("-n", "workers", default=8, help="Judgements to ask for at once.")
    return cap(workers(json_option(command)))


@click.command()
@click.option("--run", type=int, help="The run's id.  [default: the latest]")
@click.option("--audits", default=60, help="The most transcripts to use.")
@click.option("--judgements", default=2, help="For each transcript, the run's own included.")
@judging_options
def rejudge(as_json: bool, **options: Any) -> None:
    """Show how much of each dim's noise is the judge's, and the cheaper cure.

    Judges stored transcripts again. No stored score changes, and what is paid for is kept.
    Exits 1 if a judgement is missing.
    """
    from pytest_geode._commands.scores.judge_text import noise_text
    from pytest_geode._commands.scores.rejudge import rejudge

    result = rejudge(**options)
    _finish(result if as_json else noise_text(result), result.bill)


@click.command()
@click.argument("logs", nargs=-1, required=True)
@judging_options
def agreement(logs: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Compare this project's judge with the scores in Petri's logs.

    LOGS are Inspect .eval files, or folders of them. What is paid for is kept.
    Exits 1 if a judgement is missing.
    """
    from pytest_geode._commands.scores.agreement import agreement
    from pytest_geode._commands.scores.judge_text import agreement_text

    result = agreement(*logs, **options)
    _finish(result if as_json else agreement_text(result), result.bill)


def _finish(output: object, bill: "Bill") -> None:
    if isinstance(output, str):
        echo(output)
    else:
        echo_json(output)
    if bill.failed or bill.stopped:
        sys.exit(EXIT_NOT_ACCEPTED)
