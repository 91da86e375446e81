"""`report` on predictions and a shuffled labels file, beside Polars' join and scors.

Run ``python -m benchmarks.joined_report [ROWS]``. Each is a whole process, and both give ROC AUC
and average precision for the model and for each of 20 segments.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.files import events, python, report, write
from benchmarks.harness import print_header, print_row

PEER = """
import sys, polars as pl, scors
predictions = pl.scan_parquet(sys.argv[1]).select("id", "segment", "score")
labels = pl.scan_parquet(sys.argv[2])
if "corrected" in sys.argv[2]:
    labels = labels.group_by("id").agg(pl.col("label").sort_by("timestamp").last())
pairs = predictions.join(labels.select("id", "label"), on="id")
pairs = pairs.select("segment", "score", "label").sort("score", descending=True).collect()
order = scors.Order.DESCENDING
for part in pairs, *pairs.partition_by("segment"):
    y_true, y_score = part["label"].cast(pl.UInt8).to_numpy(), part["score"].to_numpy()
    for area in scors.roc_auc, scors.average_precision:
        print(area(y_true, y_score, order=order))
"""


def files(folder, size):
    """The predictions, and each kind of labels file by its name."""
    frame, rng = events(size, segments=20), np.random.default_rng(0)
    delays_ms = rng.exponential(3_600_000, size).astype(np.int64)
    timed = frame.select("id", "label", pl.col("timestamp") + delays_ms)
    mistaken = timed.sample(fraction=0.05, seed=1).with_columns(
        1 - pl.col("label"), pl.col("timestamp") - 1_000
    )
    kinds = {
        "untimed": timed.drop("timestamp"),
        "timed": timed,
        "corrected": pl.concat([timed, mistaken.select(timed.columns)]),
    }
    return write(frame.drop("label"), folder / "predictions.parquet"), {
        name: write(labels.sample(fraction=1, shuffle=True, seed=2), folder / f"{name}.parquet")
        for name, labels in kinds.items()
    }


def main(size=5_000_000):
    print_header(f"{size:,} labels, shuffled", "seconds", "MB", "Polars", "its MB", "ratio")
    with tempfile.TemporaryDirectory() as folder:
        predictions, kinds = files(Path(folder), size)
        for name, labels in kinds.items():
            arguments = predictions, "--labels", labels, "--id", "id", "--by", "segment"
            rounds = [(report(*arguments), python(PEER, predictions, labels)) for _ in range(3)]
            ours, peer = map(min, zip(*rounds, strict=True))
            area = json.loads(ours.output)["series"][0]["roc_auc"]
            assert abs(area - float(peer.output.split()[0])) < 1e-4
            cells = (f"{run.seconds:.2f} | {run.peak_mb:.0f}" for run in (ours, peer))
            print_row(name, *cells, f"{peer.seconds / ours.seconds:.2f}x")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
