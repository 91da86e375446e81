"""The label join in the pipeline: when waits end, and what its results mean for drift."""

import math
import sqlite3
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rocstream.batch import NO_LABEL, Batch, Role
from rocstream.drift.results import FeedTrouble, Kind
from rocstream.errors import UserError
from rocstream.eventtime.consensus import APART_S
from rocstream.join import DELAY_BUCKETS_S, Joined, JoinStats, LabelJoin, Matured, Released
from rocstream.metrics import Sample

# Nothing says that an HTTP client or a pipe still has a backlog to send. So there, a prediction
# waits at least this long by the wall clock, however fast event time runs.
_LEAST_WALL_WAIT_S = 60.0
_WAIT_NEEDED = (
    "--no-label-is-negative needs --label-wait: say how long a label can take, such as 30d, or the "
    "newest predictions would count as negatives before theirs can come"
)


class Withholding(NamedTuple):
    """From this event time on, the order in which pairs complete would set off these kinds."""

    time_s: float
    kinds: frozenset[Kind]


JoinOutput = Batch | FeedTrouble | Withholding


class JoinSettings(NamedTuple):
    wait_s: float
    no_label_is_negative: bool
    max_bytes: int
    backlog_is_known: bool
    """Whether the sources can tell that they have more to deliver."""
    needs_both_sides: bool
    """Whether the input is of no use without both predictions and labels."""
    wait_is_chosen: bool = True
    """False where `wait_s` is a default, which must not decide what counts as a negative."""
    always_dated: bool = False
    """Whether predictions come live, so that those with no time are dated on arrival."""
    durable: bool = True
    """Whether the join will be saved."""


class Joining:
    """Returns each prediction at once, and each pair when it is complete. It calls nobody."""

    def __init__(self, settings: JoinSettings, db: sqlite3.Connection) -> None:
        self._lacks_a_wait = settings.no_label_is_negative and not settings.wait_is_chosen
        if self._lacks_a_wait and settings.always_dated:
            raise UserError(_WAIT_NEEDED)
        self._join = LabelJoin(
            db,
            wait_s=settings.wait_s,
            unlabelled_is_negative=settings.no_label_is_negative,
            max_bytes=settings.max_bytes,
            durable=settings.durable,
        )
        self._settings = settings
        self._hold_s = (
            0.0 if settings.backlog_is_known else min(settings.wait_s, _LEAST_WALL_WAIT_S)
        )
        self._held: deque[tuple[float, float]] = deque()
        self._passed = self._passed_before_hold = self._expired = -math.inf
        self.withheld = self._biased_kinds()

    def foresee(self, predictions: Batch, labels: Batch) -> None:
        self._join.foresee(predictions, labels)

    def take(self, batch: Batch, foremost: float = math.inf) -> list[Batch]:
        """No stream has passed `foremost`. If the join has, it was led there by strays."""
        if foremost < self._join.watermark_s - APART_S:
            self._held.clear()
            self._passed = self._passed_before_hold = self._expired = -math.inf
            self._join.go_back(foremost)
        if self._lacks_a_wait and _has_dated_predictions(batch):
            raise UserError(_WAIT_NEEDED)
        # A live sender's order means little, so a late event keeps its time while it can match.
        parts = []
        for joined in self._join.take_foreseen(batch, not self._settings.backlog_is_known):
            if self._settings.needs_both_sides and _labels_were_waiting(batch, joined):
                parts.append(_as_labelled_events(joined))
            else:
                parts += [joined.predictions, _in_role(joined.pairs, Role.PAIR)]
            parts.append(_in_role(joined.corrected, Role.CORRECTION))
            parts.append(_in_role(joined.withdrawn, Role.WITHDRAWAL))
        return parts

    def advance(self, passed: float) -> Iterator[JoinOutput]:
        """Every active source has passed this event time. Read it to the end."""
        now, held = time.monotonic(), self._held
        if passed > self._passed:
            self._passed = passed
            held.append((now + self._hold_s, passed))
        while held and held[0][0] <= now:
            self._passed_before_hold = held.popleft()[1]
        # Events that come in real time have waited that long already.
        return self._expire(min(self._passed, self._passed_before_hold + self._hold_s))

    def finish(self) -> Iterator[JoinOutput]:
        """The input has ended. A prediction whose deadline is still ahead stays pending."""
        if not self._labels_may_come:
            yield from self._expire(self._passed)
            yield from self._join.conclude()

    @property
    def _labels_may_come(self) -> bool:
        return bool(self._hold_s and not self.stats().labels)

    @property
    def has_no_deadlines(self) -> bool:
        """Whether, after `finish`, what still waits must be let go with `end_waits`."""
        endless = self._settings.wait_s == math.inf or self._join.undated
        return endless and not self._labels_may_come

    def end_waits(self) -> Iterator[Batch]:
        return (_in_role(pairs, Role.PAIR) for pairs in self._join.finish())

    def empty_side(self) -> str | None:
        """What there has been none of, if both predictions and labels are needed."""
        stats = self.stats()
        if not self._settings.needs_both_sides or (stats.labels and stats.predictions):
            return None
        return "prediction" if stats.labels else "label"

    def _expire(self, passed: float) -> Iterator[JoinOutput]:
        if passed <= self._expired:
            return
        self._expired = passed
        for step in self._join.advance(passed):
            if isinstance(step, Released):
                yield _in_role(step.pairs, Role.PAIR)
            elif isinstance(step, Matured):
                yield _in_role(step.pairs, Role.MATURED)
            elif isinstance(step, FeedTrouble):
                yield step
            elif self.withheld != self._biased_kinds():
                self.withheld = self._biased_kinds()
                yield Withholding(step.time_s, self.withheld)

    def _biased_kinds(self) -> frozenset[Kind]:
        """If one class is labelled sooner, the mix of completed pairs swings with the traffic."""
        return frozenset(("prevalence", "calibration") if self._join.mix_is_biased else ())

    def stats(self) -> JoinStats:
        return self._join.stats()

    def health(self) -> Iterator[Sample]:
        return join_samples(self.stats())

    def save(self) -> None:
        self._join.save()


def _in_role(batch: Batch, role: Role) -> Batch:
    return replace(batch, role=np.full(len(batch), role, np.int8))


def _labels_were_waiting(batch: Batch, joined: Joined) -> bool:
    """Whether the batch has only predictions, and each of its pairs is dated as its prediction."""
    pairs = joined.pairs
    if not (len(pairs) and len(joined.predictions) and (batch.label == NO_LABEL).all()):
        return False
    if pairs.time is None or pairs.predicted is None:
        return pairs.time is None
    return np.array_equal(pairs.time, pairs.predicted)


def _as_labelled_events(joined: Joined) -> Batch:
    """One such event means the same as a prediction and its pair, and costs half as much."""
    scored, pairs = joined.predictions, joined.pairs
    assert scored.row is not None
    labels = np.full(scored.row.max() + 1, NO_LABEL, np.int16)
    labels[pairs.row] = pairs.label
    return replace(scored, label=labels[scored.row], predicted=scored.time)


def _has_dated_predictions(batch: Batch) -> bool:
    return batch.time is not None and not np.isnan(batch.scores + batch.time).all()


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
    yield Sample("join_unknown_outcomes", stats.unknown_outcomes)
    if stats.wait_needed_s is not None:
        yield Sample("join_wait_needed_seconds", stats.wait_needed_s)
    if stats.last_label_time is not None:
        yield Sample("last_label_timestamp_seconds", stats.last_label_time)
