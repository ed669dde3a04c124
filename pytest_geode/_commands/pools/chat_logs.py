"""Finding the conversations in production logs: logged requests, and OpenTelemetry GenAI spans."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from pytest_geode._models import Json
from pytest_geode._project.chats import chat_messages
from pytest_geode._project.files import read_text
from pytest_geode._project.records import Message, Tool, Transcript
from pytest_geode._project.tables import MAX_BYTES
from pytest_geode.errors import GeodeError

_BETWEEN = re.compile(r"\s*")


class LoggedChat(NamedTuple):
    """One conversation as it was logged. `line` is where its JSON document starts."""

    line: int
    messages: Any
    tools: Any = None
    system: Any = None

    def transcript(self) -> Transcript:
        """A ValueError says what cannot be replayed."""
        try:
            system = [{"role": "system", "content": _parsed(self.system)}] if self.system else []
            messages: list[Message] = []
            for message in chat_messages([*system, *_parsed(self.messages)]):
                if not (message.content or message.tool_calls or message.role == "tool"):
                    continue
                if messages and message.role == messages[-1].role == "assistant":
                    message = _joined(messages.pop(), message)
                messages.append(message)
            tools = tuple(filter(None, map(_tool, _parsed(self.tools) or ())))
        except (TypeError, AttributeError, LookupError, RecursionError) as error:
            raise ValueError(f"its messages are in no known form ({error!r:.80})") from None
        return Transcript(messages=tuple(messages), tools=tools)


def read_chats(path: Path) -> list[LoggedChat]:
    """The conversations in a file of one JSON document or several, at any depth in them."""
    try:
        documents = list(_documents(read_text(path, MAX_BYTES)))
        if _is_chat(every := [document for _, document in documents]):
            return [LoggedChat(1, every)]
        if any(isinstance(each, dict) and {"eval", "samples"} <= each.keys() for each in every):
            raise GeodeError(
                f"{path} is an Inspect log in JSON. Run `inspect log convert --to eval`."
            )
        chats = [chat for line, document in documents for chat in _find(document, line)]
    except json.JSONDecodeError as error:
        raise GeodeError(
            f"{path}, line {error.lineno}: broken JSON: {error.msg}. Mend or delete that record."
        ) from None
    except (RecursionError, ValueError) as error:
        raise GeodeError(f"{path} cannot be read ({error}). Export the log again.") from None
    if not chats:
        raise GeodeError(
            f"{path} holds no conversation. Give records with `messages` (or `input`) as OpenAI or "
            "Anthropic take them, or spans that recorded `gen_ai.input.messages`."
        )
    return chats


def _documents(text: str) -> Iterator[tuple[int, Any]]:
    decoder, start, end, line = json.JSONDecoder(), 0, 0, 1
    while (gap := _BETWEEN.match(text, end)) and gap.end() < len(text):
        line, start = line + text.count("\n", start, gap.end()), gap.end()
        document, end = decoder.raw_decode(text, start)
        yield line, document


def _is_chat(value: Any) -> bool:
    return isinstance(value, list) and any(isinstance(m, dict) and "role" in m for m in value)


def _find(value: Any, line: int) -> Iterator[LoggedChat]:
    if _is_chat(value):
        yield LoggedChat(line, value)
    elif isinstance(value, list):
        for item in value:
            yield from _find(item, line)
    elif isinstance(value, dict):
        span = _attributes(value.get("attributes")) or value
        if messages := span.get("gen_ai.input.messages"):
            more = span.get("gen_ai.tool.definitions"), span.get("gen_ai.system_instructions")
            yield LoggedChat(line, messages, *more)
        elif messages := next(filter(_is_chat, map(value.get, ("messages", "input"))), None):
            system = value.get("system") or value.get("instructions")
            yield LoggedChat(line, messages, value.get("tools"), system)
        else:
            for key, item in value.items():
                yield from _find(item, line) if key != "response" else ()


def _attributes(attributes: Any) -> Json:
    """OTLP lists a span's attributes, and wraps each value in an object that names its type."""
    if not isinstance(attributes, list):
        return attributes if isinstance(attributes, dict) else {}
    pairs = (pair for pair in attributes if isinstance(pair, dict))
    return {str(pair.get("key")): _unwrapped(pair.get("value")) for pair in pairs}


def _unwrapped(value: Any) -> Any:
    match value:
        case {"kvlistValue": dict(inner)}:
            return _attributes(inner.get("values"))
        case {"arrayValue": dict(inner)}:
            return [_unwrapped(item) for item in inner.get("values") or ()]
        case {"intValue": number}:
            return int(number)
    return next(iter(value.values()), None) if isinstance(value, dict) else value


def _parsed(value: Any) -> Any:
    """A span may hold a list as JSON text."""
    return (
        json.loads(value) if isinstance(value, str) and re.match(r"\s*\[\s*[{\]]", value) else value
    )


def _tool(raw: Json) -> Tool | None:
    """None for a tool that the provider runs, which has no name or no schema of its own."""
    function = raw.get("function") or raw
    schema = function.get("parameters") or function.get("input_schema")
    if not schema and raw.get("type", "function") != "function":
        return None
    description = function.get("description") or ""
    return Tool(
        name=function["name"],
        description=description,
        parameters={"type": "object"} | (schema or {}),
    )


def _joined(first: Message, second: Message) -> Message:
    content = "\n".join(filter(None, (first.content, second.content)))
    return Message(
        role="assistant", content=content, tool_calls=first.tool_calls + second.tool_calls
    )
