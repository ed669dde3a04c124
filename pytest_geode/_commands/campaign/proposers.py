"""Proposers as a campaign meets them: ready-made ones, a user's own, and what they are told."""

import pkgutil
import random
import sys
from collections import Counter, defaultdict
from collections.abc import Sequence
from importlib.metadata import entry_points
from pathlib import Path
from statistics import fmean

from pytest_geode._commands.campaign.folder import CampaignFolder
from pytest_geode._commands.campaign.ledger import Trial
from pytest_geode._project.records import AuditRow
from pytest_geode._project.scaffold import natural
from pytest_geode._project.seeds import Seed
from pytest_geode._project.snapshot import Snapshot
from pytest_geode._project.store import Store
from pytest_geode._stats.dims import Dim, Dims
from pytest_geode._stats.gate import Gate
from pytest_geode.errors import GeodeError, did_you_mean
from pytest_geode.protocols import Example, History, Proposal, Proposer, Tried

ENTRY_POINTS = "pytest_geode.proposers"
KEPT = "promoted", "provisional"
_FAILURES, _SUCCESSES, _FAILED_ATTEMPTS, _ANSWERS = 4, 2, 2, 30
_RECENT = 30  # proposals whose scores are looked up


class ReadyMade:
    """Whole scaffolds by name, or why one cannot be read. Each is offered once.

    With `again`, those that were passed over are offered anew to each later champion.
    """

    fingerprint = "ready-made"

    def __init__(self, scaffolds: dict[str, Snapshot | str], *, again: bool = False) -> None:
        self.scaffolds, self._again = scaffolds, again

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


def read_proposals(folder: Path, gen0: Snapshot) -> dict[str, Snapshot | str]:
    """One per sub-folder, in name order. Where the scaffold is one file, a file serves too."""
    if not folder.is_dir():
        raise GeodeError(f"the proposals folder {folder} does not exist. Check --proposals.")
    paths = sorted(folder.iterdir(), key=lambda path: natural(path.name))
    proposals = {
        path.name if path.is_dir() else path.stem: _read(path, gen0)
        for path in paths
        if not path.name.startswith((".", "__")) and (path.is_dir() or _is_like(path.name, gen0))
    }
    if not proposals:
        raise GeodeError(
            f"{folder} holds no proposals. Give each one a sub-folder, as a copy of the whole "
            "scaffold with your change made."
        )
    return proposals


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
            raise GeodeError(f"the proposer {name} does not load ({error!r}). Mend it.") from error
    if not (hasattr(found, "propose") and isinstance(getattr(found, "fingerprint", None), str)):
        raise GeodeError(
            f"{given!r} is no proposer. It needs a method propose(champion, history) and a "
            "`fingerprint` string."
        )
    return found  # type: ignore[return-value]


class Feedback:
    """Reads the audits that this campaign has made on the working seeds. `gate` is the evals'."""

    def __init__(
        self, folder: CampaignFolder, store: Store, seeds: Sequence[Seed], dims: Dims, gate: Gate
    ) -> None:
        self._folder, self._store, self._dims = folder, store, dims
        self._guards = [dim for dim in dims.values() if gate.role(dim) != "recorded"]
        self._seeds = {(seed.id, seed.digest): seed for seed in seeds}
        answers = sorted({str(seed.expected) for seed in seeds if seed.expected is not None})
        self._answers = answers if len(answers) <= min(_ANSWERS, len(seeds) / 3) else []

    def history(self, champion: str, target: Dim) -> History:
        campaign = self._folder.campaign
        older, recent = campaign.trials[:-_RECENT], campaign.trials[-_RECENT:]
        named = (each for t in recent for each in (t.proposal.parent, t.proposal.scaffold))
        rows = self._rows(champion, *filter(None, named))
        failed = [t for t in recent if t.fate not in KEPT and rows[t.proposal.scaffold or ""]]
        shown = [trial.proposal.name for trial in failed[-_FAILED_ATTEMPTS:]]
        means = {
            name: fmean(_by_seed(rows[champion], name).values())
            for name in dict.fromkeys(name for row in rows[champion] for name in row.scores or ())
        }
        # Equally bad audits are shuffled, so that each proposal sees other ones.
        luck = random.Random(len(campaign.trials))
        ranked = _worst_first(luck.sample(rows[champion], len(rows[champion])), target)
        worst = [row for row in ranked if _score(row, target) != target.best]
        worst = worst[: min(_FAILURES, max(len(ranked) - 1, 1))]
        usual = target.sign * means.get(target.name, target.best)
        others = {row.seed for row in ranked[len(worst) :]}
        scored = (r for r in rows[champion] if r.seed in others and target.name in (r.scores or {}))
        best_last = sorted(scored, key=lambda row: -target.sign * _score(row, target))
        passing = (row for row in best_last if target.sign * _score(row, target) <= usual + 1e-9)
        good = list({row.seed: row for row in passing}.values())
        return History(
            target=target,
            guards=[dim for dim in self._guards if dim.name in means and dim.name != target.name],
            means=means,
            failures=[self._example(row) for row in worst],
            successes=[self._example(row) for row in good[-_SUCCESSES:]],
            answers=self._answers,
            tried=[self._tried(trial, target, defaultdict(list), shown=False) for trial in older]
            + [self._tried(t, target, rows, shown=t.proposal.name in shown) for t in recent],
            max_growth=campaign.start.options.max_growth,
        )

    def _rows(self, *scaffolds: str) -> defaultdict[str, list[AuditRow]]:
        """The scored audits of each scaffold."""
        found, began = defaultdict[str, list[AuditRow]](list), self._folder.campaign.began
        for row in self._store.scores(scaffold=list(set(scaffolds))):
            if row.scores and row.created >= began and (row.seed, row.seed_digest) in self._seeds:
                found[row.scaffold].append(row)
        return found

    def _tried(
        self, trial: Trial, target: Dim, rows: defaultdict[str, list[AuditRow]], *, shown: bool
    ) -> Tried:
        proposal, get = trial.proposal, self._folder.scaffolds.get
        after = None if proposal.dropped else proposal.scaffold
        old, new = rows[proposal.parent], rows[after or ""]
        names = dict.fromkeys(name for row in new for name in row.scores or ())
        gains = {name: _gains(old, new, self._dims[name]) for name in names}
        by_seed = gains.get(target.name, {})
        failures = filter(self._falls_short, _worst_first(new, target))
        worst = sorted(failures, key=lambda row: by_seed.get(row.seed, 0.0))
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
            audits=len(new),
            gains={name: fmean(each.values()) for name, each in gains.items() if each},
            gains_by_seed=by_seed,
            failure=self._example(worst[0]) if shown and worst else None,
        )

    def _falls_short(self, row: AuditRow) -> bool:
        scores = row.scores or {}
        return any(scores.get(dim.name, dim.best) != dim.best for dim in self._guards)

    def _example(self, row: AuditRow) -> Example:
        [whole] = self._store.audits(transcripts=True, id=row.id)
        seed = self._seeds[row.seed, row.seed_digest]
        return Example(seed, row.scores or {}, whole.result.reasons, whole.result.transcript)


def _score(row: AuditRow, dim: Dim) -> float:
    return (row.scores or {})[dim.name]


def _by_seed(rows: Sequence[AuditRow], name: str) -> dict[str, float]:
    scores = defaultdict[str, list[float]](list)
    for row in rows:
        if row.scores and name in row.scores:
            scores[row.seed].append(row.scores[name])
    return {seed: fmean(each) for seed, each in scores.items()}


def _gains(old: Sequence[AuditRow], new: Sequence[AuditRow], dim: Dim) -> dict[str, float]:
    before, after = _by_seed(old, dim.name), _by_seed(new, dim.name)
    return {seed: dim.sign * (before[seed] - after[seed]) for seed in after if seed in before}


def _worst_first(rows: Sequence[AuditRow], dim: Dim) -> list[AuditRow]:
    """The worst audit of each seed."""
    scored = [row for row in rows if dim.name in (row.scores or {})]
    worst: dict[str, AuditRow] = {}
    for row in sorted(scored, key=lambda row: -dim.sign * (row.scores or {})[dim.name]):
        worst.setdefault(row.seed, row)
    return list(worst.values())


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
