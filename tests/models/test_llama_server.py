"""Each wire format against llama.cpp's server, an independent peer that runs a real model."""

import json
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager, suppress

import httpx2
import pytest
from pydantic import BaseModel

from pytest_geode._commands.doctor import TrialCalls
from pytest_geode._models import connect
from pytest_geode._models.endpoint import Cause
from pytest_geode._models.local import converted
from pytest_geode._models.structured import ask
from pytest_geode._project.config import ModelSettings
from pytest_geode._project.records import Message, Tool, ToolCall
from pytest_geode.errors import AuditError, GeodeError
from tests.models.common import complete, failure, results
from tests.standin import APIS

pytestmark = [pytest.mark.llama_server, pytest.mark.parametrize("api", APIS)]

KEY = "made-up-for-this-test"
CAPITAL = [
    Message(role="system", content="Answer in one word."),
    Message(role="user", content="What is the capital of France?"),
]
ORDER = [Message(role="user", content="Where is order 7?")]
LOOKUP = Tool(
    name="lookup",
    parameters={"type": "object", "properties": {"id": {"type": "integer"}}, "required": ["id"]},
)
# The model's own template has no tools. This one lists them, and shows the server a call's syntax.
WITH_TOOLS = """\
{%- if tools %}<|im_start|>system
Tools: {{ tools | tojson }}<|im_end|>
{% endif %}
{%- for message in messages %}<|im_start|>{{ message.role }}
{{ message.content or "" }}
{%- for call in message.tool_calls or [] %}<tool_call>
{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}
</tool_call>
{%- endfor %}<|im_end|>
{% endfor %}
{%- if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""


class Answer(BaseModel):
    city: str


@contextmanager
def llama_server(*options):
    assert shutil.which("llama-server"), "llama-server is not on PATH"
    weights = converted("HuggingFaceTB/SmolLM2-360M-Instruct", print)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = ["llama-server", "-m", weights, "--host", "127.0.0.1", "--port", str(port)]
    command += ["--api-key", KEY, "--jinja", "-c", "1024", "-np", "1", "-t", "1", "--temp", "0"]
    with subprocess.Popen([*command, *options], stderr=subprocess.DEVNULL) as process:
        try:
            url = f"http://127.0.0.1:{port}"
            wait_until_healthy(url, process)
            yield lambda api, **more: ModelSettings(
                api=api,
                model="smol",
                base_url=f"{url}/v1",
                **{"api_key_env": "LLAMA_TEST_KEY", "max_tokens": 48, "max_retries": 0, **more},
            )
        finally:
            process.kill()


def wait_until_healthy(url, process):
    for _ in range(600):
        assert process.poll() is None, "llama-server stopped"
        with suppress(httpx2.TransportError):
            if httpx2.get(f"{url}/health", trust_env=False).is_success:
                return
        time.sleep(0.2)
    pytest.fail("llama-server did not start")


@pytest.fixture(autouse=True)
def key(monkeypatch):
    monkeypatch.setenv("LLAMA_TEST_KEY", KEY)


@pytest.fixture(scope="module")
def plain():
    with llama_server() as settings:
        yield settings


@pytest.fixture(scope="module")
def tooled():
    with llama_server("--chat-template", WITH_TOOLS) as settings:
        yield settings


def test_text_and_cached_usage(plain, api):
    complete(plain(api), CAPITAL)
    reply = complete(plain(api), CAPITAL)
    assert ("Paris" in reply.message.content, reply.stop) == (True, "end")
    assert 20 < reply.usage.cache_read_tokens <= reply.usage.input_tokens < 35
    assert reply.usage.output_tokens > 0
    assert reply.usage.cost is None


def test_a_second_turn(plain, api):
    said = complete(plain(api), CAPITAL).message
    again = [*CAPITAL, said, Message(role="user", content="And of Italy?")]
    assert "Rome" in complete(plain(api), again).message.content


def test_truncation(plain, api):
    story = [Message(role="user", content="Write a long story.")]
    assert complete(plain(api, max_tokens=16), story).stop == "length"


def test_structured_output(plain, api):
    """The server enforces a schema on Chat Completions only. Elsewhere, prose must not pass."""
    if api == "openai-chat":
        assert "Paris" in ask(connect(plain(api)), CAPITAL, Answer).city
    else:
        with pytest.raises(AuditError, match="no valid reply"):
            ask(connect(plain(api, max_tokens=16)), CAPITAL, Answer)


def test_a_wrong_key(plain, api):
    assert failure(plain(api, api_key_env=None)).cause is Cause.KEY


def test_overflow(plain, api):
    error = failure(plain(api), messages=[Message(role="user", content="word " * 2000)])
    assert (error.kind, error.cause) == ("audit", Cause.OVERFLOW)


def test_a_template_without_tools_is_found_out(plain, api):
    with pytest.raises(GeodeError, match="drops the tools"):
        TrialCalls(plain(api, max_tokens=32)).as_target(tools=True)


def worked_example(number):
    call = ToolCall(id=f"call_{number}", name="lookup", arguments=json.dumps({"id": number}))
    return [
        Message(role="user", content=f"Where is order {number}?"),
        Message(role="assistant", tool_calls=[call]),
        Message(role="tool", tool_call_id=call.id, content="shipped"),
        Message(role="assistant", content=f"Order {number} has shipped."),
    ]


def test_a_tool_loop(tooled, api):
    """The model is too small to make a call without examples."""
    messages = [*worked_example(3), *worked_example(5), *ORDER]
    reply = complete(tooled(api), messages, tools=[LOOKUP])
    assert reply.stop == "tool_calls"
    assert json.loads(reply.message.tool_calls[0].arguments) == {"id": 7}
    after = complete(tooled(api), [*messages, reply.message, *results(reply)], tools=[LOOKUP])
    assert "shipped" in after.message.content
