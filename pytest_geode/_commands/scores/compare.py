"""A verdict on two scaffolds' existing scores."""

import math
import os
from collections.abc import Collection
from dataclasses import dataclass, replace
from statistics import NormalDist

from pytest_geode._commands.scores.rank import unscored_lines
from pytest_geode._commands.scores.score_files import ScoreTable
from pytest_geode._commands.scores.sources import Source, load_each, scoring_differences
from pytest_geode._format import wrapped
from pytest_geode._project.project import Project
from pytest_geode._project.records import collector_paused
from pytest_geode._project.seeds import same_seed
from pytest_geode._report.terminal import verdict_lines
from pytest_geode._stats.dims import Dims
from pytest_geode._stats.gate import Gate
from pytest_geode._stats.verdict import Arm, Verdict
from pytest_geode.errors import GeodeError, did_you_mean, some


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
    """Judge `candidate` against `champion`, by default for no regression.

    A column of numbers must be a known dim or be listed in `ignore`. A candidate that lacks some
    of the champion's seeds is accepted only with `shared_seeds`.
    """
    project, gate = project or Project.find(required=False), gate or Gate.no_regression()
    old, new = load_each([champion, candidate], project)
    _check_declared([old, new], project.dims, ignore)
    _check_comparable(old, new)
    old_seeds, new_seeds = ({row.seed for row in table.rows} for table in (old, new))
    shared, lacking = old_seeds & new_seeds, sorted(old_seeds - new_seeds)
    if old.rows and new.rows and not shared:
        raise GeodeError(
            f"{old.name} and {new.name} have no seed in common ({some(lacking, 3)} against "
            f"{some(sorted(new_seeds), 3)}). Scores are compared within seeds, so run both on one "
            "pool."
        )
    verdict = _verdict(gate, old, new, shared if shared_seeds else old_seeds, project)
    return Compared(
        verdict=verdict,
        power=gate.power,
        detectable=_detectable(verdict, gate, project.dims),
        only_champion=lacking,
        only_candidate=sorted(new_seeds - old_seeds),
        unscored={"champion": old.unscored, "candidate": new.unscored},
        notes=(*old.notes, *new.notes, *_cautions(old, new)),
    )


def _check_declared(tables: list[ScoreTable], dims: Dims, ignore: Collection[str]) -> None:
    for table in tables:
        for name in table.undeclared:
            if name not in ignore:
                raise GeodeError(
                    f"{table.name} has a column of numbers, {name!r}, that nothing would guard."
                    f"{did_you_mean(name, dims)} Declare it in pyproject.toml as "
                    f"[tool.geode.dims.{name}], with its min, max and better; or, if it is no "
                    f"score, pass --ignore {name!r}."
                )


def _check_comparable(old: ScoreTable, new: ScoreTable) -> None:
    if old.name == new.name or _same_file(old.name, new.name):
        raise GeodeError(
            f"{old.name} is given as both champion and candidate, which compares nothing. Name two "
            "sources, or two scaffolds in one, as in scores.csv@champion scores.csv@candidate."
        )
    arms = [{(r.comparison_id, r.arm) for r in table.rows if r.cache_key} for table in (old, new)]
    if arms[0] & arms[1]:
        raise GeodeError(
            f"{old.name} and {new.name} hold the same audits of one scaffold. Name two "
            "scaffolds, or the two arms of one run as store@run:ID/champion and .../candidate."
        )
    if differing := scoring_differences(old, new):
        raise GeodeError(
            f"{old.name} and {new.name} were not scored alike, so a difference could be the "
            f"scorer's: {'; '.join(differing)}. Measure both with one engine, judge and rubric."
        )
    before, after = ({r.seed: r.seed_digest for r in t.rows if r.seed_digest} for t in (old, new))
    if edited := [seed for seed, now in after.items() if not same_seed(before.get(seed, now), now)]:
        raise GeodeError(
            f"{old.name} and {new.name} ran different versions of these seeds: {some(edited)}. "
            "Measure both on the same ones."
        )


def _same_file(one: str, other: str) -> bool:
    return os.path.exists(one) and os.path.realpath(one) == os.path.realpath(other)  # noqa: PTH110


def _verdict(
    gate: Gate, old: ScoreTable, new: ScoreTable, seeds: set[str], project: Project
) -> Verdict:
    for table in (old, new):
        if not any(row.scores for row in table.rows):
            return Verdict("inconclusive", f"{table.name} has no scored audit.", gate.kind)
    old, new = (replace(t, rows=[row for row in t.rows if row.seed in seeds]) for t in (old, new))
    verdict = gate.compare(old.audits, new.audits, dims=project.dims.values())
    if verdict.accepted and _is_copy(old, new):
        reason = (
            f"{old.name} and {new.name} hold the same scores, noise included, so one is a copy of "
            "the other and nothing was compared. Name the candidate's own scores."
        )
        return replace(verdict, outcome="inconclusive", reason=reason)
    return verdict


def _is_copy(old: ScoreTable, new: ScoreTable) -> bool:
    """An agent without noise can score the same twice. Noise, or timings, cannot repeat."""
    if old.audits != new.audits:
        return False
    times = [[row.seconds for row in table.rows] for table in (old, new)]
    outcomes = {(seed, *(scores or {}).items()) for seed, scores in old.audits}
    noisy = len(outcomes) > len({seed for seed, _ in old.audits})
    return noisy or (times[0] == times[1] and len(set(times[0])) > 1)


def _detectable(verdict: Verdict, gate: Gate, dims: Dims) -> dict[str, float]:
    """Read off the verdict's own intervals, each half as wide as `reach` standard errors."""
    reach = math.sqrt(-2 * math.log(gate.alpha))
    widths = (reach + NormalDist().inv_cdf(gate.power)) / (2 * reach)
    return {d.name: min((d.high - d.low) * widths, dims[d.name].span) for d in verdict.dims}


def _cautions(old: ScoreTable, new: ScoreTable) -> list[str]:
    notes = []
    if old.rows and old.audits == new.audits:
        notes.append("Both sides hold the same scores. Check that one is not a copy of the other.")
    elif {row.comparison_id for row in old.rows if row.cache_key} & {
        row.comparison_id for row in new.rows
    }:
        notes.append(
            "A gate made these audits and chose when to stop; its own verdict comes first."
        )
    elif all(len(set(table.runs)) == 1 for table in (old, new)):
        notes.append("Neither side labels two runs, so a good or bad day would pass for a change.")
    if any(row.scoring_config for row in old.rows) != any(row.scoring_config for row in new.rows):
        notes.append("Only one side says what scored it. The other is taken to be scored alike.")
    return notes


def comparison_text(compared: Compared) -> str:
    lines = verdict_lines(compared.verdict)
    for arm, unscored in compared.unscored.items():
        lines += unscored_lines(unscored, f"{arm} ")
    lines += _detectable_lines(compared)
    extra = {"champion": compared.only_champion, "candidate": compared.only_candidate}
    lines += [
        wrapped(f"The seeds differ. Left out, since only the {arm} has them: {some(seeds)}.")
        for arm, seeds in extra.items()
        if seeds
    ]
    return "\n".join([*lines, *map(wrapped, compared.notes)])


def _detectable_lines(compared: Compared) -> list[str]:
    """For the target, or else for the guard that is hardest to see against its margin."""
    dims, sizes = compared.verdict.dims, compared.detectable
    blur = {dim.name: sizes[dim.name] / dim.margin for dim in dims if dim.margin}
    name = compared.verdict.target or max(blur, key=blur.__getitem__, default=None)
    if name not in sizes:
        return []
    return [f"smallest detectable change: {sizes[name]:.2f} on {name}, at power {compared.power:g}"]
