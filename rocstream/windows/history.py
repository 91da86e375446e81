"""A series' whole past as a hundred or so periods, for charts. Recent periods are shorter."""

import math
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple, overload

import numpy as np
from sortedcontainers import SortedDict

from rocstream.arrays import Floats, between, groups
from rocstream.packing import pack, unpack
from rocstream.scores.bins import Bins, Budget, count, merge, take_back
from rocstream.scores.inputs import Events

_GATHERED_PIECES = 64
# How many periods there are of each shorter length. It must be even.
_SHORTER_PERIODS = 12
# A history that is this short changes to event time, if its first events merely lacked times.
_YOUNG_EVENTS = 1000


class Period(NamedTuple):
    """From `start` up to `end`, in epoch seconds or in events, as the history has it."""

    start: float
    end: float
    bins: Bins


class Resolution(NamedTuple):
    periods: int
    """The most periods of the full length, which doubles whenever there would be more."""
    halvings: int
    """How many times that length is halved towards the present."""
    budget: Budget
    gathered: int
    """Counting has a fixed cost for each period, so this many events are gathered first."""


# Coarse bins keep a history small. They move ROC AUC by less than a chart can show.
OF_MODEL = Resolution(96, 7, Budget(256), 16_384)
OF_PART = Resolution(48, 4, Budget(128), 4096)
"""For a segment or a class."""

_Piece = tuple[Events, Floats]
# Periods are unpacked all the time, and only ever come from here. So their checksum will do.
_bins_of = partial(Bins.from_state, check=False)
_EMPTY = pack("periods", [])


class Periods(Sequence[Period]):
    """A history at one moment. It is worked out when first read, by any thread."""

    def __init__(self, record: bytes, pieces: Sequence[_Piece], resolution: Resolution) -> None:
        self._parts = record, pieces, resolution

    @cached_property
    def _periods(self) -> list[Period]:
        rows = _counted(*self._parts)
        return [Period(float(start), float(end), _bins_of(bins)) for start, end, bins in rows]

    def __len__(self) -> int:
        return len(self._periods)

    @overload
    def __getitem__(self, index: int) -> Period: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Period]: ...
    def __getitem__(self, index: int | slice) -> Period | Sequence[Period]:
        return self._periods[index]


class History:
    """The axis is event time, or the count of events if they have no times."""

    def __init__(self, resolution: Resolution) -> None:
        self.timed = False
        self._resolution = resolution
        self._events = 0
        self._last = -math.inf
        # The periods are kept packed, which halves their size and has them ready to save.
        self._record = _EMPTY
        self._pieces: list[_Piece] = []

    def add(self, events: Events, times: Floats | None, room: int = 0) -> None:
        """With `room` for more events than usual, that many are gathered."""
        if not events.size:
            return
        if times is not None:
            self._go_by_time(float(times[0]))
        if not self.timed:
            times = np.arange(self._events, self._events + events.size, dtype=np.float64)
        elif times is None:
            times = np.full(events.size, self._last)
        assert times is not None
        self._events, self._last = self._events + events.size, float(times[-1])
        self._pieces.append((events, times))
        if sum(len(times) for _, times in self._pieces) >= max(self._resolution.gathered, room):
            self._change()
        elif len(self._pieces) == _GATHERED_PIECES:
            self._pieces = [_joined(self._pieces)]

    def add_bins(self, time: float, bins: Bins) -> None:
        self._go_by_time(time)
        self._events, self._last = self._events + bins.events, time
        self._change([(time, bins)])

    def take_back(self, events: Events, times: Floats | None) -> None:
        """Remove events from the periods of their times or, with none, from the newest period."""
        rows = _counted(self._record, self._pieces, self._resolution)
        if times is None or not self.timed:
            times = np.full(events.size, np.inf)
        starts = np.array([row[0] for row in rows])
        for place, chosen in groups(starts.searchsorted(times, side="right") - 1):
            if place >= 0:
                bins = take_back(_bins_of(rows[place][2]), events.take(chosen))
                rows[place][2] = bins.state()
        self._record, self._pieces = pack("periods", rows), []

    @property
    def is_young(self) -> bool:
        """Whether it can still change from counting events to event time."""
        return self._events < _YOUNG_EVENTS and self._record == _EMPTY

    def _go_by_time(self, time: float) -> None:
        if not self.timed and self.is_young:
            self.timed = True
            self._pieces = [(events, np.full(events.size, time)) for events, _ in self._pieces]

    def _change(self, counted: Sequence[tuple[float, Bins]] = ()) -> None:
        rows = _counted(self._record, self._pieces, self._resolution, counted)
        self._record, self._pieces = pack("periods", rows), []

    def periods(self) -> Periods:
        return Periods(self._record, tuple(self._pieces), self._resolution)

    def state(self) -> dict[str, bytes]:
        if sum(len(times) for _, times in self._pieces) >= self._resolution.gathered:
            self._change()
        self._pieces = [_joined(self._pieces)] if self._pieces else []
        pieces = [(tuple(events), times) for events, times in self._pieces]
        latest = self.timed, self._events, self._last, pieces
        return {"periods": self._record, "latest": pack("latest events", latest)}

    def restore(self, state: dict[str, bytes]) -> None:
        self._record = state["periods"]
        unpack("periods", self._record, list)
        self.timed, self._events, self._last, pieces = unpack(
            "latest events", state["latest"], list
        )
        self._pieces = [(Events(*columns), times) for columns, times in pieces]


def _joined(pieces: Sequence[_Piece]) -> _Piece:
    events, times = zip(*pieces, strict=True)
    return Events.concatenate(events), np.concatenate(times)


def _counted(
    record: bytes,
    pieces: Sequence[_Piece],
    resolution: Resolution,
    counted: Sequence[tuple[float, Bins]] = (),
) -> list[list[Any]]:
    """The record's periods with these events in them, each as start, end and plain bins."""
    rows: list[list[Any]] = unpack("periods", record, list)
    events, times = _joined(pieces) if pieces else (None, np.empty(0))
    ends = [time for time, _ in counted] + ([times.min(), times.max()] if len(times) else [])
    if not ends:
        return rows
    ends += [rows[0][0], rows[-1][0]] if rows else []
    edges = _edges(math.floor(min(ends)), math.floor(max(ends)), resolution)
    if rows:
        # A period is never split.
        starts, stops = np.array([row[:2] for row in rows]).T
        inside = edges < np.append(stops, -np.inf)[starts.searchsorted(edges) - 1]
        edges = np.union1d(edges[~inside], stops[-1:] if stops[-1] > edges[-1] else [])

    parts: SortedDict[int, list[Any]] = SortedDict()
    for start, *_, bins in (*rows, *counted):
        parts.setdefault(int(edges.searchsorted(start, side="right")), []).append(bins)
    for place, chosen in between(edges, times):
        assert events is not None
        parts.setdefault(place, []).append(count(events.take(chosen), resolution.budget))

    def plain(part: list[Any]) -> Any:
        if len(part) == 1 and not isinstance(part[0], Bins):
            return part[0]
        every = [bins if isinstance(bins, Bins) else _bins_of(bins) for bins in part]
        return merge(every, resolution.budget).state()

    return [[edges[place - 1], edges[place], plain(part)] for place, part in parts.items()]


def _edges(first: int, last: int, resolution: Resolution) -> Floats:
    """Where periods begin. Each length is a power of two, so later periods are unions of these."""
    longest = 0
    while (last >> longest) - (first >> longest) >= resolution.periods:
        longest += 1
    shortest = max(longest - resolution.halvings, 0)
    edges = [np.arange(first >> longest, (last >> longest) + 1) << longest]
    for power in range(shortest, longest):
        start = ((last >> (power + 1)) + 1) * 2 - _SHORTER_PERIODS
        edges.append(np.arange(start, (last >> power) + 1) << power)
    edges.append(np.array([((last >> shortest) + 1) << shortest]))
    return np.unique(np.concatenate(edges)).astype(np.float64)
