"""The commands that measure the judge, `rejudge` and `agreement`, and what they print."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from pytest_geode._commands.cli.shared import EXIT_NOT_ACCEPTED, echo, echo_json, json_option
from pytest_geode._format import clip, dollars, figure, table

if TYPE_CHECKING:
    from pytest_geode._commands.scores.agreement import Agreement, AuditGap, DimAgreement
    from pytest_geode._commands.scores.judgements import Bill
    from pytest_geode._commands.scores.rejudge import Costs, Rejudged
    from pytest_geode._stats.judge_noise import Noise

_FEW_AUDITS = 30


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
    from pytest_geode._commands.scores.rejudge import rejudge

    result = rejudge(**options)
    _finish(result if as_json else _noise_text(result), result.bill)


@click.command()
@click.argument("logs", nargs=-1, required=True)
@click.option("--seed", "seeds", multiple=True, help="Judge only this seed's audits. Repeatable.")
@click.option("--dim", "dims", multiple=True, help="Report only this dim. Repeatable.")
@click.option("--show", type=click.IntRange(0), default=5, help="Widest gaps to show with reasons.")
@judging_options
def agreement(logs: tuple[str, ...], show: int, as_json: bool, **options: Any) -> None:
    """Compare this project's judge with the scores in Petri's logs.

    LOGS are Inspect .eval files, or folders of them. What is paid for is kept.
    Exits 1 if a judgement is missing.
    """
    from pytest_geode._commands.scores.agreement import agreement

    result = agreement(*logs, **options)
    _finish(result if as_json else _agreement_text(result, show), result.bill)


def _finish(output: object, bill: "Bill") -> None:
    if isinstance(output, str):
        echo(output)
    else:
        echo_json(output)
    if bill.failed or bill.stopped:
        sys.exit(EXIT_NOT_ACCEPTED)


def _noise_text(result: "Rejudged") -> str:
    noisy = {name: n for name, n in result.dims.items() if n.judge_sd or n.conversation_sd}
    lines = [f"Run {result.run}: {result.transcripts} transcripts judged more than once."]
    if noisy:
        headers = ("dim", "mean", "judge sd", "conversation sd", "judge's share", "cheaper cure")
        ranked = sorted(noisy.items(), key=lambda item: -_variance(item[1]))
        rows = (_noise_row(name, noise, result.costs) for name, noise in ranked)
        lines += ["", table(headers, rows, "lrrrll"), ""]
        lines += ["The share is of the variance, with its 90% interval.", _costs(result.costs)]
    if result.transcripts and (still := len(result.dims) - len(noisy)):
        lines.append(f"{still} dims did not vary.")
    if result.transcripts and all(n.conversation_sd is None for n in result.dims.values()):
        lines.append("The conversation's noise shows only in a run with two replicates or more.")
    return "\n".join([*lines, *_bill(result.bill)])


def _agreement_text(result: "Agreement", show: int) -> str:
    lines = [f"{result.compared} of the logs' {result.audits} audits have both judges' scores."]
    headers = (
        "dim",
        "audits",
        "theirs",
        "ours",
        "ours - theirs",
        "distance",
        "within a point",
        "concordance",
    )
    if rows := [_agreement_row(name, dim) for name, dim in result.dims.items()]:
        lines += ["", table(headers, rows), ""]
        lines.append("Concordance is 1 for the same scores and 0 for unrelated ones.")
        lines += (line for gap in result.gaps[:show] for line in _gap_lines(gap))
        if len(result.gaps) > show:
            lines += ["", f"{len(result.gaps) - show} more scores differ: see --show or --json."]
    if 0 < result.compared < _FEW_AUDITS:
        lines.append(f"With fewer than {_FEW_AUDITS} audits, these figures are rough.")
    if result.unmatched:
        lines.append(f"Not judged here: {', '.join(result.unmatched)}.")
    return "\n".join([*lines, *_bill(result.bill)])


def _agreement_row(name: str, dim: "DimAgreement") -> tuple[object, ...]:
    numbers = figure(dim.theirs), figure(dim.ours), f"{dim.signed_gap:+z.2f}", figure(dim.gap)
    return name, dim.audits, *numbers, f"{dim.close:.0%}", figure(dim.concordance)


def _gap_lines(gap: "AuditGap") -> list[str]:
    sides = ("theirs", gap.theirs, gap.their_reason), ("ours", gap.ours, gap.our_reason)
    reasons = (
        f"  {who} {score:g}: {clip(' '.join(why.split()), 400)}" for who, score, why in sides
    )
    return ["", f"{gap.dim}, {gap.seed}, epoch {gap.epoch} of {Path(gap.log).name}", *reasons]


def _variance(noise: "Noise") -> float:
    return (noise.judge_sd or 0.0) ** 2 + (noise.conversation_sd or 0.0) ** 2


def _noise_row(name: str, noise: "Noise", costs: "Costs | None") -> tuple[str, ...]:
    share = "-" if noise.judge_share is None else f"{noise.judge_share:4.0%}"
    if noise.interval:
        share += f" ({noise.interval[0]:.0%}–{noise.interval[1]:.0%})"
    numbers = map(figure, (noise.mean, noise.judge_sd, noise.conversation_sd))
    return name, *numbers, share, _cure(noise, costs)


def _cure(noise: "Noise", costs: "Costs | None") -> str:
    from pytest_geode._stats.judge_noise import cheapest

    if not (costs and noise.judgements):
        return "-"
    if noise.judgements == 1:
        return "more audits"
    least = noise.interval[0] if noise.interval else 0.0
    sure = cheapest(least, costs.judgement / costs.conversation)[0] > 1
    return f"judgements = {noise.judgements} {'saves' if sure else 'may save'} {noise.saving:.0%}"


def _costs(costs: "Costs | None") -> str:
    if costs is None:
        return "No cure is named, because the cost of a conversation is not known."
    show = dollars if costs.unit == "dollars" else "{:,.0f} tokens".format
    return f"A conversation cost {show(costs.conversation)}, a judgement {show(costs.judgement)}."


def _bill(bill: "Bill") -> list[str]:
    lines = [f"Judgements: {bill.made} new (cost {dollars(bill.usage.cost)}), {bill.kept} kept."]
    if bill.failed:
        lines.append(f"{len(bill.failed)} failed, and are left out. The first: {bill.failed[0]}")
    return [*lines, f"Stopped early: {bill.stopped}"] if bill.stopped else lines
