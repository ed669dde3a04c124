"""Taking keys out of text before it is shown or stored."""

import json
import os
from functools import lru_cache
from typing import Any

from pytest_geode._project.config import ModelSettings, Settings
from pytest_geode._project.records import AuditResult

# Anything shorter is a placeholder such as "EMPTY", and removing it would damage ordinary text.
_SHORTEST_KEY = 8
_SECRET_ENDINGS = ("_KEY", "_TOKEN", "_SECRET", "_PASSWORD")


def redact(text: str, settings: Settings | ModelSettings) -> str:
    """`text` with each key replaced by the name of its variable.

    Besides the configured keys, that covers any variable named like one: a user's own agent may
    put its key in a traceback.
    """
    models = [m for _, m in settings.models] if isinstance(settings, Settings) else [settings]
    named = (model.api_key_env for model in models if isinstance(model, ModelSettings))
    variables = (*_named_like_keys(tuple(os.environ)), *filter(None, named))
    keys = {os.environ.get(variable, "").strip(): variable for variable in variables}
    # Longest first, in case one key contains another.
    for key in sorted(keys, key=len, reverse=True):
        if len(key) >= _SHORTEST_KEY:
            text = text.replace(key, f"[{keys[key]}]")
            text = text.replace(json.dumps(key)[1:-1], f"[{keys[key]}]")
    return text


def redacted_json(result: AuditResult, settings: Settings) -> str:
    """A result as JSON, with keys taken out of its texts but not its numbers or names."""
    text = result.model_dump_json(exclude_defaults=True)
    if redact(text, settings) == text:
        return text
    return json.dumps(_redacted(json.loads(text), settings))


def _redacted(value: Any, settings: Settings) -> Any:
    if isinstance(value, dict):
        return {k: v if k == "role" else _redacted(v, settings) for k, v in value.items()}
    if isinstance(value, list):
        return [_redacted(each, settings) for each in value]
    return redact(value, settings) if isinstance(value, str) else value


@lru_cache(maxsize=4)
def _named_like_keys(variables: tuple[str, ...]) -> list[str]:
    return [name for name in variables if name.upper().endswith(_SECRET_ENDINGS)]
