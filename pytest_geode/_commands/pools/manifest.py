"""A calibrated pool on disk: its seeds, and the manifest that says why they were chosen."""

import math
import os
import re
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Literal, Self

from pydantic import field_validator

from pytest_geode._project.files import MEGABYTE, read_text
from pytest_geode._project.project import Project
from pytest_geode._project.records import Record, StoredRecord, digest, parse_record
from pytest_geode._project.seeds import Seed
from pytest_geode._project.tree import OUTPUT_MARK
from pytest_geode.errors import GeodeError

FILE = "manifest.json"
ROWS_FILE = "cases.jsonl"
"""Holds the seeds of a pool that was calibrated from a dataset."""
FORMAT, VERSION = "pytest-geode pool", 1
PoolRole = Literal["working", "held-out"]


class Origin(Record):
    """`file` is the candidate's path. The rest comes from its front matter, where that has it."""

    file: str
    author: str | None = None
    model: str | None = None
    generation: str | None = None
    parent: str | None = None

    @classmethod
    def of(cls, seed: Seed, file: Path) -> Self:
        known = {k: str(seed.data[k]) for k in cls.model_fields if seed.data.get(k) is not None}
        return cls(**known | {"file": file.as_posix()})


class PilotedSeed(Record):
    """A piloted seed, in the dim's own units.

    `difficulty` and `noise` are the mean and sd of its scored pilots. Those chose the seed, so they
    are biased. `expected` is that mean shrunk toward the mean of all candidates.
    """

    id: str
    hash: str
    origin: Origin
    pilots: int
    unscored: int
    difficulty: float
    noise: float | None
    expected: float
    elo: float | None
    merit: float | None

    @field_validator("difficulty", "noise", "expected", "elo", "merit")
    @classmethod
    def _rounded(cls, value: float | None) -> float | None:
        return None if value is None or math.isnan(value) else round(value, 6)


class Manifest(StoredRecord):
    """`scaffold` and `target` are hashes of what the pilots ran on."""

    format: str = FORMAT
    version: int = VERSION
    role: PoolRole
    hash: str
    dim: str
    method: str
    scaffold: str
    target: str
    scoring_config: dict[str, str]
    seeds: tuple[PilotedSeed, ...]


def pool_hash(seeds: Iterable[Seed]) -> str:
    """The same in any order. Of a Markdown seed, only the text and the script enter it."""
    return digest(sorted(seed.digest if seed.single_turn else seed.text_digest for seed in seeds))


def read_manifest(pool: Path) -> Manifest | None:
    """None if the pool has none, or only another program's file of that name."""
    path = (pool.parent if pool.name == ROWS_FILE else pool) / FILE
    if not path.is_file():
        return None
    if (text := read_text(path, 50 * MEGABYTE)) and FORMAT not in text:
        return None
    remedy = "Restore it, or delete it: no audit reads it."
    return parse_record(text, path, Manifest, "a pool's manifest", remedy)


def check_destination(out: Path, candidates: Path, project: Project) -> None:
    if os.path.lexists(out) and (out.is_symlink() or not out.is_dir() or any(out.iterdir())):
        raise GeodeError(
            f"{out} exists and will not be overwritten. Choose another --out, or delete it. Stored "
            "pilots are reused either way."
        )
    pools = filter(None, (project.settings.seeds, project.settings.held_out))
    for pool in (candidates, *(project.root / name for name in pools)):
        if out.resolve().is_relative_to(pool.resolve()):
            raise GeodeError(
                f"{out} lies in the seed folder {pool}, which would then hold both new pools. "
                "Choose an --out beside it."
            )
    check_writable(out)


def check_writable(folder: Path) -> None:
    nearest = next(path for path in (folder, *folder.resolve().parents) if os.path.lexists(path))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        raise GeodeError(f"{nearest} is not a folder that can be written to. Choose another --out.")


def write_pools(out: Path, pools: Sequence[tuple[Manifest, Mapping[str, str]]]) -> None:
    """A folder for each manifest, named for its role, with its files. All are written or none."""
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".geode-", dir=out.parent) as scratch:
        draft = Path(scratch, "pools")
        for manifest, files in pools:
            folder = draft / manifest.role
            folder.mkdir(parents=True)
            for name, text in {**files, FILE: manifest.model_dump_json(indent=2) + "\n"}.items():
                (folder / name).write_text(text, encoding="utf-8", newline="")
        (draft / OUTPUT_MARK).touch()
        if out.is_dir():
            out.rmdir()
        draft.rename(out)


def safe_id(name: str, digest: str) -> str:
    """Only letters, digits and hyphens, so that no name can leave a folder or hide a file."""
    words = "-".join(re.findall(r"[a-z0-9]+", name.lower()))[:40].rstrip("-")
    return f"{words or 'seed'}-{digest[:8]}"
