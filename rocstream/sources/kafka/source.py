"""Events from every partition of some topics, merged in order of event time."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from rocstream.batch import Batch, Decoded, Names, Rejection
from rocstream.decode.fields import Fields
from rocstream.eventtime.streams import Recorded, Standing
from rocstream.metrics import Sample
from rocstream.pipeline.source import Delivery, Source
from rocstream.sources.kafka.dead_letters import DeadLetters, letters_of
from rocstream.sources.kafka.partition import Chunk, Fault, rejections_of
from rocstream.sources.kafka.reader import no_collections, where
from rocstream.sources.kafka.records import EventReader
from rocstream.sources.kafka.settings import KafkaSettings
from rocstream.sources.kafka.topics import WholeTopics

_BACKLOG_RECORDS = 50_000
_SURVEY_WAIT_S = 0.25


class EventSource(Source):
    """An event is handed over once two things are known.

    A survey has seen its offset, so it is not from a topic that has just replaced the old one.
    And no partition with unread records is behind it in event time, so a backlog comes in the
    order in which it was written.
    """

    name = "kafka"

    def __init__(self, settings: KafkaSettings, fields: dict[str, Fields]) -> None:
        """`fields` are those of each topic to read."""
        self._events = EventReader(settings, fields)
        self._reader = WholeTopics(settings, [*fields])
        self._label_topic = settings.label_topic
        self._tombstones = 0
        self._letters = None
        if settings.dead_letter_topic:
            self._letters = DeadLetters(self._reader.clients, settings.dead_letter_topic)

    def read(self, timeout_s: float) -> list[Delivery] | None:
        reader = self._reader
        reader.steer()
        with no_collections():
            read = self._events.read(reader, timeout_s)
        if self._events.problem:
            return None
        if read:
            reader.survey_what_was_read(_SURVEY_WAIT_S)
            reader.steer()
        lagging = reader.lagging()
        unread = sum(partition.end - partition.offset for partition in lagging)
        self.behind = unread > _BACKLOG_RECORDS
        self._events.expect(unread)
        until_s = min((partition.reached for partition in lagging), default=math.inf)
        chunks: list[tuple[str, Chunk]] = []
        faults = []
        for partition in reader.partitions.values():
            if partition.offset > partition.done:
                good, bad = partition.release(partition.end, until_s)
                chunks += [(partition.stream, chunk) for chunk in good]
                faults += bad
        deliveries = [*self._bad(faults), *([_merged(chunks)] if chunks else [])]
        return deliveries if read or chunks or faults else None

    def _bad(self, faults: Sequence[Fault]) -> list[Delivery]:
        bad = [fault for fault in faults if fault.rejection]
        self._tombstones += len(faults) - len(bad)
        if self._letters:
            self._letters.add(letters_of(bad))
        if not bad:
            return []
        decoded = rejected(rejections_of(bad), sum(fault.skipped for fault in bad))
        return [Delivery(decoded, None, where=lambda row: where(bad[row].record))]

    def standings(self) -> list[Standing]:
        """Nothing passes while a topic is unknown, nor while the labels cannot be read."""
        reader = self._reader
        unknown = len(reader.topics) > len({*reader.topic_ids, *reader.survey.missing})
        if self._events.problem or unknown or self._label_topic in reader.survey.missing:
            return [Standing("")]
        return [it.standing(reader.seen(it)) for it in reader.partitions.values()]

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
        self._events.close()
        self._reader.close()


def rejected(rejections: Sequence[Rejection], events: int) -> Decoded:
    """Nothing but these bad events."""
    return Decoded(Batch(np.empty((1, 0)), np.empty(0, np.int16)), events, rejections)


def _merged(chunks: Sequence[tuple[str, Chunk]]) -> Delivery:
    """The chunks of several streams, in the order of event time."""
    streams, parts = zip(*chunks, strict=True)
    batch = Batch.concatenate([part.batch for part in parts])
    codes, names = Names.of(streams)
    codes = codes.repeat([len(part.batch) for part in parts])
    arrivals = np.concatenate([part.arrivals for part in parts])
    reached = np.concatenate([part.reached for part in parts])
    if (reached[1:] < reached[:-1]).any():
        order = reached.argsort(kind="stable")
        batch, codes, arrivals = batch.take(order), codes[order], arrivals[order]
    return Delivery(Decoded(batch, len(batch)), Names(codes, names), Recorded(arrivals))
