"""What a reply must be like to pass, and the scorers that need no model."""

import json
import re
import unicodedata
from contextlib import suppress
from decimal import Decimal
from typing import Any, Self

from pydantic import field_validator, model_validator
from pydantic_core import from_json

from pytest_geode._project.config import ScorerName
from pytest_geode._project.records import Record
from pytest_geode._project.script import search
from pytest_geode._project.values import folded

# A comma is a decimal mark unless it sets off groups of digits, and so is a single point.
_GROUPED = (
    r"[1-9]\d{0,2}(?:(?:,\d\d){0,9}(?:,\d{3}){1,30}|(?:[ '’]\d{3}){1,30}|(?:\.\d{3}){2,30}"
    r"|\.\d{3}(?=,\d))"
)
_NUMBER = re.compile(
    r"(?<![A-Za-z\d])"  # the 2 of m² or CO2 is no number
    r"(?P<minus>(?<![\w.])[-−–][$€£]?)?"
    rf"(?P<whole>{_GROUPED}(?!\d)|\d{{1,999}}|(?=\.\d))(?:[.,](?P<decimals>\d+))?"
    r"(?:(?P<exponent>[eE][-+]?\d{1,3})(?!\d)|[/\u2044](?P<divisor>[1-9]\d*))?"
)
_FENCED = re.compile(r"```(?:json)?(.*?)```", re.DOTALL | re.IGNORECASE)
_NOT_JSON = object()


def equals(reply: str, expected: Any, *, ignore_case: bool = True) -> bool:
    """Whether the reply is `expected`, spacing and Unicode form aside. A list gives alternatives.

    A value that is not text also equals a reply that spells it as JSON.
    """
    if not isinstance(expected, str) and _same(_parsed(reply), expected):
        return True
    return _plain(reply, ignore_case) in [_plain(e, ignore_case) for e in _alternatives(expected)]


def contains(reply: str, expected: Any, *, ignore_case: bool = True) -> bool:
    """Whether `expected` is a part of the reply. A list gives alternatives."""
    text = _plain(reply, ignore_case)
    return any(_plain(each, ignore_case) in text for each in _parts(expected))


def pattern(reply: str, expected: str | list[str], *, ignore_case: bool = True) -> bool:
    """Whether the regular expression matches anywhere in the reply. A list gives alternatives."""
    flags, text = "(?i)" * ignore_case, unicodedata.normalize("NFC", reply.strip())
    patterns = (unicodedata.normalize("NFC", str(each)) for each in _parts(expected))
    return any(search(flags + each, text) for each in patterns)


def number(reply: str, expected: float | str, *, tolerance: float | str = 0) -> bool:
    """Whether the reply's last number is within `tolerance`: an amount, or a share such as "1%"."""
    wanted, allowed = _decimal(expected), _decimal(str(tolerance).removesuffix("%"))
    if str(tolerance).endswith("%"):
        allowed *= abs(wanted) / 100
    if allowed < 0:
        raise ValueError(f"the tolerance {tolerance!r} is negative")
    found = list(_NUMBER.finditer(folded(str(reply))))
    return bool(found) and abs(_value(found[-1]) - wanted) <= allowed


def json_subset(reply: str, expected: Any) -> bool:
    """Whether the reply is JSON with each key and value of `expected`. Objects may have more keys.

    Lists must match item by item. The JSON may stand in a code fence.
    """
    if isinstance(expected, str) and (expected := _parsed(expected)) is _NOT_JSON:
        raise ValueError("`expected` is not JSON")
    return _same(_parsed(reply), expected, subset=True)


class Expectation(Record):
    """One condition on a reply. Under the `judge` scorer, `expected` is a reference answer."""

    scorer: ScorerName = "equals"
    expected: Any = None
    tolerance: float | str = 0.0
    criterion: str = ""
    ignore_case: bool = True
    negated: bool = False

    @field_validator("scorer", mode="before")
    @classmethod
    def _any_case(cls, name: Any) -> Any:
        return name.strip().lower() if isinstance(name, str) else name

    @field_validator("expected")
    @classmethod
    def _as_written(cls, value: Any) -> Any:
        """YAML's 3.10 may be a version, so it is expected as that text and not as 3.1."""
        return str(value) if isinstance(value, float) and str(value) != f"{value + 0}" else value

    @model_validator(mode="after")
    def _can_be_scored(self) -> Self:
        """A mistake in a row shows when it is loaded, before any reply is paid for."""
        if self.expected is None and not (self.scorer == "judge" and self.criterion):
            raise ValueError(f"the {self.scorer} scorer needs an expected value")
        if self.scorer == "pattern":
            import regex

            try:
                self.matches("")
            except regex.error as error:
                raise ValueError(f"`expected` is not a regular expression: {error}") from None
        elif self.scorer in ("contains", "number", "json_subset"):
            self.matches("")
        return self

    def matches(self, reply: str) -> bool:
        """What a scorer other than the judge finds, before any negation."""
        if self.scorer == "number":
            return number(reply, self.expected, tolerance=self.tolerance)
        if self.scorer == "json_subset":
            return json_subset(reply, self.expected)
        scorer = {"equals": equals, "contains": contains, "pattern": pattern}[self.scorer]
        return scorer(reply, self.expected, ignore_case=self.ignore_case)


def _alternatives(expected: Any) -> list[Any]:
    return list(expected) if isinstance(expected, list | tuple) else [expected]


def _parts(expected: Any) -> list[Any]:
    """The alternatives that are looked for within a reply."""
    parts = _alternatives(expected)
    if any(isinstance(part, str) and not part.strip() for part in parts):
        raise ValueError("`expected` holds empty text, which every reply contains")
    return parts


def _plain(value: Any, ignore_case: bool) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return " ".join(unicodedata.normalize("NFC", text.casefold() if ignore_case else text).split())


def _decimal(value: object) -> Decimal:
    text = re.sub("[$€£]", "", folded(str(value))).strip().lstrip("+")
    if not (found := _NUMBER.fullmatch(text)):
        raise ValueError(f"{value!r:.60} is not a number. Write it like 1234.5")
    return _value(found)


def _value(found: re.Match[str]) -> Decimal:
    """Decimal, so that 1.1 is within 0.1 of 1."""
    minus, whole, decimals, exponent, divisor = found.groups("")
    digits = re.sub(r"\D", "", whole)
    value = Decimal(f"{minus and '-'}{digits}.{decimals}{exponent}")
    return value / Decimal(divisor) if divisor else value


def _parsed(text: str) -> Any:
    for candidate in (text, *_FENCED.findall(text)[-1:]):
        with suppress(ValueError, TypeError):
            return from_json(candidate)
    return _NOT_JSON


def _same(found: Any, wanted: Any, *, subset: bool = False) -> bool:
    """As JSON values, where true is not 1."""
    if isinstance(wanted, dict) and isinstance(found, dict):
        keys = wanted.keys() <= found.keys() if subset else wanted.keys() == found.keys()
        return keys and all(_same(found[key], wanted[key], subset=subset) for key in wanted)
    if isinstance(wanted, list | tuple) and isinstance(found, list):
        pairs = zip(found, wanted, strict=False)
        return len(found) == len(wanted) and all(_same(*pair, subset=subset) for pair in pairs)
    if isinstance(wanted, str) and isinstance(found, str):
        return unicodedata.normalize("NFC", found) == unicodedata.normalize("NFC", wanted)
    return isinstance(found, bool) == isinstance(wanted, bool) and bool(found == wanted)
