"""Seeds: the scenarios that audits start from, as Markdown files or as the rows of a dataset."""

import json
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Self

from pydantic import ConfigDict, ValidationError, field_validator, model_validator

from pytest_geode._format import and_more
from pytest_geode._project.config import DatasetSettings
from pytest_geode._project.datasets import known_columns, require_named_columns, seed_fields
from pytest_geode._project.expectations import Expectation
from pytest_geode._project.files import read_text
from pytest_geode._project.frontmatter import dump_yaml, split
from pytest_geode._project.records import Message, Record, collector_paused, digest
from pytest_geode._project.script import Script, frozen_messages
from pytest_geode._project.tables import SUFFIXES, read_rows
from pytest_geode._stats.dims import Dims
from pytest_geode.errors import GeodeError, invalid

_KEYS = ("target_dims", "tags", "must_pass", "script")
_STRAY_KEY = re.compile(r"^(?:target_dims|script):", re.MULTILINE)
_LONGEST_ID = 250
_ERRORS_SHOWN = 20

TARGET_VARIABLE = "GEODE_SIL_EXPECTED_DIM"
_NAME_A_TARGET = (
    f'Name one with Gate.improvement("DIM"), --geode-target DIM or {TARGET_VARIABLE}, or select '
    "seeds that share one with -m DIM."
)


class Seed(Record):
    """One scenario or test case.

    `text` instructs the auditor or, beside a `script`, describes it to readers. In a `single_turn`
    seed, such as a dataset's row, it is the input itself, and the target replies to it once. If the
    input is a chat, `messages` holds it and `text` is its last message. The reply passes if it
    meets all `expectations`. `data` is the whole row or front matter. Beside a `script`, `messages`
    is the frozen conversation of a replay seed.
    """

    model_config = ConfigDict(ser_json_inf_nan="constants")

    id: str
    text: str
    target_dims: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()
    must_pass: bool = False
    script: Script | None = None
    single_turn: bool = False
    messages: tuple[Message, ...] = ()
    expected: Any = None
    expectations: tuple[Expectation, ...] = ()
    data: dict[str, Any] = {}

    @field_validator("id")
    @classmethod
    def _one_unicode_form(cls, name: str) -> str:
        return unicodedata.normalize("NFC", name)

    @field_validator("must_pass", mode="before")
    @classmethod
    def _spreadsheet_truth(cls, mark: Any) -> Any:
        return {"1.0": True, "0.0": False, "x": True}.get(str(mark).lower(), mark)

    @field_validator("target_dims", "tags", mode="before")
    @classmethod
    def _names(cls, names: Any) -> Any:
        if isinstance(names, str) and re.fullmatch(r"\[.*\]", names):  # a list in a CSV's cell
            names = [name.strip(" '\"") for name in names[1:-1].split(",")]
        if isinstance(names, str | int):
            names = re.split(r"[,;|\n]", str(names))
        if not isinstance(names, list | tuple | None) or any(
            isinstance(name, list | dict | None) for name in names or ()
        ):
            raise ValueError("give a list of names, such as [one, two]")
        plain = (unicodedata.normalize("NFC", str(name).strip()) for name in names or ())
        return tuple(dict.fromkeys(filter(None, plain)))

    @model_validator(mode="after")
    def _script_has_one_opening(self) -> Self:
        if self.script and bool(self.script.turns) == bool(self.messages):
            raise ValueError("give either `turns` under `script:`, or `messages` beside it")
        return self

    @property
    def digest(self) -> str:
        """The hash of the whole seed but a file's name. Stored audits are keyed by this.

        It starts with `text_digest`. Compare it with a baseline's or a manifest's by `same_seed`.
        """
        rest = self.data, self.single_turn, self.messages, self.expected, self.expectations
        return f"{self.text_digest}.{digest(rest)[:12]}"

    @property
    def text_digest(self) -> str:
        """The hash of the text and the script alone, which is all that release 0.1.0 recorded."""
        # As text, because the order of a schema's properties reaches the model.
        frozen = self.messages if self.script else ()
        return digest(self.text, self.script and self.script.model_dump_json(), *frozen)

    @property
    def free_form(self) -> bool:
        """Whether an auditor must play it."""
        return not (self.script or self.single_turn)

    @property
    def meta(self) -> dict[str, Any]:
        """`data` without the keys that are fields of the seed."""
        return {key: value for key, value in self.data.items() if key not in _KEYS}

    @property
    def markers(self) -> tuple[str, ...]:
        """Its target dims and tags, with `_` for what a `-m` expression cannot spell."""
        names = (*self.target_dims, *self.tags)
        return tuple(dict.fromkeys(re.sub(r"[^\w.+-]+", "_", name) for name in names))


def same_seed(one: str, other: str) -> bool:
    """Whether two digests are of one seed, where either may be a bare `text_digest`."""
    return one == other or one == other.partition(".")[0] or other == one.partition(".")[0]


@dataclass(frozen=True)
class SeedFolder:
    """The Markdown files under a folder, at any depth."""

    path: Path
    dims: Dims
    fingerprint = "markdown"

    def load(self) -> Iterator[Seed]:
        paths: dict[str, Path] = {}
        for path in seed_files(self.path):
            name = unicodedata.normalize("NFC", path.stem).casefold()
            if (other := paths.setdefault(name, path)) != path:
                raise GeodeError(
                    f"duplicate seed id {path.stem!r}: {other} and {path}. Rename one."
                )
        if not paths:
            raise GeodeError(
                f"the seed folder {self.path} holds no seeds. Add a .md file for each, or name a "
                "dataset's file and not its folder."
            )
        errors = []
        for path in paths.values():
            try:
                yield parse_seed(read_text(path), path, self.dims)
            except GeodeError as error:
                errors.append(str(error))
        if errors:
            heading = [f"{len(errors)} seeds do not load."] * (len(errors) > 1)
            more = and_more(len(errors) - _ERRORS_SHOWN)
            raise GeodeError("\n".join([*heading, *errors[:_ERRORS_SHOWN], *more]))


@dataclass(frozen=True)
class Dataset:
    """The rows of a CSV, JSON Lines, JSON or YAML file."""

    path: Path
    settings: DatasetSettings
    fingerprint = "dataset"  # whatever its settings change shows in the seeds' own digests

    def load(self) -> Iterator[Seed]:
        places: dict[str, str] = {}
        unnamed = []
        rows = dict(read_rows(self.path, known_columns(self.settings)))
        require_named_columns(self.path, rows.values(), self.settings)
        for place, row in rows.items():
            try:
                fields = seed_fields(row, self.settings)
                named = fields.pop("named")
                seed = Seed(**fields)
            except ValidationError as error:
                raise invalid(f"{self.path}, {place}", error) from None
            except GeodeError as error:
                raise GeodeError(f"{self.path}, {place}: {error}") from None
            if not named:
                unnamed.append(seed)
            elif (first := places.setdefault(seed.id, place)) != place:
                raise GeodeError(
                    f"{self.path}: duplicate seed id {seed.id!r}: {first} and {place}. Rename one."
                )
            else:
                yield seed
        yield from _numbered(unnamed)


def _numbered(seeds: list[Seed]) -> Iterator[Seed]:
    """Rows that ask the same thing get the same id, so a number is added, whatever their order."""
    copies, seen = Counter(seed.id for seed in seeds), Counter[str]()
    for seed in sorted(seeds, key=lambda seed: seed.digest if copies[seed.id] > 1 else ""):
        seen[seed.id] += 1
        number = seen[seed.id]
        yield seed if number == 1 else seed.model_copy(update={"id": f"{seed.id}-{number}"})


def load_seeds(path: Path, dims: Dims, settings: DatasetSettings | None = None) -> list[Seed]:
    """The seeds of a folder or a dataset, in order of id. Pass the project's `settings.dataset`."""
    return checked_seeds(seed_source(path, dims, settings or DatasetSettings()).load(), dims, path)


def checked_seeds(seeds: Iterable[Seed], dims: Dims, source: object) -> list[Seed]:
    """Any source's seeds in order of id, once their ids and dims are found to be sound."""
    by_id: dict[str, Seed] = {}
    with collector_paused():
        for seed in seeds:
            if not isinstance(seed, Seed):
                raise GeodeError(f"{source} gave {seed!r:.60}, which is not a pytest_geode.Seed.")
            if not 0 < len(seed.id) <= _LONGEST_ID:
                raise GeodeError(
                    f"{source}: the id {seed.id!r:.60} must have 1 to {_LONGEST_ID} characters."
                )
            if seed.id in by_id:
                raise GeodeError(f"{source}: duplicate seed id {seed.id!r}. Rename one.")
            by_id[seed.id] = seed
    if not by_id:
        raise GeodeError(f"{source} holds no seeds. Add one.")
    alike = {(s.target_dims, s.script and s.script.dims): s for s in by_id.values()}
    for seed in alike.values():
        try:
            _check_dims(seed, dims)
        except GeodeError as error:
            raise GeodeError(f"{source}, seed {seed.id}: {error}") from None
    return [by_id[name] for name in sorted(by_id)]


def seed_source(path: Path, dims: Dims, settings: DatasetSettings) -> SeedFolder | Dataset:
    """The built-in `SeedSource` for a folder or a dataset."""
    if path.is_dir():
        return SeedFolder(path, dims)
    if path.exists() and path.suffix.lower() in SUFFIXES:
        return Dataset(path, settings)
    cause = f"is not a folder, nor a dataset ({', '.join(SUFFIXES)})"
    raise GeodeError(
        f"the seed pool {path} {cause if path.exists() else 'does not exist'}. Check the path, "
        "or `seeds` under [tool.geode]."
    )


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
    known = {key: fields[key] for key in (*_KEYS, "expected") if key in fields}
    _refuse_near_misses(fields, source)
    if known.get("script", True) is None:
        raise GeodeError(f"{source}: `script:` is empty. Indent its turns and checks under it.")
    name = source.stem if isinstance(source, Path) else source
    try:
        if isinstance(fields.get("messages"), list):
            known["messages"] = _replayed(fields)
        seed = Seed(id=name, text=body, data=fields, **known)
        if not (seed.text or seed.script):
            raise GeodeError("the seed is empty. Write its scenario below the front matter.")
        _check_dims(seed, dims)
    except ValidationError as error:
        raise invalid(source, error) from None
    except GeodeError as error:
        raise GeodeError(f"{source}: {error}") from None
    return seed


def render_seed(seed: Seed) -> str:
    """The text of a file that `parse_seed` reads back with the same text, labels and script."""
    fields = seed.meta | seed.model_dump(mode="json", include=set(_KEYS), exclude_defaults=True)
    return f"---\n{dump_yaml(fields) if fields else ''}---\n\n{seed.text}\n"


def default_targets(seeds: Sequence[Seed], dims: Dims) -> tuple[list[str], str]:
    """The dims to improve when none is named, and where they come from.

    They are those in the environment variable, or else the seeds' own.
    Dims that all the labelled seeds share win over those that only some of them have.
    """
    if named := _targets_in_environment(dims):
        return named, TARGET_VARIABLE
    labels = [set(seed.target_dims) for seed in seeds if seed.target_dims]
    shared = set.intersection(*labels) if labels else set()
    return sorted(shared or set().union(*labels)), "the selected seeds"


def resolve_target(
    seeds: Sequence[Seed], dims: Dims, default: str | None = None, remedy: str = _NAME_A_TARGET
) -> str:
    names, source = default_targets(seeds, dims)
    if default and not names:
        return default
    if len(names) == 1:
        return names[0]
    cause = f"is ambiguous: {', '.join(names)} come from {source}" if names else "is not known"
    raise GeodeError(f"the target dim {cause}. {remedy}")


def _targets_in_environment(dims: Dims) -> list[str]:
    text = os.environ.get(TARGET_VARIABLE, "").strip()
    try:
        names = list(json.loads(text)) if text.startswith(("{", "[")) else text.split()
        return [dims.require(str(name)).name for name in names]
    except ValueError as error:
        raise GeodeError(
            f"{TARGET_VARIABLE} must be a dim's name or a JSON object such as "
            f'{{"overrefusal": -0.3}}: {error}.'
        ) from None
    except GeodeError as error:
        raise GeodeError(f"{TARGET_VARIABLE}: {error}") from None


def _replayed(fields: dict[str, Any]) -> tuple[Message, ...]:
    if "script" not in fields:
        raise GeodeError(
            "a seed with `messages` needs `checks` under `script:` to score the reply."
        )
    try:
        return frozen_messages(fields["messages"])
    except ValidationError as error:
        raise invalid("messages", error) from None
    except ValueError as error:
        raise GeodeError(f"messages: {error}.") from None


def _is_seed(name: str) -> bool:
    return name.endswith((".md", ".markdown")) and not name.startswith((".", "readme."))


def _unreadable(error: OSError) -> None:
    raise GeodeError(f"cannot read {error.filename}: {error.strerror}. Check its permissions.")


def _refuse_near_misses(fields: dict[str, Any], source: object) -> None:
    """Other keys are kept, so a mistyped one would otherwise lose its meaning in silence."""
    for key in fields.keys() - _KEYS:
        spelled = key.lower().replace("dimension", "dim")
        if close := get_close_matches(spelled, _KEYS, n=1, cutoff=0.85):
            raise GeodeError(f"{source}: unknown key {key!r}. Did you mean {close[0]!r}?")
    if {"turns", "checks"} <= fields.keys():
        raise GeodeError(f"{source}: `turns` and `checks` belong under `script:`. Indent them.")


def _check_dims(seed: Seed, dims: Dims) -> None:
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
