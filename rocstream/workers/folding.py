"""Folding a worker's events into a histogram for each second and combination of segments."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rocstream.arrays import Ints, run_starts
from rocstream.batch import NO_NAME, Batch, Names
from rocstream.scores.bins import count
from rocstream.workers.agreement import Agreement
from rocstream.workers.summaries import FoldedSecond, Summary

# With weights: the score, two weights, two sums of squares, and the excess.
_BIN_BYTES = 48


def fold(summary: Summary, batch: Batch, agreement: Agreement, max_bytes: int) -> Summary:
    """The summary with these stamped events in it.

    A histogram is smaller than its events only once they number about twice its bins. Panes with
    fewer stay as rows, and so does any whose histogram might not fit in a message. A sparse stream
    therefore costs by the event, and never by the pane.
    """
    layout, budget = agreement.layout, agreement.budget
    if batch.weight is not None:
        batch = batch.take(batch.weight > 0)
    if not len(batch):
        return summary
    codes = _pane_codes(batch)
    order = codes.astype(np.min_scalar_type(codes.max())).argsort(kind="stable")
    starts = run_starts(codes[order])
    sizes = np.diff(starts, append=len(batch))
    assert budget.max_bins is not None and batch.time is not None and batch.stamp is not None
    large = (sizes > 2 * budget.max_bins) & (2 * _BIN_BYTES * budget.max_bins <= max_bytes)
    panes = []
    for start, size in zip(starts[large].tolist(), sizes[large].tolist(), strict=True):
        rows = order[start : start + size]
        times, first = batch.time[rows], rows[0]
        names = _name(batch.model, first), _name(batch.segment, first)
        by_each = {field: _name(column, first) for field, column in batch.by_each.items()}
        for column in range(len(batch.scores)):
            events, _ = layout.events(batch, column, rows)
            if events.size:
                when = float(times.max()), float(np.floor(batch.stamp[first]))
                panes.append(FoldedSecond(*names, by_each, column, *when, count(events, budget)))
    return replace(
        summary,
        panes=panes,
        rows=None if large.all() else batch.take(order[np.repeat(~large, sizes)]),
    )


def _pane_codes(batch: Batch) -> Ints:
    """Equal for the events of one pane, and rising with time."""
    assert batch.time is not None and batch.stamp is not None
    seconds = np.floor(batch.time)
    columns = batch.model, batch.segment, *batch.by_each.values()
    names = [column.codes for column in columns if column is not None]
    codes = _ranks(seconds)
    for column in (np.floor(batch.stamp) - seconds, *names):
        if column.any():
            ranks = _ranks(column)
            codes = _ranks(codes * (ranks.max() + 1) + ranks)
    return codes


def _ranks(whole: NDArray[Any]) -> Ints:
    """Numbers from 0 to less than the length, in the same order as these."""
    low = whole.min()
    if whole.max() - low < len(whole):
        ranks: Ints = (whole - low).astype(np.int64, copy=False)
        return ranks
    return np.unique(whole, return_inverse=True)[1]


def _name(column: Names | None, row: int) -> str:
    return NO_NAME if column is None else column.names[column.codes[row]]
