"""What the three wire formats share: retries, the usage total, and checks on a reply."""

import json
import math
import random
import re
import threading
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import cache, reduce
from operator import add
from typing import Any, ClassVar

from pytest_geode._models import Json, Reply, Request, budget, cut_prompts, transport
from pytest_geode._models.endpoint import (
    Cause,
    RateLimit,
    RequestError,
    base_url,
    check,
    explain,
    is_official,
)
from pytest_geode._project.config import ModelSettings
from pytest_geode._project.records import Message, Usage, digest
from pytest_geode._project.redaction import redact
from pytest_geode.errors import AuditError, GeodeError

# A wrong address should be reported in seconds, yet one lost packet should not stop a run.
_RETRIES_BEFORE_ANY_ANSWER = 2
_PASSING = (Cause.PASSING, Cause.RATE_LIMIT, Cause.TIMEOUT, Cause.CROWDED)
_MISREAD = (LookupError, TypeError, AttributeError, ValueError, ArithmeticError, RecursionError)
# The statuses meant by errors that come in the body of a 200.
_STATUS_OF_CODE = {"server_error": 500, "rate_limit_exceeded": 429}


class Feature(Enum):
    """A part of a request that only some servers take. The value matches their refusal of it."""

    OLD_TOKEN_LIMIT = "max_tokens"
    REASONING_SUMMARY = "reasoning|summar|thinking"
    ENCRYPTED_REASONING = "encrypted content is not supported"
    CACHE_BREAKPOINT = "prompt_cache_breakpoint"
    ENFORCED_SCHEMA = "grammar is too large|schema is too complex|too many states"


# What this process has learned about servers, so that each audit need not find it out again.
_answered: set[tuple[ModelSettings, bool, bool]] = set()
_refused: defaultdict[ModelSettings, frozenset[Feature]] = defaultdict(frozenset)
_jitter = random.SystemRandom()  # test plugins seed the shared generator alike on every worker


@dataclass
class Completion:
    """One `complete` in progress: when it must end, and what each of its requests used."""

    ends: float
    spent: list[Usage] = field(default_factory=list)

    @property
    def left(self) -> float:
        return max(self.ends - time.monotonic(), 0.001)


class Client(ABC):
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
    def encode(self, request: Request, without: frozenset[Feature]) -> Json:
        """The request's body. Fields that are None are left out."""

    @abstractmethod
    def decode(self, payload: Json, request: Request) -> Reply:
        """The turn in a reply's body. Any built-in error means that the body is malformed."""

    @abstractmethod
    def count(self, usage: Json) -> Usage:
        """The tokens in a reply's `usage` object."""

    def complete(self, request: Request) -> Reply:
        call = Completion(
            time.monotonic() + (math.inf if request.deadline is None else request.deadline)
        )
        shape = (self.settings, bool(request.tools), request.schema is not None)
        try:
            reply = self._negotiate(request, call, shape in _answered)
        except RequestError as error:
            raise explain(error, self.settings, shape in _answered) from None
        finally:
            total = reduce(add, call.spent or [Usage()])
            with self._lock:
                self.usage += total
        _answered.add(shape)
        return replace(reply, usage=total)

    def exchange(self, body: Json, call: Completion) -> Json:
        """Send one request, and note what it used, even if it fails."""
        call.spent.append(_unanswered(self.settings))
        url, headers = base_url(self.settings) + self.path, self.headers | self.settings.headers
        try:
            payload = transport.send(self.settings, url, headers, body, self._seconds(call))
        except RequestError as error:
            if error.cause is Cause.TIMEOUT:  # the model may have run on to its limit
                size = len(json.dumps(body))
                call.spent[-1] += budget.uncounted(self.settings, size, self.settings.max_tokens)
            raise
        if payload.get("usage") or not payload.get("error"):
            call.spent[-1] = self._priced(payload.get("usage"))
        if payload.get("error"):
            raise late_failure(payload["error"])
        return payload

    def with_native(self, message: Message, blocks: list[Json], context: str = "") -> Message:
        """`message` with the provider's own blocks, such as signed reasoning, to be passed back.

        Providers reject blocks from another model or an edited turn. So they are kept with a hash
        of the model, the turn and the `context` that they are bound to.
        """
        sealed = {"seal": self._seal(message, context), "blocks": blocks}
        return message.model_copy(update={"native": (sealed,)}) if blocks else message

    def native(self, message: Message, context: str = "") -> list[Json]:
        """The blocks that can be passed back with `message`: none, unless their hash still fits."""
        for sealed in message.native:
            if sealed.get("seal") == self._seal(message, context):
                return list(sealed["blocks"])
        return []

    def _seal(self, message: Message, context: str) -> str:
        calls = [(call.id, call.name, call.arguments) for call in message.tool_calls]
        return digest(self.settings.api, self.settings.model, context, message.content, calls)

    def _negotiate(self, request: Request, call: Completion, answered: bool) -> Reply:
        """Send the request again without each feature that the server refuses by name."""
        without = _refused[self.settings]
        body = self._body(request, without)
        while True:
            try:
                reply = self._retry(request, body, call, answered)
            except RequestError as error:
                without |= {f for f in Feature if re.search(f.value, error.detail, re.IGNORECASE)}
                sent, body = body, self._body(request, without)
                if error.cause is not Cause.REFUSED or body == sent:
                    raise
            else:
                _refused[self.settings] |= without
                return reply

    def _body(self, request: Request, without: frozenset[Feature]) -> Json:
        if request.schema and Feature.ENFORCED_SCHEMA in without:
            request = with_schema_in_prompt(request)
        body = _merged(without_none(self.encode(request, without)), self.settings.extra_body)
        return {name: value for name, value in body.items() if name not in self.settings.omit}

    def _retry(self, request: Request, body: Json, call: Completion, answered: bool) -> Reply:
        limit, failures = RateLimit.of(self.settings), 0
        last_start = min(time.monotonic() + self.settings.retry_deadline, call.ends)
        answers = limit.answers
        while True:
            if not limit.wait(last_start):
                raise RequestError(Cause.RATE_LIMIT, "HTTP 429 has paused all calls for too long")
            try:
                reply = self._attempt(request, body, call)
            except RequestError as error:
                wait = _backoff(failures) if error.wait is None else error.wait
                limited = error.cause is Cause.RATE_LIMIT
                if limited and wait <= self.settings.retry_deadline:
                    limit.pause(wait)
                # While other calls get through, a 429 means a queue and not an outage.
                failures += not (limited and limit.answers > answers)
                answers, retries = limit.answers, self._retries(error.cause, answered)
                if not retries or failures > retries or time.monotonic() + wait > last_start:
                    raise
                if not limited:
                    time.sleep(wait)
            else:
                limit.answers += 1
                return reply

    def _retries(self, cause: Cause, answered: bool) -> int:
        allowed = self.settings.max_retries
        if cause in (Cause.UNREACHABLE, Cause.GARBLED):
            return allowed if answered else min(allowed, _RETRIES_BEFORE_ANY_ANSWER)
        return allowed if cause in _PASSING else 0

    def _attempt(self, request: Request, body: Json, call: Completion) -> Reply:
        payload: Json = {}
        try:
            payload = self.exchange(body, call)
            reply = self.decode(payload, request)
            if cut_prompts.may_be_local_ollama(self.settings, payload):
                cut_prompts.ask_ollama(self.settings, request, call.spent[-1], self._seconds(call))
        except _MISREAD:
            if not payload.get("usage"):
                call.spent[-1] = _unanswered(self.settings)
            raise transport.garbled(redact(json.dumps(payload), self.settings)) from None
        if not is_official(self.settings):
            cut_prompts.check_count(request, call.spent[-1].input_tokens)
        if reply.stop == "end" and reply.message.tool_calls:
            return replace(reply, stop="tool_calls")
        return reply

    def _seconds(self, call: Completion) -> float:
        return min(self.settings.timeout, call.left)

    def _priced(self, reported: Any) -> Usage:
        try:
            usage = self.count(reported)
        except _MISREAD:
            usage = Usage()
        if usage.input_tokens or usage.output_tokens:
            cost = budget.cost(self.settings, usage)
        else:  # without counts, only a free model's cost is known
            cost = 0.0 if budget.cost_bound(self.settings, 1, 1) == 0 else None
        return usage.model_copy(update={"calls": 1, "cost": cost})


def late_failure(error: Any) -> RequestError:
    """An error that a server reports after it has sent status 200."""
    code = error.get("code") if isinstance(error, dict) else None
    status = code if isinstance(code, int) else _STATUS_OF_CODE.get(code or "server_error", 400)
    return transport.failure(status, {}, json.dumps({"error": error}))


def give_unique_ids(calls: Sequence[Json], key: str, request: Request) -> None:
    """Replace each id that is missing or already in use, so that a result answers one call."""
    used = {call.id for message in request.messages for call in message.tool_calls}
    for index, call in enumerate(calls):
        name = str(call.get(key) or "")
        while not name or name in used:
            name = f"{name or 'call'}_{len(request.turns)}_{index}"
        used.add(name)
        call[key] = name


def with_schema_in_prompt(request: Request) -> Request:
    """For a schema that the server cannot enforce."""
    text = f"Reply with JSON alone, fitting this schema: {json.dumps(request.schema)}"
    prompts = [message.content for message in request.turns if message.role == "system"]
    rest = [message for message in request.turns if message.role != "system"]
    system = Message(role="system", content="\n\n".join([*prompts, text]))
    return replace(request, messages=[system, *rest], schema=None)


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
    return Usage(calls=1, cost=budget.cost(settings, Usage()))


def _merged(base: Any, extra: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(extra, dict)):
        return extra
    return base | {name: _merged(base.get(name), value) for name, value in extra.items()}


def _backoff(failures: int) -> float:
    """Seconds to wait: doubling from 0.5 to 8, with jitter."""
    return 0.5 * 2.0 ** min(failures, 4) * _jitter.uniform(0.75, 1)
