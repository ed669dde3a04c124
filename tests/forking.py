"""Starting arms' processes by forking one that has done the imports, which saves most of a second.

All else is as in a real run: the child gets its own folder, variables, streams and process group,
and runs the same start-up file. Tests marked `spawns`, and all with GEODE_TESTS_SPAWN=1, start
real interpreters.
"""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
import traceback
from contextlib import suppress
from types import SimpleNamespace


class ForkServer:
    def __init__(self):
        self._socket, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        command = [sys.executable, "-P", __file__, str(theirs.fileno())]
        self._server = subprocess.Popen(command, pass_fds=[theirs.fileno()])
        theirs.close()

    def close(self):
        self._socket.close()
        self._server.wait()

    @property
    def subprocess(self):
        """What stands in for the `subprocess` module."""
        return SimpleNamespace(Popen=self._start, PIPE=subprocess.PIPE)

    def _start(self, command, **options):
        if command[0] != sys.executable:
            return subprocess.Popen(command, **options)
        (its_input, stdin), (stdout, its_output), (status, its_status) = (os.pipe() for _ in "123")
        request = json.dumps([options["cwd"], options["env"], options["process_group"]])
        theirs = [its_input, its_output, its_status]
        socket.send_fds(self._socket, [request.encode()], [*theirs, options["stderr"].fileno()])
        for descriptor in theirs:
            os.close(descriptor)
        return _Forked(os.fdopen(stdin, "wb"), os.fdopen(stdout, "rb"), os.fdopen(status))


class _Forked:
    def __init__(self, stdin, stdout, status):
        self.stdin, self.stdout, self._status = stdin, stdout, status
        self._pid, self._ended = int(status.readline()), threading.Event()

    def wait(self):
        with self._status:
            code = int(self._status.readline())
        self._ended.set()
        return code

    def kill(self):
        if not self._ended.is_set():
            with suppress(ProcessLookupError):
                os.kill(self._pid, signal.SIGKILL)


def _serve(connection):
    main = _warm_up()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while (message := socket.recv_fds(connection, 1_000_000, 4))[0]:
        stdin, stdout, status, stderr = descriptors = message[1]
        if not os.fork():
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            connection.close()
            if not (pid := os.fork()):
                for number, descriptor in enumerate((stdin, stdout, stderr)):
                    os.dup2(descriptor, number)
                _close(descriptors)
                _become_arm(main, *json.loads(message[0]))
            _close((stdin, stdout, stderr))
            os.write(status, b"%d\n" % pid)
            os.write(status, b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
            os._exit(0)
        _close(descriptors)


def _close(descriptors):
    for descriptor in descriptors:
        os.close(descriptor)


def _warm_up():
    import gc
    from importlib import import_module

    from _pytest.config import default_plugins

    from pytest_geode._plugin.arm.main import main
    from pytest_geode._project.records import Record

    for name in default_plugins:
        import_module(f"_pytest.{name}")
    for name in ("xdist.plugin", "pdb", "pytest_geode._audit.engine", "pytest_geode._audit.checks"):
        import_module(name)
    for name in ("pytest_geode._models.anthropic", "pytest_geode._models.local.steps", "h11"):
        import_module(name)
    models = [Record]
    while models:
        models += (model := models.pop()).__subclasses__()
        model.model_rebuild(raise_errors=False)
    gc.freeze()
    gc.set_threshold(20_000)
    return main


def _become_arm(main, folder, variables, group):
    code = 1
    try:
        os.setpgid(0, group)
        os.chdir(folder)
        os.environ.clear()
        os.environ.update(variables)
        sys.path[:0] = variables["PYTHONPATH"].split(os.pathsep)
        sys.path_importer_cache.clear()
        sys.modules.pop("sitecustomize", None)
        __import__("sitecustomize")
        code = main()
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        os._exit(code)


if __name__ == "__main__":
    _serve(socket.socket(fileno=int(sys.argv[1])))
