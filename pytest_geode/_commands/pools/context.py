"""What generation and calibration have in common: the project, the budget and how pilots run."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial

from pytest_geode._commands.batch import Answer
from pytest_geode._models.budget import Budget
from pytest_geode._project.config import Settings
from pytest_geode._project.locks import exclusive
from pytest_geode._project.project import Project
from pytest_geode._project.records import AuditResult, Record, Usage, digest
from pytest_geode._project.store import Store
from pytest_geode._run.job_runner import JobRunner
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
        self._new_pilots = 0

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

    def count_pilots(self, results: Iterable[AuditResult], new: int) -> None:
        """`results` has every pilot so far, of which `new` are since this was last called."""
        self._pilots = [sum(result.usage.values(), Usage()) for result in results]
        self._new_pilots += new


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
    _stack: ExitStack = field(default_factory=ExitStack)
    _runners: list[JobRunner] = field(default_factory=list)

    def __post_init__(self) -> None:
        check_range("--pilots", self.pilots, 1, MAX_PILOTS)
        check_range("-n", self.workers, 1, MAX_WORKERS)

    @contextmanager
    def locked(self, dim: Dim) -> Iterator[None]:
        """Commands for one dim ask the same questions, so they run one after another."""
        waiting = partial(self.progress, f"waiting for another seeds command on {dim.name}")
        state = self.project.state
        # Opening the store sets up the state folder, which keeps itself out of git.
        with (
            Store.open(state, create=True),
            exclusive(state / f"{digest(dim.name)}.lock", waiting),
            self._stack,
        ):
            yield

    def runner(self, pool: str) -> JobRunner:
        """It starts with the first pilot, and lasts until the `locked` block ends."""
        if not self._runners:
            arguments = [f"-n{self.workers}"] * (self.workers > 1) + [*self.pytest_args]
            opening = JobRunner.for_command(
                self.project, arguments, progress=self.progress, pool=pool
            )
            self._runners.append(self._stack.enter_context(opening))
        return self._runners[0]


def check_range(option: str, value: int, least: int, most: int) -> None:
    if not least <= value <= most:
        raise GeodeError(f"{option} must be from {least} to {most:,}, not {value}.")
