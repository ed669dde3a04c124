"""Chat Completions, from the server's side."""

from pytest_geode._project.records import Message, Tool, ToolCall
from tests.standin.neutral import arguments_text, require, text_of
from tests.standin.rules import check_openai_schema, conform

API = "openai-chat"


def _message(turn):
    return Message(
        role="system" if turn["role"] == "developer" else turn["role"],
        content=text_of(turn.get("content")),
        tool_calls=[ToolCall(id=c["id"], **c["function"]) for c in turn.get("tool_calls") or ()],
        tool_call_id=turn.get("tool_call_id"),
        reasoning=turn.get("reasoning_content", ""),
    )


def tool(fields):
    return Tool(**{k: fields[k] for k in ("name", "description", "parameters") if fields.get(k)})


def read(body):
    return {
        "messages": [_message(turn) for turn in body["messages"]],
        "tools": [tool(entry["function"]) for entry in body.get("tools") or ()],
        "schema": body.get("response_format", {}).get("json_schema", {}).get("schema"),
    }


def check_request(body, headers):
    from openai.types.chat.completion_create_params import CompletionCreateParamsNonStreaming

    # `reasoning_content` is an extension of compatible servers, which the official types lack.
    turns = [{k: v for k, v in t.items() if k != "reasoning_content"} for t in body["messages"]]
    conform(body | {"messages": turns}, CompletionCreateParamsNonStreaming)
    require(None not in body.values(), "unset fields must be left out")
    if body.get("reasoning_effort", "none") != "none":
        require(not body.keys() & {"temperature", "top_p"}, "not while reasoning")
    check_openai_schema(body.get("response_format", {}).get("json_schema", {}))


def write(say, tokens, body, serial):
    message = {"role": "assistant", "content": say.text or None, "refusal": None}
    if say.reasoning:
        message["reasoning_content"] = say.reasoning
    if say.calls:
        message["tool_calls"] = [
            {
                "id": say.id(f"call_{serial}_{index}"),
                "type": "function",
                "function": {"name": name, "arguments": arguments_text(arguments)},
            }
            for index, (name, arguments) in enumerate(say.calls)
        ]
    finish = {"length": "length", "refusal": "content_filter"}.get(say.stop)
    finish = finish or ("tool_calls" if say.calls else "stop")
    cache = {"cached_tokens": tokens.read, "cache_write_tokens": tokens.written}
    return {
        "id": f"chatcmpl-{serial}",
        "object": "chat.completion",
        "created": 1,
        "model": body["model"],
        "choices": [{"index": 0, "message": message, "finish_reason": finish}],
        "usage": {
            "prompt_tokens": tokens.input,
            "completion_tokens": tokens.output,
            "total_tokens": tokens.input + tokens.output,
            "prompt_tokens_details": cache,
            "completion_tokens_details": {"reasoning_tokens": tokens.reasoning},
        },
    }


def check_reply(payload):
    from openai.types.chat import ChatCompletion

    ChatCompletion.model_validate(payload)


def error(fail):
    kind = "server_error" if fail.status >= 500 else "invalid_request_error"
    return {"error": {"message": fail.message, "type": kind, "param": None, "code": fail.code}}
