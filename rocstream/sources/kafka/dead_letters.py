"""Copying bad records to another topic."""

import time
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from rocstream.metrics import Sample
from rocstream.sources.kafka.clients import Clients
from rocstream.sources.kafka.partition import Fault

_PREFIX = "rocstream."
_MOST_ROWS_NAMED = 1000
_MAX_UNSENT_BYTES = 16 << 20
_OVERHEAD_BYTES = 200
_FLUSH_S = 1.0
_RETRY_S = 2.0
_DEFAULTS = {"message.timeout.ms": 30_000, "topic.metadata.propagation.max.ms": 2000}


class Letter(NamedTuple):
    key: bytes | None
    value: bytes | None
    headers: list[Any]

    @property
    def size(self) -> int:
        headers = sum(len(name) + len(value or b"") + 8 for name, value in self.headers)
        return len(self.key or b"") + len(self.value or b"") + headers + _OVERHEAD_BYTES

    def emptied(self) -> "Letter":
        """For a record too large for the topic: just our headers, by which it can be found."""
        return Letter(None, b"", [it for it in self.headers if it[0].startswith(_PREFIX)])

    def send(self, producer: Producer, topic: str, **options: Any) -> None:
        headers = [*map(tuple, self.headers)]
        producer.produce(topic, self.value, self.key, headers=headers, **options)


def letters_of(faults: Sequence[Fault]) -> list[Letter]:
    """Each record once and as it was, with headers that say where it is from and what is wrong."""
    letters = []
    for _, of_record in groupby(faults, lambda fault: id(fault.record)):
        first, *others = of_record
        record, rejection = first.record, first.rejection
        assert rejection is not None
        notes = {
            "topic": record.topic(),
            "partition": record.partition(),
            "offset": first.offset,
            "reason": rejection.reason,
            "error": rejection.message[:500],
        }
        if first.position is not None:
            notes["rows"] = ",".join(str(it.position) for it in [first, *others][:_MOST_ROWS_NAMED])
        ours = [(_PREFIX + key, str(note).encode(errors="replace")) for key, note in notes.items()]
        letters.append(Letter(record.key(), record.value(), [*(record.headers() or ()), *ours]))
    return letters


class DeadLetters:
    """Letters that the broker has not confirmed are saved with the checkpoint, and sent again.

    So each arrives at least once, and a topic that takes none stops nothing.
    """

    def __init__(self, clients: Clients, topic: str) -> None:
        self._clients, self._topic = clients, topic
        self._producer = clients.producer(_DEFAULTS)
        # A topic refuses a whole batch that is too large. Its letters are then tried one by one.
        self._singly = clients.producer(_DEFAULTS, {"batch.num.messages": 1})
        self._unsent: dict[int, Letter] = {}
        self._due: list[tuple[int, Producer]] = []
        self._bytes = self._serial = self._sent = self._dropped = 0
        self._retry_at = 0.0
        self._failing = False

    def add(self, letters: Iterable[Letter]) -> None:
        """Call this often, also with nothing to add."""
        for letter in letters:
            if self._bytes > _MAX_UNSENT_BYTES:
                self._flush()
            if self._bytes > _MAX_UNSENT_BYTES:
                self._dropped += 1
                self._clients.warn("dead letters are being dropped", f"{self._topic} takes none")
            else:
                self._keep(letter)
        self._poll()

    def _keep(self, letter: Letter) -> None:
        self._serial += 1
        self._unsent[self._serial] = letter
        self._due.append((self._serial, self._producer))
        self._bytes += letter.size

    def _poll(self) -> None:
        if time.monotonic() >= self._retry_at:
            due, self._due = self._due, []
            for serial, producer in due:
                answered = partial(self._answered, serial, producer)
                try:
                    self._unsent[serial].send(producer, self._topic, on_delivery=answered)
                except KafkaException as error:
                    answered(error.args[0])
                except BufferError:
                    answered(KafkaError(KafkaError._QUEUE_FULL))
        self._producer.poll(0)
        self._singly.poll(0)

    def _answered(
        self, serial: int, producer: Producer, error: KafkaError | None, _: Message | None = None
    ) -> None:
        letter = self._unsent[serial]
        too_large = error is not None and error.code() == KafkaError.MSG_SIZE_TOO_LARGE
        if error is None:
            self._bytes -= self._unsent.pop(serial).size
            self._sent, self._failing = self._sent + 1, False
        elif too_large and producer is self._producer:
            self._due.append((serial, self._singly))
        elif too_large and letter.size > letter.emptied().size:
            self._bytes -= self._unsent.pop(serial).size
            self._keep(letter.emptied())
        else:
            self._clients.warn(f"cannot write dead letters to {self._topic}", error)
            self._due.append((serial, producer))
            self._failing, self._retry_at = True, time.monotonic() + _RETRY_S

    def _flush(self) -> None:
        if self._unsent and not self._failing:
            self._poll()
            self._failing |= self._producer.flush(_FLUSH_S) > 0

    def state(self) -> list[Any]:
        self._flush()
        return [self._sent, self._dropped, [*map(list, self._unsent.values())]]

    def restore(self, state: list[Any]) -> None:
        self._sent, self._dropped, unsent = state
        for letter in unsent:
            self._keep(Letter(*letter))

    def health(self) -> Iterator[Sample]:
        yield Sample("kafka_dead_letters_total", self._sent)
        yield Sample("kafka_dead_letters_waiting", len(self._unsent))
        yield Sample("kafka_dead_letters_dropped_total", self._dropped)

    def close(self) -> None:
        self._producer.purge(blocking=False)
        self._singly.purge(blocking=False)
