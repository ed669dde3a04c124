"""The audits of one run, from the controller's side: what starts next, and when it all stops."""

import time
from functools import cache
from pathlib import Path

from pytest_geode._audit.preflight import bounds
from pytest_geode._plugin.audit import unscored
from pytest_geode._plugin.budget import Budget
from pytest_geode._plugin.desk import Desk
from pytest_geode._plugin.plan import Plan
from pytest_geode._plugin.results import Results, total
from pytest_geode._plugin.selection import Selection
from pytest_geode._plugin.subjects import Subjects
from pytest_geode._project.records import AuditResult, Failure, Role, Usage, digest
from pytest_geode._project.runs import Run, Ticket
from pytest_geode._project.scaffold import parse_scaffold
from pytest_geode._project.store import Store
from pytest_geode._stats.comparison import Comparison
from pytest_geode._stats.dims import Scores
from pytest_geode._stats.gate import Gate
from pytest_geode._stats.verdict import ARMS, Verdict

MAX_HISTORY = 5000
INTERRUPTED = "The run was interrupted. Run again to continue."


class Auditing:
    """Knows nothing of pytest's loop or of xdist: both just call `start_next` and `finish`."""

    def __init__(
        self, selection: Selection, subjects: Subjects, store: Store, workers: int
    ) -> None:
        self.selection, self.subjects, self.workers = selection, subjects, workers
        self.stopped: str | None = None
        self.interrupted = False
        self._store, self._started = store, time.time()
        self._refusal: str | None = None
        self.bounds = cache(self._bounds)
        job, settings = selection.job, selection.project.settings
        self.results = Results(store, subjects.lanes, digest(subjects.scoring_config))
        self.desk = Desk(store, self.results, subjects.lanes)
        self.budget = Budget(
            settings.max_cost if job.max_cost is None else job.max_cost,
            job.max_minutes or settings.max_minutes,
            lambda ticket: self.bounds(ticket.track, ticket.seed),
            job.dearest,
        )
        self._history = self._load_history()
        tickets = [ticket for ticket, _ in selection.roster.tickets()]
        pairs = sum(ticket.replicate == 1 and ticket.track in ARMS for ticket in tickets)
        self.plan = Plan(self._compare, [t for t in tickets if t.track not in ARMS], pairs)
        self.results.load(set(tickets))

    def resume(self, *, retry_unscored: bool) -> None:
        """Replay the stored audits. A verdict that they reach stands, with its unscored ones."""
        self.plan.restart(self.results.scores())
        verdicts = [each.verdict for each in self.plan.comparisons.values()]
        settled = all(v is not None and v.outcome != "inconclusive" for v in verdicts)
        arms = {n for n in self.subjects.lanes if retry_unscored or not (settled and n in ARMS)}
        if self.results.forget_repeatable(arms, everything=retry_unscored):
            self.plan.restart(self.results.scores())
        for ticket, entry in self.results.attempts().items():
            self.budget.charge(ticket, entry.usage)

    def start_next(self) -> Ticket | None:
        ticket = None if self.stopped else self.plan.peek(self.workers)
        if ticket is None:
            return None
        self._refusal = self.budget.refusal(ticket)
        if self._refusal:
            return None
        self.budget.hold(ticket)
        self.plan.start(ticket)
        return ticket

    def finish(self, ticket: Ticket, result: AuditResult) -> None:
        if edit := self.subjects.edited_code():
            self.results.discard_checkpoint(ticket)
            result = unscored(result, Failure(kind="fatal", message=edit))
        revised = self.results.add(ticket, result)
        self.desk.end(ticket)
        self.budget.charge(ticket, result.usage)
        self.plan.running.discard(ticket)
        if result.failure and result.failure.kind == "fatal":
            self.stop(f"The run stopped: {result.failure.message}")
            return
        if revised:
            self.plan.restart(self.results.scores())
        else:
            self.plan.tell(ticket, self.results.entries[ticket].scores)
        if ticket.track not in ARMS and not self.results.entries[ticket].scores:
            self._stop_if_round_is_lost(ticket)

    def stop(self, reason: str) -> None:
        self.stopped = self.stopped or reason

    def interrupt(self) -> None:
        self.interrupted = True
        self.stop(INTERRUPTED)

    def verdicts(self) -> dict[str, Verdict]:
        """Each gate's verdict by its test id: inconclusive, if it has not reached one."""
        if self.subjects.identical:
            return {test.nodeid: _unchanged(gate) for test, gate in self.selection.gates.items()}
        return {
            name: each.standing(self._why_unfinished) if each.verdict is None else each.verdict
            for name, each in self.plan.comparisons.items()
        }

    def record(self) -> Run:
        results, used = self.results, self.plan.used()
        ids: dict[str, list[int]] = {name: [] for name in self.subjects.lanes}
        for ticket in sorted(used):
            ids[ticket.track].append(results.entries[ticket].id)
        spent = total(entry.usage for entry in results.attempts().values())
        return Run(
            started=self._started,
            seconds=time.time() - self._started,
            workers=self.workers,
            scoring_config=self.subjects.scoring_config,
            arms={
                name: lane.track.model_copy(update={"audits": tuple(ids[name])})
                for name, lane in self.subjects.lanes.items()
            },
            verdicts=self.verdicts(),
            paid=len(results.paid),
            spare=len(results.paid - used) if self.plan.finished else 0,
            reused=len(used - results.paid),
            usage=results.usage,
            cost=sum(spent.values(), Usage()).cost,
            charged=self.budget.spent,
            setup=self.subjects.setup,
            stopped=None if self.plan.finished else self._why_unfinished,
            interrupted=self.interrupted,
            notes=self._notes(),
        )

    @property
    def _why_unfinished(self) -> str:
        return self.stopped or self._refusal or "The run ended early. Run again to continue."

    def _notes(self) -> tuple[str, ...]:
        notes = list(self.subjects.notes())
        if self.results.replicates_are_copies():
            notes.append(
                "every replicate of a seed has the same transcript, so replicates add no evidence. "
                "Check for a cache, a fixed seed or a temperature of 0."
            )
        return tuple(notes)

    def _compare(self) -> dict[str, Comparison]:
        contest, baseline = self.selection.job.contest, self.subjects.baseline
        if contest is None or self.subjects.identical:
            return {}
        seeds = self.subjects.lanes["candidate"].track.seeds
        pool = self.selection.roster.arms["candidate"].seeds
        checked = {dim for seed in pool if seed.script for dim in seed.script.dims}
        return {
            test.nodeid: Comparison(
                gate,
                list(seeds),
                dims=self.selection.project.dims,
                history=self._history,
                k=contest.k,
                baseline=[row for row in baseline.audits if row[0] in seeds] if baseline else (),
                scored=checked if self.selection.project.settings.models.target else (),
            )
            for test, gate in self.selection.gates.items()
        }

    def _load_history(self) -> list[tuple[str, Scores]]:
        contest, lane = self.selection.job.contest, self.subjects.lanes.get("champion")
        if not (contest and contest.history and lane):
            return []
        track = lane.track
        rows = self._store.history(track.cache_key, track.comparison_id, MAX_HISTORY)
        current = (row for row in rows if track.seeds.get(row.seed) == row.seed_digest)
        return [(row.seed, row.scores) for row in current if row.scores]

    def _bounds(self, track: str, seed_id: str) -> dict[Role, Usage]:
        """The most that the engine can spend on such an audit, by role."""
        lane = self.subjects.lanes[track]
        if not lane.settings.models.target:
            return {}
        [seed] = (seed for seed in self.selection.roster.arms[track].seeds if seed.id == seed_id)
        scaffold = parse_scaffold(lane.snapshot, Path(lane.snapshot.name))
        return bounds(lane.settings, seed, scaffold, self.selection.project.dims)

    def _stop_if_round_is_lost(self, ticket: Ticket) -> None:
        """A measurement has no gate to notice an outage before it has eaten the budget."""
        if any(m.expendable and m.name == ticket.track for m in self.selection.job.measurements):
            return
        seeds = self.subjects.lanes[ticket.track].track.seeds
        entries = [self.results.entries.get(ticket._replace(seed=seed)) for seed in seeds]
        if len(entries) > 2 and all(entry and entry.failure for entry in entries):
            failure = self.results.entries[ticket].failure
            cause = f": {failure.message}" if failure else ""
            self.stop(f"No audit of {ticket.track} was scored in a whole round{cause}")


def _unchanged(gate: Gate) -> Verdict:
    harmless = gate.kind == "no-regression"
    return Verdict(
        outcome="accepted" if harmless else "rejected",
        reason=(
            "The candidate is identical to the champion in scaffold, target and code, so nothing "
            f"can have {'regressed' if harmless else 'improved'} and no audit was run. --geode-aa "
            "runs them anyway."
        ),
        kind=gate.kind,
        target=gate.target,
    )
