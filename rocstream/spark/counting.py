"""One task's work: from the rows of a partition to partial histograms, in bounded memory."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rocstream.arrays import groups
from rocstream.batch import Batch, Decoded, within
from rocstream.decode.errors import InputError
from rocstream.monitor.periods import CalendarPeriod, period_starts
from rocstream.monitor.routing import Layout, routes
from rocstream.scores.bins import NO_BINS, Bins, Budget, count
from rocstream.scores.inputs import Events
from rocstream.spark.columns import Reader
from rocstream.spark.rows import TALLY, Key, Row, Tally, to_batches, to_record

# Each group costs a fixed time whenever events are counted, so many events wait to go together.
WAITING_SCORES = 1_000_000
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

    def _rows(self, batches: Iterable[Any]) -> Iterator[Row]:
        tally = Tally()
        try:
            usable = (self._usable(decoded, tally) for decoded in self.reader.read(batches))
            for key, bins in self._histograms(_waited(usable)):
                yield key, to_record(bins, self.budget)
        except InputError as error:
            # If it were raised, Spark would try the task again, and then bury the message.
            tally.error = str(error)
        yield TALLY, tally.to_bytes()

    def _usable(self, decoded: Decoded, tally: Tally) -> Batch:
        """The events to count. The others go in the tally, unless their weight is zero."""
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
            batch = batch.take(~untimed)
        if batch.weight is not None and not batch.weight.all():
            batch = batch.take(batch.weight > 0)
        return replace(batch, row=None)

    def _histograms(self, batches: Iterable[Batch]) -> Iterator[tuple[Key, Bins]]:
        held: dict[Key, Bins] = {}
        held_bins = 0
        for batch in batches:
            for key, events in self._groups(batch):
                before = held.get(key, NO_BINS)
                held[key] = count(events, self.budget, before)
                held_bins += len(held[key]) - len(before)
                if held_bins >= MAX_HELD_BINS or len(held) >= MAX_HELD_GROUPS:
                    yield from held.items()
                    held, held_bins = {}, 0
        yield from held.items()

    def _groups(self, batch: Batch) -> Iterator[tuple[Key, Events]]:
        starts_s = None
        if self.period and batch.time is not None:
            starts_s = period_starts(batch.time, self.period)
        for model, segment, rows in routes(batch):
            keys = self.layout.keys(model, segment)
            periods = [(None, slice(None))] if starts_s is None else groups(starts_s[rows])
            for start_s, part in periods:
                start_us = None if start_s is None else start_s * 1_000_000
                for column, key in enumerate(keys):
                    events, _ = self.layout.events(batch, column, within(rows, part))
                    if events.size:
                        yield (*key[:3], start_us), events


def _waited(batches: Iterable[Batch]) -> Iterator[Batch]:
    waiting, scores = [], 0
    for batch in filter(len, batches):
        waiting.append(batch)
        scores += batch.scores.size
        if scores >= WAITING_SCORES:
            yield Batch.concatenate(waiting)
            waiting, scores = [], 0
    if waiting:
        yield Batch.concatenate(waiting)
