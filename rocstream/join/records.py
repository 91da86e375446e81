"""Predictions and labels as fixed-width records, and when two of them belong together."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from rocstream.arrays import Bools, Ints, Keys, run_starts
from rocstream.batch import Batch
from rocstream.join.store.names import digests
from rocstream.join.store.pages import Records

# `order` counts rows as they are read. Where a row has no time, `time` and `stamp` are NaN.
_SHARED = [("id", "<u8"), ("order", "<i8"), ("time", "<f8"), ("stamp", "<f8")]
LABEL = np.dtype([*_SHARED, ("label", "<i8")])


def prediction_dtype(score_rows: int) -> np.dtype[Any]:
    own = [("weight", "<f8"), ("model", "<i8"), ("segment", "<i8")]
    return np.dtype([*_SHARED, *own, ("scores", "<f8", (score_rows,))])


def to_records(batch: Batch, dtype: np.dtype[Any], order: Ints, watermark_s: float) -> Records:
    """A row from behind the watermark is stamped at the watermark, and waits from there."""
    records = np.zeros(len(batch), dtype)
    time = np.nan if batch.time is None else batch.time
    records["id"], records["order"], records["time"] = batch.id, order, time
    records["stamp"] = np.maximum(time if batch.stamp is None else batch.stamp, watermark_s)
    if dtype is LABEL:
        records["label"] = batch.label
        return records
    records["scores"] = batch.scores.T
    records["weight"] = 1.0 if batch.weight is None else batch.weight
    for field, column in ("model", batch.model), ("segment", batch.segment):
        if column is not None:
            records[field] = digests(column)
    return records


def within(wait_s: float, these: Records, those: Records) -> Bools:
    """Whether records lie within the wait of each other. One with no time is near all others.

    Stamps must be that close as well as times. Otherwise a straggler would find its partner or
    not according to how far the watermark happened to be.
    """
    apart = np.zeros(len(these), bool)
    for field in "time", "stamp":
        one, other = these[field], those[field]
        apart |= np.minimum(one, other) < np.maximum(one, other) - wait_s
    return ~apart


def earliest(groups: Ints, order: Ints) -> Ints:
    """The place of the least `order` in each group."""
    ranked = np.sort(groups)
    if not (ranked[1:] == ranked[:-1]).any():
        return np.arange(len(groups))
    places = np.lexsort((order, groups))
    return places[run_starts(groups[places])]


def repeats(
    records: Records, keys: Keys, fresh: Bools, wait_s: float
) -> Iterator[tuple[Ints, Ints]]:
    """Places of records, beside those of later ones with the same key and within the wait.

    Between steps the caller clears `fresh` for the records that it strikes out. Those are not
    offered again, and do not make repeats of others.
    """
    ranked = np.sort(keys)
    shared = ranked[1:][ranked[1:] == ranked[:-1]]
    if not len(shared):
        return
    left = (shared.take(shared.searchsorted(keys), mode="clip") == keys).nonzero()[0]
    left = left[keys[left].argsort(kind="stable")]
    while len(left := left[fresh[left]]):
        starts = run_starts(keys[left])
        first = left[starts].repeat(np.diff(starts, append=len(left)))
        first, left = first[first != left], left[first != left]
        near = within(wait_s, records.take(first), records.take(left))
        yield first[near], left[near]
