"""Counts by minute of event time. Only minutes that the watermark has passed are ever judged.

That makes every judgement independent of batch sizes, of restarts, and of which side is read first.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from rocstream.arrays import Floats, Ints, run_starts

MINUTE_S = 60
DAY = 1_440
"""In minutes."""
_CODE_BITS = 26
_LOOSE_PARTS = 64


class Entries(NamedTuple):
    """In order of minute."""

    minutes: Ints
    codes: Ints
    counts: Ints

    def only(self, wanted: Any) -> "Entries":
        return Entries(*(column[wanted] for column in self))


class MinuteCounts:
    """How many times each code was noted in each minute that has not been taken out.

    >>> counts = MinuteCounts()
    >>> counts.note(np.array([10.0, 20.0, 70.0, np.nan]), 5)
    >>> counts.take_before(1)
    Entries(minutes=array([0]), codes=array([5]), counts=array([2]))
    """

    def __init__(self, keys: Ints | None = None, counts: Ints | None = None) -> None:
        self._uncounted: list[tuple[Floats, Ints]] = []
        self._parts = [] if keys is None or counts is None else [(keys, counts)]
        self._tidy()

    def note(self, stamps: Floats, codes: Ints | int) -> None:
        """Events with no time are left out."""
        self._uncounted.append((stamps.copy(), np.full(len(stamps), codes)))
        if len(stamps) > _LOOSE_PARTS or len(self._uncounted) > _LOOSE_PARTS:
            self._count()

    def _count(self) -> None:
        """Counting has a fixed cost, which small batches share."""
        if not self._uncounted:
            return
        stamps, codes = map(np.concatenate, zip(*self._uncounted, strict=True))
        self._uncounted = []
        if (untimed := np.isnan(stamps)).any():
            stamps, codes = stamps[~untimed], codes[~untimed]
        if not len(stamps):
            return
        keys = np.floor(stamps / MINUTE_S).astype(np.int64) << _CODE_BITS | codes
        keys.sort()
        starts = run_starts(keys)
        self._parts.append((keys[starts], np.append(starts[1:], len(keys)) - starts))
        if len(self._parts) > _LOOSE_PARTS:
            self._tidy()

    @property
    def first_minute(self) -> float:
        self._count()
        return min((int(keys[0]) >> _CODE_BITS for keys, _ in self._parts), default=math.inf)

    def take_before(self, minute: int) -> Entries:
        self._count()
        taken, left = [], []
        for keys, counts in self._parts:
            end = keys.searchsorted(minute << _CODE_BITS)
            taken.append((keys[:end], counts[:end]))
            if end < len(keys):
                left.append((keys[end:], counts[end:]))
        self._parts = left
        keys, counts = _merged(taken)
        return Entries(keys >> _CODE_BITS, keys & (2**_CODE_BITS - 1), counts)

    def state(self) -> tuple[Ints, Ints]:
        self._count()
        return _merged(self._parts)

    def _tidy(self) -> None:
        keys, counts = _merged(self._parts)
        self._parts = [(keys, counts)] if len(keys) else []


def _merged(parts: list[tuple[Ints, Ints]]) -> tuple[Ints, Ints]:
    if len(parts) < 2:
        return parts[0] if parts else (np.empty(0, np.int64), np.empty(0, np.int64))
    keys, counts = map(np.concatenate, zip(*parts, strict=True))
    order = keys.argsort(kind="stable")  # merges the sorted runs
    return sum_runs(keys[order], counts[order])


def sum_runs(keys: Ints, counts: Ints) -> tuple[Ints, Ints]:
    """Each run of equal keys once, with the sum of its counts."""
    starts = run_starts(keys)
    return keys[starts], np.add.reduceat(counts, starts)
