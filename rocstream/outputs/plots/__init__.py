"""The page's views as Plotly figures, for notebooks.

>>> from rocstream import ScoreHistogram
>>> histogram = ScoreHistogram()
>>> histogram.update_many([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8])
>>> roc({"fraud": histogram}).data[1].y
(0.0, 0.5, 0.5, 1.0, 1.0)

Where there is nothing to draw, as for a curve of one class, a ValueError gives the reason.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from rocstream.outputs.plots.calibration import reliability_figure
from rocstream.outputs.plots.classes import distribution_figure
from rocstream.outputs.plots.curves import Overlay, pr_figure, roc_figure
from rocstream.outputs.plots.ranking import MAX_SEGMENTS, segments_figure
from rocstream.outputs.plots.style import NothingToDrawError, Pen, Spec, pens
from rocstream.outputs.plots.timeline import ChartedHistory, history_figure
from rocstream.outputs.subjects import models_of
from rocstream.scores.multiclass import ClassReads
from rocstream.scores.reads import ScoreReads
from rocstream.scores.thresholds import UNDEFINED, Goal
from rocstream.snapshot import SeriesKey, SeriesResult, Snapshot, WindowResult

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

__all__ = ["distribution", "history", "pr", "reliability", "roc", "segments"]

Scores = ScoreReads | Mapping[Any, ScoreReads] | ClassReads | Snapshot


def roc(
    scores: Scores,
    *,
    threshold: float | None = None,
    goal: Goal | None = None,
    window: str | None = None,
) -> "Figure":
    """ROC curves, with the threshold in use and the suggested one marked.

    Args:
        scores: a histogram or window, several by name, a multiclass histogram, or a snapshot.
        threshold: the one in use. By default a snapshot's own, or 0.5 for probabilities.
        goal: what the suggestion should achieve. By default a snapshot's own, or Youden's.
        window: which of a snapshot's windows. By default its first.
    """
    return _figure(roc_figure(_overlay(scores, window, threshold, goal)))


def pr(
    scores: Scores,
    *,
    threshold: float | None = None,
    goal: Goal | None = None,
    window: str | None = None,
) -> "Figure":
    """Precision-recall curves over their chance level. The arguments are those of `roc`."""
    return _figure(pr_figure(_overlay(scores, window, threshold, goal)))


def distribution(
    scores: Scores,
    *,
    threshold: float | None = None,
    goal: Goal | None = None,
    window: str | None = None,
) -> "Figure":
    """The scores of positives and of negatives. The arguments are those of `roc`."""
    return _figure(distribution_figure(_overlay(scores, window, threshold, goal)))


def reliability(scores: Scores, *, window: str | None = None) -> "Figure":
    """The share of positives against the mean score, in each tenth of [0, 1]."""
    return _figure(reliability_figure(_overlay(scores, window)))


def history(snapshot: Snapshot, model: str | None = None) -> "Figure":
    """ROC AUC over time with its 95% band, for one model or for all.

    The usual range, the incidents and the versions are those of the first model that is drawn.
    """
    drawn = _unsegmented(snapshot, model)
    first = models_of(snapshot)[next(iter(drawn.values())).key.model]
    histories = {pen: ChartedHistory(series) for pen, series in drawn.items()}
    return _figure(history_figure(histories, first, bands=len(drawn)), width=None)


def segments(
    snapshot: Snapshot,
    model: str | None = None,
    *,
    window: str | None = None,
    limit: int = MAX_SEGMENTS,
) -> "Figure":
    """The `limit` segments with the largest part in the change, by default of the first model.

    Where no change is known, they are those with the lowest ROC AUC.
    """
    if limit < 1:
        raise ValueError(f"limit must be at least 1, not {limit}")
    results = models_of(snapshot)[next(iter(_unsegmented(snapshot, model).values())).key.model]
    window = _window(snapshot, window)
    spec = segments_figure(results.whole.windows[window], results.ranked_segments(window), limit)
    return _figure(spec, height=max(120 + 22 * min(limit, len(results.segments)), 260))


def _figure(spec: Spec, width: int | None = 620, height: int = 460) -> "Figure":
    from plotly.graph_objects import Figure

    return Figure(spec).update_layout(template="plotly_white", width=width, height=height)


def _window(snapshot: Snapshot, window: str | None) -> str:
    if window is not None and window not in snapshot.windows:
        raise ValueError(f"there is no window {window!r}: choose from {list(snapshot.windows)}")
    return window or snapshot.windows[0]


def _unsegmented(snapshot: Snapshot, model: str | None) -> dict[Pen, SeriesResult]:
    if not isinstance(snapshot, Snapshot):
        raise TypeError(f"this view needs a monitor's snapshot(), not a {type(snapshot).__name__}")
    wholes = [series for series in snapshot.series if series.key.segment is None]
    if not wholes:
        raise NothingToDrawError("No event has come yet.")
    models = list(dict.fromkeys(series.key.model for series in wholes))
    if model is not None and model not in models:
        raise ValueError(f"there is no model {model!r}: choose from {models}")

    def name(key: SeriesKey) -> str:
        if key.class_name is None:
            return key.model
        return f"{key.model}: " * (len(models) > 1) + key.class_name

    drawn = zip(pens(name(series.key) for series in wholes), wholes, strict=True)
    return {pen: series for pen, series in drawn if model in (None, series.key.model)}


def _overlay(
    scores: Scores, window: str | None, threshold: float | None = None, goal: Goal | None = None
) -> Overlay:
    if isinstance(scores, Snapshot):
        wholes, window = _unsegmented(scores, None), _window(scores, window)
        scores = {pen.name: series.windows[window] for pen, series in wholes.items()}
    elif window is not None:
        raise ValueError("only a snapshot has windows to choose from")
    elif isinstance(scores, ClassReads):
        scores = {name: scores[name] for name in scores.classes}
    elif not isinstance(scores, Mapping):
        scores = {"": scores}
    drawn = zip(pens(map(str, scores)), scores.values(), strict=True)
    return {pen: _result(reads, threshold, goal) for pen, reads in drawn}


def _result(scores: ScoreReads, threshold: float | None, goal: Goal | None) -> WindowResult:
    if not isinstance(scores, ScoreReads):
        raise TypeError(f"expected a histogram or a window, not a {type(scores).__name__}")
    if isinstance(scores, WindowResult):
        goal = goal or scores.goal
        if threshold is None and scores.in_use is not UNDEFINED:
            threshold = scores.in_use.threshold
    return WindowResult(scores.bins(), threshold, goal or Goal(), None)
