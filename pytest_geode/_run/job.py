"""What there is to audit, as pytest collected it, and what a job asks for."""

from dataclasses import replace
from typing import Any, NamedTuple, Protocol

from pytest_geode._project.records import Record
from pytest_geode._project.seeds import Seed
from pytest_geode._stats.dims import Dim, Scores
from pytest_geode._stats.gate import Gate
from pytest_geode._stats.verdict import Arm, AuditKey, GateKind
from pytest_geode.errors import GeodeError


class Case(NamedTuple):
    """A seed, and the test that audits it.

    `test` is the function's id, and `position` the place of its parameters among the function's.
    The seed is either from a pool or made of those parameters. In that case `params` is their
    pickle in base64, if they are plain data. `scored` names the dims of the project's own scorers.
    """

    seed: Seed
    test: str
    position: int = 0
    from_pool: bool = True
    params: str | None = None
    scored: tuple[str, ...] = ()


class Eval(Record):
    """A test function with its selected seeds, by id, and its gates, by their tests' ids."""

    id: str
    cases: dict[str, Case]
    gates: dict[str, Gate] = {}
    marked: bool = False
    takes_audit: bool = True
    declared: tuple[str, ...] = ()
    """The dims that the settings or its own marker declare, if it can record any."""
    parts: tuple["Eval", ...] = ()
    """If it pools several evals, each of them, with its seeds under their ids here."""


class Suite(Record):
    """The evals that pytest collected, and how to collect them again in an arm's checkout.

    Paths are absolute. `files` are the test files that hold evals or gates. `digests` lists each
    marked test's cases, selected or not. `extensions` are the fingerprints of what hooks gave.
    `workers` are xdist's specs, such as "popen".
    """

    args: tuple[str, ...]
    cwd: str
    rootdir: str = ""
    inifile: str | None = None
    markers: tuple[str, ...] = ()
    import_paths: tuple[str, ...] = ()
    files: tuple[str, ...] = ()
    pools: tuple[str, ...] = ()
    evals: tuple[Eval, ...] = ()
    digests: dict[str, tuple[str, ...]] = {}
    common_values: dict[str, tuple[str, ...]] = {}
    """For each marked test, the hashes of the values that several of its cases have."""
    tables: dict[str, dict[str, str]] = {}
    """For a marked test that looks its cases up in tables, each table's pickle in base64."""
    places: dict[str, dict[str, tuple[str, int]]] = {}
    """For each test, the file and first line of each fixture, and its own under the empty name."""
    dims: tuple[Dim, ...] = ()
    extensions: tuple[str, ...] = ()
    workers: tuple[str, ...] = ()
    concurrency: int | None = None
    retry_unscored: bool = False

    def pooled(self) -> Eval:
        """All the evals as one, under the first gate. Each seed's id gains its test's."""
        if len(self.evals) == 1:
            return self.evals[0]
        parts = []
        for each in self.evals:
            cases = {}
            for id, case in each.cases.items():
                name = f"{each.id}[{id}]"
                cases[name] = case._replace(seed=case.seed.model_copy(update={"id": name}))
            parts.append(each.model_copy(update={"cases": cases}))
        return Eval(
            id=" + ".join(each.id for each in parts),
            cases={id: case for each in parts for id, case in each.cases.items()},
            gates=next((each.gates for each in parts if each.gates), {}),
            marked=any(each.marked for each in parts),
            takes_audit=all(each.takes_audit for each in parts),
            declared=tuple(dict.fromkeys(name for each in parts for name in each.declared)),
            parts=tuple(parts),
        )


class GateChanges(Record):
    """Settings that replace those of the gate in the user's evals."""

    kind: GateKind | None = None
    target: str | None = None
    effect: float | str | None = None
    alpha: float | None = None
    power: float | None = None
    margin: Any = None
    max_audits: int | None = None

    def applied(self, gate: Gate) -> Gate:
        fields = self.model_dump(exclude_none=True)
        seeks_gain = "target" in fields or "effect" in fields
        kind = fields.pop("kind", "improvement" if seeks_gain else gate.kind)
        if kind == "no-regression" and seeks_gain:
            raise GeodeError("a no-regression gate has no target or effect. Drop those options.")
        if kind != gate.kind:
            make = Gate.improvement if kind == "improvement" else Gate.no_regression
            gate = make(margin=gate.margin, alpha=gate.alpha, max_audits=gate.max_audits)
        return replace(gate, **fields)


class Contest(Record):
    """A champion against one or more candidates, under the gates. None means the settings' own.

    Each of `scaffolds` is tried with each of `models`. Paths are absolute or relative to the
    project. Another `salt` makes another comparison, with other sampling seeds and none of this
    one's audits. With `history`, the champion's earlier audits may save some.
    """

    champion: str | None = None
    scaffolds: tuple[str, ...] = ()
    models: tuple[str, ...] = ()
    seeds: str | None = None
    only: tuple[str, ...] | None = None
    gate: GateChanges = GateChanges()
    k: int | None = None
    salt: str = ""
    history: bool = True
    audit_identical: bool = False


class Measurement(Record):
    """`k` replicates of one scaffold, with no gate. They run while the contest leaves room.

    `name` tells it from the job's other arms. Its audits are kept by scaffold, `name` and `salt`,
    so a later job with a higher `k` pays only for the rest. `only` picks seeds by id, and `fewer`
    gives some of them a lower `k`. Audits in the champion's arm become that scaffold's history.
    An outage stops the run, unless the measurement is `expendable`.
    """

    name: str
    k: int = 0
    scaffold: str | None = None
    seeds: str | None = None
    only: tuple[str, ...] | None = None
    fewer: dict[str, int] = {}
    salt: str = ""
    arm: Arm = "candidate"
    expendable: bool = False


class Job(Record):
    """`replicate_offset` is added to `audit.replicate`, so that an agent which seeds its draws by
    that number does not repeat an earlier job's."""

    contest: Contest | None = None
    measurements: tuple[Measurement, ...] = ()
    replicate_offset: int = 0


class AuditSource(Protocol):
    """Asks for audits one by one, of arms that it names as it goes. The keys' `eval` is unused."""

    @property
    def finished(self) -> bool: ...

    def wanted(self) -> list[AuditKey]:
        """The audits that it needs now, and has not been told."""

    def tell(self, key: AuditKey, scores: Scores | None) -> None: ...

    def arm(self, name: str) -> Measurement:
        """The scaffold, pool and salt of an arm. It is asked when a key first names the arm."""
