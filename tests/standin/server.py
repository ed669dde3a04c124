"""The HTTP server, and the switches that a test sets on it."""

import itertools
import json
import socket
import threading
import traceback
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import tomlkit

from pytest_geode._project.config import ModelSettings
from tests.standin import chat, messages, responses
from tests.standin.neutral import Cut, Endless, Fail, Hang, Raw, Say, Seen, Tokens, Violation
from tests.standin.rules import check_conversation, check_tools

_FORMATS = {"/v1/chat/completions": chat, "/v1/responses": responses, "/v1/messages": messages}
APIS = tuple(wire.API for wire in _FORMATS.values())


class StandIn:
    """Answers with `respond(seen)`, from one thread per connection.

    `validate = False` skips the official types and the rules, for speed. With `key`, other keys get
    a 401 that echoes them. `count(seen)` gives a request's input tokens. Whatever a provider
    would have rejected, and any crash of `respond`, is kept in `violations`. `quirks` holds the
    functions of `quirks.py` by which it behaves as one real provider does. `routes` answers other
    paths, each with a function of the request's body.
    """

    def __init__(self, respond=lambda seen: "OK.", *, validate=True, key=None, tls=None):
        self.respond, self.validate, self.key = respond, validate, key
        self.count = lambda seen: seen.size // 4
        self.requests, self.violations, self.quirks = [], [], []
        self.routes, self.connections = {}, 0
        self.closing = threading.Event()
        self._serial = itertools.count(1)
        self._checking = threading.Lock()  # the packages' lazy imports are not thread-safe
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.standin = self
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"http{'s' * bool(tls)}://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.1,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.closing.set()
        with suppress(OSError):  # wakes the listener, which would else wait out its interval
            self._server.socket.shutdown(socket.SHUT_RDWR)
        self._server.shutdown()
        self._server.server_close()

    def script(self, *answers):
        """Give these answers in order, and the last one from then on."""
        queue = itertools.chain(answers, itertools.repeat(answers[-1]))
        self.respond = lambda seen: next(queue)

    def fields(self, api="openai-chat", model="stand-in", **more):
        url = self.url if api == "anthropic" else f"{self.url}/v1"
        return {"api": api, "model": model, "base_url": url, **more}

    def settings(self, api="openai-chat", model="stand-in", **more):
        return ModelSettings(**self.fields(api, model, **more))

    def toml(self, role, api="openai-chat", model=None, **more):
        """A role's table for pyproject.toml. The model is named after the role by default."""
        table = {role: self.fields(api, model or role, **more)}
        return "\n" + tomlkit.dumps({"tool": {"geode": {"models": table}}})

    def to(self, model):
        return [seen for seen in self.requests if seen.model == model]

    def answer(self, path, headers, data):
        wire = _FORMATS.get(path.partition("?")[0])
        if wire is None:
            route = self.routes.get(path)
            return route(json.loads(data or "{}")) if route else Raw(b"Not Found", 404)
        try:
            answer = self._answer(wire, headers, data)
        except Exception as error:
            known = isinstance(error, Violation)
            self.violations.append(f"{wire.API}: {error}" if known else traceback.format_exc())
            answer = Fail(400, f"the stand-in rejects this: {error!r}")
        if isinstance(answer, Fail):
            return Raw(wire.error(answer), answer.status, answer.headers)
        return answer

    def _answer(self, wire, headers, data):
        body = json.loads(data)
        fields = {"body": body, "headers": headers, "size": len(data), "seed": body.get("seed")}
        seen = Seen(api=wire.API, model=body["model"], **wire.read(body), **fields)
        self.requests.append(seen)
        if self.key and headers.get("authorization") != f"Bearer {self.key}":
            return Fail(401, f"Incorrect API key provided: {headers.get('authorization')}")
        if refusal := next(filter(None, (quirk(seen) for quirk in self.quirks)), None):
            return refusal
        if self.validate:
            with self._checking:
                wire.check_request(body, headers)
            check_conversation(seen)
            check_tools(seen)
        answer = self.respond(seen)
        if isinstance(answer, Fail | Raw | Hang | Cut | Endless):
            return answer
        if not isinstance(answer, Say):
            answer = Say(answer if isinstance(answer, str) else json.dumps(answer))
        said = len(answer.text + answer.reasoning + str(answer.calls))
        tokens = answer.tokens or Tokens(self.count(seen), said // 4 + 1)
        payload = wire.write(answer, tokens, body, next(self._serial))
        if self.validate:
            with self._checking:
                wire.check_reply(payload)
        return Raw(payload)


class _Server(ThreadingHTTPServer):
    request_queue_size = 512


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.standin.connections += 1
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, *args):
        pass

    def do_POST(self):
        standin = self.server.standin
        data = self.rfile.read(int(self.headers.get("content-length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        answer = Hang() if standin.closing.is_set() else standin.answer(self.path, headers, data)
        self.close_connection = not isinstance(answer, Raw)
        match answer:
            case Raw(body, status, extra):
                data = body if isinstance(body, bytes) else json.dumps(body).encode()
                self._start(status, {"content-length": len(data), **extra}, data)
            case Cut():
                self._start(200, {"content-length": 1000}, b'{"id": "cut')
            case Endless(size, pause):
                self._start(200, {}, b"")
                while not standin.closing.wait(pause):
                    self.wfile.write(b" " * size)
            case Hang():
                standin.closing.wait()

    def do_GET(self):
        self.do_POST()

    def _start(self, status, headers, data):
        self.send_response(status)
        for name, value in {"content-type": "application/json", **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)
