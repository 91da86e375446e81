"""Half an hour of Kafka under kills: ``python -m benchmarks.soak [MINUTES]``.

A sidecar joins late and corrected labels. Beside it, two workers and their server read the same
events with their labels. Both have versions, churning segments, a planted fault, and scrapes.
Every kill falls in the first half, so that a leak has the second half in which to show.
"""

import json
import sys
import tempfile
import time
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks import files
from benchmarks.harness import print_header, print_row
from benchmarks.soak_traffic import COUNTRIES, FAULT, Traffic
from tests.kafka.fixtures import Cluster
from tests.serving import Service

SEGMENTS = "--by-each=country", "--by-each=shop"
RESULTS = "--window=2m", "--idle=2m", "--max-series=80"
JOIN = "--id=id", "--label-wait=90s", "--window=5000"
SERVERS = "sidecar", "server"
KILLS = {"sidecar": 6, "server": 4, "worker 1": 2, "worker 2": 2, "broker": 2}
SCRAPE_S = 5
# A shorter run ends before the windows, the join and the cap on series are full.
FULL_RUN_S = 900
MOST_GROWTH = 1.15


class Fleet:
    """The running commands, by name."""

    def __init__(self, broker, directory, traffic):
        kafka = f"--kafka={broker.address}", *SEGMENTS
        summaries = f"--summary-topic={broker.create_topic()}"
        topics = f"--topic={traffic.predictions}", f"--label-topic={traffic.labels}"
        worker = "reduce", *kafka, summaries, f"--topic={traffic.events}"
        self._commands = {
            "sidecar": ("serve", *kafka, *topics, *RESULTS, *JOIN),
            "server": ("serve", *kafka, summaries, *RESULTS),
            "worker 1": worker,
            "worker 2": worker,
        }
        self._broker, self._directory = broker, directory
        self.services = {name: Service(directory, *it) for name, it in self._commands.items()}

    def kill_and_restart(self, name):
        if name == "broker":
            self._broker.kill()
            self._broker.start()
        else:
            self.services[name].kill()
            self.services[name] = Service(self._directory, *self._commands[name])

    def scrape(self):
        for service in self.services.values():
            assert service.process.poll() is None, service.log
            with suppress(OSError):  # It may be starting.
                service.request("/metrics")

    def sizes_mb(self):
        pids = {name: service.process.pid for name, service in self.services.items()}
        resident = {name: files.peak_mb(pid, "VmRSS") for name, pid in pids.items()}
        stored = self._directory.glob("rocstream-state/*/state.db")
        return resident | {"on disk": sum(path.stat().st_size for path in stored) / 1e6}


def endure(fleet, traffic, seconds):
    """Returns the sizes at each tenth of the run."""
    rng = np.random.default_rng(0)
    victims = [name for name, count in KILLS.items() for _ in range(count)]
    victims = rng.permutation(victims if seconds >= FULL_RUN_S else [*KILLS])
    kills = [*zip(np.sort(rng.uniform(0.02, 0.5, len(victims))) * seconds, victims, strict=True)]
    print_header("minute", "kills so far", *fleet.sizes_mb())
    traffic.start()
    readings = []
    while len(readings) < 10:
        time.sleep(SCRAPE_S)
        fleet.scrape()
        elapsed_s = time.time() - traffic.start_s
        if elapsed_s >= seconds * (len(readings) + 1) / 10:
            readings.append(fleet.sizes_mb())
            sizes = (f"{size:.0f} MB" for size in readings[-1].values())
            print_row(f"{elapsed_s / 60:.1f}", len(victims) - len(kills), *sizes)
        if kills and elapsed_s >= kills[0][0]:
            fleet.kill_and_restart(kills.pop(0)[1])
    traffic.join()
    return readings


def true_values(traffic, name):
    """A server's metrics with their labels and their values, in the end."""
    rows = traffic.rows
    if name == "sidecar":
        labelled, corrected = rows.labelled_s.count(), rows.corrected_s.count()
        yield "events_total", {}, len(rows) + labelled + corrected
        yield "join_predictions_total", {}, len(rows)
        yield "join_matched_total", {}, labelled
        yield "join_conflicting_labels_total", {}, corrected
        seconds = rows.corrected_s.fillna(rows.labelled_s)
    else:
        yield "events_total", {}, len(rows)
        seconds = rows.second
    panes = (traffic.start_s + seconds) // 4
    recent = rows[panes > panes.max() - 30]  # thirty panes of four seconds
    parts = [("", {}, recent)]
    for field in "country", "model_version":
        value = rows[field].iloc[-1]
        parts.append(("segment_", {"segment": value}, recent[recent[field] == value]))
    for prefix, labels, part in parts:
        labels |= {"window": "2m"}
        yield f"{prefix}window_events", labels, len(part)
        yield f"{prefix}window_positives", labels, part.label.sum()
        yield f"{prefix}roc_auc", labels, roc_auc_score(part.label, part.score)


def wrong_values(name, service, expected):
    def wrong(found):
        values = ((it, found.value(it[0], **it[1])) for it in expected)
        return [it for it, value in values if value is None or abs(value - it[2]) > 1e-4]

    with suppress(AssertionError):  # The table says what never came right.
        service.metrics_when(lambda found: not wrong(found), timeout_s=120)
    found = service.metrics()
    print_header(name, "exported", "true")
    for metric, labels, value in expected:
        title = f"{metric} {labels.get('segment', '')}"
        print_row(title, f"{found.value(metric, **labels) or 0:,.7g}", f"{value:,.7g}")
    return [f"the {name} has the wrong {metric}" for metric, *_ in wrong(found)]


def wrong_incidents(name, service, fault_s):
    """The planted fault must be the only incident."""
    incidents = json.loads(service.request("/api/report")[1])["incidents"]
    print_header(f"incidents of the {name}", "seconds from the fault to the alarm", "ended")
    found = []
    for incident in incidents:
        delay_s = datetime.fromisoformat(incident["alarm_time"]).timestamp() - fault_s
        print_row(incident["summary"], f"{delay_s:.0f}", incident["ended"])
        found.append((delay_s >= 0, [cause["segment"] for cause in incident["causes"]]))
    return [] if found == [(True, [COUNTRIES[0]])] else [f"the {name} has the wrong incidents"]


def growth(readings):
    return [
        f"{name} grew from {readings[6][name]:.0f} to {size:.0f} MB"
        for name, size in readings[-1].items()
        if size > MOST_GROWTH * readings[6][name]
    ]


def soak(broker, directory, seconds):
    """Returns what went wrong."""
    traffic = Traffic(broker, seconds)
    fleet = Fleet(broker, directory, traffic)
    try:
        readings = endure(fleet, traffic, seconds)
        failures = growth(readings) if seconds >= FULL_RUN_S else []
        for name in SERVERS:
            service = fleet.services[name]
            failures += wrong_values(name, service, [*true_values(traffic, name)])
            failures += wrong_incidents(name, service, traffic.start_s + FAULT[0] * seconds)
        return failures
    finally:
        for service in fleet.services.values():
            service.kill()


if __name__ == "__main__":
    minutes = float(sys.argv[1]) if sys.argv[1:] else 30
    with Cluster() as cluster, tempfile.TemporaryDirectory() as scratch:
        sys.exit("\n".join(soak(cluster, Path(scratch), int(60 * minutes))) or None)
