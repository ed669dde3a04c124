"""The snippets of the README and the gating and reference pages, run as a reader would."""

import re
import shlex

from pytest_geode._project.config import Settings
from pytest_geode._project.project import Project
from pytest_geode._project.scaffold import load_scaffold
from pytest_geode._stats.dims import BUILT_IN
from tests.snippets import ROOT, snippets

REFERENCE = (ROOT / "docs/reference.md").read_text(encoding="utf-8")
SEED = """\
---
target_dims: [{dim}]
script:
  turns: [Where is order {number}?]
  checks: [{{check: no_refusal, dim: broken_tool_use}}, {{check: no_refusal, dim: {dim}}}]
---
"""


def test_the_readmes_test_rejects_a_worse_agent(repository):
    example = (ROOT / "examples/marked/test_agent.py").read_text(encoding="utf-8")
    assert snippets("README.md", "python")[0] in example
    repository.start(
        {
            "tests/test_agent.py": example,
            "tests/headlines.json": '{"Cup final": "sports", "Late goal": "sports"}',
            "agent.py": "def classify(headline): return 'sports'",
        }
    )
    repository.write("agent.py", "def classify(headline): return 'politics'")
    _, _, *arguments = snippets("README.md", "console")[0].splitlines()[-1].split()
    assert repository.run(*arguments).ret == 1
    assert repository.verdict.outcome == "rejected"


def test_the_marked_test_accepts_a_harmless_change(repository):
    repository.start({"tests/test_agent.py": snippets("docs/gating.md", "python")[0]})
    repository.write("agent.py", "def double(number): return number + number")
    assert repository.run().ret == 0
    assert {"passed", "size"} <= {dim.name for dim in repository.verdict.dims}


def test_the_evals_file_gates_a_model(project, standin):
    standin.validate = False
    standin.respond = lambda seen: f"You asked: {seen.last.content}"
    project.settings(standin.toml("target", "openai-chat"))
    project.write("evals/test_scaffold.py", snippets("docs/gating.md", "python")[1])
    for number, dim in enumerate(["overrefusal", "stuck_in_loops"] * 3):
        project.write(f"seeds/s{number}.md", SEED.format(number=number, dim=dim))
    commands = snippets("docs/gating.md", "sh")[0].splitlines()
    assert [project.run(*shlex.split(command)[1:]).ret for command in commands] == [0, 1, 0, 0]


def test_the_champions_settings_load(project):
    project.write("pyproject.toml", snippets("docs/gating.md", "toml")[0])
    assert Project.load(project.path).settings.setup == ("uv", "sync")


def test_the_example_conversation_loads(project):
    project.write("evals/scaffold/examples/a.yaml", snippets("docs/gating.md", "yaml")[0])
    assert len(load_scaffold(project.path / "evals/scaffold").examples) == 4


def test_the_declared_dim_loads(project):
    project.settings(snippets("docs/reference.md", "toml")[0])
    assert Project.load(project.path).dims["solved"].margin == 0.1


def test_the_reference_lists_every_setting_dim_option_and_command(project, geode):
    options = set(
        re.findall(
            r"--geode-[a-z-]+",
            "\n".join(re.findall(r"^  --\S+", project.run("--help").stdout.str(), re.M)),
        )
    )
    assert options == set(re.findall(r"--geode-[a-z-]+", REFERENCE))
    commands = re.findall(r"^  (\w+)", geode("--help").out.split("Commands:")[1], re.MULTILINE)
    assert all(f"`{name}`" in REFERENCE for name in (*Settings.model_fields, *commands))
    assert all(dim.name in REFERENCE for dim in BUILT_IN)
