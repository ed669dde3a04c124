"""Finding the project that uses the plugin. This runs at every pytest start, so it is light."""

import re
from pathlib import Path

NO_SETTINGS = (
    "no pyproject.toml with a [tool.geode] table was found in this folder or above it. "
    "`pytest-geode init` writes one."
)
_TABLE = re.compile(rb"^[^#\w\n]*tool\.geode[\s.\]=]", re.MULTILINE)


def find_root(start: Path) -> Path | None:
    """The nearest folder, from `start` upward, whose pyproject.toml has geode settings."""
    return next(filter(has_settings, (start, *start.parents)), None)


def has_settings(folder: Path) -> bool:
    path = folder / "pyproject.toml"
    return path.is_file() and bool(_TABLE.search(path.read_bytes()))
