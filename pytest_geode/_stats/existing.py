"""A verdict on audits that already exist."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from statistics import fmean, median_low

from pytest_geode._stats.comparison import CHAMPION, Comparison
from pytest_geode._stats.dims import Audited, Dims, Scores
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
    assert comparison.verdict is not None
    before, after = ([each for seed in counts for each in arm[seed]] for arm in (old, new))
    return replace(
        comparison.verdict,
        champion_audits=len(before),
        champion_scored=sum(map(bool, before)),
        candidate_audits=len(after),
        candidate_scored=sum(map(bool, after)),
        budget=len(before) + len(after),
        trail=(),
    )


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
