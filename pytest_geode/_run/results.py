"""A run's results, stored and new, and which of the unscored ones may be repeated."""

import math
import time
from collections import defaultdict
from collections.abc import Container, Iterable

from pytest_geode._project.records import (
    AuditResult,
    AuditRow,
    Failure,
    Role,
    Transcript,
    Usage,
    digest,
    total_by_role,
)
from pytest_geode._project.runs import ArmSpec
from pytest_geode._project.store import Store
from pytest_geode._stats.verdict import AuditKey
from pytest_geode.errors import FailureKind

_ROUND = 5  # audits of one arm and replicate that, all lost, were not lost by chance


class Results:
    """Writes each result to the store as it arrives.

    `rows` are the audits that count, without their transcripts. `paid` has those that this run
    made, and `borrowed` the champion's from other comparisons. A row's usage covers every attempt.
    `paid_in_vain` counts the audits that this run made and then dropped.
    """

    def __init__(self, store: Store, eval: str, scoring_config: str) -> None:
        self._store, self._eval, self._scoring_config = store, eval, scoring_config
        self.arms: dict[str, ArmSpec] = {}
        self.rows: dict[AuditKey, AuditRow] = {}
        self.paid: set[AuditKey] = set()
        self.borrowed: set[AuditKey] = set()
        self.paid_in_vain = 0
        self.usage: dict[Role, Usage] = {}
        self._earlier: dict[AuditKey, AuditRow] = {}
        self._loaded: list[tuple[AuditKey, AuditRow]] = []
        self._checkpoints: dict[AuditKey, AuditResult] = {}
        self._transcripts: dict[tuple[str, str], list[str]] = defaultdict(list)

    def add_arm(self, arm: ArmSpec) -> None:
        """Take up what the store has of an arm's seeds as they now are."""
        self.arms[arm.name] = arm
        stored = self._store.audits(comparison_id=arm.comparison_id, arm=arm.arm)
        for key, row in self._current(arm, stored):
            failure = row.result.failure
            unfinished = failure and failure.kind != "audit" and not row.counted
            (self._earlier if unfinished else self.rows)[key] = row
            self._loaded.append((key, row))

    def take_loaded(self) -> list[tuple[AuditKey, AuditRow]]:
        """The stored audits that were taken up since this was last asked."""
        loaded, self._loaded = self._loaded, []
        return loaded

    def borrow(self, arm: ArmSpec, hours: float) -> None:
        """Fill the champion's gaps with its earliest recent audits, whatever they scored."""
        expired = self._store.expired(arm.cache_key, arm.comparison_id)
        self._drop(arm, expired)
        ids = self._store.recent_champion(arm.cache_key, arm.comparison_id, hours)
        for key, row in self._current(arm, self._store.audits(id=ids)):
            is_sound = row.scores and not row.result.met_outage and row.created > expired
            if is_sound and key not in self.rows and key not in self._earlier:
                self.rows[key] = row
                self.borrowed.add(key)

    def expire(self, arm: ArmSpec) -> None:
        """Start the comparison afresh, and keep later ones from the champion's audits so far."""
        self._store.expire(arm.cache_key, arm.comparison_id)
        while self.borrowed:
            del self.rows[self.borrowed.pop()]
        self._drop(arm, math.inf)

    def _drop(self, arm: ArmSpec, before: float) -> None:
        """The candidate's audits go too, since they share cached calls with the champion's."""
        own = (key for key, row in self.rows.items() if row.comparison_id == arm.comparison_id)
        old = {key for key in own if self.rows[key].created <= before}
        self._earlier |= {key: self.rows.pop(key) for key in old}
        self.paid_in_vain += len(self.paid & old)
        self.paid -= old
        self._transcripts.clear()

    def forget_repeatable(self, arms: Container[str], *, everything: bool) -> bool:
        """Set aside the unscored audits of `arms` that may be made again; say if there are any.

        Repeating an audit that the change may have broken, until it passes, would hide the worst
        ones. So it takes a failure that the provider caused or that hit all alike.
        """
        lost = [key for key in self.rows if self._kind(key) and key.arm in arms]
        alike = self._lost_alike() if lost else set()
        again = [key for key in lost if everything or key in alike or self._kind(key) != "audit"]
        self._earlier |= {key: self.rows.pop(key) for key in again}
        return bool(again)

    def add(self, key: AuditKey, result: AuditResult) -> AuditRow:
        """Store a result. A fatal one says nothing of the arm, so it does not enter `rows`."""
        checkpoint = self._checkpoints.pop(key, None)
        if (failure := result.failure) and not result.transcript:
            if checkpoint:
                result = checkpoint
            elif transcript := self.unjudged(key):  # an earlier attempt paid for it
                kind: FailureKind = "fatal" if failure.kind == "fatal" else "judge"
                result = result.model_copy(update={"transcript": transcript}).failed_as(kind)
        self.usage = total_by_role([self.usage, result.usage])
        self.paid.add(key)
        if result.failure and result.failure.kind == "fatal":
            if checkpoint or self.unjudged(key):  # its transcript still serves
                result = result.failed_as("judge")
            self._earlier[key] = self._put(key, result)
            return self._earlier[key]
        self.rows[key] = self._put(key, result)
        self._earlier.pop(key, None)
        if result.transcript and result.scores:
            self._transcripts[key.arm, key.seed].append(digest(result.transcript))
        return self.rows[key]

    def void(self, arms: Container[str], since: float, cause: str) -> None:
        """Store the audits that `arms` made since then as failed, for a later run to repeat."""
        for key in self.paid & self.rows.keys():
            if key.arm in arms and (row := self.rows[key]).created >= since:
                self._put(key, row.result.unscored(Failure(kind="fatal", message=cause)))

    def add_attempt(self, key: AuditKey, result: AuditResult) -> None:
        """Store what an attempt spent before a rate limit ended it."""
        if result.usage:
            self.usage = total_by_role([self.usage, result.usage])
            self._earlier[key] = self._put(key, result.failed_as("outage"))

    def checkpoint(self, key: AuditKey, result: AuditResult) -> None:
        self._checkpoints[key] = result
        self._put(key, result)

    def discard_checkpoint(self, key: AuditKey) -> None:
        self._checkpoints.pop(key, None)

    def last_attempt(self, key: AuditKey) -> AuditRow | None:
        return self._earlier.get(key)

    def unjudged(self, key: AuditKey) -> Transcript | None:
        """The conversation of an earlier attempt, if it is whole and only wants its scores."""
        row = self._earlier.get(key)
        if row and row.result.failure and row.result.failure.kind == "judge":
            [whole] = self._store.audits(transcripts=True, id=row.id)
            return whole.result.transcript
        return None

    def attempts(self) -> dict[AuditKey, AuditRow]:
        """All the job's audits that were paid for, whichever run made them."""
        return self._earlier | {k: row for k, row in self.rows.items() if k not in self.borrowed}

    def replicates_are_copies(self) -> bool:
        repeated = [each for each in self._transcripts.values() if len(each) > 1]
        return bool(repeated) and all(len(set(each)) == 1 for each in repeated)

    def _current(self, arm: ArmSpec, rows: Iterable[AuditRow]) -> list[tuple[AuditKey, AuditRow]]:
        return [
            (AuditKey(self._eval, row.seed, arm.name, row.replicate), row)
            for row in rows
            if arm.seeds.get(row.seed) == row.seed_digest
        ]

    def _lost_alike(self) -> set[AuditKey]:
        """Audits lost with the other arm of their pair, a whole round, or all the others."""
        groups: dict[tuple[int, object], list[AuditKey]] = defaultdict(list)  # by their least size
        for key in self.rows:
            groups[1, key.arm].append(key)
            groups[_ROUND, (key.arm, key.replicate)].append(key)
            groups[2, (self.arms[key.arm].comparison_id, key.seed, key.replicate)].append(key)
        return {
            key
            for (least, _), group in groups.items()
            if len(group) >= least and all(map(self._kind, group))
            for key in group
        }

    def _kind(self, key: AuditKey) -> str | None:
        failure = self.rows[key].result.failure
        return failure.kind if failure else None

    def _put(self, key: AuditKey, result: AuditResult) -> AuditRow:
        if earlier := self._earlier.get(key):
            usage = total_by_role([earlier.result.usage, result.usage])
            result = result.model_copy(update={"usage": usage})
        arm = self.arms[key.arm]
        row = AuditRow(
            seed=key.seed,
            scores=result.scores,
            eval=key.eval,
            arm=arm.arm,
            replicate=key.replicate,
            comparison_id=arm.comparison_id,
            cache_key=arm.cache_key,
            scoring_config=self._scoring_config,
            scaffold=arm.scaffold,
            seed_digest=arm.seeds[key.seed],
            created=time.time(),
            seconds=result.seconds,
            result=result,
        )
        light = result.model_copy(update={"transcript": None, "output": ""})
        return row._replace(id=self._store.put(row), result=light)
