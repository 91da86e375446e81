"""The join as a whole: batches in, and what happens as event time passes."""

import math
import sqlite3
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from rocstream.arrays import Floats, Ints
from rocstream.batch import Batch
from rocstream.drift.results import FeedTrouble
from rocstream.join.choosing import Candidates
from rocstream.join.counting import JoinCounts
from rocstream.join.feed import LabelFeed
from rocstream.join.foresight import Foresight
from rocstream.join.pairing import HELD, PAIRED, Joined, Pairing
from rocstream.join.remembered import Remembered
from rocstream.join.stats import JoinProgress, JoinStats
from rocstream.join.store.pages import chain
from rocstream.join.store.side import WAITING, States
from rocstream.packing import pack, unpack

_KIND = "label join"
_RELEASE_ROWS = 250_000
_Due = tuple[Ints, States, Ints, Floats]
"""Row numbers, last states, orders and stamps."""


class Released(NamedTuple):
    """Pairs whose wait has ended, dated at their deadline."""

    pairs: Batch


class Matured(NamedTuple):
    """Pairs that have gone out before, now that their labels have had time to come."""

    pairs: Batch


class Passed(NamedTuple):
    """Event time has reached this. From here, `LabelJoin.mix_is_biased` may have changed."""

    time_s: float


Step = Released | Matured | Passed | FeedTrouble


class LabelJoin:
    """Pairs each prediction with the latest label that has its id and lies within the wait.

    Whether a row is a repeat depends on the earlier rows of its own side only. That makes the
    pairs independent of how the two sides are interleaved.

    The join writes to tables named ``join_*`` and never commits: call `save`, then commit. After
    a rollback or an exception, make a new join. One that is not `durable` keeps its rows in a
    temporary file, which is faster, and must not be saved.

    >>> join = LabelJoin(sqlite3.connect(":memory:"), wait_s=60, max_bytes=10**6)
    >>> def event(score, label, time):
    ...     ids = np.array([7], dtype=np.uint64)
    ...     return Batch(np.array([[score]]), np.int16([label]), np.array([time]), id=ids)
    >>> len(join.take(event(0.8, -1, 100.0)).pairs)
    0
    >>> pairs = join.take(event(np.nan, 0, 130.0)).pairs
    >>> pairs.scores, pairs.label, pairs.time
    (array([[0.8]]), array([0], dtype=int16), array([130.]))
    >>> joined = join.take(event(np.nan, 1, 150.0))
    >>> joined.withdrawn.time, joined.corrected.time
    (array([130.]), array([150.]))
    """

    def __init__(
        self,
        db: sqlite3.Connection,
        *,
        wait_s: float,
        unlabelled_is_negative: bool = False,
        max_bytes: int,
        durable: bool = True,
    ) -> None:
        if not wait_s >= 0:
            raise ValueError(f"the wait for labels must be zero or more seconds, not {wait_s}")
        self._db, self._wait_s, self._negative = db, wait_s, unlabelled_is_negative
        db.execute("CREATE TABLE IF NOT EXISTS join_progress (key INTEGER PRIMARY KEY, record)")
        found = db.execute("SELECT CAST(record AS BLOB) FROM join_progress").fetchone()
        self._progress = JoinProgress()
        if found is not None:
            self._progress = unpack(_KIND, found[0] or b"", lambda data: JoinProgress(**data))
        self._remembered = Remembered(db, self._progress, max_bytes, durable)
        self._feed = LabelFeed(wait_s, self._progress.feed or {})
        self._counts = JoinCounts(self._progress, self._feed)
        self._foresight: Foresight | None = None

    def foresee(self, predictions: Batch, labels: Batch) -> None:
        """These are all the rows that will come, each input in its order, which is that of time.

        The results stay the same and come much sooner, but the join can no longer be saved.
        """
        if not self._negative:  # where every pair is held until its deadline
            self._foresight = Foresight(predictions, labels, self._wait_s, self._counts)

    def take(self, batch: Batch, any_order: bool = False) -> Joined:
        """Take in predictions, labels, and events that are both.

        With `any_order`, a row that is late in its stream still waits from its own time, as long
        as the watermark allows. What comes of it goes out with its stamp all the same.
        """
        if not len(batch):
            return Joined(*[self._remembered.nothing] * 4)
        if batch.id is None:
            raise ValueError("events need an id to be joined")
        if self._negative and batch.label.max() > 1:
            raise ValueError("unlabelled predictions can be negatives only where labels are binary")
        self._progress.stamped |= batch.stamp is not None
        pairing = Pairing(self._remembered, self._counts, self._wait_s, self._negative)
        return pairing.take(batch, any_order)

    def take_foreseen(self, batch: Batch, any_order: bool = False) -> list[Joined]:
        """As `take`, with the help of `foresee` if that has been called."""
        if self._foresight is None or not len(batch):
            return [self.take(batch, any_order)]
        return self._foresight.take(batch, self.take)

    def advance(self, watermark_s: float) -> Iterator[Step]:
        """Move event time on, and give in order what that brings. Read it to the end."""
        progress = self._progress
        watermark_s = max(watermark_s, progress.watermark_s)
        while math.isfinite(watermark_s):
            # The feed is reviewed at times that do not depend on how the watermark moves.
            stop_s = min(watermark_s, self._feed.next_review_s(watermark_s))
            yield from map(Matured, self._mature(stop_s))
            yield from map(Released, self._expire(stop_s - self._wait_s))
            progress.watermark_s = max(progress.watermark_s, stop_s)
            yield from self._feed.advance(stop_s, self._remembered.labels)
            yield Passed(stop_s)
            if stop_s == watermark_s:
                return

    @property
    def watermark_s(self) -> float:
        return self._progress.watermark_s

    def go_back(self, time_s: float) -> None:
        """Event time has followed strays, and really stands no later than this.

        What has expired meanwhile is gone, but the rows to come wait from their own stamps.
        """
        self._progress.watermark_s = -math.inf
        self._progress.last_label_time = min(self._progress.last_label_time, time_s)
        self._feed.start_over(time_s)

    def conclude(self) -> Iterator[FeedTrouble]:
        """The input has ended, so judge the feed by all that has come."""
        yield from self._feed.conclude(self._progress.watermark_s, self._remembered.labels)

    def finish(self) -> Iterator[Batch]:
        """End every wait, and give the pairs that were held. Read it to the end.

        Rows with no deadline stay, unless unlabelled predictions are negatives.
        """
        if self._negative or self._wait_s < math.inf:
            for before in self._remembered.predictions.milestones(_RELEASE_ROWS):
                yield from self._expire(before)
        if self._negative:
            yield from self._expire(None)

    def save(self) -> None:
        self._remembered.save()
        record = pack(_KIND, vars(self._progress) | {"feed": self._feed.state()})
        self._db.execute("REPLACE INTO join_progress VALUES (0, ?)", (record,))

    def stats(self) -> JoinStats:
        progress, remembered = self._progress, self._remembered
        last_label_time = progress.last_label_time
        lone_predictions, lone_labels = self._foresight.lone if self._foresight else (0, 0)
        return JoinStats(
            pending_predictions=remembered.predictions.waiting + lone_predictions,
            pending_labels=remembered.labels.waiting + lone_labels,
            **progress.totals,
            delay_counts=tuple(progress.delays.cumsum().tolist()),
            delay_sum_s=progress.delay_sum_s,
            last_label_time=None if last_label_time == -math.inf else last_label_time,
            disk_bytes=remembered.disk_bytes,
            max_bytes=remembered.max_bytes,
            late_labels=round(self._feed.late.total),
            wait_needed_s=self._feed.late.wait_needed_s,
        )

    @property
    def undated(self) -> bool:
        """Whether predictions come with no time, and so have no deadline."""
        return self._progress.undated

    @property
    def mix_is_biased(self) -> bool:
        """Whether the pairs, as they complete, may hold too many of the class labelled sooner."""
        return not self._negative and (self._feed.delays.uneven or self._feed.delays.unfolding)

    def _mature(self, until_s: float) -> Iterator[Batch]:
        """Give in order the pairs that mature before a time, with the labels that they had then."""
        delays, remembered = self._feed.delays, self._remembered
        if self._negative or not delays.uneven or delays.unfolding:
            return
        maturity_s = min(delays.maturity_s, self._wait_s)
        last = until_s - maturity_s
        if last <= delays.matured_before:
            return
        if self._foresight:
            for pairs, labelled in self._foresight.paired_between(delays.matured_before, last):
                stamps = self._matured_at(pairs.time, maturity_s)
                yield replace(pairs, stamp=stamps).take(labelled < stamps)
        milestones = remembered.predictions.milestones(_RELEASE_ROWS)
        for stop in [*(at for at in milestones if delays.matured_before < at < last), last]:
            pieces = remembered.predictions.between(delays.matured_before, stop)
            parts = [records.compress(states == PAIRED) for states, records in pieces]
            delays.matured_before = stop
            if not sum(map(len, parts)):
                continue
            predictions = chain(parts)
            predictions = predictions.take(np.lexsort((predictions["order"], predictions["stamp"])))
            stamps = self._matured_at(predictions["stamp"], maturity_s)
            places, _, labels = remembered.labels.near(predictions, self._wait_s)
            found = Candidates.of(places, predictions.take(places), labels, remembered.shape)
            found = found.take(found.labels["stamp"] < stamps[found.places]).standing().known()
            if len(found.places):
                found = found.take(found.places.argsort())
                pairs = remembered.to_batch(predictions.take(found.places), found.labels["label"])
                yield replace(pairs, stamp=stamps[found.places])

    def _matured_at(self, predicted: Any, maturity_s: float) -> Floats:
        return np.asarray(np.maximum(predicted + maturity_s, self._feed.reviewed_s))

    def _expire(self, before: float | None) -> Iterator[Batch]:
        progress, remembered = self._progress, self._remembered
        # A label is remembered for as long as its predictions, which may yet need to withdraw it.
        labels_before = None if before is None else before - progress.label_lead_s
        if labels_before is None or remembered.labels.oldest_stamp < labels_before:
            for _, states, records in remembered.labels.expire(labels_before):
                progress.count("unmatched_labels", unmatched := states == WAITING)
                unreviewed = records["stamp"] >= self._feed.reviewed_s
                self._feed.late.note_unmatched(records, unmatched & unreviewed)
            remembered.labels.sweep()
        if before is None or remembered.predictions.oldest_stamp < before:
            due: list[_Due] = []
            for rows, states, records in remembered.predictions.expire(before):
                unlabelled = states == WAITING
                progress.count("expired", unlabelled)
                self._feed.late.note_expired(records, unlabelled)
                out = (states == HELD) | (states == HELD + 1) | (unlabelled & self._negative)
                if out.any():
                    due.append(
                        (rows[out], states[out], records["order"][out], records["stamp"][out])
                    )
                if before is None:  # only rows with no time are left, and those need no sorting
                    yield from self._release(due)
            yield from self._release(due)
            if remembered.predictions.sweep():
                remembered.names.forget(remembered.predictions.oldest_stamp)

    def _release(self, due: list[_Due]) -> Iterator[Batch]:
        """Empty the list, and give its predictions in order of deadline."""
        if not due:
            return
        rows, states, order, stamps = map(np.concatenate, zip(*due, strict=True))
        due.clear()
        by_deadline = np.lexsort((order, stamps))
        wait_s = self._wait_s if self._wait_s < math.inf else 0.0
        for start in range(0, len(rows), _RELEASE_ROWS):
            some = by_deadline[start : start + _RELEASE_ROWS]
            predictions = self._remembered.predictions.read(rows[some])
            pairs = self._remembered.to_batch(predictions, states[some] == HELD + 1)
            yield replace(
                pairs,
                time=None if pairs.time is None else pairs.time + wait_s,
                stamp=None if pairs.stamp is None else pairs.stamp + wait_s,
            )
