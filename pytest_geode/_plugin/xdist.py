"""All that depends on pytest-xdist.

Its workers run the ordinary tests under their usual `--dist` mode. Each worker then stands for one
arm's process at a time, on its machine. Beyond xdist's documented hooks, this relies on two things:
the controller may collect once the workers are done, and a finished worker's gateway stays open.
"""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from pytest_geode._plugin.collection import Collection

if TYPE_CHECKING:
    from execnet import Gateway
    from xdist.workermanage import WorkerController

FILES = "geode_files"


class Worker(Collection):
    """The plugin on a worker: it leaves the evals alone, and says which files hold them."""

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


class Nodes:
    """The workers, as the controller sees them once they have run the ordinary tests.

    `files` are the ids of those that hold evals. `workerinput` is what a worker was given.
    """

    def __init__(self) -> None:
        self.files: set[str] = set()
        self.ran_others = False
        self.workerinput: dict[str, Any] | None = None
        self._gateways: list[Gateway] = []
        self._only: set[Path] | None = None

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: "WorkerController", error: object) -> None:
        if error is None and FILES in node.workeroutput:
            files, self.ran_others = node.workeroutput[FILES]
            self.files.update(files)
            self.workerinput = dict(node.workerinput)
            self._gateways.append(node.gateway)

    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        return True if self._only is not None and collection_path not in self._only else None

    def collect(self, session: pytest.Session) -> None:
        """Collect the evals here, which xdist's controller does not, and no other file."""
        files = [session.config.rootpath / file for file in self.files]
        if all(file.exists() for file in files):
            self._only = {path for file in files for path in (file, *file.parents)}
        session.perform_collect()
        for gateway in filter(_is_local, self._gateways):
            gateway.exit()  # to free its memory

    @property
    def specs(self) -> list[str]:
        return ["popen" if _is_local(each) else str(each.spec) for each in self._gateways]

    @property
    def remote(self) -> list["Gateway"]:
        return [gateway for gateway in self._gateways if not _is_local(gateway)]


def take_specs(config: pytest.Config) -> list[str]:
    """The workers that the options ask for. xdist itself is switched off, and starts none."""
    if getattr(config.option, "dist", "no") == "no":
        return []
    from xdist.workermanage import parse_tx_spec_config

    specs = list(parse_tx_spec_config(config)) if config.option.tx else []
    config.option.dist, config.option.tx, config.option.numprocesses = "no", [], None
    return specs


def _is_local(gateway: "Gateway") -> bool:
    spec = gateway.spec
    return bool(spec.popen) and not (spec.python or spec.chdir or spec.via or spec.env)
