"""Telling evals and gate tests from ordinary tests. Every pytest process does this alike.

An eval is a test that has the `geode` marker or takes `audit`. It is collected once for each seed,
so that filters and node ids choose seeds. Its audits are made later, as the gate asks for them.
"""

import re
from collections.abc import Generator, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from pytest_geode._plugin.audit import Audit
    from pytest_geode._plugin.cases import SeedPools
    from pytest_geode._project.project import Project
    from pytest_geode._stats.verdict import Verdict

SEED = "geode_seed"
AUDIT: "pytest.StashKey[Audit]" = pytest.StashKey()
VERDICT: "pytest.StashKey[Verdict]" = pytest.StashKey()
_MENTIONS_GEODE = re.compile(rb"mark\.geode|def test\w*\([^)]*\baudit\b")


class Collection:
    """`functions` has every eval's items by the function's id, whether they are selected or not.

    `selected` are the evals' items that the filters kept, and `gate_tests` all the gate tests of
    their files. `skipped` are files with evals that were skipped as a whole.
    """

    lists_seeds = True
    """Without it, an eval on a pool is collected once, and the pool is not read."""

    def __init__(self, config: pytest.Config) -> None:
        self.config = config
        self.functions: dict[str, list[pytest.Function]] = {}
        self.gate_tests: list[pytest.Function] = []
        self.selected: list[pytest.Function] = []
        self.skipped: list[pytest.CollectReport] = []
        self.offered = self.gate_selected = self.others_selected = False
        self._ours: dict[object, bool] = {}
        """Whether each eval's or gate's item is an eval's."""
        self._collecting: tuple[Path, ...] = ()
        self._reported: dict[str, Sequence[pytest.Item | pytest.Collector]] = {}

    @cached_property
    def project(self) -> "Project":
        """The nearest that has settings; or else pytest's own root, with the defaults."""
        from pytest_geode._project import find_root
        from pytest_geode._project.project import Project

        here = self.config.invocation_params.dir
        starts = (*(here / arg.partition("::")[0] for arg in self.config.args), here)
        files = (items[0].path for items in self.functions.values())
        roots = filter(None, map(find_root, (*self._collecting, *files, *starts)))
        return Project.load(next(roots, self.config.rootpath))

    @cached_property
    def pools(self) -> "SeedPools":
        from pytest_geode._plugin.cases import SeedPools

        return SeedPools(self)

    @pytest.hookimpl(tryfirst=True)
    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        if SEED in metafunc.fixturenames:
            self._collecting = (metafunc.definition.path,)
            self.pools.parametrize(metafunc)

    @pytest.hookimpl(specname="pytest_make_collect_report", wrapper=True, trylast=True)
    def pytest_note_evals(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if report.skipped and isinstance(collector, pytest.Module | pytest.Directory):
            files = collector.path.rglob("*.py") if collector.path.is_dir() else [collector.path]
            if any(_MENTIONS_GEODE.search(file.read_bytes()) for file in files):
                self.skipped.append(report)
        elif collector.nodeid not in self._reported and self._note(report.result):
            self._reported[report.nodeid] = list(report.result)
        return report

    @pytest.hookimpl(specname="pytest_make_collect_report", wrapper=True, tryfirst=True)
    def pytest_restore_evals(self) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        """`--lf` would keep only some seeds, or none. A comparison is continued as a whole."""
        report = yield
        if len(whole := self._reported.get(report.nodeid, ())) > len(report.result):
            kept = set(report.result)
            report.result[:] = [node for node in whole if node in kept or node in self._ours]
        return report

    @pytest.hookimpl(wrapper=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None]:
        """Take the evals and gate tests out of `items`, once the filters have chosen among them."""
        offered = list(items)
        yield
        self._note([item for item in offered if item not in self._ours])  # marked by a hook
        if not self._ours:
            return
        self.offered = any(item in self._ours for item in offered)
        ours = [item for item in items if isinstance(item, pytest.Function) and item in self._ours]
        self.selected = [item for item in ours if self._ours[item]]
        self.gate_selected = len(self.selected) < len(ours)
        items[:] = [item for item in items if item not in self._ours]
        self.others_selected = bool(items)
        self.after_filters(items)

    def after_filters(self, items: list[pytest.Item]) -> None:
        """`items` are the ordinary tests, which pytest is about to run."""

    def _note(self, nodes: Sequence[object]) -> bool:
        """Record the evals and gate tests among `nodes`, and say whether there are any."""
        known, evals = len(self._ours), []
        for item in (node for node in nodes if isinstance(node, pytest.Function)):
            marks = {mark.name for mark in item.iter_markers()}
            if SEED in item.fixturenames or ("geode" in marks and "geode_gate" not in marks):
                self.functions.setdefault(function_id(item), []).append(item)
                self._ours[item] = True
                evals.append(item)
            elif "geode_gate" in marks:
                self.gate_tests.append(item)
                self._ours[item] = False
            if item in self._ours and "geode" not in marks:  # `-m "not geode"` must leave it out
                item.add_marker(pytest.mark.geode(implied=True))
        if evals and self.lists_seeds:
            self.pools.mark(evals)
        return len(self._ours) > known


def marker(node: Any) -> pytest.Mark | None:
    """The `geode` marker that the user gave a test, if any."""
    found: pytest.Mark | None = node.get_closest_marker("geode")
    return None if found and found.kwargs.get("implied") else found


def function_id(item: pytest.Function) -> str:
    assert item.parent is not None
    return f"{item.parent.nodeid}::{item.originalname}"


def params_of(item: pytest.Function) -> dict[str, Any]:
    return item.callspec.params if hasattr(item, "callspec") else {}
