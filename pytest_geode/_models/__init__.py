"""What callers send to a model and get back, whatever the wire format.

Importing this package loads no HTTP client and no price list. They load on first use.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from pydantic_core import to_json, to_jsonable_python

from pytest_geode._project.config import ModelSettings
from pytest_geode._project.records import Message, Tool, Usage

Json = dict[str, Any]
Stop = Literal["end", "tool_calls", "length", "refusal"]

# The marks with which open models start and end their thinking, where the server leaves them in.
_THINKING = {
    **{f"<{n}>": f"</{n}>" for n in ("think", "thinking", "thought", "reasoning", "seed:think")},
    "[think]": "[/think]",
    "<|begin_of_thought|>": "<|end_of_thought|>",
    "◁think▷": "◁/think▷",
    "<|channel>thought": "<channel|>",
    "<|channel|>analysis<|message|>": "<|end|><|start|>assistant<|channel|>final<|message|>",
}
_MARK = re.compile("|".join(map(re.escape, [*_THINKING, *_THINKING.values()])), re.IGNORECASE)
_MARK_OR_QUOTED = re.compile(
    rf'({_MARK.pattern})|```(?s:.*?)```|`[^`\n]*+`|(?<!\\)"(?:[^"\\\n]|\\.)*+"', re.IGNORECASE
)


@dataclass(frozen=True)
class Request:
    """A conversation to continue, system messages first. Notes in it are not sent.

    `schema` is a JSON schema for the reply's text, which not every server enforces. `seed` is the
    sampling seed, sent where the format has one. `max_tokens` replaces the model's setting.
    `deadline` is the seconds that the whole call may take, retries included.
    """

    messages: Sequence[Message]
    tools: Sequence[Tool] = ()
    schema: Json | None = None
    seed: int | None = None
    max_tokens: int | None = None
    deadline: float | None = None

    @property
    def turns(self) -> list[Message]:
        return [message for message in self.messages if message.role != "note"]

    def as_bytes(self) -> bytes:
        """Everything that can alter the reply, with the keys of schemas in their own order."""
        parts = self.turns, list(self.tools), self.schema, self.seed, self.max_tokens
        try:
            return to_json(parts)
        except ValueError:  # half of a surrogate pair
            return json.dumps(parts, default=to_jsonable_python).encode()


@dataclass(frozen=True)
class Reply:
    """The model's turn, to be appended to the conversation as it is, and what it took.

    `stop_detail` is the provider's reason for a refusal, if it gave one.
    """

    message: Message
    stop: Stop
    usage: Usage = field(default_factory=Usage)
    stop_detail: str = ""


class Completer(Protocol):
    def complete(self, request: Request) -> Reply:
        """The next turn, or an `AuditError` whose kind says whether trying again could help."""


class Model(Completer, Protocol):
    @property
    def settings(self) -> ModelSettings: ...

    @property
    def usage(self) -> Usage:
        """Everything that this object has spent. Each request is a call, even one that failed."""


def connect(settings: ModelSettings) -> Model:
    """A model with a usage total of its own. It is cheap: connections are pooled per process."""
    from pytest_geode._models.anthropic import AnthropicMessages
    from pytest_geode._models.local.steps import LocalModel
    from pytest_geode._models.openai import OpenAIChat, OpenAIResponses

    match settings.api:
        case "openai-chat":
            return OpenAIChat(settings)
        case "openai-responses":
            return OpenAIResponses(settings)
        case "anthropic":
            return AnthropicMessages(settings)
        case "local":
            return LocalModel(settings)


def split_thinking(message: Message) -> Message:
    """`message` with what stands between `<think>` and its like moved from content to reasoning.

    A chat template may have written the opening mark, and a token limit may have cut off the
    closing one. A mark in code or in double quotes is part of the answer.
    """
    text = message.content
    if not _MARK.search(text):
        return message
    said: list[str] = []
    thoughts: list[str] = []
    start = position = 0
    while found := _MARK_OR_QUOTED.search(text, position):
        mark, before, position = found[1], text[start : found.start()], found.end()
        if mark and (closing := _THINKING.get(mark.lower())):
            end = re.compile(rf"({re.escape(closing)})|\Z", re.IGNORECASE).search(text, position)
            assert end
            if not end[1] and before.rpartition("\n")[2].strip():
                break  # in the middle of a sentence, it only names the mark
            said.append(before)
            thoughts.append(text[position : end.start()])
            start = position = end.end()
        elif mark and not thoughts:
            thoughts.append(before)
            start = position
    if not thoughts:
        return message
    reasoning = "\n\n".join(filter(None, map(str.strip, [message.reasoning, *thoughts])))
    content = "".join([*said, text[start:]]).strip()
    return message.model_copy(update={"content": content, "reasoning": reasoning})
