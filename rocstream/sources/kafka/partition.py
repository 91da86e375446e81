"""One partition: how far it has been read, and the events read but not yet handed over."""

import math
from collections import deque
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from confluent_kafka import Message, TopicPartition

from rocstream.arrays import Floats, Ints
from rocstream.batch import Batch, Rejection
from rocstream.eventtime.clock import Clock
from rocstream.sources.kafka.survey import TIMEOUT_S

# Producers may write one partition this much later than another, by the wall clock.
QUIET_S = 5.0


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
    reached: Floats
    """How far in event time the partition had come at each event. It never falls."""

    def take(self, rows: slice) -> "Chunk":
        return Chunk(self.batch.take(rows), self.offsets[rows], self.reached[rows])


class _Sighting(NamedTuple):
    at: float
    end: int
    clock: Clock
    events: int


@dataclass(eq=False)
class Partition:
    topic: str
    number: int
    done: int = -1
    """Every record before this offset has been handed over. -1 until the start is known."""
    clock: Clock = field(default_factory=Clock)
    """Of the events handed over."""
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
        self.reached = self.clock.now
        self._read_clock = copy(self.clock)
        self._chunks = deque[Chunk]()
        self._faults = deque[Fault]()

    def place(self) -> TopicPartition:
        return TopicPartition(self.topic, self.number, self.offset)

    def state(self) -> list[Any]:
        return [self.done, self.clock.newest, self.clock.second]

    def add(self, batch: Batch, offsets: Ints, faults: Sequence[Fault]) -> None:
        """Hold events, all of which have times, and give each its stamp."""
        if len(batch):
            assert batch.time is not None
            stamps = self._read_clock.stamp(batch.time)
            reached = np.maximum.accumulate(np.minimum(stamps, self._read_clock.now))
            np.maximum(reached, self.reached, out=reached)
            self.reached = float(reached[-1])
            self._chunks.append(Chunk(replace(batch, stamp=stamps), offsets, reached))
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
        for chunk in chunks:
            assert chunk.batch.time is not None
            self.clock.see(chunk.batch.time)
        self.held -= len(faults) + sum(len(chunk.offsets) for chunk in chunks)
        return chunks, faults

    def sight(self, at: float, first: int, end: int) -> None:
        """Take in what a survey found."""
        sightings = self._sightings
        if at - self.seen_at > TIMEOUT_S:
            # Silence during an outage says nothing about the producers.
            sightings.clear()
        self.seen_at, self.first, self.end = at, first, end
        sightings.append(_Sighting(at, end, copy(self.clock), self._events))
        while len(sightings) > 1 and sightings[1].at <= at - QUIET_S:
            sightings.popleft()

    def _settled(self) -> _Sighting | None:
        """The newest sighting from at least `QUIET_S` before the last."""
        old = self._sightings and self._sightings[0].at <= self.seen_at - QUIET_S
        return self._sightings[0] if old else None

    @property
    def quiet(self) -> bool:
        """Whether it is read to its end, and has had no usable event for a while."""
        settled = self._settled()
        if settled is None:
            return False
        only_junk = self.done > settled.end and self._events == settled.events and not self._chunks
        return self.absent or only_junk or (self.done >= self.end == settled.end and not self.held)

    def settled_clock(self) -> Clock:
        """The clock of those events handed over that have been on the broker for `QUIET_S`."""
        if (settled := self._settled()) is None:
            return Clock()
        return self.clock if self.done <= settled.end else settled.clock

    def clock_ahead(self) -> Clock:
        """A clock that no event still to come is behind, other than by the usual lateness."""
        if not self._chunks:
            return self.clock
        reached = min(float(self._chunks[0].reached[0]), self._read_clock.now)
        return Clock(reached, reached) if self._read_clock.passed > -math.inf else self.clock
