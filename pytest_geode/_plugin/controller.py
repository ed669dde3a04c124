"""The plugin in the process that the user started: it selects the audits and starts their run."""

from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from pytest_geode._plugin.collection import Collection, one_audit_test, split, ticket_of
from pytest_geode._plugin.link import Link
from pytest_geode._project.root import find_root
from pytest_geode.errors import GeodeError

if TYPE_CHECKING:
    from xdist.workermanage import WorkerController

    from pytest_geode._plugin.conductor import Conductor
    from pytest_geode._plugin.selection import Selection


class Controller(Collection):
    """Until an audit test is collected, it loads nothing heavy and changes nothing."""

    def __init__(self, config: pytest.Config, root: Path) -> None:
        super().__init__(config)
        self._root = root
        self._link = Link()
        self._selection: Selection | None = None
        self._conductor: Conductor | None = None
        self._only: set[Path] | None = None
        if config.option.markers:
            self._list_markers()

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: "WorkerController") -> None:
        self._link.add(node)

    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        """Beside workers, the controller collects only the files that hold audits or gates."""
        return True if self._only is not None and collection_path not in self._only else None

    @pytest.hookimpl(wrapper=True)
    def pytest_collection_modifyitems(
        self, session: pytest.Session, items: list[pytest.Item]
    ) -> Generator[None]:
        tests, gates = split(items)
        # After a collection error the gate may be missing, and pytest is about to stop anyway.
        stopping = session.testsfailed and not self.config.option.continue_on_collection_errors
        if stopping or not (tests or gates):
            return (yield)
        with usage_errors():
            selection = self._select(tests, gates)
        items += self._expand(selection, less=1)
        yield
        with usage_errors():
            self._narrow(selection, split(items)[0])

    @pytest.hookimpl(specname="pytest_runtestloop", wrapper=True, trylast=True)
    def pytest_around_the_tests(self, session: pytest.Session) -> Generator[None, object, object]:
        with ExitStack() as stack:
            stack.callback(self._link.close)
            if self._link.nodes:
                self._collect_beside_workers(session)
            if not self._selection or self.config.option.collectonly:
                self._link.close()
                return (yield)
            from pytest_geode._plugin.conductor import Conductor

            with usage_errors():
                self._conductor = Conductor(session, self._selection, self.audits, self._link)
                stack.enter_context(self._conductor.conducting())
            return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self) -> bool | None:
        return self._conductor.run_here() if self._conductor else None

    def _select(self, tests: list[pytest.Function], gates: list[pytest.Item]) -> "Selection":
        from pytest_geode._plugin.publishing import clear_reports
        from pytest_geode._plugin.roster import register
        from pytest_geode._plugin.selection import Selection

        clear_reports(self.config)
        if not tests:
            raise GeodeError(
                f"{gates[0].nodeid} has no audits to judge. Run the whole file or folder, and have "
                "a test in it that takes the `audit` fixture."
            )
        if len(tests) > 1:
            raise one_audit_test([test.nodeid for test in tests])
        selection = Selection(find_root(tests[0].path.parent) or self._root, tests[0], gates)
        register(self.config, selection.roster.markers)
        return selection

    def _expand(self, selection: "Selection", less: int = 0) -> list[pytest.Function]:
        """Make the missing audit items, and add them, `less` some, to pytest's count."""
        test = selection.audit_test
        made = self.expand(test, selection.roster)
        report = pytest.CollectReport(test.nodeid, "passed", None, result=[*made[less:]])
        self.config.hook.pytest_collectreport(report=report)
        return made

    def _narrow(self, selection: "Selection", kept: list[pytest.Function]) -> None:
        selection.narrow({ticket_of(item) for item in kept})
        # Fewer seeds need more replicates. Those get the marks that conftests gave to the first.
        for item in self._expand(selection):
            item.own_markers[:] = self.audits[ticket_of(item)._replace(replicate=1)].own_markers
        self.audits = {ticket: self.audits[ticket] for ticket, _ in selection.roster.tickets()}
        self.managed = [*self.audits.values(), *selection.gates]
        self._selection = selection

    def _collect_beside_workers(self, session: pytest.Session) -> None:
        ids = self._link.collected()
        if ids == []:
            return
        files = {self.config.rootpath / nodeid.partition("::")[0] for nodeid in ids or ()}
        if files and all(file.exists() for file in files):
            self._only = {path for file in files for path in (file, *file.parents)}
        session.perform_collect()
        if ids and not self._selection:
            raise session.Interrupted(f"{session.testsfailed} errors during collection")

    def _list_markers(self) -> None:
        from pytest_geode._plugin.roster import markers_of, register
        from pytest_geode._project.project import Project
        from pytest_geode._project.seeds import load_seeds

        with suppress(GeodeError):
            project = Project.load(self._root)
            seeds = load_seeds(self._root / project.settings.seeds, project.dims)
            register(self.config, markers_of(seeds))


@contextmanager
def usage_errors() -> Iterator[None]:
    try:
        yield
    except GeodeError as error:
        from pytest_geode._format import plain

        raise pytest.UsageError(plain(str(error))) from None
