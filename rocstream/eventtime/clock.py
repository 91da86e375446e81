"""How far event time has advanced, in one stream and across several."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from rocstream.arrays import Floats

# One event alone cannot move a clock further than this. A second one near it can.
LONE_JUMP_S = 60 * 86_400.0
# Events this far out of order are still put in their place for drift tests and the label join.
LATENESS_S = 2.0


@dataclass
class Clock:
    """The newest event time, passing over a single stray that lies far ahead of all the rest.

    It depends on the times seen, and not on their order.

    >>> clock = Clock()
    >>> clock.see(np.array([10.0, 4e9, 20.0]))
    >>> clock.now
    20.0
    """

    newest: float = -math.inf
    second: float = -math.inf

    @property
    def now(self) -> float:
        return self.second if self.newest - LONE_JUMP_S > self.second > -math.inf else self.newest

    def see(self, times: Floats) -> None:
        """Take in times, none of them NaN."""
        if len(times):
            top = int(times.argmax())
            rest = max(times[:top].max(initial=-np.inf), times[top + 1 :].max(initial=-np.inf))
            seen = [self.newest, self.second, float(times[top]), float(rest)]
            self.second, self.newest = sorted(seen)[2:]

    def stamp(self, times: Floats) -> Floats:
        """Take in one stream's times in the order read, and give each its place in event time.

        That is its own time, unless it is too late for that or a stray. No later event of this
        stream gets a stamp before `passed`. NaN, for an event with no time, stays NaN.
        """
        if len(times) > 1 and self._continued_by(times):
            self.second, self.newest = times[-2:].tolist()
            return times
        timed = ~np.isnan(times)
        if not timed.any():
            return times
        if not timed.all():
            stamps = times.copy()
            stamps[timed] = self.stamp(times[timed])
            return stamps
        newest = np.maximum.accumulate(np.concatenate([[self.newest], times]))
        if newest[-1] - self.second <= LONE_JUMP_S:
            self.see(times)
            return np.maximum(times, newest[1:] - LATENESS_S)
        second = np.maximum(np.maximum.accumulate(np.minimum(times, newest[:-1])), self.second)
        stray = (newest[1:] - LONE_JUMP_S > second) & (second > -np.inf)
        now = np.where(stray, second, newest[1:])
        self.newest, self.second = float(newest[-1]), float(second[-1])
        return np.clip(times, now - LATENESS_S, now)

    def _continued_by(self, times: Floats) -> bool:
        """Whether they all come in order, with no long jump."""
        follows = self.newest <= times[0] and times[-1] - self.second <= LONE_JUMP_S
        return bool(follows and (times[1:] >= times[:-1]).all())

    @property
    def passed(self) -> float:
        """The time before which this stream is complete."""
        return -math.inf if self.second == -math.inf else self.now - LATENESS_S


def watermark(active: Iterable[Clock], idle: Iterable[Clock]) -> float:
    """The time that every active stream has passed. Idle streams hold nothing back."""
    slowest = min((clock.passed for clock in active), default=None)
    return max((clock.passed for clock in idle), default=-math.inf) if slowest is None else slowest
