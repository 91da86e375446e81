"""The driver's side: starting the job, and what can be asked of its result."""

import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import date
from os import PathLike
from pathlib import Path
from typing import get_args

from pyspark.sql import DataFrame
from pyspark.sql import functions as sql

from rocstream.commands.fields import event_fields
from rocstream.commands.options import Settings
from rocstream.decode.values import as_name
from rocstream.eventtime.times import time_s
from rocstream.monitor.periods import CalendarPeriod
from rocstream.monitor.reference import Reference
from rocstream.monitor.settings import ANY_MODEL, MAX_SERIES
from rocstream.scores.bins import Budget
from rocstream.scores.histogram import DEFAULT_MAX_BINS, ScoreHistogram
from rocstream.scores.inputs import class_labels
from rocstream.snapshot import SeriesKey
from rocstream.spark.columns import select
from rocstream.spark.counting import Counting
from rocstream.spark.rows import KEYS, SCHEMA, Tally, from_record, merged
from rocstream.spark.table import DEFAULT_METRICS, Table

log = logging.getLogger("rocstream")

Time = str | float | date

_OPTION = re.compile(
    r"--(score|label|model|by|weight|time-format|time|pos-label|classes)\b( (?=['%]))?"
)
_MOST_LISTED = 20


def evaluate(
    frame: DataFrame,
    score: str | Sequence[str] = "score",
    label: str = "label",
    *,
    model: str = "model",
    by: str | Sequence[str] = (),
    period: CalendarPeriod | None = None,
    time: str = "timestamp",
    time_format: str | None = None,
    weight: str | None = None,
    pos_label: object = None,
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
    if period not in (None, *get_args(CalendarPeriod)):
        raise ValueError(
            f"period must be one of {', '.join(get_args(CalendarPeriod))}, not {period!r}"
        )
    if max_bins is None:
        raise ValueError("max_bins cannot be None here: exact histograms grow with the rows")
    budget = Budget(max_bins, () if threshold is None else (float(threshold),))
    try:
        settings = Settings(
            score=() if score == "score" else _names(score),
            label=label,
            model=model,
            by=_names(by),
            time=time,
            time_format=time_format,
            weight=weight,
            pos_label=None if pos_label is None else str(pos_label),
            classes=tuple(map(str, classes)),
        )
        if settings.classes:
            class_labels(settings.classes)
        columns, reader = select(frame, event_fields(settings, live=False), timed=bool(period))
    except ValueError as error:
        raise ValueError(_with_keywords(str(error))) from None
    counting = Counting(reader, settings.layout(), period, budget)
    # Spark's cache would do too, but outlives the result and serves it again for changed files.
    rows = merged(columns.mapInArrow(counting, SCHEMA), budget).localCheckpoint()
    return Evaluation(rows, counting)


class Evaluation:
    """What `evaluate` returns. The histograms stay on the executors until it is out of use."""

    def __init__(self, rows: DataFrame, counting: Counting) -> None:
        self._counting = counting
        self._rows = rows.where(sql.col("model").isNotNull())
        tally = _tally(rows)
        if tally.error:
            raise ValueError(_with_keywords(tally.error))
        causes = [
            f"{count:,} of {tally.events:,} rows ({reason}), such as "
            + _with_keywords(tally.samples[reason])
            for reason, count in tally.rejected.most_common()
        ]
        if self._rows.isEmpty():
            cause = "every weight is zero" if tally.events else "it is empty"
            skipped = "; ".join(f"skipped {own}" for own in causes)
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
        names = tuple(dict.fromkeys(metrics)) or DEFAULT_METRICS
        table = Table(names, self._counting.layout.classes, threshold)
        return self._without_unused_keys(table.of(self._rows))

    def histogram(
        self,
        model: str | None = None,
        segment: object = None,
        class_name: object = None,
        *,
        start: Time | None = None,
        end: Time | None = None,
    ) -> ScoreHistogram:
        """One series, brought to the driver. The model may go unnamed if there is only one.

        It covers the periods that begin from `start` and before `end`; by default all.
        """
        named = {
            "segment": None if segment is None else as_name(segment),
            "class": None if class_name is None else str(class_name),
        }
        rows = self._between(start, end)
        for key, name in (named if model is None else {"model": model} | named).items():
            rows = rows.where(sql.col(key).eqNullSafe(sql.lit(name)))
        found = self._over_periods(rows).take(2)
        if len(found) != 1:
            problem = "name the model" if found else "no series matches"
            raise KeyError(f"{problem}; there are: {'; '.join(self._some_series(start, end))}")
        return ScoreHistogram.from_bytes(bytes(found[0].histogram))

    def reference(
        self, *, start: Time | None = None, end: Time | None = None, max_series: int = MAX_SERIES
    ) -> Reference:
        """Every series, over the periods that begin from `start` and before `end`.

        They all come to the driver, so more than `max_series` of them raise ValueError.
        """
        rows = self._between(start, end)
        if (size := rows.select(*KEYS[:-1]).distinct().count()) > max_series:
            raise ValueError(
                f"the reference would have {size:,} series: max_series is {max_series}"
            )
        if not size:
            raise ValueError(f"no period begins between start={start!r} and end={end!r}")
        reader, layout = self._counting.reader, self._counting.layout
        # As with a file of events, a reference that names no model serves any.
        nameless = reader.fields.model not in reader.places and len(layout.columns) == 1
        histograms = {}
        for model, segment, class_name, _, record in self._over_periods(rows).toLocalIterator():
            key = SeriesKey(ANY_MODEL if nameless else model, segment, class_name)
            histograms[key] = from_record(bytes(record))
        return Reference(histograms)

    def save(
        self,
        path: str | PathLike[str],
        *,
        start: Time | None = None,
        end: Time | None = None,
        max_series: int = MAX_SERIES,
    ) -> None:
        """Write `reference` to a file on the driver, for ``--reference``."""
        Path(path).write_bytes(
            self.reference(start=start, end=end, max_series=max_series).to_bytes()
        )

    def _between(self, start: Time | None, end: Time | None) -> DataFrame:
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

    def _some_series(self, start: Time | None, end: Time | None) -> Iterator[str]:
        keys = self._between(start, end).select(*KEYS[:-1]).distinct()
        found = keys.orderBy(*KEYS[:-1]).take(_MOST_LISTED + 1)
        yield from (str(SeriesKey(*key)) for key in found[:_MOST_LISTED])
        if not 0 < len(found) <= _MOST_LISTED:
            yield "..." if found else "none in these periods"

    def _without_unused_keys(self, frame: DataFrame) -> DataFrame:
        counting = self._counting
        used = (True, counting.reader.fields.by, counting.layout.classes, counting.period)
        return frame.drop(*(key for key, is_used in zip(KEYS, used, strict=True) if not is_used))

    def __repr__(self) -> str:
        return f"<Evaluation of {self.events:,} rows, rejected: {self.rejected or 'none'}>"


def _tally(rows: DataFrame) -> Tally:
    found = rows.where(sql.col("model").isNull()).collect()
    return Tally.from_bytes(bytes(found[0].histogram)) if found else Tally()


def _names(names: str | Sequence[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def _with_keywords(message: str) -> str:
    """The checks name the commands' options, which here are keyword arguments.

    >>> _with_keywords("give --time-format '%Y%m%d', or set it with --time")
    "give time_format='%Y%m%d', or set it with time="
    """
    return _OPTION.sub(lambda option: option[1].replace("-", "_") + "=", message)
