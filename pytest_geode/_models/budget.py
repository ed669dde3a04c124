"""The caps on money and time. Work is refused before it starts, so the cost cap is never passed."""

import math
import threading
import time

from pytest_geode._format import dollars
from pytest_geode._models.base import Model, Reply, Request
from pytest_geode._models.prices import cost_bound
from pytest_geode._project.records import Usage
from pytest_geode.errors import GeodeError, StopError, StopReason

PREAMBLE = 1000
"""Tokens that a provider may add to a request, mostly to explain tools and schemas."""


class Budget:
    """Amounts are in US dollars, and `minutes` count from now. Threads may share one."""

    def __init__(self, cap: float, minutes: float | None = None, spent: float = 0.0) -> None:
        if not cap >= 0:
            raise GeodeError(f"the cost cap must be a number of dollars above 0, not {cap}.")
        self.cap, self.spent = cap, spent
        self._minutes, self._started = minutes, time.monotonic()
        self._held: list[float] = []
        self._changed = threading.Condition()

    def minutes_left(self) -> float | None:
        """None if there is no time cap. Raises a `StopError` once the time is up."""
        if not self._minutes:
            return None
        if (left := self._minutes - (time.monotonic() - self._started) / 60) <= 0:
            raise StopError(
                StopReason.TIME_CAP,
                f"The time cap of {self._minutes:g} minutes (max_minutes) was reached. Run again "
                "to continue.",
            )
        return left

    def hold(self, most: float) -> None:
        """Set aside the most that a piece of work can cost, or raise a `StopError`."""
        with self._changed:
            self.minutes_left()
            if not self._fits(most):
                raise StopError(
                    StopReason.COST_CAP,
                    f"The cost cap of {dollars(self.cap)} was reached: {dollars(self.spent)} is "
                    f"spent and the next step may cost up to {dollars(most)}. Raise max_cost "
                    "(--geode-max-cost for pytest, --max-cost for a command) to continue.",
                )
            self._held.append(most)

    def wait_and_hold(self, most: float) -> None:
        """`hold`, but first wait for other threads' work, which may cost less than was held."""
        with self._changed:
            self._changed.wait_for(lambda: self._fits(most) or not self._held)
            self.hold(most)

    def settle(self, most: float, cost: float | None) -> None:
        """Release a hold and charge what the work cost, or all of `most` if that is unknown."""
        with self._changed:
            self._held.remove(most)
            self.charge(most if cost is None else cost)
            self._changed.notify_all()

    def charge(self, cost: float) -> None:
        """Count money that is already spent, such as on stored work."""
        with self._changed:
            self.spent += cost

    def _fits(self, most: float) -> bool:
        return self.spent + math.fsum(self._held) + most <= self.cap


class BudgetedModel:
    """A model that raises a `StopError` rather than make a call that could pass the caps.

    Give each thread its own. A model with no known price is held to the time cap alone.
    """

    def __init__(self, model: Model, budget: Budget) -> None:
        self.settings = model.settings
        self._model, self._budget = model, budget

    @property
    def usage(self) -> Usage:
        return self._model.usage

    def complete(self, request: Request) -> Reply:
        # A token is at least a byte, so no tokenizer is needed for an upper bound.
        tokens = PREAMBLE + len(request.as_bytes()), request.max_tokens or self.settings.max_tokens
        most, before = cost_bound(self.settings, *tokens) or 0.0, self.usage.cost
        self._budget.wait_and_hold(most)
        try:
            reply = self._model.complete(request)
        except BaseException:
            after = self.usage.cost
            self._budget.settle(most, None if after is None or before is None else after - before)
            raise
        self._budget.settle(most, reply.usage.cost)
        return reply
