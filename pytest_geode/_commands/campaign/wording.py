"""A campaign in words: a line as each step ends, the conclusion, and a summary."""

from collections import Counter
from collections.abc import Iterator

from pytest_geode._commands.campaign.ledger import ArmHistory, Campaign, Trial
from pytest_geode._commands.campaign.ledger_events import (
    Aimed,
    ArmName,
    Concluded,
    Cycled,
    Drift,
    Entry,
    Final,
    Proposed,
    Retested,
    Step,
    Stepped,
)
from pytest_geode._format import clip, dollars, duration, table, wrapped
from pytest_geode._report.terminal import estimate, spending
from pytest_geode._stats.planning import expected_audits
from pytest_geode._stats.verdict import Verdict
from pytest_geode.errors import count, some

_NAMES = {"gate": "The gate's champion", "random": "The random arm's scaffold"}
_OTHERS = {"gen-0": "gen-0", "random": "the random arm's scaffold"}
_FINDINGS = {"better": "beats", "worse": "is worse than", "unclear": "cannot be told from"}


def paragraphs(campaign: Campaign, aim: Aimed, end: Concluded) -> tuple[str, ...]:
    searched = campaign.start.options.budget
    parts = (
        _search(campaign, aim, end) if searched else _gate(campaign, aim),
        () if searched else _finals(campaign, aim, end),
        _drift(end.drift) if "never" in campaign.arms else (),
        _borrowed(campaign),
        () if searched else _prospects(campaign, aim, end.next_dim),
    )
    return tuple(filter(None, map(" ".join, parts)))


def _search(campaign: Campaign, aim: Aimed, end: Concluded) -> Iterator[str]:
    audited = count(sum(trial.fate != "dropped" for trial in campaign.trials), "proposal")
    steps, pool = campaign.provisional, "held-out" if aim.held_out else "working"
    proved = next((proof for proof in reversed(end.proofs) if proof.verdict.accepted), None)
    if proved:
        names = some([campaign.trials[place].proposal.name for place in proved.steps], 20)
        yield f"The search proved a gain with {count(len(proved.steps), 'edit')}: {names}."
        yield (
            f"On {count(proved.verdict.audits, 'fresh audit')} of the {pool} seeds, "
            f"{aim.target.name} ({aim.target.better} is better) moved by {_target(proved.verdict)} "
            "and every guard held."
        )
        yield "That proves the edits together, and not each by itself."
    else:
        yield "The search proved no gain, so the champion is still gen-0."
    yield f"It tried {audited} and ended on {count(len(steps), 'provisional step')}."
    for proof in (proof for proof in end.proofs if not proof.verdict.accepted):
        yield f"The proof of {count(len(proof.steps), 'edit')} was {proof.verdict!r}"
    if steps and not end.proofs:
        yield "Too little of the budget was left to prove them."
    if campaign.entered and campaign.entered[-1].capped:
        yield "The cost cap, and not --budget, set its length."
    if proved and not aim.held_out:
        yield "No pool was held out, so this does not show that a gain carries over to other seeds."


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
    gen0, held = campaign.start.gen0, {n: arm.champion for n, arm in campaign.arms.items()}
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
    for name, arm in campaign.arms.items():
        if arm.borrowed_from:
            yield f"The {name} arm's cycles are those of the campaign in {arm.borrowed_from}."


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


def news(entry: Entry, campaign: Campaign) -> Iterator[str]:
    cycle = f"cycle {getattr(entry, 'cycle', 0)}/{campaign.start.options.cycles}"
    match entry:
        case Aimed():
            yield from _aim(entry, "gate" in campaign.arms and not campaign.start.options.budget)
        case Proposed(dropped=None):
            yield f"{cycle}: trying {entry.name}" + (f": {entry.summary}" if entry.summary else "")
        case Proposed():
            yield f"{cycle}: dropped {entry.name}: {entry.dropped}"
        case Cycled():
            arms = (f"{name} {_step(name, entry, campaign)}" for name in entry.steps)
            yield f"{cycle}: {'; '.join(arms)}{_so_far(campaign)}"
        case Stepped():
            names = [campaign.trials[place].proposal.name for place in entry.steps]
            yield (
                f"provisional: {count(len(names), 'step')}"
                + f", to {''.join(names[-1:])}" * bool(names)
            )
        case Retested():
            name = campaign.trials[-1].proposal.name
            yield f"{cycle}: {entry.outcome} {name}: {entry.verdict.reason}"


def summary(campaign: Campaign) -> str:
    blocks = []
    if campaign.start.options.budget:
        kept = [trial for trial in campaign.trials if trial.fate in ("promoted", "provisional")]
        edits = [(t.proposal.name, t.fate, clip(t.proposal.summary, 70)) for t in kept]
        blocks += [table(("edit", "fate", "summary"), edits, "lll")] * bool(kept)
    elif campaign.trials:
        headers = "cycle", "proposal", "fate", "gate", "confirmation", "audits"
        blocks.append(table(headers, map(_trial, campaign.trials), "rlllrr"))
    if campaign.cycles:
        rows = (_arm(name, arm) for name, arm in campaign.arms.items())
        blocks.append(table(("arm", "took", "mean by cycle"), rows, "lrl"))
    blocks += map(wrapped, campaign.conclusion.words if campaign.conclusion else ())
    spent = campaign.spent
    used = f"{count(spent.audits, 'audit')} in {duration(spent.seconds)}"
    blocks.append("\n".join([used, *spending(spent.usage)]))
    if campaign.stopped:
        done = f"{campaign.cycles} of {count(campaign.start.options.cycles, 'cycle')}"
        blocks.append(wrapped(f"STOPPED after {done}. {campaign.stopped.reason}"))
    return "\n\n".join(blocks)


def _aim(aim: Aimed, gated: bool) -> Iterator[str]:
    dim, seeds = aim.target, len(aim.sample.scores)
    yield (
        f"gen-0: {dim.name} {aim.sample.mean:.2f} ({dim.better} is better), sd of a run's mean "
        f"{aim.sd:.2f}; the target comes from {aim.chosen_by}"
    )
    if gated:
        audits = expected_audits(aim.sd, aim.effect, seeds, aim.alpha, aim.power, point=dim.point)
        yield (
            f"gen-0: seeking a gain of {aim.effect:g}, at about {audits.no_change:,} audits for a "
            "proposal that has none; a larger --effect takes fewer"
        )


def _step(arm: ArmName, entry: Cycled, campaign: Campaign) -> str:
    step, verdict = entry.steps[arm], entry.verdict
    if arm == "gate" and campaign.start.options.budget:
        return f"{_mean(step)} after {count(len(campaign.provisional), 'provisional step')}"
    if arm == "gate" and verdict is None:
        return "had no proposal"
    if arm == "gate" and verdict is not None:
        outcome = "passed, to be confirmed" if verdict.accepted else verdict.outcome
        return f"{_mean(step)}, {step.proposal} {_target(verdict)} {outcome}"
    return _mean(step) + (f" with {step.proposal}" if step.accepted else "")


def _so_far(campaign: Campaign) -> str:
    spent = campaign.spent
    return (
        f" ({count(spent.audits, 'audit')}{f', {dollars(spent.cost)}' * bool(spent.cost)} so far)"
    )


def _mean(step: Step) -> str:
    mean = step.sample.mean if step.sample else None
    return "-" if mean is None else f"{mean:.2f}"


def _target(verdict: Verdict | None) -> str:
    dims = () if verdict is None else verdict.dims
    return "".join(estimate(d).removeprefix(f"{d.name} ") for d in dims if d.role == "target")


def _trial(trial: Trial) -> tuple[object, ...]:
    stages = _target(trial.verdict), _target(trial.confirmation)
    return trial.proposal.cycle, trial.proposal.name, trial.fate, *stages, trial.spent.audits or ""


def _arm(name: str, arm: ArmHistory) -> tuple[object, ...]:
    shown = " ".join(map(_mean, arm.steps[-12:]))
    return name, len(arm.promoted), "... " * (len(arm.steps) > 12) + shown
