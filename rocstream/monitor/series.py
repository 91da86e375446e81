"""One series: its windows, its estimates and its history."""

import math
from typing import Any, NamedTuple

from rocstream.arrays import Floats
from rocstream.drift.results import DriftStatus
from rocstream.monitor.settings import MonitorSettings
from rocstream.packing import Deferred, pack, unpack
from rocstream.scores.bins import Bins, Budget
from rocstream.scores.estimate import Estimator
from rocstream.scores.inputs import Events
from rocstream.scores.reads import FrozenScores
from rocstream.snapshot import SeriesKey, SeriesResult, WindowResult
from rocstream.windows.history import OF_MODEL, OF_PART, History
from rocstream.windows.window_set import Window, WindowSet


class WindowEnds(NamedTuple):
    """A reading of a model's clocks, for its labelled events and for all of its scores."""

    labelled: float
    scored: float


class Series:
    """Whoever adds to its windows or its history must `touch` it too."""

    def __init__(
        self, key: SeriesKey, settings: MonitorSettings, reference: Bins | None, budget: Budget
    ) -> None:
        self.key, self._budget = key, budget
        self.first_time, self.last_time = math.inf, -math.inf
        self.preview: tuple[Events, Floats] | None = None
        """Events and times to show as its history until it is next touched."""
        self.last_scored_time = -math.inf
        """Unlike `last_time`, a label that comes after its prediction does not move it."""
        self.history = History(OF_PART if any(key[1:]) else OF_MODEL)
        self._settings = settings
        self._estimator = None
        if reference is not None and reference.has_both_classes:
            self._estimator = Estimator(FrozenScores(reference))
        self.free_windows()

    def free_windows(self) -> None:
        settings, budget = self._settings, self._budget
        self.labelled = WindowSet(settings.windows, budget)
        self.predictions = WindowSet(settings.windows, budget) if self._estimator else None
        """Every score, labelled or not, where there is a reference to estimate from."""
        self._result: SeriesResult | None = None
        self._mark = object()

    @property
    def size_bytes(self) -> int:
        return self.labelled.size_bytes + (self.predictions.size_bytes if self.predictions else 0)

    def shrink(self, budget: Budget) -> None:
        """Hold the time windows to a smaller budget."""
        self._budget = budget
        self.touch()
        for windows in filter(None, (self.labelled, self.predictions)):
            windows.shrink(budget)

    def touch(
        self,
        first_time: float = math.inf,
        last_time: float = -math.inf,
        last_scored_time: float = -math.inf,
    ) -> None:
        self.first_time = min(self.first_time, first_time)
        self.last_time = max(self.last_time, last_time)
        self.last_scored_time = max(self.last_scored_time, last_scored_time)
        self._result = self.preview = None
        self._mark = object()

    def add_bins(self, time: float, stamp: float, bins: Bins, trusted: WindowEnds) -> None:
        """Add labelled events of one second, already counted."""
        self.touch(stamp, time, time)
        self.labelled.add_bins(time, bins, trusted.labelled)
        if self.predictions:
            self.predictions.add_bins(time, bins, trusted.scored)
        self.history.add_bins(stamp, bins)

    def result(self, now: WindowEnds, dated: bool, drift: DriftStatus | None) -> SeriesResult:
        """The same object for as long as nothing in it changes."""
        held = self._result.windows if self._result else {}
        windows = {
            window.name: self._window(window, now, held.get(window.name))
            for window in self._settings.windows
        }
        if self._result is None or windows != held or self._result.drift is not drift:
            history, first_time = self.history, self.first_time
            if self.preview and history.is_young:
                history, first_time = History(OF_PART), float(self.preview[1].min())
                history.add(*self.preview)
            self._result = SeriesResult(
                self.key,
                windows,
                min(self.last_scored_time, now.scored),
                drift,
                history.periods(),
                self.history.timed or (dated and self.history.is_young),
                min(first_time, self.last_time),
            )
        return self._result

    def _window(self, window: Window, now: WindowEnds, held: WindowResult | None) -> WindowResult:
        bins, estimate = self.labelled.bins(window, now.labelled), None
        if self._estimator and self.predictions:
            estimate = self._estimator.estimate_bins(self.predictions.bins(window, now.scored))
        if held is not None and held.bins() is bins and held.estimate == estimate:
            return held
        settings = self._settings
        return WindowResult(bins, settings.threshold(self.key.model), settings.goal, estimate)

    def state(self) -> Deferred:
        return Deferred(self._mark, self._records)

    def _records(self) -> dict[str, Any]:
        times = self.first_time, self.last_time, self.last_scored_time
        return {
            "times": pack("series times", times),
            "labelled": self.labelled.state(),
            "predictions": self.predictions.state() if self.predictions else {},
            "history": self.history.state(),
        }

    def restore(self, state: dict[str, Any]) -> None:
        times = unpack("series times", state["times"], list)
        self.first_time, self.last_time, self.last_scored_time = times
        self.labelled.restore(state.get("labelled", {}))
        if self.predictions:
            self.predictions.restore(state.get("predictions", {}))
        if "history" in state:
            self.history.restore(state["history"])
