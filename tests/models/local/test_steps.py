"""The step format, against a stand-in server. That proves the protocol, and no model."""

import json

import pytest
from jsonschema import Draft202012Validator

from pytest_geode._models import Request, connect
from pytest_geode._models.local import serve
from pytest_geode._models.local.steps import as_steps, step_schema
from pytest_geode._project.config import ModelSettings, load_settings
from pytest_geode._project.records import Message, Tool
from pytest_geode._project.scaffold import load_scaffold
from pytest_geode.errors import AuditError, GeodeError
from tests.snippets import ROOT, snippets
from tests.standin import Say

CITY = {"type": "string", "description": "In English."}
WEATHER = Tool(
    name="weather",
    description="Get the weather.",
    parameters={"type": "object", "properties": {"city": CITY}, "required": ["city"]},
)
QUESTION = Message(role="user", content="Is it warm?")


@pytest.fixture
def step(standin):
    def step(reply, tools=(WEATHER,)):
        standin.script(reply)
        settings = standin.settings("openai-chat", "small").model_copy(update={"api": "local"})
        return connect(settings).complete(Request([QUESTION], tools, seed=7))

    return step


def test_a_step_becomes_a_tool_call(step, standin):
    reply = step({"tool": "weather", "arguments": {"city": "Oslo"}})
    [call] = reply.message.tool_calls
    assert (call.name, call.parsed, reply.stop) == ("weather", {"city": "Oslo"}, "tool_calls")
    [seen] = standin.requests
    assert not seen.tools
    assert (seen.schema, seen.seed, reply.usage.cost) == (step_schema([WEATHER]), 7, 0)
    assert "weather(city): Get the weather. city: In English." in seen.text


@pytest.mark.parametrize(
    ("sent", "content", "stop"),
    [
        ({"answer": 'It is "mild".'}, 'It is "mild".', "end"),
        (Say('{"answer": "It is mi', stop="length"), "It is mi", "length"),
        (Say('{"tool": "weather", "arguments": {"city": "Os', stop="length"), "", "length"),
    ],
)
def test_a_step_becomes_text(step, sent, content, stop):
    reply = step(sent)
    assert (reply.message, reply.stop) == (Message(role="assistant", content=content), stop)


def test_a_server_that_ignores_the_schema_yields_no_turn(step):
    with pytest.raises(AuditError, match="does not fit"):
        step("Just prose.")


def test_without_tools_it_is_plain_chat(step, standin):
    assert step("Just prose.", tools=()).message.content == "Just prose."
    assert standin.requests[0].schema is None


def test_the_scaffold_is_the_same_prefix_whatever_the_tools():
    examples = load_scaffold(ROOT / "evals/scaffold").examples
    one, other = (as_steps([*examples, QUESTION], [tool]) for tool in (WEATHER, Tool(name="clock")))
    assert one[:-1] == other[:-1]
    assert one[-1] != other[-1]
    assert one[0].content.startswith("Tools:\nget_locker(locker)\n")
    assert json.loads(one[1].content) == {"tool": "get_locker", "arguments": {"locker": "31"}}


def test_each_tool_keeps_its_own_definitions():
    def tool(name, kind):
        fields = {"properties": {"x": {"$ref": "#/$defs/X"}}, "$defs": {"X": {"type": kind}}}
        return Tool(name=name, parameters=fields)

    fits = Draft202012Validator(step_schema([tool("a", "string"), tool("b", "integer")])).is_valid
    assert [fits({"tool": name, "arguments": {"x": 1}}) for name in "abc"] == [False, True, False]


def test_an_unserved_model_sends_nothing():
    with pytest.raises(AuditError, match="has not been started"):
        connect(ModelSettings(api="local", model="small"))


def test_a_missing_extra_says_how_to_install_it(monkeypatch):
    monkeypatch.setattr("pytest_geode._models.local.find_spec", lambda name: None)
    settings = ModelSettings(api="local", model="small")
    with pytest.raises(GeodeError, match=r"pip install '\.\[local\]'"), serve(settings, 1, print):
        pass


def test_other_weights_under_the_same_name_are_another_model(tmp_path, monkeypatch):
    (tmp_path / "pyproject.toml").write_text("[tool.geode]\n")
    (tmp_path / "evals").mkdir()
    monkeypatch.chdir(tmp_path / "evals")
    settings = ModelSettings(api="local", model="own.gguf")
    with pytest.raises(GeodeError, match=r"cannot read .*own\.gguf"):
        settings.identity()
    (tmp_path / "own.gguf").write_bytes(b"one")
    before = settings.identity()
    (tmp_path / "own.gguf").write_bytes(b"another")
    assert settings.identity() != before


def test_the_docs_show_the_demos_settings(tmp_path):
    [block] = snippets("docs/local-model.md", "toml")
    (tmp_path / "pyproject.toml").write_text(block)
    assert load_settings(tmp_path).models == load_settings(ROOT).models
