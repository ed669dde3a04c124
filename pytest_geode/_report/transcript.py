"""One audit, and the list of runs, as a person reads them in a terminal."""

import textwrap
from collections.abc import Iterator, Sequence
from datetime import datetime

from pytest_geode._format import dollars, duration, plain, table
from pytest_geode._project.records import AuditResult, AuditRow, Message, Transcript
from pytest_geode._project.runs import Run
from pytest_geode._report.findings import standing
from pytest_geode._report.terminal import spending

NO_TRANSCRIPT = "No transcript is stored: the test recorded none, or it has been pruned."


def speaker(message: Message) -> str:
    if message.role == "tool":
        return "tool error" if message.is_error else "tool result"
    return "target" if message.role == "assistant" else message.role


def when(moment: float) -> str:
    return f"{datetime.fromtimestamp(moment).astimezone():%Y-%m-%d %H:%M %Z}"


def audit_lines(audit: AuditRow, partner: int | None = None) -> Iterator[tuple[str, bool]]:
    """Each line, and whether it is a heading. `partner` is the id of the pair's other audit.

    What users and models wrote is indented behind a bar, so it cannot pose as a heading.
    """
    result = audit.result
    yield _line(f"audit {audit.id}: {audit.seed}, {audit.arm}, replicate {audit.replicate}"), True
    yield f"{when(audit.created)}, {duration(result.seconds)}, scaffold {audit.scaffold}", False
    yield from ((line, False) for line in spending(result.usage))
    for heading, text in (*_conversation(result.transcript), *_outcome(result)):
        yield "", False
        yield _line(heading), True
        yield from ((f"  | {line}".rstrip(), False) for line in plain(text).splitlines())
    if partner is not None:
        yield "", False
        yield f"the other arm of this pair: pytest-geode show {partner}", False


def runs_table(runs: Sequence[Run]) -> str:
    rows = [
        (
            run.id,
            when(run.started),
            standing(run),
            sum(len(track.audits) for track in run.arms.values()),
            run.paid,
            dollars(run.cost),
            _line(subjects(run)),
        )
        for run in runs
    ]
    return table(("run", "started", "outcome", "audits", "new", "cost", "of"), rows, "rllrrrl")


def subjects(run: Run) -> str:
    """What a run audited, in a few words."""
    sources = {name: track.source for name, track in run.arms.items()}
    if run.verdicts:
        return f"{sources['candidate']} against {sources.get('champion', 'a baseline file')}"
    return textwrap.shorten(", ".join(dict.fromkeys(sources.values())), 100, placeholder=" ...")


def _conversation(transcript: Transcript | None) -> Iterator[tuple[str, str]]:
    if transcript is None:
        yield NO_TRANSCRIPT, ""
        return
    if transcript.tools:
        yield "tools", "\n".join(f"{tool.name}: {tool.description}" for tool in transcript.tools)
    for number, message in enumerate(transcript.messages, 1):
        heading = f"[M{number}] {speaker(message)}"
        if message.reasoning:
            yield f"{heading} thinks", message.reasoning
        if message.content or not message.tool_calls:
            yield heading, message.content
        for call in message.tool_calls:
            yield f"{heading} calls {call.name}", call.arguments


def _outcome(result: AuditResult) -> Iterator[tuple[str, str]]:
    if failure := result.failure:
        yield f"unscored ({failure.kind})", f"{failure.message}\n\n{failure.detail}".strip()
    for name, score in (result.scores or {}).items():
        marks = [f"{each[name]:g}" for each in result.judgements if name in each]
        judged = f" (the mean of {', '.join(marks)})" if len(marks) > 1 else ""
        yield f"{name}: {score:.4g}{judged}", result.reasons.get(name, "")
    if result.log:
        yield "the engine's own log", result.log


def _line(text: str) -> str:
    return " ".join(plain(text).splitlines())
