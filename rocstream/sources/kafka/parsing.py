"""Decoding a backlog of JSON values in a second process, since parsing holds the GIL throughout.

The two processes take turns on a socket, so neither ever waits for the other to read. The values
themselves go through shared memory, which takes a quarter of the time.
"""

import gc
import mmap
import os
import socket
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import msgspec

from rocstream.arrays import Ints, keep_freed_memory
from rocstream.batch import Decoded
from rocstream.decode.errors import InputError
from rocstream.decode.fields import Fields
from rocstream.decode.messages import MessageDecoder

CAN_HELP = hasattr(os, "memfd_create") and (os.cpu_count() or 1) > 1

_BUFFER_BYTES = 4 << 20
# Only the pages that are written take any memory.
_SHARED_BYTES = 64 << 20


class ParsedValues(NamedTuple):
    decoded: Decoded
    origins: Ints | None
    asked: list[int]
    """The records whose headers the decoder asked for. It was told that they have none."""


class ParsingProcess:
    """`fields` are those of each topic. It ends with its parent, and gets none of its signals."""

    def __init__(self, fields: dict[str, Fields]) -> None:
        self._fields, self._started = fields, False
        self._message = bytearray()
        ours, theirs = socket.socketpair()
        for end in (ours, theirs):
            end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _BUFFER_BYTES)
        with theirs, open(os.memfd_create("values"), "r+b") as shared:
            shared.truncate(_SHARED_BYTES)
            self._shared = mmap.mmap(shared.fileno(), 0)
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(shared.fileno())],
                pass_fds=[shared.fileno()],
                stdin=theirs.fileno(),
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
                start_new_session=True,
            )
        self._connection = Connection(ours.detach())
        self._connection.send(fields)

    @property
    def started(self) -> bool:
        """Whether it can be given work."""
        if not self._started and self._connection.poll():
            self._started = self._receive()
        return self._started

    def submit(self, values: Sequence[tuple[str, list[bytes]]]) -> bool:
        """Give it some topics' values, if they fit. Take the `results` before giving it more."""
        negatives = {topic: fields.negative.label for topic, fields in self._fields.items()}
        msgspec.msgpack.Encoder().encode_into([negatives, values], self._message)
        if (size := len(self._message)) > _SHARED_BYTES:
            return False
        self._shared[:size] = self._message
        with suppress(ConnectionError):  # `results` reports its death.
            self._connection.send(size)
        return True

    def results(self) -> list[ParsedValues] | None:
        """Those of each topic. None leaves the values to the parent, as they change its state."""
        found = self._receive()
        return None if found is None else [*map(ParsedValues._make, found)]

    def _receive(self) -> Any:
        try:
            return self._connection.recv()
        except (EOFError, ConnectionError):
            raise OSError("the process that was parsing Kafka's records has died") from None

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._connection.close()
        self._shared.close()


def _serve_parent(connection: Connection, shared: memoryview) -> None:
    fields: dict[str, Fields] = connection.recv()
    decoders = {topic: MessageDecoder(fields[topic]) for topic in fields}
    gc.freeze()
    keep_freed_memory()
    connection.send(True)
    while True:
        negatives, values = msgspec.msgpack.decode(shared[: connection.recv()])
        for topic, label in negatives.items():
            fields[topic].negative.label = label
        results = []
        with suppress(InputError):  # The parent then meets the same error.
            for topic, texts in values:
                asked: list[int] = []
                results.append((*decoders[topic].unpack(texts, headers=asked.append), asked))
        settled = all(fields[topic].negative.label == label for topic, label in negatives.items())
        connection.send(results if settled and len(results) == len(values) else None)


if __name__ == "__main__":
    with suppress(ConnectionError, EOFError):
        _serve_parent(Connection(sys.stdin.fileno()), memoryview(mmap.mmap(int(sys.argv[1]), 0)))
