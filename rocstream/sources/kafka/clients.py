"""Kafka clients made from the user's settings, whose secrets stay out of logs and errors."""

import logging
import os
import re
import threading
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer
from confluent_kafka.admin import AdminClient

from rocstream.commands.options import Settings

log = logging.getLogger("rocstream")

T = TypeVar("T")

_CLOSE_S = 2.0
_QUIET_S = 30.0
_SECRET_KEY = re.compile(r"password|secret|passphrase|jaas|key\.pem|user\.info|token$")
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
_OWN_FLAGS = {
    "bootstrap.servers": "--kafka",
    "metadata.broker.list": "--kafka",
    "group.id": "--group",
}


def client_options(flag: str, texts: Iterable[str]) -> tuple[dict[str, str], set[str]]:
    """The settings in ``KEY=VALUE`` texts, and those of their values that may be secret.

    >>> client_options("--kafka-option", ["client.rack=a", "sasl.password=b=c"])
    ({'client.rack': 'a', 'sasl.password': 'b=c'}, {'b=c'})
    """
    options, secrets = {}, set()
    for place, text in enumerate(texts, 1):
        key, equals, given = text.partition("=")
        if not (equals and re.fullmatch(r"[a-z][a-z0-9._]*", key := key.strip())):
            raise ValueError(f"{flag} number {place} does not have the form KEY=VALUE")
        kind, _, name = given.partition(":")
        if kind == "env" and name not in os.environ:
            raise ValueError(f"{flag} {key}: the variable {name} is not set")
        if kind == "env":
            options[key] = os.environ[name]
        elif kind == "file":
            options[key] = Path(name).read_text(errors="replace").rstrip("\r\n")
        else:
            options[key] = given
        if options[key] and (kind in ("env", "file") or _SECRET_KEY.search(key)):
            secrets.add(options[key])
    return options, secrets


class Clients:
    """Every client gets all of the user's settings, and ignores those meant for another kind."""

    def __init__(self, settings: Settings) -> None:
        self.options, secrets = client_options("--kafka-option", settings.kafka_option)
        for key, value in self.options.items():
            name = key.removeprefix("topic.")
            if name in _OWN_FLAGS:
                raise ValueError(f"--kafka-option cannot set {key}; use {_OWN_FLAGS[name]}")
            if name in _FIXED and value.lower() != _FIXED[name]:
                raise ValueError(
                    f"--kafka-option cannot change {key}: counting each event once relies on it"
                )
        self.last_error: str | None = None
        """What last went wrong with a connection."""
        self._secrets = sorted(secrets, key=len, reverse=True)
        self._brokers = settings.kafka
        self._warned_at: dict[object, float] = {}
        self._logger = _Redacting(self.redacted)

    def consumer(self, group: str, defaults: dict[str, Any] | None = None) -> Consumer:
        fixed = _FIXED_CONSUMER | {"group.id": group}
        return self._make(Consumer, _CONSUMER | (defaults or {}), fixed)

    def producer(self, defaults: dict[str, Any], fixed: dict[str, Any] | None = None) -> Producer:
        return self._make(Producer, defaults, _FIXED_PRODUCER | (fixed or {}))

    def admin(self) -> AdminClient:
        return self._make(AdminClient, {"allow.auto.create.topics": False}, {})

    def _make(self, kind: Callable[..., T], defaults: dict[str, Any], fixed: dict[str, Any]) -> T:
        own = {"bootstrap.servers": self._brokers, "error_cb": self._note, "logger": self._logger}
        try:
            return kind(_COMMON | defaults | self.options | fixed | own)
        except (KafkaException, TypeError, ValueError) as error:
            raise ValueError(f"the Kafka settings are wrong: {self.explain(error)}") from None

    def _note(self, error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self.last_error = self.explain(error)

    def explain(self, error: object) -> str:
        """An error's text, fit for a log or a page."""
        if isinstance(error, KafkaException):
            error = error.args[0]
        return self.redacted(error.str() if isinstance(error, KafkaError) else str(error))

    def redacted(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "[hidden]")
        return text

    def warn(self, what: str, error: object) -> None:
        """Log trouble that may repeat, once in a while."""
        now = time.monotonic()
        if now >= self._warned_at.get(what, now - _QUIET_S) + _QUIET_S:
            self._warned_at[what] = now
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
