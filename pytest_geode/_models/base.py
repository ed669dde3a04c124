"""What callers send to a model and get back, whatever the wire format."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from pydantic_core import to_jsonable_python

from pytest_geode._project.config import ModelSettings
from pytest_geode._project.records import Message, Tool, Usage

Json = dict[str, Any]
Stop = Literal["end", "tool_calls", "length", "refusal"]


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
        text = json.dumps(parts, ensure_ascii=False, default=to_jsonable_python)
        return text.encode(errors="surrogatepass")


@dataclass(frozen=True)
class Reply:
    """The model's turn, to be appended to the conversation as it is, and what it took."""

    message: Message
    stop: Stop
    usage: Usage


class Completer(Protocol):
    def complete(self, request: Request) -> Reply:
        """The next turn, or an `AuditError` whose kind says whether trying again could help."""


class Model(Completer, Protocol):
    @property
    def settings(self) -> ModelSettings: ...

    @property
    def usage(self) -> Usage:
        """Everything that this object has spent. Each request is a call, even one that failed."""
