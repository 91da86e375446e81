"""Results by calendar period in UTC, for reports and for Spark alike."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Literal, NamedTuple, cast, get_args

import numpy as np

from rocstream.arrays import Floats, Ints, groups
from rocstream.batch import NO_LABEL, Batch, Role, by_name, within
from rocstream.errors import UserError
from rocstream.monitor.reference import Reference
from rocstream.monitor.routing import WHOLE, Layout, segments
from rocstream.monitor.settings import MonitorSettings
from rocstream.scores.bins import NO_BINS, Bins, Budget, count, merge, take_back
from rocstream.scores.comparison import Comparison, compare_unpaired
from rocstream.scores.inputs import Events
from rocstream.scores.multiclass import ClassReads
from rocstream.snapshot import SeriesKey, Snapshot, WindowResult

CalendarPeriod = Literal["minute", "hour", "day", "week", "month", "quarter", "year"]

# The length in seconds, and the start of any one period. Weeks start on Monday.
_EVEN = {"minute": (60, 0), "hour": (3600, 0), "day": (86_400, 0), "week": (604_800, 345_600)}
_MONTHS = {"month": 1, "quarter": 3, "year": 12}

# Each group costs a fixed time whenever events are counted, so many events wait to go together.
WAITING_SCORES = 1_000_000
# What a report holds. Past the first its histograms get coarser, and past the second it stops.
MAX_REPORT_BINS = 8_000_000
MAX_REPORT_GROUPS = 50_000

Group = tuple[SeriesKey, int | None]
"""A series, and the start of a period in epoch seconds."""


class PeriodResult(NamedTuple):
    """One period of one series."""

    start: float
    """In epoch seconds."""
    scores: WindowResult | ClassReads
    change: Comparison | None
    """This period less the last one with events. None for the first, and for a mean of classes."""


class ReferenceResult(NamedTuple):
    """What a series is in the reference."""

    scores: WindowResult | ClassReads
    change: Comparison | None
    """The series less its reference. None for a mean of classes."""


def period_starts(seconds: Floats, period: CalendarPeriod) -> Ints:
    """The start of the period that holds each time, in epoch seconds.

    >>> period_starts(np.array([1_714_557_600.5]), "quarter").astype("datetime64[s]")
    array(['2024-04-01T00:00:00'], dtype='datetime64[s]')
    """
    whole: Ints = np.floor(seconds).astype(np.int64)
    if period in _EVEN:
        length_s, origin_s = _EVEN[period]
        return (whole - origin_s) // length_s * length_s + origin_s
    months = whole.view("datetime64[s]").astype("datetime64[M]").view(np.int64)
    first = months // _MONTHS[period] * _MONTHS[period]
    return first.view("datetime64[M]").astype("datetime64[s]").view(np.int64)


def check_period(period: str | None) -> CalendarPeriod | None:
    if period not in (None, *get_args(CalendarPeriod)):
        known = ", ".join(get_args(CalendarPeriod))
        raise UserError(f"the period must be one of {known}, not {period!r}")
    return cast(CalendarPeriod | None, period)


class PeriodCounts:
    """A histogram for each series in each period or, with no `period`, for each series."""

    def __init__(self, layout: Layout, period: CalendarPeriod | None, budget: Budget) -> None:
        self.histograms: dict[Group, Bins] = {}
        self.bins = 0
        """How many the histograms have in all."""
        self._layout, self._period, self._budget = layout, period, budget
        self._waiting: list[Batch] = []
        self._waiting_scores = 0

    def add(self, batch: Batch) -> None:
        """An event that was joined to its label belongs to the period of its prediction."""
        times = batch.time if batch.predicted is None else batch.predicted
        counted = batch.label > NO_LABEL
        if batch.weight is not None:
            counted &= batch.weight > 0
        if batch.role is not None:
            counted &= batch.role <= Role.WITHDRAWAL  # later roles repeat a pair, for drift
        if self._period:
            counted &= times is not None and ~np.isnan(times)
        batch = replace(batch, time=times, predicted=None, stamp=None, row=None, id=None)
        if counted.any():
            self._waiting.append(batch if counted.all() else batch.take(counted))
            self._waiting_scores += self._waiting[-1].scores.size

    def count_waiting(self, finished: bool) -> Iterator[None]:
        """Count the waiting events, if there are enough of them or no more will come.

        It pauses after each histogram, for the caller to empty or shrink them all.
        """
        if not self._waiting or not (finished or self._waiting_scores >= WAITING_SCORES):
            return
        batch, self._waiting, self._waiting_scores = Batch.concatenate(self._waiting), [], 0
        withdrawn = None if batch.role is None else batch.role == Role.WITHDRAWAL
        for group, events in self._groups(batch if withdrawn is None else batch.take(~withdrawn)):
            self._put(group, count(events, self._budget, self.histograms.get(group, NO_BINS)))
            yield
        for group, events in () if withdrawn is None else self._groups(batch.take(withdrawn)):
            self._put(group, take_back(self.histograms.get(group, NO_BINS), events))

    def _put(self, group: Group, bins: Bins) -> None:
        self.bins += len(bins) - len(self.histograms.get(group, NO_BINS))
        self.histograms[group] = bins

    def _groups(self, whole: Batch) -> Iterator[tuple[Group, Events]]:
        layout = self._layout
        for named, rows in by_name(whole.model):
            for column, model in enumerate(layout.models(named)):
                batch, _ = layout.of_column(whole, column, rows)
                starts = None
                if self._period and batch.time is not None:
                    starts = period_starts(batch.time, self._period)
                for segment, part in [(WHOLE, slice(None)), *segments(batch)] if len(batch) else ():
                    for start, some in (
                        [(None, slice(None))] if starts is None else groups(starts[part])
                    ):
                        key = SeriesKey(model, segment.name, None, segment.field)
                        for name, events in self._by_class(batch, within(part, some)):
                            yield (key._replace(class_name=name), start), events

    def _by_class(self, batch: Batch, rows: Ints | slice) -> Iterator[tuple[str | None, Events]]:
        label, weight = batch.label[rows], None if batch.weight is None else batch.weight[rows]
        for place, name in enumerate(self._layout.classes or (None,)):
            y_true = label == (1 if name is None else place)
            yield name, Events(y_true, batch.scores[place][rows], weight)

    def take_all(self) -> dict[Group, Bins]:
        histograms, self.histograms, self.bins = self.histograms, {}, 0
        return histograms


class ReportCounts(PeriodCounts):
    """Counts that stay in one process, and so have limits."""

    def add(self, batch: Batch) -> None:
        super().add(batch)
        for _ in self.count_waiting(finished=False):
            self._keep_within_limits()

    def finish(self) -> dict[Group, Bins]:
        for _ in self.count_waiting(finished=True):
            self._keep_within_limits()
        return self.take_all()

    def _keep_within_limits(self) -> None:
        if len(self.histograms) > MAX_REPORT_GROUPS:
            raise UserError(
                f"there are over {MAX_REPORT_GROUPS:,} periods among all the series: "
                "give a longer --period, or fewer segments"
            )
        while self.bins > MAX_REPORT_BINS and (size := self._budget.max_bins or 0) > 256:
            self._budget = Budget(size // 2, self._budget.thresholds)
            self.histograms = {
                it: merge([bins], self._budget) for it, bins in self.histograms.items()
            }
            self.bins = sum(map(len, self.histograms.values()))


def without_strays(
    histograms: dict[Group, Bins], period: CalendarPeriod, snapshot: Snapshot
) -> dict[Group, Bins]:
    """Leave out the periods before and after all the real times, if only strays are in them."""
    strays = snapshot.misdated.get("ahead", 0) + snapshot.misdated.get("behind", 0)
    if not (strays and histograms and snapshot.series):
        return histograms
    first_s = min(series.first_event_time for series in snapshot.series)
    last_s = max(snapshot.window_end or first_s, *(it.last_event_time for it in snapshot.series))
    first, last = period_starts(np.array([first_s, max(first_s, last_s)]), period).tolist()
    outside = {group for group in histograms if not first <= (group[1] or 0) <= last}
    events = Counter[SeriesKey]()
    for group in outside:
        events[group[0]] += histograms[group].events
    if max(events.values(), default=0) > strays:
        return histograms
    return {group: bins for group, bins in histograms.items() if group not in outside}


def period_results(
    histograms: Mapping[Group, Bins], settings: MonitorSettings
) -> dict[SeriesKey, list[PeriodResult]]:
    """The periods that have events, in order. A multiclass model also has its means."""
    found: dict[SeriesKey, list[PeriodResult]] = {}
    for (key, start), bins in sorted(histograms.items(), key=lambda item: item[0][1] or 0):
        if bins.events:
            scores, earlier = _read(bins, key, settings), found.setdefault(key, [])
            last = cast(WindowResult, earlier[-1].scores) if earlier else None
            change = None if last is None else compare_unpaired(scores, last)
            earlier.append(PeriodResult(start or 0, scores, change))
    for key in {key._replace(class_name=None) for key in found} if settings.classes else ():
        classes = (found[key._replace(class_name=name)] for name in settings.classes)
        found[key] = [
            PeriodResult(periods[0].start, _means(periods, settings), None)
            for periods in zip(*classes, strict=True)
        ]
    return found


def reference_results(
    snapshot: Snapshot, reference: Reference, settings: MonitorSettings
) -> dict[SeriesKey, ReferenceResult]:
    """For each series that the reference has, over the snapshot's first window."""
    found = {}
    for series in snapshot.series:
        if bins := reference.find(series.key):
            scores = _read(bins, series.key, settings)
            change = compare_unpaired(series.windows[snapshot.windows[0]], scores)
            found[series.key] = ReferenceResult(scores, change)
    for family in snapshot.multiclass:
        if all(series.key in found for series in family.classes):
            classes = tuple(found[series.key] for series in family.classes)
            found[family.key] = ReferenceResult(_means(classes, settings), None)
    return found


def _read(bins: Bins, key: SeriesKey, settings: MonitorSettings) -> WindowResult:
    return WindowResult(bins, settings.threshold(key.model), settings.goal, None)


def _means(
    results: tuple[PeriodResult | ReferenceResult, ...], settings: MonitorSettings
) -> ClassReads:
    scores = (cast(WindowResult, result.scores) for result in results)
    return ClassReads(dict(zip(settings.classes, scores, strict=True)))
