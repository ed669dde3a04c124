"""Running audit tests, with or without workers, and putting each result on its report."""

import io
import tarfile
import time
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any

import pytest

from pytest_geode._plugin import MAKE_AUDIT
from pytest_geode._plugin.audit import Audit, Bench, result_of, unscored
from pytest_geode._plugin.briefing import Ask, Briefing, Lane
from pytest_geode._plugin.collection import is_audit
from pytest_geode._plugin.reports import RESULT, mark_unscored
from pytest_geode._plugin.watchdog import Watchdog
from pytest_geode._project.records import AuditResult, Failure, encodable
from pytest_geode._project.redaction import redact, redact_json
from pytest_geode._project.runs import Ticket
from pytest_geode._project.scaffold import parse_scaffold
from pytest_geode._stats.dims import Dims
from pytest_geode.errors import AuditError, FailureKind, GeodeError

MAX_MESSAGE, MAX_DETAIL = 2000, 20_000


class Runner:
    """`interrupted` tells whether a signal has come, which may be why an audit then fails."""

    def __init__(
        self,
        config: pytest.Config,
        briefing: Briefing,
        ask: Ask,
        root: Path,
        scratch: Path,
        interrupted: Callable[[], bool],
    ) -> None:
        self.busy = False
        self._briefing, self._ask, self._interrupted = briefing, ask, interrupted
        self._root, self._scratch = root, scratch
        self._settings = next(iter(briefing.lanes.values())).settings
        self._benches: dict[str, Bench] = {}
        self._audit: Audit | None = None
        self._started = 0.0
        self._watchdog = Watchdog(self._settings.audit_timeout, hasattr(config, "workerinput"))
        config.add_cleanup(self._watchdog.close)
        config.stash[MAKE_AUDIT] = self._make_audit

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None]:
        if not is_audit(item):
            return (yield)
        self._audit, self._started, self.busy = None, time.monotonic(), True
        with self._watchdog:
            return (yield)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None]:
        if not is_audit(item):
            return (yield)
        with self._watchdog:
            return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if is_audit(item) and (call.when == "call" or (call.when == "setup" and call.excinfo)):
            result = self._result(call, report)
            setattr(report, RESULT, redact_json(result, self._settings))
            if result.failure:
                mark_unscored(report, redact(result.failure.message, self._settings))
            self.busy = False
        elif is_audit(item) and report.failed:
            report.longrepr = redact(report.longreprtext, self._settings)
        return report

    def _result(self, call: pytest.CallInfo[None], report: pytest.TestReport) -> AuditResult:
        result = result_of(self._audit, call.excinfo and _failure(call.excinfo, report))
        if result.failure and result.failure.kind == "audit" and self._interrupted():
            result = unscored(result, result.failure.model_copy(update={"kind": "outage"}))
        return result.model_copy(update={"seconds": time.monotonic() - self._started})

    def _make_audit(self, ticket: Ticket) -> Audit:
        if ticket.track not in self._benches:
            self._benches[ticket.track] = self._bench(self._briefing.lanes[ticket.track])
        self._audit = Audit(ticket, self._benches[ticket.track], self._ask)
        return self._audit

    def _bench(self, lane: Lane) -> Bench:
        folder = self._scratch / f"track-{len(self._benches)}"
        return Bench(
            lane=lane,
            scaffold=parse_scaffold(lane.snapshot, lane.snapshot.write(folder / "scaffold")),
            seeds={seed.id: seed for seed in self._briefing.roster.arms[lane.track.name].seeds},
            dims=Dims(self._briefing.dims),
            code=self._code(lane, folder / "code"),
            root=self._root,
            record_refusal=self._briefing.record_refusal,
            replicate_offset=self._briefing.replicate_offset,
        )

    def _code(self, lane: Lane, folder: Path) -> Path:
        if lane.code is None or lane.code.exists():
            return lane.code or self._root
        with tarfile.open(fileobj=io.BytesIO(self._ask("code", lane.track.name))) as archive:
            archive.extractall(folder, filter="data")
        return folder


def _failure(excinfo: pytest.ExceptionInfo[Any], report: pytest.TestReport) -> Failure:
    error = excinfo.value
    kind: FailureKind = "audit"
    if isinstance(error, AuditError):
        kind, message, detail = error.kind, str(error), error.detail
    elif isinstance(error, GeodeError):
        kind, message, detail = "fatal", str(error), ""
    elif isinstance(error, pytest.skip.Exception):
        message, detail = f"skipped: {error.msg}", ""
    else:
        message, detail = excinfo.exconly()[:MAX_MESSAGE], report.longreprtext[-MAX_DETAIL:]
    return Failure(kind=kind, message=encodable(message), detail=encodable(detail))
