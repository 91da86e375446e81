"""Asking the cluster, again and again, which partitions exist and which offsets they hold.

A consumer cannot tell a quiet partition from a dead broker, knows nothing of one that it is not
fetching, and does not notice that a topic was deleted and made again. A survey tells all three.
"""

import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, NamedTuple

from confluent_kafka import (
    IsolationLevel,
    KafkaError,
    KafkaException,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import OffsetSpec  # type: ignore[attr-defined]

from rocstream.logs import log
from rocstream.sources.kafka.clients import Clients

TIMEOUT_S = 5.0

_USUAL_S = 1.0
_SOONEST_S = 0.2
# A survey takes the interpreter from the reader for longer, the more partitions there are.
_PER_PARTITION_S = 0.001
# What a broker that has no topic ids gives for each topic.
_ZERO_ID = "A" * 22


def was_remade(old_id: str, new_id: str) -> bool:
    """Whether these are two topics of one name. The zero id says nothing about that."""
    return old_id != new_id and _ZERO_ID not in (old_id, new_id)


def better_id(old_id: str, new_id: str) -> str:
    """The id to remember. While brokers are being upgraded, only some of them know it."""
    return old_id if new_id == _ZERO_ID else new_id


class Topic(NamedTuple):
    id: str
    partitions: int
    ranges: dict[int, tuple[int, int]]
    """The first offset and the committed end of each partition whose leader answered."""


class Survey(NamedTuple):
    asked_at: float
    """By the monotonic clock. Nothing in the survey is older."""
    cluster: str | None
    topics: dict[str, Topic]
    missing: set[str]
    """Topics that do not exist. A topic that is in neither place could not be looked at."""
    problem: str | None = None
    up: bool = True


class Surveyor:
    """Keeps `latest` fresh from a thread, so that a silent broker never blocks the reader."""

    def __init__(self, clients: Clients, topics: Sequence[str]) -> None:
        self.admin = clients.admin()
        self.latest = _unanswered(time.monotonic(), "connecting to Kafka")
        self._clients, self._topics = clients, list(topics)
        self._described: dict[str, Any] = {}
        self._wanted, self._stopped = threading.Event(), threading.Event()
        self._answered = threading.Condition()
        self._thread = threading.Thread(target=self._run, name="kafka-survey", daemon=True)
        self._thread.start()

    def hurry(self, wait_s: float = 0) -> None:
        """Ask for a survey soon, and wait this long for it."""
        now = time.monotonic()
        with self._answered:
            self._wanted.set()
            self._answered.wait_for(lambda: self.latest.asked_at >= now, wait_s)

    def stop(self) -> None:
        self._stopped.set()
        self._wanted.set()
        self._thread.join()

    def _run(self) -> None:
        while not self._stopped.is_set():
            self._wanted.clear()
            asked_at, before = time.monotonic(), self.latest
            try:
                self.latest = self._survey(asked_at)
            except KafkaException as error:
                self._described = {}
                cause = self._clients.last_error or self._clients.explain(error)
                self.latest = _unanswered(asked_at, f"no Kafka broker answers: {cause}")
            except InterruptedError:
                return
            with self._answered:
                self._answered.notify_all()
            self._report(before)
            self._wanted.wait(_USUAL_S)
            partitions = sum(topic.partitions for topic in self.latest.topics.values())
            soonest_s = min(_SOONEST_S + partitions * _PER_PARTITION_S, _USUAL_S)
            if before.up:
                self._stopped.wait(asked_at + soonest_s - time.monotonic())

    def _report(self, before: Survey) -> None:
        now = self.latest
        if not now.up:
            self._clients.warn("Kafka", now.problem)
        elif now.problem and now.problem != before.problem:
            log.warning("%s", now.problem)
        elif before.problem and not now.problem:
            log.info("reading %s", ", ".join(self._topics))

    def _survey(self, asked_at: float) -> Survey:
        """Offsets belong to a topic's id only if it had that id both before and after."""
        before = self._described
        ranges = self._ranges(before)
        self._described, missing, problem = {}, set(), None
        asked = self.admin.describe_topics(TopicCollection(self._topics), request_timeout=TIMEOUT_S)
        for name, answer in asked.items():
            try:
                self._described[name] = self._await(answer)
            except KafkaException as error:
                code = error.args[0].code()
                if code < 0:  # the client's own errors, where no broker answered
                    raise
                if code == KafkaError.UNKNOWN_TOPIC_OR_PART:
                    missing.add(name)
                    problem = f"the topic {name} does not exist; waiting for it"
                else:
                    problem = f"cannot read the topic {name}: {self._clients.explain(error)}"
        topics, unchanged = {}, set()
        for name, found in self._described.items():
            topic_id = str(found.topic_id)
            if name in before and not was_remade(str(before[name].topic_id), topic_id):
                unchanged.add(name)
            offsets = ranges.get(name, {}) if name in unchanged else {}
            topics[name] = Topic(topic_id, len(found.partitions), offsets)
            if name not in unchanged or len(found.partitions) != len(before[name].partitions):
                self.hurry()
        cluster = self.latest.cluster
        if len(unchanged) < len(self._topics):
            cluster = self._await(self.admin.describe_cluster(request_timeout=TIMEOUT_S)).cluster_id
        self._clients.last_error = None
        return Survey(asked_at, cluster, topics, missing, problem)

    def _ranges(self, described: dict[str, Any]) -> dict[str, dict[int, tuple[int, int]]]:
        places = [
            TopicPartition(name, partition.id)
            for name, topic in described.items()
            for partition in topic.partitions
            if partition.leader is not None and partition.leader.id >= 0
        ]
        if not places:
            return {}
        firsts, ends = (
            self.admin.list_offsets(
                dict.fromkeys(places, spec),
                isolation_level=IsolationLevel.READ_COMMITTED,
                request_timeout=TIMEOUT_S,
            )
            for spec in (OffsetSpec.earliest(), OffsetSpec.latest())  # type: ignore[no-untyped-call]
        )
        ranges: dict[str, dict[int, tuple[int, int]]] = {name: {} for name in described}
        for place in places:
            with suppress(KafkaException):
                first, end = (self._await(asked[place]).offset for asked in (firsts, ends))
                if min(first, end) >= 0:
                    ranges[place.topic][place.partition] = first, end
        return ranges

    def _await(self, answer: Future[Any]) -> Any:
        while not self._stopped.is_set():
            # Polling runs the callbacks that give errors and log lines.
            self.admin.poll(0)
            with suppress(TimeoutError):
                return answer.result(0.1)
        raise InterruptedError


def _unanswered(asked_at: float, problem: str) -> Survey:
    return Survey(asked_at, None, {}, set(), problem, up=False)
