"""The commands that run a self-improvement campaign, and that tabulate one."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from pytest_geode._commands.cli import (
    EXIT_INTERRUPTED,
    EXIT_NOT_ACCEPTED,
    commands,
    echo,
    echo_json,
    echo_result,
    json_option,
    progress,
)

if TYPE_CHECKING:
    from pytest_geode._commands.campaign.ledger import Campaign

_OPTIONS: dict[str, tuple[str, Any, str]] = {
    "cycles": ("N", int, "Proposals to try, one per cycle.  [default: 10]"),
    "budget": ("N", int, "Search with this many audits, and prove the result once at the end."),
    "proposal-cost": ("N", float, "What a search's proposal costs, in audits.  [default: 2]"),
    "proposer": ("NAME", str, "Your own proposer: module:name, or an entry point's name."),
    "proposals": ("DIR", str, "Ready-made scaffolds, one per sub-folder, in place of the mutator."),
    "scaffold": ("PATH", str, "Gen-0.  [default: the project's scaffold]"),
    "seeds": ("PATH", str, "The working pool.  [default: the project's seeds]"),
    "held-out": ("PATH", str, "The pool that confirms winners.  [default: the project's held_out]"),
    "target": ("DIM", str, "The dim to improve.  [default: named by the pool, or chosen]"),
    "effect": ("X", float, "The gain to seek, in the target's units.  [default: from the noise]"),
    "alpha": ("P", float, "The chance of any false promotion.  [default: 0.05]"),
    "arms": ("LIST", str, "Any of never,random,gate.  [default: all]"),
    "controls": ("DIR", str, "Take the control arms from this finished campaign."),
    "k": ("N", int, "Runs of gen-0.  [default: 5, or 2 in a search]"),
    "control-k": ("N", int, "Runs of each control arm per cycle.  [default: 1]"),
    "seed": ("N", int, "Seeds the coin and the sampling.  [default: 0]"),
    "dedup-window": ("N", int, "Cycles in which to look for duplicates; 0 is off.  [default: all]"),
    "max-growth": ("BYTES", int, "The most that a proposal may add.  [default: 8000]"),
    "max-audits": ("N", int, "The budget of each comparison.  [default: what keeps the power]"),
    "max-cost": ("USD", float, "The cap on the whole campaign.  [default: the project's max_cost]"),
    "max-minutes": ("N", float, "Start no audit after this long."),
}


@commands.command(context_settings={"ignore_unknown_options": True})
@click.option("--out", required=True, metavar="DIR", help="The campaign's folder.")
@click.option("-n", "workers", metavar="WORKERS", help="Parallel audits, as in pytest -n.")
@click.option(
    "--margin",
    multiple=True,
    metavar="[DIM=]X",
    help="The regression to rule out, in points or for each dim.  [default: your gate's]",
)
@click.option("--allow-quotes", is_flag=True, help="Audit proposals that quote a seed, too.")
@click.option("--dry-run", is_flag=True, help="Print the most that it can use, and audit nothing.")
@json_option
@click.argument("pytest_args", nargs=-1, type=click.UNPROCESSED, metavar="[-- PYTEST_ARGS]")
def campaign(
    out: str,
    workers: str | None,
    dry_run: bool,
    as_json: bool,
    pytest_args: tuple[str, ...],
    **settings: Any,
) -> int:
    """Propose changes to the scaffold, gate them, and compare with control arms.

    Your scaffold is never edited: the result is a folder and a patch under --out. The same
    command resumes a campaign that was stopped or killed.
    """
    from pytest_geode._commands.campaign.run import run_campaign
    from pytest_geode._commands.campaign.wording import summary
    from pytest_geode._stats.settings import margin_from_text

    settings["margin"] = margin_from_text(settings["margin"])
    if settings["arms"] is not None:
        settings["arms"] = settings["arms"].lower().replace(",", " ").split()
    pytest_args = (*(("-n", workers) if workers else ()), *pytest_args)
    if dry_run:
        return _dry_run(out, pytest_args, settings, as_json)
    done = run_campaign(out, pytest_args=pytest_args, progress=progress, **settings)
    files = _files(Path(out))
    if as_json:
        echo_json(_facts(done) | {"files": files})
    else:
        echo("\n".join(["", summary(done), "", *_next_steps(files)]))
    if done.stopped:
        return EXIT_INTERRUPTED if done.stopped.interrupted else EXIT_NOT_ACCEPTED
    return 0


campaign.params[1:1] = [
    click.Option([f"--{name}"], metavar=metavar, type=kind, help=text)
    for name, (metavar, kind, text) in _OPTIONS.items()
]


@commands.command()
@click.argument("sources", nargs=-1, required=True, metavar="[ARM=]PATH...")
@click.option("--dim", help="The dim of the table by arm.  [default: the target, or the best one]")
@json_option
def tables(sources: tuple[str, ...], dim: str | None, as_json: bool) -> int:
    """Tabulate a campaign's folder, or Petri logs, by arm and by dim for each pool of seeds.

    A log's arm is the name before `=`, or else that of its folder.
    """
    from pytest_geode._commands.campaign.tables import pool_tables, tables_text

    pools = pool_tables(sources, dim)
    echo_result(as_json, {"pools": pools}, lambda: tables_text(pools))
    return 0


def _dry_run(
    out: str, pytest_args: tuple[str, ...], settings: dict[str, Any], as_json: bool
) -> int:
    from pytest_geode._commands.campaign.run import dry_run
    from pytest_geode._format import dollars

    most = dry_run(out, pytest_args, **settings)
    if as_json:
        echo_json(most._asdict())
    else:
        calls = f" and {most.calls:,} model calls" if most.calls else ""
        echo(f"dry run: at most {most.audits:,} audits{calls}, within {dollars(most.cost)}.")
        if not settings["budget"]:
            echo("Gates stop far sooner. Once gen-0 is measured, the campaign says what to expect.")
    return 0


def _files(out: Path) -> dict[str, str]:
    from pytest_geode._commands.campaign.ledger import CHAMPION, FILE, PATCH

    names = {"ledger": FILE, "junit": "junit", "report": "report.html"}
    names |= {"champion": CHAMPION, "patch": PATCH}
    return {key: os.fspath(out / name) for key, name in names.items() if (out / name).exists()}


def _next_steps(files: dict[str, str]) -> list[str]:
    lines = [f"{key}: {files[key]}" for key in ("ledger", "report") if key in files]
    if "patch" in files:
        lines.append(f"champion: {files['champion']}; to adopt it: git apply {files['patch']}")
    return lines


def _facts(done: "Campaign") -> dict[str, Any]:
    arms = {
        name: {
            "promoted": arm.promoted,
            "champion": arm.champion,
            "means": [step.sample and step.sample.mean for step in arm.steps],
            "borrowed_from": arm.borrowed_from,
        }
        for name, arm in done.arms.items()
    }
    proposals = [
        {"cycle": t.proposal.cycle, "name": t.proposal.name, "fate": t.fate, "reason": t.reason}
        | {"audits": t.audits, "gain": t.gain}
        for t in done.trials
    ]
    aim, end = done.aim, done.conclusion
    return {
        "arms": arms,
        "proposals": proposals,
        "cycles": done.cycles,
        "target": aim and aim.target.name,
        "effect": aim and aim.effect,
        "gen0": aim and {"mean": aim.sample.mean, "sd": aim.sd},
        "conclusion": end
        and end.model_dump(include={"words", "finals", "proofs", "drift", "next_dim"}),
        "stopped": done.stopped and done.stopped.reason,
        "stop": done.stopped and done.stopped.cause,
        "audits": done.spent.audits,
        "cost": done.spent.cost,
    }
