"""The predictions and labels that the join remembers, within its disk limit."""

import logging
import math
import sqlite3
from dataclasses import replace

import numpy as np

from rocstream.arrays import Bools, Ints
from rocstream.batch import Batch
from rocstream.join.records import LABEL, Shape
from rocstream.join.stats import JoinProgress
from rocstream.join.store.names import NameTable
from rocstream.join.store.pages import Records
from rocstream.join.store.side import Side, States
from rocstream.logs import Throttle

log = logging.getLogger(__name__)

# The rest of the disk limit is for labels, so that the predictions already kept can get theirs.
_PREDICTION_SHARE = 0.9


class Remembered:
    """Both sides of the join, and the names in their records."""

    def __init__(
        self, db: sqlite3.Connection, progress: JoinProgress, max_bytes: int, durable: bool
    ) -> None:
        self._db, self._progress, self.max_bytes = db, progress, max_bytes
        self._durable, self._throttle = durable, Throttle(60)
        self.names = NameTable(db)
        self.labels = Side(db, "join_labels", LABEL, progress.labels, durable)
        self._open_predictions()

    def _open_predictions(self) -> None:
        progress = self._progress
        self.shape = Shape(progress.score_rows, progress.fields)
        # Each number of fields has its own table, so that rows can move to a wider one.
        table = "join_predictions" + (f"_{len(progress.fields)}" if progress.fields else "")
        self.predictions = Side(
            self._db, table, self.shape.dtype, progress.predictions, self._durable
        )
        self.nothing = Batch(np.empty((progress.score_rows, 0)), np.empty(0, np.int16))

    @property
    def disk_bytes(self) -> int:
        return self.predictions.disk_bytes + self.labels.disk_bytes + self.names.disk_bytes

    def save(self) -> None:
        self._progress.predictions = self.predictions.save()
        self._progress.labels = self.labels.save()

    def fit(self, batch: Batch) -> None:
        """Give the records room for all that these predictions hold."""
        progress = self._progress
        if len(batch.scores) != progress.score_rows:
            if self.predictions.disk_bytes:
                raise ValueError(
                    f"the stored predictions have {progress.score_rows} scores each, "
                    f"and these have {len(batch.scores)}"
                )
            progress.score_rows, progress.predictions = len(batch.scores), {}
            self._open_predictions()
        if new_fields := [field for field in batch.by_each if field not in progress.fields]:
            narrower = self.predictions
            progress.fields, progress.predictions = progress.fields + new_fields, {}
            self._open_predictions()
            narrower.move_to(self.predictions, self.shape.widened)

    def room_for_labels(self) -> int:
        return self.labels.room(self.max_bytes - self.disk_bytes)

    def keep_labels(self, labels: Records, states: States) -> None:
        """Keep as many as there is room for."""
        room, progress = self.room_for_labels(), self._progress
        self.labels.add(labels[:room], states[:room])
        if room < len(labels):
            self._drop(len(labels) - room)
            lost = -math.inf if progress.lost_label_stamp is None else progress.lost_label_stamp
            progress.lost_label_stamp = max(lost, _newest_stamp(labels[room:]))

    def keep_predictions(
        self, batch: Batch, predictions: Records, states: States, allowed: Bools, paired: Bools
    ) -> None:
        """Keep as many of the `allowed` as there is room for, and the names of the `paired`."""
        room = self.predictions.room(int(_PREDICTION_SHARE * self.max_bytes) - self.disk_bytes)
        newest_stamp = _newest_stamp(predictions)
        if room < len(batch) or not allowed.all():
            kept = allowed.nonzero()[0][:room]
            self._drop(len(batch) - len(kept))
            batch = batch.take(np.union1d(kept, paired.nonzero()[0]))
            predictions, states = predictions.take(kept), states[kept]
        for column in batch.model, batch.segment, *batch.by_each.values():
            if column is not None:
                self.names.keep(column, newest_stamp)
        self.predictions.add(predictions, states)

    def _drop(self, count: int) -> None:
        self._progress.totals["dropped_for_space"] += count
        if self._throttle.allows():
            log.error(
                "The label join reached its disk limit of %d bytes and has dropped %d predictions "
                "and labels so far. Raise the limit or shorten the wait.",
                self.max_bytes,
                self._progress.totals["dropped_for_space"],
            )

    def to_batch(self, predictions: Records, labels: Ints | Bools) -> Batch:
        """The predictions with these labels, dated as they were."""
        times, weights = predictions["time"].copy(), predictions["weight"]
        untimed = np.isnan(times).all()
        by_each = map(self.names.look_up, predictions["by_each"].T)
        return Batch(
            scores=predictions["scores"].T.copy(),
            label=labels.astype(np.int16),
            time=None if untimed else times,
            weight=None if (weights == 1).all() else weights.copy(),
            model=self.names.look_up(predictions["model"]),
            segment=self.names.look_up(predictions["segment"]),
            id=predictions["id"].copy(),
            stamp=predictions["stamp"].copy() if self._progress.stamped else None,
            by_each={
                field: names
                for field, names in zip(self.shape.fields, by_each, strict=True)
                if names is not None
            },
            predicted=None if untimed else times,
        )

    def to_pairs(self, predictions: Records, labels: Records) -> Batch:
        """The predictions with these labels, each dated at the later of the two."""
        batch = self.to_batch(predictions, labels["label"])
        times = np.fmax(predictions["time"], labels["time"])
        return replace(
            batch,
            time=None if np.isnan(times).all() else times,
            stamp=None if batch.stamp is None else np.fmax(batch.stamp, labels["stamp"]),
        )


def _newest_stamp(records: Records) -> float:
    newest = float(records["stamp"].max(initial=-np.inf))
    return math.inf if math.isnan(newest) else newest
