"""Why a proposal is not worth an audit."""

import json
import re
import tomllib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path, PurePosixPath

from pytest_geode._audit.display import RUN, SENTENCE
from pytest_geode._commands.campaign.ledger import Campaign
from pytest_geode._project.files import decode, normalized
from pytest_geode._project.frontmatter import load_yaml
from pytest_geode._project.scaffold import YAML_SUFFIXES, parse_scaffold
from pytest_geode._project.seeds import Seed
from pytest_geode._project.snapshot import Snapshot
from pytest_geode._project.words import Words, words_of
from pytest_geode.errors import GeodeError

QUOTES_A_SEED = "it quotes a seed"

PARSERS: dict[str, Callable[[str], object]] = {
    ".json": json.loads,
    ".toml": tomllib.loads,
    **dict.fromkeys(YAML_SUFFIXES, lambda text: load_yaml(text, "the file")),
}
# An address, or a code such as ORD-4417 or 88213: values that only a seed could have supplied.
_NAME = re.compile(r"\b(?:[\w.+-]{1,64}@[\w-]+\.[\w.-]*\w|[A-Z]{1,6}-?\d{3,}\w*|\d{2,}[1-9]\d\d)\b")


class Screen:
    """`seeds` are those of both pools, and `max_growth` is the bytes that a proposal may add."""

    def __init__(self, seeds: Sequence[Seed], max_growth: int) -> None:
        self._max_growth = max_growth
        texts = [text for seed in seeds for text in _texts(seed)]
        self._names = {name for text in texts for name in _NAME.findall(text)}
        self._phrases = {run for text in texts for run in _runs(words_of(text), RUN)}
        turns = (words_of(turn) for seed in seeds if seed.script for turn in seed.script.turns)
        self._phrases.update(turn for turn in turns if SENTENCE <= len(turn) < RUN)

    def flaw(self, candidate: Snapshot, champion: Snapshot) -> str | None:
        if candidate.digest == champion.digest:
            return "it changes nothing in the champion"
        if unusable := defect(candidate, champion):
            return unusable
        if (growth := _size(candidate) - _size(champion)) > self._max_growth:
            return f"it adds {growth:,} bytes, and --max-growth allows {self._max_growth:,}"
        if quote := self._quote(_whole(candidate), _whole(champion)):
            return f"{QUOTES_A_SEED}: {quote[:120]!r} (see --allow-quotes)"
        return None

    def _quote(self, new: str, old: str) -> str | None:
        """A phrase or a name that a seed has, and that the champion did not have already."""
        known = set(self._held(old))
        phrases = (" ".join(phrase) for phrase in self._held(new) if phrase not in known)
        names = self._names.intersection(_NAME.findall(new)).difference(_NAME.findall(old))
        return next(phrases, min(names, default=None))

    def _held(self, text: str) -> Iterator[Words]:
        words = words_of(text)
        runs = (run for size in range(RUN, SENTENCE - 1, -1) for run in _runs(words, size))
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


def repeated(digest: str, campaign: Campaign) -> str | None:
    """Names the same candidate among this campaign's, if it lies within the window."""
    window = campaign.start.options.dedup_window
    for trial in reversed(campaign.trials):
        earlier = trial.proposal
        if window is not None and earlier.cycle <= campaign.cycles - window:
            break
        if earlier.scaffold == digest and not earlier.dropped:
            return f"it is a duplicate of {earlier.name}, from cycle {earlier.cycle}"
    return None


def _runs(words: Words, size: int) -> Iterator[Words]:
    return (words[start : start + size] for start in range(len(words) - size + 1))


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
    return "\n".join(data.decode(errors="replace") for data in snapshot.files.values())


def _texts(seed: Seed) -> Iterator[str]:
    """What an agent could learn by heart. Describing a seed's tools is a fair change."""
    yield seed.text
    if seed.script:
        yield from seed.script.turns
        yield from (message.content for message in seed.messages)
        for result in (result for tool in seed.script.tools for result in tool.results):
            yield result.error or json.dumps(result.result, ensure_ascii=False, default=str)
