"""Holding an input of predictions or of labels in memory, in order of time, if it fits."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from rocstream.batch import Batch, Decoded, Rejection
from rocstream.eventtime.order import NewestTimes
from rocstream.eventtime.streams import Stream
from rocstream.eventtime.times import is_ascending
from rocstream.sources.sorting import by_time, numbered, undated_after, with_times

# That is ten million predictions with a time and a segment. Sorting needs as much again.
_MOST_BYTES = 320 << 20
_MOST_REJECTIONS = 200_000
_BATCH_SCORES = 200_000
_ARRAYS = "scores", "label", "time", "weight", "id"


class Held(NamedTuple):
    batch: Batch
    """The usable events, in the order and with the times that they will have in the pipeline.

    Labels have no rows of scores.
    """
    moved: bool
    """Whether the input had another order."""


def hold(events: Iterator[Decoded]) -> tuple[Held | None, Iterator[Decoded]]:
    """The input, and its events as `in_time_order` gives them.

    Or else None and the events in their own order: if it is too large, or begins with no times.
    """
    table = _Table()
    for decoded in events:
        if not table.add(decoded):
            return None, chain(table.events(), [decoded], events)
    if (batch := table.batch()) is None:
        return None, table.events()
    if batch.time is None:
        return Held(batch, False), table.events(batch)
    moved, batch, newest = not is_ascending(batch.time), by_time([batch]), NewestTimes()
    assert batch.time is not None
    newest.see(batch.time)
    last_s = newest.last_real()
    dated = batch if last_s == np.inf else replace(batch, time=np.minimum(batch.time, last_s))
    return Held(dated, moved), table.events(batch, last_s)


class _Table:
    """Columns that are set aside at their greatest size. Only what is filled takes memory."""

    def __init__(self) -> None:
        self._arrays: dict[str, Any] = {}
        self._names: list[Batch] = []
        self._rejections: list[Rejection] = []
        self._stream = Stream()
        self._rows = self._room = self._read = self._score_rows = 0

    def add(self, decoded: Decoded) -> bool:
        """False, with nothing added, if the events do not fit."""
        if len(self._rejections) > _MOST_REJECTIONS:
            return False
        self._score_rows = len(decoded.batch.scores)
        if len(decoded.batch) and not self._add_rows(with_times(decoded.batch, self._stream)):
            return False
        self._rejections += [bad._replace(row=bad.row + self._read) for bad in decoded.rejections]
        self._read += decoded.read
        return True

    def _add_rows(self, batch: Batch) -> bool:
        if np.isnan(batch.scores[:, 0]).all():
            batch = replace(batch, scores=batch.scores[:0])
        arrays = {name: it for name in _ARRAYS if (it := getattr(batch, name)) is not None}
        if not self._arrays:
            self._room = _MOST_BYTES * len(batch) // batch.size_bytes
            for name, array in arrays.items():
                self._arrays[name] = np.empty((*array.shape[:-1], self._room), array.dtype)
        end = self._rows + len(batch)
        if end > self._room or arrays.keys() != self._arrays.keys():
            return False
        for name, array in arrays.items():
            self._arrays[name][..., self._rows : end] = array
        blank = np.empty((0, len(batch))), np.zeros(len(batch), np.int16)
        self._names.append(
            Batch(*blank, model=batch.model, segment=batch.segment, by_each=batch.by_each)
        )
        self._rows = end
        return True

    def batch(self) -> Batch | None:
        """Give up the rows, if there are any."""
        if not self._names:
            return None
        # Taking from several rows of scores with gaps between them would copy them all each time.
        arrays: dict[str, Any] = {
            name: np.ascontiguousarray(it[..., : self._rows]) for name, it in self._arrays.items()
        }
        batch = replace(Batch.concatenate(self._names), **arrays)
        self._names, self._arrays = [], {}
        return batch

    def events(self, batch: Batch | None = None, last_s: float = np.inf) -> Iterator[Decoded]:
        """The bad events, and then the rows: by default those that it still has."""
        if self._rejections:
            nothing = Batch(np.empty((self._score_rows, 0)), np.empty(0, np.int16))
            yield Decoded(numbered(nothing).batch, self._read - self._rows, self._rejections)
        if (batch := batch or self.batch()) is None:
            return
        step = max(_BATCH_SCORES // self._score_rows, 1000)
        for start in range(0, len(batch), step):
            some = undated_after(last_s, batch.take(slice(start, start + step)))
            if not len(some.scores):
                some = replace(some, scores=np.full((self._score_rows, len(some)), np.nan))
            yield numbered(some)
