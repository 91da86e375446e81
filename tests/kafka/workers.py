"""A group of workers and their server, as real commands."""

import os
import sys
import uuid
from contextlib import ExitStack

from tests.serving import Service

SHARED = ["--by", "channel"]
WINDOWS = ["--window", "all", "--window", "5m"]
QUICK = [
    *("--kafka-option", "session.timeout.ms=4000"),
    *("--kafka-option", "transaction.timeout.ms=4000"),
]
# A worker that sends itself a signal before a given step of its first transaction with events.
INTERRUPTED = """
import signal, sys
from rocstream.cli import main
from rocstream.sources.kafka import clients

signals, step, least_bytes = [int(sys.argv[1])], sys.argv[2], int(sys.argv[3])

class Producer(clients.Producer):
    has_events = False

    def produce(self, topic, value, **options):
        self.has_events |= len(value) > least_bytes
        super().produce(topic, value, **options)

def interrupted(self, *arguments):
    if self.has_events and signals:
        self.flush()
        signal.raise_signal(signals.pop())
    getattr(super(Producer, self), step)(*arguments)

setattr(Producer, step, interrupted)
clients.Producer = Producer
sys.exit(main(sys.argv[4:]))
"""


class Group(ExitStack):
    def __init__(self, directory, broker, partitions=4, summaries=None):
        super().__init__()
        self.directory, self.broker = directory, broker
        self.topic = broker.create_topic(partitions)
        self.summaries = summaries or f"summaries-{uuid.uuid4().hex[:8]}"
        self.common = ["--kafka", broker.address, "--summary-topic", self.summaries]
        self.reduce = ["reduce", *self.common, "--topic", self.topic, *QUICK]

    def worker(self, *arguments):
        return self.enter_context(Service(self.directory, *self.reduce, *(arguments or SHARED)))

    def server(self, *arguments):
        command = ["serve", *self.common, *WINDOWS, *(arguments or SHARED)]
        return self.enter_context(Service(self.directory, *command))

    def interrupted_worker(self, monkeypatch, number, step, least_bytes=2000):
        with monkeypatch.context() as patch:
            command = [sys.executable, "-c", INTERRUPTED, str(int(number)), step, str(least_bytes)]
            patch.setattr("tests.serving.COMMAND", command)
            return self.worker()


def is_stopped(pid):
    return os.waitid(os.P_PID, pid, os.WSTOPPED | os.WNOHANG)
