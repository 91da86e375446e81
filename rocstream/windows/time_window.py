"""The events of the last span of event time."""

import math
import time as wall_clock
from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from rocstream.arrays import Floats, as_floats
from rocstream.eventtime.clock import Clock
from rocstream.eventtime.times import MAX_FUTURE_S, check_not_future, duration_s, time_s, times_s
from rocstream.packing import pack, unpack
from rocstream.scores import inputs
from rocstream.scores.bins import NO_BINS, Bins, Budget, count
from rocstream.scores.collector import UNIT_WEIGHT, EventCollector, TreeCosts
from rocstream.scores.histogram import DEFAULT_MAX_BINS
from rocstream.scores.kernels import ASK_CLOCK, OUTGROWN
from rocstream.scores.labels import BinaryLabels
from rocstream.windows.panes import Panes, by_pane, histograms

if TYPE_CHECKING:
    from rocstream.windows.pane_tree import PaneTree

_SMALL_BATCH = 500
# Counting has a fixed cost for each pane, and events that expire meanwhile need none at all.
_GATHERED_EVENTS = 1 << 16


class TimeWindow(EventCollector["PaneTree"]):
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
        self._uncounted: list[tuple[inputs.Events, Floats]] = []  # the clock has seen these
        self._uncounted_events = 0
        self._last_read = NO_BINS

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
        if self._eager_tree is not None:
            self._eager_tree.next_time[0] = seconds
        try:
            self._append(y_true, y_score, weight)
        except BaseException:
            del self._times[len(self._scores) :]
            raise
        if weight is not UNIT_WEIGHT:
            del self._times[len(self._scores) :]  # an event of weight zero is not kept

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
        check_not_future(times[times.argmax()] if len(times) else 0, self.max_future_s)
        events = inputs.check_columns(y_true, scores, weight, self._labels)
        if events.weight is not None:
            counted = events.weight > 0
            events, times = events.take(counted), times[counted]
        if events.size < _SMALL_BATCH:
            self._times += times.tolist()
            self._append_many(events)
        else:
            self._flush()
            self._clock.see(times, wall_clock.time())
            self._add(events, times, followed=0)

    def _take_in(self, events: inputs.Events, followed: int) -> None:
        times, clocked = as_floats(self._times), self._clocked
        self._times, self._clocked = [], 0
        self._clock.see(times[clocked:], wall_clock.time())
        self._add(events, times, followed)

    def _add(self, events: inputs.Events, times: Floats, followed: int) -> None:
        """Take in events whose times the clock has seen."""
        tree = self._tree_for(events.size - followed)
        self._uncounted_events += events.size
        is_due = self._uncounted_events >= _GATHERED_EVENTS or (tree and tree.needs_panes)
        self._uncounted.append((events if is_due else events.copy(), times))
        if is_due:
            self._count()
        if tree:
            rest = events.take(slice(followed, None))
            if tree.push_many(rest.y_score, rest.signed_weights(), times[followed:]):
                self._tree = tree

    def _count(self) -> None:
        """Bring the panes up to date."""
        self._flush()
        if not self._uncounted:
            return
        parts, times = zip(*self._uncounted, strict=True)
        self._uncounted, self._uncounted_events = [], 0
        events, trusted = inputs.Events.concatenate(parts), self._clock.trusted
        for time, rows in by_pane([self._panes], np.concatenate(times), trusted):
            self._panes.add(time, count(events.take(rows), self._budget), trusted)

    def _catch_up(self, tree: "PaneTree", row: int) -> bool:
        scores, weights, times = self._scores, self._signed_weights, self._times
        for at in range(row, len(scores)):
            tree.next_time[0] = times[at]
            result = tree.push(scores[at], weights[at])
            if result == ASK_CLOCK:
                self._clock.see(as_floats(times[self._clocked :]), wall_clock.time())
                self._clocked = len(times)
                if tree.needs_panes:
                    self._tree, self._followed = tree, at  # a flush brings it up to date
                    return False
                return tree.push_many(*np.array([scores[at:], weights[at:], times[at:]]))
            if result == OUTGROWN:
                return False
        return True

    def bins(self) -> Bins:
        self._count()
        self._last_read = self._panes.merged(self._clock.now) or NO_BINS
        return self._last_read

    def _costs(self) -> TreeCosts:
        events, size = self._last_read.events, len(self._last_read)
        return TreeCosts(min(events, size * self.panes), read_ns=200_000 + 50 * size)

    def _new_tree(self) -> "PaneTree":
        from rocstream.windows.pane_tree import PaneTree

        self.bins()  # brings the panes and the costs up to date
        return PaneTree(self._budget, self._panes, self._clock)

    def __reduce__(self) -> tuple[Any, ...]:
        self._count()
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
