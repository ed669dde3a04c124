import gc
import json
import os
import sqlite3
import sys
import sysconfig
import tarfile
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import _pytest.pytester
import pytest
from hypothesis import settings

# pytester unloads whatever a test imported, and numpy cannot be loaded twice.
import pytest_geode._audit.engine
import pytest_geode._report.html
from pytest_geode._commands.cli import main
from tests.forking import ForkServer
from tests.sample_project import Project, Repository
from tests.shortcuts import keep_files_in_memory, remember_plugins

settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")
keep_files_in_memory()
remember_plugins()


@pytest.fixture(scope="session", autouse=True)
def fewer_collections():
    """Searching the loaded modules for garbage again and again takes a sixth of the time."""
    gc.freeze()
    gc.set_threshold(20_000)
    yield
    gc.collect()
    gc.freeze()  # pytest searches five times more as it ends


@pytest.fixture(scope="session", autouse=True)
def libraries_stay_loaded():
    """pytester unloads whatever a test imported. For libraries, that costs seconds each time."""
    folders = [sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")]
    folders += pytest_geode.__path__

    class Snapshot:
        def __init__(self, preserve):
            self._saved = dict(sys.modules)

        def restore(self):
            for name in sys.modules.keys() - self._saved.keys():
                if not str(getattr(sys.modules[name], "__file__", "")).startswith(tuple(folders)):
                    del sys.modules[name]
            sys.modules.update(self._saved)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_pytest.pytester, "SysModulesSnapshot", Snapshot)
        yield


@pytest.fixture(scope="session", autouse=True)
def no_waiting_for_the_disk():
    """No test cuts the power, so a store's writes need not be flushed."""

    class Connection(sqlite3.Connection):
        def __init__(self, *args, **options):
            super().__init__(*args, **options)
            with suppress(sqlite3.Error):  # the store must be the one to find a file damaged
                super().execute("PRAGMA synchronous = OFF")

        def execute(self, query, *values):
            return super().execute("" if query.startswith("PRAGMA sync") else query, *values)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sqlite3, "connect", partial(sqlite3.connect, factory=Connection))
        yield


@pytest.fixture(scope="session", autouse=True)
def checkouts(tmp_path_factory):
    """Champions' checkouts stay out of the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GEODE_CHECKOUTS", str(tmp_path_factory.mktemp("checkouts")))
        yield


@pytest.fixture(scope="session")
def fork_server():
    with closing(ForkServer()) as server:
        yield server


@pytest.fixture
def pytester(pytester, request, monkeypatch):
    """Projects made with it start their arms and workers quickly; see `tests.forking`."""
    if not (request.node.get_closest_marker("spawns") or os.environ.get("GEODE_TESTS_SPAWN")):
        forking = request.getfixturevalue("fork_server").subprocess
        monkeypatch.setattr("pytest_geode._run.machine.subprocess", forking)
        monkeypatch.setattr("execnet.gateway_base.ThreadExecModel.subprocess", forking)
    return pytester


@pytest.fixture(scope="session")
def shared():
    """The folder of outside data, which only tests marked `shared` may use."""
    folder = Path(os.environ.get("GEODE_SHARED", Path(__file__).parents[2] / "shared"))
    assert folder.is_dir(), f"{folder} is missing; set GEODE_SHARED"
    return folder


@pytest.fixture
def standin():
    """A provider on loopback. The test fails if it is sent what a real one would reject."""
    from tests.standin import StandIn

    with StandIn() as server:
        yield server
    assert not server.violations, "\n".join(server.violations)


@pytest.fixture
def project(pytester, monkeypatch):
    """A small project that scores its own audits."""
    monkeypatch.delenv("GEODE_SIL_EXPECTED_DIM", raising=False)
    monkeypatch.delenv("GITHUB_STEP_SUMMARY", raising=False)
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)
    return Project(pytester)


@pytest.fixture
def lean(pytester, monkeypatch):
    """A pytest that a command starts loads only the plugins that matter, in half the time."""
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("PYTEST_ADDOPTS", "-p geode -p xdist")


@pytest.fixture
def released(pytester):
    """A project as release 0.1.0 left it: a store, a baseline, two campaigns and two pools."""
    with tarfile.open(Path(__file__).parent / "data/project-0.1.0.tar.xz") as archive:
        archive.extractall(pytester.path, filter="data")
    return pytester.path


class Ran(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def geode(capsys, monkeypatch, pytester):
    """Run the command in this process, in pytester's folder."""

    def run(*args):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["pytest-geode", *map(str, args)])
        with pytest.raises(SystemExit) as stopped:
            main()
        return Ran(stopped.value.code or 0, *capsys.readouterr())

    return run


@pytest.fixture
def repository(pytester, monkeypatch):
    """An empty project in which the agent is the repository's own code."""
    monkeypatch.delenv("GITHUB_STEP_SUMMARY", raising=False)
    monkeypatch.delenv("GITHUB_HEAD_REF", raising=False)
    return Repository(pytester)
