"""rocstream.spark on real Spark, against scikit-learn and the single-process answer."""

import json
import re
from datetime import datetime

import numpy as np
import pandas as pd
import pytest
from pyspark.ml.linalg import Vectors
from sklearn import metrics

from benchmarks.harness import labelled_scores
from examples import spark_history
from rocstream import Reference, ScoreHistogram
from rocstream import evaluation as local
from rocstream.snapshot import SeriesKey
from rocstream.spark import evaluate
from tests.serving import run
from tests.spark_session import shared_session

FIELDS = {"score": ["gbm", "linear"], "by": ["country", "user.tier"], "weight": "weight"}
OPTIONS = [*("--score", "gbm", "--score", "linear"), *("--by", "country", "--by", "user.tier")]
OPTIONS += ["--weight", "weight", "--pos-label", "fraud"]


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    return shared_session(tmp_path_factory.getbasetemp())


@pytest.fixture(scope="module")
def history():
    """From January to March, in order of time, with two versions of two models."""
    size, rng = 12_000, np.random.default_rng(0)
    y_true, y_score = labelled_scores(size)
    return pd.DataFrame(
        {
            "timestamp": pd.date_range("2024-01-01", "2024-03-31", size, tz="UTC").as_unit("us"),
            "model": rng.choice(["v1", "v2"], size),
            "gbm": y_score,
            "linear": (y_score + rng.normal(0, 0.3, size)).round(1),
            "label": np.where(y_true, "fraud", "ok"),
            "weight": rng.choice([0, 0.5, 1, 3], size),
            "country": rng.choice(np.array(["NZ", None]), size),
            "user": [{"tier": 1.0, "notes": "unread"}] * size,
            "payload": "unread",
        }
    )


@pytest.fixture(scope="module")
def history_file(history, tmp_path_factory):
    path = tmp_path_factory.mktemp("spark") / "history.parquet"
    history.to_parquet(path)
    return path


@pytest.fixture(scope="module")
def monthly(spark, history_file):
    frame = spark.read.parquet(str(history_file)).repartition(3)
    return evaluate(frame, **FIELDS, pos_label="fraud", period="month", threshold=0.3)


def small(spark, rows, schema):
    return spark.createDataFrame(spark.sparkContext.parallelize(rows, 1), schema)


def report(*arguments):
    done = run("report", *arguments, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout), done.stderr


def test_each_model_segment_and_month_agrees_with_scikit_learn(monthly, history):
    table = monthly.table("events", "roc_auc", "average_precision", "recall").collect()
    keys = [(row.model, row.segment or "", row.period) for row in table]
    assert keys == sorted(set(keys)) and len(keys) == 4 * 3 * 3
    segments = "country=" + history.country.fillna("(none)") + ",user.tier=1"
    for row in table:
        version, column = row.model.split("/")
        part = history[
            (history.model == version)
            & (history.timestamp.dt.month == row.period.month)
            & ((segments == row.segment) | (row.segment is None))
            & (history.weight > 0)
        ]
        y_true, y_score, weights = (
            part.label == "fraud",
            part[column],
            {"sample_weight": part.weight},
        )
        assert row.period == datetime(2024, row.period.month, 1)
        assert row[3:] == pytest.approx(
            (
                len(part),
                metrics.roc_auc_score(y_true, y_score, **weights),
                metrics.average_precision_score(y_true, y_score, **weights),
                metrics.recall_score(y_true, y_score >= 0.3, **weights),
            ),
            abs=1e-12,
        )


def test_a_saved_result_is_the_reference_of_each_series_of_a_report(
    monthly, history, history_file, tmp_path
):
    monthly.save(tmp_path / "reference")
    saved = Reference.from_bytes((tmp_path / "reference").read_bytes()).histograms
    series = report(history_file, *OPTIONS)[0]["series"]
    assert {key: bins.events for key, bins in saved.items()} == {
        SeriesKey(part["model"], part["segment"]): part["events"] for part in series
    }

    # Reversed from its first event, so that only an outside reference can tell.
    history.assign(gbm=1 - history.gbm).to_parquet(tmp_path / "live.parquet")
    live, log = report(tmp_path / "live.parquet", *OPTIONS, "--reference", tmp_path / "reference")
    assert "the reference has no" not in log
    for part in live["series"]:
        drifted = "roc_auc" in {episode["kind"] for episode in part["drift"]}
        assert drifted == part["model"].endswith("gbm"), part
        assert part["estimated_roc_auc"] is not None or part["model"].endswith("linear")


def test_a_histogram_covers_the_chosen_periods(monthly, history):
    part = history[(history.model == "v2") & (history.timestamp.dt.month == 2)]
    part = part[part.country == "NZ"]
    found = monthly.histogram(
        "v2/gbm", "country=NZ,user.tier=1", start="2024-02-01", end=datetime(2024, 3, 1)
    )
    expected = metrics.roc_auc_score(part.label == "fraud", part.gbm, sample_weight=part.weight)
    assert found.roc_auc() == pytest.approx(expected, abs=1e-12)


def test_questions_that_the_result_cannot_answer(monthly):
    with pytest.raises(KeyError, match=r"name the model; there are: model 'v1/gbm'; "):
        monthly.histogram()
    with pytest.raises(KeyError, match=r"no series matches; .*'country=NZ,user.tier=1'"):
        monthly.histogram("v1/gbm", "NZ")
    with pytest.raises(ValueError, match="would have 12 series"):
        monthly.reference(max_series=11)
    with pytest.raises(ValueError, match="no period begins"):
        monthly.reference(start="2025-01-01")
    with pytest.raises(ValueError, match=r"no metric 'auc'; metrics: .*roc_auc"):
        monthly.table("auc")


def test_many_partitions_give_the_bins_of_one_process_and_shuffle_no_rows(spark, tmp_path):
    y_true, y_score = labelled_scores(300_000)
    columns = {"score": y_score, "label": y_true, "timestamp": 0, "payload": "unread"}
    pd.DataFrame(columns).to_parquet(tmp_path / "rows.parquet", row_group_size=25_000)
    frame = spark.read.parquet(str(tmp_path))
    spark.conf.set("spark.sql.files.maxPartitionBytes", 1 << 18)
    executions = spark._jsparkSession.sharedState().statusStore()
    try:
        assert frame.rdd.getNumPartitions() >= 10
        before = executions.executionsCount()
        result = evaluate(frame, max_bins=2048)
    finally:
        spark.conf.unset("spark.sql.files.maxPartitionBytes")

    expected = ScoreHistogram(2048)
    expected.update_many(y_true, y_score)
    (row,) = result.histograms.collect()
    found = ScoreHistogram.from_bytes(bytes(row.histogram))
    assert (row.model, result.events, result.rejected) == ("score", 300_000, {})
    for column in ("score", "positive", "negative"):
        np.testing.assert_array_equal(*(getattr(part.bins(), column) for part in (found, expected)))
    low, high = found.roc_auc_bounds()
    assert low <= metrics.roc_auc_score(y_true, y_score) <= high

    spark.sparkContext._jsc.sc().listenerBus().waitUntilEmpty()
    ran = executions.executionsList()
    plans = [ran.apply(n).physicalPlanDescription() for n in range(before, ran.size())]
    (plan,) = [part for part in plans if "Scan parquet" in part]
    tree = plan.partition("== Initial Plan ==")[2].partition("\n\n")[0]
    steps = re.findall(r"([A-Z][A-Za-z ]+?) +\(\d+\)", tree)
    assert steps == ["MapInArrow", "Sort", "Exchange", "MapInArrow", "Project", "Scan parquet"]
    assert "ReadSchema: struct<score:double,label:bigint>" in plan


def test_bad_rows_are_counted_and_logged_and_undefined_values_are_null(spark, caplog):
    day = "2024-05-01T23:30:00Z"
    rows = [(0.3, "0", day), (0.6, "0", day), (0.5, "1", day), (0.2, "0", "2024-05-02")]
    rows += [(float("nan"), "1", day), (None, "1", day), (0.9, None, day), (0.9, "maybe", day)]
    rows += [(0.9, "1", "yesterday"), (0.9, "1", None)]
    result = evaluate(small(spark, rows, "Score double, label string, at string"), **BY_DAY)
    assert result.events == 10
    assert result.rejected == {"bad_score": 2, "bad_time": 2, "missing_label": 1, "bad_label": 1}
    assert "skipped 1 of 10 rows (bad_label), such as field 'label': label 'maybe'" in caplog.text
    assert [tuple(row) for row in result.table("events", "positives", "roc_auc").collect()] == [
        ("score", datetime(2024, 5, 1), 3, 1, 0.5),
        ("score", datetime(2024, 5, 2), 1, 0, None),
    ]


BY_DAY = {"period": "day", "time": "at"}
ONE_ROW = "score double, label string, weight int, at int"


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ([], {"score": "p"}, r"no field 'p' \(set it with score=\); .* 'score', 'label', 'weight'"),
        ([], {"period": "day"}, r"no field 'timestamp' \(set it with time=\); .* 'at'"),
        ([], {"period": "daily"}, "period must be one of minute, hour, day"),
        ([], {"max_bins": None}, "max_bins cannot be None"),
        ([], {"classes": ["a"]}, "give 2 to 1000 classes"),
        ([], {}, "no usable row: it is empty"),
        ([(0.5, "fraud", 1, 0)], {}, r"no usable row: .*\(bad_label\).*'fraud'.*pos_label"),
        ([(0.5, "1", 0, 0)], {"weight": "weight"}, "no usable row: every weight is zero"),
        ([(0.5, "1", 1, 20240131)], BY_DAY, "may be a date.*time_format='?%Y%m%d"),
    ],
)
def test_refusals_name_the_cause(spark, rows, options, message):
    with pytest.raises(ValueError, match=message):
        evaluate(small(spark, rows, ONE_ROW), **options)


def test_fields_and_versions_give_the_table_of_one_process(spark, history, tmp_path):
    events = history.rename(columns={"model": "model_version"}).assign(shop=history.country)
    events.loc[::9, "label"] = "refund"
    events.to_parquet(tmp_path / "events.parquet")
    options = {"by_each": ["country", "shop"], "by": "user.tier", "period": "month"}
    options |= {"score": "gbm", "pos_label": "fraud", "neg_label": ["ok", "refund"]}
    result = evaluate(spark.read.parquet(str(tmp_path)).repartition(2), **options)
    found, expected = result.table().toArrow(), local.evaluate(events, **options).table()
    assert found.column_names[:4] == ["model", "field", "segment", "period"]
    assert found.to_pylist() == expected.to_pylist() and len(found) == 8 * 3

    second = events[events.model_version == "v2"]
    expected = metrics.roc_auc_score(second.label == "fraud", second.gbm)
    assert result.histogram(segment="v2").roc_auc() == pytest.approx(expected, abs=1e-12)
    with pytest.raises(KeyError, match="name the field"):
        result.histogram(segment="NZ")
    assert result.histogram(segment="NZ", field="shop").events == (events.shop == "NZ").sum()
    assert {key.field for key in result.reference().histograms} == {None, "country", "shop"}


def test_a_third_label_is_noticed_across_tasks(spark):
    rows = [(0.9, "fraud"), (0.1, "legit"), (0.8, "fraud"), (0.2, "review")]
    frame = spark.createDataFrame(spark.sparkContext.parallelize(rows, 2), ["score", "label"])
    with pytest.raises(ValueError, match=r"'legit', 'review'.*neg_label="):
        evaluate(frame, pos_label="fraud")


def test_a_stream_is_refused(spark):
    with pytest.raises(ValueError, match="foreachBatch"):
        evaluate(spark.readStream.format("rate").load())


def test_names_are_never_read_as_sql(spark):
    name = "p.`1` + x"
    rows = [(0.1, 0, "a'b", {"k": 7}), (0.9, 1, "a'b", {"k": 7})]
    frame = small(spark, rows, "p float, label int, model string, tags map<string,int>")
    result = evaluate(frame.withColumnRenamed("p", name), name, by="tags.k")
    assert result.histogram("a'b", 7).roc_auc() == 1


def test_multiclass_from_mllib_vectors(spark):
    rng = np.random.default_rng(1)
    y_true = rng.integers(3, size=300)
    y_score = rng.dirichlet(np.ones(3), 300) + 0.3 * np.eye(3)[y_true]
    y_score = np.c_[y_score / 1.3, np.zeros(300)]
    rows = [(Vectors.dense(s), float(y)) for s, y in zip(y_score, y_true, strict=True)]
    rows[0] = Vectors.sparse(4, dict(enumerate(y_score[0, :3]))), rows[0][1]
    frame = small(spark, [*rows, (None, 0.0)], ["probability", "label"])
    result = evaluate(frame, "probability", classes=range(4))
    table = result.table("roc_auc", "weighted_roc_auc", "classes_left_out").collect()

    def expected(average):
        return metrics.roc_auc_score(y_true, y_score[:, :3], multi_class="ovr", average=average)

    assert result.rejected == {"bad_score": 1}
    assert [row["class"] for row in table] == [None, "0", "1", "2", "3"]
    assert table[0][2:] == pytest.approx((expected("macro"), expected("weighted"), 1))
    assert [row.roc_auc for row in table[1:]] == pytest.approx([*expected(None), None])

    third = evaluate(frame, "probability", pos_label=2.0, neg_label="*").histogram()
    assert third.roc_auc() == pytest.approx(expected(None)[2])
    with pytest.raises(ValueError, match="is of size 4, not 2: name its classes with classes="):
        evaluate(frame, "probability")
    with pytest.raises(ValueError, match=r"as in score='probability\.1'"):
        evaluate(frame, "probability", pos_label="fraud")


def test_the_history_example_saves_a_reference_for_any_model(spark, tmp_path, capsys):
    spark_history.main(tmp_path / "reference")
    shown = [line.replace(" ", "").split("|")[1:-1] for line in capsys.readouterr().out.split("\n")]
    roc_auc = {(row[1], row[2][:10]): float(row[4]) for row in shown if row[:1] == ["probability"]}
    assert roc_auc.pop(("NZ", "2024-01-22")) < 0.7 < roc_auc.pop(("NULL", "2024-01-22"))
    assert len(roc_auc) == 10 and min(roc_auc.values()) > 0.83
    reference = Reference.from_bytes((tmp_path / "reference").read_bytes())
    assert reference.find(SeriesKey("score", "NZ")).events == 15_000
