"""Estimating quality from scores alone, before labels arrive."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rocstream.arrays import Floats, run_starts
from rocstream.scores import areas
from rocstream.scores.bins import Bins
from rocstream.scores.calibration import are_probabilities
from rocstream.scores.histogram import ScoreHistogram
from rocstream.scores.inputs import check_scores
from rocstream.scores.reads import ScoreReads

_UNCHANGED: tuple[Floats, Floats] = np.array([0.0, 1.0]), np.array([0.0, 1.0])
# The largest excursion of a standard Brownian motion passes this one time in twenty.
_CHANCE_EXCURSION = 2.24
_TELLING_VARIANCE = 100
_MIN_GROUPS = 40


class Estimate(NamedTuple):
    """What the labels would be expected to give. It is no measurement."""

    predictions: int
    estimated_roc_auc: float
    estimated_average_precision: float


class Estimator:
    """Learns from a labelled reference how often each score is positive, by isotonic regression.

    An estimate assumes that this still holds. It follows a shift in the scores, and cannot see
    concept drift, where the same scores come to mean something else.

    >>> reference = ScoreHistogram()
    >>> reference.update_many([0, 0, 0, 1, 0, 1, 1, 1], [1, 1, 1, 1, 9, 9, 9, 9])
    >>> Estimator(reference).estimate([1, 9, 1, 9]).estimated_roc_auc
    0.75
    """

    def __init__(self, reference: ScoreReads) -> None:
        if not reference.bins().has_both_classes:
            raise ValueError("an estimate needs a reference with both positives and negatives")
        bins = reference.bins()
        self._scores, self._rates = _UNCHANGED if _is_calibrated(bins) else _isotonic(bins)

    def estimate(self, y_score: ArrayLike, weight: ArrayLike | None = None) -> Estimate:
        """The estimate for a column of unlabelled scores."""
        histogram = ScoreHistogram()
        scores = check_scores(y_score)
        histogram.update_many(np.zeros(len(scores), dtype=bool), scores, weight)
        return self.estimate_bins(histogram.bins())

    def estimate_bins(self, bins: Bins) -> Estimate:
        """The estimate for the scores in a histogram. Its labels play no part."""
        weight = bins.positive + bins.negative
        positive = weight * np.interp(bins.mean_score, self._scores, self._rates)
        negative = weight - positive
        if not (positive.any() and negative.any()):
            return Estimate(bins.events, math.nan, math.nan)
        # Each event is split into a positive and a negative, weighted by their chances.
        expected = replace(
            bins,
            positive=positive,
            negative=negative,
            squares=np.array([positive, negative]) * sum(bins.squared_weights) / weight,
            events=2 * bins.events,
            positives=bins.events,
        )
        return Estimate(bins.events, areas.roc_auc(expected), areas.average_precision(expected))


def _is_calibrated(bins: Bins) -> bool:
    """Whether a large reference shows the scores to be right, so that a fit would only add noise.

    If they are, the running sum of labels less scores wanders no further than chance allows.
    """
    if not are_probabilities(bins):
        return False
    score = bins.mean_score
    variance = areas.dot(np.add(*bins.squared_weights), score * (1 - score))
    surplus = np.cumsum(bins.positive - score * (bins.positive + bins.negative))
    mean_square_weight = float(np.sum(bins.squared_weights)) / bins.events
    enough = variance >= _TELLING_VARIANCE * mean_square_weight
    return enough and bool(np.abs(surplus).max() < _CHANCE_EXCURSION * math.sqrt(variance))


def _isotonic(bins: Bins) -> tuple[Floats, Floats]:
    """The positive rate at each score, rising with it.

    The plain fit overstates ROC AUC, as it follows noise to rates of 0 and 1 at the ends. So it is
    fitted to groups, smaller towards the ends, and read between the centres of its blocks. Working
    on ranks makes it the same for any scale of score.
    """
    weight = bins.positive + bins.negative
    rank = np.clip((np.cumsum(weight) - weight / 2) / weight.sum(), 1e-15, 1 - 1e-15)
    place = np.log(rank / (1 - rank))
    groups = max(2 * bins.events ** (1 / 3), _MIN_GROUPS)
    starts = run_starts(np.floor(np.arcsin(np.sqrt(rank)) / (np.pi / 2) * groups))
    sums = np.array([weight, bins.positive, weight * place])
    while True:
        sums = np.add.reduceat(sums, starts, axis=1)
        rate = sums[1] / sums[0]
        # Adjacent violators are pooled.
        starts = np.append(True, rate[1:] > rate[:-1]).nonzero()[0]
        if len(starts) == len(rate):
            return bins.mean_score, np.interp(place, sums[2] / sums[0], rate)
