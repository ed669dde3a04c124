"""xdist's workers, as the controller sees them once they have run the ordinary tests."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from pytest_geode._plugin.xdist.worker import FILES

if TYPE_CHECKING:
    from execnet import Gateway
    from xdist.workermanage import WorkerController

LOCAL = "popen"


class Nodes:
    """`files` are the ids of those that hold evals. `workerinput` is what a worker was given."""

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
        return [LOCAL if _is_local(gateway) else str(gateway.spec) for gateway in self._gateways]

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
