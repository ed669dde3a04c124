"""Whose server it is that an arm has connected to."""

import json
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path

from pytest_geode._run.inputs import Seen

OTHER_ARMS, PROJECTS, UNKNOWN = "other arm's server", "project's server", "unknown server"
"""Started by another arm; already running from the working tree; already running elsewhere."""


def with_owner(seen: Seen, top: Path) -> Seen:
    """A "server" line with its kind replaced by one of those, if it is. `top` is the tree's."""
    address, _, checkout = seen.name.partition(" ")
    host, _, port = address.rpartition(":")
    with suppress(ValueError):  # a name, which the C library was left to look up
        if (ip := ip_address(host)).is_global:
            return seen
        host = "localhost" if ip.is_loopback else host
    kind = _owner(int(port), checkout, top) if host == "localhost" else UNKNOWN
    return Seen(kind, address) if kind else seen


def _owner(port: int, checkout: str, top: Path) -> str | None:
    import psutil

    this = psutil.Process()
    try:
        sockets = psutil.net_connections("tcp")
        for pid in {s.pid for s in sockets if s.status == "LISTEN" and s.laddr[1:] == (port,)}:
            if not pid:  # another user's, as Docker's are
                return UNKNOWN
            if (process := psutil.Process(pid)) in (this, *this.parents()):
                continue
            if arm := process.environ().get("GEODE_ARM"):
                return OTHER_ARMS if json.loads(arm)["checkout"] != checkout else None
            if Path(process.cwd()).is_relative_to(top):
                return PROJECTS
            return None if this in process.parents() else UNKNOWN
    except psutil.AccessDenied:
        return UNKNOWN
    except psutil.NoSuchProcess:
        pass
    return None
