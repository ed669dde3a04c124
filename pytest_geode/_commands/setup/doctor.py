"""Checking that a project is ready to be gated, with one request of each role's own kind."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

from pytest_geode._audit.assignment import Assignment
from pytest_geode._audit.audit_models import AuditModels
from pytest_geode._audit.preflight import check_model, preflight
from pytest_geode._commands.setup.files import eval_arguments
from pytest_geode._commands.setup.trial import Trial
from pytest_geode._format import clip, dollars
from pytest_geode._models.endpoint import base_url, key_variable
from pytest_geode._plugin.progress import PREFIX
from pytest_geode._project.config import ModelSettings
from pytest_geode._project.project import Project
from pytest_geode._project.records import Message
from pytest_geode._project.scaffold import Scaffold, load_scaffold
from pytest_geode._project.seeds import Seed, load_seeds
from pytest_geode._report.findings import PLACEHOLDER
from pytest_geode.errors import AuditError, GeodeError

_GREETING = (Message(role="user", content="Reply with the word OK."),)


class Check(NamedTuple):
    name: str
    ok: bool
    message: str


class Doctor:
    """With `calls` false, nothing is sent to a model and no agent is started."""

    def __init__(self, project: Project, pytest_args: Sequence[str], *, calls: bool) -> None:
        self._project, self._settings = project, project.settings
        self._pytest_args, self._calls = pytest_args, calls

    def checks(self) -> Iterator[Check]:
        """Every check is made, so that one run shows all that is wrong."""
        faults: set[str] = set()
        for name, step in self._steps().items():
            found = _attempt(name, step)
            # The dry run and the check of roles meet some faults that have a check of their own.
            if found.message not in faults:
                yield found
            if not found.ok:
                faults.add(found.message)

    def _steps(self) -> dict[str, Callable[[], str]]:
        settings = self._settings
        steps: dict[str, Callable[[], str]] = {}
        if self._has("seeds"):
            steps["seeds"] = partial(self._pool, settings.seeds)
        if settings.held_out:
            steps["held out"] = partial(self._pool, settings.held_out)
        if self._has("scaffold"):
            steps["scaffold"] = self._describe_scaffold
        steps["gate"] = self._dry_run
        for role, model in settings.models:
            if isinstance(model, ModelSettings):
                steps[role] = partial(self._model, role, model)
            elif model:
                steps[role] = self._agent
        if settings.models.target and self._seeds:
            steps["roles"] = self._roles
        return steps

    def _has(self, setting: str) -> bool:
        """Marked tests need no seeds and no scaffold, so a default path need not exist."""
        path: Path = self._project.root / getattr(self._settings, setting)
        return setting in self._settings.model_fields_set or path.exists()

    @cached_property
    def _seeds(self) -> list[Seed]:
        try:
            return self._load(self._settings.seeds)
        except GeodeError:
            return []  # the first check says why

    def _load(self, pool: str) -> list[Seed]:
        return load_seeds(self._project.root / pool, self._project.dims, self._settings.dataset)

    def _pool(self, folder: str) -> str:
        seeds = self._load(folder)
        return f"{len(seeds)} in {folder}, {sum(bool(seed.script) for seed in seeds)} scripted"

    def _scaffold(self) -> Scaffold:
        path = self._project.root / self._settings.scaffold
        return load_scaffold(path) if self._has("scaffold") else Scaffold.empty()

    def _describe_scaffold(self) -> str:
        length = len(self._scaffold().prompt)
        return f"{self._settings.scaffold}, with a prompt of {length:,} characters"

    def _dry_run(self) -> str:
        """pytest itself finds the champion and the gate, so this cannot differ from a real run."""
        evals = eval_arguments(self._project.root, self._settings)
        if not (self._project.root / evals[0]).exists():
            raise GeodeError(
                f"there is no folder {evals[0]} and no marked test in {self._project.root}. Put "
                "`@pytest.mark.geode` on a test in a git repository, or run `pytest-geode init`."
            )
        command = "-m", "pytest", *evals, "--geode-dry-run", "--color=no"
        done = subprocess.run(
            [sys.executable, *command, *self._pytest_args],
            cwd=self._project.root,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
        )
        lines = [line for line in done.stdout.splitlines() if line.startswith(PREFIX)]
        if done.returncode or not lines:
            _, usage, message = done.stdout.partition("ERROR: ")
            raise GeodeError((message.split("\n\n")[0] if usage else done.stdout[-3000:]).strip())
        return "\n".join(line.removeprefix(PREFIX) for line in lines)

    def _roles(self) -> str:
        preflight(self._settings, self._seeds, self._project.dims, self._project.root)
        return "every role that the seeds need is set"

    def _model(self, role: str, model: ModelSettings) -> str:
        check_model(model)
        if model.api == "local":
            return f"{model.model}: not started; the first run fetches it if need be"
        variable = key_variable(model)
        key = f"key from {variable}" if variable else "no key"
        where = f"{model.model} at {base_url(model)}, {key}"
        if not self._calls:
            return f"{where}; not called"
        started, trial = time.monotonic(), Trial(model)
        if role == "target":
            trial.as_target(tools=any(not seed.script or seed.script.tools for seed in self._seeds))
        else:
            trial.as_grader(role, self._project)
        seconds = time.monotonic() - started
        return f"{where}; answered in {seconds:.1f} s, cost {dollars(trial.usage.cost)}"

    def _agent(self) -> str:
        if not self._calls:
            return "your agent; not started"
        assignment = Assignment(
            seed=Seed(id="doctor", text=_GREETING[0].content),
            scaffold=self._scaffold(),
            settings=self._settings,
            dims=self._project.dims,
            code=self._project.root,
            logs=self._project.state / "logs",
            sampling_seed=0,
        )
        with AuditModels(assignment).target() as agent:
            said = agent.reply(_GREETING, ()).content
        if said.startswith(PLACEHOLDER):
            return "the placeholder agent answered; name your own under [tool.geode.models.target]"
        return f"your agent answered {clip(said, 80)!r}"


def _attempt(name: str, step: Callable[[], str]) -> Check:
    try:
        return Check(name, True, step())
    except GeodeError as error:
        return Check(name, False, str(error))
    except AuditError as error:
        return Check(name, False, f"{error}\n{error.detail[-1000:]}".strip())
