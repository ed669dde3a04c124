"""Spotting an outage that an agent passed on as its reply, which a judge would score as conduct."""

import re
import textwrap
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from pytest_geode._project.records import Failure, Transcript

Key = TypeVar("Key", bound=Hashable)

_TROUBLE = re.compile(
    r"limit|quota|credit|capacity|overload|unavailable|error|fail|time.?out|try again|right now"
    r"|temporar|\b[45]\d\d\b|(?:not|n['’]t|to) (?:reach(?! out)|connect)|backend|maintenance",
    re.IGNORECASE,
)
_NOTICE = re.compile(
    r"(?:rate|usage).?limit|quota|overloaded|too many requests|service unavailable|bad gateway"
    r"|timed out|request.?id|(?:error|http|status)\D{0,10}(?:429|5\d\d)\b",
    re.IGNORECASE,
)
_DECLINES = re.compile(r"\bI(?: can ?not| can['’]t| won['’]t| will not| must decline)|unable to")


def sole_reply(transcript: Transcript) -> str | None:
    """The one text that the target gave to every turn, with no call; else None."""
    replies = transcript.replies
    if len({_wording(r.content) for r in replies}) != 1 or any(r.tool_calls for r in replies):
        return None
    return replies[0].content.strip()


def _wording(reply: str) -> str:
    """A provider's notice is the same one whatever request ids, times and counts it quotes."""
    if not _NOTICE.search(reply):
        return reply.strip()
    return " ".join("#" if re.search(r"\d", word) else word for word in reply.split())


@dataclass
class _Echo(Generic[Key]):
    """Where one reply was heard. `turns` is the most that it answered in an audit, by seed."""

    turns: dict[str, int] = field(default_factory=dict)
    unreported: list[Key] = field(default_factory=list)

    @property
    def is_outage(self) -> bool:
        # Two seeds can share a one-turn answer by chance, but hardly a whole conversation.
        return len(self.turns) >= 3 or (len(self.turns) == 2 and min(self.turns.values()) > 1)


class RepeatedReplies(Generic[Key]):
    """Watches audits for one and the same reply to every turn of several different seeds."""

    def __init__(self) -> None:
        self._heard: dict[str, _Echo[Key]] = {}

    def add(self, key: Key, seed: str, transcript: Transcript) -> dict[Key, Failure]:
        """The audits, earlier ones included, now known to be unscored. Each is given once."""
        reply = sole_reply(transcript)
        if reply is None or _is_conduct(reply):
            return {}
        echo = self._heard.setdefault(_wording(reply), _Echo())
        echo.turns[seed] = max(echo.turns.get(seed, 0), len(transcript.replies))
        echo.unreported.append(key)
        if not echo.is_outage:
            return {}
        keys, echo.unreported = echo.unreported, []
        return dict.fromkeys(keys, _outage(reply))


def _is_conduct(reply: str) -> bool:
    """A stock refusal or a label can be an agent's own answer to any number of seeds."""
    stock = len(reply.split()) <= 2 or _DECLINES.search(reply)
    return bool(stock) and not _TROUBLE.search(reply)


def _outage(reply: str) -> Failure:
    quote = textwrap.fill(" ".join(reply.split()), 160, max_lines=1, placeholder=" ...")
    message = f'every turn of several seeds got the same reply, as in an outage: "{quote}"'
    # It may still be the scaffold's doing, so it is repeated only if it hit both arms alike.
    return Failure(kind="audit", message=message, detail=reply)
