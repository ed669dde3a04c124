"""The CI jobs' own commands, run in clones as shallow as the services make."""

import re
import subprocess
from collections import Counter

import pytest
import yaml

from pytest_geode._commands.init import CI_PATHS, ci_files
from pytest_geode._project.config import Settings
from pytest_geode._project.store import Store
from tests.snippets import ROOT, snippets

WORKFLOW = ".github/workflows/geode.yml"
HISTORY = """
git add . && git commit -qm One
git checkout -qb change && echo Guess. > evals/scaffold/role.md && rm evals/scaffold/tool-use.md
git commit -qam Two && git checkout -qb merge main && git merge -q --no-ff change -m Merge
"""


@pytest.fixture
def repository(newcomer):
    """The branch `change` harms the placeholder, and `merge` is its merge into main."""
    newcomer.sh("git init -qb main")
    newcomer.init("record")
    add_jobs, _ = snippets("docs/ci.md", "sh")
    assert newcomer.sh(add_jobs + HISTORY) == 0
    return newcomer


def assert_rejected_and_published(clone):
    assert "rejected" in (clone / "geode-results/summary.md").read_text()
    assert {path.name for path in (clone / "geode-results").iterdir()} >= {
        "junit.xml",
        "report.html",
    }


@pytest.mark.slow
def test_the_github_job_gates_and_a_retry_pays_nothing(repository):
    steps = yaml.safe_load((repository.path / WORKFLOW).read_text())["jobs"]["gate"]["steps"]
    [gate] = (step["run"] for step in steps if step.get("name") == "Gate")
    depth = steps[0]["with"]["fetch-depth"]
    [kept] = (step for step in steps if "cache/save" in step.get("uses", ""))
    assert kept["if"] == "always()"
    for name, cache in (("first", "true"), ("retry", f"cp -r ../first/{kept['with']['path']} .")):
        clone = f"git clone -q --depth {depth} -b merge file://$PWD {name} && cd {name}"
        assert repository.sh(f"{clone}\n{cache}\n{gate} -n0") == 1
        assert_rejected_and_published(repository.path / name)
    assert "** 0 new audits" in (repository.path / "retry/geode-results/summary.md").read_text()


@pytest.mark.parametrize(
    ("branch", "base"),
    [
        ("change", "CI_MERGE_REQUEST_TARGET_BRANCH_SHA= CI_MERGE_REQUEST_DIFF_BASE_SHA"),
        ("merge", "CI_MERGE_REQUEST_DIFF_BASE_SHA=stale CI_MERGE_REQUEST_TARGET_BRANCH_SHA"),
    ],
    ids=["detached", "merged results"],
)
@pytest.mark.slow
def test_the_gitlab_job_fetches_its_champion(repository, branch, base):
    job = yaml.safe_load((repository.path / ".gitlab/geode.yml").read_text())["geode"]
    script = "\n".join(job["script"][1:])
    clone = f"git clone -q --depth 1 -b {branch} file://$PWD job && cd job"
    assert repository.sh(f"{base}=$(git rev-parse main)\n{clone}\n{script} -n0") == 1
    assert_rejected_and_published(repository.path / "job")
    assert job["cache"]["when"] == job["artifacts"]["when"] == "always"
    assert (repository.path / "job" / job["artifacts"]["reports"]["junit"]).exists()


@pytest.mark.slow
def test_a_second_push_reuses_the_champions_audits_of_marked_tests(newcomer):
    newcomer.commit_marked_tests()
    newcomer.init("--ci=gitlab")
    newcomer.sh("git add . && git commit -qm Gate && git branch -f main")
    job = yaml.safe_load((newcomer.path / ".gitlab/geode.yml").read_text())["geode"]
    script, [kept], counts = "\n".join(job["script"][1:]), job["cache"]["paths"], []
    for push, cache in (("one", "true"), ("two", f"cp -r ../one/{kept} .")):
        newcomer.write("agent.py", f"def double(number):\n    return 2 * number  # {push}\n")
        commit = "git commit -qam Push && CI_MERGE_REQUEST_DIFF_BASE_SHA=$(git rev-parse main)"
        clone = f"git clone -q --depth 1 file://$PWD {push} && cd {push}"
        assert newcomer.sh(f"{commit}\n{clone}\n{cache}\n{script} -n0") == 0
        with Store.open(newcomer.path / push / kept) as store:
            counts.append(Counter(audit.arm for audit in store.scores()))
    paid = counts[1] - counts[0]
    assert paid["champion"] < paid["candidate"] / 2


@pytest.mark.slow
def test_the_command_for_other_services_runs(repository):
    assert repository.sh(snippets("docs/ci.md", "sh")[1]) == 1
    assert repository.verdict.outcome == "rejected"


TEST = "def test_topic():\n    assert router.TOPIC == 'yes'\n"
LATER = {
    "marker": {"my app/test_it.py": f"import pytest, router\n@pytest.mark.geode\n{TEST}"},
    "alias": {
        "marks.py": "import pytest\ngated = pytest.mark.geode",
        "app/test_it.py": f"import router\nfrom marks import gated\n@gated\n{TEST}",
    },
    "hook": {
        "app/conftest.py": "def pytest_itemcollected(item): item.add_marker('geode')",
        "app/test_it.py": f"import router\n{TEST}",
    },
    "fixture": {
        "pyproject.toml": "[tool.geode]",
        "seeds/a.md": "Hello.",
        "app/test_it.py": "import router\ndef test_topic(audit):\n"
        "    audit.record({'passed': router.TOPIC == 'yes'})",
    },
}


@pytest.mark.parametrize("kind", LATER)
def test_the_job_finds_an_eval_that_was_added_later_and_imports_no_other_test(newcomer, kind):
    newcomer.commit_marked_tests()
    newcomer.init("--ci=github")
    others = {
        "tests/test_unit.py": "import not_installed\ndef test_it(): pass",
        "tests/web/conftest.py": "import not_installed",
        "other/pyproject.toml": "[tool.geode]",
        "other/test_other.py": "import not_installed\ndef test_it(audit): pass",
    }
    for name, text in (LATER[kind] | others | {"router.py": "TOPIC = 'yes'"}).items():
        newcomer.write(name, text)
    steps = yaml.safe_load((newcomer.path / WORKFLOW).read_text())["jobs"]["gate"]["steps"]
    [job] = (step["run"] for step in steps if step.get("name") == "Gate")
    push = "git add . && git commit -qm Two && sed -i s/yes/no/ router.py && git commit -qam Three"
    assert newcomer.sh(f"{push}\n{job} -n0 --geode-margin passed=0.3") == 1
    with Store.open(newcomer.path / ".geode") as store:
        outcomes = [v.outcome for run in store.runs() for v in run.verdicts.values()]
    assert sorted(outcomes) == ["accepted", "rejected"]
    assert "must not run" not in (newcomer.path / "geode-results/junit.xml").read_text()


def test_the_workflow_gets_the_projects_keys_and_folder(newcomer):
    newcomer.init("--model=claude-opus-4-8", "--folder=checks", "--ci=github")
    text = (newcomer.path / WORKFLOW).read_text()
    assert "ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}" in text
    assert "OPENAI" not in text
    assert "evals" not in text


@pytest.mark.parametrize("service", ["github", "gitlab"])
def test_the_job_outlasts_its_last_audit(service):
    text = ci_files(service, Settings(audit_timeout=7200))[CI_PATHS[service]].decode()
    starts, ends = (re.search(rf"{word}\D+(\d+)", text)[1] for word in ("max-min", "\n +timeout"))
    assert int(ends) > int(starts) + 120


@pytest.mark.slow
@pytest.mark.parametrize("args", [(), ("--model=gpt-4o",)])
def test_actionlint_accepts_the_workflow(newcomer, args):
    newcomer.init(*args, "--ci=github")
    subprocess.run(["actionlint", WORKFLOW, ROOT / "examples/ci/github.yml"], check=True)
