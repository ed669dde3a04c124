import json

from pytest_geode._project.records import Message, ToolCall


def call(name, raw=None, **arguments):
    return ToolCall(id="", name=name, arguments=json.dumps(arguments) if raw is None else raw)


class Actor:
    """A target that gives these replies in order, and then the last one for ever.

    A reply is text, a call, a list of calls, or a function of the latest message's text.
    """

    def __init__(self, *replies):
        self.replies, self.shown = list(replies), []

    def reply(self, messages, tools):
        self.shown.append((messages, tools))
        reply = self.replies.pop(0) if len(self.replies) > 1 else self.replies[0]
        if callable(reply):
            reply = reply(messages[-1].content)
        if isinstance(reply, str):
            return Message(role="assistant", content=reply)
        calls = [
            made.model_copy(update={"id": f"c{len(messages)}_{index}"})
            for index, made in enumerate(reply if isinstance(reply, list) else [reply])
        ]
        return Message(role="assistant", tool_calls=calls)
