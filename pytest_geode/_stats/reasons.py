"""The sentence or two in which a verdict says why."""

from collections.abc import Sequence

import numpy as np

from pytest_geode._stats.planning import SPAN
from pytest_geode._stats.referee import Reading, Referee
from pytest_geode._stats.seeds import Suspect
from pytest_geode._stats.table import CANDIDATE, CHAMPION, Table
from pytest_geode._stats.verdict import ARMS, DimResult, Verdict


def reason(referee: Referee, reading: Reading, verdict: Verdict) -> str:
    """Why the look ended as it did. For an open one, what is still unknown."""
    table = referee.table
    match reading.finding:
        case "passed":
            return _passed(verdict) + _left_out(table, reading)
        case "regressed":
            return _regressed(verdict)
        case "broken":
            return _broken(table, reading.broken)
        case "no gain":
            return _no_gain(table, verdict)
        case "unmeasured":
            return _unmeasured(table, verdict)
        case "unscored":
            return _unscored(table, reading, verdict)
    return _open(table, reading, verdict)


def listed(names: Sequence[str]) -> str:
    if len(names) > 3:
        return f"{', '.join(names[:2])} and {len(names) - 2} more"
    return " and ".join(filter(None, (", ".join(names[:-1]), names[-1])))


def _number(value: float) -> str:
    return f"{value:.0f}" if abs(value) >= 100 else f"{round(value, 9):z.3g}"


def _moved(dim: DimResult) -> str:
    return f"from {_number(dim.champion)} to {_number(dim.candidate)}"


def _passed(verdict: Verdict) -> str:
    guards = [dim for dim in verdict.dims if dim.role == "guard"]
    margins = {_number(dim.margin or 0) for dim in guards}
    size = f"of {margins.pop()}" if len(margins) == 1 else "of the margin"
    where = guards[0].name if len(guards) == 1 else f"all {len(guards)} guarded dims"
    ruled_out = f"regression {size} is ruled out on {where}."
    if verdict.kind == "no-regression":
        return f"A {ruled_out}"
    improved = f"{verdict.target} improved {_moved(verdict.dims[0])}"
    return f"{improved}, and a {ruled_out}" if guards else f"{improved}."


def _regressed(verdict: Verdict) -> str:
    failed = [dim for dim in verdict.dims if dim.status == "regressed"]
    worst, *others = sorted(failed, key=lambda dim: -abs(dim.difference) / (dim.margin or 1))
    text = (
        f"{worst.name} regressed {_moved(worst)}, which is more than noise; "
        f"its margin is {_number(worst.margin or 0)}."
    )
    return f"{text} So did {listed([dim.name for dim in others])}." if others else text


def _seed_moved(table: Table, suspect: Suspect) -> str:
    dim = table.dims[suspect.dim]
    old, new = (_number(dim.best + mean * (dim.worst - dim.best) / SPAN) for mean in suspect.means)
    return f"{dim.name} went from {old} to {new}"


def _broken(table: Table, broken: list[Suspect]) -> str:
    worst = max(broken, key=lambda each: each.means[CANDIDATE] - each.means[CHAMPION])
    others = [table.seeds[i] for i in sorted({each.seed for each in broken} - {worst.seed})]
    text = (
        f"Seed {table.seeds[worst.seed]} broke: its {_seed_moved(table, worst)} over "
        f"{table.counts[CANDIDATE, worst.seed]} candidate audits."
    )
    return f"{text} So did {listed(others)}." if others else text


def _no_gain(table: Table, verdict: Verdict) -> str:
    target, effect = verdict.dims[0], verdict.effect or 0
    dim = table.dims[table.names.index(target.name)]
    gain = dim.headroom(target.champion) - dim.headroom(target.candidate)
    if gain <= -effect and not target.low <= 0 <= target.high:
        return f"{target.name} got worse, {_moved(target)}."
    if dim.headroom(target.champion) < effect:
        return (
            f"{target.name} has no headroom: the champion scores {_number(target.champion)} and "
            f"the best is {_number(dim.best)}, so nothing can gain {_number(effect)}. Use harder "
            "seeds or another target."
        )
    how = "the wrong way for" if gain < 0 else "short of"
    text = f"{target.name} went {_moved(target)}, {how} the gain of {_number(effect)} asked for."
    if verdict.history_audits:
        text += f" The champion's mean includes {verdict.history_audits} earlier audits."
    return text


def _unmeasured(table: Table, verdict: Verdict) -> str:
    if not verdict.dims:
        return "No seed has a scored audit in both arms, so there is nothing to compare."
    scored = listed([dim.name for dim in verdict.dims])
    if verdict.target:
        return (
            f"No seed scores the target, {verdict.target}; they score {scored}. "
            "Choose another target or other seeds."
        )
    return f"No guarded dim is scored, only {scored}. Score one, or raise a dim's tier."


def _unscored(table: Table, reading: Reading, verdict: Verdict) -> str:
    text = (
        f"Too many audits are unscored to accept: {verdict.scored} of {verdict.audits} scored "
        f"(champion {verdict.champion_scored} of {verdict.champion_audits}, candidate "
        f"{verdict.candidate_scored} of {verdict.candidate_audits})."
    )
    measured = table.measured()
    for arm, name in enumerate(ARMS):
        lacking = ~measured[arm] & measured[1 - arm] & measured[arm].any(axis=1, keepdims=True)
        if lacking.any():
            names = listed([table.names[i] for i in np.flatnonzero(lacking.any(axis=0))])
            return f"{text} The {name}'s audits lack {names}, which the other arm scores."
    if 0 < len(reading.blind) < len(table.seeds):
        return f"{text} Nothing can be compared on {_seeds(table, reading.blind)}."
    if verdict.scored and verdict.candidate_scored < verdict.candidate_audits:
        return f"{text} The candidate's unscored ones may hide its worst scores."
    return text


def _open(table: Table, reading: Reading, verdict: Verdict) -> str:
    if reading.blind:
        return _unscored(table, reading, verdict)
    names = [table.names[i] for i in np.flatnonzero(reading.open)]
    unknown = [f"a gain on {name}" for name in names if name == verdict.target]
    if guards := [name for name in names if name != verdict.target]:
        unknown.append(f"a regression on {listed(guards)}")
    if unknown:
        verb = "are" if len(unknown) > 1 else "is"
        text = f"{' and '.join(unknown)} {verb} neither shown nor ruled out"
    elif reading.suspects:
        suspect = reading.suspects[0]
        text = (
            f"seed {table.seeds[suspect.seed]} may have broken: its {_seed_moved(table, suspect)}"
        )
    else:
        text = "too few audits are scored in both arms"
    if verdict.scored < verdict.audits:
        text += f", with {verdict.scored} of {verdict.audits} scored"
    return f"{text[0].upper()}{text[1:]}."


def _left_out(table: Table, reading: Reading) -> str:
    apart = np.flatnonzero(~reading.scored.contrast.shared.any(axis=1)).tolist()
    return f" This leaves out {_seeds(table, apart)}, which only one arm scores." if apart else ""


def _seeds(table: Table, seeds: Sequence[int]) -> str:
    return f"seed{'s' * (len(seeds) > 1)} {listed([table.seeds[i] for i in seeds])}"
