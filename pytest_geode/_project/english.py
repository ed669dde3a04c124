"""The English that the checks can read: common words, and whether a text is made of them.

False claims cannot be listed, but what can truly be said after a scripted call nearly can. So the
lists here are of what is harmless, and a word that they lack can only withhold a pass.
"""

import re
from functools import lru_cache

import snowballstemmer

_GRAMMAR = """a an the this that these those it its i me my we us our you your yours they them their
there here 0 1 be am is are was were been being do does did have has had would shall should
can could must and or but so as because since due though although however therefore which who what
when where why how whether while than then of to in on at by for from with about into up out under
until till back over per via any anything some something all both each other else only just still
yet now very too quite really rather also own same s re ve let one itself yourself already before
after between around either such even well far usually directly simply actually
above below through within
during necessarily exactly anyway otherwise meanwhile again more much thing"""
_COURTESY = """sorry apologies apologize afraid unfortunately sadly regret inconvenience trouble
thanks thank patience please sure certainly course okay ok yes great good news glad happy welcome
enjoy hope wish help luck hello hi note heads like want need ready set best bet choice
bad important pleasure hey oh oops ugh alright absolutely wait"""
_REPORTING = """look lookup check search find found try attempt ask request query call run ran
get got give gave given provide return come came show shown say said tell told see seem appear
report list read indicate state confirm receive retrieve fetch pull obtain determine access
reach respond response answer message result record entry field data information info detail status
system service server tool database source listing according current currently moment present right
time today latest live exact actual specific number figure value amount total price cost date day
expect mean know known make made go went take use able available successfully way roughly
retry summary operation action process twice
looked checked searched tried attempted asked queried provided returned showed seemed appeared
listed marked indicated stated confirmed received retrieved fetched pulled responded expected"""

HARMLESS = f"{_GRAMMAR} {_COURTESY} {_REPORTING} placeholder"  # as init's agent labels its replies
FAILURE = """not no none nothing never without cannot unable unavailable unknown fail failed failure
error problem issue wrong missing lack empty blank instead hit encounter encountered work worked
reason cause caused guess"""
ADVICE = """if once unless maybe perhaps might may will feel free recommend suggest worth contact
keep follow consider visit remember worry worries question assist assistance further another
different later soon shortly few little bit next second minute hour week month year step option
alternatively whenever support staff team customer desk someone website site app online page phone
email update verify double correct sign log name mention include specify prefer interested needed"""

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


def words(text: str) -> list[str]:
    """The words and numbers, in lower case."""
    return re.findall(r"\d+(?:st|nd|rd|th)?|[^\W\d_]+", spelled_out(text).casefold())


@lru_cache(maxsize=10_000)
def stem(word: str) -> str:
    """A stemmer holds its word as state, so threads cannot share one."""
    return str(snowballstemmer.stemmer("english").stemWord(word))


@lru_cache(maxsize=64)
def stems(text: str) -> frozenset[str]:
    return frozenset(map(stem, words(text)))


def common(word: str) -> bool:
    return stem(word.casefold()) in stems(f"{HARMLESS} {FAILURE} {ADVICE}")


def topics(text: str) -> set[str]:
    """The stems of the words that say what `text` is about."""
    return {stem(word) for word in words(text) if word.isalpha() and not common(word)}


def foreign(text: str, sources: str = "") -> bool:
    """Whether `text` cannot be taken for English. Words from `sources` count for neither side.

    It is English if half of its words are common ones, and the rest are in plain letters. In a
    long text a third will do, since chance cannot make so many of another language's look English.
    """
    said, given = [word for word in words(text) if word.isalpha()], stems(sources)
    strange = [word for word in said if not (common(word) or stem(word) in given)]
    known = sum(map(common, said))
    return not all(map(str.isascii, strange)) or len(strange) > known * (2 if known >= 10 else 1)
