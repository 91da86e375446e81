"""Writing summaries, dead letters and consumed offsets as one Kafka transaction."""

import math
import threading
import time
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Producer, TopicCollection, TopicPartition
from confluent_kafka.admin import (  # type: ignore[attr-defined]
    AdminClient,
    ConfigResource,
    NewTopic,
    ResourceType,
)

from rocstream.errors import UserError
from rocstream.logs import log
from rocstream.sources.kafka.clients import Clients
from rocstream.sources.kafka.dead_letters import Letter
from rocstream.sources.kafka.settings import KafkaSettings
from rocstream.workers.summaries import MAX_BYTES

_DEFAULTS = {
    # A transaction that a dead worker left open hides later summaries for this long.
    "transaction.timeout.ms": 10_000,
    "allow.auto.create.topics": False,
    "retry.backoff.ms": 20,
    # A second's dead letters can be more than the default.
    "queue.buffering.max.messages": 0,
}
_TRY_S = 2.0
# What Kafka adds to a message.
_FRAMING_BYTES = 512


class Transactions:
    """After any failure, `connect` again. That settles the failed transaction, one way or other.

    Each new producer has the same transactional id, so the broker fences the one before it.
    """

    def __init__(self, settings: KafkaSettings, clients: Clients) -> None:
        assert settings.summary_topic is not None
        self.ready = False
        self.problem: str | None = None
        """The last failure. Only a commit shows that it is over."""
        self.max_bytes = 0
        """The longest summary that the topic takes."""
        self._topic, self._dead_topic = settings.summary_topic, settings.dead_letter_topic
        self._clients = clients
        self._id = f"rocstream-{uuid.uuid4()}"
        self._max_letter_bytes = 0
        self._producer: Producer | None = None
        self._commit: Future[Exception | None] = Future()
        # By this time the broker has aborted a transaction, so its producer is replaced.
        timeout_ms = (_DEFAULTS | clients.options.values)["transaction.timeout.ms"]
        self._patience_s = float(timeout_ms) / 1000 + _TRY_S
        self._give_up_at = math.inf

    def connect(self, admin: AdminClient) -> None:
        """One short try at becoming `ready`."""
        what = f"cannot use the topic {self._dead_topic}"
        try:
            if self._producer is None:
                if self._dead_topic:
                    self._max_letter_bytes = self._prepare(admin, self._dead_topic)
                what = f"cannot use the topic {self._topic}"
                self.max_bytes = self._prepare(admin, self._topic)
                batches = min(self.max_bytes, self._max_letter_bytes or MAX_BYTES)
                defaults = _DEFAULTS | {"batch.size": batches}
                self._producer = self._clients.producer(defaults, {"transactional.id": self._id})
                self._give_up_at = time.monotonic() + self._patience_s
            what = "cannot start transactions"
            self._producer.init_transactions(_TRY_S)
            self.ready = True
        except KafkaException as error:
            patient = self._producer is not None and time.monotonic() < self._give_up_at
            if error.args[0].code() == KafkaError.UNKNOWN_TOPIC_OR_PART:
                time.sleep(_TRY_S / 20)  # It has just been made.
            elif not (patient and error.args[0].retriable()):
                self._fail(what, error)
                time.sleep(_TRY_S / 4)

    def _prepare(self, admin: AdminClient, topic: str) -> int:
        """Make the topic if it is missing. Says how long a message it takes."""
        limit = min(
            int(self._clients.options.values.get("message.max.bytes", MAX_BYTES)), MAX_BYTES
        )
        # This takes only the right to write, where asking for its settings takes DescribeConfigs.
        described = admin.describe_topics(TopicCollection([topic]), request_timeout=_TRY_S)[topic]
        if _fails_with(described, KafkaError.UNKNOWN_TOPIC_OR_PART):
            made = admin.create_topics([NewTopic(topic, 1)], request_timeout=_TRY_S)[topic]
            if not _fails_with(made, KafkaError.TOPIC_ALREADY_EXISTS):
                log.info("made the topic %s", topic)
        resource = ConfigResource(ResourceType.TOPIC, topic)
        asked = admin.describe_configs([resource], request_timeout=_TRY_S)[resource]
        if _fails_with(asked, KafkaError.TOPIC_AUTHORIZATION_FAILED):
            return limit - _FRAMING_BYTES
        config = asked.result()
        if "compact" in config["cleanup.policy"].value:
            raise UserError(f"the topic {topic} is compacted, and would not keep every record")
        return min(limit, int(config["max.message.bytes"].value)) - _FRAMING_BYTES

    def commit(
        self,
        summaries: Sequence[bytes],
        letters: Sequence[Letter],
        offsets: list[TopicPartition],
        membership: Any,
    ) -> None:
        """Start a transaction. Call nothing but `outcome` until that gives one.

        A thread does the work, since sending the offsets can block for ever if the broker dies
        meanwhile, whatever timeout it is given.
        """
        producer, ended = self._producer, Future[Exception | None]()
        assert producer is not None
        self._commit, self._give_up_at = ended, time.monotonic() + self._patience_s

        # The transaction's own error says only that some message was refused, and not why.
        refusals: list[Exception] = []

        def delivered(error: KafkaError | None, _message: object) -> None:
            if error:
                refusals.append(KafkaException(error))

        def run() -> None:
            try:
                self._write(producer, summaries, letters, delivered)
                producer.send_offsets_to_transaction(offsets, membership, self._patience_s)
                producer.commit_transaction(self._patience_s)
            except (KafkaException, BufferError) as error:
                with suppress(KafkaException):
                    producer.abort_transaction(_TRY_S / 2)
                ended.set_result(refusals[0] if refusals else error.with_traceback(None))
            else:
                ended.set_result(None)

        threading.Thread(target=run, name="kafka-commit", daemon=True).start()

    def outcome(self, timeout_s: float) -> bool | None:
        """Whether the transaction is known to have committed. None while it is under way."""
        if wait([self._commit], timeout_s).done:
            error = self._commit.result()
        elif time.monotonic() < self._give_up_at:
            return None
        else:
            error = TimeoutError(f"no answer in {self._patience_s:.0f} s")
        if error:
            self._fail(f"cannot commit to {self._topic}, so events will be read again", error)
        else:
            self.problem = None
        return not error

    def _write(
        self,
        producer: Producer,
        summaries: Sequence[bytes],
        letters: Sequence[Letter],
        delivered: Callable[..., None],
    ) -> None:
        producer.begin_transaction()
        # One partition keeps each input's summaries in order, whichever workers wrote them.
        for summary in summaries:
            producer.produce(self._topic, summary, partition=0, on_delivery=delivered)
        for letter in letters:
            assert self._dead_topic is not None
            fitting = letter if letter.size <= self._max_letter_bytes else letter.emptied()
            fitting.send(producer, self._dead_topic, on_delivery=delivered)

    def _fail(self, what: str, error: Exception) -> None:
        self._clients.warn(what, error)
        self.ready, self.problem = False, f"{what}: {self._clients.explain(error)}"
        self._producer = None


def _fails_with(answer: Future[Any], code: int) -> bool:
    """Wait for an admin client's answer. Any other error than this one is raised."""
    try:
        answer.result()
    except KafkaException as error:
        if error.args[0].code() != code:
            raise
        return True
    return False
