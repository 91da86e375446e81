"""The monitor for use inside your own program."""

import math
import threading
import time as wall_clock
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from enum import Enum
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rocstream.arrays import Floats
from rocstream.batch import NO_LABEL, NO_NAME, Batch, Decoded, Names
from rocstream.decode.values import as_name
from rocstream.drift.settings import DriftSettings
from rocstream.eventtime import times
from rocstream.monitor.engine import Engine
from rocstream.monitor.reference import Reference, ReferenceLike
from rocstream.monitor.routing import Layout
from rocstream.monitor.settings import (
    ANY_MODEL,
    DEFAULT_WINDOWS,
    MAX_SERIES,
    PANE_BINS,
    MonitorSettings,
)
from rocstream.packing import pack, unpack
from rocstream.scores import inputs
from rocstream.scores.multiclass import class_scores
from rocstream.scores.thresholds import Goal
from rocstream.snapshot import Snapshot
from rocstream.windows.window_set import Window

_WAITING_EVENTS = 4096
_MAX_SCORES = 100


class Monitor:
    """Windows and drift tests for each model and segment. Any thread may call any method.

    >>> monitor = Monitor(windows=["1h", 1000])
    >>> monitor.update_many([0, 0, 1], [0.1, 0.4, 0.35], model="fraud", segment="web")
    >>> monitor.update(1, 0.8, model="fraud", segment="app")
    >>> monitor.snapshot().find("fraud").windows["1000"].roc_auc()
    0.75

    Args:
        windows: durations such as ``"1h"``, counts of events, or ``"all"``.
        classes: for a multiclass model; each event then has a score for each class.
        threshold: the threshold in use, or one for each model by name.
        goal: what the suggested threshold should achieve.
        drift: settings for the drift tests, or False for none.
        reference: labelled histograms for drift and for estimates: one, or one for each model.
        champion: the model that the others are compared with.
        max_series: past this many, events of new segments count for their model alone.
        idle: how long in event time a series outlives its last event. A week by default.
        max_bins: the budget of each pane of a time window.
        max_future_s: an event dated further past the wall clock raises ValueError.
    """

    def __init__(
        self,
        windows: Iterable[str | int | timedelta] | int = DEFAULT_WINDOWS,
        *,
        pos_label: object = None,
        classes: Sequence[Any] = (),
        threshold: float | Mapping[str, float] | None = None,
        goal: Goal | None = None,
        drift: DriftSettings | bool = True,
        reference: ReferenceLike | None = None,
        champion: str | None = None,
        max_series: int = MAX_SERIES,
        idle: str | float | timedelta | None = None,
        max_bins: int = PANE_BINS,
        max_future_s: float = times.MAX_FUTURE_S,
    ) -> None:
        if not isinstance(threshold, Mapping):
            threshold = {} if threshold is None else {ANY_MODEL: threshold}
        settings = MonitorSettings(
            windows=tuple(
                map(Window.parse, [windows] if isinstance(windows, str | int) else windows)
            ),
            classes=tuple(map(str, classes)),
            thresholds=dict(threshold),
            goal=goal or Goal(),
            drift=DriftSettings() if drift is True else drift or None,
            champion=champion,
            max_series=max_series,
            idle_s=None if idle is None else times.duration_s(idle),
            max_bins=max_bins,
        )
        known = None if reference is None else Reference.of(reference)
        self._engine = Engine(settings, Layout(classes=settings.classes), known)
        self._classes = list(classes)
        self._read_label = (
            inputs.class_labels(self._classes) if self._classes else inputs.binary_labels(pos_label)
        )
        self._max_future_s = max_future_s
        self._waiting: list[tuple[Any, ...]] = []
        self._lock = threading.Lock()

    def update(
        self,
        y_true: Any,
        y_score: Any,
        weight: float = 1.0,
        *,
        time: str | float | datetime | None = None,
        model: str | None = None,
        segment: str | None = None,
    ) -> None:
        """Add one event. A bad one raises ValueError and changes nothing.

        `y_score` is a number, a mapping of several models' names to their scores, or with
        `classes` a score for each class. An event with no `time` is dated now.
        """
        label, weight = self._read_label(y_true), inputs.check_weight(weight)
        if weight != 1:
            self._allow_weights()
        if self._classes:
            scores: Any = class_scores([y_score], self._classes)[:, 0]
        elif isinstance(y_score, Mapping):
            scores = {_name(name): inputs.check_score(own) for name, own in y_score.items()}
        else:
            scores = {NO_NAME: inputs.check_score(y_score)}
        if time is None:
            seconds, stamp = wall_clock.time(), math.nan
        else:
            seconds = stamp = times.time_s(time)
            times.check_not_future(seconds, self._max_future_s)
        names = _name(model), _name(segment)
        with self._lock:
            self._make_room(scores)
            self._waiting.append((scores, label, seconds, stamp, weight, *names))
            if len(self._waiting) >= _WAITING_EVENTS:
                self._flush()

    def update_many(
        self,
        y_true: ArrayLike | None,
        y_score: Any,
        weight: ArrayLike | None = None,
        *,
        time: ArrayLike | datetime | None = None,
        model: ArrayLike | None = None,
        segment: ArrayLike | None = None,
    ) -> None:
        """Add columns of events. One bad event raises ValueError, and none is added.

        `time`, `model` and `segment` are columns, or one value for all. With `y_true` None the
        scores are unlabelled, and count only for score drift and for estimates.
        """
        scores: Any
        if self._classes:
            scores = class_scores(y_score, self._classes)
            size = scores.shape[1]
        else:
            named = y_score if isinstance(y_score, Mapping) and y_score else {NO_NAME: y_score}
            scores = {_name(name): inputs.check_scores(own) for name, own in named.items()}
            size = len(next(iter(scores.values())))
            for name, own in scores.items():
                inputs.check_length(f"the score of {name!r}", len(own), size)
        labels = np.full(size, NO_LABEL, dtype=np.int16)
        if y_true is not None:
            labels = inputs.label_codes(y_true, self._read_label)
            inputs.check_length("y_true", len(labels), size)
        weights, seconds = inputs.check_weights(weight, size), None
        if weights is not None:
            self._allow_weights()
        if time is not None:
            seconds = times.times_s(time, size)
            times.check_not_future(seconds.max(initial=0), self._max_future_s)
        models, segments = _names(model, size, "model"), _names(segment, size, "segment")
        with self._lock:
            self._make_room(scores)
            self._flush()
            if not self._classes:
                lacking = np.full(size, np.nan)
                scores = np.array([scores.get(name, lacking) for name in self._columns])
            weights = None if weights is None else weights.copy()
            self._add(Batch(scores, labels, seconds, weights, models, segments))

    def snapshot(self) -> Snapshot:
        """The results now. A series that has not changed since the last call costs little."""
        with self._lock:
            self._flush()
            return self._engine.snapshot()

    def reset_reference(self, model: str | None = None) -> None:
        """Let drift learn a new reference from the events that follow, for one model or all."""
        with self._lock:
            self._flush()
            self._engine.reset_reference(model)

    def to_bytes(self) -> bytes:
        """The windows and drift state, for `restore`."""
        with self._lock:
            self._flush()
            return pack("saved monitor", (self._engine.settings.classes, self._engine.state()))

    def restore(self, data: bytes) -> None:
        """Replace this monitor's windows and drift state with saved ones. Settings stay its own."""

        def build(saved: Any) -> Engine:
            engine = self._engine.emptied()
            if tuple(saved[0]) != engine.settings.classes:
                raise ValueError(f"it was saved with the classes {saved[0]}")
            engine.restore(saved[1])
            return engine

        with self._lock:
            self._engine, self._waiting = unpack("saved monitor", data, build), []

    def _allow_weights(self) -> None:
        if drift := self._engine.settings.drift:
            drift.require_histogram("weights")

    @property
    def _columns(self) -> tuple[str, ...]:
        return self._engine.layout.columns

    def _make_room(self, scores: Any) -> None:
        """Give each model that is named in a mapping of scores its row in batches."""
        if self._classes or all(map(self._columns.__contains__, scores)):
            return
        columns = tuple(dict.fromkeys((*self._columns, *scores)))
        if len(columns) > _MAX_SCORES + 1:
            raise ValueError(f"over {_MAX_SCORES} models are named in scores; use `model` instead")
        self._flush()
        self._engine.flush()
        self._engine.layout = replace(self._engine.layout, columns=columns)

    def _flush(self) -> None:
        if not self._waiting:
            return
        scores, labels, seconds, stamps, weights, models, segments = zip(
            *self._waiting, strict=True
        )
        self._waiting = []
        if self._classes:
            by_row: Floats = np.transpose(scores)
        else:
            by_row = np.array([[own.get(name, np.nan) for own in scores] for name in self._columns])
        batch = Batch(
            by_row,
            np.array(labels, dtype=np.int16),
            time=np.array(seconds),
            stamp=np.array(stamps),
            weight=inputs.check_weights(weights, len(labels)),
            model=Names.of(models),
            segment=Names.of(segments),
        )
        self._add(batch)

    def _add(self, batch: Batch) -> None:
        self._engine.count(Decoded(batch, len(batch)))
        self._engine.add(batch, wall_clock.time())


def _name(value: object) -> str:
    """As the decoders name a model or segment, so that 1, 1.0 and "1" are one."""
    if type(value) is not str:
        value = value.value if isinstance(value, Enum) else value
        value = value.item() if isinstance(value, np.generic) else value
        value = None if str(value) == "<NA>" else value
    return as_name(value)


def _names(values: ArrayLike | None, size: int, field: str) -> Names | None:
    if values is None:
        return None
    if isinstance(values, str | int | np.generic):
        return Names(np.zeros(size, dtype=np.int32), [_name(values)])
    raw = Names.of(values if isinstance(values, list) else np.asarray(values).tolist())
    inputs.check_length(field, len(raw.codes), size)
    text = Names.of([_name(value) for value in raw.names])
    return Names(text.codes[raw.codes], text.names)
