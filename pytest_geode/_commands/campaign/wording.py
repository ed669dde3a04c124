"""A campaign's conclusion, in words."""

from collections import Counter
from collections.abc import Iterator

from pytest_geode._commands.campaign.ledger import Campaign
from pytest_geode._commands.campaign.ledger_events import Aimed, Concluded, Drift, Final
from pytest_geode.errors import count, some

_NAMES = {"gate": "The gate's champion", "random": "The random arm's scaffold"}
_OTHERS = {"gen-0": "gen-0", "random": "the random arm's scaffold"}
_FINDINGS = {"better": "beats", "worse": "is worse than", "unclear": "cannot be told from"}


def paragraphs(campaign: Campaign, aim: Aimed, end: Concluded) -> tuple[str, ...]:
    parts = (
        _gate(campaign, aim),
        _finals(campaign, aim, end),
        _drift(end.drift) if "never" in campaign.arms else (),
        _borrowed(campaign),
        _prospects(campaign, aim, end.next_dim),
    )
    return tuple(filter(None, map(" ".join, parts)))


def _gate(campaign: Campaign, aim: Aimed) -> Iterator[str]:
    if "gate" not in campaign.arms:
        yield "The gate arm did not run, so nothing was promoted on evidence."
        return
    fates, promoted = Counter(t.fate for t in campaign.trials), campaign.arms["gate"].promoted
    audited = count(fates.total() - fates["dropped"], "proposal")
    if promoted:
        yield f"The gate promoted {len(promoted)} of {audited}: {', '.join(promoted)}."
    else:
        yield f"The gate promoted none of {audited}, so the champion is still gen-0."
    if fates["reverted"]:
        yield f"It reverted {count(fates['reverted'], 'winner')} that failed confirmation."
    if fates["dropped"]:
        yield f"It dropped {fates['dropped']} more before any audit."
    if promoted:
        chance = (fates.total() - fates["dropped"]) * aim.alpha**2
        yield f"Noise alone would bring any promotion with a chance of {chance * 100:.2g}% at most."


def _finals(campaign: Campaign, aim: Aimed, end: Concluded) -> Iterator[str]:
    gen0, held = campaign.start.gen0, {n: chain.champion for n, chain in campaign.arms.items()}
    if end.finals:
        pool = "held-out seeds" if aim.held_out else "working seeds"
        yield (
            f"On {end.k} fresh runs of the {pool}, scored on {aim.target.name} "
            f"({aim.target.better} is better):"
        )
    yield from (_final(final, "never" in held) for final in end.finals)
    measured = {final.arm for final in end.finals if final.against == "gen-0"}
    for arm, scaffold in held.items():
        if scaffold != gen0 and arm not in measured:
            yield f"{_NAMES[arm]} could not be compared with gen-0: too few audits were scored."
    if held.get("random") == gen0:
        yield "The random arm ended on gen-0."
    elif "random" in held and held["random"] == held.get("gate"):
        yield "The random arm's coin led to the same scaffold as the gate."
    if held.get("gate", gen0) != gen0 and not aim.held_out:
        yield "No pool was held out, so this does not show that a gain carries over to other seeds."


def _final(final: Final, never_ran: bool) -> str:
    other = _OTHERS[final.against]
    if never_ran and (final.arm, final.against) == ("gate", "gen-0"):
        other += ", which the never arm kept"
    text = (
        f"{_NAMES[final.arm]} {_FINDINGS[final.finding]} {other}: {final.mean:.2f} against "
        f"{final.other:.2f}, a difference of {final.difference:+z.2f} (95% interval "
        f"{final.low:+z.2f} to {final.high:+z.2f})."
    )
    if final.regressed:
        text += f" It has regressed on {', '.join(final.regressed)}."
    if final.unscored:
        text += f" That allows for the worst in {count(final.unscored, 'unscored audit')}."
    return text


def _drift(drift: Drift | None) -> Iterator[str]:
    if drift is None or drift.finding == "too few":
        yield "The never arm has too few runs to tell drift from noise."
        return
    shift = f"{drift.shift:+z.2f} from cycle {drift.since} on (p = {drift.p:.2g})"
    if drift.finding == "noise":
        yield f"The never arm shows only noise: its largest shift is {shift}."
    else:
        yield f"The never arm shows drift: the same scaffold moved by {shift}."
        yield "Means from different cycles are not comparable. Verdicts compare side by side."


def _borrowed(campaign: Campaign) -> Iterator[str]:
    for name, chain in campaign.arms.items():
        if chain.borrowed_from:
            yield f"The {name} arm's cycles are those of the campaign in {chain.borrowed_from}."


def _prospects(campaign: Campaign, aim: Aimed, next_dim: str | None) -> Iterator[str]:
    if "gate" not in campaign.arms or campaign.arms["gate"].promoted:
        return
    fates = Counter(trial.fate for trial in campaign.trials)
    if fates.total() == fates["dropped"]:
        yield "No proposal was audited, so this says nothing about what could be gained."
        return
    yield (
        f"A gain of {aim.effect:g} on {aim.target.name} would have been found and kept with a "
        f"chance of {aim.power**2:.0%}; to look for a smaller one, lower --effect."
    )
    if fates["inconclusive"]:
        undecided = count(fates["inconclusive"], "proposal")
        yield f"That chance does not hold for the {undecided} left inconclusive."
    yield from _other_gains(campaign)
    if next_dim:
        rank = aim.dims[next_dim]
        noise = "" if rank.sd is None else f" and a run's mean has an sd of {rank.sd:.2f}"
        yield f"Try --target {next_dim} next: its headroom is {rank.headroom:.2f}{noise}."
    else:
        yield "No other dim has headroom on these seeds, so try other proposals or harder seeds."


def _other_gains(campaign: Campaign) -> Iterator[str]:
    """Seen among many dims and proposals, these are leads and not findings."""
    leads = [
        f"{trial.proposal.name} on {dim.name}"
        for trial in campaign.trials
        for dim in (trial.verdict.dims if trial.verdict is not None else ())
        if dim.role == "guard" and (dim.high < 0 if dim.better == "lower" else dim.low > 0)
    ]
    if leads:
        yield f"Off the target, these looked like gains and are worth a gate: {some(leads)}."
