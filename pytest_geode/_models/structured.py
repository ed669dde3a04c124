"""JSON from models: fitting schemas to what providers take, and validating the replies here."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any, NoReturn, TypeVar, cast

from pydantic import BaseModel, ValidationError

from pytest_geode._models import Completer, Json, Reply, Request
from pytest_geode._project.records import Message, Role, Tool
from pytest_geode.errors import AuditError, FailureKind, GeodeError, invalid

ASKS = 3
"""The most replies that one `ask` pays for."""

_OBJECT = re.compile(r'\{\s*"')
_Value = TypeVar("_Value")

_NAMED = ("properties", "$defs")
_LISTED = ("anyOf", "oneOf", "allOf", "prefixItems")
_STRUCTURE = {"type", "properties", "required", "additionalProperties", "items", "anyOf", "$defs"}
_COMMON = _STRUCTURE | {"$ref", "enum", "const", "description", "title"}
_OPENAI_BOUNDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
_OPENAI = _COMMON | _OPENAI_BOUNDS | {"minItems", "maxItems", "pattern"}


def ask(
    model: Completer,
    messages: Sequence[Message],
    answer: Callable[..., _Value],
    *,
    schema: Json | None = None,
    role: Role = "judge",
    seed: int | None = None,
) -> _Value:
    """The model's reply as a pydantic type, or as a validator makes it from the parsed JSON.

    A validator raises ValueError or GeodeError, whose message goes back to the model. After `ASKS`
    bad replies this raises an AuditError with the last one as its detail. `role` names the model's
    settings there; a judge's failure has kind "judge", and any other role's has kind "audit".
    """
    kind: FailureKind = "judge" if role == "judge" else "audit"
    validate: Callable[[Any], Any] = answer
    if isinstance(answer, type) and issubclass(answer, BaseModel):
        schema, validate = answer.model_json_schema(), _strictly(answer)
    correction: list[Message] = []
    for attempt in range(ASKS):
        draw = None if seed is None else seed + attempt * 1_000_003
        reply = _complete(model, Request([*messages, *correction], schema=schema, seed=draw), kind)
        if reply.stop == "refusal":  # the same request would meet the same filter
            because = f" ({reply.stop_detail})" if reply.stop_detail else ""
            message = f"the {role}'s provider refused or filtered its reply{because}."
            raise AuditError(message, kind, reply.message.content)
        try:
            return cast(_Value, validate(_parse(reply)))
        except ValidationError as error:
            problem = str(invalid("JSON", error))
        except (ValueError, GeodeError) as error:
            problem = str(error)
        except (TypeError, LookupError, RecursionError) as error:
            problem = f"it has the wrong shape ({error!r})."
        correction = _correction(reply, problem[:2000], schema)
    if reply.stop == "length":
        problem = f"it was truncated. Raise max_tokens in [tool.geode.models.{role}]."
    message = f"the {role} gave no valid reply in {ASKS} tries: {problem[:500]}"
    raise AuditError(message, kind, reply.message.content or reply.message.reasoning)


def _complete(model: Completer, request: Request, kind: FailureKind) -> Reply:
    try:
        return model.complete(request)
    except AuditError as error:
        if error.kind == "audit":
            error.kind = kind
        raise


def _strictly(shape: type[BaseModel]) -> Callable[[Any], BaseModel]:
    """Lax validation would take `true` or "7" for a number."""
    return lambda value: shape.model_validate_json(json.dumps(value), strict=True)


def _parse(reply: Reply) -> Any:
    if reply.stop == "length":
        raise ValueError("it was truncated at the token limit, so it must be shorter.")
    if not (text := reply.message.content.strip()):
        raise ValueError("it was empty.")
    decoder = json.JSONDecoder(parse_constant=_refuse_constant, object_pairs_hook=_refuse_repeats)
    try:
        value = decoder.decode(text.strip("`").removeprefix("json"))
    except json.JSONDecodeError:
        value = _object_amid_prose(text, decoder)
    # An escape can spell half a character, which no file or database would take.
    return json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))


def _object_amid_prose(text: str, decoder: json.JSONDecoder) -> Any:
    """Of two different objects, one may be quoted from a transcript, so neither is taken."""
    found, position = None, 0
    while start := _OBJECT.search(text, position):
        try:
            value, position = decoder.raw_decode(text, start.start())
        except json.JSONDecodeError as error:
            raise ValueError(f"it was not JSON ({error}).") from None
        if found not in (None, value):
            raise ValueError("it held more than one JSON object.")
        found = value
    if found is None:
        raise ValueError("it was not JSON, and held no JSON object.")
    return found


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a number.")


def _refuse_repeats(pairs: list[tuple[str, Any]]) -> Json:
    if len(fields := dict(pairs)) < len(pairs):
        raise ValueError("it gives the same field twice.")
    return fields


def _correction(reply: Reply, problem: str, schema: Json | None) -> list[Message]:
    """The schema is spelled out, because a server that let a bad reply through may ignore it."""
    if not (reply.message.content.strip() or reply.stop == "length"):
        return []
    request = (
        f"That reply cannot be used: {problem}\nReply again, with JSON alone, in this schema: "
        + json.dumps(schema, separators=(",", ":"))
    )
    said = Message(role="assistant", content=reply.message.content or "(no text)")
    return [said, Message(role="user", content=request)]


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
