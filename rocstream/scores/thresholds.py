"""Counts at a threshold, and the choice of one. A threshold means ``score >= threshold``."""

import math
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from rocstream.arrays import Floats
from rocstream.scores import grid
from rocstream.scores.bins import Bins
from rocstream.scores.containers import single
from rocstream.scores.inputs import check_threshold

Criterion = Literal["youden", "closest", "f1", "fbeta", "cost", "precision", "fpr", "top"]

_GOAL_NUMBERS = {
    "fbeta": ("beta",),
    "cost": ("fp_cost", "fn_cost"),
    "precision": ("min_precision",),
    "fpr": ("max_fpr",),
    "top": ("max_flagged",),
}


@dataclass(frozen=True)
class OperatingPoint:
    """The confusion matrix at a threshold, in weights. An undefined rate is NaN."""

    threshold: float
    tp: float
    fp: float
    tn: float
    fn: float

    @property
    def recall(self) -> float:
        return _ratio(self.tp, self.tp + self.fn)

    tpr = sensitivity = recall

    @property
    def fpr(self) -> float:
        return _ratio(self.fp, self.fp + self.tn)

    @property
    def specificity(self) -> float:
        return _ratio(self.tn, self.fp + self.tn)

    @property
    def precision(self) -> float:
        return _ratio(self.tp, self.tp + self.fp)

    @property
    def f1(self) -> float:
        return _ratio(2 * self.tp, 2 * self.tp + self.fp + self.fn)


UNDEFINED = OperatingPoint(math.nan, math.nan, math.nan, math.nan, math.nan)


@dataclass(frozen=True)
class Goal:
    """What the best threshold should achieve. `ScoreReads.best_threshold` lists the criteria."""

    criterion: Criterion = "youden"
    beta: float = 1.0
    fp_cost: float = 1.0
    fn_cost: float = 1.0
    min_precision: float | None = None
    max_fpr: float | None = None
    max_flagged: float | None = None
    max_share: float | None = None

    def __post_init__(self) -> None:
        if self.criterion not in get_args(Criterion):
            known = ", ".join(get_args(Criterion))
            raise ValueError(f"unknown criterion {self.criterion!r}: choose from {known}")
        budgets = [value for value in (self.max_flagged, self.max_share) if value is not None]
        if self.criterion != "top":
            if budgets:
                raise ValueError("max_flagged and max_share belong to the criterion 'top'")
        elif len(budgets) != 1 or not 0 < budgets[0] < math.inf or (self.max_share or 0) > 1:
            raise ValueError(
                "the criterion 'top' needs either max_flagged above 0, "
                "or max_share above 0 and at most 1"
            )
        for name, owner, unset in (
            ("beta", "fbeta", 1),
            ("fp_cost", "cost", 1),
            ("fn_cost", "cost", 1),
            ("min_precision", "precision", None),
            ("max_fpr", "fpr", None),
        ):
            value = getattr(self, name)
            if self.criterion != owner:
                if value != unset:
                    raise ValueError(f"{name} belongs to the criterion {owner!r}")
            elif unset is None and (value is None or not 0 <= value <= 1):
                raise ValueError(f"the criterion {owner!r} needs {name} between 0 and 1")
            elif unset is not None and not 0 < value < math.inf:
                raise ValueError(f"{name} must be a number above 0, not {value}")

    @classmethod
    def parse(cls, text: str) -> "Goal":
        """From the form that ``--best-threshold`` takes.

        >>> Goal.parse("cost:1,20").fn_cost, Goal.parse("top:1%").max_share
        (20.0, 0.01)
        """
        criterion, _, rest = text.partition(":")
        names, numbers = _GOAL_NUMBERS.get(criterion, ()), rest.split(",") if rest else []
        if criterion == "top" and rest.endswith("%"):
            names, numbers = ("max_share",), [rest[:-1].strip() + "e-2"]
        try:
            options = dict(zip(names, map(float, numbers), strict=True))
        except ValueError:
            form = ":".join(filter(None, (criterion, ",".join(names).upper())))
            form = "top:COUNT or top:PERCENT%" if criterion == "top" else form
            raise ValueError(f"{text!r} should have the form {form}") from None
        if not options.get("max_flagged", 1.0).is_integer():
            raise ValueError(f"{text!r} is no whole count: for a share, write it as in top:1%")
        return cls(criterion, **options)  # type: ignore[arg-type]


def at_threshold(bins: Bins, threshold: float) -> OperatingPoint:
    threshold = check_threshold(threshold)
    index = int(bins.score.searchsorted(threshold))
    if index and _is_widened(float(bins.score[index - 1]), threshold):
        return _point(bins, index - 1, threshold)
    if index and bins.mixed[index - 1] and threshold <= bins.highest:
        lowest = float(bins.score[index - 1])
        if grid.share_bin(lowest, threshold, bins.level, bins.cuts):
            index, threshold = index - 1, lowest
    return _point(bins, index, threshold)


def _is_widened(score: float, threshold: float) -> bool:
    """Whether the threshold is a float32 score, which was widened to this decimal."""
    narrow = np.float32(threshold if abs(threshold) < 1e38 else 0)
    return float(narrow) == threshold and bool(single(narrow) == score)


def best_threshold(bins: Bins, goal: Goal) -> OperatingPoint:
    if goal.criterion == "top" and bins.events:
        return _within_budget(bins, goal)
    if not bins.has_both_classes:
        return UNDEFINED
    merit = _merit(bins, goal)
    best = merit.max()
    if best == -np.inf:
        return UNDEFINED
    # Of equally good thresholds the highest flags the fewest events.
    index = int((merit >= best - 1e-14 * abs(best)).nonzero()[0][-1])
    return _point(bins, index, float(bins.score[index]) if index < len(bins) else math.inf)


def _within_budget(bins: Bins, goal: Goal) -> OperatingPoint:
    """The lowest threshold that flags no more than the budget. Ties go together or not at all."""
    flagged = bins.tp + bins.fp
    budget = goal.max_flagged or flagged[0] * (goal.max_share or 0)
    index = int((flagged <= budget * (1 + 1e-12)).argmax())
    return _point(bins, index, float(bins.score[index]) if index < len(bins) else math.inf)


def _merit(bins: Bins, goal: Goal) -> Floats:
    """How good the threshold at each bin is, and lastly one that flags nothing."""
    tp, fp, positive, negative = bins.tp, bins.fp, bins.positive_weight, bins.negative_weight
    if goal.criterion == "cost":
        return -(goal.fp_cost * fp + goal.fn_cost * (positive - tp))
    if goal.max_fpr is not None:
        return np.where(fp / negative <= goal.max_fpr, tp, -np.inf)
    tp, fp = tp[:-1], fp[:-1]
    if goal.min_precision is not None:
        return np.where(tp / (tp + fp) >= goal.min_precision, tp, -np.inf)
    if goal.criterion == "youden":
        return tp * negative - fp * positive
    if goal.criterion == "closest":
        return -((1 - tp / positive) ** 2 + (fp / negative) ** 2)
    return tp / (goal.beta**2 * positive + tp + fp)


def _point(bins: Bins, index: int, threshold: float) -> OperatingPoint:
    tp, fp = float(bins.tp[index]), float(bins.fp[index])
    return OperatingPoint(threshold, tp, fp, bins.negative_weight - fp, bins.positive_weight - tp)


def _ratio(part: float, whole: float) -> float:
    return part / whole if whole else math.nan
