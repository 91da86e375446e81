"""A snapshot as samples of the exported metrics."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Generic, TypeVar, get_args

import numpy as np

from rocstream.batch import Reason
from rocstream.drift.results import DriftStatus, Incident
from rocstream.metrics import COMPARISON, CORE, DETAIL, MULTICLASS, Reading, Sample
from rocstream.scores.distribution import distribution
from rocstream.snapshot import MulticlassResult, SeriesKey, SeriesResult, Snapshot, WindowResult

# Curves cost about a hundred samples a window, so only this many models get them.
MAX_MODELS_WITH_CURVES = 20
SCORE_BANDS = 20
_VERDICTS = {"better": 1, "undecided": 0, "worse": -1}
_TENTHS = (0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1)
_FPRS = (0, 0.001, 0.002, 0.005, 0.01, 0.02, 0.035, 0.05, 0.075, 0.1, 0.15, 0.2, 0.25, *_TENTHS)
_RECALLS = tuple(step / 20 for step in range(1, 21))

Made = TypeVar("Made")


class SeriesCache(Generic[Made]):
    """What `make` makes of each series, kept for as long as the series does not change.

    `make` is also told whether the series is one of those that get curves.
    """

    def __init__(self, make: Callable[[SeriesResult, bool], Made]) -> None:
        self._make = make
        self._held: dict[tuple[SeriesResult, bool], Made] = {}

    def of(self, results: Sequence[SeriesResult]) -> list[Made]:
        models = [series for series in results if not any(series.key[1:])]
        with_curves = set(models[:MAX_MODELS_WITH_CURVES])
        wanted = [(series, series in with_curves) for series in results]
        self._held = {item: self._held.get(item) or self._make(*item) for item in wanted}
        return list(self._held.values())


class Sampler:
    """Turns snapshots into samples, reading again only the series that changed."""

    def __init__(self) -> None:
        self._series = SeriesCache(lambda *series: list(series_samples(*series)))

    def samples(self, snapshot: Snapshot) -> Iterator[Sample]:
        return itertools.chain(*self._series.of(snapshot.series), overall_samples(snapshot))


def overall_samples(snapshot: Snapshot) -> Iterator[Sample]:
    """Those that belong to no one series."""
    for result in snapshot.multiclass:
        yield from _multiclass_samples(result)
    for contest in snapshot.comparisons:
        test = "paired" if next(iter(contest.windows.values())).paired else "unpaired"
        yield from _read("", (contest.model, contest.champion, test), contest.windows, COMPARISON)
        if contest.overall:
            verdict = _VERDICTS[contest.overall.verdict]
            yield Sample("verdict", verdict, (contest.model, contest.champion))
    yield from _incident_samples(snapshot)
    yield from _stream_samples(snapshot)


def _scope(key: SeriesKey) -> tuple[str, tuple[str, ...]]:
    """The prefix of a series' families, and its label values."""
    prefix, labels = "", [key.model]
    if key.segment is not None:
        prefix += "segment_"
        labels += key.field or "", key.segment
    if key.class_name is not None:
        prefix += "class_"
        labels.append(key.class_name)
    return prefix, tuple(labels)


def _read(
    prefix: str, labels: tuple[str, ...], windows: Mapping[str, Any], readings: dict[str, Reading]
) -> Iterator[Sample]:
    for window, result in windows.items():
        with_window = (*labels, window)
        for name, reading in readings.items():
            yield Sample(prefix + name, reading.read(result), with_window)


def series_samples(series: SeriesResult, with_curves: bool) -> Iterator[Sample]:
    prefix, labels = _scope(series.key)
    readings = CORE | DETAIL if series.key.segment is None else CORE
    yield from _read(prefix, labels, series.windows, readings)
    if series.drift:
        yield from _drift_samples(prefix, labels, series.drift)
    if with_curves:
        for window, result in series.windows.items():
            yield from _curve_samples((*labels, window), result)


def _drift_samples(prefix: str, labels: tuple[str, ...], drift: DriftStatus) -> Iterator[Sample]:
    for kind, status in drift.kinds.items():
        with_kind = (*labels, kind)
        yield Sample(prefix + "drift", status.state == "drifting", with_kind)
        yield Sample(prefix + "drift_warming_up", status.state == "warming_up", with_kind)
        if prefix.startswith("segment_") and kind != "roc_auc":
            continue  # segments can number thousands
        yield Sample(prefix + "drift_reference", status.reference, with_kind)
        yield Sample(prefix + "drift_usual_lower", status.usual[0], with_kind)
        yield Sample(prefix + "drift_usual_upper", status.usual[1], with_kind)
        yield Sample(prefix + "drift_change", status.change, with_kind)
        yield Sample(prefix + "drift_episodes_total", status.episodes, with_kind)
    yield Sample(prefix + "drift_psi", drift.psi, labels)
    yield Sample(prefix + "drift_ks", drift.ks, labels)


def _multiclass_samples(result: MulticlassResult) -> Iterator[Sample]:
    prefix, labels = _scope(result.key)
    yield from _read(prefix, labels, result.windows, MULTICLASS)
    states: dict[str, set[str]] = {}
    for series in result.classes:
        for kind, status in series.drift.kinds.items() if series.drift else ():
            states.setdefault(kind, set()).add(status.state)
    for name, found in states.items():
        yield Sample(prefix + "drift", "drifting" in found, (*labels, name))
        yield Sample(prefix + "drift_warming_up", found == {"warming_up"}, (*labels, name))


def _curve_samples(labels: tuple[str, ...], window: WindowResult) -> Iterator[Sample]:
    if not window.events:
        return
    if window.bins().has_both_classes:
        fpr, tpr, _ = window.roc_curve()
        for rate, value in zip(_FPRS, np.interp(_FPRS, fpr, tpr).tolist(), strict=True):
            yield Sample("roc_curve_tpr", value, (*labels, f"{rate:g}"))
        precision, recall, _ = window.pr_curve()
        reached = precision[::-1][recall[::-1].searchsorted(_RECALLS)]
        for rate, value in zip(_RECALLS, reached.tolist(), strict=True):
            yield Sample("pr_curve_precision", value, (*labels, f"{rate:g}"))
    edges, positive, negative = distribution(window.bins(), SCORE_BANDS)
    for band in range(SCORE_BANDS):
        with_band = (*labels, f"{band:02}")
        yield Sample("score_band_start", edges[band], with_band)
        yield Sample("score_band_share", positive[band], (*with_band, "positive"))
        yield Sample("score_band_share", negative[band], (*with_band, "negative"))
    for score, rate, _, band in zip(*window.reliability_curve(), strict=True):
        yield Sample("reliability_mean_score", score, (*labels, f"{band:02}"))
        yield Sample("reliability_positive_rate", rate, (*labels, f"{band:02}"))


def _incident_samples(snapshot: Snapshot) -> Iterator[Sample]:
    """A model that is not tested has no sample, so that it never looks like one that passes."""
    tested = (series.key.model for series in snapshot.series if series.drift)
    # A slot that has emptied stays as 0, or the alert could not tell that from a restart.
    slots: dict[str, dict[int, Incident | None]] = {model: {1: None} for model in tested}
    for incident in snapshot.incidents:
        if incident.ended is None:
            slots.setdefault(incident.model, {1: None})[incident.slot] = incident
        elif incident.model in slots:
            slots[incident.model].setdefault(incident.slot, None)
    for model, held in slots.items():
        yield Sample("incident", any(held.values()), (model,))
        for slot, open_one in held.items():
            yield Sample("incident_open", open_one is not None, (model, str(slot)))
            if open_one:
                yield from _open_incident_samples(open_one, (model, str(slot)))


def _open_incident_samples(incident: Incident, labels: tuple[str, str]) -> Iterator[Sample]:
    yield Sample("incident_confirmed", incident.confirmed, labels)
    yield Sample("incident_size", incident.size, labels)
    if incident.began_time is not None:
        yield Sample("incident_began_timestamp_seconds", incident.began_time, labels)
    for kind in incident.kinds:
        yield Sample("incident_kind", 1, (*labels, kind))
    # The classes of a segment can each be a cause.
    causes = {(cause.field or "", cause.segment): cause for cause in incident.causes}
    for where, cause in causes.items():
        yield Sample("incident_cause", cause.current - cause.usual, (*labels, *where))


def _stream_samples(snapshot: Snapshot) -> Iterator[Sample]:
    yield Sample("events_total", snapshot.events)
    # A counter that starts absent would hide its first rise from `increase`.
    for reason in dict.fromkeys((*get_args(Reason), *snapshot.rejected)):
        yield Sample("rejected_events_total", snapshot.rejected.get(reason, 0), (reason,))
    for reason in ("missing", "ahead", "behind"):
        yield Sample("misdated_events_total", snapshot.misdated.get(reason, 0), (reason,))
    for level in ("model", "segment"):
        yield Sample("overflow_events_total", snapshot.overflow.get(level, 0), (level,))
    yield Sample("series", len(snapshot.series))
    if snapshot.window_end is not None:
        yield Sample("window_end_timestamp_seconds", snapshot.window_end)
    newest = {s.key.model: s.last_event_time for s in snapshot.series if s.key.segment is None}
    for model, time in newest.items():
        yield Sample("last_event_timestamp_seconds", time, (model,))
