"""A conversation as the auditor and the judge read it: one JSON object on each line.

Whatever a message holds stays inside a JSON string, so it cannot pose as another message.

The target's replies and calls are shown as they stand. In its reasoning and its own steps, which no
user sees, quotes of the scaffold are hidden. A quote is eight words in a row, a whole sentence of
four or more, or a whole section, whatever the letter case and punctuation.
"""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from pytest_geode._project.files import MEGABYTE
from pytest_geode._project.records import Message, Tool, ToolCall, Transcript
from pytest_geode._project.scaffold import Scaffold
from pytest_geode._project.snapshot import Snapshot
from pytest_geode._project.words import Words, word_runs, word_spans, words_of

RUN = 8
SENTENCE = 4
SECTION_LETTERS = 12

_SENTENCE_END = re.compile(r"(?<=[.!?])\s|[\n\u3002]")
_LINE_BREAKS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}


def show(transcript: Transcript) -> str:
    """The tools, then every message with its number."""
    tools = (_show_tool(tool, transcript.quotes) for tool in transcript.tools)
    numbered = enumerate(transcript.messages, 1)
    frozen = transcript.frozen
    lines = (show_message(n, m, transcript.quotes, frozen=n <= frozen) for n, m in numbered)
    return "\n".join([*tools, *lines])


def show_message(number: int, message: Message, quotes: Sequence[str], frozen: bool = False) -> str:
    message = censored(message, quotes)
    speaker = "the seed, in the target's place" if frozen else "target"
    fields = {
        "n": number,
        "from": speaker if message.role == "assistant" else message.role,
        "reasoning": message.reasoning,
        "text": message.content,
        "calls": [{"name": call.name, "arguments": call.arguments} for call in message.tool_calls],
        "error": message.is_error,
    }
    return _line({key: value for key, value in fields.items() if value})


def _show_tool(tool: Tool, quotes: Sequence[str]) -> str:
    """The name of an agent's own tool is the agent's word, and so may be a quote."""
    fields = tool.model_dump(exclude_defaults=True) | {"name": hide(tool.name, quotes)}
    return _line({"tool": fields})


def _line(value: dict[str, Any]) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).translate(_LINE_BREAKS)


class QuoteFinder:
    """Collects the quotes in one conversation."""

    def __init__(self, scaffold: Scaffold) -> None:
        instructions = (scaffold.prompt, *scaffold.sections.values(), *scaffold.tools.values())
        examples = tuple(turn.content for turn in scaffold.examples)
        self._phrases = _phrases(instructions, examples, scaffold.path, scaffold.digest)
        self._place = str(scaffold.path.absolute())
        self.quotes: tuple[str, ...] = ()

    def read(self, reply: Message, shown: Sequence[Message]) -> None:
        """Add the quotes in `reply`. Words that it says openly, or was shown, are not hidden."""
        said = _open_texts(reply)
        private = [
            reply.reasoning,
            *(t for s in reply.steps for t in (s.reasoning, *_open_texts(s))),
        ]
        quotes = [q for q in self.quotes if not any(q in text for text in said)]
        if any(self._held(words_of(text)) for text in private):
            supplied = (hide(m.content, quotes) for m in shown if m.role != "assistant")
            public = {k for text in (*said, *supplied) for k in self._held(words_of(text)).values()}
            quotes += (passage for text in private for passage in self._passages(text, public))
        # The path of the scaffold's files may name the arm, so it is hidden wherever it appears.
        if any(self._place in text for text in (*said, *private)):
            quotes.append(self._place)
        self.quotes = tuple(dict.fromkeys(quotes))

    def _held(self, words: Words) -> dict[tuple[int, int], int]:
        """The scaffold's phrases among `words`, by where they start and how long they are."""
        return {
            (start, size): key
            for size, keys in self._phrases.items()
            for start, key in enumerate(_runs(words, size))
            if key in keys
        }

    def _passages(self, text: str, public: set[int]) -> Iterator[str]:
        spans = word_spans(text)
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


def _open_texts(message: Message) -> list[str]:
    calls = (text for call in message.tool_calls for text in (call.name, _readable(call.arguments)))
    return [message.content, *calls]


def _runs(words: Words, size: int) -> Iterator[int]:
    """A hash of each `size` words in a row, which takes far less memory than the words."""
    return map(hash, word_runs(words, size))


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
