"""A scaffold: the prompt sections, tool descriptions, example turns and files under test."""

import json
import os
import re
from pathlib import Path, PurePosixPath
from typing import Any

from pydantic import TypeAdapter, ValidationError

from pytest_geode._project.files import decode
from pytest_geode._project.frontmatter import load_yaml
from pytest_geode._project.records import Message, Record, ToolCall
from pytest_geode._project.snapshot import Snapshot
from pytest_geode.errors import GeodeError, did_you_mean

TEXT_SUFFIXES = (".md", ".markdown", ".txt")
YAML_SUFFIXES = (".yaml", ".yml")
_TURNS = ("user", "call", "result", "assistant")


class Scaffold(Record):
    """What a snapshot's files mean.

    `path` is a file or folder that holds exactly that snapshot, for an agent that reads its own.
    """

    path: Path
    digest: str
    sections: dict[str, str]
    tools: dict[str, str] = {}
    examples: tuple[Message, ...] = ()
    sources: tuple[str, ...] = ()
    """The files, named from `path`, that the sections, tools and examples come from."""

    @classmethod
    def empty(cls) -> "Scaffold":
        """What a target gets in a project that has no scaffold."""
        return cls(path=Path(os.devnull), digest="", sections={})

    @property
    def prompt(self) -> str:
        """The sections in order, as one system prompt."""
        return "\n\n".join(text for text in self.sections.values() if text)


def load_scaffold(path: Path) -> Scaffold:
    return parse_scaffold(Snapshot.read(path), path)


def parse_scaffold(snapshot: Snapshot, path: Path) -> Scaffold:
    """Read a snapshot's sections, tools and examples. Errors name files as lying at `path`."""
    if snapshot.is_file:
        text = decode(snapshot.files[snapshot.name], path)
        is_json = path.suffix.lower() == ".json"
        sections = _json_sections(text, path) if is_json else {path.stem: text.strip()}
        return Scaffold(
            path=path, digest=snapshot.digest, sections=sections, sources=(snapshot.name,)
        )
    examples: list[Message] = []
    prompts, tools, conversations = (
        [(path / n, decode(snapshot.files[n], path / n)) for n in files_in(snapshot, *where)]
        for where in (("", TEXT_SUFFIXES), ("tools", TEXT_SUFFIXES), ("examples", YAML_SUFFIXES))
    )
    for file, text in conversations:
        examples += _example(load_yaml(text, file), file, len(examples))
    return Scaffold(
        path=path,
        digest=snapshot.digest,
        sections=_by_stem(prompts),
        tools=_by_stem(tools),
        examples=tuple(examples),
        sources=tuple(f.relative_to(path).as_posix() for f, _ in prompts + tools + conversations),
    )


def files_in(snapshot: Snapshot, folder: str, suffixes: tuple[str, ...]) -> list[str]:
    """The files directly in `folder`, less a README, in name order with 2 before 10."""
    return [
        name
        for name in sorted(snapshot.files, key=natural)
        if (file := PurePosixPath(name.lower())).parent == PurePosixPath(folder)
        and file.suffix in suffixes
        and file.stem != "readme"
    ]


def natural(name: str) -> str:
    """A key that sorts names with 2 before 10."""
    return re.sub(r"\d+", lambda number: number[0].zfill(20), name.lower())


def _by_stem(texts: list[tuple[Path, str]]) -> dict[str, str]:
    found: dict[str, str] = {}
    for file, text in texts:
        if file.stem in found:
            raise GeodeError(f"{file} has the same name as another file beside it. Rename one.")
        found[file.stem] = text.strip()
    return found


def _json_sections(text: str, path: Path) -> dict[str, str]:
    try:
        sections = TypeAdapter(dict[str, str]).validate_json(text)
    except ValidationError as error:
        problem = error.errors()[0]
        where = f" (at {problem['loc'][0]!r})" if problem["loc"] else ""
        raise GeodeError(
            f"{path} must be one JSON object of section name to text: {problem['msg']}{where}. "
            "For an agent that reads other JSON, put the file in a scaffold folder."
        ) from None
    return {name: section.strip() for name, section in sections.items()}


def _example(turns: Any, file: Path, offset: int) -> list[Message]:
    """One example conversation. `offset` keeps call ids distinct from earlier examples'."""
    if not isinstance(turns, list) or not turns:
        raise GeodeError(f"{file} must be a list of turns, each like '- user: text'.")
    messages: list[Message] = []
    for number, turn in enumerate(turns, 1):
        where = f"{file}, turn {number}"
        if not isinstance(turn, dict) or len(turn) != 1:
            raise GeodeError(f"{where} must have exactly one key of {', '.join(_TURNS)}.")
        [(kind, value)] = turn.items()
        awaited = messages[-1].tool_calls if messages else ()
        message = _turn(kind.lower(), value, f"example_{offset + number}", awaited, where)
        messages.append(message)
    if messages[0].role != "user" or messages[-1].role != "assistant" or messages[-1].tool_calls:
        raise GeodeError(f"{file} must start with a `user` turn and end with an `assistant` turn.")
    return messages


def _turn(kind: str, value: Any, id: str, awaited: tuple[ToolCall, ...], where: str) -> Message:
    if kind not in _TURNS:
        hint = did_you_mean(kind, _TURNS) or f" Use one of {', '.join(_TURNS)}."
        raise GeodeError(f"{where}: unknown turn {kind!r}.{hint}")
    if bool(awaited) != (kind == "result"):
        raise GeodeError(f"{where}: each `call` needs one `result` straight after it.")
    if kind == "call":
        if not (isinstance(value, dict) and {"name"} <= set(value) <= {"name", "arguments"}):
            raise GeodeError(f"{where}: write it as 'call: {{name: TOOL, arguments: {{...}}}}'.")
        arguments = json.dumps(value.get("arguments") or {}, ensure_ascii=False)
        call = ToolCall(id=id, name=str(value["name"]), arguments=arguments)
        return Message(role="assistant", tool_calls=(call,))
    if value in (None, ""):
        raise GeodeError(f"{where} is empty. Write its text after `{kind}:`.")
    text = value.strip() if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    if kind == "result":
        return Message(role="tool", content=text, tool_call_id=awaited[0].id)
    return Message(role="user" if kind == "user" else "assistant", content=text)
