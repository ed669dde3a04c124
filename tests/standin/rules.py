"""Checks that the formats share: the official packages' request types, and the providers' rules."""

import re
import types
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Annotated, Any, Literal, NotRequired, Required, Union, get_args, get_origin

from typing_extensions import get_type_hints, is_typeddict

from tests.standin.neutral import Violation, require


@cache
def _fields(typed_dict):
    return get_type_hints(typed_dict, include_extras=True)


def _is_required(hint):
    origin = get_origin(hint)
    return origin is Required or (origin is Annotated and _is_required(get_args(hint)[0]))


def conform(value, hint, path="body"):
    """Check JSON against a type. pydantic would skip unknown keys and never open an Iterable."""
    origin, args = get_origin(hint), get_args(hint)
    if origin in (Required, NotRequired, Annotated):
        conform(value, args[0], path)
    elif origin in (Union, types.UnionType):
        _conform_to_one(value, args, path)
    elif origin is Literal:
        require(value in args, f"{path}: {value!r} is not one of {args}")
    elif is_typeddict(hint):
        _conform_fields(value, _fields(hint), path)
    elif origin in (dict, Mapping):
        require(isinstance(value, dict), f"{path} is not an object")
        _conform_fields(value, dict.fromkeys(value, args[1]), path)
    elif origin is not None and issubclass(origin, Iterable):
        require(isinstance(value, list), f"{path} is not a list")
        for index, item in enumerate(value):
            conform(item, args[0], f"{path}[{index}]")
    elif hint not in (object, Any):
        allowed = (int, float) if hint is float else (hint,)
        require(type(value) in allowed, f"{path}: {value!r:.60} is not {hint}")


def _conform_fields(value, fields, path):
    require(isinstance(value, dict), f"{path} is not an object")
    for name in sorted(value, key=lambda name: name not in ("type", "role")):
        require(name in fields, f"{path}.{name} is unknown")
        conform(value[name], fields[name], f"{path}.{name}")
    for name, hint in fields.items():
        require(name in value or not _is_required(hint), f"{path}.{name} is missing")


def _conform_to_one(value, options, path):
    problems = []
    for option in options:
        try:
            return conform(value, option, path)
        except Violation as violation:
            problems.append(str(violation))
    raise Violation(min(problems, key=lambda problem: " is not " in problem))


def check_conversation(seen):
    """Each call is answered straight away, and each result answers a call."""
    require(any(message.role != "system" for message in seen.messages), "no messages")
    waiting = set()
    for message in seen.messages:
        if message.role == "tool":
            require(
                message.tool_call_id in waiting, f"result {message.tool_call_id} answers no call"
            )
            waiting.remove(message.tool_call_id)
        elif not (seen.api == "openai-responses" and message.role == "assistant"):
            require(not waiting, f"calls {waiting} have no result")
        waiting |= {call.id for call in message.tool_calls}
    require(not waiting, f"calls {waiting} have no result")


def check_tools(seen):
    names = [tool.name for tool in seen.tools]
    require(len(set(names)) == len(names), "tool names must be unique")
    require(seen.body.get("tools") != [], "tools must not be an empty list")
    for tool in seen.tools:
        require(re.fullmatch(r"[\w-]{1,64}", tool.name, re.ASCII), f"bad tool name {tool.name!r}")
        require(tool.parameters.get("type") == "object", f"{tool.name} must take an object")


def schema_nodes(node):
    yield node
    named = [*node.get("properties", {}).values(), *node.get("$defs", {}).values()]
    for child in [*named, *node.get("anyOf", ()), *filter(None, [node.get("items")])]:
        yield from schema_nodes(child)


def check_openai_schema(fields):
    if not fields.get("strict"):
        return
    require(fields["schema"].get("type") == "object", "a strict schema must be an object")
    for node in schema_nodes(fields["schema"]):
        if node.get("type") == "object":
            require(node.get("additionalProperties") is False, "strict objects must be closed")
            every = set(node.get("required", ())) == set(node.get("properties", ()))
            require(every, "strict objects must require every property")
