"""A report as JSON and as text."""

import json
from dataclasses import replace

from rocstream import Monitor
from rocstream.outputs.report import Report
from tests.outputs.simulated import incident, sample, with_fields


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
