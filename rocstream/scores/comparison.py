"""Whether one model ranks better than another, by DeLong's tests."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rocstream.arrays import Bools, Floats, Ints, Keys, in_order
from rocstream.scores import intervals
from rocstream.scores.areas import average_precision, roc_auc, roc_auc_bounds
from rocstream.scores.bins import Bins, count
from rocstream.scores.inputs import Events, check_events
from rocstream.scores.labels import BinaryLabels
from rocstream.scores.reads import ScoreReads

Verdict = Literal["better", "worse", "undecided"]

# With fewer events of a class, the estimated variance is too rough to rest a verdict on.
_FEWEST_FOR_A_VERDICT = 15


@dataclass(frozen=True)
class Comparison:
    """The first model's ROC AUC less the second's, with a two-sided test.

    `p_value` and `interval` hold for one look. `sequential_interval`, and so `verdict`, hold
    however often the comparison is repeated as events are added.
    """

    roc_auc_a: float
    roc_auc_b: float
    difference: float
    std_error: float
    z: float
    p_value: float
    interval: tuple[float, float]
    paired: bool
    sequential_interval: tuple[float, float]
    average_precision_difference: float
    average_precision_interval: tuple[float, float]

    @property
    def verdict(self) -> Verdict:
        """Whether the first model's ROC AUC is known to be above or below the second's."""
        low, high = self.sequential_interval
        return "better" if low > 0 else "worse" if high < 0 else "undecided"


class _Variances(NamedTuple):
    """Of the two differences."""

    roc_auc: float
    average_precision: float
    unseen: float = 0.0
    """What the events outside a sample might add to `roc_auc`."""


class PairSample(NamedTuple):
    """Events with both models' scores. Those with the lowest keys are a uniform sample."""

    y_true: Bools
    score_a: Floats
    score_b: Floats
    weight: Floats
    key: Keys

    @classmethod
    def of(cls, a: Events, b: Events, key: Keys | None = None) -> "PairSample":
        key = np.zeros(a.size, dtype=np.uint64) if key is None else key
        return cls(a.y_true, a.y_score, b.y_score, a.weights(), key)

    def take(self, rows: Ints | Bools | slice) -> "PairSample":
        return PairSample._make(column[rows] for column in self)


def merge_samples(parts: Sequence[PairSample], per_class: int) -> PairSample:
    """The events of each class with the lowest keys, so the order of merging does not matter."""
    sample = PairSample._make(map(np.concatenate, zip(*parts, strict=True)))
    kept = []
    for rows in (sample.y_true.nonzero()[0], (~sample.y_true).nonzero()[0]):
        if len(rows) > per_class:
            rows = rows[sample.key[rows].argpartition(per_class)[:per_class]]
        kept.append(rows[sample.key[rows].argsort()])
    return sample.take(np.concatenate(kept))


def compare(
    y_true: ArrayLike,
    score_a: ArrayLike,
    score_b: ArrayLike,
    weight: ArrayLike | None = None,
    *,
    pos_label: object = None,
    neg_label: object = None,
    confidence: float = 0.95,
) -> Comparison:
    """The paired test, for two models that scored the same events.

    >>> result = compare([0, 0, 0, 1, 1, 1], [1, 2, 3, 4, 5, 6], [1, 5, 3, 2, 4, 6])
    >>> round(result.difference, 3), round(result.p_value, 2)
    (0.333, 0.22)
    """
    labels = BinaryLabels(pos_label, neg_label)
    a, b = (check_events(y_true, score, weight, labels) for score in (score_a, score_b))
    return paired(count(a), count(b), PairSample.of(a, b), confidence)


def paired(a: Bins, b: Bins, sample: PairSample, confidence: float = 0.95) -> Comparison:
    """The paired test from each model's bins and all of the events, or a sample of each class.

    The difference comes from the bins. Only its variance needs both scores of an event.
    """
    if not a.has_both_classes:
        return _comparison(a, b, _Variances(math.nan, math.nan), confidence, None)
    difference, variances = roc_auc(a) - roc_auc(b), np.zeros(3)
    places = intervals.placements(a), intervals.placements(b)
    influences = intervals.precision_influences(a), intervals.precision_influences(b)
    bins_a, bins_b = _bin_of(a, sample.score_a), _bin_of(b, sample.score_b)
    for side, size in enumerate(intervals.effective_sizes(a)):
        rows = (~sample.y_true if side else sample.y_true).nonzero()[0]
        in_a, in_b, squares = bins_a[rows], bins_b[rows], sample.weight[rows] ** 2
        gaps = places[0][side][in_a] - places[1][side][in_b] - difference
        moves = influences[0][side][in_a] - influences[1][side][in_b]
        moves *= a.negative_weight if side else a.positive_weight
        # Models that differ on very few events may differ on none of a sample. So allow for one
        # such event in it, with a gap of a half.
        events = a.events - a.positives if side else a.positives
        variances += (
            intervals.variance_of_mean(gaps, squares, size),
            intervals.variance_of_mean(moves, squares, size),
            0.25 / max(len(gaps), 1) / size if len(gaps) < events else 0,
        )
    return _comparison(a, b, _Variances(*variances.tolist()), confidence, None)


def compare_unpaired(a: ScoreReads, b: ScoreReads, confidence: float = 0.95) -> Comparison:
    """The unpaired test, for two histograms or windows of separate events.

    As in pROC, the p-value is from Student's t with Welch's degrees of freedom.
    """
    variances = [intervals.roc_auc_variance(scores.bins()) for scores in (a, b)]
    variance, freedom = sum(variances), math.inf
    if variance > 0:
        shares = zip(variances, (a.events, b.events), strict=True)
        freedom = 1 / sum((part / variance) ** 2 / (events - 1) for part, events in shares)
    of_precision = sum(intervals.average_precision_variance(scores.bins()) for scores in (a, b))
    return _comparison(a.bins(), b.bins(), _Variances(variance, of_precision), confidence, freedom)


def _bin_of(bins: Bins, scores: Floats) -> Ints:
    ordered, order = in_order(scores)  # searching in order is much the faster
    index = np.empty(len(scores), dtype=np.int64)
    if np.array_equal(ordered, bins.score):
        index[order] = np.arange(len(scores))
    else:
        index[order] = bins.score[1:].searchsorted(ordered, side="right")
    return index


def _comparison(
    a: Bins, b: Bins, variances: _Variances, confidence: float, freedom: float | None
) -> Comparison:
    """`freedom` is None for a paired test."""
    auc_a, auc_b = roc_auc(a), roc_auc(b)
    difference, std_error = auc_a - auc_b, math.sqrt(variances.roc_auc)
    if std_error:
        z = difference / std_error
    else:
        z = math.copysign(math.inf, difference) if difference else 0.0
    quantile = intervals.normal_quantile(confidence)
    in_precision = average_precision(a) - average_precision(b)
    return Comparison(
        auc_a,
        auc_b,
        difference,
        std_error,
        z,
        p_value=_both_tails(abs(z), freedom or math.inf),
        interval=_around(difference, quantile * std_error),
        paired=freedom is None,
        sequential_interval=_around(difference, _sequential_margin(a, b, variances, confidence)),
        average_precision_difference=in_precision,
        average_precision_interval=_around(
            in_precision, quantile * math.sqrt(variances.average_precision)
        ),
    )


def _sequential_margin(a: Bins, b: Bins, variances: _Variances, confidence: float) -> float:
    if math.isnan(variances.roc_auc):
        return math.nan
    size = min(*intervals.effective_sizes(a), *intervals.effective_sizes(b))
    if size < _FEWEST_FOR_A_VERDICT:
        return math.inf
    std_error = math.sqrt(variances.roc_auc + variances.unseen)
    binning = _binning_error(a) + _binning_error(b)
    return intervals.sequential_quantile(confidence, size) * std_error + binning


def _binning_error(bins: Bins) -> float:
    """This error does not shrink as events are added. Fine bins keep it far inside its bounds."""
    low, high = roc_auc_bounds(bins)
    bound = (high - low) / 2
    return bound * min(0.1 + 10 * bound, 1)


def _around(difference: float, margin: float) -> tuple[float, float]:
    return max(difference - margin, -1.0), min(difference + margin, 1.0)


def _both_tails(t: float, freedom: float) -> float:
    """The chance of a larger magnitude under Student's t, which tends to the normal."""
    if freedom > 1e6 or not math.isfinite(t):
        return math.erfc(t / math.sqrt(2))
    # With t = sqrt(freedom) * tan(angle), the density is in proportion to a power of the cosine.
    start = math.atan(t / math.sqrt(freedom))
    half_range = min(math.pi / 2 - start, 10 / math.sqrt(freedom)) / 2
    nodes, weights = _quadrature()
    area = half_range * float(weights @ np.cos(start + half_range * (nodes + 1)) ** (freedom - 1))
    scale = math.exp(math.lgamma((freedom + 1) / 2) - math.lgamma(freedom / 2))
    return min(2 * area * scale / math.sqrt(math.pi), 1.0)


@cache
def _quadrature() -> tuple[Floats, Floats]:
    """The nodes and weights of Gauss's rule, which take milliseconds to find."""
    return np.polynomial.legendre.leggauss(48)
