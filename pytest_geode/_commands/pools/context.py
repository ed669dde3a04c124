"""What generation and calibration have in common: the project, the purse and how pilots run."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from pytest_geode._commands.pools.purse import Purse
from pytest_geode._project.locks import exclusive
from pytest_geode._project.project import Project
from pytest_geode._project.records import digest
from pytest_geode._project.store import Store
from pytest_geode._stats.dims import Dim
from pytest_geode.errors import GeodeError

MAX_WORKERS = 256
MAX_PILOTS = 100


@dataclass(frozen=True)
class PoolContext:
    """`workers` audits or model calls run at once. `pilots` is the average for each seed."""

    project: Project
    purse: Purse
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
    def turn(self, dim: Dim) -> Iterator[None]:
        """Commands for one dim ask the same questions, so they run one after another."""
        waiting = partial(self.progress, f"waiting for another seeds command on {dim.name}")
        state = self.project.state
        # Opening the store sets up the state folder, which keeps itself out of git.
        with Store.open(state, create=True), exclusive(state / f"{digest(dim.name)}.lock", waiting):
            yield


def check_range(option: str, value: int, least: int, most: int) -> None:
    if not least <= value <= most:
        raise GeodeError(f"{option} must be from {least} to {most:,}, not {value}.")
