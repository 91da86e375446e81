"""Slow, plain second implementations. They share no code with the product."""

import numpy as np


def _pairs(y_true, y_score):
    """For each positive and negative: 1 if in order, a half if tied."""
    y_true, y_score = np.asarray(y_true, dtype=bool), np.asarray(y_score, dtype=float)
    positives, negatives = y_score[y_true, None], y_score[None, ~y_true]
    return (positives > negatives) + 0.5 * (positives == negatives)


def pair_count_auc(y_true, y_score, weight=None):
    y_true = np.asarray(y_true, dtype=bool)
    weight = np.ones(len(y_true)) if weight is None else np.asarray(weight, dtype=float)
    pair_weights = np.outer(weight[y_true], weight[~y_true])
    if not pair_weights.sum():
        return float("nan")
    return float((_pairs(y_true, y_score) * pair_weights).sum() / pair_weights.sum())


def delong_covariance(y_true, *scores):
    """The covariance matrix of the models' AUCs, in the matrix form of the paper."""
    pairs = [_pairs(y_true, score) for score in scores]
    by_positive = np.array([part.mean(axis=1) for part in pairs])
    by_negative = np.array([part.mean(axis=0) for part in pairs])
    return sum(np.atleast_2d(np.cov(part)) / part.shape[1] for part in (by_positive, by_negative))


def confusion(y_true, y_score, threshold, weight=None):
    """tp, fp, tn, fn."""
    y_true, flagged = np.asarray(y_true, dtype=bool), np.asarray(y_score) >= threshold
    weight = np.ones(len(y_true)) if weight is None else np.asarray(weight, dtype=float)
    cells = y_true & flagged, ~y_true & flagged, ~y_true & ~flagged, y_true & ~flagged
    return tuple(weight[cell].sum() for cell in cells)
