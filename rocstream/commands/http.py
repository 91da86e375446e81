"""A small HTTP server: routes are functions from a request to a reply."""

import hmac
import json
import logging
import socket
import socketserver
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from ipaddress import ip_address
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlsplit

log = logging.getLogger("rocstream")

_TIMEOUT_S = 30
_DRAIN_S = 2.0
_MAX_BODIES = 16


class Request(NamedTuple):
    path: str
    query: dict[str, str]
    body: bytes = b""


class Reply(NamedTuple):
    body: bytes
    content_type: str = "text/plain; charset=utf-8"
    status: int = HTTPStatus.OK
    headers: tuple[tuple[str, str], ...] = ()

    @classmethod
    def json(cls, data: Any, status: int = HTTPStatus.OK) -> "Reply":
        return cls(json.dumps(data).encode() + b"\n", "application/json", status)


class RefusedError(Exception):
    """Ends a request with this status, and the message as the reply's ``error``."""

    def __init__(self, status: HTTPStatus, message: str, *headers: tuple[str, str]) -> None:
        self.reply = Reply.json({"error": message}, status)._replace(headers=headers)


Route = Callable[[Request], Reply]


def check(problem: Callable[[], str | None]) -> Route:
    """A route for a probe, which answers 503 with the problem if there is one."""

    def route(_request: Request) -> Reply:
        found = problem()
        status = HTTPStatus.SERVICE_UNAVAILABLE if found else HTTPStatus.OK
        return Reply(f"{found or 'ok'}\n".encode(), status=status)

    return route


class Server(socketserver.ThreadingTCPServer):
    """Binds at once, and serves from a thread while it is used as a context manager.

    A POST needs the bearer token if there is one. With none, it is taken on loopback only.
    """

    allow_reuse_address = daemon_threads = True
    request_queue_size = 128

    def __init__(
        self, address: tuple[str, int], token: str | None = None, max_body_bytes: int = 0
    ) -> None:
        self.gets: dict[str, Route] = {}
        self.posts: dict[str, Route] = {}
        self.token, self.max_body_bytes = token, max_body_bytes
        self.bodies = threading.Semaphore(_MAX_BODIES)
        self.address_family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        try:
            super().__init__(address, _Handler)
        except OSError as error:
            host, port = address
            raise OSError(f"cannot listen on {host}:{port}: {error.strerror} (--listen)") from error

    @property
    def on_loopback(self) -> bool:
        return ip_address(str(self.server_address[0])).is_loopback

    @property
    def url(self) -> str:
        host, port = self.server_address[:2]
        return f"http://[{host!s}]:{port}" if ":" in str(host) else f"http://{host!s}:{port}"

    def __enter__(self) -> "Server":
        threading.Thread(target=self.serve_forever, args=(0.1,), daemon=True).start()
        return self

    def __exit__(self, *_exception: object) -> None:
        self.shutdown()
        self.server_close()

    def handle_error(self, request: Any, client_address: Any) -> None:
        log.debug("a connection from %s broke", client_address, exc_info=True)


class _Handler(BaseHTTPRequestHandler):
    server: Server
    protocol_version = "HTTP/1.1"
    timeout = _TIMEOUT_S
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        self._answer(self.server.gets)

    do_HEAD = do_GET

    def do_POST(self) -> None:
        self._answer(self.server.posts)

    def _answer(self, routes: Mapping[str, Route]) -> None:
        self._unread = self.command == "POST"
        try:
            reply = self._route(routes)
        except RefusedError as refusal:
            reply = refusal.reply
        except OSError:
            raise
        except Exception:
            log.exception("failed to answer %s %r", self.command, self.path[:100])
            reply = Reply.json({"error": "internal error"}, HTTPStatus.INTERNAL_SERVER_ERROR)
        self.send_response(reply.status)
        self.send_header("Content-Type", reply.content_type)
        self.send_header("Content-Length", str(len(reply.body)))
        self.send_header("X-Content-Type-Options", "nosniff")
        for header in (*reply.headers, *[("Connection", "close")] * self._unread):
            self.send_header(*header)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(reply.body)
        if self._unread:
            self._drain()

    def _route(self, routes: Mapping[str, Route]) -> Reply:
        url = urlsplit(self.path)
        if url.path not in routes:
            other = url.path in self.server.gets or url.path in self.server.posts
            status = HTTPStatus.METHOD_NOT_ALLOWED if other else HTTPStatus.NOT_FOUND
            raise RefusedError(status, f"{self.command} is for {', '.join(routes) or 'nothing'}")
        request = Request(url.path, dict(parse_qsl(url.query, keep_blank_values=True)))
        if self.command != "POST":
            return routes[url.path](request)
        self._authorize()
        with self.server.bodies:
            return routes[url.path](request._replace(body=self._body()))

    def _authorize(self) -> None:
        if self.server.token:
            scheme, _, given = self.headers.get("Authorization", "").partition(" ")
            expected = self.server.token.encode()
            if scheme.lower() != "bearer" or not hmac.compare_digest(given.encode(), expected):
                challenge = "WWW-Authenticate", "Bearer"
                raise RefusedError(HTTPStatus.UNAUTHORIZED, "a bearer token is needed", challenge)
        elif not self.server.on_loopback:
            raise RefusedError(HTTPStatus.FORBIDDEN, "POST is off: the server has no token set")
        elif "Origin" in self.headers:  # any web page can make a browser post to loopback
            raise RefusedError(HTTPStatus.FORBIDDEN, "a POST from a browser needs a token")

    def _body(self) -> bytes:
        if self.headers.get("Content-Encoding", "identity") != "identity":
            raise RefusedError(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, "send the body uncompressed")
        if self.headers.get("Transfer-Encoding", "").lower() == "chunked":
            body = bytearray()
            while chunk := self._read(self.rfile.readline(100).split(b";")[0], 16, len(body)):
                body += chunk
                self.rfile.readline(3)
            self.rfile.readline(3)
            self._unread = False
            return bytes(body)
        whole = self._read(self.headers.get("Content-Length", "0"), 10, 0)
        self._unread = False
        return whole

    def _read(self, length: str | bytes, base: int, so_far: int) -> bytes:
        try:
            size = int(length, base)
        except ValueError:
            size = -1
        if so_far + size > self.server.max_body_bytes:
            message = f"the body is over {self.server.max_body_bytes} bytes (--max-body-mb)"
            raise RefusedError(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, message)
        if size < 0 or len(data := self.rfile.read(size)) < size:
            raise RefusedError(HTTPStatus.BAD_REQUEST, "the body does not have its stated length")
        return data

    def _drain(self) -> None:
        """Closing with input unread would reset the connection, and the reply would be lost."""
        deadline = time.monotonic() + _DRAIN_S
        with suppress(OSError):
            self.connection.shutdown(socket.SHUT_WR)
            self.connection.settimeout(_DRAIN_S)
            while time.monotonic() < deadline and self.connection.recv(1 << 20):
                pass

    def version_string(self) -> str:
        return "rocstream"

    def log_message(self, format: str, *args: Any) -> None:
        """Scrapes and probes would flood the log."""
