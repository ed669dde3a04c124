"""OpenAI's Chat Completions, which vLLM, Ollama, OpenRouter and llama.cpp also speak."""

import json
from typing import Any

from pytest_geode._models import native, schemas
from pytest_geode._models.base import Json, Request, Stop
from pytest_geode._models.endpoint import is_official
from pytest_geode._models.hosted import HostedModel, late_failure, tokens, without_none
from pytest_geode._project.records import Message, Tool, ToolCall, Usage, digest

_STOPS: dict[str, Stop] = {
    "length": "length",
    "model_length": "length",
    "content_filter": "refusal",
}
_BROKEN_OFF = ("error", "abort", "insufficient_system_resource")
# Servers other than OpenAI's return reasoning in these fields, and expect it back in them.
_REASONING = ("reasoning_content", "reasoning", "reasoning_details")


class OpenAIChat(HostedModel):
    path = "/chat/completions"

    def encode(self, request: Request) -> Json:
        settings = self.settings
        return {
            "model": settings.model,
            "messages": [self._turn(message) for message in request.turns],
            "tools": [{"type": "function", "function": function(t)} for t in request.tools] or None,
            "response_format": request.schema
            and {"type": "json_schema", "json_schema": schemas.for_openai(request.schema)},
            "max_completion_tokens": request.max_tokens or settings.max_tokens,
            "temperature": settings.temperature,
            "reasoning_effort": settings.effort,
            "seed": None if request.seed is None else request.seed % 2**31,
            "prompt_cache_key": cache_key(request) if is_official(settings) else None,
        }

    def _turn(self, message: Message) -> Json:
        turn: Json = {"role": message.role, "content": message.content}
        if message.role == "tool":
            turn["tool_call_id"] = message.tool_call_id
        if message.tool_calls:
            turn["tool_calls"] = [_encode_call(call) for call in message.tool_calls]
        for fields in native.kept(message, self.settings):
            turn |= fields
        return turn

    def decode(self, payload: Json, request: Request) -> tuple[Message, Stop]:
        choice = payload["choices"][0]
        reason = choice.get("finish_reason") or "stop"
        if reason in _BROKEN_OFF or "malformed" in reason.lower():
            own = choice.get("native_finish_reason") or reason
            raise late_failure(choice.get("error") or f"stopped with {own}")
        turn = choice["message"]
        calls = turn.get("tool_calls") or []
        message = Message(
            role="assistant",
            content=_text(turn.get("content")) or turn.get("refusal") or "",
            tool_calls=tuple(
                _decode_call(call, f"call_{len(request.messages)}_{index}")
                for index, call in enumerate(calls)
            ),
            reasoning=turn.get("reasoning_content") or turn.get("reasoning") or "",
        )
        if fields := _native_fields(turn, message):
            message = native.keep(message, [fields], self.settings)
        stop = "refusal" if turn.get("refusal") else _STOPS.get(reason, "end")
        return message, stop

    def count(self, usage: Json) -> Usage:
        cache = usage.get("prompt_tokens_details") or {}
        return tokens(
            usage.get("prompt_tokens"),
            cache.get("cached_tokens"),
            cache.get("cache_write_tokens"),
            usage.get("completion_tokens"),
            (usage.get("completion_tokens_details") or {}).get("reasoning_tokens"),
        )


def function(tool: Tool) -> Json:
    fields = {"name": tool.name, "description": tool.description or None}
    return without_none(fields) | {"parameters": schemas.for_tool(tool)}


def cache_key(request: Request) -> str:
    """The same for requests that start alike, so that they reach the same cache."""
    return digest(request.turns[0].content)


def _text(content: Any) -> Any:
    if isinstance(content, list):
        return "".join(part["text"] for part in content if part["type"] == "text")
    return content


def _encode_call(call: ToolCall) -> Json:
    called = {"name": call.name, "arguments": call.arguments}
    return {"id": call.id, "type": "function", "function": called}


def _decode_call(call: Json, spare_id: str) -> ToolCall:
    arguments = call["function"].get("arguments") or "{}"
    return ToolCall(
        id=str(call.get("id") or spare_id),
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
