"""Consuming partitions from offsets of our own, through whatever happens to them."""

import gc
import logging
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import compress, pairwise

import numpy as np
from confluent_kafka import Consumer, KafkaError, Message

from rocstream.arrays import run_starts
from rocstream.metrics import Sample
from rocstream.sources.kafka.clients import Clients, finish_soon
from rocstream.sources.kafka.partition import Partition
from rocstream.sources.kafka.survey import Surveyor

log = logging.getLogger("rocstream")

Records = dict[Partition, list[Message]]

_OUT_OF_RANGE = (
    KafkaError._AUTO_OFFSET_RESET,
    KafkaError._LOG_TRUNCATION,
    KafkaError.OFFSET_OUT_OF_RANGE,
)
# The survey reports these.
_GONE = (
    KafkaError.UNKNOWN_TOPIC_OR_PART,
    KafkaError.UNKNOWN_TOPIC_ID,
    KafkaError._UNKNOWN_PARTITION,
    KafkaError._UNKNOWN_TOPIC,
)


@contextmanager
def no_collections() -> Iterator[None]:
    """Messages form no cycles, yet the garbage collector would walk each of them several times."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


class Reader:
    """What a server and a worker share. The owner fills `partitions` and assigns them."""

    def __init__(self, clients: Clients, consumer: Consumer, topics: Sequence[str]) -> None:
        self.clients, self.consumer, self.topics = clients, consumer, topics
        self.partitions: dict[tuple[str, int], Partition] = {}
        self.topic_ids: dict[str, str] = {}
        self.lost = Counter[str]()
        self.surveyor = Surveyor(clients, topics)
        self.survey = self.surveyor.latest

    def remade_topics(self) -> list[str]:
        """Take up the latest survey. Says which topics now have another id."""
        self.survey, remade = self.surveyor.latest, []
        for name, topic in self.survey.topics.items():
            if self.topic_ids.get(name, topic.id) != topic.id:
                log.warning("the topic %s was deleted and made again; reading it anew", name)
                remade.append(name)
            self.topic_ids[name] = topic.id
        return remade

    def sight(self) -> None:
        """Tell each partition what the survey found."""
        survey = self.survey
        for partition in self.partitions.values():
            topic = survey.topics.get(partition.topic)
            if partition.topic in survey.missing:
                partition.absent = True
                partition.sight(survey.asked_at, partition.first, partition.end)
            elif topic and partition.number in topic.ranges:
                partition.absent = False
                partition.sight(survey.asked_at, *topic.ranges[partition.number])

    def seen(self, partition: Partition) -> bool:
        """Whether its leader answered the last survey."""
        return partition.seen_at == self.survey.asked_at

    def find_start(self, partition: Partition) -> bool:
        """Bring its offset within what the broker has. False if it cannot be fetched just now."""
        if partition.absent or not self.seen(partition):
            return False
        name = f"partition {partition.number} of {partition.topic}"
        if partition.refused_at is not None:
            if partition.seen_at <= partition.refused_at:
                self.surveyor.hurry()
                return False
            if partition.offset > partition.end:
                log.error("%s was cut back from %d to %d", name, partition.offset, partition.end)
                partition.rewind(min(partition.done, partition.end))
        if partition.offset < partition.first:
            if partition.held:
                return False
            if partition.offset >= 0:
                lost = partition.first - partition.offset
                self.lost[partition.topic] += lost
                log.error("%d records of %s were deleted before they were read", lost, name)
            partition.rewind(partition.first)
        partition.refused_at = None
        return True

    def consume(self, most: int, timeout_s: float) -> Records:
        """The next records of each partition, whose `offset` moves past them."""
        messages = self.consumer.consume(most, timeout_s)
        notices = []
        if any(map(Message.error, messages)):
            places = [*compress(range(len(messages)), map(Message.error, messages))]
            notices = [messages.pop(place) for place in reversed(places)]
        records = self._by_partition(messages)
        for partition, own in records.items():
            partition.offset = offset_of(own[-1]) + 1
        for notice in notices:
            self._heed(notice)
        return records

    def _by_partition(self, messages: list[Message]) -> Records:
        codes = np.fromiter(map(Message.partition, messages), np.int64, len(messages))
        if len(self.topics) > 1:
            shifts: dict[str | None, int] = {name: at << 32 for at, name in enumerate(self.topics)}
            codes += np.fromiter(map(shifts.__getitem__, map(Message.topic, messages)), np.int64)
        records: Records = {}
        for start, stop in pairwise([*run_starts(codes).tolist(), len(messages)]):
            if partition := self._partition_of(messages[start]):
                records.setdefault(partition, []).extend(messages[start:stop])
        return records

    def _partition_of(self, message: Message) -> Partition | None:
        partition = self.partitions.get((message.topic(), message.partition()))  # type: ignore[arg-type]
        return partition if partition and partition.fetching else None

    def _heed(self, notice: Message) -> None:
        error, partition = notice.error(), self._partition_of(notice)
        assert error is not None
        if error.fatal():
            raise OSError(f"the Kafka consumer has failed: {self.clients.explain(error)}")
        if error.code() == KafkaError._PARTITION_EOF:
            # Transaction markers and aborted records take up offsets after the last record.
            if partition:
                partition.offset = max(partition.offset, offset_of(notice))
        elif error.code() in _OUT_OF_RANGE:
            if partition:
                partition.refused_at = time.monotonic()
        elif error.code() not in _GONE:
            self.clients.warn(f"cannot read {notice.topic() or 'from Kafka'}", error)

    def health(self) -> Iterator[Sample]:
        survey = self.surveyor.latest
        yield Sample("kafka_up", survey.up)
        for name in self.topics:
            if survey.up:
                yield Sample("kafka_topic_present", name in survey.topics, (name,))
            yield Sample("kafka_lost_records_total", self.lost[name], (name,))
        for (name, number), partition in self.partitions.items():
            topic = survey.topics.get(name)
            if topic and number in topic.ranges and partition.done >= 0:
                lag = max(topic.ranges[number][1] - partition.done, 0)
                yield Sample("kafka_lag_records", lag, (name, str(number)))

    def close(self) -> None:
        finish_soon(self.consumer.close, self.surveyor.stop)


def offset_of(message: Message) -> int:
    offset = message.offset()
    return -1 if offset is None else offset


def where(record: Message) -> str:
    return f"offset {record.offset()} in partition {record.partition()} of {record.topic()}"
