"""Asking a model for JSON, and trusting only what passes validation here."""

import json
import re
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeVar, overload

from pydantic import BaseModel, ValidationError

from pytest_geode._models.base import Completer, Json, Reply, Request
from pytest_geode._project.records import Message, Role
from pytest_geode.errors import AuditError, FailureKind, GeodeError, invalid

ASKS = 3
"""The most replies that one `ask` pays for."""

_OBJECT = re.compile(r'\{\s*"')
_Shape = TypeVar("_Shape", bound=BaseModel)
_Value = TypeVar("_Value")


@overload
def ask(
    model: Completer,
    messages: Sequence[Message],
    answer: type[_Shape],
    *,
    role: Role = ...,
    seed: int | None = ...,
) -> _Shape: ...
@overload
def ask(
    model: Completer,
    messages: Sequence[Message],
    answer: Callable[[Any], _Value],
    *,
    schema: Json,
    role: Role = ...,
    seed: int | None = ...,
) -> _Value: ...
def ask(
    model: Completer,
    messages: Sequence[Message],
    answer: Callable[..., Any],
    *,
    schema: Json | None = None,
    role: Role = "judge",
    seed: int | None = None,
) -> Any:
    """The model's reply as a pydantic type, or as a validator makes it from the parsed JSON.

    A validator raises ValueError or GeodeError, whose message goes back to the model. After `ASKS`
    bad replies this raises an AuditError with the last one as its detail. `role` names the model's
    settings there; a judge's failure has kind "judge", and any other role's has kind "audit".
    """
    kind: FailureKind = "judge" if role == "judge" else "audit"
    validate = answer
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
            return validate(_parse(reply))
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


def _strictly(shape: type[_Shape]) -> Callable[[Any], _Shape]:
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
