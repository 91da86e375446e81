"""Dating the events of each stream, and the watermark that all the streams have passed.

A stream is a sequence of events in a definite order: a file, a route of the HTTP inbox, or a
partition. This is the one place that settles what an event with no time means.
"""

import math
import time
from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from rocstream.arrays import Floats
from rocstream.batch import NO_NAME, Batch, Names, by_name
from rocstream.eventtime.clock import Clock
from rocstream.eventtime.consensus import AGES_S
from rocstream.logs import Throttle, log

IDLE_S = 10.0
"""A live stream that has been quiet for this long stops holding the others back."""
FRESH_S = 5.0
"""Producers may write to one stream this much later than to another, by the wall clock."""

# Past this many models in a stream, the rest share a clock.
_MAX_CLOCKS = 2000
# Past this many events in a row with no time, a live stream's events are dated by their arrival.
_MAX_UNDATED_RUN = 100


class Recorded(NamedTuple):
    """When a broker says that each event was written. It is needed only for those with no time."""

    times: Floats


Arrival = float | Floats | Recorded | None
"""When events reached a live source: one time for all, or one for each. None for a file."""


class Standing(NamedTuple):
    """What a source knows about the future of one of its streams."""

    stream: str
    idle: bool = False
    """Whether it is expected to stay quiet, and so holds the other streams back no longer."""
    passed: float = -math.inf
    """A time that the source knows it to have passed, from events that it has not delivered."""
    fresh: bool = False
    """Whether its last events are so new that an idle stream may yet get some as old."""


class Stream:
    """Each model in a stream has a clock of its own, since one may run far behind another."""

    def __init__(self) -> None:
        self.dated = False
        """Whether any event has had a time of its own, or one that a broker recorded."""
        self.passed = -math.inf
        """The time before which the stream's foremost model is complete."""
        self.went_back = False
        """Whether its last events showed that a clock had followed strays."""
        self._clocks: dict[str, Clock] = {}
        self._missing = self._undated_run = 0
        self._last_time = math.nan
        self._heard_at = time.monotonic()
        self._settled_s = 0.0

    def date(self, batch: Batch, arrival: Arrival, for_join: bool = False) -> Batch:
        """Give each event a time and a stamp. Only a file with no times at all gets neither.

        A label names no model, and its stamp must stay near its prediction's. So `for_join` there
        is a clock for each of the two sides, and none for each model.
        """
        times = self.times(batch, arrival, for_join)
        if times is None:
            return batch
        self._heard_at, self._settled_s, self.went_back = time.monotonic(), 0.0, False
        parts = [*by_name(_sides(batch) if for_join else batch.model)]
        if len(parts) == 1:
            stamps = self._stamp(parts[0][0], times)
        else:
            stamps = np.empty(len(batch))
            for model, rows in parts:
                stamps[rows] = self._stamp(model, times[rows])
        return replace(batch, time=times, stamp=stamps)

    def times(self, batch: Batch, arrival: Arrival, for_join: bool = False) -> Floats | None:
        """Amid dated events, one with no time takes that of the event before it.

        Its arrival would make a stray of it in a backlog. That serves only in a long run of them.
        A time of zero amid real dates is an unset field, and `for_join` it counts as none: the row
        would find no partner, and sorting would take it from its place.
        """
        times = np.full(len(batch), np.nan) if batch.time is None else batch.time
        if for_join and not times.all():
            newest = np.fmax.accumulate(np.append(self._last_time, times))[1:]
            times = np.where((times == 0) & (newest > AGES_S), np.nan, times)
        if not (missing := np.isnan(times)).any():
            self.dated, self._last_time, self._undated_run = True, float(times[-1]), 0
            return times
        arrivals = arrival.times if isinstance(arrival, Recorded) else arrival
        if math.isnan(self._last_time):
            if missing.all():
                self.dated = isinstance(arrival, Recorded)
                return None if arrivals is None else np.full(len(times), arrivals)
            self._last_time = float(times[missing.argmin()])
        self.dated = True
        self._missing += int(np.count_nonzero(missing))
        # For each event, the row of the last one with a time; -1 stands for an earlier batch.
        rows = np.arange(len(times))
        last = np.maximum.accumulate(np.where(missing, -1, rows))
        run = rows - np.where(last < 0, -1 - self._undated_run, last)
        times = np.append(times, self._last_time)[last]
        self._last_time, self._undated_run = float(times[-1]), int(run[-1])
        return times if arrivals is None else np.where(run > _MAX_UNDATED_RUN, arrivals, times)

    def _stamp(self, model: str, times: Floats) -> Floats:
        if model not in self._clocks and len(self._clocks) >= _MAX_CLOCKS:
            model = NO_NAME
        if model not in self._clocks:
            self._clocks[model] = Clock()
        clock = self._clocks[model]
        before, stamps = clock.passed, clock.stamp(times, time.time())
        self.went_back |= clock.passed < before
        others = (
            (it.passed for it in self._clocks.values()) if clock.passed < before else [self.passed]
        )
        self.passed = max(clock.passed, *others)
        return stamps

    def settle(self, finished: bool = False) -> None:
        """Let the clocks know how long the stream has been quiet. It does so once a second."""
        quiet_s = math.inf if finished else (time.monotonic() - self._heard_at) // 1
        if quiet_s > self._settled_s:
            self._settled_s = quiet_s
            for clock in self._clocks.values():
                clock.settle(quiet_s)
                if not (self.dated or finished):
                    # Where arrival is the time, time passes with no events.
                    clock.trust(time.time())
                self.passed = max(self.passed, clock.passed)

    def without_strays(self, batch: Batch) -> Batch:
        """Events that it has dated, with those still far ahead moved back to the newest time.

        A server of summaries gets too few single events to tell a stray among them.
        """
        assert batch.time is not None and batch.stamp is not None
        now = max(max(clock.now, clock.passed) for clock in self._clocks.values())
        return replace(batch, time=np.minimum(batch.time, now), stamp=np.minimum(batch.stamp, now))

    @property
    def misdated(self) -> Counter[str]:
        return sum(
            (clock.misdated for clock in self._clocks.values()), Counter(missing=self._missing)
        )

    def state(self) -> dict[str, Any]:
        """Plain data for `rocstream.packing`."""
        return {
            "clocks": {model: clock.state() for model, clock in self._clocks.items()},
            "dating": [self.dated, self._last_time, self._undated_run, self._missing],
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        stream = cls()
        stream._clocks = {name: Clock.from_state(it) for name, it in state["clocks"].items()}
        stream.passed = max((it.passed for it in stream._clocks.values()), default=-math.inf)
        stream.dated, stream._last_time, stream._undated_run, stream._missing = state["dating"]
        return stream


def _sides(batch: Batch) -> Names:
    only_label: Any = np.isnan(batch.scores).all(axis=0)
    return Names(only_label.astype(np.int32), ("predictions", "labels"))


class Timekeeper:
    """Keeps every stream of a pipeline, by name."""

    def __init__(self, for_join: bool = False) -> None:
        self._for_join = for_join
        self._streams: dict[str, Stream] = {}
        # The foremost time of any stream at moments of the last `FRESH_S`, and just before.
        self._foremost = deque([(-math.inf, -math.inf)])
        self._throttle = Throttle(600.0)
        self._logged = Counter[str]()

    @property
    def undated(self) -> bool:
        """Whether events have come, and none with a time of its own. Drift then goes by count."""
        return bool(self._streams) and not any(stream.dated for stream in self._streams.values())

    def for_windows(self, batch: Batch) -> Batch:
        """Time windows need a time for each event, so one that still has none is dated now."""
        if not self.undated and batch.time is not None and not np.isnan(batch.time).any():
            return batch
        unknown = np.full(len(batch), np.nan)
        times = unknown if batch.time is None else batch.time
        return replace(
            batch,
            time=np.where(np.isnan(times), time.time(), times),
            stamp=unknown if self.undated or batch.stamp is None else batch.stamp,
            predicted=batch.time if batch.predicted is None else batch.predicted,
        )

    def date(self, batch: Batch, streams: str | Names, arrival: Arrival) -> Batch:
        """Give times and stamps to the events of one stream, or of several that are merged."""
        parts = [(streams, slice(None))] if isinstance(streams, str) else [*by_name(streams)]
        for name, _ in parts:
            if name not in self._streams:
                self._streams[name] = Stream()
        if len(parts) == 1:
            return self._streams[parts[0][0]].date(batch, arrival, self._for_join)
        times, stamps = np.empty((2, len(batch)))
        bare = Batch(
            batch.scores if self._for_join else batch.scores[:0],
            batch.label,
            batch.time,
            model=batch.model,
        )
        for name, rows in parts:
            arrived = Recorded(arrival.times[rows]) if isinstance(arrival, Recorded) else arrival
            dated = self._streams[name].date(bare.take(rows), arrived, self._for_join)
            times[rows], stamps[rows] = dated.time, dated.stamp
        return replace(batch, time=times, stamp=stamps)

    def passed(self, standing: Standing) -> float:
        stream = self._streams.get(standing.stream)
        return max(standing.passed, stream.passed if stream else -math.inf)

    @property
    def foremost(self) -> float:
        """A bound on how far any stream has come, which is finite only if one has just gone back.

        Sources may know of later times than their streams do, so being behind says nothing alone.
        """
        streams = self._streams.values()
        went_back = any(stream.went_back for stream in streams)
        return max(stream.passed for stream in streams) if went_back else math.inf

    def watermark(self, standings: Iterable[Standing], finished: bool = False) -> float:
        """The time that every stream has passed, but for the idle ones."""
        for stream in self._streams.values():
            stream.settle(finished)
        found = [(standing, self.passed(standing)) for standing in standings]
        foremost = max((passed for _, passed in found), default=-math.inf)
        now, history = time.monotonic(), self._foremost
        if now - history[-1][0] > 0.1:
            history.append((now, foremost))
        while len(history) > 1 and history[1][0] <= now - FRESH_S:
            history.popleft()
        holding = [passed for standing, passed in found if not standing.idle]
        if len(holding) < len(found):
            # A burst reaches some streams before others that have been idle.
            aged = [history[0][1] if standing.fresh else passed for standing, passed in found]
            holding.append(min(max(aged), foremost))
        return min(holding, default=-math.inf)

    def misdated(self) -> Counter[str]:
        """How many events had a time that was missing, or far ahead or behind. It logs a rise."""
        counts = sum((stream.misdated for stream in self._streams.values()), Counter[str]())
        if counts != self._logged and self._throttle.allows():
            self._logged = counts
            log.info(
                "so far %d events have had no time, %d one far ahead of their neighbours', and %d "
                "one far behind",
                *(counts[reason] for reason in ("missing", "ahead", "behind")),
            )
        return counts

    def state(self) -> dict[str, Any]:
        """Plain data for `rocstream.packing`."""
        return {name: stream.state() for name, stream in self._streams.items()}

    def restore(self, state: dict[str, Any]) -> None:
        self._streams = {name: Stream.from_state(saved) for name, saved in state.items()}
