"""Average precision after each event, for a histogram whose bins may hold several scores.

The tree knows too little of such a bin, so a table with a column for each bin goes beside it.
"""

import math

import numpy as np

from rocstream.arrays import Floats
from rocstream.scores.areas import SPIKE
from rocstream.scores.bins import Bins
from rocstream.scores.kernels.cells import cell_of
from rocstream.scores.kernels.compiling import Array, kernel, step

# The rows. `_SCORE` is the bin's only score, or NaN once it has several.
_CELL, _SCORE, _POSITIVE, _NEGATIVE, _SQUARES = range(5)
_SPARE_COLUMNS = 1024


def new_table(bins: Bins, cells: Floats) -> Floats:
    only_score = np.where(bins.mixed, np.nan, bins.score)
    rows = cells, only_score, bins.positive, bins.negative, bins.squared_weights[0]
    return np.pad(rows, ((0, 0), (0, _SPARE_COLUMNS)))


@kernel
def add(table: Array, size: int, layout: Array, score: float, weight: float) -> int:
    """Add an event to a table of `size` bins. Returns the new size, or 0 if the table is full."""
    cell = cell_of(layout, score)
    at = np.searchsorted(table[_CELL, :size], cell)
    if at == size or table[_CELL, at] != cell:
        if size + 1 == table.shape[1]:  # the last column stays empty, as the top bin's neighbour
            return 0
        for row in table:
            for column in range(size, at, -1):
                row[column] = row[column - 1]
            row[at] = 0.0
        table[_CELL, at], table[_SCORE, at] = cell, score
        size += 1
    if table[_SCORE, at] != score:
        table[_SCORE, at] = math.nan
    table[_POSITIVE if weight > 0 else _NEGATIVE, at] += abs(weight)
    table[_SQUARES, at] += max(weight, 0.0) ** 2
    return size


@step
def _log1p_ratio(x: float) -> float:
    """log(1 + x) / x. Nearly every bin is light beside those above it, and needs no logarithm."""
    if x > 1 / 128:
        return math.log1p(x) / x
    return 1 - x * (1 / 2 - x * (1 / 3 - x * (1 / 4 - x * (1 / 5 - x * (1 / 6 - x * (1 / 7))))))


@kernel
def average_precision(table: Array, size: int) -> float:
    """The same as `areas.average_precision`, in one pass from the top."""
    positives, negatives = table[_POSITIVE], table[_NEGATIVE]
    total = tp = fp = 0.0
    for at in range(size - 1, -1, -1):
        positive, weight = positives[at], positives[at] + negatives[at]
        if positive:
            # Below the first bin lies the last column, which is empty.
            beside = max(
                positives[at - 1] + negatives[at - 1], positives[at + 1] + negatives[at + 1]
            )
            if math.isnan(table[_SCORE, at]) and weight <= SPIKE * beside:
                start = tp + table[_SQUARES, at] / positive / 2
                share, per_flagged = positive / weight, 1 / (start + fp)
                spread = _log1p_ratio(weight * per_flagged)
                total += positive * (share + (start * per_flagged - share) * spread)
            else:
                total += positive * (tp + positive) / (tp + fp + weight)
        tp += positive
        fp += negatives[at]
    return min(total / tp, 1.0) if tp else math.nan
