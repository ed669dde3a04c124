"""YAML that users write, alone or as the front matter of a Markdown file.

Only JSON's values are read, so that `no`, `09:30`, `0042` and `2026-05-01` stay text.
"""

import re
from typing import Any, Self

import yaml

from pytest_geode.errors import GeodeError

MAX_DEPTH = 40
MAX_EXPANDED = 2_000_000
"""Characters that a document's aliases may add to it."""

_OPENING = re.compile(r"\s*+---+[ \t]*$\n?", re.MULTILINE)
_CLOSING = re.compile(r"^(?:---+|\.\.\.)[ \t]*$", re.MULTILINE)
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,30})(\.[0-9]+(?:[eE][-+]?[0-9]{1,3})?)?")
_WORDS = {
    spelling: value
    for word, value in {"": None, "~": None, "null": None, "true": True, "false": False}.items()
    for spelling in (word, word.title(), word.upper())
}
_TAG = "tag:yaml.org,2002:"


class WrittenFloat(float):
    """A number whose `str` is the text in the file, so that 3.10 can still serve as a version."""

    text: str

    def __new__(cls, text: str | float) -> Self:
        number = super().__new__(cls, text)
        number.text = str(text)
        return number

    def __str__(self) -> str:
        return self.text


class _Reader:
    """Builds values from the parser's events in one pass, refusing what is over the limits."""

    def __init__(self, text: str, source: object) -> None:
        self._next = yaml.CSafeLoader(text).get_event
        self._source = source
        self._size = self._added = self._deepest = 0
        self._anchors: dict[str, tuple[Any, int, int]] = {}  # value, size and height

    def document(self) -> Any:
        self._next()
        if isinstance(self._next(), yaml.StreamEndEvent):
            return None
        value = self._value(self._next(), 0)
        self._next()
        if not isinstance(event := self._next(), yaml.StreamEndEvent):
            raise self._error(event, "a second YAML document starts here. Keep one in a file.")
        return value

    def _value(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event, depth)
        if event.tag and event.tag.removeprefix(_TAG) not in ("str", "int", "float", "bool"):
            raise self._error(event, f"broken YAML: {event.tag} is a tag. Quote or remove it.")
        start, outer, self._deepest = self._size, self._deepest, depth
        self._size += 1
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            self._size += len(event.value)
            plain = event.tag != _TAG + "str" and not event.style
            value = _plain(event.value) if plain else event.value
        elif isinstance(event, yaml.MappingStartEvent):
            value = self._mapping(self._descend(event, depth + 1))
        else:
            value, inner = [], self._descend(event, depth + 1)
            while not isinstance(item := self._next(), yaml.SequenceEndEvent):
                value.append(self._value(item, inner))
        if event.anchor:
            self._anchors[event.anchor] = value, self._size - start, self._deepest - depth
        self._deepest = max(outer, self._deepest)
        return value

    def _mapping(self, depth: int) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        while not isinstance(key := self._next(), yaml.MappingEndEvent):
            if not isinstance(key, yaml.ScalarEvent):
                raise self._error(key, "broken YAML: a key must be text. Quote text with '{{'.")
            if key.value in own:
                raise self._error(key, f"the key {key.value!r} is given twice. Keep one.")
            self._size += len(key.value)
            value = self._value(self._next(), depth)
            if key.value != "<<" or key.style:
                own[key.value] = value
                continue
            for part in reversed(value) if isinstance(value, list) else [value]:
                if not isinstance(part, dict):
                    raise self._error(key, "broken YAML: `<<` takes lines of 'key: value'.")
                merged |= part
        return merged | own

    def _alias(self, event: yaml.AliasEvent, depth: int) -> Any:
        if event.anchor not in self._anchors:
            raise self._error(
                event,
                f"the YAML alias *{event.anchor} does not name a finished value above it. Quote "
                "text that starts with '*'.",
            )
        value, size, height = self._anchors[event.anchor]
        self._descend(event, depth + height)
        self._size += size
        self._added += size
        if self._added > MAX_EXPANDED:
            raise self._error(
                event,
                f"the file grows by over {MAX_EXPANDED:,} characters once its YAML aliases are "
                "written out. Use fewer aliases.",
            )
        return value

    def _descend(self, event: Any, depth: int) -> int:
        if depth > MAX_DEPTH:
            raise self._error(event, f"the YAML nests deeper than {MAX_DEPTH} levels. Flatten it.")
        self._deepest = max(self._deepest, depth)
        return depth

    def _error(self, event: Any, problem: str) -> GeodeError:
        return GeodeError(f"{self._source}, line {event.start_mark.line + 1}: {problem}")


def _plain(text: str) -> Any:
    if number := _NUMBER.fullmatch(text):
        return WrittenFloat(text) if number[1] else int(text)
    return _WORDS.get(text, text)


class _Dumper(yaml.SafeDumper):
    """Quotes the text that any YAML reader would take for another type."""

    def represent_str(self, data: str) -> yaml.ScalarNode:
        # Only double quotes keep every kind of line break. No line in either style can be '---'.
        style = "|" if "\n" in data else None
        if not data.replace("\n", "").isprintable() or _plain(data) is not data:
            style = '"'
        return self.represent_scalar(_TAG + "str", data, style)


_Dumper.add_representer(str, _Dumper.represent_str)
_Dumper.add_representer(WrittenFloat, _Dumper.represent_float)


def load_yaml(text: str, source: object) -> Any:
    """One YAML document as JSON-like values, within `MAX_DEPTH` and `MAX_EXPANDED`."""
    try:
        return _Reader(text, source).document()
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise GeodeError(
            f"{source}{line}: broken YAML: {error.problem}. Indent with spaces, close every "
            "bracket and quote, and quote text that holds ': '."
        ) from None
    except (yaml.YAMLError, ValueError) as error:
        raise GeodeError(f"{source}: broken YAML: {str(error).splitlines()[0]}.") from None


def dump_yaml(value: Any) -> str:
    """The text that `load_yaml` reads back as these JSON-like values."""
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=100)


def split(text: str, source: object) -> tuple[dict[str, Any], str]:
    """A Markdown file's front matter, which is empty if it has none, and its stripped body."""
    opening = _OPENING.match(text)
    if not opening:
        return {}, text.strip()
    closing = _CLOSING.search(text, opening.end())
    if not closing:
        raise GeodeError(f"{source}: the front matter never ends. Close it with a line of '---'.")
    # Blank lines stand in for the opening, so that errors cite the file's own line numbers.
    fields = load_yaml(
        "\n" * opening[0].count("\n") + text[opening.end() : closing.start()], source
    )
    if not isinstance(fields, dict | None):
        raise GeodeError(f"{source}: the front matter must be lines of 'key: value'.")
    return fields or {}, text[closing.end() :].strip()
