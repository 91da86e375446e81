"""What a monitor keeps for each series."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from rocstream.drift.settings import DriftSettings
from rocstream.scores.bins import Budget
from rocstream.scores.labels import ClassLabels
from rocstream.scores.thresholds import Goal
from rocstream.windows.window_set import Window

DEFAULT_WINDOWS = ("1h", "24h")
PANE_BINS = 2048
MAX_SERIES = 2000
MAX_WINDOWS = 16
ANY_MODEL = ""

_MIN_IDLE_S = 7 * 86_400.0


@dataclass(frozen=True)
class MonitorSettings:
    windows: tuple[Window, ...] = tuple(map(Window.parse, DEFAULT_WINDOWS))
    classes: tuple[str, ...] = ()
    thresholds: Mapping[str, float] = field(default_factory=dict)
    """The threshold in use, by model or for `ANY_MODEL`."""
    goal: Goal = field(default_factory=Goal)
    drift: DriftSettings | None = field(default_factory=DriftSettings)
    champion: str | None = None
    max_series: int = MAX_SERIES
    idle_s: float | None = None
    max_bins: int = PANE_BINS
    history: bool = True
    """Whether series keep their past, which only charts need."""
    paired: bool = True
    """False where some events come already counted, since a paired test needs them all."""
    in_order: bool = True
    """Whether events that share a time come in one definite order, as in a file."""

    def __post_init__(self) -> None:
        if not 1 <= len(self.windows) <= MAX_WINDOWS:
            raise ValueError(f"give 1 to {MAX_WINDOWS} windows, not {len(self.windows)}")
        if len({window.key for window in self.windows}) < len(self.windows):
            names = ", ".join(window.name for window in self.windows)
            raise ValueError(f"two of the windows are the same: {names}")
        if self.classes:
            ClassLabels(self.classes)
        if self.max_series < max(len(self.classes), 1):
            raise ValueError(f"max_series of {self.max_series} has no room for even one model")
        self.budget  # noqa: B018 - checks max_bins and the thresholds

    @cached_property
    def budget(self) -> Budget:
        return Budget(self.max_bins, tuple(self.thresholds.values()))

    @cached_property
    def expiry_s(self) -> float:
        """How long in event time a series outlives its last event. Never less than a window."""
        longest = max(window.span_s for window in self.windows)
        return max(_MIN_IDLE_S if self.idle_s is None else self.idle_s, longest)

    def threshold(self, model: str) -> float | None:
        return self.thresholds.get(model, self.thresholds.get(ANY_MODEL))


WHOLE_STREAM = Window("all", span_s=math.inf)
