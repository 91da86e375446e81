"""Reading every partition of some topics, from a position that is saved with the results."""

import time
from collections.abc import Sequence
from typing import Any

from confluent_kafka import KafkaError, KafkaException, TopicPartition

from rocstream.pipeline.store import StateError
from rocstream.sources.kafka.clients import Clients, finish_soon
from rocstream.sources.kafka.partition import Partition
from rocstream.sources.kafka.reader import PartitionReader
from rocstream.sources.kafka.settings import KafkaSettings

SERVER_MARK = "rocstream serve"
"""The metadata of a server's commits, which workers must never take for their own."""

# Past this many events waiting for slower partitions, those that hold the most are not fetched.
_HELD_EVENTS = 500_000
# A partition whose leader has been silent for this long is no longer waited for by the others.
_PATIENCE_S = 30.0


class WholeTopics(PartitionReader):
    """It joins no group. The group only gets its offsets, for tools that watch lag."""

    def __init__(self, settings: KafkaSettings, topics: Sequence[str]) -> None:
        self._group = settings.group or "rocstream"
        clients = Clients(settings)
        super().__init__(clients, clients.consumer(self._group), topics)
        self._given = {
            "--topic": [*settings.topics],
            "--label-topic": settings.label_topic,
            "--summary-topic": settings.summary_topic,
        }
        self._cluster: str | None = None
        self._goals: dict[Partition, int] | None = None
        # A consumer starts no fetch while a commit is under way, so commits get one of their own.
        # The admin client's commits can abort the process when a broker dies.
        self._committer = clients.consumer(self._group, {"on_commit": self._committed})

    def steer(self) -> None:
        """Follow the survey, and fetch just those partitions that can and should be fetched."""
        if self.surveyor.latest is not self.survey:
            self._follow_survey()
        partitions = self.partitions.values()
        held = sum(partition.held for partition in partitions)
        share = _HELD_EVENTS // max(len(partitions), 1)
        self._stop(
            [
                it
                for it in partitions
                if it.absent or it.refused_at or (held > _HELD_EVENTS and it.held > share)
            ]
        )
        starting = [
            it
            for it in partitions
            if not it.fetching
            and (2 * held <= _HELD_EVENTS or 2 * it.held <= share)
            and self.find_start(it)
        ]
        if starting:
            self.consumer.incremental_assign([it.start_fetching() for it in starting])

    def _stop(self, partitions: list[Partition]) -> None:
        """Unlike pausing, this leaves no doubt about the offset at which fetching goes on."""
        if places := [TopicPartition(it.topic, it.number) for it in partitions if it.fetching]:
            self.consumer.incremental_unassign(places)
        for partition in partitions:
            partition.fetching = False

    def _follow_survey(self) -> None:
        cluster = self.surveyor.latest.cluster
        if cluster and self._cluster not in (None, cluster):
            raise StateError(
                f"the saved state is of the Kafka cluster {self._cluster}, and --kafka leads to "
                f"{cluster}. Go back to that cluster, or use another --state-dir"
            )
        self._cluster = self._cluster or cluster
        for name in self.remade_topics():
            old = [partition for partition in self.partitions.values() if partition.topic == name]
            self._stop(old)
            for partition in old:
                self.lost[name] += max(partition.end - max(partition.done, partition.first), 0)
                del self.partitions[name, partition.number]
        for name, topic in self.survey.topics.items():
            for number in range(topic.partitions):
                if (name, number) not in self.partitions:
                    self.partitions[name, number] = Partition(name, number)
        self.sight()
        partitions = self.partitions.values()
        if self._goals is None and not self.survey.problem and all(map(self.seen, partitions)):
            self._goals = {partition: partition.end for partition in partitions}

    def lagging(self) -> list[Partition]:
        """The partitions that have records yet to be read."""
        since = time.monotonic() - _PATIENCE_S
        return [
            it
            for it in self.partitions.values()
            if it.offset < it.end and it.seen_at > since and not it.absent
        ]

    def not_ready(self) -> str | None:
        """Until it has read what was there at the start, its results are of the past."""
        if problem := self.surveyor.latest.problem or self.refusal:
            return problem
        if self._goals is None:
            return "connecting to Kafka"
        self._goals = {
            it: min(end, it.end)
            for it, end in self._goals.items()
            if it.done < end and it is self.partitions.get((it.topic, it.number))
        }
        left = sum(end - max(it.done, it.first) for it, end in self._goals.items())
        return f"catching up: {left} records to go" if left > 0 else None

    def position(self) -> dict[str, Any]:
        return {
            "given": self._given,
            "cluster": self._cluster,
            "ids": self.topic_ids,
            "lost": dict(self.lost),
            "partitions": [[*key, *it.state()] for key, it in self.partitions.items()],
        }

    def resume(self, position: dict[str, Any]) -> None:
        for flag, now in self._given.items():
            if (before := position["given"][flag]) != now:
                raise StateError(
                    f"the settings contradict the saved state: {flag} was {before!r} and is now "
                    f"{now!r}. Go back to those settings, or use another --state-dir"
                )
        self._cluster, self.topic_ids = position["cluster"], position["ids"]
        self.lost.update(position["lost"])
        for name, number, *state in position["partitions"]:
            self.partitions[name, number] = Partition(name, number, *state)

    def commit(self) -> None:
        """Send the offsets to the group, without waiting. Nothing is ever read back from there."""
        places = [
            TopicPartition(it.topic, it.number, it.done, SERVER_MARK)
            for it in self.partitions.values()
            if it.done >= 0 and self.seen(it) and not it.absent
        ]
        try:
            self._committer.poll(0)
            if places:
                self._committer.commit(offsets=places, asynchronous=True)
        except KafkaException as error:
            self._committed(error.args[0], [])

    def _committed(self, error: KafkaError | None, places: list[TopicPartition]) -> None:
        error = error or next((place.error for place in places if place.error), None)
        if error and self.surveyor.latest.up:
            self.clients.warn(f"lag tools get no offsets for the group {self._group}", error)

    def close(self) -> None:
        finish_soon(self._committer.close, super().close)
