"""The record of how one eval's audits went, for the store and the reports."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from pytest_geode._project.records import Usage, total_by_role
from pytest_geode._project.runs import Run
from pytest_geode._run.eval_run import EvalRun
from pytest_geode._stats.recheck import RECHECK
from pytest_geode._stats.verdict import AuditKey, Verdict
from pytest_geode.errors import StopError, StopReason, count, some


def record_of(run: EvalRun, stop: StopError | None, notes: Sequence[str], **how: Any) -> Run:
    """`stop` is why the whole job ended early, if it did. `how` has the fields that it knows."""
    results, used = run.results, run.used()
    if stop is None or stop.reason is not StopReason.INTERRUPTED:
        early = StopError(StopReason.FATAL, "The run ended early. Run again to continue.")
        stop = None if run.finished else run.stop or stop or early
    ids: dict[str, list[int]] = defaultdict(list)
    for key in sorted(used):
        ids[key.arm].append(results.rows[key].id)
    attempts = results.attempts()
    spent = total_by_role(row.result.usage for row in attempts.values())
    verdicts = run.verdicts(str(stop or ""))
    return Run(
        eval=run.eval.id,
        started=run.started,
        seconds=time.time() - run.started,
        scoring_config=run.workspace.scoring_config,
        arms={
            name: arm.spec.model_copy(update={"audits": tuple(ids[name])})
            for name, arm in run.main_arms.items()
        },
        change=run.change,
        verdicts=verdicts,
        rankings=run.rankings(str(stop or "")),
        reached=run.reached(),
        paid=len(results.paid) + results.paid_in_vain,
        spare=len(results.paid - used) if run.finished else 0,
        reused=len(used - results.paid),
        usage=results.usage,
        cost=sum(spent.values(), Usage()).cost,
        charged=sum(run.cost(key, row.result) for key, row in attempts.items()),
        setup=run.workspace.fingerprint,
        stop=stop.reason if stop else None,
        stopped=str(stop) if stop else None,
        interrupted=bool(stop and stop.reason is StopReason.INTERRUPTED),
        notes=(*run.notes, *_notes(run, used, verdicts.values()), *notes),
        **how,
    )


def _notes(run: EvalRun, used: set[AuditKey], verdicts: Iterable[Verdict]) -> Iterator[str]:
    results, dims = run.results, run.workspace.dims
    guards = (each for verdict in verdicts if verdict for each in verdict.dims if each.margin)
    if worst := sorted({each.name for each in guards if each.champion == dims[each.name].worst}):
        yield f"the champion always got the worst score on {some(worst)}, so it is easy to beat."
    if borrowed := len(used & results.borrowed):
        hours = run.workspace.project.settings.reuse_hours
        yield (
            f"{count(borrowed, 'audit')} of the champion came from the last {hours:g} hours "
            "and cost nothing (reuse_hours changes that)."
        )
    if sampled := sum(key.arm == RECHECK for key in used):
        yield f"the champion's earlier audits were rechecked by {count(sampled, 'fresh audit')}."
    if former := sum(key.arm in run.former_arms for key in used):
        yield f"the evals changed too, so {count(former, 'audit')} ran the former ones as a check."
    tree = run.workspace.tree
    read = {name for arm in run.arms.values() for name in arm.inputs.named("file")}
    if ignored := sorted(n for n in read if tree.is_ignored(n) and n in tree.tracked):
        yield (
            f"the audits read {tree.listed(ignored)}, which `ignore` lists, so a change there "
            "would pass untested."
        )
    if results.replicates_are_copies():
        yield (
            "every replicate of a seed has the same transcript, so replicates add no evidence. "
            "Check for a cache, a fixed seed or a temperature of 0."
        )
    if changed := sorted({name for arm in run.arms.values() for name in arm.inputs.changed}):
        yield f"earlier audits were not reused, because {some(changed, 4)} changed since."
