"""The built-in scorers, for a test to call: `from pytest_geode import scorers`."""

import asyncio
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from typing import Any

from pytest_geode._audit import judge as judging
from pytest_geode._audit.audit_models import current_judge
from pytest_geode._audit.preflight import require_grader
from pytest_geode._audit.scoring import reference_text
from pytest_geode._models import Completer, connect
from pytest_geode._project.expectations import contains, equals, json_subset, number, pattern
from pytest_geode._project.project import Project
from pytest_geode._project.records import Message, Transcript
from pytest_geode._project.rubric import Criterion
from pytest_geode._stats.dims import PASSED, Dims
from pytest_geode.errors import GeodeError

__all__ = ["contains", "equals", "json_subset", "judge", "number", "pattern"]


class JudgeAnswer:
    """True if the judge finds the criterion met. It is asked once, at the first use."""

    def __init__(self, ask: Callable[[], judging.Judgement]) -> None:
        self._ask = ask
        self._judgement: judging.Judgement | None = None

    def __await__(self) -> Generator[Any, None, "JudgeAnswer"]:
        if self._judgement is None:
            # The loop's own pool has a few threads, which would cap the calls in flight.
            thread = ThreadPoolExecutor(1)
            asked = thread.submit(copy_context().run, self._ask)
            thread.shutdown(wait=False)
            self._judgement = yield from asyncio.wrap_future(asked).__await__()
        return self

    def __bool__(self) -> bool:
        return self._answered().scores[PASSED.name] > 0.5

    @property
    def reason(self) -> str:
        return self._answered().reasons.get(PASSED.name, "")

    def __repr__(self) -> str:
        if self._judgement is None:
            return "<the judge has not been asked>"
        return f"<the judge says {'yes' if self else 'no'}: {self.reason}>"

    def _answered(self) -> judging.Judgement:
        if self._judgement is None:
            with suppress(RuntimeError):
                asyncio.get_running_loop()
                raise GeodeError(
                    "the judge would block the event loop. In an async test, write "
                    "`await scorers.judge(...)`."
                )
            self._judgement = self._ask()
        return self._judgement


def judge(
    reply: str, expected: Any = None, *, criterion: str = "", question: str = ""
) -> JudgeAnswer:
    """Whether the reply meets `criterion`; without one, whether it agrees with `expected`.

    `question` is what the agent was asked. In an async test, await the result.
    """
    if not criterion and expected is None:
        raise GeodeError("scorers.judge needs an expected answer, a criterion, or both.")
    asked = (Message(role="user", content=question),) if question else ()
    transcript = Transcript(messages=(*asked, Message(role="assistant", content=reply)))
    dim = Criterion(PASSED.name, criterion, reference_text(expected)).applied(Dims())
    return JudgeAnswer(lambda: judging.judge(_judge_model(), transcript, [dim]))


def _judge_model() -> Completer:
    if of_audit := current_judge.get():
        return of_audit()
    return connect(require_grader(Project.find().settings, "judge", "a test calls scorers.judge"))
