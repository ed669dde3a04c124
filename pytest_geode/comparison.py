"""One comparison of two scaffolds: it says which audits it wants and is told their scores."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace

from pytest_geode.dims import Dims, Scores
from pytest_geode.errors import GeodeError
from pytest_geode.gate import Audited, Gate
from pytest_geode.stats.explain import explain
from pytest_geode.stats.referee import Referee, only_dim
from pytest_geode.stats.table import CANDIDATE, CHAMPION, Table
from pytest_geode.verdict import ARMS, Look, Slot, Verdict


class Comparison:
    """The logic behind both `Gate.run` and the plugin."""

    def __init__(
        self,
        gate: Gate,
        seeds: Iterable[str],
        *,
        dims: Dims,
        history: Audited = (),
        k: int | None = None,
        baseline: Audited = (),
    ) -> None:
        self.gate, self.seeds, self.dims, self.k = gate, list(seeds), dims, k
        self.verdict: Verdict | None = None
        self.used: list[Slot] = []
        if twice := [seed for seed, count in Counter(self.seeds).items() if count > 1]:
            raise GeodeError(f"seed {twice[0]!r} is listed twice.")
        if gate.target is not None:
            dims.require(gate.target)
        self.budget = gate.budget(len(self.seeds), dims, k)
        self._limit = gate.replicates(len(self.seeds), dims, k)
        self._index = {seed: i for i, seed in enumerate(self.seeds)}
        old = [
            (CHAMPION, self._index[s], x and dims.check(x)) for s, x in baseline if s in self._index
        ]
        self._arms = (CANDIDATE,) if old else (CHAMPION, CANDIDATE)
        least = math.ceil(gate.least_audits(dims) / len(self.seeds))
        audits = least * len(self.seeds) * len(self._arms)
        if k is not None and k < least:
            raise GeodeError(f"K={k} could never accept; the least that could is K={least}.")
        if k is None and self.budget < audits:
            raise GeodeError(f"max_audits={self.budget} could never accept; the least is {audits}.")
        self._table = Table(self.seeds, dims, paired=not old)
        self._table.extend(old)
        self._referee = Referee(gate, self._table)
        self._reading = self._referee.look()
        self._told: dict[Slot, Scores | None] = {}
        self._trail: list[Look] = []
        self._begin(self._even(1))

    def wanted(self) -> list[Slot]:
        """The audits that the next look needs and has not been told. Empty once decided."""
        return [slot for slot in self._round if slot not in self._told]

    def ahead(self) -> Iterator[Slot]:
        """The untold audits most likely to be wanted after those, to the end of the budget."""
        if self.verdict is None:
            last = self.budget // (len(self.seeds) * len(self._arms))
            for replicate in range(len(self._trail) + 2, min(last, self._limit) + 1):
                yield from (slot for slot in self._even(replicate) if slot not in self._told)

    def tell(self, slot: Slot, scores: Scores | None) -> None:
        """Give an audit's scores, or None if it is unscored. Any order will do."""
        self._told[slot] = None if scores is None else self.dims.check(scores)
        self._missing.discard(slot)
        while self.verdict is None and not self._missing:
            self._look()

    def standing(self, reason: str) -> Verdict:
        """An inconclusive verdict from the looks so far."""
        return self._explain(reason)

    def _even(self, replicate: int) -> list[Slot]:
        return [Slot(seed, ARMS[arm], replicate) for seed in self.seeds for arm in self._arms]

    def _begin(self, slots: list[Slot]) -> None:
        self._round = slots
        self._missing = set(self.wanted())

    def _look(self) -> None:
        self._table.extend(
            [(ARMS.index(s.arm), self._index[s.seed], self._told[s]) for s in self._round]
        )
        self.used += self._round
        nothing = all(self._told[slot] is None for slot in self._round)
        if self.gate.kind == "improvement" and self.gate.target is None and not nothing:
            self.gate = replace(self.gate, target=only_dim(self._table))
            self._referee = Referee(self.gate, self._table)
        reading = self._reading = self._referee.look(single=self.k is not None)
        self._trail.append(
            Look(len(self.used), float(reading.progress[reading.claimed].min(initial=1)))
        )
        slots = self._even(len(self._trail) + 1)
        last = len(self._trail) >= self._limit or len(self.used) + len(slots) > self.budget
        outage = nothing and (self.k is None or len(self._trail) == 1)
        if last or outage or (self.k is None and reading.finding != "open"):
            self.verdict, slots = self._explain(), []
        self._begin(slots)

    def _explain(self, stopped: str = "") -> Verdict:
        verdict = explain(self._referee, self._reading, single=self.k is not None, stopped=stopped)
        return replace(
            verdict, trail=tuple(self._trail), rounds=len(self._trail), budget=self.budget
        )


def compare(gate: Gate, champion: Audited, candidate: Audited, dims: Dims) -> Verdict:
    """A verdict from one look at existing audits."""
    audits = [(arm, *audit) for arm, some in enumerate((champion, candidate)) for audit in some]
    index = {seed: i for i, seed in enumerate(dict.fromkeys(seed for _, seed, _ in audits))}
    table = Table(list(index), dims, paired=False)
    table.extend([(arm, index[seed], x and dims.check(x)) for arm, seed, x in audits])
    if gate.kind == "improvement":
        gate = replace(gate, target=dims.require(gate.target or only_dim(table)).name)
    referee = Referee(gate, table)
    return explain(referee, referee.look(single=True), single=True)
