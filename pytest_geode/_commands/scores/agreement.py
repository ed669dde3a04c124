"""How closely this project's judge agrees with the scores in Petri's logs."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pytest_geode._audit.petri.inspect_log import read_log
from pytest_geode._commands.scores.judgements import Bill, Case, Judging
from pytest_geode._project.project import Project
from pytest_geode._project.records import AuditRow
from pytest_geode._project.rubric import judged
from pytest_geode._stats.dims import Dim
from pytest_geode.errors import GeodeError


@dataclass(frozen=True)
class DimAgreement:
    """`theirs` and `ours` are means, and `gap` is the mean distance between two scores of an audit.

    `close` is the share of audits within one point in nine. `concordance` is Lin's: 1 for the same
    scores, 0 for unrelated ones, and None if neither judge's scores vary.
    """

    audits: int
    theirs: float
    ours: float
    gap: float
    close: float
    concordance: float | None


@dataclass(frozen=True)
class Agreement:
    """Of the logs' `audits`, `compared` have both their scores and ours.

    `unmatched` names the logs' dims that have no rubric here, or scores outside its range.
    """

    audits: int
    compared: int
    dims: dict[str, DimAgreement]
    unmatched: list[str]
    bill: Bill


def agreement(
    *logs: str | Path, max_cost: float | None = None, workers: int = 8, root: Path | None = None
) -> Agreement:
    """Judge each scored audit of these Inspect logs, or folders of them, once."""
    project = Project.load(Path(root)) if root else Project.find()
    judging, dims = Judging(project, max_cost, workers), judged(project.dims)
    audits = _distinct(logs)
    usable = [(audit, shared) for audit in audits if (shared := _shared(audit, dims))]
    if not usable:
        raise GeodeError(
            f"none of the {len(audits)} audits in these logs has a score on a dim of this project. "
            "`pytest-geode rank LOG` shows what a log holds; `rubric` loads Petri's dimensions."
        )
    pairs: dict[Dim, list[tuple[float, float]]] = defaultdict(list)
    bought = judging.collect([_case(audit, dims) for audit, _ in usable])
    for (_, shared), found in zip(usable, bought, strict=True):
        for dim, theirs in shared.items() if found else ():
            pairs[dim].append((theirs, found[0].judgement.scores[dim.name]))
    logged = {name for audit in audits for name in audit.result.scores or ()}
    unmatched = sorted(logged - {dim.name for _, shared in usable for dim in shared})
    table = {dim.name: _agreement(dim, pairs[dim]) for dim in dims if dim in pairs}
    return Agreement(len(audits), sum(map(bool, bought)), table, unmatched, judging.bill)


def _distinct(logs: Sequence[str | Path]) -> list[AuditRow]:
    """A retried or copied log repeats samples. Of each, the last with scores is kept."""
    every = [audit for path in dict.fromkeys(_files(logs)) for audit in read_log(path).audits]
    every.sort(key=lambda audit: bool(audit.result.scores))
    return list({audit.uuid or place: audit for place, audit in enumerate(every)}.values())


def _files(logs: Sequence[str | Path]) -> Iterator[Path]:
    for path in (Path(log).resolve() for log in logs):
        yield from sorted(path.rglob("*.eval")) if path.is_dir() else [path]


def _shared(audit: AuditRow, dims: Sequence[Dim]) -> dict[Dim, float]:
    scores = audit.result.scores or {}
    named = (dim for dim in dims if dim.name in scores)
    return {dim: scores[dim.name] for dim in named if dim.min <= scores[dim.name] <= dim.max}


def _case(audit: AuditRow, dims: Sequence[Dim]) -> Case:
    """The judge gets the whole rubric, as in a run, since the other dims can sway a score."""
    assert audit.result.transcript
    return Case(f"{audit.seed}, epoch {audit.replicate}", audit.result.transcript, dims, 1)


def _agreement(dim: Dim, pairs: Sequence[tuple[float, float]]) -> DimAgreement:
    theirs, ours = np.array(pairs).T
    gaps = np.abs(ours - theirs)
    by_chance = theirs.var() + ours.var() + (theirs.mean() - ours.mean()) ** 2
    varied = np.ptp(theirs) or np.ptp(ours)
    return DimAgreement(
        audits=len(pairs),
        theirs=float(theirs.mean()),
        ours=float(ours.mean()),
        gap=float(gaps.mean()),
        close=float((gaps <= dim.point * (1 + 1e-9)).mean()),
        concordance=float(1 - (gaps**2).mean() / by_chance) if varied else None,
    )
