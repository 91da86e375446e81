"""`rocstream.evaluate`, against scikit-learn and the command."""

import json
import logging
from datetime import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pytest import approx
from sklearn import metrics

from benchmarks.harness import labelled_scores
from rocstream.cli import main
from rocstream.evaluation import evaluate


@pytest.fixture(scope="module")
def events():
    """Four weeks from a Monday. The last week's scores are noise."""
    rng, (y_true, y_score) = np.random.default_rng(0), labelled_scores(12_000)
    y_score[9000:] = rng.permutation(y_score[9000:])
    times = pd.date_range("2024-01-01", "2024-01-29", 12_001, inclusive="left").as_unit("us")
    country = pd.Categorical(rng.choice(np.array(["nz", "de", None]), 12_000))
    return pd.DataFrame({"timestamp": times, "score": y_score, "label": y_true, "country": country})


def stored(events, tmp_path):
    events.to_parquet(tmp_path / "events.parquet")
    return tmp_path / "events.parquet"


FORMS = {
    "pandas": lambda events, _: events.assign(notes=[object()] * len(events)),
    "indexed, newest first": lambda events, _: events.set_index("timestamp")[::-1],
    "polars": lambda events, _: pl.from_pandas(events),
    "lazy": lambda events, _: pl.from_pandas(events).lazy(),
    "arrow": lambda events, _: pa.table(events),
    "path": stored,
    "paths": lambda events, tmp_path: [str(stored(events, tmp_path))],
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_what_the_command_gives(events, tmp_path, capsys, caplog, form):
    result = evaluate(FORMS[form](events, tmp_path), by="country")
    assert not caplog.records
    rows = result.table().to_pylist()
    assert [row["segment"] for row in rows] == [None, "(none)", "de", "nz"]
    assert rows[0]["roc_auc"] == approx(metrics.roc_auc_score(events.label, events.score))
    (incident,) = result.incidents
    assert incident.alarm_time > pd.Timestamp("2024-01-22").timestamp()
    main(["report", str(stored(events, tmp_path)), "--by=country", "--json"])
    assert json.loads(capsys.readouterr().out)["incidents"] == json.loads(
        json.dumps(result.to_dict()["incidents"])
    )
    assert logging.getLogger("rocstream.drift").isEnabledFor(logging.WARNING)


def test_periods_are_rows(events):
    table = evaluate(events, by_each="country", period="week").table("events", "average_precision")
    assert table.column_names[:4] == ["model", "field", "segment", "period"]
    week = events[3000:6000][lambda part: part.country == "de"]
    assert table.to_pylist()[9] == {
        "model": "score",
        "field": "country",
        "segment": "de",
        "period": datetime(2024, 1, 8),
        "events": len(week),
        "average_precision": approx(metrics.average_precision_score(week.label, week.score)),
    }


def test_classes_have_a_mean_and_a_row_each():
    frame = {"fox": [0.1, 0.1, 0.6], "cat": [0.7, 0.4, 0.2], "label": ["cat", "fox", "fox"]}
    result = evaluate(frame, ["fox", "cat"], classes=["cat", "fox"])
    assert result.table("roc_auc").select(["class", "roc_auc"]).to_pydict() == {
        "class": [None, "cat", "fox"],
        "roc_auc": [0.875, 1, 0.75],
    }
    assert result.histogram(class_name="fox").positives == 2


def test_labels_references_and_other_options(events, tmp_path):
    before, after = events[:9000], events[9000:].assign(id=range(3000))
    earlier = evaluate(before)
    earlier.save(tmp_path / "reference")
    for reference in before, earlier, earlier.histogram(), tmp_path / "reference":
        result = evaluate(
            after.drop(columns="label"),
            labels=after[["id", "label"]][::-1],
            id="id",
            reference=reference,
            best_threshold="top:100",
            require="roc_auc>=0.8",
        )
        (series,) = result.to_dict()["series"]
        assert series["reference"]["roc_auc"] == approx(earlier.histogram().roc_auc())
    assert series["best_threshold_precision"] == after.nlargest(100, "score").label.mean()
    assert [outcome.met for outcome in result.requirements] == [False]


def test_a_column_of_mixed_types_is_read():
    frame = pd.DataFrame(
        {"label": [1, 0, "pending", None, "1"], "score": [0.9, 0.1, 0.5, 0.5, "0.7"]}
    )
    result = evaluate(frame)
    assert (result.histogram().events, result.rejected) == (3, {"missing_label": 2})


def test_it_has_figures_and_shows_itself_with_names_as_text(events):
    result = evaluate(events[:500].assign(country="<script>x</script>"), by="country")
    assert {"roc", "pr", "history", "segments"} <= result.figures().keys()
    assert "roc" not in evaluate({"label": [1], "score": [0.5]}).figures()
    shown = result._repr_html_()
    assert "<iframe sandbox" in shown and "<script" not in shown
    assert f"{result.histogram().roc_auc():.4f}"[:-1] in repr(result)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"score": "p"}, ValueError, "no field 'p'.*score="),
        ({"period": "daily"}, ValueError, "period.* one of minute"),
        ({"period": "day"}, ValueError, "needs times.*time="),
        ({"label": "kind", "pos_label": "a"}, ValueError, "'b', 'c'.*neg_label="),
        ({"best_threshold": "top"}, ValueError, "best_threshold: .*top:COUNT"),
        ({"classes": ["a"]}, ValueError, "2 to 1000 classes"),
        ({"kafka": "localhost"}, TypeError, "unexpected keyword argument 'kafka'"),
        ({"data": None}, TypeError, "pandas, Polars or Arrow"),
        ({"data": pd.DataFrame({"score": [], "label": []})}, ValueError, "has no events"),
    ],
)
def test_refusals_name_the_cause(options, error, message):
    frame = pd.DataFrame({"score": [0.1, 0.2, 0.3], "label": [0, 1, 1], "kind": [*"abc"]})
    with pytest.raises(error, match=message):
        evaluate(**{"data": frame} | options)


def test_pandas_intervals_periods_and_sparse_columns_are_read_as_they_show():
    frame = pd.DataFrame(
        {
            "label": pd.arrays.SparseArray([0, 1, 0, 1]),
            "score": [0.1, 0.9, 0.6, 0.4],
            "band": pd.cut([1, 2, 11, 12], [0, 10, 20]),
            "month": pd.PeriodIndex(["2024-01"] * 2 + ["2024-02"] * 2, freq="M"),
        }
    )
    table = evaluate(frame, by_each=["band", "month"]).table()
    assert dict(zip(table["segment"].to_pylist(), table["roc_auc"].to_pylist(), strict=True)) == {
        None: 0.75,
        "(0, 10]": 1,
        "(10, 20]": 0,
        "2024-01": 1,
        "2024-02": 0,
    }
