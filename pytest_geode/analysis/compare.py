"""A fixed-sample verdict on two scaffolds' existing scores."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from statistics import NormalDist

from pytest_geode.analysis.rulers import ruler_differences
from pytest_geode.analysis.sources import Source, collector_paused, load_each
from pytest_geode.dims import Dims
from pytest_geode.errors import GeodeError, did_you_mean, some
from pytest_geode.gate import Gate
from pytest_geode.project import Project
from pytest_geode.stats.planning import separation
from pytest_geode.stats.pool_means import pool_means
from pytest_geode.stats.shared_noise import shared_error
from pytest_geode.tables.rows import Table
from pytest_geode.verdict import Arm, Verdict


@dataclass(frozen=True)
class Compared:
    """A verdict on the seeds that both sides have, and what was left out of it.

    `detectable` is each dim's smallest change, in its own units, that so many audits detect with
    chance `power`. `unscored` lists each arm's seeds by their reason for having no score.
    """

    verdict: Verdict
    power: float
    detectable: dict[str, float]
    only_champion: list[str]
    only_candidate: list[str]
    unscored: dict[Arm, dict[str, list[str]]]
    notes: tuple[str, ...]

    def __bool__(self) -> bool:
        return self.verdict.accepted


@collector_paused()
def compare(
    champion: Source,
    candidate: Source,
    gate: Gate | None = None,
    *,
    ignore: Collection[str] = (),
    shared_seeds: bool = False,
    project: Project | None = None,
) -> Compared:
    """Judge `candidate` against `champion` in one look, by default for no regression.

    A column of numbers must be a known dim or be listed in `ignore`. A candidate that lacks some
    of the champion's seeds is accepted only with `shared_seeds`.
    """
    project, gate = project or Project.find(required=False), gate or Gate.no_regression()
    old, new = load_each([champion, candidate], project)
    _check_comparable(old, new, project, ignore)
    old_seeds, new_seeds = ({row.seed for row in table.rows} for table in (old, new))
    shared, lacking = old_seeds & new_seeds, sorted(old_seeds - new_seeds)
    if old.rows and new.rows and not shared:
        raise GeodeError(
            f"{old.name} and {new.name} have no seed in common ({some(lacking, 3)} against "
            f"{some(sorted(new_seeds), 3)}). Scores are compared within seeds, so run both on one "
            "pool."
        )
    verdict = _verdict(gate, old, new, shared, project)
    if verdict.accepted and lacking and not shared_seeds:
        reason = (
            f"the candidate passes on {len(shared)} seeds but has no audit of {len(lacking)} more, "
            "which could hide a regression. Audit them, or pass --shared-seeds."
        )
        verdict = replace(verdict, outcome="inconclusive", reason=reason)
    return Compared(
        verdict=verdict,
        power=gate.power,
        detectable=_detectable(verdict, gate, project.dims),
        only_champion=lacking,
        only_candidate=sorted(new_seeds - old_seeds),
        unscored={"champion": old.unscored, "candidate": new.unscored},
        notes=(*old.notes, *new.notes, *_cautions(old, new)),
    )


def _check_comparable(old: Table, new: Table, project: Project, ignore: Collection[str]) -> None:
    for table in (old, new):
        for name in table.undeclared:
            if name not in ignore:
                raise GeodeError(
                    f"{table.name} has a column of numbers, {name!r}, that nothing would guard."
                    f"{did_you_mean(name, project.dims)} Declare it in pyproject.toml as "
                    f"[tool.geode.dims.{name}], with its min, max and better; or, if it is no "
                    f"score, pass --ignore {name!r}."
                )
    tracks = [{(r.series, r.arm) for r in table.rows if r.subject} for table in (old, new)]
    if old.name != new.name and tracks[0] & tracks[1]:
        raise GeodeError(
            f"{old.name} and {new.name} hold the same audits of one scaffold. Name two "
            "scaffolds, or the two arms of one run as store@run:ID/champion and .../candidate."
        )
    if differing := ruler_differences(old, new):
        raise GeodeError(
            f"{old.name} and {new.name} were not scored alike, so a difference could be the "
            f"ruler's: {'; '.join(differing)}. Measure both with one engine, judge and rubric."
        )
    before, after = ({r.seed: r.seed_digest for r in t.rows if r.seed_digest} for t in (old, new))
    if edited := [seed for seed, digest in after.items() if before.get(seed, digest) != digest]:
        raise GeodeError(
            f"{old.name} and {new.name} ran different versions of these seeds: {some(edited)}. "
            "Measure both on the same ones."
        )


def _verdict(gate: Gate, old: Table, new: Table, seeds: set[str], project: Project) -> Verdict:
    for table in (old, new):
        if not any(row.scores for row in table.rows):
            return Verdict("inconclusive", f"{table.name} has no scored audit.", gate.kind)
    old, new = (replace(t, rows=[row for row in t.rows if row.seed in seeds]) for t in (old, new))
    verdict = gate.compare(old.audits, new.audits, dims=project.dims.values())
    if verdict.accepted and (doubted := _within_shared_noise(verdict, old, new, gate.alpha)):
        reason = (
            f"whole runs move together on {some(doubted)}, by enough to explain this result. Add "
            "runs, or audit both scaffolds side by side with the gate."
        )
        dims = (replace(d, status="open") if d.name in doubted else d for d in verdict.dims)
        return replace(verdict, outcome="inconclusive", reason=reason, dims=tuple(dims))
    return verdict


def _within_shared_noise(verdict: Verdict, old: Table, new: Table, alpha: float) -> list[str]:
    """The dims that passed within seeds but fail once runs are the unit."""
    before, after = (pool_means(table.audits, table.runs) for table in (old, new))
    doubted = []
    for dim in verdict.dims:
        if dim.role != "recorded":
            error = shared_error(before[dim.name], after[dim.name], alpha)
            worse = dim.difference if dim.better == "lower" else -dim.difference
            allowed = 0 if dim.role == "target" else dim.margin or 0
            if error is not None and worse + error >= allowed:
                doubted.append(dim.name)
    return doubted


def _detectable(verdict: Verdict, gate: Gate, dims: Dims) -> dict[str, float]:
    """Read off the verdict's own intervals, which never take a constant for zero variance."""
    widths = separation(gate.alpha, gate.power) / (2 * NormalDist().inv_cdf(1 - gate.alpha))
    return {d.name: min((d.high - d.low) * widths, dims[d.name].span) for d in verdict.dims}


def _cautions(old: Table, new: Table) -> list[str]:
    notes = []
    if old.rows and old.audits == new.audits:
        notes.append("Both sides hold the same scores, so this compares nothing.")
    elif {row.series for row in old.rows if row.subject} & {row.series for row in new.rows}:
        notes.append(
            "A gate made these audits and chose when to stop; its own verdict comes first."
        )
    if any(row.ruler for row in old.rows) != any(row.ruler for row in new.rows):
        notes.append("Only one side says what scored it. The other is taken to be scored alike.")
    return notes
