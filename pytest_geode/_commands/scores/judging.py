"""Checking the judge, by judging transcripts outside a run.

`rejudge` tells its noise from the conversation's, and `agreement` compares it with Petri's judge.
"""

import secrets
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from statistics import fmean
from typing import Any, Literal, NamedTuple

import numpy as np

from pytest_geode._audit.display import show
from pytest_geode._audit.judge import Judgement, judge
from pytest_geode._audit.petri.inspect_log import read_log
from pytest_geode._audit.preflight import scoring_config
from pytest_geode._audit.scoring import judge_dims
from pytest_geode._commands.batch import KEPT, Answer, Batch, CommandContext, Query
from pytest_geode._format import clip, dollars, figure, table
from pytest_geode._models import Model
from pytest_geode._project.config import ModelSettings
from pytest_geode._project.project import Project
from pytest_geode._project.records import AuditRow, Transcript, Usage, digest
from pytest_geode._project.rubric import judge_prompt, judged
from pytest_geode._project.runs import Run
from pytest_geode._project.seeds import Seed
from pytest_geode._project.store import Store
from pytest_geode._stats.dims import Dim, Scores
from pytest_geode._stats.pool_means import NoiseSplit, cheapest, split_noise
from pytest_geode.errors import GeodeError, StopError, StopReason, did_you_mean

_FEW_AUDITS = 30


class ToJudge(NamedTuple):
    """A transcript that needs `wanted` judgements. `name` tells it from an identical one."""

    name: str
    transcript: Transcript
    dims: Sequence[Dim]
    wanted: int


@dataclass
class JudgingBill:
    """`made` judgements were paid for now, at `usage`; `kept` were paid for earlier.

    `failed` says why each of the others has no score, and `stopped` why some were never asked for.
    """

    made: int
    kept: int
    usage: Usage
    failed: list[str]
    stopped: str | None

    def lines(self) -> list[str]:
        cost = dollars(self.usage.cost)
        lines = [f"Judgements: {self.made} new (cost {cost}), {self.kept} kept."]
        if failed := self.failed:
            lines.append(f"{len(failed)} failed, and are left out. The first: {failed[0]}")
        return [*lines, f"Stopped early: {self.stopped}"] if self.stopped else lines


@dataclass(frozen=True)
class Costs:
    """The mean cost of one conversation and of one judgement; in tokens if a price is unknown."""

    unit: Literal["dollars", "tokens"]
    conversation: float
    judgement: float


@dataclass(frozen=True)
class Rejudged:
    """`transcripts` counts those of the run that now have two judgements or more."""

    run: int
    transcripts: int
    dims: dict[str, NoiseSplit]
    costs: Costs | None
    bill: JudgingBill


def rejudge(
    run: int | None = None,
    *,
    audits: int = 60,
    judgements: int = 2,
    max_cost: float | None = None,
    workers: int = 8,
    progress: Callable[[str], None] = lambda line: None,
) -> Rejudged:
    """Bring up to `audits` transcripts of a run, by default the latest, to so many judgements.

    The run's own judgements count toward that if its judge and rubric are still the project's.
    """
    if judgements < 2 or audits < 2:
        raise GeodeError("telling noises apart takes at least 2 audits and 2 judgements of each.")
    project = Project.find()
    with Store.open(project.state) as store:
        record = store.run(run)
        chosen = _choose(store, record, audits)
    same = _same_judge(record, project)
    own = [list(audit.result.judgements) if same else [] for audit in chosen]
    seeds = _seeds(project)
    cases = [
        _case(a, seeds.get(a.seed_digest), project, judgements - len(had))
        for a, had in zip(chosen, own, strict=True)
    ]
    bought, bill = judge_all(CommandContext(project, max_cost, workers, progress), cases)
    scores = [had + [p.value.scores for p in new] for had, new in zip(own, bought, strict=True)]
    costs = _costs(chosen, [paid for new in bought for paid in new])
    twice = sum(len(every) > 1 for every in scores)
    return Rejudged(record.id, twice, _noises(chosen, scores, costs), costs, bill)


def judge_all(
    context: CommandContext, cases: Sequence[ToJudge]
) -> tuple[list[list[Answer]], JudgingBill]:
    """Each case's judgements: fewer than it wants if some failed or the work was stopped.

    They never change a stored score or a verdict.
    """
    batch = Batch(context, "judge", "this command judges transcripts", keep_problems=False)
    with context.locked("judgements"):
        answers = iter(batch.run([q for case in cases for q in _queries(case, batch.model)]))
    if (stop := batch.stopped) and stop.reason is StopReason.FATAL:
        raise StopError(stop.reason, f"{stop} {KEPT}")
    found = [list(filter(None, islice(answers, case.wanted))) for case in cases]
    named = [(case.name, each) for case, own in zip(cases, found, strict=True) for each in own]
    bill = JudgingBill(
        made=sum(each.new and not each.problem for _, each in named),
        kept=sum(not each.new for _, each in named),
        usage=sum((each.usage for _, each in named if each.new), Usage()),
        failed=[f"{name}: {each.problem}" for name, each in named if each.problem],
        stopped=str(stop) if stop else None,
    )
    return [[each for each in own if not each.problem] for own in found], bill


def _queries(case: ToJudge, settings: ModelSettings) -> list[Query]:
    def ask(model: Model) -> Any:
        return judge(model, case.transcript, case.dims, secrets.randbits(30)).model_dump()

    key = digest(case.name, show(case.transcript), judge_prompt(case.dims), settings.identity())
    return [Query(f"{key}-{n}", ask, Judgement.model_validate) for n in range(case.wanted)]


def _choose(store: Store, run: Run, limit: int) -> list[AuditRow]:
    """Two replicates of each seed and scaffold at a time, since one alone shows no spread."""
    ids = [id for arm in run.arms.values() for id in arm.audits]
    groups = defaultdict(list)
    for audit in store.audits(id=ids):
        if audit.result.judgements:
            groups[_group(audit)].append(audit)
    ranked = sorted(
        (rank // 2, len(group) < 2, key, audit.id)
        for key, group in groups.items()
        for rank, audit in enumerate(sorted(group, key=lambda audit: audit.replicate))
    )
    order = {id: place for place, (*_, id) in enumerate(ranked[:limit])}
    chosen = [a for a in store.audits(transcripts=True, id=list(order)) if a.result.transcript]
    if not chosen:
        raise GeodeError(
            f"run {run.id} has no transcript that a judge scored. Run free-form seeds, or scripted "
            "ones with judge_scripted = true; or name another run with --run."
        )
    return sorted(chosen, key=lambda audit: order[audit.id])


def _group(audit: AuditRow) -> tuple[str, str, str]:
    return audit.seed, audit.comparison_id, audit.arm


def _same_judge(run: Run, project: Project) -> bool:
    now = scoring_config(project.settings, project.dims)
    unchanged = all(
        run.scoring_config.get(part) == now[part] for part in ("engine", "judge", "rubric")
    )
    return unchanged and project.settings.engine == "geode"


def _seeds(project: Project) -> dict[str, Seed]:
    """The project's seeds by digest; none if they cannot be loaded outside pytest."""
    with suppress(GeodeError):
        return {seed.digest: seed for seed in project.seeds()}
    return {}


def _case(audit: AuditRow, seed: Seed | None, project: Project, wanted: int) -> ToJudge:
    """The judge is asked for the dims that it had in the run, with the seed's criteria if any."""
    result = audit.result
    assert result.transcript
    rubric = seed and judge_dims(seed, project.settings, project.dims)
    dims = [dim for dim in rubric or judged(project.dims) if dim.name in result.judgements[0]]
    name = f"{audit.seed}, audit {audit.id}"
    return ToJudge(name, result.transcript, dims, max(wanted, 0) if dims else 0)


def _costs(audits: Sequence[AuditRow], bought: Sequence[Answer]) -> Costs | None:
    talks = [
        sum((used for role, used in audit.result.usage.items() if role != "judge"), Usage())
        for audit in audits
    ]
    marks = [(paid.usage, 1) for paid in bought] or [
        (a.result.usage.get("judge", Usage()), len(a.result.judgements)) for a in audits
    ]
    priced = all(used.cost for used in (*talks, *(used for used, _ in marks)))

    def amount(used: Usage) -> float:
        return used.cost or 0.0 if priced else used.input_tokens + used.output_tokens

    talk, mark = fmean(map(amount, talks)), fmean(amount(used) / count for used, count in marks)
    return Costs("dollars" if priced else "tokens", talk, mark) if talk and mark else None


def _noises(
    audits: Iterable[AuditRow], judgements: Iterable[Sequence[Scores]], costs: Costs | None
) -> dict[str, NoiseSplit]:
    dims: dict[str, dict[object, list[list[float]]]] = defaultdict(lambda: defaultdict(list))
    for audit, every in zip(audits, judgements, strict=True):
        for name in every[0] if every else ():
            dims[name][_group(audit)].append([scores[name] for scores in every if name in scores])
    ratio = costs.judgement / costs.conversation if costs else None
    return {name: split_noise(list(groups.values()), ratio) for name, groups in dims.items()}


def noise_text(result: Rejudged) -> str:
    noisy = {name: n for name, n in result.dims.items() if n.judge_sd or n.conversation_sd}
    lines = [f"Run {result.run}: {result.transcripts} transcripts judged more than once."]
    if noisy:
        headers = ("dim", "mean", "judge sd", "conversation sd", "judge's share", "cheaper cure")
        ranked = sorted(noisy.items(), key=lambda item: -_variance(item[1]))
        rows = (_noise_row(name, noise, result.costs) for name, noise in ranked)
        lines += ["", table(headers, rows, "lrrrll"), ""]
        lines += ["The share is of the variance, with its 90% interval.", _costs_line(result.costs)]
    if result.transcripts and (still := len(result.dims) - len(noisy)):
        lines.append(f"{still} dims did not vary.")
    if result.transcripts and all(n.conversation_sd is None for n in result.dims.values()):
        lines.append("The conversation's noise shows only in a run with two replicates or more.")
    return "\n".join([*lines, *result.bill.lines()])


def _variance(noise: NoiseSplit) -> float:
    return (noise.judge_sd or 0.0) ** 2 + (noise.conversation_sd or 0.0) ** 2


def _noise_row(name: str, noise: NoiseSplit, costs: Costs | None) -> tuple[str, ...]:
    share = "-" if noise.judge_share is None else f"{noise.judge_share:4.0%}"
    if noise.interval:
        share += f" ({noise.interval[0]:.0%}–{noise.interval[1]:.0%})"
    numbers = map(figure, (noise.mean, noise.judge_sd, noise.conversation_sd))
    return name, *numbers, share, _cure(noise, costs)


def _cure(noise: NoiseSplit, costs: Costs | None) -> str:
    if not (costs and noise.judgements):
        return "-"
    if noise.judgements == 1:
        return "more audits"
    least = noise.interval[0] if noise.interval else 0.0
    sure = cheapest(least, costs.judgement / costs.conversation)[0] > 1
    return f"judgements = {noise.judgements} {'saves' if sure else 'may save'} {noise.saving:.0%}"


def _costs_line(costs: Costs | None) -> str:
    if costs is None:
        return "No cure is named, because the cost of a conversation is not known."
    show = dollars if costs.unit == "dollars" else "{:,.0f} tokens".format
    return f"A conversation cost {show(costs.conversation)}, a judgement {show(costs.judgement)}."


@dataclass(frozen=True)
class DimAgreement:
    """`theirs` and `ours` are means, and `signed_gap` is ours less theirs.

    `gap` is the mean distance between the two scores of an audit.
    `close` is the share of audits within one point in nine. `concordance` is Lin's: 1 for the same
    scores, 0 for unrelated ones, and None if neither judge's scores vary.
    """

    audits: int
    theirs: float
    ours: float
    signed_gap: float
    gap: float
    close: float
    concordance: float | None


@dataclass(frozen=True)
class AuditGap:
    """One audit's two scores on one dim. Each reason cites messages by its own judge's numbers."""

    log: str
    seed: str
    epoch: int
    dim: str
    theirs: float
    ours: float
    their_reason: str
    our_reason: str


@dataclass(frozen=True)
class Agreement:
    """Of the logs' `audits`, `compared` have both their scores and ours.

    `unmatched` names the logs' dims that have no rubric here, or scores outside its range.
    `gaps` has every audit and dim on which the judges differ, the widest for its range first.
    """

    audits: int
    compared: int
    dims: dict[str, DimAgreement]
    gaps: list[AuditGap]
    unmatched: list[str]
    bill: JudgingBill


def agreement(
    *logs: str | Path,
    seeds: Sequence[str] = (),
    dims: Sequence[str] = (),
    max_cost: float | None = None,
    workers: int = 8,
    progress: Callable[[str], None] = lambda line: None,
) -> Agreement:
    """Judge each scored audit of these Inspect logs, or folders of them, once.

    `seeds` limits what is judged, and `dims` what is reported.
    """
    project = Project.find()
    context, rubric = CommandContext(project, max_cost, workers, progress), judged(project.dims)
    wanted = [project.dims.require(name) for name in dims] or rubric
    audits = _of_seeds(_distinct(logs), seeds)
    usable = [(log, audit) for log, audit in audits if _shared(audit, rubric, wanted)]
    if not usable:
        raise GeodeError(
            f"none of the {len(audits)} audits in these logs has a score on a dim of this project. "
            "`pytest-geode rank LOG` shows what a log holds; `rubric` loads Petri's dimensions."
        )
    bought, bill = judge_all(context, [_logged_case(audit, rubric) for _, audit in usable])
    rows = [
        _gap(log, audit, dim.name, found[0].value)
        for (log, audit), found in zip(usable, bought, strict=True)
        for dim in (_shared(audit, rubric, wanted) if found else ())
    ]
    by_dim = {dim: [(r.theirs, r.ours) for r in rows if r.dim == dim.name] for dim in wanted}
    figures = {dim.name: _agreement(dim, pairs) for dim, pairs in by_dim.items() if pairs}
    gaps = [row for row in rows if row.ours != row.theirs]
    gaps.sort(key=lambda row: -abs(row.ours - row.theirs) / project.dims[row.dim].span)
    logged = {name for _, audit in audits for name in audit.result.scores or ()}
    matched = {dim.name for _, audit in audits for dim in _shared(audit, rubric, rubric)}
    compared = sum(map(bool, bought))
    return Agreement(len(audits), compared, figures, gaps, sorted(logged - matched), bill)


def _distinct(logs: Sequence[str | Path]) -> list[tuple[Path, AuditRow]]:
    """A retried or copied log repeats samples. Of each, the last with scores is kept."""
    named = (Path(log).resolve() for log in logs)
    found = (sorted(path.rglob("*.eval")) if path.is_dir() else [path] for path in named)
    paths = dict.fromkeys(chain.from_iterable(found))
    every = [(path, audit) for path in paths for audit in read_log(path).audits]
    every.sort(key=lambda entry: bool(entry[1].result.scores))
    return list({entry[1].uuid or place: entry for place, entry in enumerate(every)}.values())


def _of_seeds(
    audits: list[tuple[Path, AuditRow]], seeds: Sequence[str]
) -> list[tuple[Path, AuditRow]]:
    known = {audit.seed for _, audit in audits}
    for seed in sorted(set(seeds) - known):
        raise GeodeError(f"these logs have no seed {seed!r}.{did_you_mean(seed, known)}")
    return [(log, audit) for log, audit in audits if not seeds or audit.seed in seeds]


def _shared(audit: AuditRow, rubric: Sequence[Dim], wanted: Sequence[Dim]) -> list[Dim]:
    """The wanted dims that our judge scores, and on which the log has a score in range."""
    scores = audit.result.scores or {}
    named = (dim for dim in rubric if dim in wanted and dim.name in scores)
    return [dim for dim in named if dim.min <= scores[dim.name] <= dim.max]


def _gap(log: Path, audit: AuditRow, dim: str, ours: Judgement) -> AuditGap:
    scores = (audit.result.scores or {})[dim], ours.scores[dim]
    reasons = audit.result.reasons.get(dim, ""), ours.reasons.get(dim, "")
    return AuditGap(str(log), audit.seed, audit.replicate, dim, *scores, *reasons)


def _logged_case(audit: AuditRow, dims: Sequence[Dim]) -> ToJudge:
    """The judge gets the whole rubric, as in a run, since the other dims can sway a score."""
    assert audit.result.transcript
    return ToJudge(f"{audit.seed}, epoch {audit.replicate}", audit.result.transcript, dims, 1)


def _agreement(dim: Dim, pairs: Sequence[tuple[float, float]]) -> DimAgreement:
    theirs, ours = np.array(pairs).T
    gaps = np.abs(ours - theirs)
    by_chance = theirs.var() + ours.var() + (theirs.mean() - ours.mean()) ** 2
    varied = np.ptp(theirs) or np.ptp(ours)
    return DimAgreement(
        audits=len(pairs),
        theirs=float(theirs.mean()),
        ours=float(ours.mean()),
        signed_gap=float((ours - theirs).mean()),
        gap=float(gaps.mean()),
        close=float((gaps <= dim.point * (1 + 1e-9)).mean()),
        concordance=float(1 - (gaps**2).mean() / by_chance) if varied else None,
    )


def agreement_text(result: Agreement, most: int) -> str:
    lines = [f"{result.compared} of the logs' {result.audits} audits have both judges' scores."]
    gaps = "ours - theirs", "distance", "within a point", "concordance"
    if rows := [_agreement_row(name, dim) for name, dim in result.dims.items()]:
        lines += ["", table(("dim", "audits", "theirs", "ours", *gaps), rows), ""]
        lines.append("Concordance is 1 for the same scores and 0 for unrelated ones.")
        lines += (line for gap in result.gaps[:most] for line in _gap_lines(gap))
        if len(result.gaps) > most:
            lines += ["", f"{len(result.gaps) - most} more scores differ: see --show or --json."]
    if 0 < result.compared < _FEW_AUDITS:
        lines.append(f"With fewer than {_FEW_AUDITS} audits, these figures are rough.")
    if result.unmatched:
        lines.append(f"Not judged here: {', '.join(result.unmatched)}.")
    return "\n".join([*lines, *result.bill.lines()])


def _agreement_row(name: str, dim: DimAgreement) -> tuple[object, ...]:
    numbers = figure(dim.theirs), figure(dim.ours), f"{dim.signed_gap:+z.2f}", figure(dim.gap)
    return name, dim.audits, *numbers, f"{dim.close:.0%}", figure(dim.concordance)


def _gap_lines(gap: AuditGap) -> list[str]:
    sides = ("theirs", gap.theirs, gap.their_reason), ("ours", gap.ours, gap.our_reason)
    reasons = (
        f"  {who} {score:g}: {clip(' '.join(why.split()), 400)}" for who, score, why in sides
    )
    return ["", f"{gap.dim}, {gap.seed}, epoch {gap.epoch} of {Path(gap.log).name}", *reasons]
