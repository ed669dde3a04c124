"""The report of a campaign. It reads the ledger alone, so a copied folder still draws."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from pytest_geode._commands.campaign.ledger import Campaign, read_campaign
from pytest_geode._commands.campaign.ledger_events import Aimed, Sample, Step
from pytest_geode._report.charts import Axis
from pytest_geode._report.html import write_page


def write_campaign(out: Path, path: Path | None = None) -> Path:
    """Draw the campaign in the folder `out`, finished or not; by default as report.html there."""
    campaign = read_campaign(out)
    standing, (sentence, *paragraphs) = _standing(campaign)
    aim, conclusion = campaign.aim, campaign.conclusion
    ranks = aim.dims if aim else {}
    headroom = {n: r for n, r in ranks.items() if not r.saturated or (aim and n == aim.target.name)}
    return write_page(
        path or out / "report.html",
        "campaign.html",
        campaign=campaign,
        aim=aim,
        standing=standing,
        sentence=sentence,
        paragraphs=paragraphs,
        cycles=_by_cycle(campaign),
        headroom=headroom,
        longest=max((max(r.headroom, r.sd or 0) for r in headroom.values()), default=0) or 1,
        finals=conclusion.finals if conclusion else (),
        **(_chart(campaign, aim) if aim and campaign.cycles else {"arms": None}),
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


def _by_cycle(campaign: Campaign) -> dict[int, dict[str, Step]]:
    cycles: dict[int, dict[str, Step]] = {cycle: {} for cycle in range(1, campaign.cycles + 1)}
    for name, chain in campaign.arms.items():
        for step in chain.steps[: campaign.cycles]:
            cycles[step.cycle][name] = step
    return cycles


def _chart(campaign: Campaign, aim: Aimed) -> dict[str, object]:
    arms = {
        name: _points([(0, aim.sample), *((step.cycle, step.sample) for step in chain.steps)])
        for name, chain in campaign.arms.items()
    }
    steps = campaign.arms["gate"].steps if "gate" in campaign.arms else []
    tried = _points((step.cycle, step.candidate) for step in steps)
    promoted = {trial.proposal.cycle for trial in campaign.trials if trial.fate == "promoted"}
    means = [mean for points in (tried, *arms.values()) for _, mean in points]
    return {
        "arms": arms,
        "tried": tried,
        "won": [point for point in tried if point[0] in promoted],
        "y": Axis.upright([*means, *(campaign.band or ())]),
    }


def _points(samples: Iterable[tuple[int, Sample | None]]) -> list[tuple[int, float]]:
    return [(cycle, each.mean) for cycle, each in samples if each and each.mean is not None]
