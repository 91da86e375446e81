"""Events as columns, and the checks of scores and weights that the library and decoders share."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from rocstream.arrays import Bools, Floats, Ints, as_floats
from rocstream.scores.containers import column, is_column, single, widen, widen_one
from rocstream.scores.labels import BinaryLabels

# Within these limits, products of sums of weights stay finite and above zero.
MIN_WEIGHT, MAX_WEIGHT = 1e-50, 1e50

_SIGNS = np.array([-1.0, 1.0])


class Events(NamedTuple):
    """Checked events as columns: finite scores, and weights above zero or None for all ones."""

    y_true: Bools
    y_score: Floats
    weight: Floats | None = None

    @property
    def size(self) -> int:
        return len(self.y_score)

    def take(self, rows: Ints | Bools | slice) -> Self:
        weight = None if self.weight is None else self.weight[rows]
        return type(self)(self.y_true[rows], self.y_score[rows], weight)

    def copy(self) -> Self:
        weight = None if self.weight is None else self.weight.copy()
        return type(self)(self.y_true.copy(), self.y_score.copy(), weight)

    def weights(self) -> Floats:
        return np.ones(self.size) if self.weight is None else self.weight

    def signed_weights(self) -> Floats:
        """Each event's weight, made negative where its label is."""
        signs = _SIGNS.take(self.y_true, mode="clip")
        return signs if self.weight is None else signs * self.weight

    @classmethod
    def from_lists(cls, scores: list[float], signed_weights: list[float]) -> Self:
        signed = as_floats(signed_weights)
        weight = np.abs(signed)
        return cls(signed > 0, as_floats(scores), weight if np.count_nonzero(weight != 1) else None)

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        weighted = any(part.weight is not None for part in parts)
        return cls(
            np.concatenate([part.y_true for part in parts]),
            np.concatenate([part.y_score for part in parts]),
            np.concatenate([part.weights() for part in parts]) if weighted else None,
        )


NO_EVENTS = Events(np.empty(0, dtype=bool), np.empty(0))


def check_score(y_score: Any) -> float:
    """One finite score."""
    if type(y_score) is np.float32:
        score = widen_one(y_score)
    else:
        score = float(y_score) if isinstance(y_score, float) else _number(y_score, "score")
    if not math.isfinite(score):
        raise ValueError(f"score {score} is not a finite number")
    return score


def check_scores(y_score: ArrayLike, ndim: int = 1) -> Floats:
    """Finite scores. The result may share memory with the argument."""
    scores = _numbers(y_score, "y_score", ndim)
    finite = np.isfinite(scores)
    if np.count_nonzero(finite) < finite.size:
        place = np.argwhere(~finite)[0]
        raise ValueError(f"score {scores[tuple(place)]} at row {place[0]} is not a finite number")
    return scores


def check_threshold(threshold: Any) -> float:
    """One threshold, read as a score is. It may be infinite."""
    return _number(threshold, "the threshold")


def usable_weights(weight: Any) -> Any:
    """Whether a weight, or each of an array, is zero or within the limits."""
    return (weight == 0) | ((weight >= MIN_WEIGHT) & (weight <= MAX_WEIGHT))


def check_weight(weight: Any) -> float:
    """One weight. An event of weight zero is valid and counts for nothing."""
    number = float(weight) if isinstance(weight, float) else _number(weight, "weight")
    if number and not MIN_WEIGHT <= number <= MAX_WEIGHT:
        raise ValueError(f"weight {number} is neither 0 nor between {MIN_WEIGHT} and {MAX_WEIGHT}")
    return number


def check_weights(weight: ArrayLike | None, size: int) -> Floats | None:
    """A weight for each of `size` events, from a column or one number; None for all ones."""
    if weight is None:
        return None
    weights = (
        _numbers(weight, "weight") if is_column(weight) else np.full(size, check_weight(weight))
    )
    check_length("weight", len(weights), size)
    usable = usable_weights(weights)
    if not usable.all():
        check_weight(weights[usable.argmin()])
    return None if (weights == 1).all() else weights


def check_length(name: str, length: int, size: int) -> None:
    if length != size:
        raise ValueError(f"{name} has {length} rows, but there are {size} scores")


def check_columns(
    y_true: Any, y_score: ArrayLike, weight: ArrayLike | None, labels: BinaryLabels
) -> Events:
    """Check columns: lists, tensors, numpy, pandas, Polars or Arrow. Every row is kept.

    Scores and weights may share memory with the arguments: copy them before keeping them.
    """
    scores = check_scores(y_score)
    weights = check_weights(weight, len(scores))
    check_label_count(y_true, len(scores))
    return Events(labels.positives(y_true), scores, weights)


def check_label_count(y_true: Any, size: int) -> None:
    """Call this before reading the labels, so that a refused column teaches their rule nothing."""
    check_length("y_true", len(y_true if is_column(y_true) else column(y_true, "y_true")), size)


def check_events(
    y_true: ArrayLike,
    y_score: ArrayLike,
    weight: ArrayLike | None = None,
    labels: BinaryLabels | None = None,
) -> Events:
    """`check_columns`, less the events of weight zero."""
    return without_zero_weights(check_columns(y_true, y_score, weight, labels or BinaryLabels()))


def without_zero_weights(events: Events) -> Events:
    if events.weight is None or events.weight.all():
        return events
    return events.take(events.weight > 0)


def _number(value: Any, name: str) -> float:
    try:
        return float(single(value))
    except (TypeError, ValueError, OverflowError):
        raise ValueError(f"{name} {value!r:.60} is not a number") from None


def _numbers(values: ArrayLike, name: str, ndim: int = 1) -> Floats:
    array = column(values, name, ndim)
    if array.dtype == np.float64:
        return array
    if array.dtype.kind in "mMc":
        raise ValueError(f"{name} must hold numbers, not {array.dtype}")
    try:
        return widen(np.frompyfunc(single, 1, 1)(array) if array.dtype == object else array)
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{name} must hold numbers: {error}") from None
