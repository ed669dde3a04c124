"""Writing calibrated pools, whole or not at all, and never over anything."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from pytest_geode._commands.pools.manifest import FILE, Manifest
from pytest_geode._project.codebase import OUTPUT_MARK
from pytest_geode._project.project import Project
from pytest_geode.errors import GeodeError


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


def write_pools(out: Path, manifests: Sequence[Manifest], texts: Mapping[str, str]) -> None:
    """A folder for each manifest, named for its role. `texts` has each seed's file, by id."""
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".geode-", dir=out.parent) as scratch:
        draft = Path(scratch, "pools")
        for manifest in manifests:
            folder = draft / manifest.role
            folder.mkdir(parents=True)
            files = {f"{entry.id}.md": texts[entry.id] for entry in manifest.seeds}
            for name, text in (files | {FILE: manifest.model_dump_json(indent=2) + "\n"}).items():
                (folder / name).write_text(text, encoding="utf-8", newline="")
        (draft / OUTPUT_MARK).touch()
        if out.is_dir():
            out.rmdir()
        draft.rename(out)
