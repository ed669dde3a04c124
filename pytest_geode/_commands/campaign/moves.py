"""The changes that a mutator may make. None of them reaches outside the scaffold or writes code."""

import re
from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Literal

from pydantic import BaseModel

from pytest_geode._commands.campaign.proposal_checks import PARSERS
from pytest_geode._commands.campaign.sections import (
    files_in,
    sections_of,
    with_files,
    with_sections,
)
from pytest_geode._project.diffs import rebase
from pytest_geode._project.scaffold import TEXT_SUFFIXES, YAML_SUFFIXES
from pytest_geode._project.snapshot import Snapshot
from pytest_geode.errors import GeodeError

DATA_SUFFIXES = (*TEXT_SUFFIXES, *PARSERS)
MAX_POLICY_BYTES = 20_000
_FILE_NAME = re.compile(r"(?!readme$)\w[\w-]{0,63}", re.IGNORECASE)

Kind = Literal[
    "rewrite_section",
    "add_section",
    "delete_section",
    "reorder_sections",
    "describe_tool",
    "add_example",
    "drop_example",
    "edit_policy",
    "combine",
]
Change = tuple[Snapshot, Snapshot]
"""A scaffold before a proposal and after it."""


class Move(BaseModel):
    """One change to the scaffold. Fields that the move does not use are left empty."""

    summary: str
    move: Kind
    name: str
    names: list[str]
    text: str


class Editor:
    """What can be edited in `champion`. `near_misses` are earlier changes, by proposal."""

    def __init__(self, champion: Snapshot, near_misses: Mapping[str, Change]) -> None:
        self.champion, self.near_misses = champion, near_misses
        self.sections = sections_of(champion)
        self.tools = files_in(champion, "tools", TEXT_SUFFIXES)
        self.examples = files_in(champion, "examples", YAML_SUFFIXES)
        taken = {*files_in(champion, "", TEXT_SUFFIXES).values(), *self.tools.values()}
        self.policies = {
            name: name
            for name, data in champion.files.items()
            if not (champion.is_file or name in taken or name in self.examples.values())
            and _is_policy(name, data)
            and name not in champion.executable
        }

    @property
    def kinds(self) -> list[Kind]:
        """The moves that this scaffold allows."""
        several, folder = len(self.sections) > 1, not self.champion.is_file
        possible: dict[Kind, object] = {
            "rewrite_section": self.sections,
            "add_section": True,
            "delete_section": several,
            "reorder_sections": several,
            "describe_tool": folder,
            "add_example": folder,
            "drop_example": self.examples,
            "edit_policy": self.policies,
            "combine": len(self.near_misses) > 1,
        }
        return [kind for kind, allowed in possible.items() if allowed]

    def apply(self, move: Move) -> Snapshot:
        """The champion after `move`, or a GeodeError that says why it cannot be made."""
        if move.move not in self.kinds:
            raise GeodeError(f"{move.move} is not among this scaffold's moves")
        changed = getattr(self, f"_{move.move}")(move)
        return rebase(self.champion, changed, self.champion)

    def _rewrite_section(self, move: Move) -> Snapshot:
        name = _known(move.name, self.sections, "section")
        return with_sections(self.champion, self.sections | {name: _text(move)}, ordered=False)

    def _add_section(self, move: Move) -> Snapshot:
        sections = self.sections | {_new(move.name, self.sections): _text(move)}
        sections = _in_order(sections, move.names) if move.names else sections
        return with_sections(self.champion, sections, ordered=bool(move.names))

    def _delete_section(self, move: Move) -> Snapshot:
        gone = _known(move.name, self.sections, "section")
        sections = {name: text for name, text in self.sections.items() if name != gone}
        return with_sections(self.champion, sections, ordered=False)

    def _reorder_sections(self, move: Move) -> Snapshot:
        return with_sections(self.champion, _in_order(self.sections, move.names), ordered=True)

    def _describe_tool(self, move: Move) -> Snapshot:
        file = self.tools.get(move.name) or f"tools/{_new(move.name, self.tools)}.md"
        return with_files(self.champion, {file: _text(move)})

    def _add_example(self, move: Move) -> Snapshot:
        file = f"examples/{_new(move.name, self.examples)}.yaml"
        return with_files(self.champion, {file: _text(move)})

    def _drop_example(self, move: Move) -> Snapshot:
        file = self.examples[_known(move.name, self.examples, "example")]
        return with_files(self.champion, {file: None})

    def _edit_policy(self, move: Move) -> Snapshot:
        file = _known(move.name, self.policies, "policy file")
        return with_files(self.champion, {file: _text(move)})

    def _combine(self, move: Move) -> Snapshot:
        if len(set(move.names)) != 2:
            raise GeodeError("combine takes the names of two near misses")
        combined = self.champion
        for name in move.names:
            combined = rebase(
                *self.near_misses[_known(name, self.near_misses, "near miss")], combined
            )
        return combined


def _is_policy(name: str, data: bytes) -> bool:
    file = PurePosixPath(name.lower())
    return file.suffix in DATA_SUFFIXES and file.stem != "readme" and len(data) <= MAX_POLICY_BYTES


def _text(move: Move) -> str:
    if not move.text.strip():
        raise GeodeError("its text is empty")
    if "\0" in move.text:
        raise GeodeError("its text holds a NUL character")
    return move.text.strip()


def _known(name: str, known: Mapping[str, object], what: str) -> str:
    if name not in known:
        raise GeodeError(f"there is no {what} {name[:80]!r}; there are {', '.join(known)}")
    return name


def _new(name: str, taken: Mapping[str, object]) -> str:
    if not _FILE_NAME.fullmatch(name):
        raise GeodeError(f"{name[:80]!r} is no name: use letters, digits, - and _")
    if name.casefold() in map(str.casefold, taken):
        raise GeodeError(f"the name {name!r} is taken")
    return name


def _in_order(sections: dict[str, str], order: list[str]) -> dict[str, str]:
    if sorted(order) != sorted(sections):
        raise GeodeError(f"`names` must list each of these once: {', '.join(sections)}")
    return {name: sections[name] for name in order}
