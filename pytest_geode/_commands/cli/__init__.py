"""The `pytest-geode` command, and how its subcommands print.

Each module here declares thin commands, and imports what does the work inside the function,
so that `--help` answers at once.
"""

import json
import sys
from collections.abc import Callable
from functools import reduce
from importlib import import_module
from typing import Any

import click

from pytest_geode.errors import GeodeError

Decorator = Callable[[Any], Any]

EXIT_NOT_ACCEPTED = 1
EXIT_INTERRUPTED = 2
EXIT_USAGE = 4

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON for programs.")
pytest_arguments = click.argument("pytest_args", nargs=-1, metavar="[-- PYTEST_ARGS]")


@click.group(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(package_name="pytest-geode")
def commands() -> None:
    """Tell whether a change to an LLM agent's scaffold helped, hurt, or was noise.

    The gate itself runs under pytest: `pytest evals/ -n 8`.
    """


def main() -> None:
    for module in ("project", "scores", "seeds", "campaign"):
        import_module(f"{__name__}.{module}")
    try:
        sys.exit(commands(standalone_mode=False))
    except click.ClickException as error:
        error.show()
        sys.exit(EXIT_USAGE)
    except (GeodeError, OSError) as error:
        echo(f"error: {error}", err=True)
        sys.exit(EXIT_USAGE)
    except click.Abort:
        sys.exit(EXIT_INTERRUPTED)


def together(*declared: Decorator) -> Decorator:
    """Several options as one decorator, for commands that share them."""
    return lambda command: reduce(lambda inner, add: add(inner), reversed(declared), command)


def echo(text: str, *, err: bool = False) -> None:
    """Print text that may hold words from users or models."""
    from pytest_geode._format import plain

    click.echo(plain(text), err=err)


def progress(line: str) -> None:
    echo(line, err=True)


def echo_result(as_json: bool, value: Any, text: Callable[[], str]) -> None:
    """Print a command's result for programs, or else for people."""
    if as_json:
        echo_json(value)
    else:
        echo(text())


def echo_json(value: Any) -> None:
    """Print records, dataclasses and plain values as strict JSON, with null for NaN."""
    from pydantic_core import to_jsonable_python

    click.echo(json.dumps(to_jsonable_python(value, inf_nan_mode="null"), indent=2))
