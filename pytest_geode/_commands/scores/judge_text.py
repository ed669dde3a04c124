"""The terminal's view of the judge's noise, and of its agreement with another judge."""

from typing import TYPE_CHECKING

from pytest_geode._format import dollars, table
from pytest_geode._stats.judge_noise import Noise, cheapest

if TYPE_CHECKING:
    from pytest_geode._commands.scores.agreement import Agreement, DimAgreement
    from pytest_geode._commands.scores.judgements import Bill
    from pytest_geode._commands.scores.rejudge import Costs, Rejudged

_FEW_AUDITS = 30


def noise_text(result: "Rejudged") -> str:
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


def agreement_text(result: "Agreement") -> str:
    lines = [f"{result.compared} of the logs' {result.audits} audits have both judges' scores."]
    headers = ("dim", "audits", "theirs", "ours", "mean gap", "within a point", "concordance")
    if rows := [_agreement_row(name, dim) for name, dim in result.dims.items()]:
        lines += ["", table(headers, rows), ""]
        lines.append("Concordance is 1 for the same scores and 0 for unrelated ones.")
    if 0 < result.compared < _FEW_AUDITS:
        lines.append(f"With fewer than {_FEW_AUDITS} audits, these figures are rough.")
    if result.unmatched:
        lines.append(f"Not judged here: {', '.join(result.unmatched)}.")
    return "\n".join([*lines, *_bill(result.bill)])


def _agreement_row(name: str, dim: "DimAgreement") -> tuple[object, ...]:
    numbers = map(_number, (dim.theirs, dim.ours, dim.gap))
    return name, dim.audits, *numbers, f"{dim.close:.0%}", _number(dim.concordance)


def _variance(noise: Noise) -> float:
    return (noise.judge_sd or 0.0) ** 2 + (noise.conversation_sd or 0.0) ** 2


def _noise_row(name: str, noise: Noise, costs: "Costs | None") -> tuple[str, ...]:
    share = "-" if noise.judge_share is None else f"{noise.judge_share:4.0%}"
    if noise.interval:
        share += f" ({noise.interval[0]:.0%}–{noise.interval[1]:.0%})"
    numbers = map(_number, (noise.mean, noise.judge_sd, noise.conversation_sd))
    return name, *numbers, share, _cure(noise, costs)


def _cure(noise: Noise, costs: "Costs | None") -> str:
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


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:z.2f}"
