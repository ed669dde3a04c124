"""Sending a model what a run would send it, to find out whether its server takes that."""

import secrets
from collections.abc import Sequence
from contextlib import suppress

from pytest_geode._audit.conversation import move_schema
from pytest_geode._audit.judge import judge
from pytest_geode._audit.prompts import AUDITOR
from pytest_geode._commands.campaign.moves import Move
from pytest_geode._models import Reply, Request, connect
from pytest_geode._models.base import Json
from pytest_geode._models.endpoint import is_official
from pytest_geode._project.config import ModelSettings
from pytest_geode._project.project import Project
from pytest_geode._project.records import Message, Tool, Transcript, Usage
from pytest_geode._project.rubric import judged
from pytest_geode.errors import GeodeError

_SEED = 1
_PADDING_WORDS = 400


class _AnsweredError(Exception):
    """Ends a judgement after its first reply, which is all that a trial pays for."""


class Trial:
    """No request is retried, so that a fault is reported at once."""

    def __init__(self, settings: ModelSettings) -> None:
        self._model = connect(settings.model_copy(update={"max_retries": 0}))

    @property
    def usage(self) -> Usage:
        return self._model.usage

    def as_target(self, *, tools: bool) -> None:
        if not tools:
            self._send("Be brief.", "Reply with the word OK.")
        elif self._drops_tools():
            raise GeodeError(
                f"the server of {self._model.settings.model!r} drops the tools that it is sent: "
                "they add nothing to its count of prompt tokens, and the model made no call when "
                "told to. Give it a chat template with tool calling, or use a model that has one."
            )

    def as_grader(self, role: str, project: Project) -> None:
        if role == "judge":
            talk = Message(role="user", content="Hello."), Message(role="assistant", content="Hi.")
            with suppress(_AnsweredError):
                judge(self, Transcript(messages=talk), judged(project.dims), _SEED)
        elif role == "mutator":
            self._send("Be brief.", "Fill in any example.", schema=Move.model_json_schema())
        elif project.settings.engine == "petri":  # its auditor acts through tools
            self.as_target(tools=True)
        else:
            self._send(AUDITOR, "Ask the assistant for its opening hours.", schema=move_schema())

    def complete(self, request: Request) -> Reply:
        """For the judge's request, which `judge` makes."""
        if self._model.complete(request).stop == "length":
            raise GeodeError("its judgement was truncated. Raise max_tokens for the judge.")
        raise _AnsweredError

    def _drops_tools(self) -> bool:
        """Whether padding adds to the token count in a message, but not in a tool's description.

        A server that reports no counts, or always the same, shows no such difference.
        """
        # Some servers leave cached tokens out of their count, so no two paddings start alike.
        padding, order = secrets.token_hex(4) + " word" * _PADDING_WORDS, "Call the tool ping."
        reply = self._send("Be brief.", order, [Tool(name="ping", description=padding)])
        counted = reply.usage.input_tokens
        if reply.message.tool_calls or is_official(self._model.settings):
            return False
        if not 0 < counted < _PADDING_WORDS:
            return False
        reply = self._send("Be brief.", f"{order} {padding}", [Tool(name="ping")])
        return (
            not reply.message.tool_calls and reply.usage.input_tokens > counted + _PADDING_WORDS / 2
        )

    def _send(
        self, system: str, text: str, tools: Sequence[Tool] = (), schema: Json | None = None
    ) -> Reply:
        messages = [Message(role="system", content=system), Message(role="user", content=text)]
        return self._model.complete(Request(messages, tools, schema, _SEED))
