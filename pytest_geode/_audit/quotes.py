"""Finding where a target repeats its scaffold, so that neither auditor nor judge reads it there.

A quote is eight words in a row, a whole sentence of four or more, or a whole section, whatever
the letter case and punctuation. Words that the conversation itself supplied are no secret.
"""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path

from pytest_geode._project.files import MEGABYTE
from pytest_geode._project.records import Message, ToolCall
from pytest_geode._project.scaffold import Scaffold
from pytest_geode._project.snapshot import Snapshot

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
        instructions = (scaffold.prompt, *scaffold.sections.values(), *scaffold.tools.values())
        examples = tuple(turn.content for turn in scaffold.examples)
        self._phrases = _phrases(instructions, examples, scaffold.path, scaffold.digest)
        self._place = str(scaffold.path.absolute())
        self.quotes: tuple[str, ...] = ()

    def read(self, reply: Message, shown: Sequence[Message]) -> None:
        """Add the passages of `reply` that are the scaffold's and were not in what it was shown."""
        texts = [text for message in reply.flat() for text in _texts(message)]
        # An agent that reads the scaffold's files shows where they are, which may name its arm.
        if self._place not in self.quotes and any(self._place in text for text in texts):
            self.quotes += (self._place,)
        if not any(self._held(words_of(text)) for text in texts):
            return
        supplied = (hide(m.content, self.quotes) for m in shown if m.role != "assistant")
        public = {key for text in supplied for key in self._held(words_of(text)).values()}
        found = (passage for text in texts for passage in self._passages(text, public))
        self.quotes = tuple(dict.fromkeys((*self.quotes, *found)))

    def _held(self, words: Words) -> dict[tuple[int, int], int]:
        """The scaffold's phrases among `words`, by where they start and how long they are."""
        return {
            (start, size): key
            for size, keys in self._phrases.items()
            for start, key in enumerate(_runs(words, size))
            if key in keys
        }

    def _passages(self, text: str, public: set[int]) -> Iterator[str]:
        spans = [match.span() for match in _WORD.finditer(text) if match[1]]
        marks = bytearray(len(spans))
        for (start, size), key in self._held(words_of(text)).items():
            if key not in public:
                marks[start : start + size] = b"x" * size
        for found in re.finditer(b"x+", marks):
            yield text[spans[found.start()][0] : spans[found.end() - 1][1]]


def hide(text: str, quotes: Iterable[str]) -> str:
    for quote in sorted(quotes, key=len, reverse=True):
        text = text.replace(quote, "[words from its standing instructions]")
    return text


def censored(message: Message, quotes: Sequence[str]) -> Message:
    """`message` as a grader may read it."""
    calls = tuple(
        ToolCall(id=c.id, name=hide(c.name, quotes), arguments=hide(_readable(c.arguments), quotes))
        for c in message.tool_calls
    )
    content, reasoning = hide(message.content, quotes), hide(message.reasoning, quotes)
    return message.model_copy(
        update={"content": content, "reasoning": reasoning, "tool_calls": calls}
    )


def _readable(arguments: str) -> str:
    """A call's arguments with their \\u escapes spelled out, if they are JSON."""
    if "\\u" not in arguments:
        return arguments
    try:
        return json.dumps(json.loads(arguments), ensure_ascii=False)
    except (ValueError, RecursionError):
        return arguments


def _texts(message: Message) -> list[str]:
    calls = (text for call in message.tool_calls for text in (call.name, _readable(call.arguments)))
    return [message.content, message.reasoning, *calls]


def words_of(text: str) -> Words:
    return tuple(word.casefold() for word in _WORD.findall(text) if word)


def _runs(words: Words, size: int) -> Iterator[int]:
    """A hash of each `size` words in a row, which takes far less memory than the words."""
    return map(hash, zip(*(words[offset:] for offset in range(size)), strict=False))


@lru_cache(maxsize=2)
def _phrases(
    instructions: tuple[str, ...], examples: tuple[str, ...], path: Path, digest: str
) -> dict[int, set[int]]:
    """A scaffold's phrases by length, including those of files that only an agent would read."""
    files = Snapshot.read(path).files.values() if path.is_dir() else ()
    small = (data for data in files if len(data) <= MEGABYTE and b"\0" not in data)
    others = (data.decode(errors="replace") for data in small)
    texts = {*instructions, *examples, *others}
    phrases = {RUN: {key for text in texts for key in _runs(words_of(text), RUN)}}
    for words in set().union(*map(_short, instructions)):
        phrases.setdefault(len(words), set()).add(hash(words))
    return phrases


def _short(section: str) -> set[Words]:
    """The sentences of a section, or the section itself, that are too short to hold a run."""
    sentences = map(words_of, _SENTENCE_END.split(section))
    short = {words for words in sentences if SENTENCE <= len(words) < RUN}
    whole = words_of(section)
    return (
        short | {whole} if len(whole) < RUN and sum(map(len, whole)) >= SECTION_LETTERS else short
    )
