"""Each main job from end to end. `.ci/lowest` also runs these on the oldest dependencies."""

import json

import pandas as pd
import pytest

from rocstream import Monitor, rolling_roc_auc
from tests.serving import Service, run
from tests.streams import auc_of, stream
from tests.support import shared_file


@pytest.mark.parametrize("name", ["events.csv", "events.jsonl.gz", "events.parquet"])
def test_a_report_with_its_page(tmp_path, name):
    events, path = stream(20_000, degraded=(0.5, 1)), tmp_path / name
    events["timestamp"] = pd.to_datetime(events.timestamp, unit="s", utc=True)
    if "json" in name:
        events.to_json(path, orient="records", lines=True, date_format="iso")
    else:
        (events.to_csv if "csv" in name else events.to_parquet)(path, index=False)
    result = run("report", name, "--by=region", "--json", "--html=page.html", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    whole = json.loads(result.stdout)["series"][0]
    assert whole["roc_auc"] == auc_of(events)
    assert "roc_auc" in {episode["kind"] for episode in whole["drift"]}
    assert "north" in (tmp_path / "page.html").read_text()


def test_a_year_of_flights_before_and_after_a_restart(tmp_path):
    arguments = "serve", shared_file("flights.parquet"), "--score=gate", "--window=all"
    for restarted in False, True:
        with Service(tmp_path, *arguments) as service:
            found = service.wait_for().metrics()
            assert found.value("roc_auc") == pytest.approx(0.90346, abs=1e-4)
            assert ("resumed" in service.log) == restarted
            assert service.request("/view.json")[0] == 200
            assert service.stop() == 0


def test_a_kafka_topic_is_read_on_after_a_restart(tmp_path, broker):
    events, topic = stream(2000), broker.create_topic(2)
    arguments = "serve", "--kafka", broker.address, "--topic", topic, "--window=2000"
    for end in 1000, 2000:
        broker.produce(topic, events[end - 1000 : end].to_dict("records"))
        with Service(tmp_path, *arguments) as service:
            assert service.wait_for().metrics_after(end).value("roc_auc") == auc_of(events[:end])
            assert service.stop() == 0


def test_the_library_with_its_compiled_kernel():
    events, monitor = stream(2000), Monitor([500])
    monitor.update_many(events.label, events.score)
    assert monitor.snapshot().find().windows["500"].roc_auc() == auc_of(events[-500:])
    assert rolling_roc_auc(events.label, events.score, window=500)[-1] == auc_of(events[-500:])
