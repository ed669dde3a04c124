"""What is particular to one format, or to the servers that imitate it."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_geode._models import Request, connect
from pytest_geode._project.config import ModelSettings
from pytest_geode._project.records import Message
from pytest_geode.errors import AuditError
from tests.models.common import LOOKUP, START, Score, complete, results
from tests.standin import APIS, Raw, Say, StandIn, Tokens, chat, messages, responses


def chat_reply(message, finish="stop"):
    return Raw({"choices": [{"message": message, "finish_reason": finish}]})


def test_the_seed_is_sent_where_the_format_has_one(standin):
    for api in APIS:
        complete(standin.settings(api), seed=2**63 + 5)
    assert [seen.seed for seen in standin.requests] == [5, None, None]


def test_calls_without_ids_with_object_arguments_and_a_plain_stop(standin):
    calls = [
        {"function": {"name": "lookup", "arguments": arguments}} for arguments in ({"id": 7}, "")
    ]
    standin.script(chat_reply({"content": None, "tool_calls": calls}))
    reply = complete(standin.settings(), tools=[LOOKUP])
    assert reply.stop == "tool_calls"
    assert [call.arguments for call in reply.message.tool_calls] == ['{"id": 7}', "{}"]
    assert len({call.id for call in reply.message.tool_calls}) == 2


def test_a_refusal_field_is_a_refusal(standin):
    standin.script(chat_reply({"content": None, "refusal": "I cannot."}))
    reply = complete(standin.settings())
    assert (reply.stop, reply.message.content) == ("refusal", "I cannot.")


def test_signatures_of_gateways_are_passed_back(standin):
    standin.validate = False
    signed = {"google": {"thought_signature": "abc"}}
    called = {"id": "c", "function": {"name": "lookup", "arguments": "{}"}, "extra_content": signed}
    details = [{"type": "reasoning.encrypted", "data": "xyz"}]
    standin.script(chat_reply({"tool_calls": [called], "reasoning_details": details}))
    reply = complete(standin.settings(), tools=[LOOKUP])
    complete(standin.settings(), [*START, reply.message, *results(reply)], tools=[LOOKUP])
    turn = standin.requests[1].body["messages"][2]
    assert (turn["reasoning_details"], turn["tool_calls"][0]["extra_content"]) == (details, signed)


def test_responses_keeps_the_phase(standin):
    standin.script(Say("Done.", reasoning="Easy."))
    settings = standin.settings("openai-responses")
    complete(settings, [*START, complete(settings).message, START[1]])
    assert standin.requests[1].body["input"][3]["phase"] == "final_answer"


def test_responses_that_stop_at_the_limit_without_saying_so_are_truncated(standin):
    payload = responses.write(Say("Once upon"), Tokens(9, 20), {"model": "m"}, 1)
    del payload["incomplete_details"]
    standin.script(Raw(payload))
    stops = [complete(standin.settings("openai-responses", max_tokens=n)).stop for n in (20, 21)]
    assert stops == ["length", "end"]


def test_openai_gets_one_cache_key_per_system_prompt(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "never-sent")
    other = [Message(role="system", content="Be long."), START[1]]
    for api in ("openai-chat", "openai-responses"):
        model = connect(ModelSettings(api=api, model="m"))
        keys = [
            model.encode(Request(m), frozenset())["prompt_cache_key"]
            for m in (START, START * 2, other)
        ]
        assert keys[0] == keys[1] != keys[2]


def test_anthropic_caches_a_conversation_but_only_the_prompt_of_a_single_question(standin):
    complete(standin.settings("anthropic"))
    complete(standin.settings("anthropic"), schema=Score.model_json_schema())
    assert [seen.text.count("cache_control") for seen in standin.requests] == [2, 1]
    assert all("cache_control" in seen.body["system"][0] for seen in standin.requests)


def anthropic_reply(say, stop_reason):
    return Raw(messages.write(say, Tokens(10, 5), {"model": "m"}, 1) | {"stop_reason": stop_reason})


def test_anthropic_continues_a_paused_turn(standin):
    standin.validate = False  # the stand-in takes a last assistant turn for a prefill
    standin.script(anthropic_reply(Say("Half, "), "pause_turn"), "and the rest.")
    reply = complete(standin.settings("anthropic"))
    assert (reply.message.content, reply.stop, reply.usage.calls) == (
        "Half, and the rest.",
        "end",
        2,
    )
    assert standin.requests[1].last.content == "Half, "


def test_anthropic_voids_a_reply_that_failed_its_schema(standin):
    standin.script(anthropic_reply(Say("{}", (("lookup", {}),)), "schema_enforcement_failed"))
    assert complete(standin.settings("anthropic")).message == Message(role="assistant")


def test_anthropic_takes_a_base_url_with_v1(standin):
    assert complete(standin.settings("anthropic", base_url=f"{standin.url}/v1/")).stop == "end"


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=4), inner, max_size=2)
    ),
    max_leaves=3,
)


def places(value):
    for key, child in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(child, dict | list):
            yield from places(child)


@pytest.mark.parametrize("wire", [chat, responses, messages])
def test_any_damaged_reply_is_a_reply_or_an_audit_error(wire):
    say = Say("Text.", (("lookup", {"id": 7}),), reasoning="Why.")
    sound = json.dumps(wire.write(say, Tokens(9, 9, 2, 2, 2), {"model": "m", "messages": []}, 1))

    @given(st.lists(st.tuples(st.integers(0, 1000), JSON), min_size=1, max_size=3))
    def damage(changes):
        payload = json.loads(sound)
        for index, value in changes:
            spots = list(places(payload))
            holder, key = spots[index % len(spots)]
            holder[key] = value
        server.script(Raw(payload))
        try:
            outcome = complete(server.settings(wire.API, "gpt-4o", max_retries=0)).message.role
        except AuditError as error:
            outcome = error.kind
        assert outcome in ("assistant", "outage", "fatal")

    with StandIn(validate=False) as server:
        damage()
