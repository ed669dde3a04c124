"""A campaign for people: a line as each step ends, the conclusion, a summary and the report."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from pytest_geode._commands.campaign import ledger_events as events
from pytest_geode._commands.campaign.ledger import KEPT, ArmHistory, Campaign, Trial, read_campaign
from pytest_geode._commands.campaign.ledger_events import Aimed, Concluded, Sample, Step
from pytest_geode._format import dollars, duration, figure, table, wrapped
from pytest_geode._project.project import Project
from pytest_geode._project.store import Store
from pytest_geode._report.findings import PLACEHOLDER_WARNING, is_placeholder
from pytest_geode._report.html import Axis, write_page
from pytest_geode._report.terminal import estimate, spending
from pytest_geode._stats.planning import expected_audits
from pytest_geode._stats.verdict import Verdict, found_harm
from pytest_geode.errors import GeodeError, count, some

_FEWEST_CONTROLS = 5  # audits in a mean that is worth printing
_NOT_HELD_OUT = (
    "No pool was held out, so this does not show that a gain carries over to other seeds."
)
_NAMES = {"gate": "The gate's champion", "random": "The random arm's scaffold"}
_OTHERS = {"gen-0": "gen-0", "random": "the random arm's scaffold"}
_FINDINGS = {"better": "beats", "worse": "is worse than", "unclear": "cannot be told from"}


def paragraphs(campaign: Campaign, aim: Aimed, end: Concluded) -> tuple[str, ...]:
    controls = _controls(campaign, end.drift)
    parts = [
        _gate(campaign, aim),
        _finals(campaign, aim, end),
        controls,
        _prospects(campaign, aim, end.next_dim),
    ]
    if campaign.options.budget:
        parts = [_search(campaign, aim, end), controls]
    return tuple(filter(None, map(" ".join, parts)))


def _search(campaign: Campaign, aim: Aimed, end: Concluded) -> Iterator[str]:
    steps, pool = campaign.provisional, "held-out" if aim.held_out else "working"
    if proved := end.proved:
        names = some([campaign.trials[place].proposal.name for place in proved.steps], 20)
        yield f"The search proved a gain with {count(len(proved.steps), 'edit')}: {names}."
        dims = proved.verdict.dims
        [target] = (dim for dim in dims if dim.role == "target")
        yield (
            f"On fresh audits of the {pool} seeds, {target.name} "
            f"({target.better} is better) went from {target.champion:.3g} to "
            f"{target.candidate:.3g}, a difference of {_target(proved.verdict)}."
        )
        guards = [dim.name for dim in dims if dim.role == "guard"]
        yield f"Every guard held: {some(guards)}." if guards else "No other dim was guarded."
        yield f"That took {count(proved.verdict.audits, 'audit')}."
        if len(proved.steps) > 1:
            yield "It proves the edits together, and not each by itself."
    else:
        yield "The search proved no gain, so the champion is still gen-0."
    yield f"The search tried {count(campaign.audited, 'proposal')}."
    if unproved := sum(campaign.trials[place].fate == "provisional" for place in steps):
        yield f"The result leaves out {count(unproved, 'provisional step')}."
    for proof in (proof for proof in end.proofs if not proof.verdict.accepted):
        yield f"The proof of {count(len(proof.steps), 'edit')} was {proof.verdict!r}"
    if barred := [campaign.trials[place].proposal.name for place in campaign.barred]:
        yield f"It traced the harm to {some(barred)}, and went on without that."
    if steps and not end.proofs:
        yield "Too little of the budget was left to prove them."
    if campaign.entered and campaign.entered[-1].capped:
        yield "The cost cap, and not --budget, set its length."
    if proved and not aim.held_out:
        yield _NOT_HELD_OUT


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
    for trial in campaign.trials:
        if harm := _harm(trial.verdict) or _harm(trial.confirmation):
            yield f"{trial.proposal.name} was {trial.fate} for a harm. {harm}"
    if fates["dropped"]:
        yield f"It dropped {fates['dropped']} more before any audit."
    if promoted:
        chance = (fates.total() - fates["dropped"]) * aim.alpha**2
        yield f"Noise alone would bring any promotion with a chance of {chance * 100:.2g}% at most."


def _harm(verdict: Verdict | None) -> str:
    """The verdict's reason, if a guard or a single seed decided it."""
    return verdict.reason if verdict is not None and found_harm(verdict) else ""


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
        yield _NOT_HELD_OUT


def _final(final: events.Final, never_ran: bool) -> str:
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


def _controls(campaign: Campaign, drift: events.Drift | None) -> Iterator[str]:
    if _has_thin_controls(campaign):
        yield (
            "This budget is too small for the control arms to show anything, so their means are "
            "left out. With --arms gate, their audits go to the search."
        )
    elif drift and drift.finding != "too few":
        shift = f"{drift.shift:+z.2f} from cycle {drift.since} on (p = {drift.p:.2g})"
        if drift.finding == "noise":
            yield f"The never arm shows only noise: its largest shift is {shift}."
        else:
            yield f"The never arm shows drift: the same scaffold moved by {shift}."
            yield "Means from different cycles are not comparable. Verdicts compare side by side."
    elif "never" in campaign.arms:
        yield "The never arm has too few runs to tell drift from noise."
    for name, arm in campaign.arms.items():
        if arm.borrowed_from:
            yield f"The {name} arm's cycles are those of the campaign in {arm.borrowed_from}."


def _has_thin_controls(campaign: Campaign) -> bool:
    options = campaign.options
    audits = campaign.sample_size * options.control_k
    return bool(options.budget) and len(options.arms) > 1 and audits < _FEWEST_CONTROLS


def _prospects(campaign: Campaign, aim: Aimed, next_dim: str | None) -> Iterator[str]:
    if "gate" not in campaign.arms or campaign.arms["gate"].promoted:
        return
    fates = Counter(trial.fate for trial in campaign.trials)
    if fates.total() == fates["dropped"]:
        yield "No proposal was audited, so this says nothing about what could be gained."
        return
    audited = (trial for trial in campaign.trials if trial.fate != "dropped")
    if all(_harm(trial.verdict) or _harm(trial.confirmation) for trial in audited):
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


def news(entry: events.Entry, campaign: Campaign) -> Iterator[str]:
    cycle = f"cycle {getattr(entry, 'cycle', 0)}/{campaign.options.cycles}"
    match entry:
        case Aimed():
            yield from _aim(entry, campaign)
        case events.Proposed(dropped=None):
            yield f"{cycle}: trying {entry.name}" + (f": {entry.summary}" if entry.summary else "")
        case events.Proposed():
            yield f"{cycle}: dropped {entry.name}: {entry.dropped}"
        case events.Cycled():
            shown = [n for n in entry.steps if n == "gate" or not _has_thin_controls(campaign)]
            arms = "; ".join(f"{name} {_step(name, entry, campaign)}" for name in shown)
            spent = campaign.spent
            cost = f", {dollars(spent.cost)}" * bool(spent.cost)
            yield f"{cycle}: {arms} ({count(spent.audits, 'audit')}{cost} so far)"
        case events.Stepped():
            names = [campaign.trials[place].proposal.name for place in entry.steps]
            yield f"provisional: {count(len(names), 'step')}" + (
                f", to {names[-1]}" if names else ""
            )
        case events.Retested():
            name = campaign.trials[-1].proposal.name
            yield f"{cycle}: {entry.outcome} {name}: {entry.verdict.reason}"


def progress_of(campaign: Campaign) -> str:
    if campaign.options.budget:
        steps = count(len(campaign.provisional), "provisional step")
        return f"{count(len(campaign.trials), 'proposal')} and {steps}"
    return f"{campaign.cycles} of {count(campaign.options.cycles, 'cycle')}"


def summary(campaign: Campaign) -> str:
    blocks, spent = [], campaign.spent
    if not campaign.options.budget and campaign.trials:
        headers = "cycle", "proposal", "fate", "gate", "confirmation", "audits"
        blocks.append(table(headers, map(_trial, campaign.trials), "rlllrr"))
    elif edits := [_edit(trial) for trial in campaign.trials if trial.fate in KEPT]:
        blocks.append(table(("edit", "fate", "audits", "gain", "summary"), edits, "llrrl"))
    if campaign.cycles and not _has_thin_controls(campaign):
        labels = {"gate": "gate (provisional means)"} if campaign.options.budget else {}
        rows = (_arm(labels.get(name, name), arm) for name, arm in campaign.arms.items())
        blocks.append(table(("arm", "took", "mean by cycle"), rows, "lrl"))
    blocks += map(wrapped, campaign.conclusion.words if campaign.conclusion else ())
    used = f"{count(spent.audits, 'audit')} in {duration(spent.seconds)}"
    blocks.append("\n".join([used, *spending(spent.usage), *_cut_short(campaign)]))
    if campaign.stopped:
        blocks.append(wrapped(f"STOPPED after {progress_of(campaign)}. {campaign.stopped.reason}"))
    return "\n\n".join(blocks)


def _cut_short(campaign: Campaign) -> Iterator[str]:
    if campaign.cut_short:
        yield (
            f"Calls to the mutator that were cut short count at their most, "
            f"{dollars(campaign.cut_short)}, which makes {dollars(campaign.spent.cost)} in all."
        )


def _aim(aim: Aimed, campaign: Campaign) -> Iterator[str]:
    dim, seeds = aim.target, len(aim.sample.scores)
    sampled = f"a sample of {seeds} working seeds" if seeds < aim.working else count(seeds, "seed")
    if aim.held_out:
        yield f"gen-0: {count(aim.working, 'working seed')}, and {aim.held_out} held out for proofs"
    yield (
        f"gen-0: {dim.name} {aim.sample.mean:.2f} ({dim.better} is better), sd of a run's mean "
        f"{aim.sd:.2f}, on {sampled}; the target comes from {aim.chosen_by}"
    )
    if "gate" in campaign.arms and not campaign.options.budget:
        audits = expected_audits(aim.sd, aim.effect, seeds, aim.alpha, aim.power, point=dim.point)
        yield (
            f"gen-0: seeking a gain of {aim.effect:g}, at about {audits.no_change:,} audits for a "
            "proposal that has none; a larger --effect takes fewer"
        )


def _step(arm: events.ArmName, entry: events.Cycled, campaign: Campaign) -> str:
    step, verdict = entry.steps[arm], entry.verdict
    if arm == "gate" and campaign.options.budget:
        return f"{_mean(step)} after {count(len(campaign.provisional), 'provisional step')}"
    if arm == "gate" and verdict is None:
        return "had no proposal"
    if arm == "gate" and verdict is not None:
        outcome = "passed, to be confirmed" if verdict.accepted else verdict.outcome
        why = f": {verdict.reason}" if _harm(verdict) else ""
        return f"{_mean(step)}, {step.proposal} {_target(verdict)} {outcome}{why}"
    return _mean(step) + (f" with {step.proposal}" if step.accepted else "")


def _mean(step: Step) -> str:
    return figure(step.sample.mean if step.sample else None)


def _target(verdict: Verdict | None) -> str:
    dims = () if verdict is None else verdict.dims
    return "".join(estimate(d).removeprefix(f"{d.name} ") for d in dims if d.role == "target")


def _trial(trial: Trial) -> tuple[object, ...]:
    stages = _target(trial.verdict), _target(trial.confirmation)
    return trial.proposal.cycle, trial.proposal.name, trial.fate, *stages, trial.spent.audits or ""


def _edit(trial: Trial) -> tuple[object, ...]:
    text = trial.proposal.summary
    short = text if len(text) <= 50 else f"{text[:47]}..."
    return trial.proposal.name, trial.fate, trial.audits, figure(trial.gain, "+z.2f"), short


def _arm(name: str, arm: ArmHistory) -> tuple[object, ...]:
    shown = " ".join(map(_mean, arm.steps[-12:]))
    return name, len(arm.promoted), "... " * (len(arm.steps) > 12) + shown


def write_campaign(out: Path, path: Path | None = None) -> Path:
    """Draw the campaign in the folder `out`, finished or not; by default as report.html there."""
    campaign = read_campaign(out)
    standing, (sentence, *paragraphs) = _standing(campaign)
    aim, conclusion = campaign.aim, campaign.conclusion
    is_drawn = campaign.cycles and not _has_thin_controls(campaign)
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
        cut_short=list(_cut_short(campaign)),
        **(_chart(campaign, aim) if is_drawn and aim else {"arms": None}),
    )


def _standing(campaign: Campaign) -> tuple[str, Sequence[str]]:
    """A word or two for the heading, and the paragraphs under it."""
    if not (conclusion := campaign.conclusion):
        stopped = campaign.stopped
        done = f"{campaign.cycles} of {campaign.options.cycles} cycles are done."
        if campaign.options.budget:
            done = "The search has not reached its proof, so nothing is promoted yet."
        reason = stopped.reason if stopped else "It is still running, or it was killed."
        return "interrupted" if stopped and stopped.interrupted else "unfinished", [reason, done]
    words = conclusion.words or ["The campaign has finished."]
    if "gate" not in campaign.arms:
        return "measured", words
    if conclusion.proved:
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
