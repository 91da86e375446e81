"""The events of the last span of event time."""

import time as wall_clock
from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from rocstream.arrays import Floats
from rocstream.eventtime.clock import Clock
from rocstream.eventtime.times import MAX_FUTURE_S, check_not_future, duration_s, time_s, times_s
from rocstream.packing import pack, unpack
from rocstream.scores import inputs
from rocstream.scores.bins import NO_BINS, Bins, Budget, count
from rocstream.scores.collector import EventCollector
from rocstream.scores.histogram import DEFAULT_MAX_BINS
from rocstream.windows.panes import Panes, by_pane, histograms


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
    ) -> None:
        super().__init__(pos_label)
        if not 1 <= panes <= 10_000:
            raise ValueError(f"panes must be from 1 to 10,000, not {panes}")
        self.span_s, self.panes, self.max_future_s = duration_s(span), panes, max_future_s
        self._budget = Budget(max_bins, tuple(map(float, thresholds)))
        self._panes = Panes(self.span_s, panes, histograms(self._budget))
        self._clock = Clock()
        self._times: list[float] = []

    def update(
        self,
        y_true: Any,
        y_score: float,
        weight: float = 1.0,
        time: str | float | datetime | None = None,
    ) -> None:
        """Add one event. A bad one raises ValueError and changes nothing."""
        seconds = wall_clock.time() if time is None else time_s(time)
        if seconds > self._clock.newest:
            check_not_future(seconds, self.max_future_s)
        self._times.append(seconds)
        try:
            self._append(y_true, y_score, weight)
        finally:  # the event may have been refused, or have had no weight
            del self._times[len(self._scores) :]

    def update_many(
        self,
        y_true: ArrayLike,
        y_score: ArrayLike,
        weight: ArrayLike | None = None,
        time: ArrayLike | datetime | None = None,
    ) -> None:
        """Add columns of events, with a column of times or one for all."""
        events = inputs.check_events(y_true, y_score, None, self.pos_label)
        weights = inputs.check_weights(weight, events.size)
        times = times_s(wall_clock.time() if time is None else time, events.size)
        check_not_future(times.max(initial=0), self.max_future_s)
        if weights is not None:
            events, times = events._replace(weight=weights).take(weights > 0), times[weights > 0]
        if events.size < 1000:
            self._times += times.tolist()
            self._append_many(events)
        else:
            self._add(events, times)

    def _fold(self, events: inputs.Events) -> None:
        times, self._times = np.array(self._times), []
        self._add(events, times)

    def _add(self, events: inputs.Events, times: Floats) -> None:
        self._clock.see(times)
        for time, rows in by_pane([self._panes], times, self._clock.now):
            self._panes.add(time, count(events.take(rows), self._budget), self._clock.now)

    def bins(self) -> Bins:
        self._flush()
        return self._panes.merged(self._clock.now) or NO_BINS

    def __reduce__(self) -> tuple[Any, ...]:
        self._flush()
        budget, clock = self._budget, (self._clock.newest, self._clock.second)
        shape = self.span_s, self.panes, budget.max_bins, self.pos_label, budget.thresholds
        record = pack("time window", (clock, self._panes.state()))
        return type(self), (*shape, self.max_future_s), record

    def __setstate__(self, record: bytes) -> None:
        unpack("time window", record, self._restore)

    def _restore(self, state: Any) -> Self:
        self._clock = Clock(*state[0])
        self._panes.restore(state[1])
        return self

    def __repr__(self) -> str:
        return (
            f"<TimeWindow of {self.span_s:g} s, {self.events:,} events, "
            f"ROC AUC {self.roc_auc():.4f}>"
        )
