"""Several windows of any kind over one stream of events."""

import math
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta
from typing import Any, NamedTuple

import numpy as np

from rocstream.arrays import Floats
from rocstream.eventtime.times import duration_s
from rocstream.packing import pack, unpack
from rocstream.scores.bins import Bins, Budget, count
from rocstream.scores.inputs import Events
from rocstream.windows.paned import PanedWindow
from rocstream.windows.panes import by_pane
from rocstream.windows.sliding import SlidingWindow

PANES = 30
MAX_WINDOW_EVENTS = 100_000_000

_WAITING_PER_BIN = 4
_MAX_WAITING_PARTS = 64
# Fewer events than this are counted in about the time that it takes to hand them to a thread.
_LEAST_ASIDE_EVENTS = 30_000

_Counted = list[tuple[float, Bins, float]]
"""Arguments for `WindowSet.add_bins`."""
_counter: ContextVar[Executor | None] = ContextVar("counter", default=None)


@contextmanager
def counting_aside() -> Iterator[None]:
    """Within this, a second thread sorts the events of time windows. The results are the same."""
    with ThreadPoolExecutor(1) as thread:
        before = _counter.set(thread)
        try:
            yield
        finally:
            _counter.reset(before)


class Window(NamedTuple):
    """A window's name as typed, and either its count of events or its span."""

    name: str
    size: int = 0
    span_s: float = 0.0

    @classmethod
    def parse(cls, window: str | int | timedelta) -> "Window":
        """From a count, a duration, or ``"all"`` for every event so far.

        >>> Window.parse("1h").span_s, Window.parse("10000").size
        (3600.0, 10000)
        """
        name = str(window)
        if isinstance(window, timedelta):
            name = np.format_float_positional(window.total_seconds(), trim="-") + "s"
        if name == "all":
            return cls(name, span_s=math.inf)
        if name.isdecimal() and 0 < int(name) <= MAX_WINDOW_EVENTS:
            return cls(name, size=int(name))
        try:
            return cls(name, span_s=duration_s(name))
        except ValueError:
            raise ValueError(
                f"window {name!r} is not a duration such as 15m, 1h or 28d, "
                f"a count of events from 1 to {MAX_WINDOW_EVENTS:,}, or 'all'"
            ) from None

    @property
    def key(self) -> str:
        """The same for every spelling of one window."""
        return str(self.size) if self.size else f"{self.span_s!r}s"


class WindowSet:
    """Each event is sorted once for all the time windows. `now` is the end of those windows."""

    def __init__(self, windows: Sequence[Window], budget: Budget) -> None:
        self._budget = budget
        self.counted = {window.key: SlidingWindow(window.size) for window in windows if window.size}
        self._timed = {
            window.key: PanedWindow(window.span_s, PANES, budget)
            for window in windows
            if window.span_s
        }
        self._panes = [window.panes for window in self._timed.values()]
        self._waiting: list[tuple[Events, Floats]] = []
        self._waiting_events = 0
        self._now = -math.inf
        self._aside: Future[_Counted] | None = None
        self._aside_events = 0

    def add(self, events: Events, times: Floats, now: float, counted: bool = True) -> None:
        """Add events to the time windows and, if `counted`, to the count windows.

        The arrays are kept for a while, and must not change.
        """
        for window in self.counted.values() if counted else ():
            window.add(events)
        if self._timed and events.size:
            # Counting has a fixed cost, and merging one that grows with the bins. So events wait.
            self._waiting.append((events, times))
            self._waiting_events += events.size
            self._now = now
            full = self._waiting_events >= _WAITING_PER_BIN * (self._budget.max_bins or 0)
            if full or len(self._waiting) >= _MAX_WAITING_PARTS:
                self._flush(_counter.get() if self._waiting_events >= _LEAST_ASIDE_EVENTS else None)

    def _flush(self, counter: Executor | None = None) -> None:
        """With a `counter`, the events reach the windows only at the next flush."""
        self._collect()
        if not self._waiting:
            return
        work = self._waiting, self._budget, self._now
        if counter:
            self._aside = counter.submit(self._count, *work)
            self._aside_events = self._waiting_events
        self._waiting, self._waiting_events = [], 0
        for counted in () if counter else self._count(*work):
            self.add_bins(*counted)

    def _count(self, waiting: list[tuple[Events, Floats]], budget: Budget, now: float) -> _Counted:
        parts, times = zip(*waiting, strict=True)
        events, panes = Events.concatenate(parts), by_pane(self._panes, np.concatenate(times), now)
        return [(time, count(events.take(rows), budget), now) for time, rows in panes]

    def _collect(self) -> None:
        aside, self._aside, self._aside_events = self._aside, None, 0
        for counted in aside.result() if aside else ():
            self.add_bins(*counted)

    def take_back(self, events: Events, times: Floats, now: float) -> None:
        """Remove events from the time windows, given the times with which they were added."""
        self._flush()
        for time, rows in by_pane(self._panes, times, now):
            for window in self._timed.values():
                window.take_back(time, events.take(rows), now)

    def add_bins(self, time: float, bins: Bins, now: float) -> None:
        """Add events that share a pane to the time windows."""
        for window in self._timed.values():
            window.add(time, bins, now)

    def bins(self, window: Window, now: float) -> Bins:
        if window.size:
            return self.counted[window.key].bins()
        self._flush()
        return self._timed[window.key].bins(now)

    @property
    def size_bytes(self) -> int:
        """About how much memory the windows take."""
        timed = sum(window.size_bytes for window in self._timed.values())
        counted = sum(len(window) for window in self.counted.values())
        return timed + 17 * (self._waiting_events + self._aside_events) + 54 * counted

    def shrink(self, budget: Budget) -> None:
        """Hold the time windows to a smaller budget, from now on and for what they have."""
        self._collect()
        self._budget = budget
        for window in self._timed.values():
            window.shrink(budget)

    def state(self) -> dict[str, Any]:
        self._flush()
        counted = {key: pack("events", tuple(last.held())) for key, last in self.counted.items()}
        return counted | {key: window.state() for key, window in self._timed.items()}

    def restore(self, state: dict[str, Any]) -> None:
        """Windows that the state lacks start empty."""
        for key in self.counted.keys() & state.keys():
            self.counted[key].add(unpack("events", state[key], Events._make))
        for key in self._timed.keys() & state.keys():
            self._timed[key].restore(state[key])
