"""What the three wire formats share: retries, the usage total, and checks on the server."""

import json
import math
import random
import threading
import time
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from functools import cache, reduce
from operator import add
from typing import Any, ClassVar

import tenacity

from pytest_geode._models import prices, transport
from pytest_geode._models.base import Json, Reply, Request, Stop
from pytest_geode._models.endpoint import check, is_official
from pytest_geode._models.failures import Cause, RequestError, explain
from pytest_geode._models.probe import drops_tools, is_plausible
from pytest_geode._project.config import ModelSettings
from pytest_geode._project.records import Message, Usage
from pytest_geode.errors import AuditError, GeodeError

# A wrong address should be reported in seconds, yet one lost packet should not stop a run.
_RETRIES_BEFORE_ANY_ANSWER = 2
_MISREAD = (LookupError, TypeError, AttributeError, ValueError, ArithmeticError, RecursionError)
# The statuses meant by errors that come in the body of a 200.
_STATUS_OF_CODE = {"server_error": 500, "rate_limit_exceeded": 429}

# What this process has learned about servers, so that each audit need not find it out again.
_answered: set[tuple[ModelSettings, bool, bool]] = set()
_takes_tools: dict[ModelSettings, bool] = {}
_jitter = random.SystemRandom()  # test plugins seed the shared generator alike on every worker


@dataclass
class Call:
    """One `complete` in progress: when it must end, and what each of its requests used."""

    ends: float
    spent: list[Usage] = field(default_factory=list)

    @property
    def left(self) -> float:
        return max(self.ends - time.monotonic(), 0.001)


class HostedModel(ABC):
    """A model behind HTTP. Subclasses translate to and from one wire format."""

    path: ClassVar[str]
    headers: ClassVar[dict[str, str]] = {}

    def __init__(self, settings: ModelSettings) -> None:
        try:
            check(settings)
        except GeodeError as error:
            raise AuditError(str(error), "fatal") from None
        self.settings = settings
        self.usage = Usage()
        self._lock = threading.Lock()

    @abstractmethod
    def encode(self, request: Request) -> Json:
        """The request's body. Fields that are None are left out."""

    @abstractmethod
    def decode(self, payload: Json, request: Request) -> tuple[Message, Stop]:
        """The turn in a reply's body. Any built-in error means that the body is malformed."""

    @abstractmethod
    def count(self, usage: Json) -> Usage:
        """The tokens in a reply's `usage` object."""

    @property
    def tools_in_doubt(self) -> bool:
        return not _takes_tools.get(self.settings, True)

    def complete(self, request: Request) -> Reply:
        call = Call(time.monotonic() + (math.inf if request.deadline is None else request.deadline))
        try:
            reply = self._call(request, call)
            if request.tools:
                self._check_tools(request, reply, call)
        finally:
            total = reduce(add, call.spent or [Usage()])
            with self._lock:
                self.usage += total
        return replace(reply, usage=total)

    def exchange(self, body: Json, call: Call) -> Json:
        """Send one request, and note what it used, even if it fails."""
        call.spent.append(_unanswered(self.settings))
        hurried = self.settings.model_copy(
            update={"timeout": min(self.settings.timeout, call.left)}
        )
        payload = transport.post(hurried, self.path, self.headers | self.settings.headers, body)
        if payload.get("usage") or not payload.get("error"):
            call.spent[-1] = self._priced(payload.get("usage"))
        if payload.get("error"):
            raise late_failure(payload["error"])
        return payload

    def _call(self, request: Request, call: Call) -> Reply:
        body = _merged(without_none(self.encode(request)), self.settings.extra_body)
        body = {name: value for name, value in body.items() if name not in self.settings.omit}
        shape = (self.settings, bool(request.tools), request.schema is not None)
        retrying = tenacity.Retrying(
            retry=lambda state: _may_pass(state, shape in _answered),
            wait=_wait,
            stop=tenacity.stop_after_attempt(self.settings.max_retries + 1)
            | tenacity.stop_before_delay(min(self.settings.retry_deadline, call.left)),
            reraise=True,
        )
        try:
            reply = retrying(self._attempt, request, body, call)
        except RequestError as error:
            raise explain(error, self.settings, shape in _answered) from None
        _answered.add(shape)
        return reply

    def _attempt(self, request: Request, body: Json, call: Call) -> Reply:
        payload: Json = {}
        try:
            payload = self.exchange(body, call)
            message, stop = self.decode(payload, request)
        except _MISREAD:
            if not payload.get("usage"):
                call.spent[-1] = _unanswered(self.settings)
            raise transport.garbled(json.dumps(payload)) from None
        return Reply(
            message, "tool_calls" if stop == "end" and message.tool_calls else stop, call.spent[-1]
        )

    def _priced(self, reported: Any) -> Usage:
        try:
            usage = self.count(reported)
        except _MISREAD:
            usage = Usage()
        if usage.input_tokens or usage.output_tokens:
            cost = prices.cost(self.settings, usage)
        else:  # without counts, only a free model's cost is known
            cost = 0.0 if prices.cost_bound(self.settings, 1, 1) == 0 else None
        return usage.model_copy(update={"calls": 1, "cost": cost})

    def _check_tools(self, request: Request, reply: Reply, call: Call) -> None:
        settings = self.settings
        if reply.message.tool_calls or is_official(settings):
            _takes_tools[settings] = True
        elif settings not in _takes_tools and is_plausible(request, reply):
            _takes_tools[settings] = not drops_tools(lambda probe: self._call(probe, call))


def late_failure(error: Any) -> RequestError:
    """An error that a server reports after it has sent status 200."""
    code = error.get("code") if isinstance(error, dict) else None
    status = code if isinstance(code, int) else _STATUS_OF_CODE.get(code or "server_error", 400)
    return transport.failure(status, {}, json.dumps({"error": error}))


def tokens(total: Any, read: Any, written: Any, output: Any, reasoning: Any) -> Usage:
    """Counts as a server gave them, with each total raised to at least the sum of its parts."""
    total, read, written, output, reasoning = (
        max(0, int(count or 0)) for count in (total, read, written, output, reasoning)
    )
    return Usage(
        input_tokens=max(total, read + written),
        cache_read_tokens=read,
        cache_write_tokens=written,
        output_tokens=max(output, reasoning),
        reasoning_tokens=reasoning,
    )


def without_none(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


@cache
def _unanswered(settings: ModelSettings) -> Usage:
    return Usage(calls=1, cost=prices.cost(settings, Usage()))


def _merged(base: Any, extra: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(extra, dict)):
        return extra
    return base | {name: _merged(base.get(name), value) for name, value in extra.items()}


def _error(state: tenacity.RetryCallState) -> RequestError | None:
    error = state.outcome.exception() if state.outcome else None
    return error if isinstance(error, RequestError) else None


def _may_pass(state: tenacity.RetryCallState, answered: bool) -> bool:
    if (error := _error(state)) is None:
        return False
    if error.cause in (Cause.UNREACHABLE, Cause.GARBLED):
        return answered or state.attempt_number <= _RETRIES_BEFORE_ANY_ANSWER
    return error.cause in (Cause.PASSING, Cause.TIMEOUT, Cause.CROWDED)


def _wait(state: tenacity.RetryCallState) -> float:
    """As long as the server asked; else doubling from 0.5 to 8 seconds, with jitter."""
    if (error := _error(state)) and error.wait is not None:
        return error.wait
    return 0.5 * 2.0 ** min(state.attempt_number - 1, 4) * _jitter.uniform(0.75, 1)
