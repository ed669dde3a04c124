"""Anthropic's Messages API."""

import json
import re

from pytest_geode._models import Json, Reply, Request, Stop, split_thinking
from pytest_geode._models.client import (
    Client,
    Completion,
    Feature,
    give_unique_ids,
    tokens,
    with_schema_in_prompt,
    without_none,
)
from pytest_geode._models.structured import for_anthropic, for_tool
from pytest_geode._project.records import Message, Tool, ToolCall, Usage, digest

_CACHE = {"type": "ephemeral"}
_MOST_PAUSES = 3
_THINKS_BY_DEFAULT = re.compile(r"claude-[a-z]+-[5-9](?!\d)")
_STOPS: dict[str, Stop] = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "pause_turn": "length",
    "refusal": "refusal",
}


class AnthropicMessages(Client):
    path = "/v1/messages"
    headers = {"anthropic-version": "2026-10-21"}

    def encode(self, request: Request, without: frozenset[Feature]) -> Json:
        settings, structured = self.settings, request.schema is not None
        schema = request.schema and for_anthropic(request.schema)
        if request.schema and not schema:
            request = with_schema_in_prompt(request)
        turns = self._conversation(request)[0]
        # Writing to the prompt cache costs extra, which pays only if the conversation goes on. The
        # mark is on a block because Bedrock and Vertex reject one on the whole request.
        if turns and turns[-1]["role"] == "user" and not structured:
            turns[-1]["content"][-1] |= {"cache_control": _CACHE}
        unread = structured or Feature.REASONING_SUMMARY in without
        system = [message.content for message in request.turns if message.role == "system"]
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
            "messages": turns,
            "tools": [_tool(tool) for tool in request.tools] or None,
            "output_config": without_none(output) or None,
            "thinking": None if unread else self._shown_thinking(),
        }

    def _shown_thinking(self) -> Json | None:
        """Ask to see the thinking that the model does anyway. This never turns thinking on."""
        match self.settings.extra_body.get("thinking"):
            case {"type": "adaptive" | "enabled"}:
                return {"display": "summarized"}
            case None if _THINKS_BY_DEFAULT.search(self.settings.model):
                return {"type": "adaptive", "display": "summarized"}
        return None

    def _conversation(self, request: Request) -> tuple[list[Json], str]:
        """Alternating turns, and a hash of all that the reply's thinking will be bound to."""
        system = [message.content for message in request.turns if message.role == "system"]
        context = digest(system, [_tool(tool) for tool in request.tools])
        turns: list[Json] = []
        for message in request.turns:
            blocks = self.native(message, context) or _blocks(message)
            role = "assistant" if message.role == "assistant" else "user"
            if turns and turns[-1]["role"] == role:
                turns[-1]["content"] += blocks
            elif blocks:
                turns.append({"role": role, "content": list(blocks)})
            context = digest(context, role, blocks)
        return turns, context

    def exchange(self, body: Json, call: Completion) -> Json:
        """If the model pauses its turn, send the turn back so that it continues."""
        payload = super().exchange(body, call)
        for _ in range(_MOST_PAUSES):
            if payload.get("stop_reason") != "pause_turn":
                break
            so_far = payload["content"]
            messages = [*body["messages"], {"role": "assistant", "content": so_far}]
            payload = super().exchange(body | {"messages": messages}, call)
            payload["content"] = so_far + payload["content"]
        return payload

    def decode(self, payload: Json, request: Request) -> Reply:
        reason = payload.get("stop_reason") or "end_turn"
        blocks = [] if reason == "schema_enforcement_failed" else payload["content"]
        calls = [block for block in blocks if block["type"] == "tool_use"]
        give_unique_ids(calls, "id", request)
        message = Message(
            role="assistant",
            content="".join(block["text"] for block in blocks if block["type"] == "text"),
            tool_calls=tuple(_decode_call(call, request) for call in calls),
            reasoning="\n\n".join(b["thinking"] for b in blocks if b["type"] == "thinking"),
        )
        message = split_thinking(message)
        thought = any(block["type"] in ("thinking", "redacted_thinking") for block in blocks)
        if thought and (message.content.strip() or message.tool_calls):
            replay = [without_none(block) for block in blocks if block.get("text", ".").strip()]
            message = self.with_native(message, replay, self._conversation(request)[1])
        details = payload.get("stop_details") or {}
        detail = ": ".join(filter(None, map(details.get, ("category", "explanation"))))
        return Reply(message, _STOPS.get(reason, "end"), stop_detail=detail)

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
    schema = for_tool(tool)
    if renamed := _own_names(tool):
        properties = {_parameter(name): value for name, value in schema["properties"].items()}
        for sent, name in renamed.items():
            if isinstance(properties[sent], dict):
                properties[sent] = {"title": name} | properties[sent]
        schema["properties"] = properties
        schema["required"] = [_parameter(name) for name in schema.get("required", ())]
    return without_none(fields) | {"input_schema": schema}


def _parameter(name: str) -> str:
    """A parameter's name in the characters that the API takes. Replies are translated back."""
    allowed = re.sub(r"[^a-zA-Z0-9_.-]", "_", name)[:64]
    return name if name and allowed == name else f"{allowed[:56]}_{digest(name)[:6]}"


def _own_names(tool: Tool) -> dict[str, str]:
    """The parameters that are sent under another name, by that name."""
    names = {_parameter(name): name for name in tool.parameters.get("properties", ())}
    return {sent: name for sent, name in names.items() if sent != name}


def _blocks(message: Message) -> list[Json]:
    """The API takes no blank text: an empty reply is left out, and other turns say "(empty)"."""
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
    fields = {_parameter(name): value for name, value in (call.parsed or {}).items()}
    return {"type": "tool_use", "id": _call_id(call.id), "name": call.name, "input": fields}


def _decode_call(block: Json, request: Request) -> ToolCall:
    fields = block["input"]
    for tool in request.tools:
        if tool.name == block["name"] and (names := _own_names(tool)):
            fields = {names.get(sent, sent): value for sent, value in fields.items()}
    arguments = json.dumps(fields, ensure_ascii=False)
    return ToolCall(id=block["id"], name=block["name"], arguments=arguments)
