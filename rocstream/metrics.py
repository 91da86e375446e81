"""The one table of exported metrics. Docs, alert rules and dashboards are tested against it."""

import math
import statistics
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from rocstream.scores.comparison import Comparison
from rocstream.scores.multiclass import ClassReads
from rocstream.snapshot import WindowResult

PREFIX = "rocstream_"
PARTIAL_MAX_FPR = 0.1


class Metric(NamedTuple):
    help: str
    labels: tuple[str, ...] = ()
    type: Literal["gauge", "counter", "histogram"] = "gauge"


class Sample(NamedTuple):
    """A value of a metric, named without the prefix. NaN is left out of the exposition."""

    name: str
    value: Any
    """A number or, for a histogram, its cumulative counts by upper bound and its sum."""
    labels: tuple[str, ...] = ()
    """An empty value leaves its label out, which to Prometheus is the same."""


class Reading(NamedTuple):
    """A gauge that is read from a window."""

    help: str
    read: Callable[[Any], float]


def _window(help: str, read: Callable[[WindowResult], float]) -> Reading:
    return Reading(help, read)


def _estimate(field: str) -> Callable[[WindowResult], float]:
    return lambda window: math.nan if window.estimate is None else getattr(window.estimate, field)


# For every series. Segments and classes have families of their own, so no sum counts twice.
CORE = {
    "window_events": _window("Labelled events in the window.", lambda w: w.events),
    "window_positives": _window("Positive events in the window.", lambda w: w.positives),
    "roc_auc": _window("ROC AUC. Absent unless both classes are there.", lambda w: w.roc_auc()),
    "roc_auc_lower": _window("Lower end of the 95% interval of ROC AUC.", lambda w: w.interval[0]),
    "roc_auc_upper": _window("Upper end of the 95% interval of ROC AUC.", lambda w: w.interval[1]),
    "average_precision": _window("Average precision (PR AUC).", lambda w: w.average_precision()),
    "prevalence": _window("Positive rate: average precision by chance.", lambda w: w.prevalence()),
    "window_predictions": _window("Scores behind the estimates.", _estimate("predictions")),
    "estimated_roc_auc": _window(
        "ROC AUC estimated without labels. Not a measurement.", _estimate("estimated_roc_auc")
    ),
    "estimated_average_precision": _window(
        "Average precision estimated without labels. Not a measurement.",
        _estimate("estimated_average_precision"),
    ),
}

# For unsegmented series.
DETAIL = {
    "roc_auc_std_error": _window("DeLong standard error.", lambda w: w.roc_auc_std_error()),
    "roc_auc_binning_error": _window(
        "The most that binning can have moved ROC AUC.",
        lambda w: max(abs(bound - w.roc_auc()) for bound in w.roc_auc_bounds()),
    ),
    "partial_roc_auc": _window(
        f"Standardised area up to a false positive rate of {PARTIAL_MAX_FPR}.",
        lambda w: w.partial_roc_auc(PARTIAL_MAX_FPR),
    ),
    "gini": _window("Twice the ROC AUC, less one.", lambda w: w.gini()),
    "ks_separation": _window("KS distance between the classes.", lambda w: w.ks_separation()),
    "brier_score": _window("Mean squared error of probabilities.", lambda w: w.brier_score()),
    "log_loss": _window("Mean negative log likelihood.", lambda w: w.log_loss()),
    "expected_calibration_error": _window(
        "Mean gap between score and positive rate, over 10 bands.",
        lambda w: w.expected_calibration_error(),
    ),
    "threshold": _window("The threshold in use.", lambda w: w.in_use.threshold),
    "true_positives": _window("Positive weight at or above the threshold.", lambda w: w.in_use.tp),
    "false_positives": _window("Negative weight at or above the threshold.", lambda w: w.in_use.fp),
    "true_negatives": _window("Negative weight below the threshold.", lambda w: w.in_use.tn),
    "false_negatives": _window("Positive weight below the threshold.", lambda w: w.in_use.fn),
    "recall": _window("Recall at the threshold.", lambda w: w.in_use.recall),
    "specificity": _window("Specificity at the threshold.", lambda w: w.in_use.specificity),
    "fpr": _window("False positive rate at the threshold.", lambda w: w.in_use.fpr),
    "precision": _window("Precision at the threshold.", lambda w: w.in_use.precision),
    "f1": _window("F1 at the threshold.", lambda w: w.in_use.f1),
    "best_threshold": _window("The suggested threshold.", lambda w: w.suggested.threshold),
    "best_threshold_recall": _window("Recall at the suggestion.", lambda w: w.suggested.recall),
    "best_threshold_precision": _window(
        "Precision at the suggestion.", lambda w: w.suggested.precision
    ),
    "best_threshold_fpr": _window(
        "False positive rate at the suggestion.", lambda w: w.suggested.fpr
    ),
}


def _classes(help: str, read: Callable[[ClassReads], float]) -> Reading:
    return Reading(help, read)


def _mean_estimate(field: str) -> Callable[[ClassReads], float]:
    def read(classes: Any) -> float:
        values = (_estimate(field)(classes[name]) for name in classes.classes)
        return statistics.mean([value for value in values if value == value] or [math.nan])

    return read


# A multiclass model reports its macro means under the names that a binary model uses.
MULTICLASS = {
    "window_events": _classes("", lambda w: w.events),
    "roc_auc": _classes("", lambda w: w.roc_auc()),
    "average_precision": _classes("", lambda w: w.average_precision()),
    "window_predictions": _classes("", _mean_estimate("predictions")),
    "estimated_roc_auc": _classes("", _mean_estimate("estimated_roc_auc")),
    "estimated_average_precision": _classes("", _mean_estimate("estimated_average_precision")),
    "weighted_roc_auc": _classes(
        "Mean ROC AUC over classes, weighted by prevalence.", lambda w: w.roc_auc("weighted")
    ),
    "weighted_average_precision": _classes(
        "Mean average precision over classes, weighted by prevalence.",
        lambda w: w.average_precision("weighted"),
    ),
    "classes_left_out": _classes(
        "Classes with no events in the window, which the means leave out.",
        lambda w: len(w.left_out),
    ),
}


def _contest(help: str, read: Callable[[Comparison], float]) -> Reading:
    return Reading(help, read)


COMPARISON = {
    "roc_auc_difference": _contest("ROC AUC less the champion's.", lambda c: c.difference),
    "roc_auc_difference_lower": _contest("Lower end of its 95% interval.", lambda c: c.interval[0]),
    "roc_auc_difference_upper": _contest("Upper end of its 95% interval.", lambda c: c.interval[1]),
    "roc_auc_difference_p_value": _contest("Two-sided DeLong p-value.", lambda c: c.p_value),
    "average_precision_difference": _contest(
        "Average precision less the champion's.", lambda c: c.average_precision_difference
    ),
    "average_precision_difference_lower": _contest(
        "Lower end of its 95% interval.", lambda c: c.average_precision_interval[0]
    ),
    "average_precision_difference_upper": _contest(
        "Upper end of its 95% interval.", lambda c: c.average_precision_interval[1]
    ),
}

VERDICT = {
    "verdict": Metric(
        "1 if it ranks better than the champion, -1 if worse, 0 if undecided. Safe to watch.",
        ("model", "champion"),
    ),
}

DRIFT = {
    "drift": Metric("1 while drifting, else 0.", ("kind",)),
    "drift_warming_up": Metric("1 until this kind of drift can be detected.", ("kind",)),
    "drift_reference": Metric("The usual value, such as the usual ROC AUC.", ("kind",)),
    "drift_usual_lower": Metric("Lower end of the usual range at this hour.", ("kind",)),
    "drift_usual_upper": Metric("Upper end of the usual range at this hour.", ("kind",)),
    "drift_change": Metric("The recent value less the usual one.", ("kind",)),
    "drift_episodes_total": Metric("Episodes of drift that have begun.", ("kind",), "counter"),
    "drift_psi": Metric("Population stability index of recent against usual scores."),
    "drift_ks": Metric("KS distance of recent scores from the usual ones."),
}

_SLOT = "model", "slot"
INCIDENTS = {
    "incident": Metric("1 while an incident is open, else 0.", ("model",)),
    "incident_open": Metric("1 while this slot holds an incident.", _SLOT),
    "incident_confirmed": Metric("0 while it rests on scores alone, else 1.", _SLOT),
    "incident_began_timestamp_seconds": Metric("Its estimated start, in event time.", _SLOT),
    "incident_size": Metric("The mean change in the measure of its first kind.", _SLOT),
    "incident_kind": Metric("1 for each kind of change in it.", (*_SLOT, "kind")),
    "incident_cause": Metric(
        "The change in each segment or version that explains it.", (*_SLOT, "field", "segment")
    ),
}

CURVES = {
    "roc_curve_tpr": Metric("True positive rate at a fixed false positive rate.", ("fpr",)),
    "pr_curve_precision": Metric("Precision at a fixed recall.", ("recall",)),
    "score_band_start": Metric("The score at which a band of the distribution starts.", ("band",)),
    "score_band_share": Metric("The share of one class that lies in a band.", ("band", "outcome")),
    "reliability_mean_score": Metric("Mean score in a tenth of [0, 1].", ("band",)),
    "reliability_positive_rate": Metric("Positive rate in a tenth of [0, 1].", ("band",)),
}

STREAM = {
    "events_total": Metric("Events read, good and bad.", (), "counter"),
    "rejected_events_total": Metric("Events skipped as bad.", ("reason",), "counter"),
    "misdated_events_total": Metric(
        "Events whose time was missing, or far ahead of or behind that of their neighbours.",
        ("reason",),
        "counter",
    ),
    "overflow_events_total": Metric(
        "Events that found no room for their segment, or model, under the cap on series.",
        ("level",),
        "counter",
    ),
    "series": Metric("Series being kept."),
    "window_end_timestamp_seconds": Metric("Event time of the newest labelled event."),
    "last_event_timestamp_seconds": Metric("Event time of a model's newest event.", ("model",)),
}

SERVICE = {
    "build_info": Metric("The running version.", ("version",)),
    "last_read_timestamp_seconds": Metric("When a usable event was last read, by the wall clock."),
    "input_queue_events": Metric("Events accepted over HTTP and not yet processed."),
    "checkpoint_timestamp_seconds": Metric("When state was last saved, by the wall clock."),
    "checkpoint_duration_seconds": Metric("How long the last checkpoint took."),
    "checkpoint_failures_total": Metric("Checkpoints that could not be written.", (), "counter"),
    "checkpoint_failing": Metric("1 while state cannot be saved."),
    "state_bytes": Metric("The size of the saved state on disk."),
}

JOIN = {
    "pending_predictions": Metric("Predictions waiting for a label."),
    "pending_labels": Metric("Labels waiting for a prediction."),
    "join_predictions_total": Metric("Distinct predictions seen.", (), "counter"),
    "join_labels_total": Metric("Distinct labels seen.", (), "counter"),
    "join_matched_total": Metric("Predictions that got a label.", (), "counter"),
    "join_expired_total": Metric("Predictions whose wait ended with no label.", (), "counter"),
    "join_labelled_ratio": Metric("The share of all predictions that got a label."),
    "join_unmatched_labels_total": Metric("Labels that met no prediction.", (), "counter"),
    "join_repeats_total": Metric("Repeats that were counted once.", ("side",), "counter"),
    "join_conflicting_labels_total": Metric("Labels that corrected an earlier one.", (), "counter"),
    "join_unknown_outcomes": Metric("Predictions left out because their label is unknown."),
    "join_wait_needed_seconds": Metric("The wait that would serve 99% of labels, if it is longer."),
    "join_dropped_total": Metric("Events dropped at the disk limit.", (), "counter"),
    "join_disk_bytes": Metric("Disk that the join uses."),
    "join_disk_limit_bytes": Metric("Disk that the join may use."),
    "label_delay_seconds": Metric("Event time from prediction to label.", (), "histogram"),
    "last_label_timestamp_seconds": Metric("Event time of the newest label."),
}

KAFKA = {
    "kafka_up": Metric("1 while a broker is reachable."),
    "kafka_topic_present": Metric("1 while the topic exists.", ("topic",)),
    "kafka_lag_records": Metric(
        "Records not yet read. Absent when unknown.", ("topic", "partition")
    ),
    "kafka_lost_records_total": Metric(
        "Records that retention deleted before they were read.", ("topic",), "counter"
    ),
    "kafka_tombstones_total": Metric("Records with no value, passed over.", (), "counter"),
    "kafka_summaries_total": Metric("Workers' summaries read since the start.", (), "counter"),
    "kafka_dead_letters_total": Metric("Bad records sent to the dead-letter topic.", (), "counter"),
    "kafka_dead_letters_waiting": Metric("Bad records that the dead-letter topic has yet to take."),
    "kafka_dead_letters_dropped_total": Metric(
        "Bad records not copied, because too many were waiting.", (), "counter"
    ),
}

WORKER = {
    "worker_partitions": Metric("Partitions assigned to this worker."),
    "worker_events_total": Metric("Events in transactions that committed.", (), "counter"),
    "worker_transactions_total": Metric("Transactions, by outcome.", ("outcome",), "counter"),
    "worker_written_bytes_total": Metric("Bytes of summaries committed.", (), "counter"),
    "worker_commit_timestamp_seconds": Metric("When a transaction last committed."),
}


def _table() -> dict[str, Metric]:
    table: dict[str, Metric] = {}

    def add(scope: tuple[str, ...], readings: dict[str, Reading]) -> None:
        prefix = "".join(f"{part}_" for part in scope if part != "field")
        for name, reading in readings.items():
            table[prefix + name] = Metric(reading.help, ("model", *scope, "window"))
        for name, metric in DRIFT.items():
            table[prefix + name] = metric._replace(labels=("model", *scope, *metric.labels))

    means = {name: reading for name, reading in MULTICLASS.items() if name not in CORE}
    add((), CORE | DETAIL | means)
    add(("class",), CORE | DETAIL)
    add(("field", "segment"), CORE | means)
    add(("field", "segment", "class"), CORE)
    for name, metric in CURVES.items():
        table[name] = metric._replace(labels=("model", "window", *metric.labels))
    for name, reading in COMPARISON.items():
        table[name] = Metric(reading.help, ("model", "champion", "test", "window"))
    return table | VERDICT | INCIDENTS | STREAM | SERVICE | JOIN | KAFKA | WORKER


METRICS = _table()
"""Every metric, by its name without the prefix."""
