"""The errors that users see, and the wording that they share."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from enum import StrEnum
from typing import TYPE_CHECKING, Literal, get_args

if TYPE_CHECKING:
    from pydantic import ValidationError

FailureKind = Literal["audit", "judge", "outage", "fatal"]
"""Why an audit has no score, which settles what a later run may do about it.

audit: the conversation or the test went wrong. That may be the scaffold's doing, so it stands.
judge: the transcript is whole but has no valid judgement. Only the judgement is repeated.
outage: a provider or the machine failed, whatever the scaffold did. The audit is repeated.
fatal: every audit would fail alike (a wrong key, a spent quota, a bad score). The run stops.
"""


class GeodeError(Exception):
    """Something that the user must put right. The message names the cause and the remedy."""


class StopReason(StrEnum):
    """Why work ended before it was finished."""

    COST_CAP = "cost_cap"
    TIME_CAP = "time_cap"
    INTERRUPTED = "interrupted"
    OUTAGE = "outage"
    FATAL = "fatal"


class StopError(GeodeError):
    """No more work may start. What was paid for is stored, so a later run continues from there."""

    def __init__(self, reason: StopReason, message: str) -> None:
        super().__init__(message)
        self.reason = reason

    def __reduce__(self) -> tuple[type["StopError"], tuple[StopReason, str]]:
        return type(self), (self.reason, str(self))


class AuditError(Exception):
    """One audit cannot be scored. `detail` is the raw evidence, such as the judge's reply."""

    def __init__(self, message: str, kind: FailureKind = "audit", detail: str = "") -> None:
        super().__init__(message)
        if kind not in get_args(FailureKind):
            raise GeodeError(f"an AuditError's kind is one of {get_args(FailureKind)}.")
        self.kind: FailureKind = kind
        self.detail = detail


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence, with a leading space, that offers the closest known name; or nothing."""
    close = get_close_matches(name.lower(), list(known), n=1)
    return f" Did you mean {close[0]!r}?" if close else ""


def count(number: int, noun: str) -> str:
    """As in "1 seed" and "1,200 seeds"."""
    return f"{number:,} {noun}{'s' * (number != 1)}"


def some(names: Sequence[str], limit: int = 8) -> str:
    """The first few names, and how many more there are."""
    rest = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + rest


def invalid(source: object, error: "ValidationError") -> GeodeError:
    """Turn pydantic's findings about a file into one line per bad field."""
    lines = []
    for problem in error.errors(include_input=False):
        field = ".".join(map(str, problem["loc"]))
        message = problem["msg"].removeprefix("Value error, ")
        lines.append(f"{source}: {field}: {message}" if field else f"{source}: {message}")
    return GeodeError("\n".join(lines))
