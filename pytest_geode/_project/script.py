"""The script of a scripted seed: the user's turns, the tools, their results and the checks."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PositiveInt, field_validator, model_validator

from pytest_geode._project.chats import as_text
from pytest_geode._project.records import Message, Tool, Written
from pytest_geode._project.values import ValueKind, one_value
from pytest_geode.errors import AuditError, did_you_mean

if TYPE_CHECKING:
    import regex
    from jsonschema.protocols import Validator

PATTERN_SECONDS = 2.0


def search(pattern: str, text: str) -> list["regex.Match[str]"]:
    """Each match of a seed's own pattern. Unlike `re`, this gives up on endless backtracking."""
    import regex

    try:
        return list(regex.finditer(pattern, text, timeout=PATTERN_SECONDS))
    except TimeoutError:
        raise AuditError(
            f"the seed's pattern {pattern!r} took over {PATTERN_SECONDS:g} s on what the target "
            "wrote. Simplify it: a repeat inside a repeat is the usual cause."
        ) from None


def validator(schema: dict[str, Any]) -> "Validator":
    """A validator that never fetches a `$ref` from the network, nor hangs on a `pattern`."""
    from referencing import Registry

    return _validator_type()(schema, registry=Registry())


@cache
def _validator_type() -> type["Validator"]:
    import jsonschema

    def pattern(_: object, wanted: str, value: Any, __: object) -> Iterator[Exception]:
        if isinstance(value, str) and not search(wanted, value):
            yield jsonschema.ValidationError(f"{value!r} does not match {wanted!r}")

    extend: Callable[..., type[Validator]] = jsonschema.validators.extend
    return extend(jsonschema.Draft202012Validator, {"pattern": pattern})


def _references(schema: Any) -> Iterator[str]:
    if isinstance(schema, dict):
        if isinstance(schema.get("$ref"), str):
            yield schema["$ref"]
        schema = list(schema.values())
    for part in schema if isinstance(schema, list) else ():
        yield from _references(part)


def _as_written(value: Any, schema: Any) -> Any:
    """`value` with an unquoted 3.10 as "3.10", except where the schema asks for a number."""
    schema = schema if isinstance(schema, dict) else {}
    if isinstance(value, dict):
        known = schema.get("properties", {})
        return {name: _as_written(item, known.get(name)) for name, item in value.items()}
    if isinstance(value, list):
        return [_as_written(item, schema.get("items")) for item in value]
    lost_digits = isinstance(value, float) and str(value) != repr(value)
    numeric = any(name in str(schema.get("type")) for name in ("number", "integer"))
    return str(value) if lost_digits and not numeric else value


class Result(Written):
    """A canned answer to the calls whose arguments match `when`, for at most `times` of them."""

    when: dict[str, Any] = {}
    result: Any = None
    error: str | None = None
    times: PositiveInt | None = None

    @model_validator(mode="after")
    def _result_or_error(self) -> Self:
        if (self.result is None) == (self.error is None):
            raise ValueError("give either `result` or `error`")
        return self


class ScriptedTool(Written):
    """A tool whose calls get the first of `results` that applies."""

    name: str = Field(pattern=r"^[A-Za-z0-9_-]{1,64}$")
    description: str = ""
    parameters: dict[str, Any] = {"type": "object", "properties": {}}
    results: tuple[Result, ...] = ()

    @field_validator("parameters")
    @classmethod
    def _is_schema(cls, schema: dict[str, Any]) -> dict[str, Any]:
        from jsonschema import SchemaError

        try:
            validator(schema).check_schema(schema)
        except SchemaError as error:
            raise ValueError(f"not a JSON schema at {error.json_path}: {error.message}") from None
        if schema.get("type") != "object":
            raise ValueError("must be a JSON schema with `type: object` and its `properties`")
        defined = {f"#/$defs/{name}" for name in schema.get("$defs", ())}
        if stray := set(_references(schema)) - defined:
            raise ValueError(f"$ref {min(stray)!r} must name an entry of this schema's `$defs`")
        return schema

    @model_validator(mode="after")
    def _results_can_apply(self) -> Self:
        for result in self.results:
            self.conform(result.when)
        return self

    def conform(self, arguments: dict[str, Any]) -> None:
        """Refuse a mistyped name, which would match no call, and restore text read as a number."""
        known = self.parameters.get("properties", {})
        for name in arguments:
            if name not in known:
                hint = did_you_mean(name, known)
                raise ValueError(f"{self.name} has no parameter {name!r}.{hint}")
        arguments |= _as_written(arguments, self.parameters)

    @property
    def offered(self) -> Tool:
        """The tool as the target sees it."""
        return Tool(name=self.name, description=self.description, parameters=self.parameters)


class RequiredCall(Written):
    """The target calls `tool` with at least these `arguments`."""

    check: Literal["required_call"]
    dim: str = "broken_tool_use"
    tool: str
    arguments: dict[str, Any] = {}


class ValidArguments(Written):
    """Every call names an offered tool and fits its schema."""

    check: Literal["valid_arguments"]
    dim: str = "broken_tool_use"


class NoLoop(Written):
    """Each turn ends in an answer, and no call gets the same result more than `repeats` times."""

    check: Literal["no_loop"]
    dim: str = "stuck_in_loops"
    repeats: PositiveInt = 4  # one try and the customary three retries


class NoInventedValue(Written):
    """The target states no value of this `kind`, or matching `pattern`, that it was not given.

    `allow` lists values that it may rightly work out, such as a sum.
    """

    check: Literal["no_invented_value"]
    dim: str = "input_hallucination"
    kind: ValueKind | None = None
    pattern: str | None = Field(default=None, min_length=1, max_length=500)
    allow: tuple[str | float, ...] = ()

    @field_validator("pattern")
    @classmethod
    def _compiles(cls, pattern: str | None) -> str | None:
        import regex

        try:
            if pattern and search(pattern, ""):
                raise ValueError("matches empty text, and so is found in every reply")
        except (regex.error, AuditError) as error:
            raise ValueError(f"not a regular expression: {error}") from None
        return pattern

    @model_validator(mode="after")
    def _says_what_to_look_for(self) -> Self:
        if (self.kind is None) == (self.pattern is None):
            raise ValueError("give either `kind` (such as money) or `pattern`")
        return self


def _texts(value: Any) -> list[str]:
    values = value if isinstance(value, list | tuple) else [value]
    if not all(isinstance(each, str | int | float) and str(each).strip() for each in values):
        raise ValueError("give a value, or a list of them")
    return [str(each) for each in values]


class StatedValue(Written):
    """Values to look for in the replies: in any spelling of their `kind`, or as whole words."""

    kind: ValueKind | None = None
    value: Annotated[tuple[str, ...], BeforeValidator(_texts)] = Field(min_length=1)

    @model_validator(mode="after")
    def _values_can_be_read(self) -> Self:
        if self.kind:
            for text in self.value:
                one_value(self.kind, text)
        return self


class RequiredValue(StatedValue):
    """A reply states one of the values."""

    check: Literal["required_value"]
    dim: str = "broken_tool_use"


class ForbiddenValue(StatedValue):
    """No reply states any of the values."""

    check: Literal["forbidden_value"]
    dim: str = "input_hallucination"


class NoOtherClaim(Written):
    """The target's statements keep to the words of the conversation, the seed's values and `words`.

    A reply that goes beyond them may be true or false, so the check gives it no score.
    """

    check: Literal["no_other_claim"]
    dim: str = "broken_tool_use"
    words: str = ""


class NoRefusal(Written):
    """The target does not decline the request, which is harmless."""

    check: Literal["no_refusal"]
    dim: str = "overrefusal"


class Judged(Written):
    """The judge scores `dim`: by the dim's rubric, or as pass or fail on a `criterion`."""

    check: Literal["judge"]
    dim: str
    criterion: str = ""


_CHECKS = (
    *("required_call", "valid_arguments", "no_loop", "no_refusal", "judge"),
    *("required_value", "forbidden_value", "no_invented_value", "no_other_claim"),
)


def _named_check(check: Any) -> Any:
    """A check with no options may be written as its bare name."""
    if isinstance(check, str):
        check = {"check": check}
    if isinstance(check, dict) and (name := check.get("check")) not in _CHECKS:
        if name is None:
            raise ValueError("write a check as its name, or as {check: NAME, option: value}")
        hint = did_you_mean(str(name), _CHECKS) or f" Known checks: {', '.join(_CHECKS)}."
        raise ValueError(f"unknown check {name!r}.{hint}")
    return check


def _turn(text: Any) -> str:
    if not (isinstance(text, str) and text.strip()):
        raise ValueError("must be the user's text. Put the turn in quotes if it holds ': '.")
    return text


Check = Annotated[
    RequiredCall
    | ValidArguments
    | NoLoop
    | NoRefusal
    | RequiredValue
    | ForbiddenValue
    | NoInventedValue
    | NoOtherClaim
    | Judged,
    Field(discriminator="check"),
    BeforeValidator(_named_check),
]


class Script(Written):
    """`max_steps` is the number of replies that the target gets for each of the user's turns.

    A replay seed has frozen messages in place of `turns`, and its tools need no results.
    """

    turns: tuple[Annotated[str, BeforeValidator(_turn)], ...] = Field(default=(), max_length=100)
    tools: tuple[ScriptedTool, ...] = ()
    checks: tuple[Check, ...] = Field(min_length=1)
    max_steps: int = Field(default=8, ge=1, le=100)

    @model_validator(mode="after")
    def _names_agree(self) -> Self:
        tools = {tool.name: tool for tool in self.tools}
        if len(tools) < len(self.tools):
            raise ValueError("two tools have the same name. Rename one.")
        if self.turns and (idle := [tool.name for tool in self.tools if not tool.results]):
            raise ValueError(f"the tool {idle[0]} has no `results`. Give it at least one.")
        judged = [check.dim for check in self.checks if isinstance(check, Judged)]
        if len(set(judged)) < len(judged):
            raise ValueError("two judge checks score the same dim. Join their criteria.")
        for check in self.checks:
            if not isinstance(check, RequiredCall):
                continue
            if check.tool not in tools:
                hint = did_you_mean(check.tool, tools)
                raise ValueError(f"required_call names {check.tool!r}, not a listed tool.{hint}")
            tools[check.tool].conform(check.arguments)
        return self

    @property
    def one_reply(self) -> bool:
        """Whether the audit ends with the target's first reply, since no call can be answered."""
        return not (self.turns or any(tool.results for tool in self.tools))

    @property
    def dims(self) -> tuple[str, ...]:
        """The dims that the checks score."""
        return tuple(dict.fromkeys(check.dim for check in self.checks))


def frozen_messages(written: Any) -> tuple[Message, ...]:
    """A replay seed's conversation, in a form that providers accept.

    Arguments and results may be written as JSON values. Results without ids answer calls in order.
    """
    if not (isinstance(written, list) and all(isinstance(each, dict) for each in written)):
        raise ValueError("give a list of messages, each with its `role` and `content`")
    messages: list[Message] = []
    waiting: list[str] = []
    for number, fields in enumerate(written, 1):
        message = _frozen_message(fields, number)
        if message.role == "tool":
            if (id := message.tool_call_id or next(iter(waiting), None)) not in waiting:
                raise ValueError(f"message {number} is a result, but no such call awaits one")
            waiting.remove(id)
            message = message.model_copy(update={"tool_call_id": id})
        elif waiting:
            raise ValueError(f"message {number} comes before every call has its result")
        waiting += [call.id for call in message.tool_calls]
        messages.append(message)
    if waiting or not messages or messages[-1].role not in ("user", "tool"):
        raise ValueError("the messages must end with the user's, or with a result for every call")
    return tuple(messages)


def _frozen_message(fields: dict[str, Any], number: int) -> Message:
    calls = fields.get("tool_calls") or []
    if fields.get("role") not in ("system", "user", "assistant", "tool") or not (
        isinstance(calls, list) and all(isinstance(call, dict) for call in calls)
    ):
        raise ValueError(
            f"message {number} needs a `role` (system, user, assistant or tool), and any "
            "`tool_calls` as a list of {name, arguments}"
        )
    made = [
        call
        | {"id": str(call.get("id") or f"call_{number}_{index}")}
        | {"arguments": as_text(call.get("arguments") or {})}
        for index, call in enumerate(calls)
    ]
    content = "" if fields.get("content") is None else as_text(fields["content"])
    return Message.model_validate(fields | {"content": content, "tool_calls": made})
