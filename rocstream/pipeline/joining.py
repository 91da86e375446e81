"""The label join in the pipeline: when waits end, and what its results mean for drift."""

import math
import sqlite3
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from rocstream.batch import Batch
from rocstream.commands.options import Settings
from rocstream.join import DELAY_BUCKETS_S, JoinStats, LabelJoin
from rocstream.metrics import Sample
from rocstream.monitor.engine import Engine

# Nothing says that an HTTP client or a pipe still has a backlog to send. So there, a prediction
# waits at least this long by the wall clock, however fast event time runs.
_LEAST_WALL_WAIT_S = 60.0
_NOTHING = Batch(np.empty((1, 0)), np.empty(0, dtype=np.int16))


class Joining:
    """Gives the engine each prediction at once, and each pair when it is complete."""

    def __init__(
        self, settings: Settings, engine: Engine, db: sqlite3.Connection, wait_s: float, live: bool
    ) -> None:
        self.join = LabelJoin(
            db,
            wait_s=wait_s,
            unlabelled_is_negative=settings.no_label_is_negative,
            max_bytes=settings.max_pending_mb * 10**6,
        )
        self._engine, self._wait_s = engine, wait_s
        self._negative = settings.no_label_is_negative
        backlog_is_known = not live or settings.kafka or settings.labels
        self._hold_s = 0.0 if backlog_is_known else min(wait_s, _LEAST_WALL_WAIT_S)
        self._held: deque[tuple[float, float]] = deque()
        self._passed = self._passed_before_hold = self._expired = -math.inf
        self._by_arrival = False
        self._judge_delays()

    def take(self, batch: Batch, by_arrival: bool) -> None:
        predictions, pairs = self.join.push(batch, self._expired)
        if len(predictions):
            self._by_arrival = by_arrival
        self._add(predictions, scored=True)
        self._add(pairs)
        if len(pairs):
            self._judge_delays()

    def advance(self, passed: float) -> None:
        """Every active source has passed this event time."""
        now, held = time.monotonic(), self._held
        if passed > self._passed:
            self._passed = passed
            held.append((now + self._hold_s, passed))
        while held and held[0][0] <= now:
            self._passed_before_hold = held.popleft()[1]
        # Events that come in real time have waited that long already.
        self._expire(min(self._passed, self._passed_before_hold + self._hold_s))

    def finish(self) -> None:
        """The input has ended. A prediction whose deadline is still ahead stays pending."""
        if not self.join.stats().labels and self._hold_s:
            return  # they may yet be posted
        self._expire(self._passed)
        if self._wait_s == math.inf or self.join.undated:
            # These have no deadline, and are dated as they were, behind all that has passed.
            self._engine.rewind()
            for pairs in self.join.finish():
                self._add(pairs)

    def _expire(self, passed: float) -> None:
        if passed > self._expired:
            self._expired = passed
            self._add(self.join.push(_NOTHING, passed).pairs)

    def _add(self, batch: Batch, scored: bool = False) -> None:
        if self._by_arrival:  # drift then goes by count, as it does with no join
            batch = replace(batch, stamp=np.full(len(batch), np.nan))
        self._engine.add(batch, time.time(), scored)

    def _judge_delays(self) -> None:
        """If one class is labelled sooner, the mix of completed pairs swings with the traffic."""
        uneven = not self._negative and self.join.delays_depend_on_label()
        self._engine.withheld = frozenset(("prevalence", "calibration") if uneven else ())


def join_samples(stats: JoinStats) -> Iterator[Sample]:
    yield Sample("pending_predictions", stats.pending_predictions)
    yield Sample("pending_labels", stats.pending_labels)
    yield Sample("join_predictions_total", stats.predictions)
    yield Sample("join_labels_total", stats.labels)
    yield Sample("join_matched_total", stats.matched)
    yield Sample("join_expired_total", stats.expired)
    yield Sample("join_labelled_ratio", stats.matched / (stats.predictions or math.nan))
    yield Sample("join_unmatched_labels_total", stats.unmatched_labels)
    yield Sample("join_repeats_total", stats.repeated_predictions, ("prediction",))
    yield Sample("join_repeats_total", stats.repeated_labels, ("label",))
    yield Sample("join_conflicting_labels_total", stats.conflicting_labels)
    yield Sample("join_dropped_total", stats.dropped_for_space)
    yield Sample("join_disk_bytes", stats.disk_bytes)
    yield Sample("join_disk_limit_bytes", stats.max_bytes)
    bounds = [repr(bound).replace("inf", "+Inf") for bound in DELAY_BUCKETS_S]
    buckets = list(zip(bounds, stats.delay_counts, strict=True))
    yield Sample("label_delay_seconds", (buckets, stats.delay_sum_s))
    if stats.last_label_time is not None:
        yield Sample("last_label_timestamp_seconds", stats.last_label_time)
