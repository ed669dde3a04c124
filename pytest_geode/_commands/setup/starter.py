"""The files that ship with the package for `init` to copy."""

from collections.abc import Iterator
from pathlib import Path

TEMPLATES = Path(__file__).with_name("templates")


def shipped(name: str) -> Path:
    """A path from the repository's root. A wheel holds its own copy; an editable install none."""
    packed = Path(__file__).with_name("starter_files")
    return (packed if packed.is_dir() else Path(__file__).parents[3]) / name


def copies(source: Path, destination: str) -> Iterator[tuple[str, bytes]]:
    """Each file under the folder `source`, by its path under `destination`."""
    for path in sorted(source.rglob("*")):
        if path.is_file():
            yield f"{destination}/{path.relative_to(source).as_posix()}", path.read_bytes()
