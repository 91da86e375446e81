"""Files of simulated events, and the commands run on them as users run them."""

import compileall
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from benchmarks.harness import labelled_scores
from tests.serving import COMMAND, Service
from tests.support import ROOT, eventually

START_MS = 1_714_564_800_000

# An installed package is compiled, as the peers are. A checkout may not be allowed to do so itself.
compileall.compile_dir(ROOT / "rocstream", quiet=1)


def events(size, segments=8, per_second=10_000, first=0, prevalence=0.3):
    """About 150 bytes each as JSON, with three fields that nothing reads."""
    y_true, y_score = labelled_scores(size, prevalence, seed=first)
    rng, row = np.random.default_rng(first + 1), np.arange(first, first + size)
    return pl.DataFrame(
        {
            "id": row,
            "timestamp": START_MS + (row * (1000 / per_second)).astype(np.int64),
            "model": "fraud-v7",
            "segment": "region-" + pl.Series(rng.integers(segments, size=size)).cast(str),
            "score": y_score,
            "label": y_true,
            "amount": rng.exponential(80, size).round(2),
            "currency": "EUR",
        }
    )


def write(frame, path):
    writer = {".jsonl": "write_ndjson", ".csv": "write_csv", ".parquet": "write_parquet"}
    getattr(frame, writer[path.suffix])(path)
    return path


class Run(NamedTuple):
    seconds: float
    peak_mb: float
    output: str = ""


def peak_mb(pid, field="VmHWM"):
    """The most memory that a process has had resident, or with VmRSS what it has now."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next((int(line.split()[1]) / 1000 for line in lines if line.startswith(field)), 0)


def run(*command):
    """A whole process, from its start to its end."""
    start, peak = time.perf_counter(), 0
    output = os.memfd_create("output")
    with subprocess.Popen(
        [*map(str, command)], stdout=output, stderr=subprocess.DEVNULL
    ) as process:
        while process.poll() is None:
            peak = max(peak, peak_mb(process.pid))
            time.sleep(0.005)
    seconds = time.perf_counter() - start
    assert process.returncode == 0, command
    with open(output) as file:
        file.seek(0)
        return Run(seconds, peak, file.read())


def python(code, *arguments):
    return run(sys.executable, "-c", code, *arguments)


def report(*arguments):
    return run(*COMMAND, "report", "--json", *arguments)


def serve_file(path, size, *options):
    """From starting `serve`, with fresh saved state, until the gauges show the whole file."""
    directory = path.parent / f"run-{time.monotonic_ns()}"
    directory.mkdir()
    start = time.perf_counter()
    with Service(directory, "serve", path, *options) as service:
        service.wait_for("/healthz")
        eventually(lambda: service.request("/readyz")[0] == 200, timeout_s=3600)
        seconds = time.perf_counter() - start
        assert service.metrics().value("events_total") == size
        return Run(seconds, peak_mb(service.process.pid))
