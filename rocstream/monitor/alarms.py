"""The drift tests of all of one model's series, and the incidents that they add up to."""

import json
import logging
import math
from bisect import bisect_right, insort
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from rocstream.arrays import Floats, Ints, run_starts
from rocstream.batch import VERSION_FIELD
from rocstream.drift.feed import WHOLE_SHARE, DriftFeed
from rocstream.drift.readings import Finding
from rocstream.drift.results import DriftStatus, Episode, FeedTrouble, Incident, Kind
from rocstream.drift.settings import DriftSettings
from rocstream.drift.watch import DECIDING_BLOCKS, LARGE_BLOCK_EVENTS
from rocstream.monitor.causes import whole_of
from rocstream.monitor.incidents import Incidents
from rocstream.monitor.reference import Reference
from rocstream.monitor.settings import PANE_BINS, MonitorSettings
from rocstream.packing import Deferred, pack, unpack
from rocstream.scores.bins import Bins, Budget
from rocstream.scores.inputs import Events
from rocstream.snapshot import SeriesKey

# Fixed, so that a report and the live service find the same episodes.
_BUDGET = Budget(PANE_BINS)
_FEW_SECONDS = 9

log = logging.getLogger("rocstream.drift")


class Alarms:
    """Holds all that one model has learned, and its incidents."""

    def __init__(self, model: str, settings: MonitorSettings, reference: Reference) -> None:
        assert settings.drift is not None
        # A model's classes share its false-alarm chance.
        self._classes = max(len(settings.classes), 1)
        chance = settings.drift.false_alarm_chance / self._classes
        self._settings: DriftSettings = replace(settings.drift, false_alarm_chance=chance)
        self._reference, self._threshold = reference, settings.threshold(model)
        self._feeds: dict[SeriesKey, DriftFeed] = {}
        self._incidents = Incidents(model, self._feeds)
        # Where one class is labelled sooner, the tests of the pairs whose labels have had time.
        self._matured: dict[SeriesKey, DriftFeed] = {}
        # While events have few distinct times: those, and the same tests with no times.
        self._seconds: set[float] = set()
        self._in_own_order: Alarms | None = None
        if settings.in_order:
            self._in_own_order = Alarms(model, replace(settings, in_order=False), reference)
        # Where each segment began, in order.
        self._births: list[float] = []
        # The series that hold untested events, and marks for those unchanged since a save.
        self._busy: set[SeriesKey] = set()
        self._marks: dict[SeriesKey, object] = {}
        self._shown: dict[SeriesKey, tuple[list[object], DriftStatus]] = {}

    def _feed(self, key: SeriesKey) -> DriftFeed:
        if key not in self._feeds:
            outlook = key.segment is None or key.field == VERSION_FIELD
            share = partial(self._share, key.segment is None)
            self._feeds[key] = DriftFeed(
                self._settings, _BUDGET, self._reference.find(key), share, outlook, self._threshold
            )
        return self._feeds[key]

    def _share(self, is_whole: bool, place: float) -> float:
        """The segments and versions so far share what the whole model leaves of the chance."""
        segments = bisect_right(self._births, place) / self._classes
        return WHOLE_SHARE if is_whole else (1 - WHOLE_SHARE) / max(segments, 1)

    def _changing(self, key: SeriesKey) -> DriftFeed:
        self._busy.add(key)
        self._marks.pop(key, None)
        return self._feed(key)

    def add(
        self,
        key: SeriesKey,
        events: Events,
        stamps: Floats | None,
        *,
        labelled: bool,
        scored: bool,
        predicted: Floats | None,
        serials: Ints | None,
        matured: bool = False,
    ) -> None:
        """Events with no times have no `stamps`, but `serials` that number them within the model.

        `predicted` has the predictions' times for pairs from the label join, and the arrivals of
        live events with no times. It may hold NaN. `matured` pairs come for the second time, once
        labels of both classes have had time to come.
        """
        if matured:
            self._matured_feed(key).add(events, stamps, scored=False, predicted=predicted)
            return
        if self._in_own_order is not None and self._has_few_times(stamps):
            self._in_own_order._changing(key).add(
                events, None, labelled=labelled, scored=scored, serials=serials
            )
        else:
            self._in_own_order = None
        self._changing(key).add(
            events, stamps, labelled=labelled, scored=scored, predicted=predicted, serials=serials
        )

    def _matured_feed(self, key: SeriesKey) -> DriftFeed:
        if key not in self._matured:
            share = partial(self._share, key.segment is None)
            self._matured[key] = DriftFeed(
                self._settings, _BUDGET, self._reference.find(key), share
            )
        return self._matured[key]

    def _has_few_times(self, stamps: Floats | None) -> bool:
        if stamps is not None:
            seconds = np.floor(stamps)
            self._seconds.update(seconds[run_starts(seconds)][: 100 * _FEW_SECONDS].tolist())
        return stamps is not None and len(self._seconds) <= _FEW_SECONDS

    def add_bins(self, key: SeriesKey, stamp: float, bins: Bins) -> None:
        """Add labelled events that a worker has counted, and that share a second."""
        self._in_own_order = None
        self._changing(key).add_pane(stamp, bins)

    def note(self, trouble: FeedTrouble) -> None:
        """Open, update or end an incident for a fault in the feed of labels."""
        self._incidents.note(trouble)

    def advance(self, watermark_s: float, silent_s: float, withheld: frozenset[Kind]) -> None:
        """Test up to the watermark. Other models have run `silent_s` without this one."""
        self._incidents.withheld = withheld
        if (untimed := self._in_own_order) is not None:
            untimed.advance(math.inf, 0.0, withheld)
            if watermark_s == math.inf and self._too_few_times(untimed):
                vars(self).update(vars(untimed))
                return
        for key, feed in self._matured.items():
            for change in feed.advance(watermark_s) if feed.holds_events else ():
                if change.kind in withheld:
                    log.info("%s: %s", key, change.describe())
        due = {}
        for key in self._busy:
            feed = self._feeds[key]
            unborn = feed.activity.first == math.inf
            if any(pieces := feed.close(watermark_s)):
                due[key] = pieces
            if unborn and key.segment is not None and feed.activity.first < math.inf:
                insort(self._births, feed.activity.first)
        findings: list[tuple[SeriesKey, Finding]] = []
        # Segments and versions learn from the whole model, which therefore goes first.
        for key in sorted(due, key=lambda key: key.segment is not None):
            feed = self._changing(key)
            if key.segment is not None and (whole := self._feeds.get(whole_of(key))):
                feed.lean_on(whole, key.field == VERSION_FIELD)
            findings += ((key, finding) for finding in feed.test(*due[key]))
        if due:
            self._incidents.take(findings)
        for key in due:
            self._feeds[key].settle()
        self._busy = {key for key in self._busy if self._feeds[key].holds_events}
        if silent_s:
            self._incidents.retire_if_silent(silent_s)

    def _too_few_times(self, untimed: "Alarms") -> bool:
        """Whether a finished input has too few times to have been tested by them."""
        events = max((feed.scores.seen for feed in untimed._feeds.values()), default=0)
        large = events >= LARGE_BLOCK_EVENTS * len(self._seconds)
        return 0 < len(self._seconds) <= (DECIDING_BLOCKS + 1 if large else _FEW_SECONDS)

    def status(self, key: SeriesKey) -> DriftStatus:
        """The same object for as long as nothing changes."""
        status, hidden = self._feed(key).status(), self._incidents.withheld
        stopped = key.field == VERSION_FIELD and self._has_stopped(key)
        if not (hidden or stopped):
            return status
        matured = self._matured[key].status() if key in self._matured else None
        sources: list[object] = [status, matured, hidden, stopped]
        if key not in self._shown or self._shown[key][0] != sources:
            status = _with_matured(status, matured, hidden)
            self._shown[key] = sources, _retired(status, self._feeds[key]) if stopped else status
        return self._shown[key][1]

    def _has_stopped(self, version: SeriesKey) -> bool:
        """Whether the model has gone on without it for much longer than any of its pauses."""
        ours, whole = self._feeds[version].activity, self._feeds.get(whole_of(version))
        patience = max(3 * ours.longest_gap, (ours.last - ours.first) / 10)
        return whole is not None and whole.activity.last - ours.last > patience

    def incidents(self) -> tuple[Incident, ...]:
        return self._incidents.latest()

    def reset(self, keys: list[SeriesKey]) -> None:
        """Accept what these series do now as their normal."""
        feeds = [self._changing(key) for key in keys]
        self._incidents.accept(keys)
        self._in_own_order = None
        for feed in feeds + [self._matured[key] for key in keys if key in self._matured]:
            feed.reset()

    def drop(self, key: SeriesKey) -> None:
        """The series has lost its place under the cap, or its field is no longer asked for."""
        if key in self._feeds:
            self._incidents.accept([key], "retired")
            if (first := self._feeds.pop(key).activity.first) in self._births:
                self._births.remove(first)
            self._busy.discard(key)
            self._marks.pop(key, None)
            self._shown.pop(key, None)
            self._matured.pop(key, None)

    def state(self) -> dict[str, Any]:
        """A tree of records, in which a series that has not changed has the same mark."""
        return {
            "series": {
                json.dumps(key): Deferred(
                    self._marks.setdefault(key, object()), partial(_record, it)
                )
                for key, it in self._feeds.items()
            },
            "matured": {json.dumps(key): _record(it) for key, it in self._matured.items()},
            "incidents": pack("incidents", self._incidents.state()),
        }

    def restore(self, state: dict[str, Any]) -> None:
        renewed, self._in_own_order = [], None
        for name, record in state.get("matured", {}).items():
            unpack("drift", record, self._matured_feed(SeriesKey(*json.loads(name))).restore)
        for name, record in state.get("series", {}).items():
            key = SeriesKey(*json.loads(name))
            if not unpack("drift", record, self._changing(key).restore):
                renewed.append(key)
        births = (
            feed.activity.first for key, feed in self._feeds.items() if key.segment is not None
        )
        self._births = sorted(first for first in births if first < math.inf)
        if "incidents" in state:
            unpack("incidents", state["incidents"], self._incidents.restore)
            self._incidents.accept(renewed)
        else:
            feeds = self._feeds.items()
            self._incidents.take([(key, it) for key, feed in feeds for it in feed.open_alarms()])


def _record(feed: DriftFeed) -> bytes:
    return pack("drift", feed.state())


def _retired(status: DriftStatus, feed: DriftFeed) -> DriftStatus:
    """A version that has stopped serving can never recover, so its episodes end with it."""

    def ended(episode: Episode) -> Episode:
        track = feed.track_of(episode.kind)
        return replace(episode, end_event=track.seen, end_time=track.time_s, ended="retired")

    kinds = {
        kind: replace(found, state="fine") if found.state == "drifting" else found
        for kind, found in status.kinds.items()
    }
    episodes = tuple(it if it.ended else ended(it) for it in status.episodes)
    return replace(status, kinds=kinds, episodes=episodes)


def _with_matured(
    status: DriftStatus, matured: DriftStatus | None, hidden: frozenset[Kind]
) -> DriftStatus:
    """The hidden kinds give way to those of the matured pairs, if there are any yet."""
    kinds = {kind: found for kind, found in status.kinds.items() if kind not in hidden}
    episodes = [it for it in status.episodes if it.kind not in hidden]
    if matured is not None:
        kinds |= {kind: found for kind, found in matured.kinds.items() if kind in hidden}
        episodes += (it for it in matured.episodes if it.kind in hidden)
    episodes.sort(key=lambda it: it.start_time or 0.0)
    return replace(status, kinds=kinds, episodes=tuple(episodes))
