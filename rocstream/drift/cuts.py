"""The scores at which blocks are parted, chosen once from a reference or the first events."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from rocstream.arrays import Floats
from rocstream.drift.measures import DECILES
from rocstream.scores.bins import Bins

# A cut may lie this far from its quantile, as a share of the reference.
_CUT_SLACK = 0.01


def decile_cuts(bins: Bins) -> Floats:
    """Ascending scores that part these into tenths, as nearly as ties allow."""
    shares = np.arange(1, DECILES + 1) / (DECILES + 1)
    return np.sort(_cuts(bins, bins.positive + bins.negative, shares))


def class_cuts(bins: Bins) -> Floats:
    """The upper quartile and the median of positives' scores, and the cut with Youden's best J."""
    parted = np.round(bins.tp / bins.positive_weight - bins.fp / bins.negative_weight, 9)
    weight = bins.positive + bins.negative
    best = weight[: parted.argmax()].sum() / weight.sum()
    return np.array([*_cuts(bins, bins.positive, [0.75, 0.5]), *_cuts(bins, weight, [best])])


def _cuts(bins: Bins, weight: Floats, shares: Iterable[float]) -> Sequence[float]:
    """The roundest binary number near each quantile.

    The histogram's cells begin at such numbers, so a score lies on the same side of a cut whether
    or not it was binned.
    """
    # Rounding keeps the order in which weights were summed from deciding between two bins.
    below = np.round(np.concatenate([[0.0], weight.cumsum()]) / weight.sum(), 9)
    cuts = []
    for share in shares:
        edge = int(np.abs(below - share).argmin())
        if edge == 0:
            cuts.append(float(bins.score[0]))
        elif edge == len(bins):
            cuts.append(math.nextafter(bins.highest, math.inf))
        else:
            low, high = below.searchsorted([below[edge] - _CUT_SLACK, below[edge] + _CUT_SLACK])
            low, high = min(max(low - 1, 0), edge - 1), min(max(high - 1, edge), len(bins) - 1)
            cuts.append(_roundest(float(bins.score[low]), float(bins.score[high])))
    return cuts


def _roundest(low: float, high: float) -> float:
    """The number above `low` and at most `high` that has the fewest binary digits."""
    if low < 0 <= high:
        return 0.0
    step = math.ldexp(0.5, math.frexp(max(-low, high))[1])
    while (rounded := high // step * step) <= low:
        step /= 2
    return rounded
