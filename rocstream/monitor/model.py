"""One model: its place in event time, its series and its alarms."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from rocstream.arrays import Floats
from rocstream.batch import Batch, Role
from rocstream.drift.results import FeedTrouble, Incident, Kind
from rocstream.eventtime.models import ModelTime
from rocstream.monitor.alarms import Alarms
from rocstream.monitor.budgets import Budgets
from rocstream.monitor.parts import Part, Uses
from rocstream.monitor.reference import Reference
from rocstream.monitor.routing import WHOLE, Segment, segments
from rocstream.monitor.series import Series, WindowEnds
from rocstream.monitor.settings import MonitorSettings
from rocstream.packing import pack, unpack
from rocstream.scores.bins import Bins
from rocstream.scores.inputs import Events
from rocstream.snapshot import SeriesKey, SeriesResult
from rocstream.windows.history import History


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
            news = batch.take(batch.role <= Role.CORRECTION.value)  # the rest bear old times
        if len(news):
            self.time.see(news, arrival_s)
        self._count(batch, Uses.of(batch), WHOLE, _whole(batch))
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
            uses, routes = Uses.of(batch), _routes(batch)
            for segment, part in routes:
                if admit(segment, part.size):
                    self._count(batch, uses, segment, part)
        if (due := self.time.in_turn(batch, finished)) is None:
            return
        follows_segments = self._alarms or self._settings.history
        if batch is None or due.label is not batch.label:
            uses, routes = Uses.of(due), _routes(due) if follows_segments else []
        past = self.time.of_predictions(due)
        for segment, part in ((WHOLE, _whole(due)), *(routes if follows_segments else ())):
            if segment in self._series:
                self._follow(due, uses, past, segment, part)

    def _each_series(
        self, batch: Batch, segment: Segment, part: Part
    ) -> Iterator[tuple[Series, Events]]:
        weight = None if batch.weight is None else part.of(batch.weight)
        for column, series in enumerate(self._series[segment] if part.size else ()):
            y_true = part.of(batch.label) == (column if self._settings.classes else 1)
            yield series, Events(y_true, part.of(batch.scores)[column], weight)

    def _newest(self, times: Floats) -> float:
        """The newest of these times that is no stray."""
        newest = float(times.max(initial=-np.inf))
        if newest <= self.time.scored.trusted:
            return newest
        return float(times.max(where=times <= self.time.scored.now, initial=-np.inf))

    def _count(self, batch: Batch, uses: Uses, segment: Segment, part: Part) -> None:
        """Add events to a segment's windows."""
        assert batch.time is not None
        self._freed.discard(segment)
        trusted, time = self.trusted, batch.time
        labelled, scored = part.only(uses.labelled), part.only(uses.scored)
        newest = newest_scored = self._newest(scored.of(time))
        if scored is not part:
            others = labelled if uses.corrections is None else part
            newest = max(newest, self._newest(others.of(time)))
        for series in self._series[segment]:
            series.touch(last_time=newest, last_scored_time=newest_scored)
        for series, events in self._each_series(batch, segment, labelled):
            series.labelled.add(events, labelled.of(time), trusted.labelled)
        if uses.corrections is not None:
            corrected, withdrawn = part.only(uses.corrections), part.only(uses.withdrawals)
            for series, events in self._each_series(batch, segment, corrected):
                series.labelled.add(events, corrected.of(time), trusted.labelled, counted=False)
            for series, events in self._each_series(batch, segment, withdrawn):
                series.labelled.take_back(events, withdrawn.of(time), trusted.labelled)
        if any(series.predictions for series in self._series[segment]):
            for series, events in self._each_series(batch, segment, scored):
                if series.predictions:
                    series.predictions.add(events, scored.of(time), trusted.scored)

    def _follow(self, batch: Batch, uses: Uses, past: Floats, segment: Segment, part: Part) -> None:
        """Add events whose turn has come to a segment's history and drift tests."""
        assert batch.stamp is not None and batch.row is not None
        labelled, scored = part.only(uses.labelled), part.only(uses.scored)
        flows = [(labelled, True, True)]
        if labelled is not scored:
            flows = [(scored, False, True), (labelled, True, False)]
        for flow, is_labelled, is_scored in flows:
            for chosen, stamps in flow.by_dating(batch.stamp):
                times = stamps if stamps is None or past is batch.stamp else chosen.of(past)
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
                            predicted=None
                            if batch.predicted is None
                            else chosen.of(batch.predicted),
                            serials=chosen.of(batch.row) if stamps is None else None,
                        )
        if uses.matured is not None and self._alarms and batch.predicted is not None:
            for chosen, stamps in part.only(uses.matured).by_dating(batch.stamp):
                for series, events in self._each_series(batch, segment, chosen):
                    self._alarms.add(
                        series.key,
                        events,
                        stamps,
                        labelled=True,
                        scored=False,
                        predicted=chosen.of(batch.predicted),
                        serials=chosen.of(batch.row) if stamps is None else None,
                        matured=True,
                    )
        if uses.corrections is None or not self._settings.history:
            return
        for mask, amend in ((uses.corrections, History.add), (uses.withdrawals, History.take_back)):
            for chosen, stamps in part.only(mask).by_dating(batch.stamp):
                for series, events in self._each_series(batch, segment, chosen):
                    series.touch()
                    amend(series.history, events, None if stamps is None else chosen.of(past))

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
        labelled, times = Uses.of(batch).labelled, self.time.of_predictions(batch)
        for segment, part in ((WHOLE, _whole(batch)), *_routes(batch)):
            chosen = part.only(labelled)
            for series, events in (
                self._each_series(batch, segment, chosen) if segment in self._series else ()
            ):
                series.preview = events, chosen.of(times)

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


def _whole(batch: Batch) -> Part:
    return Part(slice(None), len(batch))


def _routes(batch: Batch) -> list[tuple[Segment, Part]]:
    return [(segment, Part(rows, len(batch))) for segment, rows in segments(batch)]
