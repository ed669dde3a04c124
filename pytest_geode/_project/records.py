"""Frozen values that pass between the parts: transcripts, usage and the results of audits."""

import gc
import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator
from pydantic_core import to_jsonable_python

from pytest_geode.errors import FailureKind, GeodeError, did_you_mean, invalid

Role = Literal["target", "auditor", "judge", "mutator"]


STORED_NAMES = {
    "scoring_config": "ruler",
    "comparison_id": "series",
    "cache_key": "subject",
}
"""The keys under which stores, baselines, manifests, ledgers and exports keep these fields."""

_Record = TypeVar("_Record", bound="Record")


class Record(BaseModel):
    """An immutable value."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class StoredRecord(Record):
    """A value in a stored format, whose keys are fixed."""

    model_config = ConfigDict(
        alias_generator=lambda name: STORED_NAMES.get(name, name),
        validate_by_name=True,
        serialize_by_alias=True,
    )


class Written(Record):
    """A value that users write by hand, where a mistyped key gets a suggestion."""

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, data: Any) -> Any:
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in data if isinstance(data, dict) else ():
            if key not in known:
                hint = did_you_mean(str(key), known) or f" Known keys: {', '.join(known)}."
                raise ValueError(f"unknown key {key!r}.{hint}")
        return data


def digest(*values: object) -> str:
    """A short content hash of JSON-like values and records, the same on every machine."""
    text = json.dumps(values, sort_keys=True, default=to_jsonable_python)
    return hashlib.sha256(text.encode()).hexdigest()[:20]


def encodable(text: str) -> str:
    """`text` with any half of a surrogate pair spelled out, since JSON cannot hold one."""
    return text.encode(errors="backslashreplace").decode()


class Tool(Record):
    """A tool offered to a model. `parameters` is a JSON schema."""

    name: str
    description: str = ""
    parameters: dict[str, Any] = {"type": "object", "properties": {}}


class ToolCall(Record):
    """A call as the model made it. `arguments` is its raw text, which may not be valid JSON."""

    id: str
    name: str
    arguments: str

    @property
    def parsed(self) -> dict[str, Any] | None:
        """The arguments, or None if they are not a JSON object. No text means no arguments."""
        try:
            parsed = json.loads(self.arguments.strip() or "{}")
        except (ValueError, RecursionError):
            return None
        return parsed if isinstance(parsed, dict) else None


class Message(Record):
    """One turn. A `note` marks an event in a transcript, such as a rollback; no model gets one.

    `native` holds a provider's own blocks, such as signed reasoning, to be passed back unchanged.
    `steps` holds what led up to a reply, such as the tools that an agent ran by itself.
    """

    role: Literal["system", "user", "assistant", "tool", "note"]
    content: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str | None = None
    is_error: bool = False
    reasoning: str = ""
    native: tuple[dict[str, Any], ...] = ()
    steps: tuple["Message", ...] = ()

    def flat(self) -> tuple["Message", ...]:
        """Its steps and then itself, as separate messages."""
        return (*self.steps, self.model_copy(update={"steps": ()})) if self.steps else (self,)


FROZEN = Message(
    role="note",
    content="The seed fixed every message above. The target made only the replies that follow.",
)
"""Ends the conversation that a replay seed starts from."""


class Transcript(Record):
    """What the target was shown and did, without the scaffold. Messages are cited from 1.

    `quotes` are passages of the scaffold in the target's reasoning or steps, hidden from graders.
    Where tools came and went, `offers` has the places in `tools` of those that each reply had.
    """

    messages: tuple[Message, ...] = ()
    tools: tuple[Tool, ...] = ()
    quotes: tuple[str, ...] = ()
    offers: dict[int, tuple[int, ...]] = {}

    # Stored transcripts may hold `tools_in_doubt`, which nothing reads any more.
    model_config = ConfigDict(extra="ignore")

    @property
    def frozen(self) -> int:
        """How many of the first messages a replay seed fixed, with the note that ends them."""
        return self.messages.index(FROZEN) + 1 if FROZEN in self.messages else 0

    def offered(self, number: int) -> tuple[Tool, ...]:
        """The tools that the target had for the reply of that number."""
        return tuple(self.tools[n] for n in self.offers.get(number, range(len(self.tools))))

    @property
    def replies(self) -> list[Message]:
        """The target's own turns that hold text or a call."""
        turns = (message for message in self.messages[self.frozen :] if message.role == "assistant")
        return [turn for turn in turns if turn.content.strip() or turn.tool_calls]


class Usage(Record):
    """Tokens and US dollars. Input includes cached tokens and output includes reasoning.

    `cost` is None when a price is unknown, and so is any sum that it enters. Calls that may be
    billed but reported no tokens are `uncounted`. The cost cap is charged an estimate for them.
    """

    calls: int = 0
    input_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int = 0
    reasoning_tokens: int = 0
    cost: float | None = 0.0
    uncounted: int = 0
    uncounted_cost: float = 0.0

    def __add__(self, other: Self) -> Self:
        pairs = ((name, mine, getattr(other, name)) for name, mine in self)
        return self.model_copy(update={n: None if None in (a, b) else a + b for n, a, b in pairs})


def total_by_role(usages: Iterable[Mapping[Role, Usage]]) -> dict[Role, Usage]:
    """The sum for each role."""
    sums: dict[Role, Usage] = {}
    for usage in usages:
        for role, used in usage.items():
            sums[role] = sums[role] + used if role in sums else used
    return sums


class Failure(Record):
    """Why an audit has no score. `detail` is the raw evidence: a traceback or a reply."""

    kind: FailureKind
    message: str
    detail: str = ""


class AuditResult(Record):
    """What one audit came to: scores or a failure, never both.

    `judgements` holds each judgement that `scores` averages. `log` names another engine's log.
    `output` is the end of what the test printed. `measures` holds the agent's cost, tokens and
    seconds, where known. `requests` is the hash of all that a model target was sent.
    """

    scores: dict[str, float] | None = None
    failure: Failure | None = None
    reasons: dict[str, str] = {}
    judgements: tuple[dict[str, float], ...] = ()
    transcript: Transcript | None = None
    usage: dict[Role, Usage] = {}
    seconds: float = 0.0
    log: str | None = None
    output: str = ""
    measures: dict[str, float] = {}
    requests: str = ""
    met_outage: bool = False
    """Whether the provider failed the last model call that the agent made with its own client."""

    @model_validator(mode="after")
    def _scores_or_failure(self) -> Self:
        if (self.scores is None) == (self.failure is None):
            raise ValueError("an audit has either scores or a failure")
        return self

    def unscored(self, failure: Failure) -> Self:
        return self.model_copy(update={"scores": None, "failure": failure})

    def failed_as(self, kind: FailureKind) -> Self:
        """The same failure, counted as another kind."""
        return (
            self.unscored(self.failure.model_copy(update={"kind": kind})) if self.failure else self
        )


class AuditRow(NamedTuple):
    """One audit, from the store, a file or a log. A label that its source does not give is empty.

    `comparison_id` names the comparison or measurement that it belongs to. `cache_key` is the hash
    of everything but the seed that can alter its score. `scoring_config` is the hash of the
    engine, auditor, judge and rubric: scores are compared only if it is the same. `scores` is None
    if the audit is unscored, and `cost`, in US dollars, if it is unknown. The audit is `counted`
    once the result of a recorded run has rested on it. `result` is empty unless it was asked for.
    """

    seed: str
    scores: dict[str, float] | None = None
    id: int = 0
    eval: str = ""
    arm: str = ""
    replicate: int = 0
    comparison_id: str = ""
    cache_key: str = ""
    scoring_config: str = ""
    scaffold: str = ""
    seed_digest: str = ""
    created: float = 0.0
    seconds: float | None = None
    cost: float | None = None
    counted: bool = False
    result: AuditResult = AuditResult.model_construct(scores={})
    uuid: str = ""  # Inspect's, which a retried or copied log keeps


def parse_record(text: str, path: Path, model: type[_Record], what: str, remedy: str) -> _Record:
    """Read a record back from its JSON file. The default of its `version` is the newest known."""
    try:
        fields = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise GeodeError(f"{path} is damaged: it is not valid JSON ({error}). {remedy}") from None
    version = fields.get("version") if isinstance(fields, dict) else None
    if not isinstance(version, int | float):
        raise GeodeError(f"{path} is not {what}. {remedy}")
    if version > (newest := model.model_fields["version"].default):
        raise GeodeError(
            f"{path} has format {version}, newer than {newest}. Install a newer pytest-geode."
        )
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        raise GeodeError(f"{invalid(path, error)}\n{remedy}") from None


@contextmanager
def collector_paused() -> Iterator[None]:
    """Pause the garbage collector, which can take a third of the time to make 100,000 records."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
