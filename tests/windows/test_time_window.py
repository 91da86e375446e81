import pickle
import time
from datetime import UTC, date, datetime, timedelta
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from rocstream import TimeWindow
from rocstream.eventtime.clock import Clock
from rocstream.eventtime.times import time_s
from rocstream.scores.reads import FrozenScores
from rocstream.windows import time_window
from tests.oracles import pair_count_auc
from tests.routes import has_tree, take_route
from tests.shapes import SHAPES, shaped

NOON = 1_714_564_800.0  # 2024-05-01T12:00Z
DAY = 86_400


@given(
    st.lists(
        st.tuples(st.booleans(), st.integers(0, 9), st.sampled_from([1, 3]), st.integers(0, 9000)),
        min_size=1,
        max_size=80,
    ),
    st.randoms(use_true_random=False),
)
def test_it_holds_the_newest_panes_in_any_order_of_arrival(events, random):
    window = TimeWindow("1h")
    for count, (*event, second) in enumerate(events, 1):
        window.update(*event, time=NOON + second)
        if count == len(events) or random.random() < 0.3:
            newest_minute = max(seen[3] for seen in events[:count]) // 60
            live = [seen[:3] for seen in events[:count] if seen[3] // 60 > newest_minute - 60]
            assert window.events == len(live)
            expected = pair_count_auc(*zip(*live, strict=True))
            assert window.roc_auc() == pytest.approx(expected, nan_ok=True)


@pytest.mark.parametrize("span", ["500ms", "7s", "45s", "100s", "7h", "28d"])
def test_no_event_older_than_the_span_counts_and_few_younger_are_gone(span):
    window = TimeWindow(span)
    ages = np.linspace(2, 0, 4001) * window.span_s
    window.update_many(np.arange(4001) % 2, ages, time=NOON + 0.123 - ages)
    assert 0.95 * window.span_s < window.roc_curve().thresholds[1] <= window.span_s


def test_full_panes_stay_accurate_and_bounded():
    y_true, y_score = shaped("probabilities", 400_000)
    times = NOON + np.arange(400_000) * 0.018
    window = TimeWindow("1h", panes=6)
    for rows in np.array_split(np.arange(400_000), 9):
        window.update_many(y_true[rows], y_score[rows], time=times[rows])
    assert window.events == 200_000
    assert window.roc_auc() == pytest.approx(
        roc_auc_score(y_true[200_000:], y_score[200_000:]), abs=1e-5
    )
    assert len(pickle.dumps(window)) < 6 * 16_384 * 21


@pytest.mark.parametrize("trouble", ["none", "weights", "late", "strays", "gaps"])
@pytest.mark.parametrize(
    ("max_bins", "per_pane"), [(None, 1), (None, 5), (64, 10), (64, 100), (1024, 300)]
)
def test_reads_after_every_event_equal_full_reads(monkeypatch, max_bins, per_pane, trouble):
    rng, size = np.random.default_rng(0), min(300 * per_pane, 4000)
    y_true, y_score = shaped("probabilities", size)
    rare = rng.random(size) < 0.005
    steps = rng.exponential(6 / per_pane, size) + rare * (trouble == "gaps") * rng.random(size) * 90
    times = NOON + steps.cumsum() - rng.random(size) * 20 * (trouble == "late")
    times += rare * {"late": -70, "strays": 100 * DAY}.get(trouble, 0) * np.arange(size) ** 0.2
    weight = np.where(rare & (trouble == "weights"), 0.1, 1)
    live, whole = (TimeWindow("1m", 10, max_bins, max_future_s=1e9) for _ in range(2))
    seen, trees = 0, 0
    while seen < size:
        rows = slice(seen, seen := seen + int(rng.integers(1, 120)))
        columns = y_true[rows], y_score[rows], weight[rows], times[rows]
        take_route(monkeypatch, "tree")
        read = rng.choice([live.roc_auc, live.roc_auc, live.average_precision, int, None])
        for event in zip(*columns, strict=True) if read else ():
            live.update(*event)
            read()
        if not read:
            live.update_many(*columns)
        found = live.roc_auc(), live.average_precision()
        trees += has_tree(live)
        take_route(monkeypatch, "sort")
        whole.update_many(*columns)
        expected = whole.roc_auc(), whole.average_precision()
        assert found == pytest.approx(expected, abs=1e-12, rel=0, nan_ok=True)
    assert trees > size / 80 and not has_tree(whole)


def troubled_times(trouble, size, step_s):
    rng = np.random.default_rng(1)
    steps, rare = rng.exponential(step_s, size), rng.random(size) < 0.006
    if trouble == "changing rate":
        steps *= np.exp(2 * rng.normal(size=size // 100)).repeat(100)
    times = NOON + (steps + rare * (trouble == "gaps") * rng.uniform(0, 900, size)).cumsum()
    if trouble == "false jumps":
        for start, length in (300, 2), (500, 30), (800, 280):
            times[start : start + length] += 250 * step_s + 70
    times += rare * (trouble in ("near strays", "changing rate")) * rng.uniform(0, 400, size)
    return times - (trouble == "late") * rng.uniform(0, 150, size)


@pytest.mark.parametrize("step_s", [0.3, 20])
@pytest.mark.parametrize("trouble", ["late", "gaps", "near strays", "false jumps", "changing rate"])
def test_the_tree_ends_the_window_where_a_clock_does(monkeypatch, trouble, step_s):
    take_route(monkeypatch, "tree")
    monkeypatch.setattr(time_window, "wall_clock", SimpleNamespace(time=lambda: 2 * NOON))
    (y_true, y_score), times = shaped("probabilities", 1200), troubled_times(trouble, 1200, step_s)
    window, clock, panes = TimeWindow("10m", panes=10), Clock(), times // 60
    for row, event in enumerate(zip(y_true, y_score, np.ones(1200), times, strict=True)):
        window.update(*event)
        clock.see(times[row : row + 1], 2 * NOON)
        ages = clock.now // 60 - panes[: row + 1]
        live = ((ages >= 0) & (ages < 10)).nonzero()[0]
        gaps = y_score[live[y_true[live] == 1], None] - y_score[live[y_true[live] == 0]]
        expected = (np.sign(gaps).mean() + 1) / 2 if gaps.size else np.nan
        assert window.roc_auc() == pytest.approx(expected, abs=1e-12, nan_ok=True), row


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("heaviest", [1, 3.3, 1e40])
def test_a_window_about_as_full_as_its_budget_follows_each_change_of_level(
    monkeypatch, shape, heaviest
):
    take_route(monkeypatch, "tree")
    (y_true, y_score), times = shaped(shape, 400), troubled_times("none", 400, 1)
    weight = np.where(np.arange(400) % 150 == 70, heaviest, 1)
    live, whole = (TimeWindow("1m", 10, 50, thresholds=[0.3]) for _ in range(2))
    for event in zip(y_true, y_score, weight, times, strict=True):
        live.update(*event), whole.update(*event)
        full = FrozenScores(whole.bins())
        assert (live.roc_auc(), live.average_precision()) == pytest.approx(
            (full.roc_auc(), full.average_precision()), abs=1e-12, rel=0, nan_ok=True
        )


@pytest.mark.parametrize(("step_s", "max_bins"), [(0.01, 64), (1, 590), (100, None)])
def test_a_steady_stream_keeps_one_tree_and_seldom_needs_the_clock(monkeypatch, step_s, max_bins):
    take_route(monkeypatch, "tree")
    window, times = TimeWindow(600 * step_s, 60, max_bins), troubled_times("none", 6000, step_s)
    events = [*zip(*shaped("probabilities", 6000), np.ones(6000), times, strict=True)]
    for event in events[:1000]:
        window.update(*event)
        window.roc_auc()
    calls = []
    for owner, name in (TimeWindow, "_new_tree"), (Clock, "see"):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given, real=real: calls.append(0) or real(*given))
    for event in events[1000:]:
        window.update(*event)
        window.roc_auc()
    assert len(calls) < 20


def test_a_full_journal_gives_way_to_a_new_tree(monkeypatch):
    take_route(monkeypatch, "tree")
    y_true, y_score = shaped("probabilities", 90_000)
    y_score, times = y_score.round(2), NOON + np.arange(90_000) / 20
    window = TimeWindow("1h")
    for event in zip(y_true.tolist(), y_score.tolist(), times.tolist(), strict=True):
        window.update(*event[:2], time=event[2])
        auc = window.roc_auc()
    assert auc == pytest.approx(roc_auc_score(y_true[18_000:], y_score[18_000:]), abs=1e-12)


def test_equal_times_expire_together():
    window = TimeWindow("1h")
    window.update_many([0, 1, 1], [0.4, 0.7, 0.2], time=NOON)
    assert window.roc_auc() == 0.5
    window.update(1, 0.5, time=NOON + 3600)
    assert window.events == 1


def test_an_expired_event_does_not_count():
    window = TimeWindow(timedelta(days=1))
    window.update_many([0, 1], [0.1, 0.9])
    window.update(1, 0, time=time.time() - 30 * DAY)
    assert (window.roc_auc(), window.events) == (1, 2)


@pytest.mark.parametrize("place", [0, 1, 2])
def test_one_stray_time_does_not_empty_the_window(place):
    events = [(0, 0.1, 1, NOON), (1, 0.9, 1, NOON + 1)]
    events.insert(place, (1, 0.0, 1, NOON + 400 * DAY))
    window = TimeWindow("1h")
    for event in events:
        window.update(*event)
        window.roc_auc()
    assert (window.roc_auc(), window.events) == (1, 2)
    window.update(0, 0.5, time=NOON + 400 * DAY)
    assert (window.roc_auc(), window.events) == (0, 2)


@pytest.mark.parametrize("when", ["2999-01-01", "yesterday", float("nan"), True, 1e30])
def test_a_bad_time_raises_and_changes_nothing(when):
    window = TimeWindow("1h")
    window.update(0, 0.1, time=NOON)
    with pytest.raises(ValueError, match="time"):
        window.update(1, 0.0, time=when)
    with pytest.raises(ValueError, match="time"):
        window.update_many([1], [0.0], time=[when])
    with pytest.raises(ValueError, match="score"):
        window.update(1, None, time=NOON + DAY)
    window.update(1, 0.0, weight=0, time=NOON + DAY)
    window.update(1, 0.9, time=NOON)
    assert (window.roc_auc(), window.events) == (1, 2)


@pytest.mark.parametrize(
    "when",
    [
        *(int(NOON) * scale for scale in (1, 10**3, 10**6, 10**9)),
        *("1714564800", "2024-05-01T12:00:00Z", "2024-05-01 12:00", "2024-05-01T14:00:00+02:00"),
        *(datetime(2024, 5, 1, 12), datetime(2024, 5, 1, 12, tzinfo=UTC)),
        *(np.datetime64("2024-05-01T12:00:00.000000000"), pd.Timestamp("2024-05-01T08:00-04:00")),
    ],
)
def test_ways_to_write_a_time(when):
    assert time_s(when) == NOON == time_s(date(2024, 5, 1)) + DAY / 2
    window = TimeWindow("1s")
    window.update_many([0], [0.1], time=pd.Series([when]))
    window.update(1, 0.9, time=NOON)
    assert window.events == 2


def test_a_pickled_window_goes_on_as_before():
    window = TimeWindow("1h", pos_label="yes")
    window.update("no", 0.1, time=NOON)
    window.update("yes", 0.4, time=NOON + 1800)
    window = pickle.loads(pickle.dumps(window))
    window.update_many(["no", "yes"], [0.6, 0.9], time=NOON + 1800)
    assert (window.roc_auc(), window.events) == (0.75, 4)
    window.update("no", 0.5, time=NOON + 3600)
    assert (window.roc_auc(), window.events) == (0.5, 4)
