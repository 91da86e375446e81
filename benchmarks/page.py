"""What an open page adds to the CPU time of a `serve` with 1,000 events a second. Linux only.

The same load runs for one spell with no page, and then for one with a page that asks for its view
every two seconds. Nothing scrapes, so the page pays for every fresh result that it is shown.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks import files
from benchmarks.harness import print_header, print_row
from benchmarks.segments import cpu_s
from tests.serving import Service

POSTS_PER_S, POST_EVENTS = 5, 200
POLL_S = 2
PAST_EVENTS_PER_SEGMENT = 3000
DAY_S = 86_400


def core_share(service, rows, seconds, page_open):
    start, before_s = time.monotonic(), cpu_s(service.process.pid)
    for tick in range(POSTS_PER_S * seconds):
        time.sleep(max(start + tick / POSTS_PER_S - time.monotonic(), 0))
        part = rows.sample(POST_EVENTS).with_columns(timestamp=time.time())
        assert service.request("/events", part.write_ndjson().encode())[0] == 200
        if page_open and tick % (POSTS_PER_S * POLL_S) == 0:
            assert service.request("/view.json")[0] == 200
    return (cpu_s(service.process.pid) - before_s) / (time.monotonic() - start)


def measure(directory, segments, seconds):
    past = max(segments, 30) * PAST_EVENTS_PER_SEGMENT
    rows = files.events(past, segments).drop("model", "id")
    dated = rows.with_columns(timestamp=time.time() - np.linspace(DAY_S, 0, past))
    path = files.write(dated, directory / f"past-{segments}.parquet")
    with Service(directory, "serve", path, "--by=segment", "--no-state") as service:
        service.metrics_after(past, timeout_s=600)
        core_share(service, rows, seconds // 4, page_open=False)  # the service settles
        closed, opened = (core_share(service, rows, seconds, is_open) for is_open in (False, True))
        peak = files.peak_mb(service.process.pid)
    shares = (f"{share:.1%}" for share in (closed, opened, opened - closed))
    print_row(f"{segments:,}", *shares, f"{peak:.0f} MB")


if __name__ == "__main__":
    spell_s = int(sys.argv[1]) if sys.argv[1:] else 120
    print_header("segments", "of a core, no page", "with a page", "the page", "peak memory")
    with tempfile.TemporaryDirectory() as name:
        for count in 3, 1000:
            measure(Path(name), count, spell_s)
