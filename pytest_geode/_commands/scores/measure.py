"""Measuring a baseline through the user's own evals, and its summary for the terminal."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from pytest_geode._format import dollars, duration, table
from pytest_geode._models.budget import Budget
from pytest_geode._project.baseline import (
    LEAST_REPLICATES,
    ONE_REPLICATE,
    Baseline,
    load_baseline,
    make_baseline,
    save_baseline,
)
from pytest_geode._project.project import Project
from pytest_geode._project.records import AuditRow
from pytest_geode._project.runs import Run
from pytest_geode._run.job import Job, Measurement
from pytest_geode._run.job_runner import JobRunner
from pytest_geode._stats.dims import PASSED
from pytest_geode._stats.pool_means import pool_means
from pytest_geode.errors import GeodeError

_ARM = "baseline"


@dataclass(frozen=True)
class Measured:
    """A baseline, the file that it was written to, and the run that measured it."""

    baseline: Baseline
    path: Path
    run: Run


def measure_baseline(
    out: str | os.PathLike[str] | None = None,
    *,
    k: int = 5,
    scaffold: str | None = None,
    salt: str = "",
    pytest_args: Sequence[str] = (),
    progress: Callable[[str], None] = lambda line: None,
    project: Project | None = None,
) -> Measured:
    """Audit every seed `k` times and write the baseline, by default to evals/baseline.json.

    Stored audits with the same `salt` are reused, so a second call pays only for what is missing.
    The file is left as it was unless the measurement is complete.
    """
    if k < LEAST_REPLICATES:
        raise GeodeError(f"K is {k}, but {ONE_REPLICATE}. Use a K of 5 or so.")
    project = project or Project.find(required=False)
    path = Path(out) if out else _default_path(project)
    _check_replaceable(path)
    if scaffold and Path(scaffold).exists():
        scaffold = str(Path(scaffold).resolve())  # a job's paths are from the project's root
    wanted = Measurement(name=_ARM, k=k, scaffold=scaffold, salt=salt, arm="champion")
    budget = Budget(project.settings.max_cost, project.settings.max_minutes)
    with JobRunner.for_command(project, pytest_args, progress=progress, outputs=[path]) as runner:
        run = runner.run(Job(measurements=(wanted,)), budget)
        audits = list(runner.store.audits(id=run.arms[_ARM].audits))
    if len(audits) < (needed := k * len(run.arms[_ARM].seeds)):
        stopped = f"no baseline was written; {len(audits)} of {needed} audits are stored."
        if run.interrupted:
            progress(f"{stopped} The same command continues from there.")
            raise KeyboardInterrupt
        raise GeodeError(f"{stopped} {run.stopped or 'The evals did not run them all.'}")
    baseline = _baseline(run, audits, k, project)
    save_baseline(baseline, path)
    return Measured(baseline, path, run)


def _default_path(project: Project) -> Path:
    evals = project.root / project.settings.evals
    return (evals.parent if evals.is_file() else evals) / "baseline.json"


def _check_replaceable(path: Path) -> None:
    if path.suffix.lower() != ".json":
        raise GeodeError(f"{path} must end in .json, which is how a baseline is recognised.")
    if path.exists():
        try:
            load_baseline(path)
        except GeodeError as error:
            cause = str(error).splitlines()[0]
            raise GeodeError(
                f"{path} will not be overwritten. Delete it, or choose another path.\n{cause}"
            ) from None


def _baseline(run: Run, audits: list[AuditRow], k: int, project: Project) -> Baseline:
    arm = run.arms[_ARM]
    results = {(audit.seed, audit.replicate): audit.result for audit in audits}
    seeds = {
        seed: (digest, [results[seed, replicate] for replicate in range(1, k + 1)])
        for seed, digest in arm.seeds.items()
    }
    try:
        return make_baseline(
            seeds,
            scaffold=arm.scaffold,
            target=arm.target,
            scoring_config=run.scoring_config,
            dims=project.dims,
            created=min(audit.created for audit in audits),
        )
    except GeodeError as error:
        failures = dict.fromkeys(r.failure.message for r in results.values() if r.failure)
        raise GeodeError("\n  unscored: ".join([str(error), *list(failures)[:3]])) from None


def baseline_text(measured: Measured) -> str:
    baseline, run, project = measured.baseline, measured.run, Project.find(required=False)
    audits, dims = baseline.audits, project.dims
    path = Path(os.path.relpath(measured.path, project.root)).as_posix()
    means = pool_means(audits, baseline.runs)
    rows = [
        (name, int(pool.counts.sum()), f"{pool.mean:.3f}", f"{pool.sd or 0:.3f}")
        for name, pool in means.items()
    ]
    guarded = [name for name, dim in dims.items() if dim.guarded and dim is not PASSED]
    known = sum(name in means for name in guarded)
    partial = f" ({known} of {len(guarded)} guarded dims measured; the others earn nothing)"
    lines = [
        table(("dim", "scored", "K-mean", "sd of a run"), rows),
        "",
        f"plain fitness {baseline.fitness:.3f}{partial if known < len(guarded) else ''}",
        f"scored {sum(scores is not None for _, scores in audits)} of {len(audits)} audits "
        f"({len(baseline.seeds)} seeds × {baseline.replicates}) in {duration(run.seconds)}, "
        f"cost {dollars(run.cost)}",
    ]
    if run.reused:
        lines.append(
            f"{run.reused} came from the store, the oldest from {baseline.created:%Y-%m-%d}; "
            "a new --salt measures afresh"
        )
    lines.append(f'wrote {path}; to gate against it, set champion = "baseline:{path}"')
    return "\n".join([*lines, *run.notes])
