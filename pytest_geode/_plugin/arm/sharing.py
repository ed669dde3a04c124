"""Whether a test's audits can run side by side in one process.

To run many at once, each audit's fixtures are set up and torn down as usual around a stand-in for
the test's body, and the body then runs with their values. That is sound only for a fixture that
makes a value and has nothing to undo.
"""

import inspect
from collections.abc import Callable, Generator
from typing import Any
from unittest import mock

import pytest

from pytest_geode._plugin.collection import SEED, params_of
from pytest_geode._plugin.event_loop import is_async

# Their teardown takes nothing from a test that is still running.
_HARMLESS = {SEED, "tmp_path", "tmpdir", "_function_scoped_runner", "_asyncio_loop_factory"}


class FixtureWatch:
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
