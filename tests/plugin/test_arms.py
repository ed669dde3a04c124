"""Each arm runs in its own checkout, and a change that the audits cannot test does not pass."""

import os
import signal
import subprocess
import sys
import time

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from tests.sample_project import LEAN, MARKED, WIDE, Repository, said

BROKEN = "def double(number): return 3 * number + 1\n"
READS = """
    from pathlib import Path
    def double(number): return int((Path(__file__).parent / {!r}).read_text()) * number + 0
"""
CHECK = "{check: required_value, value: 8, dim: passed}"
SEED = f"---\nscript: {{turns: [Double 4.], checks: [{CHECK}]}}\n---\n"
RUNS = "def test_audit(audit):\n    audit.run()\n"
REPLY = "\ndef reply(messages): return f'It is {double(4)}.'\n"
COMMAND = "import agent, json\ninput(); print(json.dumps({'content': agent.reply([])}))"
TARGETS = {
    "marked": {},
    "record": {
        "tests/test_agent.py": "import agent\ndef test_audit(audit):\n"
        "    audit.record({'passed': agent.double(4) == 8})"
    },
    "callable": {
        "tests/test_agent.py": RUNS,
        "pyproject.toml": "[tool.geode.models.target]\napi = 'callable'\ncallable = 'agent:reply'",
    },
    "command": {
        "tests/test_agent.py": RUNS,
        "main.py": COMMAND,
        "pyproject.toml": "[tool.geode.models.target]\napi = 'command'\n"
        "command = ['python', 'main.py']",
    },
}
PARTS = st.sampled_from(["docs", ".claude", "prompts", "tests", "test", "src", "a b", "é"])
NAMES = st.sampled_from(
    ["README.md", "notes.md", ".rules", "test_x.md", "x.log", "LICENSE", "c.py"]
)


def files_of(folder):
    own = {".geode", "__pycache__", ".pytest_cache", "calls.log"}
    found = (path for path in folder.rglob("*") if path.is_file() and own.isdisjoint(path.parts))
    return {path: path.read_bytes() for path in found}


def any_broken_file_is_rejected(pytester, monkeypatch, target, name, committed):
    monkeypatch.chdir(folder := pytester.mkdir(f"project-{time.monotonic_ns()}"))
    repository = Repository(type("Place", (), {"path": folder})())
    repository.pytester = pytester
    agent = READS.format(name).replace("\n    ", "\n") + REPLY
    repository.start({name: "2", "agent.py": agent, "seeds/one.md": SEED, **TARGETS[target]})
    repository.write(name, "3")
    if committed:
        repository.git("commit", "-am", "Break it")
    before = files_of(folder)
    assert repository.gate() == "rejected"
    assert list(repository.last_run.change.files) == [name]
    assert files_of(folder) == before


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("examples", [1, pytest.param(12, marks=pytest.mark.slow)])
def test_breaking_any_file_that_the_agent_reads_is_rejected(
    pytester, monkeypatch, target, examples
):
    @settings(
        max_examples=examples, phases=[Phase.generate], suppress_health_check=list(HealthCheck)
    )
    @given(st.lists(PARTS, max_size=2), NAMES, st.booleans())
    def check(folders, name, committed):
        path = "/".join([*folders, name])
        any_broken_file_is_rejected(pytester, monkeypatch, target, path, committed)

    check()


@pytest.mark.slow
def test_a_kill_leaves_the_working_tree_as_it_was(repository, tmp_path):
    slow = (
        f"import time\ndef double(n):\n    open({str(tmp_path / 'up')!r}, 'w')\n    time.sleep(60)"
    )
    repository.start({"agent.py": slow})
    repository.write("agent.py", BROKEN)
    before = files_of(repository.path)
    command = [sys.executable, "-m", "pytest", *LEAN, WIDE]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while not (tmp_path / "up").exists():
            assert process.poll() is None
            time.sleep(0.02)
        process.send_signal(signal.SIGKILL)
    assert files_of(repository.path) == before


def test_the_verdict_names_the_commit_and_the_files(repository):
    repository.start()
    assert repository.gate() == "accepted"
    assert "Nothing was compared" in repository.verdict.reason
    repository.write("agent.py", BROKEN)
    repository.write("docs/new.md", "Words")
    assert repository.gate() == "rejected"
    change = repository.last_run.change
    assert list(change.files) == ["agent.py", "docs/new.md"]
    assert "+def double(number): return 3" in change.files["agent.py"]
    assert change.commit[:8] in said(repository.result)
    repository.write("agent.py", f"{BROKEN} ")
    repository.gate()
    assert "follows 1 rejected comparison on change" in said(repository.result)


def test_declared_files_are_no_change_and_changed_evals_are_run_as_shared(repository):
    repository.start({"pyproject.toml": "[tool.geode]\nignore = ['docs/**', '*.txt']"})
    repository.write("docs/deep/new.md", "Words")
    repository.write("any/where.txt", "Words")
    assert repository.gate("--junitxml=junit.xml") == "accepted"
    assert repository.gate("--junitxml=junit.xml") == "accepted"
    assert repository.verdict.audits == 0
    assert "but for any/where.txt" in repository.verdict.reason
    repository.write("tests/test_agent.py", MARKED.replace("range(8)", "range(9)"))
    assert repository.gate("--junitxml=junit.xml") == "accepted"
    assert repository.verdict.audits > 0
    assert repository.last_run.change.shared == ("tests/test_agent.py",)


FINDER = """
import importlib.util, sys
class Editable:
    def find_spec(name, path, target=None):
        if name == "agent":
            return importlib.util.spec_from_file_location(name, {!r})
sys.meta_path.append(Editable)
"""


@pytest.mark.parametrize("install", ["path", "finder"])
def test_an_editable_install_leads_each_arm_to_its_own_code(
    repository, tmp_path, monkeypatch, install
):
    (repository.path / "agent.py").unlink()
    repository.start({"lib/src/agent/__init__.py": "def double(n): return 2 * n"})
    package = repository.write("lib/src/agent/__init__.py", BROKEN)
    added = f"import sys; sys.path.append({str(package.parents[1])!r})"
    site = FINDER.format(str(package)) if install == "finder" else added
    (tmp_path / "sitecustomize.py").write_text(site)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setitem(sys.modules, "agent", type(sys)("agent"))  # for this process alone
    assert repository.gate() == "rejected"


def test_a_project_inside_a_repository_sees_the_rest_of_it(repository, monkeypatch):
    for name in ("pytest.ini", "agent.py", "tests/test_agent.py"):
        (repository.path / name).unlink()
    settings = "[tool.pytest.ini_options]\npythonpath = ['../lib']\n[tool.geode]"
    files = {"app/pyproject.toml": settings, "app/test_agent.py": MARKED}
    repository.start(files | {"lib/agent.py": "def double(n): return 2 * n"})
    repository.write("lib/agent.py", BROKEN)
    assert repository.run("app", WIDE).ret == 1
    repository.path /= "app"
    assert list(repository.last_run.change.files) == ["../lib/agent.py"]


def test_what_the_candidate_sets_on_import_does_not_reach_the_champion(repository, monkeypatch):
    monkeypatch.setenv("FACTOR", "")
    monkeypatch.delenv("FACTOR")
    agent = "import os\nos.environ.setdefault('FACTOR', '{}')\n"
    agent += "def double(n): return int(os.environ['FACTOR']) * n"
    repository.start({"agent.py": agent.format(2)})
    repository.write("agent.py", agent.format(3))
    assert repository.gate() == "rejected"


def test_a_champion_that_reads_the_working_tree_is_stopped(repository):
    repository.start({"agent.py": READS.format(str(repository.path / "f.txt")), "f.txt": "2"})
    repository.write("f.txt", "2\n")
    assert repository.gate() == "inconclusive"
    assert "the champion read the candidate's f.txt" in repository.verdict.reason


def test_an_agents_file_among_the_evals_is_not_shared_in_silence(repository):
    repository.start({"agent.py": READS.format("evals/f.txt"), "evals/f.txt": "2"})
    repository.write("evals/f.txt", "3")
    assert repository.gate() == "inconclusive"
    assert "List it as `agent`" in repository.verdict.reason
    repository.write("pyproject.toml", "[tool.geode]\nagent = ['evals/f.txt']")
    assert repository.gate() == "rejected"
    repository.write("pyproject.toml", "")
    repository.write("agent.py", READS.format("f.txt"))
    repository.git("mv", "evals/f.txt", "f.txt")
    assert repository.gate() == "rejected"


def test_an_agent_that_lies_wholly_among_the_evals_is_not_shared_in_silence(repository):
    test = MARKED.replace("agent", "bot")
    (repository.path / "tests/test_agent.py").unlink()
    repository.start({"evals/test_bot.py": test, "evals/bot.py": "def double(n): return 2 * n"})
    repository.write("evals/bot.py", "def double(n): return 2 * n + n % 2")
    assert repository.gate() == "inconclusive"
    assert "evals/bot.py changed among the evals" in repository.verdict.reason


@pytest.mark.parametrize(
    ("name", "text"),
    [("uv.lock", "2"), ("pyproject.toml", "project.dependencies = []")],
)
def test_changed_dependencies_need_a_setup(repository, name, text):
    repository.start({name: ""})
    repository.write(name, text)
    assert "Add the command that builds a checkout" in repository.gate()


@pytest.mark.slow
def test_a_build_product_needs_a_setup_which_never_writes_to_the_working_tree(repository):
    files = {"agent.py": "from built.core import double", "core.src": "def double(n): return 2 * n"}
    repository.start(files, ignored="built/")
    repository.write("core.src", BROKEN)
    product = repository.write("built/core.py", BROKEN)
    assert repository.gate() == "inconclusive"
    assert "runs from built/core.py" in repository.verdict.reason
    assert not repository.stored
    repository.write("pyproject.toml", "[tool.geode]\nsetup = ['cp', 'core.src', 'built/core.py']")
    assert repository.gate() == "rejected"
    assert product.read_text() == BROKEN
    repository.write("core.src", f"{BROKEN}# again\n")
    repository.write("built/core.py", files["core.src"])  # stale, and would pass
    assert repository.gate() == "rejected"


def test_a_champion_that_cannot_load_the_evals_says_so(repository):
    repository.start()
    repository.write("helper.py", "def start(): pass")
    repository.write("tests/test_agent.py", f"import helper\nhelper.start()\n{MARKED}")
    assert repository.gate() == "inconclusive"
    assert "could not run the evals in the champion's checkout" in repository.verdict.reason


@pytest.mark.parametrize("kind", ["ignored file", "new file", "variable", "any variable"])
def test_a_stored_audit_answers_only_for_what_was_read(repository, monkeypatch, kind):
    sources = {
        "ignored file": "open('.env').read()",
        "new file": "open('new.txt').read()",
        "variable": "os.environ['FACTOR']",
        "any variable": "{k.lower(): v for k, v in os.environ.items()}['factor']",
    }

    def set_factor(value):
        monkeypatch.setenv("FACTOR", value if "variable" in kind else "unused")
        for name in (".env", "new.txt"):
            repository.write(name, value if "file" in kind else "unused")

    repository.start(ignored=".env")
    repository.write("agent.py", f"import os\ndef double(n): return n * int({sources[kind]})")
    set_factor("2")
    assert repository.gate() == "accepted"
    set_factor("3")
    assert repository.gate() == "rejected"
    assert "were not reused, because" in said(repository.result)
    set_factor("2")
    monkeypatch.setenv("SOME_API_KEY", "a-new-key-changes-no-score")
    monkeypatch.setenv("GITHUB_RUN_ID", "7")
    assert (repository.gate(), repository.last_run.paid) == ("accepted", 0)


def test_a_command_may_have_read_any_file_but_its_own_output_is_no_input(repository):
    script = 'read line; echo >> out.log; echo "{\\"content\\": \\"It is $(cat .env).\\"}"'
    target = "[tool.geode.models.target]\napi = 'command'\ncommand = ['sh', 'a.sh']"
    files = {"a.sh": script, "pyproject.toml": target, "seeds/a.md": SEED, ".env": "8"}
    repository.start(files | {"tests/test_agent.py": RUNS}, ignored=".env\n*.log")
    repository.write("a.sh", f"{script}\n")
    assert repository.gate() == "accepted"
    assert (repository.gate(), repository.last_run.paid) == ("accepted", 0)
    repository.write(".env", "9")
    assert repository.gate() == "inconclusive"


def test_code_edited_in_mid_run_stops_it_and_is_not_scored(repository):
    edit = "import os\ndef double(n):\n    os.system('echo >> agent.py')\n    return 2 * n"
    repository.start()
    repository.write("agent.py", edit)
    assert repository.gate() == "inconclusive"
    assert "agent.py changed in mid-run" in repository.verdict.reason
    assert not any(audit.scores for audit in repository.stored if audit.arm == "candidate")


def test_an_edit_in_the_last_audit_of_a_large_repository_is_not_accepted(repository):
    edit = "echo >> calls.log; [ $(wc -l < calls.log) = 9 ] && echo >> agent.py"
    agent = f"import os\ndef double(n):\n    os.system({edit!r})\n    return 2 * n"
    repository.start({f"data/{n}.txt": "" for n in range(3000)}, "calls.log")
    repository.write("agent.py", agent)
    assert repository.gate() == "inconclusive"
    assert "agent.py changed in mid-run" in repository.verdict.reason
    assert sum(bool(each.scores) for each in repository.stored if each.arm == "candidate") < 9


def test_an_edit_before_a_files_first_read_stops_the_run(repository):
    agent = """
        import os
        def double(n):
            os.truncate("f.txt", 1)
            return int(open("f.txt").read()) * n
    """
    repository.start({"agent.py": agent, "f.txt": "2"})
    repository.write("f.txt", "29")
    assert repository.gate() == "inconclusive"
    assert "f.txt changed in mid-run" in repository.verdict.reason


def test_a_changed_scaffold_that_the_test_never_reads_is_not_accepted(project):
    project.write("evals/test_scaffold.py", "def test_audit(audit): audit.record({'passed': 1})")
    assert project.run().ret == 1
    assert "the test never read it" in project.verdict.reason
    assert project.last_run.paid <= 20
    assert project.run(WIDE).ret == 1


def test_an_agent_that_reads_its_own_files_gets_each_scaffold_in_their_place(repository):
    settings = "[tool.geode]\nscaffold = 'prompt.txt'\nchampion = 'old.txt'"
    files = {"agent.py": READS.format("prompt.txt"), "prompt.txt": "3", "old.txt": "2"}
    repository.start(files | {"pyproject.toml": settings})
    assert repository.gate() == "rejected"


@pytest.mark.parametrize("name", ["references/rules.md", "tools/absent.md", ".hidden.md"])
def test_a_scaffold_file_that_reaches_no_request_stops_the_run(repository, standin, name):
    files = {"pyproject.toml": standin.toml("target", "openai-chat"), "seeds/a.md": SEED}
    files |= {"tests/test_agent.py": RUNS, "evals/scaffold/role.md": "Help."}
    repository.start(files | {f"evals/scaffold/{name}": "Help."})
    repository.write(f"evals/scaffold/{name}", "Refuse.")
    assert f"{name} has changed, but reaches no request" in repository.gate()
    assert not standin.requests


@pytest.mark.parametrize("in_git", [True, False])
def test_a_change_of_code_alone_under_a_path_champion_stops_the_run(project, in_git):
    project.write("evals/agent.py" if not in_git else "agent.py", "")
    project.evals("import agent" if not in_git else "")
    project.run(WIDE, "--geode-margin=broken_tool_use=4")
    project.write("evals/champion/prompt.md", "5 new")
    if in_git:
        project.commit()
        project.git("checkout", "-b", "change")
    assert project.run().ret == 0
    project.write("evals/agent.py" if not in_git else "agent.py", "LIMIT = 2")
    result = project.run()
    assert (result.ret, project.calls) == (4, [])
    assert "that change would pass untested" in said(result)


@pytest.mark.parametrize("workers", ["-n0", "-n1"])
def test_a_skipped_evals_file_is_not_green(repository, workers):
    repository.write("tests/test_agent.py", f"import pytest; pytest.importorskip('nope')\n{MARKED}")
    repository.write("tests/test_unit.py", "def test_it(): pass")
    assert "was skipped as a whole" in repository.gate(workers)
    assert repository.run("-m", "not geode").ret == 0


def test_an_agent_that_exits_with_0_is_not_green(repository):
    repository.start()
    repository.write("agent.py", "import os\ndef double(n): os._exit(0)")
    assert repository.gate() == "inconclusive"


LEAKS = {
    "loaded": "dict([open('.env').read().split('=')])['GEMINI_API_KEY']",
    "numbered": "os.environ['OPENAI_API_KEY_2']",
    "shortened": "os.environ['OPENAI_API_KEY_2'][:20] + '...'",
}


@pytest.mark.parametrize("leak", LEAKS)
def test_no_output_holds_a_key(repository, monkeypatch, leak):
    monkeypatch.setenv("OPENAI_API_KEY_2", f"zq{os.urandom(20).hex()}")
    loaded = f"zq{os.urandom(20).hex()}"
    repository.start({".env": f"GEMINI_API_KEY={loaded}"}, ignored=".env")
    body = f"key = {LEAKS[leak]}\n    print(key)\n    assert n % 2, key\n    raise OSError(key)"
    repository.write("agent.py", f"import os\ndef double(n):\n    {body}")
    reports = "--geode-html=r.html", "--geode-markdown=s.md", "--junitxml=j.xml"
    repository.gate(*reports, "-o", "junit_logging=all", "-rA", "--showlocals")
    written = [(repository.path / name).read_text() for name in ("r.html", "s.md", "j.xml")]
    outputs = "".join([said(repository.result), repr(repository.stored), *written])
    assert "_API_KEY" in written[2]
    assert loaded[:12] not in outputs
    assert os.environ["OPENAI_API_KEY_2"][:12] not in outputs


def test_redaction_changes_no_score(repository, monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "It is 8.")
    agent = "def double(n): return 2 * n" + REPLY
    repository.start(TARGETS["callable"] | {"agent.py": agent, "seeds/a.md": SEED})
    repository.write("agent.py", f"{agent}\n")
    assert repository.gate() == "accepted"
    assert repository.stored[0].result.transcript.replies[0].content == "[DB_PASSWORD]"


def test_the_change_that_brings_in_the_plugin_needs_no_setup(repository):
    repository.start(
        {"requirements.txt": "httpx==1\n", "pyproject.toml": "project.dependencies = []"}
    )
    repository.write("requirements.txt", "httpx==1\nnumpy==2\npytest-geode\n")
    repository.write("pyproject.toml", "project.dependencies = ['pytest-geode>=0.1']")
    assert repository.gate() == "accepted"
    repository.write("requirements.txt", "httpx==3\npytest-geode\n")
    assert "Add the command that builds a checkout" in repository.gate()


def test_each_arm_has_its_own_pytest_settings_and_todays_markers(repository):
    ini = "[pytest]\npythonpath = .\naddopts = --strict-markers --factor={}\n"
    option = "def pytest_addoption(parser): parser.addoption('--factor')"
    test = "@pytest.mark.geode\ndef test_it(pytestconfig): assert pytestconfig.option.factor == '2'"
    repository.start({"pytest.ini": ini.format(2), "conftest.py": option})
    repository.write("pytest.ini", ini.format(3) + "markers = fresh\n")
    repository.write("tests/test_agent.py", f"import pytest\n@pytest.mark.fresh\n{test}")
    assert repository.gate() == "rejected"


def test_the_champion_gets_its_own_value_of_an_exported_setting(repository, monkeypatch):
    agent = "import os\ndef double(n): return int(os.environ['FACTOR']) * n"
    repository.start({"agent.py": agent, "settings.env": 'export FACTOR="2"\n'})
    repository.write("settings.env", "FACTOR=3\n")
    monkeypatch.setenv("FACTOR", "3")
    assert repository.gate() == "rejected"


def test_a_change_that_is_only_a_new_file_is_audited_again_when_that_is_edited(repository):
    agent = "import glob\ndef double(n): return n * int(open(max(glob.glob('*.txt'))).read())"
    repository.start({"agent.py": agent, "a.txt": "2"})
    repository.write("b.txt", "2")
    assert repository.gate() == "accepted"
    repository.write("b.txt", "3")
    assert repository.gate() == "rejected"


def test_a_folder_of_evals_that_its_conftest_skips_fails_the_run(repository):
    skip = "import pytest\npytest.importorskip('absent_package')"
    files = {"evals/conftest.py": skip, "evals/test_it.py": MARKED}
    repository.start(files | {"tests/test_agent.py": "def test_plain(): pass"})
    assert "evals holds evals, but was skipped" in repository.gate()


def test_a_tracked_file_that_is_ignored_but_read_is_named(repository):
    settings = "[tool.geode]\nignore = ['docs/**']"
    repository.start({"pyproject.toml": settings, "docs/factor.txt": "2"})
    repository.write("agent.py", "def double(n): return int(open('docs/factor.txt').read()) * n")
    assert repository.gate() == "accepted"
    assert "the audits read docs/factor.txt, which `ignore` lists" in said(repository.result)
