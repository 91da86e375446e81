"""The cap on series, and which segments keep a place under it."""

import math
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from rocstream.batch import VERSION_FIELD
from rocstream.logs import log
from rocstream.monitor.routing import WHOLE, Segment

# A segment takes the smallest one's place once it has had twice its events, and this many more.
_MARGIN_EVENTS = 16
# A model's versions take a place at once, up to this many at a time.
_FAVOURED_VERSIONS = 16
_MAX_WAITING = 20_000


class Place(NamedTuple):
    """A model or one of its segments. In a multiclass model it takes a series for each class."""

    model: str
    segment: Segment


class Room:
    """Models have the whole cap to themselves, so that segments never crowd one out.

    Whatever is idle gives way first, and then the segment that has had the fewest events.
    """

    def __init__(self, places: int, is_idle: Callable[[Place], bool]) -> None:
        self.events: dict[Place, int] = {}
        """How many events each holder of a place has had."""
        self.overflow = Counter[str]()
        self._places, self._is_idle = places, is_idle
        self._waiting = Counter[Place]()
        self._weakest: list[tuple[float, Place]] | None = None

    def admit(self, place: Place, events: int) -> tuple[bool, Place | None]:
        """Whether these events have a place, and who lost theirs for it."""
        if place in self.events:
            self.events[place] += events
            return True, None
        loser, level = None, "model" if place.segment == WHOLE else "segment"
        if len(self.events) >= self._places:
            loser = self._model_to_go() if level == "model" else self._segment_to_go(place, events)
            models = (
                sum(it.segment == WHOLE for it in self.events) if level == "model" else math.inf
            )
            if loser is None and models >= self._places:
                if not self.overflow[level]:
                    log.warning("there is no room for another %s (--max-series)", level)
                self.overflow[level] += events
                return False, None
        if loser is not None:
            self._evict(loser)
        self.events[place] = events + self._waiting.pop(place, 0)
        return True, loser

    def tighten(self) -> list[Place]:
        """Memory is short, so a twentieth of the places go for good. Returns those who lost one."""
        self.rank_anew()
        weakest = [place for _, place in self._ranked()[::-1] if place.segment != WHOLE]
        if losers := weakest[: 1 + len(self.events) // 20]:
            for loser in losers:
                self._evict(loser)
            self._places = len(self.events)
            log.warning("memory is short, so the %d smallest segments are dropped", len(losers))
        return losers

    def rank_anew(self) -> None:
        """Ranking takes a pass over every place, so it is done once for each round of events."""
        self._weakest = None

    def _ranked(self) -> list[tuple[float, Place]]:
        """Whatever may give way, with the weakest last. An idle one counts as less than nothing."""
        if self._weakest is None:
            strengths = (
                (-1 / (1 + n) if self._is_idle(p) else n, p) for p, n in self.events.items()
            )
            found = [pair for pair in strengths if pair[0] < 0 or pair[1].segment != WHOLE]
            self._weakest = sorted(found, key=lambda pair: pair[0])[::-1]
        while self._weakest and self._weakest[-1][1] not in self.events:
            self._weakest.pop()
        return self._weakest

    def _model_to_go(self) -> Place | None:
        idle = (it for strength, it in self._ranked()[::-1] if strength < 0 and it.segment == WHOLE)
        return next((place for place in idle if place in self.events), None)

    def _segment_to_go(self, place: Place, events: int) -> Place | None:
        if len(self._waiting) >= _MAX_WAITING:
            self._waiting = Counter(dict(self._waiting.most_common(_MAX_WAITING // 2)))
        if ranked := self._ranked():
            strength, weakest = ranked[-1]
            bar = 2 * self.events[weakest] + _MARGIN_EVENTS
            idle = strength < 0 and self._is_idle(weakest)
            if idle or self._waiting[place] + events > bar or self._is_favoured(place):
                return weakest
        self._waiting[place] += events
        return None

    def _is_favoured(self, place: Place) -> bool:
        if place.segment.field != VERSION_FIELD or len(self._waiting) > self._places:
            return False
        versions = (
            it for it in self.events if (it.model, it.segment.field) == (place.model, VERSION_FIELD)
        )
        return sum(not self._is_idle(it) for it in versions) < _FAVOURED_VERSIONS

    def _evict(self, loser: Place) -> None:
        if loser.segment == WHOLE:
            self.events = {it: n for it, n in self.events.items() if it.model != loser.model}
            return
        events = self.events.pop(loser)
        if not self._is_idle(loser):
            self._waiting[loser] = events
            self.overflow["segment"] += events
