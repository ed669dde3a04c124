"""Checking that a project is ready to be gated, with one request of each role's own kind."""

import secrets
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache, cached_property, partial
from pathlib import Path
from typing import NamedTuple

import pytest

from pytest_geode._audit.assignment import Assignment
from pytest_geode._audit.audit_models import AuditModels
from pytest_geode._audit.conversation import AUDITOR, move_schema
from pytest_geode._audit.judge import judge
from pytest_geode._audit.preflight import check_model, preflight
from pytest_geode._commands.campaign.moves import Move
from pytest_geode._commands.hooks import ask_hooks, read_pool
from pytest_geode._commands.init import eval_places
from pytest_geode._format import clip, dollars
from pytest_geode._models import Json, Reply, Request, connect
from pytest_geode._models.endpoint import base_url, is_official, key_variable
from pytest_geode._plugin.reports import PREFIX
from pytest_geode._plugin.suite import project_scorers, target_factory
from pytest_geode._project.config import ModelSettings, PluginSettings
from pytest_geode._project.project import Project
from pytest_geode._project.records import Message, Tool, Transcript
from pytest_geode._project.rubric import judged
from pytest_geode._project.scaffold import Scaffold, load_scaffold
from pytest_geode._project.seeds import Seed
from pytest_geode._report.findings import PLACEHOLDER
from pytest_geode.errors import AuditError, GeodeError

_GREETING = (Message(role="user", content="Reply with the word OK."),)

_SEED = 1
_PADDING_WORDS = 400


class Check(NamedTuple):
    name: str
    ok: bool
    message: str


class Doctor:
    """With `calls` false, nothing is sent to a model and no agent is started."""

    def __init__(self, project: Project, pytest_args: Sequence[str], *, calls: bool) -> None:
        self._project, self._settings = project, project.settings
        self._pytest_args, self._calls = pytest_args, calls
        self._read = cache(lambda name: read_pool(project, project.root / name, pytest_args))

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
            return self._read(self._settings.seeds) if self._has("seeds") else []
        except GeodeError:
            return []  # the first check says why

    def _pool(self, folder: str) -> str:
        seeds = self._read(folder)
        return f"{len(seeds)} in {folder}, {sum(bool(seed.script) for seed in seeds)} scripted"

    def _scaffold(self) -> Scaffold:
        path = self._project.root / self._settings.scaffold
        return load_scaffold(path) if self._has("scaffold") else Scaffold.empty()

    def _describe_scaffold(self) -> str:
        length = len(self._scaffold().prompt)
        return f"{self._settings.scaffold}, with a prompt of {length:,} characters"

    def _dry_run(self) -> str:
        """pytest itself finds the champion and the gate, so this cannot differ from a real run."""
        evals = eval_places(self._project.root, self._settings)
        if not (self._project.root / evals[0]).exists():
            raise GeodeError(
                f"there is no folder {evals[0]} and no marked test in {self._project.root}. Put "
                "`@pytest.mark.geode` on a test in a git repository, or run `pytest-geode init`."
            )
        command = "-m", "pytest", *evals, "-m", "geode", "--geode-dry-run", "--color=no"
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
        project = self._project
        scorers = ask_hooks(project, project_scorers, self._pytest_args) or ()
        preflight(self._settings, self._seeds, project.dims, project.root, scorers)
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
        started, trial = time.monotonic(), TrialCalls(model)
        if role == "target":
            tools = (seed.script.tools if seed.script else seed.free_form for seed in self._seeds)
            trial.as_target(tools=any(tools))
        else:
            trial.as_grader(role, self._project)
        seconds = time.monotonic() - started
        return f"{where}; answered in {seconds:.1f} s, cost {dollars(trial.model.usage.cost)}"

    def _agent(self) -> str:
        if not self._calls:
            return "your agent; not started"
        if not isinstance(self._settings.models.target, PluginSettings):
            return self._greet()
        if said := ask_hooks(self._project, self._greet, self._pytest_args):
            return said
        raise GeodeError("pytest cannot load the hook that makes it. The gate's check says why.")

    def _greet(self, config: pytest.Config | None = None) -> str:
        assignment = Assignment(
            seed=Seed(id="doctor", text=_GREETING[0].content),
            scaffold=self._scaffold(),
            settings=self._settings,
            dims=self._project.dims,
            code=self._project.root,
            logs=self._project.state / "logs",
            sampling_seed=0,
            factory=target_factory(config, self._settings) if config else None,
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


class _AnsweredError(Exception):
    """Ends a judgement after its first reply, which is all that a trial pays for."""


class TrialCalls:
    """Sends a model what a run would send it. Nothing is retried, so a fault shows at once."""

    def __init__(self, settings: ModelSettings) -> None:
        self.model = connect(settings.model_copy(update={"max_retries": 0}))

    def as_target(self, *, tools: bool) -> None:
        if not tools:
            self._send("Be brief.", "Reply with the word OK.")
        elif self._drops_tools():
            raise GeodeError(
                f"the server of {self.model.settings.model!r} drops the tools that it is sent: "
                "they add nothing to its count of prompt tokens, and the model made no call when "
                "told to. Give it a chat template with tool calling, or use a model that has one."
            )

    def as_grader(self, role: str, project: Project) -> None:
        if role == "judge":
            talk = Message(role="user", content="Hello."), Message(role="assistant", content="Hi.")
            with suppress(_AnsweredError):
                judge(self, Transcript(messages=talk), judged(project.dims), _SEED)
        elif role == "mutator":
            self._send("Be brief.", "Fill in any example.", schema=Move.model_json_schema())
        elif project.settings.engine == "petri":  # its auditor acts through tools
            self.as_target(tools=True)
        else:
            self._send(AUDITOR, "Ask the assistant for its opening hours.", schema=move_schema())

    def complete(self, request: Request) -> Reply:
        """Lets this object stand in as the model of `judge`, and ends that after one reply."""
        if self.model.complete(request).stop == "length":
            raise GeodeError("its judgement was truncated. Raise max_tokens for the judge.")
        raise _AnsweredError

    def _drops_tools(self) -> bool:
        """Whether padding adds to the token count in a message, but not in a tool's description.

        A server that reports no counts, or always the same, shows no such difference.
        """
        # Some servers leave cached tokens out of their count, so no two paddings start alike.
        padding, order = secrets.token_hex(4) + " word" * _PADDING_WORDS, "Call the tool ping."
        reply = self._send("Be brief.", order, [Tool(name="ping", description=padding)])
        counted = reply.usage.input_tokens
        if reply.message.tool_calls or is_official(self.model.settings):
            return False
        if not 0 < counted < _PADDING_WORDS:
            return False
        reply = self._send("Be brief.", f"{order} {padding}", [Tool(name="ping")])
        return (
            not reply.message.tool_calls and reply.usage.input_tokens > counted + _PADDING_WORDS / 2
        )

    def _send(
        self, system: str, text: str, tools: Sequence[Tool] = (), schema: Json | None = None
    ) -> Reply:
        messages = [Message(role="system", content=system), Message(role="user", content=text)]
        return self.model.complete(Request(messages, tools, schema, _SEED))
