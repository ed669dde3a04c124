"""A child process that answers a line with a line, and that can always be ended."""

import os
import subprocess
import tempfile
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from threading import Thread
from typing import IO, cast

from pytest_geode.errors import AuditError
from pytest_geode.files import MEGABYTE

MAX_LINE = 8 * MEGABYTE
_GRACE = 2.0
_TAIL = 4000


class Child:
    def __init__(
        self, process: "subprocess.Popen[bytes]", stderr: IO[bytes], redact: Callable[[str], str]
    ) -> None:
        self._redact = redact
        self._process = process
        self._stdin = cast(IO[bytes], process.stdin)
        self._stdout = cast(IO[bytes], process.stdout)
        self._stderr = stderr
        self._chatter: deque[bytes] = deque(maxlen=5)
        self._waiting = False

    def exchange(self, line: bytes, seconds: float) -> bytes:
        """Write `line`, and return the next line that opens a JSON object."""
        answer: Future[bytes] = Future()
        self._waiting = True
        # On a thread, because writing blocks too when the child does not read.
        Thread(target=lambda: answer.set_result(self._talk(line)), daemon=True).start()
        try:
            reply = answer.result(seconds)
        except TimeoutError:
            raise self.error(
                f"the target gave no reply within {seconds:.3g} s. If it is just slow, raise "
                "`timeout` under [tool.geode.models.target], or `audit_timeout`."
            ) from None
        self._waiting = False
        if not reply:
            self.finish()
            status = self._process.poll()
            ended = "closed its output" if status is None else f"exited with status {status}"
            raise self.error(f"the target {ended} before it replied with a line of JSON.")
        if len(reply) > MAX_LINE:
            raise self.error(f"the target's reply is over the limit of {MAX_LINE // MEGABYTE} MB.")
        return reply

    def error(self, message: str) -> AuditError:
        """A failure whose detail is the end of what else the child printed."""
        size = os.fstat(self._stderr.fileno()).st_size
        stderr = os.pread(self._stderr.fileno(), 2 * _TAIL, max(0, size - 2 * _TAIL))
        printed = b"".join([*self._chatter.copy(), stderr]).decode(errors="replace")
        # Redact before cutting: half a key would no longer be recognized.
        return AuditError(message, detail=self._redact(printed)[-_TAIL:])

    def finish(self) -> None:
        """Tell an idle child that the audit is over, and give it a moment to tidy up."""
        if not self._waiting:
            with suppress(OSError):
                self._stdin.close()
            # Popen.wait polls when it has a time limit, which would add to every audit.
            waiter = Thread(target=self._process.wait, daemon=True)
            waiter.start()
            waiter.join(_GRACE)
            self._stdout.close()

    def _talk(self, line: bytes) -> bytes:
        with suppress(OSError):  # a child that has exited may still have left its reason
            self._stdin.write(line)
            self._stdin.flush()
        while (reply := self._stdout.readline(MAX_LINE + 1)) and reply.lstrip()[:1] != b"{":
            self._chatter.append(reply[:_TAIL])
        return reply


@contextmanager
def start(
    command: Sequence[str],
    folder: Path,
    environment: Mapping[str, str],
    redact: Callable[[str], str],
) -> Iterator[Child]:
    """Run `command` until the block ends, and then end it and all that it started."""
    with ExitStack() as stack:
        stderr = stack.enter_context(tempfile.TemporaryFile())
        group = stack.enter_context(_process_group())
        process = subprocess.Popen(
            command,
            cwd=folder,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=stderr,
            process_group=group,
        )
        child = Child(process, stderr, redact)
        try:
            yield child
        finally:
            child.finish()
            process.kill()
            process.wait()


@contextmanager
def _process_group() -> Iterator[int]:
    """A group that the terminal's Ctrl-C does not reach, and that dies when this process does.

    Its leader kills it once its input closes, which happens even if this process is killed.
    """
    watchdog = ["/bin/sh", "-c", "trap '' HUP INT TERM; read line; kill -s KILL 0"]
    quiet = subprocess.DEVNULL
    with subprocess.Popen(
        watchdog, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, process_group=0
    ) as leader:
        yield leader.pid
