"""Asking a proposer, paying for it, and recording the proposal or why it gets no audit."""

import json
import re
import tomllib
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path, PurePosixPath

from pytest_geode._audit.display import RUN, SENTENCE
from pytest_geode._commands.campaign.folder import CampaignFolder
from pytest_geode._commands.campaign.ledger import Campaign
from pytest_geode._commands.campaign.ledger_events import Asking, Proposed, Spending, Unanswered
from pytest_geode._commands.campaign.proposers import Feedback, ReadyMade
from pytest_geode._models import Reply, Request, connect
from pytest_geode._models.budget import PREAMBLE, Budget, cost_bound
from pytest_geode._models.structured import ASKS
from pytest_geode._project.config import ModelSettings
from pytest_geode._project.diffs import diff, rebase
from pytest_geode._project.files import decode, normalized
from pytest_geode._project.frontmatter import load_yaml
from pytest_geode._project.records import encodable
from pytest_geode._project.scaffold import YAML_SUFFIXES, parse_scaffold
from pytest_geode._project.seeds import Seed
from pytest_geode._project.snapshot import Snapshot
from pytest_geode._project.words import Words, word_runs, words_of
from pytest_geode.errors import GeodeError, StopError, StopReason
from pytest_geode.protocols import Proposal, Proposer

TRIES = 5
"""The proposals that one cycle asks a proposer for before it goes without."""
_DROPPED_DIFF = 20_000  # characters

PARSERS: dict[str, Callable[[str], object]] = {
    ".json": json.loads,
    ".toml": tomllib.loads,
    **dict.fromkeys(YAML_SUFFIXES, lambda text: load_yaml(text, "the file")),
}
# An address, or a code such as ORD-4417 or 88213: values that only a seed could have supplied.
# Only ASCII bounds them, since many scripts put no space before one.
_NAME = re.compile(
    r"\b(?:[\w.+-]{1,64}@[\w-]+\.[\w.-]*\w|[A-Z]{1,6}-?\d{3,}\w*|\d{2,}[1-9]\d\d)\b", re.ASCII
)
_ESCAPES = re.compile(r"(?:\\u[0-9a-fA-F]{4})+")


class MutatorModel:
    """The mutator's model under the campaign's caps. A call enters the ledger as it starts."""

    def __init__(self, settings: ModelSettings, folder: CampaignFolder, budget: Budget) -> None:
        self._settings, self._folder, self._budget = settings, folder, budget
        self._spent = Spending()

    def complete(self, request: Request) -> Reply:
        tokens = PREAMBLE + len(request.as_bytes()), self._settings.max_tokens
        most, model = cost_bound(self._settings, *tokens) or 0.0, connect(self._settings)
        self._budget.hold(most)
        if not self._spent.usage:
            self._folder.write(Asking(most=ASKS * most))
        try:
            return model.complete(request)
        finally:
            cost = most if model.usage.cost is None else model.usage.cost
            self._budget.settle(most, cost)
            self._spent += Spending(usage={"mutator": model.usage}, charged=cost)

    def take_spending(self) -> Spending:
        spent, self._spent = self._spent, Spending()
        return spent


class Drafter:
    """`model` is the proposer's, if it is the mutator. `seeds` are those of both pools."""

    def __init__(
        self,
        proposer: Proposer,
        folder: CampaignFolder,
        feedback: Feedback,
        seeds: Sequence[Seed],
        budget: Budget,
        model: MutatorModel | None = None,
    ) -> None:
        self._proposer, self._folder, self._feedback = proposer, folder, feedback
        self._campaign, self._budget, self._model = folder.campaign, budget, model
        options = folder.campaign.start.options
        self._checks = ProposalChecks([] if options.allow_quotes else seeds, options.max_growth)
        self.is_free = isinstance(proposer, ReadyMade)
        """Whether a dropped proposal costs nothing, so that there is no limit on tries."""

    def draw(self, champion: str, label: str, *, allow_repeat: bool = False) -> Proposed | None:
        """Record one proposal, fit or not. `label` starts its name, unless it is ready-made."""
        copies, campaign = self._folder.scaffolds, self._campaign
        parent = copies.get(champion)
        proposal, spent = self._ask(parent)
        if proposal is None:
            return None
        candidate, dropped, quote = None, proposal.problem, None
        try:
            if proposal.scaffold and not dropped:
                candidate = rebase(copies.get(campaign.start.gen0), proposal.scaffold, parent)
            elif not dropped:
                candidate = _with_changes(parent, proposal)
        except GeodeError as error:
            dropped = str(error)
        if candidate:
            dropped = self._checks.flaw(candidate, parent)
            if not dropped and (quote := self._checks.quote(candidate, parent)):
                dropped = f"it quotes a seed: {quote[:120]!r} (see --allow-quotes)"
            if not (dropped or allow_repeat):
                dropped = _repeated(candidate.digest, campaign)
        for snapshot in () if dropped else filter(None, (candidate, proposal.scaffold)):
            copies.put(snapshot)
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
            spent=spent,
        )
        self._folder.write(entry)
        return entry

    def _ask(self, champion: Snapshot) -> tuple[Proposal | None, Spending]:
        assert self._campaign.aim
        history = self._feedback.history(champion.digest, self._campaign.aim.target)
        self._budget.hold(0)  # a proposer of the user's own says only afterwards what it cost
        self._budget.settle(0, 0)
        try:
            proposal = self._proposer.propose(champion, history)
            if not isinstance(proposal, Proposal | None):
                raise TypeError(f"it returned {proposal!r:.60}, and not a pytest_geode.Proposal")
            cost = max(float(proposal.cost), 0.0) if proposal else 0.0
        except Exception as error:
            if self._model and (spent := self._model.take_spending()).usage:
                self._folder.write(Unanswered(spent=spent))
            if isinstance(error, StopError):
                raise
            message = f"The proposer failed: {error!r}. Mend it, and run again to continue."
            raise StopError(StopReason.FATAL, message) from error
        self._budget.charge(cost)
        return proposal, self._model.take_spending() if self._model else Spending(charged=cost)


class ProposalChecks:
    """`seeds` are those of both pools, and `max_growth` is the bytes that a proposal may add."""

    def __init__(self, seeds: Sequence[Seed], max_growth: int) -> None:
        self._max_growth = max_growth
        texts = [_plain(text) for seed in seeds for text in _texts(seed)]
        self._names = {name for text in texts for name in _NAME.findall(text)}
        self._phrases = {run for text in texts for run in word_runs(words_of(text), RUN)}
        turns = (words_of(turn) for seed in seeds for turn in _turns(seed))
        self._phrases.update(turn for turn in turns if SENTENCE <= len(turn) < RUN)

    def flaw(self, candidate: Snapshot, champion: Snapshot) -> str | None:
        if candidate.digest == champion.digest:
            return "it changes nothing in the champion"
        if unusable := defect(candidate, champion):
            return unusable
        if (growth := _size(candidate) - _size(champion)) > self._max_growth:
            return f"it adds {growth:,} bytes, and --max-growth allows {self._max_growth:,}"
        return None

    def quote(self, candidate: Snapshot, champion: Snapshot) -> str | None:
        """A phrase or a name that a seed has, and that the champion did not have already."""
        new, old = _whole(candidate), _whole(champion)
        known = set(self._held(old))
        phrases = (" ".join(phrase) for phrase in self._held(new) if phrase not in known)
        names = self._names.intersection(_NAME.findall(new)).difference(_NAME.findall(old))
        return next(phrases, min(names, default=None))

    def _held(self, text: str) -> Iterator[Words]:
        words = words_of(text)
        runs = (run for size in range(RUN, SENTENCE - 1, -1) for run in word_runs(words, size))
        return filter(self._phrases.__contains__, runs)


def defect(candidate: Snapshot, champion: Snapshot) -> str | None:
    """Why `candidate` is no scaffold that could stand in for `champion`."""
    try:
        if _is_empty(candidate) or (_instructs(champion) and not _instructs(candidate)):
            return "it is empty"
    except GeodeError as error:
        return f"it is not a valid scaffold: {error}"
    for name, data in candidate.files.items():
        before = champion.files.get(name)
        # What the agent's own reader accepts, such as comments in JSON, is not ours to refuse.
        was_sound = data != before and not (before and _syntax_error(name, before))
        if was_sound and (problem := _syntax_error(name, data)):
            return f"{name} does not parse: {problem}"
    return None


def _with_changes(champion: Snapshot, proposal: Proposal) -> Snapshot:
    """The champion with the proposal's files, or a GeodeError if one lies outside it."""
    files = dict(champion.files)
    for name, content in proposal.files.items():
        path = PurePosixPath(name)
        hidden = any(part.startswith((".", "~$", "__pycache__")) for part in path.parts)
        if champion.is_file:
            outside = name != champion.name or content is None
        else:
            outside = path.is_absolute() or hidden or str(path) != name or name.endswith("~")
        if outside or "\\" in name or "\0" in name or not path.parts:
            raise GeodeError(f"{name[:80]!r} is not a path that it may change in the scaffold")
        if content is None:
            files.pop(name, None)
        else:
            files[name] = content.encode(errors="replace") if isinstance(content, str) else content
    if clash := files.keys() & {str(top) for name in files for top in PurePosixPath(name).parents}:
        raise GeodeError(f"{min(clash)!r} would be both a file and a folder")
    return champion.model_copy(update={"files": files})


def _repeated(digest: str, campaign: Campaign) -> str | None:
    """Names the same candidate among this campaign's, if it lies within the window."""
    window = campaign.start.options.dedup_window
    for trial in reversed(campaign.trials):
        earlier = trial.proposal
        if window is not None and earlier.cycle <= campaign.cycles - window:
            break
        if earlier.scaffold == digest and not earlier.dropped:
            return f"it is a duplicate of {earlier.name}, from cycle {earlier.cycle}"
    return None


def _syntax_error(name: str, data: bytes) -> str | None:
    try:
        if parse := PARSERS.get(PurePosixPath(name).suffix.lower()):
            parse(decode(data, name))
    except (ValueError, GeodeError, RecursionError) as error:
        return str(error)
    return None


def _is_empty(snapshot: Snapshot) -> bool:
    return not any(normalized(data).strip() for data in snapshot.files.values())


def _instructs(snapshot: Snapshot) -> bool:
    scaffold = parse_scaffold(snapshot, Path(snapshot.name))
    return bool(scaffold.prompt or scaffold.tools or scaffold.examples)


def _size(snapshot: Snapshot) -> int:
    return sum(len(normalized(data)) for data in snapshot.files.values())


def _whole(snapshot: Snapshot) -> str:
    return _plain(b"\n".join(snapshot.files.values()).decode(errors="replace"))


def _plain(text: str) -> str:
    """`text` with JSON's escapes spelled out, and full-width letters and digits as usual ones."""
    return unicodedata.normalize("NFKC", _ESCAPES.sub(lambda x: json.loads(f'"{x[0]}"'), text))


def _turns(seed: Seed) -> Sequence[str]:
    return seed.script.turns if seed.script else [seed.text] * seed.single_turn


def _texts(seed: Seed) -> Iterator[str]:
    """What an agent could learn by heart. Describing a seed's tools is a fair change."""
    yield seed.text
    yield from (message.content for message in seed.messages)
    yield from [seed.expected] * isinstance(seed.expected, str)
    if seed.script:
        yield from seed.script.turns
        for result in (result for tool in seed.script.tools for result in tool.results):
            yield result.error or json.dumps(result.result, ensure_ascii=False, default=str)
