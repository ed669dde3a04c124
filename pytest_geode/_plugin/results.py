"""A run's results, stored and new, and which of the unscored ones may be repeated."""

import time
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping
from typing import NamedTuple

from pytest_geode._audit.repeated_replies import RepeatedReplies
from pytest_geode._plugin.audit import unscored
from pytest_geode._plugin.briefing import Lane
from pytest_geode._project.config import ModelSettings
from pytest_geode._project.records import (
    AuditResult,
    AuditRow,
    Failure,
    Role,
    Transcript,
    Usage,
    digest,
)
from pytest_geode._project.runs import Ticket
from pytest_geode._project.store import Store
from pytest_geode._stats.dims import Scores
from pytest_geode._stats.verdict import ARMS


class Entry(NamedTuple):
    """A stored audit, without its bulk. `usage` covers every attempt at it."""

    id: int
    scores: Scores | None
    failure: Failure | None
    usage: dict[Role, Usage]
    seconds: float


class Results:
    """Writes each result to the store as it arrives. `paid` has those that this run made."""

    def __init__(self, store: Store, lanes: Mapping[str, Lane], scoring_config: str) -> None:
        self._store, self._lanes, self._ruler = store, lanes, scoring_config
        self.entries: dict[Ticket, Entry] = {}
        self.paid: set[Ticket] = set()
        self.usage: dict[Role, Usage] = {}
        self._earlier: dict[Ticket, Entry] = {}
        self._checkpoints: dict[Ticket, AuditResult] = {}
        self._echoes: dict[str, RepeatedReplies[Ticket]] = defaultdict(RepeatedReplies)
        self._talks: dict[tuple[str, str], list[str]] = defaultdict(list)

    def load(self, tickets: Container[Ticket]) -> None:
        """Take up what the store has of these tickets."""
        for name, lane in self._lanes.items():
            track = lane.track
            echoed: dict[Ticket, Failure] = {}
            for audit in self._store.audits(
                transcripts=True, comparison_id=track.comparison_id, arm=track.arm
            ):
                ticket, failure = Ticket(name, audit.seed, audit.replicate), audit.result.failure
                if ticket in tickets and track.seeds[audit.seed] == audit.seed_digest:
                    unfinished = failure and failure.kind != "audit" and not audit.counted
                    place = self._earlier if unfinished else self.entries
                    place[ticket] = _entry(audit.id, audit.result)
                    echoed |= self._listen(ticket, audit.result)
            self._void(echoed)

    def scores(self) -> dict[Ticket, Scores | None]:
        return {ticket: entry.scores for ticket, entry in self.entries.items()}

    def forget_repeatable(self, arms: Container[str], *, everything: bool) -> bool:
        """Set aside the unscored audits of `arms` that may be made again; say if there are any.

        Repeating an audit that the scaffold may have broken, until it passes, would hide the
        worst ones. So it takes a failure that the provider caused or that hit all alike.
        """
        lost = [t for t, entry in self.entries.items() if entry.failure and t.track in arms]
        alike = self._lost_alike()
        again = [t for t in lost if everything or t in alike or self._kind(t) != "audit"]
        self._earlier |= {ticket: self.entries.pop(ticket) for ticket in again}
        return bool(again)

    def add(self, ticket: Ticket, result: AuditResult) -> bool:
        """Store a result. True if that takes scores from earlier ones."""
        checkpoint = self._checkpoints.pop(ticket, None)
        if checkpoint and result.failure and not result.transcript:
            result = checkpoint
        self.usage = total([self.usage, result.usage])
        self.paid.add(ticket)
        if result.failure and result.failure.kind == "fatal":
            # It says nothing of the scaffold, so no gate hears of it; its transcript still serves.
            if checkpoint or self.unjudged(ticket):
                result = unscored(result, result.failure.model_copy(update={"kind": "judge"}))
            self._earlier[ticket] = self._put(ticket, result)
            return False
        self.entries[ticket] = self._put(ticket, result)
        self._earlier.pop(ticket, None)
        echoed = self._listen(ticket, result)
        self._void(echoed)
        return bool(echoed.keys() - {ticket})

    def checkpoint(self, ticket: Ticket, result: AuditResult) -> None:
        self._checkpoints[ticket] = result
        self._put(ticket, result)

    def discard_checkpoint(self, ticket: Ticket) -> None:
        self._checkpoints.pop(ticket, None)

    def unjudged(self, ticket: Ticket) -> Transcript | None:
        """The conversation of an earlier attempt, if it is whole and only wants its scores."""
        entry = self._earlier.get(ticket)
        if entry and entry.failure and entry.failure.kind == "judge":
            return self._whole(entry).transcript
        return None

    def attempts(self) -> dict[Ticket, Entry]:
        """All the job's audits that were paid for, whichever run made them."""
        return self._earlier | self.entries

    def replicates_are_copies(self) -> bool:
        repeated = [talks for talks in self._talks.values() if len(talks) > 1]
        return bool(repeated) and all(len(set(talks)) == 1 for talks in repeated)

    def _lost_alike(self) -> set[Ticket]:
        """Audits lost with the other arm of their pair, a whole round, or all the others."""
        groups: dict[tuple[object, ...], list[Ticket]] = defaultdict(list)
        for ticket in self.entries:
            groups["track", ticket.track].append(ticket)
            groups["round", ticket.track, ticket.replicate].append(ticket)
            if ticket.track in ARMS:
                groups["pair", ticket.seed, ticket.replicate].append(ticket)
        least = {"track": 1, "pair": 2, "round": 5}
        return {
            ticket
            for key, group in groups.items()
            if len(group) >= least[str(key[0])] and all(map(self._kind, group))
            for ticket in group
        }

    def _kind(self, ticket: Ticket) -> str | None:
        failure = self.entries[ticket].failure
        return failure.kind if failure else None

    def _listen(self, ticket: Ticket, result: AuditResult) -> dict[Ticket, Failure]:
        if not (result.transcript and result.scores):
            return {}
        self._talks[ticket.track, ticket.seed].append(digest(result.transcript))
        target = self._lanes[ticket.track].settings.models.target
        if isinstance(target, ModelSettings) and target.api == "local":
            return {}  # nothing stands between us and that model, so its replies are its own
        return self._echoes[ticket.track].add(ticket, ticket.seed, result.transcript)

    def _void(self, failures: Mapping[Ticket, Failure]) -> None:
        for ticket, failure in failures.items():
            result = unscored(self._whole(self.entries[ticket]), failure)
            self.entries[ticket] = self._put(ticket, result)

    def _whole(self, entry: Entry) -> AuditResult:
        [audit] = self._store.audits(transcripts=True, id=entry.id)
        return audit.result

    def _put(self, ticket: Ticket, result: AuditResult) -> Entry:
        if earlier := self._earlier.get(ticket):
            result = result.model_copy(update={"usage": total([earlier.usage, result.usage])})
        track = self._lanes[ticket.track].track
        audit = AuditRow(
            comparison_id=track.comparison_id,
            cache_key=track.cache_key,
            scoring_config=self._ruler,
            scaffold=track.scaffold,
            seed=ticket.seed,
            seed_digest=track.seeds[ticket.seed],
            arm=track.arm,
            replicate=ticket.replicate,
            created=time.time(),
            scores=result.scores,
            result=result,
        )
        return _entry(self._store.put(audit), result)


def total(usages: Iterable[Mapping[Role, Usage]]) -> dict[Role, Usage]:
    sums: dict[Role, Usage] = {}
    for usage in usages:
        for role, used in usage.items():
            sums[role] = sums[role] + used if role in sums else used
    return sums


def _entry(id: int, result: AuditResult) -> Entry:
    return Entry(id, result.scores, result.failure, result.usage, result.seconds)
