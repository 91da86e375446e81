import fcntl
import json
import os
import pty
import struct
import subprocess
import termios
import time

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from rocstream import compare
from rocstream.cli import main
from rocstream.sources import reading, sorting
from tests.scores.test_histogram import histogram
from tests.serving import COMMAND, run
from tests.streams import auc_of, precision_of, stream, write_lines
from tests.support import shared_file


@pytest.fixture
def report(capsys, tmp_path):
    """Run the command on a file, a data frame or CSV text, and give its JSON or its text."""

    def call(events, *options, text=False):
        if isinstance(events, str):
            (tmp_path / "events.csv").write_text(events)
            events = tmp_path / "events.csv"
        elif isinstance(events, pd.DataFrame):
            events.to_csv(tmp_path / "events.csv", index=False)
            events = tmp_path / "events.csv"
        status = main(["report", str(events), *map(str, options), *["--json"] * (not text)])
        output = capsys.readouterr()
        if status:
            return output.err
        return output.out if text else json.loads(output.out)

    return call


def test_real_data(report):
    path, models = shared_file("elec2_events.csv.gz"), ("--score=score_logreg", "--score=score_gbm")
    found, events = report(path, *models, "--by=segment", "--window=1344"), pd.read_csv(path)
    assert (found["events"], found["rejected"]) == (38_516, {})
    assert [series["segment"] for series in found["series"]] == [None, "weekday", "weekend"] * 2
    for series in found["series"]:
        part = events[events.segment == series["segment"]] if series["segment"] else events
        assert (series["events"], series["positives"]) == (len(part), part.label.sum())
        assert series["roc_auc"] == auc_of(
            part, series["model"], 1e-6 if series["segment"] else 1e-12
        )
        assert series["windows"]["1344"]["average_precision"] == precision_of(
            part.tail(1344), series["model"]
        )
    expected = compare(events.label, events.score_gbm, events.score_logreg)
    assert found["comparisons"][0]["z"] == pytest.approx(expected.z)
    text = report(path, *models, text=True)
    assert all(part in text for part in ("0.78235", "0.75750", "roc_auc", "1997-"))


@pytest.mark.parametrize("suffix", ["csv", "csv.gz", "tsv", "json", "jsonl", "jsonl.gz", "parquet"])
def test_every_format_gives_the_same(report, tmp_path, suffix):
    events, path = stream(500), tmp_path / f"events.{suffix}"
    if suffix == "parquet":
        events.to_parquet(path)
    elif "json" in suffix:
        events.to_json(path, orient="records", lines="jsonl" in suffix)
    else:
        events.to_csv(path, index=False, sep="\t" if suffix == "tsv" else ",")
    (series,) = report(path)["series"]
    assert (series["model"], series["segment"], series["estimated_roc_auc"]) == (
        "score",
        None,
        None,
    )
    assert (series["roc_auc"], series["average_precision"]) == (
        auc_of(events),
        precision_of(events),
    )


def test_a_large_json_file_is_decoded_in_a_second_process(report, tmp_path, monkeypatch):
    events = stream(30_000)
    events.loc[7, "score"] = np.nan
    path = write_lines(events, tmp_path / "events.jsonl")
    expected = report(path, "--by=region")
    monkeypatch.setattr(reading, "worth_a_process", lambda path: True)
    assert report(path, "--by=region") == expected
    assert "no field 'country'" in report(path, "--by=country")


def test_standard_input():
    events = stream(500)
    result = run("report", "-", "--json", input=events.to_json(orient="records", lines=True))
    assert json.loads(result.stdout)["series"][0]["roc_auc"] == auc_of(events)


def test_bad_events_are_skipped_counted_and_logged_once_for_each_reason(report, caplog):
    found = report("label,score\n0,.3\n1,NaN\n0,.6\n1,.5\n,.9\n1,high\n")
    assert (found["events"], found["rejected"]) == (6, {"bad_score": 2, "missing_label": 1})
    assert (found["series"][0]["events"], found["series"][0]["roc_auc"]) == (3, 0.5)
    assert [message.split(" of ")[0] for message in caplog.messages] == [
        "skipped event 2",
        "skipped event 5",
    ]


def test_text_labels_need_the_positive_one_named(report):
    rows = "label,score\nfraud,.9\nok,.2\nfraud,.5\nok,.6\nok,.1\n"
    assert "no event is usable" in report(rows) and "--pos-label" in report(rows)
    assert report(rows, "--pos-label=fraud")["series"][0]["roc_auc"] == pytest.approx(5 / 6)
    assert "well under 0.5" not in report(rows, "--pos-label=fraud", text=True)
    assert "label 'frod' there are 'fraud', 'ok'" in report(rows, "--pos-label=frod")


def test_weights_and_the_threshold(report):
    (series,) = report(
        "label,score,w\n1,.9,1\n0,.7,5\n1,.4,2\n0,.1,1\n", "--weight=w", "--threshold=.4"
    )["series"]
    found = [series[name] for name in ("roc_auc", "average_precision", "precision", "recall")]
    assert found == pytest.approx([4 / 9, 7 / 12, 3 / 8, 1])


def test_one_class_is_null_with_counts(report):
    (series,) = report("label,score\n0,.1\n0,.2\n0,.3\n")["series"]
    assert [series[name] for name in ("roc_auc", "events", "positives")] == [None, 3, 0]


@pytest.mark.parametrize(
    ("rows", "options", "causes"),
    [
        ("truth,proba\n1,.5\n", [], ["'score'", "truth", "proba"]),
        ("label,score\n1,.5\n", ["--by=country"], ["'country'", "label"]),
        ("label,score\n", [], ["no events"]),
        (None, [], ["events.csv", "No such file"]),
        ("label,score\n1,.5\n", ["--reference=absent.csv"], ["absent.csv", "No such file"]),
    ],
)
def test_a_failure_names_its_cause_with_no_traceback(tmp_path, rows, options, causes):
    if rows:
        (tmp_path / "events.csv").write_text(rows)
    result = run("report", "events.csv", *options, cwd=tmp_path)
    assert (result.returncode, result.stdout) == (1, "")
    assert all(cause in result.stderr for cause in causes) and "Traceback" not in result.stderr


def test_rare_positives_lead_with_precision_and_flipped_labels_are_questioned(report):
    events = stream(5000)
    text = report(events[(events.label == 0) | (events.id % 20 == 0)], text=True)
    assert text.index("avg precision") < text.index("ROC AUC") and "ROC AUC flatters" in text
    text = report(events, "--pos-label=0", text=True)
    assert text.index("ROC AUC") < text.index("avg precision") and "well under 0.5" in text


def test_names_cannot_control_the_terminal(report):
    text = report(stream(50).assign(model="a\x1b[2J\nb"), text=True)
    assert "\x1b" not in text and "a\\x1b[2J\\nb" in text


def test_multiclass_from_columns_a_list_or_an_object(report, tmp_path):
    rows, classes = pd.read_csv(shared_file("hpc_cv.csv")), ["VF", "F", "M", "L"]
    options = "--label=obs", "--classes=" + ",".join(classes)
    nested = rows.assign(
        listed=rows[classes].values.tolist(), named=rows[classes].to_dict("records")
    )
    path = tmp_path / "nested.jsonl"
    path.write_text("\n".join(map(json.dumps, nested.to_dict("records"))))
    for found in (
        report(rows, *options),
        report(path, *options, "--score=listed"),
        report(path, *options, "--score=named"),
    ):
        (series,) = found["series"]
        assert (series["roc_auc"], series["weighted_roc_auc"]) == pytest.approx(
            (0.869263627712, 0.868317867353)
        )
        assert [part["positives"] for part in series["classes"]] == [1769, 1078, 412, 208]
    assert "0.86926" in report(rows, *options, text=True)


@pytest.mark.parametrize("order", ["newest first", "by region", "shuffled"])
def test_a_file_out_of_order_gives_the_episodes_of_the_sorted_one(report, monkeypatch, order):
    monkeypatch.setattr(sorting, "_RUN_SCORES", 10_000)
    monkeypatch.setattr(sorting, "_BLOCK_EVENTS", 3000)
    monkeypatch.setattr(sorting, "_BATCH_EVENTS", 5000)
    events = stream(200_000, degraded=(0.4, 0.6))
    expected = report(events, "--window=5m", "--window=1000")
    moved = {
        "newest first": events[::-1],
        "by region": events.sort_values("region"),
        "shuffled": events.sample(frac=1, random_state=0),
    }
    found = report(moved[order], "--window=5m", "--window=1000")
    assert (expected["sorted_by_time"], found["sorted_by_time"]) == (False, True)
    ours, theirs = found["series"][0], expected["series"][0]
    assert ours["drift"] == theirs["drift"]
    for window in ("5m", "1000"):
        assert ours["windows"][window] == pytest.approx(theirs["windows"][window])
    (episode,) = (part for part in ours["drift"] if part["kind"] == "roc_auc")
    assert 80_000 < episode["start_event"] < 85_000 and 120_000 < episode["end_event"] < 140_000
    assert episode["start_time"].startswith("2024-05-01T12:1")


def test_a_time_window_is_refused_where_no_event_has_a_time(report):
    events = stream(300).rename(columns={"timestamp": "created"})
    assert "the window 1h needs times" in report(events, "--window=100", "--window=1h")
    assert report(events, "--window=100", "--window=all")["events"] == 300


def test_a_row_with_no_time_does_not_empty_the_windows(report):
    events = stream(300)
    events.loc[[0, 100, 299], "timestamp"] = np.nan
    assert report(events, "--window=1h")["series"][0]["windows"]["1h"]["events"] == 300


@pytest.mark.parametrize("kind", ["events", "events without segments", "histogram"])
def test_a_reference_finds_drift_that_was_there_from_the_start(report, tmp_path, kind):
    healthy, path = stream(20_000, seed=1), tmp_path / "reference"
    if kind == "histogram":
        path.write_bytes(histogram(healthy.label, healthy.score).to_bytes())
    else:
        path = write_lines(
            healthy if kind == "events" else healthy[["label", "score"]],
            tmp_path / "reference.jsonl",
        )
    broken = stream(20_000, degraded=(0, 1)).assign(model="fraud")
    assert report(broken)["series"][0]["drift"] == []
    model, segment, *_ = report(broken, "--reference", path, "--by=region")["series"]
    assert model["drift_state"]["roc_auc"] == "drifting"
    assert (segment["drift_state"]["roc_auc"] == "drifting") == (kind == "events")


def test_an_estimate_for_a_file_with_no_labels(report, tmp_path):
    reference = write_lines(stream(50_000, seed=1), tmp_path / "reference.jsonl")
    shifted = stream(50_000).query("score > 0.15")
    (series,) = report(shifted.drop(columns="label"), "--reference", reference)["series"]
    assert (series["roc_auc"], series["events"], series["predictions"]) == (None, 0, len(shifted))
    assert series["estimated_roc_auc"] == auc_of(shifted, tolerance=0.01)
    assert series["drift_state"]["score"] == "drifting"
    assert "Estimated without labels" in report(
        shifted[["score"]], "--reference", reference, text=True
    )


@pytest.mark.parametrize("timed", [[], ["timestamp"]])
def test_two_files_join_like_a_database(report, tmp_path, timed):
    events = stream(20_000)
    labels = events.sample(frac=0.8, random_state=0)
    repeated = pd.concat([labels, labels[:500]])[["id", "label", *timed]]
    repeated.astype({"id": str}).to_csv(tmp_path / "labels.csv", index=False)
    pd.concat([events, events[:100]]).drop(columns="label").to_parquet(
        tmp_path / "predictions.parquet"
    )
    options = tmp_path / "predictions.parquet", "--labels", tmp_path / "labels.csv", "--id=id"
    found = report(*options, "--score=score", "--score=rival")
    assert [part["roc_auc"] for part in found["series"]] == [
        auc_of(labels),
        auc_of(labels, "rival"),
    ]
    counts = [
        found["join"][name] for name in ("matched", "repeated_labels", "repeated_predictions")
    ]
    assert counts == [16_000, 500, 100]
    assert "Joined 16,000 of 20,000" in report(*options, text=True)


def test_no_label_means_negative_only_once_the_wait_is_over(report, tmp_path):
    events = stream(10_000, per_second=1)
    clicks = events[events.label == 1].assign(timestamp=lambda rows: rows.timestamp + 30)
    path = write_lines(clicks[["id", "label", "timestamp"]], tmp_path / "clicks.jsonl")
    options = events.drop(columns="label"), "--labels", path, "--id=id", "--no-label-is-negative"
    assert "--label-wait" in report(*options)
    (series,) = report(*options, "--label-wait=1000s")["series"]
    assert 9000 < series["events"] < 9040
    assert series["roc_auc"] == auc_of(events[: series["events"]])


class TestDriftThroughTheJoin:
    @pytest.fixture
    def episodes(self, report, tmp_path):
        def join(predictions, labels, *options):
            path = write_lines(labels, tmp_path / "labels.jsonl")
            found = report(predictions.drop(columns="label"), "--labels", path, "--id=id", *options)
            self.series = found["series"][0]
            return [part["kind"] for part in self.series["drift"]]

        return join

    @pytest.mark.parametrize(
        ("wait", "undated"),
        [([], ["timestamp"]), (["--label-wait=1h"], []), (["--label-wait=1h"], ["timestamp"])],
    )
    def test_when_no_label_means_negative(self, episodes, wait, undated):
        events = stream(30_000, per_second=1, degraded=(0.5, 1))
        clicks = events.query("label == 1")[["id", "label", "timestamp"]]
        options = "--no-label-is-negative", *wait
        assert "roc_auc" in episodes(events.drop(columns=undated), clicks, *options)

    def test_positives_that_are_labelled_sooner_raise_no_alarm(self, episodes):
        events = stream(60_000, per_second=0.2)
        delays = np.where(events.label, 3600, 86_400)
        labels = events[["id", "label"]].assign(timestamp=events.timestamp + delays)
        assert episodes(events, labels.sort_values("timestamp")) == []
        assert [*self.series["drift_state"].values()] == ["fine"] * 4

    def test_a_time_window_ends_at_the_newest_pair(self, episodes):
        events = stream(5000, per_second=0.1)
        for predictions in (events, events.drop(columns="timestamp")):
            episodes(predictions, events[:2400][["id", "label", "timestamp"]], "--window=5m")
            assert self.series["windows"]["5m"]["events"] == 30


def test_labels_that_are_all_bad_fail_with_the_cause(report, tmp_path):
    (tmp_path / "labels.csv").write_text("id,label\n1,fraud\n")
    assert "no label is usable" in report(
        stream(9)[["id", "score"]], "--labels", tmp_path / "labels.csv", "--id=id"
    )


def test_a_pipe_gives_the_result_of_the_file(report):
    events = stream(30_000, degraded=(0.5, 1))[::-1]
    events.loc[[100, 200], "timestamp"] = np.nan
    piped = run("report", "-", "--json", "--window=1m", input=events.to_csv(index=False))
    assert json.loads(piped.stdout)["series"] == report(events, "--window=1m")["series"]


def test_drift_can_be_tested_without_the_times(report):
    events = stream(30_000, per_second=10_000, degraded=(0.5, 1))
    assert report(events, "--time=")["series"][0]["drift_state"]["roc_auc"] == "drifting"


def test_mistakes_that_would_pass_in_silence(report):
    assert "no model 'scor'; models found: 'score'" in report(stream(9), "--threshold=scor=0.3")
    assert "--neg-label" in report("label,score\n1,.9\n0,.2\n-1,.5\n")
    rows = "label,a,b\na,.9,.1\nb,.2,.8\n"
    assert report(rows, "--classes=a,b", "--score=b", "--score=a")["series"][0]["roc_auc"] == 1


def test_log_loss_matches_on_a_model_column(report):
    events = stream(3000).rename(columns={"region": "model"})
    for series in report(events)["series"]:
        part = events[events.model == series["model"]]
        assert series["log_loss"] == pytest.approx(metrics.log_loss(part.label, part.score))


def test_a_slow_input_shows_progress_on_a_terminal():
    terminal, its_end = pty.openpty()
    fcntl.ioctl(its_end, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": its_end}
    with subprocess.Popen([*COMMAND, "report", "-"], **pipes) as process:
        os.close(its_end)
        os.set_blocking(terminal, False)
        shown, deadline = b"", time.monotonic() + 60
        while b"events" not in shown and time.monotonic() < deadline:
            process.stdin.write(b'{"label": 1, "score": 0.5}\n')
            process.stdin.flush()
            time.sleep(0.1)
            try:
                shown += os.read(terminal, 1000)
            except BlockingIOError:
                continue
        assert b"events" in shown
        assert b"\r" not in process.communicate()[0]
    os.close(terminal)
