"""A worker's share of the topics: the partitions that its group gives it."""

import json
import zlib
from collections import defaultdict
from typing import Any

from confluent_kafka import Consumer, KafkaException, TopicPartition

from rocstream.errors import UserError
from rocstream.eventtime.streams import Stream
from rocstream.sources.kafka.clients import Clients
from rocstream.sources.kafka.partition import Partition
from rocstream.sources.kafka.reader import PartitionReader
from rocstream.sources.kafka.settings import KafkaSettings
from rocstream.sources.kafka.survey import was_remade
from rocstream.sources.kafka.topics import SERVER_MARK
from rocstream.workers.agreement import Agreement, disagreements
from rocstream.workers.commits import metadata_of, saved_in

_DEFAULTS = {
    # A dead worker's partitions wait this long, and the server's drift tests with them.
    "session.timeout.ms": 10_000,
    "heartbeat.interval.ms": 1000,
    "topic.metadata.refresh.interval.ms": 5000,
}
_ASK_S = 2.0


class Share(PartitionReader):
    """All that a worker knows of a partition comes from the metadata of the group's commit."""

    def __init__(self, settings: KafkaSettings, agreement: Agreement, clients: Clients) -> None:
        self._group = settings.group or f"rocstream-reduce-{settings.summary_topic}"
        topics = [*settings.topics]
        super().__init__(clients, clients.consumer(self._group, _DEFAULTS), topics)
        shared = agreement.options | {"topic": topics, "summary_topic": settings.summary_topic}
        self._digests = {name: zlib.crc32(json.dumps(it).encode()) for name, it in shared.items()}
        self._negative = agreement.fields.negative
        self.streams: dict[Partition, Stream] = defaultdict(Stream)
        self.assigned: list[TopicPartition] = []
        self.membership: Any = None
        """The group's generation at the time of assignment, by which the broker fences us."""
        self.consumer.subscribe(
            topics, on_assign=self._on_assign, on_revoke=self._on_revoke, on_lost=self._on_revoke
        )

    def _on_assign(self, consumer: Consumer, places: list[TopicPartition]) -> None:
        # Asked later, an expelled consumer may claim to be no member, and those are not fenced.
        self.membership = consumer.consumer_group_metadata()
        self.assigned, self.refusal = places, None
        self.forget()

    def _on_revoke(self, _consumer: Consumer, _places: list[TopicPartition]) -> None:
        self.assigned, self.partitions, self.membership = [], {}, None

    def forget(self) -> None:
        """Drop what has not been committed. It is read again, here or by another worker."""
        self.partitions = {}
        self.streams.clear()
        self.consumer.assign([])

    def steer(self) -> None:
        if self.surveyor.latest is not self.survey:
            if self.remade_topics() and self.partitions:
                self.forget()
            self.sight()
        if self.assigned and not self.partitions:
            self._load()
        partitions, changed = self.partitions.values(), False
        for partition in partitions:
            if partition.fetching and (partition.absent or partition.refused_at):
                partition.fetching, changed = False, True
            if not partition.fetching and self.find_start(partition):
                partition.fetching = changed = True
        if changed:
            self.consumer.assign([it.start_fetching() for it in partitions if it.fetching])

    def _load(self) -> None:
        if not self.survey.up or any(place.topic not in self.topic_ids for place in self.assigned):
            return
        try:
            # This waits for any transaction that a former owner left open.
            places = self.consumer.committed(self.assigned, _ASK_S)
        except KafkaException:
            return
        if not any(place.error for place in places):
            self.partitions = {(it.topic, it.partition): self._partition(it) for it in places}
            self.sight()

    def _partition(self, place: TopicPartition) -> Partition:
        if place.metadata == SERVER_MARK:
            raise UserError(
                f"the group {self._group} holds the offsets of rocstream serve, and workers would "
                "skip what it has read; give them another --group"
            )
        try:
            topic_id, record, digests = json.loads(place.metadata or "")
            changed = disagreements(self._digests, digests).values()
        except (TypeError, ValueError):  # There is no commit yet, or another tool made it.
            return Partition(place.topic, place.partition, max(place.offset, -1))
        if changed:
            raise UserError(
                f"the other workers of the group {self._group} have a different "
                f"{' and '.join(changed)}. New settings need a new --summary-topic and --group"
            )
        if was_remade(topic_id, self.topic_ids[place.topic]):
            return Partition(place.topic, place.partition)
        if not isinstance(record, str):  # Release 0.1.0 had two times here.
            return Partition(place.topic, place.partition, place.offset)
        saved = saved_in(record)
        partition = Partition(place.topic, place.partition, place.offset, epoch=saved["epoch"])
        self._negative.label = self._negative.label or saved["negative"]
        self.streams[partition] = Stream.from_state(saved["stream"])
        return partition

    def commit_of(self, partition: Partition) -> TopicPartition:
        saved = {
            "epoch": partition.epoch,
            "negative": self._negative.label,
            "stream": self.streams[partition].state(),
        }
        text = metadata_of(self.topic_ids[partition.topic], saved, self._digests)
        return TopicPartition(partition.topic, partition.number, partition.done, text)
