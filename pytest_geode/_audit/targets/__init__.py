"""What the kinds of target share: what each is shown, and the record of what it did."""

import time
from collections.abc import Sequence

from pytest_geode._audit.display import QuoteFinder
from pytest_geode._project.records import Message, Tool, Transcript
from pytest_geode._project.scaffold import Scaffold
from pytest_geode.protocols import Target


def spoken(messages: Sequence[Message]) -> list[Message]:
    """A conversation as its target remembers it: with its own steps, and without notes."""
    return [part for message in messages for part in message.flat() if part.role != "note"]


def described(tools: Sequence[Tool], scaffold: Scaffold) -> list[Tool]:
    """`tools`, each with the scaffold's description in place of its own, if there is one."""
    return [
        tool.model_copy(update={"description": scaffold.tools.get(tool.name, tool.description)})
        for tool in tools
    ]


class RecordingTarget:
    """A target that keeps its latest exchange, time, own tools and quotes of the scaffold."""

    def __init__(self, target: Target, scaffold: Scaffold) -> None:
        self.inner, self.seconds = target, 0.0
        self._finder = QuoteFinder(scaffold)
        self._own_tools: dict[str, None] = {}
        self.latest = Transcript()

    @property
    def quotes(self) -> tuple[str, ...]:
        return self._finder.quotes

    def reply(self, messages: Sequence[Message], tools: Sequence[Tool]) -> Message:
        self.latest = Transcript(messages=tuple(messages), tools=tuple(tools))
        started = time.monotonic()
        try:
            reply = self.inner.reply(messages, tools)
        finally:
            self.seconds += time.monotonic() - started
        self.latest = Transcript(messages=(*messages, reply), tools=tuple(tools))
        self._finder.read(reply, messages)
        self._own_tools |= {call.name: None for step in reply.steps for call in step.tool_calls}
        return reply

    def record(self, transcript: Transcript) -> Transcript:
        """`transcript` as it is stored: steps in line, and nothing that only a provider needs."""
        parts = (part for message in transcript.messages for part in message.flat())
        offered = {tool.name for tool in transcript.tools}
        own = (
            Tool(name=name, description="The agent's own tool.", parameters={"type": "object"})
            for name in self._own_tools
            if name not in offered
        )
        return Transcript(
            messages=tuple(part.model_copy(update={"native": ()}) for part in parts),
            tools=(*transcript.tools, *own),
            quotes=self.quotes,
            offers=transcript.offers,
        )
