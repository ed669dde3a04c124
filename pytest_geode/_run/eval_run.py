"""One eval's audits in a job: its arms, its gates, and which audits they need."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from pytest_geode._format import clip
from pytest_geode._project.baseline import Baseline, load_baseline
from pytest_geode._project.records import AuditResult, AuditRow, Failure, Role, Usage, digest
from pytest_geode._project.runs import BASELINE, ArmSpec, Change
from pytest_geode._project.seeds import resolve_target
from pytest_geode._project.tables import SUFFIXES
from pytest_geode._run.arm import Arm
from pytest_geode._run.audit_queue import AuditQueue
from pytest_geode._run.former_evals import FormerEval, FormerEvals
from pytest_geode._run.job import AuditSource, Case, Contest, Eval, Job, Measurement
from pytest_geode._run.messages import AuditRequest
from pytest_geode._run.reach import Reach
from pytest_geode._run.results import Results
from pytest_geode._run.versions import Version
from pytest_geode._run.workspace import Workspace
from pytest_geode._stats.comparison import CHAMPION, Comparison
from pytest_geode._stats.dims import PASSED, Scores
from pytest_geode._stats.former_check import former
from pytest_geode._stats.gate import Gate
from pytest_geode._stats.race import Race
from pytest_geode._stats.recheck import RECHECK
from pytest_geode._stats.schedule import OutageDetector
from pytest_geode._stats.verdict import AuditKey, Verdict
from pytest_geode.errors import GeodeError, StopError, StopReason, count, did_you_mean, some

MAX_HISTORY = 5000
_MISSED_AFTER = 20  # audits that did not meet the change, after which no more are paid for
_DOUBTED_AFTER = 10  # scored audits of a candidate that left it open whose a change is
_UNCHECKED = "The candidate passes against reused audits of the champion, not yet rechecked."


class EvalRun:
    """`evals` gives the eval as collected on a pool of seeds; None is the configured pool."""

    def __init__(
        self,
        workspace: Workspace,
        evals: Callable[[str | None], Eval],
        job: Job,
        source: AuditSource | None = None,
    ) -> None:
        self.workspace, self._evals, self._job, self._source = workspace, evals, job, source
        pools = [each.seeds for each in (job.contest, *job.measurements) if each]
        self.eval = evals(pools[0] if pools else None)
        self.arms: dict[str, Arm] = {}
        self.results = Results(workspace.store, self.eval.id, digest(workspace.scoring_config))
        self.former_arms: set[str] = set()
        self.gates: dict[str, Gate] = {}
        self.baseline: Baseline | None = None
        self.change, self.identical = Change(), False
        self.stop: StopError | None = None
        self.notes: list[str] = []
        self.started = time.time()
        self._measures_noise = False
        """Identical arms that shared their calls would show none."""
        self._added: list[AuditKey] = []
        self._ignored: list[str] = []
        self._former: FormerEval | None = None
        """What an acceptance is checked against."""
        self._reaches: dict[str, Reach] = {}
        self._outages: dict[str, OutageDetector] = defaultdict(OutageDetector)
        self._scored = Counter[str]()
        self._asked: dict[AuditKey, AuditKey] = {}
        self._asked_used: set[AuditKey] = set()
        if job.contest:
            self._add_contest(job.contest)
        for each in job.measurements:
            self._add_measurement(each)
        self._resume()

    @property
    def finished(self) -> bool:
        return self.queue.finished and (self._source is None or self._source.finished)

    @property
    def champion(self) -> str:
        if self.baseline:
            days = (time.time() - self.baseline.created.timestamp()) // 86_400
            return (
                f"the baseline of {self.baseline.created:%Y-%m-%d}, {count(int(days), 'day')} old"
            )
        return self.arms[CHAMPION].spec.source

    @property
    def candidates(self) -> list[str]:
        return list(self._reaches)

    @property
    def tests(self) -> set[str]:
        return {case.test for case in self.eval.cases.values()}

    @property
    def main_arms(self) -> dict[str, Arm]:
        """All but those that only check an acceptance."""
        return {n: arm for n, arm in self.arms.items() if n not in (RECHECK, *self.former_arms)}

    def check_ready(self) -> None:
        """Look for missing roles, keys and programs. A verdict from the store needs none."""
        for arm in self.main_arms.values():
            arm.check_ready()
        if cause := self._misjudged(self.candidates, before_audits=True):
            raise GeodeError(cause)

    def upcoming(self, concurrency: int) -> Iterator[AuditKey]:
        """The audits to start now. Call `queue.start` for each before taking the next."""
        if not self.stop:
            if self.queue.outdated and not self.queue.running:
                self._start_afresh()
            yield from self.queue.upcoming(concurrency)
            yield from self._from_source()

    def is_needed(self, key: AuditKey) -> bool:
        asked = key in self._asked and not self.finished
        return not self.stop and (asked or self.queue.is_needed(key))

    def request(self, key: AuditKey) -> AuditRequest:
        arm, results = self.arms[key.arm], self.results
        partner = key._replace(arm=CHAMPION)
        origin = (self.arms[CHAMPION] if key.arm in self.former_arms else arm).spec.comparison_id
        if key.arm in (*self._reaches, *self.former_arms) and partner in results.borrowed:
            origin = results.rows[partner].comparison_id
        pair = digest(origin, key.seed, key.replicate)
        # A repeated audit must not be given the replies that failed it.
        last = results.last_attempt(key)
        anew = last and last.result.failure and last.result.failure.kind in ("audit", "judge")
        scope = digest(pair, key.arm) if self._measures_noise else pair
        return AuditRequest(
            setup=arm.setup.key,
            arm=arm.spec.arm,
            case=arm.cases[key.seed],
            replicate=key.replicate + self._job.replicate_offset,
            pair=pair,
            scope=digest(scope, last.created) if last and anew else scope,
            share_target=not self._gates_seconds,
            transcript=results.unjudged(key),
        )

    def bounds(self, key: AuditKey) -> dict[Role, Usage]:
        """The most that the engine can spend on such an audit, by role."""
        return self.arms[key.arm].bounds(key.seed)

    def cost(self, key: AuditKey, result: AuditResult) -> float:
        """What an audit counts against the cap. Where a role's cost is unknown, its bound does."""
        known = (
            self.bounds(key).get(role, used) if used.cost is None else used
            for role, used in result.usage.items()
        )
        return sum((usage.cost or 0.0) + usage.uncounted_cost for usage in known)

    def final(self, key: AuditKey, result: AuditResult, stop: StopError | None) -> AuditResult:
        """Drop the scores if the change is untested. A failure during an interrupt is an outage."""
        workspace = self.workspace
        workspace.check_edits()
        if workspace.untested:
            self.results.discard_checkpoint(key)
            return result.unscored(Failure(kind="fatal", message=workspace.untested))
        interrupted = stop and stop.reason is StopReason.INTERRUPTED
        if result.failure and result.failure.kind == "audit" and interrupted:
            return result.failed_as("outage")
        return result

    def void_edited(self) -> None:
        """Withdraw the scores that the working tree may have got from an edit in mid-run."""
        workspace = self.workspace
        in_place = [name for name, arm in self.arms.items() if arm.version.code.overlay is None]
        self.results.void(in_place, workspace.edited_since, workspace.untested or "")

    def finish(self, key: AuditKey, result: AuditResult) -> AuditRow:
        row = self.results.add(key, result)
        if key not in self.results.rows:
            self.queue.cancel(key)
        else:
            self._tell(key)
            self._watch_for_outage(key, row)
            alone = len(self.workspace.suite.evals) == 1  # else another may be the one to read it
            is_due = alone and len(self.results.paid) == _MISSED_AFTER
            cause = self._missed() if is_due else None
            self._scored[key.arm] += bool(row.scores)
            if row.scores and key.arm in self._reaches and self._scored[key.arm] == _DOUBTED_AFTER:
                cause = cause or self._misjudged([key.arm])
            if cause:
                self.stop = StopError(StopReason.FATAL, f"The run stopped: {cause}")
        return row

    def verdicts(self, unfinished: str = "") -> dict[str, Verdict]:
        """Each gate's verdict by its test id: inconclusive, if it has not reached one."""
        if self.identical:
            return {name: _unchanged(gate, self._ignored) for name, gate in self.gates.items()}
        rankings = self.rankings(unfinished)
        return {
            name: each.standing(unfinished)
            if each.verdict is None
            else (rankings.get(name) or [self._tested(name, each.verdict, unfinished)])[0]
            for name, each in self.queue.gates.items()
        }

    def rankings(self, unfinished: str) -> dict[str, tuple[Verdict, ...]]:
        """Each race's verdicts, best first. A candidate whose acceptance fails loses its place."""
        found = {}
        for name, race in self.queue.gates.items():
            if isinstance(race, Race):
                tested = (
                    self._tested(name, v, unfinished) for v in race.selection.verdicts.values()
                )
                found[name] = tuple(sorted(tested, key=lambda verdict: not verdict.accepted))
        return found

    def reached(self) -> tuple[str, ...] | None:
        """The seeds on which the arms sent different requests. None if that is unknown."""
        rows = self.results.rows
        pairs = [
            (key.seed, row.result.requests, rows[other].result.requests)
            for key, row in rows.items()
            if key.arm in self._reaches and (other := key._replace(arm=CHAMPION)) in rows
        ]
        known = [(seed, old != new) for seed, old, new in pairs if old and new]
        return tuple(sorted({seed for seed, differs in known if differs})) if known else None

    def used(self) -> set[AuditKey]:
        return self.queue.used() | self._asked_used

    def _add_contest(self, contest: Contest) -> None:
        workspace, versions = self.workspace, self.workspace.versions
        cases = _only(self._evals(contest.seeds).cases, contest.only)
        self.gates = {
            n: self._aimed(contest.gate.applied(g), cases) for n, g in self.eval.gates.items()
        }
        candidates = self._read_candidates(contest)
        source = contest.champion or workspace.project.settings.champion
        if source.startswith(BASELINE):
            self._load_baseline(source.removeprefix(BASELINE), candidates, cases)
            entrants = candidates
        else:
            entrants = {CHAMPION: self._read(source), **candidates}
        workspace.lock(digest(self.eval.id, contest.salt, [_static(v) for v in entrants.values()]))
        keys = [self._cache_key(version) for version in entrants.values()]
        comparison_id = digest(keys, self.baseline, contest.salt)
        workspace.store.begin(comparison_id, contest.salt)
        for name, version in entrants.items():
            self._add_arm(name, name, version, cases, comparison_id)
        champion = entrants.get(CHAMPION)
        for name, version in candidates.items():
            self._reaches[name] = Reach(
                workspace, {case.test for case in cases.values()}, champion or version, version
            )
            self._reaches[name].check_requests([case.seed for case in cases.values()])
        if champion:
            for name in candidates:
                self.arms[name].phrases = versions.new_phrases(champion.code, self.tests)
                self.arms[name].prompts = self._reaches[name].judging.phrases()
            self.change = versions.change(champion, next(iter(candidates.values())))
            self._ignored = list(
                map(
                    workspace.tree.shown,
                    filter(workspace.tree.is_ignored, champion.code.overlay or ()),
                )
            )
            same_agent = all(self._is_same_agent(champion, each) for each in candidates.values())
            alike = same_agent and not champion.code.shared
            self._measures_noise = alike and contest.audit_identical
            self.identical = alike and not contest.audit_identical
            if self.identical and not champion.code.commit:
                workspace.refuse_change_of_code_alone(self.eval.id)
            only_data = all(name.lower().endswith(SUFFIXES) for name in self.change.files)
            capped = any(gate.max_audits for gate in self.gates.values())
            if (champion.code.shared or self.change.files) and only_data and not capped:
                self._run_added_seeds(champion, cases)
            if champion.code.commit and not same_agent:
                self._add_former_evals(workspace.former_evals(champion), cases)
        self._note_rejections(comparison_id)

    def _add_former_evals(self, evals: FormerEvals, cases: dict[str, Case]) -> None:
        """Prepare to check an acceptance, if the evals have changed along with the agent."""
        self._former = past = evals.of(self.eval.id, cases, self.workspace.dims)
        if not (past and past.cases and past.edited_files):
            return
        for label in (CHAMPION, *self.candidates):
            version, spec = self.arms[label].version, self.arms[label].spec
            version = replace(version, code=evals.checkout(version.code))
            apart = digest(spec.comparison_id, self._cache_key(version))
            self._add_arm(former(label), label, version, past.cases, apart)
            self.former_arms.add(former(label))

    def _run_added_seeds(self, champion: Version, cases: dict[str, Case]) -> None:
        """A change that only adds seeds runs each once, though the gate may not draw it."""
        evals = self.workspace.former_evals(champion)
        if champion.code.commit and (added := evals.added_seeds(self.eval.id, cases)):
            self._added = [AuditKey(self.eval.id, id, self.candidates[0], 1) for id in added]
            self.notes.append(f"each added seed runs at least once: {some(added)}.")

    def _read_candidates(self, contest: Contest) -> dict[str, Version]:
        found = [self._read(source) for source in contest.scaffolds or [None]]
        if contest.models:
            with_model = self.workspace.versions.with_model
            found = [with_model(version, model) for version in found for model in contest.models]
        if len(found) == 1:
            return {"candidate": found[0]}
        by_model = len(contest.scaffolds) < 2
        named = {str(each.model if by_model else each.label): each for each in found}
        if len(named) < len(found) or CHAMPION in named:
            raise GeodeError(
                f"name each candidate once, and none {CHAMPION!r}: {some(list(named))}."
            )
        return named

    def _read(self, source: str | None) -> Version:
        return self.workspace.versions.read(source, in_place=not self.eval.takes_audit)

    def _is_same_agent(self, old: Version, new: Version) -> bool:
        from_git = old.code.commit or new.code.commit
        differing = from_git and self.workspace.versions.differing(old.code, new.code)
        same = (old.scaffold, old.target) == (new.scaffold, new.target)
        return same and not differing

    def _aimed(self, gate: Gate, cases: dict[str, Case]) -> Gate:
        if gate.kind != "improvement":
            return gate
        seeds, dims = [case.seed for case in cases.values()], self.workspace.dims
        passes = self.eval.marked or all(seed.single_turn for seed in seeds)
        target = gate.target or resolve_target(seeds, dims, PASSED.name if passes else None)
        return replace(gate, target=dims.require(target).name)

    def _load_baseline(
        self, path: str, candidates: dict[str, Version], cases: dict[str, Case]
    ) -> None:
        self.baseline = load_baseline(self.workspace.project.root / path).for_eval(self.eval.id)
        digests = {id: case.seed.digest for id, case in cases.items()}
        try:
            for version in candidates.values():
                self.baseline.check(digests, version.target, self.workspace.scoring_config)
        except GeodeError as error:
            raise GeodeError(f"{path}: {error}") from None

    def _add_measurement(self, wanted: Measurement) -> Arm:
        if wanted.name in self.arms:
            raise GeodeError(f"the name {wanted.name!r} is taken. Rename that measurement.")
        version, cases = self._read(wanted.scaffold), self._evals(wanted.seeds).cases
        self.workspace.lock(digest(self.eval.id, _static(version), wanted.name, wanted.salt))
        comparison_id = digest(self._cache_key(version), wanted.name, wanted.salt)
        only = None if wanted.only is None else [id for id in wanted.only if id in cases]
        return self._add_arm(wanted.name, wanted.arm, version, _only(cases, only), comparison_id)

    def _add_arm(
        self, name: str, label: str, version: Version, cases: dict[str, Case], comparison_id: str
    ) -> Arm:
        spec = ArmSpec(
            name=name,
            arm=label,
            source=version.label,
            scaffold=version.scaffold,
            comparison_id=comparison_id,
            cache_key=self._cache_key(version),
            target=version.target,
            seeds=self.workspace.digests(cases),
        )
        tests = {case.test for case in cases.values()}
        parts = (each for each in self.eval.parts or [self.eval] if each.marked)
        marked = any(case.test in tests for each in parts for case in each.cases.values())
        self.arms[name] = Arm(self.workspace, spec, version, cases, marked)
        self.results.add_arm(spec)
        if version.snapshot:
            self.workspace.store.add_scaffold(version.snapshot)
        return self.arms[name]

    def _cache_key(self, version: Version) -> str:
        """The hash of all but the seed that can alter an audit's score."""
        workspace = self.workspace
        inputs = workspace.inputs(version.code)
        return digest(self.eval.id, inputs.key, version.scaffold, version.target, workspace.scoring)

    def _resume(self) -> None:
        """Replay the stored audits. A verdict that they reach stands, with its unscored ones."""
        contest, retry = self._job.contest, self.workspace.suite.retry_unscored
        hours = self.workspace.project.settings.reuse_hours
        if contest and self._may_borrow(contest) and hours:
            champion = self.arms[CHAMPION]
            self.results.borrow(champion.spec, hours)
            apart = digest(champion.spec.comparison_id, RECHECK)
            self._add_arm(RECHECK, CHAMPION, champion.version, champion.cases, apart)
        self._restart()
        verdicts = [each.verdict for each in self.queue.gates.values()]
        settled = all(v is not None and v.outcome != "inconclusive" for v in verdicts)
        settled &= all(check.holds for check in self.queue.checks.values())
        gated = {CHAMPION, *self.candidates, RECHECK, *self.former_arms}
        arms = {name for name in self.arms if retry or not (settled and name in gated)}
        # Repeating a lost recheck can hide no fault of the candidate's, whatever lost it.
        doubted = [RECHECK] if self.queue.doubts else []
        lost_rechecks = self.results.forget_repeatable(doubted, everything=True)
        if self.results.forget_repeatable(arms, everything=retry) or lost_rechecks:
            self._restart()

    def _start_afresh(self) -> None:
        self.results.expire(self.arms[CHAMPION].spec)
        self.notes.append(
            "a fresh sample of the champion did not bear out its earlier audits, which could have "
            "hidden a regression. They are no longer reused, and both arms were audited afresh."
        )
        self._restart()

    def _may_borrow(self, contest: Contest) -> bool:
        """An improvement is accepted only on fresh audits, since drift could pass for a gain."""
        guarding = all(gate.kind == "no-regression" for gate in self.gates.values())
        return guarding and contest.history and CHAMPION in self.arms and not self._gates_seconds

    @cached_property
    def _gates_seconds(self) -> bool:
        """Time is compared only between audits that were made side by side, each by itself."""
        seconds = self.workspace.dims["seconds"]
        return any(gate.role(seconds) != "recorded" for gate in self.gates.values())

    def _restart(self) -> None:
        contest = self._job.contest
        gates = {} if self.identical or not contest else self.gates
        measurements = [
            AuditKey(self.eval.id, seed, each.name, replicate)
            for replicate in range(1, max((m.k for m in self._job.measurements), default=0) + 1)
            for each in self._job.measurements
            for seed in self.arms[each.name].cases
            if replicate <= each.fewer.get(seed, each.k)
        ]
        compared = {name: self._compare(gate, contest) for name, gate in gates.items() if contest}
        checks = {
            (name, each.candidate): self._former.check(each, gates[name], self._order(contest))
            for name, main in compared.items()
            for each in (main.comparisons.values() if isinstance(main, Race) else [main])
            if self._former and contest
        }
        borrowed = self.results.borrowed
        self.queue = AuditQueue(compared, [*self._added, *measurements], borrowed, checks)
        for key in self.results.rows:
            self.queue.tell(key, self._scores(key))

    def _compare(self, gate: Gate, contest: Contest) -> Comparison | Race:
        first = self.arms[self.candidates[0]]
        options = {
            "dims": self.workspace.dims,
            "eval": self.eval.id,
            "order": self._order(contest),
            "history": self._history(contest) if gate.kind == "improvement" else (),
            "k": contest.k,
            "baseline": [r for r in self.baseline.audits if r[0] in first.cases]
            if self.baseline
            else (),
            "must_pass": [id for id, case in first.cases.items() if case.seed.must_pass],
            "scored": first.known_dims,
            "declared": self.eval.declared,
        }
        if len(self.candidates) == 1:
            return Comparison(gate, list(first.cases), **options)  # type: ignore[arg-type]
        options["provisional"] = bool(self._former)
        return Race(gate, list(first.cases), self.candidates, **options)  # type: ignore[arg-type]

    def _order(self, contest: Contest) -> str:
        """In the same order, a later candidate meets the champion's stored audits."""
        champion = self.arms[CHAMPION].spec.cache_key if self._may_borrow(contest) else None
        return digest(champion or self.arms[self.candidates[0]].spec.comparison_id, contest.salt)

    def _history(self, contest: Contest) -> list[tuple[str, Scores]]:
        if not (contest.history and CHAMPION in self.arms):
            return []
        spec = self.arms[CHAMPION].spec
        rows = self.workspace.store.history(spec.cache_key, spec.comparison_id, MAX_HISTORY)
        current = (row for row in rows if spec.seeds.get(row.seed) == row.seed_digest)
        return [(row.seed, row.scores) for row in current if row.scores]

    def _from_source(self) -> Iterator[AuditKey]:
        """The audits that the source wants. A stored one is told at once, and it is asked again."""
        while (source := self._source) and not source.finished:
            for asked in source.wanted():
                key = self._admit(source, asked)
                if key in self.results.rows and key not in self._asked_used:
                    self._tell(key)
                    break
                if key not in self.queue.running and key not in self.results.rows:
                    yield key
            else:
                return

    def _admit(self, source: AuditSource, asked: AuditKey) -> AuditKey:
        if asked.arm not in self.arms:
            wanted = source.arm(asked.arm).model_copy(update={"name": asked.arm})
            self._add_measurement(wanted).check_ready()
            retry = self.workspace.suite.retry_unscored
            self.results.forget_repeatable([asked.arm], everything=retry)
        key = asked._replace(eval=self.eval.id)
        self._asked[key] = asked
        return key

    def _scores(self, key: AuditKey) -> Scores | None:
        """What a gate is told: the audit's scores, and its cost, tokens and seconds.

        Seconds differ from run to run, so they enter a verdict only if a gate rests on them.
        """
        result = self.results.rows[key].result
        measures = {
            n: x for n, x in result.measures.items() if n != "seconds" or self._gates_seconds
        }
        return result.scores and measures | result.scores

    def _tell(self, key: AuditKey) -> None:
        scores = self._scores(key)
        self.queue.tell(key, scores)
        if self._source and key in self._asked:
            self._asked_used.add(key)
            self._source.tell(self._asked[key], scores)

    def _watch_for_outage(self, key: AuditKey, row: AuditRow) -> None:
        """A measurement has no gate to notice an outage before it has eaten the budget."""
        expendable = any(m.expendable and m.name == key.arm for m in self._job.measurements)
        if expendable or key.arm in (CHAMPION, *self.former_arms, *self.candidates):
            return
        watched = "" if key in self._asked else key.arm  # one bad proposal is no outage
        if self._outages[watched].add(bool(row.scores)) and row.result.failure:
            cause = f"The audits of {key.arm} are no longer scored: {row.result.failure.message}"
            self.stop = StopError(StopReason.OUTAGE, cause)

    def _missed(self) -> str | None:
        if not any(row.scores for row in self.results.rows.values()):
            return None
        return next(filter(None, (each.missed() for each in self._reaches.values())), None)

    def _misjudged(self, candidates: Sequence[str], *, before_audits: bool = False) -> str | None:
        seeks_gain = any(gate.kind == "improvement" for gate in self.gates.values())
        reaches = (self._reaches[name] for name in candidates)
        causes = (each.misjudged(seeks_gain, before_audits=before_audits) for each in reaches)
        return next(filter(None, causes), None)

    def _tested(self, gate: str, verdict: Verdict, unfinished: str) -> Verdict:
        if verdict.accepted and (cause := self.workspace.untested):
            return replace(verdict, outcome="inconclusive", reason=f"The run stopped: {cause}")
        if verdict.accepted and self.queue.doubts:
            rows = (row for key, row in self.results.rows.items() if key.arm == RECHECK)
            lost = next((row.result.failure.message for row in rows if row.result.failure), "")
            cause = unfinished or (
                f"The fresh audits went unscored: {clip(lost, 200).rstrip('.')}. Run again to "
                "repeat them, or set `reuse_hours = 0` under [tool.geode]."
            )
            return replace(verdict, outcome="inconclusive", reason=f"{_UNCHECKED} {cause}")
        if reach := self._reaches.get(verdict.candidate):
            verdict = reach.applied(verdict, self.reached())
        check = self.queue.checks.get((gate, verdict.candidate))
        return check.applied(verdict, unfinished) if check else verdict

    def _note_rejections(self, comparison_id: str) -> None:
        earlier = self.workspace.store.rejections(self.eval.id, self.change.branch)
        earlier.pop(comparison_id, None)
        if earlier and not self._job.measurements and not self.workspace.for_command:
            where = f" on {self.change.branch}" * bool(self.change.branch)
            self.notes.append(
                f"this follows {count(len(earlier), 'rejected comparison')}{where} (the last is "
                f"run {max(earlier.values())}). Each new try has its own chance of passing by luck."
            )


def _static(version: Version) -> object:
    return version.code.key, version.scaffold, version.target


def _only(cases: dict[str, Case], ids: Sequence[str] | None) -> dict[str, Case]:
    for name in ids or ():
        if name not in cases:
            raise GeodeError(f"unknown seed {name!r}.{did_you_mean(name, cases)}")
    return cases if ids is None else {name: cases[name] for name in sorted(set(ids))}


def _unchanged(gate: Gate, ignored: list[str]) -> Verdict:
    but = f" but for {some(sorted(ignored))}, under `ignore`" if ignored else ""
    harmless = gate.kind == "no-regression"
    return Verdict(
        outcome="accepted" if harmless else "rejected",
        reason=(
            f"Nothing was compared: the candidate is identical to the champion{but}, so nothing "
            f"can have {'regressed' if harmless else 'improved'}. --geode-aa runs audits anyway."
        ),
        kind=gate.kind,
        target=gate.target,
    )
