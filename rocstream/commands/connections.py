"""Waitress, fitted so that no client can hold up another or use up the process's resources.

Waitress reads whole requests in one thread, keeping large bodies in temporary files, and hands them
to others. This adds deadlines for slow clients, early refusals, and a queue for each kind of work.
"""

import logging
import socket
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any
from wsgiref.types import WSGIApplication

from waitress import wasyncore
from waitress.adjustments import Adjustments
from waitress.channel import HTTPChannel
from waitress.parser import HTTPRequestParser
from waitress.server import TcpWSGIServer
from waitress.task import ThreadedTaskDispatcher
from waitress.utilities import Error

# Each may also hold a temporary file, and most systems allow a process 1,024 open files.
MAX_CONNECTIONS = 256
TIMEOUT_S = 30.0
# A client's timeout is put off by a second for each so many bytes that it sends or takes.
_BYTES_PER_S = 10_000
# When there is no room, a connection that has kept us waiting for this long makes way.
_CROWDED_TIMEOUT_S = 0.5
_LINGER_S = 5.0
_SMALL_BODY_BYTES = 1 << 17
_CHUNKED_STEP_BYTES = 1 << 14
# One thread takes all large bodies, so that only one of them is ever in memory.
_THREADS = {"reads": 4, "small posts": 16, "large posts": 1}
_NO_ROOM = "the body cannot be kept; nothing was taken, so send it again. The temporary disk says"

Response = tuple[str, list[tuple[str, str]], bytes]
"""The status line, the headers and the body."""
Screen = Callable[[str, str, Mapping[str, str], int], Response | None]
"""From a request's method, path, headers and length so far: the refusal, if there is one."""


class Listener(TcpWSGIServer):
    """Serves an application on a bound socket, from `start` until `stop`."""

    def __init__(
        self,
        bound: socket.socket,
        application: WSGIApplication,
        screen: Screen,
        refusal: Callable[[int, str], Response],
    ) -> None:
        self.screen, self.refusal = screen, refusal
        self.sockets: dict[int, Any] = {}
        self._queues = {kind: ThreadedTaskDispatcher() for kind in _THREADS}
        self._thread = threading.Thread(target=self._serve, name="http", daemon=True)
        self._stopping = False
        limits = Adjustments(
            ident="rocstream",
            connection_limit=MAX_CONNECTIONS,
            max_request_header_size=1 << 16,
            max_request_body_size=1 << 62,  # the screen has the limit
            inbuf_overflow=_SMALL_BODY_BYTES,
            recv_bytes=1 << 20,
            channel_timeout=10**9,  # `_close_overdue` has the deadlines
            log_socket_errors=False,
            clear_untrusted_proxy_headers=False,
        )
        limits.send_bytes = 1 << 14  # so that a small reply's headers and body go in one packet
        address = bound.family, bound.type, bound.proto, bound.getsockname()
        super().__init__(
            application,
            self.sockets,
            _sock=bound,
            dispatcher=self._queues["reads"],
            adj=limits,
            sockinfo=address,
            bind_socket=False,
        )
        self.channel_class = _Connection
        # It warns whenever a request has to queue, or a connection to wait.
        logging.getLogger("waitress").setLevel(logging.ERROR)

    def start(self) -> None:
        for kind, queue in self._queues.items():
            queue.set_thread_count(_THREADS[kind])
        self._thread.start()

    def stop(self) -> None:
        """Requests that are being answered get a moment to finish."""
        for queue in self._queues.values():
            queue.shutdown(timeout=1)
        self._stopping = True
        self.pull_trigger()
        self._thread.join()
        wasyncore.close_all(self.sockets)

    def add_task(self, connection: Any) -> None:
        request = connection.requests[0]
        if request.error or request.command != "POST":
            kind = "reads"
        elif request.length > _SMALL_BODY_BYTES or "CONTENT_ENCODING" in request.headers:
            kind = "large posts"
        else:
            kind = "small posts"
        self._queues[kind].add_task(connection)

    def _serve(self) -> None:
        checked_at = 0.0
        while not self._stopping:
            wasyncore.loop(_CROWDED_TIMEOUT_S, use_poll=True, map=self.sockets, count=1)
            crowded = len(self.sockets) >= MAX_CONNECTIONS
            if (now := time.monotonic()) - checked_at > _CROWDED_TIMEOUT_S or crowded:
                checked_at = now
                self._close_overdue(now, crowded)

    def _close_overdue(self, now: float, crowded: bool) -> None:
        connections = (each for each in self.sockets.values() if isinstance(each, _Connection))
        waited_for = [each for each in connections if each.keeps_us_waiting]
        for connection in sorted(waited_for, key=lambda each: each.waiting_since):
            if now - connection.waiting_since < (_CROWDED_TIMEOUT_S if crowded else TIMEOUT_S):
                break
            connection.handle_close()
            crowded = False


class _Refusal(Error):
    def __init__(self, response: Response) -> None:
        self._response = response

    def to_response(self, ident: str | None = None) -> Any:
        return self._response


class _NoRoom(Error):
    code = 503


class _Incoming(HTTPRequestParser):
    """A request that is refused as soon as its headers, or its length so far, allow."""

    command: Any
    path: str

    def __init__(self, listener: Listener) -> None:
        super().__init__(listener.adj)
        self._listener = listener

    @property
    def length(self) -> int:
        return max(self.content_length, len(self.body_rcv or ()))

    def received(self, data: bytes) -> int:
        refusal = None
        try:
            # Waitress copies the rest of the data for each chunk, so tiny ones need short steps.
            consumed = super().received(data[:_CHUNKED_STEP_BYTES] if self.chunked else data)
            if self.completed and self.length > _SMALL_BODY_BYTES:
                self.get_body_stream().flush()
        except OSError as error:
            consumed, self.error = len(data), _NoRoom(f"{_NO_ROOM}: {error.strerror}")
        if self.error:
            refusal = self._listener.refusal(self.error.code, self.error.body)
        elif self.body_rcv is not None and not self.completed:
            # The marks between chunks, and what follows the last, are kept in memory too.
            overhead = self.body_bytes_received - len(self.body_rcv)
            length = max(self.length, overhead)
            refusal = self._listener.screen(self.command, self.path, self.headers, length)
        if refusal:
            self.error, self.completed, self.expect_continue = _Refusal(refusal), True, False
        return consumed

    def close(self) -> None:
        with suppress(OSError):  # on a full disk, even closing its temporary file fails
            super().close()


class _Connection(HTTPChannel):
    _has_unread_input = False

    def __init__(self, listener: Listener, *arguments: Any, **options: Any) -> None:
        self.waiting_since = time.monotonic()
        self._sockets = listener.sockets
        self.parser_class = lambda _limits: _Incoming(listener)  # type: ignore[assignment]
        super().__init__(listener, *arguments, **options)

    @property
    def keeps_us_waiting(self) -> bool:
        return bool(self.total_outbufs_len or not self.requests)

    def _credit(self, size: int) -> None:
        self.waiting_since = min(self.waiting_since + size / _BYTES_PER_S, time.monotonic())

    def received(self, data: bytes) -> bool:
        self._credit(len(data))
        if self.request is None:  # a request gets its whole time, however long the pause before it
            self.waiting_since = time.monotonic()
        return super().received(data)

    def send(self, data: bytes, do_close: bool = True) -> int:
        sent = super().send(data, do_close)
        self._credit(sent)
        return sent

    def service(self) -> None:
        self._has_unread_input = self.requests[0].error is not None
        super().service()

    def write_soon(self, data: Any) -> int:
        self.waiting_since = time.monotonic()
        return super().write_soon(data)

    def writable(self) -> bool:
        """The answering thread sends for itself. Polling meanwhile would only take the GIL."""
        answering = self.requests and self.total_outbufs_len <= self.adj.outbuf_high_watermark
        return not answering and bool(super().writable())

    def handle_close(self) -> None:
        if self._has_unread_input and self.socket:
            self._has_unread_input = False
            with suppress(OSError):
                self.socket.shutdown(socket.SHUT_WR)
                _Lingering(self.socket.dup(), self._sockets)
        if self.request:
            self.request.close()
        super().handle_close()


class _Lingering(wasyncore.dispatcher):
    """Discards input for a while. Closing with input unread would reset the connection, and a
    client that is still sending would never see its refusal."""

    def __init__(self, connected: socket.socket, sockets: dict[int, Any]) -> None:
        super().__init__(connected, sockets)
        self.connected = True
        self._until = time.monotonic() + _LINGER_S

    def readable(self) -> bool:
        if time.monotonic() > self._until:
            self.close()
        return self.connected

    def writable(self) -> bool:
        return False

    def handle_read(self) -> None:
        self.recv(1 << 20)

    def handle_close(self) -> None:
        self.close()
