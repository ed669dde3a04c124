"""Stores filled by hand."""

from pytest_geode._project.project import Project
from pytest_geode._project.records import AuditResult, AuditRow, Failure, Usage
from pytest_geode._project.seeds import load_seeds
from pytest_geode._project.store import Store
from tests.sample_project import DIM


def store_runs(comparison_id, arm, scaffold, levels, **changes):
    """Store a run of the pool here for each of `levels`: a mean score, or why audits failed."""
    project = Project.find()
    seeds = load_seeds(project.root / "seeds", project.dims)
    with Store.open(project.state, create=True) as store:
        for replicate, level in enumerate(levels, 1):
            for index, seed in enumerate(seeds):
                fields = {
                    "comparison_id": comparison_id,
                    "cache_key": f"subject-{scaffold}",
                    "scoring_config": "ruler",
                    "scaffold": scaffold,
                    "seed": seed.id,
                    "seed_digest": seed.digest,
                    "arm": arm,
                    "replicate": replicate,
                    "created": 1.8e9,
                    "result": _result(level, (-1) ** (index + replicate)),
                }
                store.put(AuditRow(**fields | changes))


def _result(level, wobble):
    spent = {"seconds": 0.5, "usage": {"target": Usage(cost=0.25)}}
    if isinstance(level, str):
        return AuditResult(failure=Failure(kind="audit", message=level), **spent)
    return AuditResult(scores={DIM: level + wobble}, **spent)
