"""The reads that histograms, windows and snapshots all offer."""

import math
from abc import ABC, abstractmethod
from typing import Any

from rocstream.scores import areas, calibration, curves, intervals, thresholds
from rocstream.scores.bins import Bins


class ScoreReads(ABC):
    """Everything that can be read from labelled scores. An undefined value is NaN.

    Each read costs time in proportion to the number of bins, unless a subclass says otherwise.
    """

    __slots__ = ()

    @abstractmethod
    def bins(self) -> Bins:
        """The events so far, as an immutable table."""

    @property
    def events(self) -> int:
        """How many events are counted, whatever their weights."""
        return self.bins().events

    @property
    def positives(self) -> int:
        return self.bins().positives

    @property
    def negatives(self) -> int:
        return self.events - self.positives

    @property
    def is_exact(self) -> bool:
        """Whether every distinct score still has a bin of its own."""
        return self.bins().level == 0

    def roc_auc(self) -> float:
        """The chance that a positive outscores a negative. A tie counts one half."""
        return areas.roc_auc(self.bins())

    def roc_auc_bounds(self) -> tuple[float, float]:
        """A range sure to hold the ROC AUC that these events have without binning."""
        return areas.roc_auc_bounds(self.bins())

    def roc_auc_std_error(self) -> float:
        """DeLong's standard error. It needs two events of each class."""
        return math.sqrt(intervals.roc_auc_variance(self.bins()))

    def roc_auc_interval(
        self, confidence: float = 0.95, method: intervals.IntervalMethod = "logit"
    ) -> tuple[float, float]:
        """A confidence interval from DeLong's standard error.

        It is built on the logit scale, and wider where few events decide the error, which
        keeps its coverage near an AUC of 1. ``"wald"`` gives the plain symmetric interval of pROC
        and SAS, clipped to [0, 1].
        """
        return intervals.roc_auc_interval(self.bins(), confidence, method)

    def partial_roc_auc(self, max_fpr: float = 0.1, standardized: bool = True) -> float:
        """The area up to `max_fpr`, by default rescaled so that chance is 0.5 and perfect is 1."""
        return areas.partial_roc_auc(self.bins(), max_fpr, standardized)

    def gini(self) -> float:
        """Twice the ROC AUC, less one."""
        return 2 * self.roc_auc() - 1

    def ks_separation(self) -> float:
        """The widest gap between the two classes' cumulative score distributions."""
        return areas.ks_separation(self.bins())

    def average_precision(self) -> float:
        """PR AUC: the mean precision at each positive's score, with ties grouped."""
        return areas.average_precision(self.bins())

    def prevalence(self) -> float:
        """The positives' share of the weight: the average precision of a random scorer."""
        return areas.prevalence(self.bins())

    def roc_curve(self) -> curves.RocCurve:
        """``fpr, tpr, thresholds``, with thresholds falling from infinity."""
        return curves.roc_curve(self.bins())

    def pr_curve(self) -> curves.PrCurve:
        """``precision, recall, thresholds``, with thresholds rising."""
        return curves.pr_curve(self.bins())

    def at_threshold(self, threshold: float) -> thresholds.OperatingPoint:
        """Counts and rates when ``score >= threshold`` is flagged.

        The counts are always exact for the result's `threshold`. That is the one asked for, unless
        it splits a bin of several scores: then it is the lowest score of that bin.
        """
        return thresholds.at_threshold(self.bins(), threshold)

    def best_threshold(
        self, criterion: str = "youden", **options: float
    ) -> thresholds.OperatingPoint:
        """The operating point that does best by one of these criteria:

        - ``"youden"``: the most recall less false positive rate.
        - ``"closest"``: nearest to the ROC curve's top left corner.
        - ``"f1"``, or ``"fbeta"`` with `beta`: the highest F-score.
        - ``"cost"`` with `fp_cost` and `fn_cost`: the least total cost.
        - ``"precision"`` with `min_precision`: the most recall at that precision or better.
        - ``"fpr"`` with `max_fpr`: the most recall at that false positive rate or less.
        - ``"top"`` with `max_flagged` or `max_share`: the most events that a review budget allows.

        The forms of ``--best-threshold`` work too, such as ``"top:100"`` or ``"top:1%"``.

        The threshold is a score that occurred, or infinity if flagging nothing is best. Of equally
        good ones the highest wins. If none meets the condition, every field is NaN.
        """
        named: Any = criterion
        written = ":" in criterion and not options
        goal = thresholds.Goal.parse(criterion) if written else thresholds.Goal(named, **options)
        return thresholds.best_threshold(self.bins(), goal)

    def brier_score(self) -> float:
        """The mean squared error. Like all calibration results it needs scores in [0, 1]."""
        return calibration.brier_score(self.bins())

    def log_loss(self) -> float:
        """The mean negative log likelihood, in nats."""
        return calibration.log_loss(self.bins())

    def expected_calibration_error(self, bands: int = 10) -> float:
        """The mean gap between score and positive rate, over equally wide bands of score."""
        return calibration.expected_calibration_error(self.bins(), bands)

    def reliability_curve(self, bands: int = 10) -> calibration.ReliabilityCurve:
        """``mean_score, positive_rate, weight, band`` for each occupied band of scores."""
        return calibration.reliability_curve(self.bins(), bands)


class FrozenScores(ScoreReads):
    """The reads over events that no longer change. Safe to share between threads."""

    __slots__ = ("_bins",)

    def __init__(self, bins: Bins) -> None:
        self._bins = bins

    def bins(self) -> Bins:
        return self._bins
