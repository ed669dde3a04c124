"""The sentence or two in which a verdict says why."""

from collections.abc import Sequence

from pytest_geode._stats.claims import WIDEST_CAP, Claim
from pytest_geode._stats.evidence import Evidence, Finding
from pytest_geode._stats.history import ChampionHistory
from pytest_geode._stats.planning import CAP
from pytest_geode._stats.seed_breaks import SeedFinding
from pytest_geode._stats.verdict import ARMS
from pytest_geode.errors import count


def explain(finding: Finding, evidence: Evidence) -> str:
    """Why the sampling ended as it did. For an open finding, what is still unknown."""
    return {
        "held": _held,
        "regressed": _regressed,
        "no gain": _no_gain,
        "all worst": _all_worst,
        "unscored": _unscored,
        "unmeasured": _unmeasured,
        "open": _open,
    }[finding](evidence)


def main_claim(claims: Sequence[Claim]) -> Claim | None:
    """The dim that a reader looks at first: one that failed, the target, or the most moved."""

    def rank(claim: Claim) -> tuple[bool, bool, bool, float]:
        gain, error = claim.lead()
        return claim.failed, claim.role == "target", claim.dim.bounded, abs(gain) + error

    return max((claim for claim in claims if claim.role != "recorded"), key=rank, default=None)


def by_history(evidence: Evidence, history: ChampionHistory) -> str:
    effect = _width(evidence.claims[history.dim.name])
    return (
        f"{history.dim.name} did not gain {effect}: the candidate does no better "
        f"than the champion's {history.audits} earlier audits, and the champion still does as well."
    )


def about_seeds(findings: Sequence[SeedFinding]) -> str:
    first, *others = findings
    if first.dim:
        verb = "broke" if first.state == "broken" else "may have broken"
        text = (
            f"Seed {first.seed} {verb}: its {first.dim} went from {_number(first.champion)} to "
            f"{_number(first.candidate)} over {count(first.audits, 'candidate audit')}."
        )
    else:
        text = f"Seed {first.seed} may not break, and too few of its audits are scored to tell."
    if others:
        text += f" See also {listed([finding.seed for finding in others])}."
    return f"{text} More audits of it would tell." if first.state == "suspect" else text


def seeds_unchecked(seeds: Sequence[str]) -> str:
    return (
        f"The means pass, but {listed(seeds)} may yet have broken: a must-pass seed, and any seed "
        "on a critical dim, is checked by itself."
    )


def listed(names: Sequence[str]) -> str:
    if len(names) > 3:
        return f"{', '.join(names[:2])} and {len(names) - 2} more"
    return " and ".join(filter(None, (", ".join(names[:-1]), names[-1])))


def _number(value: float) -> str:
    return f"{value:.0f}" if abs(value) >= 100 else f"{round(value, 9):z.3g}"


def _moved(claim: Claim) -> str:
    return "from {} to {}".format(*map(_number, claim.means))


def _width(claim: Claim) -> str:
    return f"{100 * claim.width.share:g}%" if claim.width.share else _number(claim.width.units)


def _held(evidence: Evidence) -> str:
    """What was shown, and then what that rests on."""
    claims = [claim for claim in evidence.measured() if claim.role != "recorded"]
    text = _shown(evidence, claims)
    if capped := [claim.dim.name for claim in claims if not claim.dim.bounded]:
        text += (
            f" For {listed(capped)}, that is a mean in which no pair counts for more than "
            f"{CAP:g} to {WIDEST_CAP:g} times the champion's mean."
        )
    if any(claim.needs_excuse for claim in claims):
        text += (
            f" With {_counts(evidence)}, it assumes that chance loses audits in both arms alike: "
            "each arm's unscored ones were counted as the worst score."
        )
    return text


def _shown(evidence: Evidence, claims: Sequence[Claim]) -> str:
    guards = [claim for claim in claims if claim.role == "guard"]
    margins = set(map(_width, guards))
    size = f"of {margins.pop()}" if len(margins) == 1 else "of the margin"
    where = guards[0].dim.name if len(guards) == 1 else f"all {len(guards)} guarded dims"
    ruled_out = f"regression {size} is ruled out on {where}."
    if evidence.gate.kind == "no-regression":
        return f"A {ruled_out}"
    improved = f"{_named(claims[0].dim.name)} improved {_moved(claims[0])}"
    return f"{improved}, and a {ruled_out}" if guards else f"{improved}."


def _named(dim: str) -> str:
    return "The pass rate" if dim == "passed" else dim


def _regressed(evidence: Evidence) -> str:
    failed = [claim for claim in evidence.measured() if claim.failed and claim.role == "guard"]
    worst, *others = sorted(failed, key=Claim.lead)
    beside = (
        "; its margin is {}." if worst.gain <= -1 else ", and too near its margin of {} to pass."
    )
    text = f"{_named(worst.dim.name)} regressed {_moved(worst)}, which is more than noise"
    text += beside.format(_width(worst))
    return f"{text} So did {listed([claim.dim.name for claim in others])}." if others else text


def _no_gain(evidence: Evidence) -> str:
    claim = evidence.measured()[0]
    dim, champion, (gain, error) = claim.dim, claim.means[0], claim.lead()
    if gain <= -max(1, 3 * error):
        return f"{dim.name} got worse, {_moved(claim)}."
    if dim.headroom(champion) < claim.width.of(champion):
        return (
            f"{dim.name} showed no headroom: in {len(claim.old)} scored pairs the champion had "
            f"{_number(champion)} and the best is {_number(dim.best)}, so a gain of "
            f"{_width(claim)} is unlikely. Use harder seeds or another target, or raise the "
            "gate's power to look for longer."
        )
    how = "the wrong way for" if gain < 0 else "short of"
    return f"{dim.name} went {_moved(claim)}, {how} the gain of {_width(claim)} asked for."


def _all_worst(evidence: Evidence) -> str:
    return (
        f"Both arms got the worst score on {listed(evidence.all_worst())} in every audit, so no "
        "change could show. Read one audit: the agent, its tools or the test is probably broken "
        "in both. If the seeds are simply too hard, add some that the champion can pass."
    )


def _unmeasured(evidence: Evidence) -> str:
    if not (claims := evidence.measured()):
        return _unscored(evidence)
    scored, absent = listed([claim.dim.name for claim in claims]), evidence.unmeasured()
    if not absent:
        return f"No guarded dim is scored, only {scored}. Score one, or raise a dim's tier."
    if evidence.gate.target in absent:
        return (
            f"No seed scores the target, {evidence.gate.target}; they score {scored}. "
            "Choose another target, as with --geode-target, or other seeds."
        )
    return (
        f"No audit scores {', '.join(absent)}, only {scored}. Score them, or remove them from the "
        "gate's `margin`."
    )


def _counts(evidence: Evidence) -> str:
    old, new = evidence.arms
    return (
        f"{old.scored + new.scored} of {old.audits + new.audits} scored (champion {old.scored} of "
        f"{old.audits}, candidate {new.scored} of {new.audits})"
    )


def _unscored(evidence: Evidence) -> str:
    for name, arm in zip(ARMS, evidence.arms, strict=True):
        lost = {c.dim.name: getattr(c, f"{name}_lost") for c in evidence.open}
        if lacking := [dim for dim, pairs in lost.items() if pairs > arm.audits - arm.scored]:
            return (
                f"The {name}'s audits lack {listed(lacking)}, which the other arm scores. "
                "Score the same dims in both."
            )
    text = f"Too many audits are unscored to accept: {_counts(evidence)}."
    new = evidence.arms[1]
    if 0 < new.scored < new.audits:
        return f"{text} The candidate's unscored ones may hide its worst scores."
    return text


def _open(evidence: Evidence) -> str:
    unknown = [f"a gain on {claim.dim.name}" for claim in evidence.open if claim.role == "target"]
    if guards := [claim.dim.name for claim in evidence.open if claim.role == "guard"]:
        unknown.append(f"a regression on {listed(guards)}")
    verb = "are" if len(unknown) > 1 else "is"
    text = f"{' and '.join(unknown or ['a change'])} {verb} neither shown nor ruled out"
    if any(arm.scored < arm.audits for arm in evidence.arms):
        text += f", with {_counts(evidence)}"
    for claim in evidence.open:
        if claim.support.peak >= claim.needed and not (claim.proved or claim.dim.bounded):
            text += f": with its largest pairs, {claim.dim.name} went {_moved(claim)}"
    return f"{text[0].upper()}{text[1:]}."
