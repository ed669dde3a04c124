"""The time and size of a run's reports, and how soon Chromium shows the page. Scores are simulated.

Exits 1 if a page leaves out an audit, or if other audits in the store double the time.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

from pytest_geode._format import table
from pytest_geode._project.runs import Run
from pytest_geode._project.store import Store
from pytest_geode._report.findings import Findings
from pytest_geode._report.html import write_run
from pytest_geode._report.markdown import summary
from pytest_geode._stats.dims import BUILT_IN, Dims
from tests.report.browser import chromium
from tests.report.stored import dataset, noisy, seed_ids, store_run

TEXT = "The quick brown fox jumps over the lazy dog. " * 4


def write(store: Store, run: Run, page: Path) -> float:
    """The least CPU seconds of three tries at the page and the summary."""
    seconds = []
    for _ in range(3):
        started = time.process_time()
        findings = [Findings(store, run, Dims())]
        write_run(findings, page)
        summary(findings)
        seconds.append(time.process_time() - started)
    return min(seconds)


def browse(page: Path) -> tuple[float, float]:
    """The CPU seconds of Chromium's main thread to load the page, and then to search it."""
    with chromium() as browser:
        tab = browser.new_page()
        session = tab.context.new_cdp_session(tab)
        session.send("Performance.enable")

        def used() -> float:
            tab.screenshot()
            metrics = session.send("Performance.getMetrics")["metrics"]
            return next(each["value"] for each in metrics if each["name"] == "ThreadTime")

        tab.goto(page.as_uri())
        loaded = used()
        tab.fill("input", "7")
        return loaded, used() - loaded


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="crowd with 10,000 audits")
    others = 10_000 if parser.parse_args().quick else 100_000
    judged = noisy(1, [dim.name for dim in BUILT_IN[:8]], lost=0.01)
    rows, whole = [], True
    with tempfile.TemporaryDirectory() as folder, Store.open(Path(folder), create=True) as store:
        page = Path(folder, "report.html")
        runs = {
            "10 seeds × 5, 8 dims": store_run(store, judged, seed_ids(10), k=5, text=TEXT),
            "1,000 cases, pass or fail": store_run(store, **dataset(1000, 0.02), k=1),
            "2,500 cases, pass or fail": store_run(store, **dataset(2500, 0.02), k=1),
            "100 seeds × 25, 8 dims": store_run(store, judged, seed_ids(100), k=25, text=TEXT),
        }
        for name, run in runs.items():
            alone = write(store, run, page)
            whole &= "so it leaves out" not in page.read_text(encoding="utf-8")
            figures = alone, page.stat().st_size / 1e6, *browse(page)
            rows.append((name, run.paid, *(f"{figure:.2f}" for figure in figures)))
        [audit] = store.audits(transcripts=True, id=1)
        for number in range(others):
            store.put(audit._replace(comparison_id=f"other {number // 100}", replicate=number))
        crowded = write(store, run, page)
    print(table(("run", "audits", "write, CPU s", "MB", "load, CPU s", "search, CPU s"), rows))
    print(f"the last, among {others:,} other audits: {crowded:.2f} CPU s")
    return int(not whole or crowded > 2 * alone)


if __name__ == "__main__":
    sys.exit(main())
