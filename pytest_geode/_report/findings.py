"""What a stored run shows beyond its verdict: what changed, and which cases and tags moved."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from statistics import fmean
from typing import Literal, NamedTuple, get_args

from pytest_geode._project.diffs import diff
from pytest_geode._project.records import AuditRow, Failure
from pytest_geode._project.runs import Run
from pytest_geode._project.seeds import Seed
from pytest_geode._project.store import Store
from pytest_geode._report.changes import by_file, hunks_of
from pytest_geode._stats.dims import Dim, Dims
from pytest_geode._stats.verdict import Verdict, found_harm
from pytest_geode.errors import GeodeError

PLACEHOLDER = "[placeholder]"
"""How the agents that `init` writes begin each reply."""
PLACEHOLDER_WARNING = (
    "the agent is the placeholder that pytest-geode init wrote, so this verdict says nothing of "
    "any real agent."
)

State = Literal["worse", "unscored", "failing", "better", "passing"]
STATES: tuple[State, ...] = get_args(State)
_RECENT_RUNS = 50
_FALSE_BLAME = 0.05  # the chance of naming any tag, when the harm has nothing to do with tags
STANDINGS = "rejected", "interrupted", "unfinished", "inconclusive", "accepted", "measured"


class AuditPair(NamedTuple):
    """Both arms' audits of one replicate. It is `failing` if either missed a guard's best score."""

    replicate: int
    champion: AuditRow | None
    candidate: AuditRow | None
    failing: bool

    @property
    def audits(self) -> list[AuditRow]:
        return [row for row in (self.champion, self.candidate) if row]


class CaseResult(NamedTuple):
    """How one seed fared in `arm`: both means on `dim`, and its pairs with the clearest first.

    `harm` is how much worse the arm is than the champion, as a share of the dim's range.
    `direction` is 1 if it is worse by the margin or effect, -1 if it is that much better, or 0.
    """

    id: str
    arm: str
    dim: Dim | None = None
    champion: float | None = None
    candidate: float | None = None
    harm: float = 0.0
    direction: int = 0
    failing: bool = False
    pairs: Sequence[AuditPair] = ()

    @property
    def state(self) -> State:
        if self.direction > 0:
            return "worse"
        if self.unscored:
            return "unscored"
        return "better" if self.direction else "failing" if self.failing else "passing"

    @property
    def badness(self) -> float:
        return badness(self.dim, self.candidate or 0) if self.dim else 0.0

    @property
    def unscored(self) -> bool:
        return any(row.scores is None for pair in self.pairs for row in pair.audits)

    @property
    def compared(self) -> bool:
        return self.champion is not None and self.candidate is not None


class TagResult(NamedTuple):
    """A tag's cases that both arms scored, and how many of them moved each way."""

    name: str
    cases: Sequence[CaseResult]
    worse: int
    better: int

    @classmethod
    def of(cls, name: str, cases: Sequence[CaseResult]) -> "TagResult":
        moves = Counter(case.direction for case in cases)
        return cls(name, cases, moves[1], moves[-1])

    @property
    def got_worse(self) -> bool:
        """Whether all its cases got worse, or more did than got better, beyond chance."""
        beyond_chance = self.worse - self.better >= 2 * math.sqrt(self.worse + self.better or 1)
        return beyond_chance or 1 < len(self.cases) == self.worse

    @property
    def harm(self) -> float:
        """Its net share of worse cases, shrunk for a tag with few."""
        return (self.worse - self.better) / (len(self.cases) + 2)


class Loss(NamedTuple):
    """The audits that one cause left unscored: how many in each arm, and the first of them."""

    failure: Failure
    counts: Counter[str]
    example: AuditRow


def deciding(run: Run) -> Verdict | None:
    """The least favourable of a run's verdicts. Among equals, one that found harm."""

    def favour(verdict: Verdict) -> tuple[int, bool]:
        return STANDINGS.index(verdict.outcome), not found_harm(verdict)

    return min(run.verdicts.values(), key=favour, default=None)


def standing(run: Run) -> str:
    """One word for how a run ended. It is "accepted" only if the run did all its work."""
    verdict = deciding(run)
    if run.interrupted:
        return "interrupted"
    if run.stopped and (verdict is None or verdict.accepted):
        return "unfinished"
    return "measured" if verdict is None else verdict.outcome


def ordered(findings: Sequence["Findings"]) -> list["Findings"]:
    """The least favourable run first."""
    return sorted(findings, key=lambda each: STANDINGS.index(standing(each.run)))


def first_to_read(store: Store, dims: Dims) -> int:
    """The id of the latest pytest run's most telling audit."""
    runs = [run for latest in store.runs(1) for run in store.session(latest)]
    for findings in ordered([Findings(store, run, dims) for run in runs]):
        for case in findings.cases[:1]:
            return (findings.worst or case).pairs[0].audits[-1].id
    # A run that was interrupted or killed may have stored audits that no result rests on.
    own = [arm.comparison_id for run in runs for arm in run.arms.values()]
    ids = [row.id for row in (store.scores(comparison_id=own) if runs else store.scores())]
    if not ids:
        raise GeodeError("the latest run made no audit. Give the id of an earlier one.")
    return ids[-1]


def partner(store: Store, audit: AuditRow) -> int | None:
    """The id of the other audit of its pair, in the latest run that rests on it."""
    for limit in (_RECENT_RUNS, -1):
        for run in store.runs(limit):
            own = [name for name, arm in run.arms.items() if audit.id in arm.audits]
            if own and (verdict := deciding(run)) is not None:
                other = run.arms.get(verdict.candidate if "champion" in own else "champion")
                ids = other.audits if other else ()
                rows = store.scores(id=ids, seed=audit.seed, replicate=audit.replicate)
                return next((row.id for row in rows), None)
    return None


def badness(dim: Dim, score: float) -> float:
    """From 0 for the best score to 1 for the worst."""
    return dim.headroom(score) / dim.span


def is_placeholder(audit: AuditRow) -> bool:
    transcript = audit.result.transcript
    return any(
        r.content.startswith(PLACEHOLDER) for r in (transcript.replies if transcript else ())
    )


class Findings:
    """Reads only the run's own audits, and only while the store is open.

    `arm` names the arm to show: the verdict's candidate or, with no verdict, the first one.
    `candidates` names the arms that were compared with a champion's audits.
    """

    def __init__(self, store: Store, run: Run, dims: Dims) -> None:
        self.store, self.run, self.verdict = store, run, deciding(run)
        self.standing, self._declared = standing(run), dims
        self.arm = next(iter(run.arms), "") if self.verdict is None else self.verdict.candidate
        self.paired = self.verdict is not None and "champion" in run.arms
        ranked = [each.candidate for ranking in run.rankings.values() for each in ranking]
        self.candidates = list(dict.fromkeys([self.arm, *ranked])) if self.paired else []
        self._rows: dict[str, dict[str, dict[int, AuditRow]]] = defaultdict(dict)
        for name, arm in run.arms.items():
            for row in store.scores(id=arm.audits):
                self._rows[name].setdefault(row.seed, {})[row.replicate] = row

    def audits(self) -> Iterator[tuple[str, AuditRow]]:
        """Each audit's scores, with the name of its arm."""
        for arm in self.run.arms:
            yield from ((arm, row) for rows in self._rows[arm].values() for row in rows.values())

    def whole(self, *rows: AuditRow) -> list[AuditRow]:
        """These audits with their results and transcripts."""
        return [audit for row in rows for audit in self.store.audits(transcripts=True, id=row.id)]

    @cached_property
    def seeds(self) -> dict[str, Seed]:
        """The seeds that ran, by id. Runs of release 0.1.0 stored none."""
        digests = {row.seed: row.seed_digest for _, row in self.audits()}
        stored = self.store.seeds(list(digests.values()))
        return {id: stored[digest] for id, digest in digests.items() if digest in stored}

    @cached_property
    def dims(self) -> dict[str, Dim]:
        """Every dim that was scored. One with no known range spans the scores seen."""
        seen: dict[str, set[float]] = defaultdict(set)
        for _, row in self.audits():
            for name, score in (row.scores or {}).items():
                seen[name].add(score)
        better = {dim.name: dim.better for each in self.run.verdicts.values() for dim in each.dims}
        dims = {}
        for name, scores in seen.items():
            low, high = min(scores), max(scores)
            spanning = Dim(name, low, high if high > low else low + 1, better.get(name, "lower"))
            dim = self._declared.get(name, spanning)
            dims[name] = dim if dim.bounded else spanning
        return dims

    @cached_property
    def watched(self) -> list[Dim]:
        """The dims that can decide a verdict, with the one that matters most first."""
        verdicts = [] if self.verdict is None else [self.verdict, *self.run.verdicts.values()]
        results = [d for v in verdicts for d in v.dims if d.role != "recorded"]
        leading = [verdict.seeds_dim for verdict in verdicts[:1]]

        def favour(name: str) -> tuple[bool, bool, bool, float]:
            result, dim = next(d for d in results if d.name == name), self.dims[name]
            gain = badness(dim, result.champion) - badness(dim, result.candidate)
            return result.status != "regressed", name not in leading, result.status == "held", gain

        names = sorted({d.name: d for d in results if d.name in self.dims}, key=favour)
        dims = list(self.dims.values())
        return [self.dims[name] for name in names] or [d for d in dims if d.guarded] or dims

    @cached_property
    def cases(self) -> list[CaseResult]:
        return self.cases_of(self.arm)

    def cases_of(self, arm: str) -> list[CaseResult]:
        """The seeds that ran, in the order of STATES and with the most harmed first."""
        old = self._rows["champion"] if arm in self.candidates else {}
        new = self._rows[arm]
        cases = [self._case(id, arm, old.get(id, {}), new.get(id, {})) for id in new | old]
        vetoes = set(() if self.verdict is None else self.verdict.broken_seeds)
        place = {tag.name: -index for index, tag in enumerate(self._by_tag(cases))}

        def order(case: CaseResult) -> tuple[float, ...]:
            typical = max((place[t] for t in self.tags_of(case) if t in place), default=-math.inf)
            size = (case.direction or 1) * case.harm, case.badness, typical
            return -STATES.index(case.state), case.id in vetoes, *size

        return sorted(cases, key=order, reverse=True)

    def tags_of(self, case: CaseResult) -> tuple[str, ...]:
        return self.seeds[case.id].tags if case.id in self.seeds else ()

    @property
    def worst(self) -> CaseResult | None:
        """The case that best shows why the gate did not accept, if any case shows it."""
        if self.verdict is None or self.verdict.accepted:
            return None
        telling = (case for case in self.cases if case.state in ("worse", "failing"))
        return next((case for case in telling if case.harm >= 0), None)

    @property
    def shows_harm(self) -> bool:
        """Whether a gate found harm, or more cases got worse than chance would give."""
        everything = TagResult.of("", [case for case in self.cases if case.compared])
        found = any(map(found_harm, self.run.verdicts.values()))
        return found or everything.got_worse or bool(self.harmed_tags)

    @cached_property
    def tags(self) -> list[TagResult]:
        """Those that stand out first, and then the most harmed."""
        named = {tag.name for tag in self.harmed_tags}
        return sorted(self._by_tag(self.cases), key=lambda tag: tag.name not in named)

    @cached_property
    def harmed_tags(self) -> list[TagResult]:
        """The tags that lost more cases than the others did, leaving out those already named."""
        tags, harmed = self._by_tag(self.cases), []
        left = {case.id: case for case in self.cases if case.compared}
        for tag in (tag for tag in tags if tag.got_worse):
            own = TagResult.of(tag.name, [case for case in tag.cases if case.id in left])
            if own.got_worse and _stands_out(own, TagResult.of("", list(left.values())), tags):
                harmed.append(tag)
                for case in own.cases:
                    del left[case.id]
        return harmed

    def mean_of(self, tag: TagResult, arm: str) -> float:
        """On the leading dim."""
        means = (_mean(self._rows[arm][case.id], self.watched[0]) for case in tag.cases)
        return fmean([each for each in means if each is not None] or [math.nan])

    @cached_property
    def losses(self) -> list[Loss]:
        """Each distinct cause of unscored audits, most frequent first."""
        lost = {row.id: arm for arm, row in self.audits() if row.scores is None}
        causes: dict[str, Loss] = {}
        for audit in self.store.audits(id=list(lost)):
            if failure := audit.result.failure:
                loss = causes.setdefault(failure.message, Loss(failure, Counter(), audit))
                loss.counts[lost[audit.id]] += 1
        return sorted(causes.values(), key=lambda loss: -loss.counts.total())

    @cached_property
    def changes(self) -> dict[str, str]:
        return self.changes_of(self.arm)

    def changes_of(self, arm: str) -> dict[str, str]:
        """A diff for each way in which a candidate differs: scaffold, target or other files."""
        if arm not in self.candidates:
            return {}
        old, new = self.run.arms["champion"], self.run.arms[arm]
        scaffolds = [found for each in (old, new) if (found := self.store.scaffold(each.scaffold))]
        files = self.run.change.files
        listed = set(map(hunks_of, files.values()))
        prompts = by_file(diff(*scaffolds)) if len(scaffolds) == 2 else {}
        settings = {
            f"the target's {name}": f"-{before}\n+{after}"
            for name in old.target | new.target
            if (before := old.target.get(name, "unset")) != (after := new.target.get(name, "unset"))
        }
        unlisted = {name: text for name, text in prompts.items() if hunks_of(text) not in listed}
        return unlisted | settings | files

    @cached_property
    def warnings(self) -> list[str]:
        """What a reader must know before trusting this run, beyond its own notes."""
        found, rows = [], [row for _, row in self.audits()]
        last = next((row for row in reversed(rows) if row.scores), None)
        if last and is_placeholder(*self.whole(last)):
            found.append(PLACEHOLDER_WARNING)
        if later := sum(row.created > self.run.started + self.run.seconds + 1 for row in rows):
            found.append(
                f"a later run repeated {later} of this run's audits, which appear here as they "
                "are now. The verdict is as it was."
            )
        return found

    @cached_property
    def _least_moves(self) -> dict[str, float]:
        """The dims that decided, each with its margin or effect as a share of its range."""
        results = [
            (v, d) for v in self.run.verdicts.values() for d in v.dims if d.name in self.dims
        ]
        names = {dim.name for _, dim in results if dim.status == "regressed"}
        return {
            dim.name: (dim.margin or verdict.effect or 0) / self.dims[dim.name].span
            for verdict, dim in results
            if dim.name in (names or [self.watched[0].name])
        }

    @cached_property
    def _best(self) -> dict[str, float]:
        """The score that passes on each watched dim. One with no upper end, as cost, has none."""
        declared = (self._declared.get(dim.name, dim) for dim in self.watched)
        return {dim.name: dim.best for dim in declared if dim.bounded}

    def _by_tag(self, cases: Sequence[CaseResult]) -> list[TagResult]:
        """The most harmed first."""
        tagged = defaultdict(list)
        for case in cases:
            for tag in set(self.tags_of(case)) if case.compared else ():
                tagged[tag].append(case)
        tags = (TagResult.of(name, tagged[name]) for name in sorted(tagged))
        return sorted(tags, key=lambda tag: tag.harm, reverse=True)

    def _case(
        self, id: str, arm: str, old: dict[int, AuditRow], new: dict[int, AuditRow]
    ) -> CaseResult:
        """A case is shown on a deciding dim if it moved or fails there, or else on its worst."""
        vetoed = self.verdict is not None and id in self.verdict.broken_seeds

        def on(dim: Dim) -> CaseResult:
            before, after = _mean(old, dim), _mean(new, dim)
            harm = 0.0 if before is None else badness(dim, after or 0) - badness(dim, before)
            least = 0 if vetoed else self._least_moves.get(dim.name, math.inf)
            direction = 0 if abs(harm) < max(least - 1e-9, 1e-9) else 1 if harm > 0 else -1
            return CaseResult(id, arm, dim, before, after, round(harm, 9), direction)

        def weight(case: CaseResult) -> tuple[float, ...]:
            decided = bool(case.dim and case.dim.name in self._least_moves)
            moved = case.harm * (case.direction > 0), abs(case.direction)
            return *moved, case.badness > 0, decided, case.badness

        scored = (on(dim) for dim in self.watched if _mean(new, dim) is not None)
        case = max(scored, key=weight, default=CaseResult(id, arm))
        pairs = [
            AuditPair(n, a, b, case.direction > 0 or self._fails(a) or self._fails(b))
            for n, a, b in ((n, old.get(n), new.get(n)) for n in sorted(old | new))
        ]
        pairs.sort(key=lambda pair: _clarity(pair, case), reverse=True)
        return case._replace(pairs=pairs, failing=any(map(self._fails, new.values())))

    def _fails(self, row: AuditRow | None) -> bool:
        if row is None or row.scores is None:
            return row is not None
        return any(row.scores.get(name, best) != best for name, best in self._best.items())


def _stands_out(tag: TagResult, whole: TagResult, tags: Sequence[TagResult]) -> bool:
    """Fisher's exact test of a tag against the other cases, allowing for the number of tags.

    A tag with too few cases ever to look as bad as this one is not counted (Tarone's rule).
    """
    chance = _chance_of(tag.worse, len(tag.cases), whole)
    sizes = Counter(min(len(each.cases), len(whole.cases)) for each in tags)
    rivals = sum(
        amount
        for size, amount in sizes.items()
        if _chance_of(min(size, whole.worse), size, whole) <= chance
    )
    return chance * max(rivals, 1) <= _FALSE_BLAME


def _chance_of(worse: int, size: int, whole: TagResult) -> float:
    """The chance that `size` cases, drawn at random from `whole`, hold at least so many worse.

    In logarithms, since the whole numbers of `seed_breaks.fisher` are slow on thousands of cases.
    """

    def log_ways(total: int, drawn: int) -> float:
        return math.lgamma(total + 1) - math.lgamma(drawn + 1) - math.lgamma(total - drawn + 1)

    others, every_way = len(whole.cases) - whole.worse, log_ways(len(whole.cases), size)
    return sum(
        math.exp(log_ways(whole.worse, n) + log_ways(others, size - n) - every_way)
        for n in range(worse, min(size, whole.worse) + 1)
    )


def _mean(rows: dict[int, AuditRow], dim: Dim) -> float | None:
    scores = [r.scores[dim.name] for r in rows.values() if r.scores and dim.name in r.scores]
    return fmean(scores) if scores else None


def _clarity(pair: AuditPair, case: CaseResult) -> tuple[bool, float, float]:
    """How well a pair shows its case: by a lost score, unless it got worse, or the widest gap."""
    if case.direction <= 0 and any(row.scores is None for row in pair.audits):
        return True, math.inf, 0.0
    old, new = (
        badness(case.dim, row.scores[case.dim.name])
        if case.dim and row and row.scores and case.dim.name in row.scores
        else None
        for row in (pair.champion, pair.candidate)
    )
    sign = case.direction or 1
    gap = 0.0 if old is None or new is None else sign * (new - old)
    return new is not None, gap, sign * (new or 0.0)
