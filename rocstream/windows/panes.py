"""A span of event time as a row of panes, each holding a summary of its events.

Subtracting old events would never restore a histogram's resolution, and would leave float residue.
So a window is read by merging its panes, and its old edge moves a pane at a time.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from rocstream.arrays import Floats, Ints, groups
from rocstream.packing import pack, unpack
from rocstream.scores.bins import Bins, Budget, merge

T = TypeVar("T")

# Stray times make panes ahead of the window. The nearest are kept, as time may yet reach them.
_MAX_PANES_AHEAD = 512


class PaneContent(NamedTuple, Generic[T]):
    """How to merge, save and restore what a pane holds."""

    merge: Callable[[Sequence[T]], T]
    state: Callable[[T], Any]
    from_state: Callable[[Any], T]


def histograms(budget: Budget) -> PaneContent[Bins]:
    # Panes are unpacked all the time, and only ever come from here. So their checksum will do.
    restore = partial(Bins.from_state, check=False)
    return PaneContent(partial(merge, budget=budget), Bins.state, restore)


def pane_length_s(span_s: float, panes: int) -> float:
    """Whole seconds wherever the span allows, so that panes of one second nest in every window."""
    return span_s / panes if span_s < 10 or span_s == math.inf else max(span_s // panes, 1)


class Panes(Generic[T]):
    """The panes that end with the one holding `now` and reach back no further than the span.

    An endless span is a single pane. Whatever has expired at the `now` of an addition is gone for
    good. A read loses nothing, so its `now` may later go back.
    """

    def __init__(self, span_s: float, panes: int, content: PaneContent[T]) -> None:
        self.pane_s = pane_length_s(span_s, panes)
        self._length = 1 if span_s == math.inf else math.floor(span_s / self.pane_s + 1e-9)
        self._content = content
        # Panes at rest are kept packed, which halves their size and has them ready to save.
        self._packed: dict[int, bytes] = {}
        self._open: dict[int, T] = {}
        self._settled: tuple[range, list[T]] = range(0), []
        self._merged: tuple[range, T | None] = range(0), None
        self._tidied = -math.inf  # no pane before this one is left

    def index(self, time: float) -> int:
        return math.floor(time / self.pane_s)

    def indexes(self, times: Floats, now: float) -> Floats:
        """The pane of each time, with all the expired ones as one."""
        return np.maximum(np.floor(times / self.pane_s), self.live(now).start - 1)

    def add(self, time: float, part: T, now: float) -> None:
        """Merge a summary into the pane that holds `time`, unless that has expired."""
        index, live = self.index(time), self.live(now)
        if index < live.start:
            return
        span, settled = self._settled
        self._put(index, self._content.merge([*self.parts([index]), part]), live)
        if index in span:  # a late event need not cost a merge of every pane
            self._settled = span, self._merge([*settled, part])

    def change(self, time: float, edit: Callable[[T], T], now: float) -> None:
        """Replace the summary of the pane that holds `time`, if the window has that pane."""
        index, live = self.index(time), self.live(now)
        if index >= live.start:
            for part in self.parts([index]):
                self._put(index, edit(part), live)

    def _put(self, index: int, part: T, live: range) -> None:
        self._open[index] = part
        self._packed.pop(index, None)
        self._merged = range(0), None
        if index in self._settled[0]:
            self._settled = range(0), []
        if len(self._open) > 2 or live.start > self._tidied:
            self._tidy(live)

    def merged(self, now: float) -> T | None:
        """The whole window, or None if it is empty. The same object until something changes."""
        live = self.live(now)
        if self._merged[0] != live:
            if self._settled[0] != live[:-1]:
                self._settled = live[:-1], self._merge(self.parts(live[:-1]))
            whole = self._merge(self._settled[1] + self.parts(live[-1:]))
            self._merged = live, whole[0] if whole else None
        return self._merged[1]

    def revise(self, content: PaneContent[T]) -> None:
        """From now on merge in another way, such as to fewer bins, and redo each pane that way."""
        self._content = content
        self._open = {index: content.merge([part]) for index, part in self._open.items()}
        self._packed = {
            index: pack("pane", content.state(content.merge(self.parts([index]))))
            for index in self._packed
        }
        self._settled, self._merged = (range(0), []), (range(0), None)

    def size_bytes(self, size_of: Callable[[T], int]) -> int:
        """About how much memory the panes take, with the merges that are kept for reads."""
        unpacked = {*self._open.values(), *self._settled[1], self._merged[1]}
        kept = sum(size_of(part) for part in unpacked if part is not None)
        return kept + sum(map(len, self._packed.values())) + 100 * len(self._packed)

    def state(self) -> dict[str, bytes]:
        """A record for each pane. A pane that has not changed gives the same object again."""
        for index in self._open.keys() - self._packed.keys():
            self._packed[index] = pack("pane", self._content.state(self._open[index]))
        return {str(index): record for index, record in self._packed.items()}

    def restore(self, state: dict[str, bytes]) -> None:
        self._packed = {int(index): record for index, record in state.items()}

    def live(self, now: float) -> range:
        """The indexes of the window's panes. A time's index is its whole number of panes."""
        last = math.floor(now / self.pane_s) if math.isfinite(now) else 0
        return range(last + 1 - self._length, last + 1)

    def next_held(self, start: int) -> float:
        """The lowest index from `start` on whose pane holds anything, or infinity."""
        return min((i for i in (*self._open, *self._packed) if i >= start), default=math.inf)

    def held(self, indexes: range) -> dict[int, T]:
        """The panes among these that hold anything, by index."""
        return {index: part for index in indexes for part in self.parts([index])}

    def parts(self, indexes: Iterable[int]) -> list[T]:
        return [
            self._open[index]
            if index in self._open
            else unpack("pane", self._packed[index], self._content.from_state)
            for index in indexes
            if index in self._open or index in self._packed
        ]

    def _merge(self, parts: list[T]) -> list[T]:
        return [self._content.merge(parts)] if parts else []

    def _tidy(self, live: range) -> None:
        """Drop the expired panes, and pack all but the newest."""
        self._tidied = live.start
        for index in self._open.keys() - {live[-1]}:
            part = self._open.pop(index)
            if index >= live.start and index not in self._packed:
                self._packed[index] = pack("pane", self._content.state(part))
        for index in [index for index in self._packed if index < live.start]:
            del self._packed[index]
        if len(self._packed) > self._length + _MAX_PANES_AHEAD:
            for index in sorted(self._packed)[self._length + _MAX_PANES_AHEAD :]:
                del self._packed[index]
            self._settled, self._merged = (range(0), []), (range(0), None)


def by_pane(
    windows: Sequence[Panes[T]], times: Floats, now: float
) -> Iterator[tuple[float, Ints | slice]]:
    """Group rows that share a pane in every window, so that one summary serves all the windows.

    Yields a time from each group, with its rows. Rows that have expired everywhere are left out.
    """
    if not (windows and len(times)):
        return

    first, last = float(times.min()), float(times.max())
    if all(window.index(first) == window.index(last) for window in windows):
        if any(window.index(first) >= window.live(now).start for window in windows):
            yield first, slice(None)
        return

    # Each index rises with time, so their sum changes whenever one of them does.
    codes = np.sum([window.indexes(times, now) for window in windows], axis=0)
    expired = sum(window.live(now).start - 1 for window in windows)
    for code, rows in groups(codes):
        if code > expired:
            yield float(times[0] if isinstance(rows, slice) else times[rows[0]]), rows
