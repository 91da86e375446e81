"""Taking events one at a time, and reading the areas after each."""

import math
import struct
from abc import abstractmethod
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from rocstream.arrays import Floats
from rocstream.scores import areas, inputs
from rocstream.scores.inputs import Events
from rocstream.scores.kernels import NO_ROOM
from rocstream.scores.labels import BinaryLabels
from rocstream.scores.reads import ScoreReads

if TYPE_CHECKING:
    from rocstream.scores.tree import LiveTree

WAITING_EVENTS = 16_384
UNIT_WEIGHT = 1.0
"""The default weight. Telling it by its identity spares it every check."""

# Up to this many events enter a tree faster one at a time than as an array.
_FEW_EVENTS = 32
# A short run of reads is not worth loading numba for.
_LOADING_NS = 30e6


class TreeCosts(NamedTuple):
    """Rough costs. They decide how fast an answer comes, and never what it is."""

    entries: int
    """How many a tree would have."""
    read_ns: float
    """Of a read without a tree."""

    @property
    def price_ns(self) -> float:
        return _LOADING_NS + 50 * self.entries

    def follow_ns(self, events: int) -> float:
        """A larger tree is deeper, and less of it is in the processor's cache."""
        return events * (500 + math.sqrt(self.entries) / 2)


class EventCollector(ScoreReads):
    """Checks single events and holds them in lists, until a read or a full list folds them in.

    `roc_auc` and `average_precision` adapt to how often they are called. Once full reads have cost
    more than a tree of scores would, it keeps one: then an event and its ROC AUC cost O(log n), and
    average precision a quick pass over the scores. The first tree in a process loads numba.
    """

    def __init__(self, labels: BinaryLabels) -> None:
        self._labels = labels
        self._signs: dict[Any, float] = {}  # by label
        self._scores: list[float] = []
        self._signed_weights: list[float] = []  # plus for a positive, minus for a negative
        # A tree is in one of these two places, or in neither while it changes, so that an interrupt
        # never leaves it wrong. The first takes each event as it comes, until the next flush.
        self._eager_tree: LiveTree | None = None
        self._tree: LiveTree | None = None
        self._auc = math.nan  # of the eager tree
        self._followed = 0  # how many of the waiting events the other has
        self._credit_ns = 0.0  # what a tree has saved, or would have
        self._has_paid = False  # once it has, a tree that is outgrown is replaced at once
        self._unread = False  # whether events have been folded in since an area was read

    @property
    def pos_label(self) -> object:
        return self._labels.pos_label

    def _append(self, y_true: Any, y_score: float, weight: float = UNIT_WEIGHT) -> None:
        """Add one event. A bad one raises ValueError and changes nothing."""
        if type(y_score) is not float:
            y_score = float(y_score) if isinstance(y_score, float) else inputs.check_score(y_score)
        if y_score - y_score != 0.0:  # true of NaN and the infinities alone
            inputs.check_score(y_score)
        try:
            signed_weight = self._signs[y_true]
        except (KeyError, TypeError):
            inputs.check_weight(weight)  # a refused event must teach nothing about labels
            signed_weight = self._learn_sign(y_true)
        if weight is not UNIT_WEIGHT:
            signed_weight *= inputs.check_weight(weight)
            if not signed_weight:
                return
        scores = self._scores
        if self._eager_tree is None:
            scores.append(y_score)
            self._signed_weights.append(signed_weight)
        else:
            tree, self._eager_tree = self._eager_tree, None
            scores.append(y_score)
            self._signed_weights.append(signed_weight)
            step = tree.step
            self._auc = auc = step(tree.nodes, tree.extra, y_score, signed_weight)
            if not auc < 0.0:
                self._eager_tree = tree
            elif auc == NO_ROOM:
                self._tree, self._followed = tree, len(scores) - 1
        if len(scores) >= WAITING_EVENTS:
            self._flush()

    def _append_many(self, events: Events) -> None:
        """Let a batch wait that is too small to be worth a fold of its own."""
        self._relax()
        self._signed_weights += events.signed_weights().tolist()
        self._scores += events.y_score.tolist()
        if len(self._scores) >= WAITING_EVENTS:
            self._flush()

    def _learn_sign(self, y_true: Any) -> float:
        code = self._labels(y_true)
        if len(self._signs) < len(known := self._labels.known):
            self._signs = {label: 2.0 * code - 1 for label, code in known.items()}
        return 2.0 * code - 1

    def _flush(self) -> None:
        self._relax()
        if not self._scores:
            return
        events, followed = _events(self._scores, self._signed_weights), self._followed
        self._scores, self._signed_weights, self._followed = [], [], 0
        self._follow(events.take(slice(followed, None)))
        self._fold(events)

    def _add_columns(self, events: Events) -> None:
        """Take in a batch at once."""
        self._flush()
        self._follow(events)
        self._fold(events)

    @abstractmethod
    def _fold(self, events: Events) -> None:
        """Take in events for good."""

    def roc_auc(self) -> float:
        if self._eager_tree is not None:
            return self._auc
        tree = self._current_tree()
        return areas.roc_auc(self.bins()) if tree is None else tree.roc_auc()

    def average_precision(self) -> float:
        tree = self._eager_tree or self._current_tree()
        return super().average_precision() if tree is None else tree.precision_of(self.bins)

    def _relax(self) -> None:
        """Leave further events for a read to give to the tree."""
        if (tree := self._eager_tree) is not None:
            self._eager_tree, self._followed = None, len(self._scores)
            self._tree = tree

    def _current_tree(self) -> "LiveTree | None":
        """The tree with every event in it. One is built once it would have paid for itself."""
        tree, row, scores = self._tree, self._followed, self._scores
        if tree is not None and 0 < len(scores) - row <= _FEW_EVENTS:
            self._tree = None
            if all(map(tree.push, scores[row:], self._signed_weights[row:])):
                self._auc, self._eager_tree = tree.roc_auc(), tree
                return tree
        if self._tree is None or len(scores) > row:
            self._flush()
        if self._unread:
            costs = self._costs()
            self._credit_ns = min(self._credit_ns + costs.read_ns, costs.price_ns)
            self._has_paid |= self._credit_ns == costs.price_ns
        if self._tree is None and self._has_paid:
            self._flush()
            self._tree = self._new_tree() if self._has_paid else None
        self._unread = False
        return self._tree

    def _follow(self, events: Events) -> None:
        """Give the tree events that no read has, or drop it once it has lost what it cost."""
        if not events.size:
            return
        tree, self._tree, self._unread = self._tree, None, True
        if self._credit_ns:
            self._credit_ns = max(self._credit_ns - self._costs().follow_ns(events.size), 0.0)
        if not self._credit_ns:
            self._has_paid = False
        elif tree is not None and tree.push_many(events):
            self._tree = tree

    @abstractmethod
    def _costs(self) -> TreeCosts: ...

    @abstractmethod
    def _new_tree(self) -> "LiveTree":
        """A tree of the events that have been folded in."""


def _events(scores: list[float], signed_weights: list[float]) -> Events:
    signed = _column(signed_weights)
    weight = np.abs(signed)
    return Events(signed > 0, _column(scores), weight if np.count_nonzero(weight != 1) else None)


def _column(values: list[float]) -> Floats:
    column = np.empty(len(values))
    struct.Struct(f"{len(values)}d").pack_into(column.data, 0, *values)  # twice numpy's speed
    return column
