"""Drift detection for one series whose events may come late, out of order or as histograms."""

import math
from dataclasses import replace
from functools import partial
from operator import is_not
from typing import Any

import numpy as np

from rocstream.arrays import Floats, Ints
from rocstream.drift.activity import Activity
from rocstream.drift.episodes import Episodes, in_order
from rocstream.drift.measures import AUC, WEIGHT
from rocstream.drift.panes import BinnedPane, OpenPanes, Run
from rocstream.drift.readings import Finding, period_band
from rocstream.drift.results import KINDS, Change, DriftStatus, Kind, TrackReading
from rocstream.drift.river_track import RiverTrack
from rocstream.drift.settings import DriftSettings
from rocstream.drift.tracks import ChanceShare, LabelTrack, ScoreTrack, Track
from rocstream.drift.usual import Usual
from rocstream.errors import UserError
from rocstream.scores import areas
from rocstream.scores.bins import EXACT, Bins, Budget
from rocstream.scores.inputs import Events

WHOLE_SHARE = 0.7
"""The part of a model's false-alarm chance that is not its segments'."""


class DriftFeed:
    """Holds events until their pane of event time is complete, then tests them.

    The changes depend on which events each pane holds: not on their order, on batches, on when
    `advance` is called, or on restores. `Change.at` counts scored events for the kind `score`,
    and labelled events for the others.

    With an `outlook`, it also tests the share of scores from `threshold` up and the estimated AUC.
    """

    def __init__(
        self,
        settings: DriftSettings,
        budget: Budget,
        reference: Bins | None = None,
        share: ChanceShare = lambda _: WHOLE_SHARE,
        outlook: bool = False,
        threshold: float | None = None,
    ) -> None:
        self._settings, self._reference, self._share = settings, reference, share
        self._outlook, self._threshold = outlook, threshold
        # river's detectors need every event, so their panes are never binned.
        self._budget = budget if settings.method == "histogram" else EXACT
        self._origin = _origin(settings, reference)
        self.scores, self.labels = self._new_tracks(settings, reference)
        # Both tracks share one set of panes until they are fed different events.
        self._scored = self._labelled = OpenPanes(self._budget)
        self.activity, self.episodes = Activity(), Episodes()
        self._status: DriftStatus | None = None
        self._readings: tuple[TrackReading, ...] = ()

    def _new_tracks(
        self, settings: DriftSettings, reference: Bins | None
    ) -> tuple[Track | RiverTrack, Track | RiverTrack]:
        if reference is not None:
            settings.require_histogram("a reference")
            if not reference.events:
                raise UserError("the drift reference holds no events")
        if (method := settings.method) != "histogram":
            return RiverTrack(method, "score"), RiverTrack(method, "calibration")
        labels = LabelTrack(settings, reference, self._share)
        outlook = (labels, self._threshold) if self._outlook else None
        return ScoreTrack(settings, reference, self._share, outlook), labels

    def add(
        self,
        events: Events,
        stamps: Floats | None,
        *,
        labelled: bool = True,
        scored: bool = True,
        predicted: Floats | None = None,
        serials: Ints | None = None,
    ) -> None:
        """Keep events, uncopied, for `advance`. Without `stamps` they are taken in this order.

        Only the kind `score` sees events that are not `labelled`. It does not see those that are
        not `scored`, whose scores it has been given before. `predicted` is when each was scored,
        if that is not its stamp, and `serials` number events that have no stamps.
        """
        if not events.size:
            return
        if events.weight is not None:
            self._settings.require_histogram("weights")
        if self._scored is self._labelled and not (labelled and scored):
            self._labelled = OpenPanes.from_state(self._scored.state(), self._budget)
        if not labelled:
            events = events._replace(y_true=np.zeros(events.size, dtype=bool))
            places = serials if stamps is None else stamps
            self.activity.note_unlabelled(0.0 if places is None else float(places.min()))
        lags_s = None if predicted is None else _lags_s(stamps, predicted)
        for panes in {self._scored if scored else None, self._labelled if labelled else None}:
            if panes and stamps is None:
                panes.add_run(Run(events, lags_s, serials=serials))
            elif panes and stamps is not None:
                panes.add(events, stamps, lags_s)

    def add_pane(self, start_s: float, bins: Bins) -> None:
        """Add a histogram of some of the labelled events in the pane that starts at this time."""
        self._settings.require_histogram("histograms of panes")
        if bins.events:
            for panes in {self._scored, self._labelled}:
                panes.add_bins(BinnedPane(bins, float(math.floor(start_s))))

    def advance(self, watermark_s: float) -> list[Change]:
        """Test the panes that end by the watermark, and all events that have no time."""
        findings = self.test(*self.close(watermark_s))
        self.settle()
        return [finding.change for finding in findings if self.record(finding)]

    @property
    def holds_events(self) -> bool:
        return min(self._scored.earliest_s, self._labelled.earliest_s) < math.inf

    def open_alarms(self) -> list[Finding]:
        tracks = (self.labels, self.scores)
        return [it for track in tracks if isinstance(track, Track) for it in track.open_alarms()]

    def close(self, watermark_s: float) -> tuple[list[Run | BinnedPane], list[Run | BinnedPane]]:
        """The first step of `advance`: the scores and the labelled events whose turn has come."""
        scored = self._scored.close(watermark_s)
        shared = self._scored is self._labelled
        self.activity.see(scored)
        return scored, scored if shared else self._labelled.close(watermark_s)

    def test(
        self, scored: list[Run | BinnedPane], labelled: list[Run | BinnedPane]
    ) -> list[Finding]:
        """The second. Until `settle`, the tracks can be read as they were at each finding."""
        found = [*self.labels.step(labelled), *self.scores.step(scored)]
        return sorted(found, key=lambda it: in_order(it.change.time, it.change.at, it.change.kind))

    def record(self, finding: Finding) -> bool:
        """The third. Says whether the finding began or ended an episode."""
        self._status = None
        return finding.rule.shown and self.episodes.record(finding.change, finding.size)

    def settle(self) -> None:
        """The last."""
        self.activity.settle()
        for track in (self.scores, self.labels):
            if isinstance(track, Track):
                track.watch.settle()

    def needs(self, labelled: bool) -> tuple[int, int, int, float]:
        """After `advance`, nothing can change until there are this many more events, positives
        and negatives, or else the last number of events. That holds for events with no time.
        """
        scores = self.scores.needs()
        events, positives, negatives, any_events = self.labels.needs() if labelled else scores
        return events, positives, negatives, min(any_events, scores[3])

    def lean_on(self, whole: "DriftFeed", is_version: bool) -> None:
        """Learn also from the feed of the whole model, which must always be tested first."""
        for ours, theirs in (self.scores, whole.scores), (self.labels, whole.labels):
            if isinstance(ours, Track) and isinstance(theirs, Track):
                ours.lean_on(theirs, is_version)

    def track_of(self, kind: Kind) -> Track | RiverTrack:
        return self.scores if kind == "score" else self.labels

    def status(self) -> DriftStatus:
        """Where each kind stands after the last complete block. The same object until the next."""
        readings = self.scores.reading(), self.labels.reading()
        if self._status is None or any(map(is_not, readings, self._readings)):
            self._status, self._readings = self._status_from(*readings), readings
        return self._status

    def _status_from(self, scores: TrackReading, labels: TrackReading) -> DriftStatus:
        found, drifting = {**scores.kinds, **labels.kinds}, self.episodes.open_kinds()
        kinds = {
            kind: replace(
                found[kind],
                state="drifting" if kind in drifting else found[kind].state,
                episodes=self.episodes.counts[kind],
            )
            for kind in KINDS
            if kind in found
        }
        episodes = tuple(
            it if it.ended else replace(it, size=self.track_of(it.kind).episode_size(it.kind))
            for it in self.episodes.latest
        )
        track, band = self.labels, None
        if isinstance(track, Track) and track.watch.usual.baseline[WEIGHT, AUC]:
            block_events = track.cutter.events_in_blocks / track.cutter.blocks
            band = partial(_usual_roc_auc, track.watch.usual, block_events)
        return DriftStatus(kinds, scores.psi, scores.ks, episodes, band, scores.deciles)

    def reset(self) -> None:
        """End open episodes, and learn what is usual anew from the panes that close from now on."""
        self._restart(None)

    def _restart(self, reference: Bins | None) -> None:
        tracks = self._new_tracks(self._settings, reference)
        for kind in self.episodes.open_kinds():
            track = self.track_of(kind)
            self.episodes.end(kind, track.seen, track.time_s, track.episode_size(kind), "accepted")
        tracks[0].seen, tracks[1].seen = self.scores.seen, self.labels.seen
        self.scores, self.labels = tracks
        self._status = None

    def state(self) -> dict[str, Any]:
        """Plain data for `rocstream.packing`, with the events that are still held."""
        return {
            "origin": self._origin,
            "scores": self.scores.state(),
            "labels": self.labels.state(),
            "scored": self._scored.state(),
            "labelled": None if self._labelled is self._scored else self._labelled.state(),
            "episodes": self.episodes.state(),
            "activity": self.activity.state(),
        }

    def restore(self, state: dict[str, Any]) -> bool:
        """Go on from `state`. Another method or reference starts anew, and then this is False."""
        method, *marks = state["origin"]
        self.scores, self.labels = self._new_tracks(replace(self._settings, method=method), None)
        self.scores.restore(state["scores"])
        self.labels.restore(state["labels"])
        self._scored = self._labelled = OpenPanes.from_state(state["scored"], self._budget)
        if state["labelled"] is not None:
            self._labelled = OpenPanes.from_state(state["labelled"], self._budget)
        self.episodes.restore(state["episodes"])
        self.activity.restore(state["activity"])
        same = (method, bool(marks)) == (self._origin[0], self._reference is not None) and all(
            math.isclose(was, now, rel_tol=tolerance)
            for was, now, tolerance in zip(marks, self._origin[1:], _TOLERANCES, strict=False)
        )
        if not same:
            self._restart(self._reference)
        return same


def _lags_s(stamps: Floats | None, predicted: Floats) -> Ints | None:
    """How long before its pane each event was predicted. None if no event was."""
    if predicted is stamps or (unknown := np.isnan(predicted)).all():
        return None
    lags = np.floor(predicted)
    np.subtract(0.0 if stamps is None else np.floor(stamps), lags, out=lags)
    lags[unknown] = 0.0
    return lags.astype(np.int64) if lags.any() else None


def _usual_roc_auc(
    usual: Usual, block_events: float, start_s: float, end_s: float, bins: Bins
) -> tuple[float, float]:
    if not bins.has_both_classes:
        return math.nan, math.nan
    size = bins.positives * (bins.events - bins.positives) / bins.events
    return period_band(usual, np.linspace(start_s, end_s, 24), size, bins.events / block_events)


_TOLERANCES = 0.0, 0.0, 1e-9, 1e-3


def _origin(settings: DriftSettings, reference: Bins | None) -> list[Any]:
    """What stored state is valid for. How the reference was binned, which thresholds affect,
    changes these numbers by less than their tolerances.
    """
    if reference is None or not reference.events:
        return [settings.method]
    weight = reference.positive + reference.negative
    mean_score = float(reference.mean_score @ (weight / weight.sum()))
    auc = areas.roc_auc(reference) if reference.has_both_classes else 0.0
    return [settings.method, reference.events, reference.positives, mean_score, auc]
