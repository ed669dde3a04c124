"""What `init` says once it has written: what is new, what to know, and what to run."""

import shlex
import shutil
import sys
import sysconfig
import textwrap
from collections import Counter
from collections.abc import Iterator
from pathlib import PurePosixPath

from pytest_geode._audit.preflight import check_model
from pytest_geode._commands.setup.files import CI_PATHS, parallel_arguments
from pytest_geode._commands.setup.init import Setup
from pytest_geode._project.config import ModelSettings
from pytest_geode._project.root import has_settings
from pytest_geode.errors import GeodeError


def welcome(setup: Setup, written: list[str]) -> str:
    """Its last line is the command to run next."""
    wrapper = textwrap.TextWrapper(88, break_on_hyphens=False, break_long_words=False)
    inventory = "\n".join(_inventory(setup, written))
    advice = map(wrapper.fill, _advice(setup, written))
    inventory = inventory or "Marked tests need no settings, so nothing was written."
    return "\n\n".join([inventory, *advice, "Next, run:", f"    {_next_command(setup)}"])


def _inventory(setup: Setup, written: list[str]) -> Iterator[str]:
    if has_settings(setup.root):
        yield f"{'added' if setup.toml else 'kept '}  [tool.geode] in pyproject.toml"
    for verb, names in ("wrote", written), ("kept ", [n for n in setup.files if n not in written]):
        for group, count in Counter(_group(name, setup.settings.evals) for name in names).items():
            yield f"{verb}  {group}" + (f" ({count} files)" if count > 1 else "")


def _group(name: str, folder: str) -> str:
    """A file's folder within the evals folder, or else its own name."""
    path = PurePosixPath(name)
    return next((f"{p}/" for p in path.parents if p.parent == PurePosixPath(folder)), name)


def _advice(setup: Setup, written: list[str]) -> Iterator[str]:
    settings, files = setup.settings, {name: setup.files[name] for name in written}
    for name in (name for name, data in files.items() if b"PLACEHOLDER" in data):
        yield (
            f"The agent in {name} is a placeholder that calls no model. It shows you a whole run; "
            "its verdict says nothing of your agent. That file says how to put yours in its place."
        )
    if setup.toml:
        yield _first_run(setup)
    if CI_PATHS["gitlab"] in files:
        yield f"Add this line to .gitlab-ci.yml: `include: {CI_PATHS['gitlab']}`"
    if b"file://" in files.get(pins := f"{settings.evals}/requirements.txt", b""):
        yield f"{pins} names a path on this machine. Give it an address that CI can reach."
    if CI_PATHS["github"] in files and not (setup.root / ".git").exists():
        yield (
            "GitHub reads workflows only at a repository's root. If this is not it, move "
            f"{CI_PATHS['github']} there, and put this folder in its paths and `working-directory`."
        )
    yield "`pytest-geode doctor` checks the keys, the models, the champion and the seeds."
    if isinstance(target := settings.models.target, ModelSettings):
        try:
            check_model(target)
        except GeodeError as error:
            yield f"Still to do: {error}"


def _first_run(setup: Setup) -> str:
    settings, given = setup.settings, setup.settings.model_fields_set
    if "scaffold" not in given:
        return (
            "Commit these files to the default branch first. The first run then compares your "
            "agent with itself, to show the noise and the cost. Without --geode-aa, a run compares "
            "your working tree with the commit where its branch left the default branch."
        )
    arms = f"a starter scaffold with a weaker one, {settings.evals}/champion"
    if "--geode-aa" in setup.first_run:
        arms = f"{settings.scaffold} with itself, to show the noise and the cost"
    then = (
        f"Once these files are committed to the default branch, plain `pytest {settings.evals}/` "
        "compares each change with the commit where its branch left that one."
    )
    if "champion" in given:
        then = (
            f"After that, edit {settings.scaffold}, and copy it to {settings.champion} when a "
            "change passes. To gate changes of model or code too, use git and remove `champion`."
        )
    return f"The first run compares {arms}. {then}"


def _next_command(setup: Setup) -> str:
    workers = parallel_arguments(setup.settings) if setup.settings.models.target else []
    words = [*setup.evals, *workers, *setup.first_run]
    # Unless this environment is active, a bare `pytest` is another one, without the plugin.
    is_active = shutil.which("pytest") == shutil.which("pytest", path=sysconfig.get_path("scripts"))
    program = (
        ["pytest"] if is_active and shutil.which("pytest") else [sys.executable, "-m", "pytest"]
    )
    return shlex.join([*program, *words, "--geode-html", "geode-report.html"])
