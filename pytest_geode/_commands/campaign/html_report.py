"""The report of a campaign. It needs only the ledger, so a copied folder still draws."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from pytest_geode._commands.campaign.ledger import Campaign, read_campaign
from pytest_geode._commands.campaign.ledger_events import Aimed, Sample
from pytest_geode._project.project import Project
from pytest_geode._project.store import Store
from pytest_geode._report.findings import PLACEHOLDER_WARNING, is_placeholder
from pytest_geode._report.html import Axis, write_page
from pytest_geode.errors import GeodeError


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
        placeholder=_ran_on_placeholder(campaign) and PLACEHOLDER_WARNING,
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
        if campaign.start.options.budget:
            done = "The search has not reached its proof, so nothing is promoted yet."
        reason = stopped.reason if stopped else "It is still running, or it was killed."
        return "interrupted" if stopped and stopped.interrupted else "unfinished", [reason, done]
    words = conclusion.words or ["The campaign has finished."]
    if "gate" not in campaign.arms:
        return "measured", words
    if any(proof.verdict.accepted for proof in conclusion.proofs):
        return "improved", words
    for final in conclusion.finals:
        if (final.arm, final.against) == ("gate", "gen-0"):
            if final.finding == "worse" or final.regressed:
                return "regressed", words
            if campaign.arms["gate"].promoted:
                return "improved" if final.finding == "better" else "promoted, gain unclear", words
    return "no gain found", words


def _chart(campaign: Campaign, aim: Aimed) -> dict[str, object]:
    """Each arm's point in a cycle is of the scaffold that it held when that cycle ended."""
    steps = campaign.arms["gate"].steps if "gate" in campaign.arms else []
    tried = _means((step.cycle, step.candidate) for step in steps)
    promoted = {trial.proposal.cycle for trial in campaign.trials if trial.fate == "promoted"}
    won = {cycle: mean for cycle, mean in tried.items() if cycle in promoted}
    arms: dict[str, dict[int, float]] = {
        name: _means([(0, aim.sample), *((step.cycle, step.sample) for step in chain.steps)])
        | (won if name == "gate" else {})
        for name, chain in campaign.arms.items()
    }
    columns = arms | ({"proposal": tried} if tried else {})
    rows = [
        (cycle or "gen-0", *(f"{m[cycle]:.2f}" if cycle in m else "–" for m in columns.values()))
        for cycle in range(campaign.cycles + 1)
    ]
    means = [mean for column in columns.values() for mean in column.values()]
    return {
        "arms": {name: sorted(points.items()) for name, points in arms.items()},
        "tried": tried.items(),
        "won": won.items(),
        "numbers": [("Cycle", *columns), *rows],
        "y": Axis.upright([*means, *(campaign.band or ())]),
    }


def _means(samples: Iterable[tuple[int, Sample | None]]) -> dict[int, float]:
    return {cycle: each.mean for cycle, each in samples if each and each.mean is not None}


def _ran_on_placeholder(campaign: Campaign) -> bool:
    """Transcripts are in the project's store, so away from the project this cannot tell."""
    with suppress(GeodeError), Store.open(Project.find().state) as store:
        audits = store.audits(transcripts=True, comparison_id=campaign.spent.comparison_id[:1])
        return any(map(is_placeholder, islice(audits, 3)))
    return False
