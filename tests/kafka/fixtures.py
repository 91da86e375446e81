"""The fixtures `broker`, one real Kafka broker for every test of a run, and `registry`."""

import json
import uuid

import pytest
from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewPartitions, NewTopic

from tests.kafka_broker import Broker, MissingToolError
from tests.support import eventually, unavailable


class Cluster(Broker):
    """A broker, with what tests do to its topics."""

    def config(self, **settings):
        """Client settings. Underscores stand for dots."""
        named = {key.replace("_", "."): value for key, value in settings.items()}
        return {"bootstrap.servers": self.address, "log_level": 0} | named

    def create_topic(self, partitions=1, name=None, **config):
        """Returns its name, which by default is new."""
        name, admin = name or f"topic-{uuid.uuid4().hex[:8]}", AdminClient(self.config())
        admin.create_topics([NewTopic(name, partitions, 1, config=config)])[name].result()
        eventually(lambda: self._has_leaders(name, partitions))
        return name

    def add_partitions(self, topic, total):
        admin = AdminClient(self.config())
        admin.create_partitions([NewPartitions(topic, total)])[topic].result()
        eventually(lambda: self._has_leaders(topic, total))

    def _has_leaders(self, topic, partitions):
        try:
            return len(self.end_offsets(topic)) == partitions
        except KafkaException:
            return False

    def delete_topic(self, topic):
        admin = AdminClient(self.config())
        admin.delete_topics([topic])[topic].result()
        eventually(lambda: topic not in admin.list_topics(timeout=30).topics)

    def delete_records(self, topic, partition, before):
        """What retention does."""
        admin, place = AdminClient(self.config()), TopicPartition(topic, partition, before)
        for done in admin.delete_records([place]).values():
            done.result()

    def produce(self, topic, events, partition=None, **options):
        """Dicts go as JSON; bytes and None go as they are. By default partitions take turns."""
        failures = []
        producer = Producer(
            self.config(enable_idempotence=True, queue_buffering_max_messages=0)
            | {"delivery.report.only.error": True, "on_delivery": lambda e, _: failures.append(e)}
        )
        count = len(producer.list_topics(topic, timeout=30).topics[topic].partitions)
        for index, event in enumerate(events):
            value = json.dumps(event).encode() if isinstance(event, dict) else event
            chosen = index % count if partition is None else partition
            producer.produce(topic, value, partition=chosen, **options)
        assert producer.flush(120) == 0 and not failures, failures

    def end_offsets(self, topic):
        with Consumer(self.config(group_id="tests")) as consumer:
            partitions = consumer.list_topics(topic, timeout=30).topics[topic].partitions
            return [
                consumer.get_watermark_offsets(TopicPartition(topic, number), timeout=30)[1]
                for number in sorted(partitions)
            ]

    def committed(self, group, topic):
        """The group's offset in each partition; negative where it has none."""
        places = [TopicPartition(topic, n) for n in range(len(self.end_offsets(topic)))]
        with Consumer(self.config(group_id=group, isolation_level="read_uncommitted")) as consumer:
            return [place.offset for place in consumer.committed(places, timeout=30)]

    def read(self, topic, isolation="read_committed"):
        """Every message now in the topic."""
        left = set(range(len(self.end_offsets(topic))))
        config = self.config(
            group_id="tests",
            enable_auto_commit=False,
            enable_partition_eof=True,
            isolation_level=isolation,
            fetch_wait_max_ms=10,
        )
        messages = []
        with Consumer(config) as consumer:
            consumer.assign([TopicPartition(topic, number, -2) for number in left])
            while left:
                message = consumer.poll(60)
                if message.error() is None:
                    messages.append(message)
                else:
                    assert message.error().code() == KafkaError._PARTITION_EOF, message.error()
                    left.discard(message.partition())
        return messages


@pytest.fixture(scope="session")
def broker():
    """A test that stops it must start it again."""
    try:
        cluster = Cluster()
    except MissingToolError as error:
        unavailable(str(error))
    with cluster:
        yield cluster


@pytest.fixture
def registry():
    from tests.kafka.registry import MockRegistry  # It takes a while to import.

    with MockRegistry() as server:
        yield server
