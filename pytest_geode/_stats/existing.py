"""A verdict on audits that already exist."""

import math
from dataclasses import replace

from pytest_geode._stats.dims import Dims
from pytest_geode._stats.explain import explain
from pytest_geode._stats.outlook import growth
from pytest_geode._stats.reasons import reason
from pytest_geode._stats.referee import Referee
from pytest_geode._stats.table import Table
from pytest_geode._stats.terms import Audited, Terms
from pytest_geode._stats.verdict import Verdict
from pytest_geode.errors import GeodeError


def compare(gate: Terms, champion: Audited, candidate: Audited, dims: Dims) -> Verdict:
    """One look at unpaired audits, any number of each seed."""
    audits = [
        (arm, seed, None if scores is None else dims.check(scores))
        for arm, some in enumerate((champion, candidate))
        for seed, scores in some
    ]
    if not audits:
        raise GeodeError("there are no audits to compare.")
    index = {seed: i for i, seed in enumerate(dict.fromkeys(seed for _, seed, _ in audits))}
    table = Table(list(index), dims.values(), paired=False)
    table.extend((arm, index[seed], 1, scores) for arm, seed, scores in audits)
    if gate.target is not None:
        dims.require(gate.target)
    elif gate.kind == "improvement":
        gate = replace(gate, target=table.only_dim())
    referee = Referee(gate, table, single=True)
    reading = referee.look()
    verdict = explain(referee, reading)
    text, more = reason(referee, reading, verdict), None
    if reading.finding == "open" and not reading.blind:
        more = max(math.ceil(len(audits) * (growth(referee, reading) - 1)), 2 * len(index))
        more += more % 2
        text += f" About {more} more audits would settle it."
    return replace(verdict, reason=text, more_audits=more, rounds=1, budget=len(audits))
