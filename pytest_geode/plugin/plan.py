"""Which audit to start next. The comparisons decide; this keeps the workers busy meanwhile."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping
from itertools import chain

from pytest_geode.comparison import Comparison
from pytest_geode.dims import Scores
from pytest_geode.job import Ticket
from pytest_geode.verdict import ARMS, Slot


class Plan:
    """First what a gate's next look needs, then the measurements, then what it may need later.

    `compare` builds a fresh comparison for each gate test, and `backlog` lists the measurements.
    """

    def __init__(
        self, compare: Callable[[], dict[str, Comparison]], backlog: list[Ticket], round_size: int
    ) -> None:
        self._compare, self.backlog, self._round_size = compare, backlog, round_size
        self.running: set[Ticket] = set()
        self._ahead: set[Ticket] = set()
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
        for comparison in self._open() if ticket.track in ARMS else ():
            comparison.tell(_slot(ticket), scores)
            if comparison.verdict is not None:
                self._wanted.clear()

    def peek(self, workers: int) -> Ticket | None:
        if not self._first(self._wanted):
            self._wanted.extend(self._asked_for())
        return self._first(self._wanted) or self._first(self._measurements) or self._later(workers)

    def start(self, ticket: Ticket) -> None:
        self.running.add(ticket)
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
        return next((ticket for ticket in later if ticket not in self.running), None)


def _ticket(slot: Slot) -> Ticket:
    return Ticket(slot.arm, slot.seed, slot.replicate)


def _slot(ticket: Ticket) -> Slot:
    return Slot(ticket.seed, ARMS[ARMS.index(ticket.track)], ticket.replicate)
