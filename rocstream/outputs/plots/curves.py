"""ROC and precision-recall curves, with their operating points."""

import math
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from rocstream.arrays import Floats, Ints
from rocstream.outputs.plots.style import (
    CHANCE,
    GREY,
    UNIT_RANGE,
    NothingToDrawError,
    Pen,
    Spec,
    axis,
    figure,
    key,
    rounded,
)
from rocstream.scores.bins import Bins
from rocstream.snapshot import WindowResult

Overlay = Mapping[Pen, WindowResult]

NO_EVENTS = "No labelled event is in this window."

STEPS = 100
"""Curves are drawn in about three times this many steps."""

_IN_USE: Spec = {"symbol": "circle", "size": 10}
_SUGGESTED: Spec = {"symbol": "diamond-open", "size": 11, "line": {"width": 2}}
_ROC_RATES = "false positive rate", "true positive rate"
_PR_RATES = "recall", "precision"


class CurvePoints(NamedTuple):
    """The points of both curves, from flagging nothing to flagging every event."""

    threshold: Floats
    tp: Floats
    fp: Floats

    @classmethod
    @lru_cache(maxsize=8)  # both curves and the threshold chooser ask for the same ones
    def of(cls, bins: Bins, steps: int) -> "CurvePoints":
        """Enough of them to keep the shape of both. The bins must hold both classes."""
        every = cls(np.append(bins.score, np.inf)[::-1], bins.tp[::-1], bins.fp[::-1])
        kept = np.union1d(
            _thin(every.fpr, every.recall, steps), _thin(every.recall, every.precision, steps // 2)
        )
        return cls(*(column[kept] for column in every))

    @property
    def recall(self) -> Floats:
        recall: Floats = self.tp / self.tp[-1]
        return recall

    @property
    def fpr(self) -> Floats:
        fpr: Floats = self.fp / self.fp[-1]
        return fpr

    @property
    def precision(self) -> Floats:
        """Flagging nothing has none, so the curve starts level with its first real point."""
        precision = self.tp[1:] / (self.tp[1:] + self.fp[1:])
        return np.append(precision[0], precision)


def roc_figure(overlay: Overlay, steps: int = STEPS) -> Spec:
    data = [diagonal("chance")]
    for pen, window in _with_both_classes(overlay).items():
        points = CurvePoints.of(window.bins(), steps)
        data.append(_curve(pen, points.fpr, points.recall, points.threshold, _ROC_RATES, "linear"))
        data += _markers(pen, window, "fpr", "tpr", _ROC_RATES)
    return figure(
        [*data, *_keys(data)],
        axis("False positive rate", range=UNIT_RANGE),
        axis("True positive rate (recall)", range=UNIT_RANGE),
    )


def pr_figure(overlay: Overlay, steps: int = STEPS) -> Spec:
    data = []
    overlay = _with_both_classes(overlay)
    for pen, window in overlay.items():
        points = CurvePoints.of(window.bins(), steps)
        # A straight line between two points would promise precision that no threshold gives.
        data.append(_curve(pen, points.recall, points.precision, points.threshold, _PR_RATES, "vh"))
        data += _markers(pen, window, "recall", "precision", _PR_RATES)
    return figure(
        [*_chance_levels(overlay), *data, *_keys(data)],
        axis("Recall", range=UNIT_RANGE),
        axis("Precision", range=UNIT_RANGE),
    )


def diagonal(name: str) -> Spec:
    line = {"mode": "lines", "line": CHANCE, "hoverinfo": "skip", "legendrank": 2000}
    return key(name, x=[0, 1], y=[0, 1], uid="diagonal", **line)


def threshold_text(threshold: float) -> str:
    """Six digits, or all of them where fewer would pass for a whole number.

    >>> threshold_text(0.123456789), threshold_text(0.99999999)
    ('0.123457', '0.99999999')
    """
    if threshold == math.inf:
        return "above every score"
    short = f"{threshold:.6g}"
    return repr(threshold).removesuffix(".0") if float(short).is_integer() else short


def _thin(x: Floats, y: Floats, steps: int) -> Ints:
    """The indices of points that keep a curve's shape. `x` must not fall.

    They are spaced evenly along the curve and along `x`, and include both ends of every jump.
    """
    if len(x) <= 3 * steps:
        return np.arange(len(x))
    strides = np.abs(np.diff(x)) + np.abs(np.diff(y))
    length = np.append(0, strides.cumsum())
    marks = np.linspace(0, 1, steps, endpoint=False)
    jumps = (strides > length[-1] / steps).nonzero()[0]
    along = length.searchsorted(marks * length[-1])
    return np.unique(np.concatenate([along, x.searchsorted(marks), jumps, jumps + 1, [len(x) - 1]]))


def with_events(overlay: Overlay) -> Overlay:
    drawn = {pen: window for pen, window in overlay.items() if window.events}
    if not drawn:
        raise NothingToDrawError(NO_EVENTS)
    return drawn


def _with_both_classes(overlay: Overlay) -> Overlay:
    overlay = with_events(overlay)
    drawn = {pen: window for pen, window in overlay.items() if window.bins().has_both_classes}
    if not drawn:
        raise NothingToDrawError("A curve needs both positives and negatives.")
    return drawn


def _curve(
    pen: Pen, x: Floats, y: Floats, thresholds: Floats, rates: tuple[str, str], shape: str
) -> Spec:
    return pen.trace(
        "curve",
        x=rounded(x),
        y=rounded(y),
        text=[*map(threshold_text, thresholds.tolist())],
        mode="lines",
        line=pen.line | {"shape": shape},
        showlegend=bool(pen.name),
        hovertemplate=_hover(pen, rates),
        meta={"threshold": "text", rates[0]: "x", rates[1]: "y"},
    )


def _hover(pen: Pen, rates: tuple[str, str], role: str = "") -> str:
    return pen.hover(f"threshold %{{text}}{role}", rates[1] + " %{y:.4f}", rates[0] + " %{x:.4f}")


def _markers(
    pen: Pen, window: WindowResult, x_rate: str, y_rate: str, rates: tuple[str, str]
) -> Iterator[Spec]:
    roles = ("in use", window.in_use, _IN_USE), ("suggested", window.suggested, _SUGGESTED)
    for role, point, marker in roles:
        x, y = getattr(point, x_rate), getattr(point, y_rate)
        if not math.isnan(x + y):
            yield pen.trace(
                marker["symbol"],
                x=[x],
                y=[y],
                text=[threshold_text(point.threshold)],
                mode="markers",
                marker=marker | {"color": pen.colour},
                cliponaxis=False,
                hovertemplate=_hover(pen, rates, f" ({role})"),
            )


def _keys(data: list[Spec]) -> Iterator[Spec]:
    symbols = {trace["marker"]["symbol"] for trace in data if "marker" in trace}
    for role, marker in ("in use", _IN_USE), ("suggested", _SUGGESTED):
        if marker["symbol"] in symbols:
            yield key(role, mode="markers", marker=marker | {"color": GREY})


def _chance_levels(overlay: Overlay) -> Iterator[Spec]:
    """One line if all have the same prevalence, else one in each colour."""
    levels = {pen: round(window.prevalence(), 6) for pen, window in overlay.items()}
    shared = len(set(levels.values())) == 1
    for pen, level in levels.items():
        yield pen.trace(
            "chance",
            x=[0, 1],
            y=[level, level],
            mode="lines",
            line=CHANCE if shared else CHANCE | {"color": pen.colour},
            hoverinfo="skip",
            **({"legendgroup": "chance"} if shared else {}),
        )
        if shared:
            break
    yield key("chance", mode="lines", line=CHANCE, legendgroup="chance", legendrank=2000)
