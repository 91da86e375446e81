"""One model: its place in event time, its series and its alarms."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rocstream.arrays import Bools, Floats
from rocstream.batch import NO_LABEL, Batch, Role, Rows, within
from rocstream.drift.results import FeedTrouble, Incident, Kind
from rocstream.eventtime.models import ModelTime
from rocstream.monitor.alarms import Alarms
from rocstream.monitor.budgets import Budgets
from rocstream.monitor.reference import Reference
from rocstream.monitor.routing import WHOLE, Segment, segments
from rocstream.monitor.series import Series, WindowEnds
from rocstream.monitor.settings import MonitorSettings
from rocstream.packing import pack, unpack
from rocstream.scores.bins import Bins
from rocstream.scores.inputs import Events
from rocstream.snapshot import SeriesKey, SeriesResult
from rocstream.windows.history import History


class _Uses(NamedTuple):
    """Which rows of a batch are labelled events, and which are new scores. None stands for all."""

    labelled: Bools | None
    scored: Bools | None
    corrections: Bools | None = None
    withdrawals: Bools | None = None
    matured: Bools | None = None
    """For these three, None stands for no row."""

    @classmethod
    def of(cls, batch: Batch) -> "_Uses":
        labelled, role = batch.label > NO_LABEL, batch.role
        if role is None:
            return cls(None if labelled.all() else labelled, None)
        rare = (Role.CORRECTION, Role.WITHDRAWAL, Role.MATURED) if role.max() > Role.PAIR else ()
        masks = (role == it for it in rare)
        return cls(labelled & (role <= Role.PAIR), role == Role.EVENT, *masks)


class Model:
    """Its batches hold its own scores only: one row, or a row for each class.

    `add` reaches the windows of the whole model at once. Segments, the history and drift cost far
    more for each pass, so their events wait for `catch_up`.
    """

    def __init__(
        self, name: str, settings: MonitorSettings, reference: Reference, budgets: Budgets
    ) -> None:
        self.name = name
        self.time = ModelTime()
        self.heard_at = -math.inf
        """Where the foremost model's clock stood at this one's last event."""
        self.served_at = -math.inf
        """The same for its last prediction, since labels go on coming after it has stopped."""
        self._settings, self._reference, self._budgets = settings, reference, budgets
        # Each segment has a series for each class, or a single one.
        self._series: dict[Segment, list[Series]] = {}
        self._freed: set[Segment] = set()
        self._alarms = Alarms(name, settings, reference) if settings.drift else None
        self._unused_alarms: dict[str, Any] = {}
        self._waiting: list[Batch] = []
        self._rows = 0
        self.open(WHOLE)

    def open(self, segment: Segment) -> None:
        keys = [
            SeriesKey(self.name, segment.name, class_name, segment.field)
            for class_name in self._settings.classes or (None,)
        ]
        self._series[segment] = [
            Series(key, self._settings, self._reference.find(key), self._budgets.of(key))
            for key in keys
        ]

    def close(self, segment: Segment) -> None:
        self._freed.discard(segment)
        for series in self._series.pop(segment):
            if self._alarms:
                self._alarms.drop(series.key)

    @property
    def now(self) -> WindowEnds:
        return WindowEnds(self.time.labelled.now, self.time.scored.now)

    @property
    def trusted(self) -> WindowEnds:
        return WindowEnds(self.time.labelled.trusted, self.time.scored.trusted)

    def is_idle(self, segment: Segment, now: float) -> bool:
        """Whether a segment has had no event for long, by a reading of this model's clock."""
        last_time = max(series.last_time for series in self._series[segment])
        return segment != WHOLE and last_time < now - self._settings.expiry_s

    def add(self, batch: Batch, arrival_s: float) -> None:
        news = batch
        if batch.role is not None and batch.role.max() > Role.CORRECTION:
            news = batch.take(batch.role <= Role.CORRECTION)  # the rest bear old times
        if len(news):
            self.time.see(news, arrival_s)
        self._count(batch, _Uses.of(batch), WHOLE, slice(None))
        self._waiting.append(replace(batch, row=np.arange(self._rows, self._rows + len(batch))))
        self._rows += len(batch)

    def add_bins(
        self, segment: Segment, column: int, time: float, stamp: float, bins: Bins
    ) -> None:
        """Add labelled events that a worker has counted, and that share a second."""
        stamp = math.floor(self.time.trust(time, stamp))
        self._freed.discard(segment)
        series = self._series[segment][column]
        series.add_bins(time, stamp, bins, self.trusted)
        if self._alarms:
            self._alarms.add_bins(series.key, stamp, bins)

    def catch_up(self, admit: Callable[[Segment, int], bool], finished: bool) -> None:
        """`admit` says whether a segment that brings this many events has a place."""
        batch = Batch.concatenate(self._waiting) if self._waiting else None
        self._waiting, routes = [], []
        if batch is not None:
            uses, routes = _Uses.of(batch), [*segments(batch)]
            for segment, rows in routes:
                if admit(segment, len(batch) if isinstance(rows, slice) else len(rows)):
                    self._count(batch, uses, segment, rows)
        if (due := self.time.in_turn(batch, finished)) is None:
            return
        if not (self._alarms or self._settings.history):
            routes = []
        elif batch is None or due.label is not batch.label:
            routes = [*segments(due)]
        uses, past = _Uses.of(due), self.time.of_predictions(due)
        for segment, rows in ((WHOLE, slice(None)), *routes):
            if segment in self._series:
                self._follow(due, uses, past, segment, rows)

    def _each_series(
        self, batch: Batch, segment: Segment, rows: Rows
    ) -> Iterator[tuple[Series, Events]]:
        label = _picked(batch.label, rows)
        weight = None if batch.weight is None else _picked(batch.weight, rows)
        for column, series in enumerate(self._series[segment] if len(label) else ()):
            y_true = label == (column if self._settings.classes else 1)
            yield series, Events(y_true, _picked(batch.scores[column], rows), weight)

    def _newest(self, times: Floats) -> float:
        """The newest of these times that is no stray."""
        newest = float(times.max(initial=-np.inf))
        if newest <= self.time.scored.trusted:
            return newest
        return float(times.max(where=times <= self.time.scored.now, initial=-np.inf))

    def _count(self, batch: Batch, uses: _Uses, segment: Segment, rows: Rows) -> None:
        """Add events to a segment's windows."""
        assert batch.time is not None
        self._freed.discard(segment)
        trusted, times = self.trusted, _picked(batch.time, rows)
        newest = self._newest(times)
        newest_scored = newest if uses.scored is None else self._newest(times[uses.scored[rows]])
        for series in self._series[segment]:
            series.touch(last_time=newest, last_scored_time=newest_scored)
        chosen = _only(rows, uses.labelled)
        times = times if chosen is rows else batch.time[chosen]
        for series, events in self._each_series(batch, segment, chosen):
            series.labelled.add(events, times, trusted.labelled)
        if uses.corrections is not None:
            chosen = _only(rows, uses.corrections)
            for series, events in self._each_series(batch, segment, chosen):
                series.labelled.add(events, batch.time[chosen], trusted.labelled, counted=False)
            chosen = _only(rows, uses.withdrawals)
            for series, events in self._each_series(batch, segment, chosen):
                series.labelled.take_back(events, batch.time[chosen], trusted.labelled)
        if any(series.predictions for series in self._series[segment]):
            chosen = _only(rows, uses.scored)
            for series, events in self._each_series(batch, segment, chosen):
                if series.predictions:
                    series.predictions.add(events, batch.time[chosen], trusted.scored)

    def _follow(
        self, batch: Batch, uses: _Uses, past: Floats, segment: Segment, rows: Rows
    ) -> None:
        """Add events whose turn has come to a segment's history and drift tests."""
        assert batch.stamp is not None and batch.row is not None
        labelled, scored = _only(rows, uses.labelled), _only(rows, uses.scored)
        parts = [(labelled, True, True)]
        if labelled is not scored:
            parts = [(scored, False, True), (labelled, True, False)]
        for part, is_labelled, is_scored in parts:
            for chosen, stamps in _by_dating(batch.stamp, part):
                times = stamps if stamps is None or past is batch.stamp else past[chosen]
                for series, events in self._each_series(batch, segment, chosen):
                    series.touch(math.inf if times is None else float(times.min()))
                    if is_labelled and self._settings.history:
                        series.history.add(events, times, self._budgets.history_room)
                    if self._alarms:
                        self._alarms.add(
                            series.key,
                            events,
                            stamps,
                            labelled=is_labelled,
                            scored=is_scored,
                            predicted=None if batch.predicted is None else batch.predicted[chosen],
                            serials=batch.row[chosen] if stamps is None else None,
                        )
        if uses.matured is not None and self._alarms and batch.predicted is not None:
            for chosen, stamps in _by_dating(batch.stamp, _only(rows, uses.matured)):
                for series, events in self._each_series(batch, segment, chosen):
                    self._alarms.add(
                        series.key,
                        events,
                        stamps,
                        labelled=True,
                        scored=False,
                        predicted=batch.predicted[chosen],
                        serials=batch.row[chosen] if stamps is None else None,
                        matured=True,
                    )
        if uses.corrections is None or not self._settings.history:
            return
        for mask, amend in ((uses.corrections, History.add), (uses.withdrawals, History.take_back)):
            for chosen, stamps in _by_dating(batch.stamp, _only(rows, mask)):
                for series, events in self._each_series(batch, segment, chosen):
                    series.touch()
                    amend(series.history, events, None if stamps is None else past[chosen])

    def advance(self, watermark: float, silent_s: float, withheld: frozenset[Kind]) -> None:
        """After `catch_up`, test what the streams have passed. An infinite watermark is the end."""
        self.time.advance(watermark)
        if self._alarms:
            passed = watermark if watermark == math.inf else self.time.watermark
            self._alarms.advance(passed, silent_s, withheld)

    def free_idle_windows(self, everywhere: bool) -> None:
        """What a series has learned, and its history, stay."""
        for segment in self._series.keys() - self._freed:
            if everywhere or self.is_idle(segment, self.time.scored.trusted):
                self._freed.add(segment)
                for series in self._series[segment]:
                    series.free_windows()

    def reset(self, field: str | None, name: str | None) -> int:
        """Accept the present as normal, everywhere or in one segment. Says in how many series."""
        keys = [
            series.key
            for segment, family in self._series.items()
            if name is None or (segment.name == name and field in (None, segment.field))
            for series in family
        ]
        if self._alarms and keys:
            self._alarms.reset(keys)
        return len(keys)

    def segments(self) -> list[Segment]:
        """Those that are not idle, by field and name."""
        now = self.time.scored.now
        found = (it for it in self._series if it != WHOLE and not self.is_idle(it, now))
        return sorted(found, key=lambda segment: (segment.field or "", segment.name))

    def results(self, chosen: list[Segment]) -> list[SeriesResult]:
        now, alarms = self.now, self._alarms
        if (first := self.time.first_events()) is not None:
            self._preview(first)
        return [
            series.result(now, self.time.dated, alarms.status(series.key) if alarms else None)
            for segment in chosen
            for series in self._series[segment]
        ]

    def _preview(self, batch: Batch) -> None:
        """A young model's events have not had their turn yet, and are shown all the same."""
        labelled, times = _Uses.of(batch).labelled, self.time.of_predictions(batch)
        for segment, rows in ((WHOLE, slice(None)), *segments(batch)):
            chosen = _only(rows, labelled)
            for series, events in (
                self._each_series(batch, segment, chosen) if segment in self._series else ()
            ):
                series.preview = events, times[chosen]

    def note_feed(self, trouble: FeedTrouble) -> None:
        if self._alarms:
            self._alarms.note(trouble)

    def incidents(self) -> tuple[Incident, ...]:
        return self._alarms.incidents() if self._alarms else ()

    def series(self) -> Iterator[Series]:
        for family in self._series.values():
            yield from family

    def state(self) -> dict[str, Any]:
        """After `catch_up`, a tree of the records that are not a series' own."""
        return {
            "time": pack(
                "model time", (self.heard_at, self.served_at, self._rows, self.time.state())
            ),
            # A run with drift turned off passes on what earlier runs have learned.
            "alarms": self._alarms.state() if self._alarms else self._unused_alarms,
        }

    def restore(self, state: dict[str, Any]) -> None:
        def restore_time(saved: list[Any]) -> None:
            self.heard_at, self.served_at, self._rows, time = saved
            self.time.restore(time)

        unpack("model time", state["time"], restore_time)
        if self._alarms:
            self._alarms.restore(state.get("alarms", {}))
        else:
            self._unused_alarms = state.get("alarms", {})


def _picked(column: NDArray[Any], rows: Rows) -> NDArray[Any]:
    """The same as indexing, in half the time."""
    return column[rows] if isinstance(rows, slice) else column.take(rows)


def _only(rows: Rows, mask: Bools | None) -> Rows:
    """Those of the rows that the mask holds. The same object if that is all of them."""
    if mask is None or (held := mask[rows]).all():
        return rows
    return within(rows, held.nonzero()[0])


def _by_dating(stamps: Floats, rows: Rows) -> Iterator[tuple[Rows, Floats | None]]:
    """The rows that have no stamps, and then those that have, with their stamps."""
    chosen = _picked(stamps, rows)
    if not (undated := np.isnan(chosen)).any():
        yield rows, chosen
    elif undated.all():
        yield rows, None
    else:
        yield within(rows, undated.nonzero()[0]), None
        yield within(rows, (~undated).nonzero()[0]), chosen[~undated]
