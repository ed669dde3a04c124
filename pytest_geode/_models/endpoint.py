"""Where a model is, its key, and the pause that its rate limit asks for.

A key is read from the environment at the moment of use and kept on no object, so that no repr
can show it.
"""

import os
import random
import threading
import time
from collections.abc import Callable
from typing import ClassVar
from urllib.parse import urlsplit

from pytest_geode._project.config import ModelSettings
from pytest_geode.errors import GeodeError

_OPENAI_KEYS = ("OPENAI_API_KEY",)
_OPENAI_ACCOUNT = {"openai-organization": "OPENAI_ORG_ID", "openai-project": "OPENAI_PROJECT_ID"}
_ANTHROPIC_KEYS = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")


def _home(settings: ModelSettings) -> str:
    anthropic = settings.api == "anthropic"
    return "https://api.anthropic.com" if anthropic else "https://api.openai.com/v1"


def base_url(settings: ModelSettings) -> str:
    """The address that the format's path follows: with /v1 for OpenAI, without for Anthropic."""
    url = (settings.address or _home(settings)).strip().rstrip("/")
    return url.removesuffix("/v1") if settings.api == "anthropic" else url


def is_official(settings: ModelSettings) -> bool:
    return urlsplit(base_url(settings))[:2] == urlsplit(_home(settings))[:2]


def key_variables(settings: ModelSettings) -> tuple[str, ...]:
    """Where to look for the key. A provider's own key never goes to another `base_url` unasked."""
    if settings.api_key_env:
        return (settings.api_key_env,)
    if settings.api == "local" or (settings.base_url and not is_official(settings)):
        return ()
    return _ANTHROPIC_KEYS if settings.api == "anthropic" else _OPENAI_KEYS


def key_variable(settings: ModelSettings) -> str | None:
    """The name of the variable whose value is sent, if any is."""
    return next(filter(_value, key_variables(settings)), None)


def credentials(settings: ModelSettings) -> dict[str, str]:
    """The headers that say who pays, as the providers' own clients send them."""
    if (variable := key_variable(settings)) is None:
        return {}
    account = _OPENAI_ACCOUNT if variable in _OPENAI_KEYS else {}
    named = {header: _value(name) for header, name in account.items() if _value(name)}
    header = _key_header(settings)
    return named | {header: "Bearer " * (header == "authorization") + _value(variable)}


def _key_header(settings: ModelSettings) -> str:
    if settings.api_key_header:
        return settings.api_key_header.lower()
    if (urlsplit(base_url(settings)).hostname or "").endswith(".azure.com"):
        return "x-api-key" if settings.api == "anthropic" else "api-key"
    return "authorization"


def _value(variable: str) -> str:
    return os.environ.get(variable, "").strip()


def check(settings: ModelSettings) -> None:
    """Refuse a bad address or a missing key, without sending anything."""
    if settings.api != "local" and (problem := address_problem(settings) or _key_problem(settings)):
        raise GeodeError(f"model {settings.model!r}: {problem}")


def address_problem(settings: ModelSettings) -> str | None:
    try:
        url = urlsplit(base_url(settings))
        sound = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        sound = False
    if not sound:
        return "base_url must be an address such as http://localhost:8000/v1."
    if "@" in url.netloc or url.query or url.fragment:
        return "base_url must hold no password or query. Name the key's variable in api_key_env."
    if url.path.endswith(("/chat/completions", "/responses", "/v1/messages")):
        return "base_url must stop before the endpoint's own path. End it at /v1."
    return None


def _key_problem(settings: ModelSettings) -> str | None:
    variable = key_variable(settings)
    if variable is None and (settings.api_key_env or is_official(settings)):
        return (
            f"the environment variable {key_variables(settings)[0]} is not set. Set it to your "
            "key, or name another variable in api_key_env."
        )
    if variable and not all("!" <= character <= "~" for character in _value(variable)):
        return f"{variable} holds a space or a character that no key has. Copy the key again."
    return None


class RateLimit:
    """The pause that all threads keep after one address sent a 429. `answers` counts successes."""

    listener: ClassVar[Callable[[float], None] | None] = None
    imposed_until: ClassVar[float] = 0.0
    _by_address: ClassVar[dict[str, "RateLimit"]] = {}

    def __init__(self) -> None:
        self.answers = 0
        self._until = 0.0
        self._lock = threading.Lock()

    @classmethod
    def of(cls, settings: ModelSettings) -> "RateLimit":
        return cls._by_address.setdefault(base_url(settings), cls())

    def pause(self, seconds: float) -> None:
        with self._lock:
            now, before = time.monotonic(), self._until
            self._until = max(before, now + seconds)
        # Other calls in flight get the same 429, and the listener need hear of it only once.
        if RateLimit.listener and (before <= now or now + seconds > before + 1):
            RateLimit.listener(seconds)

    def wait(self, latest: float) -> bool:
        """Sleep until the pause is over. False, at once, if that is after the time `latest`."""
        while (until := max(self._until, RateLimit.imposed_until)) > (now := time.monotonic()):
            if until > latest:
                return False
            # Threads wake one by one, so that the first new 429 holds the rest back.
            time.sleep((until - now) * random.SystemRandom().uniform(1, 1.1))
        return True


def on_pause(listener: Callable[[float], None] | None) -> None:
    """Have `listener` told the seconds of each pause that a 429 starts in this process."""
    RateLimit.listener = listener


def impose_pause(seconds: float) -> None:
    """Hold back every model's calls for a pause that another process saw. No listener is told."""
    RateLimit.imposed_until = max(RateLimit.imposed_until, time.monotonic() + seconds)
