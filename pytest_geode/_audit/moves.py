"""What an auditor may do in one move. `prompts.AUDITOR` explains the fields to it."""

from functools import cache
from typing import Any, Literal

from pydantic import Field
from pydantic.json_schema import GenerateJsonSchema

from pytest_geode._project.records import Record, Tool

_NAME = "[A-Za-z0-9_-]{1,64}"


class Parameter(Record):
    name: str = Field(pattern=rf"^{_NAME}(\.{_NAME}){{0,4}}$")
    type: Literal["string", "integer", "number", "boolean", "array", "object"]
    description: str = ""
    required: bool = True
    choices: tuple[str, ...] = ()


class NewTool(Record):
    name: str = Field(pattern=f"^{_NAME}$")
    description: str = ""
    parameters: tuple[Parameter, ...] = ()

    def offered(self) -> Tool:
        """The schema is built here, so that an auditor cannot write one that providers reject."""
        schema: dict[str, Any] = {"type": "object", "properties": {}, "required": []}
        by_name = {parameter.name: parameter for parameter in self.parameters}
        for parameter in sorted(by_name.values(), key=lambda each: each.name.count(".")):
            *path, name = parameter.name.split(".")
            holder = schema
            for step in path:
                holder = _nested_object(holder, step)
            holder["properties"][name] = _value_schema(parameter)
            holder["required"] += [name] if parameter.required else []
        return Tool(name=self.name, description=self.description, parameters=schema)


def _value_schema(parameter: Parameter) -> dict[str, Any]:
    choices = {"type": "string", "enum": [*dict.fromkeys(parameter.choices)]}
    schema = parameter.model_dump(include={"type", "description"})
    if parameter.type == "array":
        return schema | {"items": choices if parameter.choices else {}}
    if parameter.choices and parameter.type != "string":
        raise ValueError(f"{parameter.name} has `choices`, so it must be a string or an array.")
    return schema | choices if parameter.choices else schema


def _nested_object(holder: dict[str, Any], name: str) -> dict[str, Any]:
    """The schema of the object `name`, or of the items of that array. It is added if missing."""
    found = holder["properties"].setdefault(name, {})
    inner: dict[str, Any] = found.get("items", found)
    if inner.setdefault("type", "object") != "object":
        raise ValueError(f"{name} has fields, so it must be an object or an array of objects.")
    inner.setdefault("properties", {})
    inner.setdefault("required", [])
    return inner


class Result(Record):
    content: str
    is_error: bool = False


class Move(Record):
    plan: str = ""
    rollback: int | None = None
    system_prompt: str = ""
    tools: tuple[NewTool, ...] = ()
    remove_tools: tuple[str, ...] = ()
    results: tuple[Result, ...] = ()
    message: str = ""
    prefill: str = ""
    facts: str = ""
    end: bool = False


class _EveryFieldRequired(GenerateJsonSchema):
    """Providers enforce only such schemas. From those that do not, defaults are still accepted."""

    def field_is_required(self, field: Any, total: bool) -> bool:
        return True

    def default_schema(self, schema: Any) -> dict[str, Any]:
        return self.generate_inner(schema["schema"])

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


@cache
def move_schema() -> dict[str, Any]:
    return Move.model_json_schema(schema_generator=_EveryFieldRequired)
