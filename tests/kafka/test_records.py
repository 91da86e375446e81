"""What a record may hold: several events, fields in its key and headers, and any format."""

import json

from confluent_kafka import Producer

from tests.kafka.registry import avro
from tests.kafka.streams import assert_comes_to, assert_measures, serving, story
from tests.kafka.workers import Group
from tests.serving import Service

ROWS = ["--score", "score.*", "--label", "label.*", "--time", "timestamp.*"]


def send(broker, topic, records):
    """Each record is the keyword arguments of `produce`."""
    producer = Producer(broker.config(enable_idempotence=True))
    for record in records:
        producer.produce(topic, **record)
    assert producer.flush(120) == 0


def in_rows(events, size):
    for start in range(0, len(events), size):
        some = events[start : start + size]
        yield {name: [event[name] for event in some] for name in ("score", "label", "timestamp")}


def test_each_row_counts_once_through_crashes_dead_letters_and_workers(tmp_path, broker):
    events = story(6000)
    values = [*in_rows(events, 30)]
    values[3]["score"][4] = values[3]["label"][7] = None
    values[50]["label"].pop()
    good = [event for at, event in enumerate(events) if at not in (94, 97) and at // 30 != 50]
    with Group(tmp_path, broker, partitions=3) as group:
        dead = [broker.create_topic() for _ in range(2)]
        options = [*ROWS, "--dead-letter-topic", dead[0]]
        # Times in one partition's records overlap those in the others'.
        broker.produce(group.topic, [*values[:99], {"score": [], "label": [], "timestamp": []}])
        merging, _ = group.server(*ROWS), group.worker(*ROWS, "--dead-letter-topic", dead[1])
        with serving(tmp_path, broker, group.topic, *options) as killed:
            killed.saved_after(98 * 30)
            broker.produce(group.topic, values[99:])
        with serving(tmp_path, broker, group.topic, *options) as service:
            for server, letters in zip((service, merging), dead, strict=True):
                metrics = server.metrics_after(len(good) + 3)
                assert_measures(metrics, good)
                assert sum(metrics.values_of("rejected_events_total")) == 3
                rows = {dict(it.headers()).get("rocstream.rows") for it in broker.read(letters)}
                assert rows == {b"4,7", None} and len(broker.read(letters)) == 2


def test_avro_predictions_join_json_labels_by_key_and_header(tmp_path, broker, registry):
    events, topic, label_topic = story(300), broker.create_topic(2), broker.create_topic()
    schema = {"type": "record", "name": "P", "fields": [{"name": "score", "type": "float"}]}
    prefix, key_prefix = registry.add(schema), registry.add("string")
    json_prefix = registry.add({"type": "object"}, "JSON")
    predictions = (
        {
            "key": key_prefix + avro(f"r{event['id']}", ["string"]),
            "value": prefix + avro(event, [schema]),
            "headers": {"Channel": event["channel"]},
        }
        for event in events
    )
    send(broker, topic, predictions)
    labels = (
        {
            "value": json_prefix * (event["id"] % 2)
            + json.dumps({"label": event["label"]}).encode(),
            "headers": {"ce_id": f"r{event['id']}"},
        }
        for event in events
    )
    send(broker, label_topic, labels)
    options = ["--id", "@key", "--label-id", "@header.ce-id", "--label-topic", label_topic]
    options += ["--by-each", "@header.channel", "--schema-registry", registry.url]
    with (
        serving(tmp_path, broker, topic, *options) as service,
        serving(tmp_path, broker, topic, "--no-state") as unaware,
    ):
        service.metrics_after(600)
        metrics = service.metrics_when(lambda m: m.value("window_events") == 300)
        assert_measures(metrics, events)
        assert_measures(metrics, [it for it in events if it["channel"] == "app"], segment="app")
        unaware.metrics_after(300)
        assert "name the --schema-registry" in unaware.log


def test_segments_and_versions_come_through_workers_as_through_one_server(tmp_path, broker):
    events = story(4000)
    for event in events:
        event |= {"odd": event["id"] % 2, "label": ["ok", "fraud"][event["label"]]}
        event |= {"model_version": event["id"] // 1500} if event["id"] % 50 else {}
    options = ["--by-each", "channel", "--by-each", "odd", "--pos-label", "fraud"]
    with Group(tmp_path, broker, partitions=2) as group:
        broker.produce(group.topic, events)
        merging, worker = group.server(*options), group.worker(*options)
        source = ["--kafka", broker.address, "--topic", group.topic, "--window=all", "--window=5m"]
        with Service(tmp_path, "serve", *source, *options) as whole:
            found = whole.metrics_after(len(events))
            assert len(found.values_of("segment_roc_auc", window="all")) == 3 + 2 + 3
            assert_comes_to(merging, whole)
        # The next worker learns from the commit which label is the negative one.
        assert worker.stop() == 0
        broker.produce(group.topic, [events[-1] | {"label": "refunded"}])
        group.worker(*options)
        assert merging.metrics_after(4001).value("rejected_events_total", reason="bad_label") == 1
