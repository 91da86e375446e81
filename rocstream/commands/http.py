"""The HTTP server: routes are functions from a request to a reply, behind a few guards."""

import base64
import gzip
import hmac
import io
import json
import logging
import re
import socket
import zlib
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from http import HTTPStatus
from ipaddress import ip_address
from types import MappingProxyType
from typing import Any, NamedTuple, Self
from urllib.parse import parse_qsl
from wsgiref.types import StartResponse, WSGIEnvironment

from rocstream.commands.connections import Listener, Response
from rocstream.errors import UserError

log = logging.getLogger("rocstream")

# No other site may frame the page, and so lead a user to press its buttons.
_ALWAYS = ("X-Content-Type-Options", "nosniff"), ("X-Frame-Options", "SAMEORIGIN")


class Request(NamedTuple):
    path: str
    query: dict[str, str]
    body: bytes = b""
    headers: Mapping[str, str] = MappingProxyType({})
    """By their names in lower case."""


class Reply(NamedTuple):
    body: bytes
    content_type: str = "text/plain; charset=utf-8"
    status: int = HTTPStatus.OK
    headers: tuple[tuple[str, str], ...] = ()

    @classmethod
    def json(cls, data: Any, status: int = HTTPStatus.OK) -> "Reply":
        return cls(json.dumps(data).encode() + b"\n", "application/json", status)

    def response(self) -> Response:
        content = ("Content-Type", self.content_type), ("Content-Length", str(len(self.body)))
        status = f"{self.status:d} {HTTPStatus(self.status).phrase}"
        return status, [*content, *_ALWAYS, *self.headers], self.body


class RefusedError(Exception):
    """Ends a request with this status, and the message as the reply's ``error``."""

    def __init__(self, status: int, message: str, *headers: tuple[str, str]) -> None:
        self.reply = Reply.json({"error": message}, status)._replace(headers=headers)


Route = Callable[[Request], Reply]


def check(problem: Callable[[], str | None]) -> Route:
    """A route for a probe, which answers 503 with the problem if there is one."""

    def route(_request: Request) -> Reply:
        found = problem()
        status = HTTPStatus.SERVICE_UNAVAILABLE if found else HTTPStatus.OK
        return Reply(f"{found or 'ok'}\n".encode(), status=status)

    return route


class Server:
    """Binds at once, and serves from threads while it is used as a context manager.

    A POST needs the token if there is one. With none, it is taken on loopback only, and not from
    another site's page. On loopback it answers to its own names and `allowed_hosts` alone, since
    any site can point a name of its own at loopback and then read the replies.
    """

    def __init__(
        self,
        address: tuple[str, int],
        token: str | None = None,
        max_body_bytes: int = 0,
        allowed_hosts: Iterable[str] = (),
    ) -> None:
        self.gets: dict[str, Route] = {}
        self.posts: dict[str, Route] = {}
        self._token, self._max_body_bytes = token, max_body_bytes
        self._hosts = {"localhost", address[0].lower(), *map(_host_name, allowed_hosts)}
        ipv6 = ":" in address[0]
        try:
            self._socket = socket.create_server(
                address,
                family=socket.AF_INET6 if ipv6 else socket.AF_INET,
                dualstack_ipv6=address[0] == "::",
            )
        except OSError as error:
            where = f"{address[0]}:{address[1]}"
            raise UserError(f"cannot listen on {where}: {error.strerror} (--listen)") from error
        host, port = self._socket.getsockname()[:2]
        self.url = f"http://[{host}]:{port}" if ipv6 else f"http://{host}:{port}"
        self.on_loopback = _is_loopback(host)

    def __enter__(self) -> Self:
        self._listener = Listener(self._socket, self._application, self._screen, _refusal)
        self._listener.start()
        return self

    def __exit__(self, *_exception: object) -> None:
        self._listener.stop()

    def close(self) -> None:
        """Let go of the address, whether or not it has served."""
        self._socket.close()

    def _screen(
        self, method: str, path: str, headers: Mapping[str, str], length: int
    ) -> Response | None:
        try:
            self._admit(method, path, _named(headers.items()), length)
        except RefusedError as refusal:
            return refusal.reply.response()
        return None

    def _application(self, environ: WSGIEnvironment, start: StartResponse) -> Iterable[bytes]:
        method, path = environ["REQUEST_METHOD"], environ["PATH_INFO"]
        headers = _named(
            (name.removeprefix("HTTP_"), value)
            for name, value in environ.items()
            if name.startswith(("HTTP_", "CONTENT_"))
        )
        try:
            route = self._admit(method, path, headers, int(headers.get("content-length") or 0))
            query = dict(parse_qsl(environ["QUERY_STRING"], keep_blank_values=True))
            body = self._body(environ["wsgi.input"], headers) if method == "POST" else b""
            reply = route(Request(path, query, body, headers))
        except RefusedError as refusal:
            reply = refusal.reply
        except Exception:
            log.exception("failed to answer %s %r", method, path[:100])
            reply = Reply.json({"error": "internal error"}, HTTPStatus.INTERNAL_SERVER_ERROR)
        status, reply_headers, body = reply.response()
        start(status, reply_headers)
        if method != "GET":
            return [] if method == "HEAD" else [body]
        # As a file it is sent from where it is, with no copy for each client.
        wrapped: Iterable[bytes] = environ["wsgi.file_wrapper"](io.BytesIO(body))
        return wrapped

    def _admit(self, method: str, path: str, headers: Mapping[str, str], length: int) -> Route:
        """All that can be decided without the body."""
        host = _host_name(headers.get("host", "localhost"))
        if self.on_loopback and not (host in self._hosts or _is_loopback(host)):
            message = f"this server does not answer to {host!r:.100}; see --allow-host"
            raise RefusedError(HTTPStatus.FORBIDDEN, message)
        routes = {"GET": self.gets, "HEAD": self.gets, "POST": self.posts}.get(method, {})
        if path not in routes:
            message = f"{method:.20} is for {', '.join(routes) or 'nothing'}"
            if path in self.gets or path in self.posts:
                allowed = "Allow", "POST" if path in self.posts else "GET, HEAD"
                raise RefusedError(HTTPStatus.METHOD_NOT_ALLOWED, message, allowed)
            raise RefusedError(HTTPStatus.NOT_FOUND, message)
        if method == "POST":
            self._authorize(headers)
        self._check_length(length)
        return routes[path]

    def _authorize(self, headers: Mapping[str, str]) -> None:
        if self._token:
            given = _token_in(headers.get("authorization", ""))
            if not hmac.compare_digest(given, self._token.encode()):
                challenge = "WWW-Authenticate", "Bearer"
                raise RefusedError(HTTPStatus.UNAUTHORIZED, "a bearer token is needed", challenge)
        elif not self.on_loopback:
            raise RefusedError(HTTPStatus.FORBIDDEN, "POST is off: the server has no token set")
        elif self._is_from_another_site(headers):
            raise RefusedError(HTTPStatus.FORBIDDEN, "a POST from another site needs a token")

    def _is_from_another_site(self, headers: Mapping[str, str]) -> bool:
        """Any web page can make a browser post to loopback, but it cannot set these headers."""
        site, origin = headers.get("sec-fetch-site"), headers.get("origin")
        if site not in (None, "same-origin"):
            return True
        if origin is None or (authority := origin.partition("://")[2]) == headers.get("host"):
            return False
        # A proxy may have replaced the Host that the browser asked for.
        return not (site and _host_name(authority) in self._hosts)

    def _check_length(self, length: int) -> None:
        if length > self._max_body_bytes:
            message = f"the body is over {self._max_body_bytes} bytes (--max-body-mb)"
            raise RefusedError(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, message)

    def _body(self, stream: Any, headers: Mapping[str, str]) -> bytes:
        encoding = headers.get("content-encoding", "identity").lower()
        if encoding == "identity":
            return bytes(stream.read())
        if encoding != "gzip":
            message = "send the body uncompressed, or as gzip"
            raise RefusedError(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, message)
        try:
            body = gzip.GzipFile(fileobj=stream, mode="rb").read(self._max_body_bytes + 1)
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            message = f"the gzip data is damaged or cut short: {error}"
            raise RefusedError(HTTPStatus.BAD_REQUEST, message) from error
        self._check_length(len(body))
        return body


def _refusal(status: int, message: str) -> Response:
    return RefusedError(status, message).reply.response()


def _named(headers: Iterable[tuple[str, str]]) -> dict[str, str]:
    """WSGI spells ``Ce-Id`` as ``CE_ID``, and gives each byte of a value as one character."""
    return {
        name.lower().replace("_", "-"): value.encode("latin-1").decode(errors="replace")
        for name, value in headers
    }


def _token_in(authorization: str) -> bytes:
    """A sender that can be given nothing but a URL has the token as that URL's password."""
    scheme, _, credentials = authorization.partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            return base64.b64decode(credentials).partition(b":")[2]
    return credentials.encode() if scheme.lower() == "bearer" else b""


def _host_name(authority: str) -> str:
    return re.sub(r":\d*$", "", authority).strip("[]").lower()


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return False
