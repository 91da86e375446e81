"""A model's segments, each with its ROC AUC beside its usual one."""

import math
from collections.abc import Iterator, Sequence

from rocstream.outputs.plots.style import (
    BLUE,
    CHANCE,
    GREY,
    RED,
    NothingToDrawError,
    Spec,
    as_text,
    axis,
    figure,
    hover,
    key,
    rounded,
    short_names,
)
from rocstream.outputs.subjects import RankedSegment, WindowScores
from rocstream.outputs.wording import number_text, range_text, segment_name
from rocstream.scores.multiclass import ClassReads

MAX_SEGMENTS = 15
_MAX_NAME_CHARS = 18


def segments_figure(
    whole: WindowScores, segments: Sequence[RankedSegment], limit: int = MAX_SEGMENTS
) -> Spec:
    """The first `limit` segments that have a ROC AUC."""
    shown = [segment for segment in segments if not math.isnan(segment.roc_auc)][:limit]
    if not shown:
        raise NothingToDrawError(
            "No segment has both positives and negatives in this window."
            if segments
            else "This model has no segments."
        )
    overall, ends = whole.roc_auc(), [len(shown) - 0.5, -0.5]
    upright = {"x": [overall] * 2, "y": ends, "mode": "lines", "hoverinfo": "skip"}
    data = [key("whole model", line=CHANCE | {"width": 1.5}, uid="whole", **upright)]
    for fell in (False, True):
        if rows := {row: one for row, one in enumerate(shown) if _has_fallen(one) == fell}:
            data.append(_dots(rows, fell))
    data += _changes(shown)
    title = "Macro ROC AUC" if isinstance(whole, ClassReads) else "ROC AUC, with its 95% interval"
    # An axis fitted to a trifling gap would make it look large.
    nearby = [overall - 0.02, min(overall + 0.02, 1)]
    # Rows go by number, as Plotly would read some names as dates.
    short = short_names(map(_name, shown), _MAX_NAME_CHARS)
    names = [as_text(short[_name(segment)]) for segment in shown]
    ticks = {"tickvals": [*range(len(shown))], "ticktext": names}
    return figure(
        data,
        axis(title, autorangeoptions={"include": nearby}),
        axis("", range=ends, fixedrange=True, ticklabelstandoff=6, **ticks),
    )


def _changes(segments: Sequence[RankedSegment]) -> Iterator[Spec]:
    """Where each usually is and, as a long window hides a fall, where the fallen are now."""
    usual = {row: segment.subject.usual_roc_auc for row, segment in enumerate(segments)}
    recent = {
        row: usual[row] + segment.subject.roc_auc_change
        for row, segment in enumerate(segments)
        if _has_fallen(segment)
    }
    for name, values, marker in (
        ("usual", usual, {"symbol": "line-ns-open", "size": 12, "color": GREY}),
        ("recent", recent, {"symbol": "x-thin-open", "size": 8, "color": RED}),
    ):
        if known := {row: value for row, value in values.items() if not math.isnan(value)}:
            places = {"x": rounded([*known.values()]), "y": list(known), "mode": "markers"}
            style = {"marker": marker | {"line": {"width": 2}}, "hoverinfo": "skip"}
            yield key(name, uid=name, **places, **style)


def _has_fallen(segment: RankedSegment) -> bool:
    return segment.is_cause or "roc_auc" in segment.subject.kinds("drifting")


def _name(segment: RankedSegment) -> str:
    return segment_name(segment.subject.key.field, segment.subject.key.segment or "")


def _dots(rows: dict[int, RankedSegment], fell: bool) -> Spec:
    colour = RED if fell else BLUE
    segments = rows.values()
    return {
        "type": "scatter",
        "uid": "drifting" if fell else "steady",
        "name": "drifting",
        "showlegend": fell,
        "x": [segment.roc_auc for segment in segments],
        "y": list(rows),
        "text": [*map(_description, segments)],
        "mode": "markers",
        "marker": {"color": colour, "size": 9, "symbol": "square" if fell else "circle"},
        "error_x": {
            "array": [_interval(segment)[1] - segment.roc_auc for segment in segments],
            "arrayminus": [segment.roc_auc - _interval(segment)[0] for segment in segments],
            "color": colour,
            "thickness": 1.5,
            "width": 3,
        },
        "hovertemplate": hover("%{text}"),
    }


def _interval(segment: RankedSegment) -> tuple[float, float]:
    scores = segment.scores
    return (math.nan, math.nan) if isinstance(scores, ClassReads) else scores.interval


def _description(segment: RankedSegment) -> str:
    interval, usual = _interval(segment), segment.subject.usual_roc_auc
    lines = [f"<b>{as_text(_name(segment))}</b>", f"ROC AUC {segment.roc_auc:.4f}"]
    lines += [f"95% interval {range_text(interval)}"] * (not math.isnan(interval[0]))
    lines += [f"usually {number_text(usual)}"] * (not math.isnan(usual))
    return "<br>".join([*lines, f"{segment.scores.events:,} events"])
