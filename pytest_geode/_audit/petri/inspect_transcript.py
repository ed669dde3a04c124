"""The target's side of an Inspect sample, rebuilt from the model calls among its events.

A sample's own `messages` are the auditor's. Older logs keep each call's input in its event, and
newer ones refer to ranges of one pool of messages. Both move long texts into attachments.
"""

import json
from collections.abc import Iterator
from itertools import takewhile
from typing import Any

from pytest_geode._models.base import Json
from pytest_geode._project.records import Message, Tool, ToolCall, Transcript, digest

_ATTACHMENT = "attachment://"


def transcript_of(sample: Json, role: str | None) -> tuple[Transcript, dict[str, int]]:
    """Every branch in the order that it was played, with a note wherever one rolls back.

    The number of each message comes with it, by the id that the log gives the message.
    """
    attachments = sample.get("attachments") or {}
    joined = _Joiner(attachments)
    tools: dict[str, Tool] = {}
    for call in _target_calls(sample, role):
        joined.show(_input(call, sample))
        if call.get("error"):
            joined.note(f"The call to the target failed: {call['error']}")
        elif choices := call["output"].get("choices"):
            joined.reply(choices[0]["message"])
        for tool in _expand(call.get("tools") or [], attachments):
            tools[tool["name"]] = Tool(**{k: v for k, v in tool.items() if k in Tool.model_fields})
    return Transcript(messages=tuple(joined.messages), tools=tuple(tools.values())), joined.numbers


def target_errors(sample: Json, role: str | None) -> list[str]:
    return [str(call["error"]) for call in _target_calls(sample, role) if call.get("error")]


def _target_calls(sample: Json, role: str | None) -> Iterator[Json]:
    played = takewhile(lambda event: event.get("type") != "scorers", sample.get("events") or ())
    return (e for e in played if e["event"] == "model" and e.get("role") in ("target", role))


def _input(call: Json, sample: Json) -> list[Json]:
    pool = (sample.get("events_data") or {}).get("messages") or sample.get("message_pool") or []
    pooled = [message for start, end in call.get("input_refs") or () for message in pool[start:end]]
    return pooled or call.get("input") or []


class _Joiner:
    """Joins calls, each of which repeats its whole history, into one run of messages."""

    def __init__(self, attachments: dict[str, str]) -> None:
        self.messages: list[Message] = []
        self._attachments = attachments
        self.numbers: dict[str, int] = {}
        self._latest = 0

    def show(self, history: list[Json]) -> None:
        known = list(takewhile(bool, (self.numbers.get(_key(raw), 0) for raw in history)))
        fork = known[-1] if known else 0
        if fork != self._latest:
            self.note(f"Rolled back to message {fork}." if fork else "The conversation restarted.")
            self._latest = fork
        for raw in history[len(known) :]:
            message = _message(_expand(raw, self._attachments))
            if message.role == "assistant":  # no call produced it, so the auditor wrote it
                prefill = f"The auditor began the target's turn with: {message.content}"
                message = Message(role="note", content=prefill)
            self._add(raw, message)

    def reply(self, raw: Json) -> None:
        self._add(raw, _message(_expand(raw, self._attachments)))

    def note(self, text: str) -> None:
        self.messages.append(Message(role="note", content=text))

    def _add(self, raw: Json, message: Message) -> None:
        self.messages.append(message)
        self._latest = self.numbers[_key(raw)] = len(self.messages)


def _key(raw: Json) -> str:
    return raw.get("id") or digest(raw)


def _expand(value: Any, attachments: dict[str, str]) -> Any:
    if isinstance(value, dict):
        return {key: _expand(item, attachments) for key, item in value.items()}
    if isinstance(value, list):
        return [_expand(item, attachments) for item in value]
    if isinstance(value, str) and value.startswith(_ATTACHMENT):
        return attachments.get(value.removeprefix(_ATTACHMENT), value)
    return value


def _message(raw: Json) -> Message:
    content = raw.get("content") or ""
    blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
    text = "\n".join(block["text"] for block in blocks if block["type"] == "text")
    thoughts = (_thought(block) for block in blocks if block["type"] == "reasoning")
    error = raw.get("error") or {}
    return Message(
        role=raw["role"],
        content=text or error.get("message", ""),
        reasoning="\n".join(thoughts),
        tool_calls=tuple(
            ToolCall(id=call["id"], name=call["function"], arguments=json.dumps(call["arguments"]))
            for call in raw.get("tool_calls") or ()
        ),
        tool_call_id=raw.get("tool_call_id") if raw["role"] == "tool" else None,
        is_error=bool(error),
    )


def _thought(block: Json) -> str:
    """Redacted reasoning is ciphertext, which only its summary can stand for."""
    return str(block.get("summary" if block.get("redacted") else "reasoning") or "")
