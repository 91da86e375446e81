"""The source itself, driven step by step on the real broker."""

import sqlite3
from contextlib import closing
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
from confluent_kafka import Uuid

from rocstream.commands.assembly import assemble
from rocstream.commands.kafka import kafka_source
from rocstream.commands.options import Settings
from rocstream.packing import pack, unpack
from rocstream.pipeline.store import StateError
from tests.kafka.streams import story
from tests.support import eventually


class Recorder:
    def __init__(self, settings, position=None):
        self.source = kafka_source(settings)
        if position:
            self.source.resume(unpack("position", pack("position", position), dict))
        db = sqlite3.connect("")
        self.pipeline = assemble(settings, settings.monitor(), [self.source], None, db, live=True)
        self.step, self.join_stats = self.pipeline.step, self.pipeline.join_stats
        self._take, self.pipeline.take = self.pipeline.take, self.take
        self.times, self.most_held, self.most_open_s = [], 0, 0

    def take(self, delivery):
        self._take(delivery)
        self.times += delivery.decoded.batch.time.tolist() if len(delivery.decoded.batch) else []

    def watermark(self):
        return self.pipeline._timekeeper.watermark(self.source.standings())

    def read(self, events):
        def enough():
            self.step(0.01)
            held = sum(each.held for each in self.source._reader.partitions.values())
            self.most_held = max(self.most_held, held)
            if len(self.times) > 100:
                open_s = self.times[-1] - self.watermark()
                self.most_open_s = max(self.most_open_s, open_s)
            return self.pipeline.events >= events

        eventually(enough, timeout_s=120)
        return self.source.position()

    def close(self):
        self.source.close()


def test_a_partition_far_ahead_waits_on_the_broker_and_resumes_exactly(broker, monkeypatch):
    monkeypatch.setattr("rocstream.sources.kafka.topics._HELD_EVENTS", 3000)
    monkeypatch.setattr("rocstream.sources.kafka.records._BATCH_EVENTS", 2000)
    events, topic = story(90_000), broker.create_topic(3)
    for partition, part in enumerate([events[30_000::2], events[:30_000], events[30_001::2]]):
        spoilt = [
            each for at, event in enumerate(part) for each in [event, b"?"][: 1 + (not at % 500)]
        ]
        broker.produce(topic, spoilt, partition)
    settings = Settings(kafka=broker.address, topic=(topic,))
    with closing(Recorder(settings)) as first:
        position = first.read(25_000)
        assert first.source.not_ready().startswith("catching up")
    with closing(Recorder(settings, position)) as second:
        second.read(90_180 - first.pipeline.events)
        assert not second.source.behind and second.source.not_ready() is None
    assert np.array_equal(first.times + second.times, [event["timestamp"] for event in events])
    assert (first.pipeline._rejected + second.pipeline._rejected) == {"malformed": 180}
    assert max(first.most_held, second.most_held) < 10_000
    assert first.most_open_s < 3

    elsewhere = Recorder(settings, position | {"cluster": "another"})
    with closing(elsewhere), pytest.raises(StateError, match="of the Kafka cluster another"):
        elsewhere.read(1)
    labelled = replace(settings, id="id", label_topic="labels")
    with (
        closing(kafka_source(labelled)) as source,
        pytest.raises(StateError, match="--label-topic"),
    ):
        source.resume(position)


def test_a_log_that_was_cut_back_is_read_on_from_its_new_end(broker, caplog):
    events, topic = story(200), broker.create_topic()
    broker.produce(topic, events[:100])
    settings = Settings(kafka=broker.address, topic=(topic,))
    with closing(Recorder(settings)) as first:
        position = first.read(100)
    position["partitions"][0][2:] = 150, events[150]["timestamp"], None
    with closing(Recorder(settings, position)) as second:
        eventually(lambda: second.read(0) and "was cut back from 150 to 100" in caplog.text)
        broker.produce(topic, events[100:])
        second.read(100)
    assert second.times == [event["timestamp"] for event in events[100:]]


def test_a_second_process_parses_to_the_same_events(broker, monkeypatch):
    """It leaves to its parent the first negative label, and any record that needs its headers."""
    monkeypatch.setattr("rocstream.sources.kafka.records._PROCESS_RECORDS", -1)
    monkeypatch.setattr("rocstream.sources.kafka.records._BATCH_EVENTS", 500)
    monkeypatch.setattr("rocstream.sources.kafka.records._RETRY_S", 0)
    events, topic = story(9000), broker.create_topic(2)
    values = [event | {"label": ["ok", "fraud"][event["label"]]} for event in events]
    settings = Settings(kafka=broker.address, topic=(topic,), pos_label="fraud")
    with closing(Recorder(settings)) as recorder:
        reader = recorder.source._events
        eventually(lambda: recorder.read(0) and reader._process and reader._process.started)
        submit = reader._process.submit = Mock(wraps=reader._process.submit)
        broker.produce(topic, values[:6000])
        broker.produce(topic, [{"inputs": []}] * 600, headers={"ce_type": "inference.request"})
        broker.produce(topic, [None, b"?", values[0] | {"label": "other"}, *values[6000:]])
        recorder.read(9002)
        assert submit.call_count > 3
        assert recorder.pipeline.snapshot().rejected == {"malformed": 1, "bad_label": 1}
        assert sorted(recorder.times) == [event["timestamp"] for event in events]
        reader._process._process.kill()
        broker.produce(topic, values)
        with pytest.raises(OSError, match="parsing Kafka's records has died"):
            recorder.read(18_002)


def test_a_topic_id_that_goes_from_zero_to_real_is_the_same_topic(broker):
    events, topic = story(200), broker.create_topic()
    broker.produce(topic, events[:100])
    settings = Settings(kafka=broker.address, topic=(topic,))
    with closing(Recorder(settings)) as first:
        position = first.read(100)
    broker.produce(topic, events[100:])
    with closing(Recorder(settings, position | {"ids": {topic: str(Uuid(0, 0))}})) as second:
        assert second.read(100)["ids"] == position["ids"]
    assert second.times == [event["timestamp"] for event in events[100:]]


def test_a_partition_of_tombstones_holds_nothing_back(broker):
    topic, events = broker.create_topic(2), story(1000)
    broker.produce(topic, events, 0)
    with closing(Recorder(Settings(kafka=broker.address, topic=(topic,)))) as recorder:
        recorder.read(1000)

        def passed():
            broker.produce(topic, [None], 1, key=b"gone")
            recorder.step(0.1)
            return recorder.watermark() > events[-200]["timestamp"]

        assert eventually(passed)


def test_no_negative_is_invented_while_the_label_topic_is_missing(broker):
    topic = broker.create_topic()
    broker.produce(topic, [event | {"label": None} for event in story(1000)])
    join = {"id": "id", "label_topic": "mistyped", "label_wait": 1.0, "no_label_is_negative": True}
    with closing(Recorder(Settings(kafka=broker.address, topic=(topic,), **join))) as recorder:
        recorder.read(1000)
        assert (recorder.join_stats().expired, recorder.join_stats().pending_predictions) == (
            0,
            1000,
        )
