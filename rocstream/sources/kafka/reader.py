"""Consuming partitions from offsets of our own, through whatever happens to them."""

import gc
import re
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from itertools import compress, groupby
from operator import iadd

from confluent_kafka import Consumer, KafkaError, KafkaException, Message

from rocstream.logs import log
from rocstream.metrics import Sample
from rocstream.sources.kafka.clients import Clients, finish_soon
from rocstream.sources.kafka.partition import Epoch, Fetched, Partition, epoch_of, offset_of
from rocstream.sources.kafka.survey import Surveyor, better_id, was_remade

_BACKLOG_WAIT_S, _GATHER_S, _QUIET_WAIT_S = 0.05, 0.4, 0.25

_OUT_OF_RANGE = (
    KafkaError._AUTO_OFFSET_RESET,
    KafkaError._LOG_TRUNCATION,
    KafkaError.OFFSET_OUT_OF_RANGE,
)
# librdkafka gives this offset in the text of its error only.
_PARTING = re.compile(r"broker end offset is (-?\d+)")
# The survey reports these.
_GONE = (
    KafkaError.UNKNOWN_TOPIC_OR_PART,
    KafkaError.UNKNOWN_TOPIC_ID,
    KafkaError._UNKNOWN_PARTITION,
    KafkaError._UNKNOWN_TOPIC,
)
_NOT_ALLOWED = (KafkaError.TOPIC_AUTHORIZATION_FAILED, KafkaError.GROUP_AUTHORIZATION_FAILED)


@contextmanager
def no_collections() -> Iterator[None]:
    """Messages form no cycles, yet the garbage collector would walk each of them several times."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


class PartitionReader:
    """What a server and a worker share. The owner fills `partitions` and assigns them."""

    def __init__(self, clients: Clients, consumer: Consumer, topics: Sequence[str]) -> None:
        self.clients, self.consumer, self.topics = clients, consumer, topics
        self.partitions: dict[tuple[str, int], Partition] = {}
        self.topic_ids: dict[str, str] = {}
        self.lost = Counter[str]()
        self.refusal: str | None = None
        """Why the broker will not let it read, if it has said so since the last record."""
        self.full = False
        """Whether the last batch had as many records as were asked for."""
        self._flowing = False
        self.surveyor = Surveyor(clients, topics)
        self.survey = self.surveyor.latest

    def remade_topics(self) -> list[str]:
        """Take up the latest survey. Says which topics now have another id."""
        self.survey, remade = self.surveyor.latest, []
        for name, topic in self.survey.topics.items():
            known = self.topic_ids.get(name, topic.id)
            if was_remade(known, topic.id):
                log.warning("the topic %s was deleted and made again; reading it anew", name)
                remade.append(name)
            self.topic_ids[name] = better_id(known, topic.id)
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

    def survey_what_was_read(self, timeout_s: float) -> None:
        """Records are handed over once a survey has seen them. With time to spare, wait for it."""
        if any(partition.offset > partition.end for partition in self.partitions.values()):
            self.surveyor.hurry(0 if self.full else timeout_s)

    def seen(self, partition: Partition) -> bool:
        """Whether its leader answered the last survey."""
        return partition.seen_at == self.survey.asked_at

    def find_start(self, partition: Partition) -> bool:
        """Bring its offset within what the broker has. False if it cannot be fetched just now."""
        if partition.absent or not self.seen(partition):
            return False
        if partition.refused_at is not None:
            if partition.seen_at <= partition.refused_at:
                self.surveyor.hurry()
                return False
            if partition.offset >= partition.first:
                _follow_cut(partition)
        if partition.offset < partition.first:
            if partition.held:
                return False
            if partition.offset >= 0:
                lost = partition.first - partition.offset
                self.lost[partition.topic] += lost
                log.error(
                    "%d records of %s were deleted before they were read", lost, _name(partition)
                )
            partition.rewind(partition.first)
        partition.refused_at = partition.parted_at = None
        return True

    def consume(self, most: int, timeout_s: float) -> list[Fetched]:
        """The next records of each partition. With nothing to catch up on, it waits longer."""
        messages = self._messages(most, timeout_s)
        self.full, self._flowing = len(messages) >= most, len(messages) > 1
        if not messages:
            return []
        notices = []
        if any(map(Message.error, messages)):
            places = [*compress(range(len(messages)), map(Message.error, messages))]
            notices = [messages.pop(place) for place in reversed(places)]
        records = self._by_partition(messages)
        next_offsets = {partition: offset_of(part[-1]) + 1 for partition, part in records.items()}
        for notice in notices:
            self._heed(notice, next_offsets)
        if next_offsets:
            self.refusal = None
        return [
            Fetched(partition, partition.attempt, records.get(partition, []), offset)
            for partition, offset in next_offsets.items()
            if not partition.unchecked or self._is_same_log(partition, records.get(partition, []))
        ]

    def _messages(self, most: int, timeout_s: float) -> list[Message]:
        """Each batch has a fixed cost, so a light flow is gathered. A lone record comes at once."""
        fetching = any(partition.fetching for partition in self.partitions.values())
        if self.full:
            return self.consumer.consume(most, min(timeout_s, _BACKLOG_WAIT_S))
        if not (fetching and timeout_s):
            return self.consumer.consume(most, timeout_s)
        if self._flowing:
            return self.consumer.consume(most, _GATHER_S)
        first = self.consumer.consume(1, _QUIET_WAIT_S)
        return first and first + self.consumer.consume(most, 0)

    def _is_same_log(self, partition: Partition, records: list[Message]) -> bool:
        """Whether the first records surely follow the ones read. If not, they are fetched again.

        The client asks the broker about an epoch when it seeks, but not when it is assigned one.
        """
        partition.unchecked, place = False, partition.place()
        if records and epoch_of(records[0]) == place.leader_epoch:
            return True
        try:
            self.consumer.seek(place)
        except KafkaException:
            partition.refused_at = time.monotonic()
        return False

    def _by_partition(self, messages: list[Message]) -> dict[Partition, list[Message]]:
        topics = groupby(messages, Message.topic) if len(self.topics) > 1 else [(None, messages)]
        runs: dict[Partition, list[list[Message]]] = {}
        for _, of_topic in topics:
            for run in ([*run] for _, run in groupby(of_topic, Message.partition)):
                if partition := self._partition_of(run[0]):
                    runs.setdefault(partition, []).append(run)
        return {it: reduce(iadd, parts) for it, parts in runs.items()}

    def _partition_of(self, message: Message) -> Partition | None:
        partition = self.partitions.get((message.topic(), message.partition()))  # type: ignore[arg-type]
        return partition if partition and partition.fetching else None

    def _heed(self, notice: Message, next_offsets: dict[Partition, int]) -> None:
        error, partition = notice.error(), self._partition_of(notice)
        assert error is not None
        if error.fatal():
            raise OSError(f"the Kafka consumer has failed: {self.clients.explain(error)}")
        if error.code() == KafkaError._PARTITION_EOF:
            # Transaction markers and aborted records take up offsets after the last record.
            if partition:
                next_offsets[partition] = max(next_offsets.get(partition, 0), offset_of(notice))
        elif error.code() in _OUT_OF_RANGE:
            if partition:
                partition.refused_at = time.monotonic()
                if parting := _PARTING.search(error.str()):
                    # It is negative if the broker knows nothing of the epoch.
                    offset = int(parting[1])
                    partition.parted_at = offset if offset >= 0 else partition.offset
        elif error.code() not in _GONE:
            what = f"cannot read {notice.topic() or 'from Kafka'}"
            self.clients.warn(what, error)
            if error.code() in _NOT_ALLOWED:
                self.refusal = f"{what}: {self.clients.explain(error)}"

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


def _follow_cut(partition: Partition) -> None:
    """Go back to where the broker's log parts from the one that was read, or to where it ends."""
    parted_at = partition.offset if partition.parted_at is None else partition.parted_at
    cut, epoch = min(parted_at, partition.end, partition.offset), partition.read_epoch
    # A new leader's transaction markers also make the logs seem to part, after the last record.
    if cut < (epoch.end if epoch else partition.offset):
        log.error(
            "%s was cut back from %d to %d, and is read again from there",
            *(_name(partition), partition.offset, cut),
        )
    partition.cut_back |= cut < partition.done
    partition.rewind(min(cut, partition.done))
    # Until the broker has said where the logs part, it is asked again from the new offset.
    if epoch and partition.parted_at is None:
        partition.epoch = Epoch(epoch.number, min(epoch.end, partition.done))
    else:
        partition.epoch = None


def _name(partition: Partition) -> str:
    return f"partition {partition.number} of {partition.topic}"


def where(record: Message) -> str:
    return f"offset {record.offset()} in partition {record.partition()} of {record.topic()}"
