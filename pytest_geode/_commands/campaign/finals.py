"""The last measurement: every arm's champion and gen-0, side by side on fresh audits.

The audits that won a scaffold its place flatter it, so none of them is used here.
"""

import math

from pytest_geode._commands.campaign.bench import Audits
from pytest_geode._commands.campaign.ledger import Campaign
from pytest_geode._commands.campaign.ledger_events import Aimed, ArmName, Final
from pytest_geode._stats.dims import Dims
from pytest_geode._stats.gate import Gate
from pytest_geode._stats.planning import SPAN, clean_audits, fixed_k
from pytest_geode._stats.verdict import Verdict

MAX_K = 50
_ONE_SIDE = 0.025
_POWER = 0.8
_DISCOUNT = 0.7  # a gate stops when the gain looks large, so its estimate is too high


def finalists(campaign: Campaign) -> dict[str, str]:
    """The distinct scaffolds among gen-0 and the arms' champions, each by its first holder."""
    holders = {campaign.start.gen0: "never"}
    for name, chain in reversed(campaign.arms.items()):
        holders.setdefault(chain.champion, name)
    return {name: scaffold for scaffold, name in holders.items()}


def final_k(campaign: Campaign, aim: Aimed) -> int:
    """The runs that should show the gain which the confirmations promise. Fixed beforehand."""
    least = campaign.start.options.k
    kept = [trial.confirmation for trial in campaign.trials if trial.fate == "promoted"]
    if not kept:
        return least
    gain = max(aim.effect, _DISCOUNT * sum(gain_of(v) for v in kept if v is not None))
    seeds = aim.held_out or len(aim.sample.scores)
    sd = aim.sd * math.sqrt(len(aim.sample.scores) / seeds)
    rare = clean_audits(min(gain / aim.target.point, SPAN / 2), _ONE_SIDE) / seeds
    return max(least, min(max(fixed_k(sd, gain, _ONE_SIDE, _POWER), math.ceil(rare)), MAX_K))


def gain_of(verdict: Verdict) -> float:
    """How much better the candidate looked on the target, in the target's units."""
    targets = (dim for dim in verdict.dims if dim.role == "target")
    return sum(-dim.difference if dim.better == "lower" else dim.difference for dim in targets)


def compare_finalists(
    campaign: Campaign, aim: Aimed, audits: dict[str, Audits], dims: Dims
) -> list[Final]:
    """`audits` goes by scaffold. Two that are the same scaffold are not compared."""
    margin = campaign.start.options.margin or 1.0
    gate = Gate.improvement(aim.target.name, effect=aim.effect, alpha=_ONE_SIDE, margin=margin)
    held, known = {name: arm.champion for name, arm in campaign.arms.items()}, dims.values()
    gen0, by_coin = campaign.start.gen0, held.get("random", campaign.start.gen0)
    pairs: list[tuple[ArmName, str]] = [("gate", gen0), ("random", gen0)]
    if gen0 not in (by_coin, held.get("gate")):
        pairs.insert(1, ("gate", by_coin))
    finals = (
        _final(arm, other == gen0, gate.compare(audits[other], audits[held[arm]], dims=known))
        for arm, other in pairs
        if held.get(arm, other) != other and all(_scored(audits[s]) for s in (other, held[arm]))
    )
    return [final for final in finals if final]


def _scored(audits: Audits) -> bool:
    return any(scores for _, scores in audits)


def _final(arm: ArmName, against_gen0: bool, verdict: Verdict) -> Final | None:
    dim = next((dim for dim in verdict.dims if dim.role == "target"), None)
    if dim is None:
        return None
    worse = dim.low > 0 if dim.better == "lower" else dim.high < 0
    return Final(
        arm=arm,
        against="gen-0" if against_gen0 else "random",
        mean=dim.candidate,
        other=dim.champion,
        difference=dim.difference,
        low=dim.low,
        high=dim.high,
        finding="better" if dim.status == "improved" else "worse" if worse else "unclear",
        regressed=tuple(d.name for d in verdict.dims if d.status == "regressed" and d is not dim),
        unscored=verdict.audits - verdict.scored,
    )
