"""The embedded model, which runs on the CPU with no key: starting and stopping its servers."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from pytest_geode._models.local.weights import Say, converted, require_extra
from pytest_geode._project.config import ModelSettings
from pytest_geode.errors import GeodeError, count

_SERVER = Path(__file__).with_name("server.py")


@contextmanager
def serve(settings: ModelSettings, wanted: int, say: Say) -> Iterator[list[str]]:
    """Run `wanted` one-thread servers on loopback, at most one a core; yield their base URLs."""
    require_extra()
    path = settings.file or converted(settings.model, say)
    servers = max(1, min(wanted, cores()))
    say(f"starting {count(servers, 'server')} for {settings.model}")
    with ExitStack() as stack:
        started = [stack.enter_context(_start(path)) for _ in range(servers)]
        yield [base_url() for base_url in started]


def cores() -> int:
    """The cores that this process may use."""
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@contextmanager
def _start(path: Path) -> Iterator[Callable[[], str]]:
    """Yields a function that waits for the server's URL, so that servers load side by side."""
    with (
        tempfile.TemporaryFile("w+", errors="replace") as log,
        subprocess.Popen(
            [sys.executable, "-P", _SERVER, path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
            # Out of reach of the terminal's Ctrl-C, after which audits in flight still finish.
            start_new_session=True,
        ) as process,
    ):

        def base_url() -> str:
            for line in process.stdout or ():
                if line.startswith("http://"):
                    return f"{line.strip()}/v1"
            log.seek(0)
            raise GeodeError(
                f"the model server could not load {path}. Check `model`, or delete the file if it "
                f"is a damaged conversion. The server's last words:\n{log.read()[-1000:]}"
            )

        try:
            yield base_url
        finally:
            process.kill()
