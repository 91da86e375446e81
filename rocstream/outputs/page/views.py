"""What the page shows for one choice of window and series, as plain data.

A view is a list of cards. A card spans one to three columns, and holds notices, tiles, a table,
a figure or a threshold chooser, or else the reason why it has none.
"""

import time
from collections.abc import Callable, Hashable, Iterator, Mapping
from functools import partial
from typing import Any, TypeVar

import msgspec

from rocstream.eventtime.times import iso_time
from rocstream.outputs.advice import advice, positives_are_rare
from rocstream.outputs.page import figures, lead, listings
from rocstream.outputs.page.figures import Company
from rocstream.outputs.page.links import link_to, linked_key
from rocstream.outputs.page.tiles import tiles
from rocstream.outputs.plots.ranking import MAX_SEGMENTS, segments_figure
from rocstream.outputs.plots.style import Pen, Spec
from rocstream.outputs.plots.timeline import ChartedHistory
from rocstream.outputs.remarks import remarks
from rocstream.outputs.report import Report
from rocstream.outputs.subjects import ModelResults, Subject, models_of
from rocstream.outputs.wording import count_text, series_name
from rocstream.snapshot import SeriesResult

encode = msgspec.json.Encoder(enc_hook=lambda number: number.item()).encode
"""JSON of a view, in which numpy's numbers may stand."""

_ENOUGH = 100

Built = TypeVar("Built")
Keep = Callable[[Hashable, Callable[[], list[Spec]]], list[Spec]]
"""Builds cards, or gives those that it built before under that key."""


class Views:
    """The views of one report. What several of them share is built once.

    A live page passes `keep_costly`, which may answer for the cards of all segments with older
    ones. `sending` says how events are sent: a sentence, and perhaps a command on the next line.
    `not_ready` says why the service may lack some of them.
    """

    def __init__(
        self,
        report: Report,
        keep_costly: Keep | None = None,
        sending: str = "",
        not_ready: str | None = None,
    ) -> None:
        self._report, self._snapshot = report, report.snapshot
        self._live = keep_costly is not None
        self._keep_costly = keep_costly or self._once
        self._sending, self._not_ready = sending, not_ready
        self._remarks = list(remarks(report))
        self._models = models_of(report.snapshot)
        self._built: dict[Hashable, Any] = {}

    def every_view(self) -> Iterator[Spec]:
        """The one that the page opens on comes first."""
        yield self.view({})
        for window in self._snapshot.windows:
            for model in self._models.values():
                for subject in model.whole, *model.segments:
                    yield from (self._view(window, subject, series) for series in subject.series)

    def view(self, choice: Mapping[str, str]) -> Spec:
        """What is missing or unknown falls back: to a model with an incident, or to the first."""
        if not self._models:
            cards = [lead.empty_card(self._snapshot, self._sending, self._not_ready)]
            return self._frame(cards, self._remarks) | {"chosen": {}, "options": {}}
        key, windows = linked_key(choice), self._snapshot.windows
        troubled = min(self._models.values(), key=lambda model: not model.open_incidents)
        model = self._models.get(key.model, troubled)
        window = choice["window"] if choice.get("window") in windows else _opening_window(model)
        named = (one for one in model.segments if one.key == key._replace(class_name=None))
        subject = next(named, model.whole)
        of_class = (one for one in subject.series if one.key.class_name == key.class_name)
        return self._view(window, subject, next(of_class, subject.series[0]))

    def _frame(self, cards: list[Spec], notes: list[str]) -> Spec:
        snapshot = self._snapshot
        status = count_text(snapshot.events, "event")
        if (newest := lead.newest_time(self._models, live=False)) is not None:
            status += f", up to {iso_time(newest)}"
        return {
            "status": status,
            "incidents": sum(incident.ended is None for incident in snapshot.incidents),
            "notes": notes,
            "cards": [card for card in (*cards, listings.rejections_card(snapshot)) if card],
        }

    def _view(self, window: str, subject: Subject, series: SeriesResult) -> Spec:
        name = series.key.model
        model = self._models[name]
        notes = [
            *self._remarks,
            *lead.clock_notes(self._snapshot, self._models, name, self._live),
            *advice(subject.windows[window], model.whole.series[0]),
        ]
        options = {"window": self._snapshot.windows, "model": list(self._models)}
        return self._frame(list(self._cards(model, subject, series, window)), notes) | {
            "chosen": {"window": window} | link_to(series.key),
            "options": self._once("options", lambda: options),
        }

    def _cards(
        self, model: ModelResults, subject: Subject, series: SeriesResult, window: str
    ) -> Iterator[Spec]:
        once, snapshot, name = self._once, self._snapshot, series.key.model
        rare = positives_are_rare(model.whole.windows[window])
        company = Company(self._models, subject, series)
        *roc_auc_history, precision_history = once(
            ("history", series), lambda: figures.history_cards(self._histories(company.few), model)
        )

        yield once(
            "lead",
            lambda: lead.lead_card(
                snapshot, self._models, time.time(), self._live, self._not_ready
            ),
        )
        yield listings.requirements_card(self._report)
        yield once(
            ("models", window, rare), lambda: listings.models_card(self._models, window, rare)
        )
        yield {
            "id": "subject",
            "span": 3,
            "title": series_name(subject.key),
            "up": None if subject is model.whole else link_to(model.whole.key),
            "tiles": tiles(model, subject, window, rare),
        }
        yield once(("classes", subject.key, window), lambda: listings.classes_card(subject, window))
        yield from roc_auc_history
        yield from self._keep_costly(
            ("segments", name, window), lambda: _segment_cards(model, window, rare)
        )
        yield once(
            ("comparisons", name, window), lambda: listings.comparisons_card(snapshot, name, window)
        )
        shared = "curves", *company.drawn.values(), window
        curves = once(shared, lambda: figures.curve_cards(company, window))
        yield from curves[::-1] if rare else curves
        yield from figures.score_cards(company, window)
        yield once(("shift", series), lambda: figures.shift_card(series))
        yield precision_history
        yield from listings.answer_cards(self._report, series.key, rare)
        yield once(("incidents", name), lambda: listings.past_incidents_card(model))
        yield once(("episodes", subject.key), lambda: listings.episodes_card(subject))

    def _histories(self, drawn: Mapping[Pen, SeriesResult]) -> dict[Pen, ChartedHistory]:
        return {pen: self._once(one, partial(ChartedHistory, one)) for pen, one in drawn.items()}

    def _once(self, key: Hashable, build: Callable[[], Built]) -> Built:
        if key not in self._built:
            self._built[key] = build()
        built: Built = self._built[key]
        return built


def _opening_window(model: ModelResults) -> str:
    """The first with enough of each class that its curves and thresholds are more than noise."""
    series = model.whole.series
    windows = list(model.whole.windows)

    def is_full(window: str) -> bool:
        each = (one.windows[window] for one in series)
        return all(_ENOUGH <= it.positives <= it.events - _ENOUGH for it in each)

    return next(filter(is_full, windows), windows[0])


def _segment_cards(model: ModelResults, window: str, rare: bool) -> list[Spec]:
    if not model.segments:
        return []
    ranked = model.ranked_segments(window)
    chart = figures.drawn_card(
        "ranking",
        "Segments that changed most",
        f"The first {MAX_SEGMENTS} of the table." * (len(ranked) > MAX_SEGMENTS),
        lambda: segments_figure(model.whole.windows[window], ranked),
    )
    return [listings.segments_card(model, ranked, rare) | {"span": 2}, chart]
