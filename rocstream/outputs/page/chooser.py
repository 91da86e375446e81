"""What the page needs to choose a threshold: the best for each goal, and the curves' points."""

import math

from rocstream.outputs.plots.curves import NO_EVENTS, CurvePoints
from rocstream.outputs.plots.style import Pen, Spec
from rocstream.scores.thresholds import Goal, OperatingPoint, best_threshold
from rocstream.snapshot import WindowResult

_GOALS = [
    Goal.parse(text)
    for text in (
        *("youden", "f1", "fbeta:2", "fbeta:0.5"),
        *(f"precision:{least}" for least in (0.1, 0.25, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)),
        *(f"fpr:{most}" for most in (0.001, 0.005, 0.01, 0.02, 0.05, 0.1)),
        *(f"top:{budget}" for budget in ("100", "1000", "0.1%", "1%", "5%", "10%")),
        *(f"cost:1,{miss}" for miss in (1, 5, 20, 100)),
    )
]

Point = tuple[str, float, float]
"""A threshold with every digit, as a rounded one would give other counts, then `tp` and `fp`."""


def threshold_card(scores: WindowResult, pen: Pen, steps: int) -> Spec:
    """`pen` and `steps` are those of the series' curves, whose points are these, in this order."""
    card = {"id": "threshold", "title": "Threshold"}
    bins = scores.bins()
    if not bins.has_both_classes:
        both = "A threshold can be chosen only with both positives and negatives."
        return card | {"reason": both if scores.events else NO_EVENTS}
    curve = (column.tolist() for column in CurvePoints.of(bins, steps))
    goals = dict.fromkeys([scores.goal, *_GOALS])
    chooser = {
        "curve": pen.group,
        "in_use": _point(scores.in_use),
        "goals": {_aim(goal): _point(best_threshold(bins, goal)) for goal in goals},
        "points": [_short(*point) for point in zip(*curve, strict=True)],
    }
    footnote = "A score at or above the threshold is flagged."
    if chooser["in_use"] is None:
        footnote += " These scores are not probabilities: name the one in use with --threshold."
    return card | {"chooser": chooser, "footnote": footnote}


def _point(point: OperatingPoint) -> Point | None:
    return None if math.isnan(point.threshold) else _short(point.threshold, point.tp, point.fp)


def _short(threshold: float, *weights: float) -> Point:
    tp, fp = (int(weight) if weight.is_integer() else weight for weight in weights)
    return repr(threshold), tp, fp


def _aim(goal: Goal) -> str:
    budget = f"{goal.max_flagged:,g}" if goal.max_flagged else f"{100 * (goal.max_share or 0):g}%"
    return {
        "youden": "Most recall less FPR (Youden)",
        "closest": "Nearest the ROC curve's corner",
        "f1": "Highest F1",
        "fbeta": f"Highest F{goal.beta:g}",
        "cost": f"Least cost: false alarm {goal.fp_cost:g}, miss {goal.fn_cost:g}",
        "precision": f"Precision at least {goal.min_precision}",
        "fpr": f"False positive rate at most {goal.max_fpr}",
        "top": f"Flag the top {budget}",
    }[goal.criterion]
