"""What is measured in each block, as sums that add up over any window of blocks.

Every measure is a mean between 0 and 1. Sums have the shape (PARTS, measures, blocks). Along the
first axis lie:

- WEIGHT: the block's weight in a mean over blocks, which goes by its count of events;
- TOTAL: that weight times the measured value;
- NOISE: its square times the value's variance, were events independent;
- SQUARES: its square over the effective number of observations;
- CYCLE: the weight times what the block's hour usually adds. The watch fills this in.
"""

import math
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from rocstream.arrays import Floats, Ints
from rocstream.drift.blocks import RawBlocks
from rocstream.scores.bins import Bins

PARTS = 5
WEIGHT, TOTAL, NOISE, SQUARES, CYCLE = range(PARTS)

# The measures of labelled blocks. The last four are shares of one class: of negatives that score
# among the highest positives, of positives below their usual median, and of positives and negatives
# on the wrong side of the score that best parts the classes.
LABEL_MEASURES = 8
AUC, PREVALENCE, BRIER, LOG_LOSS = range(4)
HIGH_NEGATIVES, LOW_POSITIVES, MISSED_POSITIVES, FLAGGED_NEGATIVES = range(4, LABEL_MEASURES)
# The measures of blocks of scores: the share from each decile up, the share from the threshold up,
# and the ROC AUC that the scores suggest.
DECILES = 9
FLAGGED, ESTIMATE = DECILES, DECILES + 1

# LOG_LOSS is the square of log loss as a share of this cap. Squaring stresses confident errors,
# which are the first sign of labels that have come loose from the scores.
_MAX_LOG_LOSS = 5.0
# The class and the cut of each share of one class. Negatives count from their cut up.
_SHARE_CLASSES, _SHARE_CUTS = np.array([1, 0, 0, 1]), np.array([0, 1, 2, 2])
# A cut may lie this far from its quantile, as a share of the reference.
_CUT_SLACK = 0.01


class _Histograms(NamedTuple):
    """Blocks as histograms, one after the other, each with its scores ascending."""

    score: Floats
    classes: Floats
    """The weights of positives, then of negatives."""
    squares: Floats | None
    edges: Ints


def labelled_sums(part: RawBlocks | Bins, cuts: Floats | None) -> Floats:
    """The measures of labelled blocks. Without `class_cuts`, the last four have no weight.

    AUC is taken within each block, so that a rescaling of scores between blocks leaves it alone.
    Its variance is DeLong's.
    """
    table = _tabulate(part)
    moments = _moments(table)
    weight, square, unit = moments[:3]
    first, by_square, second = moments[3:].reshape(3, 3, 2, -1)
    total, total_square = weight[0] + weight[1], square[0] + square[1]
    losses = first[1:, 0] + first[1:, 1]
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
    sums = np.zeros((PARTS, LABEL_MEASURES, len(total)))
    sums[:CYCLE, AUC] = (
        pairs,
        pairs * mean[0, 0] / unit[0],
        pairs * pairs * (variance[0] + variance[1]),
        pairs * pairs * (inverse[0] + inverse[1]),
    )
    sums[WEIGHT, PREVALENCE:HIGH_NEGATIVES] = total
    sums[SQUARES, PREVALENCE:HIGH_NEGATIVES] = total_square
    sums[TOTAL:SQUARES, PREVALENCE] = weight[0], label_spread[0] + label_spread[1]
    sums[TOTAL:SQUARES, BRIER:HIGH_NEGATIVES] = losses, spread[1:, 0] + spread[1:, 1]
    if cuts is not None:
        beyond = (table.score < cuts[:, None])[_SHARE_CUTS]
        beyond[_SHARE_CLASSES == 1] ^= True
        in_class = table.classes[_SHARE_CLASSES] * beyond
        sums[TOTAL, HIGH_NEGATIVES:] = np.add.reduceat(in_class, table.edges[:-1], axis=1)
        sums[WEIGHT, HIGH_NEGATIVES:] = weight[_SHARE_CLASSES]
        sums[SQUARES, HIGH_NEGATIVES:] = square[_SHARE_CLASSES]
    return sums if table.squares is None else _by_count(sums, part, total)


def _by_count(sums: Floats, part: RawBlocks | Bins, weight: Floats) -> Floats:
    """Weigh each block by its events, so that one huge weight does not outweigh all history."""
    scale = (part.events if isinstance(part, Bins) else np.diff(part.edges)) / weight
    sums[:NOISE] *= scale
    sums[NOISE:] *= scale * scale
    return sums


def _moments(table: _Histograms) -> Floats:
    """Sums of shape (12, classes, blocks): of w, of w², and the unit of placements; then of wx,
    w²x and w²x², each for three values x: how much of the other class lies below, and two losses.
    """
    score, classes, squares, edges = table
    starts = edges[:-1]
    moments = np.empty((12, 2, len(starts)))
    weight = np.add.reduceat(classes, starts, axis=1, out=moments[0])
    if squares is None:
        moments[1] = weight
        others, other_weight = classes[::-1], weight[::-1]
    else:
        np.add.reduceat(squares, starts, axis=1, out=moments[1])
        # Shares stand in for weights, so that a heavy block leaves no rounding error in the next.
        others = (classes / np.repeat(np.maximum(weight, 1e-60), np.diff(edges), axis=1))[::-1]
        other_weight = np.sign(weight[::-1])
    np.maximum(other_weight, 1.0, out=moments[2])

    values = np.empty((3, *classes.shape))
    below, loss, log_loss = values
    # Each block takes back the weight of the one before, so one running sum serves them all.
    # As one complex number, both classes are summed in the time of one.
    running = np.empty(len(score), dtype=np.complex128)
    running.real, running.imag = others
    columns = running.view(np.float64).reshape(-1, 2).T
    if len(starts) > 1:
        columns[:, starts[1:]] -= other_weight[:, :-1]
    np.add.accumulate(running, out=running)
    np.multiply(others, -0.5, out=below)
    below += columns
    np.minimum(np.maximum(score, 0.0, out=loss[1]), 1.0, out=loss[1])
    np.subtract(1.0, loss[1], out=loss[0])
    np.log(np.maximum(loss[::-1], math.exp(-_MAX_LOG_LOSS), out=log_loss), out=log_loss)
    log_loss /= _MAX_LOG_LOSS
    values[1:] *= values[1:]

    weighted = values * classes
    np.add.reduceat(weighted, starts, axis=2, out=moments[3:6])
    if squares is None:
        moments[6:9] = moments[3:6]
    else:
        np.add.reduceat(np.multiply(values, squares, out=weighted), starts, 2, out=moments[6:9])
    weighted *= values
    np.add.reduceat(weighted, starts, axis=2, out=moments[9:])
    return moments


def _tabulate(blocks: RawBlocks | Bins) -> _Histograms:
    if isinstance(blocks, Bins):
        classes, edges = np.array([blocks.positive, blocks.negative]), np.array([0, len(blocks)])
        if blocks.level:
            return _Histograms(blocks.mean_score, classes, blocks.squares, edges)
        return _join_ties(
            _Histograms(_without_last_bit(blocks.score), classes, blocks.squares, edges)
        )
    (y_true, y_score, weight), edges = blocks
    score, spans = _without_last_bit(y_score), pairwise(edges.tolist())
    if weight is None:
        # Sorting values is several times faster than sorting indices, so labels ride along.
        bits = score.view(np.int64)
        bits |= y_true
        for start, end in spans:
            score[start:end].sort()
        y_true = (bits.astype(np.uint8) & 1).view(bool)
        bits &= -2
    else:
        order = np.concatenate([score[start:end].argsort() + start for start, end in spans])
        y_true, score, weight = y_true[order], score[order], weight[order]
    classes = np.array([y_true, ~y_true]).astype(np.float64)
    if weight is not None:
        classes *= weight
    return _join_ties(
        _Histograms(score, classes, None if weight is None else classes * classes, edges)
    )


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


def score_sums(part: RawBlocks | Bins, cuts: Floats, rates: Floats | None = None) -> Floats:
    """The measures of blocks of scores, given the deciles and then the threshold as `cuts`.

    The estimate needs the `cell_rates` of those cuts, and has no weight without them.
    """
    above, above_squares = _weights_above(part, cuts)
    share = above[1:] / above[0]
    sums = np.zeros((PARTS, ESTIMATE + 1, share.shape[1]))
    sums[WEIGHT, :ESTIMATE], sums[SQUARES, :ESTIMATE] = above[0], above_squares[0]
    sums[TOTAL, :ESTIMATE] = above[1:]
    sums[NOISE, :ESTIMATE] = above_squares[1:] * (1 - share) ** 2
    sums[NOISE, :ESTIMATE] += (above_squares[0] - above_squares[1:]) * share * share
    if rates is not None:
        estimate, variance = _estimate(share[cuts.argsort()], rates[:, None])
        weight, squares = above[0], above_squares[0]
        sums[:CYCLE, ESTIMATE] = weight, weight * estimate, squares * variance, squares
    weighted = part.squares if isinstance(part, Bins) else part.events.weight
    return sums if weighted is None else _by_count(sums, part, above[0])


def _estimate(above: Floats, rates: Floats) -> tuple[Floats, Floats]:
    """The ROC AUC of blocks whose cells have these rates, and its variance for one event."""
    cells = -np.diff(above, axis=0, prepend=1.0, append=0.0)
    classes = np.array([cells * rates, cells * (1 - rates)])
    totals = classes.sum(axis=1, keepdims=True)
    positive_below, negative_below = (classes.cumsum(axis=1) - classes / 2) / totals
    estimate = (classes[0] * negative_below).sum(axis=0) / totals[0, 0]
    influence = rates * (negative_below - estimate) / totals[0]
    influence += (1 - rates) * (1 - positive_below - estimate) / totals[1]
    return estimate, (cells * influence * influence).sum(axis=0)


def cell_rates(bins: Bins, cuts: Floats) -> Floats:
    """The positive rate between each cut and the next, made to rise with the score."""
    edges = np.concatenate([[0], bins.score.searchsorted(np.sort(cuts)), [len(bins)]])
    positive, negative = -np.diff(bins.tp[edges]), -np.diff(bins.fp[edges])
    one_event = (bins.tp[0] + bins.fp[0]) / bins.events
    prior = bins.tp[0] / bins.events
    weight = positive + negative
    rates = (positive + prior / 2) / (weight + one_event / 2) * (weight > 0)
    rising: Floats = np.maximum.accumulate(rates).clip(1e-6, 1 - 1e-6)
    return rising


def _weights_above(blocks: RawBlocks | Bins, cuts: Floats) -> tuple[Floats, Floats]:
    """Each block's weight in all and from each cut up, then the same of squared weights."""
    if isinstance(blocks, Bins):
        rows = np.concatenate([[0], blocks.score.searchsorted(cuts)])
        above = (blocks.tp[rows] + blocks.fp[rows])[:, None]
        if blocks.squares is None:
            return above, above
        return above, np.append(blocks.squares.sum(axis=0)[::-1].cumsum()[::-1], 0.0)[rows, None]
    (_, score, weight), edges = blocks
    size, cells = len(edges) - 1, len(cuts) + 1
    cell = np.arange(0, size * cells, cells).repeat(edges[1:] - edges[:-1])
    cell += np.add.reduce((score < cuts[:, None]).view(np.uint8), axis=0, dtype=np.uint8)
    # A score is at or above a cut if no more cuts lie above it than above that cut.
    rows = np.append(len(cuts), (cuts[:, None] < cuts).sum(axis=1))

    def from_the_top(values: Floats | None) -> Floats:
        counts = np.bincount(cell, values, size * cells).reshape(size, cells)
        totals: Floats = counts.cumsum(axis=1, dtype=np.float64).T[rows]
        return totals

    above = from_the_top(weight)
    return above, above if weight is None else from_the_top(weight * weight)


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


def population_stability(reference: Floats, current: Floats) -> float:
    """PSI, from the shares of scores above each cut. An emptier cell counts as holding 0.01%.

    >>> round(population_stability(np.array([0.6, 0.2]), np.array([0.5, 0.0])), 3)
    1.564
    """
    was, now = (
        np.maximum(-np.diff(above, prepend=1.0, append=0.0), 1e-4) for above in (reference, current)
    )
    return float(((now - was) * np.log(now / was)).sum())
