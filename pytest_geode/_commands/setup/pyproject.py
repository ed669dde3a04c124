"""Adding geode's settings to a pyproject.toml without altering a byte of what it holds."""

import tomllib
from pathlib import Path
from typing import Any

import tomlkit

from pytest_geode._project.files import decode
from pytest_geode.errors import GeodeError

_COMMENTS = {
    "scaffold": "the candidate: a folder of sections, or one file",
    "champion": "what it is compared with: git:REF or a path",
    "held_out": "only campaigns use these, to confirm a winner",
}


def render(settings: dict[str, Any]) -> str:
    document = tomlkit.item({"tool": {"geode": settings}})
    table: Any = document["tool"]
    for name in _COMMENTS.keys() & settings:
        table["geode"][name].comment(_COMMENTS[name])
    return tomlkit.dumps(document)


def extended(path: Path, text: str) -> bytes:
    """The file's content with `text` after it, in the file's own line endings."""
    before = path.read_bytes() if path.exists() else b""
    newline = "\r\n" if b"\r\n" in before else "\n"
    gap = "" if not before.strip() else "\n" if before.endswith(b"\n") else "\n\n"
    after = before + (gap + text).replace("\n", newline).encode()
    for content, remedy in (
        (before, "is not valid TOML: {}. Correct it first."),
        (after, "cannot take a [tool.geode] table: {}. Write `tool` as [tool.NAME] tables first."),
    ):
        try:
            tomllib.loads(decode(content, path))
        except tomllib.TOMLDecodeError as error:
            raise GeodeError(f"{path} {remedy.format(error)}") from None
    return after
