"""One partition: how far it has been read, and the events read but not yet handed over."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from confluent_kafka import Message, TopicPartition

from rocstream.arrays import Floats, Ints
from rocstream.batch import Batch, Rejection
from rocstream.eventtime.clock import LATENESS_S
from rocstream.eventtime.order import ReadingOrder
from rocstream.eventtime.streams import FRESH_S, Standing
from rocstream.sources.kafka.survey import TIMEOUT_S


class Fault(NamedTuple):
    """A record that is not a good event."""

    offset: int
    record: Message
    rejection: Rejection | None
    """None for a tombstone."""
    skipped: bool = True
    """False if only one of its several scores was bad."""


def rejections_of(faults: Sequence[Fault]) -> list[Rejection]:
    """With each fault's place in the list for its row."""
    return [own.rejection._replace(row=row) for row, own in enumerate(faults) if own.rejection]


class Chunk(NamedTuple):
    batch: Batch
    offsets: Ints
    arrivals: Floats
    """For each event with no time, its record's timestamp; NaN for the others."""
    reached: Floats
    """How far in event time the partition had come at each event. It never falls."""

    def take(self, rows: slice) -> "Chunk":
        columns = self.offsets[rows], self.arrivals[rows], self.reached[rows]
        return Chunk(self.batch.take(rows), *columns)


class _Sighting(NamedTuple):
    at: float
    end: int
    events: int


@dataclass(eq=False)
class Partition:
    topic: str
    number: int
    done: int = -1
    """Every record before this offset has been handed over. -1 until the start is known."""
    done_s: float = -math.inf
    """How far in event time those records had reached."""
    first: int = 0
    end: int = 0
    """The offsets that the broker had at the last survey."""
    seen_at: float = -math.inf
    absent: bool = False
    fetching: bool = False
    refused_at: float | None = None
    """When the broker said that `offset` is out of range."""
    _sightings: deque[_Sighting] = field(default_factory=deque)
    _events: int = 0

    def __post_init__(self) -> None:
        self.rewind(self.done)

    def rewind(self, done: int) -> None:
        """Forget what is held, and go on from this offset."""
        self.offset = self.done = done
        """The next record to read."""
        self.held = 0
        self._order = ReadingOrder(self.done_s)
        self._chunks = deque[Chunk]()
        self._faults = deque[Fault]()

    @property
    def stream(self) -> str:
        return f"{self.topic}/{self.number}"

    @property
    def reached(self) -> float:
        """How far in event time it has been read."""
        return self._order.reached

    def place(self) -> TopicPartition:
        return TopicPartition(self.topic, self.number, self.offset)

    def state(self) -> list[Any]:
        return [self.done, self.done_s]

    def add(self, batch: Batch, offsets: Ints, arrivals: Floats, faults: Sequence[Fault]) -> None:
        """Hold events until they can be handed over."""
        if len(batch):
            reached = self._order.follow(batch.time, arrivals)
            self._chunks.append(Chunk(batch, offsets, arrivals, reached))
        self._faults.extend(faults)
        self.held += len(batch) + len(faults)
        self._events += len(batch)

    def release(self, before: int, until_s: float = math.inf) -> tuple[list[Chunk], list[Fault]]:
        """Give up what lies before this offset, as far as this event time."""
        chunks, faults = [], []
        while self._chunks:
            chunk = self._chunks[0]
            size = min(
                chunk.offsets.searchsorted(before), chunk.reached.searchsorted(until_s, "right")
            )
            if size < len(chunk.offsets):
                before = min(before, int(chunk.offsets[size]))
                if size:
                    chunks.append(chunk.take(slice(size)))
                    self._chunks[0] = chunk.take(slice(size, None))
                break
            chunks.append(self._chunks.popleft())
        self.done = max(self.done, min(before, self.offset))
        while self._faults and self._faults[0].offset < self.done:
            faults.append(self._faults.popleft())
        self.done_s = float(chunks[-1].reached[-1]) if chunks else self.done_s
        self.held -= len(faults) + sum(len(chunk.offsets) for chunk in chunks)
        return chunks, faults

    def sight(self, at: float, first: int, end: int) -> None:
        """Take in what a survey found."""
        sightings = self._sightings
        if at - self.seen_at > TIMEOUT_S:
            # Silence during an outage says nothing about the producers.
            sightings.clear()
        self.seen_at, self.first, self.end = at, first, end
        sightings.append(_Sighting(at, end, self._events))
        while len(sightings) > 1 and sightings[1].at <= at - FRESH_S:
            sightings.popleft()

    def _settled(self) -> _Sighting | None:
        """The newest sighting from at least `FRESH_S` before the last."""
        old = self._sightings and self._sightings[0].at <= self.seen_at - FRESH_S
        return self._sightings[0] if old else None

    @property
    def quiet(self) -> bool:
        """Whether it is read to its end, and has had no usable event for a while."""
        settled = self._settled()
        if settled is None:
            return False
        only_junk = self.done > settled.end and self._events == settled.events and not self._chunks
        return self.absent or only_junk or (self.done >= self.end == settled.end and not self.held)

    def standing(self, seen: bool) -> Standing:
        """It is idle only if its leader was `seen` by the last survey."""
        settled = self._settled()
        passed = float(self._chunks[0].reached[0]) - LATENESS_S if self._chunks else -math.inf
        fresh = settled is None or self.done > settled.end
        return Standing(self.stream, seen and self.quiet, passed, fresh)
