"""Several classes, each judged against the rest."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from rocstream.arrays import Floats
from rocstream.scores import inputs
from rocstream.scores.collector import UNIT_WEIGHT
from rocstream.scores.containers import as_array
from rocstream.scores.histogram import DEFAULT_MAX_BINS, ScoreHistogram
from rocstream.scores.labels import ClassLabels, spelling
from rocstream.scores.reads import ScoreReads

Average = Literal["macro", "weighted"]


class ClassReads:
    """Means over classes. A class whose value is undefined is left out, and `left_out` names it."""

    def __init__(self, by_class: Mapping[Any, ScoreReads]) -> None:
        self._by_class = by_class

    def __getitem__(self, name: Any) -> ScoreReads:
        """One class against the rest."""
        if name not in self._by_class:
            with suppress(ValueError):  # it may be spelled another way
                name = self.classes[ClassLabels(self.classes)(name)]
        return self._by_class[name]

    @property
    def classes(self) -> list[Any]:
        return list(self._by_class)

    @property
    def events(self) -> int:
        return next(iter(self._by_class.values())).events

    @property
    def left_out(self) -> list[Any]:
        """The classes with no events, which no mean includes."""
        return [name for name, scores in self._by_class.items() if not scores.positives]

    def roc_auc(self, average: Average = "macro") -> float:
        """The plain mean over classes, or the mean weighted by each class's prevalence."""
        return self._mean(lambda scores: scores.roc_auc(), average)

    def average_precision(self, average: Average = "macro") -> float:
        return self._mean(lambda scores: scores.average_precision(), average)

    def brier_score(self) -> float:
        """The squared errors summed over classes, as in scikit-learn. Some packages halve it."""
        return sum(scores.brier_score() for scores in self._by_class.values())

    def _mean(self, read: Callable[[ScoreReads], float], average: Average) -> float:
        if average not in ("macro", "weighted"):
            raise ValueError(f"average must be 'macro' or 'weighted', not {average!r}")
        total = weights = 0.0
        for scores in self._by_class.values():
            if not math.isnan(value := read(scores)):
                weight = scores.prevalence() if average == "weighted" else 1.0
                total, weights = total + weight * value, weights + weight
        return total / weights if weights else math.nan


class MulticlassHistogram(ClassReads):
    """A `ScoreHistogram` for each class against the rest.

    >>> histogram = MulticlassHistogram(["cat", "dog", "fox"])
    >>> histogram.update_many(["cat", "dog"], [[0.7, 0.2, 0.1], [0.4, 0.5, 0.1]])
    >>> histogram.update("dog", {"cat": 0.8, "dog": 0.1, "fox": 0.1})
    >>> histogram.roc_auc(), histogram.left_out
    (0.5, ['fox'])
    """

    def __init__(self, classes: Sequence[Any], max_bins: int | None = DEFAULT_MAX_BINS) -> None:
        self._labels = ClassLabels(classes)
        self._histograms = {name: ScoreHistogram(max_bins) for name in classes}
        super().__init__(self._histograms)

    def update(self, y_true: Any, y_score: Any, weight: float = UNIT_WEIGHT) -> None:
        """Add one event, whose scores are a list in the order of `classes` or a mapping."""
        place = self._labels(y_true)
        scores = event_scores(y_score, self._labels)
        weight = inputs.check_weight(weight)
        for index, histogram in enumerate(self._histograms.values()):
            histogram.update(index == place, scores[index], weight)

    def update_many(self, y_true: ArrayLike, y_score: Any, weight: ArrayLike | None = None) -> None:
        """Add events. One bad event raises ValueError, and none is added.

        The scores have a column for each class: by name in a data frame or a mapping, else in the
        order of `classes`. A list of class-to-score mappings also works.
        """
        places = self._labels.codes(y_true)
        scores = class_scores(y_score, self._labels)
        inputs.check_length("y_true", len(places), scores.shape[1])
        weights = inputs.check_weights(weight, len(places))
        for index, histogram in enumerate(self._histograms.values()):
            events = inputs.Events(places == index, scores[index], weights)
            histogram.add(inputs.without_zero_weights(events))

    def __add__(self, other: "MulticlassHistogram") -> "MulticlassHistogram":
        if not isinstance(other, MulticlassHistogram):
            return NotImplemented
        if {*map(spelling, self.classes)} != {*map(spelling, other.classes)}:
            raise ValueError(f"classes differ: {self.classes} and {other.classes}")
        theirs = {spelling(name): scores for name, scores in other._histograms.items()}
        return _of({name: ours + theirs[spelling(name)] for name, ours in self._histograms.items()})

    def __reduce__(self) -> tuple[Any, ...]:
        return _of, (self._histograms,)

    def __repr__(self) -> str:
        return f"<MulticlassHistogram of {self.events:,} events, macro AUC {self.roc_auc():.4f}>"


def _of(histograms: Mapping[Any, ScoreHistogram]) -> MulticlassHistogram:
    result = MulticlassHistogram(list(histograms))
    result._histograms.update(histograms)
    return result


def event_scores(y_score: Any, classes: ClassLabels) -> list[float]:
    """The finite scores of one event, in the order of the classes."""
    cells = _by_class(y_score, classes) or y_score
    if type(cells) is not list:
        cells = inputs.check_scores(cells).tolist()
    if len(cells) != len(classes.classes):
        raise ValueError(f"y_score has {len(cells)} columns for {len(classes.classes)} classes")
    return [*map(inputs.check_score, cells)]


def class_scores(y_score: Any, classes: ClassLabels) -> Floats:
    """Finite scores, with a row for each class and a column for each event."""
    size = len(classes.classes)
    is_table = getattr(y_score, "ndim", 2) == 2 or isinstance(y_score, np.ndarray)
    if is_table and (columns := _by_class(y_score, classes)) is not None:
        checked = [*map(inputs.check_scores, columns)]
        for name, scores in zip(classes.classes, checked, strict=True):
            inputs.check_length(f"the score of {name!r}", len(scores), len(checked[0]))
        return np.array(checked)
    if not isinstance(y_score, list | tuple) and (y_score := as_array(y_score)).ndim == 1:
        y_score = [*y_score]  # each cell holds the scores of an event
    if isinstance(y_score, list | tuple):
        if not y_score:
            return np.empty((size, 0))
        if {*map(type, y_score)} != {list}:
            y_score = [_by_class(event, classes) or event for event in y_score]
    scores = inputs.check_scores(y_score, ndim=2)
    if scores.shape[1] != size:
        raise ValueError(f"y_score has {scores.shape[1]} columns for {size} classes")
    by_class = np.empty(scores.shape[::-1])
    for start in range(0, len(scores), 4096):  # a transpose in blocks stays in the cache
        by_class[:, start : start + 4096] = scores[start : start + 4096].T
    return by_class


def _by_class(scores: Any, classes: ClassLabels) -> list[Any] | None:
    """The columns of a table, or the cells of a row, in class order. None if they have no names.

    Names that say nothing of the classes leave the parts in the order that they have.
    """
    if type(scores) is dict and len(scores) == len(classes.classes):
        with suppress(KeyError):
            return [scores[name] for name in classes.classes]
    if type(scores) is list or not (names := _names(scores)):
        return None
    places = classes.among(names)
    if None in places:
        numbered = names == [*range(len(names))] or places.count(None) == len(places)
        if isinstance(scores, Mapping) or not numbered:
            lacking = classes.classes[places.index(None)]
            raise ValueError(f"there is no score for the class {lacking!r} among {names!r:.200}")
        if len(names) != len(places):
            raise ValueError(f"y_score has {len(names)} columns for {len(places)} classes")
        places = [*range(len(names))]
    keys = places if isinstance(scores, tuple) else [names[at or 0] for at in places]
    return [scores[key] for key in keys]


def _names(scores: Any) -> list[Any]:
    """The names in a mapping or named tuple, or a table or row of pandas, Polars, Arrow, numpy."""
    if hasattr(scores, "keys"):
        return [*scores.keys()]
    if isinstance(scores, np.ndarray | np.void):
        return [*(scores.dtype.names or ())]
    attributes = ("column_names", "columns", "_fields", "__fields__")
    return next(([*getattr(scores, name)] for name in attributes if hasattr(scores, name)), [])
