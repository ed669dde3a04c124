"""Arms' processes on another machine, reached through an execnet gateway as xdist's workers are."""

import os
import threading
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pytest_geode._project import find_root
from pytest_geode._project.project import Project
from pytest_geode._project.tree import WorkingTree, relative, within
from pytest_geode._run.machine import LocalMachine, Process, Receive
from pytest_geode._run.messages import Exited, Start, line
from pytest_geode._run.versions import Code
from pytest_geode.errors import GeodeError, some

if TYPE_CHECKING:
    from execnet import Channel, Gateway

_SERVE = """
from importlib.util import find_spec
channel.send(bool(find_spec("pytest_geode")))
from pytest_geode._run.remote import serve
serve(channel)
"""


def connect(spec: str, project: Project) -> "RemoteMachine":
    import execnet

    return RemoteMachine(execnet.makegateway(spec), project)


class RemoteMachine:
    """The other side runs `serve`, in its own copy of the project."""

    workers = 1

    def __init__(self, gateway: "Gateway", project: Project) -> None:
        self._channel = gateway.remote_exec(_SERVE)
        if not self._channel.receive():
            raise GeodeError(f"install pytest-geode where the worker {gateway.spec} runs.")
        self._channel.send((relative(project.root, Path.cwd()), list(project.settings.setup)))
        if stale := _differing(project, self._channel.receive()):
            raise GeodeError(
                f"the worker {gateway.spec} has another version of {some(stale)}, so it would "
                "audit other code. Commit the change, and check that commit out there."
            )
        self._receivers: dict[int, Receive] = {}
        self._numbers = count()
        self._channel.setcallback(self._receive, endmarker=None)

    def start(self, code: Code, start: Start, receive: Receive) -> Process:
        self._receivers[number := next(self._numbers)] = receive
        if self._channel.isclosed():
            self._receive(None)
        self.call("start", number, code.model_dump_json(), start.model_dump_json())
        return _RemoteProcess(self, number)

    def release(self, code_id: str) -> None:
        self.call("release", code_id)

    def close(self) -> None:
        self.call("close")

    def call(self, *message: Any) -> None:
        with suppress(OSError):  # the end of the connection is about to be reported
            self._channel.send(message)

    def _receive(self, message: tuple[int, bytes | None] | None) -> None:
        if message is None:
            while self._receivers:
                lost = Exited(status=None, output="The connection to its machine was lost.")
                self._receivers.popitem()[1](line(lost))
        elif message[1] is None:
            del self._receivers[message[0]]
        else:
            self._receivers[message[0]](message[1])


def _differing(project: Project, theirs: dict[str, str]) -> list[str]:
    """Scaffolds and seeds may differ, since they are sent with each audit.

    A worker outside git has no tracked files, and is taken on trust.
    """
    tree, settings = WorkingTree(project.root), project.settings
    sent = [tree.name(project.root / path) for path in (settings.scaffold, settings.seeds)]
    ours = tree.tracked if theirs and tree.in_git else theirs
    names = (name for name in {*ours, *theirs} if ours.get(name) != theirs.get(name))
    return sorted(name for name in names if not within(name, sent))


class _RemoteProcess:
    def __init__(self, machine: RemoteMachine, number: int) -> None:
        self._machine, self._number = machine, number

    def send(self, data: bytes) -> None:
        self._machine.call("send", self._number, data)

    def stop(self, grace: float) -> None:
        self._machine.call("stop", self._number, grace)


def serve(channel: "Channel") -> None:
    """Start processes for a `RemoteMachine`, and pass their messages on, until it closes."""
    place, setup = channel.receive()
    tree = WorkingTree(find_root(Path.cwd() / place) or Path.cwd() / place)
    channel.send(tree.tracked)
    machine, sending = LocalMachine(tree, os.environ, setup, workers=1), threading.Lock()
    processes: dict[int, Process] = {}

    def reply(number: int, data: bytes) -> None:
        with sending, suppress(OSError):
            channel.send((number, data))
            if data.startswith(b'{"type":"exited"'):
                channel.send((number, None))

    for verb, *args in iter(channel.receive, ("close",)):
        if verb == "start":
            number, code, start = args
            try:
                processes[number] = machine.start(
                    Code.model_validate_json(code),
                    Start.model_validate_json(start),
                    lambda data, number=number: reply(number, data),  # type: ignore[misc]
                )
            except (GeodeError, OSError) as error:
                reply(number, line(Exited(status=None, output=str(error))))
        elif verb == "release":
            machine.release(args[0])
        elif args[0] in processes:
            getattr(processes[args[0]], verb)(args[1])
    machine.close()
