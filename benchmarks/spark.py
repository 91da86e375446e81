"""ROC AUC of a Parquet table on two local cores, beside MLlib's BinaryClassificationEvaluator.

python -m benchmarks.spark [--rows 50000000]

Each contender starts from the files and ends with its answer on the driver. All first run on a
small table, so that none pays for starting Java or Python. Errors are against the exact value.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.ml.evaluation import BinaryClassificationEvaluator

from benchmarks.harness import labelled_scores, print_header, print_row, race
from rocstream.spark import evaluate
from tests.spark_session import local_session

FILES = 10
SEGMENTS = 20
DAYS = 30
WARM_UP_ROWS = 200_000
PEER = "BinaryClassificationEvaluator"


def write_table(directory, rows):
    """A month of events in order of time. Returns their exact ROC AUC, found by sorting."""
    directory.mkdir()
    size, by_class = rows // FILES, ([], [])
    for part in range(FILES):
        label, score = labelled_scores(size, seed=part)
        share = (part + np.arange(size) / size) / FILES
        columns = {
            "score": score,
            "label": label.astype(np.float64),
            "region": np.random.default_rng(FILES + part).integers(SEGMENTS, size=size),
            "timestamp": pa.array((share * DAYS * 86_400e6).astype(np.int64), pa.timestamp("us")),
        }
        pq.write_table(pa.table(columns), directory / f"{part}.parquet")
        for value, scores in enumerate(by_class):
            scores.append(score[label == value])
    negative, positive = (np.sort(np.concatenate(scores)) for scores in by_class)
    pairs = sum(int(negative.searchsorted(positive, side).sum()) for side in ("left", "right"))
    return pairs / (2 * len(negative) * len(positive))


def contest(spark, directory):
    """The seconds and the ROC AUC of each contender."""

    def by_group(frame):
        result = evaluate(frame, by="region", period="day")
        assert len(result.table().collect()) == (SEGMENTS + 1) * DAYS
        return result.histogram().roc_auc()

    contenders = {
        PEER: BinaryClassificationEvaluator(rawPredictionCol="score").evaluate,
        "rocstream": lambda frame: evaluate(frame).table().first().roc_auc,
        f"rocstream, also by {SEGMENTS} segments and {DAYS} days": by_group,
    }
    answers = {}

    def timed(name):
        return lambda: answers.update({name: contenders[name](spark.read.parquet(str(directory)))})

    return race({name: timed(name) for name in contenders}, rounds=1), answers


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=50_000_000)
    rows = parser.parse_args().rows // FILES * FILES
    with tempfile.TemporaryDirectory() as scratch:
        small, full = Path(scratch, "small"), Path(scratch, "full")
        write_table(small, WARM_UP_ROWS)
        exact = write_table(full, rows)
        # The evaluator sorts every distinct score, and would be slowed by a small heap.
        spark = local_session("6g" if rows > 10_000_000 else "2g")
        contest(spark, small)
        seconds, answers = contest(spark, full)
        spark.stop()
    print_header(f"{rows:,} rows", "seconds", "rows/s", "times the evaluator", "ROC AUC error")
    for name, part in seconds.items():
        ratio, error = seconds[PEER] / part, abs(answers[name] - exact)
        print_row(name, f"{part:.1f}", f"{rows / part:,.0f}", f"{ratio:.1f}", f"{error:.1e}")


if __name__ == "__main__":
    main()
