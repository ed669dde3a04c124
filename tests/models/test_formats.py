"""Each wire format against the strict stand-in."""

import json

import pytest

from pytest_geode._models import Request, connect
from pytest_geode._models.structured import ask
from pytest_geode._project.records import Message, Tool, ToolCall
from tests.models.common import LOOKUP, START, Score, complete, results
from tests.standin import APIS, Say, Tokens, call

pytestmark = pytest.mark.parametrize("api", APIS)


def test_text(standin, api):
    standin.script("It shipped. ✓")
    reply = connect(standin.settings(api)).complete(Request(START))
    assert (reply.message.content, reply.stop) == ("It shipped. ✓", "end")
    assert standin.requests[0].messages == START


def test_tool_loop_passes_reasoning_back(standin, api):
    calls = (("lookup", {"id": 7}), ("lookup", {"id": 8}))
    standin.script(Say("Looking.", calls, reasoning="I need both."), "Both shipped.")
    model = connect(standin.settings(api, effort="low"))
    first = model.complete(Request(START, [LOOKUP]))
    assert first.stop == "tool_calls"
    assert [json.loads(c.arguments) for c in first.message.tool_calls] == [{"id": 7}, {"id": 8}]
    assert first.message.reasoning == "I need both."

    stored = Message.model_validate_json(first.message.model_dump_json())
    model.complete(Request([*START, stored, *results(first)], [LOOKUP]))
    seen = standin.requests[1]
    assert seen.tools == [LOOKUP]
    assert seen.messages[2:] == [first.message.model_copy(update={"native": ()}), *results(first)]


def test_structured_output(standin, api):
    standin.script({"reason": "fine", "score": 2})
    assert ask(connect(standin.settings(api)), START, Score) == Score(reason="fine", score=2)
    assert list(standin.requests[0].schema["properties"]) == ["reason", "score"]


@pytest.mark.parametrize("stop", ["length", "refusal"])
def test_stop_reasons_outrank_tool_calls(standin, api, stop):
    standin.script(Say("Well", call("lookup").calls, stop=stop))
    assert connect(standin.settings(api)).complete(Request(START, [LOOKUP])).stop == stop


def test_cached_and_reasoning_tokens_are_counted_alike(standin, api):
    standin.script(Say("OK", tokens=Tokens(1000, 50, read=990, written=4, reasoning=30)))
    price = {"input": 10, "output": 100, "cache_read": 1, "cache_write": 20}
    usage = connect(standin.settings(api, price=price)).complete(Request(START)).usage
    assert usage.model_dump(exclude_defaults=True) == {
        "calls": 1,
        "input_tokens": 1000,
        "cache_read_tokens": 990,
        "cache_write_tokens": 4,
        "output_tokens": 50,
        "reasoning_tokens": 30,
        "cost": pytest.approx((6 * 10 + 990 + 4 * 20 + 50 * 100) / 1e6),
    }


def test_awkward_conversations_are_accepted(standin, api):
    """Notes, empty turns, foreign call ids, broken arguments and half characters."""
    broken = ToolCall(id="functions.lookup:0", name="lookup", arguments='{"id": ')
    messages = [
        *START,
        Message(role="assistant"),
        Message(role="note", content="rolled back"),
        Message(role="user", content=" "),
        Message(role="assistant", tool_calls=[broken]),
        Message(role="tool", tool_call_id=broken.id, is_error=True),
        Message(role="user", content="and now?"),
    ]
    assert complete(standin.settings(api), messages, tools=[Tool(name="lookup", parameters={})])
    assert "rolled back" not in standin.requests[0].text


def test_half_a_character_in_a_reply_can_be_stored(standin, api):
    standin.validate = False
    standin.script("cut \ud83d")
    assert complete(standin.settings(api)).message.model_dump_json().count("cut ?") == 1


def test_reasoning_is_not_passed_to_another_model_or_with_an_edited_turn(standin, api):
    standin.script(Say("The secret.", reasoning="Hmm."))
    said = complete(standin.settings(api)).message
    complete(standin.settings(api, "other"), [*START, said, START[1]])
    complete(
        standin.settings(api), [*START, said.model_copy(update={"content": "[cut]"}), START[1]]
    )
    assert not any("Hmm." in seen.text for seen in standin.requests)
    assert "secret" not in standin.requests[-1].text


def test_a_conversation_survives_a_new_tool_and_cut_off_reasoning(standin, api):
    """Anthropic binds thinking to the tools, and Responses rejects reasoning that stands alone."""
    standin.script(
        Say("One.", reasoning="first"),
        Say("Two.", reasoning="second"),
        Say(reasoning="third", stop="length"),
        "Four.",
    )
    messages = list(START)
    for tools in ([], [LOOKUP], [LOOKUP], [LOOKUP]):
        messages += [complete(standin.settings(api), messages, tools=tools).message, START[1]]
    assert "second" in standin.requests[-1].text


def test_extra_body_omit_and_headers(standin, api):
    standin.validate = False
    limit = {"openai-chat": "max_completion_tokens", "openai-responses": "max_output_tokens"}
    omitted = limit.get(api, "max_tokens")
    extra = {"top_k": 5, "reasoning": {"summary": "auto"}}
    complete(
        standin.settings(
            api, extra_body=extra, omit=[omitted], headers={"X-Team": "a"}, effort="low"
        )
    )
    [seen] = standin.requests
    assert (seen.body["top_k"], seen.headers["x-team"]) == (5, "a")
    assert omitted not in seen.body
    assert ("effort" in seen.body["reasoning"]) == (api == "openai-responses")


def test_models_share_one_connection_and_not_their_usage(standin, api):
    first, second = connect(standin.settings(api)), connect(standin.settings(api))
    for model in (first, second, first):
        model.complete(Request(START))
    assert (first.usage.calls, second.usage.calls, standin.connections) == (2, 1, 1)


@pytest.mark.parametrize("marked", ["<think>{}</think>", "<THINK>{}</Think>", "[THINK]{}[/THINK]"])
def test_thinking_in_the_text_is_no_part_of_the_answer(standin, api, marked):
    standin.script(marked.format("Perhaps $45.") + "\nIt is not listed.")
    message = complete(standin.settings(api)).message
    assert (message.content, message.reasoning) == ("It is not listed.", "Perhaps $45.")
