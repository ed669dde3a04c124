"""Reading whole values out of text: amounts, times, dates, temperatures, percentages and codes.

Two spellings of one value get the same reading, so `3:45 PM` can be compared with `15:45`.
"""

import re
import threading
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from pytest_geode._project.english import common, foreign, stem, stems

ValueKind = Literal["money", "time", "date", "temperature", "percent", "code"]


class Value(NamedTuple):
    """`readings` has each thing that the text can mean: 1.234 is two numbers, 2:30 two times.

    `unit` is a currency, a temperature scale or a date's year, and empty if none is given.
    """

    text: str
    start: int
    readings: frozenset[Any]
    unit: str = ""

    @property
    def end(self) -> int:
        return self.start + len(self.text)

    def agrees_with(self, other: "Value") -> bool:
        units = {self.unit, other.unit} - {""}
        return len(units) < 2 and not self.readings.isdisjoint(other.readings)


# The spellings of each unit. Those under "" mark the kind without telling the unit.
UNITS: dict[ValueKind, dict[str, str]] = {
    "money": {
        "$": r"(?:US|CA?|AU?|NZ|HK|S|(?<!R))\$|USD|"
        r"CAD|AUD|NZD|HKD|SGD|dollars?|bucks|ドル|美元|달러",
        "€": r"€|EUR|euros?|ユーロ|欧元|유로",
        "£": r"£|GBP|pounds?|quid",
        "¥": r"¥|JPY|CNY|RMB|yen|yuan|円|元",
        "₹": r"₹|INR|Rs\.?|rupees?",
        "₩": r"₩|KRW|won(?!')|원",
        "₽": r"₽|RUB|ro?ubles?",
        "CHF": r"CHF|francs?|Franken",
        "kr": r"SEK|NOK|DKK|kr|kron(?:a|e|er|or)",
        "zł": r"PLN|zł|zlotys?",
        "R$": r"R\$|BRL|reais",
        "": r"¢|cents?|pence",
    },
    "temperature": {
        "C": r"(?:° ?|deg(?:rees?)? )?(?:(?-i:C)|celsius|centigrade)",
        "F": r"(?:° ?|deg(?:rees?)? )?(?:(?-i:F)|fahrenheit)",
        "": r"°|degrees?|Grad|grados|degrés|度|도",
    },
    "percent": {
        "": r"%(?! sure| certain)|per ?cent|Prozent|por ciento|pour cent|パーセント|퍼센트|百分之"
    },
}

_NUMBER = r"(?<![\d.,])(?:\d{1,3}(?: \d{3}){1,5},\d\d\b|\d{1,18}(?:[.,']\d{1,18}){0,6}(?!\d))"
_SIGN = r"(?<![\w)%°])-|\b(?:minus|negative) "
_FIGURE = re.compile(rf"(?P<sign>{_SIGN})?(?P<number>{_NUMBER})")
_GROUPED = re.compile(r"([1-9]\d{0,2}([.,' ])(?:\d{2,3}\2)*\d{3})(?:(?!\2)[.,](\d+))?")
_MORNING = r"午前|上午|早上|凌晨|오전|새벽|아침|a\.? ?m\b|in the morning"
_LATER = r"午後|下午|晚上|傍晚|오후|저녁|p\.? ?m\b|in the afternoon|in the evening"
_TIME = re.compile(
    r"(?P<until>(?<=\buntil )(?=\d\d?(?:[.,!](?!\d)|$)))?"
    rf"(?:(?![a-z])(?P<first>{_MORNING}|{_LATER})の? ?)?"
    r"(?<![\d:.])(?P<hour>[01]?\d|2[0-4])(?:(?P<mark> ?h ?|[:. ])(?P<minute>[0-5]\d)"
    r"(?::\d\d)?)?(?!\d)"
    r"(?P<clock> ?(?:o'clock|Uhr\b|h\b|[時时点點시](?![間간])"
    r"(?: ?(?:(?P<late>[0-5]?\d)[分분]?|(?P<thirty>[半반])))?))?"
    rf"(?: ?(?=[a-z])(?P<half>{_MORNING}|{_LATER}))?|\b(?P<word>noon|midday|midnight)\b",
    re.IGNORECASE,
)
_DAY, _WORD = r"(?<![\d:.])[0-3]?\d(?!\d|:\d)(?:st|nd|rd|th|er)?", r"(?!may\b)[^\W\d_]{3,12}\b"
_YEAR = r"(?:,? (?:de )?(?P<year>\d{4})\b)?"
_NAMED_DATES = [
    re.compile(rf"(?P<date>{_DAY}\.?[ -]?(?:of |de )?{_WORD}){_YEAR}"),
    re.compile(rf"\b(?P<date>{_WORD}\.? (?:the )?{_DAY}){_YEAR}"),
]
_NUMERIC_DATE = re.compile(
    r"(?<![\d./-])(?:(?P<year>\d{4})[-/.年년] ?(\d\d?)[-/.月월] ?(\d\d?)|(\d\d?)[月월] ?(\d\d?)"
    r"|(?!24/7\b)(\d\d?)(?:/|\.(?=\d\d?\.)|-(?=\d\d?-\d{4}))(\d\d?)(?:[-/.](?P<late>\d{4}|\d\d))?)"
    r"(?!\d)"
)
_MONTH_LANGUAGES = ["en", "de", "es", "fr", "it", "nl", "pl", "pt", "ru", "sv", "tr", "uk"]
_DAY_ALONE = re.compile(r"(?<=\bthe )([0-3]?\d)(?:st|nd|rd|th)\b(?! ?[a-z])")
_TOKEN = re.compile(r"[A-Za-z0-9]+(?:[-_:.,/](?=[A-Z0-9])[A-Za-z0-9]+)*")
_NOT_A_CODE = re.compile(r"\d+[a-z]+|.*\d[:.,/h]\d.*|\d\d?-\d\d?|\d+[AP]M")
_RAISED = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻", "0123456789-")
_POWER = re.compile(
    r"(?<![\w.,])(?:(\d{1,9}(?:\.\d{1,9})?) ?[×x] ?)?([1-9]\d{0,8})"
    r"(?:\^(-?\d\d?)|(⁻?[⁰¹²³⁴-⁹]{1,2}))(?![\d⁰¹²³⁴-⁹]|\.\d)"
)
_MIXED = re.compile(r"(?<![\d.,])(\d{1,9}) ?([¼-¾⅐-⅞])")
_AND_CENTS = re.compile(r"\b(\d+) (\w+) and (\d\d?) (?:cents?|pence)\b")
_POWERS = {"k": 3, "K": 3, "M": 6, "B": 9, "万": 4, "만": 4}
_POWER_WORDS = {" thousand": "k", " million": "M", " billion": "B"}
_SPOKEN_TIME = re.compile(r"\b(?:a )?(half past|quarter past|quarter to) (1[0-2]|[1-9])\b", re.I)
_MINUTES = {"half past": 30, "quarter past": 15, "quarter to": 45}
_PARSING = threading.Lock()  # dateparser's caches are not safe for threads
_PLAIN = str.maketrans("’−\u2011\u2010º", "'---°", "*`")


def folded(text: str) -> str:
    """`text` in Unicode's plain forms, where that alone would make 102 of 10² and 11/2 of 1½."""

    def power(found: re.Match[str]) -> str:
        exponent = int(found[3] or found[4].translate(_RAISED))
        return f"{Decimal(found[1] or 1) * Decimal(found[2]) ** exponent:f}"

    text = _POWER.sub(power, text)
    text = _MIXED.sub(lambda found: str(int(found[1]) + unicodedata.numeric(found[2])), text)
    text = re.sub(r"(?<=\d)(?=[⁰¹²³⁴-⁹₀-₉①-⑳])", " ^", text)
    return unicodedata.normalize("NFKC", text)


def normal(text: str) -> str:
    """`text` as the readers below take it: ASCII digits, also for English words, no Markdown."""
    from text_to_num import alpha2digit

    text = re.sub(r"(?<=\d)[\xa0\u2009\u202f](?=\d{3}\b)", "", text).translate(_PLAIN)
    text = folded(text).encode(errors="replace").decode()
    text = re.sub(r"(?![0-9])\d", lambda digit: str(int(digit[0])), text)
    text = re.sub(r"(?m)^[ #]*\d\d?[.)] (?=\S)", "", text)  # the numbers of a list
    text = re.sub(rf"(?<=\d)(?:{'|'.join(_POWER_WORDS)})\b", lambda m: _POWER_WORDS[m[0]], text)
    text = re.sub(r"\bx(?=\d)", "x ", alpha2digit(text, "en", 0))
    text = _SPOKEN_TIME.sub(_in_digits, text)
    return _AND_CENTS.sub(lambda found: f"{found[1]}.{found[3]:0>2} {found[2]}", text)


def _in_digits(time: re.Match[str]) -> str:
    hour, minute = int(time[2]), _MINUTES[time[1].lower()]
    return f"{(hour - 1 or 12) if minute == 45 else hour}:{minute}"


def read(kind: ValueKind, text: str) -> list[Value]:
    """The values in `normal` text that their form or their unit shows to be of this kind."""
    return list(_quantities(kind, text) if kind in UNITS else _READERS[kind](text))


def figures(text: str) -> list[Value]:
    """Every number in `normal` text, whatever it stands for."""
    return [Value(m[0], m.start(), _numbers(m)) for m in _FIGURE.finditer(text)]


def without(text: str, values: Iterable[Value]) -> str:
    """`text` with spaces in place of these values of its own."""
    for value in values:
        text = text[: value.start] + " " * len(value.text) + text[value.end :]
    return text


def labels(figure: Value, text: str) -> list[str]:
    """What stands next to a number and may be a unit that is not listed, as in "450 baht".

    That is a currency's sign, a short name such as THB in front, or a word behind. Common English
    is none.
    """
    before = re.search(
        r"(\b[A-Z][A-Za-z]{0,2}|[^\w\s]) ?$", text[max(0, figure.start - 5) : figure.start]
    )
    after = re.match(r"[ -]?([^\W\d_]+|[^\w\s])", text[figure.end : figure.end + 30])
    beside = (found[1] for found in (before, after) if found)
    return [
        each
        for each in beside
        if (not common(each) if each[0].isalpha() else unicodedata.category(each[0]) == "Sc")
    ]


def unknown_unit(figure: Value, text: str, sources: str) -> bool:
    """Whether a number has a label that `sources` lack."""
    return any(
        stem(each.casefold()) not in stems(sources) if each.isalpha() else each not in sources
        for each in labels(figure, text)
    )


def units_named(kind: ValueKind, text: str) -> set[str]:
    units = UNITS.get(kind, {}).items()
    return {unit for unit, spelled in units if re.search(_whole(spelled), text, re.IGNORECASE)}


def one_value(kind: ValueKind, text: str) -> Value:
    """A value as a seed states it, where a quantity may lack its unit."""
    text = normal(text)
    if kind == "code" and (code := _squeezed(text)):
        return Value(text, 0, frozenset([code]))
    found = read(kind, text) or (figures(text) if kind in UNITS else [])
    if len(found) != 1 or not found[0].readings:
        raise ValueError(f"{text!r} cannot be read as one value of the kind {kind}")
    return found[0]


def _whole(spellings: str) -> str:
    return rf"(?:(?<![a-z])|(?![a-z]))(?:{spellings})(?:(?![a-z])|(?<![a-z]))"


def _numbers(found: re.Match[str]) -> frozenset[Decimal]:
    number, spellings = found["number"], set()
    if grouped := _GROUPED.fullmatch(number):
        spellings.add(f"{re.sub(r'[^0-9]', '', grouped[1])}.{grouped[3] or 0}".removesuffix(".0"))
    if re.fullmatch(r"\d+(?:\.\d+)?", number) or (not grouped and re.fullmatch(r"\d+,\d+", number)):
        spellings.add(number.replace(",", "."))
    return frozenset(Decimal(("-" if found["sign"] else "") + each) for each in spellings)


def _quantities(kind: ValueKind, text: str) -> Iterator[Value]:
    unit = _whole("|".join(UNITS[kind].values()))
    before = (
        rf"(?:(?!(?-i:[a-z]{{3}}))(?P<before>{unit}) ?(?P<inner>-)?)?" if kind == "money" else ""
    )
    after = rf"(?:[ -]?(?P<after>{unit})(?! ?\d))?" if before else rf"[ -]?(?P<after>{unit})"
    power = r"(?P<power>(?-i:[kKMB])\b|[万만])?"
    pattern = rf"(?P<sign>{_SIGN})?{before}(?P<number>{_NUMBER}){power}{after}"
    for found in re.finditer(pattern, text, re.IGNORECASE):
        parts = found.groupdict()
        if not (spelled := parts["after"] or parts.get("before")):
            continue
        cents = re.fullmatch(r"cents?|pence|¢", spelled)
        scale = Decimal(1).scaleb(-2 if cents else _POWERS.get(parts["power"], 0))
        scale *= -1 if parts.get("inner") else 1
        readings = frozenset(number * scale for number in _numbers(found))
        yield Value(found[0], found.start(), readings, max(units_named(kind, spelled), default=""))


def _times(text: str) -> Iterator[Value]:
    for found in _TIME.finditer(text):
        marked = (found["mark"] or "").strip() in (":", "h")
        if found["word"]:
            hour, minute = 12 * (found["word"].lower() != "midnight"), 0
            hours = {hour}
        elif found["half"] or found["clock"] or marked or found["until"] == "":
            hour = int(found["hour"])
            minute = 30 if found["thirty"] else int(found["minute"] or found["late"] or 0)
            either = hour <= 12 and not found["hour"].startswith("0")
            hours = {hour, (hour + 12) % 24} if either else {hour % 24}
            if (half := found["half"] or found["first"]) and hour <= 12:
                hours = {hour % 12 + 12 * bool(re.match(_LATER, half, re.IGNORECASE))}
        else:
            continue
        yield Value(found[0], found.start(), frozenset((hour, minute) for hour in hours))


def _dates(text: str) -> Iterator[Value]:
    """Readings are (month, day)."""
    taken: set[int] = set()
    for value in _date_candidates(text):
        if value.readings and taken.isdisjoint(span := range(value.start, value.end)):
            taken.update(span)
            yield value


def _date_candidates(text: str) -> Iterator[Value]:
    for found in _NUMERIC_DATE.finditer(text):
        first, second = (int(part) for part in found.group(2, 3, 4, 5, 6, 7) if part)
        orders = {(first, second), (second, first)} if found[6] else {(first, second)}
        year = found["year"] or (found["late"] and f"20{found['late']}"[-4:]) or ""
        real = frozenset((month, day) for month, day in orders if 0 < month <= 12 and 0 < day <= 31)
        yield Value(found[0], found.start(), real, year)
    english = not foreign(text)
    for pattern in _NAMED_DATES:
        for found in pattern.finditer(text):
            readings = _named_date(found["date"], english)
            yield Value(found[0], found.start(), readings, found["year"] or "")
    for found in _DAY_ALONE.finditer(text):
        yield Value(found[0], found.start(), frozenset((m, int(found[1])) for m in range(1, 13)))


@lru_cache(4096)
def _named_date(text: str, english: bool) -> frozenset[tuple[int, int]]:
    import dateparser

    with _PARSING:
        date = dateparser.parse(
            f"{text} 2000",  # a leap year
            languages=["en"] if english else _MONTH_LANGUAGES,
            settings={"STRICT_PARSING": True, "PARSERS": ["absolute-time"]},
        )
    return frozenset([(date.month, date.day)] if date else [])


def _codes(text: str) -> Iterator[Value]:
    """Words of letters and digits that hold two digits or more."""
    for found in _TOKEN.finditer(text):
        code = _squeezed(found[0])
        if (
            len(code) > 2
            and sum(map(str.isdigit, code)) > 1
            and not _NOT_A_CODE.fullmatch(found[0])
        ):
            yield Value(found[0], found.start(), frozenset([code]))


def _squeezed(text: str) -> str:
    return re.sub(r"[\W_]+", "", text.casefold())


_READERS: dict[ValueKind, Callable[[str], Iterator[Value]]] = {
    "time": _times,
    "date": _dates,
    "code": _codes,
}
