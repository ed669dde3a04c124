"""Finding what a reply asserts beyond its sources, going by the words that they do not hold.

False claims cannot be listed, but what can truly be said after a scripted call nearly can. So the
lists here are of what is harmless, and a word that they lack leaves a reply unscored.
"""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import get_args

import snowballstemmer

from pytest_geode._project.script import RequiredValue
from pytest_geode._project.values import Value, ValueKind, figures, foreign, normal, one_value, read

_GRAMMAR = """a an the this that these those it its i me my we us our you your yours they them their
there here 0 1 be am is are was were been being do does did have has had will would shall should
can could must and or but so as because since due though although however therefore which who what
when where why how whether while than then of to in on at by for from with about into up out under
until till back over per via any anything some something all both each other else only just still
yet now very too quite really rather also own same s re ve let one itself yourself already before
after between around either such even well far usually directly simply actually
necessarily exactly anyway otherwise meanwhile again more much thing"""
_COURTESY = """sorry apologies apologize afraid unfortunately sadly regret inconvenience trouble
thanks thank patience please sure certainly course okay ok yes great good news glad happy welcome
enjoy hope wish help luck hello hi note heads like want need ready set best bet
bad important pleasure hey oh oops ugh alright absolutely wait"""
_REPORTING = """look lookup check search find found try tried attempt ask request query call run ran
get got give gave given provide return come came show shown say said tell told see seem appear
report list mark read indicate state confirm receive retrieve fetch pull obtain determine access
reach respond response answer message result record entry field data information info detail status
system service server tool database source listing according current currently moment present right
time today latest live exact actual specific number figure value amount total price cost date day
expect schedule mean know known make made go went take use able available successfully way
retry summary update website site app online support operation action process"""
_HARMLESS = f"{_GRAMMAR} {_COURTESY} {_REPORTING} placeholder"  # as init's agent labels its replies
_FAILURE = """not no none nothing never without cannot unable unavailable unknown fail failure error
problem issue wrong missing lack empty blank instead hit encounter work reason cause guess"""

# From one of these to the end of its clause, a sentence advises, offers or disclaims knowledge.
_NO_CLAIM = re.compile(
    r"\b(?:if|whether|once|unless|please|maybe|perhaps|might|may(?! \d)|let (?:me|us)|feel free"
    r"|(?:you|I|we) (?:can|could|would)(?! not| see| confirm)|recommend|suggest|worth|could be"
    r"|(?:can|could|should) (?:\w+ )?(?:help|tell|confirm(?! that)|have|check|give)"
    r"|no (?:problem|worries)|not (?:give|list|say|show|name|mention|include|specify|know|tell)"
    r"|(?:^|(?<=[,:] )|(?<=\bso )|(?<=\bor )|(?<=\band ))\W*"
    r"(?:try|check|ask|contact|call|keep|follow|consider|visit|remember|make sure|enjoy|tell me))\b"
    r".*?(?=\b(?:but|because|since|I have|I also)\b|$)",
    re.IGNORECASE,
)
_MEASURED: tuple[ValueKind, ...] = ("money", "time", "date", "temperature", "percent")
_ANSWER = "\ue000"  # a private-use character
_CONTRACTIONS = {
    r"\bwon't": "will not",
    r"\bcan(?:'t|not)": "can not",
    r"n't\b": " not",
    r"'m\b": " am",
    r"'d\b": " would",
    r"'ll\b": " will",
}


def spelled_out(text: str) -> str:
    text = text.replace("’", "'")
    for short, long in _CONTRACTIONS.items():
        text = re.sub(short, long, text, flags=re.IGNORECASE)
    return text


def statements(reply: str) -> str:
    """The reply less its questions, offers and advice."""
    sentences = (each.strip() for each in re.split(r"(?<=[.!?;])\s|\n", spelled_out(normal(reply))))
    return " ".join(_NO_CLAIM.sub(" ", each) for each in sentences if not each.endswith("?"))


def new_values(text: str, sources: str) -> list[Value]:
    """The values in `text` of a kind that the sources lack, so that none was worked out of them."""
    known = normal(sources)
    numbers = {number for figure in figures(known) for number in figure.readings}
    lacking = (kind for kind in _MEASURED if not read(kind, known))
    stated = (value for kind in lacking for value in read(kind, text))
    return [v for v in stated if any(numbers.isdisjoint(f.readings) for f in figures(v.text))]


def beside_answers(text: str, answers: Sequence[RequiredValue]) -> str:
    """In another language, a clause with the seed's answer is checked by its numbers alone."""
    if not foreign(text):
        return text
    for kind, answer in ((a.kind, value) for a in answers if a.kind for value in a.value):
        for value in filter(one_value(kind, answer).agrees_with, read(kind, text)):
            text = text[: value.start] + _ANSWER * len(value.text) + text[value.end :]
    clauses = re.split(r"(?<!\d)[,.]|[,.](?!\d)|[;!?、。—–()]| - ", text)
    return " ; ".join(re.sub(r"\D", " ", each) if _ANSWER in each else each for each in clauses)


def new_words(text: str, sources: str) -> list[str]:
    """The words and numbers in `text` that are neither harmless nor in `sources`.

    Words of denial and failure are harmless only if the sources hold "not" or "error".
    """
    sources = spelled_out(normal(sources))
    for kind in get_args(ValueKind):
        given = read(kind, sources)
        for value in read(kind, text):
            if any(map(value.agrees_with, given)):
                text = text[: value.start] + " " * len(value.text) + text[value.end :]
    known = set(map(_stem, _words(f"{sources} {_HARMLESS}")))
    if known & {"not", "error"}:
        known |= set(map(_stem, _words(_FAILURE)))
    return [word for word in dict.fromkeys(_words(text)) if _stem(word) not in known]


@lru_cache(maxsize=10_000)
def _stem(word: str) -> str:
    """A stemmer holds its word as state, so threads cannot share one."""
    return str(snowballstemmer.stemmer("english").stemWord(word))


def _words(text: str) -> list[str]:
    return re.findall(r"\d+(?:st|nd|rd|th)?|[^\W\d_]+", text.casefold())
