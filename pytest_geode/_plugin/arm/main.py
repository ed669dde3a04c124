"""Starting pytest in an arm's checkout, with the user's own options, to collect just the evals."""

import ast
import builtins
import gc
import sys
from collections.abc import Generator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any, NoReturn

import pytest

from pytest_geode._plugin import ARM_PLUGIN
from pytest_geode._plugin.arm.execution import capture_output
from pytest_geode._plugin.arm.link import Link
from pytest_geode._plugin.arm.runner import AuditRunner
from pytest_geode._plugin.collection import SEED, Collection, function_id, marker
from pytest_geode._plugin.suite import SuiteBuilder, is_skipped
from pytest_geode._plugin.xdist import take_specs
from pytest_geode._project.project import Project
from pytest_geode._project.redaction import learn_keys, learning_from, redact
from pytest_geode._run.inputs import ENV_FILES
from pytest_geode._run.job import Suite
from pytest_geode._run.messages import Failed, Ready
from pytest_geode._run.untested import uncollected
from pytest_geode._stats.dims import Dims
from pytest_geode.errors import GeodeError

# What the controller does for the whole run, or what would end this process or wait for a user.
_OPTIONS = {
    **dict.fromkeys(("usepdb", "trace", "looponfail", "cacheclear", "lf", "stepwise"), False),
    **dict.fromkeys(("xmlpath", "maxfail", "log_file", "pastebin"), None),
    "capture": "no",
    "tbstyle": "native",  # the other styles are slow, and show values that may be keys
}
_ALREADY_IMPORTED = "-Wignore:Module already imported:pytest.PytestAssertRewriteWarning"


class ArmCollection(Collection):
    """The settings are the controller's, whatever this checkout's pyproject.toml says."""

    def __init__(self, config: pytest.Config, link: Link, workers: list[str]) -> None:
        super().__init__(config)
        self._link, self._start, self._workers = link, link.start, workers
        self.lists_seeds = link.start.describe
        self._errors: list[str] = []

    @cached_property
    def project(self) -> Project:
        return Project(Path(self._start.root), self._start.settings, Dims(self._start.dims))

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._errors.append(report.longreprtext[-3000:])

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        try:
            self._check_collected()
            suite = self._describe() if self._start.describe else None
            runner = AuditRunner(self, self._link, suite or self._start.suite)
        except GeodeError as error:
            self._link.send(Failed(message=redact(str(error))))
            return True
        gc.freeze()  # all that was imported stays, and need never be searched for cycles
        cases = {test: len(items) for test, items in self.functions.items()}
        self._link.send_with_seen(lambda seen: Ready(seen=seen, suite=suite, cases=cases))
        runner.serve()
        return True

    def _note(self, nodes: Sequence[object]) -> bool:
        if self._start.former:
            for item in (node for node in nodes if isinstance(node, pytest.Function)):
                is_plain = SEED not in item.fixturenames and not marker(item)
                if is_plain and function_id(item) in self._start.suite.places:
                    item.add_marker("geode")
        return super()._note(nodes)

    def _check_collected(self) -> None:
        skipped = () if self._start.former else self.skipped
        if errors := [*self._errors, *(each.longreprtext for each in skipped)]:
            raise uncollected(errors[0], in_checkout=self._start.checkout != self._start.tree)

    def _describe(self) -> Suite:
        if self._start.former:
            self.selected = [item for item in self.selected if not is_skipped(item)]
            if not self.selected:
                return self._start.suite
        suite = SuiteBuilder(self).build(self._start.suite.import_paths, self._workers)
        if not suite:
            raise GeodeError(
                f"pytest {' '.join(self._start.suite.args)} selects no test that has the `geode` "
                "marker or takes `audit`. Check `evals` under [tool.geode]."
            )
        return suite.model_copy(update={"args": self._start.suite.args})


class ArmPlugin:
    """Adapts the user's options, and then hands over to an `ArmCollection`."""

    __name__ = ARM_PLUGIN

    def __init__(self, link: Link) -> None:
        self._link, self._start = link, link.start
        is_listed = link.start.former or not link.start.describe
        self._files = list(link.start.suite.files) if is_listed else None
        self._collecting = ExitStack()
        if self._start.checkout != self._start.tree:
            self._collecting.enter_context(_placeholders(link.start.suite.files))

    def pytest_collection_finish(self) -> None:
        self._collecting.close()

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: pytest.Config) -> Generator[None]:
        early_config.known_args_namespace.capture = "no"
        if self._files:
            early_config.known_args_namespace.file_or_dir = self._files
        return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, object, object]:
        vars(config.option).update(_OPTIONS, basetemp=f"{self._start.scratch}/tmp")
        if self._start.pool:
            config.option.geode_seeds = self._start.pool
        if self._files:
            config.args = self._files
        if self._files and not self._start.describe:
            config.option.markexpr = config.option.keyword = ""  # the controller has chosen
        if self._start.workerinput:
            vars(config).update(workerinput=self._start.workerinput, workeroutput={})
        return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        if not config.pluginmanager.is_registered(sys.modules["pytest_geode._plugin"]):
            raise pytest.UsageError("pytest-geode is not enabled. Add `-p geode`.")
        for line in self._start.suite.markers:  # the champion's settings may lack a new one
            config.addinivalue_line("markers", line)
        config.pluginmanager.register(ArmCollection(config, self._link, take_specs(config)))


class _Absent:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> "_Absent":
        if attribute.startswith(("_", "pytest")):  # pytest looks at every name in a module
            raise AttributeError(attribute)
        return _Absent(f"{self._name}.{attribute}")

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise uncollected(f"A test uses {self._name}, which the champion lacks.", in_checkout=True)

    __call__ = __repr__ = __eq__ = __hash__ = __bool__ = __getitem__ = __reduce_ex__ = _refuse


@contextmanager
def _placeholders(test_files: Sequence[str]) -> Generator[None]:
    """Let today's test files, and any conftest.py, import names that the champion's code lacks.

    A change often adds a function and imports it for a plain test, beside an eval. At the top
    level, such a name becomes a placeholder, which stops the run only if it is used.
    """
    original = builtins.__import__

    def importing(name: str, scope: Any = None, *rest: Any, **named: Any) -> Any:
        file = scope.get("__file__") if isinstance(scope, dict) else None
        if not file or named or not (file in test_files or file.endswith("conftest.py")):
            return original(name, scope, *rest, **named)
        line, wanted = sys._getframe(1).f_lineno, (rest[1] if len(rest) > 1 else None) or ()
        try:
            module = original(name, scope, *rest)
        except ModuleNotFoundError as error:
            is_absent = f"{name}.".startswith(f"{error.name}.") and (wanted or "." not in name)
            if not (is_absent and _is_top_level(file, line)):
                raise
            return _Absent(name)
        if all(hasattr(module, each) for each in wanted if each != "*"):
            return module
        return _completed(module, wanted) if _is_top_level(file, line) else module

    builtins.__import__ = importing  # type: ignore[assignment]
    try:
        yield
    finally:
        if builtins.__import__ is importing:
            builtins.__import__ = original


def _completed(module: ModuleType, names: Sequence[str]) -> SimpleNamespace:
    found = {name: getattr(module, name, _Absent(f"{module.__name__}.{name}")) for name in names}
    return SimpleNamespace(**found)


def _is_top_level(file: str, line: int) -> bool:
    """An import inside `try` must fail as usual, since its author has provided for that."""
    statements = ast.parse(Path(file).read_bytes()).body
    return any(isinstance(s, ast.Import | ast.ImportFrom) and s.lineno == line for s in statements)


def main() -> NoReturn:
    gc.freeze()
    gc.enable()  # the command that starts this process paused it for the imports
    link = Link()
    start, suite = link.start, link.start.suite
    # Not the checkout's copies, whose access times tell what the agent's programs have read.
    files = (Path(start.tree, name) for name in start.key_files)
    learn_keys([*files, *Path(start.root).glob(ENV_FILES)], start.settings)
    sys.path[:0] = [path for path in suite.import_paths if path not in sys.path]
    capture_output()
    places = {"--rootdir": suite.rootdir, "--config-file": suite.inifile}
    fixed = [f"{option}={place}" for option, place in places.items() if place]
    with learning_from(Path(start.log), Path(start.checkout)):
        status = pytest.main([*suite.args, *fixed, _ALREADY_IMPORTED], plugins=[ArmPlugin(link)])
    gc.freeze()  # which makes Python exit sooner
    sys.exit(status)
