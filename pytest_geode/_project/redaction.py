"""Taking keys out of text on its way to the terminal, a report or the store.

Nothing is redacted before it is scored.
"""

import json
import os
import re
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import Any

from dotenv import dotenv_values
from pydantic import BaseModel

from pytest_geode._project.config import ModelSettings, Settings

# Anything shorter is a placeholder such as "EMPTY", and removing it would damage ordinary text.
_SHORTEST = 8
_KEY_NAME = re.compile(
    r"(?i)(key|token|secret|password|passwd|credentials?|(?<![a-z])(pass|pat|auth))(?![a-z])"
)
_KEY_SHAPE = re.compile(
    r"(?<![\w-])(?:sk-|AIza|gsk_|xai-|hf_|gh[opsu]_|github_pat_)(?=[\w-]*[A-Z\d])[\w-]{20,}"
    r"|(?<=Bearer )(?=\S*\d)[\w.~+/=-]{20,}"
)
_URL_PASSWORD = re.compile(r"(://[^\s:/@\"\\]{0,200}:)[^\s/@\"\\]{1,500}(?=@)")
_STRUCTURE = ("role", "kind", "api", "check")
_learned: dict[str, str] = {}
"""The name of each key that no variable named like one holds, by its value."""


def is_key(name: str, value: str) -> bool:
    return bool(_KEY_NAME.search(name)) and _is_key(value)


def learn_keys(files: Iterable[Path]) -> None:
    """Also redact the keys in these files, which an agent may load without exporting them."""
    for file in filter(Path.is_file, files):
        with file.open(encoding="utf-8-sig", errors="replace") as stream:
            values = dotenv_values(stream=stream, interpolate=False)
        _learned.update({value: n for n, value in values.items() if value and is_key(n, value)})


def redact(text: str, settings: Settings | ModelSettings | None = None) -> str:
    """`text` with each key, whole or shortened, replaced by the name of its variable."""
    models = [m for _, m in settings.models] if isinstance(settings, Settings) else [settings]
    named = [m.api_key_env for m in models if isinstance(m, ModelSettings) and m.api_key_env]
    variables = (*_named_like_keys(tuple(os.environ)), *named)
    keys = _learned | {os.environ.get(name, "").strip(): name for name in variables}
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
