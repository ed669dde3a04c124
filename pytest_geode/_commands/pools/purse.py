"""One cap on money and time for a command's pilots and its own model calls."""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from pytest_geode._format import dollars
from pytest_geode._project.config import Settings
from pytest_geode._project.records import Record, Usage
from pytest_geode.errors import GeodeError

KEPT = "What was paid for is stored, so the same command continues from there."


class Bill(Record):
    """All that a result rests on, stored or new. `cost` is in US dollars, or None if unknown."""

    pilots: int = 0
    new_pilots: int = 0
    calls: int = 0
    new_calls: int = 0
    cost: float | None = 0.0


class Purse:
    """Stored work counts as well as new, so that resuming does not renew the budget.

    Model calls may run in several threads, but never beside pilots.
    """

    def __init__(self, settings: Settings, cap: float | None) -> None:
        self.cap = settings.max_cost if cap is None else cap
        if not 0 < self.cap < math.inf:
            raise GeodeError(f"the cost cap must be above 0 and finite, not {cap}.")
        self.on_pilots = self.on_calls = 0.0
        self._ends = settings.max_minutes and time.monotonic() + 60 * settings.max_minutes
        self._pilots: list[Usage] = []
        self._calls = Usage()
        self._new_pilots = self._new_calls = 0
        self._held: list[float] = []
        self._turn = threading.Condition()

    @property
    def bill(self) -> Bill:
        return Bill(
            pilots=len(self._pilots),
            new_pilots=self._new_pilots,
            calls=self._calls.calls,
            new_calls=self._new_calls,
            cost=sum(self._pilots, self._calls).cost,
        )

    def minutes_left(self) -> float | None:
        """Raises once there are none."""
        left = self._ends and (self._ends - time.monotonic()) / 60
        if left is not None and left <= 0:
            raise GeodeError(f"the time cap, `max_minutes`, was reached. {KEPT}")
        return left

    @contextmanager
    def holding(self, most: float) -> Iterator[None]:
        """Set aside the most that a call can cost. Calls in flight may yet leave room for it."""
        with self._turn:
            self._turn.wait_for(lambda: self._fits(most) or not self._held)
            self.minutes_left()
            if not self._fits(most):
                raise GeodeError(self.refusal(f"one more call may cost up to {dollars(most)}"))
            self._held.append(most)
        try:
            yield
        finally:
            with self._turn:
                self._held.remove(most)
                self._turn.notify_all()

    def refusal(self, because: str) -> str:
        return (
            f"the cost cap of {dollars(self.cap)} was reached: {dollars(self.on_pilots)} went on "
            f"pilots and {dollars(self.on_calls)} on model calls, and {because}. Raise --max-cost. "
            f"{KEPT}"
        )

    def charge_call(self, usage: Usage, most: float, *, new: bool) -> None:
        """A call whose cost is unknown is taken to have cost the `most` that it could."""
        with self._turn:
            self.on_calls += most if usage.cost is None else usage.cost
            self._calls += usage
            self._new_calls += usage.calls * new

    def charge_pilots(self, usages: list[list[Usage]], charged: float, new: int) -> None:
        """`usages` has every pilot so far, by role, of which `new` are since the last charge.

        `charged` is the last pytest run's own count, in which bounds stand in for unknown costs.
        """
        self._pilots = [sum(roles, Usage()) for roles in usages]
        self.on_pilots = max(charged, sum(used.cost or 0.0 for roles in usages for used in roles))
        self._new_pilots += new

    def _fits(self, most: float) -> bool:
        return self.on_pilots + self.on_calls + sum(self._held) + most <= self.cap
