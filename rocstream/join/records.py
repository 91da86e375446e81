"""Predictions and labels as fixed-width records."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rocstream.arrays import Ints, Keys, scramble
from rocstream.batch import VERSION_FIELD, Batch
from rocstream.join.store.names import digests
from rocstream.join.store.pages import Records

# `order` counts rows as they are read. Where a row has no time, `time` and `stamp` are NaN.
_SHARED = [("id", "<u8"), ("order", "<i8"), ("time", "<f8"), ("stamp", "<f8")]
LABEL = np.dtype([*_SHARED, ("label", "<i4"), ("addressee", "<u4")])

EVERY_MODEL = 0
"""The addressee of a label that came alone."""
NO_MODEL = 1
"""The addressee of a label that came on a prediction which was not kept."""


class Shape:
    """What a prediction's record holds: so many scores, and a name for each of these fields."""

    def __init__(self, score_rows: int, fields: Sequence[str]) -> None:
        self.score_rows, self.fields = score_rows, list(fields)
        names = [("model", "<i8"), ("segment", "<i8"), ("by_each", "<i8", (len(fields),))]
        self.dtype = np.dtype(
            [*_SHARED, ("weight", "<f8"), *names, ("scores", "<f8", (score_rows,))]
        )

    def records(self, batch: Batch, order: Ints, watermark_s: float) -> Records:
        records = _records(batch, self.dtype, order, watermark_s)
        records["scores"] = batch.scores.T
        records["weight"] = 1.0 if batch.weight is None else batch.weight
        for field, column in ("model", batch.model), ("segment", batch.segment):
            if column is not None:
                records[field] = digests(column)
        for field, column in batch.by_each.items():
            records["by_each"][:, self.fields.index(field)] = digests(column)
        return records

    def widened(self, records: Records) -> Records:
        """Records of a shape that had only the first of these fields."""
        wider = np.zeros(len(records), self.dtype)
        for name in set(self.dtype.names or ()) - {"by_each"}:
            wider[name] = records[name]
        wider["by_each"][:, : records["by_each"].shape[1]] = records["by_each"]
        return wider

    def scorers(self, predictions: Records) -> Keys:
        """A digest of each prediction's model and version."""
        models: Keys = predictions["model"].view(np.uint64)
        if VERSION_FIELD not in self.fields:
            return models
        versions = predictions["by_each"][:, self.fields.index(VERSION_FIELD)]
        return models ^ scramble(versions.view(np.uint64))

    def addresses(self, predictions: Records) -> NDArray[np.uint32]:
        """The addressee of a label that comes on each of these predictions.

        It tells apart models, versions, and events that fill different score fields.
        """
        field_keys = scramble(np.arange(1, self.score_rows + 1, dtype=np.uint64))
        lacking = np.isnan(predictions["scores"]) @ field_keys
        digest: Keys = self.scorers(predictions) ^ lacking
        return np.maximum(digest.astype(np.uint32), NO_MODEL + 1)


def label_records(batch: Batch, order: Ints, watermark_s: float) -> Records:
    records = _records(batch, LABEL, order, watermark_s)
    records["label"] = batch.label
    return records


def _records(batch: Batch, dtype: np.dtype[Any], order: Ints, watermark_s: float) -> Records:
    """A row from behind the watermark is stamped at the watermark, and waits from there."""
    records = np.zeros(len(batch), dtype)
    time = np.nan if batch.time is None else batch.time
    records["id"], records["order"], records["time"] = batch.id, order, time
    records["stamp"] = np.maximum(time if batch.stamp is None else batch.stamp, watermark_s)
    return records
