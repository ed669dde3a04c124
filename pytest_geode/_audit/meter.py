"""Holding an audit to its time limit, and each of its models to its token limits."""

import json
import time
from dataclasses import replace
from hashlib import sha256

from pytest_geode._audit.token_limits import TokenLimits, size
from pytest_geode._models import Reply, Request, connect
from pytest_geode._models.budget import PREAMBLE
from pytest_geode._models.cache import CachedModel, CallStore
from pytest_geode._project.records import Role, Usage, digest
from pytest_geode.errors import AuditError


class Clock:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._ends = time.monotonic() + seconds

    def left(self) -> float:
        """The seconds that remain, or an error once none do."""
        if (left := self._ends - time.monotonic()) <= 0:
            raise AuditError(
                f"the audit took over {self._seconds:g} s. If that is normal, raise "
                "`audit_timeout` under [tool.geode]."
            )
        return left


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
        """The hash of every request so far, and of the model's settings."""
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
