"""The HTML report and the Markdown summary of a pytest run."""

import os
from collections.abc import Iterator
from pathlib import Path

import pytest

from pytest_geode._project.files import replacing
from pytest_geode._project.project import Project
from pytest_geode._project.runs import Run
from pytest_geode._project.store import Store
from pytest_geode._report import markdown, wording
from pytest_geode._report.findings import Findings
from pytest_geode.errors import GeodeError

_SUFFIXES = {"html": (".html", ".htm"), "markdown": (".md", ".markdown")}


def clear_reports(config: pytest.Config) -> None:
    """Refuse a bad path before anything is spent, and let no earlier report speak for this run."""
    for kind, suffixes in _SUFFIXES.items():
        if not (path := _path(config, kind)):
            continue
        # With its value forgotten, the option would take a test file's name and overwrite it.
        if path.suffix.lower() not in suffixes:
            raise pytest.UsageError(f"--geode-{kind} takes a file name ending in {suffixes[0]}.")
        if config.option.collectonly or config.option.geode_dry_run:
            continue
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
            path.unlink()
        except OSError as error:
            raise pytest.UsageError(f"cannot write {path}: {error.strerror}.") from None


def publish(session: pytest.Session, project: Project, run: Run) -> Iterator[str]:
    """Write what was asked for, and yield lines for the terminal. A failure costs no verdict."""
    try:
        with Store.open(project.state) as store:
            findings = Findings(store, run, project.dims)
            yield from (f"note: {warning}" for warning in findings.warnings)
            if case := findings.worst:
                what = f"seed {case.id}, {wording.moved(case)}"
                yield f"worst case: {what}; see `{wording.show_command(case)}`"
            yield from _write(session, findings)
    except (GeodeError, OSError) as error:
        yield f"the report could not be written: {error}"
        yield f"  `pytest-geode report {run.id}` tries again"


def _write(session: pytest.Session, findings: Findings) -> Iterator[str]:
    config, failed = session.config, session.exitstatus != pytest.ExitCode.OK
    if path := _path(config, "markdown"):
        with replacing(path) as out:
            out.write(markdown.summary([findings], failed=failed))
        yield f"summary: {path}"
    if path := _path(config, "html"):
        from pytest_geode._report.html import write_run

        yield f"report: {write_run([findings], path).as_uri()}"
    if step := os.environ.get("GITHUB_STEP_SUMMARY"):
        with Path(step).open("a", encoding="utf-8") as out:
            out.write(f"\n{markdown.summary([findings], failed=failed)}")


def _path(config: pytest.Config, kind: str) -> Path | None:
    path: Path | None = config.getoption(f"--geode-{kind}")
    return path and config.invocation_params.dir / path.expanduser()
