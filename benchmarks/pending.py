"""The label join with many predictions pending, and on two large files beside pandas.

Run ``python -m benchmarks.pending``, or name some of ``pending``, ``files`` and ``tiny``. Each
measurement has a process of its own, so that peak memory is its own.
"""

import math
import multiprocessing
import resource
import sqlite3
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.harness import print_header, print_row
from rocstream import ScoreHistogram
from rocstream.arrays import scramble
from rocstream.batch import NO_LABEL, Batch, Names
from rocstream.join import LabelJoin, Released

MANY, FEW = 10_000_000, 100_000
BATCH = 10_000
TIMED = 2_000_000
COMMIT_EVERY_S = 3.0
SEGMENTS = [f"region-{number}" for number in range(8)]


class Store:
    """A join in a database on disk, committed as a service would."""

    def __init__(self, folder, journal="WAL", **settings):
        self.db = sqlite3.connect(Path(folder) / "state.db", isolation_level=None)
        self.db.execute(f"PRAGMA journal_mode = {journal}")
        self.db.execute("BEGIN")
        self.join = LabelJoin(self.db, max_bytes=10**10, **settings)
        self.committed_at = time.perf_counter()

    def push(self, batch, watermark_s):
        """Gives how many pairs came of it."""
        pairs = len(self.join.take(batch).pairs)
        steps = self.join.advance(watermark_s)
        pairs += sum(len(step.pairs) for step in steps if isinstance(step, Released))
        if time.perf_counter() - self.committed_at > COMMIT_EVERY_S:
            self.commit()
        return pairs

    def commit(self):
        self.join.save()
        self.db.execute("COMMIT")
        self.db.execute("BEGIN")
        self.committed_at = time.perf_counter()


def ids_of(numbers):
    return scramble(numbers.astype(np.uint64))


def scores_of(numbers):
    return (ids_of(numbers) >> np.uint64(11)) / 2.0**53


def labels_of(numbers):
    return (scores_of(numbers + 2**40) < scores_of(numbers)).astype(np.int16)


def clock(numbers):
    """Epoch seconds, at a thousand predictions a second."""
    return 1.7e9 + numbers / 1_000


def predictions(numbers, times=None):
    segment = Names((numbers % len(SEGMENTS)).astype(np.int32), SEGMENTS)
    no_labels = np.full(len(numbers), NO_LABEL, np.int16)
    return Batch(scores_of(numbers)[None], no_labels, times, segment=segment, id=ids_of(numbers))


def labels(numbers, times=None):
    return Batch(np.full((1, len(numbers)), np.nan), labels_of(numbers), times, id=ids_of(numbers))


def peak_mb():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
        1e6 if sys.platform == "darwin" else 1e3
    )


def alone(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def open_store(folder, pending, labelling):
    if labelling == "none":
        return Store(folder, wait_s=pending / 1_000 - 5e-4, unlabelled_is_negative=True)
    # Long enough for every label, and no longer, so that the small join remembers little.
    return Store(folder, wait_s=2.1 * pending / 1_000)


def hold(folder, pending, labelling):
    """Fill the join, then end one prediction's wait with each new prediction.

    A label ends it, for the oldest or for any of them, or else it comes out as a negative.
    """
    store = open_store(folder, pending, labelling)
    for start in range(0, pending, BATCH):
        numbers = np.arange(start, start + BATCH)
        store.push(predictions(numbers, clock(numbers)), clock(start))
    store.commit()
    pairs, began = 0, time.perf_counter()
    for start in range(0, TIMED, BATCH):
        numbers = np.arange(start, start + BATCH) + pending
        pairs += store.push(predictions(numbers, clock(numbers)), clock(numbers[-1]))
        if labelling != "none":
            # Each round labels the predictions that were pending when it began.
            at, answered = start % pending, numbers - pending
            if labelling == "shuffled":
                answered = start - at + shuffled(at, at + BATCH, pending)
            pairs += store.push(labels(answered, clock(numbers)), clock(numbers[-1]))
    store.commit()
    return pairs / (time.perf_counter() - began), store.join.stats(), peak_mb()


def restart(folder, pending, labelling):
    began = time.perf_counter()
    stats = open_store(folder, pending, labelling).join.stats()
    return time.perf_counter() - began, stats, peak_mb()


def pending(labellings=("in order", "shuffled", "none")):
    print_header("labels", "pending", "pairs/s", "share", "peak MB", "disk MB", "restart s")
    for labelling in labellings:
        rates = []
        for count in FEW, MANY:
            with tempfile.TemporaryDirectory() as folder:
                rate, stats, running_mb = alone(hold, folder, count, labelling)
                restart_s, restarted, restarting_mb = alone(restart, folder, count, labelling)
            assert restarted.pending_predictions == count
            assert (stats.pending_predictions, stats.matched + stats.expired) == (count, TIMED)
            rates.append(rate)
            print_row(
                labelling,
                f"{count:,}",
                f"{rate:,.0f}",
                f"{rate / rates[0]:.2f}",
                f"{max(running_mb, restarting_mb):.0f}",
                f"{stats.disk_bytes / 1e6:.0f}",
                f"{restart_s:.2f}",
            )


def shuffled(start, stop, size=MANY):
    """A piece of one fixed permutation of the numbers below `size`, made without holding it."""
    numbers = np.arange(start, stop)
    for salt in range(3):
        high, low = np.divmod(numbers, size // 1_000)
        numbers = low * 1_000 + (high + (ids_of(low + salt) % 1_000).astype(int)) % 1_000
    return numbers


def with_rocstream(batch):
    joining_s = scoring_s = 0.0
    histogram = ScoreHistogram()
    with tempfile.TemporaryDirectory() as folder:
        join = Store(folder, "OFF", wait_s=math.inf, durable=False).join
        for make, numbers in (predictions, np.arange), (labels, shuffled):
            for start in range(0, MANY, batch):
                rows = make(numbers(start, start + batch))
                began = time.perf_counter()
                pairs = join.take(rows).pairs
                joined = time.perf_counter()
                histogram.update_many(pairs.label, pairs.scores[0])
                joining_s += joined - began
                scoring_s += time.perf_counter() - joined
    began = time.perf_counter()
    areas = histogram.roc_auc(), histogram.average_precision()
    return joining_s, joining_s + scoring_s + time.perf_counter() - began, peak_mb(), areas


def with_pandas():
    import pandas as pd
    from sklearn.metrics import average_precision_score, roc_auc_score

    rows = predictions(np.arange(MANY))
    left = pd.DataFrame({"id": rows.id, "score": rows.scores[0], "segment": rows.segment.codes})
    rows = labels(shuffled(0, MANY))
    right = pd.DataFrame({"id": rows.id, "label": rows.label})
    began = time.perf_counter()
    pairs = left.merge(right, on="id")
    joining_s = time.perf_counter() - began
    areas = [area(pairs.label, pairs.score) for area in (roc_auc_score, average_precision_score)]
    return joining_s, time.perf_counter() - began, peak_mb(), areas


def files():
    print_header("10M and 10M shuffled", "join s", "with areas s", "peak MB", "ROC AUC", "AP")
    contenders = {"pandas and scikit-learn": (with_pandas,)}
    for batch in 50_000, 250_000:
        contenders[f"rocstream, batches of {batch:,}"] = with_rocstream, batch
    for name, call in contenders.items():
        joining_s, total_s, memory_mb, areas = alone(*call)
        times = f"{joining_s:.1f}", f"{total_s:.1f}"
        print_row(name, *times, f"{memory_mb:.0f}", *(f"{area:.5f}" for area in areas))


def tiny():
    """Single events, with as many expiring as coming in."""
    print_header("push, with 1M remembered", "mean us")
    remembered, pushes = 1_000_000, 5_000
    spent_s = dict.fromkeys(["one prediction", "one label", "nothing"], 0.0)
    with tempfile.TemporaryDirectory() as folder:
        store = Store(folder, wait_s=remembered)
        for numbers in np.split(np.arange(remembered), 100):
            store.push(predictions(numbers, numbers * 1.0), numbers[0])
        store.commit()
        for now in range(remembered, remembered + pushes):
            times = np.array([now * 1.0])
            label = labels(shuffled(now, now + 1) % (remembered - pushes) + pushes, times)
            batches = predictions(np.array([now]), times), label, label.take(slice(0))
            for name, batch in zip(spent_s, batches, strict=True):
                began = time.perf_counter()
                store.push(batch, now)
                spent_s[name] += time.perf_counter() - began
    for name, seconds in spent_s.items():
        print_row(name, f"{1e6 * seconds / pushes:.0f}")


if __name__ == "__main__":
    parts = {"pending": pending, "files": files, "tiny": tiny}
    for name in sys.argv[1:] or parts:
        parts[name]()
