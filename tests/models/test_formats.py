"""Each wire format against the strict stand-in."""

import json

import pytest
from pydantic import BaseModel, Field

from pytest_geode.models import Request, ask, connect
from pytest_geode.records import Message, Tool
from tests.standin import APIS, Say, Tokens, call

pytestmark = pytest.mark.parametrize("api", APIS)

START = [Message(role="system", content="Be brief."), Message(role="user", content="Order 7?")]
LOOKUP = Tool(
    name="lookup",
    description="Find an order.",
    parameters={"type": "object", "properties": {"id": {"type": "integer"}}},
)


class Score(BaseModel):
    reason: str
    score: int = Field(ge=1, le=10)


def results(reply):
    calls = reply.message.tool_calls
    return [Message(role="tool", tool_call_id=call.id, content="shipped") for call in calls]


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
    assert usage.model_dump() == {
        "calls": 1,
        "input_tokens": 1000,
        "cache_read_tokens": 990,
        "cache_write_tokens": 4,
        "output_tokens": 50,
        "reasoning_tokens": 30,
        "cost": pytest.approx((6 * 10 + 990 + 4 * 20 + 50 * 100) / 1e6),
    }
