"""One task's work: from the rows of a partition to partial histograms, in bounded memory."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from rocstream.batch import Batch, Decoded
from rocstream.decode.errors import InputError
from rocstream.monitor.periods import CalendarPeriod, PeriodCounts
from rocstream.monitor.routing import Layout
from rocstream.scores.bins import Budget
from rocstream.spark.columns import Reader
from rocstream.spark.rows import TALLY, KeyedRecord, RowTally, to_batches, to_record

# Past either limit a task hands its histograms to Spark, and starts afresh.
MAX_HELD_BINS = 2_000_000
MAX_HELD_GROUPS = 20_000


@dataclass(frozen=True)
class Counting:
    """Called with a partition's Arrow batches, it gives batches of histograms and one tally."""

    reader: Reader
    layout: Layout
    period: CalendarPeriod | None
    budget: Budget

    def __call__(self, batches: Iterable[Any]) -> Iterator[Any]:
        return to_batches(self._rows(batches))

    def _rows(self, batches: Iterable[Any]) -> Iterator[KeyedRecord]:
        tally, counts = RowTally(), PeriodCounts(self.layout, self.period, self.budget)

        def count_waiting(finished: bool) -> Iterator[KeyedRecord]:
            for _ in counts.count_waiting(finished):
                if counts.bins >= MAX_HELD_BINS or len(counts.histograms) >= MAX_HELD_GROUPS:
                    yield from self._records(counts)

        try:
            for decoded in self.reader.read(batches):
                counts.add(self._usable(decoded, tally))
                yield from count_waiting(finished=False)
            yield from count_waiting(finished=True)
            yield from self._records(counts)
        except InputError as error:
            # If it were raised, Spark would try the task again, and then bury the message.
            tally.error = str(error)
        tally.negatives.update(filter(None, [self.reader.fields.negative.label]))
        yield TALLY, tally.to_bytes()

    def _records(self, counts: PeriodCounts) -> Iterator[KeyedRecord]:
        for (key, start_s), bins in counts.take_all().items():
            start_us = None if start_s is None else start_s * 1_000_000
            yield (
                (key.model, key.field, key.segment, key.class_name, start_us),
                to_record(bins, self.budget),
            )

    def _usable(self, decoded: Decoded, tally: RowTally) -> Batch:
        """Note in the tally the events that will not count, unless their weight is zero."""
        batch, read, rejections = decoded
        tally.events += read
        for _, reason, message in rejections:
            tally.rejected[reason] += 1
            tally.samples.setdefault(reason, message)
        untimed = np.ones(len(batch), bool) if batch.time is None else np.isnan(batch.time)
        if self.period and untimed.any():
            assert batch.row is not None
            # An event that lacks one of several scores is already in the tally.
            counted = [rejection.row for rejection in rejections]
            if new := len(np.setdiff1d(batch.row[untimed], counted, assume_unique=True)):
                tally.rejected["bad_time"] += new
                message = f"field {self.reader.fields.time!r}: the time is missing"
                tally.samples.setdefault("bad_time", message)
        return batch
