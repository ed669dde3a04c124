"""What generation and calibration have in common: the project, the budget and how pilots run."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from pytest_geode._commands.batch import Answer
from pytest_geode._models.budget import Budget
from pytest_geode._project.config import Settings
from pytest_geode._project.locks import exclusive
from pytest_geode._project.project import Project
from pytest_geode._project.records import Record, Usage, digest
from pytest_geode._project.store import Store
from pytest_geode._stats.dims import Dim
from pytest_geode.errors import GeodeError

MAX_WORKERS = 256
MAX_PILOTS = 100


class PoolBill(Record):
    """All that a result rests on, stored or new. `cost` is in US dollars, or None if unknown."""

    pilots: int = 0
    new_pilots: int = 0
    calls: int = 0
    new_calls: int = 0
    cost: float | None = 0.0


class PoolSpending:
    """A command's one budget, and the pilots and model calls that went into it, stored or new."""

    def __init__(self, settings: Settings, cap: float | None) -> None:
        if cap is not None and not 0 < cap < math.inf:
            raise GeodeError(f"the cost cap must be above 0 and finite, not {cap}.")
        self.budget = Budget(cap or settings.max_cost, settings.max_minutes)
        self.calls: list[Answer] = []
        self._pilots: list[Usage] = []
        self._new_pilots, self._on_pilots = 0, 0.0

    @property
    def bill(self) -> PoolBill:
        calls = sum((answer.usage for answer in self.calls), Usage())
        return PoolBill(
            pilots=len(self._pilots),
            new_pilots=self._new_pilots,
            calls=calls.calls,
            new_calls=sum(answer.usage.calls for answer in self.calls if answer.new),
            cost=sum(self._pilots, calls).cost,
        )

    @property
    def cap_for_pilots(self) -> float:
        """What the model calls have left for all pilots, earlier ones included."""
        return self.budget.cap - self.budget.spent + self._on_pilots

    def charge_pilots(self, usages: list[list[Usage]], charged: float, new: int) -> None:
        """`usages` has every pilot so far, by role, of which `new` are since the last charge.

        `charged` is the last pytest run's own count, in which bounds stand in for unknown costs.
        """
        self._pilots = [sum(roles, Usage()) for roles in usages]
        total = max(charged, sum(used.cost or 0.0 for roles in usages for used in roles))
        self.budget.charge(total - self._on_pilots)
        self._new_pilots, self._on_pilots = self._new_pilots + new, total


@dataclass(frozen=True)
class PoolContext:
    """`workers` audits or model calls run at once. `pilots` is the average for each seed."""

    project: Project
    spending: PoolSpending
    pilots: int
    scaffold: str | None
    salt: str
    workers: int
    pytest_args: Sequence[str]
    progress: Callable[[str], None]

    def __post_init__(self) -> None:
        check_range("--pilots", self.pilots, 1, MAX_PILOTS)
        check_range("-n", self.workers, 1, MAX_WORKERS)

    @contextmanager
    def locked(self, dim: Dim) -> Iterator[None]:
        """Commands for one dim ask the same questions, so they run one after another."""
        waiting = partial(self.progress, f"waiting for another seeds command on {dim.name}")
        state = self.project.state
        # Opening the store sets up the state folder, which keeps itself out of git.
        with Store.open(state, create=True), exclusive(state / f"{digest(dim.name)}.lock", waiting):
            yield


def check_range(option: str, value: int, least: int, most: int) -> None:
    if not least <= value <= most:
        raise GeodeError(f"{option} must be from {least} to {most:,}, not {value}.")
