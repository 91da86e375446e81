"""Gathering events into blocks, the steps in which drift is tested.

Where a block ends depends on the events alone, and so does its histogram.
"""

import math
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from rocstream.arrays import Bools, Floats, Ints
from rocstream.drift.panes import BinnedPane, Run, rest_of
from rocstream.scores.bins import Bins, Budget, count, merge
from rocstream.scores.inputs import Events

# A block is exact up to this many distinct scores. One that waits for a class stays this small.
_EXACT_EVENTS = 3500
_BUDGET = Budget(_EXACT_EVENTS)
# A block stops waiting for a class at this many times the usual length, so that a class that
# vanishes is noticed.
_PATIENCE = 3
# After this long a block makes do with few events, so that a slow series is tested often.
_SLOW_S = 3600.0
_SLOW_EVENTS, _SLOW_PER_CLASS = 16, 2
# Such a block stops waiting for a class of which it would usually have this many.
_SLOW_MISSING = 16
# Measuring this many events at a time keeps them in the processor's cache.
_CHUNK_EVENTS = 1 << 15
_MAX_PARTS = 64


class RawBlocks(NamedTuple):
    """Several blocks, one after the other, with the row at which each begins and then the end."""

    events: Events
    edges: Ints


Content = list[RawBlocks | Bins]
"""The events of some blocks, in order. A histogram is one block."""


class Blocks(NamedTuple):
    """Complete blocks, and for each the facts that `history` lists."""

    content: Content
    facts: Floats


class _ClassRows:
    """Finds how far a run must go to hold enough of each class."""

    def __init__(self, y_true: Bools) -> None:
        self._y_true = y_true
        self._rows: dict[bool, memoryview] = {}

    def row_after(self, label: bool, events: int) -> int:
        """The row after this many events of a class; past the end if there are too few."""
        if events <= 0:
            return 0
        if label not in self._rows:
            self._rows[label] = (self._y_true == label).nonzero()[0].data
        rows = self._rows[label]
        return rows[events - 1] + 1 if events <= len(rows) else len(self._y_true) + 1


@dataclass
class Cutter:
    """Ends a block once it holds `min_events` events and `min_per_class` of each class."""

    min_events: int
    min_per_class: int = 0
    first_events: int = 0
    """The least length of the first block."""
    seen: int = 0
    """The events that it was given."""
    time_s: float | None = None
    blocks: int = 0
    events_in_blocks: int = 0
    positives_in_blocks: int = 0
    held: int = 0
    held_positives: int = 0
    held_lag_s: int = 0
    held_since_s: float = math.nan
    """The pane of the first event held."""
    due_s: float = math.inf
    """From this pane on, the open block makes do with few events."""
    _raw: list[Events] = field(default_factory=list)
    _binned: list[Bins] = field(default_factory=list)

    def needs(self) -> tuple[int, int, int, float]:
        """The events, positives and negatives that would end the open block before it is due;
        then the events that would end it whatever their labels.
        """
        events = self._shortest() - self.held
        if not self.min_per_class:
            return events, 0, 0, events
        positives = self.min_per_class - self.held_positives
        negatives = self.min_per_class - (self.held - self.held_positives)
        return events, positives, negatives, self._longest() - self.held

    def cut(self, piece: Run | BinnedPane) -> Blocks | None:
        """Take in events, and return the blocks that they complete."""
        return self._cut_run(piece) if isinstance(piece, Run) else self._cut_pane(piece)

    def _shortest(self) -> int:
        return self.min_events if self.blocks else max(self.min_events, self.first_events)

    def _longest(self) -> float:
        if not self.blocks:
            return math.inf
        return max(_PATIENCE * self.events_in_blocks // self.blocks, self.min_events)

    def _longest_when_due(self) -> int:
        rarer = min(self.positives_in_blocks, self.events_in_blocks - self.positives_in_blocks)
        return _SLOW_MISSING * self.events_in_blocks // rarer if rarer else 1 << 62

    def _begin(self, start_s: float) -> None:
        if not self.held:
            self.held_since_s = start_s
        if self.due_s == math.inf and (self.blocks or not self.first_events):
            self.due_s = start_s + _SLOW_S

    def _cut_pane(self, pane: BinnedPane) -> Blocks | None:
        bins, self.time_s, lag_s = pane
        self._begin(pane.start_s)
        self.seen += bins.events
        self.held += bins.events
        self.held_positives += bins.positives
        self.held_lag_s += lag_s
        self._binned.append(bins)
        events, positives, negatives, any_events = self.needs()
        rarer = min(self.held_positives, self.held - self.held_positives)
        will_do = self.held >= _SLOW_EVENTS and (
            rarer >= min(self.min_per_class, _SLOW_PER_CLASS)
            or self.held >= self._longest_when_due()
        )
        full = max(events, positives, negatives) <= 0 or any_events <= 0
        if not (full or (will_do and pane.start_s >= self.due_s)):
            self._compact()
            return None
        mean_lag_s = self.held_lag_s / self.held
        facts = pane.start_s, self.seen, pane.start_s - mean_lag_s, self.held_since_s - mean_lag_s
        self.blocks += 1
        self.events_in_blocks += self.held
        self.positives_in_blocks += self.held_positives
        self.held = self.held_positives = self.held_lag_s = 0
        self.due_s = pane.start_s + _SLOW_S
        return Blocks([self._take_binned()], np.array(facts)[:, None])

    def _cut_run(self, run: Run) -> Blocks | None:
        events, held = run.events, self.held
        if run.pane_starts_s is not None:
            self._begin(float(run.pane_starts_s[0]))
            self.time_s = float(run.pane_starts_s[-1])
        ends, panes = self._find_ends(run)
        blocks = None
        if ends:
            edges = [-held, *ends]
            blocks = Blocks([*self._gather(events, edges)], self._facts(run, edges, panes))
        self.seen += events.size
        if (start := ends[-1] if ends else 0) < events.size:
            self._raw.append(rest_of(events, start))
            self.held_lag_s += 0 if run.lags_s is None else int(run.lags_s[start:].sum())
            self._compact()
        return blocks

    def _facts(self, run: Run, edges: list[int], panes: list[int]) -> Floats:
        ends, facts = np.array(edges[1:]), np.empty((4, len(edges) - 1))
        places, seen, times_s = facts[0], facts[1], facts[2:]
        seen[:] = self.seen + ends
        if run.pane_starts_s is None:
            places[:], times_s[:] = seen if run.serials is None else run.serials[ends - 1], np.nan
        else:
            places[:] = times_s[0] = run.pane_starts_s[panes]
            next_s = run.pane_starts_s.take(np.add(panes, 1), mode="clip")
            times_s[1, 0], times_s[1, 1:] = self.held_since_s, next_s[:-1]
            self.held_since_s = float(next_s[-1])
        if run.lags_s is not None or self.held_lag_s:
            lags_s = np.zeros(len(ends), dtype=np.int64)
            if run.lags_s is not None:
                lags_s = np.add.reduceat(run.lags_s[: edges[-1]], [0, *edges[1:-1]])
            lags_s[0], self.held_lag_s = lags_s[0] + self.held_lag_s, 0
            if run.pane_starts_s is None:
                times_s[:, lags_s != 0] = 0.0  # With no panes, lags count back from the epoch.
            times_s -= lags_s / np.diff(edges)
        return facts

    def _gather(self, events: Events, edges: list[int]) -> Iterator[RawBlocks | Bins]:
        """The blocks' events, with those held: small blocks in chunks, and large ones binned."""
        ends = edges[1:]
        large = [
            it for it, (start, end) in enumerate(pairwise(edges)) if end - start > _EXACT_EVENTS
        ]
        large.append(len(ends))
        first, start = 0, 0
        while first < len(ends):
            next_large = large[bisect_left(large, first)]
            binned = bool(self._binned) or next_large == first
            stop = first + 1
            if not binned:
                stop = bisect_left(ends, start + _CHUNK_EVENTS, stop, next_large)
            self._raw.append(events.take(slice(start, ends[stop - 1])))
            if binned:
                yield self._take_binned()
            else:
                gathered, self._raw = Events.concatenate(self._raw), []
                chunk = np.array([edge - edges[first] for edge in edges[first : stop + 1]])
                yield RawBlocks(gathered, chunk)
            first, start = stop, ends[stop - 1]

    def _find_ends(self, run: Run) -> tuple[list[int], list[int]]:
        """The rows at which blocks end, and the panes that they end with. Updates the counts."""
        size, need = run.events.size, self.min_per_class
        row_after = _ClassRows(run.events.y_true).row_after
        count_positives = (run.events.y_true.tobytes() if need else b"").count
        # A memory view gives Python numbers several times faster than an array does.
        pane_ends = memoryview(b"") if run.pane_ends is None else run.pane_ends.data
        starts_s = memoryview(b"") if run.pane_starts_s is None else run.pane_starts_s.data
        # The open block began at this row, after this many positives. Both may be negative.
        start, before = -self.held, -self.held_positives
        ends: list[int] = []
        panes: list[int] = []
        end, pane, counted, positives = max(start + self._shortest(), 1), 0, 0, 0

        def holding(each: int) -> int:
            return max(row_after(True, before + each), row_after(False, start - before + each))

        while True:
            if need and end <= size:
                found = positives + count_positives(1, counted, end) - before
                if not need <= found <= end - start - need:
                    end = max(end, int(min(holding(need), start + self._longest())))
            if pane_ends:
                first, pane = pane, bisect_left(pane_ends, min(end, size), pane)
                if starts_s[pane] >= self.due_s:
                    due = bisect_left(starts_s, self.due_s, first)
                    few = start + _SLOW_EVENTS
                    if need:
                        few = max(
                            few, min(holding(_SLOW_PER_CLASS), start + self._longest_when_due())
                        )
                    end = min(end, max(few, pane_ends[due]))
                    pane = bisect_left(pane_ends, min(end, size), first)
            if end > size:
                break
            if pane_ends:
                end, self.due_s = pane_ends[pane], starts_s[pane] + _SLOW_S
                panes.append(pane)
            positives += count_positives(1, counted, end)
            ends.append(end)
            self.blocks += 1
            self.events_in_blocks += end - start
            self.positives_in_blocks += positives - before
            start, before, counted = end, positives, end
            end += self.min_events
        self.held = size - start
        self.held_positives = positives + count_positives(1, counted) - before
        return ends, panes

    def _take_binned(self) -> Bins:
        parts = self._binned
        if self._raw:
            parts.append(count(Events.concatenate(self._raw), _BUDGET))
        self._raw, self._binned = [], []
        return merge(parts, _BUDGET)

    def _compact(self) -> None:
        if len(self._raw) > _MAX_PARTS:
            self._raw = [Events.concatenate(self._raw)]
        raw_events = self.held - sum(bins.events for bins in self._binned)
        if raw_events > _EXACT_EVENTS or len(self._binned) > _MAX_PARTS // 8:
            self._binned = [self._take_binned()]

    def state(self) -> dict[str, Any]:
        if self._binned:
            self._binned = [self._take_binned()]
        return {
            "counts": [getattr(self, name) for name in _COUNTS],
            "raw": [tuple(Events.concatenate(self._raw))] if self._raw else [],
            "binned": [bins.state() for bins in self._binned],
        }

    def restore(self, state: dict[str, Any]) -> None:
        for name, value in zip(_COUNTS, state["counts"], strict=True):
            setattr(self, name, value)
        self._raw = [Events(*columns) for columns in state["raw"]]
        self._binned = [Bins.from_state(bins) for bins in state["binned"]]


_COUNTS = (
    *("seen", "time_s", "blocks", "events_in_blocks", "held", "held_positives"),
    *("held_lag_s", "held_since_s", "due_s", "positives_in_blocks"),
)
