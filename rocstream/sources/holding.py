"""Holding all of an input in memory, in order of time, if it is small enough for that."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np

from rocstream.batch import Batch, Decoded, Rejection
from rocstream.eventtime.order import NewestTimes
from rocstream.eventtime.streams import Stream
from rocstream.eventtime.times import is_ascending
from rocstream.sources.sorting import by_time, numbered, undated_after, with_times

# That is ten million predictions with a time and a segment. Sorting needs as much again.
_MOST_BYTES = 320 << 20
_REJECTION_BYTES = 400
_BATCH_SCORES = 200_000


class Held(NamedTuple):
    batch: Batch
    """The usable events, in the order and with the times that they will have in the pipeline."""
    moved: bool
    """Whether the input had another order."""


def hold(events: Iterator[Decoded]) -> tuple[Held | None, Iterator[Decoded]]:
    """An input of predictions or of labels, and its events as `in_time_order` gives them.

    Or else None and the events as they came: if it is too large, or begins with no times.
    """
    parts: list[Decoded] = []
    size = score_rows = 0
    for decoded in events:
        score_rows = len(decoded.batch.scores)
        parts.append(decoded._replace(batch=_slimmed(decoded.batch)))
        size += parts[-1].batch.size_bytes + _REJECTION_BYTES * len(decoded.rejections)
        if size > _MOST_BYTES:
            return None, chain(_filled_out(_emptied(parts), score_rows), events)
    stream = Stream()
    batches = [with_times(part.batch, stream) for part in parts if len(part.batch)]
    if len({batch.time is None for batch in batches}) != 1:
        return None, _filled_out(_emptied(parts), score_rows)
    rejections, read = [], 0
    for part in _emptied(parts):
        rejections += [bad._replace(row=bad.row + read) for bad in part.rejections]
        read += part.read
    batch = Batch.concatenate(batches)
    del batches
    moved, newest = batch.time is not None and not is_ascending(batch.time), NewestTimes()
    if moved:
        batch = by_time([batch])
    if batch.time is not None:
        newest.see(batch.time)
    events = _filled_out(
        _events(batch, read, rejections, newest.last_real(), score_rows), score_rows
    )
    if batch.time is not None and (last_s := newest.last_real()) < np.inf:
        batch = replace(batch, time=np.minimum(batch.time, last_s))
    return Held(batch, moved), events


def _slimmed(batch: Batch) -> Batch:
    """Without the numbers of its rows, and without the blank scores of labels."""
    blank = len(batch) and np.isnan(batch.scores[:, 0]).all()
    return replace(batch, row=None, scores=np.empty((0, len(batch))) if blank else batch.scores)


def _filled_out(events: Iterator[Decoded], score_rows: int) -> Iterator[Decoded]:
    """The reverse of `_slimmed`."""
    for decoded in events:
        batch = numbered(decoded.batch).batch
        if not len(batch.scores):
            batch = replace(batch, scores=np.full((score_rows, len(batch)), np.nan))
        yield decoded._replace(batch=batch)


def _emptied(parts: list[Decoded]) -> Iterator[Decoded]:
    while parts:
        yield parts.pop(0)


def _events(
    batch: Batch, read: int, rejections: list[Rejection], last_s: float, score_rows: int
) -> Iterator[Decoded]:
    if rejections:
        yield Decoded(batch.take(slice(0)), read - len(batch), rejections)
    step = max(_BATCH_SCORES // score_rows, 1000)
    for start in range(0, len(batch), step):
        some = batch.take(slice(start, start + step))
        yield Decoded(undated_after(last_s, some), len(some))
