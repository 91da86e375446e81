"""The place in event time of one ordered stream that feeds the label join."""

import math
import time
from dataclasses import replace
from typing import Any

import numpy as np

from rocstream.batch import Batch
from rocstream.eventtime.clock import Clock

# A live stream that has been quiet for this long stops holding the others back.
IDLE_S = 10.0


class Stream:
    def __init__(self) -> None:
        self.clock = Clock()
        self.by_arrival = False
        self._heard_at = -math.inf

    def stamp(self, batch: Batch, arrival_s: float | None) -> Batch:
        """Events with no time are dated `arrival_s`. With None, as in a file, they stay undated."""
        times = np.full(len(batch), np.nan) if batch.time is None else batch.time
        if arrival_s is not None and len(batch):
            self.by_arrival = bool(np.isnan(times[-1]))
            times = np.where(np.isnan(times), arrival_s, times)
        self.expect()
        stamps = self.clock.stamp(times)
        # A live sender's order means little, so a late event keeps its time while it can match.
        return replace(batch, time=times, stamp=np.minimum(stamps, times) if arrival_s else stamps)

    def expect(self) -> None:
        """Hold the other streams back for a while, as events are likely to come."""
        self._heard_at = time.monotonic()

    def caught_up(self) -> None:
        """Nothing is waiting. Where arrival is the time, time passes all the same."""
        if self.by_arrival:
            self.clock.see(np.full(2, time.time()))

    @property
    def idle(self) -> bool:
        return time.monotonic() - self._heard_at > IDLE_S

    def state(self) -> list[Any]:
        return [self.clock.newest, self.clock.second, self.by_arrival]

    def restore(self, state: list[Any]) -> None:
        self.clock.newest, self.clock.second, self.by_arrival = state
        if self.clock.newest > -math.inf:
            self.expect()
