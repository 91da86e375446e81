"""Decoding a backlog of JSON values in a second process, since parsing holds the GIL throughout.

Each batch of values goes into a slot of shared memory, and comes back there as events. A socket
carries only the slot's place and length, so neither process ever waits for the other to read.
"""

import gc
import mmap
import os
import pickle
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

# With this many batches in hand, the process has work for as long as the parent tests drift.
_SLOTS = 4
# Only the pages that are written take any memory.
_SLOT_BYTES = 64 << 20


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
        self._submitted = self._answered = 0
        ours, theirs = socket.socketpair()
        with theirs, open(os.memfd_create("values"), "r+b") as shared:
            shared.truncate(_SLOTS * _SLOT_BYTES)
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

    @property
    def is_full(self) -> bool:
        """Whether `results` must be taken before it is given more."""
        return self._submitted - self._answered == _SLOTS

    @property
    def has_results(self) -> bool:
        return self._connection.poll()

    def submit(self, values: Sequence[tuple[str, list[bytes]]]) -> bool:
        """Give it some topics' values, if they fit."""
        negatives = {topic: fields.negative.label for topic, fields in self._fields.items()}
        msgspec.msgpack.Encoder().encode_into([negatives, values], self._message)
        if (
            slot := _put(self._message, self._shared, self._submitted % _SLOTS * _SLOT_BYTES)
        ) is None:
            return False
        self._submitted += 1
        with suppress(ConnectionError):  # `results` reports its death.
            self._connection.send(slot)
        return True

    def results(self) -> list[ParsedValues] | None:
        """Those of each topic in the oldest batch. None leaves the values to the parent."""
        slot, self._answered = self._receive(), self._answered + 1
        return slot and [*map(ParsedValues._make, pickle.loads(self._shared[slot]))]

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


def _put(data: bytes | bytearray, shared: mmap.mmap | memoryview, start: int) -> slice | None:
    """Fill the slot that begins here. None if the data do not fit."""
    if len(data) > _SLOT_BYTES:
        return None
    shared[slot := slice(start, start + len(data))] = data
    return slot


def _serve_parent(connection: Connection, shared: memoryview) -> None:
    fields: dict[str, Fields] = connection.recv()
    decoders = {topic: MessageDecoder(fields[topic]) for topic in fields}
    gc.freeze()
    keep_freed_memory()
    connection.send(True)
    while True:
        negatives, values = msgspec.msgpack.decode(shared[slot := connection.recv()])
        for topic, label in negatives.items():
            fields[topic].negative.label = label
        results = []
        with suppress(InputError):  # The parent then meets the same error.
            for topic, texts in values:
                asked: list[int] = []
                results.append((*decoders[topic].unpack(texts, headers=asked.append), asked))
        # Values that teach which label is the negative one must teach the parent too.
        settled = all(fields[topic].negative.label == label for topic, label in negatives.items())
        usable = settled and len(results) == len(values)
        connection.send(_put(pickle.dumps(results, 5), shared, slot.start) if usable else None)


if __name__ == "__main__":
    with suppress(ConnectionError, EOFError):
        _serve_parent(Connection(sys.stdin.fileno()), memoryview(mmap.mmap(int(sys.argv[1]), 0)))
