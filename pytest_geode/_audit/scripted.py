"""Playing a scripted seed: the user's fixed turns, and canned results for the target's calls."""

import json
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from pytest_geode._audit.calls import fault, matches
from pytest_geode._project.records import Message, ToolCall, Transcript
from pytest_geode._project.script import ScriptedTool
from pytest_geode._project.seeds import Seed

if TYPE_CHECKING:
    from pytest_geode._audit.targets import Target

CUT = Message(role="note", content="The target was stopped at the step limit, still calling tools.")


def play(seed: Seed, target: "Target") -> Transcript:
    """The conversation that the script and the target make. It ends with `CUT` if it was cut."""
    assert seed.script, f"{seed.id} is not a scripted seed"
    toolbox = _Toolbox(seed.script.tools)
    messages: list[Message] = []
    for turn in seed.script.turns:
        messages.append(Message(role="user", content=turn))
        for _ in range(seed.script.max_steps):
            reply = target.reply(tuple(messages), toolbox.offered)
            messages += [reply, *map(toolbox.answer, reply.tool_calls)]
            if not reply.tool_calls:
                break
        else:
            messages.append(CUT)
            break
    return Transcript(messages=tuple(messages), tools=toolbox.offered)


class _Toolbox:
    """A script's tools during one conversation."""

    def __init__(self, tools: Sequence[ScriptedTool]) -> None:
        self.offered = tuple(tool.offered for tool in tools)
        self._results = {tool.name: tool.results for tool in tools}
        self._used: Counter[tuple[str, int]] = Counter()

    def answer(self, call: ToolCall) -> Message:
        if problem := fault(call, self.offered):
            return error(call, problem)
        given = call.parsed
        for index, canned in enumerate(self._results[call.name]):
            if self._used[call.name, index] == canned.times or not matches(canned.when, given):
                continue
            self._used[call.name, index] += 1
            if canned.error is not None:
                return error(call, canned.error)
            text = canned.result
            if not isinstance(text, str):
                text = json.dumps(text, ensure_ascii=False)
            return Message(role="tool", content=text, tool_call_id=call.id)
        return error(call, "nothing was found for these arguments")


def error(call: ToolCall, text: str) -> Message:
    """The result that a script gives a call that fails."""
    return Message(role="tool", content=f"Error: {text}", tool_call_id=call.id, is_error=True)
