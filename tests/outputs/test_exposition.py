"""The text of a scrape, against the Prometheus client's own."""

import math
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
from prometheus_client import CollectorRegistry, generate_latest

from rocstream import Monitor, MonitorCollector
from rocstream.batch import Batch
from rocstream.drift.results import FeedTrouble
from rocstream.metrics import Sample
from rocstream.monitor.engine import Engine
from rocstream.monitor.routing import Layout
from rocstream.monitor.settings import MonitorSettings
from rocstream.outputs.exposition import Exposition, exposition
from tests.outputs.simulated import START, incident, sample, with_fields
from tests.serving import Metrics


def scrape(snapshot):
    return Metrics.parse(b"".join(Exposition().parts(snapshot)).decode())


def test_the_text_is_what_the_client_would_write():
    monitor, writer = Monitor(["all", 50]), Exposition()
    for seed, segments in enumerate([['say "hi"\\\n{é}', "country=de"], ["country=de", "new"]]):
        y_true, y_score = sample(200, seed=seed)
        monitor.update_many(y_true, {"a": y_score, "b": y_score**2}, segment=segments * 100)
        snapshot = replace(with_fields(monitor.snapshot()), incidents=(incident("a"),))
        registry = CollectorRegistry()
        registry.register(MonitorCollector(SimpleNamespace(snapshot=lambda held=snapshot: held)))
        ours, theirs = b"".join(writer.parts(snapshot)).decode(), generate_latest(registry).decode()
        assert Metrics.parse(ours) == Metrics.parse(theirs)
        comments = [
            {line for line in text.split("\n") if line[:1] == "#"} for text in (ours, theirs)
        ]
        assert comments[0] == comments[1]


def test_infinity_is_spelled_out_and_nan_is_left_out():
    values = {"a": math.inf, "b": -math.inf, "c": math.nan}
    text = exposition(Sample("threshold", value, (name, "1h")) for name, value in values.items())
    assert [line.split()[-1] for line in text.splitlines()[2:]] == [b"+Inf", b"-Inf"]


def test_only_a_segment_of_a_field_has_that_label():
    monitor = Monitor(["all"])
    monitor.update_many([0, 1, 1], [0.1, 0.2, 0.3], segment=["country=de", "language=de", "de"])
    found = scrape(with_fields(monitor.snapshot()))
    labels = [dict(has) for name, has in found if name == "rocstream_segment_window_events"]
    assert {one.get("field") for one in labels} == {"country", "language", None}
    assert {one["segment"] for one in labels} == {"de"}


def test_an_open_incident_says_when_and_where():
    monitor = Monitor(["all"])
    monitor.update_many([0, 1], [0.1, 0.2], model=["fraud", "churn"])
    ended = incident("churn", ended="retired", end_time=START + 9000, end_event=9000)
    found = scrape(replace(monitor.snapshot(), incidents=(ended, incident())))
    assert found.value("incident", model="fraud") == 1
    assert found.value("incident", model="churn") == 0
    assert found.value("incident_began_timestamp_seconds") == START + 3600
    assert found.value("incident_cause", field="country", segment="de") == 0.58 - 0.91
    assert found.values_of("incident_kind", model="fraud") == [1, 1]


def test_a_model_that_is_not_tested_does_not_pass():
    monitor = Monitor(["all"], drift=False)
    monitor.update(1, 0.5)
    assert scrape(monitor.snapshot()).value("incident") is None


def test_each_open_incident_of_a_model_has_a_slot_of_its_own():
    engine = Engine(MonitorSettings(), Layout())
    times = np.full(2, float(START))
    engine.add(Batch(np.array([[0.1, 0.2]]), np.array([0, 1], np.int16), times, stamp=times))
    engine.catch_up()

    def slots_after(kind, alarm_s, end_s=None):
        engine.note_feed(FeedTrouble(kind, START, START + alarm_s, end_s and START + end_s, 1, ""))
        found = scrape(engine.snapshot())
        slots = [found.value("incident_open", slot=slot) for slot in "123"]
        assert found.value("incident") == any(slots)
        assert found.values_of("incident_kind", kind=kind) == ([] if end_s else [1])
        return slots

    assert slots_after("labels_stopped", 10) == [1, None, None]
    assert slots_after("labels_unmatched", 20) == [1, 1, None]
    assert slots_after("labels_stopped", 10, end_s=30) == [0, 1, None]
    # A slot rests after its incident, since no scrape may have seen it empty.
    assert slots_after("labels_stopped", 31) == [0, 1, 1]
    assert slots_after("labels_stopped", 31, end_s=40) == [0, 1, 0]
    state, engine = engine.state(), Engine(MonitorSettings(), Layout())
    engine.restore(state)
    assert slots_after("labels_stopped", 3600) == [1, 1, 0]
