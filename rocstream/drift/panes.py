"""Holding events until their second of event time is complete."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np
from sortedcontainers import SortedDict

from rocstream.arrays import Bools, Floats, Ints, run_starts
from rocstream.scores.bins import Bins, Budget, count, merge
from rocstream.scores.inputs import Events

PANE_S = 1.0
_MAX_PARTS = 16


class Run(NamedTuple):
    """Events in order. With times, a block may end only where a pane does."""

    events: Events
    lags_s: Ints | None = None
    """How long before its pane each event was predicted. Without panes, before the epoch."""
    pane_ends: Ints | None = None
    pane_starts_s: Floats | None = None
    serials: Ints | None = None
    """Without panes, each event's number among all those of its model."""


class BinnedPane(NamedTuple):
    bins: Bins
    start_s: float
    lag_s: int = 0
    """The sum over its events."""


class OpenPanes:
    """The open panes: as raw events while they are small, and as histograms past the budget."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._ready: list[Run] = []
        self._raw: list[tuple[Events, Floats, Ints | None]] = []
        self._binned: SortedDict[float, list[BinnedPane]] = SortedDict()
        self.earliest_s = math.inf
        """Nothing is held from before this time. It is minus infinity if that is not known."""

    def add_run(self, run: Run) -> None:
        """Keep events that are in order already, and wait for no watermark."""
        self._ready.append(run)
        self.earliest_s = -math.inf

    def add(self, events: Events, stamps: Floats, lags_s: Ints | None) -> None:
        self._raw.append((events, stamps, lags_s))
        self.earliest_s = -math.inf

    def add_bins(self, pane: BinnedPane) -> None:
        parts = self._binned.setdefault(pane.start_s, [])
        parts.append(pane)
        self.earliest_s = min(self.earliest_s, pane.start_s)
        if len(parts) > _MAX_PARTS:
            parts[:] = [self._merged(parts)]

    def _merged(self, parts: list[BinnedPane]) -> BinnedPane:
        bins = merge([part.bins for part in parts], self._budget)
        return BinnedPane(bins, parts[0].start_s, sum(part.lag_s for part in parts))

    def close(self, watermark_s: float) -> list[Run | BinnedPane]:
        """Give up the events that were in order, then the panes that end by the watermark."""
        last_s = watermark_s - PANE_S
        if self.earliest_s > last_s or self.earliest_s == math.inf:
            return []
        pieces: list[Run | BinnedPane] = [*self._ready]
        self._ready, run, done = [], self._close_raw(last_s), 0
        while self._binned and self._binned.keys()[0] <= last_s:
            start_s, parts = self._binned.popitem(0)
            if run is not None and run.pane_starts_s is not None:
                before = int(run.pane_starts_s.searchsorted(start_s))
                pieces += _some_panes(run, done, before)
                done = before
            pieces.append(self._merged(parts))
        if run is not None:
            pieces += _some_panes(run, done, None)
        self.earliest_s = float(self._raw[0][1][0]) if self._raw else math.inf
        if self._binned:
            self.earliest_s = min(self.earliest_s, self._binned.keys()[0])
        return pieces

    def _close_raw(self, last_s: float) -> Run | None:
        """Sort raw events into panes, bin the large ones, and take those that start by `last_s`."""
        if not self._raw:
            return None
        parts, stamps, lags = zip(*self._raw, strict=True)
        events = Events.concatenate(parts)
        pane = np.floor(stamps[0] if len(stamps) == 1 else np.concatenate(stamps))
        lags_s = None
        if any(part is not None for part in lags):
            lags_s = np.concatenate(
                [np.zeros(len(at), np.int64) if it is None else it for _, at, it in self._raw]
            )
        if (pane[1:] < pane[:-1]).any():
            order = _sorting_order(pane)
            events, pane, lags_s = events.take(order), pane.take(order), _take(lags_s, order)
        starts = run_starts(pane)
        if self._binned or len(pane) > (self._budget.max_bins or math.inf):
            small = self._bin_large_panes(events, pane, lags_s, starts)
            if small is not None:
                events, pane, lags_s = events.take(small), pane[small], _take(lags_s, small)
                starts = run_starts(pane)
        starts_s = pane[starts]
        closed = int(starts_s.searchsorted(last_s, side="right"))
        end = int(starts[closed]) if closed < len(starts) else len(pane)
        self._raw = []
        if end < len(pane):
            rest = np.arange(end, len(pane))
            self._raw = [(events.take(rest), pane[rest], _take(lags_s, rest))]
        if not closed:
            return None
        ends = np.concatenate([starts[1:closed], [end]])
        return Run(events.take(slice(end)), _take(lags_s, slice(end)), ends, starts_s[:closed])

    def _bin_large_panes(
        self, events: Events, pane: Floats, lags_s: Ints | None, starts: Ints
    ) -> Bools | None:
        """Move to histograms the panes that are past the budget or already have one.

        Returns the rows that stay, or None if all do.
        """
        sizes = np.diff(starts, append=len(pane))
        large = sizes > (self._budget.max_bins or math.inf)
        if self._binned:
            large |= np.isin(pane[starts], list(self._binned))
        if not large.any():
            return None
        for start, size in zip(starts[large].tolist(), sizes[large].tolist(), strict=True):
            rows = slice(start, start + size)
            lag_s = 0 if lags_s is None else int(lags_s[rows].sum())
            bins = count(events.take(rows), self._budget)
            self.add_bins(BinnedPane(bins, float(pane[start]), lag_s))
        return np.repeat(~large, sizes)

    def state(self) -> dict[str, Any]:
        self._close_raw(-math.inf)
        for parts in self._binned.values():
            parts[:] = [self._merged(parts)]
        timed = None
        if self._raw:
            events, pane, lags_s = self._raw[0]
            starts = run_starts(pane)
            timed = [tuple(events), pane[starts], np.diff(starts, append=len(pane)), lags_s]
        return {
            "ready": [[tuple(run.events), *run[1:]] for run in self._ready],
            "timed": timed,
            "binned": [[bins.state(), *rest] for ((bins, *rest),) in self._binned.values()],
        }

    @classmethod
    def from_state(cls, state: dict[str, Any], budget: Budget) -> Self:
        panes = cls(budget)
        for columns, *rest in state["ready"]:
            panes.add_run(Run(Events(*columns), *rest))
        if state["timed"] is not None:
            columns, starts_s, sizes, lags_s = state["timed"]
            panes.add(Events(*columns), np.repeat(starts_s, sizes), lags_s)
        for bins, start_s, lag_s in state["binned"]:
            panes.add_bins(BinnedPane(Bins.from_state(bins), start_s, lag_s))
        return panes


def _take(column: Ints | None, rows: Ints | Bools | slice) -> Ints | None:
    return None if column is None else column[rows]


def rest_of(events: Events, start: int) -> Events:
    """A copy of the events from `start` on, which lets go of the batch that they came in."""
    y_true, y_score, weight = events
    return Events(
        y_true[start:].copy(),
        y_score[start:].copy(),
        None if weight is None else weight[start:].copy(),
    )


def _some_panes(run: Run, first: int, stop: int | None) -> Iterator[Run]:
    assert run.pane_ends is not None and run.pane_starts_s is not None
    ends = run.pane_ends[first:stop]
    if len(ends) == len(run.pane_ends):
        yield run
    elif len(ends):
        start = int(run.pane_ends[first - 1]) if first else 0
        rows = slice(start, int(ends[-1]))
        starts_s = run.pane_starts_s[first:stop]
        yield Run(run.events.take(rows), _take(run.lags_s, rows), ends - start, starts_s)


def _sorting_order(pane: Floats) -> Ints:
    offset = pane - pane.min()
    # numpy sorts 16-bit integers by radix, in linear time.
    return (offset.astype(np.uint16) if offset.max() < 1 << 16 else pane).argsort(kind="stable")
