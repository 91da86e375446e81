"""Files and pipes as sources that are read once, to their end."""

import logging
import math
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import takewhile

import numpy as np

from rocstream.batch import Batch, Decoded
from rocstream.decode.fields import Fields
from rocstream.decode.files import read_stream
from rocstream.eventtime.streams import IDLE_S, Standing, Stream
from rocstream.pipeline.source import Delivery, Source
from rocstream.sources.background import Background
from rocstream.sources.holding import Held, hold
from rocstream.sources.parts import find_parts
from rocstream.sources.reading import read_spans
from rocstream.sources.sorting import in_time_order
from rocstream.sources.spans import Span
from rocstream.sources.subreader import worth_a_process

log = logging.getLogger("rocstream")

STDIN = "-"
DECODING_WAIT_S = 0.25
_EVENTS_TO_A_LATE_ONE = 250
_HOLD_IS_OVER = Decoded(Batch(np.empty((1, 0)), np.empty(0, np.int16)), 0)


class IteratorSource(Source):
    """Events from an iterator. They are `live` if they can be dated by their arrival."""

    def __init__(
        self, name: str, title: str, start: Callable[[], Iterator[Decoded]], live: bool
    ) -> None:
        self.name, self.title = name, title
        self.events = 0
        self.behind = not live
        self.holding = False
        """Whether it is still at work on `hold`."""
        self.held: Held | None = None
        self.sorted_by_time = False
        """Whether it has found its events out of order, and has sorted them."""
        self._start, self._live = start, live
        self._heard_at = time.monotonic()
        self._batches = Background(name, self._arranged, ahead=live)

    def hold(self) -> None:
        """Read everything before giving an event, and keep it as `held` if memory allows."""
        self.holding = True
        self._batches.start()

    def wait_for_hold(self, timeout_s: float) -> None:
        if self.holding and self._batches.next(timeout_s) is not None:
            self.holding = False

    def _arranged(self) -> Iterator[Decoded]:
        events = self._start()
        if self.holding:
            self.held, events = hold(takewhile(lambda _: not self._batches.closed.is_set(), events))
            self.sorted_by_time |= bool(self.held and self.held.moved)
            yield _HOLD_IS_OVER
        yield from events if self.held or self._live else self._in_order(events)

    def _in_order(self, events: Iterator[Decoded]) -> Iterator[Decoded]:
        """A pipe cannot be read again if its times are out of order, so it is sorted anyway."""
        return in_time_order(events)

    def read(self, timeout_s: float) -> list[Delivery] | None:
        try:
            decoded = self._batches.next(timeout_s if self._live else DECODING_WAIT_S)
        except StopIteration:
            self.finished, self.behind = True, False
            log.info("read %s to its end: %d events", self.title, self.events)
            return []
        if decoded is None:
            # A file is only being decoded: the other side of a join must not run ahead of it.
            return None if self._live else []
        delivery = delivery_of(decoded, self.name, self.title, self.events)
        self.events, self._heard_at = self.events + decoded.read, time.monotonic()
        return [delivery._replace(arrival=time.time() if self._live else None)]

    def standings(self) -> list[Standing]:
        quiet = self._live and time.monotonic() - self._heard_at > IDLE_S
        return [Standing(self.name, idle=self.finished or quiet)]

    def close(self) -> None:
        self._batches.close(wait_s=0 if self._live else 3)


class FileSource(IteratorSource):
    """Files as they are now, one after another or `by_time`."""

    def __init__(self, name: str, paths: Sequence[str], fields: Fields, by_time: bool) -> None:
        super().__init__(name, title_of(paths), self._events, live=False)
        self._spans = [Span.whole(part) for part in find_parts(paths) if part.size]
        self.size = sum(span.size for span in self._spans)
        self.fraction_read = 0.0
        self._fields, self._by_time = fields, by_time
        self._disorder = Disorder(self.title, strict=len(self._spans) > 1)
        self._batches.ahead = by_time or frees_the_gil(self._spans)
        if by_time:  # so that the two sides of a join are sorted at once
            self._batches.start()

    @property
    def out_of_order(self) -> bool:
        return self._disorder.found

    def _events(self) -> Iterator[Decoded]:
        def progress(fraction: float) -> None:
            self.fraction_read = fraction

        return read_spans(self._spans, self._fields, progress)

    def _in_order(self, events: Iterator[Decoded]) -> Iterator[Decoded]:
        return in_time_order(events) if self._by_time else self._disorder.watch(events)


class Disorder:
    """Finds events that come too late for drift and the join to put them in their places.

    A few stray times are no reason to sort a file, and neither is a model that lags. Among several
    files, `strict` minds any step back, so that their names have no say in the results.
    """

    def __init__(self, title: str, strict: bool = False) -> None:
        self.found = False
        self._title, self._strict = title, strict
        self._stream, self._last_time = Stream(), -math.inf
        self._seen = self._late = 0

    def watch(self, events: Iterator[Decoded]) -> Iterator[Decoded]:
        for decoded in events:
            if len(decoded.batch) and not self.found and self._shows_in(decoded):
                self.found = True
                log.info("%s is not in order of time, which can hide drift", self._title)
            yield decoded

    def _shows_in(self, decoded: Decoded) -> bool:
        dated = self._stream.date(decoded.batch, None)
        if dated.time is None or dated.stamp is None:
            return False
        if self._strict:
            steps, self._last_time = np.diff(dated.time, prepend=self._last_time), dated.time[-1]
            return bool((steps < 0).any())
        self._seen += len(dated)
        self._late += int(np.count_nonzero(dated.stamp > dated.time))
        return self._late > self._seen // _EVENTS_TO_A_LATE_ONE


def frees_the_gil(spans: Sequence[Span]) -> bool:
    """Whether decoding them mostly leaves the interpreter to the pipeline."""
    return any(worth_a_process(span) or span.name.endswith(".parquet") for span in spans)


def delivery_of(decoded: Decoded, stream: str, title: str, events_before: int) -> Delivery:
    return Delivery(
        decoded, stream, None, lambda row: f"event {events_before + row + 1} of {title}"
    )


def title_of(paths: Sequence[str]) -> str:
    return min(paths) + (f" and {len(paths) - 1:,} more" if len(paths) > 1 else "")


def is_pipe(paths: Sequence[str]) -> bool:
    path = paths[0]
    special = os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))
    return len(paths) == 1 and (path == STDIN or special)


def file_source(
    name: str, paths: Sequence[str], fields: Fields, live: bool, by_time: bool
) -> IteratorSource:
    """The source that reads these paths once. `following` has the one that goes on."""
    if is_pipe(paths):
        return _pipe_source(name, paths[0], fields, live)
    return FileSource(f"{name} file", paths, fields, by_time)


def _pipe_source(name: str, path: str, fields: Fields, live: bool) -> IteratorSource:
    def events() -> Iterator[Decoded]:
        # Not sys.stdin itself, whose lock a waiting thread would hold while Python shuts down.
        with open(sys.stdin.fileno() if path == STDIN else path, "rb") as pipe:
            yield from read_stream(pipe, fields)

    return IteratorSource(f"{name} pipe", "standard input" if path == STDIN else path, events, live)
