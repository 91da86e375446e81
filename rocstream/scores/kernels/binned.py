"""Average precision after each event, for a histogram whose bins may hold several scores.

The tree knows too little of such a bin, so a table with a column for each bin goes beside it. The
first column and the last stay empty, so that every bin has two neighbours.
"""

import math
from typing import Any

import numpy as np

from rocstream.arrays import Floats
from rocstream.scores.areas import SPIKE
from rocstream.scores.bins import Bins
from rocstream.scores.kernels.cells import cell_of
from rocstream.scores.kernels.compiling import Array, kernel, step, step_in_any_order

# The rows of the table, where each bin is a column. `_SCORE` is the bin's only score, or NaN once
# it has several. `_TP` and `_FLAGGED` are the positive and the total weight of the bins above.
_CELL, _SCORE, _POSITIVE, _WEIGHT, _SQUARES, _TP, _FLAGGED = range(7)
_SPARE_COLUMNS = 1024
# A bin that is this light beside those above it needs no logarithm, and nearly every bin is.
_LIGHT = 1 / 128


def new_table(bins: Bins, cells: Floats) -> Floats:
    only_score, weight = np.where(bins.mixed, np.nan, bins.score), bins.positive + bins.negative
    above = bins.tp[1:], (bins.tp + bins.fp)[1:]
    table = np.zeros((_FLAGGED + 1, len(bins) + _SPARE_COLUMNS))
    rows = cells, only_score, bins.positive, weight, bins.squared_weights[0], *above
    for row, values in zip(table, rows, strict=True):
        row[1 : len(bins) + 1] = values
    table[_TP, 0], table[_FLAGGED, 0] = bins.tp[0], bins.tp[0] + bins.fp[0]
    return table


@kernel
def add(table: Array, size: int, layout: Array, score: float, weight: float) -> int:
    """Add an event to a table of `size` bins. Returns the new size, or 0 if the table is full."""
    cell = cell_of(layout, score)
    at = 1 + np.searchsorted(table[_CELL, 1 : size + 1], cell)
    if at > size or table[_CELL, at] != cell:
        if size + 2 == table.shape[1]:
            return 0
        for row in table:
            for column in range(size + 1, at, -1):
                row[np.uint64(column)] = row[np.uint64(column - 1)]
            row[at] = 0.0
        table[_CELL, at], table[_SCORE, at] = cell, score
        table[_TP, at], table[_FLAGGED, at] = table[_TP, at - 1], table[_FLAGGED, at - 1]
        size += 1
    if table[_SCORE, at] != score:
        table[_SCORE, at] = math.nan
    positive = max(weight, 0.0)
    table[_POSITIVE, at] += positive
    table[_WEIGHT, at] += abs(weight)
    table[_SQUARES, at] += positive**2
    for column in range(at):
        table[_TP, column] += positive
        table[_FLAGGED, column] += abs(weight)
    return size


@step
def _start(table: Array, column: int) -> Any:
    """The precision where a bin begins, the precision within it, and its weight beside the first.

    A tie begins at its own end, and has no weight left. There is no branch here, only choices of
    value, so that a loop can take several bins at a time.
    """
    at, one = np.uint64(column), np.uint64(1)
    positive, weight = table[_POSITIVE, at], table[_WEIGHT, at]
    beside = max(table[_WEIGHT, at - one], table[_WEIGHT, at + one])
    is_spread = math.isnan(table[_SCORE, at]) & (weight <= SPIKE * beside) & (positive > 0)
    own_half = table[_SQUARES, at] / positive / 2
    per_flagged = 1 / (table[_FLAGGED, at] + (own_half if is_spread else weight))
    precision = (table[_TP, at] + (own_half if is_spread else positive)) * per_flagged
    return precision, positive / weight, weight * per_flagged if is_spread else 0.0


@step_in_any_order
def _sum_light_bins(table: Array, size: int) -> Any:
    """Also returns how many bins are not light."""
    total, heavy = 0.0, 0
    for below in range(size):
        precision, share, x = _start(table, below + 1)
        # This is 1 - log(1 + x) / x.
        fall = x * (1 / 2 - x * (1 / 3 - x * (1 / 4 - x * (1 / 5 - x * (1 / 6 - x * (1 / 7))))))
        term = table[_POSITIVE, np.uint64(below + 1)] * (precision + (share - precision) * fall)
        total += term if x <= _LIGHT else 0.0
        heavy += x > _LIGHT
    return total, heavy


@kernel
def average_precision(table: Array, size: int) -> float:
    """The same as `areas.average_precision`."""
    total, heavy = _sum_light_bins(table, size)
    for at in range(size, 0, -1):
        if not heavy:
            break
        precision, share, x = _start(table, at)
        if x > _LIGHT:
            total += table[_POSITIVE, at] * (share + (precision - share) * math.log1p(x) / x)
            heavy -= 1
    positives = table[_TP, 0]
    return float(min(total / positives, 1.0)) if positives else math.nan
