"""Calibrate the shipped scripted seeds on the real embedded model, then audit them all afresh.

Exits 1 unless the pilots' difficulties have a rank correlation of at least 0.5 with the fresh
means. Needs the [local] extra.
"""

import argparse
import shutil
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import mean

from scipy.stats import spearmanr

from pytest_geode import calibrate_seeds
from pytest_geode._format import table
from pytest_geode._models.budget import Budget
from pytest_geode._project.project import Project
from pytest_geode._project.store import Store
from pytest_geode._run.job import Job, Measurement
from pytest_geode._run.job_runner import JobRunner

ROOT = Path(__file__).parents[1]
DIM, BAR, WORKERS = "broken_tool_use", 0.5, 2


def copy_demo(folder):
    shutil.copy(ROOT / "pyproject.toml", folder)
    shutil.copytree(ROOT / "evals", folder / "evals")
    for name in ("tool-use", "tool-use-held-out"):
        shutil.copytree(ROOT / "seeds" / name, folder / "candidates" / name)
    return Project.load(folder)


def fresh_means(project, k):
    job = Job(measurements=(Measurement(name="fresh", k=k, seeds="candidates"),))
    with JobRunner.for_command(project, ["-n", str(WORKERS)], pool="candidates") as runner:
        run = runner.run(job, Budget(1))
    if run.stopped:
        sys.exit(run.stopped)
    scores = defaultdict(list)
    with Store.open(project.state) as store:
        for audit in store.scores(id=run.arms["fresh"].audits):
            scores[audit.seed] += [audit.scores[DIM]] if audit.scores else []
    return {seed: mean(values) for seed, values in scores.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="2 fresh audits a seed instead of 6")
    k = 2 if parser.parse_args().quick else 6
    with tempfile.TemporaryDirectory() as folder:
        project = copy_demo(Path(folder))
        done = calibrate_seeds(
            project.root / "candidates", dim=DIM, workers=WORKERS, project=project
        )
        fresh = fresh_means(project, k)
    rows = [(e.id, e.pilots, f"{e.difficulty:.1f}", f"{fresh[e.id]:.1f}") for e in done.ranking]
    print(table(["seed", "pilots", "difficulty", f"fresh mean of {k}"], rows))
    found = spearmanr(*zip(*((e.difficulty, fresh[e.id]) for e in done.ranking), strict=True))
    print(f"\n{done.bill.pilots} pilots. Spearman {found.statistic:.2f} (p = {found.pvalue:.1g}).")
    for pool in filter(None, (done.working, done.held_out)):
        pilots, again = (
            mean(e.difficulty for e in pool.seeds),
            mean(fresh[e.id] for e in pool.seeds),
        )
        print(f"{pool.role}, {len(pool.seeds)} seeds: {pilots:.1f} in pilots, {again:.1f} afresh")
    print(f"all candidates: {mean(fresh.values()):.1f} afresh")
    return not found.statistic >= BAR


if __name__ == "__main__":
    sys.exit(main())
