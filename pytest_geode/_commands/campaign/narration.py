"""A campaign in the terminal: a line as each step ends, and a summary after the last."""

from collections.abc import Iterator

from pytest_geode._commands.campaign.ledger import Campaign, Chain, Trial
from pytest_geode._commands.campaign.ledger_events import (
    Aimed,
    Cycled,
    Entry,
    Proposed,
    Retested,
    Step,
)
from pytest_geode._format import dollars, duration, table, wrapped
from pytest_geode._report.terminal import estimate, spending
from pytest_geode._stats.planning import expected_audits
from pytest_geode._stats.verdict import Verdict
from pytest_geode.errors import count


def news(entry: Entry, campaign: Campaign) -> Iterator[str]:
    cycle = f"cycle {getattr(entry, 'cycle', 0)}/{campaign.start.options.cycles}"
    match entry:
        case Aimed():
            yield from _aim(entry, "gate" in campaign.arms)
        case Proposed(dropped=None):
            yield f"{cycle}: trying {entry.name}" + (f": {entry.summary}" if entry.summary else "")
        case Proposed():
            yield f"{cycle}: dropped {entry.name}: {entry.dropped}"
        case Cycled():
            arms = (
                f"{name} {_step(name, step, entry.verdict)}" for name, step in entry.steps.items()
            )
            yield f"{cycle}: {'; '.join(arms)}{_so_far(campaign)}"
        case Retested():
            name = campaign.trials[-1].proposal.name
            yield f"{cycle}: {entry.outcome} {name}: {entry.verdict.reason}"


def summary(campaign: Campaign) -> str:
    blocks = []
    if campaign.trials:
        headers = "cycle", "proposal", "fate", "gate", "confirmation", "audits"
        blocks.append(table(headers, map(_trial, campaign.trials), "rlllrr"))
    if campaign.cycles:
        rows = (_arm(name, chain) for name, chain in campaign.arms.items())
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


def _step(arm: str, step: Step, verdict: Verdict | None) -> str:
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


def _arm(name: str, chain: Chain) -> tuple[object, ...]:
    shown = " ".join(map(_mean, chain.steps[-12:]))
    return name, len(chain.promoted), "... " * (len(chain.steps) > 12) + shown
