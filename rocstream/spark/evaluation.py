"""The driver's side: starting the job, and what can be asked of its result."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import date
from os import PathLike
from pathlib import Path

from pyspark.sql import DataFrame
from pyspark.sql import functions as sql

from rocstream.batch import VERSION_FIELD
from rocstream.commands.fields import event_fields
from rocstream.decode.errors import InputError
from rocstream.decode.values import as_name
from rocstream.evaluation.keywords import keywords_in_errors, settings_of, with_keywords
from rocstream.evaluation.table import KEYS, Metrics, unused_keys
from rocstream.eventtime.times import time_s
from rocstream.logs import log
from rocstream.monitor.periods import CalendarPeriod, check_period
from rocstream.monitor.reference import Reference
from rocstream.monitor.settings import ANY_MODEL, MAX_SERIES
from rocstream.scores.bins import Budget
from rocstream.scores.containers import single
from rocstream.scores.histogram import DEFAULT_MAX_BINS, ScoreHistogram
from rocstream.scores.inputs import check_threshold
from rocstream.scores.labels import BinaryLabels
from rocstream.snapshot import SeriesKey
from rocstream.spark.columns import select
from rocstream.spark.counting import Counting
from rocstream.spark.rows import SCHEMA, RowTally, from_record, merged
from rocstream.spark.table import table_of

Moment = str | float | date

_MOST_LISTED = 20


def evaluate(
    frame: DataFrame,
    score: str | Sequence[str] = "score",
    label: str = "label",
    *,
    model: str = "model",
    model_version: str = VERSION_FIELD,
    by: str | Sequence[str] = (),
    by_each: str | Sequence[str] = (),
    period: CalendarPeriod | None = None,
    time: str = "timestamp",
    time_format: str | None = None,
    time_zone: str = "UTC",
    weight: str | None = None,
    pos_label: object = None,
    neg_label: object = None,
    classes: Iterable[object] = (),
    threshold: float | None = None,
    max_bins: int = DEFAULT_MAX_BINS,
) -> "Evaluation":
    """Read `frame` once, now, into a histogram for each model, segment, class and period.

    The arguments mean what the options of ``rocstream report`` mean, and give the same names to
    models and segments. Periods are in UTC, and `time` is read only with a `period`. A score may
    also be an MLlib vector, such as ``probability``.

    Bad rows are skipped, counted and logged. Raises ValueError if no row is usable.
    """
    if frame.isStreaming:
        raise ValueError("the DataFrame is a stream: evaluate each batch of it in foreachBatch")
    if max_bins is None:
        raise ValueError("max_bins cannot be None here: exact histograms grow with the rows")
    budget = Budget(max_bins, () if threshold is None else (check_threshold(threshold),))
    with keywords_in_errors():
        calendar = check_period(period)
        settings = settings_of(
            score=score,
            label=label,
            model=model,
            model_version=model_version,
            by=by,
            by_each=by_each,
            time=time,
            time_format=time_format,
            time_zone=time_zone,
            weight=weight,
            pos_label=pos_label,
            neg_label=neg_label,
            classes=classes,
        )
        columns, reader = select(frame, event_fields(settings, live=False), timed=bool(period))
    counting = Counting(reader, settings.layout(), calendar, budget)
    # Spark's cache would do too, but outlives the result and serves it again for changed files.
    rows = merged(columns.mapInArrow(counting, SCHEMA), budget).localCheckpoint()
    return Evaluation(rows, counting)


class Evaluation:
    """What `evaluate` returns. The histograms stay on the executors until it is out of use."""

    def __init__(self, rows: DataFrame, counting: Counting) -> None:
        self._counting = counting
        self._rows = rows.where(sql.col("model").isNotNull())
        tally = _tally(rows)
        with keywords_in_errors():
            if tally.error:
                raise InputError(tally.error)
            # Each task has seen only some of the labels.
            BinaryLabels(counting.reader.fields.pos_label).take_negatives(sorted(tally.negatives))
        causes = [
            f"{count:,} of {tally.events:,} rows ({reason}), such as "
            + with_keywords(tally.samples[reason])
            for reason, count in tally.rejected.most_common()
        ]
        if self._rows.isEmpty():
            cause = "every weight is zero" if tally.events else "it is empty"
            skipped = "; ".join(f"skipped {text}" for text in causes)
            raise ValueError(f"the DataFrame has no usable row: {skipped or cause}")
        for cause in causes:
            log.warning("skipped %s", cause)
        self.events = tally.events
        """How many rows were read, good and bad."""
        self.rejected = dict(tally.rejected.most_common())
        """How many of them were skipped, in whole or in part, by reason."""

    @property
    def histograms(self) -> DataFrame:
        """A row for each group, whose ``histogram`` is for `ScoreHistogram.from_bytes`."""
        return self._without_unused_keys(self._rows)

    def table(self, *metrics: str) -> DataFrame:
        """A row for each group, in order, with these metrics or the usual ones.

        Metrics go by their names in ``rocstream report --json``, and an undefined one is null.
        A null segment is the whole model, and a null class the mean over the classes.
        """
        threshold = next(iter(self._counting.budget.thresholds), None)
        chosen = Metrics.named(metrics, self._counting.layout.classes)
        return self._without_unused_keys(table_of(self._rows, chosen, threshold))

    def histogram(
        self,
        model: str | None = None,
        segment: object = None,
        class_name: object = None,
        *,
        field: str | None = None,
        start: Moment | None = None,
        end: Moment | None = None,
    ) -> ScoreHistogram:
        """One series, brought to the driver. The model or field may go unnamed if only one fits.

        It covers the periods that begin from `start` and before `end`; by default all.
        """
        named = {
            "segment": None if segment is None else as_name(single(segment)),
            "class": None if class_name is None else str(single(class_name)),
        }
        named |= {
            key: name for key, name in (("model", model), ("field", field)) if name is not None
        }
        rows = self._between(start, end)
        for key, name in named.items():
            rows = rows.where(sql.col(key).eqNullSafe(sql.lit(name)))
        found = self._over_periods(rows).take(2)
        if len(found) != 1:
            lacking = "model" if len({row.model for row in found}) > 1 else "field"
            problem = f"name the {lacking}" if found else "no series matches"
            raise KeyError(f"{problem}; there are: {'; '.join(self._some_series(start, end))}")
        return ScoreHistogram.from_bytes(bytes(found[0].histogram))

    def reference(
        self,
        *,
        start: Moment | None = None,
        end: Moment | None = None,
        max_series: int = MAX_SERIES,
    ) -> Reference:
        """Every series but the versions, over the periods that begin from `start` and before `end`.

        They all come to the driver, so more than `max_series` of them raise ValueError.
        """
        rows = self._between(start, end).where(~sql.col("field").eqNullSafe(VERSION_FIELD))
        if (size := rows.select(*KEYS[:-1]).distinct().count()) > max_series:
            raise ValueError(
                f"the reference would have {size:,} series: max_series is {max_series}"
            )
        if not size:
            raise ValueError(f"no period begins between start={start!r} and end={end!r}")
        reader, layout = self._counting.reader, self._counting.layout
        # As with a file of events, a reference that names no model serves any.
        nameless = not reader.has(reader.fields.model) and len(layout.columns) == 1
        histograms = {}
        for model, field, segment, class_name, _, record in self._over_periods(
            rows
        ).toLocalIterator():
            key = SeriesKey(ANY_MODEL if nameless else model, segment, class_name, field)
            histograms[key] = from_record(bytes(record))
        return Reference(histograms)

    def save(
        self,
        path: str | PathLike[str],
        *,
        start: Moment | None = None,
        end: Moment | None = None,
        max_series: int = MAX_SERIES,
    ) -> None:
        """Write `reference` to a file on the driver, for ``--reference``."""
        Path(path).write_bytes(
            self.reference(start=start, end=end, max_series=max_series).to_bytes()
        )

    def _between(self, start: Moment | None, end: Moment | None) -> DataFrame:
        if not self._counting.period and (start, end) != (None, None):
            raise ValueError("start and end choose among periods: give evaluate a period")
        # A cast to a timestamp with a zone would bring in the session's.
        seconds = sql.expr("timestampdiff(SECOND, TIMESTAMP_NTZ '1970-01-01', period)")
        rows = self._rows if start is None else self._rows.where(seconds >= time_s(start))
        return rows if end is None else rows.where(seconds < time_s(end))

    def _over_periods(self, rows: DataFrame) -> DataFrame:
        if not self._counting.period:
            return rows
        timeless = rows.withColumn("period", sql.lit(None).cast("timestamp_ntz"))
        return merged(timeless, self._counting.budget)

    def _some_series(self, start: Moment | None, end: Moment | None) -> Iterator[str]:
        keys = self._between(start, end).select(*KEYS[:-1]).distinct()
        found = keys.orderBy(*KEYS[:-1]).take(_MOST_LISTED + 1)
        yield from (
            str(SeriesKey(it.model, it.segment, it["class"], it.field))
            for it in found[:_MOST_LISTED]
        )
        if not 0 < len(found) <= _MOST_LISTED:
            yield "..." if found else "none in these periods"

    def _without_unused_keys(self, frame: DataFrame) -> DataFrame:
        counting = self._counting
        fields = counting.reader.fields
        versions = counting.reader.has(fields.version)
        return frame.drop(*unused_keys(fields, versions, bool(counting.period)))

    def __repr__(self) -> str:
        return f"<Evaluation of {self.events:,} rows, rejected: {self.rejected or 'none'}>"


def _tally(rows: DataFrame) -> RowTally:
    found = rows.where(sql.col("model").isNull()).collect()
    return RowTally.from_bytes(bytes(found[0].histogram)) if found else RowTally()
