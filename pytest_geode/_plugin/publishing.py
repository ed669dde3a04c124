"""The files that a pytest run writes for people: the HTML report, the summary and JUnit."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import pytest

from pytest_geode._format import plain
from pytest_geode._project.files import replacing
from pytest_geode._project.project import Project
from pytest_geode._project.runs import Run
from pytest_geode._project.store import Store
from pytest_geode._report import markdown
from pytest_geode._report.findings import Findings
from pytest_geode._report.terminal import headline, summary_lines
from pytest_geode.errors import GeodeError

_SUFFIXES = {"html": (".html", ".htm"), "markdown": (".md", ".markdown")}


def outputs(config: pytest.Config) -> list[Path]:
    """What pytest writes in this run. None of it is a change to the agent."""
    paths = [junit_path(config), *(_path(config, kind) for kind in _SUFFIXES)]
    coverage = [config.invocation_params.dir / ".coverage"] * config.pluginmanager.has_plugin(
        "_cov"
    )
    return [path for path in (*paths, *coverage) if path]


def junit_path(config: pytest.Config) -> Path | None:
    path = config.getoption("xmlpath", None)
    return path and config.invocation_params.dir / Path(os.path.expandvars(path)).expanduser()


def clear_reports(config: pytest.Config) -> None:
    """Refuse a bad path before anything is spent, and let no earlier report speak for this run."""
    for kind, suffixes in _SUFFIXES.items():
        # With its value forgotten, the option would take a test file's name and overwrite it.
        if (path := _path(config, kind)) and path.suffix.lower() not in suffixes:
            raise pytest.UsageError(f"--geode-{kind} takes a file name ending in {suffixes[0]}.")
    if config.option.collectonly or config.option.geode_dry_run:
        return
    for path in filter(None, (junit_path(config), *(_path(config, kind) for kind in _SUFFIXES))):
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
            if path.is_file():
                path.unlink()
        except OSError as error:
            raise pytest.UsageError(f"cannot write {path}: {error.strerror}.") from None


def publish(
    session: pytest.Session, project: Project, runs: Sequence[Run]
) -> Iterator[tuple[str, str]]:
    """Write what was asked for, and yield the terminal's summary. A failure costs no verdict."""
    shown = False
    try:
        with Store.open(project.state) as store:
            findings = [Findings(store, run, project.dims) for run in runs]
            yield from summary_lines(findings, verbose=session.config.get_verbosity() > 0)
            shown = True
            yield from ((plain(line), "") for line in _write(session, findings) if findings)
    except (GeodeError, OSError) as error:
        verdicts = () if shown else (each for run in runs for each in run.verdicts.values())
        yield from ((headline(verdict), verdict.outcome) for verdict in verdicts)
        yield plain(f"the report could not be written: {error}"), ""
        yield f"  `pytest-geode report {runs[0].id}` tries again", ""


def _write(session: pytest.Session, findings: Sequence[Findings]) -> Iterator[str]:
    config, failed = session.config, session.exitstatus != pytest.ExitCode.OK
    if path := _path(config, "markdown"):
        with replacing(path) as out:
            out.write(markdown.summary(findings, failed=failed))
        yield f"summary: {path}"
    if path := _path(config, "html"):
        from pytest_geode._report.html import write_run

        yield f"report: {write_run(findings, path).as_uri()}"
    if step := os.environ.get("GITHUB_STEP_SUMMARY"):
        with Path(step).open("a", encoding="utf-8") as out:
            out.write(f"\n{markdown.summary(findings, failed=failed)}")


def _path(config: pytest.Config, kind: str) -> Path | None:
    path: Path | None = config.getoption(f"--geode-{kind}")
    return path and config.invocation_params.dir / path.expanduser()
