"""The pytest plugin's entry point.

pytest imports it in every project, so it declares only the options and the fixtures. The rest
loads in a project that has geode settings, and the heavy parts once an audit test is collected.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING

import pytest

from pytest_geode._plugin.options import add_options
from pytest_geode._project.root import NO_SETTINGS, find_root

if TYPE_CHECKING:
    from pytest_geode._plugin.audit import Audit
    from pytest_geode._project.runs import Ticket
    from pytest_geode._stats.verdict import Verdict

MAKE_AUDIT = pytest.StashKey[Callable[["Ticket"], "Audit"]]()
VERDICT = pytest.StashKey["Verdict"]()
CHANNEL = "geode_channel"


def pytest_addoption(parser: pytest.Parser) -> None:
    add_options(parser.getgroup("geode", "gating a scaffold change"))


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "geode_gate(gate): decide from all the audits of the run.")
    here = config.invocation_params.dir
    starts = (*(here / arg.partition("::")[0] for arg in config.args), here, config.rootpath)
    root = next(filter(None, map(find_root, starts)), None)
    if channel := getattr(config, "workerinput", {}).pop(CHANNEL, None):
        from pytest_geode._plugin.worker import Worker

        config.pluginmanager.register(Worker(config, root or config.rootpath, channel))
    elif root and not hasattr(config, "workerinput"):
        from pytest_geode._plugin.controller import Controller

        config.pluginmanager.register(Controller(config, root))


@pytest.fixture
def geode_ticket() -> tuple["Ticket", pytest.Stash]:
    """Which seed, replicate and arm an audit is. pytest-geode parametrizes it."""
    pytest.fail(f"pytest-geode is not set up: {NO_SETTINGS}", pytrace=False)


@pytest.fixture(name="audit")
def audit_fixture(geode_ticket: tuple["Ticket", pytest.Stash]) -> "Audit":
    """One seed × replicate × arm. Call `audit.run()`, or `audit.record({dim: score})`."""
    # The config's stash comes with the ticket, as asking for `request` would cost each audit more.
    ticket, stash = geode_ticket
    return stash[MAKE_AUDIT](ticket)


@pytest.fixture(name="verdict")
def verdict_fixture(request: pytest.FixtureRequest) -> "Verdict":
    """The decision of the gate that this test's `geode_gate` marker names."""
    if VERDICT not in request.node.stash:
        marked = request.node.get_closest_marker("geode_gate")
        cause = NO_SETTINGS if marked else "mark this test with @pytest.mark.geode_gate(Gate...)."
        pytest.fail(f"there is no verdict: {cause}", pytrace=False)
    found: Verdict = request.node.stash[VERDICT]
    return found
