"""Anthropic's Messages API, from the server's side, as strict as its newest models."""

import json
import re

from pytest_geode._project.records import Message, Tool, ToolCall, digest
from tests.standin.neutral import require, text_of
from tests.standin.rules import conform, schema_nodes

API = "anthropic"
_ERRORS = {
    401: "authentication",
    403: "permission",
    404: "not_found",
    429: "rate_limit",
    529: "overloaded",
}
_UNSUPPORTED = {"minimum", "maximum", "multipleOf", "minLength", "maxLength", "maxItems"}


def _blocks(turn, kind=None):
    content = turn["content"]
    blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
    return [block for block in blocks if kind in (None, block["type"])]


def _messages(turn):
    if turn["role"] == "assistant":
        calls = [
            ToolCall(id=block["id"], name=block["name"], arguments=json.dumps(block["input"]))
            for block in _blocks(turn, "tool_use")
        ]
        reasoning = "".join(block["thinking"] for block in _blocks(turn, "thinking"))
        text = text_of(_blocks(turn, "text"))
        yield Message(role="assistant", content=text, tool_calls=calls, reasoning=reasoning)
        return
    for block in _blocks(turn):
        if block["type"] == "tool_result":
            ids = {"tool_call_id": block["tool_use_id"], "is_error": block.get("is_error", False)}
            yield Message(role="tool", content=text_of(block.get("content")), **ids)
        else:
            yield Message(role=turn["role"], content=block["text"])


def read(body):
    system = [Message(role="system", content=text_of(body["system"]))] if "system" in body else []
    return {
        "messages": system + [message for turn in body["messages"] for message in _messages(turn)],
        "tools": [
            Tool(name=t["name"], description=t.get("description", ""), parameters=t["input_schema"])
            for t in body.get("tools") or ()
        ],
        "schema": body.get("output_config", {}).get("format", {}).get("schema"),
    }


def _signature(body, before, thinking):
    """Thinking is bound to the system prompt, the tools and the messages before it."""
    prefix = read(body | {"messages": before})
    return digest(prefix["messages"], prefix["tools"], thinking)


def check_request(body, headers):
    from anthropic.types.message_create_params import MessageCreateParamsNonStreaming

    conform(body, MessageCreateParamsNonStreaming)
    require(headers.get("anthropic-version"), "anthropic-version is missing")
    require(body.get("tool_choice", {}).get("type") not in ("any", "tool"), "forced tool choice")
    require(body["messages"] and body["messages"][-1]["role"] == "user", "prefill is not supported")
    require(json.dumps(body).count('"cache_control": {') <= 4, "more than 4 cache breakpoints")
    for node in schema_nodes(read(body)["schema"] or {}):
        require(not node.keys() & _UNSUPPORTED, "bounds are not supported in a schema")
        closed = node.get("type") != "object" or node.get("additionalProperties") is False
        require(closed, "objects must be closed")
    for tool in body.get("tools", ()):
        for name in tool["input_schema"]["properties"]:
            require(re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", name), f"bad parameter name {name!r}")
    for index, turn in enumerate(body["messages"]):
        require(_blocks(turn), "a message is empty")
        require(all(block["text"].strip() for block in _blocks(turn, "text")), "blank text")
        require(all(re.fullmatch(r"[\w-]+", b["id"]) for b in _blocks(turn, "tool_use")), "bad id")
        for block in _blocks(turn, "thinking"):
            signature = _signature(body, body["messages"][:index], block["thinking"])
            require(block["signature"] == signature, "invalid signature in thinking block")


def write(say, tokens, body, serial):
    content = []
    if say.reasoning:
        signature = _signature(body, body["messages"], say.reasoning)
        content.append({"type": "thinking", "thinking": say.reasoning, "signature": signature})
    if say.text:
        content.append({"type": "text", "text": say.text, "citations": None})
    for index, (name, arguments) in enumerate(say.calls):
        fields = json.loads(arguments) if isinstance(arguments, str) else arguments
        content.append(
            {
                "type": "tool_use",
                "id": say.id(f"toolu_{serial}_{index}"),
                "name": name,
                "input": fields,
            }
        )
    stop = {"length": "max_tokens", "refusal": "refusal"}.get(say.stop)
    return {
        "id": f"msg_{serial}",
        "type": "message",
        "role": "assistant",
        "model": body["model"],
        "content": content,
        "stop_reason": stop or ("tool_use" if say.calls else "end_turn"),
        "usage": {
            "input_tokens": tokens.input - tokens.read - tokens.written,
            "cache_read_input_tokens": tokens.read,
            "cache_creation_input_tokens": tokens.written,
            "output_tokens": tokens.output,
            "output_tokens_details": {"thinking_tokens": tokens.reasoning},
        },
    }


def check_reply(payload):
    import anthropic.types

    anthropic.types.Message.model_validate(payload)


def error(fail):
    kind = _ERRORS.get(fail.status, "api" if fail.status >= 500 else "invalid_request")
    details = {"details": {"error_code": fail.code}} if fail.code else {}
    return {"type": "error", "error": {"type": f"{kind}_error", "message": fail.message, **details}}
