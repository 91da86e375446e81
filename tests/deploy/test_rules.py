"""Each alert under ``promtool test rules``, on series with one sample a minute."""

import json
from typing import NamedTuple

import pytest

from tests.deploy.files import DEPLOY, RULES, alerts
from tests.prometheus import promtool

JOB = {"job": "rocstream"}
FRAUD = {"model": "fraud"}
FIRST, SECOND = FRAUD | {"slot": "1"}, FRAUD | {"slot": "2"}
A = {"instance": "a"}


def series(name, values, **labels):
    """`values` is in promtool's notation, or is a number that holds for two hours."""
    named = ",".join(f'{key.rstrip("_")}="{value}"' for key, value in (JOB | A | labels).items())
    return [
        {
            "series": f"{name if name == 'up' else 'rocstream_' + name}{{{named}}}",
            "values": values if isinstance(values, str) else f"{values}+0x120",
        }
    ]


def window(lower, upper, events=1000, positives=100, prefix="", **labels):
    values = {
        "roc_auc_lower": lower,
        "roc_auc_upper": upper,
        "window_events": events,
        "window_positives": positives,
    }
    labels = FRAUD | {"window": "1h"} | labels
    return [found for name, v in values.items() for found in series(prefix + name, v, **labels)]


def multiclass(*uppers):
    found = series("window_events", 1000, **FRAUD, window="1h")
    for name, upper in enumerate(uppers):
        found += window(upper - 0.1, upper, prefix="class_", class_=name)
    return found


def floor(value, model="fraud"):
    return [{"series": f'rocstream:roc_auc_floor{{model="{model}"}}', "values": f"{value}+0x480"}]


def drift(kind, change=0.2, drifting=1, **labels):
    labels |= FRAUD | {"kind": kind}
    return series("drift", drifting, **labels) + series("drift_change", change, **labels)


def incident(is_open=1, usual=0.9, **labels):
    labels |= FRAUD
    return [
        *series("incident", is_open, **labels),
        *series("incident_open", is_open, slot=1, **labels),
        *series("drift_reference", usual, kind="roc_auc", **labels),
    ]


def newest_events(**models):
    return [
        found
        for model, times in models.items()
        for found in series("last_event_timestamp_seconds", times, model=model)
    ]


def serving(**labels):
    return series("series", 0, **labels) + series("build_info", 1, version="1", **labels)


def reading(**labels):
    return series("last_read_timestamp_seconds", "0+60x120", **labels)


def rejecting(bad, events="0+1000x120"):
    return series("rejected_events_total", bad, reason="bad_score") + series("events_total", events)


def lag(values, events="0+600x120", counter="events_total"):
    return series("kafka_lag_records", values, topic="t", partition="0") + series(counter, events)


def lost(values):
    return series("kafka_lost_records_total", values, topic="t")


def join(labels, predictions="0+100x3000"):
    return series("join_labels_total", labels) + series("join_predictions_total", predictions)


def join_disk(used):
    return series("join_disk_bytes", used) + series("join_disk_limit_bytes", 100)


def worker(partitions, committed_at):
    committed = series("worker_commit_timestamp_seconds", committed_at)
    return series("worker_partitions", partitions) + committed


class Firing(NamedTuple):
    alert: str
    inputs: list
    minute: int
    summary: str
    labels: dict = {}  # noqa: RUF012
    still_at: int | None = None


HEALTHY = window(0.88, 0.92)
LOW = "ROC AUC of fraud is under its floor: at most {}.".format
OPEN = "fraud has an incident."
SERVING, STOPPED = "0+60x480", "0+0x480"
EXPLAINED = [
    *series("incident_kind", 1, **FIRST, kind="score"),
    *series("incident_kind", 1, **FIRST, kind="roc_auc"),
    *series("incident_kind", 1, model="churn", slot=1, kind="calibration"),
    *series("incident_cause", -0.3, **FIRST, field="country", segment="de"),
    *series("incident_cause", -0.3, **FIRST, field="country", segment="de", instance="b"),
    *series("incident_cause", -0.1, **FIRST, segment="web"),
    *series("incident_cause", -0.1, **FIRST, field="model_version", segment="v7"),
    *series("incident_began_timestamp_seconds", 1772444400, **FIRST),
    *series("incident_confirmed", 0, **FIRST),
]
STALE = "rocstream reads no usable events, so its results stand still."
LOST = "Kafka deleted records of t before rocstream read them."
BEHIND = "a is {} records behind and not catching up.".format
STUCK = "Worker a has partitions and commits nothing."

FIRING = {
    "under the default floor": Firing("AucLow", window(0.48, 0.52), 10, LOW("0.520"), FRAUD),
    "under its own floor": Firing(
        "AucLow", window(0.7, 0.8) + floor(0.85), 10, LOW("0.800"), FRAUD
    ),
    "low in two replicas and two windows is one alert": Firing(
        "AucLow",
        window(0.4, 0.5) + window(0.4, 0.5, instance="b") + window(0.5, 0.54, 9000, window="24h"),
        10,
        LOW("0.500"),
        FRAUD,
    ),
    "low in the short window only": Firing(
        "AucLow", window(0.4, 0.5) + window(0.8, 0.9, 9000, window="24h"), 10, LOW("0.500"), FRAUD
    ),
    "low in the only window with enough events": Firing(
        "AucLow",
        window(0.6, 0.99, 30, 3) + window(0.4, 0.5, window="24h"),
        10,
        LOW("0.500"),
        FRAUD,
    ),
    "a good model is low in every window, with no incident": Firing(
        "AucLow",
        window(0.4, 0.5) + window(0.5, 0.54, 9000, window="24h") + incident(0),
        10,
        LOW("0.500"),
        FRAUD,
    ),
    "low macro mean": Firing("AucLow", multiclass(0.5, 0.6, 0.4), 10, LOW("0.500"), FRAUD),
    "low by nature, whatever its incidents": Firing(
        "AucLow", window(0.4, 0.5) + incident(0, usual=0.5), 10, LOW("0.500"), FRAUD
    ),
    "low in the only model, which scores in batches": Firing(
        "AucLow", window(0.4, 0.5) + newest_events(fraud=STOPPED), 10, LOW("0.500"), FRAUD, 100
    ),
    "an incident": Firing("Incident", incident(), 5, OPEN, FIRST),
    "only the gauge of the model is kept": Firing("Incident", incident()[:1], 5, OPEN, FRAUD),
    "an incident outlasts a restart": Firing(
        "Incident", incident("1+0x9 stale _ _ 1+0x20"), 5, OPEN, FIRST, still_at=14
    ),
    "an incident that a new replica has not seen": Firing(
        "Incident", incident() + incident(0, instance="b"), 5, OPEN, FIRST
    ),
    "an incident says what, where and when": Firing(
        "Incident",
        incident() + EXPLAINED,
        5,
        "fraud has an incident of roc_auc, score in country de and version v7 and segment web, "
        "from about 2026-03-02 09:40 UTC. Labels have not confirmed it yet.",
        FIRST,
    ),
    "worse calibration": Firing(
        "QualityDrift",
        drift("calibration"),
        30,
        "fraud is worse than usual in calibration.",
        FRAUD | {"kind": "calibration"},
    ),
    "scores moved": Firing(
        "PopulationDrift",
        drift("score"),
        60,
        "The score of fraud has left its usual range.",
        FRAUD | {"kind": "score"},
    ),
    "no positives": Firing(
        "TooFewLabels",
        window("_", "_", "1000+0x400", "0+0x400"),
        360,
        "No window of fraud has enough of each class to judge ROC AUC.",
        FRAUD,
    ),
    "never an event": Firing("StreamStale", serving(), 25, STALE),
    "events stopped": Firing(
        "StreamStale", serving() + series("last_read_timestamp_seconds", 0), 30, STALE
    ),
    "a monitor inside another server gets no more events": Firing(
        "StreamStale", series("events_total", "0+9x10 90+0x60"), 40, STALE
    ),
    "one model stopped": Firing(
        "ModelQuiet",
        reading() + series("last_event_timestamp_seconds", 0, **FRAUD),
        76,
        "The newest event of fraud is over an hour old.",
        FRAUD,
    ),
    "predictions go on without labels": Firing(
        "ResultsFrozen",
        series("window_end_timestamp_seconds", "0+0x1700") + series("events_total", "0+9x1700"),
        26 * 60 + 15,
        "rocstream has had no newer label for a day, so its results stand still.",
    ),
    "steady rejections": Firing(
        "EventsRejected", rejecting("0+50x120"), 16, "rocstream rejects 5% of its events."
    ),
    "too many segments": Firing(
        "SeriesOverflow",
        series("overflow_events_total", "0+5x120", level="segment"),
        16,
        "rocstream has no room for another segment.",
        {"level": "segment"},
    ),
    "steady labels stop after three hours": Firing(
        "LabelsStopped",
        join("0+10x180 1800+0x400"),
        180 + 60 + 30,
        "rocstream gets predictions, but its labels have stopped.",
        still_at=500,
    ),
    "the join nears its limit": Firing(
        "JoinDiskFilling", join_disk(85), 15, "The join of rocstream uses 85% of its disk limit."
    ),
    "the join is at its limit": Firing(
        "JoinDropping",
        series("join_dropped_total", "0+0x4 7+0x20"),
        6,
        "The join of rocstream is at its disk limit and drops events.",
    ),
    "no broker": Firing(
        "BrokerUnreachable", series("kafka_up", 0), 10, "rocstream cannot reach Kafka."
    ),
    "no topic": Firing(
        "TopicMissing",
        series("kafka_topic_present", 0, topic="t"),
        10,
        "rocstream finds no topic t.",
        {"topic": "t"},
    ),
    "growing lag": Firing("Lagging", lag("5000+100x120"), 16, BEHIND(6600), A),
    "a worker's growing lag": Firing(
        "Lagging", lag("5000+100x120", counter="worker_events_total"), 16, BEHIND(6600), A
    ),
    "summaries pile up": Firing(
        "Lagging",
        lag("5000+100x120", "0+6000000x120") + series("kafka_summaries_total", "0+60x120"),
        16,
        BEHIND(6600),
        A,
    ),
    "lost while running": Firing("RecordsLost", lost("0+0x4 9+0x20"), 6, LOST, {"topic": "t"}),
    "lost during an outage": Firing(
        "RecordsLost", lost("0+0x9 _x110 9+0x20"), 121, LOST, {"topic": "t"}
    ),
    "commits stopped": Firing("WorkerNotCommitting", worker(2, 0), 12, STUCK, A),
    "never a commit": Firing("WorkerNotCommitting", worker(2, "_"), 10, STUCK, A),
    "every replica is down": Firing(
        "Down",
        series("up", 0) + series("up", 0, instance="b"),
        15,
        "No replica of rocstream can be scraped.",
    ),
    "no target at all": Firing(
        "Down", series("up", 1, job="other"), 15, "No replica of rocstream can be scraped.", None
    ),
    "one replica is down": Firing(
        "ReplicaDown",
        series("up", 0) + series("up", 1, instance="b"),
        15,
        "a of rocstream cannot be scraped.",
        A,
    ),
    "a full disk": Firing(
        "CheckpointsFailing", series("checkpoint_failing", 1), 5, "a cannot save its state.", A
    ),
}

DAILY_BATCHES = "0+0x59 9000+0x1439 18000+0x1439"
OFFICE_HOURS = "0+0x959 0+10x479 4800+0x959 4800+10x479"

# The alert, its inputs, and for how many minutes it must never fire.
QUIET = {
    "the interval reaches over the floor": ("AucLow", window(0.4, 0.56), 60),
    "a handful of positives": ("AucLow", window(0.1, 0.5, positives=19), 60),
    "a handful of negatives": ("AucLow", window(0.1, 0.5, positives=981), 60),
    "another model's floor": ("AucLow", window(0.7, 0.8) + floor(0.85, "churn"), 60),
    "a floor under the default": ("AucLow", window(0.51, 0.53) + floor(0.5), 60),
    "a dip": ("AucLow", window(0.4, "0.9 0.5+0x9 0.9+0x60"), 60),
    "repaired": ("AucLow", HEALTHY + window(0.4, 0.5, 9000, window="24h"), 60),
    "one replica replays a bad day": ("AucLow", HEALTHY + window(0.4, 0.5, instance="b"), 60),
    "one weak class": ("AucLow", multiclass(0.5, 0.9, 0.9), 60),
    "a good model has a poor hour": (
        "AucLow",
        window(0.3, 0.5, 150, 25) + window(0.7, 0.8, 3000, window="24h") + incident(0),
        60,
    ),
    "an incident has paged for it": ("AucLow", window(0.4, 0.5) + incident(), 60),
    "a rolled-back version lingers in the window": (
        "AucLow",
        window(0.4, 0.5) + incident("1+0x20 0+0x99"),
        100,
    ),
    "late labels condemn a model that no longer serves": (
        "AucLow",
        window(0.4, "0.9+0x40 0.5+0x80") + newest_events(fraud=STOPPED, successor=SERVING),
        100,
    ),
    "a harmless episode": ("Incident", incident(0) + drift("prevalence") + drift("score"), 90),
    "an old incident passes in a replay": ("Incident", incident("0 1+0x3 0+0x60"), 60),
    "a floor of 0": ("Incident", incident() + floor(0), 60),
    "a model that no longer serves": (
        "TooFewLabels",
        window("_", "_", "0+0x400", "0+0x400") + newest_events(fraud=STOPPED, successor=SERVING),
        400,
    ),
    "only scores moved": ("QualityDrift", drift("score"), 90),
    "enough in the long window": (
        "TooFewLabels",
        window("_", "_", "9+0x400", "0+0x400")
        + window("_", "_", "900+0x400", "40+0x400", window="24h"),
        400,
    ),
    "one replica reads": ("StreamStale", serving() + serving(instance="b") + reading(), 90),
    "one of the servers with a monitor inside is busy": (
        "StreamStale",
        series("events_total", 0) + series("events_total", "0+9x90", instance="b"),
        90,
    ),
    "an idle worker": ("StreamStale", series("build_info", 1, version="1"), 90),
    "the whole stream stopped": (
        "ModelQuiet",
        series("last_read_timestamp_seconds", 0)
        + series("last_event_timestamp_seconds", 0, **FRAUD),
        90,
    ),
    "one burst of bad events": ("EventsRejected", rejecting("0+0x9 900+0x60"), 60),
    "a trickle of bad events": ("EventsRejected", rejecting("0+5x120"), 60),
    "few events, half of them bad": ("EventsRejected", rejecting("0+0.5x120", "0+1x120"), 60),
    "labels come once a day": ("LabelsStopped", join(DAILY_BATCHES), 2880),
    "labels come in office hours": ("LabelsStopped", join(OFFICE_HOURS), 2880),
    "a backlog of labels, then a wait": ("LabelsStopped", join("0 9000+0x400"), 400),
    "predictions stopped too": ("LabelsStopped", join(*["0+10x180 1800+0x300"] * 2), 400),
    "room in the join": ("JoinDiskFilling", join_disk(79), 60),
    "a broker restart": ("BrokerUnreachable", series("kafka_up", "1 0+0x4 1+0x60"), 60),
    "catching up": ("Lagging", lag("9000000-10000x120"), 60),
    "a second behind a fast stream": ("Lagging", lag(100_000, "0+6000000x120"), 60),
    "a spare worker": ("WorkerNotCommitting", worker(0, "_"), 60),
    "a worker that commits": ("WorkerNotCommitting", worker(2, "0+60x120"), 60),
    "one replica is up": ("Down", series("up", 0) + series("up", 1, instance="b"), 60),
    "the only replica is down": ("ReplicaDown", series("up", 0), 60),
}


def run_rules(directory, inputs, step="1m", **checks):
    test = {"interval": "1m", "input_series": inputs, **checks}
    path = directory / "test.yml"
    suite = {"rule_files": [str(RULES)], "evaluation_interval": step, "tests": [test]}
    path.write_text(json.dumps(suite))
    promtool("test", "rules", path)


def never_fired(name, until_minute):
    firing = f'ALERTS{{alertname="{name}", alertstate="firing"}}'
    return [{"expr": f"count_over_time({firing}[7d])", "eval_time": f"{until_minute}m"}]


@pytest.mark.parametrize("case", FIRING.values(), ids=FIRING)
def test_an_alert_is_quiet_until_its_hold_time_and_then_fires(tmp_path, case):
    name = "Rocstream" + case.alert
    labels = alerts()[name]["labels"] | ({} if case.labels is None else JOB | case.labels)
    annotations = {"summary": case.summary, "runbook_url": f"docs/alerts.md#{name.lower()}"}
    expected = [{"exp_labels": labels, "exp_annotations": annotations}]
    run_rules(
        tmp_path,
        case.inputs,
        promql_expr_test=never_fired(name, case.minute - 1),
        alert_rule_test=[
            {"alertname": name, "eval_time": f"{minute}m", "exp_alerts": expected}
            for minute in filter(None, (case.minute, case.still_at))
        ],
    )


@pytest.mark.parametrize(("alert", "inputs", "minutes"), QUIET.values(), ids=QUIET)
def test_no_false_alarm(tmp_path, alert, inputs, minutes):
    assert "Rocstream" + alert in alerts()
    step = "1m" if minutes < 120 else "10m"
    run_rules(tmp_path, inputs, step, promql_expr_test=never_fired("Rocstream" + alert, minutes))


@pytest.mark.parametrize(
    ("alert", "inputs", "firing_at", "over_at"),
    [
        ("LabelsStopped", join("0+10x180 1800+0x199 1810+10x60"), 380, 381),
        ("RecordsLost", lost("0+0x4 9+0x120"), 60, 70),
        ("Incident", incident("1+0x20 0+0x20"), 20, 21),
        ("Incident", incident("1+0x20 stale") + incident("_x21 0+0x20", instance="b"), 20, 21),
        ("AucLow", window(0.4, 0.5) + newest_events(fraud=STOPPED, successor=SERVING), 29, 30),
    ],
)
def test_an_alert_ends(tmp_path, alert, inputs, firing_at, over_at):
    expr = f'count(ALERTS{{alertname="Rocstream{alert}"}})'
    checks = [
        {"expr": expr, "eval_time": f"{firing_at}m", "exp_samples": [{"labels": "{}", "value": 1}]},
        {"expr": expr, "eval_time": f"{over_at}m"},
    ]
    run_rules(tmp_path, inputs, promql_expr_test=checks)


def test_each_of_two_incidents_pages_once_with_its_own_words(tmp_path):
    """The first lasts until minute 30, and the second from 10 to 50, through a restart."""
    inputs = [
        *series("incident", "1+0x35 stale _ 1+0x11 0+0x20", **FRAUD),
        *series("incident_open", "1+0x29 0+0x5 stale _ 0+0x30", **FIRST),
        *series("incident_open", "_x10 1+0x25 stale _ 1+0x11 0+0x20", **SECOND),
        *series("incident_kind", "1+0x29 stale", **FIRST, kind="roc_auc"),
        *series("incident_kind", "_x10 1+0x39 stale", **SECOND, kind="labels_stopped"),
    ]

    def page(labels, kind):
        summary = f"fraud has an incident of {kind}."
        annotations = {"summary": summary, "runbook_url": "docs/alerts.md#rocstreamincident"}
        return {
            "exp_labels": JOB | labels | {"severity": "critical"},
            "exp_annotations": annotations,
        }

    first, second = page(FIRST, "roc_auc"), page(SECOND, "labels_stopped")
    pages = [[]] * 5 + [[first]] * 10 + [[first, second]] * 15 + [[second]] * 20 + [[]] * 20
    checks = [
        {"alertname": "RocstreamIncident", "eval_time": f"{minute}m", "exp_alerts": expected}
        for minute, expected in enumerate(pages)
    ]
    run_rules(tmp_path, inputs, alert_rule_test=checks)


def test_every_alert_has_a_case():
    assert {"Rocstream" + case.alert for case in FIRING.values()} == set(alerts())


def test_only_a_bad_model_or_a_dead_monitor_pages():
    paging = {name for name, rule in alerts().items() if rule["labels"]["severity"] == "critical"}
    assert paging == {"RocstreamIncident", "RocstreamAucLow", "RocstreamDown"}


def test_prometheus_accepts_the_configuration_with_its_rules():
    promtool("check", "config", "--lint-fatal", DEPLOY / "prometheus" / "prometheus.yml")
