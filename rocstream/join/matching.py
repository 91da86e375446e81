"""The rules of the join: repeats, pairs, deadlines and the disk limit."""

import logging
import math
import sqlite3
import time
from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import NamedTuple

import numpy as np

from rocstream.arrays import Bools, Floats, Ints, run_starts
from rocstream.batch import NO_LABEL, Batch
from rocstream.join.records import (
    LABEL,
    earliest,
    prediction_dtype,
    repeats,
    to_records,
)
from rocstream.join.stats import JoinStats, Progress
from rocstream.join.store.names import NameTable
from rocstream.join.store.pages import Records, chain
from rocstream.join.store.side import HELD, PAIRED, WAITING, Side, States
from rocstream.packing import pack, unpack

log = logging.getLogger(__name__)

_KIND = "label join"
# The rest of the disk limit is for labels, so that the predictions already kept can get theirs.
_PREDICTION_SHARE = 0.9
_COMPLAIN_EVERY_S = 60.0
_RELEASE_ROWS = 250_000
_Due = tuple[Ints, States, Ints, Floats]
"""Row numbers, last states, orders and stamps."""


class Joined(NamedTuple):
    predictions: Batch
    """Those seen for the first time, without labels."""
    pairs: Batch
    """Completed events, dated at their completion."""


class LabelJoin:
    """Pairs each prediction with the first label that has its id and lies within the wait.

    Whether a row is a repeat depends on the earlier rows of its own side only. That makes the
    pairs independent of how the two sides are interleaved.

    The join writes to tables named ``join_*`` and never commits: call `save`, then commit. After
    a rollback or an exception, make a new join.

    >>> join = LabelJoin(sqlite3.connect(":memory:"), wait_s=60, max_bytes=10**6)
    >>> def event(score, label, time):
    ...     ids = np.array([7], dtype=np.uint64)
    ...     return Batch(np.array([[score]]), np.int16([label]), np.array([time]), id=ids)
    >>> len(join.push(event(0.8, NO_LABEL, 100.0), 100.0).pairs)
    0
    >>> pairs = join.push(event(np.nan, 1, 130.0), 130.0).pairs
    >>> pairs.scores, pairs.label, pairs.time
    (array([[0.8]]), array([1], dtype=int16), array([130.]))
    """

    def __init__(
        self,
        db: sqlite3.Connection,
        *,
        wait_s: float,
        unlabelled_is_negative: bool = False,
        max_bytes: int,
    ) -> None:
        if not wait_s >= 0:
            raise ValueError(f"the wait for labels must be zero or more seconds, not {wait_s}")
        self._db, self._wait_s, self._max_bytes = db, wait_s, max_bytes
        self._negative = unlabelled_is_negative
        self._complained_at = -math.inf
        db.execute("CREATE TABLE IF NOT EXISTS join_progress (key INTEGER PRIMARY KEY, record)")
        self._progress = self._load()
        self._names = NameTable(db)
        self._labels = Side(db, "join_labels", LABEL, self._progress.labels)
        self._open_predictions()

    def push(self, batch: Batch, watermark_s: float) -> Joined:
        """Take in predictions and labels, then move event time on to the watermark."""
        predictions = self._nothing
        pairs: list[Batch] = []
        if len(batch):
            predictions, pairs = self._take_in(batch)
        if watermark_s == math.inf:
            pairs.extend(self.finish())
        else:
            self._progress.watermark_s = max(self._progress.watermark_s, watermark_s)
            pairs.extend(self._expire(self._progress.watermark_s - self._wait_s))
        return Joined(predictions, Batch.concatenate(pairs) if pairs else self._nothing)

    def finish(self) -> Iterator[Batch]:
        """End every wait, like a watermark of infinity, but give the pairs in batches.

        Rows with no deadline stay, unless unlabelled predictions are negatives. Read it to the end.
        """
        if self._negative or self._wait_s < math.inf:
            for before in self._predictions.milestones(_RELEASE_ROWS):
                yield from self._expire(before)
        if self._negative:
            yield from self._expire(None)

    def save(self) -> None:
        progress = self._progress
        progress.predictions, progress.labels = self._predictions.save(), self._labels.save()
        record = pack(_KIND, asdict(progress))
        self._db.execute("REPLACE INTO join_progress VALUES (0, ?)", (record,))

    def stats(self) -> JoinStats:
        progress = self._progress
        last_label_time = progress.last_label_time
        return JoinStats(
            pending_predictions=self._predictions.waiting,
            pending_labels=self._labels.waiting,
            **progress.totals,
            delay_counts=tuple(progress.delays.cumsum().tolist()),
            delay_sum_s=progress.delay_sum_s,
            last_label_time=None if last_label_time == -math.inf else last_label_time,
            disk_bytes=self._disk_bytes,
            max_bytes=self._max_bytes,
        )

    @property
    def undated(self) -> bool:
        """Whether predictions come with no time, and so have no deadline."""
        return self._progress.undated

    def delays_depend_on_label(self) -> bool:
        return self._progress.delays_depend_on_label()

    @property
    def _disk_bytes(self) -> int:
        return self._predictions.disk_bytes + self._labels.disk_bytes + self._names.disk_bytes

    def _load(self) -> Progress:
        found = self._db.execute("SELECT CAST(record AS BLOB) FROM join_progress").fetchone()
        if found is None:
            return Progress()
        return unpack(_KIND, found[0] or b"", lambda data: Progress(**data))

    def _open_predictions(self) -> None:
        score_rows = self._progress.score_rows
        dtype = prediction_dtype(score_rows)
        self._predictions = Side(self._db, "join_predictions", dtype, self._progress.predictions)
        self._nothing = Batch(np.empty((score_rows, 0)), np.empty(0, np.int16))

    def _count(self, total: str, rows: Bools) -> None:
        self._progress.totals[total] += int(np.count_nonzero(rows))

    def _take_in(self, batch: Batch) -> tuple[Batch, list[Batch]]:
        progress = self._progress
        scored = np.flatnonzero(~np.isnan(batch.scores).all(axis=0))
        labelled = (batch.label != NO_LABEL).nonzero()[0]
        if batch.id is None:
            raise ValueError("events need an id to be joined")
        if self._negative and batch.label.max() > 1:
            raise ValueError("unlabelled predictions can be negatives only where labels are binary")
        if len(scored) and len(batch.scores) != progress.score_rows:
            if self._predictions.disk_bytes:
                raise ValueError(
                    f"the stored predictions have {progress.score_rows} scores each, "
                    f"and these have {len(batch.scores)}"
                )
            progress.score_rows, progress.predictions = len(batch.scores), {}
            self._open_predictions()
        progress.stamped |= batch.stamp is not None

        def part(rows: Ints) -> Batch:
            return batch if len(rows) == len(batch) else batch.take(rows)

        first_seen, found = self._nothing, []
        if len(labelled):
            order = progress.rows_read + labelled
            labels = to_records(part(labelled), LABEL, order, progress.watermark_s)
            found.append(self._add_labels(labels))
        if len(scored):
            first_seen, pairs = self._add_predictions(part(scored), progress.rows_read + scored)
            found.append(pairs)
        progress.rows_read += len(batch)
        found = [pairs for pairs in found if len(pairs[0])]
        if not found:
            return first_seen, []
        return first_seen, self._complete(*map(chain, zip(*found, strict=True)))

    def _add_labels(self, labels: Records) -> tuple[Records, Records]:
        progress = self._progress
        newest = np.fmax.reduce(np.minimum(labels["time"], labels["stamp"]), initial=-np.inf)
        progress.last_label_time = max(progress.last_label_time, float(newest))
        labels = self._new_labels(labels)
        progress.totals["labels"] += len(labels)

        places, rows, predictions = self._predictions.near(labels, self._wait_s)
        states = np.full(len(labels), WAITING, np.uint8)
        if len(rows):
            waiting = (self._predictions.states[rows] == WAITING).nonzero()[0]
            chosen = waiting[earliest(rows[waiting], places[waiting])]
            if len(chosen) < len(rows):
                places, rows, predictions = places[chosen], rows[chosen], predictions.take(chosen)
            self._predictions.mark(rows, self._once_labelled(labels["label"][places]))
            states[places] = PAIRED

        room = self._labels.room(self._max_bytes - self._disk_bytes)
        self._labels.add(labels[:room], states[:room])
        if room < len(labels):
            self._drop(len(labels) - room)
            lost = -math.inf if progress.lost_label_stamp is None else progress.lost_label_stamp
            progress.lost_label_stamp = max(lost, _newest_stamp(labels[room:]))
        return predictions, labels.take(places)

    def _new_labels(self, labels: Records) -> Records:
        fresh = np.ones(len(labels), bool)

        def strike(places: Ints, standing: Ints) -> None:
            fresh[places] = False
            agree = labels["label"][places] == standing
            self._count("repeated_labels", agree)
            self._count("conflicting_labels", ~agree)

        places, _, known = self._labels.near(labels, self._wait_s)
        if len(places):
            chosen = earliest(places, known["order"])
            strike(places[chosen], known["label"][chosen])
        for first, later in repeats(labels, labels["id"], fresh, self._wait_s):
            strike(later, labels["label"][first])
        return labels if fresh.all() else labels.compress(fresh)

    def _add_predictions(self, batch: Batch, order: Ints) -> tuple[Batch, tuple[Records, Records]]:
        progress = self._progress
        predictions = to_records(batch, self._predictions.dtype, order, progress.watermark_s)
        progress.undated = bool(np.isnan(predictions["time"][-1]))
        fresh = self._strike_repeated_scores(predictions)
        if not fresh.all():
            self._count("repeated_predictions", ~fresh)
            batch, predictions = batch.take(fresh), predictions.compress(fresh)
        progress.totals["predictions"] += len(batch)
        no_labels = np.full(len(batch), NO_LABEL, np.int16)
        batch = replace(batch, scores=predictions["scores"].T.copy(), label=no_labels)

        places, rows, labels = self._labels.near(predictions, self._wait_s)
        states = np.full(len(batch), WAITING, np.uint8)
        if len(rows):
            chosen = earliest(places, labels["order"])
            places, labels, rows = places[chosen], labels.take(chosen), np.sort(rows[chosen])
            self._labels.mark(rows[run_starts(rows)], PAIRED)
            states[places] = self._once_labelled(labels["label"])
        self._keep_predictions(batch, predictions, states)
        return batch, (predictions.take(places), labels)

    def _strike_repeated_scores(self, predictions: Records) -> Bools:
        """Blank each score that its id and model already have. Tell which rows have one left."""
        scores, fresh = predictions["scores"], np.ones(len(predictions), bool)

        def strike(places: Ints, standing: Floats) -> None:
            which, columns = (~np.isnan(standing)).nonzero()
            scores[places[which], columns] = np.nan
            fresh[places] = ~np.isnan(scores[places]).all(axis=1)

        places, _, known = self._predictions.near(predictions, self._wait_s)
        if len(places):
            same = known["model"] == predictions["model"][places]
            strike(places[same], known["scores"][same])
        keys = predictions["id"] ^ predictions["model"].view(np.uint64)
        for first, later in repeats(predictions, keys, fresh, self._wait_s):
            strike(later, scores[first])
        return fresh

    def _keep_predictions(self, batch: Batch, predictions: Records, states: States) -> None:
        kept = np.arange(len(batch))
        lost = self._progress.lost_label_stamp
        if self._negative and lost is not None:
            # Its label may be one that was dropped. Positives go too, or they would be too many.
            kept = kept[predictions["stamp"] - self._wait_s > lost]
        free_bytes = int(_PREDICTION_SHARE * self._max_bytes) - self._disk_bytes
        kept = kept[: self._predictions.room(free_bytes)]
        if len(kept) < len(batch):
            self._drop(len(batch) - len(kept))
            named = np.union1d(kept, (states == PAIRED).nonzero()[0])
            batch, predictions, states = batch.take(named), predictions.take(kept), states[kept]
        for column in batch.model, batch.segment:
            if column is not None:
                self._names.keep(column, _newest_stamp(predictions))
        self._predictions.add(predictions, states)

    def _once_labelled(self, labels: Ints) -> States | int:
        return (HELD + labels).astype(np.uint8) if self._negative else PAIRED

    def _complete(self, predictions: Records, labels: Records) -> list[Batch]:
        progress = self._progress
        progress.totals["matched"] += len(labels)
        progress.add_delays(np.maximum(labels["time"] - predictions["time"], 0.0), labels["label"])
        if self._negative:
            return []
        for column in "time", "stamp":
            predictions[column] = np.fmax(predictions[column], labels[column])
        # In the order in which single rows would have completed them.
        completed = np.maximum(predictions["order"], labels["order"])
        order = completed.argsort()
        if len(run_starts(completed[order])) < len(order):
            order = np.lexsort((predictions["order"], completed))
        return [self._to_batch(predictions.take(order), labels["label"][order])]

    def _expire(self, before: float | None) -> Iterator[Batch]:
        if before is None or self._labels.oldest_stamp < before:
            for _, states, _ in self._labels.expire(before):
                self._count("unmatched_labels", states == WAITING)
            self._labels.sweep()
        if before is None or self._predictions.oldest_stamp < before:
            due: list[_Due] = []
            for rows, states, records in self._predictions.expire(before):
                self._count("expired", states == WAITING)
                if (out := states != PAIRED if self._negative else states >= HELD).any():
                    due.append(
                        (rows[out], states[out], records["order"][out], records["stamp"][out])
                    )
                if before is None:  # only rows with no time are left, and those need no sorting
                    yield from self._release(due)
            yield from self._release(due)
            if self._predictions.sweep():
                self._names.forget(self._predictions.oldest_stamp)

    def _release(self, due: list[_Due]) -> Iterator[Batch]:
        """Empty the list, and give its predictions in order of deadline."""
        if not due:
            return
        rows, states, order, stamps = map(np.concatenate, zip(*due, strict=True))
        due.clear()
        by_deadline = np.lexsort((order, stamps))
        for start in range(0, len(rows), _RELEASE_ROWS):
            some = by_deadline[start : start + _RELEASE_ROWS]
            predictions = self._predictions.read(rows[some])
            if self._wait_s < math.inf:
                predictions["time"] += self._wait_s
                predictions["stamp"] += self._wait_s
            yield self._to_batch(predictions, states[some] == HELD + 1)

    def _to_batch(self, predictions: Records, labels: Ints | Bools) -> Batch:
        times, weights = predictions["time"], predictions["weight"]
        return Batch(
            scores=predictions["scores"].T.copy(),
            label=labels.astype(np.int16),
            time=None if np.isnan(times).all() else times.copy(),
            weight=None if (weights == 1).all() else weights.copy(),
            model=self._names.look_up(predictions["model"]),
            segment=self._names.look_up(predictions["segment"]),
            id=predictions["id"].copy(),
            stamp=predictions["stamp"].copy() if self._progress.stamped else None,
        )

    def _drop(self, count: int) -> None:
        self._progress.totals["dropped_for_space"] += count
        if time.monotonic() - self._complained_at >= _COMPLAIN_EVERY_S:
            self._complained_at = time.monotonic()
            log.error(
                "The label join reached its disk limit of %d bytes and has dropped %d predictions "
                "and labels so far. Raise the limit or shorten the wait.",
                self._max_bytes,
                self._progress.totals["dropped_for_space"],
            )


def _newest_stamp(records: Records) -> float:
    newest = float(records["stamp"].max(initial=-np.inf))
    return math.inf if math.isnan(newest) else newest
