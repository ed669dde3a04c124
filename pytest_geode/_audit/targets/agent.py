"""The user's own agent as the target: a Python callable, or a command in a child process.

Both get the same request and give the same reply, which a command reads and writes as JSON lines.
Their messages and tools have OpenAI's chat form.
"""

import asyncio
import inspect
import json
import os
import pkgutil
import shutil
import sys
import threading
import traceback
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from errno import EACCES, ENOENT, ENOEXEC
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Self

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, ValidationError, model_validator

from pytest_geode._audit.assignment import Assignment, Clock
from pytest_geode._audit.targets import described, spoken
from pytest_geode._audit.targets.child import Child, no_reply, start
from pytest_geode._models import split_thinking
from pytest_geode._project.chats import as_text
from pytest_geode._project.config import CallableSettings, CommandSettings
from pytest_geode._project.records import Message, Tool, ToolCall, Usage
from pytest_geode._project.redaction import redact
from pytest_geode.errors import AuditError, invalid

VERSION = 1
_OPTIONAL = ("scaffold", "tools", "sampling_seed", "model")
_once = threading.Lock()


def _request_fields(
    messages: Sequence[Message], tools: Sequence[Tool], assignment: Assignment
) -> dict[str, Any]:
    scaffold = assignment.scaffold
    return {
        "version": VERSION,
        "messages": [_message(message) for message in messages],
        "tools": [{"type": "function", "function": tool.model_dump()} for tool in tools],
        "scaffold": {
            "prompt": scaffold.prompt,
            "path": str(scaffold.path.absolute()),
            "sections": scaffold.sections,
            "tools": scaffold.tools,
            "examples": [_message(message) for message in scaffold.examples],
        },
        "sampling_seed": assignment.sampling_seed,
        "model": assignment.model,
    }


def _message(message: Message) -> dict[str, Any]:
    fields: dict[str, Any] = {"role": message.role, "content": message.content}
    if message.tool_call_id:
        fields["tool_call_id"] = message.tool_call_id
    if message.tool_calls:
        fields["tool_calls"] = [
            {"id": call.id, "type": "function", "function": call.model_dump(exclude={"id"})}
            for call in message.tool_calls
        ]
    return fields


class _Part(BaseModel):
    """Other keys are ignored, so that an SDK's message can be passed on as it is."""

    model_config = ConfigDict(defer_build=True)


class _Call(_Part):
    id: Any = None
    name: str = Field(min_length=1)
    arguments: Any = {}

    @model_validator(mode="before")
    @classmethod
    def _unwrap(cls, data: Any) -> Any:
        wrapped = isinstance(data, dict) and isinstance(data.get("function"), dict)
        return data | data["function"] if wrapped else data

    def call(self, name: str) -> ToolCall:
        return ToolCall(id=name, name=self.name, arguments=as_text(self.arguments))


class _Step(_Call):
    result: Any
    is_error: bool = False


class _Usage(_Part):
    input_tokens: int = Field(
        0, ge=0, validation_alias=AliasChoices("input_tokens", "prompt_tokens")
    )
    output_tokens: int = Field(
        0, ge=0, validation_alias=AliasChoices("output_tokens", "completion_tokens")
    )
    cost: float | None = Field(None, ge=0, allow_inf_nan=False)

    def total(self) -> Usage:
        return Usage(calls=1, **self.model_dump())


class ReplyLine(_Part):
    usage: _Usage | None = None
    content: str | None = None
    tool_calls: list[_Call] | None = None
    reasoning: str | None = None
    steps: list[_Step] | None = None
    error: Any = None

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if not self.model_fields_set & {"content", "tool_calls"} and not self.error:
            raise ValueError('it needs "content", "tool_calls" or "error"')
        return self

    def message(self, turn: int) -> Message:
        """Ids are made here from `turn`, so that they are unique whatever the agent sends."""
        calls = enumerate(self.tool_calls or ())
        return Message(
            role="assistant",
            content=self.content or "",
            tool_calls=tuple(call.call(f"call_{turn}_{index}") for index, call in calls),
            reasoning=self.reasoning or "",
            steps=tuple(self._steps(turn)),
        )

    def _steps(self, turn: int) -> Iterator[Message]:
        for index, step in enumerate(self.steps or ()):
            call = step.call(f"step_{turn}_{index}")
            yield Message(role="assistant", tool_calls=(call,))
            yield Message(
                role="tool",
                tool_call_id=call.id,
                content=as_text(step.result),
                is_error=step.is_error,
            )


class AgentTarget:
    """`usage` is what the agent has said that it spent, if it has."""

    def __init__(self, assignment: Assignment, timeout: float, clock: Clock) -> None:
        self.usage: Usage | None = None
        self._assignment, self._timeout, self._clock = assignment, timeout, clock
        self._turns = 0

    def reply(self, messages: Sequence[Message], tools: Sequence[Tool]) -> Message:
        given = self._assignment
        request = _request_fields(spoken(messages), described(tools, given.scaffold), given)
        text = self._exchange(request, min(self._timeout, self._clock.left()))
        try:
            reply = ReplyLine.model_validate_json(text)
        except ValidationError as error:
            message = f"{invalid('the target gave a bad reply', error)}. Log to stderr only."
            raise AuditError(redact(message)[:1000], detail=redact(text)[:4000]) from None
        if reply.usage:
            self.usage = (self.usage or Usage()) + reply.usage.total()
        if reply.error:
            raise self._error(f"the target failed: {redact(str(reply.error))[:500]}")
        self._turns += 1
        return split_thinking(reply.message(self._turns))

    def _exchange(self, request: dict[str, Any], seconds: float) -> str:
        raise NotImplementedError

    def _error(self, message: str) -> AuditError:
        return AuditError(message)


class CallableTarget(AgentTarget):
    """The function is imported once in this process, and runs on the audit's own thread."""

    def __init__(self, assignment: Assignment, settings: CallableSettings, clock: Clock) -> None:
        super().__init__(assignment, settings.timeout, clock)
        self._function, self._names = load_callable(settings.callable, assignment.code)

    def _exchange(self, request: dict[str, Any], seconds: float) -> str:
        keeper = self._assignment.keeper
        if "model" in self._names:
            keeper.used("model")
        request["scaffold"] = _WatchedScaffold(
            request["scaffold"], partial(keeper.used, "scaffold")
        )
        timer = threading.Timer(seconds, keeper.give_up, [AuditError(no_reply(seconds))])
        timer.daemon = True
        timer.start()
        try:
            reply = self._function(**{name: request[name] for name in self._names})
            if inspect.isawaitable(reply):
                with _once:
                    loop = _loop()
                reply = asyncio.run_coroutine_threadsafe(_awaited(reply), loop).result()
        except AuditError:
            raise
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            if (wait := retry_after(error)) is not None:
                keeper.rate_limited(wait)
            message = f"the target failed: {type(error).__name__}: {redact(str(error))[:500]}"
            detail = traceback.format_exc()
            raise AuditError(message, "audit" if wait is None else "outage", detail) from None
        finally:
            timer.cancel()
        if not (isinstance(reply, str | dict) or hasattr(reply, "model_dump")):
            raise AuditError(
                f"the callable returned {type(reply).__name__}; return a str or a dict"
            )
        return json.dumps({"content": reply} if isinstance(reply, str) else reply, default=_plain)


class CommandTarget(AgentTarget):
    def __init__(self, child: Child, assignment: Assignment, timeout: float, clock: Clock) -> None:
        super().__init__(assignment, timeout, clock)
        self._child = child

    def finish(self) -> None:
        """A surplus reply means that earlier ones were taken for answers to the wrong turns."""
        with suppress(ValidationError):
            ReplyLine.model_validate_json(self._child.finish())
            raise self._error(
                "the target wrote more replies than it had requests. Write one line for each, "
                'and report its own tool calls under "steps".'
            )

    def _exchange(self, request: dict[str, Any], seconds: float) -> str:
        line = json.dumps(request).encode() + b"\n"
        return self._child.exchange(line, seconds).decode(errors="replace")

    def _error(self, message: str) -> AuditError:
        return self._child.error(message)


@contextmanager
def open_command(
    assignment: Assignment, settings: CommandSettings, clock: Clock
) -> Iterator[CommandTarget]:
    folder, program = assignment.code, settings.command[0]
    assignment.keeper.used("scaffold", "handed over")
    assignment.keeper.used("model")
    with ExitStack() as stack:
        try:
            child = stack.enter_context(start(settings.command, folder, _environment(folder)))
        except OSError as error:
            raise AuditError(
                f"cannot start {program} in {folder}: {error.strerror}. Check "
                "[tool.geode.models.target].",
                "fatal" if error.errno in (ENOENT, EACCES, ENOEXEC) else "outage",
            ) from None
        target = CommandTarget(child, assignment, settings.timeout, clock)
        yield target
        target.finish()


def finds_program(program: str, folder: Path) -> bool:
    if os.sep in program:
        return bool(shutil.which(folder / program))
    return bool(shutil.which(program, path=_environment(folder)["PATH"]))


def load_callable(name: str, folder: Path) -> tuple[Callable[..., Any], list[str]]:
    """The function, and the arguments that it takes. If it cannot load, no audit can succeed."""
    try:
        with _once:
            sys.path[:0] = [path for path in _import_paths(folder) if path not in sys.path]
            function = pkgutil.resolve_name(name)
        signature = inspect.signature(function)
        takes_any = any(each.kind is each.VAR_KEYWORD for each in signature.parameters.values())
        names = ["messages", *(n for n in _OPTIONAL if takes_any or n in signature.parameters)]
        with suppress(TypeError):
            signature.bind(**dict.fromkeys(names))
            return function, names
        raise TypeError(f"it takes {signature}, but must take `messages`, and may take {_OPTIONAL}")
    except (Exception, SystemExit) as error:
        raise AuditError(
            f"cannot use the callable {name} from {folder}: {type(error).__name__}: {error}. Check "
            "`callable` under [tool.geode.models.target].",
            "fatal",
            traceback.format_exc(),
        ) from None


def retry_after(error: BaseException | None) -> float | None:
    """If an SDK's error, or its cause, is an HTTP 429: the seconds that it names, or else 0."""
    for _ in range(10):
        response = getattr(error, "response", None)
        if 429 in (getattr(error, "status_code", None), getattr(response, "status_code", None)):
            with suppress(AttributeError, KeyError, TypeError, ValueError):
                return min(float(response.headers["retry-after"]), 120.0)  # type: ignore[union-attr]
            return 0.0
        error = error and (error.__cause__ or error.__context__)
    return None


class _WatchedScaffold(SimpleNamespace):
    """Tells `on_use` when the agent looks at it."""

    __slots__ = ("_on_use",)

    def __init__(self, fields: dict[str, Any], on_use: Callable[[], None]) -> None:
        super().__init__(**fields | {"path": Path(fields["path"])})
        self._on_use = on_use

    def __getattribute__(self, name: str) -> Any:
        if name != "_on_use":
            self._on_use()
        return super().__getattribute__(name)


def _import_paths(folder: Path) -> list[str]:
    return [str(folder), str(folder / "src")]


def _environment(folder: Path) -> dict[str, str]:
    """This process's own. `python` is pytest's, even if its environment was never activated."""
    own = [str(Path(sys.executable).parent)] if sys.prefix != sys.base_prefix else []
    inherited = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    added = (entry for entry in sys.path if Path(entry).is_relative_to(folder))
    paths = [*inherited, *_import_paths(folder), *(e for e in added if "site-packages" not in e)]
    return os.environ | {
        "PYTHONUNBUFFERED": "1",
        "PATH": os.pathsep.join([*own, *os.get_exec_path()]),
        "PYTHONPATH": os.pathsep.join(dict.fromkeys(paths)),
    }


@cache
def _loop() -> asyncio.AbstractEventLoop:
    """One event loop for all turns, since async clients are bound to the loop that made them."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="geode-callable", daemon=True).start()
    return loop


async def _awaited(reply: Awaitable[Any]) -> Any:
    try:
        return await reply
    except SystemExit as error:  # it would end the loop
        raise RuntimeError(f"the agent exited with {error.code!r}") from error


def _plain(value: Any) -> Any:
    return value.model_dump() if hasattr(value, "model_dump") else str(value)
