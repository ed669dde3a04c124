"""What the controller and an arm's process say to each other: a line of JSON for each message."""

from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, TypeAdapter

from pytest_geode._project.config import Settings
from pytest_geode._project.records import AuditResult, Failure, Record, Transcript
from pytest_geode._project.snapshot import Snapshot
from pytest_geode._run.inputs import Seen
from pytest_geode._run.job import Case, Suite
from pytest_geode._stats.dims import Dim


class Start(Record):
    """The first message. With `describe`, the process reports the evals that it collects.

    It looks for them where the command line says. `former` evals are sought in the suite's files,
    may be skipped, and need no marker if the suite has a test of that name.
    `pool` replaces the settings' seeds. `tree` is the top of the controller's working tree.
    The machine that starts the process fills in its `checkout`, `scratch` and `log`, and lists
    the champion's files and folders that git has `ignored`, and those that have `changed`.
    `workerinput` is what xdist would give a worker, and `at_once` the most audits that it may get.
    `key_files` are the working tree's files that may hold keys.
    """

    type: Literal["start"] = "start"
    suite: Suite
    root: str
    tree: str
    settings: Settings
    dims: tuple[Dim, ...]
    describe: bool = False
    former: bool = False
    pool: str | None = None
    workerinput: dict[str, Any] | None = None
    at_once: int = 1
    key_files: tuple[str, ...] = ()
    logs: str = ""
    checkout: str = ""
    scratch: str = ""
    log: str = ""
    ignored: tuple[str, ...] = ()
    changed: tuple[str, ...] = ()


class ArmSetup(Record):
    """What an arm's audits run with. It is sent once, before the first that names its `key`.

    `phrases` are pieces of text that changed in the evals, each with its file. `prompts` are
    pieces that changed elsewhere.
    """

    type: Literal["arm"] = "arm"
    key: str
    settings: Settings
    snapshot: Snapshot | None
    model: str | None
    phrases: dict[str, str] = {}
    prompts: tuple[str, ...] = ()


class AuditRequest(Record):
    """`pair` is the same for both arms of a pair, which share model calls under `scope`.

    `transcript` has been paid for and only wants scoring. `servers` has the embedded model's
    address, by role.
    """

    type: Literal["audit"] = "audit"
    id: int = 0
    setup: str
    arm: str
    case: Case
    replicate: int
    pair: str
    scope: str
    share_target: bool = True
    transcript: Transcript | None = None
    servers: dict[str, str] = {}


class Ready(Record):
    """`cases` counts each test's parameter sets in this checkout."""

    type: Literal["ready"] = "ready"
    seen: list[Seen]
    suite: Suite | None = None
    cases: dict[str, int] = {}


class Failed(Record):
    """The process can run no audit, or not the one with that `id`, or its teardown has failed."""

    type: Literal["failed"] = "failed"
    id: int | None = None
    message: str


class AuditStarted(Record):
    type: Literal["started"] = "started"
    id: int


class Fixtures(Record):
    """Whether a test's audits can run side by side. `obstacle` says why not."""

    type: Literal["fixtures"] = "fixtures"
    test: str
    obstacle: str | None


class Finished(Record):
    """`retry_after` is set if a rate limit ended the audit. A `stuck` one left a thread behind.

    A `lost` one ended with its process, so what it spent is unknown. With `again`, the pool will
    repeat it.
    """

    type: Literal["finished"] = "finished"
    id: int
    result: AuditResult
    seen: list[Seen] = []
    retry_after: float | None = None
    stuck: bool = False
    lost: bool = False
    again: bool = False
    interrupted: bool = False
    teardown_error: str = ""


class Checkpoint(Record):
    """What an audit amounts to if it gets no further: a transcript to be judged."""

    type: Literal["checkpoint"] = "checkpoint"
    id: int
    result: AuditResult
    seen: list[Seen]


class Call(Record):
    """A claim on a model call, the answer to that, or the call's reply; see `CallStore`."""

    type: Literal["claim", "answer", "publish"]
    key: str
    number: int = 0
    text: str | None = None


class Pause(Record):
    """A provider's rate limit, which every process waits out."""

    type: Literal["pause"] = "pause"
    seconds: float


class Exited(Record):
    """The process has ended. `output` is the end of what it printed."""

    type: Literal["exited"] = "exited"
    status: int | None
    output: str


ToArm = ArmSetup | AuditRequest | Call | Pause
FromArm = Ready | Failed | AuditStarted | Fixtures | Finished | Checkpoint | Call | Pause | Exited
_BY_TYPE, _LAZY = Field(discriminator="type"), ConfigDict(defer_build=True)
TO_ARM: TypeAdapter[ToArm] = TypeAdapter(Annotated[ToArm, _BY_TYPE], config=_LAZY)
FROM_ARM: TypeAdapter[FromArm] = TypeAdapter(Annotated[FromArm, _BY_TYPE], config=_LAZY)


def timed_out(seconds: float) -> Failure:
    return Failure(kind="audit", message=f"the audit ran past audit_timeout ({seconds:g} s)")


def line(message: Record) -> bytes:
    return message.model_dump_json().encode() + b"\n"
