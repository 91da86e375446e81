"""The score distributions of the two classes."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from rocstream.arrays import Floats
from rocstream.outputs.plots.curves import Overlay, threshold_text, with_events
from rocstream.outputs.plots.style import (
    GREEN,
    GREY,
    PINK,
    Pen,
    Spec,
    axis,
    faded,
    figure,
    key,
    rounded,
)
from rocstream.scores.bins import Bins
from rocstream.scores.calibration import are_probabilities
from rocstream.scores.distribution import Distribution, distribution
from rocstream.snapshot import WindowResult

_MIN_BANDS, _MAX_BANDS = 10, 50
_MAX_TICKS = 6
_END = 0.05
_LEAST_CHANCE = 1e-12


def distribution_figure(overlay: Overlay) -> Spec:
    """One model's classes differ by colour. With several models, colour is the model's.

    Probabilities that crowd the ends of [0, 1] are spread out on a scale of log-odds.
    """
    overlay = with_events(overlay)
    alone = len(overlay) == 1
    spread = all(_crowd_the_ends(window.bins()) for window in overlay.values())
    data = [
        trace for pen, window in overlay.items() for trace in _classes(pen, window, alone, spread)
    ]
    low, high = min(trace["x"][0] for trace in data), max(trace["x"][-1] for trace in data)
    if alone:
        data += _thresholds(next(iter(overlay.values())), low, high, spread)
    return figure(
        data,
        _score_axis(low, high, spread),
        axis("Share of the class", tickformat="~%", rangemode="tozero"),
        yaxis2={"overlaying": "y", "range": [0, 1], "visible": False, "fixedrange": True},
    )


def _score_axis(low: float, high: float, spread: bool) -> Spec:
    return axis("Score, on a scale of log-odds", **_ticks(low, high)) if spread else axis("Score")


def _crowd_the_ends(bins: Bins) -> bool:
    """Whether most of the weight is near 0 or 1, in scores fine enough to be worth spreading."""
    weight = (bins.positive + bins.negative)[np.abs(bins.score - 0.5) > 0.5 - _END]
    total = bins.positive_weight + bins.negative_weight
    crowded = weight.sum() > total / 2 > weight.max(initial=0)
    return are_probabilities(bins) and len(weight) > _MAX_BANDS and bool(crowded)


def _log_odds(chance: ArrayLike) -> Floats:
    inside = np.clip(chance, _LEAST_CHANCE, 1 - _LEAST_CHANCE)
    odds: Floats = np.log(inside / (1 - inside))
    return odds


def _chance(log_odds: Floats) -> Floats:
    chance: Floats = 1 / (1 + np.exp(-log_odds))
    return chance


def _ticks(low: float, high: float) -> Spec:
    """A few round probabilities between these log-odds: powers of ten, if enough lie there."""
    powers = 10.0 ** np.arange(-12, 0)
    chances = np.concatenate([powers, [0.5], 1 - powers[::-1]])
    chances = chances[(low <= _log_odds(chances)) & (_log_odds(chances) <= high)]
    if len(chances) < 3:
        places = np.linspace(low, high, 7)[1::2]
        tails = np.array([float(f"{tail:.2g}") for tail in _chance(-np.abs(places))])
        chances = np.unique(np.where(places > 0, 1 - tails, tails))
    chances = chances[:: math.ceil(len(chances) / _MAX_TICKS)]
    return {"tickvals": rounded(_log_odds(chances)), "ticktext": [f"{p:.13g}" for p in chances]}


def _bands(bins: Bins, spread: bool, bands: int) -> Distribution:
    if spread:
        scores = _log_odds(bins.score)
        bins = replace(bins, score=scores, highest=float(scores[-1]))
    return distribution(bins, bands)


def _classes(pen: Pen, window: WindowResult, alone: bool, spread: bool) -> Iterator[Spec]:
    fewest = min(window.positives, window.negatives) or window.events
    bands = min(max(math.isqrt(fewest) // 12 * 10, _MIN_BANDS), _MAX_BANDS)
    edges, positive, negative = _bands(window.bins(), spread, bands)
    for name, shares, colour, dash in (
        ("negatives", negative, GREEN, "dot"),
        ("positives", positive, PINK, "solid"),
    ):
        if not np.isnan(shares[0]):
            line = {"color": colour if alone else pen.colour, "dash": dash}
            among_others = {"name": f"{pen.label} {name}", "fillcolor": faded(pen.colour, 0.08)}
            yield _steps(pen, name, edges, shares, spread, line) | ({} if alone else among_others)


def _steps(pen: Pen, name: str, edges: Floats, shares: Floats, spread: bool, line: Spec) -> Spec:
    ends = [*map(threshold_text, (_chance(edges) if spread else edges).tolist())]
    bands = [f"{low} to {high}" for low, high in itertools.pairwise(ends)]
    return pen.trace(
        name,
        name=name,
        legendgroup="",
        showlegend=True,
        x=edges.tolist(),
        y=rounded([*shares, shares[-1]]),
        text=[*bands, bands[-1]],
        mode="lines",
        line=line | {"width": 1.5, "shape": "hv"},
        fill="tozeroy",
        fillcolor=faded(line["color"], 0.25),
        hovertemplate=pen.hover("score %{text}", f"%{{y:.2%}} of {name}"),
        meta={"score": "text", "share": "y"},
    )


def _thresholds(window: WindowResult, low: float, high: float, spread: bool) -> Iterator[Spec]:
    roles = ("in use", window.in_use, "solid"), ("suggested", window.suggested, "dash")
    for role, point, dash in roles:
        place = float(_log_odds(point.threshold)) if spread else point.threshold
        if low <= place <= high and math.isfinite(point.threshold):
            line = {"color": GREY, "width": 1.5, "dash": dash}
            upright = {"x": [place, place], "y": [0, 1], "yaxis": "y2"}
            yield key(role, uid=dash, mode="lines", line=line, hoverinfo="skip", **upright)
