"""This process's line to the controller, over its standard input and output."""

import json
import os
import queue
import stat
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from itertools import count
from pathlib import Path

from pytest_geode._models.endpoint import impose_pause
from pytest_geode._project.records import Record, encodable
from pytest_geode._project.tree import walk_names
from pytest_geode._run.inputs import Seen
from pytest_geode._run.messages import TO_ARM, ArmSetup, AuditRequest, Call, Pause, Start, line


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
        self._since_program = 0
        """How many messages have carried reads since the agent first started a program."""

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
            if self._since_program or any(each.kind == "started" for each in seen):
                self._since_program += 1
            if self._since_program.bit_count() == 1:  # the 1st, 2nd, 4th and so on, as it is slow
                seen += _accessed(self.start)
            self.send(make(seen))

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


def _accessed(start: Start) -> Iterator[Seen]:
    """What a program in any language has read of the watched files since they were copied."""
    for entry in (each for each in start.watched if "node_modules" not in each):
        for path in walk_names(f"{start.checkout}/{entry}"):
            with suppress(OSError):
                facts = os.lstat(path)
                if stat.S_ISREG(facts.st_mode) and facts.st_atime_ns > facts.st_ctime_ns:
                    yield Seen("accessed", encodable(path[len(start.checkout) + 1 :]))
