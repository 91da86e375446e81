"""A histogram, a time window and the metrics for river, read after every event, beside river.

All are full before the clock starts, and have been read enough to have loaded numba. Events arrive
at random times. Times are the processor's, and the best of five rounds.
"""

import time
from datetime import datetime, timedelta
from itertools import islice

import numpy as np
from river import metrics, utils

from benchmarks.harness import labelled_scores, print_header, print_row
from rocstream import ScoreHistogram, TimeWindow, river

ROUNDS = 5
START = datetime(2024, 5, 1)


def feeder(metric, read, held, per_s=None, keyword=None):
    """A function that adds the next events and reads after each, and returns its µs an event."""
    y_true, y_score = labelled_scores(held + 200_000)
    seconds = np.random.default_rng(1).exponential(1 / (per_s or 1), len(y_true)).cumsum()
    times = [START + timedelta(seconds=second) for second in seconds.tolist()]
    events = zip(y_true.tolist(), y_score.tolist(), times, strict=True)

    def feed(size, read=read):
        some, update = [*islice(events, size)], metric.update
        start = time.process_time()
        if keyword == "time":
            for label, score, when in some:
                update(label, score, time=when)
                read()
        elif keyword == "t":
            for label, score, when in some:
                update(label, score, t=when)
                read()
        else:
            for label, score, _ in some:
                update(label, score)
                read()
        return (time.process_time() - start) / size * 1e6

    feed(held, read=int)
    feed(500)
    return feed


def row(work, ours, peer_name, peer, events):
    rounds = [(ours(events), peer(events)) for _ in range(ROUNDS)]
    ours_us, peer_us = map(min, zip(*rounds, strict=True))
    print_row(work, f"{ours_us:.2f}", f"{peer_name}, {peer_us:.2f}", f"{peer_us / ours_us:.1f}x")


def precision_row(work, ours, held):
    peer = metrics.RollingPRAUC(held)
    row(work, ours, "`RollingPRAUC`", feeder(peer, peer.get, held), min(50_000_000 // held, 33_000))


def main():
    print_header("`update` and a read", "rocstream, µs an event", "river", "ratio")
    ours, peer = ScoreHistogram(), metrics.ROCAUC()
    feeders = feeder(ours, ours.roc_auc, 100_000), "`ROCAUC`", feeder(peer, peer.get, 100_000)
    row("`ScoreHistogram`, 100,000 in: ROC AUC", *feeders, 33_000)
    ours = ScoreHistogram()
    precision_row("average precision", feeder(ours, ours.average_precision, 100_000), 100_000)
    # At 16,500 events, a window is about as full as its budget of bins.
    for held in 60, 360, 3600, 16_500, 36_000, 360_000:
        per_s, ours = held / 3600, TimeWindow("1h")
        peer = utils.TimeRolling(metrics.ROCAUC, period=timedelta(hours=1))
        row(
            f"`TimeWindow('1h')` of {held:,}: ROC AUC",
            feeder(ours, ours.roc_auc, held, per_s, "time"),
            "`TimeRolling(ROCAUC)`",
            feeder(peer, peer.get, held, per_s, "t"),
            36_000,
        )
        ours = TimeWindow("1h")
        feed = feeder(ours, ours.average_precision, held, per_s, "time")
        precision_row("average precision", feed, held)
    for ours, peer_name, peer in [
        (river.ROCAUC(), "`ROCAUC`", metrics.ROCAUC()),
        (
            river.RollingROCAUC(1000),
            "`Rolling(ROCAUC)`",
            utils.Rolling(metrics.ROCAUC, window_size=1000),
        ),
        (river.RollingAveragePrecision(1000), "`RollingPRAUC`", metrics.RollingPRAUC(1000)),
    ]:
        feeds = [feeder(metric, metric.get, 100_000) for metric in (ours, peer)]
        row(f"`rocstream.river.{type(ours).__name__}`", feeds[0], peer_name, feeds[1], 33_000)


if __name__ == "__main__":
    main()
