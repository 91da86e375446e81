"""When a series has been serving."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from rocstream.arrays import Floats
from rocstream.drift.panes import BinnedPane, Run


class Activity:
    """The places of a series' scores: seconds, or for events with no time their serial numbers."""

    def __init__(self) -> None:
        self.first = self.first_unlabelled = math.inf
        self.last = -math.inf
        self.longest_gap = 0.0
        # The places since `settle`, after the last one before it.
        self._places: list[Floats] = [np.array([self.last])]

    def note_unlabelled(self, place: float) -> None:
        self.first_unlabelled = min(self.first_unlabelled, math.floor(place))

    def see(self, pieces: Sequence[Run | BinnedPane]) -> None:
        for piece in pieces:
            if isinstance(piece, BinnedPane):
                places: Any = np.array([piece.start_s])
            elif (
                places := piece.serials if piece.pane_ends is None else piece.pane_starts_s
            ) is None:
                continue
            if self.first == math.inf:
                self.first = self.last = float(places[0])
            gap = (places[1:] - places[:-1]).max(initial=0)
            self.longest_gap = float(max(self.longest_gap, gap, places[0] - self.last))
            self.last = float(places[-1])
            self._places.append(places)

    def last_by(self, place: float) -> float:
        """The latest place up to this one, which must not lie before the last `settle`."""
        for places in self._places[::-1]:
            if places[0] <= place:
                return float(places[places.searchsorted(place, side="right") - 1])
        return -math.inf

    def settle(self) -> None:
        self._places = [np.array([self.last])]

    def state(self) -> list[float]:
        return [self.first, self.first_unlabelled, self.last, self.longest_gap]

    def restore(self, state: list[float]) -> None:
        self.first, self.first_unlabelled, self.last, self.longest_gap = state
        self.settle()
