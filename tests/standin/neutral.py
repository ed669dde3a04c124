"""A request as the callback sees it, and what the callback may answer, in no wire format."""

import json
from dataclasses import dataclass, field

from pytest_geode._project.records import Message, Tool


@dataclass(frozen=True)
class Seen:
    api: str
    model: str
    messages: list[Message]
    tools: list[Tool]
    schema: dict | None
    seed: int | None
    body: dict = field(repr=False)
    headers: dict = field(repr=False)
    size: int

    @property
    def system(self):
        return "\n\n".join(message.content for message in self.messages if message.role == "system")

    @property
    def last(self):
        return self.messages[-1]

    @property
    def turn(self):
        """How many assistant turns the conversation holds."""
        return sum(message.role == "assistant" for message in self.messages)

    @property
    def text(self):
        """The whole body, to search for what must or must not have been sent."""
        return json.dumps(self.body, ensure_ascii=False)


@dataclass(frozen=True)
class Tokens:
    """Input includes what was read from or written to the cache; output includes reasoning."""

    input: int
    output: int
    read: int = 0
    written: int = 0
    reasoning: int = 0


@dataclass(frozen=True)
class Say:
    """`calls` holds (name, arguments) pairs. `stop` is "length", "refusal" or None.

    Without `tokens`, one is counted for every four bytes. `call_id` is given to every call.
    """

    text: str = ""
    calls: tuple = ()
    stop: str | None = None
    reasoning: str = ""
    tokens: Tokens | None = None
    call_id: str | None = None

    def id(self, default):
        return default if self.call_id is None else self.call_id


def call(name, /, **arguments):
    return Say(calls=((name, arguments),))


@dataclass(frozen=True)
class Fail:
    """An HTTP error in the format's own envelope. By default it invites a retry at once."""

    status: int
    message: str = "the stand-in failed as told"
    code: str | None = None
    headers: dict = field(default_factory=lambda: {"retry-after-ms": "1"})


@dataclass(frozen=True)
class Raw:
    """A body that is sent unchecked: bytes, or a value to be written as JSON."""

    body: object
    status: int = 200
    headers: dict = field(default_factory=dict)


@dataclass(frozen=True)
class Hang:
    """No answer until the stand-in closes."""


@dataclass(frozen=True)
class Cut:
    """Status 200 and the start of a body, then a closed connection."""


@dataclass(frozen=True)
class Endless:
    """A body that never ends: `size` bytes every `pause` seconds."""

    size: int = 65536
    pause: float = 0.0


class Violation(Exception):
    """A request that the real provider would reject."""


def require(condition, rule):
    if not condition:
        raise Violation(rule)


def text_of(content):
    """The text of a string or of a list of blocks."""
    if isinstance(content, list):
        return "".join(part.get("text") or part.get("refusal") or "" for part in content)
    return content or ""


def arguments_text(arguments):
    return arguments if isinstance(arguments, str) else json.dumps(arguments)
