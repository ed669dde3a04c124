"""Starting or resuming a campaign on a project. All input is checked before anything is spent."""

import argparse
import os
import shlex
import shutil
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import permutations
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import ValidationError

from pytest_geode._audit.preflight import bound, require_grader, scoring_config
from pytest_geode._commands.campaign import ledger
from pytest_geode._commands.campaign import ledger_events as events
from pytest_geode._commands.campaign.analysis import (
    LEAST_EFFECT,
    MAX_K,
    check_gate,
    cycle_checks,
    stage_alpha,
    stage_gate,
)
from pytest_geode._commands.campaign.evals import Evals, ResumedBudget
from pytest_geode._commands.campaign.ledger import START_AFRESH, Campaign, CampaignFolder
from pytest_geode._commands.campaign.ledger_events import Options, Started
from pytest_geode._commands.campaign.loop import Loop
from pytest_geode._commands.campaign.mutator import Mutator, check_mutator
from pytest_geode._commands.campaign.pools import Pools, SeedPool, checks_of, held_out_ids
from pytest_geode._commands.campaign.proposers import TRIES, Drafter, ReadyMade, load_proposer
from pytest_geode._commands.campaign.wording import news, progress_of, write_campaign
from pytest_geode._commands.pools.check import overlap
from pytest_geode._models.budget import cost_bound
from pytest_geode._models.structured import ASKS
from pytest_geode._project.config import ModelSettings
from pytest_geode._project.project import Project
from pytest_geode._project.records import Usage, digest
from pytest_geode._project.scaffold import parse_scaffold
from pytest_geode._project.seeds import TARGET_VARIABLE, Seed, default_targets, seed_files
from pytest_geode._project.snapshot import Snapshot
from pytest_geode._run.job_runner import INTERRUPTED, JobRunner
from pytest_geode._stats.comparison import Comparison
from pytest_geode._stats.search import check_search
from pytest_geode.errors import GeodeError, StopError, StopReason, invalid, some
from pytest_geode.protocols import Proposer

Place = str | os.PathLike[str]
_SEARCH_SHARE = 0.6  # of a budget, the least that gen-0 and the control arms leave
_FIXED = ("arms", "k", "control_k", "seed", "budget", "proposal_cost")
"""The options that a resume may not change. The caps and the number of cycles it may."""


def run_campaign(
    out: Place,
    *,
    pytest_args: Sequence[str] = (),
    progress: Callable[[str], None] = lambda line: None,
    **settings: Any,
) -> Campaign:
    """Run the campaign in the folder `out`, or resume it. `settings` are the command's options.

    The result has a `conclusion` if the campaign has finished, and else says why it `stopped`.
    """

    def announce(entry: events.Entry) -> None:
        for line in news(entry, campaign):
            progress(line)

    plan = CampaignPlan(out, pytest_args, **settings)
    with ledger.claimed(plan.out):
        earlier, start = ledger.read_ledger(plan.out), plan.start
        if earlier and (earlier.aim or earlier.trials):
            plan.check_resumable(earlier)
            progress(f"resuming after {progress_of(earlier)}")
        if not (earlier and earlier.aim):
            plan.freeze_pools()
        campaign = earlier or Campaign(start, start.time)
        folder = CampaignFolder(plan.out, campaign, announce)
        try:
            extends = not plan.options.budget and plan.options.cycles > campaign.cycles
            if extends or not campaign.conclusion:
                _run(plan, folder, progress)
        except KeyboardInterrupt:
            stopped = events.Stopped.by(StopError(StopReason.INTERRUPTED, INTERRUPTED))
            folder.write(stopped) if campaign.arms else campaign.add(stopped)
        except GeodeError as error:
            if campaign.arms and not campaign.conclusion:
                folder.write(events.Stopped(reason=str(error), cause=StopReason.FATAL))
            raise
        finally:
            if campaign.arms:  # else nothing was begun
                folder.write_result(plan.gen0, plan.scaffold, plan.project.root)
                write_campaign(plan.out)
    return campaign


def _run(plan: "CampaignPlan", folder: CampaignFolder, progress: Callable[[str], None]) -> None:
    campaign, options, frozen = folder.campaign, plan.options, plan.frozen
    outputs = [path for path in (plan.out, plan.proposals) if path]
    with JobRunner.for_command(
        plan.project, plan.pytest_args, progress=progress, outputs=outputs, pool=frozen[0]
    ) as runner:
        aim = campaign.aim or (plan.lender and plan.lender.aim)
        if aim and not runner.continues(aim.setup):
            raise GeodeError(
                "the agent's code, the audit test or the models have changed since the earlier "
                f"audits, so new ones could not be compared with them. Undo that, {START_AFRESH}"
            )
        pools = plan.select(runner, *frozen)
        # The id is the same on every fresh checkout, and never one that the store has seen.
        id = (
            campaign.start.id or digest(options.seed, [run.id for run in runner.store.runs(1)])[:12]
        )
        folder.put(plan.gen0)
        folder.write(plan.start.model_copy(update={"id": id}))
        plan.borrow_controls(folder)
        runner.dearest = campaign.settled.dearest or None
        budget = ResumedBudget(options.max_cost or 0.0, options.max_minutes, campaign.spent.charged)
        reserve = max((each.cost or 0.0 for each in plan.audit_bounds(20)), default=0.0)
        evals = Evals(runner, folder, pools, runner.workspace.dims, budget, reserve)
        proposer = Mutator(plan.mutator, folder, budget) if plan.mutator else plan.proposer
        Loop(evals, Drafter(proposer, evals) if proposer else None).run()


class Ceiling(NamedTuple):
    """`calls` are to models, re-asks and the mutator included, but not repeats after an outage.

    `cost` is the cap in US dollars, at which the campaign stops.
    """

    audits: int
    calls: int
    cost: float | None


def dry_run(out: Place, pytest_args: Sequence[str] = (), **settings: Any) -> Ceiling:
    """The most that the whole campaign can use, under the gates that it will have."""
    plan = CampaignPlan(out, pytest_args, **settings)
    options, (seeds, held_out) = plan.options, (str(p) if p else None for p in plan.pool_paths)
    with JobRunner.for_command(plan.project, pytest_args, pool=seeds) as runner:
        pools = plan.select(runner, seeds, held_out)
        checks = cycle_checks(pools, options.margin or runner.gate.margin)
        gates = sum(
            check_gate(options, check, runner.workspace.dims).max_audits or 0 for check in checks
        )
    if audits := options.budget:
        proposals = int(audits / options.proposal_cost) if options.proposal_cost else audits * TRIES
    else:
        working, proving = len(pools.working.seeds), len(pools.proving.seeds)
        controls = options.cycles * len({*options.arms} - {"gate"}) * options.control_k
        audits = working * (options.k + controls) + len(pools.held_out.seeds)
        audits += proving * 3 * max(MAX_K, options.k) * bool(options.lead)
        gates += plan.most_in_a_gate(working) + plan.most_in_a_gate(proving)
        audits += options.cycles * gates * ("gate" in options.arms)
        proposals = options.cycles * TRIES
    calls = audits * max((each.calls for each in plan.audit_bounds()), default=0)
    return Ceiling(audits, calls + ASKS * proposals * bool(plan.mutator), options.max_cost)


class CampaignPlan:
    """A campaign's input, read and checked. Paths are given as in a shell, and kept absolute.

    `working` and `held_out` are the pools as their files have them, before pytest's filters.
    Marked tests need neither.
    """

    def __init__(
        self,
        out: Place,
        pytest_args: Sequence[str],
        *,
        project: Project | None = None,
        controls: Place | None = None,
        proposals: Place | None = None,
        proposer: Proposer | str | None = None,
        scaffold: Place | None = None,
        seeds: Place | None = None,
        held_out: Place | None = None,
        **given: Any,
    ) -> None:
        self.project = project = project or Project.find(required=False)
        root, settings = project.root, project.settings
        self.out, self.pytest_args = Path(out).resolve(), pytest_args
        self.proposals, self._controls = _place(proposals), _place(controls)
        self.scaffold = Path(scaffold or root / settings.scaffold).resolve()
        self.pool_paths = (
            _place(seeds or ((root / settings.seeds).exists() and root / settings.seeds)),
            _place(held_out or (settings.held_out and root / settings.held_out)),
        )
        if not (root / settings.scaffold).exists():  # then gen-0 lies where the agent reads it
            moved = settings.model_copy(update={"scaffold": self._shown(self.scaffold)})
            self.project = replace(project, settings=moved)
        self._check_places()
        self.gen0 = Snapshot.read(self.scaffold)
        self._parsed = parse_scaffold(self.gen0, self.scaffold)
        self.working, self.held_out = (project.seeds(p) if p else [] for p in self.pool_paths)
        options = _options({"arms": ("gate",)} if controls else {}, given)
        if proposals and proposer:
            raise GeodeError("give --proposals or --proposer, and not both.")
        self.proposer = load_proposer(proposer, root) if proposer else None
        changes: dict[str, object] = {
            "max_cost": options.max_cost or settings.max_cost,
            "max_minutes": options.max_minutes or settings.max_minutes,
        }
        if self.proposals:
            self.proposer = ReadyMade.read(self.proposals, self.gen0, again=bool(options.budget))
            if options.lead and not options.budget:
                changes["cycles"] = min(options.cycles, len(self.proposer.scaffolds))
        self.options, self.mutator = options.model_copy(update=changes), None
        if options.lead and not self.proposer:
            self.mutator = require_grader(settings, "mutator", "no --proposals folder is given")
            check_mutator(self.mutator, self.gen0, self.options.max_cost or 0.0)
        self._check_options(is_capped=bool(options.max_cost))
        self._inputs = self._fingerprints()
        self.lender = self._read_controls(self._controls) if self._controls else None
        self.start = Started(
            id="",
            options=self.options,
            source=self._shown(self.scaffold),
            gen0=self.gen0.digest,
            inputs=self._inputs,
        )

    def _check_places(self) -> None:
        """Nothing that the campaign measures with or writes may be read as something else."""
        root, rubric = self.project.root, self.project.settings.rubric
        places = {
            "the scaffold": self.scaffold,
            "the seed folder": self.pool_paths[0],
            "the held-out folder": self.pool_paths[1],
            "the proposals folder": self.proposals,
            "--out": self.out,
            "the rubric": root / rubric if rubric else None,
            "pyproject.toml": root / "pyproject.toml",
        }
        found = {name: path.resolve() for name, path in places.items() if path}
        for (inner, path), (outer, folder) in permutations(found.items(), 2):
            harmless = (inner, outer) == ("the scaffold", "the proposals folder")
            if path.is_relative_to(folder) and not harmless:
                raise GeodeError(
                    f"{inner} ({path}) overlaps {outer} ({folder}). Give each its own place."
                )

    def _check_options(self, *, is_capped: bool) -> None:
        """Refuse what could prove nothing, and a cost cap that could not be held."""
        dims, options = self.project.dims, self.options
        if not shutil.which("git"):
            raise GeodeError("a campaign merges proposals and writes a patch with git. Install it.")
        if any(word.startswith(("--junitxml", "--junit-xml")) for word in self.pytest_args):
            raise GeodeError("drop --junitxml: a campaign writes one per arm and cycle in --out.")
        if twins := overlap(self.working, self.held_out) if self.held_out else ():
            pairs = some([f"{pair.second} repeats {pair.first}" for pair in twins])
            working, held_out = self.pool_paths
            raise GeodeError(
                f"the held-out pool {held_out} overlaps the working pool {working}: {pairs}. It "
                "could not show that a gain is general. Remove those seeds from it."
            )
        named, _ = default_targets(self.working, dims)
        target = options.target or (named[0] if len(named) == 1 else None)
        effect = options.effect if target else LEAST_EFFECT
        gate = stage_gate(options, target, effect, stage_alpha(options))
        if options.budget:
            check_search(gate, dims, options.budget, options.proposal_cost, _SEARCH_SHARE)
        for pool in filter(None, (self.working, self.held_out)):
            Comparison(gate, [seed.id for seed in pool], dims=dims)
        models = dict(self.project.settings.models) | {"mutator": self.mutator}
        for role, model in models.items() if is_capped else ():
            if isinstance(model, ModelSettings) and cost_bound(model, 1, 1) is None:
                raise GeodeError(
                    f"--max-cost cannot be held, because the price of the {role} is unknown. Set "
                    f"its `price` under [tool.geode.models.{role}]."
                )

    def _fingerprints(self) -> dict[str, str]:
        """What every step of a campaign must share, by the name that an error gives it."""
        settings, target = self.project.settings, self.project.settings.models.target
        parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        for flag in ("-m", "-k", "--deselect"):
            parser.add_argument(flag, action="append", nargs="?")
        words = [*shlex.split(os.environ.get("PYTEST_ADDOPTS", "")), *self.pytest_args]
        parts = {
            "the scaffold": self.gen0.digest,
            "the seeds": [(s.id, _pinned(s), s.markers) for s in self.working],
            "the held-out seeds": [(s.id, _pinned(s)) for s in self.held_out],
            "the filter on seeds": vars(parser.parse_known_args(words)[0]),
            "the target's settings": target and target.identity(),
            **{f"the {n}": part for n, part in scoring_config(settings, self.project.dims).items()},
        }
        return {name: digest(part) for name, part in parts.items()}

    def _differing(self, other: Campaign) -> list[str]:
        return [name for name, own in self._inputs.items() if other.start.inputs.get(name) != own]

    def check_resumable(self, campaign: Campaign) -> None:
        aim, before, now = campaign.aim, campaign.options, self.options
        changed = self._differing(campaign)
        for name in (*_FIXED, *(events.AIMING if campaign.cycles or campaign.entered else ())):
            if (was := getattr(before, name)) != getattr(now, name):
                was = (
                    ",".join(was) if isinstance(was, tuple) else "not given" if was is None else was
                )
                changed.append(f"--{name.replace('_', '-')} (it was {was})")
        named, source = default_targets(self.working, self.project.dims)
        if aim and source == TARGET_VARIABLE and not now.target and aim.target.name not in named:
            changed.append(f"{TARGET_VARIABLE} (the target was {aim.target.name})")
        if isinstance(folder := self.proposer, ReadyMade):
            audited = (trial.proposal for trial in campaign.trials if not trial.proposal.dropped)
            changed += [
                f"the proposal {p.name}" for p in audited if folder.digest(p.name) != p.original
            ]
        if changed:
            raise GeodeError(
                f"the campaign in {self.out} cannot be resumed, because these have changed: "
                f"{', '.join(changed)}. Put them back, {START_AFRESH}"
            )
        if aim and not now.budget and now.cycles > (most := round(before.alpha / aim.alpha**2)):
            raise GeodeError(
                f"this campaign's error rates were set for {most} cycles at most. Start another "
                f"from its result, with --scaffold {self.out / 'champion'} and a new --out."
            )

    def _read_controls(self, path: Path) -> Campaign:
        """The finished campaign at `path`, once its control arms are known to fit this one."""
        other, options = ledger.read_campaign(path), self.options
        if not (other.aim and other.conclusion):
            raise GeodeError(f"the campaign in {path} has not finished. Resume it first.")
        if other.arms.keys() <= {"gate", *options.arms}:
            raise GeodeError(f"{path} has no control arm that this campaign does not run itself.")
        changed = self._differing(other)
        changed += ["--control-k"] * (options.control_k != other.options.control_k)
        changed += ["--target"] * (options.target not in (None, other.aim.target.name))
        changed += ["--budget"] * bool(options.budget or other.options.budget)
        if changed:
            raise GeodeError(
                f"the control arms in {path} cannot serve this campaign, because these differ: "
                f"{', '.join(changed)}. Leave out --controls to run them afresh."
            )
        self.options = options.model_copy(update={"target": other.aim.target.name})
        return other

    def borrow_controls(self, folder: CampaignFolder) -> None:
        if not (self.lender and self._controls):
            return
        source = self._shown(self._controls)
        for name, arm in self.lender.arms.items():
            if name != "gate" and name not in folder.campaign.arms:
                folder.put(CampaignFolder(self._controls, self.lender).get(arm.champion))
                folder.write(events.Borrowed(source=source, arm=name, steps=tuple(arm.steps)))

    def freeze_pools(self) -> None:
        """Copy the seeds, so that an edit in mid-campaign cannot reach an audit."""
        shutil.rmtree(self.out / ledger.POOLS, ignore_errors=True)
        for pool, copy in zip(self.pool_paths, self.frozen, strict=True):
            if pool and copy:
                folder = Path(copy) if pool.is_dir() else Path(copy).parent
                folder.mkdir(parents=True, exist_ok=True)
                for file in seed_files(pool) if pool.is_dir() else [pool]:
                    shutil.copyfile(file, folder / file.name)

    @property
    def frozen(self) -> list[str | None]:
        """Where the copies of the two pools lie."""
        folder = self.out / ledger.POOLS
        return [
            str(folder / name / ("" if pool.is_dir() else pool.name)) if pool else None
            for name, pool in zip(("working", "held-out"), self.pool_paths, strict=True)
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
        evals, options = runner.evals(path), self.options
        markdown = {seed.digest for seed in self.working if not seed.single_turn}
        if not (held_out or seeds[0].digest in markdown) and (unseen := held_out_ids(evals)):
            other, held_out = path, [seed for seed in seeds if seed.id in unseen]
            seeds = [seed for seed in seeds if seed.id not in unseen]
        checks, dims = checks_of(evals, options.margin), runner.workspace.dims
        if options.budget:
            gate = stage_gate(options, None, None, options.alpha)
            check_search(gate, dims, options.budget, options.proposal_cost, _SEARCH_SHARE, checks)
        declared = sorted({name for each in evals for name in each.declared})
        return Pools(SeedPool(path, seeds), SeedPool(other, held_out), checks, declared)

    def audit_bounds(self, most: int | None = None) -> list[Usage]:
        """The most that the engine can use on each seed. Nothing, if it takes no part."""
        settings, seeds = self.project.settings, [*self.working, *self.held_out][:most]
        played = seeds if settings.models.target else ()
        return [bound(settings, seed, self._parsed, self.project.dims) for seed in played]

    def most_in_a_gate(self, seeds: int) -> int:
        """Before gen-0, any dim may be the target and the gain sought may be the smallest."""
        dims, options, alpha = self.project.dims, self.options, stage_alpha(self.options)
        targets = [dims[options.target]] if options.target else dims.values()
        effects = {
            dim.name: options.effect or (LEAST_EFFECT * dim.point if dim.bounded else None)
            for dim in targets
            if (options.effect or 0) < dim.span
        }
        gates = (stage_gate(options, name, effect, alpha) for name, effect in effects.items())
        return max((gate.budget(seeds, dims) for gate in gates), default=0)

    def _shown(self, path: Path) -> str:
        root = self.project.root
        return path.relative_to(root).as_posix() if path.is_relative_to(root) else str(path)


def _options(defaults: dict[str, Any], given: dict[str, Any]) -> Options:
    given = {name: value for name, value in given.items() if value is not None}
    defaults = defaults | ({"k": 2} if "budget" in given else {})
    try:
        options = Options(**defaults | given)
    except ValidationError as error:
        raise invalid("the campaign's options", error) from None
    options = options.model_copy(
        update={"arms": tuple(n for n in events.ARM_NAMES if n in options.arms)}
    )
    if not options.budget:
        return options
    if given.keys() & {"cycles", "max_audits"} or "gate" not in options.arms:
        raise GeodeError(
            "a search by --budget needs the gate arm, and sets its own cycles and audits. Leave "
            "out --cycles and --max-audits, keep gate among --arms, or leave out --budget."
        )
    return options.sized()


def _pinned(seed: Seed) -> str:
    """Ledgers hold a Markdown seed's `text_digest`."""
    return seed.digest if seed.single_turn else seed.text_digest


def _place(given: Place | Literal[False] | None) -> Path | None:
    return Path(given).resolve() if given else None
