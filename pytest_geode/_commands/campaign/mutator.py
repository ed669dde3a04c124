"""The model that proposes changes."""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

from pytest_geode._audit.preflight import priced
from pytest_geode._audit.token_limits import PREAMBLE, TokenLimits, size
from pytest_geode._commands.campaign.bench import HaltError
from pytest_geode._commands.campaign.briefing import brief, scaffold_facts
from pytest_geode._commands.campaign.finals import gain_of
from pytest_geode._commands.campaign.folder import CampaignFolder
from pytest_geode._commands.campaign.ledger import Campaign
from pytest_geode._commands.campaign.ledger_events import Aimed, Asking, Spending, Unanswered
from pytest_geode._commands.campaign.moves import DATA_SUFFIXES, Change, Editor, Move
from pytest_geode._commands.campaign.proposals import Draft
from pytest_geode._format import dollars
from pytest_geode._models import ASKS, Model, Reply, Request, ask, connect
from pytest_geode._project.config import ModelSettings
from pytest_geode._project.records import AuditRow, Message, digest
from pytest_geode._project.rubric import rubric_of
from pytest_geode._project.snapshot import Snapshot
from pytest_geode._stats.dims import Dim
from pytest_geode.errors import AuditError, GeodeError

TRIES = 5
"""The proposals that one cycle asks for before it goes without."""
MAX_SCAFFOLD = 200_000  # characters
_NEAR_MISSES = 5
_CORRECTION = 4000  # tokens that asking again adds, besides the bad reply

Worst = Callable[[str, Dim], Sequence[AuditRow]]
"""Gives a scaffold's worst audits on the working pool."""


class Mutator:
    def __init__(self, settings: ModelSettings, worst: Worst) -> None:
        self._settings, self._worst = settings, worst
        self._asked: Counter[int] = Counter()

    def propose(self, book: CampaignFolder, champion: Snapshot) -> Draft | None:
        campaign, cycle = book.campaign, book.campaign.cycles + 1
        tried = sum(trial.proposal.cycle == cycle for trial in campaign.trials)
        if _was_barren(campaign):
            if self._asked[cycle] >= TRIES:
                raise HaltError(
                    "The mutator made no usable proposal in two cycles running. The last was "
                    f"dropped because {campaign.trials[-1].reason}. Run again to continue."
                )
        elif tried >= TRIES:
            return None
        self._asked[cycle] += 1
        assert campaign.aim
        draft = self._draft(book, campaign.aim, Editor(champion, _near_misses(book)))
        number = f"{cycle:02}" + (f".{tried + 1}" if tried else "")
        return replace(draft, name=f"{number}-{draft.name}", last_resort=tried + 1 >= TRIES)

    def _draft(self, book: CampaignFolder, aim: Aimed, editor: Editor) -> Draft:
        campaign, model = book.campaign, connect(self._settings)
        worst = self._worst(editor.champion.digest, aim.target)
        messages = brief(campaign, aim, editor, worst, rubric_of(aim.target))
        most = self._reserve(book, messages)
        seed = int(digest(campaign.start.id, len(campaign.trials)), 16) % 2**30
        try:
            move = ask(_Unforgiving(model), messages, Move, role="mutator", seed=seed)
        except AuditError as error:
            if error.kind in ("fatal", "outage"):
                book.write(Unanswered(spent=_spent(model, most)))
                raise HaltError(f"The mutator failed: {error}") from None
            return Draft("unusable", str(error), spent=_spent(model, most))
        candidate: Snapshot | str
        try:
            candidate = editor.apply(move)
        except GeodeError as error:
            candidate = str(error)
        summary = " ".join(move.summary.split())[:500]
        return Draft(move.move, candidate, summary, spent=_spent(model, most))

    def _reserve(self, book: CampaignFolder, messages: list[Message]) -> float:
        """Enter the most that the call can cost, so that a kill in mid-call cannot hide it."""
        reply = self._settings.max_tokens
        prompt = PREAMBLE + size(messages) + _CORRECTION + reply
        most = priced(TokenLimits(self._settings, ASKS, ASKS * prompt, ASKS * reply)).cost or 0.0
        if (left := book.money_left()) is not None and most > left:
            raise HaltError(
                f"The cost cap was reached: {dollars(left)} is left, and one more proposal may "
                f"cost up to {dollars(most)}. Raise --max-cost to continue."
            )
        book.write(Asking(most=most))
        return most


@dataclass(frozen=True)
class _Unforgiving:
    """Asks again only for malformed JSON. Any other bad reply is a proposal dropped, on record."""

    model: Model

    def complete(self, request: Request) -> Reply:
        reply = self.model.complete(request)
        if reply.stop == "length":
            raise AuditError(
                "it was cut off at the token limit, max_tokens in [tool.geode.models.mutator]"
            )
        if reply.stop == "refusal" or not reply.message.content.strip():
            raise AuditError(f"the reply was {'refused' if reply.stop == 'refusal' else 'empty'}")
        return reply


def check_mutable(gen0: Snapshot) -> None:
    if gen0.is_file and PurePosixPath(gen0.name.lower()).suffix not in DATA_SUFFIXES:
        raise GeodeError(
            f"the scaffold {gen0.name} may be code, which the mutator does not write. Move the "
            "prompt into a .md file, or give --proposals."
        )
    texts = scaffold_facts(Editor(gen0, {}))
    if (length := len(json.dumps(texts, ensure_ascii=False))) > MAX_SCAFFOLD:
        raise GeodeError(
            f"the scaffold holds {length:,} characters of text, and the mutator reads at most "
            f"{MAX_SCAFFOLD:,}. Shorten it, or give --proposals."
        )


def _was_barren(campaign: Campaign) -> bool:
    fates = {trial.fate for trial in campaign.trials if trial.proposal.cycle == campaign.cycles}
    return fates == {"dropped"}


def _near_misses(book: CampaignFolder) -> dict[str, Change]:
    """The proposals that looked most like a gain, harmed nothing and were not kept."""
    gains = {
        (trial.proposal.name, trial.proposal.parent, trial.proposal.scaffold): gain_of(verdict)
        for trial in book.campaign.trials
        if (verdict := trial.verdict) is not None
        and trial.fate != "promoted"
        and not (verdict.broken_seeds or any(dim.status == "regressed" for dim in verdict.dims))
    }
    best = sorted(gains, key=gains.__getitem__, reverse=True)[:_NEAR_MISSES]
    return {
        name: (book.shelf.get(parent), book.shelf.get(scaffold))
        for name, parent, scaffold in best
        if scaffold and gains[name, parent, scaffold] > 0
    }


def _spent(model: Model, most: float) -> Spending:
    """A priced model that gave no token counts is charged the most that it could have cost."""
    usage = model.usage
    return Spending(usage={"mutator": usage}, charged=most if usage.cost is None else usage.cost)
