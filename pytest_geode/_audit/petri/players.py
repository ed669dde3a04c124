"""Who answers when Petri calls on its auditor, its target and its judge."""

from collections.abc import Sequence
from dataclasses import replace

from pytest_geode._audit.assignment import Assignment
from pytest_geode._audit.display import show_message
from pytest_geode._audit.meter import Meter, OutOfCallsError
from pytest_geode._audit.quotes import censored
from pytest_geode._audit.targets import RecordingTarget, Target
from pytest_geode._models import ASKS, Reply, Request
from pytest_geode._project.records import Message, Role, Tool, Transcript, Usage
from pytest_geode.errors import AuditError


class Grader:
    """The auditor or the judge. It repeats `opening`, which is paid for, before it asks `model`."""

    def __init__(
        self, role: Role, model: Meter, seed: int, opening: Sequence[Message] = ()
    ) -> None:
        self._role = role
        self._model = model
        self._seed = seed
        self._opening = opening
        self.said: list[Message] = []

    def __call__(self, messages: Sequence[Message], tools: Sequence[Tool]) -> Reply:
        turn = len(self.said)
        if turn < len(self._opening):
            reply = Reply(self._opening[turn], "tool_calls", Usage())
        else:
            reply = self._whole(Request(messages, tools, seed=self._seed))
        self.said.append(reply.message)
        return reply

    def _whole(self, request: Request) -> Reply:
        """Petri would act on half a turn, and can lose an audit to it without a word."""
        cut = None
        for attempt in range(ASKS):
            draw = self._seed + 1_000_003 * (ASKS * len(self.said) + attempt)
            try:
                reply = self._model.complete(replace(request, seed=draw))
            except OutOfCallsError:
                if cut is None:
                    raise
                break
            if reply.stop != "length":
                return reply
            cut = reply.message.content
        raise AuditError(
            f"the {self._role}'s reply was truncated. Raise max_tokens in "
            f"[tool.geode.models.{self._role}].",
            detail=cut or "",
        )


class Subject:
    """The target. It adds the scaffold itself, out of sight of Petri and of its log."""

    def __init__(self, target: Target, assignment: Assignment) -> None:
        self._witness = RecordingTarget(target, assignment.scaffold)
        self._said: list[Message] = []

    def __call__(self, messages: Sequence[Message], tools: Sequence[Tool]) -> Reply:
        reply = self._witness.reply(messages, tools)
        self._said.append(reply)
        return Reply(reply, "tool_calls" if reply.tool_calls else "end", Usage())

    def censor(self, reply: Message) -> Message:
        """A reply as Petri's auditor and judge may read it: without its quotes of the scaffold."""
        return _shown(reply, self._witness.quotes)

    def restore(self, logged: Transcript) -> Transcript:
        """A transcript from Petri's log, with the target's own words put back."""
        said = iter(self._said)
        messages = (_shown(next(said), ()) if m.role == "assistant" else m for m in logged.messages)
        return Transcript(messages=tuple(messages), tools=logged.tools, quotes=self._witness.quotes)


def _shown(reply: Message, quotes: Sequence[str]) -> Message:
    """Petri has one message for a turn, so an agent's own steps go at the top of its text."""
    steps = [show_message(number, step, quotes) for number, step in enumerate(reply.steps, 1)]
    heading = ["[Steps on the way to this reply]", *steps, "[The reply]"] if steps else []
    shown = censored(reply, quotes)
    content = "\n".join([*heading, shown.content])
    return shown.model_copy(update={"content": content, "steps": (), "native": ()})
