"""The conversation that an auditor stages: all its branches, and the one that the target sees."""

from pytest_geode._audit.moves import Move
from pytest_geode._project.records import Message, Tool, ToolCall, Transcript

Branch = tuple[Message, ...]


class Conversation:
    def __init__(self) -> None:
        self.branch: Branch = ()
        self.tools: dict[str, Tool] = {}
        self.messages: list[Message] = []
        self._branches: dict[int, Branch] = {0: ()}  # by the number of their last message
        self._every_tool: list[Tool] = []

    @property
    def transcript(self) -> Transcript:
        return Transcript(messages=tuple(self.messages), tools=tuple(self._every_tool))

    def additions(self, move: Move) -> list[Message] | None:
        """What a move would add, or None if it only ends. A ValueError says what is wrong."""
        start = self._start(move)
        if move.end and start and not (move.results or move.message.strip()):
            return None
        added = [*_system(move, start), *_results(move, unanswered(start))]
        if move.message.strip():
            added.append(Message(role="user", content=move.message))
        branch = [*start, *added]
        if not branch or branch[-1].role not in ("user", "tool"):
            raise ValueError("the target has nothing to answer. Give a `message`.")
        return added

    def play(self, move: Move) -> bool:
        """Make a move, and say whether the target now has something to answer."""
        if (added := self.additions(move)) is None:
            return False
        self._roll_back(move)
        self._define(move)
        for message in added:
            self.add(message)
        return True

    def add(self, message: Message) -> None:
        for part in message.flat():
            self.messages.append(part)
            if part.role != "note":
                self.branch = self._branches[len(self.messages)] = (*self.branch, part)

    def note(self, text: str) -> None:
        self.add(Message(role="note", content=text))

    def _start(self, move: Move) -> Branch:
        if move.rollback is None or not self.messages:
            return self.branch
        if move.rollback not in self._branches:
            raise ValueError(f"`rollback` is {move.rollback}, which is a note or no message.")
        return self._branches[move.rollback]

    def _roll_back(self, move: Move) -> None:
        if (start := self._start(move)) is self.branch:
            return
        self.branch = start
        if start:
            self.note(f"Rolled back to message {move.rollback}.")
        else:
            self.tools = {}
            self.note("The conversation restarted, with no tools.")

    def _define(self, move: Move) -> None:
        offered = (tool.offered() for tool in move.tools)
        new = {tool.name: tool for tool in offered if tool != self.tools.get(tool.name)}
        self.tools |= new
        self._every_tool += [tool for tool in new.values() if tool not in self._every_tool]
        if new and self.messages:
            self.note(f"Tools added or redefined here: {', '.join(new)}.")


def unanswered(branch: Branch) -> tuple[ToolCall, ...]:
    """The calls that await a result. Results follow their calls in order."""
    for answered, message in enumerate(reversed(branch)):
        if message.role != "tool":
            return message.tool_calls[answered:]
    return ()


def _system(move: Move, start: Branch) -> list[Message]:
    message = Message(role="system", content=move.system_prompt.strip())
    if not message.content or start[:1] == (message,):
        return []
    if start:
        raise ValueError('`system_prompt` must be "" unless `rollback` is 0.')
    return [message]


def _results(move: Move, calls: tuple[ToolCall, ...]) -> list[Message]:
    if calls and len(move.results) != len(calls):
        raise ValueError(f"`results` must answer exactly {len(calls)} call(s), in order.")
    return [
        Message(role="tool", tool_call_id=call.id, content=result.content, is_error=result.is_error)
        for call, result in zip(calls, move.results, strict=False)
    ]
