"""What the Kafka benchmarks share: topics of events, the real command, and the peers."""

import json
import re
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from confluent_kafka import Producer

from benchmarks.harness import labelled_scores
from benchmarks.peers import peer_python
from tests.serving import Service
from tests.support import ROOT, eventually

PARTITIONS = 4
QUIX = "quixstreams==3.28.1"

_EVENT = (
    b'{"id":"req-%011d","timestamp":%d,"model":"fraud-v2","segment":"region-%03d",'
    b'"score":%.6f,%s"amount":%d.5,"currency":"EUR"}'
)
_LABEL = b'{"id":"req-%011d","timestamp":%d,"label":%d}'


def fill(broker, size, segments, per_s, label_delay_s=None):
    """A topic of 150-byte events. With a delay, a second topic has their labels."""
    topics = [broker.create_topic(PARTITIONS) for _ in range(1 if label_delay_s is None else 2)]
    producer = Producer(broker.config(linger_ms=50, acks=1, delivery_report_only_error=True))
    y_true, y_score = labelled_scores(size)
    times_ms = ((time.time() - 86_400 + np.arange(size) / per_s) * 1000).astype(np.int64)
    segment = np.random.default_rng(1).integers(segments, size=size)
    columns = (column.tolist() for column in (times_ms, segment, y_score, y_true))
    for at, (ms, region, score, label) in enumerate(zip(*columns, strict=True)):
        partition = at % PARTITIONS
        if label_delay_s is None:
            value = _EVENT % (at, ms, region, score, b'"label":%d,' % label, 10 + at % 90)
            producer.produce(topics[0], value, partition=partition)
        else:
            # Quix Streams joins by key and Kafka timestamp, on topics partitioned alike.
            key, later = b"%d" % at, ms + label_delay_s * 1000
            value = _EVENT % (at, ms, region, score, b"", 10 + at % 90)
            producer.produce(topics[0], value, key, partition, timestamp=ms)
            producer.produce(
                topics[1], _LABEL % (at, later, label), key, partition, timestamp=later
            )
        while not at % 10_000 and len(producer) > 50_000:
            producer.poll(0.01)
    producer.flush()
    assert all(sum(broker.end_offsets(topic)) == size for topic in topics)
    return topics[0] if label_delay_s is None else topics


@contextmanager
def running(broker, command, *arguments):
    """The command, with fresh state, from the moment that it answers."""
    with (
        tempfile.TemporaryDirectory() as directory,
        Service(Path(directory), command, "--kafka", broker.address, *arguments) as service,
    ):
        yield service.wait_for("/healthz")


def seconds_to_catch_up(service):
    start = time.perf_counter()
    eventually(lambda: service.request("/readyz")[0] == 200, timeout_s=600)
    return time.perf_counter() - start


def sample(service, name):
    """One unlabelled sample, found without parsing the whole scrape."""
    return float(re.search(rf"^rocstream_{name} (.*)", service.request("/metrics")[1], re.M)[1])


def peer_rate(name, *arguments):
    """Records a second, from the peer's first record to its last."""
    python = (
        peer_python("quixstreams", QUIX, "river") if name.startswith("quix") else sys.executable
    )
    command = [python, "-m", "benchmarks.kafka_peers", name, *map(str, arguments)]
    return json.loads(subprocess.check_output(command, cwd=ROOT).splitlines()[-1])
