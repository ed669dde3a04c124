"""A campaign's append-only ledger, and the finished or partial campaign that it describes."""

import math
import os
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, TypeAdapter, ValidationError

from pytest_geode._commands.campaign.ledger_events import (
    AIMING,
    ARM_NAMES,
    FORMAT,
    Aimed,
    ArmName,
    Asking,
    Borrowed,
    Concluded,
    Cycled,
    Entered,
    Entry,
    Proposed,
    Retested,
    Spending,
    Started,
    Step,
    Stepped,
    Stopped,
    Unanswered,
    Unscored,
)
from pytest_geode._project.files import MEGABYTE, read_bytes
from pytest_geode._stats.verdict import AuditKey, Verdict
from pytest_geode.errors import GeodeError

FILE = "ledger.jsonl"
MAX_BYTES = 500 * MEGABYTE
_BAND = 1.96

Fate = Literal[
    "dropped",
    "pending",
    "ungated",
    "rejected",
    "inconclusive",
    "reverted",
    "promoted",
    "passed over",
    "provisional",
]
"""Only `promoted` is proved. In a search, an audited proposal is `passed over` or `provisional`."""


@dataclass(frozen=True)
class Trial:
    """A proposal and what the gate arm made of it. `spent` covers its whole cycle."""

    proposal: Proposed
    fate: Fate
    reason: str = ""
    verdict: Verdict | None = None
    confirmation: Verdict | None = None
    spent: Spending = field(default_factory=Spending)


@dataclass
class ArmHistory:
    """One arm so far. `promoted` names the proposals that lead from gen-0 to its `champion`."""

    champion: str
    promoted: list[str] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    borrowed_from: str | None = None

    def take(self, step: Step) -> None:
        self.steps.append(step)
        if step.accepted and step.proposal and step.sample:
            self.champion = step.sample.scaffold
            self.promoted.append(step.proposal)


@dataclass
class Campaign:
    """What a ledger's entries add up to. `aim` is None until gen-0 is measured.

    `conclusion` is None until the campaign has finished, and `stopped` says why it has not.
    """

    start: Started
    began: float
    aim: Aimed | None = None
    arms: dict[ArmName, ArmHistory] = field(default_factory=dict)
    trials: list[Trial] = field(default_factory=list)
    cycles: int = 0
    conclusion: Concluded | None = None
    stopped: Stopped | None = None
    unfinished: dict[str, Stopped] = field(default_factory=dict)
    """The last stop of each step that has audits and has not finished."""
    entered: list[Entered] = field(default_factory=list)
    provisional: tuple[int, ...] = ()
    unscored: set[AuditKey] = field(default_factory=set)
    replayed: float = 0.0
    _after_gen0: Spending = field(default_factory=Spending)
    _asking: float = 0.0

    @classmethod
    def of(cls, start: Started) -> Self:
        campaign = cls(start, start.time)
        campaign.add(start)
        return campaign

    @property
    def settled(self) -> Spending:
        """The cost of the finished steps."""
        return self.aim.spent + self._after_gen0 if self.aim else self._after_gen0

    @property
    def spent(self) -> Spending:
        return sum((stop.unfinished for stop in self.unfinished.values()), self.settled)

    @property
    def band(self) -> tuple[float, float] | None:
        """Where noise alone puts 95% of a control arm's points, given gen-0's own error."""
        if not self.aim or (mean := self.aim.sample.mean) is None:
            return None
        share = 1 / self.start.options.control_k + 1 / self.aim.sample.k
        reach, dim = _BAND * self.aim.sd * math.sqrt(share), self.aim.target
        return max(mean - reach, dim.min), min(mean + reach, dim.max)

    @property
    def pending(self) -> Trial | None:
        """The proposal that awaits its cycle or its confirmation."""
        return self.trials[-1] if self.trials and self.trials[-1].fate == "pending" else None

    def salt(self, step: str) -> str:
        """What keeps that step's audits apart from all others in the store."""
        return f"campaign {self.start.id} {step}"

    def add(self, entry: Entry) -> None:
        self.stopped = entry if isinstance(entry, Stopped) else None
        self._charge(entry)
        match entry:
            case Started():
                self._begin(entry)
            case Aimed():
                self.aim = entry
            case Borrowed():
                self._borrow(entry)
            case Proposed():
                self._propose(entry)
            case Cycled():
                self._cycle(entry)
            case Retested():
                self._retest(entry)
            case Entered() | Stepped() | Unscored():
                self._search(entry)
            case Concluded():
                self._conclude(entry)

    def _begin(self, start: Started) -> None:
        before, self.start = self.start.options, start
        if self.aim and any(getattr(before, n) != getattr(start.options, n) for n in AIMING):
            self.aim = None
        if not self.aim:
            self.arms = {n: ArmHistory(start.gen0) for n in ARM_NAMES if n in start.options.arms}
        if start.options.cycles > self.cycles and not start.options.budget:
            self.conclusion = None

    def _borrow(self, entry: Borrowed) -> None:
        arms = self.arms | {entry.arm: ArmHistory(self.start.gen0, borrowed_from=entry.source)}
        self.arms = {name: arms[name] for name in ARM_NAMES if name in arms}
        for step in entry.steps:
            self.arms[entry.arm].take(step)

    def _charge(self, entry: Entry) -> None:
        if isinstance(entry, Asking):
            self._after_gen0 += Spending(charged=entry.most)
            self._asking = entry.most
        if isinstance(entry, Unanswered | Proposed):
            self._after_gen0 += Spending(charged=-self._asking)
            self._asking = 0.0
        if isinstance(entry, Unanswered | Proposed | Cycled | Retested | Concluded):
            self._after_gen0 += entry.spent
        if isinstance(entry, Aimed | Cycled | Retested | Concluded):
            counted = {*entry.spent.comparison_id}
            for step, stop in list(self.unfinished.items()):
                if counted & {*stop.unfinished.comparison_id}:
                    del self.unfinished[step]
        if isinstance(entry, Stopped) and entry.unfinished.audits:
            self.unfinished[entry.step] = entry

    def _propose(self, proposal: Proposed) -> None:
        fate: Fate = "dropped" if proposal.dropped else "pending"
        self.trials.append(Trial(proposal, fate, proposal.dropped or "", spent=proposal.spent))

    def _cycle(self, entry: Cycled) -> None:
        self.cycles = entry.cycle
        for name, step in entry.steps.items():
            self.arms[name].take(step)
        if self.start.options.budget:
            self.replayed += entry.replayed
        elif trial := self.pending:
            trial = replace(trial, fate="ungated", spent=trial.spent + entry.spent)
            if (verdict := entry.verdict) is not None:
                fate: Fate = "pending" if verdict.outcome == "accepted" else verdict.outcome
                trial = replace(trial, fate=fate, reason=verdict.reason, verdict=verdict)
            self.trials[-1] = trial

    def _retest(self, entry: Retested) -> None:
        trial = self.trials[-1] = replace(
            self.trials[-1],
            fate=entry.outcome,
            reason=entry.verdict.reason,
            confirmation=entry.verdict,
            spent=self.trials[-1].spent + entry.spent,
        )
        if entry.outcome == "promoted" and trial.proposal.scaffold:
            self.arms["gate"].champion = trial.proposal.scaffold
            self.arms["gate"].promoted.append(trial.proposal.name)

    def _search(self, entry: Entered | Stepped | Unscored) -> None:
        if isinstance(entry, Entered):
            self.entered.append(entry)
            self._set_fate([] if entry.trial is None else [entry.trial], "passed over")
        elif isinstance(entry, Stepped):
            self._set_fate(self.provisional, "passed over")
            self._set_fate(entry.steps, "provisional")
            self.provisional = entry.steps
        else:
            self.unscored.update(entry.keys)

    def _set_fate(self, places: Iterable[int], fate: Fate) -> None:
        for place in places:
            self.trials[place] = replace(self.trials[place], fate=fate)

    def _conclude(self, entry: Concluded) -> None:
        self.conclusion = entry
        for proof in [each for each in entry.proofs if each.verdict.accepted][-1:]:
            self._set_fate(proof.steps, "promoted")
            self.arms["gate"].champion = proof.scaffold
            self.arms["gate"].promoted = [self.trials[n].proposal.name for n in proof.steps]


class _Versioned(BaseModel):
    format: int = FORMAT


def read_campaign(out: str | os.PathLike[str]) -> Campaign:
    """The campaign in the folder `out`, whether it has finished, stopped or is still running."""
    if campaign := read_ledger(Path(out)):
        return campaign
    raise GeodeError(f"{out} holds no campaign. Give the --out of `pytest-geode campaign`.")


def read_ledger(out: Path) -> Campaign | None:
    """None if nothing has been written. A last line without its newline is torn, and ignored."""
    path, campaign = out / FILE, None
    lines = read_bytes(path, MAX_BYTES).split(b"\n")[:-1] if path.exists() else []
    adapter: TypeAdapter[Entry] = TypeAdapter(Entry)
    for number, line in enumerate(lines, 1):
        try:
            _check_format(line, path)
            entry = adapter.validate_json(line)
            if campaign:
                campaign.add(entry)
            else:
                campaign = Campaign.of(Started.model_validate(entry))
        except (ValidationError, LookupError):
            raise GeodeError(
                f"line {number} of {path} is damaged. Restore a copy, or delete that line and all "
                "after it; their audits are stored and will not be paid for again."
            ) from None
    return campaign


def append(out: Path, entry: Entry) -> None:
    """Put an entry on disk, in place of a torn last line if there is one."""
    with (out / FILE).open("a+b") as file:
        file.seek(max(file.tell() - 1, 0))
        if file.read(1) not in (b"\n", b""):
            file.seek(0)
            file.truncate(file.read().rfind(b"\n") + 1)
        file.write(entry.model_dump_json().encode() + b"\n")
        file.flush()
        os.fsync(file.fileno())


def _check_format(line: bytes, path: Path) -> None:
    if (version := _Versioned.model_validate_json(line).format) > FORMAT:
        raise GeodeError(
            f"{path} has format {version}, from a newer pytest-geode; this one reads format "
            f"{FORMAT}. Upgrade pytest-geode."
        )
