"""The cards that hold a table. The page puts their text in place without reading it as HTML."""

from collections.abc import Iterable, Mapping, Sequence

from rocstream.outputs import rows
from rocstream.outputs.page.links import link_to
from rocstream.outputs.page.tiles import standing
from rocstream.outputs.plots.style import Spec
from rocstream.outputs.report import Report
from rocstream.outputs.rows import TextRow
from rocstream.outputs.subjects import ModelResults, RankedSegment, Subject
from rocstream.outputs.wording import (
    change_text,
    number_text,
    printable,
    segment_name,
    series_name,
)
from rocstream.snapshot import SeriesKey, Snapshot

MAX_EPISODES = 200


def models_card(models: Mapping[str, ModelResults], window: str, rare: bool) -> Spec:
    def row(model: ModelResults) -> TextRow:
        scores = model.whole.windows[window]
        names = {"model": printable(model.whole.key.model), "state": _state(model, model.whole)}
        return names | rows.ranking_row(scores, rare) | rows.counts_row(scores)

    listed = sorted(models.values(), key=lambda model: not model.open_incidents)
    links = [model.whole.key for model in listed]
    return _card("models", "Models", map(row, listed), links) if len(models) > 1 else {}


def classes_card(subject: Subject, window: str) -> Spec:
    body = (
        {"class": printable(series.key.class_name)}
        | rows.ranking_row(series.windows[window], rare=False)
        | {"events of the class": f"{series.windows[window].positives:,}"}
        for series in subject.series
        if series.key.class_name is not None
    )
    return _card("classes", "Classes", body, [series.key for series in subject.series])


def segments_card(model: ModelResults, segments: Sequence[RankedSegment], rare: bool) -> Spec:
    def row(segment: RankedSegment) -> TextRow:
        subject = segment.subject
        changes = {
            "part": change_text(segment.part),
            "change": change_text(subject.roc_auc_change, 3),
            "usual": number_text(subject.usual_roc_auc, 3),
        }
        name = segment_name(subject.key.field, subject.key.segment or "")
        return (
            {"segment": name, "state": _state(model, subject)}
            | (changes if any_change else {})
            | rows.ranking_row(segment.scores, rare)
            | rows.counts_row(segment.scores)
        )

    any_change = any(one.subject.usual_roc_auc >= 0 for one in segments)
    links = [segment.subject.key for segment in segments]
    card = _card("segments", "Segments and versions", map(row, segments), links)
    about = (
        "Change is the recent ROC AUC less the usual one. "
        "Part is that change times the segment's share of the events."
    )
    return card and card | {
        "caption": printable(model.whole.key.model),
        "footnote": about * any_change,
    }


def comparisons_card(snapshot: Snapshot, model: str, window: str) -> Spec:
    results = [one for one in snapshot.comparisons if model in (one.model, one.champion)]
    body = (
        {"model": printable(one.model), "window": window}
        | rows.comparison_row(one.champion, one.windows[window])
        for one in results
    )
    card = _card("comparisons", "Against the champion", body)
    return card and card | {"text": " ".join(map(rows.verdict_sentence, results))}


def past_incidents_card(model: ModelResults) -> Spec:
    body = (
        {"what happened": rows.incident_sentence(incident)} | rows.incident_row(incident)
        for incident in rows.latest_first(model.incidents)
        if incident.ended
    )
    return _card("incidents", "Past incidents", body)


def episodes_card(subject: Subject) -> Spec:
    """Open ones first, then the latest. A segment's are on the segment's own view."""
    found = [
        (series.key, episode)
        for series in subject.series
        for episode in (series.drift.episodes if series.drift else ())
    ]
    found.sort(key=lambda one: (one[1].end_event is not None, -one[1].start_event))
    body = (
        {"class": printable(key.class_name or "")} | rows.episode_row(episode)
        for key, episode in found[:MAX_EPISODES]
    )
    card = _card("episodes", "Drift episodes", body)
    return card and card | {"caption": series_name(subject.key)}


def answer_cards(report: Report, key: SeriesKey, rare: bool) -> list[Spec]:
    """What ``--period`` and ``--reference`` asked of one series."""
    periods = rows.period_rows(report.periods.get(key, ()), report.period, rare)
    reference = report.against_reference.get(key)
    return [
        _card("periods", f"By {report.period}", periods),
        _card(
            "reference",
            "Against the reference",
            [rows.reference_row(reference)] if reference else [],
        ),
    ]


def rejections_card(snapshot: Snapshot) -> Spec:
    body = (
        {"where": printable(where), "reason": reason, "message": printable(message)}
        for where, reason, message in reversed(snapshot.recent_rejections)
    )
    return _card("rejections", "Events skipped most recently", body)


def requirements_card(report: Report) -> Spec:
    return _card("requirements", "Requirements", map(rows.requirement_row, report.requirements))


def _state(model: ModelResults, subject: Subject) -> str:
    state: str = standing(model, subject)["value"]
    return state.lower()


def _card(name: str, title: str, body: Iterable[TextRow], links: Sequence[SeriesKey] = ()) -> Spec:
    """Empty if there are no rows. With `links`, each row's first cell opens that series."""
    lines = list(body)
    if not lines:
        return {}
    columns = rows.columns(lines)
    table = {
        "columns": columns,
        "words": [name in rows.WORD_COLUMNS for name in columns],
        "rows": [[line.get(name, "") for name in columns] for line in lines],
        "links": [*map(link_to, links)],
    }
    return {"id": name, "title": title, "span": 3, "table": table}
