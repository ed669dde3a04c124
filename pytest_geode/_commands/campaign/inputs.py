"""What a campaign starts from, all checked before anything is spent."""

import argparse
import os
import shlex
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pytest_geode._audit.preflight import require_grader, scoring_config
from pytest_geode._commands.campaign.bench import HELD_OUT, WORKING
from pytest_geode._commands.campaign.ledger_events import Options
from pytest_geode._commands.campaign.loop import Pools
from pytest_geode._commands.campaign.mutator import check_mutable
from pytest_geode._commands.campaign.proposals import ReadyMade, read_proposals
from pytest_geode._commands.campaign.target_choice import LEAST_EFFECT, stage_alpha, stage_gate
from pytest_geode._commands.pools.similarity import overlap
from pytest_geode._models import cost_bound
from pytest_geode._project.config import ModelSettings
from pytest_geode._project.project import Project
from pytest_geode._project.records import digest
from pytest_geode._project.scaffold import parse_scaffold
from pytest_geode._project.seeds import Seed, load_seeds, seed_files
from pytest_geode._project.snapshot import Snapshot
from pytest_geode._project.targeting import candidates
from pytest_geode._stats.comparison import Comparison
from pytest_geode.errors import GeodeError, some


@dataclass(frozen=True)
class Paths:
    """All absolute. None for `held_out` or `proposals` means that there is none."""

    out: Path
    scaffold: Path
    seeds: Path
    held_out: Path | None
    proposals: Path | None


@dataclass(frozen=True)
class Inputs:
    project: Project
    paths: Paths
    gen0: Snapshot
    pools: Pools
    ready_made: ReadyMade | None

    @classmethod
    def read(cls, project: Project, paths: Paths) -> Self:
        _check_apart(project, paths)
        gen0 = Snapshot.read(paths.scaffold)
        parse_scaffold(gen0, paths.scaffold)
        held_out = load_seeds(paths.held_out, project.dims) if paths.held_out else []
        pools = Pools(load_seeds(paths.seeds, project.dims), held_out)
        if twins := overlap(pools.working, pools.held_out):
            pairs = some([f"{pair.second} repeats {pair.first}" for pair in twins])
            raise GeodeError(
                f"the held-out pool {paths.held_out} overlaps the working pool {paths.seeds}: "
                f"{pairs}. It could not show that a gain is general. Remove those seeds from it."
            )
        ready_made = read_proposals(paths.proposals, gen0) if paths.proposals else None
        return cls(project, paths, gen0, pools, ready_made)

    def mutator(self, options: Options) -> ModelSettings | None:
        """The mutator's settings, if the campaign needs one."""
        if self.ready_made or not options.lead:
            return None
        check_mutable(self.gen0)
        return require_grader(self.project.settings, "mutator", "no --proposals folder is given")

    def check(self, options: Options) -> None:
        """Refuse gates that could never accept, and a cost cap that could not be held."""
        dims, seeds = self.project.dims, self.pools.working
        named, _ = candidates(seeds, dims)
        target = options.target or (named[0] if len(named) == 1 else None)
        effect = options.effect if target else LEAST_EFFECT
        gate = stage_gate(options, target, effect, stage_alpha(options))
        for pool in filter(None, (seeds, self.pools.held_out)):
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
            "the seeds": [(s.id, _pinned(s), s.markers) for s in self.pools.working],
            "the held-out seeds": [(s.id, _pinned(s)) for s in self.pools.held_out],
            "the filter on seeds": _filters(pytest_args),
            "the target's settings": target and target.identity(),
            **{
                f"the {name}": part
                for name, part in scoring_config(settings, self.project.dims).items()
            },
        }
        return {name: digest(part) for name, part in parts.items()}

    def freeze_pools(self, folder: Path) -> None:
        """Copy the seeds, so that an edit in mid-campaign cannot reach an audit."""
        shutil.rmtree(folder, ignore_errors=True)
        for name, pool in ((WORKING, self.paths.seeds), (HELD_OUT, self.paths.held_out)):
            for file in seed_files(pool) if pool else ():
                (folder / name).mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, folder / name / file.name)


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
