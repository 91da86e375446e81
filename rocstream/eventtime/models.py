"""Where one model stands in event time, whichever streams its events come from."""

import math
import time
from dataclasses import replace
from typing import Any

import numpy as np

from rocstream.arrays import Floats
from rocstream.batch import NO_LABEL, Batch, batch_from_state, batch_state
from rocstream.eventtime.clock import Clock

# Of the events that wait for the clock to reach them, this many of the nearest are kept.
_MAX_ASIDE_SCORES = 100_000


class ModelTime:
    """Time windows take an event at once, by its time. Drift and the history take it in its turn.

    That is once its stamp is trusted, so a stray never reaches them ahead of the others.
    """

    def __init__(self) -> None:
        self.scored, self.labelled = Clock(), Clock()
        """Where time windows end. Labels may run far behind the predictions."""
        self.watermark = -math.inf
        """No event that takes its turn from now on has an earlier stamp."""
        self._stamps = Clock()
        self._aside: Batch | None = None
        self._heard_at = time.monotonic()

    @property
    def dated(self) -> bool:
        """Whether any of its events has had a stamp."""
        return self._stamps.now > -math.inf

    def see(self, batch: Batch, arrival_s: float) -> None:
        """Move the ends of the time windows."""
        assert batch.time is not None
        self._heard_at = time.monotonic()
        self.scored.see(batch.time, arrival_s)
        labelled = (
            batch.time if batch.label.min() > NO_LABEL else batch.time[batch.label > NO_LABEL]
        )
        self.labelled.see(labelled, arrival_s)

    def trust(self, time_s: float, stamp: float) -> float:
        """As `see`, for labelled events too many to be strays. Returns their stamp."""
        self._heard_at = time.monotonic()
        stamp = max(stamp, self.watermark)
        self.scored.trust(time_s)
        self.labelled.trust(time_s)
        self._stamps.see(np.full(512, stamp))
        return stamp

    def in_turn(self, batch: Batch | None, finished: bool) -> Batch | None:
        """The events whose turn has come, of these and of those set aside before."""
        if batch is not None and batch.stamp is not None:
            stamps, before = batch.stamp, self._stamps.trusted
            self._stamps.see(stamps[~np.isnan(stamps)] if np.isnan(stamps.min()) else stamps)
            if self._stamps.trusted < before:
                self.rewind()
            if not stamps.min() >= self.watermark:
                batch = replace(batch, stamp=np.maximum(stamps, self.watermark))
        quiet_s = math.inf if finished else time.monotonic() - self._heard_at
        for clock in self.scored, self.labelled, self._stamps:
            clock.settle(quiet_s)
        trusted = max(self._stamps.trusted, self.watermark)
        if (aside := self._aside) is not None and (due := _stamps(aside) <= trusted).any():
            self._aside = None if due.all() else aside.take(~due)
            batch = Batch.concatenate([aside.take(due), *([] if batch is None else [batch])])
        if batch is None or batch.stamp is None:
            return batch
        if (early := batch.stamp > trusted).any():
            self._set_aside(batch.take(early))
            batch = batch.take(~early)
        earliest, typical = self._stamps.first_times
        if (stray := _stamps(batch) < earliest).any():
            batch = replace(batch, stamp=np.where(stray, typical, _stamps(batch)))
        return batch if len(batch) else None

    def first_events(self) -> Batch | None:
        """The events set aside, for as long as they are too few for any time to be trusted."""
        return self._aside if self._stamps.trusted == -math.inf else None

    def of_predictions(self, batch: Batch) -> Floats:
        """When each event that has taken its turn was predicted. A stray time gives its stamp."""
        stamps: Floats = _stamps(batch)
        if (predicted := batch.predicted) is None or predicted is stamps:
            return stamps
        plausible = (predicted >= self._stamps.first_times[0]) & (predicted <= stamps)
        return np.where(plausible, predicted, stamps)

    def _set_aside(self, batch: Batch) -> None:
        batch = batch if self._aside is None else Batch.concatenate([self._aside, batch])
        if len(batch) > (room := max(_MAX_ASIDE_SCORES // len(batch.scores), 1000)):
            batch = batch.take(np.sort(_stamps(batch).argsort(kind="stable")[:room]))
        self._aside = batch

    def advance(self, watermark: float) -> None:
        """Follow the streams' watermark, but never past this model's own events."""
        self.watermark = max(self.watermark, min(watermark, self._stamps.passed))

    def rewind(self) -> None:
        self.watermark = -math.inf

    def state(self) -> dict[str, Any]:
        """Plain data for `rocstream.packing`."""
        return {
            "clocks": [clock.state() for clock in (self.scored, self.labelled, self._stamps)],
            "watermark": self.watermark,
            "aside": None if self._aside is None else batch_state(self._aside),
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.scored, self.labelled, self._stamps = map(Clock.from_state, state["clocks"])
        self.watermark = state["watermark"]
        self._aside = None if state["aside"] is None else batch_from_state(state["aside"])


def _stamps(batch: Batch) -> Any:
    return batch.stamp
