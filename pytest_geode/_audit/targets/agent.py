"""The user's own agent as the target: a callable or a command, in a child process."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from errno import EACCES, ENOENT, ENOEXEC
from functools import partial

from pydantic import ValidationError

from pytest_geode._audit.assignment import Assignment
from pytest_geode._audit.meter import Clock
from pytest_geode._audit.targets.base import described, spoken
from pytest_geode._audit.targets.child import Child, start
from pytest_geode._audit.targets.launch import Launch
from pytest_geode._audit.targets.lines import ReplyLine, request_line
from pytest_geode._project.config import CallableSettings, CommandSettings
from pytest_geode._project.records import Message, Tool
from pytest_geode._project.redaction import redact
from pytest_geode.errors import AuditError, invalid

_LEAST_IMPORT_SECONDS = 60.0


class AgentTarget:
    def __init__(self, child: Child, assignment: Assignment, timeout: float, clock: Clock) -> None:
        self._child = child
        self._assignment = assignment
        self._timeout = timeout
        self._clock = clock
        self._turns = 0

    def reply(self, messages: Sequence[Message], tools: Sequence[Tool]) -> Message:
        scaffold, seed = self._assignment.scaffold, self._assignment.sampling_seed
        line = request_line(spoken(messages), described(tools, scaffold), scaffold, seed)
        reply = self._exchange(line, self._timeout)
        if reply.error:
            raise self._child.error(f"the target failed: {str(reply.error)[:500]}")
        self._turns += 1
        return reply.message(self._turns)

    def await_import(self, name: str) -> None:
        """Wait until a callable has loaded. If it cannot, no audit can succeed."""
        if error := self._exchange(b"", max(self._timeout, _LEAST_IMPORT_SECONDS)).error:
            failure = self._child.error(
                f"cannot use the callable {name} from {self._assignment.code}: {error}. Check "
                "`callable` under [tool.geode.models.target]."
            )
            failure.kind = "fatal"
            raise failure

    def part(self) -> None:
        """A surplus reply means that earlier ones were taken for answers to the wrong turns."""
        with suppress(ValidationError):
            ReplyLine.model_validate_json(self._child.finish())
            raise self._child.error(
                "the target wrote more replies than it had requests. Write one line for each, "
                'and report its own tool calls under "steps".'
            )

    def _exchange(self, line: bytes, timeout: float) -> ReplyLine:
        answer = self._child.exchange(line, min(timeout, self._clock.left()))
        text = redact(answer.decode(errors="replace"), self._assignment.settings)
        try:
            return ReplyLine.model_validate_json(text)
        except ValidationError as error:
            message = f"{invalid('the target wrote a bad reply', error)}. Log to stderr only."
            raise AuditError(message[:1000], detail=text[:4000]) from None


@contextmanager
def open_agent(
    assignment: Assignment, settings: CallableSettings | CommandSettings, clock: Clock
) -> Iterator[AgentTarget]:
    launch = Launch(assignment.code.resolve(), (assignment.root or assignment.code).resolve())
    command, without_keys = launch.command(settings), partial(redact, settings=assignment.settings)
    with ExitStack() as stack:
        try:
            child = stack.enter_context(
                start(command, launch.code, launch.environment(), without_keys)
            )
        except OSError as error:
            raise AuditError(
                f"cannot start {command[0]} in {launch.code}: {error.strerror}. Check "
                "[tool.geode.models.target].",
                "fatal" if error.errno in (ENOENT, EACCES, ENOEXEC) else "outage",
            ) from None
        target = AgentTarget(child, assignment, settings.timeout, clock)
        if isinstance(settings, CallableSettings):
            target.await_import(settings.callable)
        yield target
        target.part()
