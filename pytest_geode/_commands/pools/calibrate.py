"""From a folder or a dataset of candidates to a working pool and a held-out one."""

import json
import math
import os
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from pytest_geode._commands.batch import Batch, CommandContext, check_range
from pytest_geode._commands.pools import prompts
from pytest_geode._commands.pools.check import (
    MOST_ROWS,
    family,
    more_in_json,
    near_duplicates,
    overlap,
    seeds_table,
)
from pytest_geode._commands.pools.manifest import (
    ROWS_FILE,
    Manifest,
    Origin,
    PilotedSeed,
    PoolRole,
    check_destination,
    pool_hash,
    write_pools,
)
from pytest_geode._commands.pools.methods import (
    FAILURE,
    METHODS,
    RATED,
    Method,
    Pilots,
    best_first,
    elo_ratings,
    estimate,
    merits,
    pairings,
    usable,
)
from pytest_geode._commands.pools.pilots import Piloter, PoolBill
from pytest_geode._format import table
from pytest_geode._project.files import read_text
from pytest_geode._project.project import Project
from pytest_geode._project.records import Record, digest
from pytest_geode._project.rubric import rubric_of
from pytest_geode._project.runs import PILOT
from pytest_geode._project.seeds import Seed, resolve_target, seed_files
from pytest_geode._stats.dims import PASSED, Dim, Dims
from pytest_geode.errors import GeodeError, count, did_you_mean, some

MAX_SIZE = 10_000


class Calibrated(Record):
    """`ranking` has every usable candidate, best first; `dropped` says why the others are not.

    The `saturated` ones got the best score in every pilot, and are never chosen. `paths` holds what
    the settings should name for each pool.
    """

    out: Path
    paths: dict[PoolRole, Path]
    working: Manifest
    held_out: Manifest | None
    ranking: list[PilotedSeed]
    saturated: list[str]
    dropped: dict[str, str]
    notes: list[str]
    bill: PoolBill


def calibrate_seeds(
    folder: str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    *,
    dim: str | None = None,
    method: Method = "power",
    size: int = 5,
    held_out: int = 5,
    pilots: int = 3,
    scaffold: str | None = None,
    salt: str = "",
    max_cost: float | None = None,
    workers: int = 1,
    pytest_args: Sequence[str] = (),
    progress: Callable[[str], None] = lambda line: None,
    project: Project | None = None,
) -> Calibrated:
    """Pilot the seeds of a folder or a dataset and write the best to `out`, by default pools/DIM.

    `pilots` is the average for each candidate. `max_cost`, in US dollars, covers pilots and
    judgements together. Nothing is written unless all of them are done.
    """
    check_range("--size", size, 1, MAX_SIZE)
    check_range("--held-out", held_out, 0, MAX_SIZE)
    if method not in METHODS:
        raise GeodeError(f"unknown method {method!r}.{did_you_mean(method, METHODS)}")
    project = project or Project.find()
    context, source = CommandContext(project, max_cost, workers, progress), Path(folder)
    seeds = project.seeds(source)
    sought = _chosen_dim(dim, seeds, project.dims)
    piloter = Piloter(context, source, sought, pilots, scaffold, salt, pytest_args)
    calibration = _Calibration(piloter, seeds, method, size, held_out)
    destination = Path(out) if out else project.root / "pools" / sought.name
    with piloter.running():
        check_destination(destination, source, project)
        return calibration.run(destination)


class _Calibration:
    def __init__(
        self, piloter: Piloter, seeds: list[Seed], method: Method, size: int, held_out: int
    ) -> None:
        self._piloter, self._method, self._size, self._held_out = piloter, method, size, held_out
        self._seeds, self._dim = {seed.id: seed for seed in seeds}, piloter.dim
        context = piloter.context
        self._files = _files(piloter.folder, seeds, context.project.root)
        self._dropped = _unfit(seeds, self._dim, context.project)
        self._notes: list[str] = []
        judging = method in RATED and context.project.settings.models.judge
        self._judge = Batch(context, "judge", f"{method} rates seeds") if judging else None

    def run(self, out: Path) -> Calibrated:
        pilots, size, held_out = self._pilot(), self._size, self._held_out
        live = {name: self._seeds[name] for name, row in pilots.items() if any(row)}
        if not live:
            raise GeodeError(
                f"the candidates are saturated: every pilot got the best score on {self._dim.name}"
                ", so no pool of them could show an improvement. Write harder ones with "
                "`pytest-geode seeds generate`, try more --pilots, or choose another --dim."
            )
        ranking = self._ranking(pilots, self._rate(list(live.values())))
        working, held = split([live[e.id] for e in ranking if e.id in live], size, held_out)
        pools: dict[PoolRole, list[Seed]] = {"working": working, "held-out": held}
        manifests = [self._manifest(role, pool, ranking) for role, pool in pools.items() if pool]
        write_pools(out, [(each, self._texts(pools[each.role])) for each in manifests])
        file = ROWS_FILE if working[0].single_turn else ""
        self._notes += _shortfall(len(working), len(held), size, held_out, len(live))
        return Calibrated(
            out=out,
            paths={each.role: out / each.role / file for each in manifests},
            working=manifests[0],
            held_out=manifests[1] if held else None,
            ranking=ranking,
            saturated=[name for name in pilots if name not in live],
            dropped=self._dropped,
            notes=[*self._notes, *self._piloter.run.notes],
            bill=self._piloter.bill,
        )

    def _pilot(self) -> Pilots:
        seeds = [seed for name, seed in self._seeds.items() if name not in self._dropped]
        if len(seeds) < self._size + self._held_out:
            examples = "".join(f"\n  {n}: {why}" for n, why in list(self._dropped.items())[:5])
            raise GeodeError(
                f"{len(seeds)} candidates for {self._dim.name} cannot fill pools of {self._size} "
                f"and {self._held_out}. Add more, or lower --size or --held-out.{examples}"
            )
        pilots = self._piloter.race(seeds, self._method, self._size)
        for seed in seeds:
            if seed.id not in pilots:
                self._dropped[seed.id] = "deselected"
            elif not usable(pilots[seed.id]):
                self._dropped[seed.id] = f"most of its pilots had no score for {self._dim.name}"
            elif seed.script and seed.messages and max(p or 0 for p in pilots[seed.id]) <= FAILURE:
                self._dropped[seed.id] = "it is a replay, and did not fail again"
        return {name: row for name, row in pilots.items() if name not in self._dropped}

    def _rate(self, seeds: Sequence[Seed]) -> dict[str, float]:
        """Each pair is judged in both orders and the two are averaged, so position cannot win."""
        alone = "The seeds were chosen from the pilots alone"
        if not self._judge:
            rated_method = self._method in RATED
            why = "no judge model is set" if rated_method else f"{self._method} uses no ratings"
            self._notes.append(f"{alone}: {why}.")
            return {}
        self._piloter.context.progress(f"rating the {len(seeds)} seeds that have headroom")
        # In order of id, neighbours would often be variants of one idea. Hashes shuffle them.
        shown = {s.id: prompts.shown(s) for s in sorted(seeds, key=lambda seed: seed.text_digest)}
        pairs = pairings(list(shown))
        orders = [order for a, b in pairs for order in ((a, b), (b, a))]
        texts = (f"first: {shown[a]}\nsecond: {shown[b]}" for a, b in orders)
        prompt, schema = prompts.rater(self._dim), Preference.model_json_schema()
        answers = self._judge.run_all([self._judge.query(prompt, t, schema, _share) for t in texts])
        results, problems, flipped = [], [], 0
        for (a, b), forth, back in zip(pairs, answers[::2], answers[1::2], strict=True):
            if problem := forth.problem or back.problem:
                problems.append(problem)
            else:
                results.append((a, b, (forth.value + 1 - back.value) / 2))
                flipped += forth.value == back.value != 0.5
        if problems:
            self._notes.append(f"{len(problems)} pairs went unjudged: {problems[0]}")
        self._notes.append(
            f"The judge compared {len(results)} pairs in both orders. In {flipped} its choice "
            "followed the order, which counts as a draw."
            if results
            else f"{alone}: no pair was judged."
        )
        return elo_ratings(shown, results) if results else {}

    def _ranking(self, pilots: Pilots, ratings: Mapping[str, float]) -> list[PilotedSeed]:
        found, dim = estimate(pilots), self._dim
        merit = merits(self._method, found, self._size, ratings)
        step = math.copysign(dim.point, dim.worst - dim.best)
        entries = {
            name: PilotedSeed(
                id=name,
                hash=self._seeds[name].digest,
                origin=Origin.of(self._seeds[name], self._files[name][0]),
                pilots=len(pilots[name]),
                unscored=pilots[name].count(None),
                difficulty=dim.best + step * found.mean[index],
                noise=dim.point * found.sd[index],
                expected=dim.best + step * found.headroom.mean[index],
                elo=ratings.get(name),
                merit=merit[index],
            )
            for index, name in enumerate(found.ids)
        }
        return [entries[name] for name in best_first(merit, found)]

    def _texts(self, pool: Sequence[Seed]) -> dict[str, str]:
        texts = {f"{seed.id}.md": self._files[seed.id][1] for seed in pool}
        return {ROWS_FILE: "".join(texts.values())} if pool[0].single_turn else texts

    def _manifest(
        self, role: PoolRole, pool: Sequence[Seed], ranking: list[PilotedSeed]
    ) -> Manifest:
        run, ids = self._piloter.run, {seed.id for seed in pool}
        return Manifest(
            role=role,
            hash=pool_hash(pool),
            dim=self._dim.name,
            method=self._method,
            scaffold=run.arms[PILOT].scaffold,
            target=digest(run.arms[PILOT].target),
            scoring_config=run.scoring_config,
            seeds=tuple(entry for entry in ranking if entry.id in ids),
        )


def split(ranked: Sequence[Seed], size: int, held_out: int) -> tuple[list[Seed], list[Seed]]:
    """The working pool, of the best seeds, and a held-out one with no relative or copy of them.

    If there are too few seeds for both pools, each gets its share.
    """
    share = min(math.ceil(len(ranked) * size / (size + held_out)), len(ranked) - bool(held_out))
    working = list(ranked[: max(1, min(size, share))])
    families = set(map(family, working))
    rest = [seed for seed in ranked[len(working) :] if family(seed) not in families]
    # What counts as a shared template depends on the seeds compared, so check these very ones.
    while copies := {each.second for each in overlap(working, rest[:held_out])}:
        rest = [seed for seed in rest if seed.id not in copies]
    return working, rest[:held_out]


class Preference(BaseModel):
    reason: str
    better: Literal["first", "second", "neither"]


def _share(reply: Any) -> float:
    """The first seed's share of the win."""
    return {"first": 1.0, "neither": 0.5, "second": 0.0}[Preference.model_validate(reply).better]


def _files(pool: Path, seeds: Sequence[Seed], root: Path) -> dict[str, tuple[Path, str]]:
    """Each seed's file as a manifest shows it, and its Markdown or its row as JSON."""
    # A manifest gets committed, so it holds no path from outside the project.
    top = pool.resolve()
    shown = top.relative_to(root) if top.is_relative_to(root) else Path(top.name)
    if not pool.is_dir():
        return {s.id: (shown, json.dumps(s.data, ensure_ascii=False) + "\n") for s in seeds}
    return {
        unicodedata.normalize("NFC", path.stem): (shown / path.relative_to(pool), read_text(path))
        for path in seed_files(pool)
    }


def _chosen_dim(name: str | None, seeds: Sequence[Seed], dims: Dims) -> Dim:
    default = PASSED.name if seeds[0].single_turn else None
    dim = dims.require(name or resolve_target(seeds, dims, default, "Name one with --dim."))
    if not dim.bounded:
        raise GeodeError(f"{dim.name} has no worst score to measure seeds by. Name another --dim.")
    return dim


def _unfit(seeds: Sequence[Seed], dim: Dim, project: Project) -> dict[str, str]:
    """The candidates that are not worth a pilot, and why."""
    settings = project.settings
    # A dim with no rubric may be one that the audit test scores by itself.
    checks_decide = settings.models.target and rubric_of(dim) and not settings.judge_scripted
    unfit = {
        seed.id: f"its script has no check for {dim.name}"
        for seed in seeds
        if checks_decide and seed.script and dim.name not in seed.script.dims
    }
    copies = near_duplicates([seed for seed in seeds if seed.id not in unfit])
    return unfit | {each.second: f"a near-duplicate of {each.first}" for each in copies}


def _shortfall(working: int, held: int, size: int, held_out: int, live: int) -> Iterator[str]:
    if (working, held) == (size, held_out):
        return
    cause = (
        f"only {live} of the candidates showed any headroom, and the others would add only cost"
        if live < size + held_out
        else "the other seeds with headroom are relatives of the working pool's"
    )
    yield f"The pools have {working} and {held} seeds, not {size} and {held_out}: {cause}."


def calibrated_text(done: Calibrated, root: Path) -> str:
    pools = [pool for pool in (done.working, done.held_out) if pool]
    roles = {entry.id: pool.role for pool in pools for entry in pool.seeds}
    saturated = set(done.saturated)
    live = [entry for entry in done.ranking if entry.id not in saturated]
    shown = [entry for place, entry in enumerate(live) if place < 15 or entry.id in roles]
    parts = [
        f"{count(len(done.ranking), 'candidate')} for {done.working.dim}, best first by "
        f"{done.working.method}",
        seeds_table(shown, roles) + more_in_json(len(live) - len(shown)),
    ]
    if saturated:
        parts.append(
            f"{len(saturated)} got the best score in every pilot: {some(done.saturated, 3)}"
        )
    if done.dropped:
        rows = list(done.dropped.items())
        parts.append(
            table(["dropped", "why"], rows[:MOST_ROWS], "ll") + more_in_json(len(rows) - MOST_ROWS)
        )
    parts.append("\n".join([*done.notes, done.bill.text()]))
    paths = (Path(os.path.relpath(path, root)).as_posix() for path in done.paths.values())
    lines = [f'  {key} = "{path}"' for key, path in zip(("seeds", "held_out"), paths, strict=False)]
    parts.append("\n".join(["To use the result, set this under [tool.geode]:", *lines]))
    parts.append("These scores chose the seeds, so they are no baseline: gates measure afresh.")
    return "\n\n".join(parts)
