"""Running one audit: hold the conversation, keep it, then score it."""

import time
import traceback
from collections.abc import Sequence
from importlib import import_module

from pytest_geode._audit import scripted
from pytest_geode._audit.assignment import Assignment
from pytest_geode._audit.audit_models import AuditModels
from pytest_geode._audit.auditor import Auditor
from pytest_geode._audit.conversation import Conversation
from pytest_geode._audit.judge import Judgement, average, judge
from pytest_geode._audit.scoring import (
    declared_dims,
    input_messages,
    judge_dims,
    score_without_judge,
)
from pytest_geode._project.records import AuditResult, Failure, Transcript
from pytest_geode._project.redaction import redact
from pytest_geode._project.seeds import Seed
from pytest_geode._stats.dims import Dim
from pytest_geode.errors import AuditError, FailureKind, GeodeError
from pytest_geode.protocols import Target

_UNJUDGED = Failure(kind="judge", message="the run ended before this transcript was judged.")


def run_audit(assignment: Assignment) -> AuditResult:
    """Scores or a failure, with the transcript so far and what this call used."""
    if assignment.settings.engine == "petri" and assignment.seed.free_form:
        result: AuditResult = import_module("pytest_geode._audit.petri.engine").run_audit(
            assignment
        )
        return result
    return Engine(assignment).run()


class Engine:
    """Runs one audit. Petri's engine is a subclass that converses and judges in its own way."""

    def __init__(self, assignment: Assignment) -> None:
        self._assignment = assignment
        self._models = AuditModels(assignment)
        self._transcript = assignment.transcript
        self._started = time.monotonic()
        self._judging = False

    def run(self) -> AuditResult:
        try:
            transcript = self._transcript or self._converse()
            if not transcript.replies:
                raise AuditError("the target never answered: it gave no text and made no call.")
            return self._score(transcript)
        except AuditError as error:
            return self._failed(error.kind, str(error), error.detail)
        except GeodeError as error:
            return self._failed("fatal", str(error), "")
        except Exception as error:
            message = f"the audit broke off with {type(error).__name__}: {error}"
            return self._failed("audit", message, traceback.format_exc())

    def _converse(self) -> Transcript:
        seed = self._assignment.seed
        with self._models.target() as recording:
            staged, played = Conversation(), None
            try:
                if seed.script:
                    played = scripted.play(seed, recording)
                elif seed.single_turn:
                    played = _reply_once(seed, recording)
                else:
                    Auditor(self._models.model("auditor"), self._assignment, staged).play(recording)
            finally:
                so_far = staged.transcript if seed.free_form else recording.latest
                transcript = self._transcript = recording.record(played or so_far)
        return transcript

    def _score(self, transcript: Transcript) -> AuditResult:
        given, seed = self._assignment, self._assignment.seed
        if given.scorers:
            self._begin_judging()
        scores, reasons = score_without_judge(seed, transcript, given.dims, given.scorers)
        asked = judge_dims(seed, given.settings, given.dims) if given.settings.models.judge else []
        judgements = []
        if left := [dim for dim in asked if dim.name not in scores]:
            self._begin_judging()
            mean = average(judgements := self._judgements(transcript, left))
            scores |= mean.scores
            reasons |= {name: mean.reasons.get(name, "") for name in mean.scores}
        missing = [name for name in declared_dims(seed, given.scorers) if name not in scores]
        checked = seed.script.dims if seed.script else ()
        if any(scores.get(name) == given.dims[name].worst for name in checked):
            # A failure is worth keeping. A gate counts the dims that were not read as unscored.
            missing = [name for name in missing if name not in checked]
        if missing:
            why = reasons.get(missing[0]) or "Its scorer left it out."
            raise AuditError(
                f"no scorer could score {missing[0]}: {why} To have such replies judged, add "
                "[tool.geode.models.judge], and a `rubric` for a dim of your own."
            )
        if not scores:
            raise GeodeError(f"nothing scores the seed {seed.id}. Give it a check.")
        said = {name: reason for name, reason in reasons.items() if reason}
        return self._result(scores=scores, reasons=said, judgements=[j.scores for j in judgements])

    def _begin_judging(self) -> None:
        if not self._judging:
            self._assignment.keeper.checkpoint(self._result(failure=_UNJUDGED))
            self._judging = True

    def _judgements(self, transcript: Transcript, dims: Sequence[Dim]) -> list[Judgement]:
        """Those that fail are left out. It is an error only if all of them do."""
        given, made, failures = self._assignment, [], []
        # A judgement that is asked for again must not repeat the draws that failed.
        first = int(time.time()) if given.transcript else given.sampling_seed
        for draw in range(first, first + given.settings.judgements):
            try:
                made.append(self._judgement(transcript, dims, draw))
            except AuditError as error:
                if error.kind == "fatal":
                    raise
                failures.append(error)
                if error.kind == "outage":
                    break
        if not made:
            raise failures[0]
        return made

    def _judgement(self, transcript: Transcript, dims: Sequence[Dim], seed: int) -> Judgement:
        return judge(self._models.model("judge"), transcript, dims, seed)

    def _failed(self, kind: FailureKind, message: str, detail: str) -> AuditResult:
        """Once the transcript is whole, nothing but its judgement needs repeating."""
        kind = "judge" if self._judging and kind != "fatal" else kind
        message, detail = (redact(text, self._assignment.settings) for text in (message, detail))
        return self._result(failure=Failure(kind=kind, message=message, detail=detail))

    def _result(self, **outcome: object) -> AuditResult:
        seconds = time.monotonic() - self._started
        common = {"transcript": self._transcript, "usage": self._models.usage, "seconds": seconds}
        return AuditResult.model_validate(common | self._models.about_target | outcome)


def _reply_once(seed: Seed, target: Target) -> Transcript:
    messages = input_messages(seed)
    reply = target.reply(messages, ())
    # The input's own assistant turns must not pass for an answer.
    if not (reply.content.strip() or reply.tool_calls):
        raise AuditError("the target never answered: its last turn has no text and no call.")
    return Transcript(messages=(*messages, reply))
