"""The controller's line to each worker, beside xdist's own."""

import queue
import threading
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

import pytest

from pytest_geode._plugin import CHANNEL
from pytest_geode.errors import GeodeError

if TYPE_CHECKING:
    from execnet import Channel
    from xdist.workermanage import WorkerController

    from pytest_geode._plugin.briefing import Ask


class Link:
    def __init__(self) -> None:
        self.nodes: list[WorkerController] = []
        self._channels: list[Channel] = []
        self._collected: queue.SimpleQueue[list[str]] = queue.SimpleQueue()
        self._waiting: list[Channel] = []
        self._lock = threading.Lock()
        self._briefing: str | None = None
        self._answer: Ask | None = None

    def add(self, node: "WorkerController") -> None:
        if not node.gateway.spec.popen or node.gateway.spec.python:
            _require_plugin(node)
        channel = node.gateway.newchannel()
        channel.setcallback(partial(self._receive, channel))
        node.workerinput[CHANNEL] = channel
        self.nodes.append(node)
        self._channels.append(channel)

    def collected(self) -> list[str] | None:
        """Wait for a worker to collect, and return the ids of its audit tests and gates.

        With those come the files that it could not collect, since one may hold the gate. None
        means that every worker died first.
        """
        while not all(node.shutting_down for node in self.nodes):
            with suppress(queue.Empty):
                return self._collected.get(timeout=0.1)
        return None

    def brief(self, briefing: str, answer: "Ask") -> None:
        """Answer the workers that wait for a briefing, and from now on any that asks."""
        with self._lock:
            self._briefing, self._answer = briefing, answer
            for channel in self._waiting:
                with suppress(OSError):
                    channel.send(briefing)

    def close(self) -> None:
        for channel in self._channels:
            with suppress(OSError):
                channel.close()

    def _receive(self, channel: "Channel", message: tuple[Any, ...]) -> None:
        """Runs on that worker's receiver thread."""
        if message[0] == "collected":
            self._collected.put(message[1])
            with self._lock:
                if self._briefing is None:
                    self._waiting.append(channel)
                else:
                    channel.send(self._briefing)
        elif self._answer:
            _, number, *call = message
            try:
                channel.send((number, None, self._answer(*call)))
            except GeodeError as error:
                channel.send((number, str(error), None))


def _require_plugin(node: "WorkerController") -> None:
    probe = "import importlib.util as u; channel.send(bool(u.find_spec('pytest_geode')))"
    if not node.gateway.remote_exec(probe).receive():
        raise pytest.UsageError(f"install pytest-geode where the worker {node.gateway.spec} runs.")
