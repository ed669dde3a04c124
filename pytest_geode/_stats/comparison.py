"""One comparison of two scaffolds: it says which audits it wants and is told their scores."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace

from pytest_geode._stats import outlook
from pytest_geode._stats.dims import Dims, Scores
from pytest_geode._stats.explain import explain
from pytest_geode._stats.history import History
from pytest_geode._stats.reasons import listed, reason
from pytest_geode._stats.referee import Reading, Referee
from pytest_geode._stats.schedule import FULL_ROUNDS, Order, Schedule, even, focus
from pytest_geode._stats.table import CANDIDATE, CHAMPION, Table
from pytest_geode._stats.terms import LEAD, Audited, Terms
from pytest_geode._stats.verdict import ARMS, Look, Slot, Verdict
from pytest_geode.errors import GeodeError, count

OUTAGE = 8  # unscored audits of one arm in a row, in whole rounds, after which it is down
NOTHING_SCORED = 4  # audits from the start, none of them scored, that show the same
BASELINE_SPENT = (
    " The baseline's own noise is the limit, so more candidate audits would not settle it: "
    "measure the baseline with a larger K."
)


class Comparison:
    """The logic behind both `Gate.run` and the plugin.

    The verdict is a function of the scores of complete rounds, whatever the order of `tell`. A
    larger budget asks for the same audits and then goes on. With `k`, every seed gets exactly that
    many replicates and there is one look. `baseline` stands in for the champion's arm. `scored`
    names dims that the seeds are known to score, so that a hopeless budget is refused in time.
    """

    def __init__(
        self,
        gate: Terms,
        seeds: Iterable[str],
        *,
        dims: Dims,
        history: Audited = (),
        k: int | None = None,
        baseline: Audited = (),
        scored: Iterable[str] = (),
    ) -> None:
        self.gate, self.seeds, self.dims, self.k = gate, _distinct(seeds), dims, k
        self.verdict: Verdict | None = None
        self.used: list[Slot] = []
        """The audits of the completed looks."""
        if gate.target is not None:
            dims.require(gate.target)
        self._index = {seed: i for i, seed in enumerate(self.seeds)}
        self._table = self._start_table(list(baseline))
        arms = (CHAMPION, CANDIDATE) if self._table.paired else (CANDIDATE,)
        budget = gate.budget(len(self.seeds), dims, k)
        self.budget = budget if k is None else k * len(self.seeds) * len(arms)
        self._limit = gate.replicates(len(self.seeds), dims, k)
        self._schedule = Schedule(len(self.seeds), arms, k)
        self._least = self._least_audits(scored)
        self._earlier = [] if k else list(history)
        self._referee = self._appoint()
        self._reading: Reading | None = None
        self._standing: Verdict | None = None
        self._told: dict[Slot, Scores | None] = {}
        self._trail: list[Look] = []
        self._unscored_run = [0, 0]
        self._focus = even(len(self.seeds))
        self._begin(self._schedule.next(self._focus))
        if self._referee.history:
            self._focus = even(len(self.seeds), CHAMPION)

    def wanted(self) -> list[Slot]:
        """The audits that the next look needs and has not been told. Empty once decided."""
        return [slot for slot in self._round if slot in self._missing]

    def ahead(self) -> Iterator[Slot]:
        """The untold audits most likely to be wanted after those, to the end of the budget."""
        schedule, spent = self._schedule.copy(), len(self.used) + len(self._round)
        while self.verdict is None:
            orders = schedule.next(self._focus)
            if not self._affords(spent, orders):
                return
            spent += len(orders)
            yield from (slot for slot in map(self._slot, orders) if slot not in self._told)

    def tell(self, slot: Slot, scores: Scores | None) -> None:
        """Give an audit's scores, or None if it is unscored. The first word on a slot stands."""
        self._told.setdefault(slot, None if scores is None else self.dims.check(scores))
        self._missing.discard(slot)
        while not self._missing and self.verdict is None:
            self._look()

    def standing(self, reason: str) -> Verdict:
        """An inconclusive verdict from the looks so far."""
        if self._standing is None:
            reading = self._reading or self._appoint().look()
            self._standing = replace(self._explain(reading), more_audits=self._more(reading))
        return replace(self._standing, outcome="inconclusive", reason=reason)

    def _start_table(self, baseline: list[tuple[str, Scores | None]]) -> Table:
        table = Table(self.seeds, self.dims.values(), paired=not baseline)
        if not baseline:
            return table
        if self.gate.kind != "no-regression":
            raise GeodeError(
                "an improvement gate cannot run against a baseline, since drift could then pass "
                "for a gain. Give it a champion to audit, or use a no-regression gate."
            )
        have = {seed for seed, scores in baseline if scores is not None}
        if lacking := [seed for seed in self.seeds if seed not in have]:
            raise GeodeError(
                f"the baseline has no scored audit of {listed(lacking)}. Measure it again with "
                "these seeds, or select only the seeds that it has."
            )
        table.extend(
            (CHAMPION, self._index[seed], 1, None if scores is None else self.dims.check(scores))
            for seed, scores in baseline
            if seed in self._index
        )
        return table

    def _least_audits(self, scored: Iterable[str]) -> int:
        """The fewest audits that could accept. A budget below that is refused."""
        seeds, candidates = len(self.seeds), self.gate.least_audits(self.dims, scored)
        rounds = math.ceil(candidates / seeds)
        guarding = self.gate.kind == "no-regression" and self.k is None
        champion_rounds = min(rounds, FULL_ROUNDS) if guarding else rounds
        least = seeds * (rounds + champion_rounds * self._table.paired)
        if self.budget < least:
            given, remedy = f"max_audits={self.budget}", f"max_audits={least}"
            if self.k:
                given, remedy = f"K={self.k}", f"K={rounds}"
            raise GeodeError(
                f"with {count(seeds, 'seed')}, {given} could never accept: at this margin "
                f"and alpha even a flawless candidate takes {candidates} audits. The least that "
                f"could is {remedy}."
            )
        return least

    def _appoint(self) -> Referee:
        history = History.of(self.gate, self._earlier, self._index, self.dims)
        return Referee(self.gate, self._table, single=self.k is not None, history=history)

    def _slot(self, order: Order) -> Slot:
        return Slot(self.seeds[order.seed], ARMS[order.arm], order.replicate)

    def _affords(self, spent: int, orders: list[Order]) -> bool:
        within = all(order.replicate <= self._limit for order in orders)
        return within and spent + len(orders) <= self.budget

    def _begin(self, orders: list[Order]) -> None:
        self._round = {self._slot(order): order for order in orders}
        self._missing = self._round.keys() - self._told.keys()

    def _look(self) -> None:
        audits = [(o.arm, o.seed, o.weight, self._told[slot]) for slot, o in self._round.items()]
        self._table.extend(audits)
        if self.gate.kind == "improvement" and self.gate.target is None:
            self.gate = replace(self.gate, target=self._table.only_dim())
            self._referee = self._appoint()
        self.used += self._round
        reading = self._reading = self._referee.look()
        self._standing = None
        progress = reading.progress[reading.claimed]
        self._trail.append(Look(len(self.used), float(progress.min()) if len(progress) else 0.0))
        if self._down(reading):
            reading.finding = "unscored"
            self._conclude(reading)
        elif self.k is None and reading.finding == "open":
            self._go_on(reading)
        elif self.k and self._schedule.rounds < self.k and reading.finding != "unmeasured":
            self._begin(self._schedule.next(self._focus))
        else:
            self._conclude(reading)

    def _down(self, reading: Reading) -> bool:
        """Whether the audits have stopped yielding scores, so that more would be wasted."""
        if reading.worst is reading.scored:
            return False
        if len(self.used) >= NOTHING_SCORED and all(self._told[slot] is None for slot in self.used):
            return True
        for arm in self._schedule.arms:
            orders = [order for order in self._round.values() if order.arm == arm]
            lost = all(reading.unscored[arm, order.replicate - 1, order.seed] for order in orders)
            self._unscored_run[arm] = self._unscored_run[arm] + len(orders) if lost else 0
        if self.k or reading.finding != "open":
            return False
        lost_cause = outlook.lost_cause(self._referee, reading, self.budget / len(self.used))
        return lost_cause or max(self._unscored_run) >= OUTAGE

    def _go_on(self, reading: Reading) -> None:
        self._focus = focus(self._referee, reading, self._schedule.rounds)
        orders = self._schedule.next(self._focus)
        if not self._table.paired and outlook.baseline_spent(self._referee, reading):
            self._conclude(reading, BASELINE_SPENT)
        elif self._affords(len(self.used), orders):
            self._begin(orders)
        else:
            self._conclude(reading)

    def _conclude(self, reading: Reading, advice: str = "") -> None:
        verdict = self._explain(reading)
        text, more = reason(self._referee, reading, verdict), None
        if reading.finding == "open" and not advice and not reading.blind:
            more = self._more(reading)
            advice = f" About {more} more audits would settle it: {self._remedy(more)}."
        self.verdict = replace(verdict, reason=text + advice, more_audits=more)
        self._begin([])

    def _explain(self, reading: Reading) -> Verdict:
        verdict, trail = explain(self._referee, reading), self._trail.copy()
        if self.k:  # only the last of these looks decides anything
            trail = trail[-1:] if len(self.used) == self.budget else []
        rounds = int(self._table.counts[CANDIDATE].max())
        if trail and verdict.outcome == "rejected":
            trail[-1] = Look(len(self.used), -1.0)
        return replace(verdict, trail=tuple(trail), rounds=rounds, budget=self.budget)

    def _more(self, reading: Reading) -> int:
        """About how many more audits would settle it, in whole rounds."""
        used, whole = len(self.used), len(self.seeds) * len(self._schedule.arms)
        if self.k and used < self.budget:
            return self.budget - used
        more = max(used * (outlook.growth(self._referee, reading) - 1), self._least - used, 1)
        return whole * math.ceil(more / whole)

    def _remedy(self, more: int) -> str:
        total = len(self.used) + more
        if self.k:
            return f"raise K to {self.k * total // len(self.used)}"
        deepest = self._table.counts[CANDIDATE].max() * total / len(self.used)
        if deepest > self._limit:  # the budget also limits the replicates of any one seed
            total = max(total, math.ceil(deepest * 2 * len(self.seeds) / LEAD))
        return f"raise max_audits to {max(total, self.budget + more)} and run again"


def _distinct(seeds: Iterable[str]) -> list[str]:
    if isinstance(seeds, str):
        raise GeodeError(f"seeds must be a list of ids, such as [{seeds!r}], not one string.")
    seeds = list(seeds)
    if twice := [repr(seed) for seed, count in Counter(seeds).items() if count > 1]:
        raise GeodeError(f"duplicate seed ids: {listed(twice)}. Give each seed its own id.")
    return seeds
