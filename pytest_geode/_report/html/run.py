"""The report of one run."""

from pathlib import Path

from pytest_geode._report.findings import Findings, sentence, standing
from pytest_geode._report.html import charts
from pytest_geode._report.html.grids import grids, shade
from pytest_geode._report.html.page import write_page
from pytest_geode._report.terminal import unmoved
from pytest_geode._report.transcript import NO_TRANSCRIPT

CASES = 5


def write_run(findings: Findings, path: Path) -> Path:
    run = findings.run
    shown, more = grids(findings)
    return write_page(
        path,
        "run.html",
        findings=findings,
        run=run,
        verdict=findings.verdict,
        standing=standing(run),
        sentence=sentence(run),
        charts=charts,
        unmoved=unmoved,
        grids=shown,
        more_grids=more,
        shade=shade,
        cases=findings.cases(CASES),
        no_transcript=NO_TRANSCRIPT,
    )
