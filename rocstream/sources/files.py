"""Files and standard input as sources. A thread reads, so the pipeline never hangs on one."""

import logging
import queue
import sys
import threading
import time
import zlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from rocstream.batch import Decoded
from rocstream.commands.fields import event_fields, label_fields
from rocstream.commands.options import Settings
from rocstream.decode.fields import Fields
from rocstream.decode.files import read_file, read_stream
from rocstream.eventtime.clock import Clock
from rocstream.eventtime.streams import Stream
from rocstream.pipeline.loop import Pipeline
from rocstream.pipeline.source import Source
from rocstream.pipeline.store import StateError
from rocstream.sources.sorting import in_time_order
from rocstream.sources.subreader import read_in_process, worth_a_process

log = logging.getLogger("rocstream")

STDIN = Path("-")
_FINGERPRINT_BYTES = 1 << 20
_FILE_WAIT_S = 0.25


class Reader(Source):
    """Events from an iterator. They are `live` if they can be dated by their arrival."""

    def __init__(
        self, name: str, title: str, start: Callable[[], Iterator[Decoded]], live: bool
    ) -> None:
        self.name, self.title = name, title
        self.read = 0
        self.behind = not live
        self._start, self._live = start, live
        self._overlap = live
        """Whether to read ahead. Decoding a file meanwhile would only fight for the GIL."""
        self._stream = Stream()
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

    def pump(self, pipeline: Pipeline, timeout_s: float) -> bool:
        if self._thread.ident is None:
            self._thread.start()
        if self._ahead.empty():
            self._wanted.set()
        try:
            decoded = self._ahead.get(timeout=timeout_s if self._live else _FILE_WAIT_S)
        except queue.Empty:
            self._stream.caught_up()
            # A file is only being decoded: the other side of a join must not run ahead of it.
            return not self._live
        if isinstance(decoded, Exception):
            raise decoded
        if decoded is None:
            self.finished, self.behind = True, False
            log.info("read %s to its end: %d events", self.title, self.read)
            return True
        arrival_s = time.time() if self._live else None
        pipeline.take(decoded, self._where, self._stream, arrival_s)
        self.read += decoded.read
        return True

    def _where(self, row: int) -> str:
        return f"event {self.read + row + 1} of {self.title}"

    def clocks(self) -> tuple[list[Clock], list[Clock]]:
        idle = self.finished or (self._live and self._stream.idle)
        return ([], [self._stream.clock]) if idle else ([self._stream.clock], [])

    def position(self) -> Any:
        return {"stream": self._stream.state()}

    def resume(self, position: Any) -> None:
        self._stream.restore(position["stream"])

    def close(self) -> None:
        self._closed = True
        self._wanted.set()
        while not self._ahead.empty():
            self._ahead.get_nowait()
        # The interpreter must not shut down around a reader that is inside a library.
        if self._thread.is_alive() and not self._live:
            self._thread.join(timeout=3)


class FileReader(Reader):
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

        skip = 0 if self._by_time else self.read
        read = read_in_process if self._overlap else read_file
        events = _dated(read(self._path, self._fields, skip=skip, progress=progress))
        return in_time_order(events, skip=self.read) if self._by_time else self._watched(events)

    def _watched(self, events: Iterator[Decoded]) -> Iterator[Decoded]:
        clock = Clock()
        for decoded in events:
            if (times := decoded.batch.time) is not None and not self.out_of_order:
                self.out_of_order = bool((clock.stamp(times) > times).any())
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
        return super().position() | {
            "read": self.read,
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
        super().resume(position)
        self.read = position["read"]

    def can_start_over(self) -> bool:
        return True

    def start_over(self) -> None:
        self.read = 0


def file_readers(settings: Settings, live: bool, by_time: bool) -> list[Reader]:
    """The readers of FILE and of ``--labels``."""
    readers: list[Reader] = []
    for name, path, fields in (
        ("labels", settings.labels, label_fields(settings, live)),
        ("events", settings.file, event_fields(settings, live)),
    ):
        if path is None:
            continue
        if path == STDIN or path.is_fifo():
            readers.append(_pipe_reader(name, path, fields, live))
        else:
            readers.append(FileReader(f"{name} file", path, fields, by_time))
    return readers


def _pipe_reader(name: str, path: Path, fields: Fields, live: bool) -> Reader:
    def events() -> Iterator[Decoded]:
        # Not sys.stdin itself, whose lock a waiting thread would hold while Python shuts down.
        with open(sys.stdin.fileno() if path == STDIN else path, "rb") as pipe:
            read = read_stream(pipe, fields)
            # A report cannot go back if the times turn out to be out of order, so it sorts anyway.
            yield from read if live else in_time_order(_dated(read))

    return Reader(f"{name} pipe", "standard input" if path == STDIN else str(path), events, live)


def _dated(events: Iterator[Decoded]) -> Iterator[Decoded]:
    """In a file with times, an event with none takes that of the event before it.

    Dating it now, among old events, would empty the time windows.
    """
    last = np.nan
    for decoded in events:
        times = decoded.batch.time
        if times is None and not np.isnan(last):
            times = np.full(len(decoded.batch), last)
        if times is not None and len(times):
            if (missing := np.isnan(times)).any():
                first = times[missing.argmin()] if np.isnan(last) else last
                known = np.maximum.accumulate(np.where(missing, -1, np.arange(len(times))))
                times = np.append(times, first)[known]
            last = times[-1]
            decoded = decoded._replace(batch=replace(decoded.batch, time=times))
        yield decoded
