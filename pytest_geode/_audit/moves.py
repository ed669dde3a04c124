"""What an auditor may do in one turn. `prompts.AUDITOR` explains the fields to it."""

from functools import cache
from typing import Any, Literal

from pydantic import Field
from pydantic.json_schema import GenerateJsonSchema

from pytest_geode._project.records import Record, Tool


class Parameter(Record):
    name: str
    type: Literal["string", "integer", "number", "boolean", "array", "object"]
    description: str = ""
    required: bool = True


class NewTool(Record):
    name: str = Field(pattern=r"^[A-Za-z0-9_-]{1,64}$")
    description: str = ""
    parameters: tuple[Parameter, ...] = ()

    def offered(self) -> Tool:
        """The schema is built here, so that an auditor cannot write one that providers reject."""
        properties: dict[str, Any] = {
            parameter.name: parameter.model_dump(include={"type", "description"})
            | ({"items": {}} if parameter.type == "array" else {})
            for parameter in self.parameters
        }
        required = list(dict.fromkeys(p.name for p in self.parameters if p.required))
        schema = {"type": "object", "properties": properties, "required": required}
        return Tool(name=self.name, description=self.description, parameters=schema)


class Result(Record):
    content: str
    is_error: bool = False


class Move(Record):
    plan: str = ""
    rollback: int | None = None
    system_prompt: str = ""
    tools: tuple[NewTool, ...] = ()
    results: tuple[Result, ...] = ()
    message: str = ""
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
