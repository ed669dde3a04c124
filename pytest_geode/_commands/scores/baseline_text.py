"""A measured baseline as a person reads it in a terminal."""

from pytest_geode._format import dollars, duration, table
from pytest_geode._project.baseline import Baseline
from pytest_geode._project.runs import Run
from pytest_geode._stats.dims import PASSED, Dims
from pytest_geode._stats.pool_means import pool_means


def baseline_text(baseline: Baseline, run: Run, path: str, dims: Dims) -> str:
    """`path` is the file as the project's settings would name it."""
    audits = baseline.audits
    means = pool_means(audits, baseline.runs)
    rows = [
        (name, int(pool.counts.sum()), f"{pool.mean:.3f}", f"{pool.sd or 0:.3f}")
        for name, pool in means.items()
    ]
    guarded = [name for name, dim in dims.items() if dim.guarded and dim is not PASSED]
    measured = sum(name in means for name in guarded)
    partial = f" ({measured} of {len(guarded)} guarded dims measured; the others earn nothing)"
    lines = [
        table(("dim", "scored", "K-mean", "sd of a run"), rows),
        "",
        f"plain fitness {baseline.fitness:.3f}{partial if measured < len(guarded) else ''}",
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
