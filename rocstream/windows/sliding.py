"""The last N events, exactly."""

from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike

from rocstream.scores.bins import Bins, count
from rocstream.scores.collector import EventCollector, TreeCosts
from rocstream.scores.inputs import Events, check_events
from rocstream.scores.labels import BinaryLabels
from rocstream.windows.recent import RecentEvents, check_size

if TYPE_CHECKING:
    from rocstream.windows.sliding_tree import SlidingTree


class SlidingWindow(EventCollector["SlidingTree"]):
    """Exact reads over the last `size` events. An event of weight zero takes no slot.

    Adding an event only stores it, and a read sorts the window. When the areas are read often, the
    window keeps a tree of scores for them instead.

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
        self._add_columns(events)

    def held(self) -> Events:
        """The events in the window, oldest first, as read-only columns that never change."""
        self._flush()
        return self._recent.held()

    def _take_in(self, events: Events, followed: int) -> None:
        tree = self._tree_for(events.size - followed)
        self._recent.extend(events)
        self._bins = None
        if tree and followed < events.size:
            tree.push_many(events.take(slice(followed, None)))
        self._tree = tree

    def bins(self) -> Bins:
        self._flush()
        if self._bins is None:
            self._bins = count(self.held())
        return self._bins

    def _costs(self) -> TreeCosts:
        held = self._recent.held()
        return TreeCosts(held.size, 60_000 + held.size * (20 if held.weight is None else 70))

    def _new_tree(self) -> "SlidingTree":
        from rocstream.windows.sliding_tree import SlidingTree

        return SlidingTree(self._recent.held(), self.size)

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
