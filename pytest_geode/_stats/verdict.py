"""What a gate decides, and the evidence that it shows for it."""

from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

Arm = Literal["champion", "candidate"]
ARMS: tuple[Arm, Arm] = ("champion", "candidate")
GateKind = Literal["improvement", "no-regression"]
Outcome = Literal["accepted", "rejected", "inconclusive"]
Role = Literal["target", "guard", "recorded"]
Status = Literal["improved", "no gain", "held", "regressed", "open", "recorded"]


class AuditKey(NamedTuple):
    """One audit. Replicates count from 1 for each seed and arm; two arms' k-th are a pair."""

    eval: str
    seed: str
    arm: str
    replicate: int


@dataclass(frozen=True)
class DimResult:
    """One dim's evidence, in its own units. The difference is candidate minus champion.

    `low` and `high` bound the true difference at the verdict's confidence, whenever the gate
    stopped. On a dim with no upper end they bound the capped difference, and may be infinite.
    `margin` is None for a dim that is not guarded; a relative margin is shown as that share of the
    champion's mean.
    """

    name: str
    role: Role
    better: Literal["lower", "higher"]
    champion: float
    candidate: float
    difference: float
    low: float
    high: float
    margin: float | None
    status: Status

    __pydantic_config__: ClassVar[dict[str, str]] = {"ser_json_inf_nan": "strings"}


@dataclass(frozen=True)
class Look:
    """The evidence after so many audits. The gate accepts at +1 and rejects at −1."""

    audits: int
    evidence: float


@dataclass(frozen=True, repr=False)
class Verdict:
    """A gate's decision. Counts cover the audits that it rests on, and no others."""

    outcome: Outcome
    reason: str
    kind: GateKind
    target: str | None = None
    effect: float | None = None
    confidence: float = 0.95
    dims: tuple[DimResult, ...] = ()
    not_measured: tuple[str, ...] = ()
    broken_seeds: tuple[str, ...] = ()
    trail: tuple[Look, ...] = ()
    rounds: int = 0
    champion_audits: int = 0
    champion_scored: int = 0
    candidate_audits: int = 0
    candidate_scored: int = 0
    history_audits: int = 0
    budget: int = 0
    fixed_k_audits: int | None = None
    """What a fixed-K test with the same error rates would need at the noise seen."""
    more_audits: int | None = None
    """For an inconclusive verdict, about how many more audits would settle it."""
    candidate: str = "candidate"
    """The name of the candidate's arm."""
    seeds_dim: str | None = None
    """The dim by which seeds count as worse or better: the one that matters most here."""
    worse_seeds: tuple[str, ...] = ()
    """The seeds whose mean moved the wrong way by the margin or effect, furthest first."""
    better_seeds: tuple[str, ...] = ()
    seeds_not_run: int = 0

    @property
    def accepted(self) -> bool:
        return self.outcome == "accepted"

    @property
    def audits(self) -> int:
        return self.champion_audits + self.candidate_audits

    @property
    def scored(self) -> int:
        return self.champion_scored + self.candidate_scored

    def __bool__(self) -> bool:
        # Without this, `assert verdict` would pass on a rejection.
        return self.accepted

    def __repr__(self) -> str:
        return f"{self.outcome}: {self.reason}"


@dataclass(frozen=True)
class Selection:
    """The best accepted candidate of a race, if any, and each one's verdict, best first."""

    winner: str | None
    verdicts: dict[str, Verdict]

    def __bool__(self) -> bool:
        return self.winner is not None


def found_harm(verdict: Verdict) -> bool:
    """Whether a guard or a single seed rejected the candidate."""
    return bool(verdict.broken_seeds) or any(dim.status == "regressed" for dim in verdict.dims)
