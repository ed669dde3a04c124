"""Asking a project's `pytest_geode_*` hooks from a command, where no pytest is running."""

import io
import traceback
from collections.abc import Callable, Sequence
from contextlib import chdir, redirect_stderr
from pathlib import Path
from typing import TypeVar

import pytest

from pytest_geode._commands.init import eval_places
from pytest_geode._project.project import Project
from pytest_geode._project.seeds import Seed, checked_seeds
from pytest_geode.errors import AuditError, GeodeError

T = TypeVar("T")


def ask_hooks(
    project: Project, ask: Callable[[pytest.Config], T], pytest_args: Sequence[str] = ()
) -> T | None:
    """Call `ask` once pytest has loaded the evals' conftest.py and the plugins, and run no test.

    None if pytest cannot get that far.
    """
    answers: list[T] = []

    class AskAndExit:
        @pytest.hookimpl(tryfirst=True)
        def pytest_cmdline_main(self, config: pytest.Config) -> int:
            if hasattr(config.hook, "pytest_geode_seeds"):
                answers.append(ask(config))
            return 0

    evals = eval_places(project.root, project.settings)
    with chdir(project.root), redirect_stderr(io.StringIO()):
        try:
            pytest.main([*evals, *pytest_args, "--capture=no", "--assert=plain"], [AskAndExit()])
        except (GeodeError, AuditError):
            raise
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            raise GeodeError(
                f"the project's hooks raised {error!r} at {place.filename}:{place.lineno}. "
                "Correct that code, or the file that it reads."
            ) from error
    return answers[0] if answers else None


def read_pool(project: Project, path: Path, pytest_args: Sequence[str] = ()) -> list[Seed]:
    """The seeds that a run would find at `path`: a hook's, or else a folder's or a dataset's."""
    whole_path = path.absolute()

    def from_hook(config: pytest.Config) -> list[Seed]:
        source = config.hook.pytest_geode_seeds(config=config, path=whole_path)
        return [] if source is None else checked_seeds(source.load(), project.dims, path)

    return ask_hooks(project, from_hook, pytest_args) or project.seeds(path)
