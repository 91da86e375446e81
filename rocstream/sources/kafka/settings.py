"""Where Kafka is, which topics to use, and how to reach them."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from rocstream.errors import UserError

_SECRET_KEY = re.compile(r"password|secret|passphrase|jaas|key\.pem|user\.info|token$")


class ClientOptions:
    """A client's settings, from ``KEY=VALUE`` texts. It is the one place that knows the secrets.

    >>> options = ClientOptions("--kafka-option", ["client.rack=a", "sasl.password=b=c"])
    >>> options.values, options.redacted("b=c was refused")
    ({'client.rack': 'a', 'sasl.password': 'b=c'}, '[hidden] was refused')
    """

    def __init__(self, flag: str = "", texts: Iterable[str] = ()) -> None:
        self.values: dict[str, str] = {}
        self._secrets: set[str] = set()
        for place, text in enumerate(texts, 1):
            key, equals, given = text.partition("=")
            if not (equals and re.fullmatch(r"[a-z][a-z0-9._]*", key := key.strip())):
                raise UserError(f"{flag} number {place} does not have the form KEY=VALUE")
            kind, _, name = given.partition(":")
            if kind == "env" and name not in os.environ:
                raise UserError(f"{flag} {key}: the variable {name} is not set")
            if kind == "env":
                self.values[key] = os.environ[name]
            elif kind == "file":
                self.values[key] = Path(name).read_text(errors="replace").rstrip("\r\n")
            else:
                self.values[key] = given
            if kind in ("env", "file") or _SECRET_KEY.search(key):
                self.hide(self.values[key])

    def hide(self, secret: str) -> None:
        if secret:
            self._secrets.add(secret)

    def redacted(self, text: str) -> str:
        # The longest goes first, as one secret may hold another.
        for secret in sorted(self._secrets, key=len, reverse=True):
            text = text.replace(secret, "[hidden]")
        return text


@dataclass(frozen=True)
class KafkaSettings:
    brokers: str
    topics: tuple[str, ...] = ()
    """The topics of events, sorted."""
    label_topic: str | None = None
    summary_topic: str | None = None
    dead_letter_topic: str | None = None
    group: str | None = None
    options: ClientOptions = field(default_factory=ClientOptions)
    registry_url: str | None = None
    registry_options: ClientOptions = field(default_factory=ClientOptions)
