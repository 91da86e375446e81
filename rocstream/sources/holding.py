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
    """The input, and its events as `in_time_order` gives them.

    Or else None and the events as they came: if it is too large, or begins with no times.
    """
    parts: list[Decoded] = []
    size = 0
    for decoded in events:
        parts.append(decoded)
        size += decoded.batch.size_bytes + _REJECTION_BYTES * len(decoded.rejections)
        if size > _MOST_BYTES:
            return None, chain(_emptied(parts), events)
    stream = Stream()
    batches = [with_times(part.batch, stream) for part in parts if len(part.batch)]
    if len({batch.time is None for batch in batches}) != 1:
        return None, _emptied(parts)
    rejections, read = [], 0
    for part in _emptied(parts):
        rejections += [bad._replace(row=bad.row + read) for bad in part.rejections]
        read += part.read
    batch = Batch.concatenate([replace(batch, row=None) for batch in batches])
    del batches
    if batch.time is None:
        return Held(batch, False), _events(batch, read, rejections, np.inf)
    moved, batch, newest = not is_ascending(batch.time), by_time([batch]), NewestTimes()
    assert batch.time is not None
    newest.see(batch.time)
    last_s = newest.last_real()
    dated = batch if last_s == np.inf else replace(batch, time=np.minimum(batch.time, last_s))
    return Held(dated, moved), _events(batch, read, rejections, last_s)


def _emptied(parts: list[Decoded]) -> Iterator[Decoded]:
    while parts:
        yield parts.pop(0)


def _events(
    batch: Batch, read: int, rejections: list[Rejection], last_s: float
) -> Iterator[Decoded]:
    if rejections:
        yield Decoded(numbered(batch.take(slice(0))).batch, read - len(batch), rejections)
    step = max(_BATCH_SCORES // len(batch.scores), 1000)
    for start in range(0, len(batch), step):
        yield numbered(undated_after(last_s, batch.take(slice(start, start + step))))
