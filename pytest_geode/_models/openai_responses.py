"""OpenAI's Responses API, used without storage: every request carries the whole conversation."""

from pytest_geode._models import native, schemas
from pytest_geode._models.base import Json, Request, Stop
from pytest_geode._models.hosted import HostedModel, late_failure, tokens, without_none
from pytest_geode._models.openai_chat import cache_key, function
from pytest_geode._project.records import Message, ToolCall, Usage


class OpenAIResponses(HostedModel):
    path = "/responses"

    def encode(self, request: Request) -> Json:
        settings = self.settings
        # Left unsaid, `strict` is on here, and would hide a target's malformed calls.
        tools = [{"type": "function", **function(tool), "strict": False} for tool in request.tools]
        return {
            "model": settings.model,
            "input": [item for message in request.turns for item in self._items(message)],
            "tools": tools or None,
            "text": request.schema
            and {"format": {"type": "json_schema", **schemas.for_openai(request.schema)}},
            "max_output_tokens": request.max_tokens or settings.max_tokens,
            "temperature": settings.temperature,
            "reasoning": settings.effort and {"effort": settings.effort},
            "store": False,
            "include": ["reasoning.encrypted_content"],
            "prompt_cache_key": cache_key(request),
        }

    def _items(self, message: Message) -> list[Json]:
        if items := native.kept(message, self.settings):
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

    def decode(self, payload: Json, request: Request) -> tuple[Message, Stop]:
        if payload.get("status", "completed") not in ("completed", "incomplete"):
            raise late_failure(f"the response has status {payload['status']}")
        items = payload["output"]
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
        if replay := _replay(items):
            message = native.keep(message, replay, self.settings)
        return message, _stop(payload, parts, request.max_tokens or self.settings.max_tokens)

    def count(self, usage: Json) -> Usage:
        cache = usage.get("input_tokens_details") or {}
        return tokens(
            usage.get("input_tokens"),
            cache.get("cached_tokens"),
            cache.get("cache_write_tokens"),
            usage.get("output_tokens"),
            (usage.get("output_tokens_details") or {}).get("reasoning_tokens"),
        )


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
