"""The command-line options, and the job that they describe."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from pytest_geode._run.job import Job


_KINDS = ("improvement", "no-regression")
_OPTIONS: dict[str, tuple[str, Any, str]] = {
    "champion": ("SOURCE", str, "what to compare against: a path, git:REF or baseline:FILE"),
    "seeds": ("PATH", str, "the folder or dataset of seeds"),
    "concurrency": ("N", int, "audits in flight over the whole run; by default one per worker"),
    "k": ("N", int, "run exactly N replicates, instead of stopping as soon as possible"),
    "target": ("DIM", str, "the dim that must improve; implies an improvement gate"),
    "effect": ("X", str, "the gain to detect; implies an improvement gate"),
    "max-audits": ("N", int, "the gate's budget; raising it continues the comparison"),
    "max-cost": ("USD", float, "the comparison's cost cap; raising it continues"),
    "max-minutes": ("N", float, "start no audit after this long"),
    "sampling-seed": ("N", str, "start a separate comparison, with other sampling seeds"),
    "html": ("PATH", Path, "write the run's report, as one HTML file"),
    "markdown": ("PATH", Path, "write a summary for a pull-request comment"),
}
_REPEATABLE: dict[str, tuple[str, Any, str]] = {
    "scaffold": ("PATH", str, "the candidate, as a path or git:REF; repeat it to race several"),
    "model": ("NAME", str, "the candidate's model; repeat it to race several"),
    "margin": ("X", str, "the regression to rule out: points of the 1-10 scale, or DIM=X"),
}
_FLAGS = {
    "dry-run": "print what the run is likely to cost, and the most, and audit nothing",
    "once": "run each eval once, as a plain test, with no champion and no gate",
    "aa": "audit even when the arms are identical, as an A/A check",
    "retry-unscored": "repeat all unscored audits, not only those lost to an outage",
}


def add_options(group: pytest.OptionGroup) -> None:
    group.addoption(
        "--geode-gate",
        choices=_KINDS,
        type=lambda kind: kind.replace("_", "-"),
        help="switch the gate to this kind",
    )
    for action, options in (("store", _OPTIONS), ("append", _REPEATABLE)):
        for name, (metavar, kind, text) in options.items():
            group.addoption(f"--geode-{name}", action=action, metavar=metavar, type=kind, help=text)
    for name, text in _FLAGS.items():
        group.addoption(f"--geode-{name}", action="store_true", help=text)


def job_of(config: pytest.Config) -> "Job":
    from pytest_geode._run.job import Contest, GateChanges, Job
    from pytest_geode._stats.settings import amount_from_text, margin_from_text

    option, here = config.option, config.invocation_params.dir
    for name in ("k", "concurrency", "max-audits", "max-cost", "max-minutes"):
        if (value := config.getoption(f"--geode-{name}")) is not None and not value > 0:
            raise pytest.UsageError(f"--geode-{name} must be above 0, not {value}.")
    contest = Contest(
        champion=option.geode_champion and _anchored(option.geode_champion, here),
        scaffolds=tuple(_anchored(source, here) for source in option.geode_scaffold or ()),
        models=tuple(option.geode_model or ()),
        gate=GateChanges(
            kind=option.geode_gate,
            target=option.geode_target,
            effect=option.geode_effect and amount_from_text(option.geode_effect),
            margin=margin_from_text(option.geode_margin or ()),
            max_audits=option.geode_max_audits,
        ),
        k=option.geode_k,
        salt=option.geode_sampling_seed or "",
        audit_identical=option.geode_aa,
    )
    return Job(contest=contest)


def _anchored(source: str, folder: Path) -> str:
    """A path on the command line is relative to where pytest was started."""
    from pytest_geode._project.runs import BASELINE, GIT

    prefix = BASELINE if source.startswith(BASELINE) else ""
    return source if source.startswith(GIT) else prefix + str(folder / source.removeprefix(prefix))
