"""From the alarms of all of a model's series to incidents: one for each thing gone wrong.

Findings are taken in the order of their places, and every series is read as it was at that place.
So incidents do not depend on how far each series has been tested ahead.
"""

import logging
import math
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import astuple, replace
from operator import itemgetter
from typing import Any, NamedTuple

from sortedcontainers import SortedKeyList

from rocstream.batch import VERSION_FIELD
from rocstream.drift import measures as m
from rocstream.drift.feed import DriftFeed
from rocstream.drift.history import EVENTS, PLACE
from rocstream.drift.readings import Finding
from rocstream.drift.results import KINDS, Cause, Change, Ending, FeedTrouble, Incident, Kind
from rocstream.drift.rules import BY_NAME
from rocstream.drift.tracks import Track
from rocstream.drift.usual import DAY_S, HOUR_S
from rocstream.monitor import causes, triage
from rocstream.monitor.accounts import PRECEDENCE, account
from rocstream.monitor.causes import Stretch, whole_of
from rocstream.monitor.triage import Case, Symptom
from rocstream.snapshot import SeriesKey

log = logging.getLogger("rocstream.drift")

MAX_INCIDENTS = 100
# Prometheus must see a slot empty before its next incident, or that one would not page.
_SLOT_REST_S = 900
# A segment may have no events for this long, and not have stopped.
_SEGMENT_SLEEP_S = 3 * DAY_S


class _Look(NamedTuple):
    """When a symptom is next looked at, or an incident's causes are next checked for events."""

    place: float
    rank: tuple[bool, str, str, str]
    name: str
    subject: Symptom | Case


_turn = itemgetter(0, 1, 2)


class Incidents:
    def __init__(self, model: str, feeds: Mapping[SeriesKey, DriftFeed]) -> None:
        self._model, self._feeds = model, feeds
        self.withheld = frozenset[Kind]()
        self._cases: list[Case] = []
        self._symptoms: dict[tuple[SeriesKey, str], Symptom] = {}
        self._count = 0

    def latest(self) -> tuple[Incident, ...]:
        return tuple(case.incident for case in self._cases)

    def _open_cases(self) -> list[Case]:
        return [case for case in self._cases if case.incident.ended is None and case.alarmed]

    def take(self, findings: list[tuple[SeriesKey, Finding]]) -> None:
        """Go through what all series have found in one step, and look again at what is open."""
        waiting = deque(sorted(findings, key=lambda it: (it[1].place, _rank(it[0]))))
        # A fault that is everywhere has a symptom in each segment, so these are kept in order.
        symptoms = self._symptoms.values()
        looks = SortedKeyList((look for it in symptoms for look in self._next_look(it)), _turn)
        while waiting or self._symptoms:
            look = min([*looks[:1], *self._next_checks()], key=_turn, default=None)
            if waiting and (look is None or waiting[0][1].place <= look.place):
                if begun := self._take(*waiting.popleft()):
                    looks.update(self._next_look(begun))
            elif look is None:
                break
            elif isinstance(subject := look.subject, Case):
                self._check_serving(subject, look.place)
            else:
                del looks[0]
                if not self._has_recovered(subject):
                    self._look(subject, look.place)
                    looks.update(self._next_look(subject))

    def _has_recovered(self, symptom: Symptom) -> bool:
        return self._symptoms.get((symptom.key, symptom.rule)) is not symptom

    def _next_look(self, symptom: Symptom) -> Iterator[_Look]:
        """Nothing, if its series has not come that far."""
        if (place := self._place_of(symptom.key, symptom.rule, symptom.next_look)) is not None:
            yield _Look(place, _rank(symptom.key), symptom.rule, symptom)

    def _next_checks(self) -> Iterator[_Look]:
        for case in self._open_cases():
            if case.watched and (whole := whole_of(case.holders[0])) in self._feeds:
                place = self._place_of(whole, "score", case.checked_block + 1)
                if place is not None:
                    yield _Look(place, _rank(case.holders[0]), str(case.number), case)

    def _place_of(self, key: SeriesKey, rule: str, block: int) -> float | None:
        """Where this block ended, if it has."""
        track = self._feeds[key].track_of(BY_NAME[rule].kind)
        if isinstance(track, Track) and block <= track.watch.history.blocks:
            return float(track.watch.history.fact(PLACE, block))
        return None

    def _take(self, key: SeriesKey, finding: Finding) -> Symptom | None:
        """Returns the symptom that the finding begins, if any."""
        rule, name = finding.rule, finding.rule.name
        if name != "roc_auc" or not finding.change.drifting:
            self._record(key, finding)
        if not finding.change.drifting:
            if (symptom := self._symptoms.pop((key, name), None)) is not None:
                self._recover(symptom, finding)
        elif rule.pages or (name == "calibration" and key.segment is None):
            symptom = Symptom(key, name, finding.since, finding.block, finding.block + 1)
            self._symptoms[key, name] = symptom
            self._judge(symptom, finding.place, finding)
            return symptom
        return None

    def _record(self, key: SeriesKey, finding: Finding) -> None:
        if self._feeds[key].record(finding) and finding.change.kind not in self.withheld:
            log.info("%s: %s", key, finding.change.describe())

    def _look(self, symptom: Symptom, place: float) -> None:
        """Looks come ever more rarely: when an episode has grown by a quarter."""
        symptom.next_look += min((symptom.next_look - symptom.block) // 4 + 1, 256)
        case = next((it for it in self._cases if it.number == symptom.case), None)
        if case is None:
            self._judge(symptom, place, None)
        elif symptom is self._leading(case, symptom.rule)[0]:
            self._describe(case, place)
            if not case.incident.confirmed and triage.cleared_by_labels(self._feeds, case, place):
                self._close(case, place, "recovered", place)

    def _judge(self, symptom: Symptom, place: float, finding: Finding | None) -> None:
        """Let a symptom join an incident or open one, unless something harmless explains it."""
        key, rule = symptom.key, symptom.rule
        stretch = Stretch(self._feeds, max(symptom.since, symptom.explained_until), math.inf, place)
        if BY_NAME[rule].kind in self.withheld or not triage.is_harmful(symptom, stretch, finding):
            return
        if rule == "roc_auc":
            self._record(key, finding or self._late_finding(symptom, stretch))
        for past in self._cases[::-1]:
            if past.incident.ended and past.alarmed and stretch.since < past.until:
                # It is the echo of an incident that has ended, as from slow segments or labels.
                if rule != "outlook" and not past.incident.confirmed:
                    past.alarmed.setdefault(rule, []).append(key)
                    self._describe(past, place)
                accepted = past.incident.ended == "accepted" or rule == "outlook"
                symptom.explained_until = math.inf if accepted else past.until
                return
        case = next(
            (it for it in self._open_cases()[::-1] if triage.fits(it, symptom, stretch)), None
        )
        if case is None and key.segment is None and len(stretch.versions(key)) > 1:
            # With late labels, the whole model's blocks mix a bad version into the others.
            found = (it for it in self._open_cases() if it.holders[0].field == VERSION_FIELD)
            case = next(found, None)
            if case is None and rule == "roc_auc" and causes.versions_are_fine(stretch, key):
                return
        if case is None and finding and triage.may_be_a_blip(key, finding, self._open_cases()):
            symptom.explained_until = finding.until
            return
        new = case is None
        if case is None:
            case = self._open(stretch.since, place, self._incident(key, stretch.since, place))
            case.decided = finding.until if finding else stretch.since
        symptom.case = case.number
        if key not in (alarmed := case.alarmed.setdefault(rule, [])):
            alarmed.append(key)
        if (
            new
            or len(alarmed) <= 2
            or key.segment is None
            or (case.watched and not case.incident.causes)
        ):
            self._describe(case, place, finding)
        if new and triage.has_stopped(self._feeds, case, place):
            # Late labels have shown that a version was bad. That is on record, and pages nobody.
            self._close(case, place, "retired", place)
        elif new:
            log.warning("%s: incident: %s", SeriesKey(self._model), case.incident.summary)

    def _late_finding(self, symptom: Symptom, stretch: Stretch) -> Finding:
        """The alarm of an episode that had been held back."""
        reading = stretch.read(symptom.key, m.AUC)
        assert reading is not None
        at, time = self._moment(symptom.key, stretch.place, alone=True)
        change = Change("roc_auc", True, at, time, reading.usual, reading.current)
        return Finding(change, -reading.fall, BY_NAME["roc_auc"], 0, 0, *[stretch.place] * 3)

    def _leading(self, case: Case, rule: str) -> list[Symptom]:
        """The open symptoms whose recovery would end an incident."""
        found = [it for it in self._symptoms.values() if it.case == case.number and it.rule == rule]
        holders = set(case.holders)
        return [it for it in found if it.key in holders] or found

    def _recover(self, symptom: Symptom, finding: Finding) -> None:
        for case in self._open_cases():
            if case.number == symptom.case and triage.decides(
                self._feeds, case, symptom.rule, finding.place
            ):
                leads = symptom.key in case.holders
                if not any(
                    it.key in case.holders or not leads for it in self._leading(case, symptom.rule)
                ):
                    self._close(case, finding.place, "recovered", finding.since)

    def _check_serving(self, case: Case, place: float) -> None:
        """After each block of the whole model's scores, see whether the causes have had any."""
        track = self._feeds[whole_of(case.holders[0])].scores
        assert isinstance(track, Track)
        history, block = track.watch.history, case.checked_block + 1
        is_version = case.watched[0].field == VERSION_FIELD
        holders = [key for key in case.watched if key in self._feeds]
        last = max((self._feeds[key].activity.last_by(place) for key in holders), default=-math.inf)
        case.checked_block = block
        case.missed += history.fact(EVENTS, block) - history.fact(EVENTS, block - 1)
        if last > history.fact(PLACE, block - 1):
            case.missed = 0.0
        awake = is_version or track.time_s is None or place - last > _SEGMENT_SLEEP_S
        if awake and case.missed * case.share >= triage.MISSED_EVENTS:
            self._close(case, place, "retired", place)

    def retire_if_silent(self, silent_s: float) -> None:
        """Other models have gone on for this long without this one."""
        for case in self._open_cases():
            activity = self._feeds[whole_of(case.holders[0])].activity
            life_s = activity.last - activity.first
            patience_s = max(3 * activity.longest_gap, min(life_s / 10, HOUR_S), 60.0)
            if silent_s > patience_s:
                timed = case.incident.alarm_time is not None
                place = max(activity.last + patience_s * timed, case.opened)
                self._close(case, place, "retired", activity.last)

    def accept(self, keys: list[SeriesKey], ended: Ending = "accepted") -> None:
        """These series are about to start anew, or to go."""
        for case in self._open_cases():
            if set(case.holders) <= set(keys) or case.holders[0] in keys[:1]:
                place = max(self._feeds[whole_of(case.holders[0])].activity.last, case.opened)
                self._close(case, place, ended, place)
        self._symptoms = {at: it for at, it in self._symptoms.items() if it.key not in keys}

    def note(self, trouble: FeedTrouble) -> None:
        """Open, update or end the incident for a fault in the feed of labels."""
        kinds, whole = (trouble.kind,), next(iter(self._feeds), None)
        case = next((it for it in self._cases[::-1] if it.incident.kinds == kinds), None)
        if case is None or case.incident.ended:
            if trouble.end_time is not None:
                return
            times = trouble.began_time, trouble.alarm_time, None, None
            at = self._feeds[whole_of(whole)].labels.seen if whole else 0
            incident = Incident(self._model, kinds, *times, (), 0.0, "", at, at, None)
            case = self._open(0.0, 0.0, incident)
            log.warning("%s: incident: %s", SeriesKey(self._model), trouble.summary)
        case.incident = replace(case.incident, size=trouble.size, summary=trouble.summary)
        if trouble.end_time is not None:
            ending = {"end_time": trouble.end_time, "end_event": case.incident.alarm_event}
            case.incident = replace(case.incident, ended="recovered", **ending)  # type: ignore[arg-type]
            log.info("%s: incident recovered: %s", SeriesKey(self._model), trouble.summary)

    def _moment(
        self, key: SeriesKey, place: float, alone: bool = False
    ) -> tuple[int, float | None]:
        """The count of the model's events at a place, or of this series' `alone`; and its time."""
        feed = self._feeds.get(key if alone else whole_of(key), self._feeds.get(key))
        assert feed is not None
        timed = feed.scores.time_s is not None or feed.labels.time_s is not None
        track = feed.labels if alone else feed.scores
        if not (timed or alone):
            return int(max(place, -1)) + 1, None
        return track.events_by(place), place if timed else None

    def _incident(self, key: SeriesKey, since: float, place: float) -> Incident:
        (at, time), timed = self._moment(key, place), self._moment(key, place)[1] is not None
        track = self._feeds.get(whole_of(key), self._feeds[key]).scores
        began = track.events_by(place, since) if timed else self._moment(key, since)[0]
        began_time = float(math.floor(since)) if timed else None
        return Incident(self._model, (), began_time, time, None, None, (), 0.0, "", began, at, None)

    def _open(self, since: float, place: float, incident: Incident) -> Case:
        lately_s = (incident.alarm_time or math.inf) - _SLOT_REST_S
        taken = {it.slot for it in self.latest() if not it.ended or (it.end_time or 0) > lately_s}
        incident = replace(incident, slot=min({*range(1, len(taken) + 2)} - taken))
        self._count += 1
        self._cases.append(Case(self._count, incident, since, place))
        if len(self._cases) > MAX_INCIDENTS:
            self._cases.remove(
                next((it for it in self._cases if it.incident.ended), self._cases[0])
            )
        return self._cases[-1]

    def _describe(self, case: Case, place: float, finding: Finding | None = None) -> None:
        """Bring an incident's kinds, causes, size and sentence up to date."""
        incident, names = case.incident, [name for name in PRECEDENCE if name in case.alarmed]
        alarmed = case.alarmed[names[0]]
        others = (it for it in self._cases if it.until > case.since and it.incident.causes)
        taken = frozenset(key for it in others for key in it.holders) - {*case.holders, *alarmed}
        stretch = Stretch(self._feeds, case.since, case.until, place, taken, case.decided)
        if names == ["outlook"] and triage.labels_confirm(alarmed[0], stretch):
            names.insert(0, "roc_auc")
        found = account(names[0], alarmed, stretch)
        kinds = [BY_NAME[name].kind for name in names] + ["score"] * bool(found and found.moved)
        kinds = sorted({*kinds}, key=lambda it: (it != kinds[0], KINDS.index(it)))
        incident = replace(incident, kinds=tuple(kinds), confirmed=names != ["outlook"])
        if found is None and finding is not None and not incident.summary:
            case.holders = [whole_of(alarmed[0])]
            incident = replace(incident, size=finding.size, summary=finding.change.describe())
        elif found is not None:
            case.holders, case.share = found.keys, found.share
            if incident.began_time is not None and found.from_deploy:
                case.since = self._feeds[found.keys[0]].activity.first
                incident = replace(incident, began_time=case.since)
            start = incident.began_time, incident.began_event
            summary = causes.sentence(
                found.what, found.why, found.keys, *start, found.measure, found.reading
            )
            size = round(-found.reading.fall, 9)
            incident = replace(incident, causes=found.causes, size=size, summary=summary)
        case.incident = incident
        whole = self._feeds.get(whole_of(alarmed[0]))
        before, case.watched = case.watched, triage.watched(case)
        if whole and isinstance(whole.scores, Track) and case.watched[:1] != before[:1]:
            case.checked_block, case.missed = whole.scores.watch.history.last_by(place), 0.0

    def _close(self, case: Case, place: float, ended: Ending, until: float) -> None:
        case.until = until
        if ended == "recovered":
            self._describe(case, place)
        at, time = self._moment(case.holders[0], place)
        case.incident = replace(case.incident, end_time=time, end_event=at, ended=ended)
        for symptom in self._symptoms.values():
            if symptom.case == case.number:
                symptom.case = None
                symptom.explained_until = math.inf if ended == "accepted" else until
        log.info("%s: incident %s: %s", SeriesKey(self._model), ended, case.incident.summary)

    def state(self) -> list[Any]:
        cases = [astuple(case) for case in self._cases]
        return [self._count, cases, [astuple(symptom) for symptom in self._symptoms.values()]]

    def restore(self, state: list[Any]) -> None:
        self._count, cases, symptoms = state
        for number, fields, since, opened, alarmed, holders, *rest in cases:
            incident = Incident(*fields)
            found = tuple(Cause(*cause) for cause in fields[6])
            incident = replace(incident, kinds=tuple(incident.kinds), causes=found)
            alarmed = {rule: [SeriesKey(*key) for key in keys] for rule, keys in alarmed.items()}
            holders = [SeriesKey(*key) for key in holders]
            self._cases.append(Case(number, incident, since, opened, alarmed, holders, *rest))
            self._cases[-1].watched = [SeriesKey(*key) for key in self._cases[-1].watched]
        for key, rule, *rest in symptoms:
            self._symptoms[SeriesKey(*key), rule] = Symptom(SeriesKey(*key), rule, *rest)


def _rank(key: SeriesKey) -> tuple[bool, str, str, str]:
    """An order for series that alarm at one place: the whole model first."""
    return key.segment is not None, key.field or "", key.segment or "", key.class_name or ""
