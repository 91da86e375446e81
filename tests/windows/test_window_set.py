import tracemalloc

import numpy as np
from pytest import approx

from rocstream.scores.bins import Budget, count
from rocstream.scores.inputs import Events
from rocstream.scores.intervals import roc_auc_interval
from rocstream.windows.window_set import Window, WindowSet
from tests.shapes import shaped

HOUR = Window.parse("1h")


def test_late_events_and_reads_between_change_nothing():
    events, rng = Events(*shaped("probabilities", 6000)), np.random.default_rng(0)
    times = np.arange(6000.0) - rng.exponential(500, 6000)
    windows = WindowSet([HOUR], Budget(64))
    for stop in range(50, 6001, 50):
        windows.add(events.take(slice(stop - 50, stop)), times[stop - 50 : stop], stop - 1)
        if rng.random() < 0.5:
            windows.bins(HOUR, stop - 1 + 9000 * (rng.random() < 0.1))  # a stray moves it a while
    expected = count(events.take(times >= 2400), Budget(64))
    assert np.array_equal(windows.bins(HOUR, 5999).positive, expected.positive)


def test_every_read_holds_just_the_events_of_the_window():
    """Few events come between reads, and some are taken back or go through a saved state."""
    events, rng = Events(*shaped("probabilities", 3000)), np.random.default_rng(1)
    times = 2 * np.arange(3000.0) - 500 * (rng.random(3000) < 0.02)
    windows, held = WindowSet([HOUR], Budget(4096)), np.zeros(3000, dtype=bool)
    for stop in range(5, 3001, 5):
        rows, now = slice(stop - 5, stop), 2.0 * stop
        windows.add(events.take(rows), times[rows], now)
        held[rows] = True
        if rng.random() < 0.1:
            windows.take_back(events.take(rows), times[rows], now)
            held[rows] = False
        if rng.random() < 0.02:
            state, windows = windows.state(), WindowSet([HOUR], Budget(4096))
            windows.restore(state)
        found, inside = windows.bins(HOUR, now), held & (times // 120 > now // 120 - 30)
        assert np.array_equal(found.score, np.unique(events.y_score[inside]))
        assert (found.events, found.positives) == (inside.sum(), events.y_true[inside].sum())
        assert windows.bins(HOUR, now) is found


def test_windows_know_their_size_and_can_shrink():
    events, times = Events(*shaped("probabilities", 200_000)), np.linspace(0, 3599, 200_000)
    tracemalloc.start()
    windows = WindowSet([HOUR], Budget(2048))
    reads = []  # A snapshot holds one read while the next is made.
    for rows in slice(-10), slice(-10, None):
        windows.add(events.take(rows), times[rows], 3599)
        reads.append(windows.bins(HOUR, 3599))
        roc_auc_interval(reads[-1])
    taken = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert windows.size_bytes == approx(taken, rel=0.2)
    windows.shrink(Budget(256))
    assert windows.size_bytes < taken / 5
    assert np.array_equal(windows.bins(HOUR, 3599).positive, count(events, Budget(256)).positive)
