"""ROC AUC through a stream's history, with its interval and the episodes of drift."""

import math
from collections.abc import Iterator, Mapping, Sequence

from rocstream.drift.results import Episode
from rocstream.outputs.plots.style import (
    RED,
    NothingToDrawError,
    Pen,
    Spec,
    axis,
    faded,
    figure,
    key,
    rounded,
)
from rocstream.scores.bins import merge
from rocstream.scores.reads import FrozenScores
from rocstream.snapshot import SeriesResult
from rocstream.windows.history import Period

MIN_PER_CLASS = 30
"""Periods are merged until each holds this many positives and negatives."""


_SHADE = faded(RED, 0.1)


def timeline_figure(overlay: Mapping[Pen, SeriesResult]) -> Spec:
    """The axis is time or the count of events, as the first series has it."""
    periods = {pen: merged(series.timeline) for pen, series in overlay.items()}
    drawn = {pen: series for pen, series in overlay.items() if periods[pen]}
    if not drawn:
        raise NothingToDrawError("ROC AUC needs both positives and negatives.")
    timed = next(iter(drawn.values())).timed
    drawn = {pen: series for pen, series in drawn.items() if series.timed == timed}
    scale = 1000 if timed else 1  # Plotly reads numbers on a date axis as epoch milliseconds
    data: list[Spec] = []
    shapes = []
    for lane, (pen, series) in enumerate(drawn.items()):
        data += _line_and_band(pen, periods[pen], scale, timed)
        for episode, span in _spans(series, periods[pen][-1].end):
            ends = [at * scale for at in span]
            data.append(_episode(pen, episode, ends, lane))
            place = {"x0": ends[0], "x1": ends[1], "y0": 0, "y1": 1, "yref": "paper"}
            shapes.append(place | {"fillcolor": _SHADE, "line": {"width": 0}, "layer": "below"})
    if shapes:
        marker = {"symbol": "square", "size": 12, "color": faded(RED, 0.3)}
        data.append(key("drift episode", mode="markers", marker=marker))
    lanes = {"range": [max(30, 3 * len(drawn)), -1], "visible": False, "fixedrange": True}
    return figure(
        data,
        axis("Event time (UTC)", type="date") if timed else axis("Labelled events", type="linear"),
        axis("ROC AUC"),
        yaxis2=lanes | {"overlaying": "y"},
        shapes=shapes,
    )


def merged(periods: Sequence[Period]) -> list[Period]:
    """Neighbours joined until each has enough of both classes. The last takes what is left."""
    runs: list[list[Period]] = [[]]
    positives = negatives = 0
    for period in periods:
        runs[-1].append(period)
        positives += period.bins.positives
        negatives += period.bins.events - period.bins.positives
        if min(positives, negatives) >= MIN_PER_CLASS:
            runs.append([])
            positives = negatives = 0
    if len(runs) > 1:
        runs[-2:] = [runs[-2] + runs[-1]]
    joined = (
        Period(run[0].start, run[-1].end, merge([period.bins for period in run]))
        for run in runs
        if run
    )
    return [period for period in joined if period.bins.has_both_classes]


def kind_name(kind: str) -> str:
    """What drifted, in words."""
    return "ROC AUC" if kind == "roc_auc" else kind


def _line_and_band(pen: Pen, periods: list[Period], scale: int, timed: bool) -> Iterator[Spec]:
    scores = [FrozenScores(period.bins) for period in periods]
    x = [(period.start + period.end) / 2 * scale for period in periods]
    low, high = map(rounded, zip(*(own.roc_auc_interval() for own in scores), strict=True))
    # A lone period has no neighbour to draw a band to, so its band spans its own length.
    edge = x if len(x) > 1 else [periods[0].start * scale, periods[0].end * scale]
    repeats = len(edge) // len(x)
    yield pen.trace(
        "band",
        x=edge + edge[::-1],
        y=(high * repeats) + (low * repeats)[::-1],
        mode="none",
        fill="toself",
        fillcolor=faded(pen.colour, 0.18),
        hoverinfo="skip",
    )
    yield pen.trace(
        "auc",
        x=x,
        y=rounded([own.roc_auc() for own in scores]),
        customdata=[[*ends, own.events] for *ends, own in zip(low, high, scores, strict=True)],
        mode="lines+markers",
        line=pen.line,
        marker={"size": 3 if len(x) > 20 else 6},
        showlegend=bool(pen.name),
        hovertemplate=pen.hover(
            "%{x|%Y-%m-%d %H:%M:%S}" if timed else "around event %{x:,.0f}",
            "ROC AUC %{y:.4f}",
            "95% interval %{customdata[0]:.4f} to %{customdata[1]:.4f}",
            "%{customdata[2]:,} events",
        ),
    )


def _spans(series: SeriesResult, now: float) -> Iterator[tuple[Episode, tuple[float, float]]]:
    """Each episode that has a place on the axis. One that is still going runs to `now`."""
    if series.timed and math.isfinite(series.last_event_time):
        now = max(now, series.last_event_time)  # scores can drift ahead of their labels
    for episode in series.drift.episodes if series.drift else ():
        start, end = episode.start_event, episode.end_event
        span = (episode.start_time, episode.end_time) if series.timed else (start, end)
        if span[0] is not None:
            yield episode, (span[0], max(now, span[0]) if span[1] is None else span[1])


def _episode(pen: Pen, episode: Episode, ends: list[float], lane: int) -> Spec:
    """A bar along the top, whose colour says whose episode it is."""
    state = "still going" if episode.end_event is None else "over"
    return pen.trace(
        f"{episode.kind}-{episode.start_event}",
        x=[ends[0] + (ends[1] - ends[0]) * step / 10 for step in range(11)],
        y=[lane] * 11,
        yaxis="y2",
        mode="lines",
        line={"color": pen.colour, "width": 4},
        hovertemplate=pen.hover(f"{kind_name(episode.kind)} drift of {episode.size:+.3f}", state),
    )
