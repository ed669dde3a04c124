"""Serve a Python callable over JSON lines: `python serve.py package.module:name`.

This starts once per audit, inside the agent's own code, so it imports the standard library only.
"""

import inspect
import json
import os
import pkgutil
import sys
import traceback
from collections.abc import Awaitable, Callable
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, TextIO

if TYPE_CHECKING:
    import asyncio

REQUIRED = ("messages", "scaffold")
OPTIONAL = ("tools", "sampling_seed")


def main(name: str) -> None:
    requests, replies = _take_streams()
    try:
        agent = pkgutil.resolve_name(name)
        names = _parameters(agent)
    except BaseException as error:
        _send(replies, _failure(error))
        return
    _send(replies, {"content": "ready"})
    for line in requests:
        try:
            _send(replies, _answer(agent, names, json.loads(line)))
        except BaseException as error:
            _send(replies, _failure(error))


def _take_streams() -> tuple[TextIO, TextIO]:
    """Keep stdin and stdout for the protocol, so that the agent may print as it likes."""
    streams = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    return streams


def _parameters(agent: Callable[..., Any]) -> list[str]:
    """What to pass. An agent that took no scaffold would make both arms the same."""
    signature = inspect.signature(agent)
    takes_any = any(p.kind is p.VAR_KEYWORD for p in signature.parameters.values())
    names = [*REQUIRED, *(name for name in OPTIONAL if takes_any or name in signature.parameters)]
    try:
        signature.bind(**dict.fromkeys(names))
    except TypeError:
        raise TypeError(
            f"it takes {signature}, but must take (messages, scaffold), and may also take tools "
            "and sampling_seed"
        ) from None
    return names


def _answer(agent: Callable[..., Any], names: list[str], request: dict[str, Any]) -> Any:
    scaffold = request["scaffold"]
    request["scaffold"] = SimpleNamespace(**scaffold | {"path": Path(scaffold["path"])})
    reply = agent(**{name: request[name] for name in names})
    if inspect.isawaitable(reply):
        reply = _runner().run(_awaited(reply))
    if isinstance(reply, str):
        return {"content": reply}
    if not (isinstance(reply, dict) or hasattr(reply, "model_dump")):
        raise TypeError(f"the callable returned {type(reply).__name__}; return a str or a dict")
    return reply


@cache
def _runner() -> "asyncio.Runner":
    """One event loop for all turns, since async clients are bound to the loop that made them."""
    import asyncio

    return asyncio.Runner()


async def _awaited(reply: Awaitable[Any]) -> Any:
    return await reply


def _failure(error: BaseException) -> dict[str, str]:
    traceback.print_exception(error)
    return {"error": f"{type(error).__name__}: {error}"}


def _send(replies: TextIO, reply: Any) -> None:
    print(json.dumps(reply, default=_plain), file=replies, flush=True)


def _plain(value: Any) -> Any:
    return value.model_dump() if hasattr(value, "model_dump") else str(value)


if __name__ == "__main__":
    main(sys.argv[1])
