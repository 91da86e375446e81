"""1,000 part files against the same rows in one: ``python -m benchmarks.parts [ROWS]``.

The target is a ratio of at most 1.5. Each time is the least of three runs of the whole command.
"""

import resource
import sys
import tempfile
import time
from pathlib import Path

from tests.serving import run
from tests.streams import stream

PARTS = 1000
WRITERS = {
    "parquet": lambda rows, path: rows.to_parquet(path, index=False),
    "csv": lambda rows, path: rows.to_csv(path, index=False),
    "csv.gz": lambda rows, path: rows.to_csv(path, index=False),
    "jsonl": lambda rows, path: rows.to_json(path, orient="records", lines=True),
}


def seconds(path):
    """By the clock, and of the processor."""
    before, start = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), time.monotonic()
    result = run("report", path, "--by=region", "--json")
    assert result.returncode == 0, result.stderr
    return time.monotonic() - start, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def main(rows=1_000_000):
    events, size = stream(rows), rows // PARTS
    print("| Format | One file, s | 1,000 parts, s | Ratio | Ratio of CPU time |")
    print("| --- | --- | --- | --- | --- |")
    for suffix, write in WRITERS.items():
        with tempfile.TemporaryDirectory() as home:
            one, lake = Path(home, f"one.{suffix}"), Path(home, "lake")
            write(events, one)
            for number in range(PARTS):
                (folder := lake / f"hour={number // 10}").mkdir(parents=True, exist_ok=True)
                write(events[number * size :][:size], folder / f"part-{number}.{suffix}")
            runs = [(*seconds(one), *seconds(lake)) for _ in range(3)]
        one_s, one_cpu, parts_s, parts_cpu = map(min, zip(*runs, strict=True))
        ratios = f"{parts_s / one_s:.2f} | {parts_cpu / one_cpu:.2f}"
        print(f"| {suffix} | {one_s:.2f} | {parts_s:.2f} | {ratios} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
