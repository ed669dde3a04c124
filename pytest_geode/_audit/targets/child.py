"""A child process that answers a line with a line, and that can always be ended."""

import os
import subprocess
import tempfile
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from threading import TIMEOUT_MAX, Thread
from typing import IO, cast

from pytest_geode._project.files import MEGABYTE
from pytest_geode._project.redaction import redact
from pytest_geode.errors import AuditError

MAX_LINE = 8 * MEGABYTE
_GRACE = 2.0
_TAIL = 4000


class Child:
    def __init__(self, process: "subprocess.Popen[bytes]", stderr: IO[bytes]) -> None:
        self._process = process
        self._stdin = cast(IO[bytes], process.stdin)
        self._stdout = cast(IO[bytes], process.stdout)
        self._stderr = stderr
        self._chatter: deque[bytes] = deque(maxlen=5)
        self._idle = True

    def exchange(self, line: bytes, seconds: float) -> bytes:
        """Write `line`, and return the next line that opens a JSON object."""
        self._idle = False
        reply = _within(seconds, lambda: self._talk(line))
        if reply is None:
            raise self.error(no_reply(seconds))
        if len(reply) >= MAX_LINE:
            raise self.error(f"the target's reply is over the limit of {MAX_LINE // MEGABYTE} MB.")
        self._idle = True
        if not reply:
            self.finish()
            status, words = self._process.poll(), self._printed().strip().rpartition("\n")[2]
            ended = "closed its output" if status is None else f"exited with status {status}"
            raise self.error(f"the target {ended} before it replied. {words[:300]}".strip())
        return reply

    def finish(self) -> bytes:
        """Tell an idle child that the audit is over, and give it a moment to tidy up.

        Returns a line that it wrote unasked, if there is one.
        """
        idle, self._idle = self._idle, False
        return (idle and _within(_GRACE, self._part)) or b""

    def close(self) -> None:
        """This blocks while a thread is still reading or writing."""
        self._stdout.close()
        with suppress(OSError):
            self._stdin.close()

    def error(self, message: str) -> AuditError:
        return AuditError(message, detail=self._printed())

    def _printed(self) -> str:
        """The end of whatever else the child wrote."""
        size = os.fstat(self._stderr.fileno()).st_size
        stderr = os.pread(self._stderr.fileno(), 2 * _TAIL, max(0, size - 2 * _TAIL))
        printed = b"".join([*self._chatter.copy(), stderr]).decode(errors="replace")
        # Redact before cutting: half a key would no longer be recognized.
        return redact(printed)[-_TAIL:]

    def _talk(self, line: bytes) -> bytes:
        with suppress(OSError):  # a child that has exited may still have left its reason
            self._stdin.write(line)
            self._stdin.flush()
        return self._read()

    def _part(self) -> bytes:
        with suppress(OSError):
            self._stdin.close()
        if not (unasked := self._read()):
            self._process.wait()
        return unasked

    def _read(self) -> bytes:
        while line := self._stdout.readline(MAX_LINE):
            if line.lstrip().startswith(b"{"):
                break
            self._chatter.append(line[: 2 * _TAIL])
        return line


def no_reply(seconds: float) -> str:
    return (
        f"the target gave no reply within {seconds:.3g} s. If it is just slow, raise `timeout` "
        "under [tool.geode.models.target], or `audit_timeout`."
    )


def _within(seconds: float, work: Callable[[], bytes | None]) -> bytes | None:
    """What `work` returns, or None if it is still blocked. Ending the child then releases it."""
    results: list[bytes | None] = []
    thread = Thread(target=lambda: results.append(work()), daemon=True)
    thread.start()
    thread.join(min(seconds, TIMEOUT_MAX))
    return results[0] if results else None


@contextmanager
def start(
    command: Sequence[str],
    folder: Path,
    environment: Mapping[str, str],
) -> Iterator[Child]:
    """Run `command` until the block ends, and then end it and all that it started."""
    with ExitStack() as stack:
        stderr = stack.enter_context(tempfile.TemporaryFile())
        pipes = stack.enter_context(ExitStack())  # closed once the group is gone
        group = stack.enter_context(process_group())
        process = subprocess.Popen(
            command,
            cwd=folder,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=stderr,
            process_group=group,
        )
        child = Child(process, stderr)
        pipes.callback(_within, _GRACE, child.close)
        try:
            yield child
        finally:
            child.finish()
            process.kill()
            process.wait()


@contextmanager
def process_group() -> Iterator[int | None]:
    """A group that the terminal's Ctrl-C does not reach, and that dies when this process does.

    Its leader kills it once its input closes, which happens even if this process is killed.
    """
    if os.name != "posix":
        yield None
        return
    watchdog = ["/bin/sh", "-c", "trap '' HUP INT TERM; read line; kill -s KILL 0"]
    quiet = subprocess.DEVNULL
    with subprocess.Popen(
        watchdog, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, process_group=0
    ) as leader:
        yield leader.pid
