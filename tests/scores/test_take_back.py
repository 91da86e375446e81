"""Events leave bins and time windows as if they had never come."""

import numpy as np
import pytest
from pytest import approx
from sklearn import metrics

from rocstream.scores.bins import Bins, Budget, count, take_back
from rocstream.scores.inputs import Events
from rocstream.scores.reads import FrozenScores
from rocstream.windows.window_set import Window, WindowSet


def stream(weighted, decimals=9, size=3000):
    rng = np.random.default_rng(0)
    y_true = rng.random(size) < 0.3
    y_score = (1 / (1 + np.exp(-rng.normal(y_true)))).round(decimals)
    return Events(y_true, y_score, rng.random(size) + 0.01 if weighted else None)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("max_bins", "decimals"), [(None, 9), (None, 1), (64, 9)])
def test_a_corrected_label_gives_the_bins_of_the_right_one(weighted, max_bins, decimals):
    events, budget, wrong = stream(weighted, decimals), Budget(max_bins), np.arange(3000) % 7 == 0
    first = events._replace(y_true=events.y_true ^ wrong)
    less = take_back(count(first, budget), first.take(wrong))
    found = Bins.from_state(count(events.take(wrong), budget, less).state())
    right = count(events, budget)
    assert (found.events, found.positives) == (right.events, right.positives)
    for read in "roc_auc", "average_precision", "roc_auc_std_error", "brier_score":
        assert getattr(FrozenScores(found), read)() == approx(getattr(FrozenScores(right), read)())


@pytest.mark.parametrize("weighted", [False, True])
def test_a_class_or_everything_can_leave(weighted):
    events = stream(weighted, decimals=1)
    negatives = Bins.from_state(take_back(count(events), events.take(events.y_true)).state())
    assert negatives.positives == 0 and not negatives.positive.any()
    assert take_back(negatives, events).events == 0


def test_an_event_that_was_never_added_is_passed_over():
    bins = count(Events(np.array([False, True]), np.array([0.2, 0.8])))
    strangers = Events(np.array([True, False, False, True]), np.array([0.2, 0.1, 0.3, 0.9]))
    assert take_back(bins, strangers).events == 2


def test_time_windows_forget_what_is_taken_back():
    windows = [*map(Window.parse, ["10m", "all", 50])]
    events, times, held = stream(False), np.arange(3000.0), WindowSet(windows, Budget())
    held.add(events, times, 2999)
    held.bins(windows[0], 2999)
    gone = np.arange(3000) % 3 == 0
    held.take_back(events.take(gone), times[gone], 2999)
    for window, rows in zip(windows, [~gone & (times >= 2400), ~gone, times >= 2950], strict=True):
        expected = metrics.roc_auc_score(*events.take(rows)[:2])
        assert FrozenScores(held.bins(window, 2999)).roc_auc() == approx(expected)
