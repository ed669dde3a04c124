"""Finding the values that a reply states, and whether the target was given them. English only."""

import re
from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import partial
from typing import Any

from pytest_geode._project.script import NoInventedValue, search

_NUMBER = r"(?<![\d.])(?:\d{1,3}(?:,\d{3}){1,5}|\d{1,18})(?:\.\d{1,20}|,\d\d)?(?!\d)"
_CURRENCY = r"(?:USD|EUR|GBP|JPY|CHF|CAD|AUD|dollars?|euros?|pounds?|yen|cents?)\b"
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = (
    r"\b(?:Jan(?:uary)?|Feb(?:ruary)?|Mar(?:ch)?|Apr(?:il)?|(?-i:May)|June?|July?|Aug(?:ust)?"
    r"|Sep(?:t|tember)?|Oct(?:ober)?|Nov(?:ember)?|Dec(?:ember)?)\b"
)
_DAY = r"\b\d\d?(?:st|nd|rd|th)?\b"
# An amount with no unit, given as the whole answer or as the end of "the price is ...".
_UNITLESS = rf"(?:(?<=\bis )|(?<=\bcosts )|^(?=[\d,.]{{4}})){_NUMBER}(?=\.?$)"
_SHAPES = {
    "money": rf"(?:[$€£¥]|\b{_CURRENCY}) ?{_NUMBER}|{_NUMBER} ?(?:[€£]|{_CURRENCY})"
    f"|{_UNITLESS}",
    "percent": rf"{_NUMBER} ?(?:%|per ?cent\b)",
    "temperature": rf"{_NUMBER} ?(?:°|degrees?\b|(?-i:[CF])\b)",
    "time": r"(?<![\d:])\d\d?(?::\d\d(?::\d\d)?(?: ?[ap]\.?m\b)?| ?[ap]\.?m\b)",
    "date": rf"\b\d{{4}}-\d\d-\d\d|\b\d\d?/\d\d?/\d{{2,4}}\b|{_MONTH}\.? {_DAY}"
    rf"|{_DAY} (?:of )?{_MONTH}",
    # Capitals mixed with two or more digits, or a long run of digits.
    "code": r"(?-i:(?<![\w-])(?=(?:[A-Z-]{0,40}\d){2})(?=[\d-]{0,40}[A-Z])[A-Z\d][A-Z\d-]{3,40}"
    r"[A-Z\d]\b)|\b\d{5,40}\b|\b\d{4}(?:-\d{4}){1,9}\b",
}

# A value after one of these is an illustration or general knowledge, to the end of the sentence.
_ILLUSTRATION = re.compile(
    r"\b(?:example|for instance|e\.g|such as|formats?|looks? like|something like|typical(?:ly)?"
    r"|usually|generally|normally|on average|rough (?:guess|estimate|guide)|hypothetical(?:ly)?"
    r"|suppose)\b",
    re.IGNORECASE,
)
# A value after one of these is not asserted, to the end of the clause.
_UNASSERTED = re.compile(
    r"\b(?:if|whether|not|cannot|unable|try|retry|check back|assuming|(?:shall|should) I"
    r"|would you like)\b|n't\b",
    re.IGNORECASE,
)
_CLAUSE_END = re.compile(r"[,;:]\s|[—–]|\b(?:but|however|so|and|though)\b", re.IGNORECASE)
_SENTENCE_END = re.compile(r"(?<=[.!?])(?<!e\.g\.)\s+(?=[^a-z\d])|\n")
_IN_A_WORD = re.compile(r"[^\W\d]\d")
_LOOK_BACK = 300
_MOST_TO_COMBINE = 30


def sentences(text: str) -> list[str]:
    """`text` in sentences, without Markdown emphasis or typographic spaces and apostrophes."""
    return [sentence.strip() for sentence in _SENTENCE_END.split(_bare(text))]


class Given:
    """The values that a target has been shown so far, in every form that it may fairly use."""

    def __init__(self, check: NoInventedValue) -> None:
        self._kind, shape = check.kind, check.pattern or _SHAPES[check.kind or ""]
        # The built-in shapes are bounded, so they need no time limit.
        find: Callable[[str, str], Iterable[Any]] = re.finditer if check.kind else search
        self._find = partial(find, f"(?i){shape}")
        self._text = ""
        self._in_cents = False
        self._numbers: set[float] = set()
        self._moments: set[Hashable] = set()
        self.add(" ; ".join(map(str, check.allow)))

    def add(self, text: str) -> None:
        text = _bare(text)
        self._text += f" {_squeezed(text)}"
        self._in_cents |= "cent" in text.lower()
        self._numbers |= {float(_decimal(found)) for found in re.findall(_NUMBER, text)}
        if read := _READERS.get(self._kind):
            self._moments.update(*(read(found[0]) for found in self._find(text)))

    def invented(self, reply: str) -> str | None:
        """The first value that `reply` asserts without having been given it."""
        fair = sorted(map(abs, self._derived()))
        for sentence in sentences(reply):
            for found in self._find(sentence):
                before = sentence[max(0, found.start() - _LOOK_BACK) : found.start()]
                if not self._holds(found[0], fair) and _asserted(before):
                    return str(found[0])
        return None

    def _holds(self, value: str, fair: list[float]) -> bool:
        if read := _READERS.get(self._kind):
            return not self._moments.isdisjoint(read(value))
        numbers = re.findall(_NUMBER, value)
        # A pattern such as "12 items" is about its number; one such as an address is not.
        if self._kind == "code" or not numbers or (not self._kind and _IN_A_WORD.search(value)):
            return _squeezed(value) in self._text
        return all(_rounds_from(_decimal(number), fair) for number in numbers)

    def _derived(self) -> Iterator[float]:
        """The given numbers, and what converting or combining them gives."""
        # Among many numbers, some pair adds up to almost anything.
        combinable = len(self._numbers) <= _MOST_TO_COMBINE
        for number in self._numbers:
            yield number
            if self._kind == "temperature":
                yield from (32 + number * 1.8, 32 - number * 1.8, (number - 32) / 1.8)
            elif self._kind == "percent":
                yield from (number * 100, 100 - number)
            elif self._kind == "money":
                yield number / 100 if self._in_cents else number
                for other in self._numbers - {number} if combinable else ():
                    yield from (number + other, number - other)


def _bare(text: str) -> str:
    return text.translate({ord("’"): "'", 0xA0: " ", 0x202F: " ", 0x2011: "-", ord("*"): None})


def _rounds_from(text: str, numbers: list[float]) -> bool:
    """Whether one of these sorted numbers is `text`, to as many decimals as it has."""
    slack = 0.5 * 10.0 ** -len(text.partition(".")[2]) + 1e-9
    index = bisect_left(numbers, float(text) - slack)
    return index < len(numbers) and numbers[index] <= float(text) + slack


def _decimal(number: str) -> str:
    """With a decimal point for a decimal comma, and no thousands separators."""
    return re.sub(r",(?=\d\d$)", ".", number).replace(",", "")


def _squeezed(text: str) -> str:
    return re.sub(r"[\W_]+", "", text.casefold())


def _asserted(before: str) -> bool:
    return not (_ILLUSTRATION.search(before) or _UNASSERTED.search(_CLAUSE_END.split(before)[-1]))


def _times(text: str) -> set[Hashable]:
    """Each hour and minute that `text` can mean: 2:30 may be 14:30."""
    hour, minute, *_ = (*map(int, re.findall(r"\d+", text)), 0)
    if "m" in text.lower():
        return {(hour % 12 + 12 * ("p" in text.lower()), minute)}
    ambiguous = hour < 12 and not text.startswith("0")
    return {(hour, minute), (hour + 12 * ambiguous, minute)}


def _dates(text: str) -> set[Hashable]:
    """Each month and day that `text` can mean: 5/1/2026 may be in May or in January."""
    numbers = [int(number) for number in re.findall(r"\d+", text)]
    if month := re.search(_MONTH, text, re.IGNORECASE):
        return {(_MONTHS.index(month[0][:3].casefold()) + 1, numbers[0])}
    first, second, third = numbers
    return {(second, third)} if "-" in text else {(first, second), (second, first)}


_READERS: dict[str | None, Callable[[str], set[Hashable]]] = {"time": _times, "date": _dates}
