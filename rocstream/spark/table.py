"""From merged histograms to a table of results."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby, islice
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame

from rocstream.metrics import CORE, DETAIL, MULTICLASS, Reading
from rocstream.scores.multiclass import ClassReads
from rocstream.scores.thresholds import Goal
from rocstream.snapshot import WindowResult
from rocstream.spark.rows import KEY_SCHEMA, from_batches, from_record, to_batch

DEFAULT_METRICS = (
    *("events", "positives", "roc_auc", "roc_auc_lower", "roc_auc_upper"),
    *("average_precision", "prevalence"),
)

_COUNTS = ("events", "positives", "classes_left_out")
_BATCH_ROWS = 10_000


def _by_column(readings: dict[str, Reading]) -> dict[str, Reading]:
    """Named as in a report. Every event here has a label, so nothing is estimated."""
    return {
        name.removeprefix("window_"): reading
        for name, reading in readings.items()
        if name != "window_predictions" and not name.startswith("estimated_")
    }


_SERIES, _MEANS = _by_column(CORE | DETAIL), _by_column(MULTICLASS)


@dataclass(frozen=True)
class Table:
    """The metrics to read. It travels to the executors."""

    metrics: tuple[str, ...]
    classes: tuple[str, ...]
    threshold: float | None

    def __post_init__(self) -> None:
        known = _SERIES | _MEANS if self.classes else _SERIES
        for name in self.metrics:
            if name not in known:
                raise ValueError(f"there is no metric {name!r}; metrics: {', '.join(known)}")

    def of(self, histograms: DataFrame) -> DataFrame:
        values = (f"{name} {'long' if name in _COUNTS else 'double'}" for name in self.metrics)
        # Beside ordering the table, this brings the classes of a model into one task.
        in_order = histograms.orderBy("model", "segment", "period")
        return in_order.mapInArrow(self._batches, ", ".join([KEY_SCHEMA, *values]))

    def _batches(self, batches: Iterable[Any]) -> Iterator[Any]:
        types = {name: pa.int64() if name in _COUNTS else pa.float64() for name in self.metrics}
        rows = self._rows(batches)
        while some := [*islice(rows, _BATCH_ROWS)]:
            yield to_batch(some, types)

    def _rows(self, batches: Iterable[Any]) -> Iterator[tuple[Any, ...]]:
        runs = groupby(from_batches(batches), lambda row: (*row[0][:2], row[0][3]))
        for (model, segment, period), rows in runs:
            results = {
                name: WindowResult(from_record(record), self.threshold, Goal(), None)
                for (_, _, name, _), record in rows
            }
            if self.classes:
                results = {name: results[name] for name in self.classes}
                yield model, segment, None, period, *self._values(ClassReads(results), _MEANS)
            for name, result in results.items():
                yield model, segment, name, period, *self._values(result, _SERIES)

    def _values(self, result: Any, readings: dict[str, Reading]) -> Iterator[float | None]:
        for name in self.metrics:
            value = readings[name].read(result) if name in readings else math.nan
            yield value if math.isfinite(value) else None
