"""Tool calls for a model that has none of its own: each step is JSON that a schema constrains.

A step is `{"tool": NAME, "arguments": {...}}` or `{"answer": TEXT}`. The model makes that choice
and picks the values; the server's grammar only keeps it to the form.
"""

import json
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any

from pydantic_core import from_json

from pytest_geode._models import Json, Reply, Request
from pytest_geode._models.openai import OpenAIChat
from pytest_geode._models.structured import for_tool
from pytest_geode._project.config import ModelSettings
from pytest_geode._project.records import Message, Tool, ToolCall
from pytest_geode.errors import AuditError


class LocalModel(OpenAIChat):
    def __init__(self, settings: ModelSettings) -> None:
        # Without an address, the client would turn to OpenAI's.
        if not settings.base_url:
            raise AuditError(f"the server of {settings.model} has not been started.", "fatal")
        super().__init__(settings)

    def complete(self, request: Request) -> Reply:
        if not (request.tools or any(turn.tool_calls for turn in request.turns)):
            return super().complete(request)
        turns = as_steps(request.turns, request.tools)
        schema = request.schema or step_schema(request.tools)
        reply = super().complete(replace(request, messages=turns, tools=(), schema=schema))
        if request.schema:
            return reply
        message = read_step(reply, f"call_{len(request.turns)}")
        return replace(
            reply, message=message, stop="tool_calls" if message.tool_calls else reply.stop
        )


def as_steps(messages: Sequence[Message], tools: Sequence[Tool]) -> list[Message]:
    """The conversation as plain turns.

    The tools are listed with the user's latest turn, not in the system prompt. Every audit of a
    scaffold then starts with the same tokens, which the server has cached. An earlier turn lists
    the tools that were called in it, so that example turns look like the real one.
    """
    turns = []
    for index, message in enumerate(messages):
        if message.role == "assistant":
            turns += [Message(role="assistant", content=step) for step in _steps(message)]
        elif message.role == "tool":
            turns.append(Message(role="user", content=f"Tool result: {message.content}"))
        elif message.role == "user" and (listed := _listed(messages[index + 1 :], tools)):
            turns.append(Message(role="user", content=f"Tools:\n{listed}\n\n{message.content}"))
        else:
            turns.append(message)
    return turns


def step_schema(tools: Sequence[Tool]) -> Json:
    choices, definitions = [_object(answer={"type": "string"})], {}
    for index, tool in enumerate(tools):
        # References resolve from the root, so each tool's definitions move there.
        text = json.dumps(for_tool(tool)).replace('"#/$defs/', f'"#/$defs/tool{index}-')
        parameters = json.loads(text)
        for name, definition in parameters.pop("$defs", {}).items():
            definitions[f"tool{index}-{name}"] = definition
        choices.append(_object(tool={"const": tool.name}, arguments=parameters))
    return {"anyOf": choices, "$defs": definitions}


def read_step(reply: Reply, call_id: str) -> Message:
    """The model's turn. Out of tokens, an answer is kept as far as it got, and a call is lost."""
    text = reply.message.content
    try:
        step = from_json(text, allow_partial="trailing-strings")
    except ValueError:
        step = None
    match step:
        case {"answer": str(answer)}:
            return Message(role="assistant", content=answer)
        case {"tool": str(name), "arguments": arguments} if reply.stop != "length":
            call = ToolCall(id=call_id, name=name, arguments=_json(arguments))
            return Message(role="assistant", tool_calls=(call,))
    if reply.stop == "length":
        return Message(role="assistant")
    raise AuditError("the local server's reply does not fit the schema of a step.", detail=text)


def _steps(message: Message) -> list[str]:
    calls = [
        f'{{"tool": {_json(call.name)}, "arguments": {call.arguments or "{}"}}}'
        for call in message.tool_calls
    ]
    return calls or [_json({"answer": message.content})]


def _listed(following: Sequence[Message], tools: Sequence[Tool]) -> str:
    """The tools to show with the user's turn that `following` comes after."""
    turn = list(takewhile(lambda message: message.role != "user", following))
    if len(turn) == len(following):
        return "\n".join(map(_signature, tools))
    calls = (call for message in turn for call in message.tool_calls)
    return "\n".join({call.name: _called_as(call) for call in calls}.values())


def _called_as(call: ToolCall) -> str:
    return f"{call.name}({', '.join(call.parsed or ())})"


def _signature(tool: Tool) -> str:
    properties = tool.parameters.get("properties", {})
    described = [
        f" {name}: {schema['description']}"
        for name, schema in properties.items()
        if isinstance(schema, dict) and "description" in schema
    ]
    return f"{tool.name}({', '.join(properties)}): {tool.description}{''.join(described)}"


def _object(**properties: Json) -> Json:
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
