"""Starting arms' processes on this machine, each in its checkout."""

import json
import os
import re
import shutil
import site
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from importlib import metadata
from pathlib import Path
from typing import IO, Protocol, cast
from urllib.parse import unquote, urlsplit

from pytest_geode._audit.targets.child import process_group
from pytest_geode._project.checkout import Checkout
from pytest_geode._project.config import STATE_FOLDER
from pytest_geode._project.redaction import learning_from, redact
from pytest_geode._project.tree import WorkingTree
from pytest_geode._run.messages import Exited, Start, line
from pytest_geode._run.versions import Code

GRACE = 20.0
"""Seconds for a process to tear its fixtures down, before it is killed."""
# The imports leave no garbage, and searching for some would add a fifth to their time.
_MAIN = "import gc; gc.disable(); from pytest_geode._plugin.arm.main import main; main()"
_STARTUP = Path(__file__).with_name("startup")

Receive = Callable[[bytes], None]


class Process(Protocol):
    def send(self, data: bytes) -> None: ...

    def stop(self, grace: float) -> None:
        """Ask it to end, and kill it after `grace` seconds. Returns at once."""


class Machine(Protocol):
    """`workers` is how many processes it may run for each checkout."""

    workers: int

    def start(self, code: Code, start: Start, receive: Receive) -> Process:
        """`receive` gets the process's messages, on another thread. The last is `Exited`."""

    def release(self, code_id: str) -> None:
        """Let another arm have a checkout whose processes have all ended."""

    def close(self) -> None: ...


class LocalMachine:
    """`variables` is the environment as it was before any of the project's code ran."""

    def __init__(
        self, tree: WorkingTree, variables: Mapping[str, str], setup: Sequence[str], workers: int
    ) -> None:
        self.workers = workers
        self._tree, self._setup = tree, setup
        self._variables = {
            name: value
            for name, value in variables.items()
            if not name.startswith(("PYTEST_XDIST_", "PYTEST_CURRENT_TEST"))
        }
        self._scratch = tempfile.TemporaryDirectory(prefix="geode-", ignore_cleanup_errors=True)
        self._checkouts: dict[str, tuple[Checkout, ExitStack]] = {}
        self._installed = _installed_from(tree.top)

    def start(self, code: Code, start: Start, receive: Receive) -> Process:
        checkout = self._checkout(code)
        top = checkout.top if checkout else self._tree.top
        scratch = Path(tempfile.mkdtemp(dir=self._scratch.name)).resolve()
        paths = start.model_dump(include={"root": True, "suite": _PATH_FIELDS})
        moved = json.loads(relocate(json.dumps(paths), _escaped(start.tree), _escaped(str(top))))
        suite, log = start.suite.model_copy(update=moved["suite"]), str(scratch / "seen")
        if suite.inifile and start.suite.inifile and not Path(suite.inifile).exists():
            shutil.copy(start.suite.inifile, suite.inifile)  # else each arm has its own settings
        update = {
            "logs": str(self._tree.root / STATE_FOLDER / "logs"),
            "suite": suite,
            "root": moved["root"],
            "checkout": str(top),
            "scratch": str(scratch),
            "log": log,
            "ignored": tuple(self._tree.git_ignored) if code.commit else (),
            "changed": tuple(code.overlay or ()) if code.commit else (),
        }
        variables = self._environment(top, checkout, scratch, log) | code.variables
        variables |= {
            n: str(v)
            for n, k in _XDIST_VARIABLES.items()
            if (v := (start.workerinput or {}).get(k))
        }
        python = Path(variables["PIP_PYTHON"]) if checkout and checkout.environment else None
        Path(suite.cwd).mkdir(parents=True, exist_ok=True)
        command = [str(python or sys.executable), "-P", "-c", _MAIN]
        process = _ArmProcess(command, suite.cwd, variables, Path(log), top)
        first = start.model_copy(update=update).model_dump_json(warnings=False).encode() + b"\n"
        threading.Thread(target=process.relay, args=(first, receive), daemon=True).start()
        return process

    def release(self, code_id: str) -> None:
        if code_id in self._checkouts:
            self._checkouts.pop(code_id)[1].close()

    def close(self) -> None:
        for code_id in list(self._checkouts):
            self.release(code_id)
        self._scratch.cleanup()

    def _checkout(self, code: Code) -> Checkout | None:
        if code.overlay is None:
            return None
        if code.id not in self._checkouts:
            with ExitStack() as stack:
                checkout = stack.enter_context(
                    Checkout.reserve(self._tree, code.overlay, code.commit)
                )
                variables = self._environment(checkout.top, checkout, checkout.top, log="")
                checkout.build(self._setup, variables)
                self._checkouts[code.id] = checkout, stack.pop_all()
        return self._checkouts[code.id][0]

    def _environment(
        self, top: Path, checkout: Checkout | None, scratch: Path, log: str
    ) -> dict[str, str]:
        tree = str(self._tree.top)
        variables = {name: relocate(v, tree, str(top)) for name, v in self._variables.items()}
        settings = {
            "tree": tree,
            "checkout": str(top),
            "plugin": str(Path(__file__).resolve().parents[1]),
            "scratch": str(scratch),
            "log": log,
            "installed": self._installed,
            "fallback": site.getsitepackages() if checkout and self._setup else [],
        }
        paths = filter(None, (str(_STARTUP), variables.get("PYTHONPATH")))
        variables |= {"GEODE_ARM": json.dumps(settings), "PYTHONPATH": os.pathsep.join(paths)}
        return variables | (checkout.variables(variables) if checkout else {})


_XDIST_VARIABLES = {
    "PYTEST_XDIST_WORKER": "workerid",
    "PYTEST_XDIST_WORKER_COUNT": "workercount",
    "PYTEST_XDIST_TESTRUNUID": "testrunuid",
}
_PATH_FIELDS = {"args", "cwd", "rootdir", "inifile", "import_paths", "files", "pools"}


def relocate(text: str, tree: str, checkout: str) -> str:
    """`text` with each path into the working tree leading into the checkout instead."""
    return re.sub(rf"(?<![\w.-]){re.escape(tree)}(?![\w.-])", lambda _: checkout, text)


def _escaped(path: str) -> str:
    return json.dumps(path)[1:-1]


def _installed_from(top: Path) -> list[str]:
    """Where packages that were built from this tree lie, unless they were installed as editable."""
    found = set()
    for folder in site.getsitepackages():
        for origin in Path(folder).glob("*.dist-info/direct_url.json"):
            facts = json.loads(origin.read_bytes())
            source = Path(unquote(urlsplit(facts["url"]).path)).resolve()
            if source.is_relative_to(top) and not facts.get("dir_info", {}).get("editable"):
                files = metadata.Distribution.at(origin.parent).files or ()
                names = {file.parts[0] for file in files if file.suffix == ".py"} - {"pytest_geode"}
                found |= {str(Path(folder, n)) + os.sep * (not n.endswith(".py")) for n in names}
    return sorted(found)


class _ArmProcess:
    """It leads a group that Ctrl-C does not reach, and that ends with it or with this process."""

    def __init__(
        self, command: list[str], folder: str, variables: Mapping[str, str], log: Path, top: Path
    ) -> None:
        self._stack = ExitStack()
        self._stack.enter_context(learning_from(log, top))
        self._output = self._stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        self._process = subprocess.Popen(
            command,
            cwd=folder,
            env=variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._output,
            process_group=self._stack.enter_context(process_group()),
        )
        self._input = cast(IO[bytes], self._process.stdin)
        self._sending = threading.Lock()
        self._timer: threading.Timer | None = None

    def send(self, data: bytes) -> None:
        with self._sending, suppress(OSError, ValueError):  # its end is about to be reported
            self._input.write(data)
            self._input.flush()

    def stop(self, grace: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = threading.Timer(grace, self._process.kill)
        self._timer.daemon = True
        self._timer.start()
        with self._sending, suppress(OSError):
            self._input.close()

    def relay(self, first: bytes, receive: Receive) -> None:
        self.send(first)
        reader = threading.Thread(target=self._read, args=[receive], daemon=True)
        reader.start()
        status = self._process.wait()
        self._output.seek(max(self._output.seek(0, os.SEEK_END) - 8000, 0))
        output = redact(self._output.read().decode(errors="replace"))[-4000:]
        self._stack.close()  # a forked child may still hold the pipe open
        reader.join(GRACE)
        self.stop(0)
        receive(line(Exited(status=status, output=output)))

    def _read(self, receive: Receive) -> None:
        with cast(IO[bytes], self._process.stdout) as lines:
            for each in lines:
                if each.startswith(b'{"type"') and each.endswith(b"\n"):
                    receive(each)
