"""The headline figures of a model, a segment or a version."""

import math
from collections.abc import Iterator

from rocstream.drift.results import Incident
from rocstream.outputs.plots.style import Spec
from rocstream.outputs.subjects import ModelResults, Subject, WindowScores
from rocstream.outputs.wording import kinds_text, moment_text, number_text, range_text
from rocstream.scores.multiclass import ClassReads
from rocstream.snapshot import WindowResult


def tiles(model: ModelResults, subject: Subject, window: str, rare: bool) -> list[Spec]:
    scores = subject.windows[window]
    areas = _means(scores) if isinstance(scores, ClassReads) else _areas(scores)
    return [
        standing(model, subject),
        *(areas[::-1] if rare else areas),
        _counts(scores),
        *_estimate(scores),
    ]


def standing(model: ModelResults, subject: Subject) -> Spec:
    """A segment has its model's incidents that name it, and open ones that are everywhere."""
    name = subject.key.field, subject.key.segment
    incidents = [
        incident
        for incident in model.incidents
        if subject is model.whole
        or not (incident.causes or incident.ended or _stopped_before(subject, incident))
        or name in [(cause.field, cause.segment) for cause in incident.causes]
    ]
    for incident in incidents:
        if incident.ended is None:
            began = moment_text(incident.began_time, incident.began_event)
            return _tile("State", "Incident", f"from about {began}", "alarm")
    if drifting := subject.kinds("drifting"):
        return _tile("State", "Episode", f"in {kinds_text(drifting)}, with no incident of its own")
    if incidents and (last := incidents[-1]).ended:
        ended = f"at {moment_text(last.end_time, last.end_event)}"
        return _tile("State", last.ended.title(), ended, "fine" * (last.ended == "recovered"))
    fine, waiting = subject.kinds("fine"), subject.kinds("warming_up")
    if "roc_auc" in waiting or (waiting and not fine):
        return _tile("State", "Warming up", f"too few events to tell in {kinds_text(waiting)}")
    if not fine:
        return _tile("State", "Not tested", "drift detection is off")
    return _tile("State", "Usual", f"in {kinds_text(fine)}")


def _stopped_before(subject: Subject, incident: Incident) -> bool:
    began = incident.began_time
    return began is not None and subject.series[0].last_event_time < began


def _tile(label: str, value: str, detail: str, tone: str = "") -> Spec:
    return {"label": label, "value": value, "detail": detail, "tone": tone}


def _areas(scores: WindowResult) -> list[Spec]:
    interval = f"95% interval {range_text(scores.interval)}"
    chance = f"prevalence {number_text(scores.prevalence())}, its chance level"
    if not scores.events:
        interval = chance = "no labelled events"
    elif not scores.positives:
        interval = chance = "no positives"
    elif not scores.negatives:
        interval = "no negatives"
    elif math.isnan(scores.interval[0]):
        interval = "too few of one class for an interval"
    return [
        _tile("ROC AUC", number_text(scores.roc_auc()), interval),
        _tile("Average precision", number_text(scores.average_precision()), chance),
    ]


def _means(scores: ClassReads) -> list[Spec]:
    reads = {"ROC AUC": scores.roc_auc, "average precision": scores.average_precision}
    return [
        _tile(
            f"Macro {name}",
            number_text(read()),
            "too few classes have events"
            if math.isnan(read())
            else f"weighted by class {number_text(read('weighted'))}",
        )
        for name, read in reads.items()
    ]


def _counts(scores: WindowScores) -> Spec:
    if isinstance(scores, ClassReads):
        detail = f"{len(scores.classes) - len(scores.left_out)} of {len(scores.classes)} classes"
    else:
        detail = f"{scores.positives:,} positive"
    return _tile("Labelled events", f"{scores.events:,}", detail)


def _estimate(scores: WindowScores) -> Iterator[Spec]:
    estimate = scores.estimate if isinstance(scores, WindowResult) else None
    if estimate and not math.isnan(estimate.estimated_roc_auc):
        detail = (
            f"Not measured: from {estimate.predictions:,} scores, if calibration holds. "
            f"Estimated average precision {number_text(estimate.estimated_average_precision, 3)}."
        )
        value = f"≈ {number_text(estimate.estimated_roc_auc, 3)}"
        yield _tile("Estimated ROC AUC", value, detail, "estimate")
