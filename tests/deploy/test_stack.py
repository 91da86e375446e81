"""Kafka, rocstream and Prometheus together, with the committed dashboards and rules."""

import json
import math
import re
import subprocess
import sys
import time
from contextlib import ExitStack

from tests.deploy.files import dashboard, queries, rule_groups
from tests.deploy.streams import (
    CLASSES,
    MODELS,
    apart,
    binary_events,
    multiclass_events,
    reference_file,
)
from tests.prometheus import Prometheus
from tests.serving import Service
from tests.support import ROOT, eventually

BINARY = {"job": "rocstream-join", "instance": ".*", "model": "champion", "window": "1h"}
MULTICLASS = BINARY | {"job": "rocstream-classes", "model": "animals"}
EVERY_JOB = {"job": ".*", "instance": ".*"}
PER_CLASS = {"ROC AUC per class", "Classes"}
FOR_ANY_MODEL = {"ROC AUC", "Average precision", "Events", "Drift timeline"}
DURING_AN_INCIDENT = {"The open incident began", "The open incident's causes"}
WAIT_S = 180


def hasty_rules(directory):
    """The committed rules, with every hold time cut to 2 seconds, and a floor for one model."""
    floor = {"record": "rocstream:roc_auc_floor", "labels": {"model": "champion"}, "expr": "0.8"}
    groups = [*rule_groups(), {"name": "floors", "rules": [floor]}]
    for group in groups:
        group["rules"] = [one | {"for": "2s"} if "for" in one else one for one in group["rules"]]
    path = directory / "rules.yml"
    path.write_text(json.dumps({"groups": groups}))
    return path


def start(stack, broker, directory):
    """A process of each kind, by job, and the two topics of the one that joins labels."""
    predictions, labels, events, summaries, dead = (broker.create_topic() for _ in range(5))
    kafka = "--kafka", broker.address
    shared = (*kafka, "--summary-topic", summaries, "--by", "channel")
    commands = {
        "rocstream-join": (
            *("serve", *kafka, "--topic", predictions, "--label-topic", labels, "--id", "id"),
            *(*MODELS, "--window", "30s", "--window", "1h", "--dead-letter-topic", dead),
            *("--reference", reference_file(directory)),
        ),
        "rocstream-classes": ("serve", "--classes", ",".join(CLASSES)),
        "rocstream-workers": ("reduce", *shared, "--topic", events, "--group", events),
        "rocstream-summary": ("serve", *shared),
    }
    services = {job: stack.enter_context(Service(directory, *how)) for job, how in commands.items()}
    example = ROOT / "examples" / "kafka_producer.py"
    producer = [sys.executable, example, *kafka, "--topic", events, "--rate", "100"]
    stack.callback(stack.enter_context(subprocess.Popen(producer)).kill)
    return services, (predictions, labels)


def filled(text, choices):
    choices = choices | {"__rate_interval": "10m"}
    return re.sub(r"\$(\w+)", lambda match: choices[match[1]], text)


def without_data(prometheus, name, choices, wanted=lambda _title: True):
    """The queries that give no number, and the variables that do not offer the choice."""
    empty = [
        (title, expr)
        for title, expr in queries(name)
        if wanted(title)
        and not any(math.isfinite(value) for _, value in prometheus.query(filled(expr, choices)))
    ]
    for variable in dashboard(name)["templating"]["list"]:
        if variable["type"] == "query":
            selector, label = re.fullmatch(
                r"label_values\((.*), (\w+)\)", variable["query"]
            ).groups()
            offered = prometheus.api(
                f"label/{label}/values", **{"match[]": filled(selector, choices)}
            )
            if not any(re.fullmatch(choices[label], value) for value in offered):
                empty.append((label, selector))
    return empty


def empty_panels(prometheus):
    elsewhere = PER_CLASS | DURING_AN_INCIDENT
    return [
        *without_data(prometheus, "quality", BINARY, lambda title: title not in elsewhere),
        *without_data(prometheus, "quality", MULTICLASS, (PER_CLASS | FOR_ANY_MODEL).__contains__),
        *without_data(prometheus, "health", EVERY_JOB),
    ]


def pages(prometheus):
    """Every page about a model that has fired so far."""
    firing = 'ALERTS{severity="critical", alertstate="firing", model!=""}'
    found = prometheus.query(f"max_over_time({firing}[1h])")
    return {(labels["alertname"], labels["model"]) for labels, _ in found}


def test_every_panel_has_data_and_only_the_degraded_model_pages(broker, tmp_path):
    with ExitStack() as stack:
        services, topics = start(stack, broker, tmp_path)
        now = time.time()

        def produce(*stretch):
            for topic, events in zip(topics, apart(binary_events(*stretch)), strict=True):
                broker.produce(topic, events)

        produce(1, 10_000, now - 400, now - 300)
        assert services["rocstream-classes"].post(multiclass_events(2, 2000))[0] == 200
        for service in services.values():
            service.wait_for("/healthz")
        jobs = {job: [service.port] for job, service in services.items()}
        prometheus = stack.enter_context(Prometheus(tmp_path, jobs, [hasty_rules(tmp_path)]))

        # A quantile of the label delay needs labels that come between two scrapes.
        eventually(lambda: prometheus.query("rocstream_join_matched_total > 0"), WAIT_S)
        produce(3, 10_000, now - 300, now - 200)
        deadline = time.monotonic() + WAIT_S
        while empty := empty_panels(prometheus):
            assert time.monotonic() < deadline, empty
            time.sleep(1)
        judged = "count(count by (job, model) (rocstream:judged_window_events offset 5s)) == 4"
        eventually(lambda: prometheus.query(judged), WAIT_S)
        assert pages(prometheus) == set()

        produce(4, 10_000, now - 200, now - 100, 0.5)
        expected = {("RocstreamIncident", "champion")}
        eventually(lambda: pages(prometheus) >= expected, WAIT_S)
        eventually(lambda: prometheus.query("rocstream:roc_auc_upper < 0.8"), WAIT_S)
        began = {"The open incident began"}.__contains__
        assert without_data(prometheus, "quality", BINARY, began) == []
        (alert,) = (
            a for a in prometheus.api("alerts")["alerts"] if a["labels"]["severity"] == "critical"
        )
        assert re.match(
            r"champion has an incident of .*roc_auc.*, from about 20",
            alert["annotations"]["summary"],
        )
        assert pages(prometheus) == expected
        evaluated = [rule for group in prometheus.api("rules")["groups"] for rule in group["rules"]]
        assert [rule.get("lastError") for rule in evaluated if rule["health"] != "ok"] == []
