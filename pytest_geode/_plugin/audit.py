"""The `audit` fixture's value."""

import math
from collections.abc import Mapping, Sequence
from decimal import Decimal
from numbers import Real
from typing import Any

from pydantic import ValidationError

from pytest_geode._audit.assignment import Assignment
from pytest_geode._project.chats import chat_messages
from pytest_geode._project.records import AuditResult, Failure, Transcript, Usage, encodable
from pytest_geode._project.scaffold import Scaffold
from pytest_geode._project.seeds import Seed
from pytest_geode._stats.dims import Scores
from pytest_geode.errors import AuditError, GeodeError, invalid


class Audit:
    """One seed × replicate × arm. If its test raises or is skipped, the audit is unscored.

    `sampling_seed` is for random draws. The two arms of a pair share it, and no other audit does.
    """

    def __init__(self, assignment: Assignment, arm: str, replicate: int, from_pool: bool) -> None:
        self.seed: Seed = assignment.seed
        self.arm, self.replicate = arm, replicate
        self.sampling_seed: int = assignment.sampling_seed
        self._assignment, self._from_pool = assignment, from_pool
        self._result: AuditResult | None = None

    def __repr__(self) -> str:
        return f"<Audit of {self.seed.id}, replicate {self.replicate}, {self.arm}>"

    @property
    def scaffold(self) -> Scaffold:
        __tracebackhide__ = True
        given = self._assignment
        if not given.scaffold.digest:
            raise GeodeError(
                f"the test reads audit.scaffold, but {given.code / given.settings.scaffold} does "
                "not exist. Check `scaffold` under [tool.geode]."
            )
        given.keeper.used("scaffold")
        return given.scaffold

    @property
    def model(self) -> str | None:
        """The model that --geode-model names for this arm, or else the target's own, if any."""
        given = self._assignment
        given.keeper.used("model")
        return given.model or getattr(given.settings.models.target, "model", None)

    @property
    def transcript(self) -> Transcript | None:
        return self._result.transcript if self._result else None

    def run(self) -> dict[str, float]:
        """Audit the target with the configured engine, and return the scores."""
        __tracebackhide__ = True
        from pytest_geode._audit.engine import run_audit

        if self._result:
            raise GeodeError("call audit.run() once, before any audit.record().")
        if not self._assignment.settings.models.target:
            raise GeodeError(
                "audit.run() needs a target: add [tool.geode.models.target] to pyproject.toml, or "
                "score the audit yourself with audit.record({dim: score})."
            )
        if not self._from_pool:
            raise GeodeError(
                "audit.run() plays a seed from a pool, but this test's seeds are its parameters. "
                'Name a pool, as in @pytest.mark.geode(seeds="cases.jsonl").'
            )
        self._result = run_audit(self._assignment)
        if failure := self._result.failure:
            raise AuditError(failure.message, failure.kind, failure.detail)
        return dict(self._result.scores or {})

    def record(
        self,
        scores: Scores | None,
        *,
        reasons: Mapping[str, str] | None = None,
        transcript: Sequence[Any] | None = None,
        cost: float | None = None,
    ) -> None:
        """Give the audit scores of your own, or add them to those that it has.

        None leaves it unscored. `transcript` is a list of messages in OpenAI's chat form, kept
        for reports. `cost` is in US dollars and counts toward the cost cap.
        """
        __tracebackhide__ = True
        if scores is None:
            raise AuditError("the test recorded None")
        before = self._result or AuditResult(scores={})
        if before.scores is None:
            return
        try:
            self._result = self._merged(before, scores, reasons or {}, transcript, cost)
        except GeodeError as error:
            # Kept as well as raised, so that a test which swallows errors cannot hide this one.
            self._result = before.unscored(Failure(kind="fatal", message=str(error)))
            raise

    def _merged(
        self,
        before: AuditResult,
        scores: Scores,
        reasons: Mapping[str, str],
        messages: Sequence[Any] | None,
        cost: float | None,
    ) -> AuditResult:
        only_more = scores == {} and (messages is not None or cost is not None)
        checked = {} if only_more else self._assignment.dims.check(scores)
        usage, measures = dict(before.usage), dict(before.measures)
        if twice := sorted(checked.keys() & (before.scores or {})):
            raise GeodeError(f"{twice[0]} was scored twice in one audit. Record each dim once.")
        if cost is not None:
            if not (isinstance(cost, Real | Decimal) and 0 <= float(cost) < math.inf):
                raise GeodeError(f"audit.record: cost must be a number of dollars, not {cost!r}.")
            usage["target"] = usage.get("target", Usage()) + Usage(cost=cost)
            measures["cost"] = measures.get("cost", 0.0) + float(cost)
        said = {dim: encodable(str(why)) for dim, why in reasons.items()}
        changes = {
            "scores": (before.scores or {}) | checked,
            "reasons": before.reasons | said,
            "usage": usage,
            "measures": measures,
        }
        try:
            transcript = before.transcript if messages is None else _transcript(messages)
            return AuditResult.model_validate(dict(before) | changes | {"transcript": transcript})
        except ValidationError as error:
            raise invalid("audit.record", error) from None


def recorded(audit: Audit) -> AuditResult | None:
    """What `run` and `record` have left so far."""
    return audit._result


def _transcript(messages: Sequence[Any]) -> Transcript:
    try:
        return Transcript(messages=tuple(chat_messages(messages, text_only=False)))
    except ValueError as error:
        raise GeodeError(f"audit.record: cannot read the transcript: {error}") from None
