"""A snapshot as people think of it: models and their segments, and how each one stands."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from rocstream.drift.results import Incident, KindStatus, State
from rocstream.scores.multiclass import ClassReads
from rocstream.snapshot import SeriesKey, SeriesResult, Snapshot, WindowResult

WindowScores = WindowResult | ClassReads


class Subject(NamedTuple):
    """A whole model, or one of its segments or versions, whether binary or multiclass."""

    key: SeriesKey
    """It names no class."""
    windows: Mapping[str, WindowScores]
    series: tuple[SeriesResult, ...]
    """One for each class, or the only one of a binary model."""

    def kinds(self, state: State) -> list[str]:
        """The kinds of drift that are in this state, for any class."""
        found = (kind for kind, status in self._statuses() if status.state == state)
        return list(dict.fromkeys(found))

    @property
    def usual_roc_auc(self) -> float:
        return _mean([status.reference for kind, status in self._statuses() if kind == "roc_auc"])

    @property
    def roc_auc_change(self) -> float:
        """The recent value less the usual one. It does not depend on the window."""
        return _mean([status.change for kind, status in self._statuses() if kind == "roc_auc"])

    def _statuses(self) -> Iterator[tuple[str, KindStatus]]:
        for series in self.series:
            if series.drift:
                yield from series.drift.kinds.items()


class RankedSegment(NamedTuple):
    subject: Subject
    scores: WindowScores
    roc_auc: float
    part: float
    """Its change in ROC AUC, times its share of the model's events."""
    is_cause: bool
    """Whether an open incident names it."""


@dataclass
class ModelResults:
    whole: Subject
    segments: list[Subject] = field(default_factory=list)
    """Versions are among them."""
    incidents: list[Incident] = field(default_factory=list)

    @property
    def open_incidents(self) -> list[Incident]:
        return [incident for incident in self.incidents if incident.ended is None]

    def ranked_segments(self, window: str) -> list[RankedSegment]:
        """By their part in the change, after those that an incident or an episode points at.

        While an incident is open, the causes of past ones would pass for its own, and so take
        their ordinary places. Where no change is known, the lowest ROC AUC comes first.
        """
        causes = {
            (cause.field, cause.segment): incident.ended is None
            for incident in self.open_incidents or self.incidents
            for cause in incident.causes
        }
        events = self.whole.windows[window].events or math.nan

        def ranked(subject: Subject) -> RankedSegment:
            scores, name = subject.windows[window], (subject.key.field, subject.key.segment or "")
            part = subject.roc_auc_change * scores.events / events
            return RankedSegment(subject, scores, scores.roc_auc(), part, causes.get(name, False))

        def order(segment: RankedSegment) -> tuple[float, ...]:
            key = segment.subject.key
            return (
                not segment.is_cause,
                "roc_auc" not in segment.subject.kinds("drifting"),
                (key.field, key.segment) not in causes,
                0 if math.isnan(segment.part) else segment.part,
                math.inf if math.isnan(segment.roc_auc) else segment.roc_auc,
            )

        return sorted(map(ranked, self.segments), key=order)


def models_of(snapshot: Snapshot) -> dict[str, ModelResults]:
    subjects = [
        Subject(result.key, result.windows, result.classes) for result in snapshot.multiclass
    ]
    models: dict[str, ModelResults] = {}
    for subject in subjects or (Subject(one.key, one.windows, (one,)) for one in snapshot.series):
        if subject.key.segment is None:
            models[subject.key.model] = ModelResults(subject)
        elif subject.key.model in models:
            models[subject.key.model].segments.append(subject)
    for incident in snapshot.incidents:
        if incident.model in models:
            models[incident.model].incidents.append(incident)
    return models


def _mean(values: list[float]) -> float:
    defined = [value for value in values if not math.isnan(value)]
    return sum(defined) / len(defined) if defined else math.nan
