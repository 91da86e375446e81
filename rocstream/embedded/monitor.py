"""`Monitor`: it checks what a caller gives it, and delivers that to a pipeline."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from time import time as wall_time
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rocstream.batch import NO_LABEL, NO_NAME, Batch, Decoded
from rocstream.drift.settings import DriftSettings
from rocstream.embedded.forking import fork_safe_lock
from rocstream.embedded.naming import Naming, name_of, naming_of, with_names, with_namings
from rocstream.eventtime import times
from rocstream.eventtime.streams import Arrival, Standing
from rocstream.monitor.reference import Reference, ReferenceLike
from rocstream.monitor.routing import Layout
from rocstream.monitor.settings import (
    ANY_MODEL,
    DEFAULT_WINDOWS,
    MAX_SERIES,
    PANE_BINS,
    MonitorSettings,
)
from rocstream.packing import made, pack, unpack, upgraded_tree
from rocstream.pipeline.loop import Pipeline
from rocstream.pipeline.source import Delivery
from rocstream.scores import containers, inputs
from rocstream.scores.labels import BinaryLabels, ClassLabels
from rocstream.scores.multiclass import class_scores, event_scores
from rocstream.scores.thresholds import Goal
from rocstream.snapshot import Snapshot
from rocstream.windows.window_set import Window

_WAITING_VALUES = 6 * 8192
_MAX_SCORES = 100
_STREAM = "calls"


class Monitor:
    """Windows, drift tests and incidents for each model and segment. Any thread may call it.

    >>> monitor = Monitor(windows=["1h", 1000])
    >>> monitor.update_many([0, 0, 1], [0.1, 0.4, 0.35], model="fraud", segment="web")
    >>> monitor.update(1, 0.8, model="fraud", segment="app")
    >>> monitor.snapshot().find("fraud").windows["1000"].roc_auc()
    0.75

    Args:
        windows: durations such as ``"1h"``, counts of events, or ``"all"``.
        neg_label: the negative label or labels, if there are several; ``"*"`` for every other.
        classes: for a multiclass model; each event then has a score for each class.
        threshold: the threshold in use, or one for each model by name.
        goal: what the suggested threshold should achieve.
        drift: settings for the drift tests, or False for none.
        reference: labelled histograms for drift and for estimates: one, or one for each model.
        champion: the model that the others are compared with.
        max_series: past this many, events of the smallest segments count for their model alone.
        idle: how long in event time a series keeps its windows after its last event.
        max_bins: the budget of each pane of a time window.
        max_future_s: an event dated further past the wall clock raises ValueError.
    """

    def __init__(
        self,
        windows: Iterable[str | int | timedelta] | int = DEFAULT_WINDOWS,
        *,
        pos_label: object = None,
        neg_label: object = None,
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
        single = isinstance(windows, str | int | timedelta)
        self._settings = MonitorSettings(
            windows=tuple(map(Window.parse, [windows] if single else windows)),  # type: ignore[arg-type]
            classes=tuple(str(containers.single(name)) for name in classes),
            thresholds={name_of(it): inputs.check_threshold(at) for it, at in threshold.items()},
            goal=goal or Goal(),
            drift=DriftSettings() if drift is True else drift or None,
            champion=None if champion is None else name_of(champion),
            max_series=max_series,
            idle_s=None if idle is None else times.duration_s(idle),
            max_bins=max_bins,
        )
        self._reference = None if reference is None else Reference.of(reference)
        self._classes = ClassLabels(list(classes)) if len(classes) else None
        self._labels = self._classes or BinaryLabels(pos_label, neg_label)
        self._max_future_s = max_future_s
        self._columns: tuple[str, ...] = (NO_NAME,)
        self._pipeline = self._new_pipeline(self._columns)
        self._namings: dict[Any, Naming] = {}
        # The scores, label, time, arrival, weight and naming of each single event, in a row.
        self._waiting: list[Any] = []
        self._lock = fork_safe_lock()

    def _new_pipeline(self, columns: tuple[str, ...]) -> Pipeline:
        layout = Layout(columns, self._settings.classes)
        return Pipeline(self._settings, layout, self._reference)

    def update(
        self,
        y_true: Any,
        y_score: Any,
        weight: float = 1.0,
        *,
        time: str | float | datetime | None = None,
        model: str | None = None,
        segment: str | Mapping[str, Any] | None = None,
        version: str | None = None,
    ) -> None:
        """Add one event. A bad one raises ValueError and changes nothing.

        `y_score` is a number, a mapping of several models' names to their scores, or with
        `classes` a score for each class. `segment` is a name, or a mapping of fields to names.
        An event with no `time` is dated now, unless it comes amid events that have times.
        """
        if type(weight) is not float or weight != 1.0:
            weight = inputs.check_weight(weight)
            self._allow_weights(weight != 1)
        if type(y_score) is not float or not math.isfinite(y_score) or self._classes:
            y_score = self._one_event_scores(y_score)
        arrival_s = wall_time()
        seconds = math.nan if time is None else times.time_s(time)
        if seconds > arrival_s:
            times.check_not_future(seconds, self._max_future_s)
        try:
            naming = self._namings[model, segment, version]
        except (KeyError, TypeError):
            naming = naming_of(model, segment, version, self._namings)
        with self._lock:
            if type(y_score) is dict:
                self._check_room(y_score)
            try:
                label = self._labels.known[y_true]
            except (KeyError, TypeError):
                label = self._labels(y_true)
            if type(y_score) is dict:
                self._make_room(y_score)
            self._waiting += (y_score, label, seconds, arrival_s, weight, naming)
            if len(self._waiting) >= _WAITING_VALUES:
                self._flush()

    def _one_event_scores(self, y_score: Any) -> Any:
        if self._classes:
            return event_scores(y_score, self._classes)
        if not isinstance(y_score, Mapping):
            return inputs.check_score(y_score)
        checked = {name: inputs.check_score(score) for name, score in y_score.items()}
        return self._by_model(checked)

    def _by_model(self, scores: Mapping[Any, Any]) -> dict[str, Any]:
        if not scores:
            raise ValueError("y_score is an empty mapping")
        if isinstance(self._labels, BinaryLabels) and not scores.keys() <= {*self._columns}:
            self._labels.refuse_classes(scores)
        return {name_of(name): score for name, score in scores.items()}

    def update_many(
        self,
        y_true: ArrayLike | None,
        y_score: Any,
        weight: ArrayLike | None = None,
        *,
        time: ArrayLike | datetime | None = None,
        model: ArrayLike | None = None,
        segment: ArrayLike | Mapping[str, ArrayLike] | None = None,
        version: ArrayLike | None = None,
    ) -> None:
        """Add columns of events. One bad event raises ValueError, and none is added.

        `time`, `model`, `version` and each segment are columns, or one value for all. With
        `y_true` None the scores are unlabelled, and count only for score drift and for estimates.
        """
        scores: Any
        if self._classes:
            scores = class_scores(y_score, self._classes)
            size = scores.shape[1]
        else:
            named = y_score if isinstance(y_score, Mapping) else {NO_NAME: y_score}
            scores = {name: inputs.check_scores(column) for name, column in named.items()}
            size = len(next(iter(scores.values()), ()))
            for name, column in scores.items():
                inputs.check_length(f"the score of {name!r}", len(column), size)
            scores = self._by_model(scores)
        weights, seconds = inputs.check_weights(weight, size), None
        self._allow_weights(weights is not None)
        if time is not None:
            seconds = times.times_s(time, size)
            times.check_not_future(seconds.max(initial=0), self._max_future_s)
        unlabelled = np.full(size, NO_LABEL, dtype=np.int16)
        batch = Batch(
            np.empty((0, size)), unlabelled, seconds, None if weights is None else weights.copy()
        )
        batch = with_names(batch, model, segment, version)
        with self._lock:
            self._check_room(() if self._classes else scores)
            if y_true is not None:
                inputs.check_label_count(y_true, size)
                batch = replace(batch, label=self._labels.codes(y_true))
            self._flush()
            if not self._classes:
                self._make_room(scores)
                lacking = np.broadcast_to(np.nan, size)
                scores = np.array([scores.get(name, lacking) for name in self._columns])
            self._deliver(replace(batch, scores=scores), wall_time())

    def snapshot(self) -> Snapshot:
        """The results now. A series that has not changed since the last call costs little."""
        with self._lock:
            return self._up_to_date().snapshot()

    def reset_reference(
        self, model: str | None = None, segment: str | Mapping[str, Any] | None = None
    ) -> None:
        """Accept the present as normal: for all models or one, in every segment or in one."""
        places = segment.items() if isinstance(segment, Mapping) else [(None, segment)]
        with self._lock:
            for field, name in places:
                named = (None if it is None else name_of(it) for it in (model, field, name))
                self._up_to_date().reset(*named)

    def to_bytes(self) -> bytes:
        """The windows and drift state, for `restore`."""
        with self._lock:
            saved = {
                "classes": self._settings.classes,
                "tree": made(self._up_to_date().state()),
                "columns": self._columns,
                "negative": getattr(self._labels, "negative", None),
            }
            return pack("saved monitor", saved)

    def restore(self, data: bytes) -> None:
        """Replace this monitor's windows and drift state with saved ones. Settings stay its own."""

        def take_up(saved: dict[str, Any]) -> None:
            if tuple(saved["classes"]) != self._settings.classes:
                raise ValueError(f"it was saved with the classes {saved['classes']}")
            columns = tuple(saved["columns"] or (NO_NAME,))
            pipeline = self._new_pipeline(columns)
            pipeline.restore(upgraded_tree(saved["tree"]))
            if isinstance(labels := self._labels, BinaryLabels):
                self._labels = BinaryLabels(labels.pos_label, labels.neg_labels, saved["negative"])
            self._pipeline, self._columns, self._waiting = pipeline, columns, []

        with self._lock:
            unpack("saved monitor", data, take_up)

    def _allow_weights(self, weighted: bool) -> None:
        if weighted and self._settings.drift:
            self._settings.drift.require_histogram("weights")

    def _check_room(self, models: Iterable[str]) -> None:
        if len({*self._columns, *models}) > _MAX_SCORES + 1:
            raise ValueError(f"over {_MAX_SCORES} models are named in scores; use `model` instead")

    def _make_room(self, models: Iterable[str]) -> None:
        """Give each model that is named in a mapping of scores its row in batches."""
        if not all(map(self._columns.__contains__, models)):
            self._flush()
            self._columns = tuple(dict.fromkeys((*self._columns, *models)))
            self._pipeline.name_scores(self._columns)

    def _up_to_date(self) -> Pipeline:
        self._flush()
        self._pipeline.advance([Standing(_STREAM)])
        return self._pipeline

    def _flush(self) -> None:
        if not self._waiting:
            return
        scores, labels, seconds, arrivals, weights, namings = (
            self._waiting[at::6] for at in range(6)
        )
        self._waiting = []
        if self._classes:
            by_row = np.transpose(scores)
        elif len(self._columns) == 1 and dict not in {*map(type, scores)}:
            by_row = np.array([scores])
        else:
            named = [it if type(it) is dict else {NO_NAME: it} for it in scores]
            by_row = np.array([[it.get(name, np.nan) for it in named] for name in self._columns])
        batch = Batch(
            by_row,
            np.array(labels, dtype=np.int16),
            time=np.array(seconds),
            weight=None if weights.count(1.0) == len(weights) else np.array(weights),
        )
        self._deliver(with_namings(batch, namings), np.array(arrivals))

    def _deliver(self, batch: Batch, arrival: Arrival) -> None:
        self._pipeline.take(Delivery(Decoded(batch, len(batch)), _STREAM, arrival))
        self._pipeline.advance([Standing(_STREAM)])
