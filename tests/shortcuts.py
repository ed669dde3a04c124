"""Sparing the tests' many pytest runs the disk, and work that always gives the same answer."""

import os
import sysconfig
import tempfile
from functools import cache, cached_property
from importlib import metadata
from types import ModuleType

from _pytest.fixtures import FixtureFunctionDefinition, FixtureManager

_INSTALLED = sysconfig.get_path("purelib")
_MEMORY = "/dev/shm"


def keep_files_in_memory():
    """The tests make and delete some 50,000 files, which on a disk can take minutes."""
    if "TMPDIR" in os.environ or not os.access(_MEMORY, os.W_OK):
        return
    facts = os.statvfs(_MEMORY)
    if facts.f_bavail * facts.f_frsize > 2**30 and not facts.f_flag & os.ST_NOEXEC:
        os.environ["TMPDIR"] = tempfile.tempdir = _MEMORY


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
