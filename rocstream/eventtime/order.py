"""The order in which a backlog of several streams is read, which is that of event time."""

import numpy as np

from rocstream.arrays import Floats
from rocstream.eventtime.clock import Clock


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
            reached = np.maximum(reached, np.minimum(earliest_to_come, self._clock.trusted))
        self.reached = float(reached[-1])
        return reached
