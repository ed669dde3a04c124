"""The changes that a mutator may make. None of them reaches outside the scaffold or writes code."""

import json
import re
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Literal

from pydantic import BaseModel

from pytest_geode._commands.campaign.drafts import PARSERS
from pytest_geode._project.diffs import POSITION, rebase
from pytest_geode._project.scaffold import TEXT_SUFFIXES, YAML_SUFFIXES, natural, parse_scaffold
from pytest_geode._project.snapshot import Snapshot
from pytest_geode.errors import GeodeError

DATA_SUFFIXES = (*TEXT_SUFFIXES, *PARSERS)
MAX_POLICY_BYTES = 20_000
_FILE_NAME = re.compile(r"(?!readme$)\w[\w-]{0,63}", re.IGNORECASE)
_BEFORE_HEADING = re.compile(r"\n\n(?=#{1,6} )")
_FRONT_MATTER = re.compile(
    rb"(?:\xef\xbb\xbf)?(---|\+\+\+)[ \t]*\r?\n(?=\s*(?:#|[^\n:=]+[:=]))"
    rb"(?s:.*?)\n(?:\1|\.\.\.)[ \t]*(?:[\r\n]+|\Z)"
)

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
    """What can be edited in `champion`. `near_misses` are earlier changes, by proposal.

    A file's front matter is for the program that loads it, so the moves see only the rest.
    """

    def __init__(self, champion: Snapshot, near_misses: Mapping[str, Change]) -> None:
        self._whole, self.near_misses = champion, near_misses
        self.front_matter = {name: _split(name, data)[0] for name, data in champion.files.items()}
        bodies = {name: _split(name, data)[1] for name, data in champion.files.items()}
        self.champion = champion = champion.model_copy(update={"files": bodies})
        self.sections = _sections_of(champion)
        self.tools = _files_in(champion, "tools", TEXT_SUFFIXES)
        self.examples = _files_in(champion, "examples", YAML_SUFFIXES)
        taken = {*_files_in(champion, "", TEXT_SUFFIXES).values(), *self.tools.values()}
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
        if move.move != "combine":
            files = {name: self._headed(name, data) for name, data in changed.files.items()}
            changed = changed.model_copy(update={"files": files})
        return rebase(self._whole, changed, self._whole)

    def _headed(self, name: str, data: bytes) -> bytes:
        """A file with the front matter that it had, under this number or another."""
        renumbered = (old for old in self.front_matter if _same_section(old, name))
        front = self.front_matter.get(name, self.front_matter.get(next(renumbered, ""), b""))
        if not front or data == self.champion.files.get(name):
            return front + data
        return front + b"\n" * (not front.endswith(b"\n")) + _split(name, data)[1]

    def _rewrite_section(self, move: Move) -> Snapshot:
        name = _known(move.name, self.sections, "section")
        return _with_sections(self.champion, self.sections | {name: _text(move)}, ordered=False)

    def _add_section(self, move: Move) -> Snapshot:
        sections = self.sections | {_new(move.name, self.sections): _text(move)}
        sections = _in_order(sections, move.names) if move.names else sections
        return _with_sections(self.champion, sections, ordered=bool(move.names))

    def _delete_section(self, move: Move) -> Snapshot:
        gone = _known(move.name, self.sections, "section")
        sections = {name: text for name, text in self.sections.items() if name != gone}
        return _with_sections(self.champion, sections, ordered=False)

    def _reorder_sections(self, move: Move) -> Snapshot:
        return _with_sections(self.champion, _in_order(self.sections, move.names), ordered=True)

    def _describe_tool(self, move: Move) -> Snapshot:
        file = self.tools.get(move.name) or f"tools/{_new(move.name, self.tools)}.md"
        return _with_files(self.champion, {file: _text(move)})

    def _add_example(self, move: Move) -> Snapshot:
        file = f"examples/{_new(move.name, self.examples)}.yaml"
        return _with_files(self.champion, {file: _text(move)})

    def _drop_example(self, move: Move) -> Snapshot:
        file = self.examples[_known(move.name, self.examples, "example")]
        return _with_files(self.champion, {file: None})

    def _edit_policy(self, move: Move) -> Snapshot:
        file = _known(move.name, self.policies, "policy file")
        return _with_files(self.champion, {file: _text(move)})

    def _combine(self, move: Move) -> Snapshot:
        if len(set(move.names)) != 2:
            raise GeodeError("combine takes the names of two near misses")
        combined = self._whole
        for name in move.names:
            combined = rebase(
                *self.near_misses[_known(name, self.near_misses, "near miss")], combined
            )
        return combined


def _sections_of(snapshot: Snapshot) -> dict[str, str]:
    """The sections in order. Those of a single text file begin at its headings."""
    sections = parse_scaffold(snapshot, Path(snapshot.name)).sections
    if not snapshot.is_file or _is_json(snapshot):
        return sections
    parts = _BEFORE_HEADING.split("".join(sections.values()))
    return {f"part-{number}": text for number, text in enumerate(parts, 1)}


def _with_sections(snapshot: Snapshot, sections: dict[str, str], *, ordered: bool) -> Snapshot:
    """A folder's order is that of its file names, so `ordered` may put numbers on them."""
    if snapshot.is_file:
        as_json = json.dumps(sections, indent=2, ensure_ascii=False)
        text = as_json if _is_json(snapshot) else "\n\n".join(sections.values())
        same = list(sections.items()) == list(_sections_of(snapshot).items())
        return snapshot if same else _with_files(snapshot, {snapshot.name: text})
    before, paths = _sections_of(snapshot), _files_in(snapshot, "", TEXT_SUFFIXES)
    names = [paths.get(name, f"{name}.md") for name in sections]
    if ordered and names != sorted(names, key=natural):
        names = [f"{place:02}-{POSITION.sub('', name)}" for place, name in enumerate(names, 1)]
    kept = {name: data for name, data in snapshot.files.items() if name not in paths.values()}
    for file, (name, text) in zip(names, sections.items(), strict=True):
        kept[file] = snapshot.files[paths[name]] if before.get(name) == text else _bytes(text)
    return snapshot.model_copy(update={"files": kept})


def _with_files(snapshot: Snapshot, texts: dict[str, str | None]) -> Snapshot:
    """A copy with those files written, or removed where the text is None."""
    files = {name: data for name, data in snapshot.files.items() if name not in texts}
    files |= {name: _bytes(text) for name, text in texts.items() if text is not None}
    return snapshot.model_copy(update={"files": files})


def _files_in(snapshot: Snapshot, folder: str, suffixes: tuple[str, ...]) -> dict[str, str]:
    """The paths of the files directly in `folder`, by their names without the suffix."""
    return {
        PurePosixPath(name).stem: name
        for name in sorted(snapshot.files, key=natural)
        if (file := PurePosixPath(name.lower())).parent == PurePosixPath(folder)
        and file.suffix in suffixes
        and file.stem != "readme"
    }


def _is_json(snapshot: Snapshot) -> bool:
    return snapshot.name.lower().endswith(".json")


def _bytes(text: str) -> bytes:
    return f"{text}\n".encode()


def _split(name: str, data: bytes) -> tuple[bytes, bytes]:
    """A text file's front matter, in YAML or TOML, and the rest."""
    found = _FRONT_MATTER.match(data) if name.lower().endswith(TEXT_SUFFIXES) else None
    return (found[0], data[found.end() :]) if found else (b"", data)


def _same_section(one: str, other: str) -> bool:
    return POSITION.sub("", one) == POSITION.sub("", other)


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
