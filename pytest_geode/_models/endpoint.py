"""A model's server: its address, its key, what its errors mean, and the pause after a 429.

A key is read from the environment at the moment of use and kept on no object, so that no repr
can show it.
"""

import os
import random
import re
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from enum import Enum
from typing import ClassVar
from urllib.parse import urlsplit

from pytest_geode._project.config import ModelSettings
from pytest_geode.errors import AuditError, FailureKind, GeodeError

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


class Cause(Enum):
    """Why a request failed. Each value is the kind of failure that it makes, and the remedy."""

    PASSING = "outage", "Run again later, or raise max_retries and retry_deadline."
    RATE_LIMIT = "outage", "Run again later, with a lower --geode-concurrency or -n."
    TIMEOUT = "outage", "Run again later, or raise timeout."
    DECLINED = "outage", "The server asked for no retry. Run again later."
    UNREACHABLE = "fatal", "Check base_url, and that the server is running."
    CERTIFICATE = (
        "fatal",
        "If a company's own authority signed the certificate, add that authority to the system's "
        "trust store, or name its .pem file in SSL_CERT_FILE.",
    )
    ENVIRONMENT = (
        "fatal",
        "Check HTTPS_PROXY, ALL_PROXY and SSL_CERT_FILE. A SOCKS proxy needs httpx2[socks].",
    )
    GARBLED = "fatal", "Check base_url, and that the server speaks this api."
    KEY = "fatal", "{key}"
    QUOTA = "fatal", "The quota or credit is spent. Add to it, then run again to continue."
    DAILY_QUOTA = "fatal", "The daily quota is spent. Run again once it has renewed."
    NOT_FOUND = "fatal", "Check model and base_url."
    NO_TOOLS = "fatal", "Turn on the server's tool calling, or use a model that has it."
    FILTER = "audit", "The provider's content filter refused this conversation."
    OVERFLOW = "audit", "The request is too long: lower max_turns or max_tokens."
    PROMPT_CUT = (
        "audit",
        "It must have cut the prompt. Enlarge its context window (OLLAMA_CONTEXT_LENGTH for "
        "Ollama).",
    )
    CROWDED = (
        "audit",
        "The server never had room for it: lower max_turns, max_tokens or -n.",
    )
    BAD_CALL = "audit", "The model wrote a tool call that the server could not read."
    BAD_TOOL = "audit", "The provider refused the definition of a tool."
    TOO_LONG = "audit", "Check that the server honours max_tokens."
    REFUSED = (
        "fatal",
        "Change the model's settings to what the server accepts; `omit` leaves a field out.",
    )


class ModelError(AuditError):
    """A call failed for good. `cause` is that of its last request."""

    def __init__(self, message: str, kind: FailureKind, detail: str, cause: Cause) -> None:
        super().__init__(message, kind, detail)
        self.cause = cause


class RequestError(Exception):
    """One request failed. `wait` is the seconds that the server asked for, if it did."""

    def __init__(
        self, cause: Cause, summary: str, detail: str = "", wait: float | None = None
    ) -> None:
        super().__init__(summary)
        self.cause = cause
        self.detail = detail
        self.wait = wait


# Statuses do not tell these apart, and some come with no code, so the body's words must.
# A bad call comes first, since such a body may quote whatever the model wrote.
_WORDS = {
    Cause.BAD_CALL: r"(error parsing|failed to parse) tool call|tool_use_failed"
    r"|malformed_function_call|model produced invalid content",
    Cause.QUOTA: r"insufficient_quota|credit_balance_exhausted|_spend_limit_|usage_limit_exceeded"
    r"|billing_(hard_limit|not_active|error)|credit balance is too low|specified API usage limits",
    Cause.NO_TOOLS: r"not support tool|--jinja|--enable-auto-tool-choice",
    Cause.KEY: r"invalid_api_key|API key not valid|authentication_error",
    Cause.NOT_FOUND: r"model_not_found|not a valid model",
    Cause.FILTER: r"invalid_prompt|content[_ ](policy|filter|management)|(cyber|bio)_policy"
    r"|policy_violation|was flagged",
    Cause.OVERFLOW: r"context[_ ](length|window|size|limit)|(prompt|input) is too long"
    r"|request.too.large|string_above_max_length",
    Cause.BAD_TOOL: r"invalid_function_parameters|invalid schema for function|tools[.\[]\d",
}
# Whatever the status, waiting would not help, or would only swap a bad reply for a better one.
_NEVER_RETRIED = (Cause.BAD_CALL, Cause.QUOTA, Cause.NO_TOOLS, Cause.FILTER)
_BY_STATUS = {401: Cause.KEY, 402: Cause.QUOTA, 403: Cause.KEY, 413: Cause.OVERFLOW}
_DAILY = re.compile(r"per[ _-]?day|daily[ _-]\w*[ _-]?(quota|limit)", re.IGNORECASE)
_WAIT_IN_BODY = re.compile(
    r"(?:retryDelay\W+|(?:try again|retry) (?:in|after) )((?:\d[\d.]* ?[a-z]+ ?)+)", re.IGNORECASE
)
_SECONDS = {"ms": 0.001, "mil": 0.001, "s": 1, "m": 60, "h": 3600}


def classify(status: int, headers: Mapping[str, str], body: str) -> Cause:
    """Why a server answered with this error."""
    named = next((c for c, words in _WORDS.items() if re.search(words, body, re.IGNORECASE)), None)
    passing, told = status in (408, 409, 429) or status >= 500, headers.get("x-should-retry")
    if status == 429 and not named and _DAILY.search(body):
        return Cause.DAILY_QUOTA
    if named not in _NEVER_RETRIED and (told == "true" or (passing and told != "false")):
        if named is Cause.OVERFLOW:
            return Cause.CROWDED
        return Cause.RATE_LIMIT if status == 429 else Cause.PASSING
    if named:
        return named
    if passing:
        return Cause.DECLINED
    if status in (404, 405) or status < 400:
        return Cause.NOT_FOUND
    return _BY_STATUS.get(status, Cause.REFUSED)


def asked_wait(headers: Mapping[str, str], body: str) -> float | None:
    """Seconds until the server invites a retry, in a header or else in its body."""
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        with suppress(KeyError, ValueError):
            if (seconds := float(headers[name]) * unit) >= 0:
                return seconds
    with suppress(KeyError, ValueError, OverflowError):
        if (seconds := parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time()) > 0:
            return seconds
    if named := _WAIT_IN_BODY.search(body):
        parts = re.findall(r"(\d+(?:\.\d+)?) ?(ms|mil|[smh])", named[1].lower())
        return sum(float(number) * _SECONDS[unit] for number, unit in parts) or None
    return None


# Once the server has answered such a request, these no longer prove the settings wrong.
_MEANINGS_ONCE_ANSWERED: dict[Cause, tuple[FailureKind, str]] = {
    Cause.UNREACHABLE: ("outage", "It answered earlier. Run again when it is back."),
    Cause.GARBLED: ("outage", "It answered properly earlier. Run again later."),
    Cause.REFUSED: ("audit", "It accepted other requests with these settings."),
}


def explain(error: RequestError, settings: ModelSettings, answered: bool) -> ModelError:
    """The error for the user. `answered` says whether a request like this one has ever worked."""
    kind, remedy = (_MEANINGS_ONCE_ANSWERED if answered else {}).get(error.cause, error.cause.value)
    variable = key_variable(settings)
    key = f"Check the key in {variable}." if variable else "No key was sent: set api_key_env."
    summary = str(error).rstrip(". ")
    message = (
        f"model {settings.model!r} at {base_url(settings)}: {summary}. {remedy.format(key=key)}"
    )
    return ModelError(message, kind, error.detail, error.cause)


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
