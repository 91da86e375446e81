"""Rows of text, by column, from which the report and the page make their tables."""

import math
from collections.abc import Iterable, Iterator

from rocstream.drift.results import KINDS, Episode, Incident
from rocstream.eventtime.times import iso_time
from rocstream.monitor.periods import PeriodResult, ReferenceResult
from rocstream.monitor.requirements import Outcome
from rocstream.outputs.subjects import WindowScores
from rocstream.outputs.wording import (
    UNDEFINED,
    change_text,
    field_name,
    kind_name,
    list_text,
    moment_text,
    number_text,
    printable,
    range_text,
    segment_name,
)
from rocstream.scores.comparison import Comparison
from rocstream.scores.estimate import Estimate
from rocstream.scores.multiclass import ClassReads
from rocstream.snapshot import ComparisonResult, SeriesKey

TextRow = dict[str, str]

ONGOING = "ongoing"
WORD_COLUMNS = frozenset(
    {
        *("model", "field", "segment", "class", "window", "champion", "test", "verdict", "kind"),
        *("threshold is", "left out", "state", "what happened", "where", "ended", "condition"),
        *("reason", "message", "period", "began", "alarm", "from", "to"),
    }
)
"""These are aligned to the left. The others hold numbers."""


def columns(rows: list[TextRow]) -> list[str]:
    """A column that is empty throughout is left out."""
    names = dict.fromkeys(name for row in rows for name in row)
    return [name for name in names if any(row.get(name) for row in rows)]


def names_row(key: SeriesKey) -> TextRow:
    return {
        "model": printable(key.model),
        "field": field_name(key.field),
        "segment": printable(key.segment or ""),
        "class": printable(key.class_name or ""),
    }


def counts_row(scores: WindowScores) -> TextRow:
    positives = "" if isinstance(scores, ClassReads) else f"{scores.positives:,}"
    return {"events": f"{scores.events:,}", "positives": positives}


def ranking_row(scores: WindowScores, rare: bool, digits: int = 4) -> TextRow:
    """Where positives are `rare`, average precision comes before ROC AUC."""
    if isinstance(scores, ClassReads):
        return {
            "macro ROC AUC": number_text(scores.roc_auc(), digits),
            "weighted ROC AUC": number_text(scores.roc_auc("weighted"), digits),
            "macro avg precision": number_text(scores.average_precision(), digits),
            "weighted avg precision": number_text(scores.average_precision("weighted"), digits),
            "left out": list_text(scores.left_out),
        }
    roc = {
        "ROC AUC": number_text(scores.roc_auc(), digits),
        "95% interval": range_text(scores.interval),
    }
    pr = {
        "avg precision": number_text(scores.average_precision(), digits),
        "prevalence": number_text(scores.prevalence()),
    }
    return pr | roc if rare else roc | pr


def estimate_row(estimate: Estimate) -> TextRow:
    return {
        "predictions": f"{estimate.predictions:,}",
        "estimated ROC AUC": number_text(estimate.estimated_roc_auc),
        "estimated avg precision": number_text(estimate.estimated_average_precision),
    }


def comparison_row(champion: str, comparison: Comparison) -> TextRow:
    p_value = comparison.p_value
    return {
        "champion": printable(champion),
        "test": "paired" if comparison.paired else "unpaired",
        "ROC AUC difference": change_text(comparison.difference),
        "95% interval": range_text(comparison.interval),
        "p": UNDEFINED if math.isnan(p_value) else f"{p_value:.2g}",
        "avg precision difference": change_text(comparison.average_precision_difference),
        "its interval": range_text(comparison.average_precision_interval),
    }


def verdict_sentence(result: ComparisonResult) -> str:
    """It rests on all the events since both models served, and holds however often it is read."""
    model, champion = printable(result.model), printable(result.champion)
    overall = result.overall
    low, high = overall.sequential_interval if overall else (math.nan, math.nan)
    if overall and overall.verdict != "undecided":
        least, most = sorted([abs(low), abs(high)])
        return (
            f"Over all events, {model} ranks {overall.verdict} than {champion}, "
            f"by {least:.4f} to {most:.4f} in ROC AUC."
        )
    undecided = f"It is undecided whether {model} ranks better than {champion}"
    if not math.isfinite(low + high):
        return f"{undecided}: there are too few events."
    return f"{undecided}: the difference in ROC AUC lies between {low:+.4f} and {high:+.4f}."


def _change_row(change: Comparison | None) -> TextRow:
    if change is None:
        return {}
    return {"change": change_text(change.difference), "its interval": range_text(change.interval)}


def period_rows(periods: Iterable[PeriodResult], unit: str | None, rare: bool) -> Iterator[TextRow]:
    """The change is that in ROC AUC, from the period before."""
    for start, scores, change in periods:
        period = iso_time(start) if unit in ("minute", "hour") else iso_time(start).split("T")[0]
        yield (
            {"period": period}
            | counts_row(scores)
            | ranking_row(scores, rare)
            | _change_row(change)
        )


def reference_row(result: ReferenceResult) -> TextRow:
    scores, change = result
    row = {
        "reference events": f"{scores.events:,}",
        "reference ROC AUC": number_text(scores.roc_auc()),
        "reference avg precision": number_text(scores.average_precision()),
    }
    if change is None:
        return row
    return row | {
        "ROC AUC difference": change_text(change.difference),
        "95% interval": range_text(change.interval),
        "avg precision difference": change_text(change.average_precision_difference),
        "its interval": range_text(change.average_precision_interval),
    }


def requirement_row(outcome: Outcome) -> TextRow:
    return {
        "condition": printable(outcome.condition),
        "model": printable(outcome.model),
        "value": "undefined" if math.isnan(outcome.value) else f"{outcome.value:.6g}",
        "state": "met" if outcome.met else "failed",
    }


def incident_row(incident: Incident) -> TextRow:
    """The facts that go with its sentence."""
    ended = ONGOING
    if incident.ended:
        ended = f"{incident.ended} at {moment_text(incident.end_time, incident.end_event)}"
    # Moved scores and a broken feed have sizes that their kind does not name. The sentence does.
    named = incident.kinds[0] in KINDS and incident.kinds[0] != "score"
    size = change_text(incident.size, 3) if named else UNDEFINED
    return {
        "began": moment_text(incident.began_time, incident.began_event),
        "alarm": moment_text(incident.alarm_time, incident.alarm_event),
        "ended": ended,
        "size": "" if size == UNDEFINED else f"{size} in {kind_name(incident.kinds[0])}",
        "where": list_text(segment_name(cause.field, cause.segment) for cause in incident.causes)
        or "everywhere",
    }


def incident_sentence(incident: Incident) -> str:
    unconfirmed = not incident.confirmed and "confirm" not in incident.summary
    return printable(incident.summary) + " Labels have not confirmed it." * unconfirmed


def latest_first(incidents: Iterable[Incident]) -> list[Incident]:
    """Open ones before ended ones. They must come in the order of their alarms."""
    return sorted(incidents, key=lambda incident: incident.ended is None)[::-1]


def episode_row(episode: Episode) -> TextRow:
    end = ONGOING if episode.end_event is None else moment_text(episode.end_time, episode.end_event)
    return {
        "kind": episode.kind,
        "size": change_text(episode.size, 3),
        "from": moment_text(episode.start_time, episode.start_event),
        "to": end,
        "ended": episode.ended or "",
    }
