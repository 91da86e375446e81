"""Whether one model ranks better than another, by DeLong's tests."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rocstream.arrays import Bools, Floats, Ints, Keys
from rocstream.scores import intervals
from rocstream.scores.areas import roc_auc
from rocstream.scores.bins import Bins, count
from rocstream.scores.inputs import Events, check_events
from rocstream.scores.labels import BinaryLabels
from rocstream.scores.reads import ScoreReads


@dataclass(frozen=True)
class Comparison:
    """The first model's ROC AUC less the second's, with a two-sided test."""

    roc_auc_a: float
    roc_auc_b: float
    difference: float
    std_error: float
    z: float
    p_value: float
    interval: tuple[float, float]
    paired: bool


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
    auc_a, auc_b, variance = roc_auc(a), roc_auc(b), math.nan
    if a.has_both_classes:
        variance = 0.0
        for rows, places_a, places_b, size in zip(
            (sample.take(sample.y_true), sample.take(~sample.y_true)),
            intervals.placements(a),
            intervals.placements(b),
            intervals.effective_sizes(a),
            strict=True,
        ):
            gaps = places_a[_bin_of(a, rows.score_a)] - places_b[_bin_of(b, rows.score_b)]
            variance += intervals.variance_of_mean(gaps - (auc_a - auc_b), rows.weight**2, size)
    return _comparison(auc_a, auc_b, variance, confidence, None)


def compare_unpaired(a: ScoreReads, b: ScoreReads, confidence: float = 0.95) -> Comparison:
    """The unpaired test, for two histograms or windows of separate events.

    As in pROC, the p-value is from Student's t with Welch's degrees of freedom.
    """
    variances = [intervals.roc_auc_variance(scores.bins()) for scores in (a, b)]
    variance, freedom = sum(variances), math.inf
    if variance > 0:
        shares = zip(variances, (a.events, b.events), strict=True)
        freedom = 1 / sum((own / variance) ** 2 / (events - 1) for own, events in shares)
    return _comparison(a.roc_auc(), b.roc_auc(), variance, confidence, freedom)


def _bin_of(bins: Bins, scores: Floats) -> Ints:
    order = scores.argsort()  # searching in order is much the faster
    index = np.empty(len(scores), dtype=np.int64)
    index[order] = bins.score.searchsorted(scores[order], side="right") - 1
    return index


def _comparison(
    auc_a: float, auc_b: float, variance: float, confidence: float, freedom: float | None
) -> Comparison:
    difference, std_error = auc_a - auc_b, math.sqrt(variance)
    if std_error:
        z = difference / std_error
    else:
        z = math.copysign(math.inf, difference) if difference else 0.0
    margin = intervals.normal_quantile(confidence) * std_error
    return Comparison(
        auc_a,
        auc_b,
        difference,
        std_error,
        z,
        p_value=_both_tails(abs(z), freedom or math.inf),
        interval=(max(difference - margin, -1.0), min(difference + margin, 1.0)),
        paired=freedom is None,
    )


def _both_tails(t: float, freedom: float) -> float:
    """The chance of a larger magnitude under Student's t, which tends to the normal."""
    if freedom > 1e6 or not math.isfinite(t):
        return math.erfc(t / math.sqrt(2))
    # With t = sqrt(freedom) * tan(angle), the density is in proportion to a power of the cosine.
    start = math.atan(t / math.sqrt(freedom))
    half_range = min(math.pi / 2 - start, 10 / math.sqrt(freedom)) / 2
    nodes, weights = np.polynomial.legendre.leggauss(48)
    area = half_range * float(weights @ np.cos(start + half_range * (nodes + 1)) ** (freedom - 1))
    scale = math.exp(math.lgamma((freedom + 1) / 2) - math.lgamma(freedom / 2))
    return min(2 * area * scale / math.sqrt(math.pi), 1.0)
