"""Judging a run's transcripts again, to tell the judge's noise from the conversation's."""

import secrets
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from statistics import fmean
from typing import Any, Literal, NamedTuple

from pytest_geode._audit.display import show
from pytest_geode._audit.judge import Judgement, judge
from pytest_geode._audit.preflight import scoring_config
from pytest_geode._audit.scoring import judge_dims
from pytest_geode._commands.batch import KEPT, Answer, Batch, CommandContext, Query
from pytest_geode._format import dollars, figure, table
from pytest_geode._models import Model
from pytest_geode._project.config import ModelSettings
from pytest_geode._project.project import Project
from pytest_geode._project.records import AuditRow, Transcript, Usage, digest
from pytest_geode._project.rubric import judge_prompt, judged
from pytest_geode._project.runs import Run
from pytest_geode._project.seeds import Seed
from pytest_geode._project.store import Store
from pytest_geode._stats.dims import Dim, Scores
from pytest_geode._stats.judge_noise import Noise, cheapest, split_noise
from pytest_geode.errors import GeodeError, StopError, StopReason


class ToJudge(NamedTuple):
    """A transcript that needs `wanted` judgements. `name` tells it from an identical one."""

    name: str
    transcript: Transcript
    dims: Sequence[Dim]
    wanted: int


@dataclass
class Bill:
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
    dims: dict[str, Noise]
    costs: Costs | None
    bill: Bill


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


def judge_all(context: CommandContext, cases: Sequence[ToJudge]) -> tuple[list[list[Answer]], Bill]:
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
    bill = Bill(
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
) -> dict[str, Noise]:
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


def _variance(noise: Noise) -> float:
    return (noise.judge_sd or 0.0) ** 2 + (noise.conversation_sd or 0.0) ** 2


def _noise_row(name: str, noise: Noise, costs: Costs | None) -> tuple[str, ...]:
    share = "-" if noise.judge_share is None else f"{noise.judge_share:4.0%}"
    if noise.interval:
        share += f" ({noise.interval[0]:.0%}–{noise.interval[1]:.0%})"
    numbers = map(figure, (noise.mean, noise.judge_sd, noise.conversation_sd))
    return name, *numbers, share, _cure(noise, costs)


def _cure(noise: Noise, costs: Costs | None) -> str:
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
