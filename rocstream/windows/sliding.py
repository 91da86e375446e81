"""The last N events, exactly."""

import math
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike

from rocstream.scores.bins import Bins, count
from rocstream.scores.collector import EventCollector
from rocstream.scores.inputs import Events, check_events
from rocstream.scores.labels import BinaryLabels
from rocstream.windows.ranked import RankedScores
from rocstream.windows.recent import RecentEvents, check_size

if TYPE_CHECKING:
    from rocstream.windows.tree import SlidingTree

# Up to this many events enter the tree faster one at a time than as an array.
_FEW_EVENTS = 32


class SlidingWindow(EventCollector):
    """Exact reads over the last `size` events. An event of weight zero takes no slot.

    Adding an event only stores it, and a read sorts the window. `roc_auc` and `average_precision`
    adapt to how often they are called. Once sorting has cost more than a tree of scores would, the
    window keeps one: then an event and its ROC AUC cost O(log size), and average precision a quick
    pass over the positives. The first tree in a process loads numba.

    >>> window = SlidingWindow(3)
    >>> window.update_many([0, 0, 1], [0.9, 0.4, 0.35])
    >>> window.update(1, 0.8)
    >>> window
    <SlidingWindow of 3/3 events, ROC AUC 0.5000>
    """

    def __init__(self, size: int, pos_label: object = None, *, neg_label: object = None) -> None:
        super().__init__(BinaryLabels(pos_label, neg_label))
        self._recent = RecentEvents(check_size(size, "size"))
        self._bins: Bins | None = None
        # `_ranked` and `_tree` are None while they change, so an interrupt never leaves them wrong.
        self._ranked: RankedScores | None = None
        self._unranked = 0  # the events folded in since `_ranked` last moved
        self._tree: SlidingTree | None = None
        self._tree_credit_ns = 0.0  # what a tree has saved, or would have
        self._precision_was_read = False  # since the credit was last reckoned
        # The first waiting event that no area has been read over. Below zero, it was folded in.
        self._first_unread = 0

    @property
    def size(self) -> int:
        return self._recent.size

    def __len__(self) -> int:
        return min(len(self._recent) + len(self._scores), self.size)

    @property
    def events(self) -> int:
        return len(self)

    update = EventCollector._append

    def update_many(
        self, y_true: ArrayLike, y_score: ArrayLike, weight: ArrayLike | None = None
    ) -> None:
        """Add columns of events. One bad event raises ValueError, and none is added."""
        self.add(check_events(y_true, y_score, weight, self._labels))

    def add(self, events: Events) -> None:
        """Add a copy of events that are already checked."""
        self._flush()
        self._fold(events)

    def held(self) -> Events:
        """The events in the window, oldest first, as read-only columns that never change."""
        self._flush()
        return self._recent.held()

    def _fold(self, events: Events) -> None:
        self._recent.extend(events)
        self._bins = None
        self._first_unread -= events.size
        self._unranked += events.size
        if self._tree is not None and -self._first_unread > self.size + _FEW_EVENTS:
            self._tree, self._tree_credit_ns = None, 0.0

    def bins(self) -> Bins:
        self._flush()
        if self._bins is None:
            self._bins = count(self.held())
        return self._bins

    def roc_auc(self) -> float:
        tree, row, scores = self._tree, self._first_unread, self._scores
        # One new event is worth a path of its own: each Python call would add a tenth to the cost.
        if tree is not None and row >= 0 and len(scores) - row == 1:
            self._tree = None
            slide = tree.slide
            auc = slide(tree.nodes, tree.ring, scores[row], self._signed_weights[row])
            self._tree = tree
            if not auc < 0.0:  # below zero, the tree has to grow first
                self._first_unread = row + 1
                return auc
        tree = self._current_tree()
        return self._sorted_roc_auc() if tree is None else tree.roc_auc()

    def _sorted_roc_auc(self) -> float:
        held = self.held()
        if self._bins is not None or held.weight is not None:
            return super().roc_auc()
        ranked, self._ranked = self._ranked, None
        if ranked is None or _merge_ns(held, self._unranked) > _sort_ns(held):
            ranked, self._unranked = RankedScores(), held.size
        if self._unranked:
            ranked.move_to(held, min(self._unranked, held.size))
        self._ranked, self._unranked = ranked, 0
        return ranked.roc_auc()

    def average_precision(self) -> float:
        self._precision_was_read = True
        tree = self._current_tree()
        return super().average_precision() if tree is None else tree.average_precision()

    def _current_tree(self) -> "SlidingTree | None":
        """The tree with every event in it, if a tree pays."""
        tree, row, scores = self._tree, self._first_unread, self._scores
        if tree is None or row < 0 or len(scores) - row > _FEW_EVENTS:
            return self._reconsider_tree()
        self._tree = None
        while row < len(scores):
            tree.push(scores[row], self._signed_weights[row])
            row += 1
        self._tree, self._first_unread = tree, row
        return tree

    def _reconsider_tree(self) -> "SlidingTree | None":
        """Build a tree once it would have paid for itself, and drop it once it has lost as much."""
        held = self.held()
        tree, fresh = self._tree, -self._first_unread
        self._tree, self._first_unread = None, 0
        if not fresh:
            self._tree = tree
            return tree
        other_ns = _sort_ns(held)
        if held.weight is None and not self._precision_was_read:
            other_ns = min(other_ns, _merge_ns(held, fresh))
        self._precision_was_read = False
        price_ns = _new_tree_ns(held)
        credit_ns = self._tree_credit_ns + other_ns - _tree_ns(held, fresh)
        self._tree_credit_ns = min(max(credit_ns, 0.0), price_ns)
        if tree is not None and credit_ns > 0 and fresh <= held.size:
            tree.push_many(held.take(slice(-fresh, None)))
            self._tree = tree
        elif credit_ns >= price_ns:
            from rocstream.windows.tree import SlidingTree

            self._tree, self._ranked = SlidingTree(held, self.size), None
        return self._tree

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.size,), (*self.held(), self._labels)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.add(Events(*state[:3]))
        if state[3:]:  # an older pickle has only `pos_label`, among the arguments
            self._labels = state[3]

    def __repr__(self) -> str:
        return (
            f"<SlidingWindow of {len(self):,}/{self.size:,} events, ROC AUC {self.roc_auc():.4f}>"
        )


# Rough costs of a read over the `held` events, `fresh` of them new. Only their ratios matter, and
# they decide how fast the answer comes, never what it is.


def _sort_ns(held: Events) -> float:
    return 60_000 + held.size * (20 if held.weight is None else 70)


def _merge_ns(held: Events, fresh: int) -> float:
    return 150_000 + 4 * held.size + 200 * fresh


def _tree_ns(held: Events, fresh: int) -> float:
    """A larger tree is deeper, and less of it is in the processor's cache."""
    return fresh * (800 + 3 * math.sqrt(held.size))


def _new_tree_ns(held: Events) -> float:
    """The fixed part is there so that a short run of reads does not load numba."""
    return 30e6 + held.size * (100 if held.weight is None else 400)
