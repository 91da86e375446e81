"""Stray times, batches, models that run apart and restarts: from a topic, joined, and reduced."""

import zlib
from contextlib import ExitStack

import numpy as np
import pandas as pd
import pytest

from tests.kafka.streams import assert_comes_to
from tests.pipeline.feeding import apart, misdated, records
from tests.serving import Service
from tests.streams import NOON, auc_of, stream

DAY = 86_400
EVENTS = 24_000

each_way = pytest.mark.parametrize("way", ["whole", "joined", "reduced"])


class Topics(ExitStack):
    """The topics of one way to a server, and the processes that read them."""

    def __init__(self, directory, broker, way):
        super().__init__()
        self._directory, self._broker, self._way = directory, broker, way
        self._events, self._labels = broker.create_topic(3), broker.create_topic(2)

    def rows(self, events):
        return apart(events) if self._way == "joined" else events

    def produce(self, rows):
        self._broker.produce(self._events, records(rows[rows.score.notna()]))
        self._broker.produce(self._labels, records(rows[rows.score.isna()]))

    def start(self, name):
        """The server, and then its worker if it has one. They go on from the last of this name."""
        source, workers = ["--kafka", self._broker.address, "--topic", self._events], []
        if self._way == "joined":
            source += ["--label-topic", self._labels, "--id=id"]
        if self._way == "reduced":
            source += ["--summary-topic", f"{self._events}-{name}"]
            workers = [Service(self._directory, "reduce", *source)]
        options = "--window=1m", "--window=all", f"--state-dir={name}"
        server = Service(self._directory, "serve", *source, *options)
        return [*map(self.enter_context, [server, *workers])]


def alarming(metrics, **labels):
    return metrics.value("drift", kind="roc_auc", **labels) == 1


@each_way
def test_stray_and_missing_times_and_a_restart_change_nothing(tmp_path, broker, way):
    seed = zlib.crc32(way.encode())
    events, rng = stream(EVENTS, seed, degraded=(0.6, 1)), np.random.default_rng(seed)
    events.loc[EVENTS // 4 :, "timestamp"] += 30 * DAY  # a real jump, which must be followed
    with Topics(tmp_path, broker, way) as topics:
        rows = misdated(topics.rows(events), rng)
        cut, strays = rng.integers(1, len(rows)), len(rows) // 1000
        topics.produce(rows[:cut])
        first = topics.start("broken")
        first[0].metrics_after(cut)
        assert [process.stop() for process in first] == [0] * len(first)
        topics.produce(rows[cut:])
        broken, unbroken = topics.start("broken")[0], topics.start("unbroken")[0]
        for server in (broken, unbroken):
            server.metrics_after(len(rows))
            found = server.metrics_when(alarming)
            assert 6000 - 100 - strays < found.value("window_events", window="1m") <= 6000 + strays
            assert found.value("window_events", window="all") == pytest.approx(EVENTS, abs=strays)
            assert found.value("roc_auc", window="all") == auc_of(events, tolerance=2e-3)
            assert found.value("roc_auc", window="1m") == auc_of(events[-6000:], tolerance=5e-3)
            assert sum(found.values_of("misdated_events_total")) == pytest.approx(strays, abs=3)
        assert_comes_to(broken, unbroken)


@each_way
def test_a_restart_changes_nothing_for_events_with_no_times(tmp_path, broker, way):
    with Topics(tmp_path, broker, way) as topics:
        rows = topics.rows(stream(6000)).drop(columns="timestamp")
        topics.produce(rows[:2345])
        first = topics.start("broken")
        first[0].metrics_after(2345)
        assert [process.stop() for process in first] == [0] * len(first)
        topics.produce(rows[2345:])
        broken, unbroken = topics.start("broken")[0], topics.start("unbroken")[0]
        assert unbroken.metrics_after(len(rows)).value("window_events", window="all") == 6000
        assert_comes_to(broken, unbroken)


@each_way
def test_a_batch_that_shares_one_time_is_tested_when_it_ends(tmp_path, broker, way):
    batches = [
        stream(5000, seed=day).assign(timestamp=NOON + day * DAY, id=np.arange(5000) + day * 5000)
        for day in range(12)
    ]
    batches[-1]["score"] = np.random.default_rng(0).permutation(batches[-1].score)
    with Topics(tmp_path, broker, way) as topics:
        topics.produce(healthy := topics.rows(pd.concat(batches[:-1])))
        server = topics.start("server")[0]
        assert not alarming(server.metrics_after(len(healthy)))
        topics.produce(topics.rows(batches[-1]))
        server.metrics_when(alarming)


@each_way
def test_two_models_two_days_apart_each_have_their_windows(tmp_path, broker, way):
    events = stream(EVENTS, degraded=(0.6, 1))
    events["model"] = np.random.default_rng(1).choice(["ahead", "behind"], EVENTS)
    with Topics(tmp_path, broker, way) as topics:
        rows = topics.rows(events)
        rows.loc[rows.id.isin(events.id[events.model == "behind"]), "timestamp"] -= 2 * DAY
        topics.produce(rows)
        server = topics.start("server")[0]
        server.metrics_after(len(rows))
        for model in ("ahead", "behind"):
            found = server.metrics_when(lambda m, model=model: alarming(m, model=model))
            last = events[-6000:].query("model == @model")
            window = {"model": model, "window": "1m"}
            assert found.value("window_events", **window) == pytest.approx(len(last), rel=0.03)
            assert found.value("roc_auc", **window) == auc_of(last, tolerance=1e-2)
