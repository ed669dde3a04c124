"""From a folder or a dataset of candidates to a working pool and a held-out one."""

import json
import os
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from pytest_geode._commands.pools.check import load_pool
from pytest_geode._commands.pools.context import PoolBill, PoolContext, PoolSpending, check_range
from pytest_geode._commands.pools.manifest import (
    ROWS_FILE,
    Manifest,
    PilotedSeed,
    PoolRole,
    check_destination,
    pool_hash,
    write_pools,
)
from pytest_geode._commands.pools.methods import FAILURE, METHODS, RATED, Method, Pilots, usable
from pytest_geode._commands.pools.pilots import Piloter
from pytest_geode._commands.pools.questions import Asker
from pytest_geode._commands.pools.rating import rate
from pytest_geode._commands.pools.similarity import near_duplicates
from pytest_geode._commands.pools.standings import Candidate, split, standings
from pytest_geode._project.files import read_text
from pytest_geode._project.project import Project
from pytest_geode._project.records import Record, digest
from pytest_geode._project.rubric import rubric_of
from pytest_geode._project.runs import PILOT
from pytest_geode._project.seeds import Seed, seed_files
from pytest_geode._project.targeting import candidates as named_dims
from pytest_geode._stats.dims import PASSED, Dim, Dims
from pytest_geode.errors import GeodeError, did_you_mean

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
    spending = PoolSpending(project.settings, max_cost)
    context = PoolContext(project, spending, pilots, scaffold, salt, workers, pytest_args, progress)
    calibration = _Calibration(context, Path(folder), dim, method)
    destination = Path(out) if out else project.root / "pools" / calibration.dim.name
    with context.locked(calibration.dim):
        check_destination(destination, Path(folder), project)
        return calibration.run(destination, size, held_out)


class _Calibration:
    def __init__(self, context: PoolContext, folder: Path, dim: str | None, method: Method) -> None:
        project = context.project
        self._context, self._method = context, method
        self._candidates = _read(folder, project)
        seeds = [each.seed for each in self._candidates.values()]
        self.dim = _chosen_dim(dim, seeds, project.dims)
        self._dropped = _unfit(seeds, self.dim, project)
        self._notes: list[str] = []
        self._piloter = Piloter(context, folder, self.dim)
        judging = method in RATED and project.settings.models.judge
        self._judge = Asker(context, "judge", f"{method} rates seeds") if judging else None

    def run(self, out: Path, size: int, held_out: int) -> Calibrated:
        pilots = self._pilot(size, held_out)
        live = {name: self._candidates[name].seed for name, row in pilots.items() if any(row)}
        if not live:
            raise GeodeError(
                f"the candidates are saturated: every pilot got the best score on {self.dim.name}, "
                "so no pool of them could show an improvement. Write harder ones with "
                "`pytest-geode seeds generate`, try more --pilots, or choose another --dim."
            )
        ratings = self._rate(list(live.values()))
        ranking = standings(self._candidates, pilots, ratings, self.dim, self._method, size)
        working, held = split([live[e.id] for e in ranking if e.id in live], size, held_out)
        pools: dict[PoolRole, list[Seed]] = {"working": working, "held-out": held}
        manifests = [self._manifest(role, pool, ranking) for role, pool in pools.items() if pool]
        write_pools(out, [(each, self._files(pools[each.role])) for each in manifests])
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
            bill=self._context.spending.bill,
        )

    def _pilot(self, size: int, held_out: int) -> Pilots:
        seeds = [c.seed for name, c in self._candidates.items() if name not in self._dropped]
        if len(seeds) < size + held_out:
            examples = "".join(f"\n  {n}: {why}" for n, why in list(self._dropped.items())[:5])
            raise GeodeError(
                f"{len(seeds)} candidates for {self.dim.name} cannot fill pools of {size} and "
                f"{held_out}. Add more, or lower --size or --held-out.{examples}"
            )
        pilots = self._piloter.race(seeds, self._method, size)
        for seed in seeds:
            if seed.id not in pilots:
                self._dropped[seed.id] = "deselected"
            elif not usable(pilots[seed.id]):
                self._dropped[seed.id] = f"most of its pilots had no score for {self.dim.name}"
            elif seed.script and seed.messages and max(p or 0 for p in pilots[seed.id]) <= FAILURE:
                self._dropped[seed.id] = "it is a replay, and did not fail again"
        return {name: row for name, row in pilots.items() if name not in self._dropped}

    def _rate(self, seeds: Sequence[Seed]) -> dict[str, float]:
        alone = "The seeds were chosen from the pilots alone"
        if not self._judge:
            rated_method = self._method in RATED
            why = "no judge model is set" if rated_method else f"{self._method} uses no ratings"
            self._notes.append(f"{alone}: {why}.")
            return {}
        self._context.progress(f"rating the {len(seeds)} seeds that have headroom")
        rated = rate(seeds, self.dim, self._judge)
        if rated.problems:
            self._notes.append(f"{len(rated.problems)} pairs went unjudged: {rated.problems[0]}")
        self._notes.append(
            f"The judge compared {rated.judged} pairs in both orders. In {rated.flipped} its "
            "choice followed the order, which counts as a draw."
            if rated.judged
            else f"{alone}: no pair was judged."
        )
        return rated.elo

    def _files(self, pool: Sequence[Seed]) -> dict[str, str]:
        texts = {f"{seed.id}.md": self._candidates[seed.id].text for seed in pool}
        return {ROWS_FILE: "".join(texts.values())} if pool[0].single_turn else texts

    def _manifest(
        self, role: PoolRole, pool: Sequence[Seed], ranking: list[PilotedSeed]
    ) -> Manifest:
        run, ids = self._piloter.run, {seed.id for seed in pool}
        return Manifest(
            role=role,
            hash=pool_hash(pool),
            dim=self.dim.name,
            method=self._method,
            scaffold=run.arms[PILOT].scaffold,
            target=digest(run.arms[PILOT].target),
            scoring_config=run.scoring_config,
            seeds=tuple(entry for entry in ranking if entry.id in ids),
        )


def _read(pool: Path, project: Project) -> dict[str, Candidate]:
    seeds = load_pool(pool, project)
    # A manifest gets committed, so it holds no path from outside the project.
    top = pool.resolve()
    shown = top.relative_to(project.root) if top.is_relative_to(project.root) else Path(top.name)
    if not pool.is_dir():
        rows = {seed.id: json.dumps(seed.data, ensure_ascii=False) + "\n" for seed in seeds}
        return {seed.id: Candidate(seed, shown.as_posix(), rows[seed.id]) for seed in seeds}
    paths = {unicodedata.normalize("NFC", path.stem): path for path in seed_files(pool)}
    return {
        seed.id: Candidate(
            seed, (shown / paths[seed.id].relative_to(pool)).as_posix(), read_text(paths[seed.id])
        )
        for seed in seeds
    }


def _chosen_dim(name: str | None, seeds: Sequence[Seed], dims: Dims) -> Dim:
    names, source = ([name], "") if name else named_dims(seeds, dims)
    if not names and seeds[0].single_turn:
        names = [PASSED.name]
    if len(names) != 1:
        cause = f"is ambiguous: {', '.join(names)} come from {source}" if names else "is not known"
        raise GeodeError(f"the dim to calibrate for {cause}. Name one with --dim.")
    if not (dim := dims.require(names[0])).bounded:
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
