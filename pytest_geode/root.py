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
    for folder in (start, *start.parents):
        path = folder / "pyproject.toml"
        if path.is_file() and _TABLE.search(path.read_bytes()):
            return folder
    return None
