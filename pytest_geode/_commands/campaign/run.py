"""Running a campaign on a project."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from pytest_geode._commands.campaign.evals import POOLS, Evals
from pytest_geode._commands.campaign.folder import CampaignFolder
from pytest_geode._commands.campaign.inputs import Inputs, Paths
from pytest_geode._commands.campaign.ledger import Campaign, read_ledger
from pytest_geode._commands.campaign.ledger_events import (
    ARM_NAMES,
    Entry,
    Options,
    Started,
    Stopped,
)
from pytest_geode._commands.campaign.loop import Loop
from pytest_geode._commands.campaign.mutator import Mutator
from pytest_geode._commands.campaign.narration import news
from pytest_geode._commands.campaign.results import write_results
from pytest_geode._commands.campaign.resuming import Lender, check_resumable, claimed
from pytest_geode._project.project import Project
from pytest_geode._project.records import digest
from pytest_geode._project.store import Store
from pytest_geode.errors import GeodeError, invalid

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
    lender = Lender(Path(controls).absolute(), start) if controls else None
    if lender:
        aimed = options.model_copy(update={"target": lender.aim.target.name})
        start = start.model_copy(update={"options": aimed})
    with claimed(out):
        book = _open(inputs, start, progress)
        if lender:
            lender.lend(book, _shown(lender.folder, inputs.project))
        folders = out, inputs.paths.proposals, lender.folder if lender else None
        outputs = [folder for folder in folders if folder]
        evals = Evals(
            inputs.project, book, pytest_args, progress, outputs, lender.aim if lender else None
        )
        try:
            with evals.running:
                _run(inputs, book, evals)
        finally:
            write_results(book, inputs.gen0, inputs.paths.scaffold, inputs.project.root)
            _write_report(out)
    return book.campaign


def prepare(
    out: Place,
    project: Project | None = None,
    *,
    borrowing: bool = False,
    proposals: Place | None = None,
    scaffold: Place | None = None,
    seeds: Place | None = None,
    held_out: Place | None = None,
    **given: Any,
) -> tuple[Inputs, Options]:
    """Read and check everything. Paths are relative to the working directory, as in a shell."""
    project = project or Project.find()
    root, settings = project.root, project.settings
    paths = Paths(
        out=Path(out).resolve(),
        scaffold=_place(scaffold) or (root / settings.scaffold).resolve(),
        seeds=_place(seeds) or root / settings.seeds,
        held_out=_place(held_out) or (root / settings.held_out if settings.held_out else None),
        proposals=_place(proposals),
    )
    inputs = Inputs.read(project, paths)
    options = _options({"arms": ("gate",)} if borrowing else {}, given)
    if inputs.ready_made and options.lead:
        cycles = min(options.cycles, len(inputs.ready_made.proposals))
        options = options.model_copy(update={"cycles": cycles})
    inputs.check(options)
    caps = {
        "max_cost": options.max_cost or settings.max_cost,
        "max_minutes": options.max_minutes or settings.max_minutes,
    }
    return inputs, options.model_copy(update=caps)


def _options(defaults: dict[str, Any], given: dict[str, Any]) -> Options:
    try:
        options = Options(**defaults | {k: v for k, v in given.items() if v is not None})
    except ValidationError as error:
        raise invalid("the campaign's options", error) from None
    return options.model_copy(update={"arms": tuple(n for n in ARM_NAMES if n in options.arms)})


def _open(inputs: Inputs, start: Started, progress: Progress) -> CampaignFolder:
    def announce(entry: Entry, campaign: Campaign) -> None:
        for line in news(entry, campaign):
            progress(line)

    out = inputs.paths.out
    earlier = read_ledger(out)
    if earlier:
        check_resumable(earlier, start, inputs)
        progress(f"resuming after {earlier.cycles} of {start.options.cycles} cycles")
    start = start.model_copy(update={"id": earlier.start.id if earlier else _id(inputs, start)})
    book = CampaignFolder(out, earlier or Campaign.of(start), announce)
    book.shelf.put(inputs.gen0)
    if not (earlier and earlier.aim):
        inputs.freeze_pools(out / POOLS)
    if not (earlier and earlier.conclusion and start.options.cycles <= earlier.cycles):
        book.write(start)
    return book


def _id(inputs: Inputs, start: Started) -> str:
    """The same on every fresh checkout, and never that of a campaign which the store has seen."""
    with Store.open(inputs.project.state, create=True) as store:
        return digest(start.options.seed, [run.id for run in store.runs(1)])[:12]


def _run(inputs: Inputs, book: CampaignFolder, evals: Evals) -> None:
    settings = inputs.mutator(book.campaign.start.options)
    proposer = Mutator(settings, evals.worst) if settings else inputs.ready_made
    try:
        Loop(book, evals, proposer, inputs.pools, inputs.project.dims).run()
    except KeyboardInterrupt:
        book.write(Stopped(reason="It was interrupted. Run again to continue.", interrupted=True))
    except GeodeError as error:
        book.write(Stopped(reason=str(error)))
        raise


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
