"""Reading every partition of some topics, from a position that is saved with the results."""

import time
from collections.abc import Sequence
from typing import Any

from confluent_kafka import KafkaError, KafkaException, TopicPartition

from rocstream.commands.options import Settings
from rocstream.pipeline.store import StateError
from rocstream.sources.kafka.clients import Clients, finish_soon
from rocstream.sources.kafka.partition import Partition
from rocstream.sources.kafka.reader import Reader

SERVER_MARK = "rocstream serve"
"""The metadata of a server's commits, which workers must never take for their own."""

# Past this many events waiting for slower partitions, those that hold the most are not fetched.
_HELD_EVENTS = 500_000
# A partition whose leader has been silent for this long is no longer waited for by the others.
_PATIENCE_S = 30.0


class WholeTopics(Reader):
    """It joins no group. The group only gets its offsets, for tools that watch lag."""

    def __init__(self, settings: Settings, topics: Sequence[str]) -> None:
        self._group = settings.group or "rocstream"
        clients = Clients(settings)
        super().__init__(clients, clients.consumer(self._group), topics)
        self._given = {
            "--topic": sorted(set(settings.topic)),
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
                own
                for own in partitions
                if own.absent or own.refused_at or (held > _HELD_EVENTS and own.held > share)
            ]
        )
        starting = [
            own
            for own in partitions
            if not own.fetching
            and (2 * held <= _HELD_EVENTS or 2 * own.held <= share)
            and self.find_start(own)
        ]
        if starting:
            self.consumer.incremental_assign([partition.place() for partition in starting])
        for partition in starting:
            partition.fetching = True

    def _stop(self, partitions: list[Partition]) -> None:
        """Unlike pausing, this leaves no doubt about the offset at which fetching goes on."""
        if places := [partition.place() for partition in partitions if partition.fetching]:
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
            own
            for own in self.partitions.values()
            if own.offset < own.end and own.seen_at > since and not own.absent
        ]

    def not_ready(self) -> str | None:
        """Until it has read what was there at the start, its results are of the past."""
        if problem := self.surveyor.latest.problem:
            return problem
        if self._goals is None:
            return "connecting to Kafka"
        self._goals = {
            own: min(end, own.end)
            for own, end in self._goals.items()
            if own.done < end and own is self.partitions.get((own.topic, own.number))
        }
        left = sum(end - max(own.done, own.first) for own, end in self._goals.items())
        return f"catching up: {left} records to go" if left > 0 else None

    def position(self) -> dict[str, Any]:
        return {
            "given": self._given,
            "cluster": self._cluster,
            "ids": self.topic_ids,
            "lost": dict(self.lost),
            "partitions": [[*key, *own.state()] for key, own in self.partitions.items()],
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
        for name, number, done, *_, done_s in position["partitions"]:
            self.partitions[name, number] = Partition(name, number, done, done_s)

    def commit(self) -> None:
        """Send the offsets to the group, without waiting. Nothing is ever read back from there."""
        places = [
            TopicPartition(own.topic, own.number, own.done, SERVER_MARK)
            for own in self.partitions.values()
            if own.done >= 0 and self.seen(own) and not own.absent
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
