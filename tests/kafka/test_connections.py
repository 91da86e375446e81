"""A broker or a registry that goes away, and a broker that returns with less than it had."""

import base64
import os
import signal

from tests.kafka.registry import avro, guid_header
from tests.kafka.streams import (
    assert_comes_to,
    assert_measures,
    episodes,
    in_order,
    serving,
    story,
)
from tests.kafka.workers import Group, is_stopped
from tests.serving import Service, run
from tests.support import eventually, free_port


def test_a_broker_that_dies_and_returns(tmp_path, broker):
    events, topic, summaries = story(20_000), broker.create_topic(2), broker.create_topic()
    expected, changes = in_order(tmp_path, events)
    broker.produce(topic, events[:8000])
    source = ["--kafka", broker.address, "--summary-topic", summaries]
    with (
        serving(tmp_path, broker, topic) as service,
        serving(tmp_path, broker, topic, "--no-state", "--dead-letter-topic", "dead") as leaving,
        Service(tmp_path, "reduce", *source, "--topic", topic) as worker,
        Service(tmp_path, "reduce", *source, "--topic", topic) as leaving_worker,
        Service(tmp_path, "serve", *source, "--window", "all") as merging,
    ):
        for each in (service, leaving, merging):
            assert each.metrics_after(8000).value("kafka_up") == 1
        leaving_worker.metrics_when(lambda m: m.value("worker_partitions"))
        broker.kill()
        try:
            assert leaving_worker.stop() == leaving.stop() == 0
            for each in (service, worker):
                metrics = each.metrics_when(lambda m: m.value("kafka_up") == 0)
                assert not metrics.values_of("kafka_lag_records")
                assert each.request("/healthz")[0] == 200
                status, why = each.request("/readyz")
                assert status == 503 and "no Kafka broker answers" in why
        finally:
            broker.start()
        # The outage made no partition idle, so the one that is written second is waited for.
        broker.produce(topic, events[8000::2], 0)
        broker.produce(topic, events[8001::2], 1)
        for each in (service, merging):
            each.metrics_after(len(events), timeout_s=120)
            assert_comes_to(each, expected)
            assert episodes(each.log) == changes
            each.wait_for("/readyz")


def test_a_log_that_is_cut_back_and_grows_again(tmp_path, broker, monkeypatch):
    """One server runs throughout and one starts later. One worker is in mid-transaction."""
    events = story(700)
    with Group(tmp_path, broker, partitions=1) as group:
        topic = group.topic
        broker.produce(topic, events[:200])
        [segment] = (broker.data / f"{topic}-0").glob("*.log")
        size = segment.stat().st_size
        broker.produce(topic, events[200:400])
        running = group.enter_context(serving(tmp_path, broker, topic, "--no-state"))
        merging, worker = group.server(), group.worker()
        with serving(tmp_path, broker, topic) as stopped:
            for service in (running, stopped, merging):
                service.metrics_after(400)
            assert stopped.stop() == worker.stop() == 0
        # Sending offsets to a broker that has died blocks for ever.
        worker = group.interrupted_worker(
            monkeypatch, signal.SIGSTOP, "send_offsets_to_transaction", least_bytes=0
        )
        eventually(lambda: is_stopped(worker.process.pid))
        running.process.send_signal(signal.SIGSTOP)
        broker.kill()
        try:
            worker.process.send_signal(signal.SIGCONT)
            os.truncate(segment, size)
        finally:
            broker.start()
        broker.produce(topic, events[400:])
        running.process.send_signal(signal.SIGCONT)
        restarted = group.enter_context(serving(tmp_path, broker, topic))
        for service in (running, restarted, merging):
            assert_measures(service.metrics_after(700, timeout_s=120), events)
        for service in (running, restarted, worker):
            assert "was cut back from 400 to 200" in service.log


def test_it_starts_and_stops_with_no_broker(tmp_path):
    with Service(tmp_path, "serve", "--kafka", f"127.0.0.1:{free_port()}", "--topic", "t") as each:
        metrics = each.metrics()
        assert metrics.value("kafka_up") == metrics.value("events_total") == 0
        assert each.stop() == 0


def test_avro_waits_for_the_registry(tmp_path, broker, registry):
    topic, prefix = broker.create_topic(2), registry.add_event()
    registry.failure = 500, {}
    broker.produce(topic, [prefix + avro()] * 50 + [bytes(5) + avro(), b"?", None])
    broker.produce(topic, [avro()], headers=[("__value_schema_id", guid_header(prefix))])
    url = registry.url.replace("//", "//reader:s3%40cret@")
    options = ["--schema-registry", url, "--registry-option", "timeout=3", "--score", "out.p"]
    with serving(tmp_path, broker, topic, *options) as service:
        service.metrics_when(lambda _: "Schema Registry" in service.request("/readyz")[1])
        assert service.stop() == 0
    log, asked = service.log, len(registry.requests)
    with serving(tmp_path, broker, topic, *options) as service:
        metrics = service.metrics_when(lambda _: len(registry.requests) > asked)
        assert metrics.value("window_events") is None
        registry.failure = None
        metrics = service.metrics_after(53)
    assert metrics.value("window_events") == 51
    assert metrics.value("rejected_events_total", reason="malformed") == 2
    assert registry.logins == {"Basic " + base64.b64encode(b"reader:s3@cret").decode()}
    assert "cret" not in log + service.log


def test_one_topic_cannot_serve_two_purposes():
    source = ["--kafka", f"127.0.0.1:{free_port()}", "--topic", "t"]
    done = run("serve", *source, "--dead-letter-topic", "t")
    assert done.returncode == 2 and "the topic t is given for two purposes" in done.stderr
