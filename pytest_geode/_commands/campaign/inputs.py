"""What a campaign starts from, all checked before anything is spent."""

import argparse
import os
import shlex
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

from pytest_geode._audit.preflight import bound, require_grader, scoring_config
from pytest_geode._commands.campaign.drafts import TRIES
from pytest_geode._commands.campaign.evals import Pool, Pools
from pytest_geode._commands.campaign.finals import MAX_K
from pytest_geode._commands.campaign.folder import POOLS
from pytest_geode._commands.campaign.ledger_events import Options
from pytest_geode._commands.campaign.mutator import check_mutable
from pytest_geode._commands.campaign.target_choice import LEAST_EFFECT, stage_alpha, stage_gate
from pytest_geode._commands.pools.check import overlap
from pytest_geode._models.budget import cost_bound
from pytest_geode._models.structured import ASKS
from pytest_geode._project.config import ModelSettings
from pytest_geode._project.project import Project
from pytest_geode._project.records import Usage, digest
from pytest_geode._project.scaffold import parse_scaffold
from pytest_geode._project.seeds import Seed, default_targets, load_seeds, seed_files
from pytest_geode._project.snapshot import Snapshot
from pytest_geode._run.job_runner import JobRunner
from pytest_geode._stats.comparison import Comparison
from pytest_geode._stats.search import check_search
from pytest_geode.errors import GeodeError, some
from pytest_geode.protocols import Proposer

LEAST_TO_SPLIT, HELD_OUT_SHARE = 30, 0.4


class Ceiling(NamedTuple):
    """`calls` are to models, re-asks and the mutator included, but not repeats after an outage.

    `cost` is the cap in US dollars, at which the campaign stops.
    """

    audits: int
    calls: int
    cost: float | None


@dataclass(frozen=True)
class Paths:
    """All absolute. None means that there is none; marked tests need no `seeds`."""

    out: Path
    scaffold: Path
    seeds: Path | None
    held_out: Path | None
    proposals: Path | None


@dataclass(frozen=True)
class Inputs:
    """`working` and `held_out` are the pools as their files have them, before pytest's filters."""

    project: Project
    paths: Paths
    gen0: Snapshot
    working: Sequence[Seed]
    held_out: Sequence[Seed]
    proposer: Proposer | None = None

    @classmethod
    def read(cls, project: Project, paths: Paths) -> Self:
        _check_apart(project, paths)
        if not shutil.which("git"):
            raise GeodeError(
                "a campaign merges proposals and writes its patch with git. Install it."
            )
        gen0 = Snapshot.read(paths.scaffold)
        parse_scaffold(gen0, paths.scaffold)
        working, held_out = (
            load_seeds(path, project.dims, project.settings.dataset) if path else []
            for path in (paths.seeds, paths.held_out)
        )
        if twins := overlap(working, held_out) if held_out else ():
            pairs = some([f"{pair.second} repeats {pair.first}" for pair in twins])
            raise GeodeError(
                f"the held-out pool {paths.held_out} overlaps the working pool {paths.seeds}: "
                f"{pairs}. It could not show that a gain is general. Remove those seeds from it."
            )
        return cls(project, paths, gen0, working, held_out)

    def mutator(self, options: Options) -> ModelSettings | None:
        """The mutator's settings, if the campaign needs one."""
        if self.proposer or not options.lead:
            return None
        check_mutable(self.gen0)
        return require_grader(self.project.settings, "mutator", "no --proposals folder is given")

    def check(self, options: Options) -> None:
        """Refuse gates that could never accept, and a cost cap that could not be held."""
        dims, seeds = self.project.dims, self.working
        named, _ = default_targets(seeds, dims)
        target = options.target or (named[0] if len(named) == 1 else None)
        effect = options.effect if target else LEAST_EFFECT
        gate = stage_gate(options, target, effect, stage_alpha(options))
        if options.budget:
            check_search(gate, dims, options.budget, options.proposal_cost, share=0.6)
        for pool in filter(None, (seeds, self.held_out)):
            Comparison(gate, [seed.id for seed in pool], dims=dims)
        models = dict(self.project.settings.models) | {"mutator": self.mutator(options)}
        for role, model in models.items() if options.max_cost else ():
            if isinstance(model, ModelSettings) and cost_bound(model, 1, 1) is None:
                raise GeodeError(
                    f"--max-cost cannot be held, because the price of the {role} is unknown. Set "
                    f"its `price` under [tool.geode.models.{role}]."
                )

    def fingerprints(self, pytest_args: Sequence[str]) -> dict[str, str]:
        """What every step of a campaign must share, by the name that an error gives it."""
        settings, target = self.project.settings, self.project.settings.models.target
        parts = {
            "the scaffold": self.gen0.digest,
            "the seeds": [(s.id, _pinned(s), s.markers) for s in self.working],
            "the held-out seeds": [(s.id, _pinned(s)) for s in self.held_out],
            "the filter on seeds": _filters(pytest_args),
            "the target's settings": target and target.identity(),
            **{
                f"the {name}": part
                for name, part in scoring_config(settings, self.project.dims).items()
            },
        }
        return {name: digest(part) for name, part in parts.items()}

    def freeze_pools(self) -> None:
        """Copy the seeds, so that an edit in mid-campaign cannot reach an audit."""
        shutil.rmtree(self.paths.out / POOLS, ignore_errors=True)
        for pool, copy in zip((self.paths.seeds, self.paths.held_out), self.frozen, strict=True):
            if pool and copy:
                folder = Path(copy) if pool.is_dir() else Path(copy).parent
                folder.mkdir(parents=True, exist_ok=True)
                for file in seed_files(pool) if pool.is_dir() else [pool]:
                    shutil.copyfile(file, folder / file.name)

    @property
    def frozen(self) -> list[str | None]:
        """Where the copies of the two pools lie."""
        folder = self.paths.out / POOLS
        pools = {"working": self.paths.seeds, "held-out": self.paths.held_out}
        return [
            str(folder / name / ("" if pool.is_dir() else pool.name)) if pool else None
            for name, pool in pools.items()
        ]

    def select(self, runner: JobRunner, path: str | None, other: str | None) -> Pools:
        """The seeds that the evals run. Cases of a dataset or of marked tests are split in two."""
        seeds, held_out = runner.seeds(path), runner.seeds(other) if other else []
        if shared := sorted({seed.digest for seed in seeds} & {seed.digest for seed in held_out}):
            names = some([seed.id for seed in held_out if seed.digest in shared])
            raise GeodeError(
                f"the evals run {names} on the held-out pool and on the working one alike. Marked "
                "tests bring their own cases: unset `held_out`, and those are split for you."
            )
        markdown = {seed.digest for seed in self.working if not seed.single_turn}
        if held_out or len(seeds) < LEAST_TO_SPLIT or seeds[0].digest in markdown:
            return Pools(Pool(path, seeds), Pool(other, held_out))
        # Cases that ask the same thing stay together, and the proof meets all that must pass.
        texts = sorted({seed.text or seed.id for seed in seeds}, key=digest)
        unseen = set(texts[: round(HELD_OUT_SHARE * len(texts))])
        rest = [seed for seed in seeds if (seed.text or seed.id) not in unseen]
        proving = [s for s in seeds if (s.text or s.id) in unseen or (s.must_pass and unseen)]
        return Pools(Pool(path, rest), Pool(path, proving))

    def audit_bound(self, seeds: Sequence[Seed]) -> list[Usage]:
        """The most that the engine can use on each of these seeds. Nothing, if it takes no part."""
        project, scaffold = self.project, parse_scaffold(self.gen0, self.paths.scaffold)
        played = seeds if project.settings.models.target else ()
        return [bound(project.settings, seed, scaffold, project.dims) for seed in played]

    def ceiling(self, options: Options, pools: Pools) -> Ceiling:
        """The most that the whole campaign can use, under the gates that it will have."""
        bounds = self.audit_bound([*self.working, *self.held_out])
        if audits := options.budget:
            proposals = (
                int(audits / options.proposal_cost) if options.proposal_cost else audits * TRIES
            )
        else:
            working, proving = len(pools.working.seeds), len(pools.proving.seeds)
            controls = options.cycles * len({*options.arms} - {"gate"}) * options.control_k
            audits = working * (options.k + controls) + len(pools.held_out.seeds)
            audits += proving * 3 * max(MAX_K, options.k) * bool(options.lead)
            gates = self._most_in_a_gate(options, working) + self._most_in_a_gate(options, proving)
            audits += options.cycles * gates * ("gate" in options.arms)
            proposals = options.cycles * TRIES
        calls = audits * max((each.calls for each in bounds), default=0)
        return Ceiling(
            audits, calls + ASKS * proposals * bool(self.mutator(options)), options.max_cost
        )

    def _most_in_a_gate(self, options: Options, seeds: int) -> int:
        """Before gen-0, any dim may be the target and the gain sought may be the smallest."""
        dims, alpha = self.project.dims, stage_alpha(options)
        targets = [dims[options.target]] if options.target else dims.values()
        effects = {
            dim.name: options.effect or (LEAST_EFFECT * dim.point if dim.bounded else None)
            for dim in targets
            if (options.effect or 0) < dim.span
        }
        gates = (stage_gate(options, name, effect, alpha) for name, effect in effects.items())
        return max((gate.budget(seeds, dims) for gate in gates), default=0)


def _pinned(seed: Seed) -> str:
    """Ledgers hold a Markdown seed's `text_digest`."""
    return seed.digest if seed.single_turn else seed.text_digest


def _filters(pytest_args: Sequence[str]) -> dict[str, object]:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for flag in ("-m", "-k", "--deselect"):
        parser.add_argument(flag, action="append", nargs="?")
    added = shlex.split(os.environ.get("PYTEST_ADDOPTS", ""))
    return vars(parser.parse_known_args([*added, *pytest_args])[0])


def _check_apart(project: Project, paths: Paths) -> None:
    """Nothing that the campaign measures with or writes may be read as something else."""
    rubric = project.settings.rubric
    places = {
        "the scaffold": paths.scaffold,
        "the seed folder": paths.seeds,
        "the held-out folder": paths.held_out,
        "the proposals folder": paths.proposals,
        "--out": paths.out,
        "the rubric": project.root / rubric if rubric else None,
        "pyproject.toml": project.root / "pyproject.toml",
    }
    found = {name: path.resolve() for name, path in places.items() if path}
    for inner, path in found.items():
        for outer, folder in found.items():
            harmless = (inner, outer) == ("the scaffold", "the proposals folder")
            if inner != outer and path.is_relative_to(folder) and not harmless:
                raise GeodeError(
                    f"{inner} ({path}) overlaps {outer} ({folder}). Give each its own place."
                )
