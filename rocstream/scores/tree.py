"""Events in a compiled tree of scores, for reads that come after almost every event.

Importing this module imports numba.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rocstream.arrays import Floats
from rocstream.scores import grid
from rocstream.scores.bins import NO_BINS, Bins, Budget
from rocstream.scores.inputs import Events
from rocstream.scores.kernels import NO_ROOM, OUTGROWN, binned, cells, precision, score_tree
from rocstream.scores.kernels.compiling import unchecked
from rocstream.scores.kernels.score_tree import NODE, RESERVE, WIDTH

ADD, TAKE_BACK = 1.0, -1.0

_CACHE_LINE_BYTES = 64


class ScoreTree:
    """Events in order of score. A change costs O(log n), and ROC AUC is then at hand.

    An event is a score and a signed weight: plus for a positive, minus for a negative, never zero.
    """

    def __init__(self, bins: Bins = NO_BINS) -> None:
        """Start from bins. If they have weights, none of their events can be taken back."""
        self.nodes = _allocate(len(bins) // (score_tree.LOADED_ENTRIES - 1))
        _offer_spares(self.nodes, 1)
        score_tree.load(self.nodes, np.array([bins.score, bins.positive, bins.negative]))
        self._blocks = None

    def _change_many(
        self, scores: Floats, weights: Floats, directions: Floats, ledgers: bool
    ) -> None:
        """It is much the fastest when the scores ascend."""
        done = 0
        while True:
            rest = scores[done:], weights[done:], directions[done:]
            done += score_tree.change_many(self.nodes, *rest, ledgers)
            if done == len(scores):
                return
            self._grow_nodes()

    def roc_auc(self) -> float:
        return self._roc_auc(self.nodes)

    def average_precision(self) -> float:
        """Costs time in proportion to the distinct scores of positives."""
        if self._blocks is None:
            self._blocks = precision.new_blocks(self.nodes)
        return self._average_precision(self.nodes, self._blocks)

    def prevalence(self) -> float:
        positive, negative = self.nodes["positive"].item(0), self.nodes["negative"].item(0)
        return float(positive / (positive + negative)) if positive + negative else math.nan

    def entries(self) -> tuple[Floats, Floats, Floats]:
        """The scores in ascending order, with the weight of each class."""
        nodes = self.nodes[self.nodes["child"][0, :1]]
        while True:
            used = np.arange(WIDTH) < nodes["length"][:, None]
            if not nodes["height"][0]:
                return nodes["score"][used], nodes["positive"][used], nodes["negative"][used]
            nodes = self.nodes[nodes["child"][used]]

    @cached_property
    def _roc_auc(self) -> Callable[..., float]:
        return unchecked(score_tree.roc_auc, self.nodes)

    @cached_property
    def _average_precision(self) -> Callable[..., float]:
        return unchecked(precision.average_precision, self.nodes, self._blocks)

    def _grow_nodes(self) -> None:
        """Replace `nodes` by a longer array, if too few are spare."""
        if self.nodes["spares"][0] >= RESERVE:
            return
        used = len(self.nodes)
        nodes = _allocate(used)
        nodes[:used] = self.nodes
        _offer_spares(nodes, used)
        self.nodes, self._blocks = nodes, None


class LiveTree(ScoreTree):
    """A tree that follows a histogram or a window, event by event."""

    step: Callable[..., float]
    """Takes `nodes`, `extra`, a score and a signed weight, and returns ROC AUC.

    It is the kernel behind `push`, for a caller that cannot afford a Python call in between.
    """
    extra: Any

    def push(self, score: float, weight: float) -> float:
        """Add an event. Returns ROC AUC, or what a kernel returns when the tree cannot follow."""
        while (result := self.step(self.nodes, self.extra, score, weight)) == NO_ROOM:
            if not self._make_room():
                return OUTGROWN
        return result

    def precision_of(self, bins: Callable[[], Bins]) -> float:
        """Average precision. `bins` gives the same events, should the tree not be enough."""
        return self.average_precision()

    def _make_room(self) -> bool:
        """Returns whether there is room now."""
        self._grow_nodes()
        return True


class GridTree(LiveTree):
    """A tree with an entry for each bin of a histogram, for as long as those fit the budget."""

    _table: Floats | None

    def __init__(self, bins: Bins, budget: Budget) -> None:
        self._layout = np.concatenate([[bins.level, budget.max_bins or math.inf, 0], bins.cuts])
        super().__init__(replace(bins, score=self._cells(bins.score)))

    def _use(self, kernel: Any, extra: Any) -> None:
        self.extra, self._add = extra, unchecked(kernel, self.nodes, extra, 0.0, 0.0)
        self._drop_table()

    def _cells(self, scores: Floats) -> Floats:
        return grid.cells(scores, int(self._layout[cells.LEVEL]), self._layout[cells.CUTS :])

    def precision_of(self, bins: Callable[[], Bins]) -> float:
        if not self._layout[cells.LEVEL]:
            return self.average_precision()
        if self._table is None:
            whole = bins()
            self._table, self._rows = binned.new_table(whole, self._cells(whole.score)), len(whole)
            self.step = self._add_to_both
        value: float = binned.average_precision(self._table, self._rows)
        return value

    def _add_to_both(self, nodes: NDArray[Any], extra: Any, score: float, weight: float) -> float:
        before = self._layout[cells.CHANGES]
        result = self._add(nodes, extra, score, weight)
        if changes := self._layout[cells.CHANGES] - before:
            # The table cannot give events back or change its level, as a window does.
            is_added = changes == 1 and not result < 0
            self._rows = is_added and binned.add(
                self._table, self._rows, self._layout, score, weight
            )
            if not self._rows:
                self._drop_table()
        return result

    def _drop_table(self) -> None:
        self._table = None
        self.step = self._add


class BinTree(GridTree):
    """The tree of a histogram, to which events are only ever added."""

    def __init__(self, bins: Bins, budget: Budget) -> None:
        super().__init__(bins, budget)
        self._use(cells.add, self._layout)

    def push_many(self, events: Events) -> bool:
        """Returns whether the tree can follow further."""
        order = events.y_score.argsort()
        keys, weights = self._cells(events.y_score[order] + 0.0), events.signed_weights()[order]
        self._change_many(keys, weights, np.full(events.size, ADD), ledgers=False)
        self._drop_table()
        return bool(self.nodes["entries"][0] <= self._layout[cells.MAX_BINS])


def _allocate(used: int) -> NDArray[Any]:
    """Zeroed nodes, half as many again as are used, that begin on a cache line."""
    size_bytes = (used * 3 // 2 + 2 * RESERVE) * NODE.itemsize
    memory = np.zeros(size_bytes + _CACHE_LINE_BYTES, dtype=np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE_BYTES
    return memory[start : start + size_bytes].view(NODE)


def _offer_spares(nodes: NDArray[Any], used: int) -> None:
    links = nodes["next_spare"]
    links[used:] = np.arange(used + 1, len(nodes) + 1)
    links[-1], links[0] = links[0], used
    nodes["spares"][0] += len(nodes) - used
