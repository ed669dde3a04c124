"""A user's project, and what is stored for it.

This file only finds the project's folder. It runs at every pytest start, so it is light.
"""

import tomllib
from pathlib import Path

NO_SETTINGS = (
    "no pyproject.toml with a [tool.geode] table was found in this folder or above it. "
    "`pytest-geode init` writes one."
)


def find_root(start: Path) -> Path | None:
    """The nearest folder, from `start` upward, whose pyproject.toml has geode settings."""
    return next(filter(has_settings, (start, *start.parents)), None)


def has_settings(folder: Path) -> bool:
    """A broken file counts if it looks like ours, so that loading it can say what is wrong."""
    try:
        text = (folder / "pyproject.toml").read_text(encoding="utf-8-sig", errors="replace")
    except OSError:
        return False
    try:
        return "geode" in text and "geode" in tomllib.loads(text).get("tool", {})
    except tomllib.TOMLDecodeError:
        return "[tool.geode" in text
