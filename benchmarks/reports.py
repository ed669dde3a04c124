"""The time and size of a run's report: small, large, and large in a crowded store.

Scores are simulated. Exits 1 if the large report passes 1 MB or leaves out an audit of its first
grid, or if 100,000 other audits make it take half as long again.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

from pytest_geode._format import table
from pytest_geode._project.store import Store
from pytest_geode._report.findings import Findings
from pytest_geode._report.html import write_run
from pytest_geode._report.markdown import summary
from pytest_geode._stats.dims import Dims
from tests.report.stored import noisy, seed_ids, store_run

TEXT = "The quick brown fox jumps over the lazy dog. " * 20


def measure(store: Store, id: int, page: Path) -> tuple[float, int, int]:
    """The least CPU seconds of three tries, and the bytes of the page and of the summary."""
    seconds = []
    for _ in range(3):
        started = time.process_time()
        findings = [Findings(store, store.run(id), Dims())]
        write_run(findings, page)
        text = summary(findings)
        seconds.append(time.process_time() - started)
    return min(seconds), page.stat().st_size, len(text.encode())


def crowd(store: Store, count: int) -> None:
    [audit] = store.audits(transcripts=True, id=1)
    for number in range(count):
        store.put(audit._replace(comparison_id=f"other {number // 100}", replicate=number))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="crowd with 10,000 audits")
    others = 10_000 if parser.parse_args().quick else 100_000
    audit = noisy(1, tuple(Dims()), lost=0.01)
    with tempfile.TemporaryDirectory() as folder, Store.open(Path(folder), create=True) as store:
        page = Path(folder, "report.html")
        small = store_run(store, audit, seed_ids(10), k=5, text=TEXT).id
        large = store_run(store, audit, seed_ids(200), k=25, text=TEXT).id
        rows = {"10 seeds × 5": measure(store, small, page)}
        alone = rows["200 seeds × 25"] = measure(store, large, page)
        crowd(store, others)
        crowded = rows[f"the same, among {others:,} others"] = measure(store, large, page)
        cells = page.read_text(encoding="utf-8").count('title="audit ')
    lines = [(n, f"{s:.2f}", size // 1000, text // 1000) for n, (s, size, text) in rows.items()]
    print(table(("run, 22 dims", "CPU s", "HTML kB", "Markdown kB"), lines))
    print(f"crowded / alone: {crowded[0] / alone[0]:.2f}")
    return int(alone[1] > 1_000_000 or cells < 10_000 or crowded[0] > 1.5 * alone[0])


if __name__ == "__main__":
    sys.exit(main())
