"""Taking events one at a time, at little more than the cost of appending to a list."""

import struct
from abc import abstractmethod
from typing import Any

import numpy as np

from rocstream.arrays import Floats
from rocstream.scores import inputs
from rocstream.scores.inputs import Events
from rocstream.scores.labels import BinaryLabels
from rocstream.scores.reads import ScoreReads

WAITING_EVENTS = 16_384
UNIT_WEIGHT = 1.0
"""The default weight. Telling it by its identity spares it every check."""
_SIGNS = np.array([-1.0, 1.0])


class EventCollector(ScoreReads):
    """Checks single events and holds them in lists, until a read or a full list folds them in."""

    def __init__(self, labels: Any) -> None:
        self._labels = labels if isinstance(labels, BinaryLabels) else BinaryLabels(labels)
        self._signs: dict[Any, float] = {}  # by label
        self._scores: list[float] = []
        self._signed_weights: list[float] = []  # plus for a positive, minus for a negative

    @property
    def pos_label(self) -> object:
        return self._labels.pos_label

    def _append(self, y_true: Any, y_score: float, weight: float = UNIT_WEIGHT) -> None:
        """Add one event. A bad one raises ValueError and changes nothing."""
        # The difference is not zero for NaN and the infinities alone.
        if type(y_score) is not float or y_score - y_score:
            y_score = inputs.check_score(y_score)
        if weight is not UNIT_WEIGHT:
            weight = inputs.check_weight(weight)
        try:
            signed_weight = self._signs[y_true]
        except (KeyError, TypeError):
            signed_weight = self._learn_sign(y_true)
        if weight is not UNIT_WEIGHT:
            if not weight:
                return
            signed_weight *= weight
        scores = self._scores
        scores.append(y_score)
        self._signed_weights.append(signed_weight)
        if len(scores) >= WAITING_EVENTS:
            self._flush()

    def _append_many(self, events: Events) -> None:
        """Let a batch wait that is too small to be worth a fold of its own."""
        self._signed_weights += signed_weights(events).tolist()
        self._scores += events.y_score.tolist()
        if len(self._scores) >= WAITING_EVENTS:
            self._flush()

    def _learn_sign(self, y_true: Any) -> float:
        code = self._labels(y_true)
        if len(self._signs) < len(known := self._labels.known):
            self._signs = {label: 2.0 * code - 1 for label, code in known.items()}
        return 2.0 * code - 1

    def _flush(self) -> None:
        if not self._scores:
            return
        events = _events(self._scores, self._signed_weights)
        self._scores, self._signed_weights = [], []
        self._fold(events)

    @abstractmethod
    def _fold(self, events: Events) -> None:
        """Take in the events that were waiting."""


def signed_weights(events: Events) -> Floats:
    """Each event's weight, made negative where its label is."""
    signs = _SIGNS.take(events.y_true.view(np.uint8), mode="clip")
    return signs if events.weight is None else signs * events.weight


def _events(scores: list[float], signed_weights: list[float]) -> Events:
    signed = _column(signed_weights)
    weight = np.abs(signed)
    return Events(signed > 0, _column(scores), weight if np.count_nonzero(weight != 1) else None)


def _column(values: list[float]) -> Floats:
    column = np.empty(len(values))
    struct.Struct(f"{len(values)}d").pack_into(column.data, 0, *values)  # twice numpy's speed
    return column
