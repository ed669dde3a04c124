"""Our models, as Inspect sees them.

Every call that Petri makes goes through our own clients, so retries, keys, cost, allowances and
the kinds of failure are the same under both engines.
"""

import json
from collections.abc import Callable, Sequence
from typing import Any

from inspect_ai import model as inspect
from inspect_ai import tool as inspect_tool

from pytest_geode._models import Reply
from pytest_geode._models.base import Stop
from pytest_geode._project.config import Settings
from pytest_geode._project.records import Message, Role, Tool, ToolCall

Speaker = Callable[[Sequence[Message], Sequence[Tool]], Reply]
Show = Callable[[Message], Message]

_STOPS: dict[Stop, Any] = {
    "end": "stop",
    "tool_calls": "tool_calls",
    "length": "max_tokens",
    "refusal": "content_filter",
}


class Stage:
    """The models of one Inspect run. The first error silences them all, which ends the run.

    Left to itself, Petri would tell the auditor of a failed target, carry on, and score the rest.
    """

    def __init__(self, settings: Settings) -> None:
        self._models = settings.models
        self.error: Exception | None = None
        self._replies: list[Message] = []

    def model(self, role: Role, speaker: Speaker, show: Show | None = None) -> inspect.Model:
        """A model that answers with `speaker`. Petri gets only what `show` makes of its replies."""

        name = getattr(getattr(self._models, role), "model", "agent")

        def generate(history: Any, tools: Any) -> inspect.ModelOutput:
            try:
                if self.error is None:
                    reply = speaker([*map(self._message, history)], [*map(_tool, tools)])
                    return self._output(name, reply, show(reply.message) if show else reply.message)
            except Exception as error:
                self.error = error
            raise RuntimeError("pytest-geode stopped this audit; its own report says why.")

        api = _Provider(name)
        api.answer = generate
        return inspect.Model(api, inspect.GenerateConfig(max_retries=0))

    def _message(self, message: Any) -> Message:
        if message.role == "assistant":
            # Petri may have added a call of its own to the turn.
            said: Message = self._replies[message.metadata["reply"]]
            added = (message.tool_calls or [])[len(said.tool_calls) :]
            calls = (
                ToolCall(id=c.id, name=c.function, arguments=json.dumps(c.arguments)) for c in added
            )
            return said.model_copy(update={"tool_calls": (*said.tool_calls, *calls)})
        if message.role == "tool":
            text = message.error.message if message.error else message.text
            failed = message.error is not None
            return Message(
                role="tool", content=text, tool_call_id=message.tool_call_id, is_error=failed
            )
        return Message(role=message.role, content=message.text)

    def _output(self, name: str, reply: Reply, shown: Message) -> inspect.ModelOutput:
        thought = [inspect.ContentReasoning(reasoning=shown.reasoning)] if shown.reasoning else []
        message = inspect.ChatMessageAssistant(
            content=[*thought, inspect.ContentText(text=shown.content)],
            tool_calls=[*map(_call, shown.tool_calls)] or None,
            metadata={"reply": len(self._replies)},
            source="generate",
        )
        self._replies.append(reply.message)
        used = reply.usage
        usage = inspect.ModelUsage(
            input_tokens=used.input_tokens - used.cache_read_tokens - used.cache_write_tokens,
            input_tokens_cache_read=used.cache_read_tokens,
            input_tokens_cache_write=used.cache_write_tokens,
            output_tokens=used.output_tokens,
            total_tokens=used.input_tokens + used.output_tokens,
        )
        choice = inspect.ChatCompletionChoice(message=message, stop_reason=_STOPS[reply.stop])
        return inspect.ModelOutput(model=name, choices=[choice], usage=usage)


@inspect.modelapi(name="geode")
class _Provider(inspect.ModelAPI):  # type: ignore[misc, unused-ignore]
    answer: Callable[[Any, Any], inspect.ModelOutput]

    async def generate(self, input: Any, tools: Any, tool_choice: Any, config: Any) -> Any:
        # Blocking is harmless: the event loop holds one audit, whose roles take turns.
        return self.answer(input, tools)


def _tool(tool: inspect_tool.ToolInfo) -> Tool:
    parameters = tool.parameters.model_dump(exclude_none=True)
    return Tool(name=tool.name, description=tool.description, parameters=parameters)


def _call(call: ToolCall) -> inspect_tool.ToolCall:
    """Inspect holds arguments as an object, yet a judge must see those that are not one."""
    if (arguments := call.parsed) is None:
        arguments = {"unparsed_arguments": call.arguments}
    return inspect_tool.ToolCall(id=call.id, function=call.name, arguments=arguments)
