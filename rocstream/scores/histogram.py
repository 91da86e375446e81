"""The score histogram: every event so far, in bounded memory."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Self

from numpy.typing import ArrayLike

from rocstream.packing import pack, unpack
from rocstream.scores.bins import NO_BINS, Bins, Budget, count, merge
from rocstream.scores.collector import EventCollector, TreeCosts
from rocstream.scores.inputs import Events, check_events, check_threshold
from rocstream.scores.labels import BinaryLabels

if TYPE_CHECKING:
    from rocstream.scores.tree import BinTree

DEFAULT_MAX_BINS = 16_384
_SMALL_BATCH = 64
# A merge costs time in proportion to the bins, so this many events for each are gathered first.
_GATHERED_PER_BIN = 4


class ScoreHistogram(EventCollector["BinTree"]):
    """Per-class weights by score: exact up to `max_bins` distinct scores, and binned past that.

    Scores may be any finite numbers. The result does not depend on the order of events, on the
    size of batches or on the order of merges. With ``max_bins=None`` it is always exact. Counts at
    each of `thresholds` stay exact after binning, as do those at 0, 0.01, ... 1.

    >>> histogram = ScoreHistogram()
    >>> histogram.update_many([0, 0, 1], [0.1, 0.4, 0.35])
    >>> histogram.update(1, 0.8)
    >>> histogram.roc_auc()
    0.75
    >>> ScoreHistogram.from_bytes((histogram + histogram).to_bytes()).events
    8
    """

    def __init__(
        self,
        max_bins: int | None = DEFAULT_MAX_BINS,
        pos_label: object = None,
        thresholds: Iterable[float] = (),
        *,
        neg_label: object = None,
    ) -> None:
        super().__init__(BinaryLabels(pos_label, neg_label))
        self._budget = Budget(max_bins, tuple(map(check_threshold, thresholds)))
        self._bins = NO_BINS
        self._uncounted: list[Events] = []
        self._uncounted_events = 0

    @property
    def max_bins(self) -> int | None:
        return self._budget.max_bins

    update = EventCollector._append

    def update_many(
        self, y_true: ArrayLike, y_score: ArrayLike, weight: ArrayLike | None = None
    ) -> None:
        """Add columns of events. One bad event raises ValueError, and none is added."""
        self.add(check_events(y_true, y_score, weight, self._labels))

    def add(self, events: Events) -> None:
        """Add a copy of events that are already checked."""
        if events.size < _SMALL_BATCH:
            self._append_many(events)
        else:
            self._add_columns(events)

    def _take_in(self, events: Events, followed: int) -> None:
        tree = self._tree_for(events.size - followed)
        room = _GATHERED_PER_BIN * max(len(self._bins), 1024) - self._uncounted_events
        if self._bins.events and events.size < room:
            self._uncounted.append(events.copy())
            self._uncounted_events += events.size
        else:
            self._count(events)
        if tree and tree.push_many(events.take(slice(followed, None))):
            self._tree = tree

    def _count(self, *more: Events) -> None:
        events = Events.concatenate([*self._uncounted, *more])
        bins = count(events, self._budget, self._bins, deferring=events.size <= 1 << 17)
        self._bins, self._uncounted, self._uncounted_events = bins, [], 0

    def _costs(self) -> TreeCosts:
        return TreeCosts(len(self._bins), read_ns=100_000 + 50 * len(self._bins))

    def _new_tree(self) -> "BinTree":
        from rocstream.scores.tree import BinTree

        return BinTree(self.bins(), self._budget)

    @property
    def events(self) -> int:
        return self._bins.events + self._uncounted_events + len(self._scores)

    def bins(self) -> Bins:
        self._flush()
        if self._uncounted:
            self._count()
        return self._bins

    @classmethod
    def from_bins(cls, bins: Bins, budget: Budget, labels: BinaryLabels | None = None) -> Self:
        histogram = cls(budget.max_bins, None, budget.thresholds)
        histogram._labels = labels or histogram._labels
        histogram._bins = merge([bins], budget)
        return histogram

    def __add__(self, other: "ScoreHistogram") -> "ScoreHistogram":
        """A histogram of both sets of events, with the smaller budget of the two."""
        if not isinstance(other, ScoreHistogram):
            return NotImplemented
        labels = self._labels.merged(other._labels)
        sizes = [size for size in (self.max_bins, other.max_bins) if size is not None]
        thresholds = sorted({*self._budget.thresholds, *other._budget.thresholds})
        budget = Budget(min(sizes, default=None), tuple(thresholds))
        return self.from_bins(merge([self.bins(), other.bins()], budget), budget, labels)

    def __radd__(self, other: int) -> "ScoreHistogram":
        """Lets `sum` start from 0."""
        return self + ScoreHistogram(None) if other == 0 else NotImplemented

    def to_bytes(self) -> bytes:
        """A versioned, checksummed record that every later release can read."""
        state = {
            "max_bins": self.max_bins,
            "thresholds": self._budget.thresholds,
            "labels": self._labels.state(),
            "bins": self.bins().state(),
        }
        return pack("histogram", state)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Read what `to_bytes` wrote. Anything else raises ValueError."""
        return unpack("histogram", data, cls._from_state)

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        budget = Budget(state["max_bins"], tuple(state["thresholds"]))
        return cls.from_bins(
            Bins.from_state(state["bins"]), budget, BinaryLabels(**state["labels"])
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return self.from_bytes, (self.to_bytes(),)

    def __repr__(self) -> str:
        return f"<ScoreHistogram of {self.events:,} events, ROC AUC {self.roc_auc():.4f}>"
