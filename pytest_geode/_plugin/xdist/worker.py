"""The plugin on an xdist worker: it leaves the evals alone, and says which files hold them."""

import pytest

from pytest_geode._plugin.collection import Collection

FILES = "geode_files"


class Worker(Collection):
    def __init__(self, config: pytest.Config) -> None:
        super().__init__(config)
        # Only a node id needs the seeds' names here, since pytest must find what it names.
        self.lists_seeds = any("[" in arg for arg in config.args)

    def after_filters(self, items: list[pytest.Item]) -> None:
        if self.config.option.geode_dry_run:
            items.clear()

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        tests = (*(items[0] for items in self.functions.values()), *self.gate_tests)
        ids = [each.nodeid for each in tests if self.offered] + [r.nodeid for r in self.skipped]
        files = sorted({each.partition("::")[0] for each in ids})
        self.config.workeroutput[FILES] = files, self.others_selected  # type: ignore[attr-defined]
