"""Files and standard input as sources. A thread reads, so the pipeline never hangs on one."""

import logging
import queue
import sys
import threading
import time
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from rocstream.batch import Decoded
from rocstream.decode.fields import Fields
from rocstream.decode.files import read_file, read_stream
from rocstream.eventtime.streams import IDLE_S, Standing, Stream
from rocstream.pipeline.source import Delivery, Source
from rocstream.pipeline.store import StateError
from rocstream.sources.sorting import in_time_order
from rocstream.sources.subreader import read_in_process, worth_a_process

log = logging.getLogger("rocstream")

STDIN = Path("-")
_FINGERPRINT_BYTES = 1 << 20
_FILE_WAIT_S = 0.25
_EVENTS_TO_A_LATE_ONE = 250


class IteratorSource(Source):
    """Events from an iterator. They are `live` if they can be dated by their arrival."""

    def __init__(
        self, name: str, title: str, start: Callable[[], Iterator[Decoded]], live: bool
    ) -> None:
        self.name, self.title = name, title
        self.events = 0
        self.behind = not live
        self._start, self._live = start, live
        self._overlap = live
        """Whether to read ahead. Decoding a file meanwhile would only fight for the GIL."""
        self._heard_at = time.monotonic()
        self._ahead: queue.Queue[Decoded | Exception | None] = queue.Queue(maxsize=2)
        self._thread = threading.Thread(target=self._read_ahead, name=name, daemon=True)
        self._wanted = threading.Event()
        self._closed = False

    def _read_ahead(self) -> None:
        try:
            for decoded in self._start():
                self._wanted.clear()
                self._ahead.put(decoded)
                if not (self._overlap or self._closed):
                    self._wanted.wait()
                if self._closed:
                    return
            self._ahead.put(None)
        except Exception as error:  # raised again in the pipeline's thread
            self._ahead.put(error)

    def read(self, timeout_s: float) -> list[Delivery] | None:
        if self._thread.ident is None:
            self._thread.start()
        if self._ahead.empty():
            self._wanted.set()
        try:
            decoded = self._ahead.get(timeout=timeout_s if self._live else _FILE_WAIT_S)
        except queue.Empty:
            # A file is only being decoded: the other side of a join must not run ahead of it.
            return None if self._live else []
        if isinstance(decoded, Exception):
            raise decoded
        if decoded is None:
            self.finished, self.behind = True, False
            log.info("read %s to its end: %d events", self.title, self.events)
            return []
        before, self._heard_at = self.events, time.monotonic()
        self.events += decoded.read

        def where(row: int) -> str:
            return f"event {before + row + 1} of {self.title}"

        return [Delivery(decoded, self.name, time.time() if self._live else None, where)]

    def standings(self) -> list[Standing]:
        quiet = self._live and time.monotonic() - self._heard_at > IDLE_S
        return [Standing(self.name, idle=self.finished or quiet)]

    def close(self) -> None:
        self._closed = True
        self._wanted.set()
        while not self._ahead.empty():
            self._ahead.get_nowait()
        # The interpreter must not shut down around a reader that is inside a library.
        if self._thread.is_alive() and not self._live:
            self._thread.join(timeout=3)


class FileSource(IteratorSource):
    """A file, which may have grown since its position was saved, but not have changed."""

    def __init__(self, name: str, path: Path, fields: Fields, by_time: bool = False) -> None:
        super().__init__(name, str(path), self._events, live=False)
        self.fraction_read = 0.0
        self.out_of_order = False
        """Whether an event has come too late for drift and the join to put it in its place."""
        self.size = path.stat().st_size
        self._path, self._fields, self._by_time = path, fields, by_time
        self._fingerprint = self._fingerprint_of(self.size)
        self._overlap = worth_a_process(path)

    def _events(self) -> Iterator[Decoded]:
        def progress(fraction: float) -> None:
            self.fraction_read = fraction

        skip = 0 if self._by_time else self.events
        read = read_in_process if self._overlap else read_file
        events = read(self._path, self._fields, skip=skip, progress=progress)
        return in_time_order(events, skip=self.events) if self._by_time else self._watched(events)

    def _watched(self, events: Iterator[Decoded]) -> Iterator[Decoded]:
        """A few stray times are no reason to sort a file, and neither is a model that lags."""
        stream, seen, late = Stream(), 0, 0
        for decoded in events:
            if len(decoded.batch) and not self.out_of_order:
                dated = stream.date(decoded.batch, None)
                if dated.time is not None and dated.stamp is not None:
                    seen += len(dated)
                    late += int(np.count_nonzero(dated.stamp > dated.time))
                    self.out_of_order = bool(late > seen // _EVENTS_TO_A_LATE_ONE)
                if self.out_of_order:
                    log.info("%s is not in order of time, so drift may be missed", self.title)
            yield decoded

    def _fingerprint_of(self, size: int) -> int:
        with self._path.open("rb") as file:
            head = file.read(min(size, _FINGERPRINT_BYTES))
            file.seek(size - len(head))
            return zlib.crc32(file.read(len(head)), zlib.crc32(head))

    def not_ready(self) -> str | None:
        return None if self.finished else f"still reading {self.title}"

    def position(self) -> Any:
        return {
            "read": self.events,
            "size": self.size,
            "fingerprint": self._fingerprint,
        }

    def resume(self, position: Any) -> None:
        grown_in_order = self.size >= position["size"] and not self._by_time
        if (self.size != position["size"] and not grown_in_order) or (
            self._fingerprint_of(position["size"]) != position["fingerprint"]
        ):
            raise StateError(
                f"{self.title} is not the file that the saved state was read from; "
                "use another --state-dir, or --no-state"
            )
        self.events = position["read"]

    def can_start_over(self) -> bool:
        return True

    def start_over(self) -> None:
        self.events = 0


def file_source(name: str, path: Path, fields: Fields, live: bool, by_time: bool) -> IteratorSource:
    if path == STDIN or path.is_fifo():
        return _pipe_source(name, path, fields, live)
    return FileSource(f"{name} file", path, fields, by_time)


def _pipe_source(name: str, path: Path, fields: Fields, live: bool) -> IteratorSource:
    def events() -> Iterator[Decoded]:
        # Not sys.stdin itself, whose lock a waiting thread would hold while Python shuts down.
        with open(sys.stdin.fileno() if path == STDIN else path, "rb") as pipe:
            read = read_stream(pipe, fields)
            # A report cannot go back if the times turn out to be out of order, so it sorts anyway.
            yield from read if live else in_time_order(read)

    return IteratorSource(
        f"{name} pipe", "standard input" if path == STDIN else str(path), events, live
    )
