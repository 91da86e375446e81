"""Windows over events that two models both scored."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from rocstream.arrays import Floats, Keys
from rocstream.scores.bins import Budget
from rocstream.scores.comparison import Comparison, PairSample, merge_samples, paired
from rocstream.scores.inputs import NO_EVENTS, Events
from rocstream.windows.panes import PaneContent, Panes, by_pane
from rocstream.windows.window_set import PANES, Window, WindowSet


class PairedWindows:
    """The paired DeLong test over each window, in bounded memory.

    A count window holds its events, so its test is exact. A time window takes the difference from
    histograms of all its events, and the variance from up to `sample_size` events of each class.
    """

    def __init__(self, windows: Sequence[Window], budget: Budget, sample_size: int) -> None:
        self._a, self._b = WindowSet(windows, budget), WindowSet(windows, budget)
        self._sampling = PaneContent[PairSample](
            lambda parts: merge_samples(parts, sample_size), tuple, PairSample._make
        )
        self._samples = {
            window.key: Panes(window.span_s, PANES, self._sampling)
            for window in windows
            if window.span_s
        }

    def add(
        self, a: Events, b: Events, keys: Keys, times: Floats, now: float, counted: bool = True
    ) -> None:
        """As `WindowSet.add`. `keys` look random and decide which events are sampled."""
        self._a.add(a, times, now, counted)
        self._b.add(b, times, now, counted)
        events = PairSample.of(a, b, keys)
        for time, rows in by_pane(list(self._samples.values()), times, now):
            sample = self._sampling.merge([events.take(rows)])
            for panes in self._samples.values():
                panes.add(time, sample, now)

    def take_back(self, a: Events, b: Events, times: Floats, now: float) -> None:
        """As `WindowSet.take_back`."""
        self._a.take_back(a, times, now)
        self._b.take_back(b, times, now)
        events = PairSample.of(a, b)
        for time, rows in by_pane(list(self._samples.values()), times, now):
            for panes in self._samples.values():
                panes.change(time, partial(_without, events.take(rows)), now)

    def compare(self, window: Window, now: float) -> Comparison:
        if window.size:
            key = window.key
            sample = PairSample.of(self._a.counted[key].held(), self._b.counted[key].held())
        else:
            sample = self._samples[window.key].merged(now) or PairSample.of(NO_EVENTS, NO_EVENTS)
        return paired(self._a.bins(window, now), self._b.bins(window, now), sample)

    def state(self) -> dict[str, Any]:
        samples = {key: panes.state() for key, panes in self._samples.items()}
        return {"a": self._a.state(), "b": self._b.state(), "samples": samples}

    def restore(self, state: dict[str, Any]) -> None:
        self._a.restore(state.get("a", {}))
        self._b.restore(state.get("b", {}))
        for key, panes in self._samples.items():
            panes.restore(state.get("samples", {}).get(key, {}))


def _without(events: PairSample, sample: PairSample) -> PairSample:
    """The sample less one row for each of these events that it has."""
    leaving = Counter(zip(*(column.tolist() for column in events[:4]), strict=True))
    staying = np.ones(len(sample.key), dtype=bool)
    for row in np.isin(sample.score_a, events.score_a).nonzero()[0].tolist():
        if leaving[event := tuple(column.item(row) for column in sample[:4])]:
            leaving[event] -= 1
            staying[row] = False
    return sample.take(staying)
