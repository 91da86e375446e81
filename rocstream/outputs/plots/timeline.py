"""ROC AUC or average precision through time, with the usual range, incidents and versions."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Literal, NamedTuple

from rocstream.batch import VERSION_FIELD
from rocstream.drift.results import Incident
from rocstream.outputs.plots.style import (
    CHANCE,
    GREEN,
    GREY,
    RED,
    NothingToDrawError,
    Pen,
    Spec,
    as_text,
    axis,
    faded,
    figure,
    hover,
    key,
    rounded,
    short_names,
)
from rocstream.outputs.subjects import ModelResults
from rocstream.outputs.wording import range_text
from rocstream.scores.bins import merge
from rocstream.scores.reads import FrozenScores
from rocstream.snapshot import SeriesResult
from rocstream.windows.history import Period

MIN_PER_CLASS = 30
"""Periods are merged until each holds this many positives and negatives."""

Measure = Literal["ROC AUC", "average precision"]

_MAX_NAMED_VERSIONS = 8


class ChartStep(NamedTuple):
    """What is drawn of one period."""

    start: float
    end: float
    events: int
    roc_auc: float
    interval: tuple[float, float]
    usual: tuple[float, float]
    average_precision: float
    prevalence: float


class ChartedHistory:
    """A series' steps, which several figures share."""

    def __init__(self, series: SeriesResult) -> None:
        self.series = series
        self._periods = _merged(series.timeline)
        self.steps = [_step(series, period) for period in self._periods]
        """They get shorter towards the present."""

    @cached_property
    def even_steps(self) -> list[ChartStep]:
        """With the short ones joined. Beside long ones, their noise would look like a change."""
        length = max((period.end - period.start for period in self.series.timeline), default=0)
        known = {step[:2]: step for step in self.steps}
        periods = _merged(self._periods, length)
        return [known.get(period[:2]) or _step(self.series, period) for period in periods]


def history_figure(
    histories: Mapping[Pen, ChartedHistory],
    model: ModelResults,
    measure: Measure = "ROC AUC",
    since: float = -math.inf,
    bands: int = 1,
    even: bool = False,
) -> Spec:
    """The first history is the subject, and is of `model`. The first `bands` get their intervals.

    The axis is time or the count of events, as the subject has it.
    """
    subject = next(iter(histories.values()))
    timed = subject.series.timed
    drawn: dict[Pen, list[ChartStep]] = {}
    for pen, history in histories.items():
        steps = [
            step for step in (history.even_steps if even else history.steps) if step.end > since
        ]
        if steps and history.series.timed == timed:
            drawn[pen] = steps
    if not drawn or (bands == 1 and not subject.steps):
        raise NothingToDrawError(f"There is no {measure} without both positives and negatives.")
    scale = 1000 if timed else 1  # Plotly reads numbers on a date axis as epoch milliseconds
    data: list[Spec] = []
    for place, (pen, steps) in enumerate(drawn.items()):
        if measure == "ROC AUC" and place < bands:
            data += _bands(pen, steps, scale, usual=place == 0)
        elif place < bands:
            data.append(_prevalence(pen, steps, scale))
        data.append(_line(pen, steps, scale, measure, faint=place >= bands))
    # A segment counts its own events, and incidents count the model's.
    if timed or subject.series.key.segment is None:
        data += _incidents(model, since, scale)
    if timed:
        data += _versions(model, since)
    return figure(
        data,
        axis("Event time (UTC)", type="date") if timed else axis("Labelled events", type="linear"),
        axis(measure[0].upper() + measure[1:]),
        yaxis2={"range": [0, 1], "visible": False, "fixedrange": True, "overlaying": "y"},
    )


def _merged(periods: Sequence[Period], length: float = 0) -> list[Period]:
    """Neighbours joined until each has enough of both classes, and is this long.

    The last takes what is left.
    """
    runs: list[list[Period]] = [[]]
    positives = negatives = 0
    for period in periods:
        runs[-1].append(period)
        positives += period.bins.positives
        negatives += period.bins.events - period.bins.positives
        if min(positives, negatives) >= MIN_PER_CLASS and period.end - runs[-1][0].start >= length:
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


def _step(series: SeriesResult, period: Period) -> ChartStep:
    scores = FrozenScores(period.bins)
    usual = series.drift and series.drift.usual_roc_auc
    return ChartStep(
        period.start,
        period.end,
        scores.events,
        scores.roc_auc(),
        scores.roc_auc_interval(),
        usual(*period) if usual else (math.nan, math.nan),
        scores.average_precision(),
        scores.prevalence(),
    )


def _middles(steps: Sequence[ChartStep], scale: int) -> list[float]:
    return [(step.start + step.end) / 2 * scale for step in steps]


def _bands(pen: Pen, steps: list[ChartStep], scale: int, usual: bool) -> Iterator[Spec]:
    ranges = {step: step.usual for step in steps if usual and not math.isnan(step.usual[0])}
    if ranges:
        names = {"name": "usual range", "legendgroup": "usual", "showlegend": True}
        yield pen.trace("usual", **names, **_area(ranges, scale, faded(GREEN, 0.16)))
    intervals = {step: step.interval for step in steps if not math.isnan(step.interval[0])}
    if intervals:
        yield pen.trace("band", **_area(intervals, scale, faded(pen.colour, 0.14)))


def _area(ranges: Mapping[ChartStep, tuple[float, float]], scale: int, colour: str) -> Spec:
    """It reaches the outer ends of the first and last steps, so that a lone step has one too."""
    steps, ends = list(ranges), list(ranges.values())
    x = [steps[0].start * scale, *_middles(steps, scale), steps[-1].end * scale]
    low, high = map(rounded, zip(ends[0], *ends, ends[-1], strict=True))
    outline = {"x": x + x[::-1], "y": high + low[::-1], "mode": "none", "hoverinfo": "skip"}
    return outline | {"fill": "toself", "fillcolor": colour}


def _prevalence(pen: Pen, steps: list[ChartStep], scale: int) -> Spec:
    line = {"x": _middles(steps, scale), "y": rounded([step.prevalence for step in steps])}
    names = {"name": "chance", "legendgroup": "chance", "showlegend": True, "legendrank": 2000}
    return pen.trace("chance", mode="lines", line=CHANCE, hoverinfo="skip", **line, **names)


def _line(pen: Pen, steps: list[ChartStep], scale: int, measure: Measure, faint: bool) -> Spec:
    def details(step: ChartStep) -> str:
        ranges = {"95% interval": step.interval, "usually": step.usual}
        known = [f"{name} {range_text(ends)}" for name, ends in ranges.items() if ends[0] >= 0]
        first = known if measure == "ROC AUC" else [f"prevalence {step.prevalence:.4f}"]
        return "<br>".join([*first, f"{step.events:,} events"])

    values = [step.roc_auc if measure == "ROC AUC" else step.average_precision for step in steps]
    when = "%{x|%Y-%m-%d %H:%M:%S}" if scale > 1 else "around event %{x:,.0f}"
    return pen.trace(
        "line",
        x=_middles(steps, scale),
        y=rounded(values),
        text=[*map(details, steps)],
        mode="lines+markers",
        line=pen.line | {"width": 1 if faint else 2},
        marker={"size": 2 if faint else 3 if len(steps) > 20 else 6},
        showlegend=bool(pen.name),
        hovertemplate=pen.hover(when, measure + " %{y:.4f}", "%{text}"),
        meta={"when": "x", measure: "y", "details": "text"},
    )


def _incidents(model: ModelResults, since: float, scale: int) -> Iterator[Spec]:
    """Each is shaded from its estimated start, and one click on the legend hides them all."""
    series = model.whole.series[0]
    now = series.timeline[-1].end if series.timeline else -math.inf
    if series.timed:
        now = max(now, series.last_event_time)  # scores can drift ahead of their labels
    shade: Spec = {"x": [], "y": []}
    alarms = []
    for incident in model.incidents:
        began, alarm, end = _moments(incident, series.timed)
        end = max(now, alarm or now) if end is None else end
        if began is None or alarm is None or end < since:
            continue
        left, right = max(began, since) * scale, end * scale
        shade["x"] += left, left, right, right, None
        shade["y"] += 0, 1, 1, 0, None
        if alarm >= since:
            alarms.append(alarm * scale)
    if shade["x"]:
        shared = {"yaxis": "y2", "legendgroup": "incident"}
        fill = {
            "mode": "none",
            "fill": "toself",
            "fillcolor": faded(RED, 0.14),
            "hoverinfo": "skip",
        }
        yield key("incident", uid="incident", **shared, **shade, **fill)
        marker = {"symbol": "triangle-down", "size": 9, "color": RED}
        places = {"x": alarms, "y": [0.97] * len(alarms), "mode": "markers", "marker": marker}
        hovering = {"showlegend": False, "hovertemplate": hover("alarm at %{x}")}
        yield key("alarm", uid="alarm", **shared, **places, **hovering)


def _moments(incident: Incident, timed: bool) -> tuple[float | None, float | None, float | None]:
    if timed:
        return incident.began_time, incident.alarm_time, incident.end_time
    return incident.began_event, incident.alarm_event, incident.end_event


def _versions(model: ModelResults, since: float) -> Iterator[Spec]:
    """An upright line where each began to serve. The latest few are named."""
    starts = sorted(
        (subject.series[0].first_event_time, subject.key.segment or "")
        for subject in model.segments
        if subject.key.field == VERSION_FIELD
    )
    starts = [(start, name) for start, name in starts if start >= since]
    if not starts:
        return
    labels = short_names([name for _, name in starts[-_MAX_NAMED_VERSIONS:]], 12)
    yield key(
        "version",
        uid="version",
        x=[x for start, _ in starts for x in (start * 1000, start * 1000, None)],
        y=[1, 0, None] * len(starts),
        text=[text for _, name in starts for text in ("", " " + as_text(labels.get(name, "")), "")],
        customdata=[as_text(name) for _, name in starts for _ in range(3)],
        yaxis="y2",
        mode="lines+text",
        textposition="top right",
        line={"color": GREY, "width": 1, "dash": "dash"},
        hovertemplate=hover("version %{customdata}", "from %{x}"),
    )
