"""``serve --kafka``, as the real command on the real broker."""

import json
import random
import subprocess
import sys
import time

import pytest
from confluent_kafka import Producer

from tests.kafka.streams import (
    START_S,
    assert_comes_to,
    assert_measures,
    episodes,
    in_order,
    serving,
    story,
)
from tests.support import ROOT

OPTIONS = ["--by", "channel", "--window", "5m"]


def test_a_skewed_backlog_and_a_burst_give_what_the_events_in_order_give(tmp_path, broker):
    events, options = story(60_000), [*OPTIONS, "--window", "3000"]
    expected, changes = in_order(tmp_path, events, *options)
    assert any("Ranking got worse" in change for change in changes)
    (tmp_path / "first").mkdir()
    before_burst, _ = in_order(tmp_path / "first", events[:28_000], *options)
    topic = broker.create_topic(4)
    # The newest events lie in a short partition, which is fetched whole at once. One stays empty.
    broker.produce(topic, events[25_000:28_000], 0)
    broker.produce(topic, events[:25_000:2], 1)
    broker.produce(topic, events[1:25_000:2], 2)
    options += ["--group", topic, "--kafka-option", "max.partition.fetch.bytes=50000"]
    with serving(tmp_path, broker, topic, *options) as service:
        assert_measures(service.metrics_after(28_000), events[25_000:28_000], window="3000")
        service.wait_for("/readyz")
        # Drift tests reach the newest events once the partitions that are behind have gone idle.
        assert_comes_to(service, before_burst)
        # The odd events come later, and to a partition that did not exist.
        broker.add_partitions(topic, 5)
        broker.produce(topic, events[28_000:48_000:2], 1)
        broker.produce(topic, events[28_001:48_000:2], 4)
        service.metrics_after(48_000)
        broker.produce(topic, events[48_000:], 2)
        metrics = service.metrics_after(len(events))
        assert_measures(metrics, events)
        assert_measures(metrics, [e for e in events if e["channel"] == "web"], segment="web")
        assert_comes_to(service, expected)
        assert episodes(service.log) == changes
        assert service.metrics().values_of("kafka_lag_records", topic=topic) == [0] * 5
        assert service.stop() == 0
    assert broker.committed(topic, topic) == broker.end_offsets(topic)


def killed_at_random(start, feeds, seed):
    """Feed and kill a service several times, some before its next checkpoint and some after."""
    rng, logs = random.Random(seed), []
    for turn, feed in enumerate(feeds):
        with start() as service:
            saved = service.metrics().value("checkpoint_timestamp_seconds")
            feed()
            if turn % 2:
                service.metrics_when(lambda m: m.value("checkpoint_timestamp_seconds") > saved)  # noqa: B023
            for _ in range(rng.randrange(30)):
                service.metrics()
        logs.append(service.log)
    return logs


def test_kill_9_changes_nothing_and_two_copies_agree(tmp_path, broker):
    events, topic = story(40_000, seed=1), broker.create_topic(3)
    expected, changes = in_order(tmp_path, events, *OPTIONS)

    def feed(part):
        return lambda: broker.produce(topic, events[part * 10_000 :][:10_000])

    with serving(tmp_path, broker, topic, *OPTIONS, "--no-state") as unbroken:
        logs = killed_at_random(
            lambda: serving(tmp_path, broker, topic, *OPTIONS), map(feed, range(4)), seed=0
        )
        with serving(tmp_path, broker, topic, *OPTIONS) as service:
            assert_comes_to(service, expected)
            assert "resumed" in service.log and "after 0 events" not in service.log
            assert episodes(*logs, service.log) == changes
        assert_comes_to(unbroken, expected)
        assert episodes(unbroken.log) == changes


def test_two_topics_join_across_kills_with_one_far_ahead(tmp_path, broker):
    events = story(40_000, seed=2)
    predictions = [{key: e[key] for key in e.keys() - {"label"}} for e in events]
    labelled = [event for event in events if event["id"] % 10]
    labels = [
        {"id": str(e["id"]), "label": e["label"], "timestamp": e["timestamp"] + 20}
        for e in labelled
    ]
    topic, label_topic = broker.create_topic(3), broker.create_topic(2)
    options = [*OPTIONS, "--id", "id", "--label-topic", label_topic, "--label-wait", "30s"]
    broker.produce(topic, predictions)
    broker.produce(label_topic, [label for label in labels for _ in range(2)][:200], 0)
    broker.produce(label_topic, labels[100:], 1)
    # Each fetch brings one batch, and the broker holds on to it: the backlog takes seconds.
    slow = [
        *("--kafka-option", "fetch.min.bytes=100000000", "--kafka-option", "fetch.wait.max.ms=900"),
        *("--kafka-option", "max.partition.fetch.bytes=200000"),
    ]
    logs = killed_at_random(
        lambda: serving(tmp_path, broker, topic, *options, *slow), [lambda: None] * 3, seed=1
    )
    with (
        serving(tmp_path, broker, topic, *options) as service,
        serving(tmp_path, broker, topic, *options, "--no-state") as unbroken,
    ):
        # Time has passed the last label, less the wait and the allowance for lateness.
        expired = sum(e["timestamp"] < labels[-1]["timestamp"] - 32 for e in events[::10])
        for each in (service, unbroken):
            metrics = each.metrics_when(lambda m: m.value("join_expired_total") == expired)
            assert metrics.value("events_total") == len(predictions) + len(labels) + 100
            assert metrics.value("join_repeats_total", side="label") == 100
            assert metrics.value("join_unmatched_labels_total") == 0
            assert_measures(metrics, labelled)
        assert_comes_to(service, metrics.results())
        assert episodes(*logs, service.log) == episodes(unbroken.log) != set()


def test_tombstones_transactions_poison_and_kafka_timestamps(tmp_path, broker):
    topic, dead = broker.create_topic(2), broker.create_topic(**{"max.message.bytes": "2000"})
    events = story(300)

    def nested(event):
        return json.dumps({"output": {"proba": event["score"]}, "label": event["label"]})

    producer = Producer(broker.config(transactional_id=topic))
    producer.init_transactions(60)
    for part, end in [(0, "commit"), (1, "abort"), (2, "commit"), (1, "abort")]:
        producer.begin_transaction()
        for event in events[part * 100 :][:100]:
            producer.produce(topic, nested(event), timestamp=int(event["timestamp"] * 1000))
        producer.flush(60)
        getattr(producer, f"{end}_transaction")(60)
    poison = [b"\xff{", b"", b'{"label": 1}', b"[" * 5000]
    broker.produce(topic, [None, *poison, None], 0, key=b"k", headers=[("trace", b"7")])
    broker.produce(topic, [nested(events[0]).encode()], 1, timestamp=int(time.time() + 900) * 1000)

    options = ["--score", "output.proba", "--dead-letter-topic", dead]
    with serving(tmp_path, broker, topic, *options) as service:
        service.metrics_when(lambda m: m.value("kafka_dead_letters_total") == 5)
        metrics = service.metrics_when(lambda m: m.values_of("kafka_lag_records") == [0, 0])
        assert service.stop() == 0
    assert_measures(metrics, events[:100] + events[200:])
    assert metrics.value("events_total") == 205
    assert metrics.value("kafka_tombstones_total") == 2
    assert metrics.value("kafka_lost_records_total") == 0
    assert metrics.value("rejected_events_total", reason="future_time") == 1
    assert metrics.value("last_event_timestamp_seconds") == pytest.approx(START_S + 5.98, abs=0.01)
    assert f"in partition 0 of {topic} (malformed)" in service.log
    letters = {(m.key(), m.value()): dict(m.headers()) for m in broker.read(dead)}
    assert letters[b"k", b'{"label": 1}']["rocstream.reason"] == b"bad_score"
    assert letters[b"k", b"\xff{"]["trace"] == b"7"
    # The record too large for the topic is there by its address.
    assert letters[None, b""]["rocstream.topic"] == topic.encode()
    assert len(letters) == 5


def test_dead_letters_wait_across_a_restart_for_their_topic(tmp_path, broker):
    topic = broker.create_topic()
    options = ["--dead-letter-topic", f"{topic}-dead"]
    broker.produce(topic, [b"bad", *story(10)])
    with serving(tmp_path, broker, topic, *options) as service:
        assert service.metrics_after(11).value("kafka_dead_letters_waiting") == 1
        assert service.stop() == 0
    broker.create_topic(1, f"{topic}-dead")
    with serving(tmp_path, broker, topic, *options) as service:
        service.metrics_when(lambda m: m.value("kafka_dead_letters_total") == 1)
    assert [letter.value() for letter in broker.read(f"{topic}-dead")] == [b"bad"]


def test_a_topic_that_is_missing_then_trimmed_then_made_again(tmp_path, broker):
    topic, events = f"missing-{time.time_ns()}", story(4000)
    with serving(tmp_path, broker, topic) as service:
        service.metrics_when(lambda m: m.value("kafka_topic_present") == 0)
        assert service.request("/readyz") == (
            503,
            f"the topic {topic} does not exist; waiting for it\n",
        )
        broker.create_topic(1, topic)
        broker.produce(topic, events[:500])
        assert service.metrics_after(500).value("kafka_topic_present") == 1
        assert service.stop() == 0

    broker.produce(topic, events[500:1000])
    broker.delete_records(topic, 0, 700)
    with serving(tmp_path, broker, topic) as service:
        assert service.metrics_after(800).value("kafka_lost_records_total") == 200
        # The new topic is soon longer than the old, so the old offset is in range again.
        broker.delete_topic(topic)
        broker.create_topic(2, topic)
        broker.produce(topic, events[1000:3000], 0)
        service.metrics_after(2800)
        assert service.stop() == 0

    broker.delete_topic(topic)
    broker.create_topic(1, topic)
    broker.produce(topic, events[3000:])
    with serving(tmp_path, broker, topic) as service:
        metrics = service.metrics_after(3800)
        assert_measures(metrics, events[:500] + events[700:])
        assert metrics.value("kafka_lost_records_total") == 200
        assert "deleted and made again" in service.log
        assert service.stop() == 0

    state = ["--state-dir", f"rocstream-state/kafka-{topic}"]
    with serving(tmp_path, broker, topic, "--topic", "another", *state) as service:
        assert service.process.wait(60) == 1
        assert f"--topic was ['{topic}'] and is now ['another', '{topic}']" in service.log


def test_the_example_producer(tmp_path, broker):
    topic = f"example-{time.time_ns()}"
    script = [sys.executable, ROOT / "examples" / "kafka_producer.py"]
    for _ in range(2):
        options = ["--kafka", broker.address, "--topic", topic, "--events", "1000", "--rate", "1e6"]
        subprocess.run([*script, *options], check=True, timeout=120)
    with serving(tmp_path, broker, topic, "--by", "channel") as service:
        metrics = service.metrics_after(2000)
    assert 0.8 < metrics.value("roc_auc", model="fraud") < 0.97
    assert len(metrics.values_of("segment_roc_auc")) == 3
