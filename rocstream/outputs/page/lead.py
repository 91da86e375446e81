"""What the page opens on: each open incident, or else what is being watched, or how to begin."""

from collections.abc import Iterator, Mapping

from rocstream.batch import VERSION_FIELD
from rocstream.drift.results import KINDS, Incident
from rocstream.eventtime.times import iso_time
from rocstream.outputs import rows
from rocstream.outputs.page.links import link_to
from rocstream.outputs.plots.style import Spec
from rocstream.outputs.subjects import ModelResults
from rocstream.outputs.wording import (
    age_text,
    count_text,
    kinds_text,
    list_text,
    printable,
    segment_name,
    series_name,
)
from rocstream.snapshot import SeriesKey, Snapshot

OLD_S = 3600
"""Data of this age is called old."""

Models = Mapping[str, ModelResults]


def lead_card(
    snapshot: Snapshot, models: Models, now: float, live: bool, not_ready: str | None = None
) -> Spec:
    """`now` is the time by the wall clock."""
    incidents = [one for one in rows.latest_first(snapshot.incidents) if one.ended is None]
    notices = [_incident(incident, live) for incident in incidents] + _behind(not_ready)
    newest = newest_time(models, live)
    age = ""
    if newest is not None:
        when = "is {} old" if live else "was {} old when this report was made"
        age = f"The newest event {when.format(age_text(now - newest))}."
    if newest is not None and now - newest >= OLD_S:
        before = "" if incidents else f"No incident was open then. {_summary(snapshot, models)}"
        notices.append(_notice("warning", "The data is old", f"{age} {before}"))
    elif not incidents:
        tone, heading = _calm(snapshot, models)
        text = f"{_summary(snapshot, models)} {age}"
        notices.append(_notice("" if not_ready else tone, heading, text))
    return {"id": "lead", "span": 3, "notices": notices}


def empty_card(snapshot: Snapshot, sending: str, not_ready: str | None = None) -> Spec:
    heading = "No event could be used" if snapshot.events else "No event has come yet"
    text, _, command = sending.partition("\n")
    notice = _notice("warning" if snapshot.events else "", heading, text)
    notices = [*_behind(not_ready), notice | {"command": command}]
    return {"id": "lead", "span": 3, "notices": notices}


def _behind(not_ready: str | None) -> list[Spec]:
    if not_ready is None:
        return []
    return [_notice("warning", "Not every event has been read", printable(not_ready))]


def newest_time(models: Models, live: bool) -> float | None:
    """An event with no time is dated on arrival, which says something only of a live stream."""
    wholes = (model.whole.series[0] for model in models.values())
    return max((one.last_event_time for one in wholes if live or one.timed), default=None)


def _notice(tone: str, heading: str, text: str) -> Spec:
    return {"tone": tone, "heading": heading, "text": text.strip()}


def _incident(incident: Incident, live: bool) -> Spec:
    model, facts = SeriesKey(incident.model), rows.incident_row(incident)
    # The figures of a cause are in the measure that the size names.
    links = [(printable(incident.model), link_to(model))] + [
        (
            segment_name(cause.field, cause.segment)
            + f": {cause.current:.3g}, usually {cause.usual:.3g}" * bool(facts["size"]),
            link_to(model._replace(field=cause.field, segment=cause.segment)),
        )
        for cause in incident.causes
    ]
    heading = f"Incident in {printable(incident.model)}"
    return _notice("alarm", heading, rows.incident_sentence(incident)) | {
        "facts": [(name, text) for name, text in facts.items() if text and name != "ended"],
        "step": _next_step(incident) if live else None,
        "links": links,
        "accept": _acceptance(incident) if live else None,
    }


def _next_step(incident: Incident) -> str:
    if "labels_unmatched" in incident.kinds:
        return "Check that labels spell ids as predictions do, and come within --label-wait."
    if "labels_stopped" in incident.kinds:
        return "Check the job that writes labels. The incident ends when they come again."
    if incident.kinds[0] == "prevalence":
        return "Check that the job that writes labels still sends every class, spelled as before."
    for cause in incident.causes:
        if cause.field == VERSION_FIELD:
            version = segment_name(cause.field, cause.segment)
            return f"Roll back or repair {version}. The incident ends once it stops serving."
    return "Look for a release or a change of data at that time. The incident ends on recovery."


def _acceptance(incident: Incident) -> Spec | None:
    """What must learn anew: only the segments at fault, so that the rest stay watched.

    A version is judged by its model's range. A broken feed of labels cannot become normal.
    """
    if not set(incident.kinds) & set(KINDS):
        return None
    keys = [
        SeriesKey(incident.model, cause.segment, None, cause.field) for cause in incident.causes
    ]
    if not keys or any(key.field == VERSION_FIELD for key in keys):
        keys = [SeriesKey(incident.model)]
    return {"names": " and ".join(map(series_name, keys)), "series": [*map(link_to, keys)]}


def _calm(snapshot: Snapshot, models: Models) -> tuple[str, str]:
    """A tone and a heading. It is green only if all are tested, and no fall was just accepted."""
    tested = [*map(_is_tested, models.values())]
    if not any(tested):
        warming_up = any(model.whole.kinds("warming_up") for model in models.values())
        return "", "Warming up" if warming_up else "Drift is not tested"
    accepted = bool(snapshot.incidents) and snapshot.incidents[-1].ended == "accepted"
    return "fine" if all(tested) and not accepted else "", "No open incident"


def _summary(snapshot: Snapshot, models: Models) -> str:
    return " ".join([*_latest(snapshot), *_watched(models)])


def _is_tested(model: ModelResults) -> bool:
    return bool(model.whole.kinds("fine") or model.whole.kinds("drifting"))


def _latest(snapshot: Snapshot) -> Iterator[str]:
    for incident in snapshot.incidents[-1:]:
        ended = rows.incident_row(incident)["ended"]
        yield f"The last incident, in {printable(incident.model)}, ended as {ended}."


def _watched(models: Models) -> Iterator[str]:
    tested = [name for name, model in models.items() if _is_tested(model)]
    segments = [segment for model in models.values() for segment in model.segments]
    young = sum("roc_auc" in segment.kinds("warming_up") for segment in segments)
    if tested:
        wholes = [models[name].whole for name in tested]
        running = [kind for one in wholes for kind in one.kinds("fine") + one.kinds("drifting")]
        ready = len(segments) - young
        subjects = list_text(tested) + f", with {count_text(ready, 'segment')}," * bool(ready)
        yield f"Watching {subjects} for changes in {kinds_text(running)}."
    waiting = [
        f"{name} ({kinds_text(kinds)})"
        for name, model in models.items()
        if (kinds := model.whole.kinds("warming_up"))
    ] + [count_text(young, "segment")] * bool(young)
    if waiting:
        yield f"Still warming up, with too few events to tell: {list_text(waiting)}."


def clock_notes(snapshot: Snapshot, models: Models, name: str, live: bool) -> Iterator[str]:
    """Where a model's results are older than the newest event would suggest."""
    newest, series = newest_time(models, live), models[name].whole.series[0]
    if newest is None or not (live or series.timed):
        return
    if (gap_s := newest - series.last_event_time) >= OLD_S:
        yield (
            f"The last event of {printable(name)} was at {iso_time(series.last_event_time)}, "
            f"{age_text(gap_s)} before the newest of another model."
        )
    if snapshot.window_end is not None and (gap_s := newest - snapshot.window_end) >= OLD_S:
        yield f"The newest labelled event is {age_text(gap_s)} behind, and windows end there."
