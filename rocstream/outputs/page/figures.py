"""The cards that draw one series, beside those that it is best compared with."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import partial

from rocstream.outputs.page.chooser import threshold_card
from rocstream.outputs.plots.calibration import reliability_figure
from rocstream.outputs.plots.classes import distribution_figure
from rocstream.outputs.plots.curves import STEPS, pr_figure, roc_figure
from rocstream.outputs.plots.shift import shift_figure
from rocstream.outputs.plots.style import NothingToDrawError, Pen, Spec, pens
from rocstream.outputs.plots.timeline import ChartedHistory, history_figure
from rocstream.outputs.subjects import ModelResults, Subject
from rocstream.outputs.wording import segment_name
from rocstream.scores.calibration import are_probabilities
from rocstream.snapshot import SeriesResult

MAX_CURVES = 12
# Histories and markers crowd a figure sooner than plain curves do.
MAX_LINES = 4

# An offline page holds the curves of every segment.
_SEGMENT_STEPS = 30
_RECENT_STEPS = 24


class Company:
    """The chosen series and its peers: the other classes, the whole model, or the other models."""

    def __init__(
        self, models: Mapping[str, ModelResults], subject: Subject, series: SeriesResult
    ) -> None:
        key = series.key
        if key.class_name is not None:
            self.plural, peers = "classes", {str(one.key.class_name): one for one in subject.series}
        elif key.segment is not None:
            whole = models[key.model].whole.series[0]
            self.plural, peers = (
                "",
                {"whole model": whole, segment_name(key.field, key.segment): series},
            )
        else:
            self.plural, peers = (
                "models",
                {name: one.whole.series[0] for name, one in models.items()},
            )
        self.size = len(peers)
        # As many as one figure can hold: the first, and the run of others that has the chosen one.
        names, run = list(peers), MAX_CURVES - 1
        start = 1 + max(list(peers.values()).index(series) - 1, 0) // run * run
        self.drawn = {pen: peers[pen.name] for pen in pens([names[0], *names[start : start + run]])}
        self.pen = next(pen for pen, peer in self.drawn.items() if peer is series)
        self.series = series
        self.steps = STEPS if key.segment is None else _SEGMENT_STEPS

    @property
    def few(self) -> dict[Pen, SeriesResult]:
        """The chosen series first, and its peers unless they are many."""
        return {self.pen: self.series} | (self.drawn if self.size <= MAX_LINES else {})


def drawn_card(name: str, title: str, caption: str, draw: Callable[[], Spec]) -> Spec:
    """The caption speaks of the figure, so it goes only with one."""
    try:
        return {"id": name, "title": title, "caption": caption, "figure": draw()}
    except NothingToDrawError as error:
        return {"id": name, "title": title, "reason": str(error)}


def history_cards(histories: Mapping[Pen, ChartedHistory], model: ModelResults) -> list[Spec]:
    """ROC AUC over all time and, where that would squeeze it, over the recent part.

    The last card is that of average precision.
    """
    since = _recent_start(next(iter(histories.values())), model)
    draw = partial(history_figure, histories, model)
    whole = partial(draw, even=since is not None)
    caption = "Whichever window is chosen, with its 95% interval."
    cards = [drawn_card("history", "ROC AUC over time", caption, whole) | {"span": 3}]
    if since is not None:
        cards[0]["span"] = 2
        cards.append(
            drawn_card("recent", "Recently", "In finer steps.", partial(draw, since=since))
        )
    precision = partial(whole, "average precision")
    return [*cards, drawn_card("precision-history", "Average precision over time", "", precision)]


def _recent_start(history: ChartedHistory, model: ModelResults) -> float | None:
    """It takes in an open incident, with as much time before it."""
    steps = history.steps
    if len(steps) <= _RECENT_STEPS:
        return None
    start, end = steps[-_RECENT_STEPS].start, steps[-1].end
    for incident in model.open_incidents if history.series.timed else ():
        if incident.began_time is not None:
            start = min(start, 2 * incident.began_time - end)
    return start if end - start < (end - steps[0].start) / 4 else None


def shift_card(series: SeriesResult) -> Spec:
    if series.drift is None:
        return {}
    draw = partial(shift_figure, series.drift.score_deciles)
    return drawn_card("shift", "Scores, now and usually", "In the usual tenths.", draw)


def curve_cards(company: Company, window: str) -> list[Spec]:
    overlay = {pen: series.windows[window] for pen, series in company.drawn.items()}
    caption = "Click a curve to choose a threshold."
    if len(overlay) < company.size:
        caption = f"{len(overlay)} of {company.size:,} {company.plural}: open another to see more."
    return [
        drawn_card("roc", "ROC curve", caption, lambda: roc_figure(overlay, company.steps)),
        drawn_card(
            "pr", "Precision and recall", caption, lambda: pr_figure(overlay, company.steps)
        ),
    ]


def score_cards(company: Company, window: str) -> Iterator[Spec]:
    scores = company.series.windows[window]
    alone = {company.pen: scores}
    yield threshold_card(scores, company.pen, company.steps)
    yield drawn_card("distribution", "Scores by class", "", lambda: distribution_figure(alone))
    few = {pen: series.windows[window] for pen, series in company.few.items()}
    calibrated = few if scores.events and are_probabilities(scores.bins()) else alone
    brier, error = scores.brier_score(), scores.expected_calibration_error()
    caption = "" if math.isnan(brier) else f"Brier {brier:.4f} · error {error:.4f}"
    yield drawn_card("reliability", "Reliability", caption, lambda: reliability_figure(calibrated))
