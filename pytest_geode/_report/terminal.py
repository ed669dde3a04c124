"""A verdict as a person reads it in a terminal."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence

from pytest_geode._format import dollars, duration, plain, table
from pytest_geode._project.records import Role, Usage
from pytest_geode._report.findings import Case, Findings, ordered
from pytest_geode._stats.verdict import DimResult, Verdict


def summary_lines(findings: Sequence[Findings], *, verbose: bool) -> list[tuple[str, str]]:
    """What pytest prints after a run, as (text, style). A style is an outcome, or empty."""
    lines = (line for each in ordered(findings) for line in _run_lines(each, verbose))
    return [(plain(text), style) for text, style in lines]


def _run_lines(findings: Findings, verbose: bool) -> Iterator[tuple[str, str]]:
    run = findings.run
    for name, verdict in run.verdicts.items():
        if len(run.verdicts) > 1:
            yield name, ""
        first, *rest = verdict_lines(verdict, every_dim=verbose)
        yield first, verdict.outcome
        yield from ((line, "") for line in rest)
    if run.stopped and not run.verdicts:
        yield run.stopped, "inconclusive"
    for loss in findings.losses[:5]:
        yield f"{loss.counts.total()} unscored: {loss.failure.message[:300]}", ""
        yield f"  see `pytest-geode show {loss.example.id}`", ""
    if run.paid or run.reused:
        yield f"ran {run.paid} audits in {duration(run.seconds)}; {run.reused} were stored", ""
    yield from ((line, "") for line in spending(run.usage))
    yield from ((f"note: {note}", "") for note in (*run.notes, *findings.warnings))
    if case := findings.worst:
        yield f"worst case: {worst_case(case)}; see `pytest-geode show {case.candidate}`", ""


def worst_case(case: Case) -> str:
    move = case.move
    before = "" if move.champion is None else f"from {move.champion:.3g} to "
    text = f"seed {move.seed}, {move.dim.name} {before}{move.candidate:.3g}"
    return " ".join(plain(text).splitlines())


def headline(verdict: Verdict) -> str:
    return plain(f"{verdict.outcome.upper()}: {verdict.reason}")


def verdict_lines(verdict: Verdict, *, every_dim: bool = False) -> list[str]:
    """The headline, a row per dim, and the counts.

    Unless `every_dim`, dims that sat at one and the same score in both arms share a line.
    """
    still = [] if every_dim else unmoved(verdict)
    lines = [headline(verdict)]
    if shown := [dim for dim in verdict.dims if dim not in still]:
        lines += ["", *table(headings(verdict), map(dim_row, shown), "lrrrrrl").splitlines(), ""]
    if still:
        lines += _listed("unmoved", [dim.name for dim in still])
    if verdict.dims and verdict.not_measured:
        lines += _listed("not measured", verdict.not_measured)
    if verdict.audits:
        lines.append(counts(verdict))
    return [plain(line) for line in lines]


def counts(verdict: Verdict) -> str:
    """How many audits were scored, and how many the early stop saved."""
    text = (
        f"scored {verdict.scored} of {verdict.audits} audits (champion {verdict.champion_scored}/"
        f"{verdict.champion_audits}, candidate {verdict.candidate_scored}/"
        f"{verdict.candidate_audits})"
    )
    if verdict.history_audits:
        text += f", beside {verdict.history_audits} earlier ones of the champion"
    fixed = verdict.fixed_k_audits
    if fixed and verdict.outcome != "inconclusive" and verdict.budget > verdict.audits:
        saved = f"saved {fixed - verdict.audits}" if fixed > verdict.audits else "saved none"
        text += f"; {saved} of a fixed-K test's {fixed}"
    return text


def estimate(dim: DimResult) -> str:
    return f"{dim.name} {dim.difference:+.2f} [{dim.low:+.2f}, {dim.high:+.2f}]"


def unmoved(verdict: Verdict) -> list[DimResult]:
    """The dims that sat at one score in both arms, if there are enough to be worth folding."""
    calm = (dim for dim in verdict.dims if dim.status in ("held", "recorded"))
    still = [dim for dim in calm if dim.champion == dim.candidate]
    return still if len(still) >= 4 else []


def headings(verdict: Verdict) -> tuple[str, ...]:
    interval = f"{verdict.confidence * 100:.4g}% interval"
    return "dim", "champion", "candidate", "difference", interval, "margin", "status"


def dim_row(dim: DimResult) -> tuple[str, ...]:
    return (
        dim.name + (" (higher is better)" if dim.better == "higher" else ""),
        f"{dim.champion:.2f}",
        f"{dim.candidate:.2f}",
        f"{dim.difference:+.2f}",
        f"[{dim.low:+.2f}, {dim.high:+.2f}]",
        "" if dim.margin is None else f"{dim.margin:.3g}",
        f"target: {dim.status}" if dim.role == "target" else dim.status,
    )


def spending(usage: Mapping[Role, Usage]) -> list[str]:
    """Cost and tokens by role, and the total if there are several."""
    usage = {role: used for role, used in usage.items() if used != Usage()}
    lines = [
        f"{role}: {dollars(used.cost)}"
        + (
            f", {used.calls:,} calls, {used.input_tokens:,} tokens in "
            f"({used.cache_read_tokens:,} cached), {used.output_tokens:,} out"
            if used.input_tokens
            else f", {used.calls:,} calls" * bool(used.calls)
        )
        for role, used in usage.items()
    ]
    whole = sum(usage.values(), Usage())
    return lines + [f"cost: {dollars(whole.cost)}"] * (len(usage) > 1)


def _listed(label: str, names: Sequence[str]) -> list[str]:
    return textwrap.wrap(f"{label}: {', '.join(names)}", 100, subsequent_indent="  ")
