"""The models and the target of one audit, held to its limits of time and tokens."""

import json
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import replace
from hashlib import sha256
from typing import Any

from pytest_geode._audit.assignment import Assignment, Clock
from pytest_geode._audit.targets import ModelTarget, RecordingTarget
from pytest_geode._audit.targets.agent import AgentTarget, CallableTarget, open_command
from pytest_geode._audit.token_limits import TokenLimits, size, token_limits
from pytest_geode._models import Completer, Reply, Request, connect
from pytest_geode._models.budget import PREAMBLE
from pytest_geode._models.cache import CachedModel, CallStore
from pytest_geode._project.config import CallableSettings, CommandSettings
from pytest_geode._project.records import Role, Usage, digest
from pytest_geode.errors import AuditError
from pytest_geode.protocols import Target

current_judge: ContextVar[Callable[[], Completer] | None] = ContextVar("judge", default=None)
"""Gives a running test a judge whose calls count toward its audit."""


class OutOfCallsError(AuditError):
    """A role has had all the replies that its limits give it."""


class Meter:
    """A model that refuses any call which could take it past its limits."""

    def __init__(
        self,
        role: Role,
        limits: TokenLimits,
        clock: Clock,
        calls: CallStore | None = None,
        scope: str = "",
    ) -> None:
        self._role = role
        self._limits = limits
        self._clock = clock
        self._model = connect(limits.model)
        self._cached = CachedModel(self._model, calls, scope) if calls else None
        self.requests = ""
        """The hash of a target's requests so far, and of its model's settings."""
        self._replies = 0
        self._counted: list[tuple[Request, int]] = []

    @property
    def usage(self) -> Usage:
        """What it has paid for."""
        return self._model.usage

    @property
    def total(self) -> Usage:
        """`usage`, and what the replies that it shared had cost."""
        return self.usage + self._cached.reused if self._cached else self.usage

    def complete(self, request: Request) -> Reply:
        self._admit(request)
        if self._role == "target":
            model = self._limits.model
            settings = model.identity() | ({"base_url": None} if model.api == "local" else {})
            self.requests = digest(self.requests, settings, sha256(request.as_bytes()).hexdigest())
        try:
            reply = (self._cached or self._model).complete(
                replace(request, deadline=self._clock.left())
            )
        except AuditError as error:
            if error.kind == "outage":
                self._clock.left()  # a slow target may be why there was no time to wait it out
            raise
        self._replies += 1
        if reply.usage.input_tokens:
            self._counted.append((request, reply.usage.input_tokens))
        return reply

    def _admit(self, request: Request) -> None:
        limits, used = self._limits, self.total
        if self._replies >= limits.calls:
            raise OutOfCallsError(f"the {self._role} used up its {limits.calls} calls.")
        if (
            used.input_tokens + self._most_input(request) > limits.input_tokens
            or used.output_tokens + limits.model.max_tokens > limits.output_tokens
        ):
            raise AuditError(
                f"the conversation is too long for the {self._role}'s allowance of "
                f"{limits.input_tokens:,} input and {limits.output_tokens:,} output tokens. "
                "If such lengths are normal, raise `turn_tokens` under [tool.geode]."
            )

    def _most_input(self, request: Request) -> int:
        """The provider's count for an earlier request that this one extends, plus the new bytes."""
        messages = list(request.messages)
        for earlier, tokens in reversed(self._counted):
            known = len(earlier.messages)
            if earlier.tools == request.tools and list(earlier.messages) == messages[:known]:
                return tokens + size(messages[known:])
        schema = len(json.dumps(request.schema, separators=(",", ":")))
        return PREAMBLE + schema + size(messages, request.tools)


class AuditModels:
    """Makes each role's model on first use. Together they have `audit_timeout` seconds from now."""

    def __init__(self, assignment: Assignment) -> None:
        self._assignment = assignment
        self._clock = Clock(assignment.settings.audit_timeout)
        self._limits = token_limits(
            assignment.settings, assignment.seed, assignment.scaffold, assignment.dims
        )
        self._meters: dict[Role, Meter] = {}
        self._target: RecordingTarget | None = None

    @property
    def usage(self) -> dict[Role, Usage]:
        """What this audit has paid for."""
        usage = {role: meter.usage for role, meter in self._meters.items()}
        agent = self._target and self._target.inner
        return usage | (
            {"target": agent.usage} if isinstance(agent, AgentTarget) and agent.usage else {}
        )

    @property
    def about_target(self) -> dict[str, Any]:
        """The `measures` and `requests` of the audit's result. Shared calls count in both arms."""
        meter = self._meters.get("target")
        used = meter.total if meter else self.usage.get("target")
        measures = measures_of(used) if used else {}
        if self._target and not (meter and meter.total != meter.usage):
            measures["seconds"] = self._target.seconds
        return {"measures": measures, "requests": meter.requests if meter else ""}

    def model(self, role: Role) -> Meter:
        if role not in self._meters:
            if role not in self._limits:
                raise AuditError(f"no {role} is set. Add [tool.geode.models.{role}].", "fatal")
            keeper = self._assignment.keeper
            calls = keeper.calls if role != "target" or keeper.shares_target else None
            self._meters[role] = Meter(role, self._limits[role], self._clock, calls, keeper.scope)
        return self._meters[role]

    @contextmanager
    def target(self) -> Iterator[RecordingTarget]:
        given = self._assignment
        target: Target | None = None
        settings = given.settings.models.target
        with ExitStack() as stack:
            if isinstance(settings, CommandSettings):
                target = stack.enter_context(open_command(given, settings, self._clock))
            elif isinstance(settings, CallableSettings):
                target = CallableTarget(given, settings, self._clock)
            else:
                given.keeper.used("scaffold")
                given.keeper.used("model")
            self._target = RecordingTarget(target or self._made_target(), given.scaffold)
            yield self._target

    def _made_target(self) -> Target:
        given = self._assignment
        if given.factory:
            return given.factory.open(given.scaffold, given.sampling_seed)
        return ModelTarget(self.model("target"), given.scaffold, given.sampling_seed)


def measures_of(usage: Usage) -> dict[str, float]:
    """The dims `cost` and `tokens`, as far as they are known."""
    tokens, is_whole = usage.input_tokens + usage.output_tokens, not usage.uncounted
    known = {"cost": usage.cost, "tokens": tokens or None}
    return {name: float(value) for name, value in known.items() if value is not None and is_whole}
