"""Watching the model calls that the agent makes with its own client, for their text and cost."""

import json
import re
import sys
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Any
from urllib.parse import urlsplit

from pytest_geode._models.budget import cost
from pytest_geode._project.config import ModelSettings
from pytest_geode._project.files import MEGABYTE
from pytest_geode._project.records import Usage
from pytest_geode._run.inputs import Seen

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
_TO_A_MODEL = re.compile(rb'"(model|contents)"\s*:')
_LONGEST_REPLY = 16 * MEGABYTE


class _Body:
    """A reply's body, as far as the agent has read it."""

    def __init__(self) -> None:
        self.url, self._body = "", bytearray()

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
        return Usage(calls=1, cost=None)


@dataclass
class _Audit:
    seed: str
    phrases: Mapping[str, str]
    replies: list[_Body] = field(default_factory=list)
    seen: set[Seen] = field(default_factory=set)
    is_exact: bool = True


class AgentCalls:
    """Tells which audit each call belongs to. `current` gives the audit of the calling thread."""

    def __init__(self, current: Callable[[], object]) -> None:
        self._current, self._unwatched = current, dict(_READERS)
        self._audits: dict[object, _Audit] = {}
        self._first_seeds: dict[str, str] = {}
        self._watch_imported()
        sys.addaudithook(self._on_event)

    def begin(self, audit: object, seed: str, phrases: Mapping[str, str]) -> None:
        """`phrases` are pieces of text to look for in the requests, each with its file."""
        self._audits[audit] = _Audit(seed, phrases)

    def end(self, audit: object) -> tuple[Usage, bool, set[Seen]]:
        """The audit's usage, whether that usage is exact, and what its requests revealed."""
        ended = self._audits.pop(audit)
        usages = [reply.usage() for reply in ended.replies]
        is_exact = ended.is_exact and all(usage.input_tokens for usage in usages)
        return sum(usages, Usage()), is_exact, ended.seen

    def _on_event(self, name: str, args: tuple[Any, ...]) -> None:
        if name == "socket.connect":  # by now, the library that connects has been imported
            self._watch_imported()
        elif name == "http.client.send":
            self._owners_of(args[1], args[0].port)

    def _watch_imported(self) -> None:
        for name in [n for n in self._unwatched if hasattr(sys.modules.get(n), "Response")]:
            response = sys.modules[name].Response
            for method in self._unwatched.pop(name, ()):
                copy = _copy_async if method.startswith("a") else _copy
                setattr(response, method, copy(getattr(response, method), self._start_reply))

    def _start_reply(self, response: Any) -> _Body:
        reply = _Body()
        with suppress(RuntimeError, AttributeError):  # an upload, or a response that a test made
            request, is_new = response.request, "geode" not in vars(response)
            response.geode, reply.url = True, str(request.url).partition("?")[0]
            is_ours = request.headers.get("user-agent") == "pytest-geode"
            if is_new and not is_ours and response.status_code < 300:
                body = request.content if hasattr(request, "content") else request.body
                for number, audit in enumerate(
                    owners := self._owners_of(body, urlsplit(reply.url).port)
                ):
                    audit.is_exact &= len(owners) == 1
                    audit.replies += [] if number else [reply]
        return reply

    def _owners_of(self, body: object, port: int | None) -> list[_Audit]:
        """The audits that may have sent a request, if it is one to a model. Notes what it holds.

        On a thread that the agent started itself, it may be that of any audit in flight.
        """
        body = body.encode(errors="replace") if isinstance(body, str) else body
        if not (isinstance(body, bytes) and _TO_A_MODEL.search(body)):
            return []
        known = self._audits.get(self._current())
        for audit in (owners := [known] if known else list(self._audits.values()))[:1]:
            audit.seen.update(Seen("called", str(each)) for each in ([port] if port else (80, 443)))
            with suppress(ValueError, RecursionError):
                text = json.dumps(json.loads(body), ensure_ascii=False) if audit.phrases else ""
                for phrase in filter(text.__contains__, audit.phrases):
                    # Text that only one seed sends is that seed's input.
                    if self._first_seeds.setdefault(phrase, audit.seed) != audit.seed:
                        audit.seen.add(Seen("sent", audit.phrases[phrase]))
        return owners


def _copy(read: Callable[..., Iterator[bytes]], start: Callable[[Any], _Body]) -> object:
    def copying(response: object, *args: object, **kwargs: object) -> Iterator[bytes]:
        reply = start(response)
        for chunk in read(response, *args, **kwargs):
            reply.add(chunk)
            yield chunk

    return copying


def _copy_async(read: Callable[..., Any], start: Callable[[Any], _Body]) -> object:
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
