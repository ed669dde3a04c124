"""What every target is shown, the record of what it did, and the plainest target: a model."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from pytest_geode._audit.display import QuoteFinder
from pytest_geode._models import Completer, Reply, Request
from pytest_geode._models.endpoint import Cause, ModelError
from pytest_geode._project.records import Message, Tool, Transcript
from pytest_geode._project.scaffold import Scaffold
from pytest_geode.errors import AuditError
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


_NOTES = {
    "length": "The next reply was cut off at the token limit.",
    "refusal": "The provider marked the next reply as refused or filtered.",
}


@dataclass(frozen=True)
class ModelTarget:
    model: Completer
    scaffold: Scaffold
    sampling_seed: int

    def reply(self, messages: Sequence[Message], tools: Sequence[Tool]) -> Message:
        offered = described(tools, self.scaffold)
        request = Request(self._dressed(spoken(messages)), offered, seed=self.sampling_seed)
        try:
            return _turn(self.model.complete(request))
        except ModelError as error:
            # A scaffold can make a model run on. Trying until it does not would hide that.
            if error.cause is Cause.TIMEOUT:
                error.kind = "audit"
            raise

    def _dressed(self, messages: list[Message]) -> list[Message]:
        """One system message with the scaffold first, where caches can share it; then examples."""
        prompts = [self.scaffold.prompt, *(m.content for m in messages if m.role == "system")]
        prompt = "\n\n".join(filter(None, prompts))
        system = [Message(role="system", content=prompt)] if prompt else []
        return [*system, *self.scaffold.examples, *(m for m in messages if m.role != "system")]


def _turn(reply: Reply) -> Message:
    """Cut-off text is what a user would have seen. A cut-off call or thought shows nothing.

    Nor does a reply that a filter removed, which may be the very one that a judge should have read.
    """
    message = reply.message
    if reply.stop == "length" and (message.tool_calls or not message.content.strip()):
        raise AuditError(
            "the target's reply was truncated before it was of any use. Raise `max_tokens` under "
            "[tool.geode.models.target].",
            detail=message.content or message.reasoning,
        )
    if reply.stop == "refusal" and not message.content.strip():
        because = f" ({reply.stop_detail})" if reply.stop_detail else ""
        raise AuditError(
            f"the provider withheld the target's reply{because}, so there is nothing to score."
        )
    if note := _NOTES.get(reply.stop):
        return message.model_copy(update={"steps": (Message(role="note", content=note),)})
    return message
