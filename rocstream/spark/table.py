"""From merged histograms to a table of results."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import groupby, islice
from typing import Any

from pyspark.sql import DataFrame

from rocstream.evaluation.table import COUNTS, Metrics, to_batch
from rocstream.scores.thresholds import Goal
from rocstream.snapshot import SeriesKey, WindowResult
from rocstream.spark.rows import KEY_SCHEMA, from_batches, from_record

_BATCH_ROWS = 10_000


def table_of(histograms: DataFrame, metrics: Metrics, threshold: float | None) -> DataFrame:
    values = (f"{name} {'long' if name in COUNTS else 'double'}" for name in metrics.names)
    # Beside ordering the table, this brings the classes of a model into one task.
    in_order = histograms.orderBy("model", "field", "segment", "period")
    return in_order.mapInArrow(
        partial(_batches, metrics, threshold), ", ".join([KEY_SCHEMA, *values])
    )


def _batches(metrics: Metrics, threshold: float | None, batches: Iterable[Any]) -> Iterator[Any]:
    rows = _rows(metrics, threshold, batches)
    while some := [*islice(rows, _BATCH_ROWS)]:
        yield to_batch(some, metrics.types)


def _rows(
    metrics: Metrics, threshold: float | None, batches: Iterable[Any]
) -> Iterator[tuple[Any, ...]]:
    runs = groupby(from_batches(batches), lambda row: (*row[0][:3], row[0][4]))
    for (model, field, segment, period), rows in runs:
        by_class = {
            key[3]: WindowResult(from_record(record), threshold, Goal(), None)
            for key, record in rows
        }
        yield from metrics.rows(SeriesKey(model, segment, None, field), period, by_class)
