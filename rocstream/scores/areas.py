"""Areas under the ROC and precision-recall curves. An undefined value is NaN."""

import math

import numpy as np

from rocstream.arrays import Floats
from rocstream.scores.bins import Bins

# A bin this many times heavier than both neighbours is taken for a tie and a few stray scores.
SPIKE = 8
# BLAS sums this many products in one thread. Waking more would cost more than the sum.
_DOT_TERMS = 10_000


def roc_auc(bins: Bins) -> float:
    if not bins.has_both_classes:
        return math.nan
    if len(bins) == bins.events and bins.squares is None:
        # With one event to a bin, a bin's place is its rank, and no running count is needed.
        ranks = dot(bins.positive, np.arange(len(bins), dtype=np.float64))
        pairs_won = ranks - bins.positives * (bins.positives - 1) / 2
    else:
        pairs_won = dot(bins.negative, bins.tp[1:]) + dot(bins.negative, bins.positive) / 2
    return min(pairs_won / (bins.positive_weight * bins.negative_weight), 1.0)


def roc_auc_bounds(bins: Bins) -> tuple[float, float]:
    """Only pairs that share a bin of several scores are in doubt; `roc_auc` gives each a half."""
    auc = roc_auc(bins)
    if math.isnan(auc) or bins.level == 0:
        return auc, auc
    mixed = bins.mixed
    in_doubt = dot(bins.positive[mixed], bins.negative[mixed])
    rounding = 1e-12
    margin = in_doubt / (2 * bins.positive_weight * bins.negative_weight) + rounding
    return max(auc - margin, 0.0), min(auc + margin, 1.0)


def partial_roc_auc(bins: Bins, max_fpr: float, standardized: bool = True) -> float:
    if not 0 < max_fpr <= 1:
        raise ValueError(f"max_fpr must be above 0 and at most 1, not {max_fpr}")
    if not bins.has_both_classes:
        return math.nan
    fpr, tpr = bins.fp[::-1] / bins.negative_weight, bins.tp[::-1] / bins.positive_weight
    stop = int(fpr.searchsorted(max_fpr, side="right"))
    last = np.interp(max_fpr, fpr[stop - 1 : stop + 1], tpr[stop - 1 : stop + 1])
    area = float(np.trapezoid(np.append(tpr[:stop], last), np.append(fpr[:stop], max_fpr)))
    chance = max_fpr**2 / 2
    return (1 + (area - chance) / (max_fpr - chance)) / 2 if standardized else area


def average_precision(bins: Bins) -> float:
    if not bins.positives:
        return math.nan
    precision = bins.tp[:-1] / (bins.tp[:-1] + bins.fp[:-1])
    if bins.level:
        _spread_positives(bins, precision)
    return min(dot(bins.positive, precision) / bins.positive_weight, 1.0)


def _spread_positives(bins: Bins, precision: Floats) -> None:
    """In bins of several scores, use the mean precision of positives spread evenly through.

    Reading such a bin as one tie would bias average precision low.
    """
    weight = bins.positive + bins.negative
    heaviest_beside = np.zeros(len(weight))
    heaviest_beside[1:] = weight[:-1]
    np.maximum(heaviest_beside[:-1], weight[1:], out=heaviest_beside[:-1])
    at = (bins.mixed & (bins.positive > 0) & (weight <= SPIKE * heaviest_beside)).nonzero()[0]
    positive, total = bins.positive[at], weight[at]
    # A positive counts itself whole, where the integral would count half of it.
    own_half = bins.squared_weights[0][at] / positive / 2
    tp = bins.tp[1:][at] + own_half
    flagged = tp + bins.fp[1:][at]
    share = positive / total
    precision[at] = share + (tp - share * flagged) * np.log1p(total / flagged) / total


def ks_separation(bins: Bins) -> float:
    if not bins.has_both_classes:
        return math.nan
    return float(np.abs(bins.tp / bins.positive_weight - bins.fp / bins.negative_weight).max())


def prevalence(bins: Bins) -> float:
    if not bins.events:
        return math.nan
    return bins.positive_weight / (bins.positive_weight + bins.negative_weight)


def dot(left: Floats, right: Floats) -> float:
    """A sum of products."""
    if len(left) <= _DOT_TERMS:
        return float(left.dot(right))
    pieces = (slice(start, start + _DOT_TERMS) for start in range(0, len(left), _DOT_TERMS))
    return sum(dot(left[piece], right[piece]) for piece in pieces)
