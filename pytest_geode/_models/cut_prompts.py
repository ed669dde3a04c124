"""Noticing that a server cut a conversation to fit its window, as Ollama does without a word."""

import json
import re
from urllib.parse import urlsplit

from pytest_geode._models import Json, Request, transport
from pytest_geode._models.endpoint import Cause, RequestError, base_url
from pytest_geode._models.structured import for_tool
from pytest_geode._project.config import ModelSettings
from pytest_geode._project.records import Message, Usage

_WORD = re.compile(r"\w{1,12}")
_OLLAMA_PORT, _OLLAMA_FINGERPRINT = 11434, "fp_ollama"
_TEMPLATE_TOKENS = 1024  # more than a chat template adds


def check_count(request: Request, counted: int) -> None:
    """Refuse a token count that no tokenizer could give, since a word is at least a token.

    A count below any real window is taken for a placeholder, unless the prompt is far longer than
    such a window.
    """
    texts = [message.content for message in request.turns]
    if not counted or sum(map(len, texts)) < 2 * counted + 4096:
        return
    words = sum(len(_WORD.findall(text)) for text in texts)
    if counted < 0.75 * words and (counted >= 2048 or words >= 8000):
        summary = f"the server counted {counted:,} tokens in a prompt of {words:,} words"
        raise RequestError(Cause.PROMPT_CUT, summary)


def may_be_local_ollama(settings: ModelSettings, reply: Json) -> bool:
    """Only its Chat Completions carry a fingerprint. It passes on models named `cloud`."""
    is_signed = reply.get("system_fingerprint") == _OLLAMA_FINGERPRINT
    is_ollama = is_signed or urlsplit(base_url(settings)).port == _OLLAMA_PORT
    return is_ollama and not settings.model.endswith((":cloud", "-cloud"))


def ask_ollama(settings: ModelSettings, request: Request, usage: Usage, seconds: float) -> None:
    """Refuse a request that has just overflowed the window.

    Ollama's own API can be told not to cut. It gets the same prompt, to answer with one token.
    """

    def send(path: str, body: Json | None) -> Json:
        url = f"{base_url(settings).removesuffix('/v1')}/api/{path}"
        return transport.send(settings, url, settings.headers, body, seconds)

    try:
        windows = {each["name"]: each.get("context_length") for each in send("ps", None)["models"]}
    except (RequestError, KeyError, TypeError):  # a gateway, or another server on that port
        return
    window = windows.get(settings.model) or windows.get(f"{settings.model}:latest")
    body = _uncut_chat(settings.model, request)
    if window and usage.input_tokens + usage.output_tokens > window:
        summary = f"the prompt and the reply overflow a window of {window:,} tokens"
        raise RequestError(Cause.PROMPT_CUT, summary)
    if window and len(json.dumps(body)) + _TEMPLATE_TOKENS < window:  # a token is a byte or more
        return
    try:
        send("chat", body)
    except RequestError as error:
        if error.cause is not Cause.OVERFLOW:
            raise
        raise RequestError(Cause.PROMPT_CUT, "the prompt overflows the server's window") from None


def _uncut_chat(model: str, request: Request) -> Json:
    functions = (
        {"name": tool.name, "description": tool.description, "parameters": for_tool(tool)}
        for tool in request.tools
    )
    return {
        "model": model,
        "messages": [_turn(message) for message in request.turns],
        "tools": [{"type": "function", "function": each} for each in functions],
        "options": {"num_predict": 1},
        "stream": False,
        "truncate": False,
    }


def _turn(message: Message) -> Json:
    calls = ({"name": call.name, "arguments": call.parsed or {}} for call in message.tool_calls)
    return {
        "role": message.role,
        "content": message.content,
        "thinking": message.reasoning,
        "tool_calls": [{"function": each} for each in calls],
    }
