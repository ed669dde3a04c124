"""One audit in an arm's process, from its request to its result."""

import io
import os
import re
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, TextIO

import pytest

from pytest_geode._audit.assignment import Assignment, Keeper
from pytest_geode._audit.audit_models import current_judge, measures_of
from pytest_geode._audit.targets.agent import retry_after
from pytest_geode._plugin.arm.agent_calls import AgentCalls
from pytest_geode._plugin.arm.link import Link
from pytest_geode._plugin.audit import Audit, recorded
from pytest_geode._project.records import (
    AuditResult,
    Failure,
    Role,
    Usage,
    encodable,
    total_by_role,
)
from pytest_geode._project.redaction import redact, redact_json
from pytest_geode._run.inputs import Seen
from pytest_geode._run.messages import AuditRequest, Checkpoint, Finished
from pytest_geode._stats.dims import PASSED, USAGE
from pytest_geode.errors import AuditError, GeodeError

_LONGEST_MESSAGE, _LONGEST_DETAIL = 2000, 20_000
_BOUND_METHOD = re.compile(r"\n.*<(built-in|bound) method .*")  # a step in pytest's explanation
_PYTESTS_OWN = ("_pytest", "pluggy", "pytest_geode._plugin", "asyncio", "concurrent")

current: ContextVar["Execution | None"] = ContextVar("audit", default=None)


class Execution(Keeper):
    """In a `marked` test, a failed assertion is a failed case and not a lost audit."""

    def __init__(
        self,
        link: Link,
        agent_calls: AgentCalls,
        request: AuditRequest,
        assignment: Assignment,
        *,
        marked: bool,
    ) -> None:
        self.calls, self.scope, self.shares_target = link, request.scope, request.share_target
        self._assignment = replace(assignment, keeper=self)
        self.audit = Audit(self._assignment, request.arm, request.replicate, request.case.from_pool)
        self.output = io.StringIO()
        self.teardown_error = ""
        self.started = time.monotonic()
        self._link, self._id, self._marked = link, request.id, marked
        self._used: set[Seen] = set()
        self._judges: list[Any] = []
        self._agent_calls = agent_calls
        agent_calls.begin(self, request.case.seed.id, link.setups[request.setup])
        self._retry_after: float | None = None
        self._ended = threading.Lock()

    @contextmanager
    def running(self) -> Iterator[None]:
        """Make this the audit that prints and the judge's calls belong to."""
        tokens = current.set(self), current_judge.set(self._judge)
        try:
            yield
        finally:
            current.reset(tokens[0])
            current_judge.reset(tokens[1])

    def checkpoint(self, result: AuditResult) -> None:
        clean = self._redacted(result)
        if clean.transcript == result.transcript:  # a redacted one must never be judged
            self._link.send_with_seen(
                lambda seen: Checkpoint(id=self._id, result=clean, seen=[*seen, *self._used])
            )

    def used(self, kind: str, name: str = "") -> None:
        self._used.add(Seen(kind, name))

    def rate_limited(self, seconds: float) -> None:
        self._retry_after = seconds

    def give_up(self, error: AuditError) -> None:
        self.finish(error, stuck=True)

    def finish(
        self, error: BaseException | None, *, in_body: bool = True, stuck: bool = False
    ) -> None:
        """Send the result. Later calls do nothing."""
        if not self._ended.acquire(blocking=False):
            return
        result = self._result(error, in_body)
        clean = self._redacted(result)
        if (
            clean.failure
            and clean.failure.kind == "judge"
            and clean.transcript != result.transcript
        ):
            clean = clean.failed_as("outage")
        self._link.send_with_seen(
            lambda seen: Finished(
                id=self._id,
                result=clean,
                seen=[*seen, *self._used],
                retry_after=self._retry_after if result.failure else None,
                stuck=stuck,
                interrupted=isinstance(error, KeyboardInterrupt),
                teardown_error=redact(self.teardown_error, self._assignment.settings),
            )
        )

    def _result(self, error: BaseException | None, in_body: bool) -> AuditResult:
        """The audit's own failure comes before the test's."""
        seconds = time.monotonic() - self.started
        result, calls = recorded(self.audit) or AuditResult(scores={}), self._agent_calls.end(self)
        outage = calls.outage()
        if result.scores is not None:
            if outage and not isinstance(error, KeyboardInterrupt):
                result, self._retry_after = result.unscored(outage[0]), outage[1]
            elif self._marked and (error is None or (in_body and _is_failed_assertion(error))):
                result = self._with_outcome(result, error)
            elif error is not None:
                result = result.unscored(self._failure(error))
            elif not result.scores:
                silent = "the test called neither audit.run() nor audit.record()"
                result = result.unscored(Failure(kind="audit", message=silent))
        judged: list[dict[Role, Usage]] = [{"judge": each.usage} for each in self._judges]
        automatic = {dim.name for dim in USAGE if not self._assignment.dims[dim.name].bounded}
        measures = result.measures if result.requests else {"seconds": seconds} | result.measures
        usage = result.usage
        own = calls.usage()
        self._used.update(
            calls.seen, self._agent_calls.signs_of_a_cache(calls) if result.scores else ()
        )
        if (own.calls or own.uncounted) and not result.requests:  # the agent's report comes first
            measures = (measures_of(own) if calls.is_exact else {}) | measures
            usage = {"target": own, **usage}
        return result.model_copy(
            update={
                "seconds": seconds,
                "transcript": result.transcript or calls.transcript(),
                "met_outage": bool(outage),
                "measures": {name: each for name, each in measures.items() if name in automatic},
                "usage": total_by_role([usage, *judged]),
                "output": self._tail(self.output.getvalue(), _LONGEST_DETAIL),
            }
        )

    def _with_outcome(self, result: AuditResult, error: BaseException | None) -> AuditResult:
        scores, reasons = {PASSED.name: 1.0} | (result.scores or {}), dict(result.reasons)
        if error is not None:
            scores[PASSED.name] = 0.0
            reasons[PASSED.name] = self._head(
                _BOUND_METHOD.sub("", str(error)) or _summary(error), _LONGEST_MESSAGE
            )
        return result.model_copy(update={"scores": scores, "reasons": reasons})

    def _failure(self, error: BaseException) -> Failure:
        if isinstance(error, AuditError):
            return Failure(
                kind=error.kind, message=encodable(str(error)), detail=encodable(error.detail)
            )
        if isinstance(error, GeodeError | pytest.exit.Exception):
            return Failure(kind="fatal", message=encodable(str(error)))
        if isinstance(error, pytest.skip.Exception):
            return Failure(kind="audit", message=encodable(f"skipped: {error.msg}"))
        self._retry_after = retry_after(error)
        passing = self._retry_after is not None or isinstance(error, KeyboardInterrupt)
        return Failure(
            kind="outage" if passing else "audit",
            message=self._head(_summary(error), _LONGEST_MESSAGE) + self._place(error),
            detail=self._tail(_traceback(error), _LONGEST_DETAIL),
        )

    def _place(self, error: BaseException) -> str:
        """The last line of the project's own code that the error passed through."""
        root = f"{self._assignment.code}{os.sep}"
        places = [
            f" (at {name.removeprefix(root)}:{line})"
            for frame, line in traceback.walk_tb(error.__traceback__)
            if (name := frame.f_code.co_filename).startswith(root) and "site-packages" not in name
        ]
        return "".join(places[-1:])

    def _judge(self) -> Any:
        from pytest_geode._audit.preflight import require_grader
        from pytest_geode._models import connect
        from pytest_geode._models.cache import CachedModel

        settings = require_grader(self._assignment.settings, "judge", "a test calls scorers.judge")
        self._judges.append(CachedModel(connect(settings), self._link, self.scope))
        return self._judges[-1]

    def _head(self, text: str, most: int) -> str:
        """Redact before cutting, since part of a key might no longer be recognized."""
        return encodable(redact(text[: 100 * most], self._assignment.settings)[:most])

    def _tail(self, text: str, most: int) -> str:
        return text and encodable(redact(text[-100 * most :], self._assignment.settings)[-most:])

    def _redacted(self, result: AuditResult) -> AuditResult:
        return AuditResult.model_validate_json(redact_json(result, self._assignment.settings))


def capture_output() -> None:
    """Keep what each audit prints with that audit, however many run at once."""
    sys.stdout, sys.stderr = _Output(sys.stdout), _Output(sys.stderr)


class _Output:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        return (execution.output if (execution := current.get()) else self._stream).write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def _is_failed_assertion(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return all(map(_is_failed_assertion, error.exceptions))
    modules = [
        frame.f_globals.get("__name__") for frame, _ in traceback.walk_tb(error.__traceback__)
    ]
    failed = isinstance(error, pytest.fail.Exception) and "pytest_timeout" not in modules
    return failed or isinstance(error, AssertionError)


def _summary(error: BaseException) -> str:
    return "".join(traceback.format_exception_only(error)).strip()


def _traceback(error: BaseException) -> str:
    """From the test's own first frame on, and without any variable's value."""
    entry = error.__traceback__
    while entry and str(entry.tb_frame.f_globals.get("__name__")).startswith(_PYTESTS_OWN):
        entry = entry.tb_next
    return "".join(traceback.format_exception(type(error), error, entry))
