"""Histograms as the rows of a DataFrame, and merging them there."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame

from rocstream.evaluation.table import KEYS, to_batch
from rocstream.packing import pack, unpack
from rocstream.scores.bins import NO_BINS, Bins, Budget, merge
from rocstream.scores.histogram import ScoreHistogram

Key = tuple[str | None, str | None, str | None, str | None, int | None]
"""A value for each of `KEYS`. A period is its start, in epoch microseconds."""
KeyedRecord = tuple[Key, bytes]

KEY_SCHEMA = "model string, field string, segment string, class string, period timestamp_ntz"
SCHEMA = f"{KEY_SCHEMA}, histogram binary"

TALLY: Key = (None, None, None, None, None)
"""The key of the row that holds a `RowTally` in place of a histogram."""

_BATCH_ROWS = 10_000
_BATCH_BYTES = 8 << 20
_MERGE_BINS = 1 << 18
_MERGE_PARTS = 1000


@dataclass
class RowTally:
    """What became of the input's rows.

    It travels with the histograms, and so unlike an accumulator counts a retried task once.
    """

    events: int = 0
    rejected: Counter[str] = field(default_factory=Counter)
    samples: dict[str, str] = field(default_factory=dict)
    """For each reason, what was wrong with one of the rows."""
    error: str | None = None
    """Why a task could not read its rows at all."""
    negatives: set[str] = field(default_factory=set)
    """The label that each task took for the negative one."""

    def add(self, other: "RowTally") -> None:
        self.events += other.events
        self.rejected.update(other.rejected)
        self.samples = other.samples | self.samples
        self.error = self.error or other.error
        self.negatives |= other.negatives

    def to_bytes(self) -> bytes:
        rejected, negatives = dict(self.rejected), sorted(self.negatives)
        return pack("tally", (self.events, rejected, self.samples, self.error, negatives))

    @classmethod
    def from_bytes(cls, data: bytes) -> "RowTally":
        events, rejected, samples, error, negatives = unpack("tally", data, tuple)
        return cls(events, Counter(rejected), samples, error, set(negatives))


def to_record(bins: Bins, budget: Budget) -> bytes:
    return ScoreHistogram.from_bins(bins, budget).to_bytes()


def from_record(record: bytes) -> Bins:
    return ScoreHistogram.from_bytes(record).bins()


def from_batches(batches: Iterable[Any]) -> Iterator[KeyedRecord]:
    for batch in batches:
        names = (batch[name].to_pylist() for name in KEYS[:-1])
        keys = zip(*names, batch["period"].cast(pa.int64()).to_pylist(), strict=True)
        yield from zip(keys, (record.as_py() for record in batch["histogram"]), strict=True)


def to_batches(rows: Iterable[KeyedRecord]) -> Iterator[Any]:
    """Batches of a bounded size."""
    held, size = [], 0
    for key, record in rows:
        held.append((*key, record))
        size += len(record)
        if size >= _BATCH_BYTES or len(held) >= _BATCH_ROWS:
            yield to_batch(held, {"histogram": pa.binary()})
            held, size = [], 0
    if held:
        yield to_batch(held, {"histogram": pa.binary()})


def merged(frame: DataFrame, budget: Budget) -> DataFrame:
    """One row for each key.

    Spark sorts the rows, on disk if need be, and a task merges them as they pass. So it holds a
    few at a time, however many share a key.
    """
    in_order = frame.repartition(*KEYS).sortWithinPartitions(*KEYS)
    return in_order.mapInArrow(partial(merge_sorted, budget), SCHEMA)


def merge_sorted(budget: Budget, batches: Iterable[Any]) -> Iterator[Any]:
    def one_row(key: Key, rows: Iterable[KeyedRecord]) -> KeyedRecord:
        records = map(itemgetter(1), rows)
        return key, _merge_tallies(records) if key == TALLY else _merge_histograms(records, budget)

    runs = groupby(from_batches(batches), itemgetter(0))
    return to_batches(one_row(key, rows) for key, rows in runs)


def _merge_tallies(records: Iterable[bytes]) -> bytes:
    total = RowTally()
    for record in records:
        total.add(RowTally.from_bytes(record))
    return total.to_bytes()


def _merge_histograms(records: Iterable[bytes], budget: Budget) -> bytes:
    total, parts, size = NO_BINS, [], 0
    for record in records:
        parts.append(from_record(record))
        size += len(parts[-1])
        if size >= max(_MERGE_BINS, len(total)) or len(parts) >= _MERGE_PARTS:
            total, parts, size = merge([total, *parts], budget), [], 0
    return to_record(merge([total, *parts], budget), budget)
