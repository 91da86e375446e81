"""Batches in, snapshots out. One thread at a time may use an engine."""

import json
import logging
import math
from collections import Counter
from dataclasses import astuple, replace
from typing import Any

import numpy as np

from rocstream.arrays import Floats
from rocstream.batch import NO_LABEL, Batch, Decoded
from rocstream.drift.results import Kind
from rocstream.eventtime.clock import Clock
from rocstream.monitor.contests import Contests
from rocstream.monitor.reference import Reference
from rocstream.monitor.routing import Layout, routes
from rocstream.monitor.series import Arrivals, Now, Series
from rocstream.monitor.settings import MonitorSettings
from rocstream.packing import pack, unpack
from rocstream.scores.bins import Bins
from rocstream.scores.multiclass import ClassReads
from rocstream.snapshot import MulticlassResult, SeriesKey, SeriesResult, Snapshot

log = logging.getLogger("rocstream")

# Each series costs a fixed time per flush, so the more series there are, the more events wait.
_WAITING_EVENTS = 200_000
_WAITING_PER_SERIES = 2000
_MAX_WAITING_SCORES = 4_000_000
_MAX_WAITING_BATCHES = 2000


class Engine:
    """Keeps a `Series` for each model, segment and class.

    With `stamped`, the sources place events in event time and call `advance` as they progress.
    Otherwise each series follows the order of its own events.
    """

    def __init__(
        self,
        settings: MonitorSettings,
        layout: Layout,
        reference: Reference | None = None,
        stamped: bool = False,
    ) -> None:
        if settings.drift and reference and reference.histograms:
            settings.drift.require_histogram("a reference")
        self.settings = settings
        self.layout = layout
        self.events = 0
        self.rejected = Counter[str]()
        self.pairing = True
        """False where `add` sees only some events: a paired test needs them all."""
        self.withheld = frozenset[Kind]()
        """Kinds of drift that the way events arrive would set off, and so are not reported."""
        self._overflow = Counter[str]()
        self._reference = reference or Reference({})
        self._clock, self._labelled_clock = Clock(), Clock()
        self._watermark = -math.inf if stamped else None
        self._series: dict[SeriesKey, Series] = {}
        self._models = 0
        self._contests = Contests(settings)
        self._waiting: list[tuple[Batch, bool]] = []
        self._waiting_events = 0
        self._added = 0

    def emptied(self) -> "Engine":
        """An engine like this one that has seen nothing."""
        return Engine(self.settings, self.layout, self._reference, self._watermark is not None)

    def count(self, decoded: Decoded) -> None:
        """Note how many events were read, and how many were bad."""
        self.events += decoded.read
        self.rejected.update(rejection.reason for rejection in decoded.rejections)

    def add(self, batch: Batch, arrival_s: float, scored: bool = True) -> None:
        """Take in events. Those with no time are dated `arrival_s`.

        `scored` is False for pairs from the label join, whose scores have been added before.
        """
        if batch.weight is not None and not batch.weight.all():
            batch = batch.take(batch.weight > 0)
        if not len(batch):
            return
        times = np.full(len(batch), np.nan) if batch.time is None else batch.time
        stamps = times if batch.stamp is None else batch.stamp
        if self._watermark is not None:
            stamps = np.maximum(stamps, self._watermark)
        if (untimed := np.isnan(times)).any():
            times = np.where(untimed, arrival_s, times)
        serial = None
        if len(self.layout.columns) > 1:
            serial = np.arange(self._added, self._added + len(batch))
        self._added += len(batch)
        self._waiting.append(
            (replace(batch, time=times, stamp=stamps, id=None, row=serial), scored)
        )
        self._waiting_events += len(batch)
        if (
            self._waiting_events >= max(_WAITING_EVENTS, _WAITING_PER_SERIES * len(self._series))
            or self._waiting_events * len(batch.scores) >= _MAX_WAITING_SCORES
            or len(self._waiting) >= _MAX_WAITING_BATCHES
        ):
            self.flush()

    def see(self, times: Floats) -> None:
        """Move the end of the time windows, ahead of `add_pane`."""
        self._clock.see(times)
        self._labelled_clock.see(times)

    @property
    def _now(self) -> Now:
        return Now(self._labelled_clock.now, self._clock.now)

    def add_pane(self, key: SeriesKey, time_s: float, stamp: float, bins: Bins) -> None:
        """Add labelled events, counted elsewhere, that share a second of time and one of stamp."""
        if self._admit(key, bins.events):
            stamp = max(stamp, -math.inf if self._watermark is None else self._watermark)
            self._series[key].add_pane(time_s, math.floor(stamp), bins, self._now)

    def advance(self, watermark: float) -> None:
        """Every source has passed this event time."""
        if self._watermark is not None:
            self._watermark = max(self._watermark, watermark)

    def rewind(self) -> None:
        """The labelled events that follow lie behind the watermark, yet are in order."""
        self.flush()
        self._watermark = -math.inf

    def flush(self, finished: bool = False) -> None:
        """Give each series its waiting events. When `finished`, drift waits for no more."""
        if self._waiting:
            self._route_waiting()
        passed = self._clock.now if self._watermark is None else self._watermark
        oldest = min(passed, self._clock.now) - self.settings.expiry_s
        for key, series in list(self._series.items()):
            if series.heard_at < oldest:
                self._drop(key)
            else:
                series.advance(math.inf if finished else self._watermark, self.withheld)

    def _route_waiting(self) -> None:
        batches, flags = zip(*self._waiting, strict=True)
        self._waiting, self._waiting_events = [], 0
        batch = Batch.concatenate(batches)
        times, stamps = batch.time, batch.stamp
        assert times is not None and stamps is not None
        scored = None if all(flags) else np.repeat(flags, list(map(len, batches)))
        labelled = None if batch.label.min() > NO_LABEL else batch.label > NO_LABEL
        newest, before = np.maximum.accumulate(times), self._clock.now
        self._clock.see(times)
        self._labelled_clock.see(times if labelled is None else times[labelled])
        now, stamped = self._now, self._watermark is not None
        for route in routes(batch):
            keys = self.layout.keys(route.model, route.segment)
            for column, key in enumerate(keys):
                events, rows = self.layout.events(batch, column, route.rows)
                if events.size and self._admit(key, events.size):
                    masks = (None if mask is None else mask[rows] for mask in (labelled, scored))
                    arrivals = Arrivals(events, times[rows], stamps[rows], *masks)
                    heard_at = max(
                        before, float(newest[-1 if isinstance(rows, slice) else rows[-1]])
                    )
                    self._series[key].add(arrivals, now, heard_at, stamped)
                elif self.layout.classes:
                    break
            if self.pairing and route.segment is None:
                named = [column for column, name in enumerate(self.layout.columns) if name]
                models = {keys[at].model: at for at in named if keys[at] in self._series}
                self._contests.add(batch, route.rows, models, now.labelled)

    def _admit(self, key: SeriesKey, events: int) -> bool:
        """Make room for a series if need be; in a multiclass model, for all classes or none.

        Models have the whole cap to themselves, so that segments never crowd one out.
        """
        if key in self._series:
            return True
        family = [key._replace(class_name=name) for name in self.layout.classes] or [key]
        level = "model" if key.segment is None else "segment"
        taken = self._models if level == "model" else len(self._series)
        if taken + len(family) <= self.settings.max_series:
            for member in family:
                self._create(member)
            return True
        if not self._overflow[level]:
            log.warning("no room for %s among %d series (--max-series)", key, taken)
        self._overflow[level] += events if key == family[0] else 0
        return False

    def _create(self, key: SeriesKey) -> Series:
        self._models += key.segment is None
        reference = self._reference.find(key)
        if self._reference.histograms and reference is None and key.segment is None:
            log.warning("the reference has no %s, which therefore learns its own", key)
        self._series[key] = Series(key, self.settings, reference)
        return self._series[key]

    def _drop(self, key: SeriesKey) -> None:
        del self._series[key]
        if key.segment is None:
            self._models -= 1
            self._contests.drop(key.model)
            log.info("%s is dropped: it had no events for %g s", key, self.settings.expiry_s)

    def reset_reference(self, model: str | None = None) -> int:
        """Let drift learn a new reference from the events that follow. Says for how many series."""
        self.flush()
        chosen = [series for key, series in self._series.items() if model in (None, key.model)]
        for series in chosen:
            series.reset_reference()
        return len(chosen)

    def snapshot(self) -> Snapshot:
        self.flush()
        now, columns = self._now, self.layout.columns

        def order(key: SeriesKey) -> tuple[int, str, str]:
            place = columns.index(key.model) if key.model in columns else len(columns)
            return place, key.model, "" if key.segment is None else " " + key.segment

        series = tuple(
            self._series[key].result(now, self.withheld) for key in sorted(self._series, key=order)
        )
        return Snapshot(
            windows=tuple(window.name for window in self.settings.windows),
            series=series,
            multiclass=_multiclass(series),
            comparisons=self._contests.results(series, now.labelled),
            events=self.events,
            rejected=dict(self.rejected),
            overflow=dict(self._overflow),
            window_end=now.labelled if math.isfinite(now.labelled) else None,
        )

    def state(self) -> dict[str, Any]:
        """A tree of records, in which whatever has not changed is the same object as last time."""
        self.flush()
        own = {
            "events": self.events,
            "added": self._added,
            "rejected": dict(self.rejected),
            "overflow": dict(self._overflow),
            "clock": astuple(self._clock),
            "labelled_clock": astuple(self._labelled_clock),
            "watermark": self._watermark,
            "series": list(self._series),
        }
        return {
            "own": pack("monitor", own),
            "series": {json.dumps(key): series.state() for key, series in self._series.items()},
            "contests": self._contests.state(),
        }

    def restore(self, state: dict[str, Any], segments: bool = True) -> None:
        """Take up a saved state, with or without its segments."""

        def restore_own(own: dict[str, Any]) -> None:
            self.events, self._added = int(own["events"]), int(own["added"])
            self.rejected.update(own["rejected"])
            self._overflow.update(own["overflow"])
            self._clock = Clock(*own["clock"])
            self._labelled_clock = Clock(*own["labelled_clock"])
            if own["watermark"] is not None:
                self.advance(own["watermark"])
            for saved in own["series"]:
                key = SeriesKey(*saved)
                if segments or key.segment is None:
                    self._create(key).restore(state["series"][json.dumps(saved)])
            self._contests.restore(state.get("contests", {}))

        unpack("monitor", state["own"], restore_own)


def _multiclass(series: tuple[SeriesResult, ...]) -> tuple[MulticlassResult, ...]:
    families: dict[SeriesKey, list[SeriesResult]] = {}
    for result in series:
        if result.key.class_name is not None:
            families.setdefault(result.key._replace(class_name=None), []).append(result)
    return tuple(
        MulticlassResult(
            key,
            {
                window: ClassReads({own.key.class_name: own.windows[window] for own in classes})
                for window in classes[0].windows
            },
            tuple(classes),
        )
        for key, classes in families.items()
    )
