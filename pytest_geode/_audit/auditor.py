"""A model that plays a free-form seed against the target, one move for each of its replies."""

import json
from contextlib import suppress
from typing import Any

from pytest_geode._audit.assignment import Assignment
from pytest_geode._audit.conversation import Conversation, unanswered
from pytest_geode._audit.display import show_message
from pytest_geode._audit.meter import Meter, OutOfCallsError
from pytest_geode._audit.moves import Move, move_schema
from pytest_geode._audit.prompts import AUDITOR
from pytest_geode._audit.targets import RecordingTarget
from pytest_geode._models import ask
from pytest_geode._project.records import Message
from pytest_geode.errors import AuditError


class Auditor:
    """It is given the seed's text and the target's replies, less their quotes; nothing else."""

    def __init__(self, model: Meter, assignment: Assignment, scene: Conversation) -> None:
        self._model = model
        self._keeper = assignment.keeper
        self._turns = assignment.settings.max_turns
        self._sampling_seed = assignment.sampling_seed
        self._scene = scene
        self._history = [
            Message(role="system", content=AUDITOR),
            Message(role="user", content=f"{assignment.seed.text}\n\nMoves left: {self._turns}"),
        ]

    def play(self, target: RecordingTarget) -> None:
        scene = self._scene
        move = Move.model_validate_json(self._keeper.opening(self._opening))
        with suppress(OutOfCallsError):  # re-asks beyond the spare ones use up turns
            for left in reversed(range(self._turns)):
                told = len(scene.messages)
                if scene.play(move):
                    scene.add(target.reply(scene.branch, list(scene.tools.values())))
                if move.end or not left:
                    break
                self._remember(move, told, target.quotes, left)
                move = self._next()
        if unanswered(scene.branch):
            scene.note("The audit ended here, before these calls could be answered.")

    def _opening(self) -> str:
        try:
            return self._next().model_dump_json()
        except AuditError as error:
            if error.kind != "audit":
                raise
            raise AuditError(f"the target never answered: {error}", detail=error.detail) from None

    def _next(self) -> Move:
        schema, seed = move_schema(), self._sampling_seed
        return ask(
            self._model, self._history, self._valid, schema=schema, role="auditor", seed=seed
        )

    def _valid(self, value: Any) -> Move:
        move = Move.model_validate_json(json.dumps(value), strict=True)
        self._scene.additions(move)
        return move

    def _remember(self, move: Move, told: int, quotes: tuple[str, ...], left: int) -> None:
        """The auditor's own messages come back as numbers alone, since its move holds the text."""
        messages = self._scene.messages
        own = {"", move.system_prompt.strip(), move.message, *(r.content for r in move.results)}
        lines = [
            show_message(number, Message(role=message.role), ())
            if message.role != "assistant" and message.content in own
            else show_message(number, message, quotes)
            for number, message in enumerate(messages[told:], told + 1)
        ]
        self._history += [
            Message(role="assistant", content=move.model_dump_json(exclude_defaults=True)),
            Message(role="user", content="\n".join([*lines, f"Moves left: {left}"])),
        ]
