"""What a proposal may change: the mutator's moves, and the checks that any proposal must pass."""

import json
import re
import tomllib
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Literal, TypeVar

from pydantic import BaseModel

from pytest_geode._audit.display import RUN, SENTENCE
from pytest_geode._project.diffs import POSITION, rebase
from pytest_geode._project.files import decode, normalized
from pytest_geode._project.frontmatter import load_yaml
from pytest_geode._project.scaffold import (
    TEXT_SUFFIXES,
    YAML_SUFFIXES,
    files_in,
    natural,
    parse_scaffold,
)
from pytest_geode._project.seeds import Seed
from pytest_geode._project.snapshot import Snapshot
from pytest_geode._project.words import Words, word_runs, words_of
from pytest_geode.errors import GeodeError

_PARSERS: dict[str, Callable[[str], object]] = {
    ".json": json.loads,
    ".toml": tomllib.loads,
    **dict.fromkeys(YAML_SUFFIXES, lambda text: load_yaml(text, "the file")),
}
# An address, or a code such as ORD-4417 or 88213: values that only a seed could have supplied.
# Only ASCII bounds them, since many scripts put no space before one.
_NAME = re.compile(
    r"\b(?:[\w.+-]{1,64}@[\w-]+\.[\w.-]*\w|[A-Z]{1,6}-?\d{3,}\w*|\d{2,}[1-9]\d\d)\b", re.ASCII
)
_ESCAPES = re.compile(r"(?:\\u[0-9a-fA-F]{4})+")
DATA_SUFFIXES = (*TEXT_SUFFIXES, *_PARSERS)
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
_Part = TypeVar("_Part")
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
        """The champion after one of its `kinds` of move, or a GeodeError that says why not."""
        if move.move == "combine":
            if len(set(move.names)) != 2:
                raise GeodeError("combine takes the names of two near misses")
            changed = self._whole
            for name in move.names:
                changed = rebase(*_known(name, self.near_misses, "near miss"), changed)
            return changed
        files = self._section_move(move) if "section" in move.move else self._file_move(move)
        headed = {name: self._headed(name, data) for name, data in files.items()}
        return rebase(self._whole, self._whole.model_copy(update={"files": headed}), self._whole)

    def _headed(self, name: str, data: bytes) -> bytes:
        """A file with the front matter that it had, under this number or another."""
        bare = {POSITION.sub("", old): front for old, front in self.front_matter.items()}
        front = self.front_matter.get(name, bare.get(POSITION.sub("", name), b""))
        if not front or data == self.champion.files.get(name):
            return front + data
        return front + b"\n" * (not front.endswith(b"\n")) + _split(name, data)[1]

    def _section_move(self, move: Move) -> dict[str, bytes]:
        sections, kind = dict(self.sections), move.move
        if kind in ("rewrite_section", "delete_section"):
            _known(move.name, sections, "section")
        if kind == "delete_section":
            del sections[move.name]
        elif kind != "reorder_sections":
            sections[_new(move.name, sections) if kind == "add_section" else move.name] = _text(
                move
            )
        if ordered := kind == "reorder_sections" or (kind == "add_section" and bool(move.names)):
            if sorted(move.names) != sorted(sections):
                raise GeodeError(f"`names` must list each of these once: {', '.join(sections)}")
            sections = {name: sections[name] for name in move.names}
        return self._with_sections(sections, ordered=ordered)

    def _with_sections(self, sections: dict[str, str], *, ordered: bool) -> dict[str, bytes]:
        """A folder's order is that of its file names, so `ordered` may put numbers on them."""
        champion, before = self.champion, self.sections
        if champion.is_file:
            as_json = json.dumps(sections, indent=2, ensure_ascii=False)
            text = as_json if _is_json(champion) else "\n\n".join(sections.values())
            same = list(sections.items()) == list(before.items())
            return dict(champion.files) if same else {champion.name: f"{text}\n".encode()}
        paths = _files_in(champion, "", TEXT_SUFFIXES)
        names = [paths.get(name, f"{name}.md") for name in sections]
        if ordered and names != sorted(names, key=natural):
            names = [f"{place:02}-{POSITION.sub('', name)}" for place, name in enumerate(names, 1)]
        files = {name: data for name, data in champion.files.items() if name not in paths.values()}
        for file, (name, text) in zip(names, sections.items(), strict=True):
            same = before.get(name) == text
            files[file] = champion.files[paths[name]] if same else f"{text}\n".encode()
        return files

    def _file_move(self, move: Move) -> dict[str, bytes]:
        match move.move:
            case "describe_tool":
                file = self.tools.get(move.name) or f"tools/{_new(move.name, self.tools)}.md"
            case "add_example":
                file = f"examples/{_new(move.name, self.examples)}.yaml"
            case "edit_policy":
                file = _known(move.name, self.policies, "policy file")
            case _:
                file = _known(move.name, self.examples, "example")
                return {name: data for name, data in self.champion.files.items() if name != file}
        return {**self.champion.files, file: f"{_text(move)}\n".encode()}


def _sections_of(snapshot: Snapshot) -> dict[str, str]:
    """The sections in order. Those of a single text file begin at its headings, which name them."""
    sections = parse_scaffold(snapshot, Path(snapshot.name)).sections
    if not snapshot.is_file or _is_json(snapshot):
        return sections
    named: dict[str, str] = {}
    for text in _BEFORE_HEADING.split("".join(sections.values())):
        name = "-".join(words_of(text.partition("\n")[0])[:8] * text.startswith("#")) or "opening"
        while name in named:
            name += "-again"
        named[name] = text
    return named


def _files_in(snapshot: Snapshot, folder: str, suffixes: tuple[str, ...]) -> dict[str, str]:
    """The paths of the files directly in `folder`, by their names without the suffix."""
    return {PurePosixPath(name).stem: name for name in files_in(snapshot, folder, suffixes)}


def _is_json(snapshot: Snapshot) -> bool:
    return snapshot.name.lower().endswith(".json")


def _split(name: str, data: bytes) -> tuple[bytes, bytes]:
    """A text file's front matter, in YAML or TOML, and the rest."""
    found = _FRONT_MATTER.match(data) if name.lower().endswith(TEXT_SUFFIXES) else None
    return (found[0], data[found.end() :]) if found else (b"", data)


def _is_policy(name: str, data: bytes) -> bool:
    file = PurePosixPath(name.lower())
    return file.suffix in DATA_SUFFIXES and file.stem != "readme" and len(data) <= MAX_POLICY_BYTES


def _text(move: Move) -> str:
    if not move.text.strip():
        raise GeodeError("its text is empty")
    if "\0" in move.text:
        raise GeodeError("its text holds a NUL character")
    return move.text.strip()


def _known(name: str, known: Mapping[str, _Part], what: str) -> _Part:
    if name not in known:
        raise GeodeError(f"there is no {what} {name[:80]!r}; there are {', '.join(known)}")
    return known[name]


def _new(name: str, taken: Mapping[str, object]) -> str:
    if not _FILE_NAME.fullmatch(name):
        raise GeodeError(f"{name[:80]!r} is no name: use letters, digits, - and _")
    if name.casefold() in map(str.casefold, taken):
        raise GeodeError(f"the name {name!r} is taken")
    return name


class ProposalChecks:
    """`seeds` are those of both pools, and `max_growth` is the bytes that a proposal may add."""

    def __init__(self, seeds: Sequence[Seed], max_growth: int) -> None:
        self._max_growth = max_growth
        texts = [_plain(text) for seed in seeds for text in _texts(seed)]
        self._names = {name for text in texts for name in _NAME.findall(text)}
        self._phrases = {run for text in texts for run in word_runs(words_of(text), RUN)}
        turns = (words_of(turn) for seed in seeds for turn in _turns(seed))
        self._phrases.update(turn for turn in turns if SENTENCE <= len(turn) < RUN)

    def flaw(self, candidate: Snapshot, champion: Snapshot) -> str | None:
        if candidate.digest == champion.digest:
            return "it changes nothing in the champion"
        if unusable := defect(candidate, champion):
            return unusable
        if (growth := _size(candidate) - _size(champion)) > self._max_growth:
            return f"it adds {growth:,} bytes, and --max-growth allows {self._max_growth:,}"
        return None

    def quote(self, candidate: Snapshot, champion: Snapshot) -> str | None:
        """A phrase or a name that a seed has, and that the champion did not have already."""
        new, old = _whole(candidate), _whole(champion)
        known = set(self._held(old))
        phrases = (" ".join(phrase) for phrase in self._held(new) if phrase not in known)
        names = self._names.intersection(_NAME.findall(new)).difference(_NAME.findall(old))
        return next(phrases, min(names, default=None))

    def _held(self, text: str) -> Iterator[Words]:
        words = words_of(text)
        runs = (run for size in range(RUN, SENTENCE - 1, -1) for run in word_runs(words, size))
        return filter(self._phrases.__contains__, runs)


def defect(candidate: Snapshot, champion: Snapshot) -> str | None:
    """Why `candidate` is no scaffold that could stand in for `champion`."""
    try:
        if not _whole(candidate).strip("\ufeff \t\r\n") or (
            _instructs(champion) and not _instructs(candidate)
        ):
            return "it is empty"
    except GeodeError as error:
        return f"it is not a valid scaffold: {error}"
    for name, data in candidate.files.items():
        before = champion.files.get(name)
        # What the agent's own reader accepts, such as comments in JSON, is not ours to refuse.
        was_sound = data != before and not (before and _syntax_error(name, before))
        if was_sound and (problem := _syntax_error(name, data)):
            return f"{name} does not parse: {problem}"
    return None


def with_changes(champion: Snapshot, changes: Mapping[str, str | bytes | None]) -> Snapshot:
    """The champion with those files, or a GeodeError if one lies outside it."""
    files = dict(champion.files)
    for name, content in changes.items():
        path = PurePosixPath(name)
        hidden = any(part.startswith((".", "~$", "__pycache__")) for part in path.parts)
        if champion.is_file:
            outside = name != champion.name or content is None
        else:
            outside = path.is_absolute() or hidden or str(path) != name or name.endswith("~")
        if outside or "\\" in name or "\0" in name or not path.parts:
            raise GeodeError(f"{name[:80]!r} is not a path that it may change in the scaffold")
        if content is None:
            files.pop(name, None)
        else:
            files[name] = content.encode(errors="replace") if isinstance(content, str) else content
    if clash := files.keys() & {str(top) for name in files for top in PurePosixPath(name).parents}:
        raise GeodeError(f"{min(clash)!r} would be both a file and a folder")
    return champion.model_copy(update={"files": files})


def _syntax_error(name: str, data: bytes) -> str | None:
    try:
        if parse := _PARSERS.get(PurePosixPath(name).suffix.lower()):
            parse(decode(data, name))
    except (ValueError, GeodeError, RecursionError) as error:
        return str(error)
    return None


def _instructs(snapshot: Snapshot) -> bool:
    scaffold = parse_scaffold(snapshot, Path(snapshot.name))
    return bool(scaffold.prompt or scaffold.tools or scaffold.examples)


def _size(snapshot: Snapshot) -> int:
    return sum(len(normalized(data)) for data in snapshot.files.values())


def _whole(snapshot: Snapshot) -> str:
    return _plain(b"\n".join(snapshot.files.values()).decode(errors="replace"))


def _plain(text: str) -> str:
    """`text` with JSON's escapes spelled out, and full-width letters and digits as usual ones."""
    return unicodedata.normalize("NFKC", _ESCAPES.sub(lambda x: json.loads(f'"{x[0]}"'), text))


def _turns(seed: Seed) -> Sequence[str]:
    return seed.script.turns if seed.script else [seed.text] * seed.single_turn


def _texts(seed: Seed) -> Iterator[str]:
    """What an agent could learn by heart. Describing a seed's tools is a fair change."""
    yield seed.text
    yield from (message.content for message in seed.messages)
    yield from [seed.expected] * isinstance(seed.expected, str)
    if seed.script:
        yield from seed.script.turns
        for result in (result for tool in seed.script.tools for result in tool.results):
            yield result.error or json.dumps(result.result, ensure_ascii=False, default=str)
