"""Which audit to start next. The comparisons decide; this keeps the workers busy meanwhile."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from itertools import chain, takewhile

from pytest_geode._project.runs import Ticket
from pytest_geode._stats.comparison import Comparison
from pytest_geode._stats.dims import Scores
from pytest_geode._stats.verdict import ARMS, AuditKey

_NEAR = 0.85  # the evidence, of the 1 that decides, from which a verdict may be a look away


class Plan:
    """First what a gate's next look needs, then the measurements, then what it may need later.

    Workers idle or waste audits only at the end of a run. So the last few measurements are saved
    for then, and of audits that are equally due, those of the slowest seeds start first.
    `compare` builds a fresh comparison for each gate test, and `backlog` lists the measurements.
    """

    def __init__(
        self, compare: Callable[[], dict[str, Comparison]], backlog: list[Ticket], round_size: int
    ) -> None:
        self._compare, self.backlog, self._round_size = compare, backlog, round_size
        self.running: set[Ticket] = set()
        self._ahead: set[Ticket] = set()
        self._started: dict[Ticket, float] = {}
        self._timed: dict[str, tuple[float, int]] = {}
        self.restart({})

    def restart(self, results: Mapping[Ticket, Scores | None]) -> None:
        """Begin again from these results, as when some turn out to have been no scores at all."""
        self.comparisons = self._compare()
        self._done: set[Ticket] = set()
        self._wanted: deque[Ticket] = deque()
        self._measurements = deque(self.backlog)
        for ticket, scores in results.items():
            self.tell(ticket, scores)

    def tell(self, ticket: Ticket, scores: Scores | None) -> None:
        self._done.add(ticket)
        if started := self._started.pop(ticket, None):
            seconds, count = self._timed.get(ticket.seed, (0.0, 0))
            self._timed[ticket.seed] = seconds + time.monotonic() - started, count + 1
        for comparison in self._open() if ticket.track in ARMS else ():
            comparison.tell(_slot(ticket), scores)
            if comparison.verdict is not None:
                self._wanted.clear()

    def peek(self, workers: int) -> Ticket | None:
        if not self._first(self._wanted):
            asked = self._asked_for()
            self._wanted.extend(
                sorted(asked, key=self._pace, reverse=True) if workers > 1 else asked
            )
        if wanted := self._first(self._wanted):
            return wanted
        measurement = self._first(self._measurements)
        if measurement and workers > 1 and len(self._measurements) <= 2 * workers:
            left = (t for t in self._measurements if t not in self._done and t not in self.running)
            measurement = max(left, key=self._pace)
            if not any(map(_is_near, self._open())):
                return self._later(workers) or measurement
        return measurement or self._later(workers)

    def start(self, ticket: Ticket) -> None:
        self.running.add(ticket)
        self._started[ticket] = time.monotonic()
        if ticket.track in ARMS and not (self._wanted and self._wanted[0] == ticket):
            self._ahead.add(ticket)

    @property
    def finished(self) -> bool:
        return not self._open() and not self.measurements_left

    @property
    def measurements_left(self) -> int:
        return sum(ticket not in self._done for ticket in self.backlog)

    def used(self) -> set[Ticket]:
        """The audits that the verdicts, or the looks so far, and the measurements rest on."""
        slots = chain.from_iterable(each.used for each in self.comparisons.values())
        return {*map(_ticket, slots), *self._done.intersection(self.backlog)}

    def _open(self) -> list[Comparison]:
        return [each for each in self.comparisons.values() if each.verdict is None]

    def _asked_for(self) -> Iterator[Ticket]:
        return (_ticket(slot) for each in self._open() for slot in each.wanted())

    def _first(self, queue: deque[Ticket]) -> Ticket | None:
        while queue and (queue[0] in self._done or queue[0] in self.running):
            queue.popleft()
        return queue[0] if queue else None

    def _later(self, workers: int) -> Ticket | None:
        """An audit ahead of need. Without a cap, one straggler would let them pile up."""
        cap = self._round_size + 2 * workers
        if len(self._ahead) >= cap:
            self._ahead -= {*self.used(), *self._asked_for()}
        if len(self._ahead) >= cap:
            return None
        later = (_ticket(slot) for each in self._open() for slot in each.ahead())
        free = (ticket for ticket in later if ticket not in self.running)
        if (first := next(free, None)) is None:
            return None
        peers = takewhile(lambda ticket: ticket.replicate == first.replicate, free)
        return max([first, *peers], key=self._pace)

    def _pace(self, ticket: Ticket) -> float:
        """The mean seconds of this run's audits of that seed, or 0 before the first."""
        seconds, count = self._timed.get(ticket.seed, (0.0, 1))
        return seconds / count


def _is_near(comparison: Comparison) -> bool:
    return any(abs(look.evidence) >= _NEAR for look in comparison.standing("").trail[-1:])


def _ticket(slot: AuditKey) -> Ticket:
    return Ticket(slot.arm, slot.seed, slot.replicate)


def _slot(ticket: Ticket) -> AuditKey:
    return AuditKey("", ticket.seed, ticket.track, ticket.replicate)
