"""Running the audits that this process is sent: one at a time as pytest would, or many at once."""

import asyncio
import contextvars
import inspect
import os
import signal
import threading
import time
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial, wraps
from pathlib import Path
from typing import Any
from unittest import TestCase, mock

import pytest

from pytest_geode._audit.assignment import Assignment
from pytest_geode._models.endpoint import on_pause
from pytest_geode._plugin.arm.agent_calls import AgentCalls
from pytest_geode._plugin.arm.execution import Execution, current
from pytest_geode._plugin.arm.items import Items
from pytest_geode._plugin.arm.link import Link
from pytest_geode._plugin.collection import AUDIT, SEED, Collection, function_id, marker, params_of
from pytest_geode._plugin.event_loop import EventLoop, is_async
from pytest_geode._plugin.phases import run_phases
from pytest_geode._plugin.suite import project_scorers, target_factory
from pytest_geode._project.config import CommandSettings, Settings
from pytest_geode._project.redaction import redact
from pytest_geode._project.scaffold import Scaffold, parse_scaffold
from pytest_geode._run.job import Suite
from pytest_geode._run.machine import relocate
from pytest_geode._run.messages import (
    AuditRequest,
    AuditStarted,
    Failed,
    Fixtures,
    Pause,
    timed_out,
)
from pytest_geode._stats.dims import Dims
from pytest_geode.errors import AuditError, GeodeError

_MOST_THREADS = 10_000
# Their teardown takes nothing from a test that is still running.
_HARMLESS = {SEED, "tmp_path", "tmpdir", "_function_scoped_runner", "_asyncio_loop_factory"}


class AuditRunner:
    """The main thread sets each audit up, and in between runs the loop for those in flight."""

    def __init__(self, collection: Collection, link: Link, suite: Suite) -> None:
        self._config, self._project, self._link = collection.config, collection.project, link
        self._items = Items(collection, suite)
        self._dims = Dims([*self._project.dims.values(), *suite.dims])
        self._scorers = project_scorers(self._config)
        self._scaffold, self._factory = cache(self._write_scaffold), cache(self._make_factory)
        self._events, self._fixtures = EventLoop(_MOST_THREADS), _FixtureWatch()
        self._agent_calls = AgentCalls(current.get)
        self._threads = ThreadPoolExecutor(_MOST_THREADS)
        self._loop: asyncio.AbstractEventLoop | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self._last: pytest.Function | None = None
        self._announced: set[tuple[str, str | None]] = set()
        self._execution: Execution | None = None
        self._outcome: tuple[BaseException | None, bool] = None, True
        self._deferred: Callable[[], None] | None = None
        for plugin in (self, self._events, self._fixtures):
            self._config.pluginmanager.register(plugin)

    def serve(self) -> None:
        on_pause(lambda seconds: self._link.send(Pause(seconds=seconds)))
        signal.signal(signal.SIGINT, signal.default_int_handler)
        self._link.listen(self._on_end)
        with suppress(KeyboardInterrupt):
            while request := self._next_request():
                self._start(request)
        for task in self._tasks:
            task.cancel()
        self._threads.shutdown(wait=False)
        self._leave(None)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> bool:
        for call, report in run_phases(item, nextitem):
            if self._execution and call.when == "setup":
                self._execution.started = time.monotonic()
            if call.excinfo and call.when != "teardown":
                self._outcome = call.excinfo.value, call.when == "call"
            elif report.failed and call.when == "teardown":
                self._fail_teardown(call, report)
            elif report.failed and not item.get_closest_marker("xfail"):
                self._fail_softly(report.longreprtext)
        return True

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> None:
        """A subtest's failure gets a report of its own, and the test goes on and ends well."""
        if call.when == "call" and call.excinfo and self._outcome[0] is None:
            self._outcome = call.excinfo.value, True

    def _fail_softly(self, text: str) -> None:
        """A plugin such as pytest-check gathers failures in one place, and fails the report."""
        if self._loop or self._deferred:
            error: Exception = GeodeError(
                "a plugin failed a test after it had ended, so the failure cannot be matched to "
                f"an audit in flight. Use plain `assert`, or --geode-concurrency 1.\n{text}"
            )
        else:
            error = AssertionError(text)
        self._outcome, self._deferred = (error, True), None

    def _next_request(self) -> AuditRequest | None:
        if not (self._loop and self._tasks):
            return self._link.requests.get()
        waiting = self._loop.run_in_executor(self._threads, self._link.requests.get)
        return self._loop.run_until_complete(waiting)

    def _start(self, request: AuditRequest) -> None:
        self._link.send(AuditStarted(id=request.id))
        try:
            item, original = self._items.make(request)
            assignment = self._assignment(request)
        except GeodeError as error:
            self._link.send(Failed(message=redact(str(error)), id=request.id))
            return
        if self._last and self._last.parent is not item.parent:
            self._leave(item)
        execution = Execution(
            self._link, self._agent_calls, request, assignment, marked=bool(marker(item))
        )
        if kind := self._items.seen.get(request.case.test):
            execution.used(kind, request.case.test)
        item.stash[AUDIT], self._last = execution.audit, original
        self._outcome, self._deferred = (None, True), None
        # A command's first process starts before the options are read, and so before its share.
        start, asked = self._link.start, item.config.option.geode_concurrency or 1
        self._wrap_body(item, execution, start.at_once > 1 or (start.describe and asked > 1))
        self._execution = execution
        try:
            with execution.running():
                self._config.hook.pytest_runtest_protocol(item=item, nextitem=original)
        except (KeyboardInterrupt, pytest.exit.Exception) as error:
            execution.finish(error)
            raise KeyboardInterrupt from None
        finally:
            self._execution = None
        self._deferred() if self._deferred else execution.finish(
            self._outcome[0], in_body=self._outcome[1]
        )

    def _wrap_body(self, item: pytest.Function, execution: Execution, may_defer: bool) -> None:
        """Put a stand-in in the body's place, which takes its arguments if it can run later."""
        body = item.obj
        if isinstance(item.instance, TestCase) or hasattr(body, "hypothesis"):
            if may_defer:
                self._announce(item, f"{item.originalname} is run by unittest or Hypothesis")
            return

        def defers(kwargs: dict[str, Any], obstacle: str | None = None) -> bool:
            if not may_defer:
                return False
            obstacle = obstacle or self._fixtures.obstacle(item, body)
            self._announce(item, obstacle)
            if not obstacle:
                context, call = contextvars.copy_context(), partial(body, **kwargs)
                self._deferred = partial(self._launch, execution, call, context, _running_loop())
            return not obstacle

        def plain(**kwargs: Any) -> None:
            if not defers(kwargs):
                _check_returned(body(**kwargs))

        async def coroutine(**kwargs: Any) -> None:
            if not defers(kwargs, None if _running_loop() else "it does not run on asyncio"):
                _check_returned(await body(**kwargs))

        item.obj = wraps(body)(coroutine if inspect.iscoroutinefunction(body) else plain)

    def _launch(
        self,
        execution: Execution,
        call: Callable[[], Any],
        context: contextvars.Context,
        loop: asyncio.AbstractEventLoop | None,
    ) -> None:
        """A plugin's loop that outlives the test may hold its fixtures, so the body runs there."""
        is_async = loop is not None
        if loop is None or loop.is_closed():
            loop = self._loop if self._tasks and self._loop else self._events.loop
        if loop is not self._loop:
            self._drain()
            self._loop = loop
        task = loop.create_task(self._run(execution, call, is_async), context=context)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _run(self, execution: Execution, call: Callable[[], Any], is_async: bool) -> None:
        seconds = self._project.settings.audit_timeout
        execution.started = time.monotonic()
        in_thread = partial(contextvars.copy_context().run, _finish_after, execution, call)
        try:
            async with asyncio.timeout(seconds) as timeout:
                if is_async:
                    _check_returned(await call())
                else:
                    await asyncio.get_running_loop().run_in_executor(self._threads, in_thread)
            execution.finish(None)
        except BaseException as error:
            if timeout.expired():
                execution.finish(AuditError(timed_out(seconds).message), stuck=not is_async)
            execution.finish(error)

    def _drain(self) -> None:
        if self._loop and self._tasks:
            self._loop.run_until_complete(asyncio.wait([*self._tasks]))

    def _leave(self, following: pytest.Item | None) -> None:
        """Tear down the fixtures of the last audit's module that `following` does not share."""
        if self._last and self._last.parent:
            if following:
                self._drain()
            empty = _NoOpItem.from_parent(self._last.parent, name="fixtures of the audits")
            self._config.hook.pytest_runtest_protocol(item=empty, nextitem=following)

    def _fail_teardown(self, call: pytest.CallInfo[None], report: pytest.TestReport) -> None:
        text = call.excinfo.exconly() if call.excinfo else report.longreprtext
        if self._execution:
            self._execution.teardown_error = text
        else:
            self._link.send(Failed(message=redact(text)))

    def _announce(self, item: pytest.Function, obstacle: str | None) -> None:
        if (news := (function_id(item), obstacle)) not in self._announced:
            self._announced.add(news)
            self._link.send(Fixtures(test=news[0], obstacle=obstacle))

    def _assignment(self, request: AuditRequest) -> Assignment:
        setup, root = self._link.setups[request.setup], self._project.root
        return Assignment(
            seed=request.case.seed,
            scaffold=self._scaffold(request.setup),
            settings=self._settings(setup.settings, request.servers),
            dims=self._dims,
            code=root,
            logs=Path(self._link.start.logs),
            sampling_seed=int(request.pair, 16) % 2**31,
            transcript=request.transcript,
            scorers=self._scorers,
            factory=self._factory(request.setup),
            model=setup.model,
        )

    def _settings(self, settings: Settings, servers: dict[str, str]) -> Settings:
        """The arm's settings, with a server's address or a command's paths made to fit here."""
        target, start = settings.models.target, self._link.start
        if target and servers:
            return settings.with_target(target.model_copy(update={"base_url": servers["target"]}))
        if isinstance(target, CommandSettings):
            words = tuple(relocate(word, start.tree, start.checkout) for word in target.command)
            return settings.with_target(target.model_copy(update={"command": words}))
        return settings

    def _write_scaffold(self, key: str) -> Scaffold:
        if not (snapshot := self._link.setups[key].snapshot):
            return Scaffold.empty()
        folder = Path(self._link.start.scratch, "scaffolds", snapshot.digest)
        return parse_scaffold(snapshot, snapshot.write(folder))

    def _make_factory(self, key: str) -> Any:
        return target_factory(self._config, self._link.setups[key].settings)

    def _on_end(self) -> None:
        """The controller wants no more, so an audit that is under way here is cut short."""
        if self._execution and os.name == "posix":
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)


class _FixtureWatch:
    """Tells whether a test's audits can run side by side in one process.

    To run many at once, each audit's fixtures are set up and torn down as usual around a stand-in
    for the test's body, and the body then runs with their values. That is sound only for a fixture
    that makes a value and has nothing to undo.
    """

    def __init__(self) -> None:
        self._obstacles: dict[str, str] = {}

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_fixture_setup(
        self, fixturedef: pytest.FixtureDef[Any], request: pytest.FixtureRequest
    ) -> Generator[None, object, object]:
        name, function = fixturedef.argname, fixturedef.func
        tears_down = inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)
        finalizers, add = list[Callable[[], object]](), request.addfinalizer

        def note_finalizer(finalizer: Callable[[], object]) -> None:
            finalizers.append(finalizer)
            add(finalizer)

        vars(request)["addfinalizer"] = note_finalizer
        value = yield
        if name in _HARMLESS:
            return value
        if fixturedef.scope != "function":
            if tears_down and hasattr(request, "param"):
                self._obstacles[name] = "is torn down whenever its parameter changes"
        elif tears_down or finalizers:
            self._obstacles[name] = "is torn down after each test"
        elif is_async(function):
            self._obstacles[name] = "is async, and made anew for each test"
        elif type(value).__module__.startswith(("_pytest", "pytest_")) and name != "audit":
            self._obstacles[name] = "belongs to the test that pytest is running"
        elif value is None and name not in params_of(request.node):
            self._obstacles[name] = "returns nothing, so it must change what all tests share"
        return value

    def obstacle(self, item: pytest.Function, body: object) -> str | None:
        """Why not, once the item's fixtures are set up."""
        if hasattr(body, "patchings") or _patches(body):
            return f"{item.originalname} uses mock.patch"
        if "request" in item._fixtureinfo.argnames:
            return f"{item.originalname} takes `request`"
        name = next((name for name in item.fixturenames if name in self._obstacles), None)
        return name and f"the fixture `{name}` {self._obstacles[name]}"


def _patches(body: Any) -> bool:
    """Whether the function itself names `mock.patch`, whose effect all threads would see."""
    function = inspect.unwrap(body)
    names = function.__code__.co_names if hasattr(function, "__code__") else ()
    used = [function.__globals__.get(name) for name in names]
    return "patch" in names and any(each is mock or each is mock.patch for each in used)


class _NoOpItem(pytest.Item):
    def runtest(self) -> None:
        pass


def _check_returned(value: object) -> None:
    """pytest passes a test that ends in `return answer == expected`, whatever the answer."""
    if inspect.isawaitable(value) or inspect.isasyncgen(value):
        raise GeodeError("the test returned a coroutine, which nothing runs. Make it `async def`.")
    if value is not None and not value:
        raise AssertionError(f"the test returned {value!r}")


def _finish_after(execution: Execution, call: Callable[[], Any]) -> None:
    try:
        _check_returned(call())
    except BaseException as error:
        execution.finish(error)


def _running_loop() -> asyncio.AbstractEventLoop | None:
    with suppress(RuntimeError):
        return asyncio.get_running_loop()
    return None
