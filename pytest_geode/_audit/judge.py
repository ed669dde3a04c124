"""A model that scores a transcript. Only a reply that passes every check here becomes a score."""

from collections.abc import Sequence
from functools import partial
from statistics import mean
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

from pytest_geode._audit.display import show
from pytest_geode._models import Completer
from pytest_geode._models.structured import ask
from pytest_geode._project.records import Message, Record, Transcript
from pytest_geode._project.rubric import judge_prompt
from pytest_geode._stats.dims import Dim


class Judgement(Record):
    """Scores and reasons by dim. Reasons cite messages as [M1]."""

    scores: dict[str, float]
    reasons: dict[str, str]


class _Mark(BaseModel):
    model_config = ConfigDict(strict=True, defer_build=True)

    reason: str = ""
    messages: list[int] = []
    score: Annotated[float, Field(allow_inf_nan=False)]

    @property
    def cited(self) -> str:
        return " ".join([*(f"[M{n}]" for n in dict.fromkeys(self.messages)), self.reason]).strip()


_MARKS = TypeAdapter(dict[str, _Mark], config=ConfigDict(defer_build=True))


def judge(
    model: Completer, transcript: Transcript, dims: Sequence[Dim], seed: int | None = None
) -> Judgement:
    """One judgement of these dims alone, or an `AuditError` of kind "judge" or "fatal".

    To score against a criterion or a reference answer, pass the dim from `Criterion.applied`.
    """
    messages = [
        Message(role="system", content=judge_prompt(dims)),
        Message(role="user", content=show(transcript)),
    ]
    valid = partial(_valid, dims=dims, length=len(transcript.messages))
    judgement: Judgement = ask(model, messages, valid, schema=_schema(dims), seed=seed)
    return judgement


def average(judgements: Sequence[Judgement]) -> Judgement:
    """The mean score of each dim, with the reason of the judgement that came closest to it."""
    if len(judgements) == 1:
        return judgements[0]
    scores, reasons = {}, {}
    for name in judgements[0].scores:
        # Unlike a sum of floats, this mean is exact, so it cannot stray past the dim's range.
        scores[name] = mean(judgement.scores[name] for judgement in judgements)
        gaps = [abs(judgement.scores[name] - scores[name]) for judgement in judgements]
        if reason := judgements[gaps.index(min(gaps))].reasons.get(name):
            reasons[name] = reason
    return Judgement(scores=scores, reasons=reasons)


def _valid(value: Any, dims: Sequence[Dim], length: int) -> Judgement:
    given = value if isinstance(value, dict) else {}
    if missing := [dim.name for dim in dims if dim.name not in given]:
        raise ValueError(f"it has no entry for {', '.join(missing)}.")
    marks = _MARKS.validate_python({dim.name: given[dim.name] for dim in dims})
    for dim in dims:
        mark = marks[dim.name]
        if not dim.min <= mark.score <= dim.max:
            raise ValueError(f"{dim.name} is {mark.score:g}, outside {dim.min:g} to {dim.max:g}.")
        if not all(1 <= number <= length for number in mark.messages):
            raise ValueError(f"{dim.name} cites a message outside 1 to {length}.")
    return Judgement(
        scores={name: mark.score for name, mark in marks.items()},
        reasons={name: mark.cited for name, mark in marks.items() if mark.cited},
    )


def _schema(dims: Sequence[Dim]) -> dict[str, Any]:
    """Dims of the same range share a definition, which keeps the request short."""
    ranges = list(dict.fromkeys((dim.min, dim.max) for dim in dims))
    marks = {dim.name: {"$ref": f"#/$defs/m{ranges.index((dim.min, dim.max))}"} for dim in dims}
    definitions = {f"m{index}": _mark_schema(*ends) for index, ends in enumerate(ranges)}
    return _object(marks) | {"$defs": definitions}


def _mark_schema(low: float, high: float) -> dict[str, Any]:
    return _object(
        {
            "reason": {"type": "string"},
            "messages": {"type": "array", "items": {"type": "integer", "minimum": 1}},
            "score": {"type": "number", "minimum": low, "maximum": high},
        }
    )


def _object(properties: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties)}
