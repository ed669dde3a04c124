"""Runs, verdicts and audits as a person reads them in a terminal."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from pytest_geode._format import and_more, dollars, duration, one_line, plain, table, when
from pytest_geode._project.records import AuditResult, AuditRow, Role, Transcript, Usage
from pytest_geode._project.runs import Run
from pytest_geode._project.seeds import Seed
from pytest_geode._report import wording
from pytest_geode._report.findings import Findings, ordered, standing
from pytest_geode._stats.verdict import DimResult, Verdict
from pytest_geode.errors import count

_MOST_CAUSES, _MOST_TAGS = 5, 6


def summary_lines(findings: Sequence[Findings], *, verbose: bool) -> list[tuple[str, str]]:
    """What pytest prints after its runs, as (text, style). A style is an outcome, or empty.

    Among several runs, an accepted one gets only its headline unless `verbose`.
    """
    findings = ordered(findings)
    lines: list[tuple[str, str]] = []
    for each in findings:
        brief = len(findings) > 1 and each.standing == "accepted" and not verbose
        lines += _verdicts(each, named=len(findings) > 1, brief=brief, every_dim=verbose)
        lines += [] if brief else [(line, "") for line in _details(each, verbose)]
    lines += [(line, "") for line in _footer(findings)] if findings else []
    return [(plain(text), style) for text, style in lines]


def _verdicts(
    findings: Findings, *, named: bool, brief: bool, every_dim: bool
) -> Iterator[tuple[str, str]]:
    run = findings.run
    if named:
        yield from (("", ""), (one_line(run.eval), ""))
    if findings.standing in ("interrupted", "unfinished"):
        yield f"{findings.standing.upper()}: {wording.sentence(findings)}", "inconclusive"
    for gate, verdict in run.verdicts.items():
        if len(run.verdicts) > 1:
            yield one_line(gate), ""
        told = replace(verdict, reason=wording.reason(run, gate))
        first, *rest = verdict_lines(told, every_dim=every_dim)
        yield first, verdict.outcome
        if ranking := run.rankings.get(gate):
            headings, *rows = wording.ranking_table(ranking)
            yield from ((line, "") for line in ("", *table(headings, rows, "rll").splitlines()))
            for name, why in wording.ranking_reasons(ranking):
                yield one_line(f"{name}: {why}", 500), ""
        yield from ((line, "") for line in ([] if brief else rest))


def _details(findings: Findings, verbose: bool) -> Iterator[str]:
    if tags := wording.tag_table(findings):
        shown = tags[1:] if verbose else tags[1 : 1 + _MOST_TAGS]
        yield from ("", *table(tags[0], shown).splitlines())
        yield from (*and_more(len(tags) - 1 - len(shown), "-v"), "")
    yield from (f"{label}: {one_line(text, 500)}" for label, text in wording.overview(findings))
    if case := findings.worst:
        what = one_line(f"seed {case.id}, {wording.moved(case)}")
        yield f"worst case: {what}; see `{wording.show_command(case)}`"
        yield from (f"  {label}: {text}" for label, text in wording.in_brief(findings, case))
    for failure, counts, audit in findings.losses[:_MOST_CAUSES]:
        whose = f", only of the {next(iter(counts))}" * (len(counts) == 1 < len(findings.run.arms))
        yield f"{counts.total()} unscored{whose}: {one_line(failure.message)}"
        yield f"  such as {one_line(audit.seed)}, {audit.arm}; see `pytest-geode show {audit.id}`"
    yield from and_more(len(findings.losses) - _MOST_CAUSES, "the HTML report")


def _footer(findings: Sequence[Findings]) -> Iterator[str]:
    runs = [each.run for each in findings]
    paid, spare = sum(run.paid for run in runs), sum(run.spare for run in runs)
    if len(runs) > 1:
        yield ""
    if (reused := sum(run.reused for run in runs)) or paid:
        ahead = f" ({spare} ahead of need, kept)" if spare else ""
        yield f"ran {paid} audits{ahead} in {duration(wording.elapsed(runs))}; {reused} were reused"
    yield from spending(wording.total_usage(runs))
    yield from (f"note: {note}" for note in wording.notes(findings))
    for advice, command in wording.next_steps(findings):
        yield from (f"next: {advice}", f"  {command}")


def headline(verdict: Verdict) -> str:
    return plain(f"{verdict.outcome.upper()}: {verdict.reason}")


def verdict_lines(verdict: Verdict, *, every_dim: bool = False) -> list[str]:
    """The headline, a row per dim, and the counts.

    Unless `every_dim`, dims that sat at one and the same score in both arms share a line.
    """
    still = [] if every_dim else wording.unmoved(verdict)
    lines = [headline(verdict)]
    if shown := [dim for dim in verdict.dims if dim not in still]:
        rows = table(wording.dim_headings(verdict), map(wording.dim_row, shown), "lrrrrrl")
        lines += ["", *rows.splitlines(), ""]
    if still:
        lines += _listed("unmoved", [dim.name for dim in still])
    if missed := wording.not_measured(verdict):
        lines += _listed("not measured", missed)
    if verdict.audits:
        lines.append(wording.counts(verdict))
    return [plain(line) for line in lines]


def _listed(label: str, names: Sequence[str]) -> list[str]:
    return textwrap.wrap(f"{label}: {', '.join(names)}", 100, subsequent_indent="  ")


def estimate(dim: DimResult) -> str:
    return " ".join((dim.name, *wording.dim_figures(dim)[2:])).rstrip()


def spending(usage: Mapping[Role, Usage]) -> list[str]:
    """Cost and tokens by role, and the total if there are several."""
    usage = {role: used for role, used in usage.items() if used != Usage()}
    lines = [
        f"{role}: {dollars(used.cost)}"
        + (
            f", {count(used.calls, 'call')}, {used.input_tokens:,} tokens in "
            f"({used.cache_read_tokens:,} cached), {used.output_tokens:,} out"
            if used.input_tokens
            else f", {count(used.calls, 'call')}" * bool(used.calls)
        )
        for role, used in usage.items()
    ]
    whole = sum(usage.values(), Usage())
    return lines + [f"cost: {dollars(whole.cost)}"] * (len(usage) > 1)


def runs_table(runs: Sequence[Run]) -> str:
    def row(run: Run) -> tuple[object, ...]:
        audits = sum(len(arm.audits) for arm in run.arms.values())
        cost, what = dollars(wording.known_cost(run)), one_line(wording.subjects(run))
        return run.id, when(run.started), standing(run), audits, run.paid, cost, run.eval, what

    headings = "run", "started", "outcome", "audits", "new", "cost", "eval", "of"
    return table(headings, map(row, runs), "rllrrrll")


def audit_lines(
    audit: AuditRow, seed: Seed | None, partner: int | None, options: str
) -> Iterator[tuple[str, bool]]:
    """Each line, and whether it is a heading. `partner` is the id of the pair's other audit.

    `options` lead `show` to this store. What users and models wrote is indented behind a bar, so it
    cannot pose as a heading.
    """
    result = audit.result
    title = f"audit {audit.id}: {audit.seed}, {audit.arm}, replicate {audit.replicate}"
    yield one_line(title), True
    scaffold = f", scaffold {audit.scaffold}" if audit.scaffold else ""
    yield f"{when(audit.created)}, {duration(result.seconds)}{scaffold}", False
    yield from ((line, False) for line in spending(result.usage))
    sections = *wording.asked(seed), *_conversation(result.transcript), *_outcome(result)
    for heading, text in sections:
        yield "", False
        yield one_line(heading), True
        yield from ((f"  | {line}".rstrip(), False) for line in plain(text).splitlines())
    if partner is not None:
        yield "", False
        yield f"the other arm of this pair: pytest-geode show {partner}{options}", False


def _conversation(transcript: Transcript | None) -> Iterator[tuple[str, str]]:
    if transcript is None:
        yield wording.NO_TRANSCRIPT, ""
        return
    if transcript.tools:
        yield "tools", "\n".join(f"{tool.name}: {tool.description}" for tool in transcript.tools)
    for number, message in enumerate(transcript.messages, 1):
        heading = f"[M{number}] {wording.speaker(message)}"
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
    for name, why in result.reasons.items():
        if result.scores and name not in result.scores:
            yield f"{name}: unscored", why
    if result.output:
        yield "the test's output", result.output
    if result.log:
        yield "the engine's own log", result.log
