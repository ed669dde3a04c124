"""A verdict on audits that already exist."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace
from statistics import fmean, median_low, variance

from pytest_geode._stats.claims import Claim
from pytest_geode._stats.comparison import CHAMPION, Comparison
from pytest_geode._stats.dims import Audited, Dims, Scores
from pytest_geode._stats.pool_means import f_quantile
from pytest_geode._stats.reasons import listed
from pytest_geode._stats.settings import GateSettings
from pytest_geode._stats.verdict import AuditKey, Verdict
from pytest_geode.errors import GeodeError

Replicates = list[Scores | None]


def compare(
    gate: GateSettings, champion: Audited, candidate: Audited, dims: Dims, must_pass: Iterable[str]
) -> Verdict:
    """Pair each seed's audits in order, and give them to a comparison with a fixed K.

    K is what a typical seed has in both arms, so that no seed outweighs the others. An arm with
    more audits of a seed merges them, and one with fewer counts those that it lacks as unscored.
    """
    old, new = _by_seed(champion, dims), _by_seed(candidate, dims)
    if not (old or new):
        raise GeodeError("there are no audits to compare.")
    sizes = {seed: (len(old[seed]), len(new[seed])) for seed in old.keys() & new.keys()}
    if not sizes:
        reason = "No seed has an audit in both arms, so there is nothing to compare."
        return Verdict("inconclusive", reason, gate.kind, gate.target)
    k = median_low(map(min, sizes.values()))
    counts = {seed: min(k, max(size)) for seed, size in sizes.items()}
    comparison = Comparison(gate, counts, dims=dims, must_pass=must_pass, replicates=counts)
    for arm, audits in ((CHAMPION, old), ("candidate", new)):
        for seed, count in counts.items():
            for number in range(count):
                key = AuditKey("", seed, arm, number + 1)
                comparison.tell_checked(key, _merged(audits[seed][number::count]))
    verdict = comparison.verdict
    assert verdict is not None
    claims = comparison.evidence.measured()
    if names := [claim.dim.name for claim in claims if _runs_disagree(claim, gate.alpha)]:
        reason = (
            f"The means of whole runs vary too much, for so few runs, to settle {listed(names)}. "
            "Add runs, or audit both scaffolds side by side with the gate."
        )
        shown = (replace(d, status="open") if d.name in names else d for d in verdict.dims)
        verdict = replace(verdict, outcome="inconclusive", reason=reason, dims=tuple(shown))
    if verdict.accepted and (lacking := len(old.keys() - new.keys())):
        reason = (
            f"The candidate passes on {len(counts):,} seeds but has no audit of {lacking:,} more, "
            "which could hide a regression. Audit them, or leave them out of the champion's too "
            "(--shared-seeds)."
        )
        verdict = replace(verdict, outcome="inconclusive", reason=reason)
    before, after = ([each for seed in counts for each in arm[seed]] for arm in (old, new))
    return replace(
        verdict,
        champion_audits=len(before),
        champion_scored=sum(map(bool, before)),
        candidate_audits=len(after),
        candidate_scored=sum(map(bool, after)),
        budget=len(before) + len(after),
        seeds_not_run=len(old.keys() ^ new.keys()),
        trail=(),
    )


def _runs_disagree(claim: Claim, alpha: float) -> bool:
    """Whether the pairs of one run share noise, such as a bad day, that could explain the result.

    The test takes pairs as independent, which audits made at different times need not be.
    """
    runs, seen = defaultdict[int, list[float]](list), Counter[str]()
    for seed, old, new in zip(claim.seeds, claim.old, claim.new, strict=True):
        seen[seed] += 1
        runs[seen[seed]].append(claim.dim.sign * (new - old))
    whole = [harms for harms in runs.values() if len(harms) > max(len(seen) / 2, 1)]
    if claim.role == "recorded" or len(whole) < 2:
        return False
    means = list(map(fmean, whole))
    if variance(means) <= 1.5 * fmean(variance(harms) / len(harms) for harms in whole):
        return False
    error = math.sqrt(f_quantile(1 - 2 * alpha, 1, len(means) - 1) * variance(means) / len(means))
    width = claim.width.of(claim.means[0])
    bad = width if claim.role == "guard" else 0
    return fmean(means) - error <= bad - width if claim.failed else fmean(means) + error >= bad


def _by_seed(audits: Audited, dims: Dims) -> dict[str, Replicates]:
    found = defaultdict[str, Replicates](list)
    for seed, scores in audits:
        found[seed].append(None if scores is None else dims.check(scores))
    return dict(found)


def _merged(audits: Replicates) -> Scores | None:
    """The mean of several audits, as one side of a pair.

    The first decides what is unscored, so that merging leaves the rate of losses as it is.
    """
    if not audits or audits[0] is None:
        return None
    return {name: fmean(s[name] for s in audits if s and name in s) for name in audits[0]}
