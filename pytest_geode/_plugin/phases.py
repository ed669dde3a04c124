"""Running a test's set-up, call and teardown exactly once, where no plugin can repeat it."""

from collections.abc import Iterator
from functools import partial
from typing import Literal

import pytest

Phase = tuple[pytest.CallInfo[None], pytest.TestReport]


def run_phases(item: pytest.Item, nextitem: pytest.Item | None) -> Iterator[Phase]:
    """A test that is run until it passes would hide the failures that the gate must count."""
    setup = _phase(item, "setup")
    yield setup
    if setup[1].passed:
        yield _phase(item, "call")
    yield _phase(item, "teardown", nextitem=nextitem)


def _phase(
    item: pytest.Item, when: Literal["setup", "call", "teardown"], **more: pytest.Item | None
) -> Phase:
    hook = partial(getattr(item.ihook, f"pytest_runtest_{when}"), item=item, **more)
    call = pytest.CallInfo[None].from_call(hook, when, (pytest.exit.Exception, KeyboardInterrupt))
    return call, item.ihook.pytest_runtest_makereport(item=item, call=call)
