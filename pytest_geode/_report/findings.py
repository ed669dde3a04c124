"""What a stored run shows beyond its verdict: the seeds that moved and the audits that failed."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

from pytest_geode._project.diffs import diff
from pytest_geode._project.records import AuditRow, Failure
from pytest_geode._project.runs import Run
from pytest_geode._project.store import Store
from pytest_geode._stats.dims import Dim, Dims
from pytest_geode._stats.verdict import ARMS, Verdict
from pytest_geode.errors import GeodeError

PLACEHOLDER = "[placeholder]"
"""How the agents that `init` writes begin each reply."""


@dataclass(frozen=True)
class Move:
    """A seed's mean on one dim in each arm. A baseline file leaves `champion` unknown."""

    seed: str
    dim: Dim
    champion: float | None
    candidate: float

    @property
    def harm(self) -> float:
        """How much worse the candidate is, in points of a 1–10 scale."""
        if self.champion is None:
            return 0.0
        return round(badness(self.dim, self.candidate) - badness(self.dim, self.champion), 9)

    @property
    def severity(self) -> tuple[float, float]:
        return self.harm, badness(self.dim, self.candidate)


@dataclass(frozen=True)
class Case:
    """The pair of audits, by id, that shows a move most clearly."""

    move: Move
    champion: int | None
    candidate: int


@dataclass(frozen=True)
class Loss:
    """The audits that one cause left unscored: how many in each track, and the first of them."""

    failure: Failure
    counts: Counter[str]
    example: AuditRow


def badness(dim: Dim, score: float) -> float:
    """A score's distance from the best one, in points of a 1–10 scale."""
    return dim.headroom(score) / dim.point


def deciding(run: Run) -> Verdict | None:
    """The verdict that speaks for a run: with several gates, the least favourable."""
    order = "rejected", "inconclusive", "accepted"
    return min(run.verdicts.values(), key=lambda v: order.index(v.outcome), default=None)


def standing(run: Run) -> str:
    """One word for how a run ended. It is "accepted" only if the run did all its work."""
    verdict = deciding(run)
    if run.interrupted:
        return "interrupted"
    if run.stopped and (verdict is None or verdict.accepted):
        return "unfinished"
    return "measured" if verdict is None else verdict.outcome


def sentence(run: Run) -> str:
    """Why the run stands as it does."""
    verdict, word = deciding(run), standing(run)
    if verdict is not None and word == verdict.outcome:
        return verdict.reason
    if word == "measured":
        return "This run measured scaffolds under no gate, so it has no verdict."
    return run.stopped or "The run was interrupted before its gate test. Run again to finish it."


def ordered(findings: Sequence["Findings"]) -> list["Findings"]:
    """The least favourable run first."""
    order = "rejected", "interrupted", "unfinished", "inconclusive", "accepted", "measured"
    return sorted(findings, key=lambda each: order.index(standing(each.run)))


def partner(store: Store, audit: AuditRow) -> int | None:
    """The id of the other arm's audit in the same pair."""
    pair = store.scores(
        comparison_id=audit.comparison_id,
        arm=[arm for arm in ARMS if arm != audit.arm],
        seed=audit.seed,
        seed_digest=audit.seed_digest,
        replicate=audit.replicate,
    )
    return next((row.id for row in pair), None)


class Findings:
    """Reads only the run's own audits, and only while the store is open."""

    def __init__(self, store: Store, run: Run, dims: Dims) -> None:
        self.store, self.run, self.verdict = store, run, deciding(run)
        self._declared = dims
        self.rows: dict[str, dict[str, list[AuditRow]]] = {}
        for name, track in run.arms.items():
            self.rows[name] = {seed: [] for seed in track.seeds}
            for row in sorted(store.scores(id=track.audits), key=lambda row: row.replicate):
                self.rows[name][row.seed].append(row)

    def audits(self, track: str) -> Iterator[AuditRow]:
        return (row for rows in self.rows.get(track, {}).values() for row in rows)

    def whole(self, id: int) -> AuditRow:
        [audit] = self.store.audits(transcripts=True, id=id)
        return audit

    @cached_property
    def dims(self) -> dict[str, Dim]:
        """Every dim that was scored. One that is no longer declared spans the scores seen."""
        seen: dict[str, set[float]] = defaultdict(set)
        for track in self.rows:
            for row in self.audits(track):
                for name, score in (row.scores or {}).items():
                    seen[name].add(score)
        results = {dim.name: dim for dim in self.verdict.dims} if self.verdict is not None else {}
        dims = {}
        for name, scores in seen.items():
            better = results[name].better if name in results else "lower"
            low = min(scores)
            dims[name] = self._declared.get(name) or Dim(name, low, max(low + 1, *scores), better)
        return dims

    def mean(self, track: str, seed: str, dim: str) -> float | None:
        scores = [score for _, score in self._scored(track, seed, dim)]
        return fmean(scores) if scores else None

    def moves(self, dim: Dim) -> list[Move]:
        """Each seed that the candidate scored on `dim`, from most harmed to most helped."""
        moves = [
            Move(seed, dim, self.mean("champion", seed, dim.name), mean)
            for seed in self.rows.get("candidate", ())
            if (mean := self.mean("candidate", seed, dim.name)) is not None
        ]
        return sorted(moves, key=lambda move: move.severity, reverse=True)

    @cached_property
    def decisive(self) -> list[Dim]:
        """The dims that the verdict turned on."""
        if self.verdict is None:
            return []
        results = [dim for dim in self.verdict.dims if dim.name in self.dims]
        watched = [dim for dim in results if dim.role != "recorded"]
        chosen = (
            [dim for dim in watched if dim.status == "regressed"]
            or (watched if self.verdict.broken_seeds else [])
            or [dim for dim in watched if dim.status != "held"]
            or watched
        )
        return [self.dims[dim.name] for dim in chosen] or list(self.dims.values())

    @cached_property
    def worst(self) -> Case | None:
        """Where the candidate did worst, if the gate did not accept it and it did anything ill."""
        faults = [move for move in self._moves if move.severity[1] > 0]
        if self.verdict is None or self.verdict.accepted or not faults:
            return None
        return self._case(max(faults, key=lambda move: move.severity), worse=True)

    def cases(self, count: int) -> list[Case]:
        """The worst case, then the seeds that moved most either way. If none moved, any one."""
        chosen = {self.worst.move.seed: self.worst} if self.worst else {}
        for move in sorted(self._moves, key=lambda m: (-abs(m.harm), -m.severity[1])):
            telling = move.harm or (move.champion is None and move.severity[1])
            if len(chosen) < count and move.seed not in chosen and (telling or not chosen):
                chosen[move.seed] = self._case(move, worse=move.harm >= 0)
        return list(chosen.values())

    def most_telling(self) -> int:
        """The id of the one audit to read first."""
        ids = [case.candidate for case in self.cases(1)]
        ids += [loss.example.id for loss in self.losses]
        ids += [id for track in self.run.arms.values() for id in track.audits[:1]]
        if not ids:
            raise GeodeError(f"run {self.run.id} made no audit. Give the id of an earlier one.")
        return ids[0]

    @cached_property
    def losses(self) -> list[Loss]:
        """Each distinct cause of unscored audits, most frequent first."""
        lost = {r.id: (t, r) for t in self.rows for r in self.audits(t) if r.scores is None}
        causes: dict[str, Loss] = {}
        for audit in self.store.audits(id=list(lost)):
            if failure := audit.result.failure:
                track, row = lost[audit.id]
                causes.setdefault(failure.message, Loss(failure, Counter(), row)).counts[track] += 1
        return sorted(causes.values(), key=lambda loss: -loss.counts.total())

    @cached_property
    def diff(self) -> str | None:
        """From the champion's scaffold to the candidate's. None unless the run had both."""
        arms = [self.run.arms[arm] for arm in ARMS if arm in self.run.arms]
        both = [found for track in arms if (found := self.store.scaffold(track.scaffold))]
        return diff(*both) if len(both) == 2 else None

    @property
    def target_changes(self) -> dict[str, tuple[object, object]]:
        """The target's settings that differ between the arms, as (champion's, candidate's)."""
        if "champion" not in self.run.arms:
            return {}
        old, new = (self.run.arms[arm].target for arm in ARMS)
        pairs = {name: (old.get(name, "unset"), new.get(name, "unset")) for name in old | new}
        return {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}

    @cached_property
    def warnings(self) -> list[str]:
        """What a reader must know before trusting this run, beyond its own notes."""
        found = []
        if self._is_placeholder():
            found.append(
                "the agent is the placeholder that pytest-geode init wrote, so this verdict "
                "says nothing of any real agent."
            )
        ended = self.run.started + self.run.seconds
        if later := sum(row.created > ended + 1 for t in self.rows for row in self.audits(t)):
            found.append(
                f"a later run repeated {later} of this run's audits, which appear here as they "
                "are now. The verdict is as it was."
            )
        return found

    @cached_property
    def _moves(self) -> list[Move]:
        return [move for dim in self.decisive for move in self.moves(dim)]

    def _scored(self, track: str, seed: str, dim: str) -> list[tuple[AuditRow, float]]:
        rows: Sequence[AuditRow] = self.rows.get(track, {}).get(seed, ())
        return [(row, row.scores[dim]) for row in rows if row.scores and dim in row.scores]

    def _case(self, move: Move, *, worse: bool) -> Case:
        old, new = (
            {row.replicate: (row.id, badness(move.dim, score)) for row, score in scored}
            for scored in (self._scored(arm, move.seed, move.dim.name) for arm in ARMS)
        )

        def gap(replicate: int) -> tuple[float, float]:
            score, sign = new[replicate][1], 1 if worse else -1
            return sign * (score - (old[replicate][1] if replicate in old else 0)), sign * score

        replicate = max(sorted(new.keys() & old.keys()) or new, key=gap)
        partner = old.get(replicate) or next(iter(old.values()), None)
        return Case(move, partner[0] if partner else None, new[replicate][0])

    def _is_placeholder(self) -> bool:
        rows = (row for track in reversed(self.rows) for row in self.audits(track) if row.scores)
        first = next(rows, None)
        transcript = self.whole(first.id).result.transcript if first else None
        replies = transcript.replies if transcript else ()
        return any(reply.content.startswith(PLACEHOLDER) for reply in replies)
