"""Reading in the order of event time, without letting stray times decide that order."""

import numpy as np

from rocstream.arrays import Floats
from rocstream.eventtime.clock import Clock
from rocstream.eventtime.consensus import EVENTS_TO_A_STRAY

_KEPT = 50_000
_PACE_EVENTS = 500
_LONG_RUN = 150


class ReadingOrder:
    """Says how far one stream has come at each event, before the events are dated.

    A stray time must not make its stream wait for the others, so the answer is never a time that
    is not trusted.

    >>> ReadingOrder(0.0).follow(np.array([0.5, 9e9, 1.0, 1.5]), np.full(4, np.nan))
    array([0.5, 1. , 1. , 1.5])
    """

    def __init__(self, reached: float) -> None:
        self.reached = reached
        self._clock = Clock(reached)

    def follow(self, times: Floats | None, arrivals: Floats) -> Floats:
        """An event with no time goes by its arrival."""
        times = arrivals if times is None else np.where(np.isnan(times), arrivals, times)
        reached = self._clock.follow(times)
        if reached is not times:
            earliest_to_come = np.minimum.accumulate(times[::-1])[::-1]
            # Before any time is trusted, the events can only be taken at their word.
            trusted = self._clock.trusted if self._clock.trusted > -np.inf else np.inf
            reached = np.maximum(reached, np.minimum(earliest_to_come, trusted))
        self.reached = float(reached[-1])
        return reached


class NewestTimes:
    """Finds the strays of an input that is being sorted, which would gather them at its end.

    A clock outlives a short run of them, but would take a long one for a real jump. They differ
    from the events after a real jump in being far sparser than the rest.

    >>> newest = NewestTimes()
    >>> newest.see(np.append(np.arange(200_000.0), 1e6 + 1000 * np.arange(200)))
    >>> newest.last_real()
    199999.0
    """

    def __init__(self) -> None:
        self._events = 0
        self._times = np.empty(0)

    def see(self, ascending: Floats) -> None:
        self._events += len(ascending)
        self._times = np.sort(np.append(self._times, ascending[-_KEPT:]))[-_KEPT:]

    def last_real(self) -> float:
        """The last time before such strays, or infinity if there are none."""
        most = min(self._events // EVENTS_TO_A_STRAY, _KEPT - _PACE_EVENTS - 1)
        if most < _LONG_RUN:
            return np.inf
        tail = self._times[-most - 1 :]
        step = max(tail[0] - self._times[-most - 1 - _PACE_EVENTS], 1.0) / _PACE_EVENTS
        steps = np.diff(tail)
        first = int((steps > _PACE_EVENTS * step).argmax())
        sparse = len(steps) - first >= _LONG_RUN and np.median(steps[first:]) > 30 * step
        return float(tail[first]) if sparse and steps[first] > _PACE_EVENTS * step else np.inf
