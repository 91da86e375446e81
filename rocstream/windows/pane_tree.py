"""The tree of scores for a time window. Importing this module imports numba."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from rocstream.arrays import Floats
from rocstream.eventtime.clock import Clock
from rocstream.scores import grid
from rocstream.scores.bins import NO_BINS, Bins, Budget
from rocstream.scores.kernels import OUTGROWN
from rocstream.scores.tree import GridTree
from rocstream.windows import pane_kernels as kernels
from rocstream.windows.clock_ahead import outlook_of
from rocstream.windows.panes import Panes

_SPARE_ROWS = 1 << 15
# A tree lasts until its distinct scores have grown or shrunk by about this factor, at least.
_MARGIN = 1.15


class PaneTree(GridTree):
    """A tree of the panes that end at the clock's `now`. It only reads the panes and the clock.

    Set `next_time[0]` before each `step`. The journal does not grow: once it is full, the tree
    gives up, and the next one starts with a row for each bin instead of each event.
    """

    def __init__(self, budget: Budget, panes: Panes[Bins], clock: Clock) -> None:
        super().__init__(replace(NO_BINS, cuts=budget.cuts), budget)
        self._panes, self._clock = panes, clock
        live = panes.live(clock.now)
        parts = panes.held(live)
        rows = sum(min(part.events, 2 * len(part)) for part in parts.values())
        self._journal = np.zeros(len(live) + 2 * rows + _SPARE_ROWS, kernels.JOURNAL_ROW)
        window = np.zeros(1, kernels.WINDOW)
        window["pane_s"], window["last"] = panes.pane_s, live[-1]
        window["panes"] = window["rows_used"] = len(live)
        window["levels"]["finest"], window["levels"]["coarsest"] = _levels(parts.values(), budget)
        window["outlook"] = outlook_of(clock)
        self._window = window[0]
        self.next_time: Any = window["time"].data  # a memoryview is the quickest to write to
        self._use(kernels.add, (self._layout, self._journal, window))
        self._load(parts)
        self.roc_auc()  # settles the level

    def roc_auc(self) -> float:
        auc: float = kernels.result(self.nodes, self.extra)
        return auc

    @property
    def needs_panes(self) -> bool:
        """Whether the window has reached events that lay ahead of it when they came."""
        return bool(self._panes.live(self._clock.now)[-1] >= self._window["next_held"])

    def push_many(self, scores: Floats, weights: Floats, times: Floats) -> bool:
        """Add events whose times the clock has seen, and move to where it now stands.

        If it `needs_panes`, they must have every event. Returns whether it can follow further.
        """
        live, last = self._panes.live(self._clock.now), int(self._window["last"])
        if live[-1] < last:
            return False
        indexes = np.floor(times / self._panes.pane_s)
        if self.needs_panes:
            fits = self._add_many(scores, weights, indexes)
            self._move_to(live[-1])
            fits &= self._load(self._panes.held(range(max(last + 1, live.start), live.stop)))
        else:
            self._move_to(live[-1])
            fits = self._add_many(scores, weights, indexes)
        self._window["outlook"] = outlook_of(self._clock)
        self._drop_table()
        return fits and self.roc_auc() != OUTGROWN

    def _load(self, parts: dict[int, Bins]) -> bool:
        """Add the panes that have just entered the window. Returns whether they fit."""
        self._window["next_held"] = self._panes.next_held(int(self._window["last"]) + 1)
        for index, part in parts.items():
            weights = np.column_stack([part.positive, -part.negative]).ravel()
            held = weights.nonzero()[0]
            events = part.score[held // 2], weights[held], np.full(len(held), float(index))
            if not self._add_many(*events):
                return False
            self._journal["level"][index % self._window["panes"]] = part.level
            self._window["least_level"] = max(self._window["least_level"], part.level)
        return True

    def _add_many(self, scores: Floats, weights: Floats, indexes: Floats) -> bool:
        done = 0
        while True:
            rest = scores[done:], weights[done:], indexes[done:]
            done += kernels.add_many(self.nodes, self.extra, *rest)
            if done == len(scores):
                return True
            if not self._make_room():
                return False

    def _move_to(self, last: int) -> None:
        while not kernels.move_to(self.nodes, self.extra, last):
            super()._make_room()

    def _make_room(self) -> bool:
        return super()._make_room() and not kernels.is_full(self.extra)


def _levels(parts: Collection[Bins], budget: Budget) -> tuple[int, int]:
    """The finest level and the coarsest that these panes and the next are likely to need."""
    if not parts or budget.max_bins is None:
        return 0, 0
    scores = np.sort(np.concatenate([part.score for part in parts]))
    finer, coarser = (
        grid.bin_edges(scores, 0, int(bins), budget.cuts)[1]
        for bins in (budget.max_bins * _MARGIN, budget.max_bins / _MARGIN)
    )
    least = max(part.level for part in parts)
    return max(finer, least, 1) - 1, max(coarser, least)
