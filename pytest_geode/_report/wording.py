"""What the terminal, the Markdown summary and the HTML page all say, so that they agree."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import NamedTuple

from pytest_geode._format import decimals, dollars, duration, figure, one_line
from pytest_geode._project.records import Message, Role, Usage, total_by_role
from pytest_geode._project.runs import Run
from pytest_geode._project.seeds import Seed
from pytest_geode._report.findings import CaseResult, Findings, TagResult, deciding
from pytest_geode._stats.dims import BUILT_IN
from pytest_geode._stats.verdict import DimResult, Verdict
from pytest_geode.errors import StopReason, count, some

NO_TRANSCRIPT = (
    "No transcript is stored: no model call was seen, or it has been pruned. To keep one, have "
    "the test take `audit` and call audit.record(scores, transcript=messages)."
)


class NextStep(NamedTuple):
    advice: str
    command: str


def sentence(findings: Findings) -> str:
    """Why the run stands as it does."""
    verdict = findings.verdict
    if verdict is not None and findings.standing == verdict.outcome:
        gate = next(name for name, each in findings.run.verdicts.items() if each is verdict)
        return reason(findings.run, gate)
    if findings.standing == "measured":
        return "This run measured scaffolds under no gate, so it has no verdict."
    return findings.run.stopped or "The run was interrupted before its gate test."


def reason(run: Run, gate: str) -> str:
    """Why a gate decided as it did. In a race, that begins with the candidate that it speaks of."""
    verdict = run.verdicts[gate]
    if not (ranking := run.rankings.get(gate)):
        return verdict.reason
    place = "wins" if verdict.accepted else "comes first, but is not accepted,"
    return f"{verdict.candidate} {place} among {len(ranking)} candidates. {_race_reason(verdict)}"


def _race_reason(verdict: Verdict) -> str:
    if any(dim.status == "regressed" and dim.low <= 0 <= dim.high for dim in verdict.dims):
        return (
            f"{verdict.reason} Its {_interval(verdict)} still includes 0, since that level is "
            "stricter than the one at which a race drops a candidate."
        )
    return verdict.reason


def _interval(verdict: Verdict) -> str:
    return f"{verdict.confidence * 100:.4g}% interval"


def subjects(run: Run) -> str:
    """What a run audited, as in "evals/scaffold against git:main"."""
    sources = {name: arm.source for name, arm in run.arms.items()}
    if (verdict := deciding(run)) is None:
        return some(list(dict.fromkeys(sources.values())), 3)
    return f"{sources[verdict.candidate]} against {sources.get('champion', 'a baseline file')}"


def notes(findings: Sequence[Findings]) -> list[str]:
    return list(dict.fromkeys(n for each in findings for n in (*each.warnings, *each.run.notes)))


def overview(findings: Findings) -> Iterator[tuple[str, str]]:
    """What changed and where it showed, as a few labelled lines."""
    run, compared = findings.run, [case for case in findings.cases if case.compared]
    if findings.changes:
        yield "changed", some(list(findings.changes), 5)
    if run.change.shared:
        yield "changed for both arms", some(run.change.shared, 5)
    if run.reached is not None:
        text = f"the arms' requests differed on {count(len(run.reached), 'case')}"
        yield "reached", f"{text}: {some(run.reached, 5)}" if run.reached else text
    worse = [case.id for case in compared if case.direction > 0]
    if compared:
        better = sum(case.direction < 0 for case in compared)
        pool = len(run.arms[findings.arm].seeds)
        text = f"{len(worse):,} worse and {better:,} better, of {len(compared):,} compared"
        yield "cases", text + f" from a pool of {pool:,}" * (pool > len(compared))
    if findings.harmed_tags:
        yield "tags", some(list(map(_tag, findings.harmed_tags)), 3)
    if not findings.paired and findings.verdict is not None:  # only the gate read the baseline
        worse = list(findings.verdict.worse_seeds)
    if worse:
        doubt = "" if findings.shows_harm else " (this may be noise: the run shows no harm)"
        yield "worse", some(worse, 5) + doubt


def _tag(tag: TagResult) -> str:
    better = f", {tag.better:,} better" if tag.better else ""
    return f"{tag.name} ({tag.worse:,} of {len(tag.cases):,} worse{better})"


def moved(case: CaseResult) -> str:
    """As in "passed from 1 to 0"."""
    if case.dim is None or case.candidate is None:
        return ""
    before = "" if case.champion is None else f"from {case.champion:.3g} to "
    return f"{case.dim.name} {before}{case.candidate:.3g}"


def asked(seed: Seed | None) -> Iterator[tuple[str, str]]:
    """A case's input, its expected answer and the rest of its data, each with a label."""
    if seed is None:
        return
    if seed.text:
        yield "input" if seed.single_turn or "input" in seed.data else "scenario", seed.text
    if seed.expected is not None:
        yield "expected", _text(seed.expected)
    for name, value in seed.meta.items():
        if value not in (seed.id, seed.text, seed.expected, None, ""):
            yield name, _text(value)


def _text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=repr)


def in_brief(findings: Findings, case: CaseResult) -> Iterator[tuple[str, str]]:
    """What a case asked, each arm's last reply and why the candidate's scored as it did."""
    seed = findings.seeds.get(case.id)
    lines = list(asked(seed))[: 2 if seed and seed.text else 3]
    for arm, row in ("champion", case.pairs[0].champion), (case.arm, case.pairs[0].candidate):
        result = row and findings.whole(row)[0].result
        if result and result.transcript and result.transcript.replies:
            last = result.transcript.replies[-1]
            calls = (f"{call.name}({call.arguments})" for call in last.tool_calls)
            lines.append((f"{arm}'s reply", " ".join([last.content, *calls])))
        if result and arm == case.arm and case.dim:
            lines.append(("why", cited(result.reasons.get(case.dim.name, ""))))
    return ((one_line(label, 40), one_line(text)) for label, text in lines if text)


def cited(reason: str) -> str:
    """A reason with its citations spelled out, so that "[M2]" reads "[message 2]"."""
    return re.sub(r"\[M\d[\dM,–\s-]*\]", lambda found: found[0].replace("M", "message "), reason)


def show_command(case: CaseResult) -> str:
    return f"pytest-geode show {case.pairs[0].audits[-1].id}"


def next_steps(findings: Sequence[Findings]) -> list[NextStep]:
    """What to do about runs of one pytest invocation, given with the least favourable first."""
    command, steps = findings[0].run.command or "pytest", []
    if findings[0].standing == "rejected":
        price = _price([(each, sum(1 for _ in each.audits())) for each in findings])
        return [NextStep(f"Fix the change or revert it, then run the gate again{price}.", command)]
    unsettled = [each for each in findings if each.standing not in ("accepted", "measured")]
    if files := sorted({name for each in unsettled for name in _unfit_for_champion(each)}):
        advice = (
            "Only the champion raised, and it ran today's tests on its older code. To let each arm "
            f"run its own version of them, add agent = {json.dumps(files)} under [tool.geode] in "
            "pyproject.toml."
        )
        steps.append(NextStep(advice, command))
        unsettled = [each for each in unsettled if not _unfit_for_champion(each)]
    losses = [(each, sum(loss.counts.total() for loss in each.losses)) for each in unsettled]
    if lost := sum(audits for _, audits in losses):
        advice = f"Fix what left {count(lost, 'audit')} unscored, then repeat them{_price(losses)}."
        steps.append(NextStep(advice, f"{command} --geode-retry-unscored"))
    if any(each.run.stop == StopReason.FATAL for each in unsettled):
        advice = "Put right what stopped the run, then run again. Finished audits are kept."
        steps.append(NextStep(advice, command))
    elif any(each.run.stopped or each.run.interrupted or _lacks(each) for each in unsettled):
        steps.append(_continuation(unsettled, command))
    elif unsettled and not lost:
        steps.append(NextStep("Put right what the verdict names, then run again.", command))
    return steps


def _unfit_for_champion(findings: Findings) -> list[str]:
    """The changed test files that may have made the champion alone raise in most audits."""
    losses, verdict = findings.losses, findings.verdict
    if verdict is None or 2 * verdict.champion_scored >= verdict.champion_audits:
        return []
    for failure, counts, _ in losses:
        if set(counts) != {"champion"} or failure.kind != "audit" or not failure.detail:
            return []
    tracebacks = "".join(loss.failure.detail for loss in losses)
    shared = findings.run.change.shared if losses else ()
    return [name for name in shared if f'{name}"' in tracebacks or name.endswith("conftest.py")]


def _lacks(findings: Findings) -> int:
    """About how many more audits would settle the run's gates."""
    if not (findings.paired or findings.run.stopped):  # a baseline ran out, as the verdict says
        return 0
    return max((each.more_audits or 0 for each in findings.run.verdicts.values()), default=0)


def _continuation(unsettled: Sequence[Findings], command: str) -> NextStep:
    needs = [(each, _lacks(each)) for each in unsettled]
    advice = "Continue the run. Its finished audits are kept, and are not paid for again."
    if more := sum(audits for _, audits in needs):
        advice += f" Settling it should take {count(more, 'more audit')}{_price(needs)}."
    verdicts = [verdict for each in unsettled for verdict in each.run.verdicts.values()]
    lacking = [(verdict, verdict.more_audits) for verdict in verdicts if verdict.more_audits]
    if short := [(v, more) for v, more in lacking if v.audits + more > v.budget]:
        if re.search(r" --geode-k[ =]", command):
            k = max(math.ceil(v.rounds * (1 + more / (v.audits or 1))) for v, more in short)
            command = _with(command, "--geode-k", k)
        else:
            most = max(v.budget + 2 * more for v, more in short)
            command = _with(command, "--geode-max-audits", most)
    if any(each.run.stop == StopReason.COST_CAP for each in unsettled):
        spent = sum(each.run.charged for each in unsettled)
        cap = math.ceil(spent + max(spent, 2 * (_cost(needs) or 0), 1))
        command = _with(command, "--geode-max-cost", cap)
    return NextStep(advice, command)


def _with(command: str, option: str, value: int) -> str:
    return re.sub(rf" {option}[ =][\d.]+(?= |$)", "", command) + f" {option} {value}"


def _price(needs: Sequence[tuple[Findings, int]]) -> str:
    """What that many more audits of each run would take, as in " (about $1.20 and 3 min)"."""
    needs = [(each, audits) for each, audits in needs if audits and any(each.audits())]
    if not (runs := [each.run for each, _ in needs]):
        return ""
    overlap = max(sum(run.seconds for run in runs) / (elapsed(runs) or 1), 1)
    seconds = sum(audits * _seconds_each(each) for each, audits in needs) / overlap
    money = "" if (cost := _cost(needs)) is None else f"{dollars(cost)} and "
    return f" (about {money}{duration(max(seconds, 1))})"


def _cost(needs: Sequence[tuple[Findings, int]]) -> float | None:
    total = 0.0
    for each, audits in needs:
        if known_cost(each.run) is None:
            return None
        total += audits * fmean([row.cost or 0 for _, row in each.audits()] or [0])
    return total


def _seconds_each(findings: Findings) -> float:
    run = findings.run
    if run.paid:
        return run.seconds / run.paid
    return fmean(row.seconds or 0 for _, row in findings.audits()) / max(run.workers, 1)


def known_cost(*runs: Run) -> float | None:
    """None if a price is unknown, or if an agent spent by itself and reported nothing."""
    unreported = any((run.paid or run.reused) and not (run.cost or run.usage) for run in runs)
    unknown = unreported or any(run.cost is None for run in runs)
    return None if unknown else sum(run.cost or 0 for run in runs)


def total_usage(runs: Sequence[Run]) -> dict[Role, Usage]:
    return total_by_role(run.usage for run in runs)


def elapsed(runs: Sequence[Run]) -> float:
    """Seconds from the first run's start to the last one's end. The runs may overlap."""
    return max(run.started + run.seconds for run in runs) - min(run.started for run in runs)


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
    if fixed and verdict.outcome != "inconclusive" and min(verdict.budget, fixed) > verdict.audits:
        text += f"; saved {fixed - verdict.audits} of a fixed-K test's {fixed}"
    return text


def unmoved(verdict: Verdict) -> list[DimResult]:
    """The dims that sat at one score in both arms, if there are enough to be worth folding."""
    calm = (dim for dim in verdict.dims if dim.status in ("held", "recorded"))
    still = [dim for dim in calm if dim.champion == dim.candidate]
    return still if len(still) >= 4 else []


def not_measured(verdict: Verdict) -> list[str]:
    """The guards that no seed scored. The judge's dims are missed only if one of them is scored."""
    judged = {dim.name for dim in BUILT_IN}
    expected = any(dim.name in judged for dim in verdict.dims)
    names = verdict.not_measured if verdict.dims else ()
    return [name for name in names if expected or name not in judged]


def dim_headings(verdict: Verdict) -> tuple[str, ...]:
    return "dim", "champion", "candidate", "difference", _interval(verdict), "margin", "status"


def dim_figures(dim: DimResult) -> tuple[str, str, str, str]:
    """Both means, their difference and its interval."""
    places = decimals(dim.champion, dim.candidate)
    gap, low, high = (f"{value:+z.{places}f}" for value in (dim.difference, dim.low, dim.high))
    interval = f"[{low}, {high}]" if math.isfinite(dim.low) or math.isfinite(dim.high) else ""
    return f"{dim.champion:.{places}f}", f"{dim.candidate:.{places}f}", gap, interval


def dim_row(dim: DimResult) -> tuple[str, ...]:
    return (
        dim.name + (" (higher is better)" if dim.better == "higher" else ""),
        *dim_figures(dim),
        "" if dim.margin is None else f"{dim.margin:.3g}",
        f"target: {dim.status}" if dim.role == "target" else dim.status,
    )


def ranking_table(ranking: Sequence[Verdict]) -> list[tuple[str, ...]]:
    """Headings, then a row for each candidate with its figures on the winner's leading dim."""
    leading = next((verdict.dims[0].name for verdict in ranking if verdict.dims), "mean")
    interval = _interval(ranking[0])
    rows = [("rank", "candidate", "outcome", leading, "difference", interval, "audits")]
    for rank, verdict in enumerate(ranking, 1):
        found = (dim_figures(dim)[1:] for dim in verdict.dims if dim.name == leading)
        figures, audits = next(found, ("", "", "")), str(verdict.candidate_audits)
        rows.append((str(rank), verdict.candidate, verdict.outcome, *figures, audits))
    return list(rows)


def ranking_reasons(ranking: Sequence[Verdict]) -> list[tuple[str, str]]:
    """Why each candidate after the first stands where it does. The verdict speaks for the first."""
    return [(verdict.candidate, _race_reason(verdict)) for verdict in ranking[1:]]


def tag_table(findings: Findings) -> list[tuple[str, ...]]:
    """Headings, then a row for each tag with its means on the leading dim. Empty if no tags."""
    arms = "champion", findings.arm
    means = [[findings.mean_of(tag, arm) for arm in arms] for tag in findings.tags]
    spec = f".{decimals(0, *(mean for pair in means for mean in pair if mean < math.inf))}f"
    rows = [
        (name, f"{len(cases):,}", f"{worse:,}", f"{better:,}", figure(old, spec), figure(new, spec))
        for (name, cases, worse, better), (old, new) in zip(findings.tags, means, strict=True)
    ]
    headings = "tag", "compared", "worse", "better", "champion", "candidate"
    return [headings, *rows] if rows else []


def speaker(message: Message) -> str:
    if message.role == "tool":
        return "tool error" if message.is_error else "tool result"
    return "target" if message.role == "assistant" else message.role
