"""Drift detection on events in the order given."""

import math
from dataclasses import asdict
from datetime import datetime
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from rocstream.arrays import Floats
from rocstream.drift.feed import DriftFeed
from rocstream.drift.results import Change, DriftStatus
from rocstream.drift.settings import DriftSettings, Method
from rocstream.eventtime.times import times_s
from rocstream.packing import pack, unpack
from rocstream.scores import inputs
from rocstream.scores.bins import Bins, Budget
from rocstream.scores.collector import UNIT_WEIGHT
from rocstream.scores.inputs import Events
from rocstream.scores.labels import BinaryLabels
from rocstream.scores.reads import FrozenScores, ScoreReads

_BUDGET = Budget(2048)


class DriftDetector:
    """Tells when ranking, scores, prevalence or calibration have moved away from a reference.

    The reference is any histogram or window, or else the first stretch of the stream. The other
    arguments are those of `DriftSettings`. Changes do not depend on how events are batched.

    >>> rng = np.random.default_rng(0)
    >>> y_true = rng.random(20_000) < 0.5
    >>> y_score = rng.normal(size=20_000) + 1.5 * y_true
    >>> detector = DriftDetector()
    >>> detector.update_many(y_true, y_score)
    []
    >>> [(change.kind, change.drifting) for change in detector.update_many(y_true[::-1], y_score)]
    [('roc_auc', True)]
    """

    def __init__(
        self,
        reference: ScoreReads | None = None,
        pos_label: object = None,
        *,
        neg_label: object = None,
        false_alarm_chance: float = DriftSettings.false_alarm_chance,
        min_auc_drop: float = DriftSettings.min_auc_drop,
        min_score_shift: float = DriftSettings.min_score_shift,
        min_prevalence_change: float = DriftSettings.min_prevalence_change,
        min_brier_rise: float = DriftSettings.min_brier_rise,
        method: Method = DriftSettings.method,
    ) -> None:
        if reference is not None and not isinstance(reference, ScoreReads):
            raise ValueError(
                f"reference must be a histogram or a window, not {type(reference).__name__}"
            )
        self.settings = DriftSettings(
            false_alarm_chance,
            min_auc_drop,
            min_score_shift,
            min_prevalence_change,
            min_brier_rise,
            method,
        )
        self.pos_label = pos_label
        self._labels = BinaryLabels(pos_label, neg_label)
        self._reference = None if reference is None else reference.bins()
        self._feed = DriftFeed(self.settings, _BUDGET, self._reference)
        self._newest_s = -math.inf
        # The single events that cannot complete a block yet.
        self._scores: list[float] = []
        self._signed_weights: list[float] = []
        self._waiting_labelled = True
        self._waiting_positives = 0
        self._needs = self._feed.needs(True)

    def update(self, y_true: Any, y_score: float, weight: float = UNIT_WEIGHT) -> list[Change]:
        """Add one event, with None for no label. A bad one raises ValueError, to no effect."""
        labelled = y_true is not None
        if type(y_score) is not float or y_score - y_score != 0.0:
            y_score = inputs.check_score(y_score)
        if weight is not UNIT_WEIGHT and (weight := inputs.check_weight(weight)) not in (0.0, 1.0):
            self.settings.require_histogram("weights")
        try:
            label = self._labels.known[y_true]
        except (KeyError, TypeError):
            label = self._labels(y_true) if labelled else 0
        if not weight:
            return []
        if labelled is not self._waiting_labelled:
            self._flush()
            self._waiting_labelled, self._needs = labelled, self._feed.needs(labelled)
        self._scores.append(y_score)
        self._signed_weights.append(weight if label else -weight)
        self._waiting_positives = positives = self._waiting_positives + label
        events, needs = len(self._scores), self._needs
        if events >= needs[3] or (
            events >= needs[0] and positives >= needs[1] and events - positives >= needs[2]
        ):
            return self._flush()
        return []

    def update_many(
        self,
        y_true: ArrayLike | None,
        y_score: ArrayLike,
        weight: ArrayLike | None = None,
        *,
        time: ArrayLike | datetime | None = None,
    ) -> list[Change]:
        """Add columns of events, and return the changes that they decide, in order.

        With ``y_true=None`` only the kind `score` sees them. With `time`, a column or one time for
        all, it learns the daily and weekly cycle; the events of the newest second are then tested
        when a later one comes. One bad event raises ValueError, and none is added.
        """
        labelled, y_score = y_true is not None, inputs.check_scores(y_score)
        stamps = None if time is None else times_s(time, len(y_score))
        if y_true is None:
            y_true, labels = np.zeros(len(y_score), dtype=bool), BinaryLabels()
        events = inputs.check_events(y_true, y_score, weight, self._labels if labelled else labels)
        if stamps is not None and events.size:
            if events.size < len(stamps):
                stamps = stamps[np.asarray(weight, dtype=np.float64) > 0]
            # Events are tested in the order given, so a late one takes the newest time.
            stamps = np.maximum.accumulate(np.maximum(stamps, self._newest_s))
            self._newest_s = float(stamps[-1])
        return self._flush() + self._test(events, labelled, stamps)

    def status(self) -> DriftStatus:
        """Where each kind stands, and the latest episodes."""
        return self._feed.status()

    def reset(self) -> None:
        """End open episodes, and learn a new reference from the events that follow."""
        self._flush()
        self._feed.reset()
        self._needs = self._feed.needs(self._waiting_labelled)

    def _flush(self) -> list[Change]:
        if not self._scores:
            return []
        events = Events.from_lists(self._scores, self._signed_weights)
        self._scores, self._signed_weights, self._waiting_positives = [], [], 0
        return self._test(events, self._waiting_labelled)

    def _test(self, events: Events, labelled: bool, stamps: Floats | None = None) -> list[Change]:
        self._feed.add(events, stamps, labelled=labelled)
        if not labelled:
            self._feed.labels.seen += events.size
        changes = self._feed.advance(self._newest_s if stamps is not None else math.inf)
        self._needs = self._feed.needs(self._waiting_labelled)
        return changes

    def __reduce__(self) -> tuple[Any, ...]:
        self._flush()
        state = {
            "settings": asdict(self.settings),
            "reference": None if self._reference is None else self._reference.state(),
            "feed": self._feed.state(),
            "newest_s": self._newest_s,
        }
        return self._from_bytes, (pack("drift detector", state), self.pos_label, self._labels)

    @classmethod
    def _from_bytes(
        cls, data: bytes, pos_label: object, labels: BinaryLabels | None = None
    ) -> Self:
        state = unpack("drift detector", data, dict)
        reference = state["reference"] and FrozenScores(Bins.from_state(state["reference"]))
        detector = cls(reference, pos_label, **state["settings"])
        detector._labels, detector._newest_s = labels or detector._labels, state["newest_s"]
        detector._feed.restore(state["feed"])
        detector._needs = detector._feed.needs(True)
        return detector
