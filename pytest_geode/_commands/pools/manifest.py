"""The file beside a calibrated pool that says what its seeds are and why they were chosen."""

from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from pytest_geode._project.files import MEGABYTE, read_text
from pytest_geode._project.records import Record, StoredRecord, digest
from pytest_geode._project.seeds import Seed
from pytest_geode._project.versioned import parse_record

FILE = "manifest.json"
FORMAT, VERSION = "pytest-geode pool", 1
PoolRole = Literal["working", "held-out"]


class Origin(Record):
    """`file` is the candidate's path. The rest comes from its front matter, where that has it."""

    file: str
    author: str | None = None
    model: str | None = None
    generation: str | None = None
    parent: str | None = None


class Entry(Record):
    """A piloted seed, in the dim's own units.

    `difficulty` and `noise` are the mean and sd of its scored pilots, which were luckier than fresh
    audits will be if they got it chosen. `expected` is that mean shrunk toward the whole field's.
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
    seeds: tuple[Entry, ...]


def pool_hash(seeds: Iterable[Seed]) -> str:
    """The same whatever the seeds' file names, labels, order or line endings."""
    return digest(sorted(seed.digest if seed.single_turn else seed.text_digest for seed in seeds))


def read_manifest(folder: Path) -> Manifest | None:
    """None if the folder has none, or only another program's file of that name."""
    path = folder / FILE
    if not path.is_file():
        return None
    if (text := read_text(path, 50 * MEGABYTE)) and FORMAT not in text:
        return None
    remedy = "Restore it, or delete it: no audit reads it."
    return parse_record(text, path, Manifest, "a pool's manifest", remedy)
