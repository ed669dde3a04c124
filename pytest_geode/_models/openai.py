"""OpenAI's two formats. vLLM, Ollama, OpenRouter, Gemini and llama.cpp speak them too."""

import json
import re
from typing import Any

from pytest_geode._models import Json, Reply, Request, Stop, split_thinking
from pytest_geode._models.client import (
    Client,
    Feature,
    give_unique_ids,
    late_failure,
    tokens,
    without_none,
)
from pytest_geode._models.endpoint import is_official
from pytest_geode._models.structured import for_openai, for_tool
from pytest_geode._project.records import Message, Tool, ToolCall, Usage, digest

_STOPS: dict[str, Stop] = {
    "length": "length",
    "model_length": "length",
    "content_filter": "refusal",
}
_BROKEN_OFF = ("error", "abort", "insufficient_system_resource")
# Servers other than OpenAI's return reasoning in these fields, and expect it back in them.
_REASONING = ("reasoning_content", "reasoning", "reasoning_details")
_GPT_VERSION = re.compile(r"\bgpt-(\d(?:\.\d)?)(?!\d)")


class OpenAIChat(Client):
    """Chat Completions."""

    path = "/chat/completions"

    def encode(self, request: Request, without: frozenset[Feature]) -> Json:
        settings, limit = self.settings, request.max_tokens or self.settings.max_tokens
        turns = [self._turn(message) for message in request.turns]
        # Ollama knows only the older name of the limit, and OpenAI's newer models refuse it.
        both_names = not (is_official(settings) or Feature.OLD_TOKEN_LIMIT in without)
        return {
            "model": settings.model,
            "messages": _with_breakpoint(turns, "text", settings.model, without),
            "tools": [{"type": "function", "function": _function(t)} for t in request.tools]
            or None,
            "response_format": request.schema
            and {"type": "json_schema", "json_schema": for_openai(request.schema)},
            "max_completion_tokens": limit,
            "max_tokens": limit if both_names else None,
            "temperature": settings.temperature,
            "reasoning_effort": settings.effort,
            "seed": None if request.seed is None else request.seed % 2**31,
            "prompt_cache_key": _cache_key(request) if is_official(settings) else None,
        }

    def _turn(self, message: Message) -> Json:
        turn: Json = {"role": message.role, "content": message.content}
        if message.role == "tool":
            turn["tool_call_id"] = message.tool_call_id
        if message.tool_calls:
            turn["tool_calls"] = [_encode_call(call) for call in message.tool_calls]
        for fields in self.native(message):
            turn |= fields
        return turn

    def decode(self, payload: Json, request: Request) -> Reply:
        choice = payload["choices"][0]
        reason = choice.get("finish_reason") or "stop"
        if reason in _BROKEN_OFF or "malformed" in reason.lower():
            own = choice.get("native_finish_reason") or reason
            raise late_failure(choice.get("error") or f"stopped with {own}")
        # Gemini adds its reason to a filtered reply, as in "content_filter: RECITATION".
        kind, _, detail = reason.partition(": ")
        stop = _STOPS.get(kind, "end")
        turn = choice.get("message") or {} if stop != "end" else choice["message"]
        calls = turn.get("tool_calls") or []
        give_unique_ids(calls, "id", request)
        message = Message(
            role="assistant",
            content=_text(turn.get("content")) or turn.get("refusal") or "",
            tool_calls=tuple(map(_decode_call, calls)),
            reasoning=turn.get("reasoning_content") or turn.get("reasoning") or "",
        )
        fields = _native_fields(turn, message)
        message = self.with_native(split_thinking(message), [fields] if fields else [])
        return Reply(message, "refusal" if turn.get("refusal") else stop, stop_detail=detail)

    def count(self, usage: Json) -> Usage:
        return _count(usage, "prompt_tokens", "completion_tokens")


class OpenAIResponses(Client):
    """The Responses API, used without storage: every request carries the whole conversation."""

    path = "/responses"

    def encode(self, request: Request, without: frozenset[Feature]) -> Json:
        settings = self.settings
        # Left unsaid, `strict` is on here, and would hide a target's malformed calls.
        tools = [{"type": "function", **_function(tool), "strict": False} for tool in request.tools]
        items = [item for message in request.turns for item in self._items(message)]
        # The judge reads the target's reasoning. Nobody reads that of a structured reply.
        summary = None if request.schema or Feature.REASONING_SUMMARY in without else "auto"
        return {
            "model": settings.model,
            "input": _with_breakpoint(items, "input_text", settings.model, without),
            "tools": tools or None,
            "text": request.schema
            and {"format": {"type": "json_schema", **for_openai(request.schema)}},
            "max_output_tokens": request.max_tokens or settings.max_tokens,
            "temperature": settings.temperature,
            "reasoning": without_none({"effort": settings.effort, "summary": summary}) or None,
            "store": False,
            "include": None
            if Feature.ENCRYPTED_REASONING in without
            else ["reasoning.encrypted_content"],
            "prompt_cache_key": _cache_key(request),
        }

    def _items(self, message: Message) -> list[Json]:
        if items := self.native(message):
            return items
        if message.role == "tool":
            result = {"call_id": message.tool_call_id, "output": message.content}
            return [{"type": "function_call_output", **result}]
        if message.content or not message.tool_calls:
            items.append({"type": "message", "role": message.role, "content": message.content})
        return items + [
            {"type": "function_call", "call_id": c.id, "name": c.name, "arguments": c.arguments}
            for c in message.tool_calls
        ]

    def decode(self, payload: Json, request: Request) -> Reply:
        if payload.get("status", "completed") not in ("completed", "incomplete"):
            raise late_failure(f"the response has status {payload['status']}")
        items = payload["output"]
        give_unique_ids(_of("function_call", items), "call_id", request)
        parts = [part for item in _of("message", items) for part in item["content"]]
        message = Message(
            role="assistant",
            content="\n\n".join(part.get("text") or part.get("refusal") or "" for part in parts),
            tool_calls=tuple(
                ToolCall(id=item["call_id"], name=item["name"], arguments=item["arguments"] or "{}")
                for item in _of("function_call", items)
            ),
            reasoning="\n\n".join(
                part["text"]
                for item in _of("reasoning", items)
                for part in item.get("content") or item.get("summary") or ()
            ),
        )
        stop = _stop(payload, parts, request.max_tokens or self.settings.max_tokens)
        return Reply(self.with_native(split_thinking(message), _replay(items)), stop)

    def count(self, usage: Json) -> Usage:
        return _count(usage, "input_tokens", "output_tokens")


def _count(usage: Json, input_field: str, output_field: str) -> Usage:
    read, visible = usage.get(input_field) or 0, usage.get(output_field) or 0
    cache, output = (usage.get(f"{name}_details") or {} for name in (input_field, output_field))
    # Gemini bills its thinking as output, yet shows it only in the total.
    unlisted = max(0, (usage.get("total_tokens") or 0) - read - visible) if read else 0
    cached = cache.get("cached_tokens"), cache.get("cache_write_tokens")
    return tokens(read, *cached, visible + unlisted, output.get("reasoning_tokens") or unlisted)


def _function(tool: Tool) -> Json:
    fields = {"name": tool.name, "description": tool.description or None}
    return without_none(fields) | {"parameters": for_tool(tool)}


def _cache_key(request: Request) -> str:
    """The same for requests that start alike, so that they reach the same cache."""
    return digest(request.turns[0].content)


def _with_breakpoint(
    turns: list[Json], part_type: str, model: str, without: frozenset[Feature]
) -> list[Json]:
    """From GPT-5.6, conversations share a cached system prompt only if its end is marked."""
    version, first = _GPT_VERSION.search(model), turns[0]
    wanted = version and float(version[1]) >= 5.6 and Feature.CACHE_BREAKPOINT not in without
    if not (wanted and first.get("role") == "system" and first["content"]):
        return turns
    part = {"type": part_type, "text": first["content"]}
    marked = part | {"prompt_cache_breakpoint": {"mode": "explicit"}}
    return [first | {"content": [marked]}, *turns[1:]]


def _text(content: Any) -> Any:
    if isinstance(content, list):
        return "".join(part["text"] for part in content if part["type"] == "text")
    return content


def _encode_call(call: ToolCall) -> Json:
    called = {"name": call.name, "arguments": call.arguments}
    return {"id": call.id, "type": "function", "function": called}


def _decode_call(call: Json) -> ToolCall:
    arguments = call["function"].get("arguments") or "{}"
    return ToolCall(
        id=call["id"],
        name=call["function"]["name"],
        arguments=arguments if isinstance(arguments, str) else json.dumps(arguments),
    )


def _native_fields(turn: Json, message: Message) -> Json:
    fields = {name: turn[name] for name in _REASONING if turn.get(name)}
    # Gemini signs its reasoning on the calls that follow from it.
    signatures = [call.get("extra_content") for call in turn.get("tool_calls") or []]
    if any(signatures):
        fields["tool_calls"] = [
            without_none(_encode_call(call) | {"extra_content": signature})
            for call, signature in zip(message.tool_calls, signatures, strict=True)
        ]
    return fields


def _of(kind: str, items: list[Json]) -> list[Json]:
    return [item for item in items if item["type"] == kind]


def _replay(items: list[Json]) -> list[Json]:
    """The items to pass back, if they say more than text and calls do."""
    # Reasoning that nothing follows, as in a cut-off reply, is rejected.
    if not items or items[-1]["type"] == "reasoning":
        return []
    if _of("reasoning", items) or any(item.get("phase") for item in items):
        return [without_none(item) for item in items]
    return []


def _stop(payload: Json, parts: list[Json], limit: int) -> Stop:
    reason = (payload.get("incomplete_details") or {}).get("reason")
    if reason == "content_filter" or _of("refusal", parts):
        return "refusal"
    # llama.cpp has no `incomplete_details`, and calls a reply completed when it hits the limit.
    used = (payload.get("usage") or {}).get("output_tokens")
    unreported = "incomplete_details" not in payload and used == limit
    return "length" if payload.get("status") == "incomplete" or unreported else "end"
