"""The plugin on an xdist worker: it leaves the evals alone, and says which files hold them."""

import pytest

from pytest_geode._plugin.collection import Collection

FILES = "geode_files"


class Worker(Collection):
    def __init__(self, config: pytest.Config) -> None:
        super().__init__(config)
        # Seeds are needed here only because pytest must find the ids and markers it is given.
        self.lists_seeds = bool(config.option.markexpr) or any("[" in arg for arg in config.args)

    def after_filters(self, items: list[pytest.Item]) -> None:
        if self.config.option.geode_dry_run:
            items.clear()

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        tests = (*(items[0] for items in self.functions.values()), *self.gate_tests)
        ids = [each.nodeid for each in tests if self.offered] + [r.nodeid for r in self.skipped]
        files = sorted({each.partition("::")[0] for each in ids})
        self.config.workeroutput[FILES] = files, self.others_selected  # type: ignore[attr-defined]
