"""One partition: how far it has been read, and the events read but not yet handed over."""

import math
from bisect import bisect_left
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
    """A bad event, or a record with no value."""

    offset: int
    record: Message
    rejection: Rejection | None
    """None for a tombstone."""
    skipped: bool = True
    """False if only one of its several scores was bad."""
    position: int | None = None
    """Which of the record's events it is, if the record holds several."""


def rejections_of(faults: Sequence[Fault]) -> list[Rejection]:
    """With each fault's place in the list for its row."""
    return [it.rejection._replace(row=row) for row, it in enumerate(faults) if it.rejection]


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


class _SurveyedEnd(NamedTuple):
    at: float
    end: int
    events: int


class Epoch(NamedTuple):
    """A leader's epoch, by which a broker can tell if its log is still the one that was read."""

    number: int
    end: int
    """The offset after the last record that was read of it."""


@dataclass(eq=False)
class Partition:
    topic: str
    number: int
    done: int = -1
    """Every record before this offset has been handed over. -1 until the start is known."""
    done_s: float = -math.inf
    """How far in event time those records had reached."""
    epoch: Epoch | None = None
    """That of the last of those records."""
    first: int = 0
    end: int = 0
    """The offsets that the broker had at the last survey."""
    seen_at: float = -math.inf
    absent: bool = False
    fetching: bool = False
    unchecked: bool = False
    """Whether the log that it has begun to fetch may not be the one that was read."""
    refused_at: float | None = None
    """When the broker said that its log has no such offset."""
    parted_at: int | None = None
    """The offset at which the broker then said that its log parts from the one that was read."""
    cut_back: bool = False
    """Whether `done` has gone back for that reason. Whoever needs to know resets it."""
    attempt: int = 0
    """It rises each time that reading starts over, and what was fetched before is then dropped."""
    _sightings: deque[_SurveyedEnd] = field(default_factory=deque)
    _events: int = 0

    def __post_init__(self) -> None:
        self.epoch = self.epoch and Epoch(*self.epoch)
        self.rewind(self.done)

    def rewind(self, done: int) -> None:
        """Forget what is held, and go on from this offset."""
        if done != self.done:
            self.epoch = None
        self.offset = self.done = done
        """The next record to read."""
        self.held, self.attempt = 0, self.attempt + 1
        self._held_epochs = deque[tuple[int, Epoch]]()  # Each has the offset at which it starts.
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

    @property
    def read_epoch(self) -> Epoch | None:
        """That of the last record that was read."""
        return self._held_epochs[-1][1] if self._held_epochs else self.epoch

    def start_fetching(self) -> TopicPartition:
        """The place to give to the consumer."""
        self.fetching, self.attempt = True, self.attempt + 1
        self.unchecked = self.read_epoch is not None
        return self.place()

    def place(self) -> TopicPartition:
        epoch = self.read_epoch.number if self.read_epoch else -1
        return TopicPartition(self.topic, self.number, self.offset, leader_epoch=epoch)

    def state(self) -> list[Any]:
        return [self.done, self.done_s, self.epoch]

    def advance(self, records: Sequence[Message], next_offset: int) -> None:
        """These records have been read, and there are no more before this offset."""
        self.offset, start = max(self.offset, next_offset), 0
        while start < len(records):
            number = epoch_of(records[start])
            stop = bisect_left(records, number + 1, start + 1, key=epoch_of)
            epoch = Epoch(number, offset_of(records[stop - 1]) + 1)
            self._held_epochs.append((offset_of(records[start]), epoch))
            start = stop

    def add(self, batch: Batch, offsets: Ints, arrivals: Floats, faults: Sequence[Fault]) -> None:
        """Hold events until they can be handed over."""
        if len(batch):
            reached = self._order.follow(batch.time, arrivals)
            if (offsets[1:] == offsets[:-1]).any():
                # A position is an offset, so the events of one record are handed over together.
                reached = reached[offsets.searchsorted(offsets)]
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
        while self._held_epochs and self._held_epochs[0][0] < self.done:
            number, end = self._held_epochs[0][1]
            self.epoch = Epoch(number, min(end, self.done))
            if end > self.done:
                break
            self._held_epochs.popleft()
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
        sightings.append(_SurveyedEnd(at, end, self._events))
        while len(sightings) > 1 and sightings[1].at <= at - FRESH_S:
            sightings.popleft()

    def _settled(self) -> _SurveyedEnd | None:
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


class Fetched(NamedTuple):
    """Records of one partition, which does not count them as read until they are accepted."""

    partition: Partition
    attempt: int
    records: list[Message]
    next_offset: int

    def accept(self) -> bool:
        """False if the partition has started over since, and so will bring them again."""
        if current := self.attempt == self.partition.attempt:
            self.partition.advance(self.records, self.next_offset)
        return current


def offset_of(message: Message) -> int:
    offset = message.offset()
    return -1 if offset is None else offset


def epoch_of(record: Message) -> int:
    epoch = record.leader_epoch()
    return -1 if epoch is None else epoch
