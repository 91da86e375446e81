"""Noticing that pairs have stopped. Times are in minutes.

A pulse beats at every so many pairs. The one that beats at each pair notices silence, and the
slower ones notice a trickle. A pause is a fault only if it is far longer than any before it, which
allows for nights and daily batches, and only if many labels were due in it, which allows for chance
and for quiet traffic.
"""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from rocstream.join.feed.demand import Demand
from rocstream.join.feed.minutes import DAY

_SHORTEST_LIMIT = 10
# So many labels fail to come by chance about twice in a billion pauses.
_LEAST_DUE = 20


class Stop(NamedTuple):
    """A pulse has missed its beat."""

    minute: int
    since: int
    due: float
    unmatched_before: int
    """How many labels had matched nothing at the last beat."""


class Resumption(NamedTuple):
    minute: int


@dataclass
class Pulse:
    pairs: int
    """How many pairs make a beat."""
    last: int
    """The minute of the last beat."""
    unmatched: int = 0
    longest: int = 0
    """The longest pause that was no fault."""
    most_due: float = 0.0
    """The most labels that were due in a pause that was too long, and yet no fault."""
    stopped: bool = False
    recovery: tuple[int, int] = 0, 0
    """While it is stopped, a minute since which pairs have kept pace, and how many those are."""
    outage: tuple[int, int] | None = None
    """The start and the length of the last pause that was a fault."""

    def limit(self, history: int) -> int:
        """The longest pause that is still usual, for pairs that have been coming for so long."""
        limit = self.longest + min(self.longest, max(DAY // 2, self.longest // 2))
        if history < 8 * DAY and self.longest >= 4 * 60:
            limit += 2 * DAY  # labels that rest overnight may rest at the weekend
        # Before a whole day has been seen, the rest of it may be a night.
        return max(limit, min(3 * history, DAY + 120 - history), _SHORTEST_LIMIT)

    def follow(
        self, beats: list[tuple[int, int, int]], span: range, limit: int, demand: Demand | None
    ) -> Iterator[Stop | Resumption]:
        """Go through some minutes. With no `demand`, every pause is taken to be usual.

        For each minute with beats: how many, and how many labels have matched nothing so far.
        """
        for minute, count, unmatched in beats:
            pause = minute - self.last - 1
            if pause > self.longest or self.stopped:
                yield from self._check(span.start, minute, limit, demand)
                if not self.stopped:
                    self._learn(pause, limit, demand)
                else:
                    if pause > limit:
                        self._learn_from_outage(pause)
                    if self._has_recovered(minute, count, demand):
                        self.stopped = False
                        yield Resumption(minute + 1)
            self.last, self.unmatched = minute, unmatched
        yield from self._check(span.start, span.stop, limit, demand)

    def _check(self, start: int, stop: int, limit: int, demand: Demand | None) -> Iterator[Stop]:
        """There has been no beat before `stop`. All before `start` has been checked."""
        since = self.last + 1
        minutes = range(max(start, since + limit) + 1, stop + 1)
        if demand is None or self.stopped or not minutes:
            return
        least = max(_LEAST_DUE + 5 * (self.pairs - 1), 2 * self.most_due)
        if self._overdue(demand, stop) >= least:
            minute = minutes[bisect_left(minutes, least, key=partial(self._overdue, demand))]
            self.stopped, self.recovery = True, (minute, 0)
            yield Stop(minute, since, demand.labels_due(since, minute), self.unmatched)

    def _overdue(self, demand: Demand, minute: int) -> float:
        return demand.labels_overdue(self.last + 1, minute, self.longest)

    def _learn(self, pause: int, limit: int, demand: Demand | None) -> None:
        if demand is not None and pause > limit:
            # Too few labels were due. One long lull in the traffic must not excuse all others.
            self.most_due = max(self.most_due, self._overdue(demand, self.last + 1 + pause))
            pause = limit
        self.longest = max(self.longest, pause)

    def _has_recovered(self, minute: int, beats: int, demand: Demand | None) -> bool:
        since, pairs = self.recovery
        pairs += beats * self.pairs
        if demand is not None and pairs < demand.labels_due(since, minute + 1) / 4:
            since, pairs = minute, beats * self.pairs
            if pairs < demand.labels_due(since, minute + 1) / 4:
                since, pairs = minute + 1, 0
        self.recovery = since, pairs
        return pairs >= max(_LEAST_DUE, 2 * self.pairs)

    def _learn_from_outage(self, pause: int) -> None:
        """A pause that comes again, at the same hour and as long, is a schedule."""
        if self.outage is not None:
            start, length = self.outage
            same_hour = (self.last - start + 120) % DAY <= 240
            if same_hour and self.last - start < 35 * DAY and 0.9 < pause / length < 1.1:
                self.longest = max(self.longest, pause)
        self.outage = self.last, pause
