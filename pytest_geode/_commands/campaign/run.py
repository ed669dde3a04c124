"""Running a campaign on a project."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from pytest_geode._commands.campaign.drafts import Drafter, MutatorModel
from pytest_geode._commands.campaign.evals import Evals
from pytest_geode._commands.campaign.folder import START_AFRESH, CampaignFolder, claimed
from pytest_geode._commands.campaign.inputs import Ceiling, Inputs, Paths
from pytest_geode._commands.campaign.ledger import Campaign, read_ledger
from pytest_geode._commands.campaign.ledger_events import (
    ARM_NAMES,
    Aimed,
    Entry,
    Options,
    Started,
    Stopped,
)
from pytest_geode._commands.campaign.loop import Loop
from pytest_geode._commands.campaign.mutator import Mutator
from pytest_geode._commands.campaign.proposers import (
    Feedback,
    ReadyMade,
    load_proposer,
    read_proposals,
)
from pytest_geode._commands.campaign.resuming import borrow_controls, check_resumable, read_controls
from pytest_geode._commands.campaign.searching import SearchPlan, search_cycles
from pytest_geode._commands.campaign.wording import news
from pytest_geode._models.budget import Budget
from pytest_geode._project.project import Project
from pytest_geode._project.records import digest
from pytest_geode._project.store import Store
from pytest_geode._run.job_runner import JobRunner
from pytest_geode.errors import GeodeError, StopReason, invalid
from pytest_geode.protocols import Proposer

Place = str | os.PathLike[str]
Progress = Callable[[str], None]


def run_campaign(
    out: Place,
    *,
    controls: Place | None = None,
    pytest_args: Sequence[str] = (),
    progress: Progress = lambda line: None,
    project: Project | None = None,
    **settings: Any,
) -> Campaign:
    """Run the campaign in the folder `out`, or resume it. `settings` are the command's options.

    The result has a `conclusion` if the campaign has finished, and else says why it `stopped`.
    """
    inputs, options = prepare(out, project, borrowing=bool(controls), **settings)
    if any(word.startswith(("--junitxml", "--junit-xml")) for word in pytest_args):
        raise GeodeError("drop --junitxml: the campaign writes a file per arm and cycle in --out.")
    out = inputs.paths.out
    start = Started(
        id="",
        options=options,
        source=_shown(inputs.paths.scaffold, inputs.project),
        gen0=inputs.gen0.digest,
        inputs=inputs.fingerprints(pytest_args),
    )
    lender = Path(controls).absolute() if controls else None
    other = read_controls(lender, start) if lender else None
    if other and other.aim:
        aimed = options.model_copy(update={"target": other.aim.target.name})
        start = start.model_copy(update={"options": aimed})
    with claimed(out):
        folder = _open(inputs, start, progress)
        if lender and other:
            borrow_controls(other, lender, _shown(lender, inputs.project), folder)
        try:
            if not folder.campaign.conclusion:
                _run(inputs, folder, pytest_args, progress, other.aim if other else None)
        except KeyboardInterrupt:
            reason = "It was interrupted. Run again to continue."
            folder.write(Stopped(reason=reason, cause=StopReason.INTERRUPTED, interrupted=True))
        except GeodeError as error:
            folder.write(Stopped(reason=str(error), cause=StopReason.FATAL))
            raise
        finally:
            folder.write_result(inputs.gen0, inputs.paths.scaffold, inputs.project.root)
            _write_report(out)
    return folder.campaign


def dry_run(out: Place, pytest_args: Sequence[str] = (), **settings: Any) -> Ceiling:
    inputs, options = prepare(out, borrowing=bool(settings.pop("controls", None)), **settings)
    seeds, held_out = (str(p) if p else None for p in (inputs.paths.seeds, inputs.paths.held_out))
    with JobRunner.for_command(inputs.project, pytest_args, pool=seeds) as runner:
        return inputs.ceiling(options, inputs.select(runner, seeds, held_out))


def prepare(
    out: Place,
    project: Project | None = None,
    *,
    borrowing: bool = False,
    proposals: Place | None = None,
    proposer: Proposer | str | None = None,
    scaffold: Place | None = None,
    seeds: Place | None = None,
    held_out: Place | None = None,
    **given: Any,
) -> tuple[Inputs, Options]:
    """Read and check everything. Paths are relative to the working directory, as in a shell."""
    project = project or Project.find(required=False)
    root, settings = project.root, project.settings
    configured = root / settings.seeds
    paths = Paths(
        out=Path(out).resolve(),
        scaffold=_place(scaffold) or (root / settings.scaffold).resolve(),
        seeds=_place(seeds) or (configured if configured.exists() else None),
        held_out=_place(held_out) or (root / settings.held_out if settings.held_out else None),
        proposals=_place(proposals),
    )
    if not (root / settings.scaffold).exists():  # then gen-0 lies where the agent reads it
        moved = settings.model_copy(update={"scaffold": _shown(paths.scaffold, project)})
        project = replace(project, settings=moved)
    inputs = Inputs.read(project, paths)
    options = _options({"arms": ("gate",)} if borrowing else {}, given)
    if paths.proposals and proposer:
        raise GeodeError("give --proposals or --proposer, and not both.")
    if proposer:
        inputs = replace(inputs, proposer=load_proposer(proposer, root))
    if paths.proposals:
        scaffolds = read_proposals(paths.proposals, inputs.gen0)
        inputs = replace(inputs, proposer=ReadyMade(scaffolds, again=bool(options.budget)))
        if options.lead and not options.budget:
            options = options.model_copy(update={"cycles": min(options.cycles, len(scaffolds))})
    inputs.check(options)
    caps = {
        "max_cost": options.max_cost or settings.max_cost,
        "max_minutes": options.max_minutes or settings.max_minutes,
    }
    return inputs, options.model_copy(update=caps)


def _options(defaults: dict[str, Any], given: dict[str, Any]) -> Options:
    given = {name: value for name, value in given.items() if value is not None}
    defaults = defaults | ({"k": 2} if "budget" in given else {})
    try:
        options = Options(**defaults | given)
    except ValidationError as error:
        raise invalid("the campaign's options", error) from None
    options = options.model_copy(update={"arms": tuple(n for n in ARM_NAMES if n in options.arms)})
    if not options.budget:
        return options
    if given.keys() & {"cycles", "max_audits"} or "gate" not in options.arms:
        raise GeodeError(
            "a search by --budget needs the gate arm, and sets its own cycles and audits. Leave "
            "out --cycles and --max-audits, keep gate among --arms, or leave out --budget."
        )
    return options.model_copy(update={"cycles": search_cycles(options)})


def _open(inputs: Inputs, start: Started, progress: Progress) -> CampaignFolder:
    def announce(entry: Entry, campaign: Campaign) -> None:
        for line in news(entry, campaign):
            progress(line)

    out = inputs.paths.out
    earlier = read_ledger(out)
    if earlier:
        check_resumable(earlier, start, inputs)
        done = f"{earlier.cycles} of {start.options.cycles} cycles"
        progress("resuming the search" if start.options.budget else f"resuming after {done}")
    start = start.model_copy(update={"id": earlier.start.id if earlier else _id(inputs, start)})
    folder = CampaignFolder(out, earlier or Campaign.of(start), announce)
    folder.scaffolds.put(inputs.gen0)
    if not (earlier and earlier.aim):
        inputs.freeze_pools()
    extends = not start.options.budget and earlier and start.options.cycles > earlier.cycles
    if extends or not (earlier and earlier.conclusion):
        folder.write(start)
    return folder


def _id(inputs: Inputs, start: Started) -> str:
    """The same on every fresh checkout, and never that of a campaign which the store has seen."""
    with Store.open(inputs.project.state, create=True) as store:
        return digest(start.options.seed, [run.id for run in store.runs(1)])[:12]


def _run(
    inputs: Inputs,
    folder: CampaignFolder,
    pytest_args: Sequence[str],
    progress: Progress,
    lent: Aimed | None,
) -> None:
    project, campaign, options = inputs.project, folder.campaign, folder.campaign.start.options
    budget = Budget(options.max_cost or 0.0, options.max_minutes, campaign.spent.charged)
    outputs = [path for path in (folder.out, inputs.paths.proposals) if path]
    with JobRunner.for_command(
        project, pytest_args, progress=progress, outputs=outputs, pool=inputs.frozen[0]
    ) as runner:
        if (aim := campaign.aim or lent) and not runner.continues(aim.setup):
            raise GeodeError(
                "the agent's code, the audit test or the models have changed since the earlier "
                f"audits, so new ones could not be compared with them. Undo that, {START_AFRESH}"
            )
        runner.dearest = campaign.settled.dearest or None
        pools, gate = inputs.select(runner, *inputs.frozen), runner.gate
        proposer, model, drafter, plan = inputs.proposer, None, None, None
        if settings := inputs.mutator(options):
            model = MutatorModel(settings, folder, budget)
            name = f"{settings.model} {digest(settings.identity())}"
            proposer = Mutator(model, name, campaign.start.id)
        if proposer:
            feedback = Feedback(folder, runner.store, pools.working.seeds, project.dims, gate)
            seeds = [*pools.working.seeds, *pools.held_out.seeds]
            drafter = Drafter(proposer, folder, feedback, seeds, budget, model)
        if options.budget:
            bounds = inputs.audit_bound(inputs.working[:20])
            reserve = max((each.cost or 0.0 for each in bounds), default=0.0)
            plan = SearchPlan(options, budget, gate.margin, runner.concurrency, reserve)
        Loop(folder, Evals(runner, folder, budget), drafter, pools, project.dims, plan).run()


def _write_report(out: Path) -> None:
    from pytest_geode._commands.campaign.html_report import write_campaign

    write_campaign(out)


def _place(given: Place | None) -> Path | None:
    return Path(given).resolve() if given else None


def _shown(path: Path, project: Project) -> str:
    return (
        path.relative_to(project.root).as_posix()
        if path.is_relative_to(project.root)
        else str(path)
    )
