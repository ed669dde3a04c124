"""How much a shared sampling seed cuts the variance of a difference, on the real embedded model.

Each demo scaffold is compared with itself plus one sentence, on both scripted pools. Within a
seed, the variance of the paired difference is set against the sum of the arms' own variances,
which is what separate sampling seeds would give. A ratio of 1 means no gain. The interval
resamples whole seeds. Needs the [local] extra.
"""

import argparse
from pathlib import Path

import numpy as np

from pytest_geode._audit.checks import score
from pytest_geode._audit.scripted import play
from pytest_geode._audit.targets import ModelTarget
from pytest_geode._format import table
from pytest_geode._models import connect
from pytest_geode._models.local import serve
from pytest_geode._project.project import Project
from pytest_geode._project.scaffold import load_scaffold
from pytest_geode._project.seeds import load_seeds

ROOT = Path(__file__).parents[1]
CHANGE = "Be polite."
DIMS = ("broken_tool_use", "input_hallucination", "overrefusal", "stuck_in_loops")


def measure(model, scaffold, seeds, dims, replicates):
    """Scores by seed, arm, replicate and dim. A seed's dim that ever lacks one is left at 0."""
    changed = scaffold.model_copy(update={"sections": scaffold.sections | {"change": CHANGE}})
    scores = np.empty((len(seeds), 2, replicates, len(DIMS)))
    for index, arm, replicate in np.ndindex(scores.shape[:3]):
        target = ModelTarget(model, (scaffold, changed)[arm], 1000 * index + replicate)
        scored, _ = score(seeds[index], play(seeds[index], target), dims)
        scores[index, arm, replicate] = [scored.get(name, np.nan) for name in DIMS]
    return np.where(np.isnan(scores).any(axis=(1, 2), keepdims=True), 0, scores)


def variance_ratio(scores):
    """Paired over unpaired variance, summed over seeds and dims, with its 95% interval."""
    paired = (scores[:, 1] - scores[:, 0]).var(axis=1, ddof=1).sum(axis=1)
    unpaired = scores.var(axis=2, ddof=1).sum(axis=(1, 2))
    if not unpaired.any():
        return 0, "no noise", ""
    picks = np.random.default_rng(0).integers(len(scores), size=(10_000, len(scores)))
    picks = picks[unpaired[picks].any(axis=1)]
    low, high = np.quantile(paired[picks].sum(axis=1) / unpaired[picks].sum(axis=1), [0.025, 0.975])
    ratio = paired.sum() / unpaired.sum()
    return np.count_nonzero(unpaired), f"{ratio:.2f}", f"{low:.2f}–{high:.2f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="4 seeds and 2 replicates")
    quick = parser.parse_args().quick
    project = Project.load(ROOT)
    settings, rows = project.settings, []
    pools = (load_seeds(ROOT / pool, project.dims) for pool in (settings.seeds, settings.held_out))
    seeds = [seed for pool in pools for seed in pool][: 4 if quick else None]
    with serve(settings.models.target, 1, print) as [url]:
        model = connect(settings.models.target.model_copy(update={"base_url": url}))
        for name in (settings.champion, settings.scaffold):
            scaffold = load_scaffold(ROOT / name)
            scores = measure(model, scaffold, seeds, project.dims, 2 if quick else 5)
            rows.append([name, scores[..., 0].size, *variance_ratio(scores)])
    print(table(["scaffold", "audits", "noisy seeds", "variance ratio", "95% interval"], rows))


if __name__ == "__main__":
    main()
