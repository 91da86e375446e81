"""A time window of histograms that is cheap to read again after a few more events."""

from functools import partial

from rocstream.scores.bins import Bins, Budget, merge, take_back
from rocstream.scores.inputs import Events
from rocstream.windows.panes import Panes, histograms

_MAX_GATHERED_PARTS = 16
# A packed bin has at least a score and two counts. One that is read has six floats.
_LEAST_BIN_BYTES, _BIN_BYTES = 10, 48


class PanedWindow:
    """A merge costs about as much for ten new events as for a thousand.

    So new events are gathered before they join their pane, and a read merges them straight into
    the last read. Only when the window has moved are all of its panes merged.
    """

    def __init__(self, span_s: float, panes: int, budget: Budget) -> None:
        self.panes = Panes(span_s, panes, histograms(budget))
        self._budget = budget
        # Parts that are bound for one pane, and the time and the `now` of the first of them.
        self._gathered: list[Bins] = []
        self._bound_for = 0.0, 0.0
        # The panes of the last read, its result, and then the parts that they have had since.
        self._read_panes = range(0)
        self._read: list[Bins] = []

    def add(self, time: float, part: Bins, now: float) -> None:
        """Add events that share a pane."""
        panes, (first_time, first_now) = self.panes, self._bound_for
        index, live = panes.index(time), panes.live(now)
        if not self._gathered or (index, live) != (panes.index(first_time), panes.live(first_now)):
            self._empty_into_pane()
            self._bound_for = time, now
        self._gathered.append(part)
        if self._are_many(self._gathered):
            self._empty_into_pane()
        if live.start > self._read_panes.start:
            self._forget_read()
        elif index in self._read_panes:
            self._read.append(part)
            if self._are_many(self._read[1:]):
                self._read = [merge(self._read, self._budget)]

    def _are_many(self, parts: list[Bins]) -> bool:
        bins = sum(map(len, parts))
        return len(parts) >= _MAX_GATHERED_PARTS or 4 * bins >= (self._budget.max_bins or 0)

    def _empty_into_pane(self) -> None:
        if not self._gathered:
            return
        (time, now), parts, self._gathered = self._bound_for, self._gathered, []
        if self.panes.next_held(index := self.panes.index(time)) == index:
            self.panes.change(time, lambda pane: merge([pane, *parts], self._budget), now)
        else:
            self.panes.add(time, merge(parts, self._budget), now)

    def _forget_read(self) -> None:
        self._read_panes, self._read = range(0), []

    def take_back(self, time: float, events: Events, now: float) -> None:
        """Remove events that share a pane."""
        self._empty_into_pane()
        self._forget_read()
        self.panes.change(time, partial(take_back, events=events), now)

    def bins(self, now: float) -> Bins:
        """The same object until something changes."""
        if (live := self.panes.live(now)) != self._read_panes:
            self._empty_into_pane()
            self._read_panes, self._read = live, self.panes.parts(live)
        self._read = [merge(self._read, self._budget)]
        return self._read[0]

    @property
    def size_bytes(self) -> int:
        """About how much memory it takes once it is read, with the read before still in use."""
        held = self.panes.size_bytes(_size_bytes) + sum(map(_size_bytes, self._gathered))
        packed = self.panes.size_bytes(lambda bins: _LEAST_BIN_BYTES * len(bins))
        bins = packed // _LEAST_BIN_BYTES + sum(map(len, self._gathered))
        bins = min(bins, self._budget.max_bins or bins)
        return held + 2 * _BIN_BYTES * bins

    def shrink(self, budget: Budget) -> None:
        """Keep to a smaller budget, from now on and for what it has."""
        self._empty_into_pane()
        self._forget_read()
        self._budget = budget
        # Unpacking is most of the work, and a record this short is known to fit.
        records, short = self.panes.state(), _LEAST_BIN_BYTES * (budget.max_bins or 0)
        self.panes.restore({index: it for index, it in records.items() if len(it) > short})
        self.panes.revise(histograms(budget))
        self.panes.restore(records | self.panes.state())

    def state(self) -> dict[str, bytes]:
        """A record for each pane. A pane that has not changed gives the same object again."""
        self._empty_into_pane()
        return self.panes.state()

    def restore(self, state: dict[str, bytes]) -> None:
        self._forget_read()
        self.panes.restore(state)


def _size_bytes(bins: Bins) -> int:
    return 1000 + _BIN_BYTES * len(bins)
