"""What the join counts and reports about itself."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rocstream.arrays import Floats, Ints

_HOUR, _DAY = 3_600.0, 86_400.0
DELAY_BUCKETS_S = (
    *(1.0, 10.0, 60.0, 300.0, 900.0),
    *(_HOUR, 3 * _HOUR, 6 * _HOUR, 12 * _HOUR),
    *(_DAY, 3 * _DAY, 7 * _DAY, 14 * _DAY, 28 * _DAY, 56 * _DAY),
    float("inf"),
)
_BUCKETS = np.array(DELAY_BUCKETS_S)
_TOTALS = (
    *("predictions", "labels", "matched", "expired", "unmatched_labels"),
    *("repeated_predictions", "repeated_labels", "conflicting_labels", "dropped_for_space"),
)


@dataclass(frozen=True)
class JoinStats:
    """Running totals, apart from the pending counts, the sizes and `last_label_time`."""

    pending_predictions: int
    """Predictions still waiting for a label."""
    pending_labels: int
    """Labels still waiting for their first prediction."""
    predictions: int
    """Predictions taken in, not counting repeats."""
    labels: int
    """Labels taken in, not counting repeats and contradictions."""
    matched: int
    """Predictions that got a label."""
    expired: int
    """Predictions whose wait ended without a label, whether or not they became negatives."""
    unmatched_labels: int
    """Labels whose wait ended without a prediction."""
    repeated_predictions: int
    repeated_labels: int
    """Labels ignored because an earlier one said the same."""
    conflicting_labels: int
    """Labels ignored because an earlier one said otherwise."""
    dropped_for_space: int
    """Predictions and labels that were not kept because of the disk limit."""
    delay_counts: tuple[int, ...]
    """For each of `DELAY_BUCKETS_S`, the pairs whose label came at most that long after."""
    delay_sum_s: float
    last_label_time: float | None
    """The newest event time of any label."""
    disk_bytes: int
    max_bytes: int


@dataclass
class Progress:
    """All that is saved apart from the rows."""

    totals: dict[str, int] = field(default_factory=lambda: dict.fromkeys(_TOTALS, 0))
    delays: Ints = field(default_factory=lambda: np.zeros(len(_BUCKETS), np.int64))
    delay_sum_s: float = 0.0
    delays_by_label: Floats = field(default_factory=lambda: np.zeros((2, 2)))
    """For each label, how many pairs had a delay, and the sum of those."""
    last_label_time: float = -math.inf
    lost_label_stamp: float | None = None
    watermark_s: float = -math.inf
    rows_read: int = 0
    score_rows: int = 1
    stamped: bool = False
    undated: bool = False
    """Whether the last prediction had no time."""
    predictions: dict[str, int] = field(default_factory=dict)
    labels: dict[str, int] = field(default_factory=dict)

    def add_delays(self, delays_s: Floats, labels: NDArray[Any]) -> None:
        """A pair with no time has a delay of NaN, and is left out."""
        timed, before = ~np.isnan(delays_s), self.delays_by_label
        delays_s, labels = delays_s[timed], labels[timed]
        sums = [np.bincount(labels, own, before.shape[1]) for own in (None, delays_s)]
        self.delays_by_label = np.array(sums, dtype=np.float64)
        self.delays_by_label[:, : before.shape[1]] += before
        counts = np.bincount(_BUCKETS.searchsorted(delays_s), minlength=len(_BUCKETS))
        self.delays = self.delays + counts
        self.delay_sum_s += float(delays_s.sum())

    def delays_depend_on_label(self) -> bool:
        """Whether one class's labels take over a minute, and a quarter, longer than another's."""
        pairs, sums_s = self.delays_by_label
        means_s = sums_s[pairs >= 20] / pairs[pairs >= 20]
        return bool(len(means_s) and means_s.max() > max(means_s.min() + 60, 1.25 * means_s.min()))
