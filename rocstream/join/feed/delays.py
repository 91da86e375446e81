"""How long labels take, and whether that depends on the class."""

import math
from dataclasses import dataclass, field

import numpy as np

from rocstream.arrays import Floats, Ints

# A delay's bucket is half a percent wide. Each class has its own histogram of wider buckets.
BUCKET_BITS = 12
_PER_DOUBLING = 128
_WIDER_BITS = 4
_BUCKETS, _WIDE_BUCKETS = 2**BUCKET_BITS, 2 ** (BUCKET_BITS - _WIDER_BITS)
_MEMORY_S = 60 * 86_400.0
_LEAST_PAIRS = 20
_MATURE_SHARE = 0.98


def buckets(delays_s: Floats) -> Ints:
    """Bucket 0 is for a delay of exactly zero, and 1 begins at once, or even before."""
    doublings = np.log2(np.fmax(delays_s, 0) + 1)
    found = np.minimum(doublings * _PER_DOUBLING, _BUCKETS - 2).astype(np.int64)
    found += delays_s != 0
    return np.asarray(found)


def longest_s(bucket: Ints | Floats) -> Floats:
    """The longest delay in each bucket."""
    return np.exp2(bucket / _PER_DOUBLING) - 1


def quantiles(counts: Floats, shares: Floats | float) -> Ints:
    """The first bucket by which each share of the counts is reached."""
    running = counts.cumsum()
    return np.asarray(running.searchsorted(np.multiply(shares, running[-1])), np.int64)


_WIDE_ENDS_S = longest_s((np.arange(_WIDE_BUCKETS) + 1 << _WIDER_BITS) - 1)


@dataclass
class Delays:
    """Histograms in which the last two months count most, and what was last concluded from them."""

    first: Floats = field(default_factory=lambda: np.zeros(_BUCKETS))
    """The delays of first labels."""
    by_class: Floats = field(default_factory=lambda: np.zeros((0, _WIDE_BUCKETS)))
    """The delays of first labels and of corrections, for each class."""
    uneven: bool = False
    """Whether one class is labelled sooner than another. Once true, it stays so."""
    unfolding: bool = False
    """Whether the stream is too young to show how long its labels can take."""
    maturity_s: float = 0.0
    """The time by which nearly all labels of every class have come."""
    matured_before: float = -math.inf
    """The predictions stamped before this have been given out as mature."""

    def add(self, bucket: Ints, classes: Ints, counts: Ints, first: bool) -> None:
        """A negative class stands for an outcome that is unknown."""
        if first:
            self.first = self.first + np.bincount(bucket, counts, _BUCKETS)
        known = classes >= 0
        cells = classes[known] * _WIDE_BUCKETS + (bucket[known] >> _WIDER_BITS)
        rows = max(len(self.by_class), int(classes.max(initial=-1)) + 1)
        added = np.bincount(cells, counts[known], rows * _WIDE_BUCKETS).astype(np.float64)
        added[: self.by_class.size] += self.by_class.ravel()
        self.by_class = added.reshape(rows, _WIDE_BUCKETS)

    def review(self, age_s: float, since_last_s: float) -> None:
        classes = self.by_class[self.by_class.sum(axis=1) >= _LEAST_PAIRS]
        if len(classes):
            shares = np.array([0.1, 0.95, _MATURE_SHARE])
            early_s, late_s, mature_s = _WIDE_ENDS_S[[quantiles(row, shares) for row in classes]].T
            self.maturity_s = float(mature_s.max())
            self.uneven = self.uneven or _differ(classes)
            # Longer delays would have shown once we have waited past these by more than they vary.
            shown = len(classes) > 1 and age_s >= (late_s + 1.25 * (late_s - early_s)).max()
            # Labels that come within a minute leave the mix as it is.
            self.unfolding = not shown and self.maturity_s > 60
        # A stream with few labels must remember longer to know anything.
        if self.first.sum() > 100 * _LEAST_PAIRS:
            self.first = self.first * math.exp(-min(since_last_s / _MEMORY_S, 1))
        plenty = self.by_class.sum(axis=1, keepdims=True) > 100 * _LEAST_PAIRS
        self.by_class = self.by_class * math.exp(-min(since_last_s / _MEMORY_S, 1)) ** plenty


def _differ(classes: Floats) -> bool:
    """Whether the slowest class takes a minute and a tenth longer than the fastest, past chance."""
    pairs = classes.sum(axis=1)
    means_s = classes @ _WIDE_ENDS_S / pairs
    variances = np.maximum(classes @ _WIDE_ENDS_S**2 / pairs - means_s**2, 0)
    fast, slow = means_s.argmin(), means_s.argmax()
    # A few pairs may all be quick by chance, so the wider of the two spreads stands for both.
    error_s = math.sqrt(variances[[fast, slow]].max() * (1 / pairs[fast] + 1 / pairs[slow]))
    least_s = max(60, 0.1 * means_s[fast], (4 + math.log(len(classes)) / 3) * error_s)
    return bool(means_s[slow] - means_s[fast] > least_s)
