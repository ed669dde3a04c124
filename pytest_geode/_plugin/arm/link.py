"""This process's line to the controller, which also carries what the agent was seen to use."""

import json
import os
import queue
import stat
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from ipaddress import ip_address
from itertools import count
from pathlib import Path
from typing import Any

from pytest_geode._models.endpoint import impose_pause
from pytest_geode._project.records import Record, encodable
from pytest_geode._project.tree import walk_names
from pytest_geode._run.inputs import Seen
from pytest_geode._run.messages import TO_ARM, ArmSetup, AuditRequest, Call, Pause, Start, line

_NO_ACCESS_TIMES = getattr(os, "ST_NOATIME", 0)


class Link:
    """`requests` ends with None. It is also the `CallStore` of this process's audits."""

    def __init__(self) -> None:
        # The agent may print and read as it likes, so the protocol moves to other descriptors.
        self._input, self._output = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        self.start = Start.model_validate_json(self._input.readline())
        self.setups: dict[str, ArmSetup] = {}
        self.requests: queue.SimpleQueue[AuditRequest | None] = queue.SimpleQueue()
        self._answers: dict[int, Future[str | None]] = {}
        self._numbers = count()
        self._sending, self._reading = threading.Lock(), threading.Lock()
        self._log = Path(self.start.log).open("rb")  # noqa: SIM115
        self._unfinished = b""
        self._programs = _ProgramWatch(self.start)

    def listen(self, on_end: Callable[[], None]) -> None:
        threading.Thread(target=self._listen, args=[on_end], name="geode", daemon=True).start()

    def send(self, message: Record) -> None:
        with self._sending, suppress(OSError):  # the controller has gone, and the end is near
            self._output.write(line(message))
            self._output.flush()

    def send_with_seen(self, make: Callable[[list[Seen]], Record]) -> None:
        """Send a message with the reads since the last, so that no result comes before its own."""
        with self._reading:
            *lines, self._unfinished = (self._unfinished + self._log.read()).split(b"\n")
            seen = [Seen(*map(encodable, json.loads(each))) for each in lines]
            self.send(make([*seen, *self._programs.news(seen)]))

    def claim(self, key: str) -> str | None:
        answer = self._answers[number := next(self._numbers)] = Future()
        self.send(Call(type="claim", key=key, number=number))
        return answer.result()

    def publish(self, key: str, text: str | None) -> None:
        self.send(Call(type="publish", key=key, text=text))

    def _listen(self, on_end: Callable[[], None]) -> None:
        for data in self._input:
            match message := TO_ARM.validate_json(data):
                case ArmSetup():
                    self.setups[message.key] = message
                case AuditRequest():
                    self.requests.put(message)
                case Call():
                    self._answers.pop(message.number).set_result(message.text)
                case Pause():
                    impose_pause(message.seconds)
        self.requests.put(None)
        on_end()


class _ProgramWatch:
    """What the programs that the agent starts, in any language, read and connect to."""

    def __init__(self, start: Start) -> None:
        self._start, self._messages = start, 0
        self._servers: set[Seen] = set()

    def news(self, seen: list[Seen]) -> list[Seen]:
        """Call it for each message, with the lines of the log that the message carries."""
        if not (self._messages or any(each.kind == "started" for each in seen)):
            return []
        self._messages += 1
        if self._messages == 1:
            threading.Thread(target=self._sample_connections, daemon=True).start()
        is_due = self._messages.bit_count() == 1  # the 1st, 2nd, 4th and so on, as it is slow
        return [*self._servers.copy(), *(self._accessed() if is_due else ())]

    def _accessed(self) -> Iterator[Seen]:
        """The files read since they were copied. With no access times, every ignored one."""
        start = self._start
        is_blind = os.name != "posix" or os.statvfs(start.checkout).f_flag & _NO_ACCESS_TIMES
        for entry in (
            each for each in (*start.ignored, *start.changed) if "node_modules" not in each
        ):
            is_presumed = is_blind and entry in start.ignored
            for path in walk_names(f"{start.checkout}/{entry}"):
                with suppress(OSError):
                    facts = os.lstat(path)
                    if stat.S_ISREG(facts.st_mode) and (
                        is_presumed or facts.st_atime_ns > facts.st_ctime_ns
                    ):
                        yield Seen("accessed", encodable(path[len(start.checkout) + 1 :]))

    def _sample_connections(self) -> None:
        """A call to an agent lasts long enough to be seen. Python's own are in the log already."""
        import psutil

        while True:
            began = time.thread_time()
            for child in psutil.Process().children(recursive=True):
                with suppress(psutil.Error, OSError):
                    if "python" not in Path(child.exe()).name.lower():
                        self._note_peers(child.net_connections("tcp"))
            time.sleep(max(0.02, 50 * (time.thread_time() - began)))

    def _note_peers(self, sockets: list[Any]) -> None:
        served = {each.laddr.port for each in sockets if each.status == "LISTEN"}
        for each in sockets:
            if each.raddr and each.laddr.port not in served:
                self._servers.add(self._server(*each.raddr))

    def _server(self, host: str, port: int) -> Seen:
        """A public address changes from call to call, and its name is not known."""
        address = ip_address(host.removeprefix("::ffff:"))
        name = "localhost" if address.is_loopback else "*" if address.is_global else address
        return Seen("server", f"{name}:{port}\n{self._start.checkout}")
