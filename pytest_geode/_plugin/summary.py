"""What the terminal says before the first audit and after the last."""

from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime

import pytest

from pytest_geode._format import dollars, duration, plain
from pytest_geode._plugin.auditing import Auditing
from pytest_geode._plugin.roster import label
from pytest_geode._project.records import Usage
from pytest_geode._project.runs import Run
from pytest_geode._report.terminal import spending, verdict_lines
from pytest_geode.errors import GeodeError, count

_COLOURS = {"accepted": "green", "rejected": "red", "inconclusive": "yellow"}


def opening(auditing: Auditing, *, dry_run: bool) -> Iterator[str]:
    """What is about to be audited, and the most that it can cost."""
    selection, lanes = auditing.selection, auditing.subjects.lanes
    if selection.gates:
        gates = " and ".join(
            f"{gate.kind} gate" + (f" on {gate.target}" if gate.target else "")
            for gate in selection.gates.values()
        )
        candidate = lanes["candidate"].track
        yield f"{candidate.source} against {champion(auditing)}"
        yield f"{gates}, {count(len(candidate.seeds), 'seed')}"
    yield from _cost(auditing, dry_run=dry_run)


def champion(auditing: Auditing) -> str:
    if baseline := auditing.subjects.baseline:
        days = (datetime.now(UTC) - baseline.created).days
        return f"the baseline of {baseline.created:%Y-%m-%d}, {count(days, 'day')} old"
    return auditing.subjects.lanes["champion"].track.source


def write_summary(
    terminal: pytest.TerminalReporter, auditing: Auditing, run: Run, more: list[str]
) -> None:
    terminal.section("geode")
    for name, verdict in run.verdicts.items():
        if len(run.verdicts) > 1:
            terminal.line(name)
        first, *rest = verdict_lines(verdict, every_dim=terminal.config.get_verbosity() > 0)
        terminal.line(first, bold=True, **{_COLOURS[verdict.outcome]: True})
        for line in rest:
            terminal.line(line)
    if run.stopped and not run.verdicts:
        terminal.line(plain(run.stopped), bold=True, yellow=True)
    for line in (*_unscored(auditing), *_footer(auditing, run), *more):
        terminal.line(plain(line))


def _cost(auditing: Auditing, *, dry_run: bool) -> Iterator[str]:
    missing = Counter(
        (ticket.track, ticket.seed)
        for ticket, _ in auditing.selection.roster.tickets()
        if ticket not in auditing.results.entries and not auditing.plan.finished
    )
    bounds = {key: sum(by.values(), Usage()) for key in missing if (by := auditing.bounds(*key))}
    most = sum((usage for key, usage in bounds.items() for _ in range(missing[key])), Usage())
    cap = dollars(auditing.budget.cap)
    if dry_run:
        calls = f", {most.calls:,} model calls" if bounds else ""
        cost = dollars(None if missing and not bounds else most.cost)
        yield f"dry run: at most {missing.total():,} audits{calls}; cost at most {cost}"
    if most.cost is None:
        if auditing.selection.job.max_cost and not auditing.selection.job.out:
            raise GeodeError(
                "--geode-max-cost cannot be held, because a model's price is unknown. Set its "
                "`price` under [tool.geode.models], or cap the run with --geode-max-audits."
            )
        yield f"a model's price is unknown, so the cost cap of {cap} covers only the others"
    elif most.cost:
        yield f"cost cap {cap} (max_cost or --geode-max-cost changes it)"


def _unscored(auditing: Auditing) -> Iterator[str]:
    """Each distinct reason once, most frequent first."""
    lost = [(t, entry) for t, entry in auditing.results.entries.items() if entry.failure]
    used = auditing.plan.used()
    reasons = Counter(entry.failure.message for _, entry in lost if entry.failure)
    for reason, audits in reasons.most_common(5):
        these = [(t, e) for t, e in lost if e.failure and e.failure.message == reason]
        ticket, entry = these[0]
        spare = auditing.plan.finished and not any(t in used for t, _ in these)
        first = reason.splitlines()[0][:300] if reason else ""
        yield f"{audits} unscored{', and not needed' * spare}: {first}"
        yield f"  such as {label(ticket)}; see `pytest-geode show {entry.id}`"
    if len(reasons) > 5:
        yield f"and {len(reasons) - 5} other reasons; -rs lists each audit"


def _footer(auditing: Auditing, run: Run) -> Iterator[str]:
    if auditing.subjects.baseline:
        yield f"champion: {champion(auditing)}"
    if run.paid or run.reused:
        spare = f" ({run.spare} ahead of need, kept)" if run.spare else ""
        yield f"ran {run.paid} audits{spare} in {duration(run.seconds)}; {run.reused} were stored"
    yield from spending(run.usage)
    yield from (f"note: {note}" for note in run.notes)
