"""The stand-in is strict enough to fail, and the official clients understand it."""

import httpx2
import pytest

from tests.standin import Fail, Say, StandIn

USER = {"role": "user", "content": "Hi"}
CHAT = ("/v1/chat/completions", {"model": "m", "messages": [USER]})
RESPONSES = ("/v1/responses", {"model": "m", "input": [USER], "store": False})
MESSAGES = ("/v1/messages", {"model": "m", "messages": [USER], "max_tokens": 9})
THOUGHT = {"type": "thinking", "thinking": "Hmm.", "signature": "forged"}


@pytest.mark.parametrize(
    ("sound", "change", "rule"),
    [
        (CHAT, {"max_token": 1}, "max_token is unknown"),
        (CHAT, {"seed": True}, "seed"),
        (CHAT, {"messages": [USER | {"tool_call_id": "c"}]}, "tool_call_id is unknown"),
        (CHAT, {"messages": [{"role": "tool", "content": "", "tool_call_id": "c"}]}, "no call"),
        (CHAT, {"reasoning_effort": "low", "temperature": 1}, "while reasoning"),
        (RESPONSES, {"tools": [{"type": "function", "name": "f", "parameters": {}}]}, "strict"),
        (RESPONSES, {"input": [{"type": "reasoning", "id": "r", "summary": []}]}, "not stored"),
        (MESSAGES, {"temperature": 1}, "temperature is unknown"),
        (MESSAGES, {"messages": [USER | {"content": " "}]}, "blank"),
        (
            MESSAGES,
            {"messages": [USER, {"role": "assistant", "content": [THOUGHT]}, USER]},
            "signature",
        ),
    ],
)
def test_it_rejects(sound, change, rule):
    path, body = sound
    with (
        StandIn() as server,
        httpx2.Client(base_url=server.url, trust_env=False, verify=False) as client,
    ):
        client.headers["anthropic-version"] = "2026-10-21"
        assert client.post(path, json=body).status_code == 200
        assert client.post(path, json=body | change).status_code == 400
    assert rule in server.violations[0]


def test_the_official_clients_talk_to_it_with_the_headers_that_ours_sends(standin, monkeypatch):
    import anthropic
    import openai

    from tests.models.common import complete

    standin.key = "made-up-key"
    monkeypatch.setenv("MINE", standin.key)
    standin.script(Fail(529), Say("Hello.", reasoning="Greet."))
    with openai.OpenAI(base_url=f"{standin.url}/v1", api_key=standin.key) as client:
        assert client.chat.completions.create(**CHAT[1]).choices[0].message.content == "Hello."
        assert client.responses.create(**RESPONSES[1]).output_text == "Hello."
    with anthropic.Anthropic(base_url=standin.url, api_key=standin.key) as client:
        assert client.messages.create(**MESSAGES[1]).content[1].text == "Hello."
    complete(standin.settings("anthropic", api_key_env="MINE"))
    official, ours = standin.requests[-2:]
    for header in ("anthropic-version", "authorization", "content-type"):
        assert ours.headers[header] == official.headers[header]
