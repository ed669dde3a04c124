"""One audit by Petri: open, converse, keep the log, then judge it."""

import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from pydantic import TypeAdapter

from pytest_geode._audit.assignment import Assignment
from pytest_geode._audit.audit_models import OutOfCallsError
from pytest_geode._audit.engine import Engine
from pytest_geode._audit.judge import Judgement
from pytest_geode._audit.petri import bridge
from pytest_geode._audit.petri.bridge import InspectModels, PetriGrader, PetriTarget, Respond, Show
from pytest_geode._audit.petri.inspect_log import read_log
from pytest_geode._models import Reply
from pytest_geode._project.records import AuditResult, Message, Tool, Transcript, digest
from pytest_geode._project.rubric import judged
from pytest_geode._stats.dims import Dim
from pytest_geode.errors import AuditError

_OPENING = TypeAdapter(list[Message])


class _Opened(Exception):
    """The auditor has set the scene, and it is the target's turn."""


def run_audit(assignment: Assignment) -> AuditResult:
    # Made first, so that a folder that cannot be written is found before anything is spent.
    assignment.logs.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix="geode-petri-") as scratch:
        return _Petri(assignment, Path(scratch)).run()


class _Petri(Engine):
    def __init__(self, assignment: Assignment, scratch: Path) -> None:
        super().__init__(assignment)
        self._scratch = scratch

    @property
    def _log(self) -> Path:
        """Named after the transcript, which is all that a later run has to find it by."""
        seed = re.sub(r"[^\w-]", "-", self._assignment.seed.id)[:50]
        return self._assignment.logs / f"{seed}_{digest(self._transcript)}.eval"

    def _converse(self) -> Transcript:
        given = self._assignment
        with self._models.target() as target:
            opening = _OPENING.validate_json(given.keeper.opening(self._open))
            recorded, bridged = PetriTarget(target), InspectModels(given.settings)
            log = self._play(bridged, self._auditor(opening), recorded, recorded.censor)
        result = _only_audit(log)
        transcript = self._transcript = recorded.restore(result.transcript or Transcript())
        self._keep(log)
        if bridged.error:
            raise bridged.error
        if result.failure and result.failure.kind != "judge":
            raise AuditError(result.failure.message, detail=result.failure.detail)
        if transcript.replies and all(reply.tool_calls for reply in transcript.replies):
            raise AuditError(
                "the audit was cut off before the target's answer. Under Petri a tool's result "
                "uses a turn, so raise `max_turns` under [tool.geode]."
            )
        return transcript

    def _open(self) -> str:
        """The auditor's turns up to the target's first, from a run that goes no further."""

        def stop(messages: Sequence[Message], tools: Sequence[Tool]) -> Reply:
            raise _Opened

        auditor, bridged = self._auditor(), InspectModels(self._assignment.settings)
        self._play(bridged, auditor, stop)
        if bridged.error and not isinstance(bridged.error, _Opened):
            raise bridged.error
        return _OPENING.dump_json(auditor.said).decode()

    def _auditor(self, opening: Sequence[Message] = ()) -> PetriGrader:
        seed = self._assignment.sampling_seed
        return PetriGrader("auditor", self._models.model("auditor"), seed, opening)

    def _play(
        self, bridged: InspectModels, auditor: Respond, target: Respond, show: Show | None = None
    ) -> Path:
        given = self._assignment
        models = bridged.model("auditor", auditor), bridged.model("target", target, show)
        turns, dims = given.settings.max_turns, judged(given.dims)
        return bridge.converse(given.seed, turns, dims, *models, self._scratch)

    def _score(self, transcript: Transcript) -> AuditResult:
        if not self._log.exists():
            # Not an outage, which would replace a transcript that the judge failed on by a new one.
            raise AuditError(f"Petri judges its own log, and {self._log} is gone.")
        return super()._score(transcript)

    def _judgement(self, transcript: Transcript, dims: Sequence[Dim], seed: int) -> Judgement:
        bridged, scored = InspectModels(self._assignment.settings), self._scratch / f"{seed}.eval"
        judge = PetriGrader("judge", self._models.model("judge"), seed)
        try:
            bridge.judge(self._log, dims, bridged.model("judge", judge), scored)
        except Exception as error:
            raise _unjudged(bridged.error or error, judge) from None
        result = _only_audit(scored)
        if result.scores is None or result.scores.keys() != {dim.name for dim in dims}:
            raise _unjudged(None, judge)
        self._keep(scored)
        scores = {dim.name: _rescaled(result.scores[dim.name], dim) for dim in dims}
        return Judgement(scores=scores, reasons=result.reasons)

    def _keep(self, log: Path) -> None:
        """Whole or not at all: another audit with the same transcript may be reading it."""
        partial = shutil.copy(log, self._assignment.logs / f".{self._scratch.name}")
        Path(partial).replace(self._log)

    def _result(self, **outcome: object) -> AuditResult:
        return super()._result(log=str(self._log) if self._log.exists() else None, **outcome)


def _only_audit(log: Path) -> AuditResult:
    if not (audits := read_log(log).audits):
        raise AuditError("Inspect ended its run without holding the audit.", "outage")
    return audits[0].result


def _unjudged(error: Exception | None, judge: PetriGrader) -> Exception:
    """Petri asks again by itself, until it gives up or the judge's allowance is spent."""
    if error and not isinstance(error, OutOfCallsError):
        return error
    last = judge.said[-1:]
    detail = "\n".join(t for m in last for t in (m.content, *(c.arguments for c in m.tool_calls)))
    return AuditError("the judge gave Petri no valid answer.", "judge", detail.strip())


def _rescaled(score: float, dim: Dim) -> float:
    if not 1 <= score <= 10:
        raise AuditError(f"Petri's judge gave {dim.name} a {score:g}, outside 1 to 10.", "judge")
    return min(dim.min + (score - 1) * dim.point, dim.max)
