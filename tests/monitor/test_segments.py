"""Segments by field, versions, the cap on series and the limit on memory."""

import enum
import os
import signal
import threading

import numpy as np
import pyarrow as pa
import pytest

from rocstream import Monitor
from tests.monitor.test_monitor import scrape
from tests.streams import NOON, auc_of, stream


def with_channels(size, **options):
    events = stream(size, **options)
    return events.assign(channel=np.where(events.id % 4, "web", "west"), version=events.id // 1000)


@pytest.mark.parametrize("singly", [True, False])
def test_each_field_makes_its_own_segments(singly):
    events, monitor = with_channels(3000), Monitor(["all"], max_bins=4096)
    for rows in events.itertuples() if singly else [events]:
        segment = {"region": rows.region, "channel": rows.channel}
        update = monitor.update if singly else monitor.update_many
        update(rows.label, rows.score, segment=segment, version=rows.version)
    snapshot = monitor.snapshot()
    assert len(snapshot.series) == 1 + 2 + 3 + 3
    for series in snapshot.series[1:]:
        column = events[series.key.field.removeprefix("model_")].astype(str)
        assert series.windows["all"].roc_auc() == auc_of(events[column == series.key.segment])
    assert snapshot.find(segment="west", field="channel").windows["all"].events == 750
    assert scrape(monitor).value("segment_window_events", field="channel", segment="west") == 750


def test_a_reset_can_name_a_segment():
    events, monitor = with_channels(60_000, degraded=(0.5, 1)), Monitor()
    segment = {"region": events.region, "channel": events.channel}
    monitor.update_many(events.label, events.score, time=events.timestamp, segment=segment)
    monitor.reset_reference(segment={"region": "west"})
    states = {it.key[1::2]: it.drift.kinds["roc_auc"].state for it in monitor.snapshot().series}
    assert [key for key, state in states.items() if state != "drifting"] == [("west", "region")]


def test_a_null_in_a_dictionary_column_is_no_other_segment():
    monitor = Monitor(["all"])
    monitor.update_many(
        [0, 1, 1], [1, 2, 3], segment=pa.array(["a", None, "a"]).dictionary_encode()
    )
    found = {it.key.segment: it.windows["all"].events for it in monitor.snapshot().series}
    assert found == {None: 3, "(none)": 1, "a": 2}


def test_a_model_may_be_an_enum_and_classes_are_no_models():
    monitor, name = Monitor(), enum.Enum("Name", {"FRAUD": "fraud"}).FRAUD
    monitor.update_many([0, 1], [0.1, 0.9], model=name)
    with pytest.raises(ValueError, match="a score for each class"):
        monitor.update(True, {False: 0.1, True: 0.9})
    assert [(it.key.model, it.windows["1h"].events) for it in monitor.snapshot().series] == [
        ("fraud", 2)
    ]


def test_the_negative_label_is_remembered_across_a_restore():
    first, second = Monitor(pos_label="fraud"), Monitor(pos_label="fraud")
    first.update_many(["fraud", "legit"], [0.9, 0.1])
    second.restore(first.to_bytes())
    with pytest.raises(ValueError, match="neg_label"):
        second.update("refund", 0.5)


@pytest.mark.parametrize("pieces", [1, 50])
def test_the_cap_keeps_the_segments_that_matter(pieces):
    events, monitor = stream(100_000), Monitor(["all"], max_series=200, drift=False)
    events["shop"] = np.where(events.id < 3000, events.id // 12, -1)
    for rows in np.array_split(events.id, pieces):
        part = events.loc[rows]
        monitor.update_many(part.label, part.score, segment=part.shop)
        snapshot = monitor.snapshot()
    assert len(snapshot.series) == 200
    assert snapshot.find(segment="-1").windows["all"].roc_auc() == auc_of(
        events[3000:], tolerance=1e-4
    )
    held = sum(series.windows["all"].events for series in snapshot.series[1:])
    assert held + snapshot.overflow["segment"] == len(events)


def test_weekly_versions_never_fill_the_cap():
    events, monitor = stream(100), Monitor(["1h"], max_series=6, drift=False)
    for week in range(20):
        time = NOON + week * 7 * 86_400
        monitor.update_many(
            events.label, events.score, time=time, version=week, segment=events.region
        )
        assert monitor.snapshot().find(segment=str(week)).windows["1h"].events == 100
    assert not monitor.snapshot().overflow


def test_panes_get_coarser_when_memory_is_short(monkeypatch, caplog):
    monkeypatch.setattr("rocstream.monitor.budgets._SERIES_BYTES", 6_200_000)
    events, monitor = stream(400_000, per_second=200), Monitor(["1h"], drift=False)
    for rows in np.array_split(events.id, 10):
        part = events.loc[rows]
        monitor.update_many(part.label, part.score, time=part.timestamp, segment=part.id % 8)
        monitor.snapshot()
    assert "the panes of segments now have at most" in caplog.text
    assert len(monitor.to_bytes()) < 4 * 10**6
    window = monitor.snapshot().find(segment="3").windows["1h"]
    assert window.events == 50_000
    assert window.roc_auc() == auc_of(events[3::8], tolerance=1e-3)


def test_every_series_has_a_history_that_is_finer_of_late():
    events, monitor = stream(50_000, per_second=0.01), Monitor(drift=False)
    monitor.update_many(events.label, events.score, time=events.timestamp, segment=events.region)
    for series in monitor.snapshot().series:
        rows = events if series.key.segment is None else events[events.region == series.key.segment]
        lengths = [period.end - period.start for period in series.timeline]
        assert lengths[0] >= 16 * lengths[-1] and lengths == sorted(lengths, reverse=True)
        for start, end, bins in series.timeline:
            assert bins.events == rows.timestamp.between(start, end, inclusive="left").sum()
        assert sum(period.bins.events for period in series.timeline) == len(rows)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_fork_amid_another_threads_updates_leaves_a_working_monitor():
    events, monitor, done = stream(2000), Monitor(["all"]), threading.Event()

    def work():
        while not done.is_set():
            monitor.update_many(events.label.values, events.score.values)
            monitor.snapshot()

    thread = threading.Thread(target=work)
    thread.start()
    statuses = []
    for _ in range(20):
        if not (child := os.fork()):
            signal.alarm(60)
            try:
                snapshot = monitor.snapshot()
                os._exit(sum(it.windows["all"].events for it in snapshot.series) != snapshot.events)
            finally:
                os._exit(2)
        statuses.append(os.waitpid(child, 0)[1])
    done.set()
    thread.join()
    assert statuses == [0] * 20


def test_a_young_model_has_its_history_at_once():
    events, monitor = stream(100, per_second=1), Monitor()
    monitor.update_many(events.label, events.score, time=events.timestamp)
    series = monitor.snapshot().find()
    assert (series.timed, series.first_event_time) == (True, NOON)
    assert sum(period.bins.events for period in series.timeline) == 100


def test_the_smallest_segments_go_when_even_coarse_panes_do_not_fit(monkeypatch):
    monkeypatch.setattr("rocstream.monitor.budgets._SERIES_BYTES", 3 * 10**6)
    events, monitor = stream(300_000), Monitor(["all"], drift=False)
    events["shop"] = np.minimum(events.id % 40, 19)
    for rows in np.array_split(events.id, 40):
        part = events.loc[rows]
        monitor.update_many(part.label, part.score, segment=part.shop)
        snapshot = monitor.snapshot()
    assert 2 < len(snapshot.series) < 12
    assert snapshot.find(segment="19").windows["all"].events == (events.shop == 19).sum()
    held = sum(series.windows["all"].events for series in snapshot.series[1:])
    assert held + snapshot.overflow["segment"] == len(events)
