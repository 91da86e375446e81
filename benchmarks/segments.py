"""Models with segments: `Monitor.update`, `report`, and `serve` at an everyday load."""

import json
import math
import os
import sys
import tempfile
import time
from datetime import UTC, datetime, timedelta
from itertools import product
from pathlib import Path

import numpy as np
from river import drift, metrics, utils

from benchmarks import files
from benchmarks.harness import labelled_scores, print_header, print_row, race
from rocstream import Monitor
from tests.serving import Service

POLARS = """
import sys, polars as pl, scors
rows = pl.read_parquet(sys.argv[1], columns=["label", "score", "segment"])
def measure(part):
    part = part.select("label", "score").sort("score", descending=True)
    y, s = part["label"].cast(pl.UInt8).to_numpy(), part["score"].to_numpy()
    order = scors.Order.DESCENDING
    return scors.roc_auc(y, s, order=order), scors.average_precision(y, s, order=order)
segments = [measure(part) for part in rows.partition_by("segment")]
print(measure(rows)[0])
"""


def updating(size=200_000):
    print_header("`Monitor.update`, a time and 8 segments", "each event", "river", "ratio")
    y_true, y_score = labelled_scores(size)
    start = datetime(2024, 5, 1, tzinfo=UTC)
    times = [start + timedelta(seconds=row / 20) for row in range(size)]
    names = [f"s{code}" for code in np.random.default_rng(0).integers(8, size=size)]
    events = [*zip(y_true.tolist(), y_score.tolist(), times, names, strict=True)]

    def ours():
        monitor = Monitor(["1h"])
        for label, score, when, segment in events:
            monitor.update(label, score, time=when, segment=segment)
        monitor.snapshot()

    def theirs():
        hour = timedelta(hours=1)
        series = {
            name: (utils.TimeRolling(metrics.ROCAUC, period=hour), drift.ADWIN())
            for name in {None, *names}
        }
        for label, score, when, segment in events:
            loss, naive = -math.log(score if label else 1 - score), when.replace(tzinfo=None)
            for window, detector in series[None], series[segment]:
                window.update(label, score, t=naive)
                detector.update(loss)

    best = race({"ours": ours, "river": theirs})
    each = (f"{best[name] / size * 1e6:.2f} us" for name in best)
    print_row(f"{size:,} events", *each, f"{best['river'] / best['ours']:.1f}x")


def reporting(directory, size=5_000_000):
    print_header(f"`report` on {size:,} rows of Parquet", "time", "Polars and scors", "ratio")
    ways = ("with drift", ()), ("`--no-drift --time ''`", ("--no-drift", "--time="))
    for segments, (title, options) in product((20, 1000), ways):
        path = files.write(files.events(size, segments).drop("model"), directory / "events.parquet")
        runs = [
            (files.report(path, "--by=segment", *options), files.python(POLARS, path))
            for _ in range(3)
        ]
        ours, theirs = map(min, zip(*runs, strict=True))
        assert abs(json.loads(ours.output)["series"][0]["roc_auc"] - float(theirs.output)) < 1e-5
        times = f"{ours.seconds:.2f} s", f"{theirs.seconds:.2f} s"
        print_row(
            f"{segments:,} segments, {title}", *times, f"{theirs.seconds / ours.seconds:.1f}x"
        )


def cpu_s(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def everyday(directory, segments=300, seconds=480):
    """A day of events fills every pane. Then 1,000 a second come in five posts.

    Checkpoints come minutes apart, so it runs for long enough to take in its share of them.
    """
    print_header("`serve`, 1,000 events a second", "of a core", "scrape, worst", "resident")
    past = 2500 * 30 * segments // 4
    rows = files.events(past + 1000 * (seconds + 30), segments).drop("model", "id")
    now = time.time()
    ages = np.concatenate([np.linspace(86_400, 3600, past // 2), np.linspace(3600, 0, past // 2)])
    path = files.write(rows[:past].with_columns(timestamp=now - ages), directory / "past.parquet")
    with Service(directory, "serve", path, "--by=segment") as service:
        service.metrics_after(past, timeout_s=600)
        start, scrapes_s = time.monotonic(), []
        for tick in range(5 * (seconds + 30)):
            time.sleep(max(start + tick / 5 - time.monotonic(), 0))
            if tick == 5 * 30:  # the service has settled
                before_s, scrapes_s = cpu_s(service.process.pid), []
            part = rows[past + 200 * tick : past + 200 * (tick + 1)]
            body = part.with_columns(timestamp=time.time()).write_ndjson().encode()
            assert service.request("/events", body)[0] == 200
            if tick % 75 == 0:
                asked = time.perf_counter()
                service.request("/metrics")
                scrapes_s.append(time.perf_counter() - asked)
        share = (cpu_s(service.process.pid) - before_s) / seconds
        resident = f"{files.peak_mb(service.process.pid):.0f} MB"
    print_row(f"{segments} segments", f"{share:.1%}", f"{max(scrapes_s) * 1000:.0f} ms", resident)


def scraping(directory, segments=999, seconds=40):
    """Scrapes come far more often than usual, so that some meet each snapshot and checkpoint."""
    print_header("a scrape under 1,000 events a second", "median", "99th percentile", "worst")
    past = 4000 * segments
    rows = files.events(past + 1000 * seconds, segments).drop("model", "id")
    times = time.time() - np.linspace(1800, 0, past)
    path = files.write(rows[:past].with_columns(timestamp=times), directory / "recent.parquet")
    with Service(directory, "serve", path, "--by=segment") as service:
        service.metrics_after(past, timeout_s=600)
        start, scrapes_ms = time.monotonic(), []
        for tick in range(5 * seconds):
            time.sleep(max(start + tick / 5 - time.monotonic(), 0))
            part = rows[past + 200 * tick : past + 200 * (tick + 1)]
            body = part.with_columns(timestamp=time.time()).write_ndjson().encode()
            assert service.request("/events", body)[0] == 200
            asked = time.perf_counter()
            assert service.request("/metrics")[0] == 200
            scrapes_ms.append((time.perf_counter() - asked) * 1000)
    found = np.percentile(scrapes_ms, [50, 99, 100])
    print_row(f"{segments + 1:,} series", *(f"{ms:.0f} ms" for ms in found))


def many_classes(directory, classes=1000, size=20_000):
    print_header("`serve` with many classes", "peak memory")
    rng = np.random.default_rng(0)
    with (path := directory / "classes.jsonl").open("w") as file:
        for label in rng.integers(classes, size=size).tolist():
            scores = rng.dirichlet(np.ones(classes)).round(8).tolist()
            print(json.dumps({"label": label, "score": scores}), file=file)
    names = ",".join(map(str, range(classes)))
    with Service(directory, "serve", path, "--classes", names) as service:
        service.metrics_after(size, timeout_s=600)
        service.wait_for()
        peak = files.peak_mb(service.process.pid)
    print_row(f"{classes:,} classes, {size:,} events", f"{peak:.0f} MB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        for part in sys.argv[1:] or (
            "updating",
            "reporting",
            "everyday",
            "scraping",
            "many_classes",
        ):
            updating() if part == "updating" else globals()[part](Path(name))
