"""Workers and their server, on the real broker: ``python -m benchmarks.kafka_reduce``.

The topic has 100 series. At full load a second of event time holds a million events, about what a
worker reads in a second; at light load panes are small and travel as rows. Rates of reading leave
out each process's first and last moments, as a worker shows its count only once a second.
"""

import time
from dataclasses import replace

from benchmarks.harness import print_header, print_row
from benchmarks.kafka_load import PARTITIONS, fill, running, sample, seconds_to_catch_up
from rocstream.workers.summaries import decode, encode
from tests.kafka.fixtures import Cluster

EVENTS = 8_000_000
LOADS = {"full": 1_000_000, "light": 20_000}
WORKERS = 8
OPTIONS = ["--by", "segment"]


def steady_rate(service, counter):
    seen = {}
    while (count := sample(service, counter)) < EVENTS:
        if count > EVENTS / 10:
            seen.setdefault(count, time.perf_counter())
        time.sleep(0.05)
    first, last = min(seen), max(seen)
    return (last - first) / (seen[last] - seen[first])


def as_if_from_many(summaries):
    """One worker's summaries, over again for other partitions of the same seconds."""
    for summary in summaries:
        for worker in range(WORKERS):
            shift = worker * PARTITIONS
            yield from encode(
                replace(
                    summary,
                    topics={
                        name: (each[0], each[1] * WORKERS) for name, each in summary.topics.items()
                    },
                    progress=[p._replace(partition=p.partition + shift) for p in summary.progress],
                )
            )


def measure(broker, per_s):
    topic, summaries, copies = (
        fill(broker, EVENTS, 99, per_s),
        *(broker.create_topic() for _ in "ab"),
    )
    with running(broker, "serve", "--topic", topic, *OPTIONS) as service:
        served = steady_rate(service, "events_total")
    with running(
        broker, "reduce", "--topic", topic, "--summary-topic", summaries, *OPTIONS
    ) as each:
        reduced = steady_rate(each, "worker_events_total")
    written = [message.value() for message in broker.read(summaries)]
    broker.produce(copies, messages := [*as_if_from_many(map(decode, written))])
    with running(broker, "serve", "--summary-topic", copies, *OPTIONS) as service:
        seconds = seconds_to_catch_up(service)
        assert service.metrics().value("window_events", window="24h") == WORKERS * EVENTS
    merged = WORKERS * EVENTS / seconds
    broker.delete_topic(topic)
    return (
        f"{served:,.0f}",
        f"{reduced:,.0f}",
        f"{sum(map(len, written)) / (150 * EVENTS):.1%}",
        f"{len(messages) / seconds:,.0f}",
        f"{merged:,.0f}",
        f"{merged / reduced:.0f}",
    )


def main():
    print_header(
        "load",
        "serve, events a second",
        "one worker",
        "summaries, of the input's bytes",
        "summaries merged a second",
        "events in them",
        "workers a server keeps up with (projected)",
    )
    with Cluster() as broker:
        for name, per_s in LOADS.items():
            print_row(name, *measure(broker, per_s))


if __name__ == "__main__":
    main()
