"""Every event so far, exactly, with any of them free to be taken back."""

import math
from typing import Any

from rocstream.scores.kernels import NO_ROOM, score_tree
from rocstream.scores.kernels.compiling import unchecked
from rocstream.scores.tree import ADD, TAKE_BACK, ScoreTree


class Tally(ScoreTree):
    """Checked events, each a score and a signed weight. Memory grows with the distinct ones.

    >>> tally = Tally()
    >>> for score, weight in (0.1, -1.0), (0.9, -2.0), (0.5, 1.0):
    ...     tally.change(score, weight)
    >>> tally.change(0.9, -2.0, take_back=True)
    >>> tally.roc_auc(), tally.holds(0.9, -2.0)
    (1.0, False)
    """

    def __init__(self) -> None:
        super().__init__()
        self._auc = math.nan
        self._change = unchecked(score_tree.change, self.nodes, 0.0, 0.0, ADD)
        self._has_class_at = unchecked(score_tree.has_class_at, self.nodes, 0.0, 0.0)
        # How often each event is held. While every weight is 1, the tree itself says that.
        # A complex number is the smallest pair of floats.
        self._counts: dict[complex, int] | None = None

    def change(self, score: float, weight: float, take_back: bool = False) -> None:
        """Add an event, or take back one that the tally `holds`."""
        if self._counts is not None or (weight != 1.0 and weight != -1.0):
            self._counts, event = self._counted(), complex(score, weight)
            if count := self._counts.pop(event, 0) + (-1 if take_back else 1):
                self._counts[event] = count
        self._apply(score, weight, TAKE_BACK if take_back else ADD)

    def _apply(self, score: float, weight: float, direction: float) -> None:
        while (auc := self._change(self.nodes, score, weight, direction)) == NO_ROOM:
            self._grow_nodes()
        self._auc = auc

    def holds(self, score: float, weight: float) -> bool:
        if self._counts is None:
            return abs(weight) == 1 and bool(self._has_class_at(self.nodes, score, weight))
        return complex(score, weight) in self._counts

    def roc_auc(self) -> float:
        return self._auc

    def _counted(self) -> dict[complex, int]:
        if self._counts is not None:
            return self._counts
        scores, *classes = (column.tolist() for column in self.entries())
        return {
            complex(score, sign): int(count)
            for sign, counts in zip((1, -1), classes, strict=True)
            for score, count in zip(scores, counts, strict=True)
            if count
        }

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (), (self._counted(),)

    def __setstate__(self, state: tuple[dict[complex, int]]) -> None:
        if any(abs(event.imag) != 1 for event in state[0]):
            self._counts = dict(state[0])
        for event, count in state[0].items():
            while count:
                # Only a power of two multiplies a weight without rounding.
                times = count & -count
                self._apply(event.real, event.imag * times, ADD)
                count -= times
