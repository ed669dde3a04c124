"""The plugin in the process that the user started. It runs the ordinary tests, then the gates.

None of the agent's audits run here, so nothing that the agent does can set the exit code.
"""

import re
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

import pytest

from pytest_geode._plugin.collection import Collection
from pytest_geode._plugin.xdist import Nodes
from pytest_geode.errors import GeodeError

if TYPE_CHECKING:
    from pytest_geode._plugin.gating import Gating


class Controller(Collection):
    """Until an eval is collected, it loads nothing heavy and changes nothing."""

    def __init__(self, config: pytest.Config) -> None:
        super().__init__(config)
        self._nodes = Nodes()
        self._gating: Gating | None = None
        self._broken = 0
        config.pluginmanager.register(self._nodes)
        if config.option.markers:
            with suppress(GeodeError):
                for seed in self.pools.load(self.project.root / self.project.settings.seeds):
                    self.pools.declare(seed.markers)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        self._broken += report.failed

    def after_filters(self, items: list[pytest.Item]) -> None:
        if self._is_broken:  # the gate may be missing, and pytest is about to stop anyway
            return
        from pytest_geode._plugin.gating import Gating

        with usage_errors():
            self._gating = Gating.of(self, self._nodes)
        if self._gating and self.config.option.collectonly:
            items += self._gating.listed()
        elif self.config.option.geode_dry_run:
            items.clear()

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        self._refuse_skipped_evals()
        ordinary = session.testscollected
        if self._gating:
            session.testscollected += 1  # for the gate, so that the percentage stays below 100
        result = yield
        if self._nodes.files and self._is_broken:
            raise session.Interrupted(f"{self._broken} errors during collection")
        if self._nodes.files:
            ordinary = session.testscollected
            self._nodes.collect(session)
            self._refuse_skipped_evals()
        if self._gating and not self.config.option.collectonly:
            with usage_errors():
                self._gating.run(session, ordinary)
        return result

    @property
    def _is_broken(self) -> bool:
        return bool(self._broken) and not self.config.option.continue_on_collection_errors

    def _refuse_skipped_evals(self) -> None:
        """A run in which the gate silently went missing would be green."""
        unwanted = re.search(r"\bnot geode\b", self.config.option.markexpr)
        for report in () if unwanted or self.config.option.collectonly else self.skipped:
            reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else "Skipped"
            raise pytest.UsageError(
                f"{report.nodeid} holds evals, but was skipped as a whole ({reason}), so "
                'nothing would be gated. Mend that, or leave the evals out with -m "not geode".'
            )


@contextmanager
def usage_errors() -> Iterator[None]:
    try:
        yield
    except GeodeError as error:
        from pytest_geode._format import plain

        raise pytest.UsageError(plain(str(error))) from None
