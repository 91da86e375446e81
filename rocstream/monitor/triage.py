"""Which alarms are faults, which belong together, and when one is over."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from rocstream.batch import VERSION_FIELD
from rocstream.drift import measures as m
from rocstream.drift.bars import is_deep
from rocstream.drift.feed import DriftFeed
from rocstream.drift.history import EVENTS, PLACE
from rocstream.drift.readings import Finding
from rocstream.drift.results import Incident
from rocstream.drift.rules import BY_NAME
from rocstream.drift.tracks import Track
from rocstream.monitor import causes
from rocstream.monitor.accounts import PRECEDENCE
from rocstream.monitor.causes import CLEAR, Stretch, whole_of
from rocstream.snapshot import SeriesKey

Feeds = Mapping[SeriesKey, DriftFeed]

MISSED_EVENTS = 40
"""A series has stopped serving once it would have had this many events."""
# The standard errors by which a series must still be off, when its episode outlasts an incident.
_STILL_OFF = 4.0
_CONFIRMS = 2.0
# An alarm from a run of up to this many blocks may be chance.
_BLIP_BLOCKS = 16


@dataclass
class Symptom:
    """An open episode of a rule that can open an incident."""

    key: SeriesKey
    rule: str
    since: float
    block: int
    """That of its alarm."""
    next_look: int
    """The block of its series at which it is next looked at."""
    case: int | None = None
    """The number of the open incident that it belongs to."""
    explained_until: float = -math.inf
    """Only what follows this can make it an incident."""


@dataclass
class Case:
    """An incident, with what is needed to follow it."""

    number: int
    incident: Incident
    since: float
    opened: float
    """Its start, as `Finding.since`, and the place of its alarm."""
    alarmed: dict[str, list[SeriesKey]] = field(default_factory=dict)
    """For each rule, the series in which it has been set off."""
    holders: list[SeriesKey] = field(default_factory=list)
    """Its causes, or else the whole series."""
    share: float = 1.0
    until: float = math.inf
    # How far the whole series has been checked for its first cause's events, and the events that
    # it has had since the last of those.
    checked_block: int = 0
    missed: float = 0.0
    decided: float = math.inf
    """Where the window that opened it ended, on the clock of `since`."""
    watched: list[SeriesKey] = field(default_factory=list)


def is_harmful(symptom: Symptom, stretch: Stretch, finding: Finding | None) -> bool:
    key, rule = symptom.key, symptom.rule
    if stretch.since == math.inf:
        return False
    if rule == "outlook":
        awaited = finding is not None and labels_are_awaited(key, stretch)
        return awaited or labels_confirm(key, stretch)
    if finding is not None and finding.change.measure is not None:
        return True  # One of river's detectors, which have nothing more to read.
    if rule == "calibration":
        rate = stretch.read(key, m.PREVALENCE)
        steady = rate is not None and abs(rate.z_sampling) < CLEAR
        fit = stretch.read(key, m.BRIER)
        worse = fit is not None and fit.z > _STILL_OFF
        unplanned = not stretch.new_versions(key)
        return steady and worse and unplanned and causes.scores_moved(stretch, key)
    if rule == "roc_auc" and key.field != VERSION_FIELD:
        if causes.is_two_scales(stretch, key) or causes.is_shared_wander(stretch, key):
            return False
        if finding is not None and finding.blocks <= 3 and stretch.new_versions(key):
            # So few blocks may span the change of version.
            symptom.explained_until = finding.until
            return False
    if finding is not None:
        return True
    reading = stretch.read(key, BY_NAME[rule].measures[0])
    if rule == "vanished":
        empty = reading is not None and min(reading.current, 1 - reading.current) < 1e-3
        return empty and reading is not None and abs(reading.z_sampling) > _STILL_OFF
    return reading is not None and reading.z < -_STILL_OFF


def labels_are_awaited(key: SeriesKey, stretch: Stretch) -> bool:
    if stretch.feeds[key].activity.first_unlabelled > stretch.place:
        return False
    scores, labels = stretch.read(key, 0, labelled=False), stretch.read(key, m.PREVALENCE)
    return labels is None or scores is None or labels.events < scores.events / 2


def labels_confirm(key: SeriesKey, stretch: Stretch) -> bool:
    """Once the scores have left their range, a deep fall in AUC needs little more evidence."""
    reading = stretch.read(key, m.AUC)
    if reading is None or reading.z > -_CONFIRMS or reading.z_sampling > -_STILL_OFF:
        return False
    return bool(is_deep(np.array(reading.current), np.array(reading.usual)))


def cleared_by_labels(feeds: Feeds, case: Case, place: float) -> bool:
    reading = Stretch(feeds, case.since, math.inf, place).read(case.holders[0], m.AUC)
    return reading is not None and reading.z > -2 and reading.fall + 2 * reading.error < 0.03


def fits(case: Case, symptom: Symptom, stretch: Stretch) -> bool:
    """Whether a symptom is part of an open incident.

    It is not if it began clearly later, and is more than that incident's causes explain.
    """
    found = case.incident.causes
    if not found or symptom.since <= case.opened or symptom.key in case.holders:
        return True
    reading, depth = stretch.read(symptom.key, m.AUC), found[0].usual - found[0].current
    if symptom.rule != "roc_auc" or reading is None or "roc_auc" not in case.alarmed:
        return symptom.rule != "vanished" or "vanished" in case.alarmed
    if symptom.key.segment is None:
        # An alarm picks out the worst of a fall, so only what is beyond its error counts.
        return reading.fall - CLEAR * reading.error < 2 * depth * case.share * len(found)
    if _may_be_as_old(case, symptom, stretch, reading.fall):
        return True
    if symptom.key.field == found[-1].field:
        return False
    # Segments of other fields overlap the causes, and fall with them.
    stretch_parts = stretch.read_all(stretch.parts(symptom.key), m.AUC)
    return reading.fall < depth / 2 or causes.culprits(stretch_parts, 1.0)[:1] != [symptom.key]


def _may_be_as_old(case: Case, symptom: Symptom, stretch: Stretch, fall: float) -> bool:
    """Whether a segment was serving when an incident began, and was not seen to be well since.

    A small segment has few blocks, so the start of its symptom can be far too late.
    """
    if stretch.feeds[symptom.key].activity.first > case.since:
        return False
    between = stretch._replace(since=case.since, until=symptom.since).read(symptom.key, m.AUC)
    return between is None or max(between.fall, 0.0) + CLEAR * between.error > fall / 2


def may_be_a_blip(key: SeriesKey, finding: Finding, open_cases: list[Case]) -> bool:
    """Whether an alarm needs the blocks that follow to confirm it.

    A broken segment lowers the whole model a little, so chance soon takes a short run too low.
    """
    brief = finding.rule.name == "roc_auc" and 0 < finding.blocks <= _BLIP_BLOCKS
    return brief and key.segment is None and any(case.incident.causes for case in open_cases)


def decides(feeds: Feeds, case: Case, rule: str, place: float) -> bool:
    """Whether a rule's recovery can end an incident. Scores can, if labels lag far behind."""
    if rule == next(name for name in PRECEDENCE if name in case.alarmed):
        return True
    lately = Stretch(feeds, (case.since + place) / 2, math.inf, place)
    return rule == "outlook" and lately.read(case.holders[0], m.PREVALENCE) is None


def has_stopped(feeds: Feeds, case: Case, place: float) -> bool:
    """Whether the model has long served other versions than the one to blame."""
    key = case.holders[0]
    track = feeds[whole_of(key)].scores if key.field == VERSION_FIELD else None
    if not isinstance(track, Track):
        return False
    history, last = track.watch.history, feeds[key].activity.last_by(place)
    marks = history.lasting(history.last_by(place))
    events = history.fact(EVENTS, marks[history.fact(PLACE, marks) > last])
    return bool(len(events) and (events[-1] - events[0]) * case.share >= MISSED_EVENTS)


def watched(case: Case) -> list[SeriesKey]:
    """The series whose silence retires an incident.

    Those are its causes. If it has none and only versions have alarmed, they are those versions,
    since one that has gone can never recover.
    """
    if case.incident.causes:
        return case.holders[:1] if case.holders[0].field == VERSION_FIELD else case.holders
    alarmed = next(case.alarmed[name] for name in PRECEDENCE if name in case.alarmed)
    return alarmed if all(key.field == VERSION_FIELD for key in alarmed) else []
