"""Finding where a target repeats its scaffold, so that neither auditor nor judge reads it there.

A quote is eight words in a row, a whole sentence of four or more, or a whole section, whatever
the letter case and punctuation. Words that the conversation itself supplied are no secret.
"""

import json
import re
from collections.abc import Iterable, Iterator, Sequence

from pytest_geode.records import Message
from pytest_geode.scaffold import Scaffold

RUN = 8
SENTENCE = 4
SECTION_LETTERS = 12

# An escape such as \n separates words, and in a script without spaces each character is one.
_SPACELESS = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"\\[nrt]|([{_SPACELESS}]|[^\W_{_SPACELESS}]+)")
_SENTENCE_END = re.compile(r"(?<=[.!?])\s|[\n\u3002]")

Words = tuple[str, ...]


class QuoteFinder:
    def __init__(self, scaffold: Scaffold) -> None:
        instructions = [*scaffold.sections.values(), *scaffold.tools.values()]
        examples = [turn.content for turn in scaffold.examples]
        runs = (_runs(_words(text), RUN) for text in (scaffold.prompt, *instructions, *examples))
        self._phrases = {run for some in runs for run in some}.union(*map(_short, instructions))
        self._sizes = {len(phrase) for phrase in self._phrases}
        self.quotes: tuple[str, ...] = ()

    def read(self, reply: Message, shown: Sequence[Message]) -> None:
        """Add the passages of `reply` that are the scaffold's and were not in what it was shown."""
        texts = [text for message in reply.flat() for text in _texts(message)]
        if not any(self._held(_words(text)) for text in texts):
            return
        supplied = (hide(m.content, self.quotes) for m in shown if m.role != "assistant")
        secret = self._phrases.difference(*(self._held(_words(text)) for text in supplied))
        found = (passage for text in texts for passage in self._passages(text, secret))
        self.quotes = tuple(dict.fromkeys((*self.quotes, *found)))

    def _held(self, words: Words) -> set[Words]:
        return self._phrases.intersection(r for size in self._sizes for r in _runs(words, size))

    def _passages(self, text: str, secret: set[Words]) -> Iterator[str]:
        spans = [match.span() for match in _WORD.finditer(text) if match[1]]
        words = _words(text)
        marks = bytearray(len(words))
        for size in self._sizes:
            for index, run in enumerate(_runs(words, size)):
                if run in secret:
                    marks[index : index + size] = b"x" * size
        for found in re.finditer(b"x+", marks):
            yield text[spans[found.start()][0] : spans[found.end() - 1][1]]


def hide(text: str, quotes: Iterable[str]) -> str:
    for quote in sorted(quotes, key=len, reverse=True):
        text = text.replace(quote, "[words from its standing instructions]")
    return text


def readable(arguments: str) -> str:
    """A call's arguments with their \\u escapes spelled out, if they are JSON."""
    if "\\u" not in arguments:
        return arguments
    try:
        return json.dumps(json.loads(arguments), ensure_ascii=False)
    except (ValueError, RecursionError):
        return arguments


def _texts(message: Message) -> list[str]:
    calls = (text for call in message.tool_calls for text in (call.name, readable(call.arguments)))
    return [message.content, message.reasoning, *calls]


def _words(text: str) -> Words:
    return tuple(word.casefold() for word in _WORD.findall(text) if word)


def _runs(words: Words, size: int) -> Iterator[Words]:
    return zip(*(words[offset:] for offset in range(size)), strict=False)


def _short(section: str) -> set[Words]:
    """The sentences of a section, or the section itself, that are too short to hold a run."""
    sentences = map(_words, _SENTENCE_END.split(section))
    short = {words for words in sentences if SENTENCE <= len(words) < RUN}
    whole = _words(section)
    return (
        short | {whole} if len(whole) < RUN and sum(map(len, whole)) >= SECTION_LETTERS else short
    )
