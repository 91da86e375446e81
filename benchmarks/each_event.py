"""A histogram and a time window that are read after every event, beside river.

Both are full before the clock starts, and have been read enough to have loaded numba. Times are
the processor's, and the best of five rounds.
"""

import time
from datetime import datetime, timedelta
from itertools import islice

from river import metrics, utils

from benchmarks.harness import labelled_scores, print_header, print_row
from rocstream import ScoreHistogram, TimeWindow

ROUNDS = 5
START = datetime(2024, 5, 1)


def feeder(metric, read, held, per_s=None, keyword=None):
    """A function that adds the next events and reads after each, and returns its µs an event."""
    y_true, y_score = labelled_scores(held + 200_000)
    times = [START + timedelta(seconds=row / (per_s or 1)) for row in range(len(y_true))]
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
    row(work, ours, "`RollingPRAUC`", feeder(peer, peer.get, held), 50_000_000 // held)


def main():
    print_header("`update` and a read", "rocstream, µs an event", "river", "ratio")
    ours, peer = ScoreHistogram(), metrics.ROCAUC()
    feeders = feeder(ours, ours.roc_auc, 100_000), "`ROCAUC`", feeder(peer, peer.get, 100_000)
    row("`ScoreHistogram`, 100,000 in: ROC AUC", *feeders, 33_000)
    ours = ScoreHistogram()
    precision_row("average precision", feeder(ours, ours.average_precision, 100_000), 100_000)
    for per_s in 1, 3, 10, 30, 100:
        held, ours = 3600 * per_s, TimeWindow("1h")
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


if __name__ == "__main__":
    main()
