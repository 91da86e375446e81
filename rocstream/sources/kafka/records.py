"""From Kafka records to events, which wait in their partitions."""

import time
from bisect import bisect_left
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from operator import itemgetter
from typing import Any
from urllib.parse import unquote, urlsplit

import numpy as np
from confluent_kafka import Message

from rocstream.arrays import Floats, Ints
from rocstream.batch import Decoded, Rejection
from rocstream.commands.fields import event_fields, label_fields
from rocstream.commands.options import Settings
from rocstream.decode.messages import MessageDecoder
from rocstream.eventtime.times import future_message
from rocstream.sources.kafka.clients import client_options
from rocstream.sources.kafka.partition import Fault
from rocstream.sources.kafka.reader import Reader, Records, offset_of

_BATCH_RECORDS = 20_000
_RETRY_S = 1.0


class EventReader:
    """Decodes what a reader consumes. While the Schema Registry is away, it reads no further."""

    def __init__(self, settings: Settings) -> None:
        self.problem: str | None = None
        """Set while records wait for the registry."""
        self._events = MessageDecoder(event_fields(settings))
        self._labels = MessageDecoder(label_fields(settings))
        self._label_topic, self._max_future_s = settings.label_topic, settings.max_future
        self._waiting: Records = {}
        self._retry_at = 0.0
        self._avro = None
        self._unavailable: tuple[type[Exception], ...] = ()
        if settings.schema_registry:
            from rocstream.decode.avro import AvroReader, RegistryUnavailableError

            self._avro = AvroReader(_registry_config(settings))
            self._unavailable = (RegistryUnavailableError,)

    def read(self, reader: Reader, timeout_s: float) -> int:
        """Says how many records it added to their partitions."""
        if self._waiting and time.monotonic() < self._retry_at:
            time.sleep(timeout_s)
            return 0
        records = self._waiting or reader.consume(_BATCH_RECORDS, timeout_s)
        count = sum(map(len, records.values()))
        labels = {own: records.pop(own) for own in [*records] if own.topic == self._label_topic}
        try:
            for decoder, side in ((self._events, records), (self._labels, labels)):
                if side:
                    self._decode(decoder, side)
                    side.clear()
        except self._unavailable as error:
            reader.clients.warn("reading waits", error)
            self.problem, self._retry_at = str(error), time.monotonic() + _RETRY_S
            self._waiting = records | labels
            return 0
        self.problem, self._waiting = None, {}
        return count

    def forget(self) -> None:
        """The partitions have been rewound."""
        self.problem, self._waiting = None, {}

    def _decode(self, decoder: MessageDecoder, by_partition: Records) -> None:
        parts = [*by_partition.values()]
        tombstones: list[list[Fault]] = [[] for _ in parts]
        records = [*chain.from_iterable(parts)]
        values: list[Any] = [*map(Message.value, records)]
        if not all(values):
            for place, part in enumerate(parts):
                tombstones[place] = [
                    Fault(offset_of(r), r, None) for r in part if r.value() is None
                ]
                parts[place] = [record for record in part if record.value() is not None]
            records = [*chain.from_iterable(parts)]
            values = [*map(Message.value, records)]
        if self._avro:
            headers: Any = lambda row: records[row].headers()  # noqa: E731
            decoded = decoder.records(self._avro.read(values, headers))
        else:
            decoded = decoder.messages(values)
        (batch, _, rejections), arrivals = self._with_arrivals(decoded, records)
        rows, start = batch.row, 0
        assert rows is not None
        batch = replace(batch, row=None)
        kept = set(rows.tolist()) if rejections else set()
        for partition, part, faults in zip(by_partition, parts, tombstones, strict=True):
            edges = start, start + len(part)
            good = slice(*rows.searchsorted(edges))
            bad = slice(*(bisect_left(rejections, edge, key=itemgetter(0)) for edge in edges))
            faults += [
                Fault(offset_of(records[own.row]), records[own.row], own, own.row not in kept)
                for own in rejections[bad]
            ]
            faults.sort(key=itemgetter(0))
            partition.add(
                batch.take(good), _offsets(part)[rows[good] - start], arrivals[good], faults
            )
            start += len(part)

    def _with_arrivals(
        self, decoded: Decoded, records: Sequence[Message]
    ) -> tuple[Decoded, Floats]:
        """Records' timestamps stand in for missing times, so they too must not lie ahead."""
        batch = decoded.batch
        arrivals = np.full(len(batch), np.nan)
        if not (undated := np.isnan(arrivals if batch.time is None else batch.time)).any():
            return decoded, arrivals
        assert batch.row is not None
        stamps = map(Message.timestamp, map(records.__getitem__, batch.row[undated].tolist()))
        seconds, now = np.fromiter(map(itemgetter(1), stamps), np.float64) / 1000, time.time()
        arrivals[undated] = np.where(seconds < 0, now, seconds)
        if not (future := arrivals > now + self._max_future_s).any():
            return decoded, arrivals
        rejections = {rejection.row: rejection for rejection in decoded.rejections}
        for row, ahead in zip(batch.row[future].tolist(), arrivals[future].tolist(), strict=True):
            message = f"the record's {future_message(ahead, self._max_future_s)}"
            rejections[row] = Rejection(row, "future_time", message)
        kept = Decoded(batch.take(~future), decoded.read, sorted(rejections.values()))
        return kept, arrivals[~future]


def _offsets(records: Sequence[Message]) -> Ints:
    if records and (first := offset_of(records[0])) + len(records) > offset_of(records[-1]):
        return np.arange(first, first + len(records))
    return np.fromiter(map(Message.offset, records), np.int64, len(records))


def _registry_config(settings: Settings) -> dict[str, Any]:
    """Credentials leave the URL, since HTTP libraries put URLs in their logs and errors."""
    config: dict[str, Any] = {}
    urls = []
    for url in (settings.schema_registry or "").split(","):
        try:
            parts = urlsplit(url.strip())
        except ValueError:
            raise ValueError("--schema-registry is not a URL") from None
        credentials, _, host = parts.netloc.rpartition("@")
        if credentials:
            config["basic.auth.user.info"] = unquote(credentials)
        urls.append(parts._replace(netloc=host).geturl())
    for key, text in client_options("--registry-option", settings.registry_option)[0].items():
        config[key] = text
        if key.endswith((".ms", ".sec", "timeout", "retries", "capacity")):
            with suppress(ValueError):
                config[key] = int(text)
    return config | {"url": ",".join(urls)}
