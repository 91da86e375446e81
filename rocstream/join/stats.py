"""What the join counts and reports about itself."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rocstream.arrays import Bools, Floats, Ints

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
    "unknown_outcomes",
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
    """Labels that came alone, and said the same as an earlier one."""
    conflicting_labels: int
    """Labels that said otherwise than an earlier one. The latest of them stands."""
    dropped_for_space: int
    """Predictions and labels that were not kept because of the disk limit."""
    delay_counts: tuple[int, ...]
    """For each of `DELAY_BUCKETS_S`, the pairs whose label came at most that long after."""
    delay_sum_s: float
    last_label_time: float | None
    """The newest event time of any label."""
    disk_bytes: int
    max_bytes: int
    unknown_outcomes: int = 0
    """Of the matched predictions, those left out because their label is "unknown"."""
    late_labels: int = 0
    """An estimate of the labels that came after their prediction's wait had ended."""
    wait_needed_s: float | None = None
    """The wait that would have served 99% of the labels, if the present one does not."""


@dataclass
class JoinProgress:
    """All that is saved apart from the rows."""

    totals: dict[str, int] = field(default_factory=lambda: dict.fromkeys(_TOTALS, 0))
    delays: Ints = field(default_factory=lambda: np.zeros(len(_BUCKETS), np.int64))
    delay_sum_s: float = 0.0
    last_label_time: float = -math.inf
    lost_label_stamp: float | None = None
    watermark_s: float = -math.inf
    rows_read: int = 0
    score_rows: int = 1
    fields: list[str] = field(default_factory=list)
    """The keys of `Batch.by_each` that the predictions' records have room for."""
    label_lead_s: float = 0.0
    """The longest that a label has come before its prediction."""
    stamped: bool = False
    undated: bool = False
    """Whether the last prediction had no time."""
    predictions: dict[str, int] = field(default_factory=dict)
    labels: dict[str, int] = field(default_factory=dict)
    feed: dict[str, Any] | None = None
    """The state of the `LabelFeed`."""

    def count(self, total: str, rows: Bools) -> None:
        self.totals[total] += int(np.count_nonzero(rows))

    def add_delays(self, delays_s: Floats) -> None:
        """A pair with no time has a delay of NaN, and is left out."""
        delays_s = np.maximum(delays_s[~np.isnan(delays_s)], 0.0)
        delays_s.sort()
        running = delays_s.searchsorted(_BUCKETS, "right")
        self.delays = self.delays + running
        self.delays[1:] -= running[:-1]
        self.delay_sum_s += float(delays_s.sum())
