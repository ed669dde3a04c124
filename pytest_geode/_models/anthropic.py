"""Anthropic's Messages API."""

import json
import re

from pytest_geode._models import native, schemas
from pytest_geode._models.base import Json, Request, Stop
from pytest_geode._models.hosted import Call, HostedModel, tokens, without_none
from pytest_geode._project.records import Message, Tool, ToolCall, Usage, digest

_CACHE = {"type": "ephemeral"}
_MOST_PAUSES = 3
_STOPS: dict[str, Stop] = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "pause_turn": "length",
    "refusal": "refusal",
}


class AnthropicMessages(HostedModel):
    path = "/v1/messages"
    headers = {"anthropic-version": "2026-10-21"}

    def encode(self, request: Request) -> Json:
        settings = self.settings
        system = [message.content for message in request.turns if message.role == "system"]
        schema = request.schema and schemas.for_anthropic(request.schema)
        if request.schema and not schema:
            system.append(
                f"Reply with JSON alone, fitting this schema: {json.dumps(request.schema)}"
            )
        prompt = "\n\n".join(text for text in system if text.strip())
        output = {
            "effort": settings.effort,
            "format": schema and {"type": "json_schema", "schema": schema},
        }
        return {
            "model": settings.model,
            "max_tokens": request.max_tokens or settings.max_tokens,
            "system": [{"type": "text", "text": prompt, "cache_control": _CACHE}]
            if prompt
            else None,
            "messages": self._conversation(request)[0],
            "tools": [_tool(tool) for tool in request.tools] or None,
            "output_config": without_none(output) or None,
            # A write costs extra, which pays only if the conversation goes on.
            "cache_control": None if request.schema else _CACHE,
        }

    def _conversation(self, request: Request) -> tuple[list[Json], str]:
        """Alternating turns, and a hash of all that the reply's thinking will be bound to."""
        system = [message.content for message in request.turns if message.role == "system"]
        context = digest(system, [_tool(tool) for tool in request.tools])
        turns: list[Json] = []
        for message in request.turns:
            blocks = native.kept(message, self.settings, context) or _blocks(message)
            role = "assistant" if message.role == "assistant" else "user"
            if turns and turns[-1]["role"] == role:
                turns[-1]["content"] += blocks
            elif blocks:
                turns.append({"role": role, "content": list(blocks)})
            context = digest(context, role, blocks)
        return turns, context

    def exchange(self, body: Json, call: Call) -> Json:
        """A paused turn goes on when it is sent back."""
        payload = super().exchange(body, call)
        for _ in range(_MOST_PAUSES):
            if payload.get("stop_reason") != "pause_turn":
                break
            so_far = payload["content"]
            messages = [*body["messages"], {"role": "assistant", "content": so_far}]
            payload = super().exchange(body | {"messages": messages}, call)
            payload["content"] = so_far + payload["content"]
        return payload

    def decode(self, payload: Json, request: Request) -> tuple[Message, Stop]:
        reason = payload.get("stop_reason") or "end_turn"
        blocks = [] if reason == "schema_enforcement_failed" else payload["content"]
        message = Message(
            role="assistant",
            content="".join(block["text"] for block in blocks if block["type"] == "text"),
            tool_calls=tuple(
                _decode_call(block) for block in blocks if block["type"] == "tool_use"
            ),
            reasoning="\n\n".join(b["thinking"] for b in blocks if b["type"] == "thinking"),
        )
        thought = any(block["type"] in ("thinking", "redacted_thinking") for block in blocks)
        if thought and (message.content.strip() or message.tool_calls):
            replay = [without_none(block) for block in blocks if block.get("text", ".").strip()]
            message = native.keep(message, replay, self.settings, self._conversation(request)[1])
        return message, _STOPS.get(reason, "end")

    def count(self, usage: Json) -> Usage:
        read = usage.get("cache_read_input_tokens") or 0
        written = usage.get("cache_creation_input_tokens") or 0
        return tokens(
            (usage.get("input_tokens") or 0) + read + written,
            read,
            written,
            usage.get("output_tokens"),
            (usage.get("output_tokens_details") or {}).get("thinking_tokens"),
        )


def _tool(tool: Tool) -> Json:
    fields = {"name": tool.name, "description": tool.description or None}
    return without_none(fields) | {"input_schema": schemas.for_tool(tool)}


def _blocks(message: Message) -> list[Json]:
    """The API takes no blank text: an empty reply is left out, and an empty question is named."""
    has_text = bool(message.content.strip())
    match message.role:
        case "user":
            return [{"type": "text", "text": message.content if has_text else "(empty)"}]
        case "assistant":
            text = [{"type": "text", "text": message.content}] if has_text else []
            return text + [_encode_call(call) for call in message.tool_calls]
        case "tool":
            result = {
                "type": "tool_result",
                "tool_use_id": _call_id(message.tool_call_id or ""),
                "content": message.content if has_text else "(empty)",
                "is_error": message.is_error or None,
            }
            return [without_none(result)]
    return []


def _call_id(text: str) -> str:
    return re.sub(r"[^a-zA-Z0-9_-]", "_", text)


def _encode_call(call: ToolCall) -> Json:
    fields = call.parsed or {}
    return {"type": "tool_use", "id": _call_id(call.id), "name": call.name, "input": fields}


def _decode_call(block: Json) -> ToolCall:
    arguments = json.dumps(block["input"], ensure_ascii=False)
    return ToolCall(id=block["id"], name=block["name"], arguments=arguments)
