"""Taking keys out of text on its way to the terminal, a report or the store.

Nothing is redacted before it is scored.
"""

import io
import json
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

from dotenv.parser import parse_stream
from pydantic import BaseModel

from pytest_geode._project.config import ModelSettings, Settings
from pytest_geode._project.tree import WorkingTree, walk_names

# Anything shorter is a placeholder such as "EMPTY", and removing it would damage ordinary text.
_SHORTEST = 8
_KEY_WORD = r"(?i)(key|token|secret|password|passwd|credentials?|(?<![a-z])(pass|pat|auth))"
_ONE_KEY_NAME = re.compile(rf"{_KEY_WORD}(?![a-z])")
_KEY_NAME = re.compile(rf"{_KEY_WORD}s?(?![a-z])")
# These names surely mean a key, unlike PROMPT_KEY and MAX_TOKENS.
_SURE_NAME = re.compile(
    r"(?i)((api|access|auth|secret|private)[_-]?(key|token)(s|_id)?|secret|passw(or)?ds?|_pass)"
    r"[_\d]*$"
)
_WORDS = re.compile(r"(?:[A-Z]?[a-z]{2,}+|[A-Z]{3,}+)*+[A-Za-z]?\d*")
_KEY_SHAPE = re.compile(
    r"(?<![\w-])(?:sk-|AIza|gsk_|xai-|hf_|gh[opsu]_|github_pat_)(?=[\w-]*[A-Z\d])[\w-]{20,}"
    r"|(?<=Bearer )(?=\S*\d)[\w.~+/=-]{20,}"
)
_URL_PASSWORD = re.compile(r"(://[^\s:/@\"\\]{0,200}:)[^\s/@\"\\]{1,500}(?=@)")
_STRUCTURE = ("role", "kind", "api", "check")
_SETTINGS = (".toml", ".json", ".yaml", ".yml", ".ini", ".cfg")
_TEMPLATES = (".example", ".sample", ".template")
_ENV_FILE = re.compile(r"\.env(rc)?(?![a-z])(?!.*(/|\.(py|[cm]?[jt]s)$))")
_SETTINGS_FILE = re.compile(
    r"(secrets?|credentials|config|settings|keys)((\b[^/]*|/[^/]*)\.(toml|json|ya?ml|ini|cfg))?$"
)
_ASSIGNMENT = re.compile(
    r"""(?<![\w-])([\w-]++)["']?[ \t]*[:=][ \t]*("[^"\n]*"|'[^'\n]*'|\[[^][{]*\]|[^\s,{[]+)"""
)
# Quoted, and neither a variable's name nor a placeholder such as "${KEY}" or "<your key>".
_LITERAL = re.compile(r"""(["'])(?![A-Z_]+\1|\$\{|[<{]|(?i:password|changeme)\1).*\1""")
_LONGEST_FILE, _FILES_OF_IGNORED_FOLDER, _MOST_REPEATS = 200_000, 100, 50
_learned: dict[str, str] = {}
"""The name of each key that no variable named like one holds, by its value."""
_logs: dict[tuple[Path, Path], int] = {}
"""How many bytes have been read of each arm's log, by the log and the arm's checkout."""


def is_key(name: str, value: str) -> bool:
    """Whether a variable surely holds a key. Redaction also takes out doubtful ones."""
    is_sure = _SURE_NAME.search(name) or (_KEY_NAME.search(name) and _is_random(value))
    return bool(is_sure) and _is_key(value)


def key_files(tree: WorkingTree) -> list[str]:
    """The files that may hold keys. Of a large ignored folder, only the first few are looked at."""
    top = f"{tree.top}/"
    walks = (islice(walk_names(top + each), _FILES_OF_IGNORED_FOLDER) for each in tree.git_ignored)
    ignored = (path.removeprefix(top) for walk in walks for path in walk)
    return sorted(
        {
            *filter(_ENV_FILE.search, tree.tracked),
            *filter(_is_key_file, (*tree.untracked, *ignored)),
            *(name for name in tree.git_ignored if name.endswith(_SETTINGS)),
        }
    )


def learn_keys(files: Iterable[Path], settings: Settings | None = None) -> None:
    """From now on, also redact the models' keys, and those that an agent may load from `files`."""
    _learned.update(_models_keys(settings))
    for file in files:
        with suppress(OSError):
            if file.is_file():
                with file.open(encoding="utf-8-sig", errors="replace") as stream:
                    _learned.update(_keys_in_file(file.name, stream.read(_LONGEST_FILE)))


@contextmanager
def learning_from(log: Path, checkout: Path) -> Iterator[None]:
    """Before each redaction, learn the keys in the files that an arm's log says it has read."""
    _logs[log, checkout] = 0
    try:
        yield
    finally:
        del _logs[log, checkout]


def redact(text: str, settings: Settings | ModelSettings | None = None) -> str:
    """`text` with each key, whole or shortened, replaced by the name of its variable."""
    _follow_logs()
    keys = dict(_learned)
    for name in _named_like_keys(tuple(os.environ)):
        keys |= _keys_in(name, os.environ.get(name, ""))
    keys |= _models_keys(settings)
    # Longest first, in case one key contains another.
    labels = {key: f"[{keys[key]}]" for key in sorted(filter(_is_key, keys), key=len, reverse=True)}
    for key, label in labels.items():
        text = text.replace(key, label).replace(json.dumps(key)[1:-1], label)
    for key, label in labels.items():
        text = _without_ends(text, key, label)
    return _URL_PASSWORD.sub(r"\1[a password]", _KEY_SHAPE.sub("[a key]", text))


def redact_json(record: BaseModel, settings: Settings | None = None) -> str:
    """A record as JSON, with keys taken out of its texts but not its numbers or field names."""
    text = record.model_dump_json()
    if redact(text, settings) == text:
        return text
    return json.dumps(_redacted(json.loads(text), settings))


def _models_keys(settings: Settings | ModelSettings | None) -> dict[str, str]:
    models = [m for _, m in settings.models] if isinstance(settings, Settings) else [settings]
    named = [m.api_key_env for m in models if isinstance(m, ModelSettings) and m.api_key_env]
    return {os.environ.get(name, "").strip(): name for name in named}


def _keys_in(name: str, value: str) -> dict[str, str]:
    """A variable may hold a list of keys."""
    whole = [value.strip()] if _ONE_KEY_NAME.search(name) else []
    return dict.fromkeys([*whole, *(each for each in _items(value) if is_key(name, each))], name)


def _keys_in_file(file: str, text: str) -> Iterator[tuple[str, str]]:
    """The keys that a file assigns. A name that it repeats many times is a field of some data."""
    assignments = _ASSIGNMENT.findall(text)
    repeats = Counter(name for name, _ in assignments)
    for name, value in assignments:
        is_sure = _SURE_NAME.search(name)
        if is_sure and _LITERAL.fullmatch(value) and not file.endswith(_TEMPLATES):
            yield value[1:-1], name
        for each in _items(value) if is_sure or repeats[name] <= _MOST_REPEATS else ():
            if is_key(f"{file} {name}", each) and (_is_random(each) or re.search(r"\d", each)):
                yield each, name
    if not file.endswith((*_SETTINGS, *_TEMPLATES)):
        for line in parse_stream(io.StringIO(text)):
            yield from _keys_in(line.key or "", line.value or "").items()


def _items(value: str) -> list[str]:
    return re.findall(r"""[^\s,;"'[\]]{8,}""", value)


def _is_key_file(name: str) -> bool:
    return bool(_ENV_FILE.search(name) or _SETTINGS_FILE.search(name))


def _follow_logs() -> None:
    """Threads may repeat each other's work here, but none goes on before the keys are known."""
    for (log, checkout), start in _logs.copy().items():
        with suppress(OSError, ValueError):
            if log.stat().st_size > start:
                with log.open("rb") as stream:
                    stream.seek(start)
                    *lines, unfinished = stream.read().split(b"\n")
                    end = stream.tell() - len(unfinished)
                for kind, name, *_ in map(json.loads, lines):
                    if kind == "dotenv" or (kind == "read" and _is_key_file(name)):
                        learn_keys([checkout / name])
                if (log, checkout) in _logs:
                    _logs[log, checkout] = end


def _is_random(value: str) -> bool:
    """Whether it is long and unreadable, unlike support-v2 or gpt-4o-mini-2024-07-18."""
    pieces = re.findall(r"[A-Za-z\d]+", value)
    unreadable = sum(len(each) for each in pieces if len(each) >= 28 or not _WORDS.fullmatch(each))
    return unreadable >= 12


def _is_key(value: str) -> bool:
    """A variable such as SSH_KEY_FILE holds only where a key is."""
    return len(value) >= _SHORTEST and not (value[0] == "/" and os.path.exists(value))  # noqa: PTH110


def _without_ends(text: str, key: str, label: str) -> str:
    """Tracebacks and providers shorten a long key to its start and its end."""
    start, end = key[:10], key[-8:]  # a prefix such as "sk-proj-" is no secret
    if len(key) < 3 * _SHORTEST or not (start in text or end in text):
        return text
    pieces = rf"{re.escape(start)}[\w-]*|(?<![\w-])[\w-]*{re.escape(end)}"
    return re.sub(pieces, lambda _: label, text)


def _redacted(value: Any, settings: Settings | None) -> Any:
    if isinstance(value, dict):
        return {k: v if k in _STRUCTURE else _redacted(v, settings) for k, v in value.items()}
    if isinstance(value, list):
        return [_redacted(each, settings) for each in value]
    return redact(value, settings) if isinstance(value, str) else value


@lru_cache(maxsize=4)
def _named_like_keys(variables: tuple[str, ...]) -> list[str]:
    return list(filter(_KEY_NAME.search, variables))
