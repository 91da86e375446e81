"""Events with a story in them, and what a service must make of them."""

import math
from contextlib import suppress

import numpy as np
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score

from tests.serving import Service
from tests.support import eventually

START_S = 1_700_000_000


def story(size, per_s=50.0, seed=0, digits=3):
    """A model that fails for the third quarter of the stream. Three digits keep AUC exact."""
    rng = np.random.default_rng(seed)
    label = rng.random(size) < 0.3
    gap = np.where(np.arange(size) * 4 // size == 2, 0.3, 2.0)
    score = np.round(1 / (1 + np.exp(1 - rng.normal(size=size) - gap * label)), digits)
    channel = rng.choice(["web", "app", "store"], size)
    return [
        {"timestamp": START_S + at / per_s, "score": s, "label": int(y), "channel": c, "id": at}
        for at, (s, y, c) in enumerate(zip(score.tolist(), label, channel.tolist(), strict=True))
    ]


def serving(directory, broker, topic, *arguments, **options):
    options["address"] = options.get("address", broker.address)
    source = ["--kafka", options.pop("address"), "--topic", topic]
    return Service(directory, "serve", *source, "--window", "all", *arguments, **options)


def assert_measures(metrics, events, window="all", **labels):
    y_true, y_score = ([event[name] for event in events] for name in ("label", "score"))
    prefix = "segment_" if "segment" in labels else ""

    def value(name):
        return metrics.value(prefix + name, window=window, **labels)

    assert value("window_events") == len(events)
    assert value("window_positives") == sum(y_true)
    assert value("roc_auc") == pytest.approx(roc_auc_score(y_true, y_score), abs=1e-9)
    expected = average_precision_score(y_true, y_score)
    assert value("average_precision") == pytest.approx(expected, abs=1e-9)


def assert_comes_to(service, expected, timeout_s=40):
    """The results of another service, or those given.

    Drift tests take their last step a few seconds after the events end.
    """
    other = expected

    def differences():
        expected = other.metrics().results() if isinstance(other, Service) else other
        found = service.metrics().results()
        return [
            (key, found.get(key), expected.get(key))
            for key in sorted(found.keys() | expected.keys())
            if not math.isclose(found.get(key, math.nan), expected.get(key, 0), abs_tol=1e-8)
            or key not in expected
        ]

    with suppress(AssertionError):
        eventually(lambda: not differences(), timeout_s)
    assert not (left := differences()), left[:10]


def episodes(*logs):
    """The incidents and changes in drift that were logged, each with the values that decided it."""
    lines = (line.split(" ", 3)[-1] for log in logs for line in log.splitlines())
    return {line for line in lines if line.endswith("in the reference.") or ": incident" in line}


def in_order(directory, events, *arguments):
    """The results and episodes of one process that is fed the events in order, without Kafka."""
    directory = directory / "in-order"
    directory.mkdir()
    with Service(directory, "serve", "--no-state", "--window", "all", *arguments) as service:
        for start in range(0, len(events), 20_000):
            assert service.post(events[start : start + 20_000])[0] < 300
        service.metrics_after(len(events))
        service.request("/api/report")  # This brings segments and drift up to date.
        return service.metrics().results(), episodes(service.log)
