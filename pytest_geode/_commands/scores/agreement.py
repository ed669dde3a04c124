"""How closely this project's judge agrees with the scores in Petri's logs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np

from pytest_geode._audit.judge import Judgement
from pytest_geode._audit.petri.inspect_log import read_log
from pytest_geode._commands.batch import CommandContext
from pytest_geode._commands.scores.rejudge import Bill, ToJudge, judge_all
from pytest_geode._format import clip, figure, table
from pytest_geode._project.project import Project
from pytest_geode._project.records import AuditRow
from pytest_geode._project.rubric import judged
from pytest_geode._stats.dims import Dim
from pytest_geode.errors import GeodeError, did_you_mean

_FEW_AUDITS = 30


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
    bill: Bill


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
    bought, bill = judge_all(context, [_case(audit, rubric) for _, audit in usable])
    rows = [
        _gap(log, audit, dim.name, found[0].value)
        for (log, audit), found in zip(usable, bought, strict=True)
        for dim in (_shared(audit, rubric, wanted) if found else ())
    ]
    by_dim = {dim: [(r.theirs, r.ours) for r in rows if r.dim == dim.name] for dim in wanted}
    table = {dim.name: _agreement(dim, pairs) for dim, pairs in by_dim.items() if pairs}
    gaps = [row for row in rows if row.ours != row.theirs]
    gaps.sort(key=lambda row: -abs(row.ours - row.theirs) / project.dims[row.dim].span)
    logged = {name for _, audit in audits for name in audit.result.scores or ()}
    matched = {dim.name for _, audit in audits for dim in _shared(audit, rubric, rubric)}
    compared = sum(map(bool, bought))
    return Agreement(len(audits), compared, table, gaps, sorted(logged - matched), bill)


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


def _case(audit: AuditRow, dims: Sequence[Dim]) -> ToJudge:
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


def agreement_text(result: Agreement, show: int) -> str:
    lines = [f"{result.compared} of the logs' {result.audits} audits have both judges' scores."]
    gaps = "ours - theirs", "distance", "within a point", "concordance"
    if rows := [_agreement_row(name, dim) for name, dim in result.dims.items()]:
        lines += ["", table(("dim", "audits", "theirs", "ours", *gaps), rows), ""]
        lines.append("Concordance is 1 for the same scores and 0 for unrelated ones.")
        lines += (line for gap in result.gaps[:show] for line in _gap_lines(gap))
        if len(result.gaps) > show:
            lines += ["", f"{len(result.gaps) - show} more scores differ: see --show or --json."]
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
