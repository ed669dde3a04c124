"""The record of what a run did, as the store keeps it."""

from typing import Any

from pydantic import Field

from pytest_geode._project.records import Record, Role, StoredRecord, Usage
from pytest_geode._stats.verdict import Verdict
from pytest_geode.errors import StopReason

GIT, BASELINE = "git:", "baseline:"
"""How the source of a scaffold begins when it is not a path."""

PILOT = "pilot"
"""Pilot scores chose the seeds, so they are biased. Never use them as a baseline."""


class ArmSpec(StoredRecord):
    """One arm of a run: the champion, a candidate, or a measurement.

    `arm` is how the store labels its audits. `source` says where the arm came from, and
    `scaffold` is the digest of its scaffold, if it has one. `seeds` maps ids to
    digests. `audits` holds the store's ids of the audits that the result rests on.
    """

    name: str
    arm: str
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
    """The audits of one eval in one pytest invocation, which `session` names. Times are in seconds.

    `verdicts` goes by the gate's test id. With several candidates, `rankings` has each one's
    verdict, best first. `reached` lists the seeds on which a model target's requests differed
    between the arms. `paid` audits were made in this run, at `usage`; `spare` of them were started
    ahead and not needed. `reused` came from the store. `cost` covers all the job's audits, stored
    or new, and `charged` is what they count against the cap. `setup` hashes all but the scaffolds
    and seeds that can alter a score. If the run ended before its work was done, `stop` says why
    and `stopped` puts that in words.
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
