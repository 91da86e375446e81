"""Comparisons that are watched as they grow, and those of average precision."""

import numpy as np
import pytest
from pytest import approx
from sklearn.metrics import average_precision_score

from rocstream import ScoreHistogram, compare, compare_unpaired


def two_models(rng, size, prevalence=0.3, gain=0.0):
    y_true = rng.random(size) < prevalence
    shared, first, second = rng.normal(size=(3, size)) / np.sqrt(2)
    return y_true, (1.5 + gain) * y_true + shared + first, 1.5 * y_true + shared + second


def looks(events, sizes):
    return [compare(*(column[:size] for column in events)) for size in sizes]


def test_equal_models_seldom_get_a_verdict_however_often_one_looks():
    rng = np.random.default_rng(0)
    sizes = np.geomspace(6, 2000, 30).astype(int)
    runs = [looks(two_models(rng, 2000), sizes) for _ in range(100)]
    assert sum(any(look.p_value < 0.05 for look in run) for run in runs) > 25
    assert sum(any(look.verdict != "undecided" for look in run) for run in runs) <= 5


def test_a_gain_gets_its_verdict_within_two_and_a_half_times_the_events_of_one_look():
    rng = np.random.default_rng(0)
    one_look = 100_000 * (2.8 / compare(*two_models(rng, 100_000, gain=0.3)).z) ** 2
    runs = [two_models(rng, int(2.5 * one_look), gain=0.3) for _ in range(100)]
    assert sum(compare(*events).verdict == "better" for events in runs) >= 80
    y_true, better, worse = two_models(rng, 20_000, gain=0.3)
    assert compare(y_true, worse, better).verdict == "worse"


def test_binning_alone_never_decides():
    y_true, y_score, _ = two_models(np.random.default_rng(0), 1_000_000)
    fine, coarse = ScoreHistogram(), ScoreHistogram(16)
    for histogram in fine, coarse:
        histogram.update_many(y_true, y_score)
    result = compare_unpaired(fine, coarse)
    assert result.z > 4 and result.verdict == "undecided"


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("paired", [True, False])
def test_the_interval_of_average_precision_covers(paired, weighted):
    rng = np.random.default_rng(0)
    y_true, a, b = two_models(rng, 400_000, 0.05, gain=0.3)
    truth = average_precision_score(y_true, a) - average_precision_score(y_true, b)
    assert compare(y_true, a, b).average_precision_difference == approx(truth)

    def interval():
        y_true, a, b = two_models(rng, 3000, 0.05, gain=0.3)
        weight = rng.exponential(size=3000) if weighted else None
        if paired:
            return compare(y_true, a, b, weight).average_precision_interval
        first, second = ScoreHistogram(), ScoreHistogram()
        first.update_many(y_true, a, weight)
        second.update_many(*two_models(rng, 3000, 0.05)[::2])
        return compare_unpaired(first, second).average_precision_interval

    covered = np.mean([low <= truth <= high for low, high in (interval() for _ in range(400))])
    assert 0.92 <= covered <= 0.98
