"""Watching the model calls that the agent makes with its own client: text, cost and errors."""

import json
import re
import sys
import traceback
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Any
from urllib.parse import urlsplit

from pytest_geode._models.budget import cost, uncounted
from pytest_geode._models.endpoint import Cause, asked_wait, classify
from pytest_geode._project.chats import chat_messages
from pytest_geode._project.config import ModelSettings
from pytest_geode._project.files import MEGABYTE
from pytest_geode._project.records import Failure, Transcript, Usage, digest, encodable
from pytest_geode._run.inputs import ASKED, CACHED, CALLER, CLIENT, SILENT, Seen
from pytest_geode._run.messages import ArmSetup

# The methods through which each HTTP library reads a reply. Most providers' SDKs use the first two.
_READERS = {
    "httpx": ("iter_bytes", "aiter_bytes"),
    "httpx2": ("iter_bytes", "aiter_bytes"),
    "requests": ("iter_content",),
}
# A count that only one API reports, and how genai-prices names that API.
_FORMATS = {
    "promptTokenCount": ("google", "default"),
    "completion_tokens": ("openai", "chat"),
    "prompt_tokens": ("openai", "embeddings"),
    "total_tokens": ("openai", "responses"),
    "output_tokens": ("anthropic", "default"),
}
_SDKS = "openai", "anthropic", "google.genai", "litellm"
_INPUT_FIELDS = {"messages", "input", "inputs", "prompt", "texts", "documents"}
_MODEL = re.compile(rb'"model"\s*:\s*"([^"]*)')
_FOR_EMBEDDING = re.compile(rb'"encoding_format"\s*:|"model"\s*:\s*"[^"]*embed')
_LONGEST_REPLY, _LONGEST_SHOWN = 16 * MEGABYTE, MEGABYTE // 4
_REPEATS_OF_A_CACHE = 5
_OUTAGES = Cause.PASSING, Cause.RATE_LIMIT, Cause.DECLINED
_ACCOUNT_ERRORS = Cause.KEY, Cause.QUOTA, Cause.DAILY_QUOTA


class _Exchange:
    """A request, and its reply as far as the agent has read it. With no reply, `status` is 0."""

    def __init__(self, request: bytes = b"") -> None:
        self.url, self.request, self.status, self._body = "", request, 0, bytearray()
        self.headers: Mapping[str, str] = {}
        self.timed_out = False
        """A change can make a model run on, so the provider is not blamed for this."""

    @property
    def answered(self) -> bool:
        return 0 < self.status < 300

    def add(self, chunk: bytes | str) -> None:
        if len(self._body) < _LONGEST_REPLY:
            self._body += chunk.encode(errors="replace") if isinstance(chunk, str) else chunk

    def usage(self) -> Usage:
        """A stream reports its tokens in several events, or not at all."""
        import genai_prices

        counts: dict[str, Any] = {}
        model = ""
        with suppress(ValueError, TypeError, AttributeError, StopIteration, RecursionError):
            events = re.findall(rb'(?m)^data:(.*"usage.*)', self._body) or [self._body]
            for event in map(json.loads, events):
                event = event.get("response") or event.get("message") or event
                given = event.get("usage") or event.get("usageMetadata") or {}
                counts |= {name: count for name, count in given.items() if count is not None}
                model = event.get("model") or event.get("modelVersion") or model
            maker, api = next(_FORMATS[name] for name in _FORMATS if name in counts)
            body = {"usage": counts, "usageMetadata": counts}
            found = genai_prices.extract_usage(body, provider_id=maker, api_flavor=api).usage
            names = "input_tokens", "cache_read_tokens", "cache_write_tokens", "output_tokens"
            usage = Usage(calls=1, **{name: getattr(found, name) or 0 for name in names})
            price = cost(_settings(model, self.url), usage) if model else None
            return usage.model_copy(update={"cost": price})
        return Usage(calls=1, cost=None) + self.estimate()

    def estimate(self) -> Usage:
        """A stream has about one event for each token."""
        named = _MODEL.search(self.request)
        settings = _settings(named[1].decode(errors="replace") if named else "", self.url)
        output = self._body.count(b"data:") or len(self._body) // 3
        return uncounted(settings, len(self.request), output)

    def outage(self) -> tuple[Failure, float | None] | None:
        """If the provider was at fault: the failure and, for a rate limit, the seconds to wait."""
        if self.answered or self.timed_out:
            return None
        text = self._body[:2000].decode(errors="replace")
        cause = classify(self.status, self.headers, text) if self.status else Cause.PASSING
        if cause not in (*_OUTAGES, *_ACCOUNT_ERRORS):
            return None
        got = f"HTTP {self.status}: {' '.join(text.split())[:200]}" if self.status else "no reply"
        is_fatal, wait = cause in _ACCOUNT_ERRORS, min(asked_wait(self.headers, text) or 0, 120)
        remedy = "Check its key and quota, then run again." if is_fatal else "Run again later."
        message = f"the agent's call to {urlsplit(self.url).hostname} got {got}. {remedy}"
        failure = Failure(kind="fatal" if is_fatal else "outage", message=encodable(message))
        return failure, wait if cause is Cause.RATE_LIMIT else None

    def transcript(self) -> Transcript | None:
        """The conversation without its instructions, if its form is known. A stream's is not."""
        if len(self.request) + len(self._body) > _LONGEST_SHOWN:
            return None
        with suppress(ValueError, TypeError, LookupError, AttributeError, RecursionError):
            request, reply = json.loads(self.request), json.loads(self._body)
            asked = request.get("messages") or request["input"]
            asked = [{"role": "user", "content": asked}] if isinstance(asked, str) else asked
            said = reply.get("output") or [
                reply["choices"][0]["message"] if "choices" in reply else reply
            ]
            messages = chat_messages([*asked, *said], text_only=False)
            return Transcript(messages=tuple(each for each in messages if each.role != "system"))
        return None


@dataclass
class AuditCalls:
    """One audit's calls. `is_exact` is false if some of them may be another audit's."""

    seed: str
    setup: ArmSetup
    is_repeat: bool
    """Whether an earlier audit of this seed called a model from this process."""
    has_asked: bool = False
    calls: list[_Exchange] = field(default_factory=list)
    unread: Counter[bytes] = field(default_factory=Counter)
    """The requests whose replies were not seen, as with urllib."""
    seen: set[Seen] = field(default_factory=set)
    is_exact: bool = True

    def usage(self) -> Usage:
        made = [*(c for c in self.calls if c.answered), *map(_Exchange, self.unread.elements())]
        timed_out = (call.estimate() for call in self.calls if call.timed_out)
        return sum((*(call.usage() for call in made), *timed_out), Usage())

    def outage(self) -> tuple[Failure, float | None] | None:
        """That of the last call. The agent got over any earlier one."""
        return self.calls[-1].outage() if self.calls and self.is_exact else None

    def transcript(self) -> Transcript | None:
        """The latest state of the first conversation. A later one may be the test's own judge."""
        calls = [call for call in self.calls if call.answered and self.is_exact]
        first = calls[0].transcript() if calls else None
        later = filter(None, (call.transcript() for call in calls[:0:-1] if first))
        return next((t for t in later if first and t.messages[:1] == first.messages[:1]), first)


class AgentCalls:
    """Tells which audit each call belongs to. `current` gives the audit of the calling thread."""

    def __init__(self, current: Callable[[], object]) -> None:
        self._current, self._unwatched = current, dict(_READERS)
        self._audits: dict[object, AuditCalls] = {}
        self._first_seeds: dict[str, str] = {}
        self._asking_seeds: dict[str, set[str]] = {}
        self._have_asked: set[tuple[str, str]] = set()
        self._repeats = Counter[bool]()
        """The audits of seeds that had called a model before, by whether they called one again."""
        self._watch_imported()
        sys.addaudithook(self._on_event)

    def begin(self, audit: object, seed: str, setup: ArmSetup) -> None:
        """`setup` has pieces of text to look for in the requests."""
        self._audits[audit] = AuditCalls(seed, setup, (setup.key, seed) in self._have_asked)

    def end(self, audit: object) -> AuditCalls:
        calls = self._audits.pop(audit)
        calls.seen.update(Seen(CLIENT, name) for name in _SDKS if name in sys.modules)
        return calls

    def signs_of_a_cache(self, calls: AuditCalls) -> Iterator[Seen]:
        """SILENT for a scored audit with no model call; CACHED if repeated seeds never make one."""
        if not calls.is_exact:
            return
        self._repeats[calls.has_asked] += calls.is_repeat
        if calls.has_asked:
            self._have_asked.add((calls.setup.key, calls.seed))
        else:
            yield Seen(SILENT, "")
        if self._repeats[False] >= _REPEATS_OF_A_CACHE and not self._repeats[True]:
            yield Seen(CACHED, "")

    def _on_event(self, name: str, args: tuple[Any, ...]) -> None:
        if name == "socket.connect":  # by now, the library that connects has been imported
            self._watch_imported()
        elif name == "http.client.send":
            for audit in self._owners_of(body := _as_bytes(args[1]))[:1]:
                audit.unread[body] += 1

    def _watch_imported(self) -> None:
        for name in [n for n in self._unwatched if hasattr(sys.modules.get(n), "Response")]:
            library = sys.modules[name]
            for method in self._unwatched.pop(name, ()):
                copy = _copy_async if method.startswith("a") else _copy
                read = copy(getattr(library.Response, method), self._start_reply)
                setattr(library.Response, method, read)
            if error := getattr(library, "RequestError", None):
                error.request = self._watched(error.request)

    def _watched(self, request: Any) -> Any:
        """httpx sets this property of the error that it raises when a request gets no reply."""

        def note(error: object, value: object) -> None:
            call = _Exchange()
            call.timed_out = type(error).__name__ == "ReadTimeout"
            self._add(call, value)
            request.fset(error, value)

        return request.setter(note)

    def _start_reply(self, response: Any) -> _Exchange:
        call = _Exchange()
        with suppress(RuntimeError, AttributeError):  # a response that a test made
            call.status, call.headers = response.status_code, response.headers
            if "geode" not in vars(response):
                response.geode = True
                self._add(call, response.request)
        return call

    def _add(self, call: _Exchange, request: Any) -> None:
        with suppress(RuntimeError, AttributeError):  # an upload
            if request.headers.get("user-agent") != "pytest-geode":
                body = request.content if hasattr(request, "content") else request.body
                call.url, call.request = str(request.url).partition("?")[0], _as_bytes(body)
                for audit in self._owners_of(call.request)[:1]:
                    audit.calls.append(call)
                    audit.unread[call.request] -= 1

    def _owners_of(self, body: bytes) -> list[AuditCalls]:
        """The audits that may have sent a request, if it is one to a model. Notes what it holds.

        On a thread that the agent started itself, it may be that of any audit in flight.
        """
        if not (fields := _model_request(body)):
            return []
        known = self._audits.get(self._current())
        for audit in (owners := [known] if known else list(self._audits.values())):
            audit.is_exact &= len(owners) == 1
        for audit in owners[:1]:
            is_first = not (audit.has_asked or _FOR_EMBEDDING.search(body))
            if is_first:
                audit.has_asked = True
                audit.seen.update(_callers())
            if audit.setup.phrases or (is_first and audit.setup.prompts):
                self._search(audit, json.dumps(fields, ensure_ascii=False), is_first)
        return owners

    def _search(self, audit: AuditCalls, request: str, is_first: bool) -> None:
        for phrase in filter(request.__contains__, audit.setup.phrases):
            # Text that only one seed sends is that seed's input.
            if self._first_seeds.setdefault(phrase, audit.seed) != audit.seed:
                audit.seen.add(Seen("sent", audit.setup.phrases[phrase]))
        for phrase in filter(request.__contains__, audit.setup.prompts if is_first else ()):
            if len(seeds := self._asking_seeds.setdefault(phrase, set())) < 2:
                seeds.add(audit.seed)
                audit.seen.add(Seen(ASKED, f"{digest(phrase)} {audit.seed}"))


def _model_request(body: bytes) -> dict[str, Any] | None:
    """Its fields, if it asks a model. A log line or a trace may merely name one."""
    with suppress(ValueError, TypeError, AttributeError, RecursionError):
        fields: dict[str, Any] = json.loads(body)
        if fields.get("contents") or ("model" in fields and _INPUT_FIELDS & fields.keys()):
            return fields
    return None


def _as_bytes(body: object) -> bytes:
    body = body.encode(errors="replace") if isinstance(body, str) else body
    return body if isinstance(body, bytes) else b""


def _callers() -> Iterator[Seen]:
    for frame, _ in traceback.walk_stack(sys._getframe()):
        module, code = str(frame.f_globals.get("__name__")), frame.f_code
        if "site-packages" not in code.co_filename:
            yield Seen(CALLER, f"{module}:{code.co_qualname.partition('.')[0]}")


def _copy(read: Callable[..., Iterator[bytes]], start: Callable[[Any], _Exchange]) -> object:
    def copying(response: object, *args: object, **kwargs: object) -> Iterator[bytes]:
        reply = start(response)
        for chunk in read(response, *args, **kwargs):
            reply.add(chunk)
            yield chunk

    return copying


def _copy_async(read: Callable[..., Any], start: Callable[[Any], _Exchange]) -> object:
    async def copying(response: object, *args: object, **kwargs: object) -> AsyncIterator[bytes]:
        reply = start(response)
        async with aclosing(read(response, *args, **kwargs)) as chunks:
            async for chunk in chunks:
                reply.add(chunk)
                yield chunk

    return copying


@cache
def _settings(model: str, url: str) -> ModelSettings:
    return ModelSettings.model_construct(api="openai-chat", model=model, base_url=url)
