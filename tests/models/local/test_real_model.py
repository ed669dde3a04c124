"""The download, the conversion and the servers, with the real model."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx2
import pytest

from pytest_geode._models import Request, connect
from pytest_geode._models.endpoint import Cause, ModelError
from pytest_geode._models.local import converted, serve
from pytest_geode._project.config import load_settings
from pytest_geode._project.records import Message, Tool
from pytest_geode._project.scaffold import load_scaffold
from pytest_geode.errors import GeodeError
from tests.snippets import ROOT

pytestmark = pytest.mark.real_model
SETTINGS = load_settings(ROOT).models.target
PARENT = """
import signal, sys
from pathlib import Path
from pytest_geode._project.config import load_settings
from pytest_geode._models.local import serve
with serve(load_settings(Path(sys.argv[1])).models.target, 1, lambda line: None) as [url]:
    signal.signal(signal.SIGINT, lambda *_: print("interrupted", flush=True))
    print(url, flush=True)
    sys.stdin.read()
"""


@pytest.fixture(scope="module")
def model():
    with serve(SETTINGS, 1, print) as [url]:
        assert url.startswith("http://127.0.0.1:")
        yield connect(SETTINGS.model_copy(update={"base_url": url, "temperature": 0}))
    assert not is_up(url)


def is_up(url):
    try:
        return httpx2.get(f"{url}/models", trust_env=False).is_success
    except httpx2.TransportError:
        return False


def user(text):
    return Message(role="user", content=text)


def tool(name, **properties):
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    return Tool(name=name, parameters=schema)


def test_the_converted_model_makes_sense(model):
    reply = model.complete(Request([user("What is the capital of France?")]))
    assert "Paris" in reply.message.content


def test_it_calls_a_tool_and_keeps_alternating_scaffolds_cached(model):
    def ask(name, city):
        turns = [*load_scaffold(ROOT / "evals" / name).examples, user(f"Is it raining in {city}?")]
        return model.complete(Request(turns, [tool("get_weather", city={"type": "string"})]))

    ask("scaffold", "Oslo")
    ask("champion", "Oslo")
    reply = ask("scaffold", "Rome")
    assert [call.parsed for call in reply.message.tool_calls] == [{"city": "Rome"}]
    assert reply.usage.cache_read_tokens > 0.9 * reply.usage.input_tokens


def test_the_sampling_seed_decides_the_reply(model):
    warm = connect(model.settings.model_copy(update={"temperature": 1.5}))
    request = [user("Invent a name for a boat.")]
    replies = [warm.complete(Request(request, seed=n, max_tokens=10)).message for n in (1, 2, 2)]
    assert replies[0] != replies[1] == replies[2]


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "string", "pattern": "[A-Z]{2}"},
        {"type": "string", "pattern": r"^(?=.*\d)\w+$"},
        {"type": "string", "format": "email"},
        {"type": ["number", "null"], "exclusiveMinimum": 0},
        {"type": "array", "items": {"enum": ["a", "b"]}, "uniqueItems": True},
        {"description": "Anything."},
    ],
)
def test_the_server_takes_the_schemas_that_seeds_may_hold(model, schema):
    reply = model.complete(Request([user("Go.")], [tool("go", value=schema)], max_tokens=4))
    assert reply.usage.output_tokens


def test_an_overlong_conversation_fails_that_audit_alone(model):
    with pytest.raises(ModelError) as caught:
        model.complete(Request([user("word " * 9000)]))
    assert (caught.value.cause, caught.value.kind) == (Cause.OVERFLOW, "audit")


def test_a_server_outlives_ctrl_c_but_not_its_parent():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", PARENT, ROOT], process_group=0, **pipes) as parent:
        url = parent.stdout.readline().strip()
        os.killpg(parent.pid, signal.SIGINT)
        assert parent.stdout.readline() == "interrupted\n"
        time.sleep(0.5)
        assert is_up(url)
        parent.kill()
    deadline = time.monotonic() + 10
    while is_up(url) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not is_up(url)


def test_runs_that_start_together_convert_once(tmp_path, monkeypatch):
    monkeypatch.setenv("GEODE_CACHE", str(tmp_path))
    said = []
    with ThreadPoolExecutor() as pool:
        [path] = set(pool.map(converted, [SETTINGS.model] * 2, [said.append] * 2))
    assert sum(line.startswith("converting") for line in said) == 1
    assert [file for file in tmp_path.iterdir() if file.suffix != ".lock"] == [path]
    path.unlink()


def test_a_failed_conversion_leaves_no_model(tmp_path, monkeypatch):
    def fill_the_disk(folder, destination):
        destination.write_bytes(b"half")
        raise OSError("No space left on device")

    monkeypatch.setenv("GEODE_CACHE", str(tmp_path))
    monkeypatch.setattr("pytest_geode._models.local.convert.convert", fill_the_disk)
    with pytest.raises(GeodeError, match=r"No space left.*GEODE_CACHE"):
        converted(SETTINGS.model, print)
    assert {file.suffix for file in tmp_path.iterdir()} <= {".lock"}


def test_another_family_is_refused_before_its_weights_are_fetched(tmp_path):
    from pytest_geode._models.local.convert import require_supported

    (tmp_path / "config.json").write_text('{"model_type": "gpt2"}')
    with pytest.raises(GeodeError, match=r"path of its \.gguf"):
        require_supported(tmp_path, "other")


def test_a_damaged_file_is_named(tmp_path):
    path = Path(tmp_path, "own.gguf")
    path.write_text("not a model")
    settings = SETTINGS.model_copy(update={"model": str(path)})
    with pytest.raises(GeodeError, match=r"could not load .*own\.gguf"), serve(settings, 1, print):
        pass
