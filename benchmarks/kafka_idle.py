"""What a quiet topic costs, on the real broker: ``python -m benchmarks.kafka_idle``.

Each command's CPU time is read from ``/proc``, so this runs on Linux only. Nothing scrapes them.
"""

import json
import os
import random
import time
from contextlib import ExitStack
from pathlib import Path

from confluent_kafka import Producer

from benchmarks.harness import print_header, print_row
from benchmarks.kafka_load import PARTITIONS, running
from tests.kafka.fixtures import Cluster

SECONDS = 15
RATES = (0, 10, 1000)


def cpu_s(service):
    fields = Path(f"/proc/{service.process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def feed(producer, topic, per_s, seconds):
    start = time.monotonic()
    for count in range(per_s * seconds):
        time.sleep(max(start + count / per_s - time.monotonic(), 0))
        score, segment = round(random.random(), 4), random.randrange(8)
        event = {"timestamp": time.time(), "score": score, "label": random.random() < score}
        producer.produce(topic, json.dumps(event | {"segment": segment}), key=str(count))
        producer.poll(0)
    time.sleep(max(start + seconds - time.monotonic(), 0))


def main():
    with Cluster() as broker, ExitStack() as stack:
        topic, summaries = broker.create_topic(PARTITIONS), broker.create_topic()
        commands = {
            "serve": ["serve", "--topic", topic],
            "reduce": ["reduce", "--topic", topic, "--summary-topic", summaries],
            "serve, of summaries": ["serve", "--summary-topic", summaries],
        }
        services = [
            stack.enter_context(running(broker, *command, "--by", "segment")).wait_for("/readyz")
            for command in commands.values()
        ]
        producer = Producer(broker.config())
        print_header("share of a core at events a second", *commands)
        for per_s in RATES:
            feed(producer, topic, per_s, 3)
            before = [*map(cpu_s, services)]
            feed(producer, topic, per_s, SECONDS)
            used = (cpu_s(service) - was for service, was in zip(services, before, strict=True))
            print_row(per_s, *(f"{seconds / SECONDS:.1%}" for seconds in used))


if __name__ == "__main__":
    main()
