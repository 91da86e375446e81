"""The tree of scores for a count window. Importing this module imports numba."""

import numpy as np

from rocstream.arrays import Floats
from rocstream.scores.bins import count
from rocstream.scores.inputs import Events
from rocstream.scores.kernels import score_tree
from rocstream.scores.kernels.compiling import unchecked
from rocstream.scores.tree import ADD, TAKE_BACK, LiveTree


class SlidingTree(LiveTree):
    """A tree of the last `size` events, which starts with no more than that.

    `extra` is a ring with a row of score and signed weight for each of them.
    """

    def __init__(self, events: Events, size: int) -> None:
        self._size = size
        self.extra = _rows(events)
        if events.weight is None:
            super().__init__(count(events))
        else:
            # Weighted bins hold rounded sums, from which ties could not be taken back exactly.
            super().__init__()
            self._exchange(self.extra, self.extra[:0])
        self.nodes["ring_row"][0] = events.size
        self._make_room()

    def push_many(self, events: Events) -> None:
        entering, row = _rows(events.take(slice(-self._size, None))), int(self.nodes["ring_row"][0])
        self._lengthen_ring(row + len(entering))
        places = np.arange(row, row + len(entering)) % self._size
        leaving = self.extra.take(places, axis=0)
        self._exchange(entering, leaving.compress(leaving[:, 1] != 0, axis=0))
        self.extra[places], self.nodes["ring_row"][0] = entering, places[-1] + 1

    def roc_aucs(self, events: Events) -> Floats:
        """Add events, and return the ROC AUC after each."""
        rows, aucs, done = _rows(events), np.empty(events.size), 0
        while True:
            done += score_tree.slide_many(self.nodes, self.extra, rows[done:], aucs[done:])
            if done == events.size:
                return aucs
            self._make_room()

    def _exchange(self, entering: Floats, leaving: Floats) -> None:
        scores, weights = np.concatenate([entering, leaving]).T
        order = scores.argsort()
        directions = np.where(order < len(entering), ADD, TAKE_BACK)
        self._change_many(scores[order], weights[order], directions, ledgers=True)

    def _make_room(self) -> bool:
        self._grow_nodes()
        self._lengthen_ring(int(self.nodes["ring_row"][0]) + 1)
        self.step = unchecked(score_tree.slide, self.nodes, self.extra, 0.0, 0.0)
        return True

    def _lengthen_ring(self, rows: int) -> None:
        if len(self.extra) < min(rows, self._size):
            empty_rows = np.zeros((min(2 * rows + 1024, self._size) - len(self.extra), 2))
            self.extra = np.concatenate([self.extra, empty_rows])
        self.nodes["ring_is_whole"][0] = len(self.extra) == self._size


def _rows(events: Events) -> Floats:
    return np.column_stack([events.y_score, events.signed_weights()])
