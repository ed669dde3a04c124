"""The report of a campaign. It reads the ledger alone, so a copied folder still draws."""

import math
from collections.abc import Sequence
from pathlib import Path

from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from pytest_geode._commands.campaign.ledger import Campaign, read_campaign
from pytest_geode._commands.campaign.ledger_events import Aimed, Final, Sample, Step
from pytest_geode._report.html import charts
from pytest_geode._report.html.drawing import COLOUR, chart
from pytest_geode._report.html.page import write_page
from pytest_geode._report.terminal import unmoved
from pytest_geode._stats.dims import Dims
from pytest_geode._stats.verdict import DimResult

_DASHES = {"never": ":", "random": "--", "gate": "-"}
_MOST_DOTS = 40


def write_campaign(out: Path, path: Path | None = None) -> Path:
    """Draw the campaign in the folder `out`, finished or not; by default as report.html there."""
    campaign = read_campaign(out)
    standing, (sentence, *paragraphs) = _standing(campaign)
    aim, conclusion = campaign.aim, campaign.conclusion
    finals = conclusion.finals if conclusion else ()
    return write_page(
        path or out / "report.html",
        "campaign.html",
        campaign=campaign,
        aim=aim,
        dims=Dims([aim.target] if aim else ()),
        standing=standing,
        sentence=sentence,
        paragraphs=paragraphs,
        charts=charts,
        unmoved=unmoved,
        cycles=_by_cycle(campaign),
        headroom=_headroom(aim) if aim else {},
        arms=_arms(campaign, aim) if aim and campaign.cycles else None,
        finals=list(zip(finals, _final_strips(finals, aim), strict=True)) if aim else (),
    )


def _standing(campaign: Campaign) -> tuple[str, Sequence[str]]:
    """A word or two for the heading, and the paragraphs under it."""
    if not (conclusion := campaign.conclusion):
        stopped = campaign.stopped
        done = f"{campaign.cycles} of {campaign.start.options.cycles} cycles are done."
        reason = stopped.reason if stopped else "It is still running, or it was killed."
        return "interrupted" if stopped and stopped.interrupted else "unfinished", [reason, done]
    words = conclusion.words or ["The campaign has finished."]
    if "gate" not in campaign.arms:
        return "measured", words
    for final in conclusion.finals:
        if (final.arm, final.against) == ("gate", "gen-0"):
            if final.finding == "worse" or final.regressed:
                return "regressed", words
            if campaign.arms["gate"].promoted:
                return "improved" if final.finding == "better" else "promoted, gain unclear", words
    return "no gain found", words


def _final_strips(finals: Sequence[Final], aim: Aimed) -> list[Markup]:
    results = [
        DimResult(
            name=str(index),
            role="target",
            better=aim.target.better,
            champion=final.other,
            candidate=final.mean,
            difference=final.difference,
            low=final.low,
            high=final.high,
            margin=None,
            status="improved"
            if final.finding == "better"
            else ("regressed" if final.finding == "worse" else "recorded"),
        )
        for index, final in enumerate(finals)
    ]
    dims = {result.name: aim.target for result in results}
    return list(charts.intervals(results, dims, None).values())


def _by_cycle(campaign: Campaign) -> dict[int, dict[str, Step]]:
    cycles: dict[int, dict[str, Step]] = {cycle: {} for cycle in range(1, campaign.cycles + 1)}
    for name, chain in campaign.arms.items():
        for step in chain.steps[: campaign.cycles]:
            cycles[step.cycle][name] = step
    return cycles


def _headroom(aim: Aimed) -> dict[str, Markup]:
    """A pair of bars for the target, and for each other dim that has room to improve."""
    shown = {
        name: {"gate": rank.headroom, "never": rank.sd or 0.0}
        for name, rank in aim.dims.items()
        if name == aim.target.name or not rank.saturated
    }
    longest = max((value for pair in shown.values() for value in pair.values()), default=0) or 1
    return {name: charts.bars(pair, longest) for name, pair in shown.items()}


def _arms(campaign: Campaign, aim: Aimed) -> Markup:
    def draw(axes: Axes) -> None:
        if band := campaign.band:
            axes.axhspan(*band, color=COLOUR["never"], alpha=0.13, linewidth=0)
        marker = "o" if campaign.cycles <= _MOST_DOTS else ""
        for name, chain in campaign.arms.items():
            cycles = [0, *(step.cycle for step in chain.steps)]
            means = [_mean(aim.sample), *(_mean(step.sample) for step in chain.steps)]
            width = 2.5 if name == "gate" else 1.5
            axes.plot(cycles, means, _DASHES[name], c=COLOUR[name], lw=width, marker=marker, ms=4)
        _proposals(axes, campaign)
        axes.set(xlabel="cycle", xlim=(-0.02 * campaign.cycles, 1.03 * campaign.cycles))
        axes.margins(y=0.1)
        axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        axes.grid(axis="y", linewidth=0.7)

    return chart(draw, "Each arm's mean by cycle. The table below holds the same numbers.")


def _proposals(axes: Axes, campaign: Campaign) -> None:
    promoted = {trial.proposal.cycle for trial in campaign.trials if trial.fate == "promoted"}
    steps = campaign.arms["gate"].steps if "gate" in campaign.arms else []
    for won, fill, size in ((False, "paper", 6), (True, "gate", 9)):
        chosen = [step for step in steps if step.candidate and (step.cycle in promoted) == won]
        points = [step.cycle for step in chosen], [_mean(step.candidate) for step in chosen]
        axes.plot(*points, "D", ms=size, mec=COLOUR["gate"], mfc=COLOUR[fill], mew=1.5)


def _mean(sample: Sample | None) -> float:
    return math.nan if sample is None or sample.mean is None else sample.mean
