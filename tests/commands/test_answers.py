"""What a report answers beyond its main figures: periods, the reference and requirements."""

import json

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from sklearn import metrics

from benchmarks.harness import labelled_scores
from rocstream.cli import main
from rocstream.monitor import periods
from tests.oracles import delong_covariance

EIGHT = "label,score\n1,.9\n0,.2\n1,.7\n0,.75\n0,.1\n1,.4\n0,.3\n0,.55\n"


@pytest.fixture
def report(tmp_path, capsys, monkeypatch):
    """Run the command on a data frame or CSV text. Gives its status, its JSON and its errors."""
    monkeypatch.chdir(tmp_path)

    def call(events, *options):
        text = events if isinstance(events, str) else events.to_csv(index=False)
        (tmp_path / "events.csv").write_text(text)
        status = main(["report", "events.csv", "--json", *options])
        output = capsys.readouterr()
        return status, json.loads(output.out or "null"), output.err

    return call


@pytest.fixture
def events():
    y_true, y_score = labelled_scores(3000)
    times = pd.date_range("2024-01-15", "2024-03-20", 3000).as_unit("us")
    return pd.DataFrame({"id": range(3000), "timestamp": times, "score": y_score, "label": y_true})


def assert_is_difference(found, a, b):
    difference = metrics.roc_auc_score(a.label, a.score) - metrics.roc_auc_score(b.label, b.score)
    variance = sum(
        delong_covariance(it.label.to_numpy(bool), it.score.to_numpy()).item() for it in (a, b)
    )
    assert found["roc_auc_difference"] == approx(difference)
    assert found["roc_auc_difference_upper"] == approx(difference + 1.959964 * variance**0.5)


def test_each_period_has_its_values_and_its_change(report, events):
    events["shop"] = np.arange(3000) % 2
    series = report(events.sample(frac=1, random_state=0), "--period=month", "--by=shop")[1][
        "series"
    ]
    for found, rows in zip(series, [events, events[::2], events[1::2]], strict=True):
        months = [month for _, month in rows.groupby(rows.timestamp.dt.month)]
        starts = [period["start"] for period in found["periods"]]
        assert starts == [f"2024-0{month}-01T00:00:00Z" for month in (1, 2, 3)]
        assert [period["events"] for period in found["periods"]] == [*map(len, months)]
        assert found["periods"][0]["roc_auc_difference"] is None
        assert_is_difference(found["periods"][2], months[2], months[1])


def test_a_late_and_corrected_label_counts_in_the_period_of_its_prediction(report, events):
    labels = events[["id", "label", "timestamp"]]
    wrong = labels.assign(label=1 - labels.label, timestamp=labels.timestamp + pd.Timedelta("9D"))
    right = labels.assign(timestamp=labels.timestamp + pd.Timedelta("20D"))
    pd.concat([wrong[::3], right]).to_csv("labels.csv", index=False)
    joined = report(
        events.drop(columns="label"), "--period=month", "--labels=labels.csv", "--id=id"
    )
    direct = report(events, "--period=month")
    found, expected = (
        [(it["start"], it["events"], it["roc_auc"]) for it in result[1]["series"][0]["periods"]]
        for result in (joined, direct)
    )
    assert found == expected


def test_a_multiclass_model_has_periods_and_a_reference(report, events):
    events = events.assign(
        a=events.score, b=1 - events.score, label=np.where(events.label, "a", "b")
    )
    options = "--classes=a,b", "--score=a", "--score=b", "--period=year", "--reference=events.csv"
    (found,) = report(events, *options)[1]["series"]
    assert found["periods"][0]["roc_auc"] == found["reference"]["roc_auc"] == found["roc_auc"]
    assert found["classes"][1]["reference"]["roc_auc_difference"] == 0


def test_periods_have_limits(report, events, monkeypatch):
    exact = report(events, "--period=month")[1]["series"][0]["periods"][1]
    monkeypatch.setattr(periods, "MAX_REPORT_BINS", 1500)
    binned = report(events, "--period=month")[1]["series"][0]["periods"][1]
    assert 0 < abs(binned["roc_auc"] - exact["roc_auc"]) < binned["roc_auc_binning_error"]
    monkeypatch.setattr(periods, "MAX_REPORT_GROUPS", 100)
    assert "give a longer --period" in report(events, "--period=hour")[2]
    assert "needs times" in report(EIGHT, "--period=day")[2]
    assert "one of minute" in report(events, "--period=1d")[2]


def test_the_reference_is_shown_with_the_difference(report, events):
    events[:1000].to_csv("reference.csv", index=False)
    (series,) = report(events[1000:], "--reference=reference.csv")[1]["series"]
    assert series["reference"]["events"] == 1000
    assert_is_difference(series["reference"], events[1000:], events[:1000])


@pytest.mark.parametrize(
    ("conditions", "status", "message"),
    [
        (["roc_auc>=0.8", "roc_auc <= .8", "events>=8"], 0, ""),
        (
            ["events>=8", "roc_auc>=0.85"],
            3,
            "'score' does not meet roc_auc>=0.85: the value is 0.8",
        ),
        (["brier_score<=1e-2"], 3, "brier_score<=1e-2"),
        (["estimated_roc_auc>=0"], 3, "undefined"),
        (["roc_auc"], 1, "needs the quotes"),
        (["roc_auc>0.5"], 1, "not a condition"),
        (["auc>=0.5"], 1, "no value 'auc'; values: events"),
    ],
)
def test_requirements_set_the_status(report, conditions, status, message):
    found = report(EIGHT, *(f"--require={text}" for text in conditions))
    assert found[0] == status and message in found[2] and (found[1] is None) == (status == 1)


def test_every_model_must_meet_a_requirement_and_no_segment_need(report):
    events = "model,shop,label,score\na,x,1,.9\na,y,0,.1\nb,x,1,.9\n"
    status, found, _ = report(events, "--require=roc_auc>=0.9", "--by=shop")
    assert status == 3
    assert [(it["model"], it["met"]) for it in found["requirements"]] == [("a", True), ("b", False)]


def test_a_review_budget(report):
    (series,) = report(EIGHT, "--best-threshold=top:25%")[1]["series"]
    assert (series["best_threshold"], series["best_threshold_precision"]) == (0.75, 0.5)


@pytest.mark.parametrize("page", ["events.csv", "./link.html", "hard.html", "other.csv"])
def test_the_page_never_overwrites_data(report, tmp_path, page):
    report(EIGHT)
    (tmp_path / "link.html").symlink_to("events.csv")
    (tmp_path / "hard.html").hardlink_to("events.csv")
    (tmp_path / "other.csv").write_text(EIGHT)
    status, _, errors = report(EIGHT, f"--html={page}")
    assert status == 1 and "would overwrite" in errors
    assert (tmp_path / page).read_text() == EIGHT


def test_the_page_replaces_a_page(report):
    assert [report(EIGHT, "--html=page")[0] for _ in range(2)] == [0, 0]
