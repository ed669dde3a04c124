"""A strict stand-in for model providers, on loopback. It proves the protocol, not any judgement.

    standin.respond = lambda seen: "hello"              # text
    standin.respond = lambda seen: {"score": 3}         # JSON
    standin.script(Fail(429), call("lookup", id=7), Say("half", stop="length"), Cut(), Hang())

`standin.settings(...)` and `standin.toml(...)` point a model at it, and `standin.requests` holds
what it was sent. Tell roles apart by `seen.model`.
"""

from tests.standin.neutral import Cut, Endless, Fail, Hang, Raw, Say, Seen, Tokens, call
from tests.standin.server import APIS, StandIn

__all__ = [
    "APIS",
    "Cut",
    "Endless",
    "Fail",
    "Hang",
    "Raw",
    "Say",
    "Seen",
    "StandIn",
    "Tokens",
    "call",
]
