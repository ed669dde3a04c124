"""Keep Python in its arm's checkout, and log what it reads.

Python runs this at start-up in an arm's process, and in each Python that such a process starts. It
runs before the agent's own code and in the agent's environment, so it imports only the standard
library. Each line of the log is a JSON list: what happened, to what, which of the project's files
did it and, for a read, through which lines. Files inside the checkout are named from its top.
"""

import json
import os
import site
import sys
import threading
from _socket import SOCK_STREAM
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from types import FrameType, ModuleType
from typing import Any

# ruff: noqa: PTH118, PTH119, PTH120 - pathlib is slow, and raises audit events of its own
SETTINGS = json.loads(os.environ["GEODE_ARM"])
TREE: str = SETTINGS["tree"]
CHECKOUT: str = SETTINGS["checkout"]
_STANDARD = os.path.dirname(os.__file__)
_SYSTEM = (sys.prefix, sys.base_prefix, "/proc", "/sys", "/dev", "/etc", "/usr")
_TOOLS = ("_pytest", "pluggy", "pytest_", "xdist", "execnet", "coverage", "sitecustomize")
_HOUSEKEEPING = (
    *("importlib._bootstrap", "_frozen_importlib", "importlib.metadata", "linecache"),
    *("urllib.request", "platform", "ctypes.util", "uuid", "tempfile"),
)
_LOOKUPS = ("get", "getenv", "__contains__", "setdefault", "pop", "expandvars")
_SPAWNS = {"subprocess.Popen": 1, "os.system": 0, "os.exec": 1, "os.posix_spawn": 1}


def inside(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder + os.sep)


def is_project_file(path: str, top: str) -> bool:
    """Whether a path is under `top`, and not in an environment that lies there."""
    if not inside(path, top) or "site-packages" in path:
        return False
    return inside(top, sys.prefix) or not inside(path, sys.prefix)


def relocated(place: str) -> str | None:
    """Where the checkout keeps a path of the working tree; None for any other path."""
    path = os.path.realpath(place)
    if inside(path, CHECKOUT) or inside(path, SETTINGS["plugin"]):
        return None
    return CHECKOUT + path[len(TREE) :] if is_project_file(path, TREE) else None


class CheckoutFinder:
    """Takes from the checkout what an editable install would find in the working tree."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name == "pytest_geode":  # the champion's own environment may hold another version
            return PathFinder.find_spec(name, [os.path.dirname(SETTINGS["plugin"])])
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (other.find_spec(name, path, target) for other in later)), None)
        if spec and not spec.has_location and (places := spec.submodule_search_locations):
            if any(map(relocated, places)):
                spec.submodule_search_locations = [relocated(each) or each for each in places]
        elif spec and spec.has_location and spec.origin and (file := relocated(spec.origin)):
            folder = os.path.dirname(file)
            folder = os.path.dirname(folder) if spec.submodule_search_locations else folder
            if not (spec := PathFinder.find_spec(name, [folder])):
                raise ModuleNotFoundError(f"{name} is new: the champion lacks it", name=name)
        return spec


class Watcher:
    """Logs each distinct thing that the agent reads, writes, runs or starts."""

    def __init__(self) -> None:
        self._log = os.open(SETTINGS["log"], os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        self._logged: set[tuple[str, ...]] = set()
        self._hosts: dict[str, set[str]] = {}
        """The names that were looked up, by port."""
        self._busy = threading.local()

    def event(self, name: str, args: tuple[Any, ...]) -> None:
        if name == "open":
            self._opened(args[0], args[2], sys._getframe().f_back)
        elif name == "exec":
            self._file("ran", getattr(args[0], "co_filename", None))
        elif name == "import":
            self._file("ran", args[1])
        elif name in ("os.listdir", "os.scandir"):
            self._file("listed", args[0] or ".")
        elif name == "sqlite3.connect":
            self._file("connected", args[0])
        elif name == "os.rename":
            self._file("wrote", args[1])
        elif name in ("socket.connect", "socket.bind") and args[0].type == SOCK_STREAM:
            with suppress(TypeError):  # a family with other addresses
                self._socket(name, args[1])
        elif name == "socket.getaddrinfo" and args[0] and not _is_own_call(sys._getframe()):
            self._hosts.setdefault(str(args[1]), set()).add(os.fsdecode(args[0]))
        elif name in _SPAWNS:
            words = args[_SPAWNS[name]]
            words = words if isinstance(words, list | tuple) else [words]
            self.note("started", " ".join(map(os.fsdecode, words))[:1000])

    def note(self, kind: str, name: str) -> None:
        if getattr(self._busy, "now", False):
            return
        self._busy.now = True
        try:
            by = _author(kind, sys._getframe(1))
            stack = _stack(sys._getframe(1)) if by and kind in ("read", "connected") else ""
            if by is not None and (line := (kind, name, by, stack)) not in self._logged:
                self._logged.add(line)
                os.write(self._log, json.dumps(line).encode() + b"\n")
        except OSError:
            pass  # a daemon may close every descriptor; that is no reason to break it
        finally:
            self._busy.now = False

    def _opened(self, place: object, flags: int, opener: FrameType | None) -> None:
        self._file("wrote" if flags & (os.O_WRONLY | os.O_RDWR) else "read", place)
        if opener and opener.f_globals.get("__name__") == "dotenv.main":
            self.note("dotenv", os.path.realpath(str(place)))  # it may hold keys, whatever its name

    def _socket(self, event: str, address: Any) -> None:
        """An address says little to a user, so the names that were looked up stand for it.

        A Unix socket's file name stands for its port.
        """
        if not isinstance(address, tuple):
            address = "localhost", os.path.basename(os.fsdecode(address))
        host, port = os.fsdecode(address[0]), str(address[1])
        if event == "socket.bind":
            self.note("bound", port)
        elif not _is_own_call(sys._getframe()):
            names = {name for name in [*self._hosts.get(port, ())] if not _is_local(name)}
            for name in ["localhost"] if _is_local(host) else names or [host]:
                self.note("server", f"{name}:{port}\n{CHECKOUT}")

    def _file(self, kind: str, place: object) -> None:
        if not isinstance(place, str | bytes | os.PathLike):
            return
        path = os.fsdecode(place)
        if "site-packages" in path:
            if kind == "ran" and path.startswith(tuple(SETTINGS["installed"])):
                self.note("installed", path.rpartition("site-packages" + os.sep)[2])
        elif not (path.startswith(("<", ":", _STANDARD)) or "__pycache__" in path):
            self._resolved(kind, os.path.realpath(path))

    def _resolved(self, kind: str, path: str) -> None:
        if inside(path, SETTINGS["scratch"]):
            if inside(path, scaffolds := os.path.join(SETTINGS["scratch"], "scaffolds")):
                self.note("scaffold", path[len(scaffolds) + 1 :])
        elif is_project_file(path, CHECKOUT):
            self.note(kind, path[len(CHECKOUT) + 1 :] or ".")
        elif inside(path, SETTINGS["plugin"]):
            pass
        elif is_project_file(path, TREE):
            self.note("escaped" if kind in ("read", "ran") else kind, path[len(TREE) + 1 :] or ".")
        elif inside(path, "/dev/shm") or not any(inside(path, folder) for folder in _SYSTEM):
            self.note(kind, path)


def _author(kind: str, frame: FrameType | None) -> str | None:
    """The project's file that does this, if any. None if it is pytest's or Python's own work."""
    deciding = kind not in ("ran", "wrote", "installed")
    while frame:
        module, file = str(frame.f_globals.get("__name__")), frame.f_code.co_filename
        if is_project_file(file, CHECKOUT) and not inside(file, SETTINGS["plugin"]):
            return file[len(CHECKOUT) + 1 :]
        if deciding and frame.f_globals is not globals():
            if module.startswith(_HOUSEKEEPING) and not _is_pkgutil(frame):
                return None
            if "site-packages" in file or not file.startswith(("<", _STANDARD)):
                if module.startswith(_TOOLS) and not _starts_target(kind, module):
                    return None
                deciding = False
        frame = frame.f_back
    return ""


def _stack(frame: FrameType | None) -> str:
    """The project's lines that are running, innermost first. In an import, just its module's."""
    lines: list[str] = []
    while frame:
        file = frame.f_code.co_filename
        if is_project_file(file, CHECKOUT) and not inside(file, SETTINGS["plugin"]):
            lines.append(f"{file[len(CHECKOUT) + 1 :]}:{frame.f_lineno}")
            if frame.f_code.co_name == "<module>":
                return lines[-1]
        frame = frame.f_back
    return "\n".join(lines)


def _is_local(host: str) -> bool:
    return host in ("localhost", "::1", "::", "0.0.0.0", "") or host.startswith("127.")


def _is_own_call(frame: FrameType | None) -> bool:
    """Whether pytest-geode is calling a model, rather than the agent."""
    while frame and not str(frame.f_globals.get("__name__")).startswith("pytest_geode._models"):
        frame = frame.f_back
    return frame is not None


def _is_pkgutil(frame: FrameType) -> bool:
    """`pkgutil.get_data` reads a package's files through its loader."""
    return bool(frame.f_back and frame.f_back.f_globals.get("__name__") == "pkgutil")


def _starts_target(kind: str, module: str) -> bool:
    return kind == "started" and module.startswith("pytest_geode._audit.targets")


def _is_own_lookup(frame: FrameType | None) -> bool:
    """Whether the project's code looks a variable up itself, and not through a library."""
    while frame and not is_project_file(frame.f_code.co_filename, CHECKOUT):
        frame = frame.f_back if frame.f_code.co_name in _LOOKUPS else None
    return frame is not None and not inside(frame.f_code.co_filename, SETTINGS["plugin"])


def _watch_variables(watcher: Watcher) -> None:
    # Copying the environment looks up the same string objects that listing it gave. That tells
    # a copy from code that asks for a variable by name.
    listed = threading.local()

    class Environ(os._Environ):  # type: ignore[type-arg]
        def __getitem__(self, key: str) -> Any:
            is_own = vars(listed).get(key) is not key and _is_own_lookup(sys._getframe(1))
            watcher.note("own variable" if is_own else "variable", str(key))
            return super().__getitem__(key)

        def __iter__(self) -> Iterator[str]:
            watcher.note("variables", "")
            names = list(super().__iter__())
            vars(listed).update(zip(names, names, strict=True))
            return iter(names)

    os.environ.__class__ = Environ


def _run_shadowed() -> None:
    """Run the environment's own sitecustomize, which this file hides."""
    sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
    if PathFinder.find_spec(__name__):
        this = sys.modules.pop(__name__)
        import_module(__name__)
        sys.modules[__name__] = this


for _folder in SETTINGS["fallback"]:  # packages that `setup` did not install, such as pytest
    site.addsitedir(_folder)
_run_shadowed()
if CHECKOUT != TREE:
    sys.path[:] = [relocated(entry) or entry for entry in sys.path]
    sys.meta_path.insert(0, CheckoutFinder())
if SETTINGS["log"]:
    _watcher = Watcher()
    _watch_variables(_watcher)
    sys.addaudithook(_watcher.event)
