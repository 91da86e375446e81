"""From Kafka records to events, which wait in their partitions."""

import gc
import time
from bisect import bisect_left
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain
from operator import itemgetter
from typing import Any

import numpy as np
from confluent_kafka import Message

from rocstream.arrays import Floats, Ints
from rocstream.batch import Decoded, Rejection
from rocstream.decode.envelopes import HEADER, KEY
from rocstream.decode.fields import Fields
from rocstream.decode.messages import MessageDecoder
from rocstream.eventtime.times import future_message
from rocstream.sources.kafka.parsing import CAN_HELP, ParsingProcess
from rocstream.sources.kafka.partition import Fault, Fetched, offset_of
from rocstream.sources.kafka.reader import PartitionReader
from rocstream.sources.kafka.settings import KafkaSettings

_BATCH_EVENTS = 20_000
_FIRST_BATCH_RECORDS = 1000
_BATCH_BYTES = 32 << 20
_RETRY_S = 1.0
# Fewer records are parsed in less time than a process takes to start.
_PROCESS_RECORDS = 400_000
_PROCESS_IDLE_S = 30.0
# Messages form no cycles, yet the garbage collector would walk all that await the parsing process.
_USUAL_COLLECTIONS, _RARE_COLLECTIONS = gc.get_threshold(), (6 * _BATCH_EVENTS,)
_NEEDS_REGISTRY = "the value begins as Avro or Protobuf does; name the --schema-registry"


class TopicRecords:
    """What one fetch brought from one topic. Only `fetches` still holds the tombstones."""

    def __init__(self, topic: str, fetches: Sequence[Fetched]) -> None:
        self.topic, self.fetches = topic, fetches
        self.parts = [fetched.records for fetched in fetches]
        self.values: list[Any] = [*map(Message.value, chain.from_iterable(self.parts))]
        if not all(self.values):
            self.parts = [[it for it in part if it.value() is not None] for part in self.parts]
            self.values = [*map(Message.value, self.records)]

    @cached_property
    def records(self) -> list[Message]:
        return [*chain.from_iterable(self.parts)]


class EventReader:
    """Decodes what a reader consumes. While the Schema Registry is away, it reads no further."""

    def __init__(self, settings: KafkaSettings, fields: dict[str, Fields]) -> None:
        """`fields` are those of each topic."""
        self.problem: str | None = None
        """Set while records wait for the registry."""
        self._fields = fields
        self._decoders = {topic: MessageDecoder(fields[topic]) for topic in fields}
        self._waiting = deque[TopicRecords]()
        self._batch_records = _FIRST_BATCH_RECORDS
        self._retry_at = 0.0
        self._process: ParsingProcess | None = None
        self._sent = deque[list[TopicRecords]]()
        self._needed_at = 0.0
        names = {name for of_topic in fields.values() for name in of_topic.names}
        in_value = not any(name.startswith((KEY, HEADER)) for name in names)
        self._plain_json = in_value and not settings.registry_url and CAN_HELP
        self._registry = None
        if settings.registry_url:
            from rocstream.sources.kafka.registry import Registry

            self._registry = Registry(settings.registry_url, settings.registry_options, names)

    def read(self, reader: PartitionReader, timeout_s: float) -> bool:
        """Add the next records to their partitions, and say whether there were any."""
        if self.problem and time.monotonic() < self._retry_at:
            time.sleep(timeout_s)
            return False
        if not self._waiting:
            # Records that the process has in hand must not wait for more to come.
            self._waiting += self._consume(
                reader, 0 if self._sent and not reader.full else timeout_s
            )
        any_read = bool(self._sent) or any(fetch.values for fetch in self._waiting)
        if self._process:
            self._take_turn(self._process)
        try:
            while self._waiting:
                self._hold(self._waiting[0], *self._decode(self._waiting[0]))
                self._waiting.popleft()
        except ConnectionError as error:
            reader.clients.warn("reading waits", error)
            self.problem, self._retry_at = str(error), time.monotonic() + _RETRY_S
            return False
        self.problem = None
        return any_read

    def expect(self, records: int) -> None:
        """So many wait on the broker. For many, a second process parses until well after them."""
        if records > _PROCESS_RECORDS and self._plain_json:
            self._process = self._process or ParsingProcess(self._fields)
            self._needed_at = time.monotonic()
            gc.set_threshold(*_RARE_COLLECTIONS)
        elif not self._sent and time.monotonic() > self._needed_at + _PROCESS_IDLE_S:
            self.close()

    def close(self) -> None:
        if self._process:
            self._process.close()
            self._process = None
            gc.set_threshold(*_USUAL_COLLECTIONS)

    def _take_turn(self, process: ParsingProcess) -> None:
        """Give the process what is waiting if that is much, and take what it has parsed.

        Records keep their order, so any that are left waiting must follow all that were sent.
        """
        full = 2 * sum(len(fetch.values) for fetch in self._waiting) > self._batch_records
        wanted = full and process.started and time.monotonic() >= self._retry_at
        given = wanted and process.submit([(fetch.topic, fetch.values) for fetch in self._waiting])
        if given:
            self._sent.append([*self._waiting])
            self._waiting.clear()
        while self._sent and (not given or process.is_full or process.has_results):
            sent, results = self._sent[0], process.results()
            if results is None or any(
                fetch.records[row].headers()
                for fetch, parsed in zip(sent, results, strict=True)
                for row in parsed.asked
            ):
                self._take_back(process)
                return
            for fetch, parsed in zip(self._sent.popleft(), results, strict=True):
                self._hold(fetch, parsed.decoded, parsed.origins)

    def _take_back(self, process: ParsingProcess) -> None:
        """The oldest batch must be decoded here, which may change what the later ones mean."""
        for _ in range(len(self._sent) - 1):
            process.results()
        self._waiting = deque(chain(*self._sent, self._waiting))
        self._sent.clear()
        self._retry_at = time.monotonic() + _RETRY_S

    def _consume(self, reader: PartitionReader, timeout_s: float) -> list[TopicRecords]:
        by_topic = defaultdict(list)
        for fetched in reader.consume(self._batch_records, timeout_s):
            by_topic[fetched.partition.topic].append(fetched)
        return [TopicRecords(topic, fetches) for topic, fetches in by_topic.items()]

    def _decode(self, fetch: TopicRecords) -> tuple[Decoded, Ints | None]:
        records, values, registry = fetch.records, fetch.values, self._registry

        def key(row: int) -> Any:
            return registry.key(records[row]) if registry else records[row].key()

        def headers(row: int) -> Any:
            return records[row].headers()

        if registry:
            values = registry.values(fetch.topic, records)
        return self._decoders[fetch.topic].unpack(values, key, headers)

    def _hold(self, fetch: TopicRecords, decoded: Decoded, origins: Ints | None) -> None:
        """`origins` has the record of each event, unless each record is one event."""
        if values := fetch.values:
            # Records that are long, or hold many events, are taken fewer at a time.
            events, size = max(decoded.read / len(values), 1), max(map(len, values[:20]))
            self._batch_records = int(min(_BATCH_EVENTS / events, _BATCH_BYTES / (size + 1))) + 1
        origins = np.arange(decoded.read) if origins is None else origins
        (batch, _, rejections), arrivals = self._with_arrivals(fetch, decoded, origins)
        assert batch.row is not None
        sources, kept = origins[batch.row], set(batch.row.tolist()) if rejections else set()
        batch, start = replace(batch, row=None), 0

        def fault(rejection: Rejection) -> Fault:
            source = origins[rejection.row]
            first, end = origins.searchsorted([source, source + 1]).tolist()
            framed = values[source][:1] == b"\0"
            if framed and rejection.reason == "malformed" and not self._registry:
                rejection = rejection._replace(message=_NEEDS_REGISTRY)
            position = rejection.row - first if end - first > 1 else None
            record = fetch.records[source]
            return Fault(offset_of(record), record, rejection, rejection.row not in kept, position)

        for fetched, part in zip(fetch.fetches, fetch.parts, strict=True):
            edges = start, start + len(part)
            good = slice(*sources.searchsorted(edges))
            rows = origins.searchsorted(edges).tolist()
            bad = slice(*(bisect_left(rejections, row, key=itemgetter(0)) for row in rows))
            faults = [*map(fault, rejections[bad])]
            if len(part) < len(fetched.records):
                tombstones = (it for it in fetched.records if it.value() is None)
                faults += [Fault(offset_of(it), it, None) for it in tombstones]
                faults.sort(key=itemgetter(0))
            if fetched.accept():
                offsets = _offsets(part)[sources[good] - start]
                fetched.partition.add(batch.take(good), offsets, arrivals[good], faults)
            start += len(part)

    def _with_arrivals(
        self, fetch: TopicRecords, decoded: Decoded, origins: Ints
    ) -> tuple[Decoded, Floats]:
        """Records' timestamps stand in for missing times, so they too must not lie ahead."""
        batch, max_future_s = decoded.batch, self._fields[fetch.topic].max_future_s
        arrivals = np.full(len(batch), np.nan)
        if not (undated := np.isnan(arrivals if batch.time is None else batch.time)).any():
            return decoded, arrivals
        assert batch.row is not None and max_future_s is not None
        records = map(fetch.records.__getitem__, origins[batch.row[undated]].tolist())
        stamps_ms = np.fromiter(map(itemgetter(1), map(Message.timestamp, records)), np.float64)
        now = time.time()
        arrivals[undated] = np.where(stamps_ms < 0, now, stamps_ms / 1000)
        if not (future := arrivals > now + max_future_s).any():
            return decoded, arrivals
        rejections = {rejection.row: rejection for rejection in decoded.rejections}
        for row, ahead in zip(batch.row[future].tolist(), arrivals[future].tolist(), strict=True):
            message = f"the record's {future_message(ahead, max_future_s)}"
            rejections[row] = Rejection(row, "future_time", message)
        kept = Decoded(batch.take(~future), decoded.read, sorted(rejections.values()))
        return kept, arrivals[~future]


def _offsets(records: Sequence[Message]) -> Ints:
    if records and (first := offset_of(records[0])) + len(records) > offset_of(records[-1]):
        return np.arange(first, first + len(records))
    return np.fromiter(map(Message.offset, records), np.int64, len(records))
