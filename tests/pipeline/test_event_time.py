"""Cases of stray times, batches, slow models and restarts, each with its right result."""

import json
import time

import numpy as np
import pandas as pd
import pytest

from rocstream import Monitor, TimeWindow
from tests.pipeline.feeding import apart, records, served
from tests.serving import Service, run
from tests.streams import NOON, auc_of, precision_of, stream, write_lines
from tests.support import eventually

DAY = 86_400


def fed(monitor, events, **options):
    monitor.update_many(events.label, events.score, time=events.timestamp, **options)
    return monitor


def report(tmp_path, events, *options):
    result = run("report", write_lines(events, tmp_path / "events.jsonl"), "--json", *options)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


@pytest.mark.parametrize("row", [0, 30_000, 59_999])
@pytest.mark.parametrize("shift", [np.nan, DAY, -NOON])
def test_one_stray_time_in_a_file_rules_nothing(row, shift, tmp_path):
    events = stream(60_000, degraded=(0.6, 1))
    events.loc[row, "timestamp"] += shift
    found = report(tmp_path, events, "--window=1m")
    [series] = found["series"]
    assert series["windows"]["1m"]["events"] == pytest.approx(6000, abs=1)
    [start] = [it["start_time"] for it in series["drift"] if it["kind"] == "roc_auc"]
    assert "2024-05-01T12:06" < start < "2024-05-01T12:07"
    assert not found["sorted_by_time"]
    assert sum(found["misdated"].values()) == 1


def test_a_time_window_outlives_strays_and_follows_a_real_jump():
    events, window = stream(30_000), TimeWindow("1m")
    events.loc[[5, 20_000], "timestamp"] += DAY
    for part in np.array_split(np.arange(30_000), 30):
        fed(window, events.loc[part]).roc_auc()
    assert window.events == 6000
    assert fed(window, events[-40:].assign(timestamp=NOON + 30 * DAY)).events == 40


@pytest.mark.parametrize("side", ["score", "label"])
def test_one_undated_row_costs_the_join_nothing(side, tmp_path):
    events = stream(20_000)
    rows = apart(events)
    rows = rows[rows.label != 0]
    rows.loc[rows[side].dropna().index[3000], "timestamp"] = np.nan
    last = pd.DataFrame({"id": range(-300, 0), "timestamp": NOON + 999, "label": 1})
    options = "--id=id", "--label-wait=6s", "--no-label-is-negative", "--window=all"

    def complete(metrics):
        return metrics.value("window_events") == len(events)

    found = served(tmp_path / "run", "http", [pd.concat([rows, last])], options, complete)
    assert found.value("join_matched_total") == events.label.sum()
    assert found.value("average_precision") == precision_of(events, tolerance=2e-3)


@pytest.mark.parametrize("row", [0, 10_000])
def test_the_history_is_that_of_the_clean_stream(row):
    events = stream(20_000)
    clean = fed(Monitor(), events).snapshot().find().timeline
    events.loc[row, "timestamp"] = 0
    monitor = fed(Monitor(), events[:-50])
    monitor.update_many(events.label[-50:], events.score[-50:])
    found = monitor.snapshot().find().timeline
    assert [period[:2] for period in found] == [period[:2] for period in clean]
    assert sum(period.bins.events for period in found) == 20_000
    assert max(abs(a.bins.events - b.bins.events) for a, b in zip(found, clean, strict=True)) <= 1


def test_a_batch_that_shares_one_time_is_tested_when_it_ends(tmp_path):
    with Service(tmp_path, "serve", "--no-state") as service:
        for day in range(12):
            batch = stream(5000, seed=day).assign(timestamp=NOON + day * DAY)
            if day == 11:
                assert service.metrics_after(55_000).value("drift", kind="roc_auc") == 0
                batch["score"] = np.random.default_rng(0).permutation(batch.score)
            service.post(records(batch))
        service.metrics_when(lambda found: found.value("drift", kind="roc_auc") == 1)


def test_a_weekly_model_beside_a_live_one_keeps_what_it_has_learned():
    monitor = Monitor(["1h"], idle="2d")
    for week in range(8):
        start = week * 7 * DAY
        batch = stream(5000, seed=week, degraded=(0, 1) if week == 7 else (1, 1))
        fed(monitor, batch.assign(timestamp=batch.timestamp + start), model="weekly")
        weekly = monitor.snapshot().find("weekly")
        live = stream(2000, seed=week, per_second=2000 / (6 * DAY))
        fed(monitor, live.assign(timestamp=live.timestamp + start), model="live")
        assert [series.key.model for series in monitor.snapshot().series] == ["live"]
    assert weekly.drift.kinds["roc_auc"].state == "drifting"


@pytest.mark.parametrize("share", [0.05, 0.5, 0.95])
def test_each_model_has_its_own_clock(share):
    events = stream(80_000, degraded=(0.6, 1))
    behind = np.random.default_rng(1).random(len(events)) < share
    events.loc[behind, "timestamp"] -= 2 * DAY
    snapshot = fed(Monitor(["1h"]), events, model=np.where(behind, "b", "a")).snapshot()
    for model, rows in ("a", events[~behind]), ("b", events[behind]):
        series = snapshot.find(model)
        assert series.windows["1h"].roc_auc() == auc_of(rows, tolerance=1e-4)
        [start] = [it.start_time for it in series.drift.episodes if it.kind == "roc_auc"]
        assert 480 < start - rows.timestamp.min() < 800
    assert not snapshot.misdated


def test_undated_rows_added_to_a_dated_file_join_the_others(tmp_path):
    events = stream(102)
    parts = [events[:100], events[100:].drop(columns="timestamp")]
    assert served(tmp_path / "run", "file", parts, ["--window=1h"]).value("window_events") == 102


def test_a_restored_monitor_keeps_its_champion():
    events, first, second = stream(500), Monitor(), Monitor()
    first.update_many(events.label, {"prod": events.score, "candidate": events.rival})
    second.restore(first.to_bytes())
    second.update(1, {"candidate": 0.2, "prod": 0.9})
    assert [(it.model, it.champion) for it in second.snapshot().comparisons] == [
        ("candidate", "prod")
    ]


def test_arrival_dates_a_stream_whose_times_have_stopped_coming():
    monitor, events = Monitor(["1h"]), stream(3000)
    fed(monitor, events[:2000]).update_many(events.label[2000:], events.score[2000:])
    assert monitor.snapshot().window_end == pytest.approx(time.time(), abs=60)


class TestChangedSettings:
    @staticmethod
    def after(directory, *arguments, events=(), reset=False):
        with Service(directory, "serve", *arguments, "--state-dir=state") as service:
            before = service.wait_for().metrics().value("events_total")
            if len(events):
                service.post(records(events))
            service.metrics_after(before + len(events))
            if reset:
                eventually(lambda: service.metrics().value("drift", kind="roc_auc") == 1)
                assert service.request("/reference/reset", b"")[0] == 200
            service.request("/api/report")  # In a burst, drift waits until it is asked for.
            metrics = service.metrics()
            assert service.stop() == 0
        return metrics

    def test_a_run_without_drift_keeps_the_reference(self, tmp_path):
        events = stream(30_000, degraded=(0.7, 1))
        learned = self.after(tmp_path, events=events[:20_000])
        assert (
            self.after(tmp_path, "--no-drift", events=events[20_000:21_000]).values_of("drift")
            == []
        )
        found = self.after(tmp_path, events=events[21_000:])
        expected = learned.value("drift_reference", kind="roc_auc")
        assert found.value("drift_reference", kind="roc_auc") == pytest.approx(expected, abs=0.01)
        assert found.value("drift", kind="roc_auc") == 1

    @pytest.mark.parametrize("changes", [["--threshold=0.3"], ["--no-drift", "--window=2h"]])
    def test_a_reset_holds_when_a_file_is_read_again(self, changes, tmp_path):
        events = stream(40_000, degraded=(0.4, 1))
        path = write_lines(events[:25_000], tmp_path / "events.jsonl")
        self.after(tmp_path, path, reset=True)
        write_lines(events, path)
        for change in changes:
            found = self.after(tmp_path, path, change)
        assert (found.value("events_total"), found.value("drift", kind="roc_auc")) == (40_000, 0)

    def test_new_content_in_the_reference_file_is_read(self, tmp_path):
        path = write_lines(stream(20_000, degraded=(0, 1)), tmp_path / "events.jsonl")
        for degraded, alarm in ((0, 1), 0), ((1, 1), 1):
            reference = write_lines(stream(20_000, 1, degraded=degraded), tmp_path / "usual.jsonl")
            found = self.after(tmp_path, path, "--reference", reference)
            assert found.value("drift_warming_up", kind="roc_auc") == 0
            assert found.value("drift", kind="roc_auc") == alarm


def test_a_model_that_lags_by_more_than_the_wait_keeps_its_pairs(tmp_path):
    events = stream(8000)
    rows = apart(events.assign(model=np.where(events.id % 2, "a", "b")))
    rows.loc[rows.id % 2 == 0, "timestamp"] -= 2 * DAY
    found = served(tmp_path / "run", "http", [rows], ["--id=id", "--label-wait=30s", "--window=1h"])
    assert found.value("roc_auc", model="b") == auc_of(events[::2], tolerance=1e-4)
    assert found.value("join_matched_total") == 8000


def test_labels_that_follow_all_their_predictions_in_one_post_are_in_order(tmp_path):
    events = stream(20_000, degraded=(0.6, 1))
    rows = apart(events).sort_values("label", key=pd.notna, kind="stable")

    def alarming(metrics):
        return metrics.value("drift", kind="roc_auc") == 1

    found = served(tmp_path / "run", "http", [rows], ["--id=id"], alarming)
    assert alarming(found) and not sum(found.values_of("misdated_events_total"))


@pytest.mark.parametrize(
    "rows", [[0], [10], [500], range(20), range(30, 50), range(19_980, 20_000)]
)
def test_strays_just_before_a_pause_or_at_either_end_rule_nothing(rows, monkeypatch):
    monkeypatch.setattr("rocstream.eventtime.clock._QUIET_S", 0)
    events, monitor = stream(20_000, per_second=0.5, degraded=(0.6, 1)), Monitor(["1h"])
    events.loc[rows, "timestamp"] += DAY
    fed(monitor, events[: max(rows) + 1]).snapshot()
    snapshot = fed(monitor, events[max(rows) + 1 :]).snapshot()
    assert snapshot.find().windows["1h"].events == pytest.approx(1780, abs=60)
    assert [incident.alarm_time < NOON + 40_000 for incident in snapshot.incidents] == [True]


@pytest.mark.parametrize("size", [20_000, 400_000])
def test_sorting_a_file_does_not_make_a_jump_of_its_strays(size, tmp_path):
    events = stream(size).sample(frac=1, random_state=0)
    events.loc[events.index[: size // 1000], "timestamp"] += DAY
    events.to_parquet(path := tmp_path / "events.parquet")
    found = json.loads(run("report", path, "--json", "--window=1m", "--no-drift").stdout)
    assert found["series"][0]["windows"]["1m"]["events"] == pytest.approx(6000, abs=size // 1000)


def test_a_small_model_outlives_a_stray():
    events = stream(500, per_second=0.01)
    events.loc[100, "timestamp"] += DAY
    assert fed(Monitor(["1h"]), events).snapshot().find().windows["1h"].events == 36
