"""The measures of labelled blocks.

AUC is taken within each block, so that a rescaling of scores between blocks leaves it alone. Its
variance is DeLong's.
"""

import math
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rocstream.arrays import Floats, Ints
from rocstream.drift import measures as m
from rocstream.drift.blocks import Content, RawBlocks
from rocstream.drift.measures import NOISE, SQUARES, TOTAL, WEIGHT
from rocstream.scores.bins import Bins

# LOG_LOSS is the square of log loss as a share of this cap. Squaring stresses confident errors,
# which are the first sign of labels that have come loose from the scores.
_MAX_LOG_LOSS = 5.0
_LEAST_CHANCE = math.exp(-_MAX_LOG_LOSS)
# The class of each share of one class, and which of that class's two cuts it goes by.
_SHARE_CLASSES, _SHARE_CUTS = np.array([1, 0, 0, 1]), np.array([0, 0, 1, 1])
_NO_CUTS = np.zeros(3)


class _Histograms(NamedTuple):
    """Blocks as histograms, one after the other, each with its scores ascending."""

    score: Floats
    classes: NDArray[Any]
    """The weights of positives, then of negatives. They are integers if events have no weights."""
    squares: Floats | None
    edges: Ints


def label_sums(content: Content, cuts: Floats | None) -> Floats:
    """Without `class_cuts`, the last four measures have no weight."""
    moments = np.concatenate(
        [_moments(_tabulate(part), _NO_CUTS if cuts is None else cuts) for part in content], axis=-1
    )
    weight, square, unit = moments[0], moments[1], moments[2]
    first, by_square, second = moments[3:6], moments[8:11], moments[11:]
    both = moments[:, 0] + moments[:, 1]
    total, losses = both[0], both[4:6]
    shares = weight / total
    divisor = np.maximum(weight, 1e-60)
    mean = first / divisor
    mean[1:] = (losses / total)[:, None]
    spread = np.maximum(second - mean * (2 * by_square - mean * square), 0.0)
    # One over each class's effective size. AUC and its variance need two of each class.
    inverse = square / (divisor * divisor)
    variance = spread[0] / ((divisor * unit) ** 2 * np.maximum(1 - inverse, 0.25))
    pairs = shares[0] * weight[1] * (np.maximum(inverse[0], inverse[1]) < 0.75)
    label_spread = square * (shares * shares)[::-1]

    sums = np.zeros((m.PARTS, m.LABEL_MEASURES, len(total)))
    auc, of_all, of_class = (
        sums[:, m.AUC],
        sums[:, 1 : m.HIGH_NEGATIVES],
        sums[:, m.HIGH_NEGATIVES :],
    )
    auc[WEIGHT], auc[TOTAL] = pairs, pairs * mean[0, 0] / unit[0]
    auc[NOISE], auc[SQUARES] = variance[0] + variance[1], inverse[0] + inverse[1]
    auc[NOISE:] *= pairs * pairs
    of_all[WEIGHT], of_all[SQUARES] = total, both[1]
    of_all[TOTAL, 0], of_all[NOISE, 0] = weight[0], label_spread[0] + label_spread[1]
    of_all[TOTAL, 1:], of_all[NOISE, 1:] = losses, spread[1:, 0] + spread[1:, 1]
    if cuts is not None:
        of_class[WEIGHT::SQUARES] = moments[:2].take(_SHARE_CLASSES, axis=1)
        of_class[TOTAL] = moments[6:8][_SHARE_CUTS, _SHARE_CLASSES]
    return m.by_count(sums, content, total)


def _moments(table: _Histograms, cuts: Floats) -> Floats:
    """Sums of shape (14, classes, blocks).

    First come those of w and of w², and the unit of placements. Then comes that of wx for five
    values x: the placement, two losses, and being on the wrong side of each of two cuts. Last come
    those of w²x and of w²x² for the first three values.
    """
    score, classes, squares, edges = table
    size, starts = len(score), edges[:-1]
    moments = np.empty((14, 2, len(starts)))
    below, moments[2] = _placements(classes, edges)

    # From here on each class has entries of its own, positives first. Every block keeps one of
    # each class, if only with no weight, since `reduceat` cannot sum nothing.
    is_entry = classes > 0
    is_entry[:, starts] = True
    entries = is_entry.ravel().nonzero()[0]
    bounds = entries.searchsorted(np.concatenate([starts, starts + size]))
    positives, negatives = slice(bounds[len(starts)]), slice(bounds[len(starts)], None)
    weight = classes.take(entries).astype(np.float64, copy=False)
    values = np.empty((5, len(entries)))
    values[0] = below.take(entries)
    entries[negatives] -= size
    score = score.take(entries)
    np.less(score[positives], cuts[1:, None], out=values[3:, positives])
    np.greater_equal(score[negatives], cuts[::2, None], out=values[3:, negatives])
    miss, log_loss = values[1], values[2]
    np.minimum(np.maximum(score, 0.0, out=miss), 1.0, out=miss)
    np.subtract(1.0, miss[positives], out=miss[positives])
    np.log(np.maximum(1.0 - miss, _LEAST_CHANCE, out=log_loss), out=log_loss)
    log_loss *= 1 / _MAX_LOG_LOSS
    values[1:3] *= values[1:3]

    sums = moments.reshape(len(moments), -1)
    weighted = values * weight
    np.add.reduceat(weight, bounds, out=sums[0])
    np.add.reduceat(weighted, bounds, axis=1, out=sums[3:8])
    values, weighted = values[:3], weighted[:3]
    if squares is None:
        sums[1], sums[8:11] = sums[0], sums[3:6]
    else:
        entries[negatives] += size
        np.add.reduceat(square := squares.take(entries), bounds, out=sums[1])
        np.add.reduceat(np.multiply(values, square, out=weighted), bounds, axis=1, out=sums[8:11])
    weighted *= values
    np.add.reduceat(weighted, bounds, axis=1, out=sums[11:])
    return moments


def _placements(classes: NDArray[Any], edges: Ints) -> tuple[NDArray[Any], NDArray[Any]]:
    """How much of the other class lies below each score, with half of what ties; and how much of
    it each block has in all. Both are doubled, which keeps whole numbers whole.
    """
    others, starts = classes[::-1], edges[:-1]
    totals = np.add.reduceat(others, starts, axis=1)
    if others.dtype == np.float64:
        # Shares stand in for weights, so that a heavy block leaves no rounding error in the next.
        others = others / np.maximum(totals, 1e-60).repeat(edges[1:] - starts, axis=1)
        totals = np.sign(totals)
    below, totals = others + others, totals + totals
    if len(starts) > 1:
        # Each block takes back the weight of the one before, so one running sum serves them all.
        below[:, starts[1:]] -= totals[:, :-1]
    np.add.accumulate(below, axis=1, out=below)
    below -= others
    return below, np.maximum(totals, 1)


def _tabulate(blocks: RawBlocks | Bins) -> _Histograms:
    if isinstance(blocks, Bins):
        classes, edges = np.array([blocks.positive, blocks.negative]), np.array([0, len(blocks)])
        if blocks.squares is None:
            classes = classes.astype(np.int64)
        if blocks.level:
            return _Histograms(blocks.mean_score, classes, blocks.squares, edges)
        return _join_ties(
            _Histograms(_without_last_bit(blocks.score), classes, blocks.squares, edges)
        )
    (y_true, y_score, weight), edges = blocks
    score, spans = _without_last_bit(y_score), pairwise(edges.tolist())
    if weight is not None:
        order = np.concatenate([score[start:end].argsort() + start for start, end in spans])
        y_true = y_true[order]
        classes = np.array([y_true, ~y_true]) * weight[order]
        return _join_ties(_Histograms(score[order], classes, classes * classes, edges))
    # Sorting values is several times faster than sorting indices, so labels ride along.
    bits, classes = score.view(np.int64), np.empty((2, len(score)), dtype=np.int64)
    bits |= y_true
    for start, end in spans:
        score[start:end].sort()
    bits ^= np.bitwise_and(bits, 1, out=classes[0])
    np.subtract(1, classes[0], out=classes[1])
    return _join_ties(_Histograms(score, classes, None, edges))


def _without_last_bit(score: Floats) -> Floats:
    """A copy with room for a label in each score. Adding zero turns -0.0 into 0.0."""
    score = score + 0.0
    bits = score.view(np.int64)
    bits &= -2
    return score


def _join_ties(table: _Histograms) -> _Histograms:
    score, classes, squares, edges = table
    apart = np.empty(len(score) + 1, dtype=bool)
    np.not_equal(score[1:], score[:-1], out=apart[1:-1])
    apart[edges] = True
    if np.count_nonzero(apart) == len(apart):
        return table
    rows = apart.nonzero()[0]
    starts = rows[:-1]
    classes = np.add.reduceat(classes, starts, axis=1)
    if squares is not None:
        squares = np.add.reduceat(squares, starts, axis=1)
    return _Histograms(score.take(starts), classes, squares, rows.searchsorted(edges))
