import math
from dataclasses import astuple

import numpy as np
import pytest

from rocstream import ScoreHistogram
from tests.oracles import confusion
from tests.scores.test_histogram import histogram
from tests.shapes import shaped

GOALS = [
    ("youden", {}, lambda tp, fp, tn, fn: tp / (tp + fn) - fp / (fp + tn)),
    ("closest", {}, lambda tp, fp, tn, fn: -math.hypot(fn / (tp + fn), fp / (fp + tn))),
    ("f1", {}, lambda tp, fp, tn, fn: 2 * tp / (2 * tp + fp + fn)),
    ("fbeta", {"beta": 2}, lambda tp, fp, tn, fn: 5 * tp / (5 * tp + fp + 4 * fn)),
    ("cost", {"fp_cost": 1, "fn_cost": 7}, lambda tp, fp, tn, fn: -fp - 7 * fn),
    ("precision", {"min_precision": 0.8}, lambda tp, fp, tn, fn: tp * (tp / (tp + fp) >= 0.8)),
    ("fpr", {"max_fpr": 0.05}, lambda tp, fp, tn, fn: tp * (fp / (fp + tn) <= 0.05)),
]


@pytest.mark.parametrize(("criterion", "options", "merit"), GOALS)
class TestBestThreshold:
    @pytest.mark.parametrize("shape", ["logits", "whole credit scores"])
    def test_no_threshold_does_better(self, criterion, options, merit, shape):
        y_true, y_score = shaped(shape, 600)
        weight = np.random.default_rng(2).integers(1, 4, 600)
        best = histogram(y_true, y_score, weight).best_threshold(criterion, **options)
        rivals = [merit(*confusion(y_true, y_score, score, weight)) for score in y_score]
        assert merit(*confusion(y_true, y_score, best.threshold, weight)) == pytest.approx(
            max(rivals)
        )

    def test_binned_counts_are_those_of_the_raw_events(self, criterion, options, merit):
        y_true, y_score = shaped("probabilities", 50_000)
        best = histogram(y_true, y_score, max_bins=256).best_threshold(criterion, **options)
        assert astuple(best)[1:] == confusion(y_true, y_score, best.threshold)


@pytest.mark.parametrize("threshold", [0.123456, 0.3, 0.5, 0, 1, -5, math.inf])
def test_configured_and_round_thresholds_stay_exact(threshold):
    y_true, y_score = shaped("probabilities", 100_000)
    halves = zip(np.array_split(y_true, 2), np.array_split(y_score, 2), strict=True)
    binned = sum(histogram(*half, max_bins=1024, thresholds=[0.123456]) for half in halves)
    expected = threshold, *confusion(y_true, y_score, threshold)
    assert astuple(binned.at_threshold(threshold)) == expected


def test_any_other_threshold_says_where_its_counts_hold():
    y_true, y_score = shaped("logits", 100_000)
    binned = histogram(y_true, y_score, max_bins=1024)
    for threshold in np.random.default_rng(3).normal(size=50):
        point = binned.at_threshold(threshold)
        assert threshold - 0.1 < point.threshold <= threshold
        assert astuple(point)[1:] == confusion(y_true, y_score, point.threshold)


def test_a_threshold_that_one_part_lacked_is_not_claimed_after_a_merge():
    y_true, y_score = shaped("probabilities", 20_000)
    merged = histogram(y_true, y_score, max_bins=64, thresholds=[0.333]) + histogram(
        y_true, y_score, max_bins=64
    )
    point = merged.at_threshold(0.333)
    assert astuple(point)[1:] == confusion(y_true, y_score, point.threshold, np.full(20_000, 2))


def test_goals_that_nothing_meets():
    scores = histogram([1, 0, 0], [0.2, 0.8, 0.9])
    assert math.isnan(scores.best_threshold("precision", min_precision=0.9).threshold)
    assert astuple(scores.best_threshold("fpr", max_fpr=0.1)) == (math.inf, 0, 0, 2, 1)


@pytest.mark.parametrize(
    ("criterion", "options", "cause"),
    [
        ("best", {}, "choose from youden"),
        ("precision", {}, "needs min_precision"),
        ("fpr", {"max_fpr": 5}, "between 0 and 1"),
        ("youden", {"beta": 2}, "belongs to the criterion 'fbeta'"),
        ("cost", {"fp_cost": -1}, "above 0"),
    ],
)
def test_unclear_goals_are_refused(criterion, options, cause):
    with pytest.raises(ValueError, match=cause):
        ScoreHistogram().best_threshold(criterion, **options)


@pytest.mark.parametrize(
    ("goal", "flagged"), [("top:100", 100), ("top:7%", 70), ("top:5000", 1000)]
)
def test_a_review_budget_flags_the_highest_scores(goal, flagged):
    rng = np.random.default_rng(0)
    y_true = rng.random(1000) < 0.2
    y_score, histogram = rng.normal(y_true), ScoreHistogram()
    histogram.update_many(y_true, y_score)
    top, point = y_score.argsort()[-flagged:], histogram.best_threshold(goal)
    assert point.threshold == y_score[top[0]]
    assert (point.precision, point.recall) == (y_true[top].mean(), y_true[top].sum() / y_true.sum())


def test_a_tie_never_overruns_a_review_budget():
    histogram = ScoreHistogram()
    histogram.update_many([1, 1, 0, 0, 0], [0.9, 0.9, 0.5, 0.5, 0.1])
    found = [histogram.best_threshold("top", max_flagged=size).threshold for size in (1, 3, 4)]
    assert found == [np.inf, 0.9, 0.5]


@pytest.mark.parametrize("goal", ["top", "top:0", "top:0.01", "top:101%", "top:x", "top:nan%"])
def test_a_bad_review_budget_is_refused(goal):
    with pytest.raises(ValueError, match="top"):
        ScoreHistogram().best_threshold(goal)
