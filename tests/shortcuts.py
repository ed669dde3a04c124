"""Sparing the tests' hundreds of pytest runs the work that gives the same answer each time."""

import sysconfig
from functools import cache, cached_property
from importlib import metadata
from types import ModuleType

from _pytest.fixtures import FixtureFunctionDefinition, FixtureManager

_INSTALLED = sysconfig.get_path("purelib")


def remember_plugins():
    """Each run reads every package's entry points, and searches every plugin for fixtures."""
    find, search = metadata.distributions, FixtureManager.pytest_plugin_registered

    def distributions(**where):
        return (_remembered(each._path) if _is_installed(each) else each for each in find(**where))

    def pytest_plugin_registered(self, plugin, plugin_name):
        if isinstance(plugin, ModuleType):
            search(self, _only_fixtures(plugin), plugin_name)
        elif _fixtures(type(plugin)):
            search(self, plugin, plugin_name)

    metadata.distributions = distributions
    FixtureManager.pytest_plugin_registered = pytest_plugin_registered


def _is_installed(distribution):
    return str(getattr(distribution, "_path", "")).startswith(_INSTALLED)


class _Distribution(metadata.PathDistribution):
    entry_points = cached_property(metadata.PathDistribution.entry_points.fget)
    metadata = cached_property(metadata.PathDistribution.metadata.fget)


_remembered = cache(_Distribution)


@cache
def _fixtures(holder):
    members = ((name, getattr(holder, name, None)) for name in dir(holder))
    return {name: each for name, each in members if isinstance(each, FixtureFunctionDefinition)}


def _only_fixtures(module):
    copy = ModuleType(module.__name__)
    vars(copy).update(_fixtures(module))
    return copy
