"""Which audit starts next. The gates decide what is needed; this keeps the workers busy."""

from collections import Counter, deque
from collections.abc import Container, Iterable, Iterator, Mapping

from pytest_geode._stats.comparison import CHAMPION, Comparison
from pytest_geode._stats.dims import Scores
from pytest_geode._stats.former_check import FormerEvalsCheck
from pytest_geode._stats.race import Race
from pytest_geode._stats.recheck import RECHECK, Recheck
from pytest_geode._stats.verdict import AuditKey

_LEAST_AHEAD = 8


class AuditQueue:
    """First what a gate's next look needs, then the measurements, then what it may need later.

    `gates` has a comparison for each gate test, and `measurements` lists the audits under no gate.
    `doubts` has a recheck for each acceptance whose `borrowed` audits are not yet borne out.
    `checks` has one for each gate and candidate that must also hold against the former evals.
    """

    def __init__(
        self,
        gates: Mapping[str, Comparison | Race],
        measurements: Iterable[AuditKey],
        borrowed: Container[AuditKey] = (),
        checks: Mapping[tuple[str, str], FormerEvalsCheck] | None = None,
    ) -> None:
        self.gates, self.checks = gates, checks or {}
        self.running: set[AuditKey] = set()
        self.doubts: list[Recheck] = []
        self._borrowed = borrowed
        self._reused: dict[AuditKey, Scores] = {}
        self._fresh: dict[AuditKey, Scores | None] = {}
        self._measurements = list(measurements)
        self._backlog = deque(self._measurements)
        self._left = set(self._measurements)
        self._unused: set[AuditKey] = set()
        self._stored: set[AuditKey] = set()
        self._beside_stored: set[AuditKey] = set()
        self._counted = Counter[Comparison | Race]()

    @property
    def finished(self) -> bool:
        return not (self._open() or self._left or self._rechecks() or self.outdated)

    @property
    def outdated(self) -> bool:
        """Whether a recheck has had all its audits, and the champion now does better."""
        return any(doubt.refuted(self._fresh) for doubt in self.doubts)

    def upcoming(self, concurrency: int) -> Iterator[AuditKey]:
        """The audits to start now, most urgent first. Call `start` for each before the next."""
        for gate in self._open():
            yield from (key for key in gate.wanted() if key not in self.running)
        yield from (key for key in self._rechecks() if key not in self.running)
        while self._backlog:
            if self._backlog[0] in self._left and self._backlog[0] not in self.running:
                yield self._backlog[0]
            self._backlog.popleft()
        if concurrency == 1 or not self._open():
            return
        cap = self._most_unused(concurrency)
        for gate in self._open():
            widest = max(concurrency, gate.likely_audits() // 4, 2 * _LEAST_AHEAD)
            for key in (key for key in gate.ahead() if key not in self.running):
                if self._reach(self._unused) >= cap or self._reach(self.running) >= widest:
                    return
                yield key

    def _reach(self, keys: set[AuditKey]) -> int:
        """Beside a stored champion, an audit takes the run a whole pair ahead, and counts twice."""
        return len(keys) + len(keys & self._beside_stored)

    def start(self, key: AuditKey) -> None:
        self.running.add(key)
        if key not in self._left:
            self._unused.add(key)
        if key._replace(arm=CHAMPION) in self._stored and not any(g.k for g in self.gates.values()):
            self._beside_stored.add(key)

    def cancel(self, key: AuditKey) -> None:
        """Take back an audit that was started and will not be told."""
        self.running.discard(key)
        self._unused.discard(key)
        if key in self._left:
            self._backlog.appendleft(key)

    def tell(self, key: AuditKey, scores: Scores | None) -> None:
        if key not in self.running:
            self._stored.add(key)
        self.running.discard(key)
        self._left.discard(key)
        if key.arm == RECHECK:
            self._fresh[key] = scores
        elif scores and key in self._borrowed:
            self._reused[key] = scores
        for check in self.checks.values():
            check.tell(key, scores)
        for gate in (gate for gate in self.gates.values() if gate.verdict is None):
            gate.tell(key, scores)
            if gate.verdict is not None and gate.verdict.accepted:
                reused = ((each, self._reused[each]) for each in gate.used if each in self._reused)
                self.doubts.append(Recheck(gate.verdict, gate.dims, reused))
        self.doubts = [doubt for doubt in self.doubts if doubt.doubted(self._fresh)]

    def is_needed(self, key: AuditKey) -> bool:
        return key in self._left or bool(self._open()) or key in self._rechecks()

    def used(self) -> set[AuditKey]:
        """The audits that the verdicts, or the looks so far, and the measurements rest on."""
        measured = (key for key in self._measurements if key not in self._left)
        compared = (key for gate in self._begun() for key in gate.used)
        return {*measured, *compared, *self._fresh}

    def likely_audits(self) -> int:
        likely = max((gate.likely_audits() for gate in self._open()), default=0)
        return len(self._left) + len(self._rechecks()) + likely

    def most_audits(self) -> int:
        return len(self._left) + sum(gate.budget - len(gate.used) for gate in self._open())

    def _rechecks(self) -> list[AuditKey]:
        return [key for doubt in self.doubts for key in doubt.wanted(self._fresh)]

    def _begun(self) -> list[Comparison | Race]:
        return [*self.gates.values(), *(c for check in self.checks.values() for c in check.begun)]

    def _open(self) -> list[Comparison | Race]:
        return [gate for gate in self._begun() if gate.verdict is None]

    def _most_unused(self, concurrency: int) -> int:
        """How many audits may be paid for ahead of the looks: about what the verdict will take.

        With a fixed K every audit is needed. Otherwise one slow audit, which holds the looks up,
        would let the others pile up behind it.
        """
        for gate in self._begun():
            self._unused.difference_update(gate.used[self._counted[gate] :])
            self._counted[gate] = len(gate.used)
        likely = max(gate.likely_audits() for gate in self._open())
        if all(gate.k for gate in self._open()):
            return likely
        least = min(concurrency, max(_LEAST_AHEAD, concurrency // 4))
        return max(least, min(likely, 4 * concurrency))
