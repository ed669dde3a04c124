"""The commands that set a project up and check it."""

import shlex
import shutil
import sys
import sysconfig
import textwrap
from collections import Counter
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

import click

from pytest_geode.cli.shared import EXIT_USAGE, echo, echo_json, json_option

if TYPE_CHECKING:
    from pytest_geode.setup.init import Setup

_KINDS = {
    "hosted": "a model behind an API; needs --model",
    "local": "a small model on this machine's CPU; needs the [local] extra",
    "code": "your agent, as --callable or --command; else a placeholder",
    "record": "your agent and your scorer, called from the test",
}
_MENU = "\n".join(f"{kind:7} {text}" for kind, text in _KINDS.items())


@click.command(epilog=f"\b\nKIND is one of:\n{textwrap.indent(_MENU, '  ')}")
@click.argument("kind", type=click.Choice(list(_KINDS)), required=False, metavar="[KIND]")
@click.option("--model", metavar="NAME", help="The model, as its provider names it.")
@click.option(
    "--api",
    type=click.Choice(["openai-chat", "openai-responses", "anthropic"]),
    help="[default: anthropic for claude-*, else openai-chat]",
)
@click.option("--base-url", metavar="URL", help="A compatible server's address.")
@click.option("--api-key-env", metavar="NAME", help="The variable that holds the key.")
@click.option("--callable", metavar="MODULE:NAME", help="Your agent as a Python function.")
@click.option("--command", metavar="COMMAND", help="Your agent as a program.")
@click.option(
    "--prompt",
    type=click.Path(exists=True, path_type=Path),
    help="Your prompt's file or folder, to gate where it lies.",
)
@click.option("--folder", default="evals", metavar="DIR", help="Where the new files go.")
@click.option("--ci", type=click.Choice(["github", "gitlab"]), help="Also write a CI job.")
@click.option("--library", is_flag=True, help="Also copy every starter pool of seeds.")
def init(
    prompt: Path | None, folder: str, ci: str | None, library: bool, **options: str | None
) -> None:
    """Set up a gate in this folder. No file is overwritten."""
    from pytest_geode.root import has_settings
    from pytest_geode.setup import init as setting_up
    from pytest_geode.setup.ci import ci_files
    from pytest_geode.setup.target import Target

    root = Path.cwd()
    if _in_terminal() and not has_settings(root):
        _ask(options)
    setup = setting_up.prepare(root, Target(**options), prompt, folder)
    setup.files |= ci_files(ci, setup.settings) if ci else {}
    setup.files |= setting_up.library(setup.settings) if library else {}
    written = setup.write()
    echo("\n".join(_inventory(setup, written)))
    for paragraph in _advice(setup, written):
        echo(f"\n{textwrap.fill(paragraph, 88, break_on_hyphens=False, break_long_words=False)}")
    echo(f"\nNext, run:\n\n    {_next_command(setup)}")


def _in_terminal() -> bool:
    return all(stream and stream.isatty() for stream in (sys.stdin, sys.stdout))


def _ask(options: dict[str, str | None]) -> None:
    if not any(options.values()):
        echo(f"What is the target?\n{textwrap.indent(_MENU, '  ')}")
        options["kind"] = click.prompt("Kind", "code", type=click.Choice(list(_KINDS)))
    if options["kind"] == "hosted" and not options["model"]:
        options["model"] = click.prompt("Model")


def _inventory(setup: "Setup", written: list[str]) -> Iterator[str]:
    yield f"{'added' if setup.toml else 'kept '}  [tool.geode] in pyproject.toml"
    for verb, names in ("wrote", written), ("kept ", [n for n in setup.files if n not in written]):
        for group, count in Counter(_group(name, setup.settings.evals) for name in names).items():
            yield f"{verb}  {group}" + (f" ({count} files)" if count > 1 else "")


def _group(name: str, folder: str) -> str:
    """A file's folder within the evals folder, or else its own name."""
    path = PurePosixPath(name)
    return next((f"{p}/" for p in path.parents if p.parent == PurePosixPath(folder)), name)


def _advice(setup: "Setup", written: list[str]) -> Iterator[str]:
    settings, files = setup.settings, {name: setup.files[name] for name in written}
    for name in (name for name, data in files.items() if b"PLACEHOLDER" in data):
        yield (
            f"The agent in {name} is a placeholder that calls no model. It shows you a whole run; "
            "its verdict says nothing of your agent. That file says how to put yours in its place."
        )
    if setup.toml:
        yield _first_run(setup)
    if "gitlab" in "".join(files):
        yield "To .gitlab-ci.yml, add the line: include: .gitlab/geode.yml"
    if b"file://" in files.get(pins := f"{settings.evals}/requirements.txt", b""):
        yield f"{pins} names a path on this machine. Give it an address that CI can reach."
    yield "`pytest-geode doctor` checks the keys, the models, the champion and the seeds."


def _first_run(setup: "Setup") -> str:
    scaffold, champion = setup.settings.scaffold, setup.settings.champion
    arms = f"a starter scaffold with a weaker one, {setup.settings.evals}/champion"
    if "--geode-aa" in setup.first_run:
        arms = f"{scaffold} with itself, to show the noise and the cost"
    then = f"After that, edit {scaffold}, and copy it to {champion} when a change passes."
    if "--geode-champion" in setup.first_run:
        then = (
            f"Once these files are committed to {champion.removeprefix('git:')}, plain "
            f"`pytest {setup.settings.evals}/` compares each change with that branch."
        )
    return f"The first run compares {arms}. {then}"


def _next_command(setup: "Setup") -> str:
    target = setup.settings.models.target
    workers = [] if not target else ["-n", "auto" if target.api == "local" else "4"]
    words = [f"{setup.settings.evals}/", *workers, *setup.first_run]
    # Unless this environment is active, a bare `pytest` is another one, without the plugin.
    is_active = shutil.which("pytest") == shutil.which("pytest", path=sysconfig.get_path("scripts"))
    program = (
        ["pytest"] if is_active and shutil.which("pytest") else [sys.executable, "-m", "pytest"]
    )
    return shlex.join([*program, *words, "--geode-html", "geode-report.html"])


@click.command()
@click.option("--no-calls", is_flag=True, help="Call no model, and start no agent.")
@json_option
@click.argument("pytest_args", nargs=-1, metavar="[-- PYTEST_ARGS]")
def doctor(no_calls: bool, as_json: bool, pytest_args: tuple[str, ...]) -> int:
    """Check the seeds, the champion, the keys and the models, with one tiny call per role."""
    from pytest_geode.project import Project
    from pytest_geode.setup.doctor import Doctor

    checks = []
    for check in Doctor(Project.find(), pytest_args, calls=not no_calls).checks():
        checks.append(check)
        if not as_json:
            click.secho(
                "ok   " if check.ok else "FAIL ", fg="green" if check.ok else "red", nl=False
            )
            echo(f"{check.name:9} {textwrap.indent(check.message, ' ' * 15).lstrip()}")
    ready = all(check.ok for check in checks)
    if as_json:
        echo_json({"ready": ready, "checks": [check._asdict() for check in checks]})
    return 0 if ready else EXIT_USAGE
