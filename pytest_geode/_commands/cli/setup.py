"""The commands that set a project up and check it."""

import sys
import textwrap
from pathlib import Path

import click

from pytest_geode._commands.cli.shared import EXIT_USAGE, echo, echo_json, json_option

_KINDS = {
    "tests": "your own tests, marked @pytest.mark.geode; needs no settings",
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
    help="[default: anthropic for claude-*, openai-chat with --base-url, else openai-responses]",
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
@click.option("--no-scaffold", is_flag=True, help="Your agent holds its own prompt: gate its code.")
@click.option("--folder", default="evals", metavar="DIR", help="Where the new files go.")
@click.option("--ci", type=click.Choice(["github", "gitlab"]), help="Also write a CI job.")
@click.option("--library", is_flag=True, help="Also copy every starter pool of seeds.")
def init(
    prompt: Path | None,
    no_scaffold: bool,
    folder: str,
    ci: str | None,
    library: bool,
    **options: str | None,
) -> None:
    """Set up a gate in this folder. No file is overwritten."""
    from pytest_geode._commands.setup.files import ci_files
    from pytest_geode._commands.setup.init import TargetOptions, library_files, prepare, welcome
    from pytest_geode._project.root import has_settings

    root = Path.cwd()
    if _in_terminal() and not has_settings(root):
        _ask(options)
    setup = prepare(root, TargetOptions(**options), prompt, folder, scaffold=not no_scaffold)
    setup.files |= ci_files(ci, setup.settings, setup.evals) if ci else {}
    setup.files |= library_files(setup.settings) if library else {}
    echo(welcome(setup, setup.write()))


def _in_terminal() -> bool:
    return all(stream and stream.isatty() for stream in (sys.stdin, sys.stdout))


def _ask(options: dict[str, str | None]) -> None:
    if not any(options.values()):
        echo(f"What is the target?\n{textwrap.indent(_MENU, '  ')}")
        options["kind"] = click.prompt("Kind", "code", type=click.Choice(list(_KINDS)))
    if options["kind"] == "hosted" and not options["model"]:
        options["model"] = click.prompt("Model")


@click.command()
@click.option("--no-calls", is_flag=True, help="Call no model, and start no agent.")
@json_option
@click.argument("pytest_args", nargs=-1, metavar="[-- PYTEST_ARGS]")
def doctor(no_calls: bool, as_json: bool, pytest_args: tuple[str, ...]) -> int:
    """Check the seeds, the champion, the keys and the models, with one request for each role."""
    from pytest_geode._commands.setup.doctor import Doctor
    from pytest_geode._project.project import Project

    # Marked tests need no settings.
    checks, project = [], Project.find(required=False)
    for check in Doctor(project, pytest_args, calls=not no_calls).checks():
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
