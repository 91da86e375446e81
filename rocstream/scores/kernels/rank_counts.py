"""ROC AUC after each event, when all the scores are known beforehand and none has a weight.

Scores become ranks, and each class has a table that counts its events below any rank. A rank is
read as digits in base 32, and the table has a row of running counts for each prefix of digits. So
a count takes one look-up for each digit, and a change is one vector addition for each.
"""

import math

import numpy as np

from rocstream.arrays import Bools, Floats, in_order
from rocstream.scores.kernels.compiling import Array, kernel, step

_DIGIT_BITS = 5
_BASE = 1 << _DIGIT_BITS
_LAST_DIGIT = _BASE - 1
_ROW = np.dtype([("counts", "i4", _BASE)])


def roc_aucs(y_true: Bools, y_score: Floats, window: int) -> Floats:
    ascending, order = in_order(y_score)
    ranks = np.empty_like(order)
    highest = _rank(ascending, order, ranks) + 1
    rows = [
        (highest >> bits + _DIGIT_BITS) + 1 for bits in range(0, highest.bit_length(), _DIGIT_BITS)
    ]
    first_rows = np.cumsum([0, *rows])
    tables = np.zeros((2, first_rows[-1]), _ROW)
    aucs = np.empty(len(ranks))
    _roll(y_true.astype(np.int64), ranks, window, tables, first_rows[:-1], aucs)
    return aucs


@kernel
def _rank(ascending: Array, order: Array, ranks: Array) -> int:
    """Equal scores share a rank. Returns the highest."""
    rank = 0
    for at in range(len(order)):
        rank += ascending[at] != ascending[max(at - 1, 0)]
        ranks[order[at]] = rank
    return rank


@step
def _count(tables: Array, first_rows: Array, label: int, rank: int, sign: int) -> int:
    """Count an event in or out. Returns twice the other class's events below it, plus its ties."""
    total, next_rank = 0, rank + 1
    for first in first_rows:
        row, digit = np.uint64(first + (rank >> _DIGIT_BITS)), rank & _LAST_DIGIT
        next_row = np.uint64(first + (next_rank >> _DIGIT_BITS))
        total += tables[1 - label, row].counts[digit]
        total += tables[1 - label, next_row].counts[next_rank & _LAST_DIGIT]
        counts = tables[label, row].counts
        for at in range(_BASE):
            counts[at] += np.int32(sign) if np.int32(at) > np.int32(digit) else np.int32(0)
        rank, next_rank = rank >> _DIGIT_BITS, next_rank >> _DIGIT_BITS
    return total


@kernel
def _roll(
    labels: Array, ranks: Array, window: int, tables: Array, first_rows: Array, aucs: Array
) -> None:
    positives = twice_won = 0
    for at in range(len(ranks)):
        if at >= window:
            label = labels[at - window]
            below = _count(tables, first_rows, label, ranks[at - window], -1)
            twice_won -= below if label else 2 * positives - below
            positives -= label
        label = labels[at]
        below = _count(tables, first_rows, label, ranks[at], 1)
        twice_won += below if label else 2 * positives - below
        positives += label
        pairs = positives * (min(at + 1, window) - positives)
        aucs[at] = twice_won / (2 * pairs) if pairs else math.nan
