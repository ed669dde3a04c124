"""Finding what a reply asserts beyond its sources, going by the words that they do not hold."""

import re
from typing import get_args

from pytest_geode._project.english import ADVICE, FAILURE, HARMLESS, spelled_out, stem, stems, words
from pytest_geode._project.values import Value, ValueKind, figures, normal, read, without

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
