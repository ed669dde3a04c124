"""The command-line options, and the job that they describe."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from pytest_geode._project.runs import Job

_KINDS = ("improvement", "no-regression")
_OPTIONS: dict[str, tuple[str, Any, str]] = {
    "champion": ("SOURCE", str, "what to compare against: a path, git:REF or baseline:FILE"),
    "scaffold": ("PATH", str, "the candidate"),
    "seeds": ("DIR", str, "the folder of seeds"),
    "k": ("N", int, "run exactly N replicates, instead of stopping as soon as possible"),
    "target": ("DIM", str, "the dim that must improve; implies an improvement gate"),
    "effect": ("X", float, "the gain to detect; implies an improvement gate"),
    "margin": ("X", float, "the regression to rule out, in points of the 1-10 scale"),
    "max-audits": ("N", int, "the gate's budget; raising it continues the comparison"),
    "max-cost": ("USD", float, "the comparison's cost cap; raising it continues"),
    "max-minutes": ("N", float, "start no audit after this long"),
    "sampling-seed": ("N", str, "start a separate comparison, with other sampling seeds"),
    "html": ("PATH", Path, "write the run's report, as one HTML file"),
    "markdown": ("PATH", Path, "write a summary for a pull-request comment"),
    "job": ("FILE", Path, "the audits that a pytest-geode command asks for"),
}
_FLAGS = {
    "dry-run": "print the most that the run can cost, and audit nothing",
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
    for name, (metavar, kind, text) in _OPTIONS.items():
        group.addoption(f"--geode-{name}", metavar=metavar, type=kind, help=text)
    for name, text in _FLAGS.items():
        group.addoption(f"--geode-{name}", action="store_true", help=text)


def job_of(config: pytest.Config) -> "Job":
    from pytest_geode._project.files import MEGABYTE, read_text
    from pytest_geode._project.runs import Contest, GateChanges, Job

    option = config.option
    if option.geode_job:
        return Job.model_validate_json(read_text(option.geode_job, 100 * MEGABYTE))
    for name in ("k", "max-audits", "max-cost", "max-minutes"):
        if (value := config.getoption(f"--geode-{name}")) is not None and not value > 0:
            raise pytest.UsageError(f"--geode-{name} must be above 0, not {value}.")
    here = config.invocation_params.dir
    contest = Contest(
        champion=_anchored(option.geode_champion, here),
        scaffold=_anchored(option.geode_scaffold, here),
        seeds=_anchored(option.geode_seeds, here),
        gate=GateChanges(
            kind=option.geode_gate,
            target=option.geode_target,
            effect=option.geode_effect,
            margin=option.geode_margin,
            max_audits=option.geode_max_audits,
        ),
        k=option.geode_k,
        salt=option.geode_sampling_seed or "",
        audit_identical=option.geode_aa,
    )
    return Job(
        contest=contest, max_cost=option.geode_max_cost, max_minutes=option.geode_max_minutes
    )


def _anchored(source: str | None, folder: Path) -> str | None:
    """A path on the command line is relative to where pytest was started."""
    from pytest_geode._project.runs import BASELINE, GIT

    if source is None or source.startswith(GIT):
        return source
    prefix = BASELINE if source.startswith(BASELINE) else ""
    return prefix + str(folder / source.removeprefix(prefix))
