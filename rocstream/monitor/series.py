"""One series: its windows, its drift tests and its history."""

import logging
import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from rocstream.arrays import Bools, Floats
from rocstream.drift.feed import DriftFeed
from rocstream.drift.results import DriftStatus, Kind
from rocstream.eventtime.clock import Clock
from rocstream.monitor.settings import PANE_BINS, MonitorSettings
from rocstream.packing import pack, unpack
from rocstream.scores.bins import Bins, Budget
from rocstream.scores.estimate import Estimator
from rocstream.scores.inputs import Events
from rocstream.scores.reads import FrozenScores
from rocstream.snapshot import SeriesKey, SeriesResult, WindowResult
from rocstream.windows.timeline import Timeline
from rocstream.windows.window_set import Window, WindowSet

log = logging.getLogger("rocstream.drift")

# Fixed, so that a report and the live service find the same episodes.
_DRIFT_BUDGET = Budget(PANE_BINS)


class Now(NamedTuple):
    """Where time windows end. Labels may run far behind the predictions."""

    labelled: float
    scored: float


class Arrivals(NamedTuple):
    """A series' share of a batch."""

    events: Events
    times: Floats
    stamps: Floats
    """NaN for an event that has no time of its own."""
    labelled: Bools | None
    """Which events have a label. None for all."""
    scored: Bools | None
    """Which scores are new, rather than back from the label join. None for all."""

    def only(self, rows: Bools | None) -> "Arrivals":
        if rows is None or rows.all():
            return self
        return Arrivals(self.events.take(rows), self.times[rows], self.stamps[rows], None, None)

    def by_clock(self) -> list[tuple[Events, Floats | None]]:
        """The events that have times, with their stamps, and those that have none."""
        untimed = np.isnan(self.stamps)
        if not untimed.any():
            return [(self.events, self.stamps)] if len(untimed) else []
        return [*self.only(~untimed).by_clock(), (self.only(untimed).events, None)]


class Series:
    def __init__(self, key: SeriesKey, settings: MonitorSettings, reference: Bins | None) -> None:
        self.key = key
        self.last_time = self.heard_at = -math.inf
        """Its newest event time, and where the monitor's clock stood when it last had an event."""
        self._settings = settings
        self._reference = reference
        self._clock = Clock()
        budget = settings.budget if key.segment is None else settings.segment_budget
        self._labelled = WindowSet(settings.windows, budget)
        self._timeline = Timeline() if key.segment is None else None
        self._estimating = None
        if reference is not None and reference.has_both_classes:
            predictions = WindowSet(settings.windows, budget)
            self._estimating = Estimator(FrozenScores(reference)), predictions
        self._drift = None
        if settings.drift is not None:
            # A model's classes share its false-alarm chance.
            chance = settings.drift.false_alarm_chance / max(len(settings.classes), 1)
            self._drift_settings = replace(settings.drift, false_alarm_chance=chance)
            self._drift = DriftFeed(self._drift_settings, _DRIFT_BUDGET, reference)
        self._result: SeriesResult | None = None
        self._shown: tuple[DriftStatus | None, frozenset[Kind]] | None = None
        self._state: dict[str, Any] | None = None

    def add(self, arrivals: Arrivals, now: Now, heard_at: float, stamped: bool) -> None:
        """Unless the source has `stamped` them, the events take their stamps from this series."""
        self._touch(float(arrivals.times.max()), now.scored, heard_at)
        if not stamped:
            arrivals = arrivals._replace(stamps=self._clock.stamp(arrivals.stamps))
        labelled, scored = arrivals.only(arrivals.labelled), arrivals.only(arrivals.scored)
        self._labelled.add(labelled.events, labelled.times, now.labelled)
        if self._estimating:
            self._estimating[1].add(scored.events, scored.times, now.scored)
        if self._timeline:
            for events, stamps in labelled.by_clock():
                self._timeline.add(events, stamps)
        if self._drift is None:
            return
        if labelled is scored:
            for events, stamps in labelled.by_clock():
                self._drift.add(events, stamps)
            return
        for events, stamps in scored.by_clock():
            self._drift.add(events, stamps, labelled=False)
        for events, stamps in labelled.by_clock():
            self._drift.add(events, stamps, scored=False)

    def add_pane(self, start_s: float, stamp: float, bins: Bins, now: Now) -> None:
        """Add labelled events of one second, already counted."""
        self._touch(start_s, now.scored, now.scored)
        self._labelled.add_bins(start_s, bins, now.labelled)
        if self._estimating:
            self._estimating[1].add_bins(start_s, bins, now.scored)
        if self._timeline:
            self._timeline.add_bins(stamp, bins)
        if self._drift:
            self._drift.add_pane(stamp, bins)

    def _touch(self, time: float, now: float, heard_at: float) -> None:
        # Before the second event, `now` itself may be a stray time.
        self.last_time = min(max(self.last_time, time), now)
        self.heard_at = min(heard_at, now)
        self._result = self._state = None

    def advance(self, watermark: float | None, withheld: frozenset[Kind]) -> None:
        """Step the drift tests up to the watermark, or to this series' own newest events."""
        if self._drift is None:
            return
        for change in self._drift.advance(self._clock.passed if watermark is None else watermark):
            self._state = None
            if change.kind not in withheld:
                level = logging.WARNING if change.drifting else logging.INFO
                log.log(level, "%s: %s", self.key, change.describe())

    def reset_reference(self) -> None:
        if self._drift:
            self._drift.reset()
            self._result = self._state = None

    def result(self, now: Now, withheld: frozenset[Kind]) -> SeriesResult:
        """The same object for as long as nothing in it changes."""
        held = self._result.windows if self._result else {}
        windows = {
            window.name: self._window(window, now, held.get(window.name))
            for window in self._settings.windows
        }
        drift = self._drift.status() if self._drift else None
        if self._result is None or windows != held or self._shown != (drift, withheld):
            self._shown = drift, withheld
            self._result = SeriesResult(
                self.key,
                windows,
                self.last_time,
                drift and _without(drift, withheld),
                self._timeline.periods() if self._timeline else (),
                timed=not self._timeline or self._timeline.timed,
            )
        return self._result

    def _window(self, window: Window, now: Now, held: WindowResult | None) -> WindowResult:
        bins, estimate = self._labelled.bins(window, now.labelled), None
        if self._estimating:
            estimator, predictions = self._estimating
            estimate = estimator.estimate_bins(predictions.bins(window, now.scored))
        if held is not None and held.bins() is bins and held.estimate == estimate:
            return held
        settings = self._settings
        return WindowResult(bins, settings.threshold(self.key.model), settings.goal, estimate)

    def state(self) -> dict[str, Any]:
        """A tree of records. The same object for as long as nothing changes."""
        if self._state is None:
            own = self.last_time, self.heard_at, self._clock.newest, self._clock.second
            self._state = {"own": pack("series", own), "labelled": self._labelled.state()}
            if self._estimating:
                self._state["predictions"] = self._estimating[1].state()
            if self._timeline:
                self._state["timeline"] = pack("timeline", self._timeline.state())
            if self._drift:
                self._state["drift"] = pack("drift", self._drift.state())
        return self._state

    def restore(self, state: dict[str, Any]) -> None:
        self.last_time, self.heard_at, self._clock.newest, self._clock.second = unpack(
            "series", state["own"], tuple
        )
        self._labelled.restore(state.get("labelled", {}))
        if self._estimating:
            self._estimating[1].restore(state.get("predictions", {}))
        if self._timeline:
            unpack("timeline", state["timeline"], self._timeline.restore)
        if self._drift and "drift" in state:
            self._drift = unpack("drift", state["drift"], self._restored_drift)

    def _restored_drift(self, state: Any) -> DriftFeed:
        return DriftFeed.from_state(state, self._drift_settings, _DRIFT_BUDGET, self._reference)


def _without(drift: DriftStatus, kinds: frozenset[Kind]) -> DriftStatus:
    return replace(
        drift,
        kinds={kind: status for kind, status in drift.kinds.items() if kind not in kinds},
        episodes=tuple(episode for episode in drift.episodes if episode.kind not in kinds),
    )
