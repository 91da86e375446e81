"""Frozen results. One thread makes a snapshot, and any number may read it."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from rocstream.drift.results import DriftStatus, Incident
from rocstream.scores import thresholds
from rocstream.scores.bins import Bins
from rocstream.scores.calibration import are_probabilities
from rocstream.scores.comparison import Comparison
from rocstream.scores.estimate import Estimate
from rocstream.scores.multiclass import ClassReads
from rocstream.scores.reads import FrozenScores
from rocstream.scores.thresholds import Goal, OperatingPoint
from rocstream.windows.history import Period


class SeriesKey(NamedTuple):
    """A model, or one segment of it; in a multiclass model, one class against the rest."""

    model: str
    segment: str | None = None
    class_name: str | None = None
    field: str | None = None
    """The ``--by-each`` field that the segment is a value of, or ``model_version``."""

    def __str__(self) -> str:
        parts = zip(("model", self.field or "segment", "class"), self, strict=False)
        return ", ".join(f"{part} {name!r}" for part, name in parts if name is not None)


class WindowResult(FrozenScores):
    """One window of one series, with all the reads of a histogram."""

    def __init__(
        self, bins: Bins, threshold: float | None, goal: Goal, estimate: Estimate | None
    ) -> None:
        super().__init__(bins)
        self._threshold = threshold
        self.goal = goal
        self.estimate = estimate
        """What the window's scores alone suggest, if there is a labelled reference."""

    @cached_property
    def in_use(self) -> OperatingPoint:
        """The counts at the configured threshold, which for probabilities defaults to 0.5."""
        if self._threshold is None and not are_probabilities(self.bins()):
            return thresholds.UNDEFINED
        return self.at_threshold(0.5 if self._threshold is None else self._threshold)

    @cached_property
    def suggested(self) -> OperatingPoint:
        """The counts at the threshold that best meets `goal`."""
        return thresholds.best_threshold(self.bins(), self.goal)

    @cached_property
    def interval(self) -> tuple[float, float]:
        """The 95% interval of ROC AUC."""
        return self.roc_auc_interval()


@dataclass(frozen=True, eq=False)
class SeriesResult:
    key: SeriesKey
    windows: Mapping[str, WindowResult]
    """By name, as typed."""
    last_event_time: float
    drift: DriftStatus | None
    timeline: Sequence[Period] = ()
    """Its whole history, which is worked out when first read."""
    timed: bool = True
    """Whether the timeline counts epoch seconds, rather than events."""
    first_event_time: float = math.nan


@dataclass(frozen=True)
class MulticlassResult:
    """A multiclass model or segment. Its classes are also among the snapshot's series."""

    key: SeriesKey
    windows: Mapping[str, ClassReads] = field(compare=False)
    classes: tuple[SeriesResult, ...]


@dataclass(frozen=True)
class ComparisonResult:
    """A challenger's ROC AUC less the champion's, in each window."""

    model: str
    champion: str
    windows: Mapping[str, Comparison]
    judge: Callable[[], Comparison] = field(compare=False, repr=False)
    """Works out `overall`, which can take a pass over both histories. Any thread may call it."""

    @cached_property
    def overall(self) -> Comparison:
        """Over all the time for which both have served, so that its verdict may be watched."""
        return self.judge()


class RecentRejection(NamedTuple):
    where: str
    reason: str
    message: str


@dataclass(frozen=True)
class Snapshot:
    """Everything that a monitor knows at one moment."""

    windows: tuple[str, ...] = ()
    series: tuple[SeriesResult, ...] = ()
    """Models in the order first seen, each with its unsegmented series before its segments."""
    multiclass: tuple[MulticlassResult, ...] = ()
    comparisons: tuple[ComparisonResult, ...] = ()
    events: int = 0
    """How many events were read, good and bad."""
    rejected: Mapping[str, int] = field(default_factory=dict)
    """How many of them were skipped, in whole or in part, by reason."""
    recent_rejections: tuple[RecentRejection, ...] = field(default=(), compare=False)
    overflow: Mapping[str, int] = field(default_factory=dict)
    """How many found no room for their ``segment``, or for their ``model``, under the cap."""
    misdated: Mapping[str, int] = field(default_factory=dict)
    """How many had a time that was ``missing``, or far ``ahead`` of or ``behind`` the others'."""
    incidents: tuple[Incident, ...] = ()
    """Of every model, open and ended, in the order of their alarms."""
    window_end: float | None = None
    """The time of the newest labelled event, at which the foremost model's time windows end."""

    def find(
        self,
        model: str | None = None,
        segment: str | None = None,
        class_name: str | None = None,
        field: str | None = None,
    ) -> SeriesResult:
        """The series with this key. With no model, that of the first model.

        `field` is needed only where several fields have a segment of this name.
        """
        for series in self.series:
            key = series.key
            named = (key.segment, key.class_name) == (segment, class_name)
            if named and model in (None, key.model) and field in (None, key.field):
                return series
        raise KeyError(f"no series for {SeriesKey(model or 'any', segment, class_name, field)}")
