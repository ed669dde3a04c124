"""Seeds: the scenarios that audits start from, kept as Markdown files with YAML front matter."""

import os
import re
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pydantic import ValidationError, field_validator

from pytest_geode._project.files import read_text
from pytest_geode._project.frontmatter import dump_yaml, split
from pytest_geode._project.records import Record, digest
from pytest_geode._project.script import Script
from pytest_geode._stats.dims import Dims
from pytest_geode.errors import GeodeError, invalid

_KEYS = ("target_dims", "tags", "script")
_STRAY_KEY = re.compile(r"^(?:target_dims|script):", re.MULTILINE)


class Seed(Record):
    """One scenario. `text` instructs the auditor or, beside a `script`, describes it to readers.

    `meta` holds the rest of the front matter, which no audit reads.
    """

    id: str
    text: str
    target_dims: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()
    script: Script | None = None
    meta: dict[str, Any] = {}

    @field_validator("target_dims", "tags", mode="before")
    @classmethod
    def _names(cls, names: Any) -> Any:
        if isinstance(names, str):
            names = re.split(r"[,;]", names)
        if not isinstance(names, list | tuple | None) or any(
            isinstance(name, list | dict | None) for name in names or ()
        ):
            raise ValueError("give a list of names, such as [one, two]")
        return tuple(dict.fromkeys(filter(None, (str(name).strip() for name in names or ()))))

    @property
    def digest(self) -> str:
        """The hash of what can alter a score. Renaming or relabelling a seed leaves it alone."""
        # As text, because the order of a schema's properties reaches the model.
        return digest(self.text, self.script and self.script.model_dump_json())

    @property
    def markers(self) -> tuple[str, ...]:
        """Its target dims and tags, with `_` for what a `-m` expression cannot spell."""
        names = (*self.target_dims, *self.tags)
        return tuple(dict.fromkeys(re.sub(r"[^\w.+-]+", "_", name) for name in names))


def load_seeds(folder: Path, dims: Dims) -> list[Seed]:
    """Every seed under `folder`, at any depth, in order of id."""
    if not folder.is_dir():
        cause = "is not a folder" if folder.exists() else "does not exist"
        raise GeodeError(f"the seed folder {folder} {cause}. Check `seeds` under [tool.geode].")
    paths: dict[str, Path] = {}
    for path in seed_files(folder):
        if (other := paths.setdefault(path.stem.casefold(), path)) != path:
            raise GeodeError(f"duplicate seed id {path.stem!r}: {other} and {path}. Rename one.")
    if not paths:
        raise GeodeError(f"the seed folder {folder} holds no seeds. Add a .md file for each.")
    seeds = (parse_seed(read_text(path), path, dims) for path in paths.values())
    return sorted(seeds, key=lambda seed: seed.id)


def seed_files(folder: Path) -> list[Path]:
    """The Markdown files under `folder`, less READMEs and anything hidden."""
    found, visited = [], set()
    for parent, folders, names in os.walk(folder, onerror=_unreadable, followlinks=True):
        if (real := Path(parent).resolve()) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        found += [Path(parent, name) for name in sorted(names) if _is_seed(name.lower())]
    return found


def parse_seed(text: str, source: Path | str, dims: Dims) -> Seed:
    """The seed in a file's text. `source` is the file's path, whose stem is the id, or the id."""
    fields, body = split(text, source)
    if body == text.strip() and _STRAY_KEY.search(body):
        raise GeodeError(
            f"{source}: the front matter's opening '---' must be the file's first line."
        )
    known = {key: fields.pop(key) for key in _KEYS if key in fields}
    _refuse_near_misses(fields, source)
    if known.get("script", True) is None:
        raise GeodeError(f"{source}: `script:` is empty. Indent its turns and checks under it.")
    name = source.stem if isinstance(source, Path) else source
    try:
        seed = Seed(id=name, text=body, meta=fields, **known)
        _check(seed, dims)
    except ValidationError as error:
        raise invalid(source, error) from None
    except GeodeError as error:
        raise GeodeError(f"{source}: {error}") from None
    return seed


def render_seed(seed: Seed) -> str:
    """The text of a file that `parse_seed` reads back as this seed."""
    fields = seed.meta | seed.model_dump(mode="json", include=set(_KEYS), exclude_defaults=True)
    return f"---\n{dump_yaml(fields) if fields else ''}---\n\n{seed.text}\n"


def _is_seed(name: str) -> bool:
    return name.endswith((".md", ".markdown")) and not name.startswith((".", "readme."))


def _unreadable(error: OSError) -> None:
    raise GeodeError(f"cannot read {error.filename}: {error.strerror}. Check its permissions.")


def _refuse_near_misses(fields: dict[str, Any], source: object) -> None:
    """Other keys are kept, so a mistyped one would otherwise lose its meaning in silence."""
    for key in fields:
        spelled = key.lower().replace("dimension", "dim")
        if close := get_close_matches(spelled, _KEYS, n=1, cutoff=0.85):
            raise GeodeError(f"{source}: unknown key {key!r}. Did you mean {close[0]!r}?")
    if {"turns", "checks"} <= fields.keys():
        raise GeodeError(f"{source}: `turns` and `checks` belong under `script:`. Indent them.")


def _check(seed: Seed, dims: Dims) -> None:
    if not (seed.text or seed.script):
        raise GeodeError("the seed is empty. Write its scenario below the front matter.")
    # Seeds travel between projects, so a label may name a dim that this one does not score.
    spellings = [name.lower() for name in dims]
    for name in seed.target_dims:
        if get_close_matches(name.lower(), spellings, cutoff=0.8):
            dims.require(name)
    if not seed.script:
        return
    scored = [dims.require(name).name for name in seed.script.dims]
    if unscored := [name for name in seed.target_dims if name not in scored]:
        raise GeodeError(
            f"target_dims names {unscored[0]}, which no check of its script scores. Add a check "
            f"with `dim: {unscored[0]}`."
        )
