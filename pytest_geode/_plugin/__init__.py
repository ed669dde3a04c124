"""The pytest plugin's entry point.

pytest imports it in every project, so it loads next to nothing until an eval has been collected.
"""

import os
import sys
from collections.abc import Generator
from typing import TYPE_CHECKING

import pytest

import pytest_geode.hookspecs
from pytest_geode._plugin.collection import AUDIT, VERDICT, Collection
from pytest_geode._plugin.options import add_options

if TYPE_CHECKING:
    from pytest_geode._plugin.audit import Audit
    from pytest_geode._project.seeds import Seed
    from pytest_geode._stats.verdict import Verdict

ARM_PLUGIN = "geode-arm"
AT_START = pytest.StashKey[tuple[dict[str, str], list[str]]]()
_MARKERS = (
    "geode(gate=None, seeds=None, dims=(), must_pass=False): gate this test against the champion.",
    "geode_gate(gate, test=None): decide from the audits of the evals in this file, or of `test`.",
    "must_pass: a case that vetoes a change if it breaks.",
)


def pytest_addhooks(pluginmanager: pytest.PytestPluginManager) -> None:
    pluginmanager.add_hookspecs(pytest_geode.hookspecs)


def pytest_addoption(parser: pytest.Parser) -> None:
    add_options(parser.getgroup("geode", "gating a change to an LLM agent"))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None]:
    """The champion must not inherit what the candidate's code sets as it is imported."""
    early_config.stash[AT_START] = dict(os.environ), list(sys.path)
    return (yield)


def pytest_configure(config: pytest.Config) -> None:
    for marker in _MARKERS:
        config.addinivalue_line("markers", marker)
    config.stash.setdefault(AT_START, (dict(os.environ), list(sys.path)))
    if config.pluginmanager.has_plugin(ARM_PLUGIN):
        return
    if config.option.geode_once:
        from pytest_geode._plugin.once import Once

        plugin: Collection = Once(config)
    elif hasattr(config, "workerinput"):
        from pytest_geode._plugin.xdist import Worker

        plugin = Worker(config)
    else:
        from pytest_geode._plugin.controller import Controller

        plugin = Controller(config)
    config.pluginmanager.register(plugin)


@pytest.fixture
def geode_seed() -> "Seed | None":
    """The pool's seed that an audit is of. pytest-geode parametrizes it."""
    return None


@pytest.fixture(name="audit")
def audit_fixture(request: pytest.FixtureRequest, geode_seed: "Seed | None") -> "Audit":
    """One seed × replicate × arm. Call `audit.run()`, or `audit.record({dim: score})`."""
    if AUDIT not in request.node.stash:
        pytest.fail("name `audit` among the test's own arguments, or its fixtures'.", pytrace=False)
    found: Audit = request.node.stash[AUDIT]
    return found


@pytest.fixture(name="verdict")
def verdict_fixture(request: pytest.FixtureRequest) -> "Verdict":
    """The decision of the gate that this test's `geode_gate` marker names."""
    if VERDICT not in request.node.stash:
        pytest.fail("mark this test with @pytest.mark.geode_gate(Gate...).", pytrace=False)
    found: Verdict = request.node.stash[VERDICT]
    return found
