"""Starting arms and xdist's workers by forking a process that has done the imports.

That saves most of a second each. All else is as in a real run: the child gets its own folder,
variables, streams and process group, and runs the same start-up file and command. Tests marked
`spawns`, and all with GEODE_TESTS_SPAWN=1, start real interpreters.
"""

import gc
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import traceback
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from select import select
from tempfile import TemporaryDirectory
from types import SimpleNamespace

from tests.shortcuts import remember_plugins

_IMPORTED = (
    *("pytest_geode._plugin.arm.main", "pytest_geode._audit.engine", "pytest_geode._audit.checks"),
    *("pytest_geode._models.anthropic", "pytest_geode._models.local.steps", "h11", "httpcore2"),
    *("xdist.newhooks", "xdist.remote", "xdist.workermanage", "pdb"),
    *("encodings.idna", "encodings.utf_8_sig", "encodings.unicode_escape"),
)


class ForkServer:
    def __init__(self):
        self._socket, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        command = [sys.executable, "-m", __name__, str(theirs.fileno())]
        root = Path(__file__).parents[1]
        self._server = subprocess.Popen(command, cwd=root, pass_fds=[theirs.fileno()])
        theirs.close()

    def close(self):
        self._socket.close()
        self._server.wait()

    @property
    def subprocess(self):
        """What stands in for the `subprocess` module."""
        return SimpleNamespace(Popen=self._start, PIPE=subprocess.PIPE)

    def _start(self, command, **options):
        if command[0] != sys.executable or command[-2] != "-c":
            return subprocess.Popen(command, **options)
        (its_input, stdin), (stdout, its_output), (status, its_status) = (os.pipe() for _ in "123")
        folder, variables = options.get("cwd", str(Path.cwd())), options.get("env", os.environ)
        request = [command, folder, dict(variables), options.get("process_group", os.getpgrp())]
        stderr = options["stderr"].fileno() if "stderr" in options else 2
        theirs = [its_input, its_output, stderr, its_status]
        socket.send_fds(self._socket, [json.dumps(request).encode()], theirs)
        _close([its_input, its_output, its_status])
        return _Forked(os.fdopen(stdin, "wb"), os.fdopen(stdout, "rb"), os.fdopen(status))


class _Forked:
    def __init__(self, stdin, stdout, status):
        self.stdin, self.stdout, self._status = stdin, stdout, status
        self._pid, self._code, self._waiting = int(status.readline()), None, threading.Lock()

    def wait(self):
        with self._waiting, self._status:
            if self._code is None:
                self._code = int(self._status.readline())
        return self._code

    def kill(self):
        if self._code is None:
            with suppress(ProcessLookupError):
                os.kill(self._pid, signal.SIGKILL)


def _serve(connection):
    _warm_up()
    statuses = {}  # where each child's exit status is to be written

    def report_exits():
        for pid in list(statuses):
            if (ended := os.waitpid(pid, os.WNOHANG))[0]:
                with suppress(OSError), os.fdopen(statuses.pop(pid), "w") as status:
                    print(os.waitstatus_to_exitcode(ended[1]), file=status)

    # Signals only wake the loop, so that nothing runs in the middle of a fork.
    woken, waker = socket.socketpair()
    waker.setblocking(False)
    signal.set_wakeup_fd(waker.fileno())
    signal.signal(signal.SIGCHLD, lambda *_: None)
    while True:
        if woken in select([connection, woken], [], [])[0]:
            woken.recv(1024)
            report_exits()
            continue
        request, descriptors, *_ = socket.recv_fds(connection, 1_000_000, 4)
        if not request:
            return
        *streams, status = descriptors
        if not (pid := os.fork()):
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            for number, descriptor in enumerate(streams):
                os.dup2(descriptor, number)
            _close([*descriptors, *statuses.values()])
            _close(each.detach() for each in (connection, woken, waker))
            _become(*json.loads(request))
        _close(streams)
        os.write(status, b"%d\n" % pid)
        statuses[pid] = status


def _close(descriptors):
    for descriptor in descriptors:
        os.close(descriptor)


def _warm_up():
    """Import what the children need, and run pytest once, so that it fills its caches."""
    import pytest

    from pytest_geode._models.budget import cost
    from pytest_geode._project import values
    from pytest_geode._project.config import ModelSettings
    from pytest_geode._project.records import Record, Usage
    from pytest_geode._run.messages import TO_ARM

    gc.disable()
    remember_plugins()
    for name in _IMPORTED:
        import_module(name)
    models = [Record]
    while models:
        models += (model := models.pop()).__subclasses__()
        model.model_rebuild(raise_errors=False)
    TO_ARM.rebuild()
    cost(ModelSettings(api="openai-chat", model="unlisted"), Usage())  # reads the whole price list
    values.read("date", values.normal("on 3 May"))
    with TemporaryDirectory() as folder, open(os.devnull, "w") as nowhere:  # noqa: PTH123
        Path(folder, "test_warming.py").write_text("def test_it(): assert True")
        sys.stdout = nowhere
        quiet = "-Wignore::pytest.PytestAssertRewriteWarning"
        pytest.main([folder, "-s", quiet, "--disable-plugin-autoload", "-pgeode", "-pxdist"])
        sys.stdout = sys.__stdout__
    del sys.path[:2]  # that folder and this repository
    for name in [name for name in sys.modules if name.startswith("test")]:
        del sys.modules[name]
    gc.freeze()
    gc.set_threshold(20_000)
    gc.enable()


def _become(command, folder, variables, group):
    code = 1
    try:
        os.setpgid(0, group)
        os.chdir(folder)
        os.environ.clear()
        os.environ.update(variables)
        paths = filter(None, variables.get("PYTHONPATH", "").split(os.pathsep))
        sys.path[:0] = [*[""] * ("-P" not in command), *paths]
        sys.path_importer_cache.clear()
        if "GEODE_ARM" in variables:
            sys.modules.pop("sitecustomize", None)
            import_module("sitecustomize")
        exec(command[-1], {"__name__": "__main__"})
        code = 0
    except SystemExit as exit:
        code = exit.code
    except BaseException:
        traceback.print_exc()
    finally:
        with suppress(OSError, ValueError):
            sys.stdout.flush()
        os._exit(code)


if __name__ == "__main__":
    _serve(socket.socket(fileno=int(sys.argv[1])))
