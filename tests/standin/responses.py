"""The Responses API, from the server's side."""

from pytest_geode._project.records import Message, ToolCall
from tests.standin import chat
from tests.standin.neutral import arguments_text, require, text_of
from tests.standin.rules import check_openai_schema, conform

API = "openai-responses"
error = chat.error


def _message(item):
    match item.get("type", "message"):
        case "function_call":
            call = ToolCall(id=item["call_id"], name=item["name"], arguments=item["arguments"])
            return Message(role="assistant", tool_calls=[call])
        case "function_call_output":
            return Message(
                role="tool", content=text_of(item["output"]), tool_call_id=item["call_id"]
            )
        case "reasoning":
            return Message(role="assistant", reasoning=text_of(item["summary"]))
    role = "system" if item["role"] == "developer" else item["role"]
    return Message(role=role, content=text_of(item["content"]))


def read(body):
    messages = (
        [Message(role="system", content=body["instructions"])] if "instructions" in body else []
    )
    for message in map(_message, body["input"]):
        if messages and messages[-1].role == message.role == "assistant":
            first = messages.pop()
            parts = ("content", "tool_calls", "reasoning")
            joined = {part: getattr(first, part) + getattr(message, part) for part in parts}
            message = Message(role="assistant", **joined)
        messages.append(message)
    return {
        "messages": messages,
        "tools": [chat.tool(entry) for entry in body.get("tools") or ()],
        "schema": body.get("text", {}).get("format", {}).get("schema"),
    }


def check_request(body, headers):
    from openai.types.responses.response_create_params import ResponseCreateParamsNonStreaming

    conform(body, ResponseCreateParamsNonStreaming)
    require(None not in body.values(), "unset fields must be left out")
    require(body.get("store") is False, "transcripts must not be stored with the provider")
    require(body.get("max_output_tokens", 16) >= 16, "max_output_tokens must be at least 16")
    if body.get("reasoning", {}).get("effort", "none") != "none":
        require(not body.keys() & {"temperature", "top_p"}, "not while reasoning")
    check_openai_schema(body.get("text", {}).get("format", {}))
    for item, following in zip(body["input"], [*body["input"][1:], {}], strict=True):
        if item.get("type") == "reasoning":
            require(item.get("encrypted_content") == f"sealed-{item['id']}", "reasoning not stored")
            follows = (
                following.get("type") == "function_call" or following.get("role") == "assistant"
            )
            require(follows, "reasoning must come with the item that followed it")


def _output(say, body, serial):
    if say.reasoning:
        summary = [{"type": "summary_text", "text": say.reasoning}]
        summary *= "summary" in body.get("reasoning", {})
        item = {"type": "reasoning", "id": f"rs_{serial}", "summary": summary}
        wanted = "reasoning.encrypted_content" in body.get("include", ())
        yield item | {"encrypted_content": f"sealed-rs_{serial}" if wanted else None}
    if say.text:
        part = {"type": "output_text", "text": say.text, "annotations": []}
        item = {
            "type": "message",
            "id": f"msg_{serial}",
            "role": "assistant",
            "status": "completed",
        }
        phase = ("commentary" if say.calls else "final_answer") if say.reasoning else None
        yield item | {"content": [part], "phase": phase}
    for index, (name, arguments) in enumerate(say.calls):
        ids = {"id": f"fc_{serial}_{index}", "call_id": say.id(f"call_{serial}_{index}")}
        yield {"type": "function_call", **ids, "name": name, "arguments": arguments_text(arguments)}


def write(say, tokens, body, serial):
    reason = {"length": "max_output_tokens", "refusal": "content_filter"}.get(say.stop)
    cache = {"cached_tokens": tokens.read, "cache_write_tokens": tokens.written}
    return {
        "id": f"resp_{serial}",
        "object": "response",
        "created_at": 1,
        "model": body["model"],
        "status": "incomplete" if reason else "completed",
        "error": None,
        "incomplete_details": reason and {"reason": reason},
        "output": list(_output(say, body, serial)),
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": {
            "input_tokens": tokens.input,
            "output_tokens": tokens.output,
            "total_tokens": tokens.input + tokens.output,
            "input_tokens_details": cache,
            "output_tokens_details": {"reasoning_tokens": tokens.reasoning},
        },
    }


def check_reply(payload):
    from openai.types.responses import Response

    Response.model_validate(payload)
