"""Taking events one at a time, and reading the areas after each."""

import math
from abc import abstractmethod
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

from rocstream.scores import areas, inputs
from rocstream.scores.inputs import Events
from rocstream.scores.kernels import OUTGROWN
from rocstream.scores.labels import BinaryLabels
from rocstream.scores.reads import ScoreReads

if TYPE_CHECKING:
    from rocstream.scores.tree import LiveTree

Tree = TypeVar("Tree", bound="LiveTree")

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


class EventCollector(ScoreReads, Generic[Tree]):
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
        # At most one of these holds the tree. An eager tree takes each event as it comes, until the
        # next flush. Both are None while it changes, so an interrupt leaves no half-changed tree.
        self._eager_tree: Tree | None = None
        self._tree: Tree | None = None
        self._auc = math.nan  # of the eager tree
        self._followed = 0  # how many of the waiting events `_tree` has taken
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
        scores, tree = self._scores, self._eager_tree
        try:
            scores.append(y_score)
            self._signed_weights.append(signed_weight)
            if tree is not None:
                step = tree.step
                self._auc = auc = step(tree.nodes, tree.extra, y_score, signed_weight)
                if auc < 0.0:  # the next read sees to it
                    self._eager_tree, self._followed = None, len(scores) - 1
                    self._tree = None if auc == OUTGROWN else tree
        except BaseException:
            self._eager_tree = None
            del scores[len(self._signed_weights) :]
            raise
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
        events, followed = Events.from_lists(self._scores, self._signed_weights), self._followed
        self._scores, self._signed_weights, self._followed = [], [], 0
        self._take_in(events, followed)

    def _add_columns(self, events: Events) -> None:
        """Take in a batch at once."""
        self._flush()
        self._take_in(events, followed=0)

    @abstractmethod
    def _take_in(self, events: Events, followed: int) -> None:
        """Take in events for good. The tree, if there is one, has the first `followed`."""

    def roc_auc(self) -> float:
        if self._eager_tree is not None:
            return self._auc
        tree = self._current_tree()
        return areas.roc_auc(self.bins()) if tree is None else tree.roc_auc()

    def average_precision(self) -> float:
        tree = self._eager_tree or self._current_tree()
        return super().average_precision() if tree is None else tree.precision_of(self.bins)

    def prevalence(self) -> float:
        tree = self._eager_tree
        return super().prevalence() if tree is None else tree.prevalence()

    def _relax(self) -> None:
        """Leave further events for a read to give to the tree."""
        if (tree := self._eager_tree) is not None:
            self._eager_tree, self._followed = None, len(self._scores)
            self._tree = tree

    def _current_tree(self) -> Tree | None:
        """The tree with every event in it. One is built once it would have paid for itself."""
        tree, row, scores = self._tree, self._followed, self._scores
        if tree is not None and 0 < len(scores) - row <= _FEW_EVENTS:
            self._tree = None
            if self._catch_up(tree, row):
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

    def _catch_up(self, tree: Tree, row: int) -> bool:
        """Give the tree the waiting events from this row on. Returns whether it could follow."""
        return OUTGROWN not in map(tree.push, self._scores[row:], self._signed_weights[row:])

    def _tree_for(self, events: int) -> Tree | None:
        """Take out the tree, unless following so many unread events would lose what it cost."""
        tree, self._tree = self._tree, None
        if events:
            self._unread = True
            if self._credit_ns:
                self._credit_ns = max(self._credit_ns - self._costs().follow_ns(events), 0.0)
            self._has_paid &= self._credit_ns > 0
        return tree if self._has_paid else None

    @abstractmethod
    def _costs(self) -> TreeCosts: ...

    @abstractmethod
    def _new_tree(self) -> Tree:
        """A tree of the events that have been folded in."""
