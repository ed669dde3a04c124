"""The plugin on an xdist worker. It runs what it is sent, and decides nothing."""

import os
import queue
import signal
import tempfile
import threading
from collections.abc import Generator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from pytest_geode._plugin.collection import Collection, split
from pytest_geode._plugin.pause import Pause, pause_beside
from pytest_geode._project.root import find_root
from pytest_geode._run.signals import handling
from pytest_geode.errors import GeodeError

if TYPE_CHECKING:
    from execnet import Channel

    from pytest_geode._plugin.runner import Runner


class Worker(Collection):
    """Speaks to the controller's `Link`: it says which files hold audits, and gets a briefing."""

    def __init__(self, config: pytest.Config, root: Path, channel: "Channel") -> None:
        super().__init__(config)
        self._root, self._channel = root, channel
        self._replies: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._asking = threading.Lock()
        self._broken: list[str] = []
        self._runner: Runner | None = None
        self._signals = 0
        self._stack = ExitStack()
        config.add_cleanup(self._stack.close)
        channel.setcallback(self._receive, endmarker=None)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._broken.append(report.nodeid)

    @pytest.hookimpl(wrapper=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None]:
        tests, gates = split(items)
        files = [item.nodeid for item in (*tests, *gates)]
        # The controller hangs up once the first worker has told it that there are no audits.
        with suppress(OSError):
            self._channel.send(("collected", files + self._broken if files else []))
        if files and (briefing := self._replies.get()):
            items += self._prepare(tests[0], briefing)
        yield
        split(items)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(
        self, item: pytest.Item, nextitem: pytest.Item | None
    ) -> bool | None:
        if not isinstance(item, Pause):
            return None
        item.release(nextitem)
        return True

    def _prepare(self, test: pytest.Function, text: str) -> list[pytest.Function]:
        from pytest_geode._plugin.briefing import Briefing
        from pytest_geode._plugin.roster import register
        from pytest_geode._plugin.runner import Runner

        briefing = Briefing.model_validate_json(text)
        scratch = Path(self._stack.enter_context(tempfile.TemporaryDirectory(prefix="geode-")))
        self._stack.enter_context(handling(self._on_signal))
        root = find_root(test.path.parent) or self._root
        self._runner = Runner(
            self.config, briefing, self._ask, root, scratch, lambda: self._signals > 0
        )
        self.config.pluginmanager.register(self._runner)
        register(self.config, briefing.roster.markers)
        audits = self.expand(test, briefing.roster)
        self.managed = [*audits, pause_beside(test)]
        return audits

    def _ask(self, method: str, *args: Any) -> Any:
        with self._asking:
            number = os.urandom(8)
            self._channel.send(("ask", number, method, *args))
            # A reply with another number belongs to an audit that timed out while it waited.
            while (reply := self._replies.get()) and reply[0] != number:
                pass
        if reply is None:
            raise KeyboardInterrupt
        if error := reply[1]:
            raise GeodeError(error)
        return reply[2]

    def _receive(self, message: Any) -> None:
        self._replies.put(message)
        if message is None and self._runner and self._runner.busy:
            # The controller has quit or been killed: nobody is left to store this audit.
            self._signals += 1
            os.kill(os.getpid(), signal.SIGINT)

    def _on_signal(self) -> None:
        """The first signal is the controller's to act on, so the audit in flight can finish."""
        self._signals += 1
        if self._signals > 1:
            raise KeyboardInterrupt
