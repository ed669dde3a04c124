"""A scaffold: the prompt sections, tool descriptions, example turns and files under test."""

from pathlib import Path

from pytest_geode.records import Message, Record


class Scaffold(Record):
    """A snapshot of a scaffold's files, and what they mean.

    `path` is a file or folder that holds exactly this snapshot, for an agent that reads its own.
    """

    path: Path
    digest: str
    sections: dict[str, str]
    tools: dict[str, str] = {}
    examples: tuple[Message, ...] = ()

    @property
    def prompt(self) -> str:
        """The sections in order, as one system prompt."""
        return "\n\n".join(text for text in self.sections.values() if text)
