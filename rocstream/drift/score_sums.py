"""The measures of blocks of scores, which need no labels."""

import numpy as np

from rocstream.arrays import Floats
from rocstream.drift.blocks import Content, RawBlocks
from rocstream.drift.measures import (
    CYCLE,
    ESTIMATE,
    NOISE,
    PARTS,
    SQUARES,
    TOTAL,
    WEIGHT,
    by_count,
)
from rocstream.scores.bins import Bins


def score_sums(content: Content, cuts: Floats, rates: Floats | None = None) -> Floats:
    """`cuts` are the deciles and then the threshold.

    The estimate needs the `cell_rates` of those cuts, and has no weight without them.
    """
    floors = np.concatenate([[-np.inf], cuts])
    above, squares = np.concatenate([_weights_above(part, floors) for part in content], axis=-1)
    weight, square = above[0], squares[0]
    share = above[1:] / weight
    sums = np.zeros((PARTS, ESTIMATE + 1, len(weight)))
    shares = sums[:, :ESTIMATE]
    shares[WEIGHT], shares[TOTAL], shares[SQUARES] = weight, above[1:], square
    shares[NOISE] = squares[1:] * (1 - share) ** 2 + (square - squares[1:]) * share * share
    if rates is not None:
        estimate, variance = _estimate(share[cuts.argsort()], rates[:, None])
        sums[:CYCLE, ESTIMATE] = weight, weight * estimate, square * variance, square
    return by_count(sums, content, weight)


def _weights_above(part: RawBlocks | Bins, floors: Floats) -> Floats:
    """Each block's weight from each of these scores up, then the same of squared weights."""
    if isinstance(part, Bins):
        rows = part.score.searchsorted(floors)
        above = (part.tp[rows] + part.fp[rows])[:, None]
        if part.squares is None:
            return np.array([above, above])
        squares = np.append(part.squares.sum(axis=0)[::-1].cumsum()[::-1], 0.0)
        return np.array([above, squares[rows, None]])
    (_, score, weight), edges = part
    reached = score >= floors[:, None]
    if weight is None:
        above = np.add.reduceat(reached.view(np.uint8), edges[:-1], axis=1, dtype=np.int32)
        return np.array([above, above], dtype=np.float64)
    weighted = reached * weight
    return np.array([np.add.reduceat(it, edges[:-1], 1) for it in (weighted, weighted * weight)])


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


def population_stability(reference: Floats, current: Floats) -> float:
    """PSI, from the shares of scores above each cut. An emptier cell counts as holding 0.01%.

    >>> round(population_stability(np.array([0.6, 0.2]), np.array([0.5, 0.0])), 3)
    1.564
    """
    was, now = (
        np.maximum(-np.diff(above, prepend=1.0, append=0.0), 1e-4) for above in (reference, current)
    )
    return float(((now - was) * np.log(now / was)).sum())
