"""YAML that users write, alone or as the front matter of a Markdown file."""

import re
from typing import Any

import yaml

from pytest_geode.errors import GeodeError

MAX_DEPTH = 40
MAX_EXPANDED = 2_000_000
"""Characters of content once every alias is written out."""

_OPENING = re.compile(r"\s*+---+[ \t]*$\n?", re.MULTILINE)
_CLOSING = re.compile(r"^(?:---+|\.\.\.)[ \t]*$", re.MULTILINE)
_TAG = "tag:yaml.org,2002:"
_SCALARS = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"-?(?:0|[1-9][0-9]{0,30})",
    "float": r"-?(?:0|[1-9][0-9]{0,30})\.[0-9]+(?:[eE][-+]?[0-9]{1,3})?",
    "merge": r"<<",
}


class _Loader(yaml.CSafeLoader):
    """Gives JSON's values only, so that `no`, `09:30`, `0042` and `2026-05-01` stay as written."""

    yaml_implicit_resolvers: dict[Any, Any] = {}
    yaml_constructors = {
        tag: make
        for tag, make in yaml.SafeLoader.yaml_constructors.items()
        if tag is None or tag.removeprefix(_TAG) in {*_SCALARS, "str", "seq", "map"}
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        if not isinstance(node, yaml.MappingNode):
            raise ValueError("only 'key: value' lines can be tagged !!map")
        self.flatten_mapping(node)
        return {self.construct_scalar(k): self.construct_object(v, deep) for k, v in node.value}


class _Dumper(yaml.SafeDumper):
    """Quotes the text that `_Loader`, or any other YAML reader, would take for another type."""

    def represent_str(self, data: str) -> yaml.ScalarNode:
        # Only double quotes keep every kind of line break, and no line inside them can be '---'.
        return self.represent_scalar(_TAG + "str", data, None if data.isprintable() else '"')


_Dumper.add_representer(str, _Dumper.represent_str)
for _name, _pattern in _SCALARS.items():
    for _side in (_Loader, _Dumper):
        _side.add_implicit_resolver(_TAG + _name, re.compile(rf"(?:{_pattern})\Z"), None)


def load_yaml(text: str, source: object) -> Any:
    """One YAML document as JSON-like values, within `MAX_DEPTH` and `MAX_EXPANDED`."""
    try:
        _check_limits(text, source)
        _refuse_repeated_keys(yaml.compose(text, _Loader), source)
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise GeodeError(
            f"{source}{line}: broken YAML: {error.problem}. Indent with spaces, close every "
            "bracket and quote, and quote text that holds ': '."
        ) from None
    except (yaml.YAMLError, ValueError, LookupError) as error:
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


def _check_limits(text: str, source: object) -> None:
    """Measure the document from its events, before anything recursive is built from it."""
    size = 0
    open_nodes: list[tuple[str | None, int, int]] = []  # anchor, size at its start, height so far
    anchors: dict[str | None, tuple[int, int]] = {}  # size and height
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            open_nodes.append((event.anchor, size, 0))
            size, height = size + 1, 0
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start, height = open_nodes.pop()
            height += 1
            anchors[anchor] = size - start, height
        elif isinstance(event, yaml.ScalarEvent):
            anchors[event.anchor] = len(event.value) + 1, 0
            size, height = size + len(event.value) + 1, 0
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                raise GeodeError(
                    f"{source}: the YAML alias *{event.anchor} does not name a finished value "
                    "above it. Quote text that starts with '*'."
                )
            added, height = anchors[event.anchor]
            size += added
        else:
            continue
        if open_nodes and height > open_nodes[-1][2]:
            open_nodes[-1] = (*open_nodes[-1][:2], height)
        if len(open_nodes) + height > MAX_DEPTH:
            raise GeodeError(f"{source} nests deeper than {MAX_DEPTH} levels. Flatten it.")
        if size > max(MAX_EXPANDED, 2 * len(text)):
            raise GeodeError(
                f"{source} is over {MAX_EXPANDED:,} characters once its YAML aliases are written "
                "out. Use fewer aliases."
            )


def _refuse_repeated_keys(node: yaml.Node | None, source: object) -> None:
    """PyYAML would silently keep the last, and so drop a check or a result."""
    if isinstance(node, yaml.SequenceNode):
        for item in node.value:
            _refuse_repeated_keys(item, source)
    elif isinstance(node, yaml.MappingNode):
        seen = set()
        for key, value in node.value:
            if (name := str(key.value)) in seen:
                raise GeodeError(
                    f"{source}, line {key.start_mark.line + 1}: the key {name!r} is given twice. "
                    "Keep one."
                )
            seen.add(name)
            _refuse_repeated_keys(value, source)
