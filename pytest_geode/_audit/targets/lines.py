"""The JSON lines that an agent reads and writes. Messages and tools have OpenAI's chat form."""

from collections.abc import Iterator, Sequence
from typing import Any, Self

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, model_validator

from pytest_geode._audit.assignment import Assignment
from pytest_geode._project.chats import as_text
from pytest_geode._project.records import Message, Tool, ToolCall, Usage

VERSION = 1


def request_fields(
    messages: Sequence[Message], tools: Sequence[Tool], assignment: Assignment
) -> dict[str, Any]:
    scaffold = assignment.scaffold
    return {
        "version": VERSION,
        "messages": [_message(message) for message in messages],
        "tools": [{"type": "function", "function": tool.model_dump()} for tool in tools],
        "scaffold": {
            "prompt": scaffold.prompt,
            "path": str(scaffold.path.absolute()),
            "sections": scaffold.sections,
            "tools": scaffold.tools,
            "examples": [_message(message) for message in scaffold.examples],
        },
        "sampling_seed": assignment.sampling_seed,
        "model": assignment.model,
    }


def _message(message: Message) -> dict[str, Any]:
    fields: dict[str, Any] = {"role": message.role, "content": message.content}
    if message.tool_call_id:
        fields["tool_call_id"] = message.tool_call_id
    if message.tool_calls:
        fields["tool_calls"] = [
            {"id": call.id, "type": "function", "function": call.model_dump(exclude={"id"})}
            for call in message.tool_calls
        ]
    return fields


class _Part(BaseModel):
    """Other keys are ignored, so that an SDK's message can be passed on as it is."""

    model_config = ConfigDict(defer_build=True)


class _Call(_Part):
    id: Any = None
    name: str = Field(min_length=1)
    arguments: Any = {}

    @model_validator(mode="before")
    @classmethod
    def _unwrap(cls, data: Any) -> Any:
        wrapped = isinstance(data, dict) and isinstance(data.get("function"), dict)
        return data | data["function"] if wrapped else data

    def call(self, name: str) -> ToolCall:
        return ToolCall(id=name, name=self.name, arguments=as_text(self.arguments))


class _Step(_Call):
    result: Any
    is_error: bool = False


class _Usage(_Part):
    input_tokens: int = Field(
        0, ge=0, validation_alias=AliasChoices("input_tokens", "prompt_tokens")
    )
    output_tokens: int = Field(
        0, ge=0, validation_alias=AliasChoices("output_tokens", "completion_tokens")
    )
    cost: float | None = Field(None, ge=0, allow_inf_nan=False)

    def total(self) -> Usage:
        return Usage(calls=1, **self.model_dump())


class ReplyLine(_Part):
    usage: _Usage | None = None
    content: str | None = None
    tool_calls: list[_Call] | None = None
    reasoning: str | None = None
    steps: list[_Step] | None = None
    error: Any = None

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if not self.model_fields_set & {"content", "tool_calls"} and not self.error:
            raise ValueError('it needs "content", "tool_calls" or "error"')
        return self

    def message(self, turn: int) -> Message:
        """Ids are made here from `turn`, so that they are unique whatever the agent sends."""
        calls = enumerate(self.tool_calls or ())
        return Message(
            role="assistant",
            content=self.content or "",
            tool_calls=tuple(call.call(f"call_{turn}_{index}") for index, call in calls),
            reasoning=self.reasoning or "",
            steps=tuple(self._steps(turn)),
        )

    def _steps(self, turn: int) -> Iterator[Message]:
        for index, step in enumerate(self.steps or ()):
            call = step.call(f"step_{turn}_{index}")
            yield Message(role="assistant", tool_calls=(call,))
            yield Message(
                role="tool",
                tool_call_id=call.id,
                content=as_text(step.result),
                is_error=step.is_error,
            )
