"""What the page shows for one choice of window, model and class, as plain data.

A view is a list of cards, each with a figure, tiles, tables, or the reason why it has none.
"""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence

from rocstream.eventtime.times import iso_time
from rocstream.outputs.advice import advice, positives_are_rare
from rocstream.outputs.page import numbers
from rocstream.outputs.plots.calibration import reliability_figure
from rocstream.outputs.plots.classes import distribution_figure
from rocstream.outputs.plots.curves import Overlay, pr_figure, roc_figure
from rocstream.outputs.plots.ranking import MAX_SEGMENTS, segments_figure, segments_of
from rocstream.outputs.plots.style import NothingToDrawError, Pen, Spec
from rocstream.outputs.plots.timeline import timeline_figure
from rocstream.outputs.report import Report
from rocstream.outputs.wording import printable, remarks
from rocstream.scores.calibration import are_probabilities
from rocstream.snapshot import SeriesResult

MAX_CURVES = 12
# Bands and markers crowd a figure sooner than plain curves do.
MAX_BANDS = 4

Group = dict[Pen, SeriesResult]


class Views:
    """The views of one report. Cards that several of them share are built once."""

    def __init__(self, report: Report) -> None:
        self._snapshot = report.snapshot
        self._remarks = list(remarks(report))
        self._models: dict[str, list[SeriesResult]] = {}
        for series in self._snapshot.series:
            if series.key.segment is None:
                self._models.setdefault(series.key.model, []).append(series)
        self._means = {
            own.key.model: own for own in self._snapshot.multiclass if own.key.segment is None
        }
        self._built: dict[Hashable, Spec] = {}

    def every_view(self) -> Iterator[Spec]:
        if not self._models:
            yield self.view()
        for window in self._snapshot.windows:
            for model, family in self._models.items():
                for series in family:
                    yield self.view(window, model, series.key.class_name)

    def view(
        self, window: str | None = None, model: str | None = None, class_name: str | None = None
    ) -> Spec:
        """A choice that is missing or unknown falls back to the first there is."""
        snapshot = self._snapshot
        status = f"{snapshot.events:,} events"
        if not self._models:
            reason = "No event could be used." if snapshot.events else "No event has come yet."
            cards = [{"id": "waiting", "wide": True, "reason": reason}]
            return {
                "status": status,
                "chosen": {},
                "options": {},
                "notes": self._remarks,
                "cards": cards,
            }
        window = _choose(window, snapshot.windows)
        model = _choose(model, list(self._models))
        family = self._models[model]
        series = next((own for own in family if own.key.class_name == class_name), family[0])
        chosen = {"window": window, "model": model}
        options = {"window": snapshot.windows, "model": list(self._models)}
        if series.key.class_name is not None:
            chosen["class"] = series.key.class_name
            options["class"] = [str(own.key.class_name) for own in family]
        if series.timed and series.timeline:
            status += f", up to {iso_time(series.last_event_time)}"
        return {
            "status": status,
            "chosen": chosen,
            "options": options,
            "notes": [*self._remarks, *self._advice(series, window)],
            "cards": list(self._cards(series, window)),
        }

    def _advice(self, series: SeriesResult, window: str) -> list[str]:
        if not (means := self._means.get(series.key.model)):
            return advice(series.windows[window])
        scores = means.windows[window]
        if not (scores.events and scores.left_out):
            return []
        names = printable(", ".join(scores.left_out))
        return [f"Left out of the means, with no events in this window: {names}."]

    def _cards(self, series: SeriesResult, window: str) -> Iterator[Spec]:
        model, scores = series.key.model, series.windows[window]
        means = self._means.get(model)
        peers = self._models[model] if means else [family[0] for family in self._models.values()]
        group = _group(peers, series)
        own = {pen: peer for pen, peer in group.items() if peer is series}
        few = group if len(peers) <= MAX_BANDS else own
        rare = not means and positives_are_rare(scores)

        yield {"id": "headline", "wide": True} | self._headline(series, window, rare)
        yield from self._tables(model, window, rare)
        yield {
            "id": "history",
            "title": "ROC AUC over time",
            "caption": "The whole history, with its 95% band.",
            "wide": True,
        } | _drawn(lambda: timeline_figure(few))
        curves = list(self._curves(group, len(peers), window, "classes" if means else "models"))
        yield from curves[::-1] if rare else curves

        name = _name(series)
        distribution = _drawn(lambda: distribution_figure(_windows(own, window)))
        yield {"id": "distribution", "title": "Score distributions", "caption": name} | distribution
        yield {"id": "threshold", "title": "Threshold", "caption": name} | numbers.matrices(scores)
        calibrated = few if are_probabilities(scores.bins()) else own
        yield {
            "id": "reliability",
            "title": "Reliability",
            "caption": numbers.calibration(name, scores),
        } | _drawn(lambda: reliability_figure(_windows(calibrated, window)))
        yield self._once(("segments", model, window), lambda: self._segments(model, window))
        episodes = self._once(("episodes", model), lambda: numbers.episodes(self._snapshot, model))
        if episodes:
            yield {"id": "episodes", "title": "Drift episodes", "wide": True} | episodes

    def _headline(self, series: SeriesResult, window: str, rare: bool) -> Spec:
        snapshot, model = self._snapshot, series.key.model
        if model not in self._means:
            return numbers.tiles(snapshot, series, window, rare)
        means = self._means[model]
        return self._once(
            ("means", model, window), lambda: numbers.mean_tiles(snapshot, means, window)
        )

    def _tables(self, model: str, window: str, rare: bool) -> Iterator[Spec]:
        def models() -> Spec:
            if self._means:
                return numbers.means_table(self._means.values(), window)
            series = [family[0] for family in self._models.values()]
            return numbers.series_table(series, window, self._snapshot.comparisons, rare)

        def classes() -> Spec:
            return numbers.series_table(self._models[model], window, (), rare=False)

        if len(self._models) > 1:
            yield {"id": "models", "wide": True} | self._once(("models", window, rare), models)
        if self._means:
            yield {"id": "classes", "wide": True} | self._once(("classes", model, window), classes)

    def _curves(self, group: Group, peers: int, window: str, plural: str) -> Iterator[Spec]:
        overlay = _windows(group, window)
        captions = ["Each class against the rest."] * (plural == "classes")
        if len(group) < peers:
            captions.append(f"{len(group)} of {peers:,} {plural}: choose another to see more.")
        caption = " ".join(captions) or "Point at a curve for its threshold."
        shared = (*group.values(), window)
        roc = self._once(("roc", shared), lambda: _drawn(lambda: roc_figure(overlay)))
        pr = self._once(("pr", shared), lambda: _drawn(lambda: pr_figure(overlay)))
        yield {"id": "roc", "title": "ROC curve", "caption": caption} | roc
        yield {"id": "pr", "title": "Precision and recall", "caption": caption} | pr

    def _segments(self, model: str, window: str) -> Spec:
        whole, *segments = segments_of(self._snapshot, model, window)
        undefined = sum(math.isnan(segment.roc_auc) for segment in segments)
        drifting = sum(segment.drifting for segment in segments)
        facts = [printable(model)]
        if len(segments) - undefined > MAX_SEGMENTS:
            facts.append(f"{MAX_SEGMENTS} of {len(segments):,} shown")
        facts += [f"{undefined:,} with no ROC AUC"] * bool(undefined)
        facts += [f"{drifting:,} drifting"] * bool(drifting)
        card = {"id": "segments", "title": "Segments, worst first", "caption": " · ".join(facts)}
        return card | _drawn(lambda: segments_figure(whole, segments))

    def _once(self, key: Hashable, build: Callable[[], Spec]) -> Spec:
        if key not in self._built:
            self._built[key] = build()
        return self._built[key]


def _choose(wanted: str | None, known: Sequence[str]) -> str:
    return wanted if wanted is not None and wanted in known else known[0]


def _name(series: SeriesResult) -> str:
    key = series.key
    return printable(key.model if key.class_name is None else f"{key.class_name} against the rest")


def _group(peers: list[SeriesResult], chosen: SeriesResult) -> Group:
    """As many as one figure can hold: the first, and the run of others that has the chosen one."""
    run = MAX_CURVES - 1
    start = 1 + max(peers.index(chosen) - 1, 0) // run * run
    return {
        Pen(own.key.model if own.key.class_name is None else own.key.class_name, place): own
        for place, own in enumerate([peers[0], *peers[start : start + run]])
    }


def _windows(group: Group, window: str) -> Overlay:
    return {pen: series.windows[window] for pen, series in group.items()}


def _drawn(build: Callable[[], Spec]) -> Spec:
    try:
        return {"figure": build()}
    except NothingToDrawError as error:
        return {"reason": str(error)}
