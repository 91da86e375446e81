"""Metrics and a drift detector for river. They need the ``river`` extra.

A prediction is a score, or a mapping from class to probability. An undefined value is NaN, and a
bad event raises ValueError and changes nothing.
"""

import math
import re
from collections import deque
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from river import base, metrics

from rocstream.drift import detector
from rocstream.drift.results import KINDS, Change, Kind
from rocstream.scores import inputs
from rocstream.scores.collector import UNIT_WEIGHT
from rocstream.scores.histogram import ScoreHistogram
from rocstream.scores.labels import EVERY_OTHER, BinaryLabels, ClassLabels
from rocstream.scores.reads import ScoreReads
from rocstream.windows.sliding import SlidingWindow

if TYPE_CHECKING:
    from rocstream.windows.tally import Tally

_NEVER_ADDED = "cannot revert an event that was not added: label, score and weight must all match"
_NO_PREDICTION: Any = object()


class _Reader:
    """Turns river's arguments into a score and a weight that is signed by the label."""

    def __init__(self, pos_val: Any, neg_val: Any = None, negative: str | None = None) -> None:
        self._pos_val = pos_val
        self._labels = BinaryLabels(None if pos_val is True else pos_val, neg_val, negative)
        self._codes = self._labels.known

    def event(self, y_true: Any, y_pred: Any, w: float) -> tuple[float, float]:
        if type(y_pred) is not float or not math.isfinite(y_pred):
            y_pred = self.score(y_pred)
        if w is not UNIT_WEIGHT:
            w = inputs.check_weight(w)
        try:
            return y_pred, w if self._codes[y_true] else -w
        except (KeyError, TypeError):
            return y_pred, w if self.is_positive(y_true) else -w

    def is_positive(self, label: Any) -> int:
        try:
            return self._codes[label]
        except (KeyError, TypeError):
            pass
        try:
            return self._labels(label)
        except ValueError as error:
            raise type(error)(re.sub(r"_label \(--\w+-label\)", "_val", str(error))) from None

    def score(self, y_pred: Any) -> float:
        if isinstance(y_pred, dict):
            if self._pos_val in y_pred:
                y_pred = y_pred[self._pos_val]
            else:  # it is spelled another way, or the model has not met the class yet
                classes = _Reader(self._pos_val, None if self._pos_val is True else EVERY_OTHER)
                y_pred = next((p for name, p in y_pred.items() if classes.is_positive(name)), 0.0)
        is_plain = type(y_pred) is float and math.isfinite(y_pred)
        return y_pred if is_plain else inputs.check_score(y_pred)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._pos_val, self._labels.neg_labels, self._labels.negative)


class _RankingMetric(metrics.base.BinaryMetric):
    neg_val: Any = None  # for pickles that are older than this argument

    def __init__(self, pos_val: Any, neg_val: Any) -> None:
        self.pos_val = pos_val
        self.neg_val = neg_val
        self._reader = _Reader(pos_val, neg_val)

    @property
    def requires_labels(self) -> bool:
        return False

    def works_with(self, model: base.Estimator) -> bool:
        return metrics.ROCAUC().works_with(model)  # classifiers and anomaly detectors


class _Cumulative(_RankingMetric):
    def __init__(
        self, pos_val: Any = True, max_bins: int | None = None, neg_val: Any = None
    ) -> None:
        super().__init__(pos_val, neg_val)
        self.max_bins = max_bins
        # Telling them apart by `max_bins` is several times faster than by isinstance.
        self._scores: Any = _new_tally() if max_bins is None else ScoreHistogram(max_bins)

    def update(self, y_true: Any, y_pred: Any, w: float = UNIT_WEIGHT) -> None:
        score, weight = self._reader.event(y_true, y_pred, w)
        if self.max_bins is not None:
            self._scores.update(weight > 0, score, w if w is UNIT_WEIGHT else abs(weight))
        elif weight:
            self._scores.change(score, weight)

    def revert(self, y_true: Any, y_pred: Any, w: float = UNIT_WEIGHT) -> None:
        """Take back any earlier update, exactly."""
        if self.max_bins is not None:
            raise ValueError("binned scores cannot be reverted: leave max_bins at None")
        score, weight = self._reader.event(y_true, y_pred, w)
        if weight:
            if not self._scores.holds(score, weight):
                raise ValueError(_NEVER_ADDED)
            self._scores.change(score, weight, take_back=True)


class ROCAUC(_Cumulative):
    """ROC AUC over every event so far.

    It is exact, and its memory grows with the distinct scores. With `max_bins` it is a
    `ScoreHistogram` in bounded memory, which cannot `revert`.

    >>> metric = ROCAUC()
    >>> for y_true, y_pred in (0, 0.1), (0, 0.4), (1, 0.35), (1, {False: 0.2, True: 0.8}):
    ...     metric.update(y_true, y_pred)
    >>> metric
    ROCAUC: 75.00%
    """

    def get(self) -> float:
        auc: float = self._scores.roc_auc()
        return auc


class AveragePrecision(_Cumulative):
    """PR AUC as in scikit-learn, over every event so far. The arguments are those of `ROCAUC`."""

    def get(self) -> float:
        return float(self._scores.average_precision())


class _Rolling(_RankingMetric):
    def __init__(self, window_size: int = 1000, pos_val: Any = True, neg_val: Any = None) -> None:
        super().__init__(pos_val, neg_val)
        self._window = SlidingWindow(window_size)
        self.window_size = self._window.size
        # A revert brings back the event that its update pushed out, so a second window is kept.
        self._history: deque[tuple[float, float]] = deque(maxlen=2 * self.window_size)
        self._events = 0

    def update(self, y_true: Any, y_pred: Any, w: float = UNIT_WEIGHT) -> None:
        score, weight = event = self._reader.event(y_true, y_pred, w)
        if weight:
            self._window.update(weight > 0, score, w if w is UNIT_WEIGHT else abs(weight))
            self._history.append(event)
            self._events += 1

    def revert(self, y_true: Any, y_pred: Any, w: float = UNIT_WEIGHT) -> None:
        """Undo an update, in time proportional to the window.

        Until the window overflows, that can be any update. After that it must be the latest, as
        an older event could not be told from an equal one that has already left.
        """
        event, history = self._reader.event(y_true, y_pred, w), self._history
        if not event[1]:
            return
        is_latest = bool(history) and history[-1] == event
        if self._events > self.window_size and not (is_latest and len(history) > self.window_size):
            raise ValueError(
                f"a window that has overflowed can revert only its latest {self.window_size} "
                "updates, newest first: give utils.Rolling a cumulative metric instead"
            )
        if is_latest:
            history.pop()
        elif event in history:
            history.remove(event)
        else:
            raise ValueError(_NEVER_ADDED)
        self._events -= 1
        scores, weights = np.array(history).reshape(-1, 2).T
        self._window = SlidingWindow(self.window_size)
        self._window.update_many(weights > 0, scores, np.abs(weights))


class RollingROCAUC(_Rolling):
    """Exact ROC AUC over the last `window_size` events."""

    def get(self) -> float:
        return self._window.roc_auc()


class RollingAveragePrecision(_Rolling):
    """Exact PR AUC as in scikit-learn, over the last `window_size` events."""

    def get(self) -> float:
        return self._window.average_precision()


class MacroROCAUC(metrics.base.MultiClassMetric):
    """The mean ROC AUC of each class against the rest, exactly, over every event so far.

    A class with no events is left out, and one that a prediction omits has probability zero.
    """

    def __init__(self, classes: Sequence[Any]) -> None:
        ClassLabels(classes)  # refuses too few, too many and repeats
        self.classes = list(classes)
        self._places = {name: place for place, name in enumerate(classes)}
        self._tallies = [_new_tally() for _ in classes]

    @property
    def requires_labels(self) -> bool:
        return False

    def works_with(self, model: base.Estimator) -> bool:
        return metrics.base.ClassificationMetric.works_with(self, model)  # no clusterers

    def update(self, y_true: Any, y_pred: Any, w: float = UNIT_WEIGHT) -> None:
        for tally, score, weight in self._by_class(y_true, y_pred, w):
            tally.change(score, weight)

    def revert(self, y_true: Any, y_pred: Any, w: float = UNIT_WEIGHT) -> None:
        events = self._by_class(y_true, y_pred, w)
        if not all(tally.holds(score, weight) for tally, score, weight in events):
            raise ValueError(_NEVER_ADDED)
        for tally, score, weight in events:
            tally.change(score, weight, take_back=True)

    def get(self) -> float:
        aucs = [auc for tally in self._tallies if not math.isnan(auc := tally.roc_auc())]
        return sum(aucs) / len(aucs) if aucs else math.nan

    def _by_class(self, y_true: Any, y_pred: Any, w: float) -> list[tuple["Tally", float, float]]:
        if not isinstance(y_pred, Mapping):
            raise ValueError(f"y_pred must map classes to scores, but is {y_pred!r:.60}")
        scores = [0.0] * len(self.classes)
        for name, score in y_pred.items():
            is_plain = type(score) is float and math.isfinite(score)
            scores[self._place(name)] = score if is_plain else inputs.check_score(score)
        true_place, weight = self._place(y_true), inputs.check_weight(w)
        return [
            (tally, scores[place], weight if place == true_place else -weight)
            for place, tally in enumerate(self._tallies)
            if weight
        ]

    def _place(self, name: Any) -> int:
        try:
            return self._places[name]
        except (KeyError, TypeError):
            return ClassLabels(self.classes)(name)


class DriftDetector(base.DriftDetector):
    """`rocstream.DriftDetector` behind river's protocol. `settings` are its keyword arguments.

    `drift_detected` is true after the one update that begins drift of one of `kinds`, and
    `changes` says what moved. Like river's detectors it then learns a new reference from the events
    that follow. With ``relearn=False`` it keeps the reference, and `changes` reports recovery too.
    """

    neg_val: Any = None  # for pickles that are older than this argument

    def __init__(
        self,
        reference: ScoreReads | None = None,
        pos_val: Any = True,
        kinds: Sequence[Kind] = KINDS,
        relearn: bool = True,
        neg_val: Any = None,
        **settings: Any,
    ) -> None:
        super().__init__()
        if not kinds or not set(kinds) <= set(KINDS):
            raise ValueError(f"kinds must be a list of {', '.join(KINDS)}, not {kinds!r:.60}")
        self.reference = reference
        self.pos_val = pos_val
        self.kinds = kinds
        self.relearn = relearn
        self.neg_val = neg_val
        self.settings = settings
        self.changes: list[Change] = []
        self._reader = _Reader(pos_val, neg_val)
        self._detector = detector.DriftDetector(reference, **settings)

    def update(self, x: Any, y_pred: Any = _NO_PREDICTION, w: float = UNIT_WEIGHT) -> None:
        """Call as ``update(score)`` like any river detector, or as ``update(y_true, y_pred)``.

        Without a label, only the kind `score` sees the event.
        """
        y_true, y_pred = (None, x) if y_pred is _NO_PREDICTION else (x, y_pred)
        score = self._reader.score(y_pred)
        label = None if y_true is None else self._reader.is_positive(y_true)
        changes = self._detector.update(label, score, w)
        if not changes and not self.changes:
            return
        self.changes = [change for change in changes if change.kind in self.kinds]
        self._drift_detected = any(change.drifting for change in self.changes)
        if self._drift_detected and self.relearn:
            self._detector.reset()


def _new_tally() -> "Tally":
    from rocstream.windows.tally import Tally  # loads numba

    return Tally()
