"""The xdist scheduler: ordinary tests go as `--dist` says, then audits go one at a time."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import pytest
from xdist.scheduler import Scheduling
from xdist.workermanage import WorkerController

from pytest_geode._plugin.auditing import Auditing
from pytest_geode._project.runs import Ticket


class Seat:
    """A worker as the stock scheduler sees it. Shutting it down only frees it for audits."""

    def __init__(self, node: WorkerController) -> None:
        self.node, self.gateway = node, node.gateway
        self.ordinary: list[int] = []
        self.queued: set[int] = set()
        self.free = False
        self.ticket: Ticket | None = None
        self.indices: dict[str, int] = {}

    @property
    def shutting_down(self) -> bool:
        return self.free or self.node.shutting_down

    @property
    def idle(self) -> bool:
        return self.free and not (self.queued or self.ticket or self.node.shutting_down)

    @property
    def pause(self) -> int:
        return len(self.indices) - 1

    def send_runtest_some(self, indices: Sequence[int]) -> None:
        self.queued.update(indices)
        self.node.send_runtest_some(indices)

    def send_runtest_all(self) -> None:
        self.send_runtest_some(self.ordinary)

    def send_steal(self, indices: Sequence[int]) -> None:
        self.node.send_steal(indices)

    def shutdown(self) -> None:
        if not self.shutting_down and self.queued:
            self.node.send_runtest_some([self.pause])
        self.free = True


class Scheduler:
    """A worker holds back its last item until it knows the next, so each audit brings a pause.

    `release` is told when a worker is done with an audit, with a result or without.
    """

    def __init__(
        self,
        stock: Scheduling,
        auditing: Auditing,
        ids: dict[Ticket, str],
        release: Callable[[Ticket, WorkerController], None],
    ) -> None:
        self._stock: Any = stock
        self._auditing, self._ids, self._release = auditing, ids, release
        self._seats: dict[WorkerController, Seat] = {}
        self._collections = 0
        self._has_ordinary = False
        self._started = False

    @property
    def nodes(self) -> list[WorkerController]:
        return list(self._seats)

    @property
    def collection_is_completed(self) -> bool:
        return self._collections >= self._auditing.workers

    @property
    def has_pending(self) -> bool:
        return any(seat.ticket or seat.queued for seat in self._seats.values())

    @property
    def tests_finished(self) -> bool:
        """xdist asks after every event. Idle workers were just offered all that there is."""
        seats = self._seats.values()
        if self._auditing.interrupted:
            return True
        stock_is_done = not self._has_ordinary or self._stock.tests_finished
        offered = self._started and any(seat.idle for seat in seats)
        return offered and stock_is_done and not any(seat.ticket for seat in seats)

    def add_node(self, node: WorkerController) -> None:
        self._seats[node] = Seat(node)

    def add_node_collection(
        self,
        node: WorkerController,
        collection: Sequence[str],
        group_names: Sequence[str | None] | None = None,
    ) -> None:
        seat, count = self._seats[node], len(collection) - len(self._ids) - 1
        seat.indices = {nodeid: index for index, nodeid in enumerate(collection)}
        if count < 0 or not all(nodeid in seat.indices for nodeid in self._ids.values()):
            raise pytest.UsageError(
                f"the worker {node.gateway.id} did not collect the same audits as the controller. "
                "Give it the same test files."
            )
        self._collections += 1
        if count:
            self._has_ordinary, seat.ordinary = True, list(range(count))
            self._stock.add_node(seat)
            groups = group_names and group_names[:count]
            self._stock.add_node_collection(seat, list(collection[:count]), groups)

    def schedule(self) -> None:
        self._started = True
        if self._has_ordinary:
            self._stock.schedule()
        self._fill()

    def mark_test_complete(
        self, node: WorkerController, item_index: int, duration: float = 0
    ) -> None:
        seat = self._seats[node]
        if item_index == seat.pause:
            return
        if item_index in seat.queued:
            seat.queued.remove(item_index)
            self._stock.mark_test_complete(seat, item_index, duration)
        elif seat.ticket:
            self._release(seat.ticket, node)
            seat.ticket = None
        self._fill()

    def mark_test_pending(self, item: str) -> None:
        self._stock.mark_test_pending(item)

    def remove_pending_tests_from_node(
        self, node: WorkerController, indices: Sequence[int]
    ) -> None:
        self._seats[node].queued.difference_update(indices)
        self._stock.remove_pending_tests_from_node(self._seats[node], indices)
        self._fill()

    def remove_node(self, node: WorkerController) -> str | None:
        seat = self._seats.pop(node)
        if seat.ticket:
            self._release(seat.ticket, node)
        crashed: str | None = self._stock.remove_node(seat) if seat in self._stock.nodes else None
        self._fill()
        return crashed

    def _fill(self) -> None:
        if not self._started:
            return
        stock_is_done = not self._has_ordinary or self._stock.tests_finished
        for seat in self._seats.values():
            if stock_is_done and seat.indices:
                seat.shutdown()
            if seat.idle:
                if (ticket := self._auditing.start_next()) is None:
                    continue
                seat.ticket = ticket
                # If the worker has just died, xdist is about to say so.
                with suppress(OSError):
                    seat.node.send_runtest_some([seat.indices[self._ids[ticket]], seat.pause])
