"""The label join in the pipeline: when waits end, and what its results mean for drift."""

import math
import sqlite3
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rocstream.batch import Batch, Role
from rocstream.drift.results import Kind
from rocstream.join import DELAY_BUCKETS_S, JoinStats, LabelJoin
from rocstream.metrics import Sample

# Nothing says that an HTTP client or a pipe still has a backlog to send. So there, a prediction
# waits at least this long by the wall clock, however fast event time runs.
_LEAST_WALL_WAIT_S = 60.0
_NOTHING = Batch(np.empty((1, 0)), np.empty(0, dtype=np.int16))


class JoinSettings(NamedTuple):
    wait_s: float
    no_label_is_negative: bool
    max_bytes: int
    backlog_is_known: bool
    """Whether the sources can tell that they have more to deliver."""
    needs_both_sides: bool
    """Whether the input is of no use without both predictions and labels."""


class Joining:
    """Returns each prediction at once, and each pair when it is complete. It calls nobody."""

    def __init__(self, settings: JoinSettings, db: sqlite3.Connection) -> None:
        self._join = LabelJoin(
            db,
            wait_s=settings.wait_s,
            unlabelled_is_negative=settings.no_label_is_negative,
            max_bytes=settings.max_bytes,
        )
        self._settings = settings
        self._hold_s = (
            0.0 if settings.backlog_is_known else min(settings.wait_s, _LEAST_WALL_WAIT_S)
        )
        self._held: deque[tuple[float, float]] = deque()
        self._passed = self._passed_before_hold = self._expired = -math.inf
        self._judge_delays()

    def take(self, batch: Batch) -> list[Batch]:
        if self._hold_s and batch.time is not None and batch.stamp is not None:
            # A live sender's order means little, so a late event keeps its time while it can match.
            batch = replace(batch, stamp=np.minimum(batch.stamp, batch.time))
        predictions, pairs = self._join.push(batch, self._expired)
        if len(pairs):
            self._judge_delays()
        return [predictions, _as_pairs(pairs)]

    def advance(self, passed: float) -> list[Batch]:
        """Every active source has passed this event time."""
        now, held = time.monotonic(), self._held
        if passed > self._passed:
            self._passed = passed
            held.append((now + self._hold_s, passed))
        while held and held[0][0] <= now:
            self._passed_before_hold = held.popleft()[1]
        # Events that come in real time have waited that long already.
        return self._expire(min(self._passed, self._passed_before_hold + self._hold_s))

    def finish(self) -> list[Batch]:
        """The input has ended. A prediction whose deadline is still ahead stays pending."""
        return [] if self._labels_may_come else self._expire(self._passed)

    @property
    def _labels_may_come(self) -> bool:
        return bool(self._hold_s and not self.stats().labels)

    @property
    def has_no_deadlines(self) -> bool:
        """Whether, after `finish`, what still waits must be let go with `end_waits`."""
        endless = self._settings.wait_s == math.inf or self._join.undated
        return endless and not self._labels_may_come

    def end_waits(self) -> Iterator[Batch]:
        return map(_as_pairs, self._join.finish())

    def empty_side(self) -> str | None:
        """What there has been none of, if both predictions and labels are needed."""
        stats = self.stats()
        if not self._settings.needs_both_sides or (stats.labels and stats.predictions):
            return None
        return "prediction" if stats.labels else "label"

    def _expire(self, passed: float) -> list[Batch]:
        if passed <= self._expired:
            return []
        self._expired = passed
        return [_as_pairs(self._join.push(_NOTHING, passed).pairs)]

    def _judge_delays(self) -> None:
        """If one class is labelled sooner, the mix of completed pairs swings with the traffic."""
        uneven = not self._settings.no_label_is_negative and self._join.delays_depend_on_label()
        self.withheld: frozenset[Kind] = frozenset(("prevalence", "calibration") if uneven else ())

    def stats(self) -> JoinStats:
        return self._join.stats()

    def health(self) -> Iterator[Sample]:
        return join_samples(self.stats())

    def save(self) -> None:
        self._join.save()


def _as_pairs(batch: Batch) -> Batch:
    return replace(batch, role=np.full(len(batch), Role.PAIR, np.int8))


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
