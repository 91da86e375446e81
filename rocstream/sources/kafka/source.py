"""Events from every partition of some topics, merged in order of event time."""

import math
from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from rocstream.batch import Batch, Decoded, Rejection
from rocstream.commands.options import Settings
from rocstream.eventtime.clock import Clock
from rocstream.metrics import Sample
from rocstream.pipeline.loop import Pipeline
from rocstream.pipeline.source import Source
from rocstream.sources.kafka.dead_letters import DeadLetters, Letter
from rocstream.sources.kafka.partition import Chunk, Fault, rejections_of
from rocstream.sources.kafka.reader import no_collections, where
from rocstream.sources.kafka.records import EventReader
from rocstream.sources.kafka.topics import WholeTopics

_BACKLOG_RECORDS = 50_000


class EventSource(Source):
    """An event is handed over once two things are known.

    A survey has seen its offset, so it is not from a topic that has just replaced the old one.
    And no partition with unread records is behind it in event time, so a backlog comes in the
    order in which it was written.
    """

    name = "kafka"

    def __init__(self, settings: Settings) -> None:
        topics = dict.fromkeys(filter(None, [*settings.topic, settings.label_topic]))
        self._events = EventReader(settings)
        self._reader = WholeTopics(settings, [*topics])
        self._label_topic = settings.label_topic
        self._tombstones = 0
        self._letters = None
        if settings.dead_letter_topic:
            self._letters = DeadLetters(self._reader.clients, settings.dead_letter_topic)

    def pump(self, pipeline: Pipeline, timeout_s: float) -> bool:
        reader = self._reader
        if not self._events.problem:
            reader.steer()
        with no_collections():
            read = self._events.read(reader, timeout_s)
        if self._events.problem:
            return False
        lagging = reader.lagging()
        self.behind = sum(own.end - own.offset for own in lagging) > _BACKLOG_RECORDS
        until_s = min((partition.reached for partition in lagging), default=math.inf)
        chunks, faults = [], []
        for partition in reader.partitions.values():
            if partition.offset > partition.done:
                good, bad = partition.release(partition.end, until_s)
                chunks += good
                faults += bad
            if partition.offset > partition.end:
                reader.surveyor.hurry()
        self._take_faults(pipeline, faults)
        if chunks:
            batch = _merged(chunks)
            pipeline.take(Decoded(batch, len(batch)), str)
        return bool(read or chunks or faults)

    def _take_faults(self, pipeline: Pipeline, faults: Sequence[Fault]) -> None:
        bad = [fault for fault in faults if fault.rejection]
        self._tombstones += len(faults) - len(bad)
        if bad:
            decoded = rejected(rejections_of(bad), sum(fault.skipped for fault in bad))
            pipeline.take(decoded, lambda row: where(bad[row].record))
        if self._letters:
            self._letters.add(map(Letter.of, bad))

    def clocks(self) -> tuple[list[Clock], list[Clock]]:
        """A quiet partition holds back only events newer than a producer could still be holding.

        Otherwise a burst into a quiet topic would leave behind the partitions that it reaches last.
        """
        reader = self._reader
        partitions = reader.partitions.values()
        if self._events.problem or len(reader.topics) > len(
            {*reader.topic_ids, *reader.survey.missing}
        ):
            return [Clock()], []
        if self._label_topic in reader.survey.missing:
            return [Clock()], []  # no prediction may expire for want of labels that cannot be read
        active, idle = [], []
        for own in partitions:
            if own.quiet and reader.seen(own):
                idle.append(own.clock)
            else:
                active.append(own.clock_ahead())
        if idle:
            active.append(
                max((own.settled_clock() for own in partitions), key=attrgetter("passed"))
            )
        return active, idle

    def position(self) -> Any:
        letters = self._letters.state() if self._letters else None
        return self._reader.position() | {"tombstones": self._tombstones, "letters": letters}

    def resume(self, position: Any) -> None:
        self._reader.resume(position)
        self._tombstones = position["tombstones"]
        if self._letters and position["letters"]:
            self._letters.restore(position["letters"])

    def saved(self) -> None:
        self._reader.commit()

    def not_ready(self) -> str | None:
        return self._events.problem or self._reader.not_ready()

    def health(self) -> Iterator[Sample]:
        yield from self._reader.health()
        yield Sample("kafka_tombstones_total", self._tombstones)
        if self._letters:
            yield from self._letters.health()

    def close(self) -> None:
        if self._letters:
            self._letters.close()
        self._reader.close()


def rejected(rejections: Sequence[Rejection], events: int) -> Decoded:
    """Nothing but these bad events."""
    return Decoded(Batch(np.empty((1, 0)), np.empty(0, np.int16)), events, rejections)


def _merged(chunks: Sequence[Chunk]) -> Batch:
    batch = Batch.concatenate([chunk.batch for chunk in chunks])
    reached = np.concatenate([chunk.reached for chunk in chunks])
    if (reached[1:] < reached[:-1]).any():
        return batch.take(reached.argsort(kind="stable"))
    return batch
