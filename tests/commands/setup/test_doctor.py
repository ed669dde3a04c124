import subprocess
from types import SimpleNamespace

import pytest

from pytest_geode._commands.doctor import Doctor, TrialCalls
from pytest_geode.errors import GeodeError
from tests.standin import APIS, Fail, call


@pytest.fixture
def no_dry_run(monkeypatch):
    """The dry run starts pytest, which a test of another check need not wait for."""
    monkeypatch.setattr(Doctor, "_dry_run", lambda self: "skipped")


@pytest.fixture
def dry_run_here(monkeypatch, pytester, capsys):
    """The dry run takes place in this process, which saves starting Python."""

    def run(command, **options):
        done = pytester.runpytest_inprocess(*command[3:])
        capsys.readouterr()
        return SimpleNamespace(returncode=done.ret, stdout=f"{done.stdout}\n{done.stderr}")

    module = SimpleNamespace(**vars(subprocess) | {"run": run})
    monkeypatch.setattr("pytest_geode._commands.doctor.subprocess", module)


def examine(newcomer, *args):
    ran = newcomer.geode("doctor", "--json", *args)
    checks = {check["name"]: check for check in ran.json["checks"]}
    assert ran.code == (0 if ran.json["ready"] else 4)
    return checks, [name for name, check in checks.items() if not check["ok"]]


@pytest.fixture
def hosted(newcomer, standin):
    newcomer.init("--model=target")
    path = newcomer.path / "pyproject.toml"
    roles = standin.toml("auditor", "anthropic"), standin.toml("judge", "openai-responses")
    path.write_text("\n".join([path.read_text().partition("[tool.geode.models.judge]")[0], *roles]))
    return newcomer


@pytest.mark.usefixtures("no_dry_run")
def test_each_role_gets_one_request_of_its_own_kind_and_no_calls_makes_none(hosted, standin):
    standin.respond = lambda seen: "OK"
    assert not examine(hosted, "--no-calls")[1]
    assert not standin.requests
    assert not examine(hosted)[1]
    assert [seen.model for seen in standin.requests] == ["target", "auditor", "judge"]
    target, auditor, judge = standin.requests
    assert (len(target.tools), target.seed) == (1, 1)
    assert "message" in auditor.schema["properties"]
    assert "broken_tool_use" in judge.schema["properties"]


@pytest.mark.usefixtures("no_dry_run")
def test_a_server_without_schemas_fails_the_roles_that_need_them(hosted, standin):
    standin.respond = lambda seen: Fail(400, "json_schema is not offered") if seen.schema else "OK"
    checks, failed = examine(hosted)
    assert failed == ["auditor", "judge"]
    assert "json_schema is not offered" in checks["judge"]["message"]


def by_its_messages(seen):
    return 20 + sum(len(message.content) for message in seen.messages) // 4


@pytest.mark.parametrize("api", APIS)
def test_a_server_that_drops_tools_is_found_out(standin, api):
    standin.count = by_its_messages
    with pytest.raises(GeodeError, match="drops the tools"):
        TrialCalls(standin.settings(api)).as_target(tools=True)


@pytest.mark.parametrize(
    ("count", "reply", "requests"),
    [(by_its_messages, call("ping"), 1), (lambda seen: 0, "No.", 1), (lambda seen: 50, "No.", 2)],
    ids=["estimated, with a call", "no counts", "constant"],
)
def test_other_servers_raise_no_alarm(standin, count, reply, requests):
    standin.count = count
    standin.script(reply)
    TrialCalls(standin.settings()).as_target(tools=True)
    assert len(standin.requests) == requests


def test_the_gate_is_checked_by_a_dry_run(hosted):
    assert "against evals/champion" in examine(hosted, "--no-calls")[0]["gate"]["message"]


@pytest.mark.usefixtures("dry_run_here")
def test_every_fault_is_listed_and_nothing_is_retried(hosted, standin):
    standin.respond = lambda seen: {"target": Fail(401), "auditor": Fail(500)}.get(seen.model, "OK")
    hosted.write("evals/seeds-held-out/bad.md", "---\ntarget_dims: [overefusal]\n---\nHi.")
    hosted.sh("rm -r evals/champion")
    checks, failed = examine(hosted)
    assert failed == ["held out", "gate", "target", "auditor"]
    assert "evals/champion does not exist" in checks["gate"]["message"]
    assert len(standin.requests) == 3


@pytest.mark.usefixtures("dry_run_here")
def test_a_missing_key_is_named_and_nothing_is_sent(newcomer, standin):
    assert "DESK_KEY" in newcomer.init("--model=target", "--api-key-env=DESK_KEY")
    ran = newcomer.geode("doctor")
    assert ran.code == 4
    assert ran.out.count("DESK_KEY is not set") == 1
    assert not standin.requests


@pytest.mark.usefixtures("no_dry_run")
def test_a_seed_that_needs_an_auditor_is_noticed(newcomer):
    newcomer.init()
    newcomer.write("evals/seeds/free.md", "Ask for a refund.")
    checks, failed = examine(newcomer)
    assert failed == ["roles"]
    assert "placeholder" in checks["target"]["message"]


@pytest.mark.usefixtures("no_dry_run")
def test_an_agent_that_cannot_be_imported_is_noticed(newcomer):
    newcomer.init("--callable=agent:reply")
    newcomer.write("agent.py", "import no_such_module")
    checks, failed = examine(newcomer)
    assert failed == ["target"]
    assert "no_such_module" in checks["target"]["message"]


@pytest.mark.usefixtures("dry_run_here")
def test_marked_tests_alone_are_a_whole_set_up(newcomer):
    assert "no marked test" in examine(newcomer)[0]["gate"]["message"]
    newcomer.commit_marked_tests()
    newcomer.write("agent.py", "def double(number):\n    return number + number\n")
    files = newcomer.files
    assert "pytest tests -m geode" in newcomer.init()
    assert newcomer.files == files
    checks, failed = examine(newcomer)
    assert (list(checks), failed) == (["gate"], [])
    assert "dry run" in checks["gate"]["message"]


@pytest.mark.usefixtures("no_dry_run")
def test_a_dataset_needs_no_tools(newcomer, standin):
    standin.count, standin.respond = by_its_messages, lambda seen: "OK"
    newcomer.write("cases.jsonl", '{"input": "Hello.", "expected": "Hi."}')
    newcomer.write("pyproject.toml", f"[tool.geode]\nseeds='cases.jsonl'\n{standin.toml('target')}")
    assert not examine(newcomer)[1]
    assert not any(seen.tools for seen in standin.requests)
