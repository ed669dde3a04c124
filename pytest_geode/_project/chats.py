"""Reading a chat message in OpenAI's, Anthropic's or OpenTelemetry's form.

The forms differ in little but the names of their keys, so one reader takes them all.
"""

import json
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel

from pytest_geode._project.records import Message, ToolCall, encodable

_TEXTS = ("text", "input_text", "output_text", "refusal")
_CALLS = ("function", "function_call", "tool_use", "tool_call")
_RESULTS = ("function_call_output", "tool_result", "tool_call_response")
_THOUGHTS = ("thinking", "redacted_thinking", "reasoning")


def chat_messages(raws: Any, *, text_only: bool = True) -> list[Message]:
    """Dicts or an SDK's objects as messages, with one for each result, or else a ValueError.

    A part such as an image is an error if `text_only`, and is otherwise kept as JSON.
    """
    try:
        plain = (raw.model_dump() if isinstance(raw, BaseModel) else raw for raw in raws)
        return [message for raw in plain for message in _messages(raw, text_only)]
    except (TypeError, AttributeError, LookupError, RecursionError) as error:
        raise ValueError(f"its messages are in no known form ({error!r:.80})") from None


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _messages(raw: dict[str, Any], text_only: bool) -> Iterator[Message]:
    role: Any = (raw.get("role") or "").strip().lower()
    role = "system" if role == "developer" else role
    if not (role in ("system", "user", "assistant", "tool") or (not role and "type" in raw)):
        raise ValueError(
            f"a message has the role {role!r:.40}, not system, user, assistant or tool"
        )
    parts = _parts(_first(raw, "parts", "content")) if role else [raw]
    parts += [{"type": "function"} | call for call in raw.get("tool_calls") or ()]
    yield from (_result(part, text_only) for part in parts if part["type"] in _RESULTS)
    calls = tuple(_call(part) for part in parts if part["type"] in _CALLS)
    rest = [part for part in parts if part["type"] not in (*_CALLS, *_RESULTS, *_THOUGHTS)]
    if rest or calls or not parts:
        yield Message(
            role=role or "assistant",
            content=_text(rest, text_only),
            tool_calls=calls,
            tool_call_id=raw.get("tool_call_id"),
        )


def _parts(content: Any) -> list[dict[str, Any]]:
    """Content that is no list of parts, such as a tool's own JSON, is one part of text."""
    if isinstance(content, list) and all(
        isinstance(part, dict) and part.keys() & {"type", "text"} for part in content
    ):
        return [{"type": "text"} | part for part in content]
    return [] if content is None else [{"type": "text", "text": as_text(content)}]


def _text(parts: list[dict[str, Any]], text_only: bool) -> str:
    texts = []
    for part in parts:
        if part["type"] in _TEXTS:
            texts.append(_first(part, "text", "content", "refusal") or "")
        elif text_only:
            raise ValueError(
                f"it holds a part of type {part['type']!r:.40}, and only text can be sent"
            )
        else:
            texts.append(as_text(part))
    return encodable("\n".join(texts))


def _call(part: dict[str, Any]) -> ToolCall:
    function, id = part.get("function") or part, _first(part, "call_id", "id") or ""
    arguments = as_text(_first(function, "arguments", "input") or {})
    return ToolCall(id=str(id), name=function["name"], arguments=arguments)


def _result(part: dict[str, Any], text_only: bool) -> Message:
    found = _first(part, "content", "output", "response", "result")
    data = part["type"] == "tool_call_response"  # the tool's own value, never a list of parts
    return Message(
        role="tool",
        content=as_text(found) if data else _text(_parts(found), text_only),
        tool_call_id=str(_first(part, "tool_use_id", "call_id", "id") or ""),
        is_error=bool(part.get("is_error")),
    )


def _first(fields: dict[str, Any], *names: str) -> Any:
    return next((fields[name] for name in names if fields.get(name) is not None), None)
