"""Every event so far, exactly, with any of them free to be taken back."""

from typing import Any

from rocstream.scores.tree import ADD, TAKE_BACK, ScoreTree


class Tally:
    """Checked events, each a score and a signed weight. Memory grows with the distinct ones.

    >>> tally = Tally()
    >>> for score, weight in (0.1, -1.0), (0.9, -2.0), (0.5, 1.0):
    ...     tally.add(score, weight)
    >>> tally.take_back(0.9, -2.0)
    >>> tally.roc_auc()
    1.0
    """

    def __init__(self) -> None:
        self._counts: dict[complex, int] = {}  # a complex number is the smallest pair of floats
        self._tree = ScoreTree()

    def add(self, score: float, weight: float) -> None:
        event = complex(score, weight)
        self._tree.change(score, weight, ADD)
        self._counts[event] = self._counts.get(event, 0) + 1

    def holds(self, score: float, weight: float) -> bool:
        return complex(score, weight) in self._counts

    def take_back(self, score: float, weight: float) -> None:
        """Remove an event that the tally `holds`."""
        event = complex(score, weight)
        if left := self._counts.pop(event) - 1:
            self._counts[event] = left
        self._tree.change(score, weight, TAKE_BACK)

    def roc_auc(self) -> float:
        return self._tree.roc_auc()

    def average_precision(self) -> float:
        return self._tree.average_precision()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (), (self._counts,)

    def __setstate__(self, state: tuple[dict[complex, int]]) -> None:
        self._counts = dict(state[0])
        for event, count in self._counts.items():
            while count:
                # Only a power of two multiplies a weight without rounding.
                times = count & -count
                self._tree.change(event.real, event.imag * times, ADD)
                count -= times
