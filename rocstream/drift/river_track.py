"""river's detectors in place of the built-in test, on each event's score or log loss."""

import importlib
import math
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from rocstream.drift.panes import BinnedPane, Run
from rocstream.drift.readings import Finding
from rocstream.drift.results import Change, Kind, KindStatus, TrackReading
from rocstream.drift.rules import BY_NAME
from rocstream.drift.settings import Method
from rocstream.errors import UserError

_DETECTORS: dict[Method, tuple[str, dict[str, int]]] = {
    "adwin": ("ADWIN", {}),
    "page_hinkley": ("PageHinkley", {}),
    "kswin": ("KSWIN", {"seed": 0}),
}
_MEASURES = {"score": "the mean score", "calibration": "log loss"}
# The length of the reference, and of the recent stretch that is compared with it.
_STRETCH = 1000
_SIGNAL_STRETCH = 250


class RiverTrack:
    """Makes episodes of the signals of one river detector, which only say that something changed.

    A signal begins an episode, unless log loss has fallen. The episode ends when the mean of a
    whole stretch after the signal has come back to the reference's.
    """

    def __init__(self, method: Method, kind: Kind) -> None:
        try:
            detectors = importlib.import_module("river.drift")
        except ImportError as error:
            raise UserError(
                f"the drift method {method} needs river: install rocstream's 'river' extra"
            ) from error
        name, options = _DETECTORS[method]
        self._detector = getattr(detectors, name)(**options)
        self._kind = kind
        self.seen = 0
        self.time_s: float | None = None
        self._read: tuple[int, TrackReading] | None = None
        self._recent: deque[float] = deque(maxlen=_STRETCH)
        self._reference: float | None = None
        self._applies = True
        # While drifting: the way that the mean moved, and the values since the signal.
        self._sign = 0
        self._count = 0
        self._total = 0.0

    def needs(self) -> tuple[int, int, int, float]:
        return 1, 0, 0, 1

    def step(self, pieces: Sequence[Run | BinnedPane]) -> Iterator[Finding]:
        for run in pieces:
            if isinstance(run, BinnedPane):
                # Only a pane that the histogram method left open, before a restart with this one.
                self.seen += run.bins.events
                continue
            y_true, y_score, _ = run.events
            values = y_score
            if self._kind == "calibration":
                if self._reference is None:
                    first = y_score[: _STRETCH - len(self._recent)]
                    self._applies &= bool(first.min() >= 0 and first.max() <= 1)
                values = -np.log(np.clip(np.where(y_true, y_score, 1 - y_score), 1e-15, 1))
            for row, value in enumerate(values.tolist() if self._applies else []):
                if self._take(value):
                    yield self._finding(run, row)
            self.seen += run.events.size
            self.time_s = _time_s(run, run.events.size - 1)

    def _take(self, value: float) -> bool:
        """Whether this value begins or ends an episode."""
        self._detector.update(value)
        self._recent.append(value)
        if self._reference is None:
            if len(self._recent) == _STRETCH:
                self._reference = self._mean(_STRETCH)
            return False
        if self._sign:
            self._count += 1
            self._total += value
            if (
                self._count % _STRETCH != _SIGNAL_STRETCH
                or self._sign * (self._mean(_STRETCH) - self._reference) > 0
            ):
                return False
            self._sign = 0
            return True
        if not self._detector.drift_detected:
            return False
        current = self._mean(_SIGNAL_STRETCH)
        if current > self._reference or self._kind == "score":
            self._sign = 1 if current > self._reference else -1
            self._count, self._total = _SIGNAL_STRETCH, current * _SIGNAL_STRETCH
        return bool(self._sign)

    def _mean(self, size: int) -> float:
        return math.fsum(value / size for value in list(self._recent)[-size:])

    def _finding(self, run: Run, row: int) -> Finding:
        assert self._reference is not None
        current = self._mean(_SIGNAL_STRETCH if self._sign else _STRETCH)
        at, time_s = self.seen + row + 1, _time_s(run, row)
        values = self._reference, current, None, _MEASURES[self._kind]
        change = Change(self._kind, bool(self._sign), at, time_s, *values)
        place = time_s if time_s is not None else at if run.serials is None else run.serials[row]
        size, rule = self.episode_size(self._kind), BY_NAME[self._kind]
        return Finding(change, size, rule, 0, 0, *[float(place)] * 3)

    def episode_size(self, kind: Kind) -> float:
        assert self._reference is not None
        return self._total / self._count - self._reference

    def reading(self) -> TrackReading:
        """The same object until another event comes."""
        if self._read is None or self._read[0] != self.seen:
            self._read = self.seen, TrackReading(self._kinds())
        return self._read[1]

    def _kinds(self) -> dict[Kind, KindStatus]:
        if not self._applies:
            return {}
        if self._reference is None:
            return {self._kind: KindStatus("warming_up", math.nan, math.nan, 0)}
        change = self._mean(_STRETCH) - self._reference
        return {self._kind: KindStatus("fine", self._reference, change, 0)}

    def events_by(self, place: float, since: float = math.inf) -> int:
        """No past is kept, so this is the count so far."""
        return self.seen

    def state(self) -> dict[str, Any]:
        return {"recent": np.array(self._recent), "plain": [getattr(self, it) for it in _PLAIN]}

    def restore(self, state: dict[str, Any]) -> None:
        """river's own state has no plain form, so its detector starts from the recent stretch."""
        for name, value in zip(_PLAIN, state["plain"], strict=True):
            setattr(self, name, value)
        self._recent.extend(state["recent"].tolist())
        for value in self._recent:
            self._detector.update(value)


_PLAIN = ("seen", "time_s", "_reference", "_applies", "_sign", "_count", "_total")


def _time_s(run: Run, row: int) -> float | None:
    if run.pane_ends is None or run.pane_starts_s is None:
        return None
    return float(run.pane_starts_s[run.pane_ends.searchsorted(row, side="right")])
