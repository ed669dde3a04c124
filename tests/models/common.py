import pytest
from pydantic import BaseModel, Field

from pytest_geode._models import Request, connect
from pytest_geode._project.records import Message, Tool
from pytest_geode.errors import AuditError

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


def complete(settings, messages=START, **fields):
    return connect(settings).complete(Request(messages, **fields))


def failure(settings, **fields):
    with pytest.raises(AuditError) as caught:
        complete(settings, **fields)
    return caught.value
