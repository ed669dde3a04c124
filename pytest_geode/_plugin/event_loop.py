"""Running async evals and their fixtures where no async plugin takes them."""

import asyncio
import inspect
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, wraps
from typing import Any

import pytest


class EventLoop:
    """One loop serves the process, since async clients are bound to the one that made them."""

    def __init__(self, threads: int = 32) -> None:
        self._threads = threads
        self._in_eval = False

    @cached_property
    def loop(self) -> asyncio.AbstractEventLoop:
        loop = asyncio.new_event_loop()
        loop.set_default_executor(ThreadPoolExecutor(self._threads))
        return loop

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        self._in_eval = bool(item.get_closest_marker("geode"))

    def pytest_pyfunc_call(self, pyfuncitem: pytest.Function) -> bool | None:
        if not (self._in_eval and inspect.iscoroutinefunction(pyfuncitem.obj)):
            return None
        arguments = {name: pyfuncitem.funcargs[name] for name in pyfuncitem._fixtureinfo.argnames}
        self.loop.run_until_complete(pyfuncitem.obj(**arguments))
        return True

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Generator[None, object, object]:
        """By now, a plugin that runs this fixture has put a plain function in its place."""
        function = fixturedef.func
        if not (self._in_eval and is_async(function)):
            return (yield)
        fixturedef.func = self._blocking(function)
        try:
            return (yield)
        finally:
            fixturedef.func = function

    def _blocking(self, function: Callable[..., Any]) -> Callable[..., Iterator[object]]:
        run = self.loop.run_until_complete

        @wraps(function)
        def fixture(**kwargs: object) -> Iterator[object]:
            if inspect.iscoroutinefunction(function):
                yield run(function(**kwargs))
                return
            generator = function(**kwargs)
            yield run(anext(generator))
            run(anext(generator, None))

        del fixture.__wrapped__
        return fixture


def is_async(function: object) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)
