"""Prometheus itself scrapes ``rocstream serve``, and promtool checks what is exported."""

import time

import pytest
from sklearn.metrics import average_precision_score, roc_auc_score

from rocstream.metrics import METRICS, Sample
from rocstream.outputs.exposition import exposition
from tests.deploy.streams import MODELS, apart, binary_events, reference_file
from tests.prometheus import Prometheus, promtool
from tests.serving import Service
from tests.support import eventually

AWKWARD_SEGMENT = 'say "hi"\\ {é}'


def test_prometheus_scrapes_the_right_values(tmp_path):
    now = time.time()
    events = binary_events(1, 1500, now - 60, now)
    for event in events[::5]:
        event["channel"] = AWKWARD_SEGMENT
    predictions, labels = apart(events)
    options = (*MODELS, "--id", "id", "--reference", reference_file(tmp_path))
    with (
        Service(tmp_path, "serve", *options) as service,
        Prometheus(tmp_path, {"rocstream": [service.port]}) as prometheus,
    ):
        assert service.post(predictions, "/predictions")[0] == 200
        assert service.post(labels, "/labels")[0] == 200
        where = '{model="champion", window="1h"}'
        eventually(lambda: prometheus.query(f"rocstream_window_events{where} == {len(events)}"))
        [(_, auc)] = prometheus.query(f"rocstream_roc_auc{where}")
        [(_, precision)] = prometheus.query(f"rocstream_average_precision{where}")
        segments = prometheus.query(f"rocstream_segment_window_events{where}")
        text = service.request("/metrics")[1]

    y_true, y_score = ([event[key] for event in events] for key in ("label", "champion"))
    assert auc == pytest.approx(roc_auc_score(y_true, y_score), abs=1e-12)
    assert precision == pytest.approx(average_precision_score(y_true, y_score), abs=1e-12)
    assert {labels["segment"]: size for labels, size in segments}[AWKWARD_SEGMENT] == 300
    for name in ("estimated_roc_auc", "roc_auc_difference", "label_delay_seconds_bucket"):
        assert f"\nrocstream_{name}{{" in text
    promtool("check", "metrics", input=text)


def test_every_metric_in_the_table_passes_promtool():
    samples = [
        Sample(name, ([("+Inf", 1)], 1) if kind == "histogram" else 1, labels)
        for name, (_, labels, kind) in METRICS.items()
    ]
    promtool("check", "metrics", input=exposition(samples).decode())


def test_no_label_collides_with_those_that_prometheus_adds():
    labels = {label for metric in METRICS.values() for label in metric.labels}
    assert not labels & {"job", "instance", "pod", "namespace", "container", "endpoint"}
