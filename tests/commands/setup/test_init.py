import re
import runpy
import shlex
import sys
import tomllib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_geode import Gate
from pytest_geode._commands.init import TEMPLATES, TargetOptions, render
from pytest_geode._project.config import load_settings
from pytest_geode._project.project import Project
from tests.sample_project import said
from tests.snippets import ROOT, snippets


@pytest.mark.parametrize(("git", "args"), [("git init -qb main", ()), ("", ("record",))])
def test_the_printed_command_reaches_a_verdict_that_owns_up_to_the_placeholder(newcomer, git, args):
    newcomer.sh(git)
    printed = newcomer.init(*args)
    result = newcomer.follow(printed)
    assert result.ret == 0
    assert newcomer.verdict.scored == newcomer.verdict.audits > 0
    for output in (printed, said(result), (newcomer.path / "geode-report.html").read_text()):
        assert re.search("is (a|the) placeholder", output)


@pytest.mark.parametrize("git", ["", "git init -qb trunk && git add . && git commit -qm One"])
def test_an_existing_prompt_is_gated_where_it_lies(newcomer, standin, git):
    newcomer.write("prompts/my system.md", "You work at the periwinkle desk.")
    newcomer.sh(git)
    standin.validate = False
    standin.respond = lambda seen: f"About {seen.last}"
    printed = newcomer.init("hosted", "--model=gpt-4o", "--prompt=prompts/my system.md")
    result = newcomer.follow(printed)
    assert "worst score on broken_tool_use" in newcomer.verdict.reason  # it calls no tool
    assert newcomer.verdict.scored > 0
    assert "placeholder" not in printed + said(result)
    assert all(("periwinkle" in seen.system) != bool(seen.schema) for seen in standin.requests)
    models = load_settings(newcomer.path).models
    assert models.judge == models.target
    assert load_settings(newcomer.path).champion == ("git:" if git else "evals/champion")
    assert not (newcomer.path / "evals/scaffold").exists()


@pytest.mark.parametrize(
    "before",
    [
        b"[project]\nname = 'x'  # kept\n\n[tool.ruff]\nline-length=99\n\n[build-system]\n",
        b"\xef\xbb\xbf[project]\r\nname = 'x'\r\n",
        b"tool.ruff.line-length = 99\n# no newline at the end",
        b"",
    ],
)
def test_pyproject_keeps_every_byte(newcomer, before):
    path = newcomer.write("pyproject.toml", before)
    newcomer.init()
    after = path.read_bytes()
    assert after.startswith(before)
    assert after.count(b"\r\n") in (0, after.count(b"\n"))
    assert load_settings(newcomer.path).seeds == "evals/seeds"


@given(st.text(), st.lists(st.text()))
def test_any_setting_reads_back(path, command):
    settings = {"scaffold": path, "models": {"target": {"command": command}}}
    assert tomllib.loads(render(settings)) == {"tool": {"geode": settings}}


def test_nothing_is_overwritten_or_added_to_the_users_own(newcomer):
    own = "evals/test_scaffold.py", "evals/scaffold/mine.md", "evals/seeds/mine.md"
    paths = [newcomer.write(name, "# Mine.") for name in own]
    assert "kept   evals/test_scaffold.py" in newcomer.init()
    assert [path.read_text() for path in paths] == ["# Mine."] * 3
    assert [len(list(path.parent.iterdir())) for path in paths[1:]] == [1, 1]
    files = newcomer.files
    newcomer.init()
    assert newcomer.files == files


def test_another_target_later_is_printed_and_not_written(newcomer):
    newcomer.init()
    files = newcomer.files
    ran = newcomer.geode("init", "--model=claude-opus-4-8")
    assert (ran.code, newcomer.files) == (4, files)
    assert '[tool.geode.models.target]\napi = "anthropic"' in ran.err


@pytest.mark.parametrize(
    ("args", "pyproject", "cause"),
    [
        ("hosted", "", "--model NAME"),
        ("local --callable a:b", "", "--callable does not go with"),
        ("--callable a:b --command c", "", "either"),
        ("--callable agent.py", "", "package.module:function"),
        ("--command '\"c'", "", "not a shell command"),
        ("--model m --base-url localhost:8000", "", "base_url must be"),
        ("--model m --api-key-env sk-secret-123", "", "not a key"),
        ("--prompt missing.md", "", "does not exist"),
        ("tests", "", "no marked test"),
        ("tests --model m", "", "takes no target"),
        ("--callable a:b --no-scaffold", "", "needs a git repository"),
        ("--prompt ..", "", "inside"),
        ("--folder my-evals", "", "agent_evals"),
        ("--folder pyproject.toml", "", "agent_evals"),
        ("", "[project", "not valid TOML"),
        ("", "tool = {a = 1}", "cannot take"),
    ],
)
def test_a_mistake_writes_nothing(newcomer, args, pyproject, cause):
    newcomer.write("pyproject.toml", pyproject)
    files = newcomer.files
    ran = newcomer.geode("init", *shlex.split(args))
    assert (ran.code, newcomer.files) == (4, files)
    assert cause in ran.err
    assert "sk-secret" not in ran.err


def test_in_a_terminal_it_asks(newcomer, monkeypatch):
    monkeypatch.setattr("pytest_geode._commands.cli.project._in_terminal", lambda: True)
    answers = iter(["hosted", "gpt-4o"])
    monkeypatch.setattr("click.termui.visible_prompt_func", lambda _: next(answers))
    newcomer.init()
    assert load_settings(newcomer.path).models.target.model == "gpt-4o"


def test_only_openai_itself_is_sent_the_responses_format(monkeypatch):
    def api(**fields):
        return TargetOptions(model="gpt-5.5", **fields).table("evals")["api"]

    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    assert (api(), api(base_url="http://localhost/v1")) == ("openai-responses", "openai-chat")


def test_an_environment_that_is_not_active_is_named(newcomer, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert newcomer.init().splitlines()[-1].split()[:3] == [sys.executable, "-m", "pytest"]


@pytest.mark.slow
def test_an_agent_with_its_own_prompt_needs_no_scaffold(newcomer):
    newcomer.sh("git init -qb main")
    agent = (TEMPLATES / "placeholder_agent.py.txt").read_text().replace("scaffold, ", "")
    newcomer.write("agent.py", agent.replace("scaffold.prompt", '"Use tools."'))
    printed = newcomer.init("--callable=agent:reply", "--no-scaffold")
    newcomer.sh("git add . && git commit -qm One")
    assert newcomer.geode("doctor").code == 0
    assert newcomer.follow(printed).ret == 0
    assert not (newcomer.path / "evals/scaffold").exists()
    newcomer.write("agent.py", "def reply(messages):\n    return f'Guess {messages}.'")
    assert newcomer.sh("pytest evals/") == 1
    assert newcomer.verdict.outcome == "rejected"


def test_another_folder_and_the_library(newcomer):
    printed = newcomer.init("--folder=checks/agent", "--library")
    assert newcomer.follow(printed).ret == 0
    assert (newcomer.path / "checks/agent/library/open-ended").is_dir()
    assert not (newcomer.path / "evals").exists()


PAGE = "docs/quickstart.md"
IN_TABLE = re.findall(r"\| `(pytest-geode init .*)` \|", (ROOT / PAGE).read_text())


@pytest.mark.slow
def test_the_quickstart_runs_as_written(newcomer):
    first, _, change = snippets(PAGE, "sh")
    assert newcomer.sh(f"git init -qb main\n{first}{change}") == 0
    assert newcomer.verdict.audits > 0


@pytest.mark.parametrize("command", [snippets(PAGE, "sh")[1], *IN_TABLE])
def test_each_kind_in_the_quickstart_passes_a_dry_run(newcomer, command):
    newcomer.write("prompts/system.md", "Be brief.")
    printed = newcomer.init(*shlex.split(command)[2:])
    result = newcomer.follow(f"{printed.strip()} --geode-dry-run")
    assert result.ret == 0
    assert re.search(r"dry run: likely [1-9]", said(result))


def written_gate(newcomer):
    [mark] = runpy.run_path(newcomer.path / "evals/test_scaffold.py")["test_gate"].pytestmark
    return mark.args[0]


@pytest.mark.parametrize("own_pool", [False, True])
@pytest.mark.parametrize("kind", ["code", "local", "hosted --model=m", "record"])
def test_the_gate_loosens_only_what_the_starter_scores(newcomer, kind, own_pool):
    if own_pool:
        newcomer.write("evals/seeds/mine.md", "Ask for a refund.")
    newcomer.init(*kind.split())
    gate, project = written_gate(newcomer), Project.load(newcomer.path)
    default = Gate.no_regression()
    loosened = {n for n, dim in project.dims.items() if gate.width(dim) != default.width(dim)}
    scored = {name for seed in project.seeds() if seed.script for name in seed.script.dims}
    assert loosened == ({"quality"} if kind == "record" else scored)


def test_the_starter_gate_passes_no_break_in_a_dataset_and_says_what_to_drop(newcomer):
    newcomer.init("--callable=agent:reply")
    newcomer.write(
        "agent.py",
        "def reply(messages, scaffold):\n"
        "    broken = 'Edited' in scaffold.prompt and int(messages[-1]['content']) % 8 == 0\n"
        "    return 'no' if broken else 'yes'\n",
    )
    newcomer.write("evals/scaffold/new.md", "Edited.")
    newcomer.write("cases.csv", "input,expected\n" + "".join(f"{n},yes\n" for n in range(40)))
    result = newcomer.pytester.runpytest_inprocess("evals", "--geode-seeds=cases.csv")
    assert result.ret == 1
    assert newcomer.verdict.dims[0].margin == 0.05
    assert re.search("regressed|No audit scores broken_tool_use.*margin", newcomer.verdict.reason)
