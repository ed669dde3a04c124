"""The `pytest-geode` command.

Each module here declares thin commands, and imports what does the work inside the function,
so that `--help` answers at once.
"""

from pytest_geode._commands.cli.group import main

__all__ = ["main"]
