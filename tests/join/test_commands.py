"""Labels as they really come, through ``report`` and ``serve``."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import precision_score, roc_auc_score

from rocstream.cli import main
from tests.serving import Service, run

HOUR, DAY = 3_600, 86_400
MONDAY = 1_714_348_800


@pytest.fixture
def report(capsys, tmp_path):
    def call(predictions, labels, *options):
        predictions.to_csv(tmp_path / "predictions.csv", index=False)
        arguments = ["report", tmp_path / "predictions.csv", "--id=id", "--json", *options]
        if labels is not None:
            labels.to_csv(tmp_path / "labels.csv", index=False)
            arguments += ["--labels", tmp_path / "labels.csv"]
        status, output = main([*map(str, arguments)]), capsys.readouterr()
        return output.err if status else json.loads(output.out)

    return call


def scored(size, days, seed=0, swing=0.0):
    """Calibrated predictions, each with its outcome as `truth`."""
    rng = np.random.default_rng(seed)
    times = np.sort(rng.uniform(0, days * DAY, size))
    times += swing * DAY / (2 * np.pi) * np.sin(2 * np.pi * times / DAY)
    scores = rng.beta(0.7, 2, size)
    return rng, pd.DataFrame(
        {
            "id": np.arange(size),
            "timestamp": MONDAY + times.round(),
            "score": scores,
            "country": rng.choice(["de", "fr"], size),
            "truth": (rng.random(size) < scores).astype(int),
        }
    )


def labels_of(events, delays_s):
    return events[["id"]].assign(label=events.truth, timestamp=events.timestamp + delays_s)


def corrected(size=3000):
    """Up to three labels for each event, in no order, and those that stand in the end."""
    rng, events = scored(size, days=6)
    rounds = [labels_of(events, rng.integers(1, DAY, size) + 2 * DAY)]
    for share, delay_s in (0.3, DAY), (0.2, 0):
        wrong = labels_of(events, rng.integers(1, DAY, size) + delay_s)
        rounds.append(wrong.assign(label=1 - wrong.label).sample(frac=share, random_state=delay_s))
    standing = events.merge(rounds[0], on="id", suffixes=("_scored", ""))
    return events.drop(columns="truth"), pd.concat(rounds).sample(frac=1, random_state=0), standing


def last_hours(standing, hours):
    """A window of 30 hours has a pane for each hour."""
    return standing[standing.timestamp // HOUR > standing.timestamp.max() // HOUR - hours]


def test_corrected_labels_give_what_the_final_labels_alone_would(report):
    predictions, labels, standing = corrected()
    found = report(predictions, labels, "--window=30h", "--by-each=country")
    assert [series["segment"] for series in found["series"]] == [None, "de", "fr"]
    for series in found["series"]:
        for name, rows in ("all", standing), ("30h", last_hours(standing, 30)):
            rows = rows[rows.country == series["segment"]] if series["segment"] else rows
            window = series if name == "all" else series["windows"][name]
            assert window["events"] == len(rows)
            assert window["roc_auc"] == pytest.approx(roc_auc_score(rows.label, rows.score), 1e-12)


def test_corrections_are_exact_across_a_restart(tmp_path):
    predictions, labels, standing = corrected(1000)
    options = "serve", "--id=id", "--window=all", "--window=30h", "--window=5000", "--state-dir=s"
    labels = labels.sort_values("timestamp")
    with Service(tmp_path, *options) as service:
        service.post(predictions.to_dict("records"), "/predictions")
        service.post(labels[:700].to_dict("records"), "/labels")
        service.metrics_after(1700)
        assert service.stop() == 0
    with Service(tmp_path, *options) as service:
        service.post(labels[700:].to_dict("records"), "/labels")
        found = service.metrics_after(1000 + len(labels))
    first = labels.drop_duplicates("id").merge(predictions, on="id")
    for window, rows in {"all": standing, "30h": last_hours(standing, 30), "5000": first}.items():
        assert found.value("window_events", window=window) == len(rows)
        expected = roc_auc_score(rows.label, rows.score)
        assert found.value("roc_auc", window=window) == pytest.approx(expected, 1e-12)


def test_a_label_that_is_pending_at_first(report):
    _, events = scored(200, days=1)
    final = labels_of(events, DAY).assign(label=np.where(events.truth, "fraud", "legit"))
    labels = pd.concat([labels_of(events, 60).assign(label="pending"), final])
    (series,) = report(events.drop(columns="truth"), labels, "--pos-label=fraud")["series"]
    assert series["roc_auc"] == pytest.approx(roc_auc_score(events.truth, events.score))


def test_blocked_payments_are_not_negatives(report):
    _, events = scored(3000, days=2)
    blocked = events.score > 0.8
    labels = labels_of(events, 60).astype({"label": object})
    labels.loc[blocked, "label"] = "unknown"
    labels.loc[len(labels)] = -1, 1, MONDAY + 3 * DAY  # by now every wait has ended
    options = "--no-label-is-negative", "--label-wait=1h", "--threshold=0.5"
    found = report(events.drop(columns="truth"), labels[labels.label != 0], *options)
    seen = events[~blocked]
    assert found["join"]["unknown_outcomes"] == blocked.sum()
    assert found["series"][0]["events"] == len(seen)
    precision = precision_score(seen.truth, seen.score >= 0.5)
    assert found["series"][0]["precision"] == pytest.approx(precision)


def test_models_do_not_share_their_own_labels(report):
    rows = [(1, "fraud", 0.9, 1), (2, "fraud", 0.1, 0), (1, "churn", 0.1, 0), (2, "churn", 0.9, 1)]
    found = report(pd.DataFrame(rows, columns=["id", "model", "score", "label"]), None)
    assert [series["roc_auc"] for series in found["series"]] == [1, 1]


def test_negatives_need_a_wait_where_events_have_times(report, tmp_path):
    _, events = scored(100, days=1)
    predictions, labels = events.drop(columns="truth"), labels_of(events, 60).query("label == 1")
    assert "--label-wait" in report(predictions, labels, "--no-label-is-negative")
    found = report(predictions.drop(columns="timestamp"), labels, "--no-label-is-negative")
    assert found["series"][0]["events"] == 100
    refused = run("serve", "--id=id", "--no-label-is-negative", "--no-state", cwd=tmp_path)
    assert refused.returncode
    assert "--label-wait" in refused.stderr


def test_labels_that_stop_are_an_incident_even_at_ten_an_hour(report):
    rng, events = scored(240 * 20, days=20, swing=0.7)
    labels = labels_of(events, rng.exponential(HOUR, len(events)))
    outage = labels.timestamp.between(MONDAY + 12 * DAY, MONDAY + 15 * DAY)
    assert report(events.drop(columns="truth"), labels)["incidents"] == []
    (incident,) = report(events.drop(columns="truth"), labels[~outage])["incidents"]
    assert (incident["kinds"], incident["ended"]) == (["labels_stopped"], "recovered")
    assert incident["alarm_time"].startswith("2024-05-11T0")
    assert incident["end_time"].startswith("2024-05-14T0")


def test_a_wait_that_is_too_short_is_an_incident_across_a_restart(tmp_path):
    rng, events = scored(7000, days=40)
    labels = labels_of(events, rng.uniform(2, 21, len(events)) * DAY)
    events.drop(columns="truth").to_csv(tmp_path / "predictions.csv", index=False)
    labels.to_csv(tmp_path / "labels.csv", index=False)
    options = "serve", "predictions.csv", "--labels=labels.csv", "--id=id", "--state-dir=state"
    for _ in range(2):
        with Service(tmp_path, *options) as service:
            found = service.wait_for().metrics_when(lambda it: it.value("incident") == 1)
            (incident,) = json.loads(service.request("/api/report")[1])["incidents"]
            assert service.stop() == 0
        assert found.value("join_wait_needed_seconds") == pytest.approx(21 * DAY, rel=0.02)
        assert incident["kinds"] == ["labels_unmatched"]
        assert "--label-wait 21d" in incident["summary"]


@pytest.mark.parametrize("faulty", [False, True])
def test_calibration_is_tested_although_one_class_is_labelled_sooner(report, faulty):
    rng, events = scored(60_000, days=30, swing=0.8)
    if faulty:
        events.loc[40_000:, "truth"] = 1 * (rng.random(20_000) < events.score[40_000:] ** 0.6)
    labels = labels_of(events, rng.uniform(0.5, 1, len(events)) * np.where(events.truth, DAY, HOUR))
    found = report(events.drop(columns="truth"), labels)
    states = found["series"][0]["drift_state"]
    assert states["calibration"] == states["prevalence"] == ("drifting" if faulty else "fine")
    assert len(found["incidents"]) == faulty
