"""Whether a server that an arm calls may be running the project's code for both arms.

Any may, unless something shows otherwise: the arm started it, it is a model provider's, or it is a
Python program with no tie to the project. A container or a tunnel shows nothing.
"""

import json
import os
import re
import sys
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

from pytest_geode._project.files import MEGABYTE
from pytest_geode._project.tree import WorkingTree
from pytest_geode._run.definitions import Module
from pytest_geode._run.inputs import Seen
from pytest_geode._run.versions import Versions

if TYPE_CHECKING:
    from psutil import Process

OTHER_ARMS, OUTSIDE = "other arm's server", "outside server"
"""Started by another arm; not known to be started by any."""
_HOST_ANY_CODE = ("modal",)


class Servers:
    def __init__(self, tree: WorkingTree, versions: Versions) -> None:
        self._tree, self._versions = tree, versions
        self.of = cache(self._of)

    def _of(self, seen: Seen) -> list[Seen]:
        """The servers that a line of an arm's log shows, if they are not the arm's own."""
        if seen.kind == "started" and "python" not in seen.name:
            return self._running_from_project  # a brief call of its would not be seen
        if seen.kind != "server":
            return []
        address, _, checkout = seen.name.partition("\n")
        host, _, port = address.rpartition(":")
        if host not in ("localhost", "127.0.0.1", "::1"):
            return [] if _is_providers(host) else [Seen(OUTSIDE, address)]
        address, listeners = f"localhost:{port}", _listeners()
        if listeners is None:
            return [Seen(OUTSIDE, address)]
        kinds = (self._kind(process, checkout) for at, process in listeners if at == port)
        return [Seen(kind, address) for kind in kinds if kind]

    @cached_property
    def _running_from_project(self) -> list[Seen]:
        import psutil

        found = []
        for port, process in _listeners() or ():
            with suppress(psutil.Error, OSError):
                if (
                    port.isdigit()
                    and process
                    and not _checkout_of(process)
                    and self._is_tied(process)
                ):
                    found.append(Seen(OUTSIDE, f"localhost:{port}"))
        return found

    def _kind(self, process: "Process | None", checkout: str) -> str | None:
        import psutil

        with suppress(psutil.Error, OSError):
            if process and (its := _checkout_of(process)):
                return OTHER_ARMS if its != checkout else None
            if (
                process
                and "python" in Path(process.exe()).name.lower()
                and not self._is_tied(process)
            ):
                return None
        return OUTSIDE

    def _is_tied(self, process: "Process") -> bool:
        """Whether it runs from the working tree, or names or imports a module of the project."""
        folder, arguments = Path(process.cwd()), process.cmdline()[1:]
        places = ".", *arguments, *process.environ().get("PYTHONPATH", "").split(os.pathsep)
        if any((folder / place).is_relative_to(self._tree.top) for place in places):
            return True
        names = set()
        for word in arguments:
            source = os.fsencode(word)  # as with -c
            if is_file := os.path.isfile(folder / word):  # noqa: PTH113 - it takes any text
                with (folder / word).open("rb") as file:
                    source = file.read(MEGABYTE)
            if word.endswith(".py") or not is_file:
                names.add(re.split(r"[.:]", Path(word).name)[0])
            names.update(path[0] for path in Module("", source).imports.values() if path)
        return not self._modules.isdisjoint(names - sys.stdlib_module_names)

    @cached_property
    def _modules(self) -> set[str]:
        files = (name for name in self._tree.tracked if name.endswith(".py"))
        paths = (PurePosixPath(name) for name in files if not self._versions.is_shared(name))
        return {word for path in paths for word in (path.stem, path.parent.name) if word}


def _listeners() -> list[tuple[str, "Process | None"]] | None:
    """Each port with its process, unless that is another user's. None if they may not be listed.

    This process and those that started it are left out.
    """
    import psutil

    this, found = psutil.Process(), []
    ours = {each.pid for each in (this, *this.parents())}
    try:
        sockets = psutil.net_connections("all")
    except psutil.AccessDenied:
        return None
    for each in (each for each in sockets if each.laddr and each.pid not in ours):
        is_unix = isinstance(each.laddr, str)
        with suppress(psutil.NoSuchProcess):
            if is_unix or each.status == "LISTEN":
                port = Path(str(each.laddr)).name if is_unix else str(*each.laddr[1:])
                found.append((port, psutil.Process(each.pid) if each.pid else None))
    return found


def _checkout_of(process: "Process") -> str:
    """That of the arm that started it, if any did."""
    return str(json.loads(process.environ().get("GEODE_ARM", "{}")).get("checkout", ""))


def _is_providers(host: str) -> bool:
    from genai_prices.data import providers

    patterns = (each.api_pattern for each in providers if each.id not in _HOST_ANY_CODE)
    return any(re.fullmatch(f"(?:{pattern})/?", f"https://{host}/") for pattern in patterns)
