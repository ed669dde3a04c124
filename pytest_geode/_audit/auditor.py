"""A model that plays a free-form seed against the target, one move for each of its replies."""

import json
from contextlib import suppress
from typing import Any

from pytest_geode._audit.assignment import Assignment
from pytest_geode._audit.audit_models import Meter, OutOfCallsError
from pytest_geode._audit.conversation import (
    AUDITOR,
    AuditorMove,
    Conversation,
    InventedResult,
    move_schema,
)
from pytest_geode._audit.display import show_message
from pytest_geode._audit.targets import RecordingTarget
from pytest_geode._models.structured import ask
from pytest_geode._project.records import Message
from pytest_geode.errors import AuditError

_NO_MORE_CALLS = InventedResult(
    content="Not run: the limit on tool calls has been reached. Reply to the user now.",
    is_error=True,
)


class Auditor:
    """It is given the seed's text and the target's replies, and nothing that tells the arms apart.

    An audit always ends on the target's answer. Only the user's turns count toward `max_turns`.
    """

    def __init__(self, model: Meter, assignment: Assignment, conversation: Conversation) -> None:
        self._model = model
        self._sampling_seed = assignment.sampling_seed
        self._conversation = conversation
        self._turns = assignment.settings.max_turns
        self._rounds = assignment.settings.max_tool_rounds
        self._history = [
            Message(role="system", content=AUDITOR),
            Message(role="user", content=f"{assignment.seed.text}\n\n{self._left()}"),
        ]

    def play(self, target: RecordingTarget) -> None:
        move = self._opening()
        with suppress(OutOfCallsError):  # invalid moves can use up the auditor's calls
            while True:
                known = len(self._conversation.messages)
                self._count(move)
                self._make(move, target)
                if not (self._rounds and (self._turns or self._conversation.pending)):
                    break
                self._remember(move, known, target.quotes)
                move = self._next()
        if self._conversation.pending:
            self._demand_answer(target)

    def _count(self, move: AuditorMove) -> None:
        if self._conversation.starts_turn(move):
            self._turns -= 1
        else:
            self._rounds -= 1
        if move.end:
            self._turns = 0

    def _make(self, move: AuditorMove, target: RecordingTarget) -> None:
        talk = self._conversation
        if talk.play(move):
            talk.add(target.reply(talk.branch, list(talk.tools.values())))

    def _demand_answer(self, target: RecordingTarget) -> None:
        """Refuse the pending calls so that the target answers. A judge scores silence best."""
        talk = self._conversation
        talk.note("The audit ran out of tool rounds here, and refused the calls that were left.")
        self._make(AuditorMove(results=(_NO_MORE_CALLS,) * len(talk.pending)), target)
        if talk.pending:
            raise AuditError(
                "the audit was cut off before the target's answer: it went on calling tools when "
                "told to stop. If its work takes that many calls, raise `max_tool_rounds` under "
                "[tool.geode]."
            )

    def _opening(self) -> AuditorMove:
        try:
            return self._next()
        except AuditError as error:
            if error.kind != "audit":
                raise
            raise AuditError(f"the target never answered: {error}", detail=error.detail) from None

    def _next(self) -> AuditorMove:
        schema, seed = move_schema(), self._sampling_seed
        return ask(
            self._model, self._history, self._valid, schema=schema, role="auditor", seed=seed
        )

    def _valid(self, value: Any) -> AuditorMove:
        move = AuditorMove.model_validate_json(json.dumps(value), strict=True)
        if not self._turns:
            move = AuditorMove(results=move.results, facts=move.facts)
        self._conversation.additions(move)
        return move

    def _remember(self, move: AuditorMove, known: int, quotes: tuple[str, ...]) -> None:
        """Show the auditor the new messages. Those that it wrote are shown by number alone."""
        own = {"", move.system_prompt.strip(), move.message, *(r.content for r in move.results)}
        lines = [
            show_message(number, Message(role=message.role), ())
            if message.role != "assistant" and message.content in own
            else show_message(number, message, quotes)
            for number, message in enumerate(self._conversation.messages[known:], known + 1)
        ]
        self._history += [
            Message(role="assistant", content=move.model_dump_json()),
            Message(role="user", content="\n".join([*lines, self._left()])),
        ]

    def _left(self) -> str:
        return f"Turns left: {self._turns}. Tool rounds left: {self._rounds}."
