"""Workers and their server, as real commands on the real broker."""

import json
import random
import signal
import uuid

import pytest
from confluent_kafka import Consumer, TopicCollection, TopicPartition
from confluent_kafka.admin import AdminClient

from tests.kafka.streams import assert_comes_to, assert_measures, episodes, in_order, story
from tests.kafka.workers import SHARED, Group, is_stopped
from tests.serving import Service, run
from tests.support import eventually


def has_partitions(worker, count):
    return worker.metrics_when(lambda m: m.value("worker_partitions") == count)


def test_workers_come_and_go_and_the_server_is_killed(tmp_path, broker):
    events = story(40_000)
    expected, changes = in_order(tmp_path, events, *SHARED, "--window", "5m")
    with Group(tmp_path, broker, summaries=broker.create_topic(3)) as group:
        # One partition stays empty, and the backlog is there before any worker is.
        for partition in range(3):
            broker.produce(group.topic, events[partition:30_000:3], partition)
        server, first = group.server(), group.worker()
        server.metrics_when(lambda m: m.value("events_total"))
        second = group.worker()
        server.kill()
        log, server = server.log, group.server()
        has_partitions(second, 2)
        broker.produce(group.topic, events[30_000:35_000])
        assert first.stop() == 0
        broker.produce(group.topic, events[35_000:])
        assert_measures(server.metrics_after(len(events)), events)
        assert_comes_to(server, expected)
        assert episodes(log, server.log) == changes
        assert server.request("/readyz")[0] == second.request("/readyz")[0] == 200
        health = has_partitions(second, 4)
        assert health.value("worker_transactions_total", outcome="committed") > 0
        assert health.value("worker_written_bytes_total") > 0
        assert health.values_of("kafka_lag_records") == [0] * 4
        assert second.request("/healthz")[0] == 200


def test_a_worker_killed_in_mid_transaction(tmp_path, broker, monkeypatch):
    events = story(8000)
    with Group(tmp_path, broker) as group:
        broker.produce(group.topic, events)
        doomed = group.interrupted_worker(monkeypatch, signal.SIGKILL, "commit_transaction")
        assert doomed.process.wait(60) == -signal.SIGKILL
        assert any(len(m.value()) > 2000 for m in broker.read(group.summaries, "read_uncommitted"))
        server, _ = group.server(), group.worker()
        metrics = server.metrics_after(len(events))
        assert_measures(metrics, events)
        assert not any(metrics.values_of("rejected_events_total"))


@pytest.mark.parametrize("step", ["send_offsets_to_transaction", "commit_transaction"])
def test_a_worker_frozen_past_its_timeout_returns(tmp_path, broker, monkeypatch, step):
    events = story(12_000)
    with Group(tmp_path, broker) as group:
        if step == "send_offsets_to_transaction":
            # Its transaction outlives its membership, so only the group's generation can fence it.
            group.reduce += ["--kafka-option", "transaction.timeout.ms=120000"]
        broker.produce(group.topic, events[:8000])
        frozen = group.interrupted_worker(monkeypatch, signal.SIGSTOP, step)
        eventually(lambda: is_stopped(frozen.process.pid))
        server, other = group.server(), group.worker()
        other.metrics_when(lambda m: m.value("worker_events_total") == 8000)
        frozen.process.send_signal(signal.SIGCONT)
        health = has_partitions(frozen, 2)
        assert health.value("worker_transactions_total", outcome="aborted") >= 1
        broker.produce(group.topic, events[8000:])
        metrics = server.metrics_after(len(events))
        assert_measures(metrics, events)
        assert not any(metrics.values_of("rejected_events_total"))
        frozen.metrics_when(lambda m: m.value("worker_events_total") > 0)


def test_bad_records_lost_records_and_a_topic_made_again(tmp_path, broker):
    events, dead = story(3000), f"dead-{uuid.uuid4().hex[:8]}"
    with Group(tmp_path, broker, partitions=1) as group:
        broker.produce(group.topic, [*events[:1000], b"{oops", None, {"score": 0.5}])
        server, worker = group.server(), group.worker(*SHARED, "--dead-letter-topic", dead)
        metrics = server.metrics_after(1002)
        assert metrics.value("rejected_events_total", reason="malformed") == 1
        assert metrics.value("rejected_events_total", reason="missing_label") == 1
        assert [letter.value() for letter in broker.read(dead)] == [b"{oops", b'{"score": 0.5}']
        worker.metrics_when(lambda m: m.value("kafka_tombstones_total") == 1)
        assert worker.stop() == 0

        broker.produce(group.topic, events[1000:2000])
        broker.delete_records(group.topic, 0, 1503)
        broker.produce(group.summaries, [random.Random(0).randbytes(100)])
        worker = group.worker()
        assert server.metrics_after(1503).value("rejected_events_total", reason="malformed") == 2
        assert worker.metrics().value("kafka_lost_records_total") == 500

        broker.delete_topic(group.topic)
        broker.create_topic(2, group.topic)
        broker.produce(group.topic, events[2000:])
        assert_measures(server.metrics_after(2503), events[:1000] + events[1500:])


def test_settings_that_disagree_are_refused_by_name(tmp_path, broker):
    with Group(tmp_path, broker) as group:
        broker.produce(group.topic, story(100))
        worker = group.worker()
        worker.metrics_when(lambda m: m.value("worker_events_total") == 100)
        assert worker.stop() == 0
        server, rival = group.server("--threshold", "0.3"), group.worker("--by", "id")
        assert server.process.wait(60) == rival.process.wait(60) == 1
        assert "--by is ['channel'] in the workers and [] here" in server.log
        assert "--threshold is [] in the workers and [0.3] here" in server.log
        assert "have a different --by." in rival.log


def test_workers_refuse_the_group_of_a_server(tmp_path, broker):
    with Group(tmp_path, broker) as group:
        broker.produce(group.topic, story(100))
        source = ["--kafka", broker.address, "--topic", group.topic, "--group", group.topic]
        with Service(tmp_path, "serve", *source) as server:
            server.metrics_after(100)
            assert server.stop() == 0
        worker = group.worker("--group", group.topic)
        assert worker.process.wait(60) == 1
        assert "holds the offsets of rocstream serve" in worker.log


def test_a_compacted_summary_topic_is_refused(broker):
    summaries = broker.create_topic(**{"cleanup.policy": "compact"})
    source = ["--kafka", broker.address, "--topic", "any", "--summary-topic", summaries]
    done = run("reduce", *source, "--listen", "0")
    assert done.returncode == 1 and "is compacted" in done.stderr


def test_a_worker_goes_on_from_a_commit_of_release_0_1_0(tmp_path, broker):
    events = story(300)
    with Group(tmp_path, broker, partitions=1) as group:
        broker.produce(group.topic, events)
        admin = AdminClient(broker.config())
        found = admin.describe_topics(TopicCollection([group.topic]))[group.topic].result()
        digests = {"label": 3710989595, "by": 3677388869, "score": 3634230085}
        metadata = json.dumps([str(found.topic_id), [1700000001.98, 1700000001.96], digests])
        with Consumer(broker.config(group_id=f"rocstream-reduce-{group.summaries}")) as old:
            old.commit(offsets=[TopicPartition(group.topic, 0, 100, metadata)], asynchronous=False)
        group.worker()
        assert_measures(group.server().metrics_after(200), events[100:])
