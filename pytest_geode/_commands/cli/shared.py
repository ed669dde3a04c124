"""What the commands have in common."""

import json
from collections.abc import Callable
from typing import Any

import click

EXIT_NOT_ACCEPTED = 1
EXIT_INTERRUPTED = 2
EXIT_USAGE = 4

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON for programs.")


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
