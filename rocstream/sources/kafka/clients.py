"""Kafka clients made from the user's settings, whose secrets stay out of logs and errors."""

import logging
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer
from confluent_kafka.admin import AdminClient

from rocstream.errors import UserError
from rocstream.logs import Throttle, log
from rocstream.sources.kafka.settings import KafkaSettings
from rocstream.sources.kafka.tokens import Tokens

T = TypeVar("T")

_CLOSE_S = 2.0
_COMMON = {
    "client.id": "rocstream",
    # Errors come through `error_cb`, and need not be printed by each client as well.
    "log_level": 2,
    "reconnect.backoff.max.ms": 2000,
}
_CONSUMER = {
    # The default stalls a backlog for a second each time that the prefetch queue fills.
    "fetch.queue.backoff.ms": 10,
    "fetch.wait.max.ms": 100,
}
# Counting once rests on these.
_FIXED_CONSUMER = {
    "enable.auto.commit": "false",
    "enable.auto.offset.store": "false",
    "auto.offset.reset": "error",
    "isolation.level": "read_committed",
    "enable.partition.eof": "true",
    "group.protocol": "classic",
    "partition.assignment.strategy": "roundrobin",
}
_FIXED_PRODUCER = {"enable.idempotence": "true"}
_FIXED = (
    _FIXED_CONSUMER | _FIXED_PRODUCER | {"auto.commit.enable": "false", "transactional.id": None}
)
_SET_BY_FLAGS = {
    "bootstrap.servers": "--kafka",
    "metadata.broker.list": "--kafka",
    "group.id": "--group",
}


class Clients:
    """Every client gets all of the user's settings, and ignores those meant for another kind."""

    def __init__(self, settings: KafkaSettings) -> None:
        self.options = settings.options
        for key, value in self.options.values.items():
            name = key.removeprefix("topic.")
            if name in _SET_BY_FLAGS:
                raise UserError(f"--kafka-option cannot set {key}; use {_SET_BY_FLAGS[name]}")
            if name in _FIXED and value.lower() != _FIXED[name]:
                raise UserError(
                    f"--kafka-option cannot change {key}: counting each event once relies on it"
                )
        self.last_error: str | None = None
        """What last went wrong with a connection."""
        self._throttle = Throttle()
        self._wiring: dict[str, Any] = {
            "bootstrap.servers": settings.brokers,
            "error_cb": self._note,
            "logger": _Redacting(self.options.redacted),
        }
        if callback := self.options.values.get("oauth_cb"):
            self._wiring["oauth_cb"] = Tokens(callback, self.options, self.warn).get

    def consumer(self, group: str, defaults: dict[str, Any] | None = None) -> Consumer:
        fixed = _FIXED_CONSUMER | {"group.id": group}
        return self._make(Consumer, _CONSUMER | (defaults or {}), fixed)

    def producer(self, defaults: dict[str, Any], fixed: dict[str, Any] | None = None) -> Producer:
        return self._make(Producer, defaults, _FIXED_PRODUCER | (fixed or {}))

    def admin(self) -> AdminClient:
        return self._make(AdminClient, {"allow.auto.create.topics": False}, {})

    def _make(self, kind: Callable[..., T], defaults: dict[str, Any], fixed: dict[str, Any]) -> T:
        try:
            return kind(_COMMON | defaults | self.options.values | fixed | self._wiring)
        except (KafkaException, TypeError, ValueError) as error:
            raise UserError(f"the Kafka settings are wrong: {self.explain(error)}") from None

    def _note(self, error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self.last_error = self.explain(error)

    def explain(self, error: object) -> str:
        """An error's text, fit for a log or a page."""
        if isinstance(error, KafkaException):
            error = error.args[0]
        return self.options.redacted(error.str() if isinstance(error, KafkaError) else str(error))

    def warn(self, what: str, error: object) -> None:
        """Log trouble that may repeat, once in a while."""
        if self._throttle.allows(what):
            log.warning("%s: %s", what, self.explain(error))


class _Redacting(logging.Logger):
    """Passes on librdkafka's own log, which ``debug=...`` turns up."""

    def __init__(self, redacted: Callable[[str], str]) -> None:
        super().__init__("librdkafka")
        self._redacted = redacted

    def handle(self, record: logging.LogRecord) -> None:
        log.log(max(record.levelno, logging.INFO), "%s", self._redacted(record.getMessage()))


def finish_soon(*steps: Callable[[], object]) -> None:
    """Run the last steps of some clients, but do not wait long for a broker that is gone."""
    deadline = time.monotonic() + _CLOSE_S
    threads = [threading.Thread(target=step, daemon=True) for step in steps]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(max(deadline - time.monotonic(), 0))
