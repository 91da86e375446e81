import itertools
import logging
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple

import numpy as np
import pandas as pd
import pytest
from prometheus_client import CollectorRegistry, generate_latest
from sklearn import metrics

from rocstream import (
    DriftSettings,
    Estimator,
    Goal,
    Monitor,
    MonitorCollector,
    compare,
    compare_unpaired,
)
from tests.oracles import confusion
from tests.scores.test_histogram import histogram
from tests.scores.test_multiclass import CLASSES, three_classes
from tests.serving import Metrics
from tests.streams import NOON, auc_of, stream

DAY = 86_400


def feed(monitor, events, scores="score", timed=True, **options):
    y_score = events[scores] if isinstance(scores, str) else {name: events[name] for name in scores}
    time = events.timestamp if timed else None
    monitor.update_many(events.label, y_score, time=time, segment=events.region, **options)
    return monitor


def scrape(monitor):
    registry = CollectorRegistry()
    registry.register(MonitorCollector(monitor))
    return Metrics.parse(generate_latest(registry).decode())


def episodes(monitor):
    series = monitor.snapshot().series
    return {own.key: [astuple(episode)[:5] for episode in own.drift.episodes] for own in series}


def test_each_series_and_window_equals_scikit_learn_on_its_rows():
    events = stream(60_000).assign(model=lambda rows: np.where(rows.id % 3, "new", "old"))
    snapshot = feed(Monitor(["1m", 500, "all"]), events, model=events.model).snapshot()
    assert [own.key[:2] for own in snapshot.series] == [
        (model, segment) for model in ("old", "new") for segment in (None, "north", "south", "west")
    ]
    for series in snapshot.series:
        own = events[events.model == series.key.model]
        own = own if series.key.segment is None else own[own.region == series.key.segment]
        assert series.windows["500"].roc_auc() == auc_of(own.tail(500))
        assert series.windows["1m"].roc_auc() == auc_of(own[own.id >= 54_000], tolerance=1e-4)
        assert series.windows["all"].roc_auc() == auc_of(own, tolerance=1e-4)
        assert series.windows["all"].events == len(own)
        assert series.last_event_time == own.timestamp.max()


@pytest.mark.parametrize("timed", [True, False])
def test_batches_scrapes_and_restores_change_nothing(timed):
    events, scores = stream(40_000, degraded=(0.4, 0.7)), ["score", "rival"]
    whole = feed(Monitor(["1h", 700]), events, scores, timed)
    pieces = Monitor(["1h", 700])
    for row in events[:3000].itertuples():
        time = row.timestamp if timed else None
        pieces.update(
            row.label, {"score": row.score, "rival": row.rival}, time=time, segment=row.region
        )
    cuts = [3000, *np.sort(np.random.default_rng(0).integers(3000, 40_000, 12)), 40_000]
    for index, (start, end) in enumerate(itertools.pairwise(cuts)):
        feed(pieces, events[start:end], scores, timed)
        if index % 3 == 0:
            scrape(pieces)
        if index % 4 == 1:
            saved, pieces = pieces.to_bytes(), Monitor(["1h", 700])
            pieces.restore(saved)
    assert episodes(pieces) == episodes(whole)
    assert "roc_auc" in [episode.kind for episode in whole.snapshot().find("score").drift.episodes]
    ours, theirs = (
        {key: v for key, v in scrape(m).items() if "timestamp" not in key[0]}
        for m in (pieces, whole)
    )
    assert ours == pytest.approx(theirs, rel=1e-9)


def test_time_windows_do_not_depend_on_the_order_of_arrival():
    events = stream(30_000)
    ordered = feed(Monitor(["2m"], drift=False), events)
    shuffled = Monitor(["2m"], drift=False)
    for rows in np.array_split(np.random.default_rng(0).permutation(30_000), 20):
        scrape(feed(shuffled, events.iloc[rows]))
    assert scrape(shuffled) == pytest.approx(scrape(ordered), rel=1e-9)


def test_models_fed_one_after_another_each_get_their_drift():
    events, monitor = stream(40_000, degraded=(0.5, 1)), Monitor()
    for model in ("first", "second"):
        feed(monitor, events, model=model).snapshot()
    first, second = (monitor.snapshot().find(model).drift for model in ("first", "second"))
    assert first.kinds["roc_auc"].state == "drifting"
    assert first.episodes == second.episodes


def test_threads_may_update_and_scrape_at_once():
    events, monitor = stream(16_000), Monitor(["all"], max_bins=16_384)

    def work(part):
        for row in events[part::8].itertuples():
            monitor.update(row.label, row.score, segment=row.region)
            if row.id % 1001 == 0:
                scrape(monitor)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
    found = scrape(monitor)
    assert found.value("roc_auc") == auc_of(events)
    assert found.value("events_total") == sum(found.values_of("segment_window_events")) == 16_000


def test_segments_past_the_cap_still_count_for_their_model():
    monitor = Monitor(["all"], max_series=3)
    monitor.update_many([0, 1] * 5, range(10), segment=list("zzyyxxwwzz"), model="a")
    monitor.snapshot()
    monitor.update_many([0, 1], [0, 1], segment="z", model="b")
    found = scrape(monitor)
    assert [own.key[:2] for own in monitor.snapshot().series] == [
        ("a", None),
        ("a", "y"),
        ("a", "z"),
        ("b", None),
    ]
    assert found.values_of("window_events") == [10, 2]
    assert found.value("overflow_events_total", level="segment") == 6
    monitor.update_many([0, 1], [0, 1], model=["c", "d"])
    assert scrape(monitor).value("overflow_events_total", level="model") == 1


def test_a_quiet_series_empties_and_then_expires():
    monitor = Monitor(["1h"], max_series=3, idle="1d")
    for hour, segment in ((0, "old"), (2, "busy")):
        monitor.update_many([0, 1], [0.1, 0.9], time=NOON + hour * 3600, segment=segment)
    found = scrape(monitor)
    assert found.value("segment_window_events", segment="old") == 0
    assert found.value("segment_roc_auc", segment="old") is None
    for segment in ("busy", "new"):
        monitor.update_many([0, 1], [0.1, 0.9], time=NOON + 2 * DAY, segment=segment)
        monitor.snapshot()
    assert [own.key.segment for own in monitor.snapshot().series] == [None, "busy", "new"]


def test_a_series_that_is_being_backfilled_does_not_expire():
    monitor = Monitor([1000])
    monitor.update_many([0, 1], [0.1, 0.9], time=NOON + 30 * DAY, model="ahead")
    for day in (0, 10, 20, 29):
        monitor.update_many([0, 1], [0.1, 0.9], time=NOON + day * DAY, model="behind")
        found = scrape(monitor)
    assert found.value("window_events", model="behind") == 8


def test_it_shows_when_labels_stop_and_predictions_go_on():
    monitor = Monitor(["1h"])
    monitor.update_many([0, 1], [0.1, 0.9], time=NOON)
    monitor.update_many(None, [0.1, 0.9], time=NOON + 2 * DAY)
    found = scrape(monitor)
    assert (
        found.value("last_event_timestamp_seconds") - found.value("window_end_timestamp_seconds")
        == 2 * DAY
    )


def test_one_stray_time_neither_empties_windows_nor_stops_drift():
    events = stream(40_000, degraded=(0.5, 1))
    events.loc[100, "timestamp"] += 400 * DAY
    series = feed(Monitor(["1h"]), events).snapshot().find()
    assert series.windows["1h"].events == 39_999
    assert series.drift.kinds["roc_auc"].state == "drifting"
    assert series.last_event_time == events.timestamp.iloc[-1]


def test_thresholds_by_model_stay_exact_in_binned_windows():
    events = stream(50_000)
    goal, thresholds = Goal("fpr", max_fpr=0.05), {"score": 0.31415, "rival": 0.27182}
    found = scrape(feed(Monitor(["1h"], threshold=thresholds, goal=goal), events, list(thresholds)))
    for model, threshold in thresholds.items():
        cells = ("true_positives", "false_positives", "true_negatives", "false_negatives")
        assert found.value("threshold", model=model) == threshold
        counts = tuple(found.value(cell, model=model) for cell in cells)
        assert counts == confusion(events.label, events[model], threshold)
        _, fp, tn, _ = confusion(
            events.label, events[model], found.value("best_threshold", model=model)
        )
        assert 0.049 < found.value("best_threshold_fpr", model=model) == fp / (fp + tn) <= 0.05


def test_logits_have_no_default_threshold_or_calibration():
    monitor = Monitor(["1h"])
    monitor.update_many([0, 1], [-2.0, 3.0])
    found = scrape(monitor)
    assert [found.value(name) for name in ("roc_auc", "threshold", "brier_score")] == [
        1,
        None,
        None,
    ]


def test_the_paired_test_on_every_kind_of_window():
    events = stream(80_000)
    events["weight"] = 1 + events.id % 3
    monitor = feed(Monitor([3000, "10s", "1h"]), events, ["score", "rival"], weight=events.weight)
    (result,) = monitor.snapshot().comparisons
    assert (result.model, result.champion) == ("rival", "score")
    for window, rows, tolerance in (
        ("3000", 3000, 1e-9),
        ("10s", 1000, 1e-9),
        ("1h", 80_000, 0.06),
    ):
        own = events.tail(rows)
        expected, found = (
            compare(own.label, own.rival, own.score, own.weight),
            result.windows[window],
        )
        assert found.paired
        assert found.difference == pytest.approx(expected.difference, abs=2e-5)
        assert found.std_error == pytest.approx(expected.std_error, rel=tolerance)


def test_a_challenger_on_part_of_the_traffic_is_compared_on_that_part():
    events, monitor = stream(1500), Monitor(["all"], champion="score")
    for row in events.itertuples():
        rival = {"rival": row.rival} if row.region == "west" else {}
        monitor.update(row.label, rival | {"score": row.score})
    west, snapshot = events[events.region == "west"], monitor.snapshot()
    assert snapshot.comparisons[0].windows["all"].z == pytest.approx(
        compare(west.label, west.rival, west.score).z
    )
    assert snapshot.find("score").windows["all"].events == 1500


def test_models_on_separate_traffic_get_the_unpaired_test():
    a, b, monitor = stream(900, seed=1), stream(700, seed=2), Monitor(["1h"], champion="b")
    feed(feed(monitor, a, model="a"), b, model="b")
    expected = compare_unpaired(histogram(a.label, a.score), histogram(b.label, b.score))
    labels = {"model": "a", "champion": "b", "test": "unpaired"}
    assert scrape(monitor).value("roc_auc_difference_p_value", **labels) == pytest.approx(
        expected.p_value
    )


def test_multiclass_means_classes_and_drift():
    y_true, y_score = three_classes(60_000)
    y_score[30_000:, 2] = np.random.default_rng(0).permutation(y_score[30_000:, 2])
    monitor = Monitor([2000], classes=[*CLASSES, "owl"])
    monitor.update_many(y_true, np.column_stack([y_score, np.zeros(60_000)]), segment="all")
    found = scrape(monitor)
    by_class = [
        metrics.roc_auc_score(y_true[-2000:] == name, y_score[-2000:, i])
        for i, name in enumerate(CLASSES)
    ]
    assert found.values_of("class_roc_auc") == pytest.approx(by_class)
    assert (
        found.value("roc_auc") == found.value("segment_roc_auc") == pytest.approx(np.mean(by_class))
    )
    assert (found.value("classes_left_out"), found.value("window_events")) == (1, 2000)
    assert found.values_of("class_drift", kind="roc_auc") == [0, 0, 1, 0]
    assert found.value("drift", kind="roc_auc") == 1


def test_unlabelled_scores_give_an_estimate_and_score_drift_but_no_measurement():
    healthy, shifted = stream(20_000, seed=1), stream(20_000, seed=2).score ** 2
    reference = histogram(healthy.label, healthy.score)
    monitor = Monitor([5000], reference=reference)
    monitor.update_many(None, shifted, model="any")
    found = scrape(monitor)
    expected = Estimator(reference).estimate(shifted[-5000:])
    assert found.value("estimated_roc_auc") == expected.estimated_roc_auc
    assert (
        found.value("roc_auc"),
        found.value("window_events"),
        found.value("window_predictions"),
    ) == (None, 0, 5000)
    assert [found.value("drift", kind=kind) for kind in ("score", "roc_auc")] == [1, 0]


def test_drift_is_logged_once_and_ends_when_the_reference_is_reset(caplog):
    events, monitor = stream(60_000, degraded=(0.3, 1)).assign(region=None), Monitor()
    with caplog.at_level(logging.INFO, "rocstream.drift"):
        found = scrape(feed(monitor, events[:40_000], model="fraud"))
    assert found.value("drift", kind="roc_auc") == 1
    assert found.value("drift_reference", kind="roc_auc") == pytest.approx(0.85, abs=0.03)
    assert found.value("drift_change", kind="roc_auc") == pytest.approx(-0.17, abs=0.05)
    assert caplog.text.count("model 'fraud': Ranking got worse") == 1
    monitor.reset_reference("fraud")
    found = scrape(feed(monitor, events[40_000:], model="fraud"))
    assert sum(found.values_of("drift")) == found.value("drift_warming_up", kind="roc_auc") == 0
    assert found.value("drift_reference", kind="roc_auc") == pytest.approx(0.68, abs=0.04)


def test_a_river_detector_refuses_what_it_cannot_honour_before_any_change():
    adwin, events = DriftSettings(method="adwin"), stream(20_000, degraded=(0.5, 1))
    with pytest.raises(ValueError, match="cannot take a reference"):
        Monitor(drift=adwin, reference=histogram([0, 1], [0, 1]))
    monitor = Monitor(["all"], drift=adwin)
    with pytest.raises(ValueError, match="cannot take weights"):
        monitor.update(1, 0.5, weight=2)
    with pytest.raises(ValueError, match="cannot take weights"):
        feed(monitor, events, weight=2)
    found = scrape(feed(monitor, events))
    assert (found.value("events_total"), found.value("drift", kind="calibration")) == (20_000, 1)


def test_names_stay_text_in_labels():
    monitor, names = Monitor(["1h"]), ['a"b\\c\nd{e}', "naïve 名前", 7.0]
    for name in names:
        monitor.update(1, 0.5, model=name, segment=name)
    with pytest.raises(ValueError, match="not valid UTF-8"):
        monitor.update(1, 0.5, model="\ud800")
    monitor.update_many([1], [0.5], model="other", segment=pd.Series([pd.NA]))
    found = scrape(monitor)
    for text in (*names[:2], "7"):
        assert found.value("segment_window_events", model=text, segment=text) == 1


def test_curve_gauges_lie_on_the_curves():
    events = stream(2000)
    found = scrape(feed(Monitor(["1h"]), events))
    fpr, tpr, _ = metrics.roc_curve(events.label, events.score)
    precision, recall, _ = metrics.precision_recall_curve(events.label, events.score)
    assert found.value("roc_curve_tpr", fpr="0.1") == pytest.approx(np.interp(0.1, fpr, tpr))
    assert found.value("pr_curve_precision", recall="0.5") == precision[recall >= 0.5][-1]
    shares = np.histogram(events.score[events.label == 1], 20, (0, 1))[0] / events.label.sum()
    assert found.values_of("score_band_share", outcome="positive") == pytest.approx(shares)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"windows": ["1 hour"]}, "not a duration"),
        ({"windows": [0]}, "not a duration"),
        ({"windows": ["1h", "60m"]}, "are the same"),
        ({"windows": []}, "1 to 16 windows"),
        ({"threshold": float("nan")}, "not a number"),
        ({"max_bins": 3}, "max_bins"),
        ({"classes": ["a", "A"]}, "classes must differ"),
    ],
)
def test_bad_settings_are_refused(options, cause):
    with pytest.raises(ValueError, match=cause):
        Monitor(**options)


def test_importing_the_library_loads_nothing_heavy():
    heavy = {"numba", "pandas", "pyarrow", "plotly", "prometheus_client", "river", "scipy"}
    code = f"import sys; from rocstream import Monitor; print(sorted({heavy} & sys.modules.keys()))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
