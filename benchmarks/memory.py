"""Resident memory of `serve` once its windows are full: ``python -m benchmarks.memory [PART]``.

The part `long` has 100 series and 100M events. The part `crowded` has as many series as the
defaults allow, and must stay within the manifests' 1 GiB.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks import files
from benchmarks.harness import print_header, print_row
from benchmarks.kafka_load import sample
from rocstream.monitor.settings import MAX_SERIES
from tests.serving import Service

CHUNK = 500_000
# Ten million events last an hour, which gives every pane of every series more scores than bins.
PER_SECOND = 10_000_000 / 3600


def long(last=100_000_000):
    print_header("events", "series", "resident", "peak", "on disk", "events/s")
    options = "--by=segment", "--window=50m", "--window=1h"
    with (
        tempfile.TemporaryDirectory() as directory,
        Service(Path(directory), "serve", "-", *options, stdin=subprocess.PIPE) as service,
    ):
        start = time.perf_counter()
        for first in range(0, last, CHUNK):
            files.events(CHUNK, 99, PER_SECOND, first).write_ndjson(service.process.stdin)
            if (sent := first + CHUNK) in (last // 10, last // 5, last // 2, last):
                service.process.stdin.flush()
                service.metrics_after(sent)
                _print_reading(service, sent, start)


def crowded(size=30_000_000):
    """Half of the events fill the panes of a day, and the rest those of its last hour."""
    print_header("events", "series", "resident", "peak", "on disk", "events/s")
    ages_s = np.interp(np.arange(0, size + 1, CHUNK), [0, size / 2, size], [86_400, 3600, 0])
    with tempfile.TemporaryDirectory() as directory:
        (parts := Path(directory, "parts")).mkdir()
        for at, first in enumerate(range(0, size, CHUNK)):
            rows = files.events(CHUNK, MAX_SERIES - 1, first=first)["segment", "score", "label"]
            times = files.START_MS / 1000 - np.linspace(*ages_s[at : at + 2], CHUNK)
            files.write(rows.with_columns(timestamp=times), parts / f"{at:04}.parquet")
        with Service(Path(directory), "serve", parts, "--by=segment") as service:
            start, events = time.perf_counter(), 0
            service.wait_for("/healthz")
            while events < size:
                time.sleep(15)
                events = sample(service, "events_total")
                _print_reading(service, events, start)
            service.request("/api/report")
            service.request("/")
            _print_reading(service, events, start)
            print(*(line for line in service.log.splitlines() if "at most" in line), sep="\n")
            assert files.peak_mb(service.process.pid) * 1000 < 1 << 20


def _print_reading(service, events, start):
    rate, pid = events / (time.perf_counter() - start), service.process.pid
    sizes = files.peak_mb(pid, "VmRSS"), files.peak_mb(pid), sample(service, "state_bytes") / 1e6
    counts = (f"{count:,.0f}" for count in (events, sample(service, "series")))
    print_row(*counts, *(f"{mb:.0f} MB" for mb in sizes), f"{rate:,.0f}")


if __name__ == "__main__":
    for part in sys.argv[1:] or ("long", "crowded"):
        {"long": long, "crowded": crowded}[part]()
