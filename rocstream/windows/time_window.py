"""The events of the last span of event time."""

import math
import time as wall_clock
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np
from numpy.typing import ArrayLike

from rocstream.arrays import Floats
from rocstream.eventtime.clock import LATENESS_S, Clock
from rocstream.eventtime.times import MAX_FUTURE_S, check_not_future, duration_s, time_s, times_s
from rocstream.packing import pack, unpack
from rocstream.scores import inputs
from rocstream.scores.bins import NO_BINS, Bins, Budget, count, merge
from rocstream.scores.collector import UNIT_WEIGHT, EventCollector, TreeCosts
from rocstream.scores.histogram import DEFAULT_MAX_BINS
from rocstream.scores.labels import BinaryLabels
from rocstream.windows.panes import Panes, by_pane, histograms

if TYPE_CHECKING:
    from rocstream.scores.tree import BinTree


@dataclass(slots=True)
class _Cover:
    """The panes whose events are in the tree, by their indexes."""

    first: int
    stop: int
    now: float
    """A time in the last of them."""
    last_first: float
    """How far `first` may move before the tree has to be built afresh."""


class TimeWindow(EventCollector):
    """The span that ends at the newest event time, in bounded memory.

    The old edge moves a pane at a time: no event older than the span is counted, and up to one
    pane of younger ones has left. The order of arrival does not matter. An event with no time is
    dated now, and one dated over `max_future_s` past the wall clock raises ValueError.

    >>> window = TimeWindow("1h")
    >>> window.update_many([0, 1], [0.9, 0.1], time="2024-05-01T09:00")
    >>> window.update_many([0, 1], [0.2, 0.8], time="2024-05-01T12:00")
    >>> window.events, window.roc_auc()
    (2, 1.0)
    """

    def __init__(
        self,
        span: str | float | timedelta,
        panes: int = 60,
        max_bins: int | None = DEFAULT_MAX_BINS,
        pos_label: object = None,
        thresholds: Iterable[float] = (),
        max_future_s: float = MAX_FUTURE_S,
        *,
        neg_label: object = None,
    ) -> None:
        super().__init__(BinaryLabels(pos_label, neg_label))
        if not 1 <= panes <= 10_000:
            raise ValueError(f"panes must be from 1 to 10,000, not {panes}")
        self.span_s, self.panes, self.max_future_s = duration_s(span), panes, max_future_s
        self._budget = Budget(max_bins, tuple(map(inputs.check_threshold, thresholds)))
        self._panes = Panes(self.span_s, panes, histograms(self._budget))
        self._clock = Clock()
        self._latest_allowed_s = -math.inf
        self._times: list[float] = []  # of the waiting events
        self._clocked = 0  # how many of those the clock has seen
        self._placed = 0  # how many of them the tree's panes have been moved for
        self._oldest_s = math.inf  # among the latter
        self._size = 0  # how many bins the last full read had
        self._cover: _Cover | None = None

    def update(
        self,
        y_true: Any,
        y_score: float,
        weight: float = UNIT_WEIGHT,
        time: str | float | datetime | None = None,
    ) -> None:
        """Add one event. A bad one raises ValueError and changes nothing."""
        seconds = wall_clock.time() if time is None else time_s(time)
        if seconds > self._latest_allowed_s:
            check_not_future(seconds, self.max_future_s)
            self._latest_allowed_s = wall_clock.time() + self.max_future_s
        self._times.append(seconds)
        try:
            self._append(y_true, y_score, weight)
        except BaseException:
            del self._times[len(self._scores) :]
            raise
        if weight is not UNIT_WEIGHT:
            del self._times[len(self._scores) :]  # an event of weight zero is not kept
            if weight != 1:
                self._pin_tree()
        if (cover := self._cover) and not cover.first <= seconds / self._panes.pane_s < cover.stop:
            self._move_on()

    def update_many(
        self,
        y_true: ArrayLike,
        y_score: ArrayLike,
        weight: ArrayLike | None = None,
        time: ArrayLike | datetime | None = None,
    ) -> None:
        """Add columns of events, with a column of times or one for all."""
        scores = inputs.check_scores(y_score)
        times = times_s(wall_clock.time() if time is None else time, len(scores))
        check_not_future(times.max(initial=0), self.max_future_s)
        events = inputs.check_columns(y_true, scores, weight, self._labels)
        if events.weight is not None:
            counted = events.weight > 0
            events, times = events.take(counted), times[counted]
            self._pin_tree()
        if events.size < 1000:
            self._times += times.tolist()
            self._append_many(events)
            if self._cover:
                self._move_on()
        else:
            self._flush()
            self._follow(events)
            self._add(events, times)

    def _fold(self, events: inputs.Events) -> None:
        times, clocked, placed = np.array(self._times), self._clocked, self._placed
        self._times, self._clocked, self._placed, self._oldest_s = [], 0, 0, math.inf
        self._add(events, times, clocked, placed)

    def _add(self, events: inputs.Events, times: Floats, clocked: int = 0, placed: int = 0) -> None:
        self._clock.see(times[clocked:], wall_clock.time())
        if self._cover and placed < len(times):
            self._check_tree(times[placed:].min(), times[placed:].max(), self._clock.now)
        # While there is a tree, a pane must stay until the tree has given its events back.
        now = min(self._cover.now if self._cover else math.inf, self._clock.trusted)
        for time, rows in by_pane([self._panes], times, now):
            self._panes.add(time, count(events.take(rows), self._budget), now)
        self._slide_tree(self._clock.now)

    def bins(self) -> Bins:
        self._flush()
        bins = self._panes.merged(self._clock.now) or NO_BINS
        self._size = len(bins)
        return bins

    def _costs(self) -> TreeCosts:
        return TreeCosts(self._size, read_ns=200_000 + 50 * self._size)

    def _new_tree(self) -> "BinTree":
        from rocstream.scores.tree import BinTree

        now = self._clock.now
        live = self._panes.live(now)
        # Merge from the newest pane back, to learn which panes make the bins as coarse as they are.
        whole, start, last = NO_BINS, live.stop, math.inf
        while start > live.start:
            older = range((live.start + start) // 2, start)
            level, start = whole.level, older.start
            whole = merge([whole, *self._panes.parts(older)], self._budget)
            last = start if whole.level > level else last
        if whole.squares is not None:
            last = live.start
        # The tree lacks the panes of stray times ahead, so it ends when the window reaches one.
        last = min(last, self._panes.next_held(live.stop) - len(live))
        self._cover = _Cover(live.start, live.stop, now, last)
        return BinTree(whole, self._budget)

    def _pin_tree(self) -> None:
        """Sums of weights are rounded, so a tree that holds any cannot give a pane back."""
        if self._cover:
            self._cover.last_first = self._cover.first

    def _move_on(self) -> None:
        """Bring the tree to where the waiting events put the window. They may go on waiting."""
        self._relax()
        if self._followed < len(self._scores) - 1:
            self._flush()
            return
        fresh, self._placed = self._times[self._placed :], len(self._times)
        if not fresh:
            return
        oldest, newest = min(fresh), max(fresh)
        self._oldest_s = min(self._oldest_s, oldest)
        # The clock is slow to ask, and follows a short step on from inside the window anyway.
        if len(fresh) > 1 and 0 < newest - fresh[-2] <= LATENESS_S and self._covers(fresh[-2]):
            now = newest
        else:
            self._clock.see(np.array(self._times[self._clocked :]), wall_clock.time())
            now, self._clocked = self._clock.now, len(self._times)
        self._check_tree(oldest, newest, now)
        if self._panes.index(self._oldest_s) < self._panes.live(now).start:
            self._flush()
        else:
            self._slide_tree(now)

    def _covers(self, time: float) -> bool:
        cover = self._cover
        return cover is not None and cover.first <= self._panes.index(time) < cover.stop

    def _check_tree(self, oldest: float, newest: float, now: float) -> None:
        """Drop the tree if the events that it has just taken do not all lie in the window."""
        live = self._panes.live(now)
        if self._panes.index(oldest) not in live or self._panes.index(newest) not in live:
            self._tree = self._cover = None

    def _slide_tree(self, now: float) -> None:
        """Take the panes that have left the window out of the tree, or else drop the tree."""
        tree, cover = self._tree, self._cover
        self._tree = self._cover = None
        live = self._panes.live(now)
        if tree is not None and cover and cover.first <= live.start <= cover.last_first:
            for part in self._panes.parts(range(cover.first, min(live.start, cover.stop))):
                cast("BinTree", tree).take_back(part)
            self._cover = _Cover(live.start, live.stop, now, cover.last_first)
            self._tree = tree

    def __reduce__(self) -> tuple[Any, ...]:
        self._flush()
        budget, clock = self._budget, self._clock.state()
        shape = self.span_s, self.panes, budget.max_bins, self.pos_label, budget.thresholds
        record = pack("time window", (clock, self._panes.state()))
        return type(self), (*shape, self.max_future_s), (record, self._labels)

    def __setstate__(self, state: bytes | tuple[bytes, BinaryLabels]) -> None:
        if isinstance(state, tuple):  # an older pickle has only `pos_label`, among the arguments
            state, self._labels = state
        unpack("time window", state, self._restore)

    def _restore(self, state: Any) -> Self:
        self._clock = Clock.from_state(state[0])
        self._panes.restore(state[1])
        return self

    def __repr__(self) -> str:
        return (
            f"<TimeWindow of {self.span_s:g} s, {self.events:,} events, "
            f"ROC AUC {self.roc_auc():.4f}>"
        )
