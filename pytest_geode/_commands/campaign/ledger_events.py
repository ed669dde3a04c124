"""The lines of a campaign's ledger. Scaffolds go by digest, and scores are the target dim's."""

import time
from statistics import fmean
from typing import Annotated, Literal, Self

from pydantic import ConfigDict, Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from pytest_geode._project.records import Record, Role, StoredRecord, Usage, total_by_role
from pytest_geode._stats.dims import Dim
from pytest_geode._stats.ranking import DimRank
from pytest_geode._stats.verdict import AuditKey, Verdict
from pytest_geode.errors import StopError, StopReason

FORMAT = 3
MAX_CYCLES = 1000
CONTROL_SHARE = 0.1  # of a search's budget
_SAMPLE = 10  # seeds for a search's gen-0 and control arms, if the budget allows
AIMING = ("target", "effect", "margin", "alpha")
"""The options that set the gates. They may change until a cycle has finished."""

ArmName = Literal["never", "random", "gate"]
ARM_NAMES: tuple[ArmName, ...] = ("never", "random", "gate")


class Options(Record):
    """How a campaign is run. None leaves a value to the project, the user's gate or gen-0.

    `alpha` bounds the chance of any false promotion in the whole campaign. `max_audits` is per
    comparison, `max_cost` in US dollars for the whole campaign, and `max_minutes` per command.
    `dedup_window` is in cycles, None for all, and `max_growth` in bytes per proposal. A `budget`
    makes it a search; that and `proposal_cost` are in audits.
    """

    model_config = ConfigDict(allow_inf_nan=False)

    cycles: int = Field(default=10, ge=1, le=MAX_CYCLES)
    budget: PositiveInt | None = None
    proposal_cost: NonNegativeFloat = 2
    arms: tuple[ArmName, ...] = Field(default=ARM_NAMES, min_length=1)
    target: str | None = None
    effect: PositiveFloat | None = None
    margin: PositiveFloat | dict[str, float | str] | None = None
    alpha: float = Field(default=0.05, gt=0, lt=0.5)
    k: int = Field(default=5, ge=2)
    control_k: PositiveInt = 1
    seed: int = 0
    dedup_window: NonNegativeInt | None = None
    max_growth: PositiveInt = 8000
    allow_quotes: bool = False
    max_audits: PositiveInt | None = None
    max_cost: PositiveFloat | None = None
    max_minutes: PositiveFloat | None = None

    @property
    def lead(self) -> ArmName | None:
        """The arm for whose champion proposals are made. None if no arm takes any."""
        return "gate" if "gate" in self.arms else "random" if "random" in self.arms else None

    def control_seeds(self, paid_for: int | None) -> int:
        """In a search, the seeds that each control arm can run over all cycles."""
        arms = max(len(self.arms) - 1, 1)
        return int(CONTROL_SHARE * (paid_for or self.budget or 0)) // (arms * self.control_k)

    def sized(self, paid_for: int | None = None) -> Self:
        """With as many cycles, from 2 to 10, as a search's control arms can pay for."""
        cycles = min(max(self.control_seeds(paid_for) // _SAMPLE, 2), 10)
        return self.model_copy(update={"cycles": cycles})


class Spending(StoredRecord):
    """`charged` is the US dollars that count against the budget: all that is known of the cost.

    `dearest` is the most that one audit cost, and `seconds` the wall time. `runs`, `comparison_id`
    and `last_audit` are ids in the store.
    """

    audits: int = 0
    seconds: float = 0.0
    usage: dict[Role, Usage] = {}
    charged: float = 0.0
    dearest: float = 0.0
    runs: tuple[int, ...] = ()
    comparison_id: tuple[str, ...] = ()
    last_audit: int = 0

    @property
    def cost(self) -> float | None:
        """`charged`, or None if some price is unknown."""
        return None if any(used.cost is None for used in self.usage.values()) else self.charged

    def __add__(self, other: Self) -> Self:
        return type(self)(
            audits=self.audits + other.audits,
            seconds=self.seconds + other.seconds,
            usage=total_by_role([self.usage, other.usage]),
            charged=self.charged + other.charged,
            dearest=max(self.dearest, other.dearest),
            runs=self.runs + other.runs,
            comparison_id=self.comparison_id + other.comparison_id,
            last_audit=max(self.last_audit, other.last_audit),
        )


class Sample(Record):
    """One scaffold's scores: for each seed its replicates, with None for an unscored audit."""

    scaffold: str
    scores: dict[str, tuple[float | None, ...]]

    @property
    def mean(self) -> float | None:
        """The K-mean, in which seeds weigh equally. None if nothing was scored."""
        scored = ([x for x in row if x is not None] for row in self.scores.values())
        means = [fmean(row) for row in scored if row]
        return fmean(means) if means else None

    @property
    def runs(self) -> list[float]:
        """The mean of each pass over the seeds in which all were scored."""
        passes = zip(*self.scores.values(), strict=False)
        return [fmean(x or 0.0 for x in each) for each in passes if None not in each]

    @property
    def k(self) -> float:
        """Scored audits per seed."""
        return fmean([len(row) - row.count(None) for row in self.scores.values()] or [0])


class Step(Record):
    """An arm in one cycle. `sample` measures the scaffold that the arm held.

    For `random` that is after its coin, `accepted` says how the coin fell, and `diff` is what
    changed. For `gate` it is before the verdict, and `candidate` measures the proposal beside it.
    In a search it is of the provisional champion, on the audits that chose it.
    """

    cycle: int
    sample: Sample | None = None
    candidate: Sample | None = None
    proposal: str | None = None
    accepted: bool = False
    diff: str = ""


class _Entry(Record):
    model_config = ConfigDict(ser_json_inf_nan="strings")

    time: float = Field(default_factory=time.time)


class Started(_Entry):
    """The command began, or resumed with other options. `id` salts the campaign's audits.

    `source` is where gen-0 was read, and `inputs` maps what a resume may not change to its hash.
    """

    entry: Literal["started"] = "started"
    format: int = FORMAT
    id: str
    options: Options
    source: str
    gen0: str
    inputs: dict[str, str]


class Priced(_Entry):
    """By gen-0's first audits, the cost cap pays for so many of a search's budget."""

    entry: Literal["priced"] = "priced"
    audits: int


class Aimed(_Entry):
    """Gen-0 was measured, and the gates were set from it.

    `sd` is that of one run's mean, and `dims` ranks every scored dim by headroom over noise.
    `alpha` and `power` hold for each of a promotion's two stages. `working` and `held_out`
    count the pools' seeds, and `setup` is the hash of the models and code. `width` is a search's
    audits in flight.
    """

    entry: Literal["aimed"] = "aimed"
    target: Dim
    chosen_by: str
    effect: float
    alpha: float
    power: float
    sample: Sample
    sd: float
    dims: dict[str, DimRank]
    working: int = 0
    held_out: int
    setup: str
    width: int = 1
    spent: Spending


class Borrowed(_Entry):
    """A control arm was taken from the finished campaign in `source`."""

    entry: Literal["borrowed"] = "borrowed"
    source: str
    arm: ArmName
    steps: tuple[Step, ...]


class Asking(_Entry):
    """The mutator is being called. If no proposal follows, the call is charged at `most`."""

    entry: Literal["asking"] = "asking"
    most: float


class Unanswered(_Entry):
    """The call to the mutator failed, and gave no proposal."""

    entry: Literal["unanswered"] = "unanswered"
    spent: Spending


class Proposed(_Entry):
    """A change to `parent` that gives `scaffold`. `dropped` says why it gets no audit.

    `quote` is the passage of a seed that it was dropped for, which no proposer may be shown.
    `original` is a ready-made proposal's digest as its folder has it.
    """

    entry: Literal["proposed"] = "proposed"
    cycle: int
    name: str
    summary: str = ""
    parent: str
    scaffold: str | None = None
    diff: str = ""
    dropped: str | None = None
    quote: str | None = None
    proposer: str = ""
    original: str | None = None
    fixes: tuple[str, ...] = ()
    spent: Spending = Spending()


class Cycled(_Entry):
    """A cycle's audits are done. `verdict` is the gate's, if it had a proposal.

    In a search, `replayed` is the US dollars that a resume will meet again, and `tested` has each
    proposal's audits and gain so far, by its place.
    """

    entry: Literal["cycled"] = "cycled"
    cycle: int
    steps: dict[ArmName, Step]
    verdict: Verdict | None = None
    spent: Spending = Spending()
    replayed: float = 0.0
    tested: dict[int, tuple[int, float | None]] = {}


class Held(_Entry):
    """A cycle's winner passed one of its checks against gen-0."""

    entry: Literal["held"] = "held"
    cycle: int
    verdict: Verdict
    spent: Spending


class Retested(_Entry):
    """A cycle's winner met the champion again, or failed a check.

    Unless `verdict` accepts, it is reverted.
    """

    entry: Literal["retested"] = "retested"
    cycle: int
    verdict: Verdict
    outcome: Literal["promoted", "reverted"]
    spent: Spending


class Entered(_Entry):
    """The search asked for a proposal and got the one at that place, or none.

    `cost` and `capped` are in audits. The latter is all that the cost cap leaves the search, if
    that is less than its budget.
    """

    entry: Literal["entered"] = "entered"
    trial: int | None
    cost: float
    capped: float | None


class Stepped(_Entry):
    """The search's provisional champion now holds the proposals at the places `steps`.

    Those at `barred` were blamed for a harm that a proof found.
    """

    entry: Literal["stepped"] = "stepped"
    steps: tuple[int, ...]
    barred: tuple[int, ...] = ()


class Unscored(_Entry):
    """The search went on without these audits, so a resume must not make them again."""

    entry: Literal["unscored"] = "unscored"
    keys: tuple[AuditKey, ...]


class Proof(Record):
    """A search's `scaffold` against gen-0. It holds the proposals at the places `steps`."""

    scaffold: str
    steps: tuple[int, ...]
    seeds: tuple[str, ...] = ()
    verdict: Verdict


class Final(Record):
    """`arm`'s last champion against another scaffold, with a 95% interval on their difference."""

    arm: ArmName
    against: Literal["gen-0", "random"]
    mean: float
    other: float
    difference: float
    low: float
    high: float
    finding: Literal["better", "worse", "unclear"]
    regressed: tuple[str, ...] = ()
    unscored: int = 0


class Drift(Record):
    """The largest shift in `never`, from cycle `since` on, and its chance under noise alone."""

    shift: float
    since: int
    p: float
    finding: Literal["drift", "noise", "too few"]


class Concluded(_Entry):
    """`finals` rest on `k` fresh runs of each scaffold. `words` is the conclusion, by paragraph.

    A search has `proofs` instead, and the last that was accepted is its champion.
    """

    entry: Literal["concluded"] = "concluded"
    finals: tuple[Final, ...]
    k: int
    drift: Drift | None
    next_dim: str | None
    proofs: tuple[Proof, ...] = ()
    words: tuple[str, ...] = ()
    spent: Spending = Spending()

    @property
    def proved(self) -> Proof | None:
        return next((proof for proof in reversed(self.proofs) if proof.verdict.accepted), None)


class UnfinishedError(StopError):
    """A `step` stopped after it had cost `spent`. The same command will take it up from there."""

    def __init__(self, reason: StopReason, message: str, step: str, spent: Spending) -> None:
        super().__init__(reason, message)
        self.step, self.spent = step, spent


class Stopped(_Entry):
    """The command ended early. `unfinished` is what the `step` under way has cost so far.

    `reason` is for people. Format 1 has no `cause`, only `interrupted`.
    """

    entry: Literal["stopped"] = "stopped"
    reason: str
    cause: StopReason | None = None
    interrupted: bool = False
    step: str = ""
    unfinished: Spending = Spending()

    @classmethod
    def by(cls, stop: StopError) -> Self:
        interrupted = stop.reason is StopReason.INTERRUPTED
        entry = cls(reason=str(stop), cause=stop.reason, interrupted=interrupted)
        if isinstance(stop, UnfinishedError):
            return entry.model_copy(update={"step": stop.step, "unfinished": stop.spent})
        return entry


Entry = Annotated[
    Started
    | Priced
    | Aimed
    | Borrowed
    | Asking
    | Unanswered
    | Proposed
    | Cycled
    | Held
    | Retested
    | Entered
    | Stepped
    | Unscored
    | Concluded
    | Stopped,
    Field(discriminator="entry"),
]
