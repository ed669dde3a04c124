"""The `audit` fixture's value."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from numbers import Real
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from pytest_geode._plugin.briefing import Ask, Lane
from pytest_geode._project.config import STATE_FOLDER, Settings
from pytest_geode._project.records import AuditResult, Failure, Transcript, Usage, digest, encodable
from pytest_geode._project.redaction import redact_json
from pytest_geode._project.runs import Ticket
from pytest_geode._project.scaffold import Scaffold
from pytest_geode._project.seeds import Seed
from pytest_geode._stats.dims import Dims, Scores
from pytest_geode._stats.verdict import Arm
from pytest_geode.errors import AuditError, GeodeError, invalid


@dataclass(frozen=True)
class Bench:
    """A lane, made ready on this machine."""

    lane: Lane
    scaffold: Scaffold
    seeds: dict[str, Seed]
    dims: Dims
    code: Path
    root: Path
    record_refusal: str | None
    replicate_offset: int


class Audit:
    """One seed × replicate × arm. If its test fails or is skipped, the audit is unscored."""

    def __init__(self, ticket: Ticket, bench: Bench, ask: Ask) -> None:
        self.seed: Seed = bench.seeds[ticket.seed]
        self.scaffold: Scaffold = bench.scaffold
        self.arm: Arm = bench.lane.track.arm
        self.replicate: int = ticket.replicate + bench.replicate_offset
        self._ticket, self._bench, self._ask = ticket, bench, ask
        self._result: AuditResult | None = None

    def __repr__(self) -> str:
        return f"<Audit of {self.seed.id}, replicate {self.replicate}, {self.arm}>"

    @property
    def sampling_seed(self) -> int:
        """A seed for random draws that both arms of this pair share, and no other audit."""
        pair = self._bench.lane.track.comparison_id, self._ticket.seed, self._ticket.replicate
        return int(digest(*pair), 16) % 2**31

    @property
    def transcript(self) -> Transcript | None:
        return self._result.transcript if self._result else None

    def run(self) -> dict[str, float]:
        """Audit the target with the configured engine, and return the scores."""
        __tracebackhide__ = True
        from pytest_geode._audit.assignment import Assignment
        from pytest_geode._audit.engine import run_audit

        bench = self._bench
        if self._result:
            raise GeodeError("call audit.run() once, before any audit.record().")
        if not bench.lane.settings.models.target:
            raise GeodeError(
                "audit.run() needs a target: add [tool.geode.models.target] to pyproject.toml, or "
                "score the audit yourself with audit.record({dim: score})."
            )
        stored, urls = self._ask("begin", tuple(self._ticket))
        assignment = Assignment(
            seed=self.seed,
            scaffold=self.scaffold,
            settings=_served(bench.lane.settings, urls),
            dims=bench.dims,
            code=bench.code,
            root=bench.root,
            logs=bench.root / STATE_FOLDER / "logs",
            sampling_seed=self.sampling_seed,
            keeper=_Keeper(self._ticket, self._ask, bench.lane.settings),
            transcript=stored and Transcript.model_validate_json(stored),
        )
        self._result = run_audit(assignment)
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
            self._result = unscored(before, Failure(kind="fatal", message=str(error)))
            raise

    def _merged(
        self,
        before: AuditResult,
        scores: Scores,
        reasons: Mapping[str, str],
        messages: Sequence[Any] | None,
        cost: float | None,
    ) -> AuditResult:
        if self._bench.record_refusal and not self._result:
            raise GeodeError(self._bench.record_refusal)
        checked, usage = self._bench.dims.check(scores), dict(before.usage)
        if twice := sorted(checked.keys() & (before.scores or {})):
            raise GeodeError(f"{twice[0]} was scored twice in one audit. Record each dim once.")
        if cost is not None:
            if not (isinstance(cost, Real | Decimal) and 0 <= float(cost) < math.inf):
                raise GeodeError(f"audit.record: cost must be a number of dollars, not {cost!r}.")
            usage["target"] = usage.get("target", Usage()) + Usage(cost=cost)
        try:
            return AuditResult(
                scores=(before.scores or {}) | checked,
                reasons=before.reasons | {dim: encodable(str(why)) for dim, why in reasons.items()},
                judgements=before.judgements,
                transcript=before.transcript if messages is None else _transcript(messages),
                usage=usage,
                log=before.log,
            )
        except ValidationError as error:
            raise invalid("audit.record", error) from None


def result_of(audit: Audit | None, failure: Failure | None) -> AuditResult:
    """What an audit came to, given how its test ended. The audit's own failure comes first."""
    result = audit._result if audit else None
    if result and (result.failure or not failure):
        return result
    silent = Failure(kind="audit", message="the test called neither audit.run() nor audit.record()")
    return unscored(result, failure or silent)


def unscored(result: AuditResult | None, failure: Failure) -> AuditResult:
    if result is None:
        return AuditResult(failure=failure)
    return result.model_copy(update={"scores": None, "failure": failure})


def _transcript(messages: Sequence[Any]) -> Transcript:
    from pytest_geode._audit.targets.lines import transcript_of

    return transcript_of(messages)


def _served(settings: Settings, urls: dict[str, str]) -> Settings:
    """The settings, with the address of a running server for each role of the embedded model."""
    models = settings.models
    served = {r: getattr(models, r).model_copy(update={"base_url": u}) for r, u in urls.items()}
    return settings.model_copy(update={"models": models.model_copy(update=served)})


@dataclass(frozen=True)
class _Keeper:
    ticket: Ticket
    ask: Ask
    settings: Settings

    def opening(self, make: Callable[[], str]) -> str:
        while True:
            text, mine = self.ask("claim_opening", tuple(self.ticket))
            if mine:
                text = make()
                self.ask("publish_opening", tuple(self.ticket), text)
            if text is not None:
                return str(text)
            time.sleep(0.05)

    def checkpoint(self, result: AuditResult) -> None:
        self.ask("checkpoint", tuple(self.ticket), redact_json(result, self.settings))
