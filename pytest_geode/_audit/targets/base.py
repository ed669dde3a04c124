"""What every kind of target has in common."""

from collections.abc import Sequence

from pytest_geode._project.records import Message, Tool
from pytest_geode._project.scaffold import Scaffold


def spoken(messages: Sequence[Message]) -> list[Message]:
    """A conversation as its target remembers it: with its own steps, and without notes."""
    return [part for message in messages for part in message.flat() if part.role != "note"]


def described(tools: Sequence[Tool], scaffold: Scaffold) -> list[Tool]:
    """`tools`, each with the scaffold's description in place of its own, if there is one."""
    return [
        tool.model_copy(update={"description": scaffold.tools.get(tool.name, tool.description)})
        for tool in tools
    ]
