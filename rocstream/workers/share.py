"""A worker's share of the topics: the partitions that its group gives it."""

import json
import zlib
from base64 import b64decode, b64encode
from contextlib import suppress
from typing import Any

from confluent_kafka import Consumer, KafkaException, TopicPartition

from rocstream.commands.options import Settings, flag
from rocstream.eventtime.streams import Stream
from rocstream.packing import pack, unpack
from rocstream.sources.kafka.clients import Clients
from rocstream.sources.kafka.partition import Partition
from rocstream.sources.kafka.reader import Reader
from rocstream.sources.kafka.topics import SERVER_MARK
from rocstream.workers.agreement import agreed

_DEFAULTS = {
    # A dead worker's partitions wait this long, and the server's drift tests with them.
    "session.timeout.ms": 10_000,
    "heartbeat.interval.ms": 1000,
    "topic.metadata.refresh.interval.ms": 5000,
}
_ASK_S = 2.0


class Share(Reader):
    """All that a worker knows of a partition comes from the group's commit, clock included."""

    def __init__(self, settings: Settings, clients: Clients) -> None:
        self._group = settings.group or f"rocstream-reduce-{settings.summary_topic}"
        topics = sorted(set(settings.topic))
        super().__init__(clients, clients.consumer(self._group, _DEFAULTS), topics)
        shared = agreed(settings) | {"topic": topics, "summary_topic": settings.summary_topic}
        # Digests, since a commit has room for only 4 kB.
        self._digests = {name: zlib.crc32(json.dumps(own).encode()) for name, own in shared.items()}
        self.streams: dict[Partition, Stream] = {}
        self.assigned: list[TopicPartition] = []
        self.membership: Any = None
        """The group's generation at the time of assignment, by which the broker fences us."""
        self.consumer.subscribe(
            topics, on_assign=self._on_assign, on_revoke=self._on_revoke, on_lost=self._on_revoke
        )

    def _on_assign(self, consumer: Consumer, places: list[TopicPartition]) -> None:
        # Asked later, an expelled consumer may claim to be no member, and those are not fenced.
        self.membership = consumer.consumer_group_metadata()
        self.assigned = places
        self.forget()

    def _on_revoke(self, _consumer: Consumer, _places: list[TopicPartition]) -> None:
        self.assigned, self.partitions, self.membership = [], {}, None

    def forget(self) -> None:
        """Drop what has not been committed. It is read again, here or by another worker."""
        self.partitions, self.streams = {}, {}
        self.consumer.assign([])

    def steer(self) -> None:
        if self.surveyor.latest is not self.survey:
            if self.remade_topics() and self.partitions:
                self.forget()
            self.sight()
        if self.assigned and not self.partitions:
            self._load()
        changed = False
        for own in self.partitions.values():
            if own.fetching and (own.absent or own.refused_at):
                own.fetching, changed = False, True
            if not own.fetching and self.find_start(own):
                own.fetching = changed = True
        if changed:
            self.consumer.assign([own.place() for own in self.partitions.values() if own.fetching])

    def _load(self) -> None:
        if not self.survey.up or any(own.topic not in self.topic_ids for own in self.assigned):
            return
        # This waits for any transaction that a former owner left open.
        with suppress(KafkaException):
            places = self.consumer.committed(self.assigned, _ASK_S)
            if not any(place.error for place in places):
                self.partitions = {(p.topic, p.partition): self._partition(p) for p in places}
                self.sight()

    def _partition(self, place: TopicPartition) -> Partition:
        if place.metadata == SERVER_MARK:
            raise ValueError(
                f"the group {self._group} holds the offsets of rocstream serve, and workers would "
                "skip what it has read; give them another --group"
            )
        try:
            topic_id, clock, digests = json.loads(place.metadata or "")
            changed = [flag(n) for n, own in self._digests.items() if digests.get(n, own) != own]
        except (AttributeError, TypeError, ValueError):  # none yet, or set with another tool
            return Partition(place.topic, place.partition, max(place.offset, -1))
        if changed:
            raise ValueError(
                f"the other workers of the group {self._group} have a different "
                f"{' and '.join(changed)}. New settings need a new --summary-topic and --group"
            )
        if topic_id != self.topic_ids[place.topic]:
            return Partition(place.topic, place.partition)
        partition = Partition(place.topic, place.partition, place.offset)
        if isinstance(clock, str):
            self.streams[partition] = unpack("stream", b64decode(clock), Stream.from_state)
        return partition

    def stream_of(self, partition: Partition) -> Stream:
        if partition not in self.streams:
            self.streams[partition] = Stream()
        return self.streams[partition]

    def commit_of(self, partition: Partition) -> TopicPartition:
        """A commit has room for 4 kB. A stream with too many clocks for that begins them anew."""
        clock = b64encode(pack("stream", self.stream_of(partition).state())).decode()
        saved = [
            self.topic_ids[partition.topic],
            clock if len(clock) < 3400 else None,
            self._digests,
        ]
        return TopicPartition(partition.topic, partition.number, partition.done, json.dumps(saved))
