"""The seam between a campaign's decisions and the audits that they rest on."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Protocol

from pytest_geode._commands.campaign.ledger_events import Sample, Spending
from pytest_geode._run.job import Job
from pytest_geode._stats.dims import Scores
from pytest_geode._stats.verdict import Verdict

WORKING, HELD_OUT = "working", "held-out"
"""What a campaign's jobs call the two pools of seeds. They name scaffolds by digest."""

Audits = list[tuple[str, Scores | None]]


@dataclass(frozen=True)
class Outcome:
    """A finished job. `audits` goes by track, in order of replicate.

    `setup` is the hash of the models and code that made them, and `failures` says why some have
    no score.
    """

    audits: dict[str, Audits]
    verdict: Verdict | None
    spent: Spending
    setup: str
    failures: tuple[str, ...] = ()

    def sample(self, track: str, scaffold: str, dim: str) -> Sample:
        scores: dict[str, list[float | None]] = defaultdict(list)
        for seed, scored in self.audits[track]:
            scores[seed].append(scored.get(dim) if scored else None)
        return Sample(scaffold=scaffold, scores={seed: tuple(x) for seed, x in scores.items()})


class HaltError(Exception):
    """The campaign cannot go on now. The same command will take it up from here."""

    def __init__(
        self, reason: str, unfinished: Spending | None = None, *, interrupted: bool = False
    ) -> None:
        super().__init__(reason)
        self.unfinished, self.interrupted = unfinished or Spending(), interrupted


class Bench(Protocol):
    def run(self, job: Job, title: str, cycle: int | None = None) -> Outcome:
        """Finish `job` or raise `HaltError`. Run again, a job pays for no audit twice."""
