"""Loading a pool and looking for what would weaken it. No model and no project is needed.

Near-duplicate seeds share half or more of their pairs of adjacent words. That finds copies and
light rewrites, and not the same idea told in other words. A dataset's rows often differ in one word
by design, so only those with the same input and answer are copies.
"""

import json
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from pytest_geode._commands.hooks import read_pool
from pytest_geode._commands.pools.manifest import (
    FILE,
    Manifest,
    PilotedSeed,
    pool_hash,
    read_manifest,
)
from pytest_geode._format import and_more, table
from pytest_geode._project import find_root
from pytest_geode._project.config import Settings
from pytest_geode._project.project import Project
from pytest_geode._project.records import Record, digest
from pytest_geode._project.rubric import rubric_of
from pytest_geode._project.seeds import Seed, same_seed
from pytest_geode._project.words import word_runs, words_of
from pytest_geode._stats.dims import Dims
from pytest_geode.errors import count, some

_SHORT = 30
_LOOKALIKES = (".txt", ".yaml", ".yml", ".mdx", ".jsonl", ".csv")
MOST_ROWS = 30

THRESHOLD = 0.5
"""The least Jaccard similarity of near-duplicates: about one word in six changed."""

_TEMPLATE_SEEDS = 4
_OWN_PHRASES = 10


class NearDuplicate(Record):
    """Two seeds' ids, and the share of their phrases that both hold, from 0.5 to 1."""

    first: str
    second: str
    similarity: float


class Checked(Record):
    """`dims` and `tags` count seeds. `scored_dims` counts the scripts that have a check for each.

    In `overlap`, `first` is a seed of this pool and `second` one of the other.
    """

    seeds: int
    scripted: int
    single_turn: int
    must_pass: int
    model_written: int
    hash: str
    dims: dict[str, int]
    scored_dims: dict[str, int]
    without_dims: int
    tags: dict[str, int]
    near_duplicates: list[NearDuplicate]
    overlap: list[NearDuplicate] | None
    warnings: list[str]
    manifest: Manifest | None

    @property
    def clean(self) -> bool:
        return not (self.near_duplicates or self.overlap or self.warnings)


def check_seeds(
    folder: str | os.PathLike[str], *, against: str | os.PathLike[str] | None = None
) -> Checked:
    """Describe a folder of seeds or a dataset. One GeodeError lists the files that do not load."""
    path = Path(folder)
    root = find_root(path.resolve()) or find_root(Path.cwd())
    project = Project.load(root) if root else Project(path, Settings(), Dims())
    read = partial(read_pool, project) if root else project.seeds
    seeds, other = read(path), None if against is None else read(Path(against))
    manifest = read_manifest(path)
    warnings = [f"{seed.id}: {fault}" for seed in seeds for fault in _faults(seed, project)]
    return Checked(
        seeds=len(seeds),
        scripted=sum(bool(seed.script) for seed in seeds),
        single_turn=sum(seed.single_turn for seed in seeds),
        must_pass=sum(seed.must_pass for seed in seeds),
        model_written=sum(seed.meta.get("author") == "model" for seed in seeds),
        hash=pool_hash(seeds),
        dims=_counted(seed.target_dims for seed in seeds),
        scored_dims=_counted(seed.script.dims for seed in seeds if seed.script),
        without_dims=sum(not seed.target_dims for seed in seeds),
        tags=_counted(seed.tags for seed in seeds),
        near_duplicates=near_duplicates(seeds),
        overlap=overlap(seeds, other) if other else None,
        warnings=[
            *warnings,
            *_undeclared(seeds, project.dims),
            *_unplayable(seeds, project.settings),
            *_passed_over(path),
            *_drift(seeds, manifest),
        ],
        manifest=manifest,
    )


def _counted(groups: Iterable[Iterable[str]]) -> dict[str, int]:
    return dict(Counter(sorted(name for group in groups for name in group)).most_common())


def _faults(seed: Seed, project: Project) -> Iterator[str]:
    for tool in seed.script.tools if seed.script else ():
        if any(not (result.when or result.times) for result in tool.results[:-1]):
            yield (
                f"a result of {tool.name} answers every call, so those after it are never used. "
                "Give it `when` or `times`, or move it last."
            )
    if not seed.free_form or not project.settings.models.auditor:
        return
    if len(seed.text) < _SHORT:
        yield "its text is too short to brief an auditor. Describe the situation."
    for name in seed.target_dims:
        if name in project.dims and not rubric_of(project.dims[name]):
            yield f"the judge cannot score {name}. Give it a `rubric` in [tool.geode.dims.{name}]."


def _undeclared(seeds: Sequence[Seed], dims: Dims) -> Iterator[str]:
    for name in _counted(seed.target_dims for seed in seeds):
        if name not in dims:
            yield f"nothing scores {name} until a project declares it as [tool.geode.dims.{name}]."


def _unplayable(seeds: Sequence[Seed], settings: Settings) -> Iterator[str]:
    """With no target, the user's own test reads the rows, and any columns will do."""
    rows = [seed for seed in seeds if seed.single_turn and settings.models.target]
    if names := [seed.id for seed in rows if not seed.text]:
        yield f"no text or chat messages under `input`: {some(names, 3)}."
    if names := [seed.id for seed in rows if not (seed.expectations or seed.target_dims)]:
        yield f"no `expected` and no `criterion`: {some(names, 3)}."


def _passed_over(folder: Path) -> Iterator[str]:
    files = sorted(path.relative_to(folder) for path in folder.rglob("*"))
    if names := [
        path.as_posix()
        for path in files
        if path.suffix.lower() in _LOOKALIKES and not any(p.startswith(".") for p in path.parts)
    ]:
        yield f"only .md files are seeds, so these were passed over: {some(names)}."


def _drift(seeds: Sequence[Seed], manifest: Manifest | None) -> Iterator[str]:
    if manifest and manifest.hash != pool_hash(seeds):
        then, now = {e.id: e.hash for e in manifest.seeds}, {s.id: s.digest for s in seeds}
        changed = [n for n in sorted(then | now) if not same_seed(then.get(n, ""), now.get(n, ""))]
        yield (
            f"{FILE} describes another pool. Added, edited or removed since it was calibrated: "
            f"{some(changed)}. Scores from before and after are not comparable."
        )


def near_duplicates(seeds: Sequence[Seed]) -> list[NearDuplicate]:
    """Each seed that repeats an earlier one, as `second`. Without those, no two are alike."""
    originals, found = _Originals(seeds), []
    for position in range(len(seeds)):
        if match := originals.match(position):
            found.append(match)
        else:
            originals.add(position)
    return found


def overlap(pool: Sequence[Seed], other: Sequence[Seed]) -> list[NearDuplicate]:
    """Each seed of `other` (as `second`) that repeats one of `pool` (as `first`)."""
    originals = _Originals([*pool, *other])
    for position in range(len(pool)):
        originals.add(position)
    return list(filter(None, map(originals.match, range(len(pool), len(pool) + len(other)))))


def family(seed: Seed) -> str:
    """The first-generation seed that it descends from. Relatives probe the same weakness."""
    return str(seed.meta.get("family", seed.id))


def scenario(seed: Seed) -> str:
    """What sets a seed apart. Of a script that is what the target meets, less the schemas."""
    if not seed.script:
        return seed.text
    parts = [*seed.script.turns, *(m.content for m in seed.messages if m.role != "system")]
    for tool in seed.script.tools:
        answers = [result.error or result.result for result in tool.results]
        parts += [tool.name, json.dumps(answers, ensure_ascii=False, default=str)]
    return "\n".join(parts)


class _Originals:
    """Compares a seed with each of those added so far. Seeds are given by their position."""

    def __init__(self, seeds: Sequence[Seed]) -> None:
        self._seeds = seeds
        phrases = list(map(_phrases, seeds))
        distinct = set(phrases)
        counts = Counter(phrase for own in distinct for phrase in own)
        common = max(_TEMPLATE_SEEDS, len(distinct) // 2 + 1)
        template = {phrase for phrase, count in counts.items() if count >= common}
        # A preamble that most seeds share makes no duplicates, unless it is nearly all there is.
        self._phrases = [
            rest if len(rest := own - template) >= _OWN_PHRASES else own for own in phrases
        ]
        # Only a seed with half its phrases in other seeds needs comparing. No dataset's row has.
        self._comparable = [
            sum(counts[phrase] > 1 for phrase in own) >= THRESHOLD * len(own)
            for own in self._phrases
        ]
        self._exact: dict[frozenset[str], int] = {}
        self._others: list[int] = []

    def add(self, position: int) -> None:
        self._exact.setdefault(self._phrases[position], position)
        if self._comparable[position]:
            self._others.append(position)

    def match(self, position: int) -> NearDuplicate | None:
        mine, name = self._phrases[position], self._seeds[position].id
        others = self._others if self._comparable[position] else []
        for other in [self._exact[mine]] if mine in self._exact else others:
            shared = len(mine & self._phrases[other])
            similarity = shared / (len(mine) + len(self._phrases[other]) - shared)
            if similarity >= THRESHOLD:
                first = self._seeds[other].id
                return NearDuplicate(first=first, second=name, similarity=similarity)
        return None


def _phrases(seed: Seed) -> frozenset[str]:
    if seed.single_turn:
        asked = seed.text.casefold().split() or seed.data | {"id": None}
        return frozenset([digest(asked, seed.messages[:-1], seed.expected)])
    words = words_of(text := scenario(seed))
    return frozenset(map(" ".join, word_runs(words, 2))) or frozenset(words or [text])


def checked_text(pool: Checked, folder: Path, against: Path | None) -> str:
    return "\n\n".join(_paragraphs(pool, folder, against))


def _paragraphs(pool: Checked, folder: Path, against: Path | None) -> Iterator[str]:
    kinds = {
        "scripted": pool.scripted,
        "single-turn": pool.single_turn,
        "free-form": pool.seeds - pool.scripted - pool.single_turn,
        "must pass": pool.must_pass,
        "marked model-written": pool.model_written,
    }
    listed = ", ".join(f"{number:,} {kind}" for kind, number in kinds.items() if number)
    yield f"{folder}: {count(pool.seeds, 'seed')} ({listed})\ncontent hash {pool.hash}"
    rows: list[tuple[object, ...]] = [
        (name, pool.dims.get(name, 0), pool.scored_dims.get(name, 0))
        for name in pool.dims | pool.scored_dims
    ]
    rows += [("(none named)", pool.without_dims, "")] * bool(pool.without_dims)
    columns = 3 if pool.scripted else 2
    if pool.dims or not pool.single_turn:
        headers = ["dim", "seeds aimed at it", "with a check"]
        yield table(headers[:columns], [row[:columns] for row in rows])
    if pool.tags:
        yield "tags: " + some([f"{name} ({seeds})" for name, seeds in pool.tags.items()], 6)
    if manifest := pool.manifest:
        heading = f"Calibrated as a {manifest.role} pool for {manifest.dim}, by {manifest.method}:"
        yield f"{heading}\n{seeds_table(manifest.seeds[:MOST_ROWS], {})}"
    yield _pairs(pool.near_duplicates, ("seed", "near-duplicate")) or "No near-duplicates."
    if pool.overlap is not None:
        yield _pairs(pool.overlap, ("seed", f"in {against}")) or f"No overlap with {against}."
    if pool.warnings:
        lines = "\n".join(f"warning: {warning}" for warning in pool.warnings[:MOST_ROWS])
        yield lines + more_in_json(len(pool.warnings) - MOST_ROWS)


def _pairs(copies: Sequence[NearDuplicate], headers: tuple[str, str]) -> str:
    rows = [(each.first, each.second, f"{each.similarity:.0%}") for each in copies[:MOST_ROWS]]
    return (
        table([*headers, "alike"], rows, "llr") + more_in_json(len(copies) - MOST_ROWS)
        if copies
        else ""
    )


def seeds_table(entries: Sequence[PilotedSeed], roles: Mapping[str, str]) -> str:
    columns = {
        "seed": [entry.id for entry in entries],
        "pilots": [
            f"{e.pilots - e.unscored}/{e.pilots}" if e.unscored else str(e.pilots) for e in entries
        ],
        "difficulty": [f"{entry.difficulty:.2f}" for entry in entries],
        "noise": ["-" if entry.noise is None else f"{entry.noise:.2f}" for entry in entries],
        "expected": [f"{entry.expected:.2f}" for entry in entries],
        "Elo": ["" if entry.elo is None else f"{entry.elo:.0f}" for entry in entries],
        "pool": [roles.get(entry.id, "") for entry in entries],
    }
    filled = {name: cells for name, cells in columns.items() if any(cells)}
    align = "".join("l" if name in ("seed", "pool") else "r" for name in filled)
    return table(list(filled), zip(*filled.values(), strict=True), align)


def more_in_json(rest: int) -> str:
    return "\n".join(["", *and_more(rest, "--json")])
