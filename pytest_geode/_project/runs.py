"""What one pytest run is asked to audit, and the record of what it did."""

from pathlib import Path
from typing import Any, NamedTuple

from pydantic import Field

from pytest_geode._project.records import Record, Role, StoredRecord, Usage
from pytest_geode._stats.verdict import Arm, GateKind, Verdict
from pytest_geode.errors import StopReason

GIT, BASELINE = "git:", "baseline:"
"""How the source of a scaffold begins when it is not a path."""

PILOT = "pilot"
"""The name of the measurements that choose seeds. Their scores are lucky, and so no baseline."""


class GateChanges(Record):
    """Settings that replace those of the gate in the user's evals."""

    kind: GateKind | None = None
    target: str | None = None
    effect: float | None = None
    alpha: float | None = None
    power: float | None = None
    margin: float | None = None
    max_audits: int | None = None


class Contest(Record):
    """A champion against a candidate, under the gate. What is None comes from the settings.

    Paths are absolute or relative to the project. Another `salt` makes another comparison, with
    other sampling seeds and none of this one's audits.
    """

    champion: str | None = None
    scaffold: str | None = None
    seeds: str | None = None
    gate: GateChanges = GateChanges()
    k: int | None = None
    salt: str = ""
    history: bool = True
    audit_identical: bool = False


class Measurement(Record):
    """`k` replicates of one scaffold, with no gate. They run while the contest leaves room.

    `name` tells it from the job's other measurements, in test ids too. Its audits are kept by
    scaffold, `name` and `salt`, so a later job with a higher `k` pays only for the rest. `only`
    picks seeds by id, and `fewer` gives some of them a lower `k`. Audits in the champion's arm
    become that scaffold's history.
    A round with no score at all stops the run, unless the measurement is `expendable`.
    """

    name: str
    k: int
    scaffold: str | None = None
    seeds: str | None = None
    only: tuple[str, ...] | None = None
    fewer: dict[str, int] = {}
    salt: str = ""
    arm: Arm = "candidate"
    expendable: bool = False


class Job(Record):
    """`max_cost` is in US dollars, and counts the job's stored audits as well as its new ones.

    `dearest` is the most that an audit of an earlier job cost, and `setup` that job's `Run.setup`,
    which this one must share. `own` lists the command's folders, which are not the agent's code.
    With `out`, the run's record is also written to that file.
    """

    contest: Contest | None = None
    measurements: tuple[Measurement, ...] = ()
    max_cost: float | None = None
    max_minutes: float | None = None
    dearest: float = 0.0
    setup: str | None = None
    own: tuple[str, ...] = ()
    replicate_offset: int = 0
    """Added to `audit.replicate`, so that an agent seeded by it does not replay an earlier job."""
    out: Path | None = None


class Ticket(NamedTuple):
    """One audit of a run: a track's name, a seed's id and a replicate, counted from 1."""

    track: str
    seed: str
    replicate: int


class ArmSpec(StoredRecord):
    """One scaffold's audits in a run: an arm of the contest, named for it, or a measurement.

    `source` says where the scaffold came from, and `scaffold` is its digest. `seeds` maps ids to
    digests. `audits` holds the store's ids of the audits that the result rests on.
    """

    name: str
    arm: Arm
    source: str
    scaffold: str
    comparison_id: str
    cache_key: str
    target: dict[str, Any]
    seeds: dict[str, str]
    audits: tuple[int, ...] = ()


class Change(Record):
    """How the candidate's checkout differs from the champion's. Paths are from the project.

    `commit` is the champion's, if it is one. `files` maps each file that differs between the arms
    to its unified diff. `shared` names the changed files that both arms took from the candidate.
    """

    commit: str = ""
    branch: str = ""
    files: dict[str, str] = {}
    shared: tuple[str, ...] = ()


class Run(StoredRecord):
    """One pytest run. `verdicts` goes by the gate's test id; times are in seconds.

    `paid` audits were made in this run, at `usage`; `spare` of them were started ahead and not
    needed. `reused` came from the store. `cost` covers all the job's audits, stored or new.
    `charged` is what they count against the cap. `setup` hashes all but the scaffolds and seeds
    that can alter a score. `stopped` says why the run ended before its work was done.
    """

    id: int = 0
    session: str = ""
    eval: str = ""
    command: str = ""
    change: Change = Change()
    rankings: dict[str, tuple[Verdict, ...]] = {}
    reached: tuple[str, ...] | None = None
    stop: StopReason | None = None
    started: float
    seconds: float
    workers: int
    scoring_config: dict[str, str]
    arms: dict[str, ArmSpec] = Field(validation_alias="tracks")
    verdicts: dict[str, Verdict] = {}
    paid: int = 0
    spare: int = 0
    reused: int = 0
    usage: dict[Role, Usage] = {}
    cost: float | None = 0.0
    charged: float = 0.0
    setup: str = ""
    stopped: str | None = None
    interrupted: bool = False
    notes: tuple[str, ...] = ()
