"""The same events through ``serve`` from a file, a pipe or HTTP, with or without a restart."""

import subprocess

import numpy as np
import pandas as pd
import pytest

from tests.serving import Service, json_lines
from tests.support import eventually

SOURCES = ("file", "pipe", "http")
JOIN = ("--id=id", "--label-wait=30s")


def apart(events, delay_s=5):
    """Each prediction, and its label a little later, in the order of time."""
    predictions = events.drop(columns="label")
    labels = events[["id", "timestamp", "label"]].assign(timestamp=events.timestamp + delay_s)
    both = pd.concat([predictions, labels]).sort_values("timestamp", kind="stable")
    return both.reset_index(drop=True)


def records(events):
    return [{k: v for k, v in row.items() if v == v} for row in events.to_dict("records")]


def misdated(rows, rng, among=None):
    """One in a thousand loses its time, or has it moved by anything from a minute to a year."""
    rows = rows.copy()
    chosen = rng.choice(len(rows) if among is None else among, len(rows) // 1000, replace=False)
    shifts = rng.choice([-1, 1, np.nan], len(chosen)) * 10 ** rng.uniform(1.8, 7.5, len(chosen))
    rows.loc[chosen, "timestamp"] += shifts
    return rows


def served(directory, source, parts, options, until=lambda _metrics: True):
    """The gauges after these parts, each read by a new process that goes on from the last."""
    directory.mkdir()
    path, events = directory / "events.jsonl", 0
    given = {"file": [path], "pipe": ["-"], "http": []}[source]
    for part in parts:
        lines, events = json_lines(records(part)), events + len(part)
        with path.open("ab") as file:
            file.write(lines)
        arguments = "serve", *given, *options, "--state-dir=state"
        with Service(directory, *arguments, stdin=subprocess.PIPE) as service:
            if source == "pipe":
                service.process.stdin.write(lines)
                service.process.stdin.flush()
            if source == "http":
                assert service.wait_for("/healthz").request("/events", lines)[0] == 200
            metrics = service.metrics_after(events)
            if part is parts[-1]:
                try:
                    metrics = eventually(lambda: until(found := service.metrics()) and found, 20)
                except AssertionError:
                    metrics = service.metrics()  # The caller's comparison says what differs.
            assert service.stop() == 0
    return metrics


def results(metrics, timed=True):
    kept = metrics.results().items()
    return {key: value for key, value in kept if timed or "timestamp" not in key[0]}


def same(expected):
    return pytest.approx(expected, rel=1e-9, abs=1e-12)
