"""The drift tests of all of one model's series."""

import json
import logging
from dataclasses import replace
from typing import Any

from rocstream.arrays import Floats, Ints
from rocstream.drift.feed import DriftFeed
from rocstream.drift.results import DriftStatus, Incident, Kind
from rocstream.drift.settings import DriftSettings
from rocstream.monitor.reference import Reference
from rocstream.monitor.settings import PANE_BINS, MonitorSettings
from rocstream.packing import pack, unpack
from rocstream.scores.bins import Bins, Budget
from rocstream.scores.inputs import Events
from rocstream.snapshot import SeriesKey

log = logging.getLogger("rocstream.drift")

# Fixed, so that a report and the live service find the same episodes.
_BUDGET = Budget(PANE_BINS)


class Alarms:
    def __init__(self, model: str, settings: MonitorSettings, reference: Reference) -> None:
        assert settings.drift is not None
        # A model's classes share its false-alarm chance.
        chance = settings.drift.false_alarm_chance / max(len(settings.classes), 1)
        self._settings: DriftSettings = replace(settings.drift, false_alarm_chance=chance)
        self._model, self._reference = model, reference
        self._feeds: dict[SeriesKey, DriftFeed] = {}
        self._withheld = frozenset[Kind]()

    def _feed(self, key: SeriesKey) -> DriftFeed:
        if key not in self._feeds:
            self._feeds[key] = DriftFeed(self._settings, _BUDGET, self._reference.find(key))
        return self._feeds[key]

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
    ) -> None:
        """Events with no times have no `stamps`, but `serials` that number them within the model.

        `predicted` has the predictions' times for pairs from the label join, and the arrivals of
        live events with no times. It may hold NaN.
        """
        self._feed(key).add(events, stamps, labelled=labelled, scored=scored)

    def add_bins(self, key: SeriesKey, stamp: float, bins: Bins) -> None:
        """Add labelled events that a worker has counted, and that share a second."""
        self._feed(key).add_pane(stamp, bins)

    def advance(self, watermark_s: float, silent_s: float, withheld: frozenset[Kind]) -> None:
        """Test up to the watermark. Other models have run `silent_s` without this one."""
        self._withheld = withheld
        for key, feed in self._feeds.items():
            for change in feed.advance(watermark_s):
                if change.kind not in withheld:
                    level = logging.WARNING if change.drifting else logging.INFO
                    log.log(level, "%s: %s", key, change.describe())

    def status(self, key: SeriesKey) -> DriftStatus:
        """The same object for as long as nothing changes."""
        status, hidden = self._feed(key).status(), self._withheld
        if not hidden:
            return status
        return replace(
            status,
            kinds={kind: found for kind, found in status.kinds.items() if kind not in hidden},
            episodes=tuple(episode for episode in status.episodes if episode.kind not in hidden),
        )

    def incidents(self) -> tuple[Incident, ...]:
        return ()

    def reset(self, keys: list[SeriesKey]) -> None:
        """Accept what these series do now as their normal."""
        for key in keys:
            self._feed(key).reset()

    def drop(self, key: SeriesKey) -> None:
        """The series has lost its place under the cap, or its field is no longer asked for."""
        self._feeds.pop(key, None)

    def state(self) -> dict[str, Any]:
        """A tree of records."""
        feeds = self._feeds.items()
        return {"series": {json.dumps(key): pack("drift", feed.state()) for key, feed in feeds}}

    def restore(self, state: dict[str, Any]) -> None:
        for name, record in state.get("series", {}).items():
            key = SeriesKey(*json.loads(name))
            self._feeds[key] = unpack(
                "drift",
                record,
                lambda saved, key=key: DriftFeed.from_state(  # type: ignore[misc]
                    saved, self._settings, _BUDGET, self._reference.find(key)
                ),
            )
