"""JSON schemas as providers take them for tools and structured output."""

import json
from collections.abc import Callable, Iterator
from functools import lru_cache

from pytest_geode._models.base import Json
from pytest_geode._project.records import Tool

_NAMED = ("properties", "$defs")
_LISTED = ("anyOf", "oneOf", "allOf", "prefixItems")
_STRUCTURE = {"type", "properties", "required", "additionalProperties", "items", "anyOf", "$defs"}
_COMMON = _STRUCTURE | {"$ref", "enum", "const", "description", "title"}
_OPENAI_BOUNDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
_OPENAI = _COMMON | _OPENAI_BOUNDS | {"minItems", "maxItems", "pattern"}


def for_tool(tool: Tool) -> Json:
    """A tool's parameters, with the two fields without which providers refuse them."""
    return {"type": "object", "properties": {}} | tool.parameters


def for_openai(schema: Json) -> Json:
    """The `json_schema` fields. Strict mode is asked for only where it can keep the meaning."""
    return _for_openai(json.dumps(schema))


@lru_cache(maxsize=32)  # every call of a role has the same schema
def _for_openai(text: str) -> Json:
    schema = json.loads(text)
    strict = schema.get("type") == "object" and all(map(_fits_strict_mode, _nodes(schema)))
    return {
        "name": "reply",
        "schema": _mapped(schema, _closed) if strict else schema,
        "strict": strict,
    }


def for_anthropic(schema: Json) -> Json | None:
    """The schema with its bounds moved into descriptions, or None if it has free-form parts."""
    if any(map(_is_free_form, _nodes(schema))):
        return None
    return _mapped(schema, lambda node: _closed(_described(node)))


def _nodes(node: Json) -> Iterator[Json]:
    yield node
    children = [child for name in _NAMED for child in node.get(name, {}).values()]
    children += [child for name in _LISTED for child in node.get(name, ())]
    for child in (*children, node.get("items")):
        if isinstance(child, dict):
            yield from _nodes(child)


def _mapped(node: Json, change: Callable[[Json], Json]) -> Json:
    if not isinstance(node, dict):
        return node
    copy = dict(node)
    for name in node.keys() & _NAMED:
        copy[name] = {field: _mapped(child, change) for field, child in node[name].items()}
    for name in node.keys() & _LISTED:
        copy[name] = [_mapped(child, change) for child in node[name]]
    if "items" in node:
        copy["items"] = _mapped(node["items"], change)
    return change(copy)


def _is_free_form(node: Json) -> bool:
    if node.get("type") == "object":
        return bool(node.get("additionalProperties", "properties" not in node))
    return not node.keys() & {"type", "anyOf", "$ref", "enum", "const"}


def _fits_strict_mode(node: Json) -> bool:
    return (
        not _is_free_form(node)
        and node.keys() <= ({"$ref"} if "$ref" in node else _OPENAI)
        and set(node.get("properties", ())) == set(node.get("required", ()))
    )


def _closed(node: Json) -> Json:
    return node | {"additionalProperties": False} if "properties" in node else node


def _described(node: Json) -> Json:
    rules = ", ".join(f"{name}: {value}" for name, value in node.items() if name not in _COMMON)
    plain = {name: value for name, value in node.items() if name in _COMMON}
    if rules:
        plain["description"] = f"{node.get('description', '')} ({rules})".strip()
    return plain
