"""What it costs to show a snapshot with many segments: a scrape, a live view, an offline page.

Every series has changed since the last time, which is the worst case. Times are CPU time.
"""

import time

import numpy as np

from benchmarks.harness import labelled_scores, print_header, print_row
from rocstream import Monitor
from rocstream.outputs.exposition import Exposition
from rocstream.outputs.page import LivePage, offline_page
from rocstream.outputs.report import Report

EVENTS_PER_SEGMENT = 5000
DAY_S = 86_400


def full_monitor(segments):
    size = segments * EVENTS_PER_SEGMENT
    monitor, shops = Monitor(), np.random.default_rng(1).integers(segments, size=size)
    times = time.time() - np.linspace(2 * DAY_S, 0, size)
    monitor.update_many(*labelled_scores(size), segment={"shop": shops}, time=times)
    return monitor


def changed_snapshot(monitor, segments):
    monitor.update_many(*labelled_scores(segments), segment={"shop": np.arange(segments)})
    return monitor.snapshot()


def cpu_ms(work):
    start = time.process_time()
    result = work()
    return f"{1000 * (time.process_time() - start):,.0f} ms", result


def measure(segments):
    monitor, writer = full_monitor(segments), Exposition()
    writer.parts(monitor.snapshot())
    snapshot = changed_snapshot(monitor, segments)
    all_changed, text = cpu_ms(lambda: b"".join(writer.parts(snapshot)))
    none_changed, _ = cpu_ms(lambda: b"".join(writer.parts(snapshot)))
    report = Report("", changed_snapshot(monitor, segments))
    view, _ = cpu_ms(lambda: LivePage().get("/view.json", {}, report))
    offline = "not measured"
    if segments <= 200:
        cost, page = cpu_ms(lambda: offline_page(report))
        offline = f"{len(page.encode()) / 1e6:.1f} MB, {cost}"
    print_row(
        f"{segments:,}", all_changed, none_changed, f"{len(text) / 1e6:.1f} MB", view, offline
    )


if __name__ == "__main__":
    print_header("segments", "gauges, all new", "gauges, none new", "their size", "view", "offline")
    for count in 200, 1000:
        measure(count)
