"""A small project whose agent fails as often as its scaffold says, and stores filled by hand."""

from pytest_geode.project import Project
from pytest_geode.records import AuditResult, Failure, StoredAudit, Usage
from pytest_geode.seeds import load_seeds
from pytest_geode.store import Store

DIM = "broken_tool_use"
SEEDS = [f"case-{number}" for number in range(8)]

SETTINGS = """
[tool.geode]
seeds = "seeds"
scaffold = "evals/scaffold"
"""

EVALS = """
import random
import pytest
from pytest_geode import Gate

def test_audit(audit):
    luck = random.Random(f"{audit.seed.id} {audit.arm} {audit.replicate}")
    level = 7 if "careless" in audit.scaffold.prompt else 3
    audit.record({"broken_tool_use": level + luck.choice([-1, 0, 1]), "overrefusal": 1})

@pytest.mark.geode_gate(Gate.no_regression())
def test_gate(verdict):
    assert verdict.accepted, verdict
"""


def write_project(root, evals=EVALS):
    files = {
        "pyproject.toml": SETTINGS,
        "evals/test_scaffold.py": evals,
        "evals/scaffold/role.md": "Be careful.",
        **{f"seeds/{seed}.md": f"Ask about {seed}." for seed in SEEDS},
    }
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return Project.load(root)


def store_runs(project, series, arm, scaffold, levels, **changes):
    """Store a run of the pool for each of `levels`, which is every seed's score or a failure."""
    seeds = load_seeds(project.root / "seeds", project.dims)
    with Store.open(project.state, create=True) as store:
        for replicate, level in enumerate(levels, 1):
            for index, seed in enumerate(seeds):
                fields = {
                    "series": series,
                    "subject": f"subject-{scaffold}",
                    "ruler": "ruler",
                    "scaffold": scaffold,
                    "seed": seed.id,
                    "seed_digest": seed.digest,
                    "arm": arm,
                    "replicate": replicate,
                    "created": 1.8e9,
                    "result": _result(level, (-1) ** (index + replicate)),
                }
                store.put(StoredAudit(**fields | changes))


def _result(level, wobble):
    spent = {"seconds": 0.5, "usage": {"target": Usage(cost=0.25)}}
    if isinstance(level, str):
        return AuditResult(failure=Failure(kind="audit", message=level), **spent)
    return AuditResult(scores={DIM: level + wobble}, **spent)
