"""A report as JSON and as text."""

import json
from dataclasses import replace

import numpy as np
import pytest

from rocstream import Monitor
from rocstream.outputs.report import Report
from rocstream.outputs.tables import report_text
from tests.outputs.simulated import START, incident, sample, with_fields
from tests.serving import run


def snapshot(*incidents, windows=("all",)):
    monitor = Monitor(windows)
    monitor.update_many(*sample(200), model="fraud", segment=["country=de", "country=fr"] * 100)
    return replace(with_fields(monitor.snapshot()), incidents=incidents)


def test_the_json_has_incidents_and_fields():
    untimed = incident(began_time=None, alarm_time=None, causes=(), ended="accepted")
    data = json.loads(Report("", snapshot(incident(), untimed)).json())
    expected = {
        "model": "fraud",
        "kinds": ["roc_auc", "score"],
        "began_time": "2023-11-14T23:13:20Z",
        "alarm_time": "2023-11-14T23:28:20Z",
        "end_time": None,
        "ended": None,
        "causes": [{"field": "country", "segment": "de", "usual": 0.91, "current": 0.58}],
        "summary": "Ranking got worse in country de.",
    }
    first, second = data["incidents"]
    assert {name: first[name] for name in expected} == expected
    assert (second["began_time"], second["causes"], second["ended"]) == (None, [], "accepted")
    names = [(series["field"], series["segment"]) for series in data["series"]]
    assert names == [(None, None), ("country", "de"), ("country", "fr")]


def test_a_service_reports_its_first_window_at_the_top():
    data = Report("", snapshot(windows=[50, "1h"])).data()
    whole = data["series"][0]
    assert (data["window"], whole["events"], whole["windows"]["1h"]["events"]) == ("50", 50, 200)


def test_incidents_lead_the_text_with_open_ones_first():
    ended = incident(summary="It \x1b[2J was.", ended="retired", end_time=START, end_event=1)
    sections = report_text(Report("log", snapshot(incident(), ended))).split("\n\n")
    assert sections[1].splitlines()[:8] == [
        "Incidents",
        "  fraud: Ranking got worse in country de.",
        "    began  2023-11-14T23:13:20Z",
        "    alarm  2023-11-14T23:28:20Z",
        "    ended  ongoing",
        "    size   -0.330 in ROC AUC",
        "    where  country de",
        "  fraud: It \\x1b[2J was.",
    ]
    assert "Incidents: too few events to tell." in report_text(Report("log", snapshot()))


@pytest.mark.parametrize(
    ("y_score", "options", "said"),
    [
        ([0, 0, 1, 1, 0, 1], {}, "look like predicted classes"),
        ([0.9, 0.6, 0.7, 0.8, 0.55, 0.95], {}, "probability of the predicted class"),
        ([0.1, 0.2, 0.3, 0.6, 0.7, 0.8], {"weight": [1, 2, 1, 1, 1, 1]}, "are weighted"),
        ([0.9, 0.8, 0.7, 0.3, 0.2, 0.1], {}, "classes are swapped"),
    ],
)
def test_a_likely_mistake_is_named(y_score, options, said):
    def text(y_score, **options):
        monitor = Monitor(["all"])
        for _ in range(5):
            monitor.update_many([0, 0, 0, 1, 1, 1], y_score, **options)
        return " ".join(report_text(Report("", monitor.snapshot())).split())

    assert said in text(y_score, **options)
    assert said not in text([0.1, 0.2, 0.3, 0.6, 0.7, 0.8])


def test_swapped_class_columns_are_named():
    y_true = np.arange(90) % 3
    monitor = Monitor(["all"], classes=["cat", "dog", "fox"])
    monitor.update_many(np.array(["cat", "dog", "fox"])[y_true], np.eye(3)[y_true][:, [1, 0, 2]])
    (note,) = Report("", monitor.snapshot()).data()["series"][0]["advice"]
    assert "cat and dog, as when classes are swapped" in note


@pytest.mark.parametrize(
    ("names", "successive"),
    [(np.repeat(["v1", "v2", "v3"], 200), True), (["a", "b", "c"] * 200, False)],
)
def test_names_that_follow_one_another_may_be_versions(names, successive):
    monitor = Monitor(["all"])
    monitor.update_many(*sample(600), model=names, time=START + 60 * np.arange(600))
    text = " ".join(report_text(Report("", monitor.snapshot(), model_field="name")).split())
    assert ("--model-version name --model ''" in text) == successive


def test_ids_that_never_match_are_named(tmp_path):
    (tmp_path / "scores.csv").write_text("id,score\n1,0.2\n2,0.9\n")
    (tmp_path / "labels.csv").write_text("id,label\norder-1,0\norder-2,1\n")
    done = run("report", "scores.csv", "--labels=labels.csv", "--id=id", cwd=tmp_path)
    assert "No label has matched a prediction" in done.stdout, done.stderr


def test_the_first_model_seen_is_the_champion():
    y_true, y_score = sample(400)
    monitor = Monitor(["all"])
    monitor.update_many(y_true, y_score, model=["champion", "challenger"] * 200)
    (comparison,) = Report("", monitor.snapshot()).data()["comparisons"]
    assert (comparison["champion"], comparison["verdict"]) == ("champion", "undecided")
