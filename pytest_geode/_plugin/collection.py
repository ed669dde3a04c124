"""Turning the audit test into one item per ticket, and keeping the gates out of filters' reach.

How many replicates there are depends on the gate and on the selected seeds, which are known only
when collection ends. So the audit test is first collected as one placeholder, and then again.
"""

from collections.abc import Generator
from typing import TYPE_CHECKING, Any, cast

import pytest

from pytest_geode._project.gc_pause import collector_paused

if TYPE_CHECKING:
    from pytest_geode._plugin.roster import Roster
    from pytest_geode._project.runs import Ticket

FIXTURE = "geode_ticket"


class Collection:
    """What the controller and the workers do alike. `managed` items go after the ordinary ones."""

    def __init__(self, config: pytest.Config) -> None:
        self.config = config
        self.audits: dict[Ticket, pytest.Function] = {}
        self.managed: list[pytest.Item] = []
        self._params: list[Any] = [pytest.param(None, id="audits")]

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        if FIXTURE in metafunc.fixturenames:
            metafunc.parametrize(FIXTURE, self._params)

    @pytest.hookimpl(specname="pytest_collection_modifyitems", wrapper=True, tryfirst=True)
    def pytest_restore_managed(self, items: list[pytest.Item]) -> Generator[None]:
        """Runs outside `--lf` and its kin, which therefore see only the ordinary tests."""
        yield
        items.extend(self.managed)

    @collector_paused()
    def expand(self, placeholder: pytest.Function, roster: "Roster") -> list[pytest.Function]:
        """Make the items that the roster has and `audits` lacks."""
        self._params = roster.params(self.config.stash, skip=self.audits)
        if not self._params:
            return []
        parent: Any = placeholder.parent
        name = placeholder.originalname
        made: list[pytest.Function] = parent.ihook.pytest_pycollect_makeitem(
            collector=parent, name=name, obj=getattr(parent.obj, name)
        )
        for item in made:
            if ticket_of(item) in self.audits:
                raise one_audit_test([placeholder.nodeid, "its other parameters"])
            self.audits[ticket_of(item)] = item
            self.config.hook.pytest_itemcollected(item=item)
        return made


def split(items: list[pytest.Item]) -> tuple[list[pytest.Function], list[pytest.Item]]:
    """Take the audit tests and the gate tests out of `items`."""
    audits = [item for item in items if isinstance(item, pytest.Function) and is_audit(item)]
    rest = [item for item in items if not is_audit(item)]
    gates = [item for item in rest if item.get_closest_marker("geode_gate")]
    items[:] = [item for item in rest if not item.get_closest_marker("geode_gate")]
    return audits, gates


def ticket_of(item: pytest.Function) -> "Ticket":
    return cast("tuple[Ticket, object]", item.callspec.params[FIXTURE])[0]


def one_audit_test(names: list[str]) -> pytest.UsageError:
    return pytest.UsageError(
        f"a run takes one audit test, but found {' and '.join(names[:3])}. Their scores would "
        "mix in one verdict: run each by itself, or branch on `audit.seed` in a single test."
    )


def is_audit(item: pytest.Item) -> bool:
    return FIXTURE in getattr(item, "fixturenames", ())
