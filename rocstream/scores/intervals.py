"""The sampling error of ROC AUC and of average precision.

DeLong, DeLong and Clarke-Pearson (1988), Biometrics 44:837-845. Events are taken as independent,
and weights as sampling weights: an event of weight 10 is still one observation.
"""

import math
from statistics import NormalDist
from typing import Literal

import numpy as np

from rocstream.arrays import Floats
from rocstream.scores.areas import dot, roc_auc
from rocstream.scores.bins import Bins

IntervalMethod = Literal["logit", "wald"]

# The sizes near which a sequential interval is narrowest, each with its share of the error rate.
_SEQUENTIAL_SCALES = {30: 0.5, 1000: 0.3, 50_000: 0.2}


def placements(bins: Bins) -> tuple[Floats, Floats]:
    """The share of its pairs that are in the right order, for a positive and a negative per bin."""
    return (
        1 - (bins.fp[1:] + bins.negative / 2) / bins.negative_weight,
        (bins.tp[1:] + bins.positive / 2) / bins.positive_weight,
    )


def effective_sizes(bins: Bins) -> tuple[float, float]:
    """How many equally weighted positives and negatives would say as much (Kish)."""
    if bins.squares is None:
        return bins.positives, bins.events - bins.positives
    positive, negative = bins.squares.sum(axis=1).tolist()
    return bins.positive_weight**2 / positive, bins.negative_weight**2 / negative


def variance_of_mean(deviations: Floats, squared_weights: Floats, size: float) -> float:
    """The variance of a weighted mean of `size` effective observations."""
    if size <= 1:
        return math.nan
    return dot(squared_weights, deviations * deviations) / float(squared_weights.sum()) / (size - 1)


def roc_auc_variance(bins: Bins) -> float:
    return _variance_and_freedom(bins, roc_auc(bins))[0]


def _variance_and_freedom(bins: Bins, auc: float) -> tuple[float, float]:
    """DeLong's variance, and Satterthwaite's degrees of freedom for how well it is known.

    Near an AUC of 1 the variance rests on a few misranked events, however many there are in all.
    """
    sizes = effective_sizes(bins) if bins.has_both_classes else (0, 0)
    if min(sizes) <= 1 + 1e-9:
        return math.nan, math.nan
    variance = doubt = 0.0
    weights = bins.positive, bins.negative
    for place, weight, squares, size in zip(
        placements(bins), weights, bins.squared_weights, sizes, strict=True
    ):
        place -= auc
        # What one event of each bin adds to the variance, taking a bin's weights as equal.
        term = np.square(place, out=place)
        term *= 1 / ((size if bins.squares is None else float(squares.sum())) * (size - 1))
        share = dot(squares, term)
        if bins.squares is not None:
            term *= np.divide(squares, weight, out=np.zeros(len(bins)), where=weight > 0)
        variance += share
        doubt += dot(squares, term * term) - share * share / size
    return variance, max(2 * variance * variance / doubt, 2) if doubt > 0 else math.inf


def precision_influences(bins: Bins) -> tuple[Floats, Floats]:
    """How far a unit of weight moves average precision, for a positive and a negative per bin.

    An event changes the precision at every positive that scores no higher. A positive also adds
    its own precision to the mean.
    """
    tp, fp = bins.tp[:-1], bins.fp[:-1]
    per_flagged = 1 / (tp + fp)
    precision = tp * per_flagged
    mean = dot(bins.positive, precision) / bins.positive_weight
    pull = bins.positive * per_flagged
    pull *= per_flagged
    of_positive, of_negative = pull * fp, np.multiply(pull, tp, out=pull)
    of_positive.cumsum(out=of_positive)
    of_positive += precision
    of_positive -= mean
    of_positive /= bins.positive_weight
    of_negative.cumsum(out=of_negative)
    of_negative /= -bins.positive_weight
    return of_positive, of_negative


def average_precision_variance(bins: Bins) -> float:
    """By the delta method. It includes the chance variation of prevalence."""
    if not bins.has_both_classes or min(effective_sizes(bins)) <= 1 + 1e-9:
        return math.nan
    classes = zip(bins.squared_weights, precision_influences(bins), strict=True)
    return sum(dot(squares, influence * influence) for squares, influence in classes)


def sequential_quantile(confidence: float, size: float) -> float:
    """The half-width, in standard errors, of an interval that holds at every look at once.

    `size` is about the number of events of the rarer class. This is Robbins's normal mixture
    (1970, Annals of Mathematical Statistics 41:1397-1409). Mixing three scales keeps the width
    nearly level from a hundred events to millions.

    >>> [round(sequential_quantile(0.95, size), 1) for size in (100, 10_000, 1_000_000)]
    [3.4, 3.3, 3.5]
    """
    terms = [
        (
            math.log(share * (1 - confidence)) - math.log1p(size / scale) / 2,
            size / (size + scale) / 2,
        )
        for scale, share in _SEQUENTIAL_SCALES.items()
    ]
    # Solve sum(exp(start + slope * z**2)) = 1 by Newton's method, from above.
    z_squared = min(-start / slope for start, slope in terms)
    for _ in range(6):
        parts = [(math.exp(start + slope * z_squared), slope) for start, slope in terms]
        total = sum(part for part, _ in parts)
        z_squared -= math.log(total) * total / sum(part * slope for part, slope in parts)
    return math.sqrt(z_squared)


def normal_quantile(confidence: float) -> float:
    """The half-width, in standard errors, of a two-sided interval."""
    if not 0 < confidence < 1:
        raise ValueError(f"confidence must lie between 0 and 1, such as 0.95, not {confidence}")
    return NormalDist().inv_cdf((1 + confidence) / 2)


def roc_auc_interval(
    bins: Bins, confidence: float = 0.95, method: IntervalMethod = "logit"
) -> tuple[float, float]:
    if method not in ("logit", "wald"):
        raise ValueError(f"method must be 'logit' or 'wald', not {method!r}")
    auc, z = roc_auc(bins), normal_quantile(confidence)
    variance, freedom = _variance_and_freedom(bins, auc)
    if math.isnan(variance):
        return math.nan, math.nan
    if method == "wald":
        margin = z * math.sqrt(variance)
        return max(auc - margin, 0.0), min(auc + margin, 1.0)
    if not 1e-15 < auc < 1 - 1e-15:
        # Separate classes show no variance. The bound is the lowest AUC at which as many
        # independent pairs would all be in order with the chance that is left in the tail.
        bound = ((1 - confidence) / 2) ** (1 / min(effective_sizes(bins)))
        return (bound, 1.0) if auc > 0.5 else (0.0, 1 - bound)
    # A sample that happens to lack the few badly ranked events of the rarer class has both too
    # high an AUC and too low a variance. So the end nearer to 0.5 allows for most of one unseen
    # event, a share set by simulation, and takes Student's quantile, by its series.
    positives, negatives = effective_sizes(bins)
    unseen = 0.75 * auc * (1 - auc) * (1 / positives - 1 / negatives) ** 2
    t = z + (z**3 + z) / (4 * freedom) + (5 * z**5 + 16 * z**3 + 3 * z) / (96 * freedom**2)
    inward, outward = t * math.sqrt(variance + unseen), z * math.sqrt(variance)
    below, above = inward if auc >= 0.5 else outward, inward if auc <= 0.5 else outward
    return _moved(auc, -below), _moved(auc, above)


def _moved(auc: float, margin: float) -> float:
    """Take a step on the logit scale, which cannot leave (0, 1)."""
    step = max(min(margin / (auc * (1 - auc)), 100), -100)
    odds = auc / (1 - auc) * math.exp(step)
    return odds / (1 + odds)
