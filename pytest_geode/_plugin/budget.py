"""The caps on money and time, which all workers share and which act before an audit starts."""

import time
from collections.abc import Callable, Iterable, Mapping

from pytest_geode._format import dollars
from pytest_geode._project.records import Role, Usage
from pytest_geode._project.runs import Ticket


class Budget:
    """Holds back the most that each audit in flight can cost, so that `cap` is never passed.

    `bounds` gives the most that each of the engine's models can use. For what else an audit
    spends, as when a test records its own cost, the dearest audit so far stands in.
    """

    def __init__(
        self,
        cap: float,
        minutes: float | None,
        bounds: Callable[[Ticket], Mapping[Role, Usage]],
        dearest: float = 0.0,
    ) -> None:
        self.cap, self._minutes, self._bounds = cap, minutes, bounds
        self._started = time.monotonic()
        self.spent, self._dearest = 0.0, dearest
        self._held: dict[Ticket, float] = {}

    def refusal(self, ticket: Ticket) -> str | None:
        """Why that audit may not start now."""
        if self._minutes and time.monotonic() - self._started > self._minutes * 60:
            return f"The time cap of {self._minutes:g} minutes was reached. Run again to continue."
        if self.spent + sum(self._held.values()) + (most := self._most(ticket)) > self.cap:
            return (
                f"The cost cap of {dollars(self.cap)} was reached: {dollars(self.spent)} is spent "
                f"and one more audit may cost up to {dollars(most)}. Raise max_cost or "
                "--geode-max-cost to continue."
            )
        return None

    def hold(self, ticket: Ticket) -> None:
        self._held[ticket] = self._most(ticket)

    def charge(self, ticket: Ticket, usage: Mapping[Role, Usage]) -> None:
        """Count an audit's cost in place of what was held. If unknown, a role's bound counts."""
        bounds = self._bounds(ticket)
        known = (
            bounds.get(role, used) if used.cost is None else used for role, used in usage.items()
        )
        cost = _priced(known)
        self._held.pop(ticket, None)
        self.spent += cost
        self._dearest = max(self._dearest, cost)

    def _most(self, ticket: Ticket) -> float:
        return max(_priced(self._bounds(ticket).values()), self._dearest)


def _priced(usages: Iterable[Usage]) -> float:
    return sum(usage.cost or 0.0 for usage in usages)
