"""What a gain must not break: the no-regression checks that follow its proof.

A promotion needs the proof and every check, so each of them may use the whole of its alpha.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from pytest_geode._stats.dims import Dims, Scores
from pytest_geode._stats.seed_breaks import BREAK, MUST_PASS_AUDITS
from pytest_geode._stats.settings import GateSettings, Margin
from pytest_geode._stats.verdict import Verdict

PROOF_POWER = 0.98  # the audits are set aside already, so a proof or a check is slow to give up
WORKING = "the working seeds"


class RegressionCheck(NamedTuple):
    """Seeds that may not regress on the start. `scored` names dims that they are sure to score."""

    name: str
    seeds: Sequence[str]
    margin: Margin = None
    scored: tuple[str, ...] = ()

    def gate(self, alpha: float) -> GateSettings:
        return GateSettings("no-regression", alpha=alpha, power=PROOF_POWER, margin=self.margin)

    def named(self, verdict: Verdict, without: str | None = None) -> Verdict:
        """A verdict of this check, with its name in the reason and on each guard but `without`."""
        guards = (dim for dim in verdict.dims if dim.role == "guard" and dim.name != without)
        dims = (replace(dim, name=f"{dim.name} in {self.name}") for dim in guards)
        return replace(verdict, reason=f"In {self.name}: {verdict.reason}", dims=tuple(dims))


def excused(gate: GateSettings, dims: Dims, names: Collection[str]) -> tuple[GateSettings, Dims]:
    """A gate waits for each dim that it names a margin for. Move the margins of `names` to dims."""
    if not (moved := {name: x for name, x in gate.named_margins.items() if name in names}):
        return gate, dims
    own = (
        replace(
            dims[name], margin=margin, tier=dims[name].tier if dims[name].guarded else "auxiliary"
        )
        for name, margin in moved.items()
    )
    rest = {name: margin for name, margin in gate.named_margins.items() if name not in moved}
    return replace(gate, margin=rest), Dims([*dims.values(), *own])


def lenient(dims: Dims, name: str) -> Dims:
    """The dims, with that one guarded only against an outright break."""
    margin = BREAK * dims[name].point if dims[name].bounded else "100%"
    return Dims([*dims.values(), replace(dims[name], margin=margin, tier="auxiliary")])


def joined(proof: Verdict, check: Verdict) -> Verdict:
    """An accepted proof and the check that followed it, as one verdict."""
    counts = "champion_audits", "champion_scored", "candidate_audits", "candidate_scored"
    sums = {name: getattr(proof, name) + getattr(check, name) for name in counts}
    both = replace(proof, dims=proof.dims + check.dims, **sums)
    if check.accepted:
        return both
    return replace(
        both, outcome=check.outcome, reason=check.reason, broken_seeds=check.broken_seeds
    )


class Guards:
    """Learns which seeds score which guards, and so which checks a search's proof needs.

    Without `checks` of the caller's, the working seeds are one, unless the proof runs on them or
    they have only the target to lose. `declared` dims may be scored by seeds not yet drawn.
    """

    def __init__(
        self,
        dims: Dims,
        working: Sequence[str],
        held_out: Sequence[str],
        must_pass: Collection[str],
        declared: Iterable[str],
        checks: Sequence[RegressionCheck],
    ) -> None:
        self._dims, self._working, self._held_out, self._checks = dims, working, held_out, checks
        self._must_pass = sum(seed in must_pass for seed in working)
        self.declared = dims.guards_among(declared)
        self._scored = defaultdict[tuple[bool, str], set[str]](set)
        self._seeds_by_dim = Counter(dict.fromkeys(self.declared, 0))

    def note(self, seed: str, scores: Scores | None, *, held_out: bool) -> None:
        if scores and (new := scores.keys() - self._scored[held_out, seed]):
            self._scored[held_out, seed] |= new
            self._seeds_by_dim.update(new)

    def scored_by(self, seeds: Iterable[str], *, held_out: bool) -> list[str]:
        """The dims that any of these seeds has scored."""
        return sorted({name for seed in seeds for name in self._scored.get((held_out, seed), ())})

    def exist(self, gate: GateSettings) -> bool:
        """Whether anything but the target could stop a proof."""
        return bool(self._checks or self._must_pass or self._names(gate))

    def checks(self, gate: GateSettings) -> Sequence[RegressionCheck]:
        if self._checks or not (self._held_out and self.exist(gate)):
            return self._checks
        return [RegressionCheck(WORKING, self._working, gate.margin)]

    def least_audits(self, gate: GateSettings) -> int:
        """About what the checks take at the least, and finding the guards that few seeds score."""
        names, checks = self._names(gate), self.checks(gate)
        is_rare = any(self._seeds_by_dim[name] < len(self._scored) for name in names)
        pairs = len(self._held_out or self._working) * is_rare
        for check in checks:
            clean = check.gate(gate.alpha).least_pairs(self._dims, [*check.scored, *names])
            pairs += clean + len(check.seeds) * is_rare
        return 2 * pairs + MUST_PASS_AUDITS * self._must_pass * bool(checks)

    def _names(self, gate: GateSettings) -> list[str]:
        return [name for name in self._seeds_by_dim if gate.role(self._dims[name]) == "guard"]
