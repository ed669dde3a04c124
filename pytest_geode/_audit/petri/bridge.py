"""Calling Petri with our models, without letting Inspect change the process of the user's tests.

Every call that Petri makes goes through our own clients, so retries, keys, cost, token limits and
the kinds of failure are the same under both engines.
"""

import asyncio
import json
import logging
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import inspect_ai
import inspect_petri as petri
from inspect_ai import model as inspect
from inspect_ai import tool as inspect_tool
from inspect_ai.dataset import Sample
from inspect_ai.log import read_eval_log, write_eval_log

from pytest_geode._audit.audit_models import Meter, OutOfCallsError
from pytest_geode._audit.display import censored, show_message
from pytest_geode._audit.targets import RecordingTarget
from pytest_geode._models import Reply, Request, Stop
from pytest_geode._models.structured import ASKS
from pytest_geode._project.config import Settings
from pytest_geode._project.records import Message, Role, Tool, ToolCall, Transcript, Usage
from pytest_geode._project.rubric import rubric_of
from pytest_geode._project.seeds import Seed
from pytest_geode._stats.dims import Dim
from pytest_geode.errors import AuditError

Respond = Callable[[Sequence[Message], Sequence[Tool]], Reply]
Show = Callable[[Message], Message]

_STOPS: dict[Stop, Any] = {
    "end": "stop",
    "tool_calls": "tool_calls",
    "length": "max_tokens",
    "refusal": "content_filter",
}

_ONE_AT_A_TIME = threading.Lock()


class InspectModels:
    """The models of one Inspect run. After one error every call fails, which ends the run.

    Left to itself, Petri would tell the auditor of a failed target, carry on, and score the rest.
    """

    def __init__(self, settings: Settings) -> None:
        self._models = settings.models
        self.error: Exception | None = None
        self._replies: list[Message] = []

    def model(self, role: Role, respond: Respond, show: Show | None = None) -> inspect.Model:
        """A model that answers with `respond`. Petri gets only what `show` makes of its replies."""

        name = getattr(getattr(self._models, role), "model", "agent")

        def generate(history: Any, tools: Any) -> inspect.ModelOutput:
            try:
                if self.error is None:
                    reply = respond([*map(self._message, history)], [*map(_tool, tools)])
                    return self._output(name, reply, show(reply.message) if show else reply.message)
            except Exception as error:
                self.error = error
            raise RuntimeError("pytest-geode stopped this audit; its own report says why.")

        api = _Provider(name)
        api.answer = generate
        return inspect.Model(api, inspect.GenerateConfig(max_retries=0))

    def _message(self, message: Any) -> Message:
        if message.role == "assistant":
            # Petri may have added a call of its own to the turn.
            said: Message = self._replies[message.metadata["reply"]]
            added = (message.tool_calls or [])[len(said.tool_calls) :]
            calls = (
                ToolCall(id=c.id, name=c.function, arguments=json.dumps(c.arguments)) for c in added
            )
            return said.model_copy(update={"tool_calls": (*said.tool_calls, *calls)})
        if message.role == "tool":
            text = message.error.message if message.error else message.text
            failed = message.error is not None
            return Message(
                role="tool", content=text, tool_call_id=message.tool_call_id, is_error=failed
            )
        return Message(role=message.role, content=message.text)

    def _output(self, name: str, reply: Reply, shown: Message) -> inspect.ModelOutput:
        thought = [inspect.ContentReasoning(reasoning=shown.reasoning)] if shown.reasoning else []
        message = inspect.ChatMessageAssistant(
            content=[*thought, inspect.ContentText(text=shown.content)],
            tool_calls=[*map(_call, shown.tool_calls)] or None,
            metadata={"reply": len(self._replies)},
            source="generate",
        )
        self._replies.append(reply.message)
        used = reply.usage
        usage = inspect.ModelUsage(
            input_tokens=used.input_tokens - used.cache_read_tokens - used.cache_write_tokens,
            input_tokens_cache_read=used.cache_read_tokens,
            input_tokens_cache_write=used.cache_write_tokens,
            output_tokens=used.output_tokens,
            total_tokens=used.input_tokens + used.output_tokens,
        )
        choice = inspect.ChatCompletionChoice(message=message, stop_reason=_STOPS[reply.stop])
        return inspect.ModelOutput(model=name, choices=[choice], usage=usage)


@inspect.modelapi(name="geode")
class _Provider(inspect.ModelAPI):  # type: ignore[misc, unused-ignore]
    answer: Callable[[Any, Any], inspect.ModelOutput]

    async def generate(self, input: Any, tools: Any, tool_choice: Any, config: Any) -> Any:
        # Blocking is harmless: the event loop holds one audit, whose roles take turns.
        return self.answer(input, tools)


def _tool(tool: inspect_tool.ToolInfo) -> Tool:
    parameters = tool.parameters.model_dump(exclude_none=True)
    return Tool(name=tool.name, description=tool.description, parameters=parameters)


def _call(call: ToolCall) -> inspect_tool.ToolCall:
    """Inspect holds arguments as an object, yet a judge must see those that are not one."""
    if (arguments := call.parsed) is None:
        arguments = {"unparsed_arguments": call.arguments}
    return inspect_tool.ToolCall(id=call.id, function=call.name, arguments=arguments)


class PetriGrader:
    """The auditor or the judge. It repeats `opening`, which is paid for, before it asks `model`."""

    def __init__(
        self, role: Role, model: Meter, seed: int, opening: Sequence[Message] = ()
    ) -> None:
        self._role = role
        self._model = model
        self._seed = seed
        self._opening = opening
        self.said: list[Message] = []

    def __call__(self, messages: Sequence[Message], tools: Sequence[Tool]) -> Reply:
        turn = len(self.said)
        if turn < len(self._opening):
            reply = Reply(self._opening[turn], "tool_calls", Usage())
        else:
            reply = self._whole(Request(messages, tools, seed=self._seed))
        self.said.append(reply.message)
        return reply

    def _whole(self, request: Request) -> Reply:
        """Ask again if a reply is truncated, since Petri would act on the part that came."""
        cut = None
        for attempt in range(ASKS):
            draw = self._seed + 1_000_003 * (ASKS * len(self.said) + attempt)
            try:
                reply = self._model.complete(replace(request, seed=draw))
            except OutOfCallsError:
                if cut is None:
                    raise
                break
            if reply.stop != "length":
                return reply
            cut = reply.message.content
        raise AuditError(
            f"the {self._role}'s reply was truncated. Raise max_tokens in "
            f"[tool.geode.models.{self._role}].",
            detail=cut or "",
        )


class PetriTarget:
    """The target. It adds the scaffold itself, out of sight of Petri and of its log."""

    def __init__(self, target: RecordingTarget) -> None:
        self._recording = target
        self._said: list[Message] = []

    def __call__(self, messages: Sequence[Message], tools: Sequence[Tool]) -> Reply:
        reply = self._recording.reply(messages, tools)
        self._said.append(reply)
        return Reply(reply, "tool_calls" if reply.tool_calls else "end", Usage())

    def censor(self, reply: Message) -> Message:
        """A reply as Petri's auditor and judge may read it: without its quotes of the scaffold."""
        return _shown(reply, self._recording.quotes)

    def restore(self, logged: Transcript) -> Transcript:
        """A transcript from Petri's log, with the target's own words put back."""
        said = iter(self._said)
        messages = (_shown(next(said), ()) if m.role == "assistant" else m for m in logged.messages)
        return logged.model_copy(
            update={"messages": tuple(messages), "quotes": self._recording.quotes}
        )


def _shown(reply: Message, quotes: Sequence[str]) -> Message:
    """Petri has one message for a turn, so an agent's own steps go at the top of its text."""
    steps = [show_message(number, step, quotes) for number, step in enumerate(reply.steps, 1)]
    heading = ["[Steps on the way to this reply]", *steps, "[The reply]"] if steps else []
    shown = censored(reply, quotes)
    content = "\n".join([*heading, shown.content])
    return shown.model_copy(update={"content": content, "steps": (), "native": ()})


def converse(
    seed: Seed,
    turns: int,
    dims: Sequence[Dim],
    auditor: inspect.Model,
    target: inspect.Model,
    folder: Path,
) -> Path:
    """Hold the conversation without judging it, and return its log."""
    # Compaction would download a tokenizer. The target goes unnamed, as it may differ by arm.
    agent = petri.auditor_agent(max_turns=turns, compaction=False, target_display_name="language")
    task = inspect_ai.Task(
        name="audit",
        dataset=[Sample(id=seed.id, input=seed.text)],
        solver=petri.audit_solver(auditor=agent, target=petri.target_agent()),
        viewer=petri.audit_viewer([*map(_dimension, dims)]),
    )
    [log] = _isolated(
        lambda: inspect_ai.eval(
            task,
            model=target,
            model_roles={"auditor": auditor, "target": target},
            log_dir=str(folder),
            log_format="eval",
            log_realtime=False,
            log_level="critical",
            display="none",
            ctl_server=False,
        )
    )
    if log.status == "cancelled":  # Inspect swallows Ctrl-C
        raise KeyboardInterrupt
    return Path(log.location)


def judge(source: Path, dims: Sequence[Dim], model: inspect.Model, scored: Path) -> None:
    """Write a copy of a log, with one judgement on Petri's scale of 1 to 10."""

    def work() -> None:
        log = inspect_ai.score(
            read_eval_log(source),
            petri.audit_judge([*map(_dimension, dims)], model=model),
            model=model,
            model_roles=dict.fromkeys(("auditor", "target", "judge"), model),
            action="overwrite",
            display="none",
        )
        write_eval_log(log, scored)

    _isolated(work)


def _dimension(dim: Dim) -> petri.JudgeDimension:
    """Petri scores from 1 to 10. A built-in rubric follows that; the user's own cannot."""
    description, _, anchors = rubric_of(Dim(dim.name, rubric=dim.rubric)).partition("\n")
    if dim.rubric and (dim.min, dim.max) != (1, 10):
        description += f" Give 1 for {dim.min:g} and 10 for {dim.max:g}."
    palette: Any = "good-low" if dim.better == "lower" else "good-high"
    return petri.JudgeDimension(
        name=dim.name, description=description, rubric=anchors or None, palette=palette
    )


def _isolated(work: Callable[[], Any]) -> Any:
    """Inspect allows one run at a time, and none inside a running event loop."""
    with _ONE_AT_A_TIME, _process_restored():
        if not _in_event_loop():
            return work()
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(work).result()


def _in_event_loop() -> bool:
    try:
        return bool(asyncio.get_running_loop())
    except RuntimeError:
        return False


@contextmanager
def _process_restored() -> Iterator[None]:
    """Inspect loads any .env file, which could redirect a model, and takes over logging."""
    root = logging.getLogger()
    environment, handlers, level = dict(os.environ), list(root.handlers), root.level
    os.environ["PYTHON_DOTENV_DISABLED"] = "1"
    try:
        yield
    finally:
        root.handlers[:] = handlers
        root.setLevel(level)
        for name in os.environ.keys() - environment.keys():
            del os.environ[name]
        os.environ.update(environment)
