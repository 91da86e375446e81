"""How many labels a stretch of time should have brought, going by the predictions before it."""

from dataclasses import dataclass, field

import numpy as np

from rocstream.arrays import Floats, Ints
from rocstream.join.feed.delays import longest_s, quantiles
from rocstream.join.feed.minutes import MINUTE_S, sum_runs

_DECILES = np.arange(1, 10) / 10
_EXTREMES = np.array([0.01, 0.99])
_CELLS_PER_AGE = 256
# Delays, and the times of old predictions, are each known to about half a percent.
_SLACK = 0.01


@dataclass
class Demand:
    """Times are in minutes. The older the predictions, the wider the cells that count them."""

    minutes: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    counts: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    delays: Floats = field(default_factory=lambda: np.empty(0))
    """The deciles of the labels' delay. Empty until they are known."""
    extremes: Floats = field(default_factory=lambda: np.zeros(2))
    """Its first and last percentiles."""
    labelled_share: float = 0.0

    def add(self, minutes: Ints, counts: Ints) -> None:
        self.minutes = np.concatenate([self.minutes, minutes])
        self.counts = np.concatenate([self.counts, counts])

    def labels_due(self, start: float, stop: float) -> float:
        """How many are to be expected from one time to another."""
        return self.labelled_share * self._mean_between(start - self.delays, stop - self.delays)

    def labels_overdue(self, start: float, stop: float, usual_pause: int) -> float:
        """How many are due for certain, even if they come in batches that far apart.

        It errs low, so that a pause in the predictions explains one in the labels.
        """
        # A batch moves each delay by up to one pause, but never far past the extremes.
        quickest, slowest = self.extremes
        shortest = np.maximum(self.delays - usual_pause, quickest - usual_pause / 5)
        longest = np.minimum(self.delays + usual_pause, slowest + usual_pause / 5)
        firsts, lasts = start - shortest * (1 - _SLACK) + 1, stop - longest * (1 + _SLACK) - 1
        return self.labelled_share * self._mean_between(firsts, lasts)

    def review(self, now: int, delay_counts: Floats, matched: int) -> None:
        widths = np.log2(np.maximum((now - self.minutes) // _CELLS_PER_AGE, 1)).astype(np.int64)
        self.minutes, self.counts = sum_runs(self.minutes >> widths << widths, self.counts)
        if matched and delay_counts.any():
            self.delays = longest_s(quantiles(delay_counts, _DECILES)) / MINUTE_S
            self.extremes = longest_s(quantiles(delay_counts, _EXTREMES)) / MINUTE_S
            due = self._mean_between(np.full(len(_DECILES), -np.inf), now - self.delays)
            self.labelled_share = matched / max(due, matched)

    def _mean_between(self, starts: Floats, stops: Floats) -> float:
        before = np.append(0, self.counts.cumsum())
        counts = (
            before[self.minutes.searchsorted(stops)] - before[self.minutes.searchsorted(starts)]
        )
        return float(np.maximum(counts, 0).mean())
