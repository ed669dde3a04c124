"""The commands that check, generate, freeze and calibrate pools of seeds."""

from pathlib import Path
from typing import Any

import click

from pytest_geode._commands.cli import (
    EXIT_NOT_ACCEPTED,
    commands,
    echo_result,
    json_option,
    progress,
    pytest_arguments,
    together,
)

_PATH = click.Path(path_type=Path)


@commands.group()
def seeds() -> None:
    """Check, generate, freeze and calibrate pools of seeds."""


_spending = together(
    click.option("-n", "workers", default=1, help="Pilots or model calls at once."),
    click.option("--max-cost", type=float, help="US dollars for all of them.  [default: max_cost]"),
    click.option("--scaffold", metavar="PATH", help="The one to pilot.  [default: the project's]"),
    click.option("--salt", default="", help="Any new text reuses no stored pilot or draft."),
    json_option,
    pytest_arguments,
)


@seeds.command()
@click.argument("folder", metavar="POOL", type=_PATH)
@click.option("--against", metavar="POOL", type=_PATH, help="Also look for overlap with this pool.")
@click.option("--strict", is_flag=True, help="Exit with 1 on a near-duplicate or a warning.")
@json_option
def check(folder: Path, against: Path | None, strict: bool, as_json: bool) -> int:
    """Load a folder of seeds or a dataset, and show its dims, near-duplicates and hash."""
    from pytest_geode._commands.pools.check import check_seeds, checked_text

    pool = check_seeds(folder, against=against)
    echo_result(as_json, pool, lambda: checked_text(pool, folder, against))
    return EXIT_NOT_ACCEPTED if strict and not pool.clean else 0


@seeds.command()
@click.argument("dim")
@click.option("--out", metavar="DIR", type=_PATH, help="[default: candidates/DIM]")
@click.option("--count", default=24, help="Drafts in each generation.")
@click.option("--scripted", is_flag=True, help="Write scripts, which need no auditor or judge.")
@click.option("--about", default="", help="What your agent does, for the writer.")
@click.option("--generations", default=1, help="Each after the first reworks the best so far.")
@click.option("--pilots", default=2, help="Audits per seed, on average, between generations.")
@_spending
def generate(as_json: bool, **options: Any) -> int:
    """Have a model write candidate seeds for DIM.

    The writer is the mutator's model, or else the auditor's. Run again, the command pays only for
    what is missing.
    """
    from pytest_geode._commands.pools.generate import generate_seeds, generated_text

    done = generate_seeds(**options, progress=progress)
    echo_result(as_json, {"kept": done.kept, **dict(done)}, lambda: generated_text(done))
    return 0 if done.kept else EXIT_NOT_ACCEPTED


@seeds.command()
@click.argument("folder", metavar="POOL", type=_PATH)
@click.option("--dim", help="[default: the one that the seeds share]")
@click.option("--out", metavar="DIR", type=_PATH, help="[default: pools/DIM]")
@click.option(
    "--method",
    type=click.Choice(["power", "blend", "elo", "difficulty", "frontier"]),
    default="power",
    help="How to choose. blend and elo also pay the judge.",
)
@click.option("--size", default=5, help="Seeds in the working pool.")
@click.option("--held-out", default=5, help="Seeds in the held-out pool.")
@click.option("--pilots", default=3, help="Audits per candidate, on average.")
@_spending
def calibrate(as_json: bool, **options: Any) -> int:
    """Pilot the seeds of a folder or a dataset, and keep those that can show a change.

    Writes a working pool and a held-out one. Run again, the command pays only for what is missing.
    """
    from pytest_geode._commands.pools.calibrate import calibrate_seeds, calibrated_text
    from pytest_geode._project.project import Project

    project = Project.find()
    done = calibrate_seeds(**options, progress=progress, project=project)
    echo_result(as_json, done, lambda: calibrated_text(done, project.root))
    return 0


@seeds.command()
@click.argument("sources", nargs=-1, metavar="[SOURCE]...")
@click.option("--out", metavar="DIR", type=_PATH, help="[default: candidates/frozen]")
@click.option("--dim", help="[default: an audit's worst guarded dim]")
@click.option("--criterion", default="", help="What a good reply does, in place of --dim's rubric.")
@click.option("--count", default=20, help="The most seeds to write.")
@click.option("--run", type=int, help="The store's run.  [default: the latest]")
@click.option("--keep-system", is_flag=True, help="Keep a chat log's system prompt in the seed.")
@json_option
def freeze(sources: tuple[str, ...], as_json: bool, **options: Any) -> int:
    """Make replay seeds from failed audits or from chat logs.

    A SOURCE is `store` (the default), a Petri log, a JSON log of OpenAI or Anthropic chats or of
    OpenTelemetry spans, or a folder of logs. No model is called.
    """
    from pytest_geode._commands.pools.freeze import freeze_seeds, frozen_text

    done = freeze_seeds(*sources, **options)
    echo_result(as_json, done, lambda: frozen_text(done))
    return 0 if done.seeds else EXIT_NOT_ACCEPTED
