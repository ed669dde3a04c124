"""A scaffold's files at one moment, so that an edit in mid-run cannot reach an audit."""

import hashlib
import os
from pathlib import Path, PurePosixPath
from typing import Self

from pydantic import ConfigDict

from pytest_geode._project.files import MEGABYTE, normalized, read_bytes
from pytest_geode._project.records import Record, digest
from pytest_geode.errors import GeodeError

MAX_BYTES = 20 * MEGABYTE
MAX_FILES = 2000
_LITTER = {"__pycache__", "Thumbs.db", "desktop.ini"}


class Snapshot(Record):
    """`files` maps POSIX paths within the folder to content. A lone file is its only entry."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    name: str
    is_file: bool
    files: dict[str, bytes]
    executable: tuple[str, ...] = ()

    @classmethod
    def read(cls, path: Path) -> Self:
        """The file or folder at `path`, less hidden files and editors' backups."""
        if not path.exists():
            raise GeodeError(
                f"the scaffold {path} does not exist. Check `scaffold` and `champion` under "
                "[tool.geode], or the option. A branch or commit is written as git:NAME."
            )
        found = {path.name: path} if path.is_file() else _walk(path)
        if not found:
            raise GeodeError(f"the scaffold {path} is empty. Add a .md file for each section.")
        return cls(
            name=path.resolve().name if path.is_dir() else path.name,
            is_file=path.is_file(),
            files={name: read_bytes(file, MAX_BYTES) for name, file in sorted(found.items())},
            executable=tuple(name for name, file in found.items() if file.stat().st_mode & 0o100),
        )

    @property
    def digest(self) -> str:
        """The content hash. Line endings, and the name of the file or folder, do not enter it."""
        return digest(
            {
                PurePosixPath(name).suffix if self.is_file else name: hashlib.sha256(
                    normalized(data)
                ).hexdigest()
                for name, data in self.files.items()
            }
        )

    def write(self, parent: Path) -> Path:
        """Recreate the file or folder inside `parent`, and return its path."""
        folder = parent if self.is_file else parent / self.name
        for name, data in self.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(data)
            if name in self.executable:
                (folder / name).chmod(0o755)
        return parent / self.name


def _walk(folder: Path) -> dict[str, Path]:
    found, size = {}, 0
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = filter(belongs, folders)
        for path in (Path(parent, name) for name in filter(belongs, names)):
            if not path.is_file():
                raise GeodeError(f"{path} is a broken link or not a regular file. Remove it.")
            found[path.relative_to(folder).as_posix()] = path
            size += path.stat().st_size
            if len(found) > MAX_FILES or size > MAX_BYTES:
                raise GeodeError(
                    f"the scaffold {folder} is over the limit of {MAX_FILES} files or "
                    f"{MAX_BYTES // MEGABYTE} MB. Keep only what the agent reads in it."
                )
    return found


def belongs(name: str) -> bool:
    return not (name.startswith((".", "~$")) or name.endswith("~") or name in _LITTER)
