"""One HTTP request, bounded in size and time. Nothing that leaves this module holds a key."""

import json
import os
import socket
import ssl
import time
from collections.abc import Mapping
from functools import cache
from typing import Any

import httpx2

from pytest_geode._models import Json
from pytest_geode._models.endpoint import (
    Cause,
    RequestError,
    asked_wait,
    classify,
    credentials,
    key_variable,
)
from pytest_geode._project.config import ModelSettings
from pytest_geode._project.files import MEGABYTE
from pytest_geode._project.redaction import redact

MAX_REPLY_BYTES = 16 * MEGABYTE
_CONNECT_SECONDS = 5.0
_DETAIL_CHARACTERS = 4000
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_parsed_url = cache(httpx2.URL)


def send(
    settings: ModelSettings, url: str, headers: Mapping[str, str], body: Json | None, seconds: float
) -> Json:
    """The JSON object that the server answers with in `seconds`, or a `RequestError`.

    With no `body`, the request is a GET.
    """
    try:
        return _send(settings, url, headers, body, seconds)
    except BaseException as error:
        # pytest prints the arguments and locals of every frame, and those below this hold the key.
        error.__context__ = error.__cause__ = None
        raise error.with_traceback(None) from None


def failure(status: int, headers: Mapping[str, str], text: str) -> RequestError:
    """What an error reply amounts to, in the server's own words."""
    detail = text[:_DETAIL_CHARACTERS]
    wait = asked_wait(headers, detail)
    summary = f"HTTP {status}: {' '.join(_words(text).split())[:400] or 'no message'}"
    if wait is not None and wait >= 1:
        summary += f" (retry after {wait:.0f} s)"
    return RequestError(classify(status, headers, detail), summary, detail, wait)


def garbled(text: str) -> RequestError:
    summary = f"the reply is not in the expected format: {text[:100]!r}"
    return RequestError(Cause.GARBLED, summary, text[:_DETAIL_CHARACTERS])


@cache
def _client(pid: int, direct: bool) -> httpx2.Client:
    """Pools last as long as the process, but a forked child must not share its parent's sockets.

    A `direct` one is for plain HTTP on this machine, and loads neither proxies nor certificates.
    """
    try:
        return httpx2.Client(
            headers={"content-type": "application/json", "user-agent": "pytest-geode"},
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=None),
            trust_env=not direct,
            verify=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT) if direct else True,
        )
    except (ImportError, ValueError, OSError) as error:
        # Only the type is named, because a proxy's address may hold a password.
        summary = f"no connection can be set up ({type(error).__name__})"
        raise RequestError(Cause.ENVIRONMENT, summary) from None


def _send(
    settings: ModelSettings, url: str, headers: Mapping[str, str], body: Json | None, seconds: float
) -> Json:
    try:
        response, data = _fetch(settings, url, headers, body, seconds)
    except (httpx2.HTTPError, httpx2.InvalidURL, UnicodeError) as error:
        raise _transport_failure(error, settings, seconds) from None
    text = _plain_json(data)
    if not response.is_success:
        raise failure(response.status_code, response.headers, redact(text, settings))
    if not isinstance(payload := _parse(text), dict):
        raise garbled(redact(text, settings))
    # A model's words are scored as they came, unless the server echoes the key that it was sent.
    variable = key_variable(settings)
    if payload.get("error") or (variable and os.environ[variable].strip() in text):
        return _parse(redact(text, settings)) or {}
    return payload


def _fetch(
    settings: ModelSettings, url: str, headers: Mapping[str, str], body: Json | None, seconds: float
) -> tuple[httpx2.Response, bytearray]:
    deadline = time.monotonic() + seconds
    address = _parsed_url(url)
    # ASCII, so lone surrogates survive
    content = None if body is None else json.dumps(body, separators=(",", ":"))
    with _client(os.getpid(), address.scheme == "http" and address.host in _LOOPBACK).stream(
        "POST" if content else "GET",
        address,
        content=content,
        headers=credentials(settings) | {name.lower(): value for name, value in headers.items()},
        timeout=httpx2.Timeout(seconds, connect=min(_CONNECT_SECONDS, seconds)),
        extensions={"trace": _keep_alive},
    ) as response:
        data = bytearray()
        for chunk in response.iter_bytes():
            data += chunk
            if len(data) > MAX_REPLY_BYTES:
                limit = f"{MAX_REPLY_BYTES // MEGABYTE} MB"
                raise RequestError(Cause.TOO_LONG, f"the reply is over the limit of {limit}")
            if time.monotonic() > deadline:
                raise httpx2.ReadTimeout("the reply does not end")
    return response, data


def _keep_alive(event: str, info: Mapping[str, Any]) -> None:
    """Routers drop a connection that is silent for the minutes that a model may think."""
    if event == "connection.connect_tcp.complete":
        connection = info["return_value"].get_extra_info("socket")
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        if idle := getattr(socket, "TCP_KEEPIDLE", None):
            connection.setsockopt(socket.IPPROTO_TCP, idle, 60)


def _transport_failure(error: Exception, settings: ModelSettings, seconds: float) -> RequestError:
    reason = redact(str(error), settings) or type(error).__name__
    match error:
        case httpx2.ConnectError() if _is_untrusted(error):
            return RequestError(Cause.CERTIFICATE, f"its certificate is not trusted ({reason})")
        case httpx2.ConnectError() | httpx2.ConnectTimeout() | httpx2.ProxyError():
            return RequestError(Cause.UNREACHABLE, f"cannot connect ({reason})")
        case httpx2.TimeoutException():
            return RequestError(Cause.TIMEOUT, f"timed out after {seconds:.3g} s")
        case httpx2.LocalProtocolError() | httpx2.InvalidURL() | UnicodeError():
            return RequestError(Cause.REFUSED, f"base_url or headers cannot be sent ({reason})")
    return RequestError(Cause.PASSING, f"the connection broke ({reason})")


def _is_untrusted(error: BaseException | None) -> bool:
    while error and not isinstance(error, ssl.SSLCertVerificationError):
        error = error.__cause__ or error.__context__
    return error is not None


def _parse(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def _plain_json(data: bytearray) -> str:
    """The body without needless escapes, which could hide a key, or half-characters."""
    text = data.decode(errors="replace")
    if (value := _parse(text)) is None:
        return text
    return json.dumps(value, ensure_ascii=False).encode(errors="replace").decode()


def _words(text: str) -> str:
    match _parse(text):
        case {"error": {"message": str(words)}} | {"error": str(words)} | {"message": str(words)}:
            return words
        case [{"error": {"message": str(words)}}]:
            return words
    return text
