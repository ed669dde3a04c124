"""A campaign's folder: its append-only ledger, the scaffolds that it names, and the result."""

import math
import os
import shutil
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import mkdtemp
from typing import Any, Literal

from pydantic import BaseModel, TypeAdapter, ValidationError

from pytest_geode._commands.campaign import ledger_events as events
from pytest_geode._commands.campaign.ledger_events import ARM_NAMES, FORMAT, Entry, Spending, Step
from pytest_geode._project.diffs import patch, rebase
from pytest_geode._project.files import MEGABYTE, exclusive, read_bytes
from pytest_geode._project.snapshot import Snapshot
from pytest_geode._project.tree import OUTPUT_MARK
from pytest_geode._stats.verdict import AuditKey, Verdict
from pytest_geode.errors import GeodeError

FILE, CHAMPION, PATCH, POOLS = "ledger.jsonl", "champion", "champion.patch", "pools"
START_AFRESH = "or start a campaign with another --out."
MAX_BYTES = 500 * MEGABYTE
_BAND = 1.96
_BLAMED = "a proof failed on a guard, and this edit is the likeliest cause"

_Undecided = Literal["dropped", "pending", "ungated", "passed over", "provisional"]
Fate = _Undecided | Literal["rejected", "inconclusive", "reverted", "promoted"]
"""Only `promoted` is proved. In a search, an audited proposal is `passed over` or `provisional`,
or `reverted` if a proof's harm was traced to it."""
KEPT = "promoted", "provisional"


@dataclass(frozen=True)
class Trial:
    """A proposal and what the gate arm made of it. `spent` covers its whole cycle.

    `gain` is on the target, with better above 0, as its own `audits` measured it. `checks` counts
    those that it has passed.
    """

    proposal: events.Proposed
    fate: Fate
    reason: str = ""
    verdict: Verdict | None = None
    confirmation: Verdict | None = None
    spent: Spending = field(default_factory=Spending)
    audits: int = 0
    gain: float | None = None
    checks: int = 0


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

    start: events.Started
    began: float
    aim: events.Aimed | None = None
    arms: dict[events.ArmName, ArmHistory] = field(default_factory=dict)
    trials: list[Trial] = field(default_factory=list)
    cycles: int = 0
    conclusion: events.Concluded | None = None
    stopped: events.Stopped | None = None
    unfinished: dict[str, events.Stopped] = field(default_factory=dict)
    """The last stop of each step that has audits and has not finished."""
    entered: list[events.Entered] = field(default_factory=list)
    inherited: int = 0
    """How many of the trials were proposed under an older format, whose search took other steps."""
    provisional: tuple[int, ...] = ()
    barred: tuple[int, ...] = ()
    paid_for: int | None = None
    """The audits of a search's budget that the cost cap seemed to pay for at its start."""
    unscored: set[AuditKey] = field(default_factory=set)
    replayed: float = 0.0
    cut_short: float = 0.0
    """The US dollars charged for calls to the mutator whose end was never recorded."""
    _after_gen0: Spending = field(default_factory=Spending)
    _asking: float = 0.0

    @property
    def options(self) -> events.Options:
        options = self.start.options
        return options.sized(self.paid_for) if self.paid_for else options

    @property
    def sample_size(self) -> int:
        """In a search, the seeds on which gen-0 and the control arms run."""
        return max(self.options.control_seeds(self.paid_for) // self.options.cycles, 1)

    @property
    def settled(self) -> Spending:
        """The cost of the finished steps."""
        later = self._after_gen0 + Spending(charged=self.cut_short)
        return self.aim.spent + later if self.aim else later

    @property
    def spent(self) -> Spending:
        return sum((stop.unfinished for stop in self.unfinished.values()), self.settled)

    @property
    def band(self) -> tuple[float, float] | None:
        """Where noise alone puts 95% of a control arm's points, given gen-0's own error."""
        if not self.aim or (mean := self.aim.sample.mean) is None:
            return None
        share = 1 / self.options.control_k + 1 / self.aim.sample.k
        reach, dim = _BAND * self.aim.sd * math.sqrt(share), self.aim.target
        return max(mean - reach, dim.min), min(mean + reach, dim.max)

    @property
    def audited(self) -> int:
        """The proposals that were not dropped. A ready-made one that is tried again counts once."""
        return len({trial.proposal.name for trial in self.trials if trial.fate != "dropped"})

    @property
    def pending(self) -> Trial | None:
        """The proposal that awaits its cycle or its confirmation."""
        return self.trials[-1] if self.trials and self.trials[-1].fate == "pending" else None

    def salt(self, step: str) -> str:
        """What keeps that step's audits apart from all others in the store."""
        return f"campaign {self.start.id} {step}"

    def add(self, entry: Entry) -> None:
        self.stopped = entry if isinstance(entry, events.Stopped) else None
        self._charge(entry)
        match entry:
            case events.Started():
                self._begin(entry)
            case events.Aimed():
                self.aim = entry
            case events.Borrowed():
                self._borrow(entry)
            case events.Proposed():
                self.inherited += self.start.format < FORMAT
                fate: Fate = "dropped" if entry.dropped else "pending"
                self.trials.append(Trial(entry, fate, entry.dropped or "", spent=entry.spent))
            case events.Cycled():
                self._cycle(entry)
            case events.Held():
                trial = self.trials[-1]
                self._update([-1], checks=trial.checks + 1, spent=trial.spent + entry.spent)
            case events.Retested():
                self._retest(entry)
            case _:
                self._search(entry)

    def _begin(self, start: events.Started) -> None:
        before, self.start, self._asking = self.options, start, 0.0
        if any(getattr(before, name) != getattr(self.options, name) for name in events.AIMING):
            self.aim = None
        if not self.aim:
            self.paid_for = None
            self.arms = {n: ArmHistory(start.gen0) for n in ARM_NAMES if n in self.options.arms}
        if self.options.cycles > self.cycles and not self.options.budget:
            self.conclusion = None

    def _borrow(self, entry: events.Borrowed) -> None:
        arms = self.arms | {entry.arm: ArmHistory(self.start.gen0, borrowed_from=entry.source)}
        self.arms = {name: arms[name] for name in ARM_NAMES if name in arms}
        for step in entry.steps:
            self.arms[entry.arm].take(step)

    def _charge(self, entry: Entry) -> None:
        if isinstance(entry, events.Asking):
            self.cut_short, self._asking = self.cut_short + entry.most, entry.most
        elif isinstance(entry, events.Unanswered | events.Proposed):
            self.cut_short, self._asking = round(self.cut_short - self._asking, 9), 0.0
        elif isinstance(entry, events.Stopped) and entry.unfinished.audits:
            self.unfinished[entry.step] = entry
        if spent := getattr(entry, "spent", None):
            if not isinstance(entry, events.Aimed):
                self._after_gen0 += spent
            for step, stop in list(self.unfinished.items()):
                if {*spent.comparison_id} & {*stop.unfinished.comparison_id}:
                    del self.unfinished[step]

    def _cycle(self, entry: events.Cycled) -> None:
        self.cycles, self.replayed = entry.cycle, self.replayed + entry.replayed
        for name, step in entry.steps.items():
            self.arms[name].take(step)
        for place, (audits, gain) in entry.tested.items():
            self._update([place], audits=audits, gain=gain)
        if self.pending and not self.options.budget:
            self._update([-1], fate="ungated", spent=self.pending.spent + entry.spent)
            if (verdict := entry.verdict) is not None:
                fate = "pending" if verdict.accepted else verdict.outcome
                self._update([-1], fate=fate, reason=verdict.reason, verdict=verdict)
                self._update([-1], audits=verdict.candidate_audits, gain=gain_of(verdict))

    def _retest(self, entry: events.Retested) -> None:
        trial, verdict = self.trials[-1], entry.verdict
        self._update([-1], fate=entry.outcome, reason=verdict.reason, confirmation=verdict)
        self._update([-1], spent=trial.spent + entry.spent)
        if entry.outcome == "promoted" and trial.proposal.scaffold:
            self.arms["gate"].champion = trial.proposal.scaffold
            self.arms["gate"].promoted.append(trial.proposal.name)

    def _search(self, entry: Entry) -> None:
        match entry:
            case events.Priced():
                self.paid_for = entry.audits
            case events.Entered():
                self.entered.append(entry)
                self._update([] if entry.trial is None else [entry.trial], fate="passed over")
            case events.Stepped():
                self._update(self.provisional, fate="passed over")
                self._update(entry.steps, fate="provisional")
                self._update(entry.barred, fate="reverted", reason=_BLAMED)
                self.provisional, self.barred = entry.steps, entry.barred
            case events.Unscored():
                self.unscored.update(entry.keys)
            case events.Concluded():
                self.conclusion = entry
                if proof := entry.proved:
                    self._update(proof.steps, fate="promoted")
                    self.arms["gate"].champion = proof.scaffold
                    self.arms["gate"].promoted = [self.trials[n].proposal.name for n in proof.steps]

    def _update(self, places: Iterable[int], **fields: Any) -> None:
        for place in places:
            self.trials[place] = replace(self.trials[place], **fields)


def gain_of(verdict: Verdict) -> float | None:
    """How much better the candidate looked on the target, in the target's units."""
    targets = (dim for dim in verdict.dims if dim.role == "target")
    return next((-d.difference if d.better == "lower" else d.difference for d in targets), None)


@dataclass
class CampaignFolder:
    """Whatever is written is on disk before `campaign` reflects it, and `announce` hears of it.

    Scaffolds go by digest, each in a folder of its own where pytest can audit it.
    """

    out: Path
    campaign: Campaign
    announce: Callable[[Entry], None] = lambda entry: None

    def __post_init__(self) -> None:
        self._read: dict[str, Snapshot] = {}
        self._writing = threading.Lock()

    def write(self, entry: Entry) -> None:
        with self._writing:
            append(self.out, entry)
            self.campaign.add(entry)
            self.announce(entry)

    def put(self, snapshot: Snapshot) -> str:
        if not (place := self.out / "scaffolds" / snapshot.digest).exists():
            place.parent.mkdir(exist_ok=True)
            draft = Path(mkdtemp(prefix=".draft-", dir=place.parent))
            snapshot.write(draft)
            shutil.copymode(place.parent, draft)
            draft.rename(place)
        return place.name

    def get(self, digest: str) -> Snapshot:
        if digest not in self._read:
            self._read[digest] = Snapshot.read(Path(self.path(digest)))
        return self._read[digest]

    def path(self, digest: str) -> str:
        """Where the scaffold lies, once it is known to be as it was put there."""
        for path in (place := self.out / "scaffolds" / digest).glob("*"):
            if Snapshot.read(path).digest == digest:
                return str(path)
        raise GeodeError(
            f"{place} has been edited or removed, so it is no longer the scaffold that the "
            f"campaign audited. Restore it, {START_AFRESH}"
        )

    def junit(self, cycle: int, arm: str) -> Path:
        return self.out / "junit" / f"cycle-{cycle:02}-{arm}.xml"

    def write_result(self, gen0: Snapshot, source: Path, root: Path) -> None:
        """Write the gate's champion, and a patch for `source`, which is where `gen0` lies."""
        if not (arm := self.campaign.arms.get("gate")):
            return
        # Copies go by digest, so one may have other line endings than the user's files.
        champion = rebase(gen0, self.get(arm.champion), gen0)
        shutil.rmtree(self.out / CHAMPION, ignore_errors=True)
        if champion.is_file:
            champion.write(self.out / CHAMPION)
        else:
            champion.model_copy(update={"name": CHAMPION}).write(self.out)
        if arm.champion != gen0.digest:
            # Inside a repository `git apply` starts from its top, wherever it is run.
            top = next((folder for folder in source.parents if (folder / ".git").exists()), None)
            base = top or (root if source.is_relative_to(root) else source.parent)
            (self.out / PATCH).write_bytes(
                patch(gen0, champion, source.relative_to(base).as_posix())
            )


@contextmanager
def claimed(out: Path) -> Iterator[None]:
    """Mark `out` as a campaign's own, and keep any second campaign out of it."""
    ours = (out / OUTPUT_MARK).exists() or (out / FILE).exists()
    if out.is_file() or (not ours and any(out.glob("[!.]*"))):
        raise GeodeError(f"{out} holds other files than a campaign's. Give --out a new folder.")
    out.mkdir(parents=True, exist_ok=True)
    (out / OUTPUT_MARK).touch()

    def refuse() -> None:
        raise GeodeError(f"a campaign is running in {out}. Wait for it, {START_AFRESH}")

    with exclusive(out / ".lock", refuse):
        yield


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
            if (version := _Versioned.model_validate_json(line).format) > FORMAT:
                raise GeodeError(
                    f"{path} has format {version}, from a newer pytest-geode; this one reads "
                    f"format {FORMAT}. Upgrade pytest-geode."
                )
            entry = adapter.validate_json(line)
            campaign = campaign or Campaign(events.Started.model_validate(entry), entry.time)
            campaign.add(entry)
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
