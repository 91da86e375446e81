"""The server's guards and limits, with routes that only say what they were given."""

import base64
import gzip
import http.client
import json
import resource
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress

import pytest

from rocstream.commands import connections
from rocstream.commands.http import Reply, Server
from tests.serving import Service
from tests.support import eventually

LIMIT = 1_000_000
UPLOAD = b"POST /echo HTTP/1.1\r\nHost: localhost\r\nContent-Length: 900000\r\n\r\n"


@contextmanager
def echoing(token=None, allowed_hosts=()):
    server = Server(("127.0.0.1", 0), token, LIMIT, allowed_hosts)
    server.gets["/"] = lambda request: Reply(b"hello")
    server.posts["/echo"] = lambda request: Reply.json([len(request.body), dict(request.headers)])
    with closing(server), server:
        yield server


def address(server):
    return "127.0.0.1", int(server.url.rpartition(":")[2])


def ask(server, path="/", body=None, headers=None, method=None):
    with closing(http.client.HTTPConnection(*address(server), timeout=60)) as connection:
        connection.request(method or ("GET" if body is None else "POST"), path, body, headers or {})
        reply = connection.getresponse()
        return reply.status, reply.read()


def is_closed(connection):
    try:
        return connection.recv(1, socket.MSG_DONTWAIT) == b""
    except BlockingIOError:
        return False
    except ConnectionError:
        return True


@pytest.fixture(scope="module")
def server():
    with echoing(allowed_hosts=["Monitor.example:8080"]) as server:
        yield server


@pytest.mark.parametrize(
    ("host", "status"),
    [
        *((name, 200) for name in ("localhost", "LOCALHOST:9", "127.0.0.1:80", "[::1]:80")),
        ("monitor.example", 200),
        *((name, 403) for name in ("other.example", "localhost.other.example", "192.0.2.1", "")),
        ("127.0.0.1.other.example:80", 403),
    ],
)
def test_on_loopback_it_answers_to_its_own_names(server, host, status):
    for path, body in ("/", None), ("/echo", b"{}"):
        found, text = ask(server, path, body, {"Host": host})
        assert found == status and (b"--allow-host" in text) == (status == 403)


@pytest.mark.parametrize(
    ("origin", "site", "status"),
    [
        ("http://localhost:9", "same-origin", 200),
        ("http://localhost:9", None, 200),
        ("https://monitor.example", "same-origin", 200),  # through a proxy that replaces Host
        ("https://monitor.example", None, 403),
        ("http://localhost:10", "same-site", 403),
        ("http://localhost:10", None, 403),
        ("https://other.example", "cross-site", 403),
        ("https://other.example", "same-origin", 403),
        ("null", None, 403),
        (None, "cross-site", 403),
    ],
)
def test_its_own_page_may_post_and_no_other(server, origin, site, status):
    headers = {"Host": "localhost:9", "Origin": origin, "Sec-Fetch-Site": site}
    assert ask(server, "/echo", b"", {k: v for k, v in headers.items() if v})[0] == status


def test_a_token_is_needed_from_its_own_page_too_and_may_be_a_password():
    def basic(text):
        return "Basic " + base64.b64encode(text.encode()).decode()

    with echoing(token="a:b") as server:
        for given in "Bearer a:b", basic("anyone:a:b"):
            assert ask(server, "/echo", b"", {"Authorization": given})[0] == 200
        for given in "", "Bearer", "a:b", basic("a:b"), "Basic ?", "Basic é":
            headers = {"Authorization": given, "Origin": server.url}
            assert ask(server, "/echo", b"x", headers)[0] == 401


def test_a_route_gets_the_headers(server):
    sent = {"Ce-Id": "é1".encode(), "Content-Type": "application/json"}
    _, headers = json.loads(ask(server, "/echo", b"{}", sent)[1])
    assert (headers["ce-id"], headers["content-type"]) == ("é1", "application/json")


def test_head_gives_no_body_and_other_methods_are_refused(server):
    assert ask(server, method="HEAD") == (200, b"")
    assert ask(server, "/echo", b"{}", method="PUT")[0] == 405


@pytest.mark.parametrize("size", [LIMIT, LIMIT + 1, 30 * LIMIT])
@pytest.mark.parametrize("form", ["whole", "chunked", "gzip"])
def test_the_limit_is_on_the_unpacked_body(server, form, size):
    data = b" " * size
    body, headers = {
        "whole": lambda: (data, {}),
        "chunked": lambda: ([data[at : at + 999] for at in range(0, size, 999)], {}),
        "gzip": lambda: (gzip.compress(data, 1), {"Content-Encoding": "gzip"}),
    }[form]()
    status, text = ask(server, "/echo", body, headers)
    if size == LIMIT:
        assert (status, json.loads(text)[0]) == (200, LIMIT)
    else:
        assert status == 413 and "--max-body-mb" in json.loads(text)["error"]


@pytest.mark.parametrize("body", [b"{}", gzip.compress(b"{}" * 99)[:-9]], ids=["plain", "cut"])
def test_bad_gzip_is_named(server, body):
    status, text = ask(server, "/echo", body, {"Content-Encoding": "gzip"})
    assert status == 400 and b"gzip" in text


def test_a_refusal_comes_before_the_body_is_sent(server):
    with socket.create_connection(address(server), timeout=60) as connection:
        connection.sendall(UPLOAD.replace(b"900000", b"9000000\r\nExpect: 100-continue"))
        assert connection.recv(12) == b"HTTP/1.1 413"


def test_slow_uploads_block_nobody_and_time_out(monkeypatch):
    with echoing() as server, ExitStack() as stack:
        slow = [stack.enter_context(socket.create_connection(address(server))) for _ in range(40)]
        for connection in slow:
            connection.sendall(UPLOAD)
        assert [ask(server, "/echo", b" " * size)[0] for size in (1, LIMIT)] == [200, 200]
        assert not any(map(is_closed, slow))
        monkeypatch.setattr(connections, "TIMEOUT_S", 1.0)

        def all_closed_though_still_sending():
            slow[:] = [connection for connection in slow if not is_closed(connection)]
            for connection in slow:
                with suppress(ConnectionError):
                    connection.send(b" ")
            return not slow

        eventually(all_closed_though_still_sending)


def test_large_bodies_take_turns_and_hold_up_nothing_else():
    inside, release = [], threading.Event()

    def held(request):
        inside.append(len(request.body))
        release.wait(60)
        return Reply(b"")

    with echoing() as server, ThreadPoolExecutor(20) as pool:
        server.posts["/held"] = held
        asked = [pool.submit(ask, server, "/held", b" " * LIMIT) for _ in range(20)]
        eventually(lambda: inside)
        assert (ask(server)[0], ask(server, "/echo", b"{}")[0], len(inside)) == (200, 200, 1)
        release.set()
        assert {reply.result()[0] for reply in asked} == {200}


def test_more_silent_connections_than_files_do_not_stop_the_service(tmp_path):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)

    def few_files():
        resource.setrlimit(resource.RLIMIT_NOFILE, (1024, hard))

    with Service(tmp_path, "serve", preexec_fn=few_files) as service, ExitStack() as stack:
        service.wait_for()
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2048), hard))
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, (soft, hard))
        silent = [
            stack.enter_context(socket.create_connection(("127.0.0.1", service.port)))
            for _ in range(1030)
        ]
        assert service.post([{"label": 1, "score": 0.5}])[0] == 200
        service.metrics_after(1)
        assert 1030 - sum(map(is_closed, silent)) <= connections.MAX_CONNECTIONS
        assert service.stop() == 0


def test_a_thread_that_dies_ends_the_process():
    program = """
import threading
from rocstream.commands.running import Running
running = Running()
threading.Thread(target=lambda: 1 / 0, name="survey").start()
threading.Event().wait()
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=120)
    assert done.returncode == 1
    assert b"'survey' died" in done.stderr and b"ZeroDivisionError" in done.stderr
