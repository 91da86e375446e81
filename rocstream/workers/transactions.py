"""Writing summaries, dead letters and consumed offsets as one Kafka transaction."""

import logging
import threading
import time
import uuid
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import (  # type: ignore[attr-defined]
    AdminClient,
    ConfigResource,
    NewTopic,
    ResourceType,
)

from rocstream.commands.options import Settings
from rocstream.sources.kafka.clients import Clients
from rocstream.sources.kafka.dead_letters import Letter
from rocstream.workers.summaries import MAX_BYTES

log = logging.getLogger("rocstream")

_DEFAULTS = {
    # A transaction that a dead worker left open hides later summaries for this long.
    "transaction.timeout.ms": 10_000,
    "allow.auto.create.topics": False,
    "retry.backoff.ms": 20,
    # A second's dead letters can be more than the default.
    "queue.buffering.max.messages": 0,
}
_SLICE_S = 2.0
_PATIENCE_S = 20.0
# What Kafka adds to a message.
_FRAMING_BYTES = 512


class Transactions:
    """After any failure, `connect` again. That settles the failed transaction, one way or other."""

    def __init__(self, settings: Settings, clients: Clients) -> None:
        assert settings.summary_topic is not None
        self.ready = False
        self.problem: str | None = "connecting to Kafka"
        self.max_bytes = 0
        """The longest summary that the topic takes."""
        self._topic, self._dead_topic = settings.summary_topic, settings.dead_letter_topic
        self._clients = clients
        self._id = f"rocstream-{uuid.uuid4()}"
        self._max_letter_bytes = 0
        self._producer: Producer | None = None

    def connect(self, admin: AdminClient) -> None:
        """One short try at becoming `ready`."""
        try:
            if self._producer is None:
                if self._dead_topic:
                    self._max_letter_bytes = self._prepare(admin, self._dead_topic)
                self.max_bytes = self._prepare(admin, self._topic)
                batches = min(self.max_bytes, self._max_letter_bytes or MAX_BYTES)
                defaults = _DEFAULTS | {"batch.size": batches}
                self._producer = self._clients.producer(defaults, {"transactional.id": self._id})
            self._producer.init_transactions(_SLICE_S)
            self.ready, self.problem = True, None
        except KafkaException as error:
            if not error.args[0].retriable():
                self._fail(f"cannot write to {self._topic}", error)
                time.sleep(_SLICE_S / 4)

    def _prepare(self, admin: AdminClient, topic: str) -> int:
        """Make the topic if it is missing. Says how long a message it takes."""
        limit = min(int(self._clients.options.get("message.max.bytes", MAX_BYTES)), MAX_BYTES)
        resource = ConfigResource(ResourceType.TOPIC, topic)
        try:
            config = admin.describe_configs([resource], request_timeout=_SLICE_S)[resource].result()
        except KafkaException as error:
            if error.args[0].code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
                return limit - _FRAMING_BYTES
            if error.args[0].code() != KafkaError.UNKNOWN_TOPIC_OR_PART:
                raise
            admin.create_topics([NewTopic(topic, 1)], request_timeout=_SLICE_S)[topic].result()
            log.info("made the topic %s", topic)
            raise KafkaException(KafkaError(KafkaError._RETRY, retriable=True)) from None
        if "compact" in config["cleanup.policy"].value:
            raise ValueError(f"the topic {topic} is compacted, and would not keep every record")
        return min(limit, int(config["max.message.bytes"].value)) - _FRAMING_BYTES

    def commit(
        self,
        summaries: Sequence[bytes],
        letters: Sequence[Letter],
        offsets: list[TopicPartition],
        membership: Any,
    ) -> Future[bool]:
        """Whether it is known to have committed. Call nothing else until that is settled.

        A thread does the work, as the client can block for far longer than it is told to.
        """
        producer, outcome = self._producer, Future[bool]()
        assert producer is not None

        def run() -> None:
            try:
                self._write(producer, summaries, letters)
                producer.send_offsets_to_transaction(offsets, membership, _PATIENCE_S)
                producer.commit_transaction(_PATIENCE_S)
                outcome.set_result(True)
            except (KafkaException, BufferError) as error:
                self._fail("a transaction failed, so its events will be read again", error)
                outcome.set_result(False)
            except BaseException as error:
                outcome.set_exception(error)

        threading.Thread(target=run, name="kafka-commit", daemon=True).start()
        return outcome

    def _write(
        self, producer: Producer, summaries: Sequence[bytes], letters: Sequence[Letter]
    ) -> None:
        producer.begin_transaction()
        # One partition keeps each input's summaries in order, whichever workers wrote them.
        for summary in summaries:
            producer.produce(self._topic, summary, partition=0)
        for letter in letters:
            assert self._dead_topic is not None
            fitting = letter if letter.size <= self._max_letter_bytes else letter.emptied()
            fitting.send(producer, self._dead_topic)

    def _fail(self, what: str, error: Exception) -> None:
        self._clients.warn(what, error)
        self.ready, self.problem = False, f"{what}: {self._clients.explain(error)}"
        if self._producer is not None:
            with suppress(KafkaException):
                self._producer.abort_transaction(_SLICE_S / 2)
        self._producer = None
