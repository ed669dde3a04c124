"""Getting proposals: from whom, on what evidence, and into the ledger with their cost."""

import importlib
import inspect
import pkgutil
import random
import sys
import threading
import traceback
from collections import Counter, defaultdict
from collections.abc import Sequence
from concurrent.futures import Future, wait
from importlib.metadata import entry_points
from pathlib import Path
from statistics import fmean
from typing import Self

from pytest_geode._commands.campaign.evals import Evals
from pytest_geode._commands.campaign.ledger import KEPT, Trial
from pytest_geode._commands.campaign.ledger_events import Proposed, Spending, Unanswered
from pytest_geode._commands.campaign.moves import ProposalChecks, with_changes
from pytest_geode._commands.campaign.mutator import RECENT, Mutator
from pytest_geode._project.diffs import diff, rebase
from pytest_geode._project.records import AuditRow, Usage, encodable
from pytest_geode._project.scaffold import natural
from pytest_geode._project.snapshot import Snapshot
from pytest_geode._stats.dims import Dim
from pytest_geode.errors import GeodeError, StopError, StopReason, did_you_mean
from pytest_geode.protocols import Example, History, Proposal, Proposer, Tried

ENTRY_POINTS = "pytest_geode.proposers"
TRIES = 5
"""The proposals that one cycle asks a proposer for before it goes without."""
_FAILURES, _SUCCESSES, _FAILED_ATTEMPTS, _ANSWERS = 4, 2, 2, 30  # the most that are shown
_DROPPED_DIFF = 20_000  # characters
_MOMENT = 0.02  # seconds to wait for a quick proposer


class ReadyMade:
    """Whole scaffolds by name, or why one cannot be read. Each is offered once.

    With `again`, those that were passed over are offered anew to each later champion.
    """

    fingerprint = "ready-made"

    def __init__(self, scaffolds: dict[str, Snapshot | str], *, again: bool = False) -> None:
        self.scaffolds, self._again = scaffolds, again

    @classmethod
    def read(cls, folder: Path, gen0: Snapshot, *, again: bool = False) -> Self:
        """One per sub-folder, in name order. Where the scaffold is one file, a file serves too."""
        if not folder.is_dir():
            raise GeodeError(f"the proposals folder {folder} does not exist. Check --proposals.")
        paths = sorted(folder.iterdir(), key=lambda path: natural(path.name))
        proposals = {
            path.name if path.is_dir() else path.stem: _read(path, gen0)
            for path in paths
            if not path.name.startswith((".", "__"))
            and (path.is_dir() or _is_like(path.name, gen0))
        }
        if not proposals:
            raise GeodeError(
                f"{folder} holds no proposals. Give each one a sub-folder, as a copy of the whole "
                "scaffold with your change made."
            )
        return cls(proposals, again=again)

    def propose(self, champion: Snapshot, history: History) -> Proposal | None:
        times = Counter((each.name, each.original) for each in history.tried)
        done = {
            (each.name, each.original)
            for each in history.tried
            if not self._again or each.fate != "passed over" or each.before == champion
        }
        left = [key for name in self.scaffolds if (key := (name, self.digest(name))) not in done]
        if not left:
            return None
        name, _ = min(left, key=times.__getitem__)
        if isinstance(scaffold := self.scaffolds[name], str):
            return Proposal(name, problem=scaffold)
        return Proposal(name, scaffold=scaffold)

    def digest(self, name: str) -> str | None:
        scaffold = self.scaffolds.get(name)
        return scaffold.digest if isinstance(scaffold, Snapshot) else None


def _read(path: Path, gen0: Snapshot) -> Snapshot | str:
    try:
        snapshot = Snapshot.read(path)
    except GeodeError as error:
        return str(error)
    if not gen0.is_file:
        return snapshot
    names = [name for name in snapshot.files if _is_like(name, gen0)]
    if len(names) != 1:
        return f"the scaffold is the one file {gen0.name}, but {path} holds {len(names)} like it"
    return gen0.model_copy(update={"files": {gen0.name: snapshot.files[names[0]]}})


def _is_like(name: str, gen0: Snapshot) -> bool:
    file = Path(name.lower())
    return gen0.is_file and file.suffix == Path(gen0.name.lower()).suffix and file.stem != "readme"


def load_proposer(given: Proposer | str, root: Path) -> Proposer:
    """From the object or its class, an entry point's name, or `module:name` in the project."""
    found: object = given
    if isinstance(given, str):
        installed = {entry.name: entry.value for entry in entry_points(group=ENTRY_POINTS)}
        if ":" not in (name := installed.get(given, given)):
            raise GeodeError(
                f"no proposer {given!r} is installed.{did_you_mean(given, installed)} For one in "
                "your project, write module:name."
            )
        sys.path.append(str(root))
        try:
            found = pkgutil.resolve_name(name)
            found = found() if isinstance(found, type) else found
        except Exception as error:
            raise GeodeError(
                f"the proposer {name} does not load: {_located(error)}. Mend it."
            ) from error
    if not (hasattr(found, "propose") and isinstance(getattr(found, "fingerprint", None), str)):
        raise GeodeError(
            f"{given!r} is no proposer. It needs a method propose(champion, history) and a "
            "`fingerprint` string."
        )
    return found  # type: ignore[return-value]


def _located(error: Exception) -> str:
    """The error, with the last line that it passed through in the proposer's own file."""
    frames = traceback.extract_tb(error.__traceback__)
    plumbing = __file__, pkgutil.__file__, importlib.__file__, inspect.getfile(Future)
    own = next((f.filename for f in frames if not f.filename.startswith((*plumbing, "<"))), None)
    places = [f" at {own}:{frame.lineno}" for frame in frames if frame.filename == own]
    return repr(error) + "".join(places[-1:])


class Drafter:
    """Has the proposer work in a thread, on one proposal at a time, so that audits can go on."""

    def __init__(self, proposer: Proposer, evals: Evals) -> None:
        self._proposer, self._evals, self._folder = proposer, evals, evals.folder
        self._mutator = proposer if isinstance(proposer, Mutator) else None
        options, pools = evals.folder.campaign.options, evals.pools
        seeds = [] if options.allow_quotes else [*pools.working.seeds, *pools.held_out.seeds]
        self._checks, self._feedback = ProposalChecks(seeds, options.max_growth), Feedback(evals)
        self.asked: tuple[str, Future[Proposal | None]] | None = None
        """The champion for which a proposal is under way, and that proposal."""
        self.is_free = isinstance(proposer, ReadyMade)
        """Whether a dropped proposal costs nothing, so that there is no limit on tries."""

    def ask(self, champion: str) -> None:
        """Start on a proposal for `champion`."""
        self._evals.budget.hold(0)  # a proposer of the user's own says only afterwards what it cost
        given = self._folder.get(champion), self._feedback.history(champion)
        self.asked = champion, (answer := Future[Proposal | None]())

        def propose() -> None:
            try:
                answer.set_result(self._proposer.propose(*given))
            except BaseException as error:
                answer.set_exception(error)

        threading.Thread(target=propose, daemon=True).start()

    @property
    def must_record(self) -> bool:
        """Whether the proposal is ready, or holds money without which no audit could start."""
        budget, most = self._evals.budget, self._mutator.most if self._mutator else 0
        is_tight = budget.spent + most + self._evals.reserve > budget.cap
        return is_tight or not self.asked or bool(wait([self.asked[1]], _MOMENT).done)

    def record(self, label: str, *, allow_repeat: bool = False) -> bool:
        """Wait for the proposal and record it, fit or not. False if there is none.

        `label` starts its name, unless it is ready-made.
        """
        if not self.asked:
            return False
        (champion, answer), self.asked = self.asked, None
        proposal, spent = self._received(answer)
        if proposal is None:
            return False
        folder, campaign = self._folder, self._folder.campaign
        parent, candidate, dropped, quote = folder.get(champion), None, proposal.problem, None
        try:
            if proposal.scaffold and not dropped:
                candidate = rebase(folder.get(campaign.start.gen0), proposal.scaffold, parent)
            elif not dropped:
                candidate = with_changes(parent, proposal.files)
        except GeodeError as error:
            dropped = str(error)
        if candidate:
            dropped = self._checks.flaw(candidate, parent)
            if not dropped and (quote := self._checks.quote(candidate, parent)):
                dropped = f"it quotes a seed: {quote[:120]!r} (see --allow-quotes)"
            if not (dropped or allow_repeat):
                dropped = self._repeated(candidate.digest, champion)
        for snapshot in () if dropped else filter(None, (candidate, proposal.scaffold)):
            folder.put(snapshot)
        changes = diff(parent, candidate) if candidate else ""
        entry = Proposed(
            cycle=campaign.cycles + 1,
            name=encodable(proposal.name if self.is_free else f"{label}-{proposal.name[:80]}"),
            summary=encodable(" ".join(proposal.summary.split())[:500]),
            parent=champion,
            scaffold=candidate.digest if candidate else None,
            diff=changes[:_DROPPED_DIFF] if dropped else changes,
            dropped=dropped and encodable(dropped),
            quote=quote,
            proposer=self._proposer.fingerprint,
            original=proposal.scaffold.digest if proposal.scaffold else None,
            fixes=tuple(seed for seed in self._evals.pools.working.ids if seed in proposal.fixes),
            spent=spent,
        )
        folder.write(entry)
        return True

    def _received(self, answer: Future[Proposal | None]) -> tuple[Proposal | None, Spending]:
        try:
            if not isinstance(proposal := answer.result(), Proposal | None):
                raise TypeError(f"it returned {proposal!r:.60}, and not a pytest_geode.Proposal")
            cost = max(float(proposal.cost), 0.0) if proposal else 0.0
        except Exception as error:
            if self._mutator and self._mutator.spent.usage:
                self._folder.write(Unanswered(spent=self._mutator.spent))
            if isinstance(error, StopError):
                raise
            message = f"The proposer failed: {_located(error)}. Mend it, and run again to continue."
            raise StopError(StopReason.FATAL, message) from error
        self._evals.budget.settle(0, cost)
        own = Spending(charged=cost, usage={"mutator": Usage(cost=cost)} if cost else {})
        return proposal, self._mutator.spent if self._mutator else own

    def _repeated(self, digest: str, champion: str) -> str | None:
        """Names the same candidate among this campaign's, if it lies within the window.

        A search may have met two ready-made edits in the other order, on a path that it left.
        """
        campaign = self._folder.campaign
        window = campaign.options.dedup_window
        for earlier in (trial.proposal for trial in reversed(campaign.trials)):
            is_recent = window is None or earlier.cycle > campaign.cycles - window
            is_left = self.is_free and campaign.options.budget and earlier.parent != champion
            if is_recent and earlier.scaffold == digest and not (earlier.dropped or is_left):
                return f"it is a duplicate of {earlier.name}, from cycle {earlier.cycle}"
        return None


class Feedback:
    """What a proposer is told, from the audits that this campaign has made on the working seeds."""

    def __init__(self, evals: Evals) -> None:
        self._folder, self._store, self._dims = evals.folder, evals.runner.store, evals.dims
        gate, seeds = evals.runner.gate, evals.pools.working.seeds
        self._guards = [dim for dim in evals.dims.values() if gate.role(dim) != "recorded"]
        self._seeds = {seed.id: seed for seed in seeds}
        self._digests = {seed.id: seed.digest for seed in seeds}
        answers = sorted({str(seed.expected) for seed in seeds if seed.expected is not None})
        self._answers = answers if len(answers) <= min(_ANSWERS, len(seeds) / 3) else []

    def history(self, champion: str) -> History:
        campaign = self._folder.campaign
        assert campaign.aim
        target, recent = campaign.aim.target, campaign.trials[-RECENT:]
        named = {each for t in recent for each in (t.proposal.parent, t.proposal.scaffold) if each}
        rows = defaultdict[str | None, list[AuditRow]](list)
        for row in self._store.scores(scaffold=list({champion, *named})):
            is_own = (
                row.created >= campaign.began and self._digests.get(row.seed) == row.seed_digest
            )
            rows[row.scaffold] += [row] * bool(is_own and row.scores)
        failed = [t for t in recent if t.fate not in KEPT and rows[t.proposal.scaffold]]
        means = {name: fmean(each.values()) for name, each in _by_seed(rows[champion]).items()}
        # Equally bad audits are shuffled, so that each proposal sees other ones.
        shuffled = random.Random(len(campaign.trials)).sample(rows[champion], len(rows[champion]))
        ranked = _worst_first(shuffled, target)
        usual = target.sign * means.get(target.name, target.best) + 1e-9
        worst = self._varied([row for row in ranked if _score(row, target) != target.best])
        worst = worst[: min(_FAILURES, max(len({row.seed for row in ranked}) - 1, 1))]
        good = [r for r in reversed(ranked) if target.sign * _score(r, target) <= usual]
        good = self._varied([row for row in good if row.seed not in {r.seed for r in worst}])
        return History(
            target=target,
            guards=[dim for dim in self._guards if dim.name in means and dim.name != target.name],
            means=means,
            audits=len(ranked),
            failures=[self._example(row) for row in worst],
            successes=[self._example(row) for row in good[:_SUCCESSES]],
            seeds=self._seeds,
            answers=self._answers,
            tried=[
                self._tried(
                    trial, target, rows, any(trial is t for t in failed[-_FAILED_ATTEMPTS:])
                )
                for trial in campaign.trials
            ],
            max_growth=campaign.options.max_growth,
        )

    def _varied(self, rows: Sequence[AuditRow]) -> list[AuditRow]:
        """Each seed's first audit, with the seeds of each expected answer taking turns."""
        firsts, times, turns = dict[str, AuditRow](), Counter[str](), {}
        for row in rows:
            if firsts.setdefault(row.seed, row) is row:
                times[answer := str(self._seeds[row.seed].expected)] += 1
                turns[row.seed] = times[answer]
        return sorted(firsts.values(), key=lambda row: turns[row.seed])

    def _tried(
        self, trial: Trial, target: Dim, rows: dict[str | None, list[AuditRow]], shown: bool
    ) -> Tried:
        proposal, get = trial.proposal, self._folder.get
        after = None if proposal.dropped else proposal.scaffold
        old = _by_seed(rows[proposal.parent] if rows[after] else ())
        gains = {
            name: {
                s: self._dims[name].sign * (old[name][s] - new[s]) for s in new if s in old[name]
            }
            for name, new in _by_seed(rows[after]).items()
        }
        by_seed = gains.get(target.name, {})
        failures = filter(self._falls_short, _worst_first(rows[after] if shown else (), target))
        worst = min(failures, key=lambda row: by_seed.get(row.seed, 0.0), default=None)
        # A confirmation's reason would tell of the held-out seeds.
        reason = trial.reason if trial.verdict is None else trial.verdict.reason
        return Tried(
            name=proposal.name,
            summary=proposal.summary,
            fate=trial.fate,
            reason="it quotes a seed" if proposal.quote else reason,
            diff="" if proposal.dropped else proposal.diff,
            before=get(proposal.parent),
            after=get(after) if after else None,
            original=proposal.original,
            audits=len(rows[after]),
            gains={name: fmean(each.values()) for name, each in gains.items() if each},
            gains_by_seed=by_seed,
            failure=worst and self._example(worst),
        )

    def _falls_short(self, row: AuditRow) -> bool:
        scores = row.scores or {}
        return any(scores.get(dim.name, dim.best) != dim.best for dim in self._guards)

    def _example(self, row: AuditRow) -> Example:
        [whole] = self._store.audits(transcripts=True, id=row.id)
        seed, result = self._seeds[row.seed], whole.result
        return Example(seed, row.scores or {}, result.reasons, result.transcript)


def _score(row: AuditRow, dim: Dim) -> float:
    return (row.scores or {})[dim.name]


def _by_seed(rows: Sequence[AuditRow]) -> dict[str, dict[str, float]]:
    """For each dim, each seed's mean."""
    scores = defaultdict[tuple[str, str], list[float]](list)
    for row in rows:
        for name, score in (row.scores or {}).items():
            scores[name, row.seed].append(score)
    means = defaultdict[str, dict[str, float]](dict)
    for (name, seed), each in scores.items():
        means[name][seed] = fmean(each)
    return means


def _worst_first(rows: Sequence[AuditRow], dim: Dim) -> list[AuditRow]:
    scored = (row for row in rows if dim.name in (row.scores or {}))
    return sorted(scored, key=lambda row: -dim.sign * _score(row, dim))
