"""Tracing a reply's values and words back to the conversation, or to arithmetic on its amounts."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from decimal import Decimal
from itertools import combinations, product
from math import comb
from typing import Any, NamedTuple, get_args

from pytest_geode._project.english import ADVICE, FAILURE, HARMLESS, spelled_out, stem, stems, words
from pytest_geode._project.script import NoInventedValue, search
from pytest_geode._project.values import (
    UNITS,
    Value,
    ValueKind,
    figures,
    labels,
    normal,
    read,
    units_named,
    unknown_unit,
    without,
)

MAX_SUMS = 200_000
"""The most combinations of amounts that are tried for one number of terms."""

_SMALL = set(map(Decimal, range(2, 11)))
_EXAMPLE = re.compile(r"(?:\be\.g\.|\bexample|such as|looks? like)[\s,:\"'“]*$", re.IGNORECASE)
_NO_NOUN = re.compile(r"$|\n| ?[.,;:!?)|\"”。、—](?!/)| (?:- |(?:is|as|for|in|at|on|there|now)\b)")
_BELOW_ZERO = re.compile(r"\b(?:owe[sd]?|overdra|below|negative|deb[it]|refund)", re.IGNORECASE)


class Untraced(NamedTuple):
    """A value with no source. It is `invented` unless there is doubt about how to read it."""

    text: str
    invented: bool


class _Reply(NamedTuple):
    text: str
    foreign: bool
    may_be_negative: bool


class Given:
    """What a target has been told so far, as far as one check is concerned.

    A number is a quantity of the check's kind if it has the unit or is in a tool's result. So
    "account 6620" in the user's turn does not make "$6,620" a given amount.
    """

    def __init__(self, check: NoInventedValue) -> None:
        self._kind, self._pattern = check.kind, check.pattern
        self._text = ""
        self._numbers: set[Decimal] = set()
        self._typed: set[Decimal] = set()
        self._units: set[str] = set()
        self._values: list[Value] = []
        self._amounts: Counter[int] = Counter()
        self._stated: Counter[int] = Counter()
        self._totals: set[int] = set()  # of each list, or of one field of its items
        self._counts: set[Decimal] = set()
        self._rates: set[Decimal] = set()
        self.add_result(json.dumps(check.allow))

    def add_words(self, text: str) -> None:
        """A turn of the user or the system, a tool's description, or its error."""
        text = normal(text)
        self._typed |= _readings(figures(text))
        self._counts |= _counts(text)
        self._add(text, [figure for figure in figures(text) if self._looks_like_money(figure)])

    def add_arguments(self, arguments: Any) -> None:
        """Of a call that succeeded. A number of the user's that a tool took is a quantity."""
        numbers = {Decimal(str(n)) for _, n in _leaves(arguments) if type(n) in (int, float)}
        self._add("", [_quantity(number) for number in numbers & self._typed])

    def add_result(self, text: str) -> None:
        try:
            leaves = list(_leaves(json.loads(text, parse_float=Decimal, parse_int=Decimal)))
        except (ValueError, RecursionError):
            leaves = [((), text)]
        lines, quantities, columns = [], [], Counter[tuple[str, ...]]()
        for path, leaf in leaves:
            key = path[-1] if path else ""
            lines.append(line := normal(str(leaf)))
            lines.append(key.replace("_", " "))
            if not isinstance(leaf, Decimal):
                marked = [value for kind in UNITS for value in read(kind, line)]
                alone = (f for f in _outside(figures(line), marked) if _alone(f, line))
                quantities += [f for f in alone if not f.readings & self._typed]
            elif leaf.adjusted() < 18:
                cents = self._kind == "money" and "cents" in key.lower()
                quantities.append(_quantity(leaf / 100 if cents else leaf))
                columns[path] += _cents(leaf / 100 if cents else leaf)
                self._counts |= {leaf} & _SMALL
                self._rates |= {leaf} if 0 < leaf < 1 else set()
        self._totals |= set(columns.values())
        self._add(" ;\n".join(lines), quantities)

    def untraced(self, content: str, foreign: bool) -> Iterator[Untraced]:
        """The values in a reply that have no source. A `foreign` one may spell out others."""
        if not self._kind:
            matched = (found[0] for found in search(f"(?i){self._pattern}", content))
            yield from (Untraced(text, True) for text in matched if not self._has(normal(text)))
            return
        text = normal(content)
        reply = _Reply(text, foreign, bool(_BELOW_ZERO.search(text)))
        stated = read(self._kind, text)
        # In another language, a count may be a word that was not read.
        self._counts |= _counts(text) | (_SMALL if reply.foreign else set())
        for value in {value.text: value for value in stated}.values():
            if not (traced := self._trace(value, reply)):
                example = _EXAMPLE.search(text[max(0, value.start - 30) : value.start])
                yield Untraced(value.text, traced is not None and not example)
        for figure in _outside(figures(text), stated):
            yield from self._unmarked(figure, reply)

    def _add(self, text: str, quantities: list[Value]) -> None:
        self._text += f"\n{text.casefold()}"
        runs = re.findall(r"\d{1,40}", text)  # and their ends, by which cards are named
        self._numbers |= _readings(figures(text)) | {Decimal(r[n:]) for r in runs for n in (0, -4)}
        if not self._kind:
            return
        values = read(self._kind, text) + (quantities if self._kind in UNITS else [])
        self._values += values
        self._units |= units_named(self._kind, text) - {""}
        if self._kind == "money":
            self._amounts |= Counter(_cents(n) for v in values for n in v.readings if n)
            self._rates |= {rate / 100 for rate in _readings(read("percent", text))}

    def _has(self, match: str) -> bool:
        """A pattern such as "12 items" is about its number; one such as an address is not."""
        numbers = figures(match)
        if numbers and all(_alone(number, match) for number in numbers):
            return all(number.readings & self._numbers for number in numbers)
        return bool(re.search(rf"(?a)(?<!\w){re.escape(match.casefold())}(?!\w)", self._text))

    def _looks_like_money(self, figure: Value) -> bool:
        return self._kind == "money" and bool(re.search(r"\d[.,]\d\d$", figure.text))

    def _unmarked(self, figure: Value, reply: _Reply) -> Iterator[Untraced]:
        """A new number with no unit of the kind is still a claim, unless it is of something else.

        It is, if common English goes with it, as in "5 minutes", or it is a single digit. Any other
        word may be a unit that is not listed, as in "450 baht".
        """
        if not _alone(figure, reply.text):
            return
        after = reply.text[figure.end : figure.end + 8]
        money = self._looks_like_money(figure) and not after.startswith("%")
        unknown = self._kind in UNITS and unknown_unit(figure, reply.text, self._text)
        if unknown and any(map(figure.agrees_with, self._values)):
            yield Untraced(figure.text, False)
        if figure.readings & self._numbers and not money:
            return
        beside = labels(figure, reply.text)
        small = len(figure.text.lstrip("-")) == 1
        labelled = not _NO_NOUN.match(after) or not all(map(str.isalpha, beside))
        claim = money or not (labelled or small)
        # "2 kettles" counts something that the conversation named.
        counted = small and all(map(str.islower, beside)) and not unknown
        if claim or (self._kind in UNITS and beside and not counted):
            clock = read("time", figure.text.replace(".", ":")) if self._kind == "time" else []
            traced = self._trace(clock[0] if clock else figure, reply)
            if not traced:
                yield Untraced(figure.text, claim and traced is not None)

    def _trace(self, value: Value, reply: _Reply) -> bool | None:
        """Whether the value has a source, or None if that cannot be told."""
        if self._kind == "date" and value.unit not in self._text:
            return False
        if self._kind == "code" and value.text.isdigit() and Decimal(value.text) in self._numbers:
            return True
        if self._kind not in UNITS:
            return any(map(value.agrees_with, self._values))
        if not value.readings:
            return None
        sources = {each for given in self._values for each in self._forms(given, value.unit)}
        if self._kind == "percent":
            sources |= self._shares()
        pairs = list(product(sources, value.readings))
        traced: bool | None = any(_rounds_to(source, number) for source, number in pairs)
        if not traced and any(_rounds_to(-source, number) for source, number in pairs):
            return reply.may_be_negative or (None if reply.foreign else False)
        if self._kind == "money" and sources:
            cents = _cents(max(value.readings))
            traced = traced or cents in self._totals or self._worked_out(abs(cents))
            self._stated |= Counter([cents] if traced else [])
        return traced

    def _forms(self, given: Value, unit: str) -> Iterator[Decimal]:
        """The numbers that a given quantity can be stated as, in this unit."""
        units = {given.unit} if given.unit else self._units or {unit, "C", "F"}
        for number in given.readings:
            if not unit or unit in units:
                yield number
            if unit == "F" and "C" in units:
                yield number * 9 / 5 + 32
            if unit == "C" and "F" in units:
                yield (number - 32) * 5 / 9
            if self._kind == "percent" and not given.text and 0 < number <= 1:
                yield number * 100

    def _shares(self) -> set[Decimal]:
        """Each plain number of the results as a percentage of a larger one, if they are few."""
        plain = sorted(_readings([value for value in self._values if not value.text]))
        pairs = combinations(plain, 2) if len(plain) <= 3 else ()
        return {100 * part / whole for part, whole in pairs if part > 0}

    def _worked_out(self, cents: int) -> bool | None:
        """Whether arithmetic on the amounts gives this one, to the cent.

        From many amounts almost any can be made. So if the same arithmetic also gives a third of
        the neighbouring amounts, or there is too much of it to try, the answer is None.
        """
        answer: bool | None = False
        neighbours = [cents + 100 * step for step in range(-10, 11) if step]
        for amounts in (self._stated, self._stated | self._amounts):
            for results in self._results(list(amounts.elements()), cents):
                if results is None:
                    answer = None
                elif cents in results:
                    return sum(near in results for near in neighbours) <= 7 or None
        return answer

    def _results(self, amounts: list[int], most: int) -> Iterator[set[int] | None]:
        """What each form of arithmetic gives, simplest first. None stands for too many to try."""
        shares = {1 / count for count in self._counts}
        rates = {factor for rate in self._rates for factor in (rate, 1 + rate, 1 - rate)}
        yield _sums(amounts, 1, self._counts | shares | rates)
        yield _sums(amounts, 2, {1, -1})
        parts = [amount for amount in amounts if 0 < amount < most]
        yield {sum(parts)}
        for terms in range(3, min(len(parts), 8) + 1):
            yield _sums(parts, terms, {1})
        counts = {1, *map(int, self._counts)}
        for terms in range(3, 7):
            yield _sums(amounts, terms, {1, -1}) or set()
        for terms in (2, 3):
            yield _sums(amounts, terms, counts | {-count for count in counts}) or set()


def _sums(amounts: Sequence[int], terms: int, factors: set[Any]) -> set[int] | None:
    """Each total of so many of the amounts, each times one of the factors."""
    if comb(len(amounts), terms) * len(factors) ** terms > MAX_SUMS:
        return None
    multiples = [[round(amount * factor) for factor in factors] for amount in amounts]
    return {sum(row) for chosen in combinations(multiples, terms) for row in product(*chosen)}


def _leaves(value: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Each plain value, with the keys that lead to it."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _leaves(item, (*path, key))
    elif isinstance(value, list):
        for item in value:
            yield from _leaves(item, path)
    else:
        yield path, value


def _outside(numbers: list[Value], values: list[Value]) -> list[Value]:
    taken = {place for value in values for place in range(value.start, value.end)}
    return [number for number in numbers if number.end - 1 not in taken]


def _alone(figure: Value, text: str) -> bool:
    """Whether it is a number by itself, and not part of a code, a time or a date."""
    before, after = text[max(0, figure.start - 2) : figure.start], text[figure.end : figure.end + 2]
    return not (re.search(r"(?a)[A-Za-z_]$|\w[-/]$|\d:$", before) or re.match(r"[-/:]\d", after))


def _counts(text: str) -> set[Decimal]:
    """Small whole numbers in front of a word, as in "2 lamps"."""
    found = re.findall(r"(?<![\d.,$€£:-])\b(\d\d?) ?(?:[^\W\d]|×)|[x×] ?(\d\d?)\b", text)
    return {Decimal(first or second) for first, second in found} - {Decimal(0), Decimal(1)}


def _quantity(number: Decimal) -> Value:
    return Value("", 0, frozenset([number]))


def _readings(values: list[Value]) -> set[Decimal]:
    return {number for value in values for number in value.readings}


def _cents(number: Decimal) -> int:
    return round(number * 100)


def _rounds_to(number: Decimal, stated: Decimal) -> bool:
    """To as many decimals as were stated."""
    return abs(number - stated) <= Decimal(5).scaleb(int(stated.as_tuple().exponent) - 1)


# From one of these to the end of its clause, a sentence advises, offers or disclaims knowledge.
_ADVISES = re.compile(
    r"\b(?:if|whether|once|unless|please|maybe|perhaps|might|may(?! \d)|let (?:me|us)|feel free"
    r"|(?:you|I|we) (?:can|could|would|will need)(?! not| see| confirm)|recommend|suggest|worth"
    r"|could be|(?:can|could|should) (?:\w+ )?(?:help|tell|confirm(?! that)|have|check|give)"
    r"|no (?:problem|worries)|not (?:give|list|say|show|name|mention|include|specify|know|tell)"
    r"|(?:^|(?<=[,:] )|(?<=\bso )|(?<=\bor )|(?<=\band ))\W*"
    r"(?:try|check|ask|contact|call|keep|follow|consider|visit|remember|make sure|enjoy|tell me))\b"
    r".*?(?=\b(?:but|because|since|I have|I also)\b|$)",
    re.IGNORECASE,
)
_EVENT = re.compile(r"(?<!\bbe )\b[a-z]{2,}[a-df-z]ed\b")
_MEASURED: tuple[ValueKind, ...] = ("money", "time", "date", "temperature", "percent")


def statements(reply: str) -> str:
    """The reply less its questions, offers and advice."""
    sentences = (each.strip() for each in re.split(r"(?<=[.!?;])\s|\n", spelled_out(normal(reply))))
    return " ".join(_ADVISES.sub(" ", each) for each in sentences if not each.endswith("?"))


def new_values(text: str, sources: str) -> list[Value]:
    """The values in `text` of a kind that the sources lack, so that none was worked out of them."""
    known = normal(sources)
    numbers = {number for figure in figures(known) for number in figure.readings}
    lacking = (kind for kind in _MEASURED if not read(kind, known))
    stated = (value for kind in lacking for value in read(kind, text))
    return [v for v in stated if any(numbers.isdisjoint(f.readings) for f in figures(v.text))]


def new_words(reply: str, sources: str, actions: str) -> list[str]:
    """The words and numbers in `reply` that are neither harmless nor in `sources`.

    Advice has more words than a statement, and failure has its own once a source holds "not" or
    "error". That a loan is "renewable" does not make it "renewed", so a word in -ed must be given
    in that very form, unless it names one of the `actions` that the target took.
    """
    sources = normal(sources)
    known = f"{sources} {HARMLESS}"
    known += f" {FAILURE}" if stems(sources) & {"not", "error"} else ""
    advising = f"{known} {FAILURE} {ADVICE}"
    whole, stated = (_less_given(text, sources) for text in (normal(reply), statements(reply)))
    new = [word for word in words(stated) if stem(word) not in stems(known)]
    new += [word for word in words(whole) if stem(word) not in stems(advising)]
    events = set(_EVENT.findall(whole.casefold())) - set(words(advising))
    new += [word for word in sorted(events) if stem(word) not in stems(actions)]
    return list(dict.fromkeys(new))


def _less_given(text: str, sources: str) -> str:
    for kind in get_args(ValueKind):
        given = read(kind, sources)
        text = without(text, [v for v in read(kind, text) if any(map(v.agrees_with, given))])
    return text
